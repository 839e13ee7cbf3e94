import json
import os
import shutil
import subprocess
import sys
import time

import platformdirs
import pytest
from helpers import HEAD, convert, results, tiny_config, write_tree

from dogs_cats import Hook, train_and_evaluate
from dogs_cats.base import cache as shared
from dogs_cats.predictors.classifier import Classifier


def entry(cache, kind, number, days_unused, size=1000):
    folder = write_tree(cache / kind / f"{number:024x}", {"file": bytes(size)})
    for path in (folder / "file", folder):
        os.utime(path, (time.time() - days_unused * 86400,) * 2)
    return folder


@pytest.mark.long
def test_the_listing_names_what_a_run_left_and_adds_up_its_size(train, command, cache, tmp_path):
    train(HEAD)
    found = json.loads(command("cache", "--json").out)
    digest = Classifier.read(tmp_path / "run" / "model.safetensors")[0].model.backbone_digest
    assert {each["kind"]: each["about"] for each in found} == {
        "drawn": "cartoons-72.zip",
        "records": "64 train, 8 validation, 7 test images of cat, dog",
        "features": f"cifar_resnet8 {digest[:6]}, 16 px",
    }
    assert not any(each["in_use"] for each in found)
    on_disk = sum(path.stat().st_size for path in cache.rglob("*") if path.is_file())
    assert sum(each["size_bytes"] for each in found) == on_disk
    assert command("cache").out.endswith(f"KB in {cache}\n")


@pytest.mark.parametrize(
    ("limits", "kept"),
    [
        ("--older-than 7", [2, 3]),
        ("--max-size 3.5kB", [1, 2, 3]),
        ("--older-than 30 --max-size 1K", [3]),
        ("--max-size 0", []),
    ],
)
def test_pruning_takes_the_longest_unused_and_never_a_users_file(limits, kept, command, cache):
    kinds = {"records": 40, "features": 8, "downloads": 6, "drawn": 0}
    entries = [entry(cache, kind, n, days) for n, (kind, days) in enumerate(kinds.items())]
    theirs = write_tree(cache / "downloads" / "taxes", {"2020.pdf": "mine"})
    os.utime(theirs, (0, 0))
    assert command("cache", *limits.split()).status == 0
    assert [n for n, folder in enumerate(entries) if folder.exists()] == kept
    assert (theirs / "2020.pdf").exists()


@pytest.mark.parametrize("size", ["10", "-1GB", "lots", "1.2.3GB"])
def test_a_size_that_could_mean_anything_deletes_nothing(size, command, cache):
    folder = entry(cache, "records", 1, 9)
    result = command("cache", f"--max-size={size}")
    assert (result.status, "such as 10GB" in result.err, folder.exists()) == (2, True, True)


@pytest.mark.long
def test_use_makes_an_entry_young_again(train, command, cache, tmp_path):
    train(HEAD)
    for path in cache.rglob("*"):
        if path.suffix not in (".zip", ".tfrecord"):
            os.utime(path, (1e9, 1e9))
    train(HEAD, f"model_dir={tmp_path / 'again'}")
    assert "Freed 0B" in command("cache", "--older-than", "1").err


@pytest.mark.long
def test_pruning_everything_at_every_step_does_not_harm_a_run(tmp_path, cache):
    class Prune(Hook):
        def after_step(self, step, control):
            shared.prune(time.time(), 0)

    unused = entry(cache, "records", 1, 0)
    phases = ("phases.0.batch_size={0: 16, 2: 8}", "phases.1={train: head, image_size: 16}")
    train_and_evaluate(tiny_config(tmp_path / "pruned", *phases), [Prune()])
    assert not unused.exists()
    shared.prune(time.time(), 0)
    assert shared.pieces() == []
    train_and_evaluate(tiny_config(tmp_path / "alone", *phases))
    assert results(tmp_path / "pruned") == results(tmp_path / "alone")


def test_another_process_protects_an_entry_until_it_is_killed(command, cache):
    folder = entry(cache, "records", 1, 9)
    code = "import pathlib, sys; from dogs_cats.base import cache\n"
    code += "cache.hold(pathlib.Path(sys.argv[1])); print(flush=True); input()"
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", code, folder], stdin=pipe, stdout=pipe) as holder:
        holder.stdout.readline()
        result = command("cache", "--max-size", "0")
        assert "was kept" in result.err and "in use" in result.out and folder.exists()
        holder.kill()
    command("cache", "--max-size", "0")
    assert not folder.exists()


@pytest.mark.long
def test_a_read_only_cache_that_has_everything_serves_a_run(train, cache, tmp_path, monkeypatch):
    train(HEAD)
    shutil.rmtree(cache / "locks")
    next(cache.glob("drawn/*/*.zip")).chmod(0o400)
    before, access = sorted(cache.rglob("*")), os.access
    # Permissions would not bind root.
    monkeypatch.setattr(os, "access", lambda p, how: str(cache) not in str(p) and access(p, how))
    assert train(HEAD, f"model_dir={tmp_path / 'again'}").status == 0
    assert sorted(cache.rglob("*")) == before


@pytest.fixture
def mode():
    """Gives a path's permissions. Meanwhile, nothing is private unless the program makes it so."""
    if sys.platform == "win32":
        pytest.skip("needs POSIX permissions")
    before = os.umask(0o002)
    yield lambda path: path.stat().st_mode & 0o777
    os.umask(before)


def test_a_new_cache_is_private_and_so_is_the_default_one(mode, tmp_path, monkeypatch):
    monkeypatch.setenv("DOGS_CATS_CACHE", str(tmp_path / "new" / "cache"))
    assert mode(shared.folder()) == 0o700
    monkeypatch.delenv("DOGS_CATS_CACHE")
    monkeypatch.setattr(platformdirs, "user_cache_dir", lambda *_: str(tmp_path / "default"))
    (tmp_path / "default").mkdir(0o755)
    assert mode(shared.folder()) == 0o700


def test_a_users_folder_keeps_its_mode_and_all_that_we_put_there_is_private(mode, cache):
    cache.chmod(0o775)
    convert("drawn:20")
    modes = {path.name: mode(path) for path in cache.iterdir()}
    assert mode(cache) == 0o775 and modes == dict.fromkeys(("drawn", "locks", "records"), 0o700)
