"""A run whose `model_dir` is in a bucket. It trains in a copy in the cache, and uploads that."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from dogs_cats.base import buckets, files, locks, mirror
from dogs_cats.base.errors import UserError
from dogs_cats.runs import copies
from dogs_cats.runs.bucket_lock import BucketLock
from dogs_cats.runs.folder import RunFolder, for_reading, holds_others_files, not_ours
from dogs_cats.runs.uploader import Uploader, in_safe_order


@contextmanager
def opened(model_dir: str, writes: bool) -> Iterator[RunFolder]:
    """The run in `model_dir`, wherever that is. If this process `writes`, no other may."""
    if not buckets.is_address(model_dir):
        buckets.require_local(model_dir, "model_dir")
    if not writes:
        yield for_reading(model_dir)
    elif buckets.is_address(model_dir):
        with _claimed(buckets.Address.parse(model_dir)) as run:
            yield run
    else:
        with (run := for_reading(model_dir)).claimed():
            yield run


@contextmanager
def _claimed(address: buckets.Address) -> Iterator[RunFolder]:
    if not address.key:
        raise UserError(f"model_dir: give a folder in the bucket, such as {address}/runs/first.")
    remote = buckets.Folder(address)
    names = remote.versions()
    if not copies.is_run(remote) and holds_others_files(name or "a file" for name in names):
        raise not_ours(address)
    run, lock = RunFolder(copies.place(address, "training"), address), BucketLock(remote)
    with ExitStack() as stack:
        run.path.mkdir(parents=True, exist_ok=True)
        if not (here := locks.take_if_free(run.path.with_name(".lock"))):
            raise UserError(
                f"Another process is already training in {address}, on this machine. "
                "Wait for it, stop it, or choose another model_dir."
            )
        stack.callback(here.release)
        lock.acquire(run.path.with_name(".holder"))
        stack.callback(lock.release)
        copy = mirror.Mirror(run.path)
        copies.pull(copy, remote, checkpoints=True)
        uploader = Uploader(run, copy, remote, lock)
        stack.callback(uploader.finish)
        yield _Uploaded(run.path, address, copy=copy, remote=remote, uploader=uploader)


@dataclass(frozen=True, kw_only=True)
class _Uploaded(RunFolder):
    copy: mirror.Mirror = field(repr=False)
    remote: buckets.Folder = field(repr=False)
    uploader: Uploader = field(repr=False)

    def back_up(self) -> None:
        self.uploader.send()

    def _move_aside(self, entries: list[Path]) -> str:
        """In the bucket, and to the end, so that no file of the old run is taken for the new one's."""
        address, tops = self.remote.address, {entry.name for entry in entries}
        names = {name for name in self.copy.known if name.partition("/")[0] in tops}
        beside = (replace(address, key=f"{address.key}.old-{n}") for n in itertools.count(1))
        aside = next(folder for folder in map(buckets.Folder, beside) if not folder.versions())
        for name in in_safe_order(self, names | {files.RUN_MARKER}):
            self.remote.copy(name, aside)
        for name in reversed(in_safe_order(self, names)):
            self.uploader.delete(name)
        for entry in entries:
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        return str(aside.address)
