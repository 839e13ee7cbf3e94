"""A run whose `model_dir` is in a bucket. It trains in a copy in the cache, and uploads that."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from dogs_cats.base import cache, files, locks, messages, run_files
from dogs_cats.base.errors import UserError
from dogs_cats.storage import buckets, mirror, run_download
from dogs_cats.storage.lock import BucketLock
from dogs_cats.storage.uploader import (
    IN_DOUBT,
    Uploader,
    files_to_send,
    has_unsent_work,
    in_safe_order,
)


@dataclass(frozen=True)
class Checkout:
    copy: mirror.Mirror
    uploader: Uploader

    def move_aside(self, entries: list[Path]) -> buckets.Address:
        """Moves the old run to NAME.old-N in the bucket, before the new run writes any file."""
        aside, tops = _free_folder_beside(self.copy.remote.address), {e.name for e in entries}
        names = {name for name in self.copy.known if name.partition("/")[0] in tops}
        for name in in_safe_order(names | {files.RUN_MARKER}):
            self.copy.remote.copy(name, aside)
        for name in reversed(in_safe_order(names)):
            self.uploader.delete(name)
        for entry in entries:
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        return aside.address


@contextmanager
def checked_out(address: buckets.Address) -> Iterator[Checkout]:
    """Lock the run and download it. On leaving, wait until the bucket has all of the copy."""
    if not address.key:
        raise UserError(f"model_dir: give a folder in the bucket, such as {address}/runs/first.")
    remote = buckets.Folder(address)
    names = remote.versions()
    if not run_download.is_run(remote) and run_files.holds_others_files(
        name or "a file" for name in names
    ):
        raise run_files.not_ours(address)
    path, lock = run_download.place(address, "training"), BucketLock(address)
    with ExitStack() as stack:
        path.mkdir(parents=True, exist_ok=True)
        if not (here := locks.take_if_free(path.with_name(".lock"))):
            raise UserError(
                f"Another process is already training in {address}, on this machine. "
                "Wait for it, stop it, or choose another model_dir."
            )
        stack.callback(here.release)
        lock.acquire(path.with_name(".holder"))
        stack.callback(lock.release)
        copy = mirror.Mirror(path, remote)
        if has_unsent_work(copy):
            _send_earlier_work(copy, lock)
        path.with_name(cache.UNSENT).unlink(missing_ok=True)  # a download is no work of ours
        run_download.pull(copy, checkpoints=True)
        uploader = Uploader(copy, lock)
        stack.callback(uploader.finish)
        yield Checkout(copy, uploader)


def _send_earlier_work(copy: mirror.Mirror, lock: BucketLock) -> None:
    """Uploads unsent work into the run; or beside it, if another writer has changed the run."""
    remote = copy.remote
    now, left = remote.versions(), {name: version for name, (version, _) in copy.known.items()}
    changed = (name for name in now | left if left.get(name) not in (now.get(name), IN_DOUBT))
    if not run_files.holds_others_files(changed):
        messages.say(f"Uploading the work in {copy.path}, which {remote.address} lacks.")
        Uploader(copy, lock).finish()
        return
    aside, unsent = _free_folder_beside(remote.address), files_to_send(copy.path)
    messages.warn(
        f"{remote.address} has changed since this machine last wrote to it, and training goes on "
        f"from what it holds. The work in {copy.path}, which never arrived there, goes to "
        f"{aside.address}. To go on from that instead, give it as model_dir."
    )
    for name in in_safe_order(set(unsent)):
        aside.write(name, unsent[name].read_bytes())


def _free_folder_beside(address: buckets.Address) -> buckets.Folder:
    beside = (replace(address, key=f"{address.key}.old-{n}") for n in itertools.count(1))
    return next(folder for folder in map(buckets.Folder, beside) if not folder.versions())
