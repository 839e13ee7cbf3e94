"""`predict --explain`: a folder with a heat map for each photo."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from dogs_cats.base import files, messages
from dogs_cats.base.errors import UserError
from dogs_cats.data import images
from dogs_cats.inference.sorting import numbered, plain_name
from dogs_cats.inference.trained import TrainedRun, explain_each
from dogs_cats.sources.files.archives import Member


class MapFolder:
    """It refuses what it cannot do when it is made, before any photo is read."""

    def __init__(
        self,
        folder: Path,
        run: TrainedRun,
        members: Sequence[Member],
        label: str | None,
        sort_into: Path | None,
    ) -> None:
        _require_own_folder(folder, members, sort_into)
        run._explainer.require_maps(label)
        self._folder, self._run, self._members, self._label = folder, run, members, label
        self._claimed: set[str] = set()

    def save(self) -> None:
        """Passes over unreadable photos."""
        files.write_json(self._folder / files.MAPS_MARKER, {"made_by": "dogs_cats"})
        members = self._members
        readers = ((m.name, partial(images.read_limited, m.size, m.read)) for m in members)
        results = explain_each(self._run, readers, self._label)
        with messages.progress("Drawing heat maps", len(members)) as advance:
            for stem, (name, result) in zip(_stems(members), results, strict=True):
                advance(1)
                if isinstance(result, str):
                    continue
                notes = PngInfo()
                notes.add_text("Title", _plain_text(f"Evidence for {result.evidence_for}"))
                notes.add_text("Photo", photo := _plain_text(name))
                with files.atomic(self._free_path(stem, photo)) as file:
                    result.picture.save(file, "png", pnginfo=notes, compress_level=3)
        said = f"Saved {len(self._claimed):,} heat maps in {self._folder}."
        if not self._label and (shown := self._run._explainer.class_to_find):
            said += f" They show the evidence for {shown}; --explain-class chooses the other class."
        messages.say(said)

    def _free_path(self, stem: str, photo: str) -> Path:
        """Only an earlier map of the same photo is replaced."""
        paths = (self._folder / name for name in numbered(stem, ".png"))
        path = next(
            path
            for path in paths
            if path.name.casefold() not in self._claimed
            and (not os.path.lexists(path) or _is_map_of(path, photo))
        )
        self._claimed.add(path.name.casefold())
        return path


def _require_own_folder(folder: Path, members: Sequence[Member], sort_into: Path | None) -> None:
    """No source reads a folder of maps, so it may hold nothing that one should read."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UserError(f"--explain: {nearest} is a file. Name a folder.")
    real = folder.resolve()
    if sort_into and (
        sort_into.resolve().is_relative_to(real) or real.is_relative_to(sort_into.resolve())
    ):
        raise UserError("--explain and --sort-into need separate folders.")
    for member in members:
        if Path(member.name).resolve().is_relative_to(real):
            raise UserError(f"--explain: {folder} holds {member.name}. Name a new folder.")
    if folder.exists() and not files.read_marker(folder / files.MAPS_MARKER):
        for path in folder.iterdir():
            if not path.name.startswith(".") and path.suffix != ".csv":
                raise UserError(f"--explain: {folder} holds {path.name}. Name a new folder.")


def _stems(members: Sequence[Member]) -> list[str]:
    """Each path without the folders that all share, as one name: `cat_1` for `photos/cat/1.jpg`."""
    paths = [Path(os.path.abspath(member.name)) for member in members]  # noqa: PTH100 (a link keeps its own name)
    shared = len(Path(os.path.commonpath([path.parent for path in paths])).parts)
    return [plain_name("_".join([*path.parent.parts[shared:], path.stem])) for path in paths]


def _plain_text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _is_map_of(path: Path, photo: str) -> bool:
    try:
        with Image.open(path) as image:
            return not path.is_symlink() and image.info.get("Photo") == photo
    except (OSError, Image.DecompressionBombError):
        return False
