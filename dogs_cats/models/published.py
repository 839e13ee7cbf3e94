"""Downloading weights that others published on Hugging Face."""

import logging
from pathlib import Path

from dogs_cats.base import messages, signals
from dogs_cats.base.errors import UserError
from dogs_cats.models.family import Published

WEIGHTS_FILE = "model.safetensors"


class DownloadError(UserError):
    """Published weights could not be fetched."""


def is_downloaded(source: Published, name: str = WEIGHTS_FILE) -> bool:
    """Whether that file of the repo is in Hugging Face's cache."""
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(source.repo, name, revision=source.revision)
    return isinstance(cached, str)


def weights_of(source: Published) -> Path:
    """The repo's weights file. The size of a large one is said before it is downloaded."""
    if source.download and not is_downloaded(source):
        messages.say(f"{source.repo} is downloaded once, and is large: {source.download}.")
    path = from_hub(source.repo, WEIGHTS_FILE, source.revision)
    assert path is not None
    return path


def from_hub(repo: str, name: str, revision: str = "main") -> Path | None:
    """One file of a repo, from Hugging Face's cache if it is there. None for a config it lacks."""
    import huggingface_hub
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    cached = huggingface_hub.try_to_load_from_cache(repo, name, revision=revision)
    if isinstance(cached, str):  # asking the hub again would only make an offline run wait
        return Path(cached)
    if cached is not None and name != WEIGHTS_FILE:  # the cache knows that there is none
        return None
    if name == WEIGHTS_FILE:
        messages.say(f"Downloading {repo} from Hugging Face")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        with signals.interruptible():
            return Path(huggingface_hub.hf_hub_download(repo, name, revision=revision))
    except Exception as error:  # the client's HTTP library, and so its errors, vary by release
        if isinstance(error, OSError) and error.filename:
            raise
        answered = not isinstance(error, LocalEntryNotFoundError)
        if answered and isinstance(error, EntryNotFoundError) and name != WEIGHTS_FILE:
            return None
        if isinstance(other := huggingface_hub.try_to_load_from_cache(repo, name), str):
            messages.warn(f"Could not download revision {revision} of {repo}, so {other} is used.")
            return Path(other)
        raise DownloadError(
            f"model.weights: could not download {name} of {repo} ({type(error).__name__}). "
            "Check the name and the network, or set HF_ENDPOINT to a mirror. Or fetch "
            f"https://huggingface.co/{repo}/resolve/{revision}/{WEIGHTS_FILE} and its config.json "
            f"elsewhere, and give that file: model.weights={WEIGHTS_FILE}"
        ) from None
