"""What a shell offers on Tab. Where these offer nothing, it offers files."""

import glob

from dogs_cats.config import loading


def presets(typed: str) -> list[str]:
    return _unless_files(typed, list(loading.presets()))


def keys(typed: str) -> list[str]:
    number = typed.split(".")[1] if typed.count(".") > 1 else "0"
    return _unless_files(
        typed, [key.replace(".N.", f".{number}.") for key, _ in loading.settings()]
    )


def _unless_files(typed: str, names: list[str]) -> list[str]:
    if glob.glob(f"{glob.escape(typed)}*"):  # noqa: PTH207 (`typed` is a prefix, and no path yet)
        return []
    return [name for name in names if name.startswith(typed)]
