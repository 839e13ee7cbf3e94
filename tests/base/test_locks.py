"""On a file system without locks, which `flock` refusing stands in for."""

import errno
import fcntl
import os

import pytest
from helpers import python

from dogs_cats import UserError
from dogs_cats.base import cache as shared
from dogs_cats.base import locks
from dogs_cats.runs.folder import RunFolder
from dogs_cats.runs.locking import claimed

# A job on another node, of whose processes this one knows nothing.
KILLED_ELSEWHERE = """
import os, pathlib, socket, sys
socket.gethostname = lambda: "node-7"
from dogs_cats.base import locks
locks._has_locks, locks.LEASE_SECONDS = lambda folder: False, 1.0
held = locks.take(pathlib.Path(sys.argv[1]))
os._exit(9)
"""


@pytest.fixture(autouse=True)
def refusal(monkeypatch):
    def refuse(*_):
        raise OSError(number[0], os.strerror(number[0]))

    number = [errno.ENOLCK]
    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)
    return number


@pytest.mark.long
@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_run_still_has_one_writer_and_the_lock_is_named(number, refusal, tmp_path):
    refusal[0], run = number, RunFolder(tmp_path / "run")
    with claimed(run), pytest.raises(UserError, match=f"holds {run.path}/.lock"), claimed(run):
        pass


@pytest.mark.long
def test_a_killed_jobs_lock_is_taken_over(tmp_path, capsys):
    path = tmp_path / ".lock"
    assert python(KILLED_ELSEWHERE, path).status == 9 and path.exists()
    with claimed(RunFolder(tmp_path)):
        assert f"Watching {path}" in capsys.readouterr().err


@pytest.mark.long
def test_pruning_still_spares_what_is_held(cache):
    entry = cache / "records" / shared.key("entry")
    entry.mkdir(parents=True)
    with shared.holding():
        shared.hold(entry)
        assert not shared.prune(float("inf"), 0)
    assert [piece.entry for piece in shared.prune(float("inf"), 0)] == [entry]
