"""The Python API as Jupyter shows it."""

import html
import json
import re
import shutil
import sys
from types import SimpleNamespace

import pytest
from helpers import ROOT, TINY, summary

from dogs_cats import UserError, load_run
from dogs_cats.base import messages, terminal
from dogs_cats.evaluation.held_out import HeldOut


def executed(book, folder, **options):
    """Each code cell's outputs, from a real kernel that works in `folder`."""
    import nbclient

    place = {"metadata": {"path": str(folder)}}
    client = nbclient.NotebookClient(book, timeout=600, resources=place, **options)
    return [cell.outputs for cell in client.execute().cells if cell.cell_type == "code"]


def test_a_run_shows_its_scores_and_its_report_as_text(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "<b>\x1b")
    run, loss = load_run(folder), summary(folder)["headline"]["log_loss"]
    for shown in (repr(run), run._repr_html_()):
        assert f"log loss {loss:.4f}" in shown and "\x1b" not in shown
    assert "&lt;b&gt;" in run._repr_html_() and "<b>" not in run._repr_html_()
    framed = re.fullmatch(r'<iframe [^<>]*srcdoc="([^"]*)"></iframe>', run.report()._repr_html_())
    assert html.unescape(framed[1]).replace("about:srcdoc#", "#") == (
        folder / "report.html"
    ).read_text("utf-8")

    (folder / "summary.json").unlink()
    (folder / "report.html").unlink()
    assert "summary.json is missing" in repr(run)
    with pytest.raises(UserError, match=r"report\.html is missing"):
        run.report()


def test_a_blend_shows_its_own_score_and_has_no_report(trained):
    blend = load_run(trained, trained)
    assert f"log loss {blend.blend_scores.blended.log_loss:.4f}" in repr(blend)
    assert f"({len(HeldOut.load(trained / 'held_out.npz').labels)} images)" in repr(blend)
    with pytest.raises(UserError, match="no report"):
        blend.report()


def test_a_bar_is_redrawn_in_place_and_only_warnings_are_red(monkeypatch, capsys):
    shell = SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setattr(terminal, "KEEP_FROM_SECONDS", 0)
    with messages.progress("\x1b.zip", 5, done=1) as advance:
        advance(3)
        messages.say("a note")
        messages.warn("a doubt")
    out, err = capsys.readouterr()
    assert re.fullmatch(r"\r\\x1b\.zip: .* 1/5 images.*\ra note\n.* 4/5 images.*\n", out)
    assert err == "Warning: a doubt\n"


@pytest.mark.long
def test_the_example_notebook_runs_in_a_kernel(tmp_path):
    import nbformat

    book = nbformat.read(ROOT / "notebooks" / "example.ipynb", as_version=4)
    _, training, (scores,), (report,), answer = executed(book, tmp_path)
    found = summary(tmp_path / "runs" / "example")
    assert found["headline"]["accuracy"] > 0.9
    assert re.search(r"\\rTraining: ", json.dumps(training))
    assert not re.search(r"\\u001b|\"stderr\"", json.dumps(training))
    assert f"log loss {found['headline']['log_loss']:.4f}" in scores.data["text/html"]
    assert "Confusion matrix" in report.data["text/html"]
    assert "abstained='unfamiliar'" in answer[-1].data["text/plain"]


@pytest.mark.long
def test_an_interrupt_in_a_kernel_saves_and_the_cell_then_resumes(tmp_path):
    from nbformat import v4

    set_up = f"""
import os, signal
from dogs_cats import Hook, load_config, train_and_evaluate

class PressInterrupt(Hook):
    def after_step(self, step, control):
        if step.step == 3:
            os.kill(os.getpid(), signal.SIGINT)  # as Jupyter's button does

config = load_config("demo", ["model_dir=run", *{TINY!r}])
"""
    training = "summary = train_and_evaluate(config, [PressInterrupt()])"
    book = v4.new_notebook(cells=[v4.new_code_cell(code) for code in (set_up, training, training)])
    _, stopped, resumed = executed(book, tmp_path, allow_errors=True)
    (line,) = stopped[-1].traceback
    assert line.startswith("Stopped, and the work so far is saved.")
    assert "Resuming from step 3" in json.dumps(resumed) and summary(tmp_path / "run")["finished"]
