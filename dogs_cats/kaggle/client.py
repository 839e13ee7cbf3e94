"""Downloads and uploads through Kaggle's own client, which is an optional extra."""

import contextlib
import io
import json
import re
import textwrap
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from dogs_cats.base import signals
from dogs_cats.base.errors import UserError, network_cause
from dogs_cats.base.text import printable

Reply = TypeVar("Reply")
INPUTS = Path("/kaggle/input")
_NEW_TOKEN = "Create a token at https://www.kaggle.com/settings"
_LONGEST_MESSAGE = 1000


def _ask(slug: str, request: Callable[[Any], Reply], timeout_seconds: float | None = None) -> Reply:
    """Makes `request` of the client, and explains its failures. Its chatter is not our result."""
    with signals.interruptible(), contextlib.redirect_stdout(io.StringIO()):
        try:
            return _within(timeout_seconds, lambda: request(_signed_in()))
        except (OSError, json.JSONDecodeError) as error:
            if _is_from_disk(error):
                raise
            raise UserError(
                f"The request to Kaggle for {slug} failed. {_explained(slug, error)}"
            ) from None


def _is_from_disk(error: BaseException) -> bool:
    """The HTTP library's errors are `OSError`s too, but have no number."""
    return isinstance(error, OSError) and error.errno is not None


def _signed_in() -> Any:
    """The client. It asks Kaggle about a token, so this can fail as any request can."""
    try:
        import kaggle

        kaggle.api.authenticate()
    except ImportError:
        raise UserError(
            "Kaggle's client is not installed. In the project's folder, run "
            "pip install '.[kaggle]'; or use Kaggle's web site, and a file on this machine."
        ) from None
    except SystemExit:
        raise _no_credentials(_why_the_token_was_dropped()) from None
    except json.JSONDecodeError:  # an answer that is not Kaggle's says nothing about the token
        raise
    except (OSError, ValueError) as error:
        if _is_from_disk(error) or isinstance(error, ValueError):
            raise _no_credentials(f"They could not be read ({network_cause(error)}). ") from None
        raise
    return kaggle.api


def _no_credentials(reason: str) -> UserError:
    return UserError(
        f"Kaggle's client found no credentials that work. {reason}{_NEW_TOKEN}, then set "
        "KAGGLE_API_TOKEN, or KAGGLE_USERNAME and KAGGLE_KEY, or save ~/.kaggle/kaggle.json."
    )


def _why_the_token_was_dropped() -> str:
    """The client drops a refused token and Kaggle's answer with it, so this asks again."""
    from kagglesdk import KaggleClient
    from kagglesdk.kaggle_env import KaggleEnv, get_access_token_from_env
    from kagglesdk.security.types.oauth_service import IntrospectTokenRequest
    from requests import HTTPError

    request = IntrospectTokenRequest()
    request.token, _ = get_access_token_from_env()
    if not request.token:
        return ""
    try:
        with KaggleClient(env=KaggleEnv.PROD) as kaggle:
            kaggle.security.oauth_client.introspect_token(request)
    except HTTPError as error:
        return f"The token was refused. {_what_kaggle_said(error.response)} "
    return "The token has expired, or is not known to Kaggle. "


def _within(seconds: float | None, work: Callable[[], Reply]) -> Reply:
    """The client takes no timeout, so it waits in a thread that does not keep the process alive."""
    if seconds is None:
        return work()
    reply = Future[Reply]()

    def answer() -> None:
        try:
            reply.set_result(work())
        except Exception as error:
            reply.set_exception(error)

    threading.Thread(target=answer, daemon=True).start()
    return reply.result(seconds)


def _explained(slug: str, error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return (
            "The answer was not Kaggle's. Check the network, which may need a sign-in or a proxy."
        )
    if (response := getattr(error, "response", None)) is None:
        return f"Check the network and try again ({network_cause(error)})."
    status, _ = _status_and_message(response)
    return f"{_what_kaggle_said(response)} {_remedy(slug, status)}".strip()


def _status_and_message(response: Any) -> tuple[int, str]:
    """Kaggle sends `code` and `message` as JSON, bare or under `error`, even with status 200."""
    with contextlib.suppress(OSError, ValueError, AttributeError, TypeError):
        if response.headers.get("Content-Type", "").startswith("text/plain"):
            return response.status_code, response.text
        body = response.json()
        refusal = body["error"] if isinstance(body.get("error"), dict) else body
        status = refusal.get("code") if response.ok else response.status_code
        return int(status), str(refusal.get("message") or refusal.get("error") or "")
    return response.status_code, ""


def _what_kaggle_said(response: Any) -> str:
    status, message = _status_and_message(response)
    if not message.strip():
        return f"Kaggle answered with status {status}."
    return f"Kaggle answered with status {status}: {_quoted(message)}"


def _quoted(message: str) -> str:
    """On one line, and with nothing that could drive the terminal."""
    return f'"{printable(textwrap.shorten(message, _LONGEST_MESSAGE))}"'


def _remedy(slug: str, status: int) -> str:
    """What to do. It is empty where only Kaggle's message can tell, as for the daily limit."""
    if status == 429 or status >= 500:
        return "Try again later."
    rules = (
        f"Accept the competition's rules at https://www.kaggle.com/c/{slug}/rules, if you have not."
    )
    return {
        401: f"It rejected the credentials. {_NEW_TOKEN}.",
        403: "The data set is private, or its name is wrong." if "/" in slug else rules,
        404: "It has nothing of that name; check the slug in the page's address.",
    }.get(status, "")


def _slug(source: str) -> str:
    slug = source.removeprefix("kaggle:")
    if not re.fullmatch(r"[\w-]+(/[\w-]+)?", slug):
        raise UserError(f"{source}: write kaggle:COMPETITION, or kaggle:OWNER/DATASET.")
    return slug


def mounted(source: str) -> Path | None:
    """The folder of `source` in a Kaggle notebook, if it is one of the notebook's inputs."""
    slug = _slug(source)
    newer = INPUTS / ("datasets" if "/" in slug else "competitions") / slug
    return next(filter(Path.is_dir, (newer, INPUTS / slug.rpartition("/")[2])), None)


def signed_link(source: str, timeout_seconds: float | None) -> str:
    """The address that Kaggle sends a download on to."""
    slug = _slug(source)
    return _ask(slug, lambda api: _download_address(api, slug), timeout_seconds)


def _download_address(api: Any, slug: str) -> str:
    from kagglesdk.competitions.types.competition_api_service import ApiDownloadDataFilesRequest
    from kagglesdk.datasets.types.dataset_api_service import ApiDownloadDatasetRequest

    with api.build_kaggle_client() as kaggle:
        if "/" in slug:
            request = ApiDownloadDatasetRequest()
            request.owner_slug, request.dataset_slug = slug.split("/")
            response = kaggle.datasets.dataset_api_client.download_dataset(request)
        else:
            request = ApiDownloadDataFilesRequest()
            request.competition_name = slug
            response = kaggle.competitions.competition_api_client.download_data_files(request)
        with response:  # its body is left unread
            return response.url


def upload(path: Path, competition: str, description: str) -> None:
    answer = _ask(
        competition, lambda api: api.competition_submit(str(path), description, competition)
    )
    if not getattr(answer, "ref", None):
        raise UserError(
            f"Kaggle did not take {path}: {_quoted(str(getattr(answer, 'message', answer)))}. "
            f"Upload it at https://www.kaggle.com/c/{competition}."
        )
