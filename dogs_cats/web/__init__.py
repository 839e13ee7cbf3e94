"""The commands that run in a browser: `label` and `serve`. They need the `web` extra."""

from importlib.util import find_spec

from dogs_cats.base.errors import UserError


def require_extra() -> None:
    """Call it before importing the rest of this package."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart"))):
        raise UserError(
            "This command needs the `web` extra: in the project's folder, pip install '.[web]'"
        )
