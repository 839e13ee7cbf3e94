"""The bookkeeping of `scripts/check_cards`. Its compiler needs `g++` and `ptxas`, and is not run."""

import subprocess
import sys

import pytest
from helpers import ROOT

from dogs_cats.config.architectures import ARCHITECTURES, architecture
from dogs_cats.runtime.cards import FAMILIES, Card
from scripts.check_cards import BACKBONES, CAPABILITIES, COMPILED, Cell, table

# In a new process, since one in which TensorFlow has run must not fork.
CHILDREN = """
import os, pathlib, signal, sys
from scripts.check_cards import failure_in_child

def abort():
    os.write(2, b"last words")
    os.abort()

for work in (abort, os.getpid, lambda: os.kill(os.getpid(), signal.SIGKILL), os.getpid):
    print(failure_in_child(work, pathlib.Path(sys.argv[1])), flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="check_cards is for Linux")
def test_an_abort_is_a_result_and_a_kill_from_outside_is_not(tmp_path):
    command = [sys.executable, "-c", CHILDREN, tmp_path / "log"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.stdout == "FAILED with status -6\nlast words\nNone\n"
    assert done.returncode == 1 and "Run it again to go on" in done.stderr


def test_the_table_lists_only_what_compiled(tmp_path):
    passed, failed, untried = (
        Cell(tmp_path, "resnet18", "step", c) for c in ("T4", "B200", "V100")
    )
    passed.result_file.write_text(COMPILED)
    failed.result_file.write_text("FAILED")
    assert table([passed, failed, untried]).splitlines()[2:] == [
        "| `resnet18` |  | T4 |",
        "",
        "Tried 2 of 3.",
        f"Failed: {failed.result_file}",
    ]


def test_each_trainable_architecture_and_each_card_with_tensor_cores_is_checked():
    trainable = {each for each in ARCHITECTURES if not each.frozen_only}
    assert set(map(architecture, BACKBONES)) == trainable
    checked = {Card(*card).family for card in CAPABILITIES.items()}
    assert checked == {each for each in FAMILIES if each.first_capability >= (7, 0)}
