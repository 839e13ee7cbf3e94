import html
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import (
    HEAD,
    cartoon,
    class_files,
    encoded,
    jpeg,
    picture,
    striped_source,
    summary,
    write_tree,
)
from PIL import Image, ImageOps

from dogs_cats import load_run
from dogs_cats.evaluation.evidence import GUESSING
from dogs_cats.report import photos
from dogs_cats.tasks.several_labels import SeveralLabels

MEASURE = """
<iframe src="report.html" style="width: 360px; height: 640px; border: 0"></iframe><pre id="found"></pre>
<script>
onload = () => {
  const page = frames[0].document;
  page.querySelectorAll("details").forEach(each => each.open = true);
  found.textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: [...page.images].map(image => image.naturalWidth > 0 && image.src.startsWith("data:")),
    fetching: page.querySelectorAll("script, link, iframe").length,
    text: page.body.innerText,
  });
};
</script>
"""


def chromium():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    return found or pytest.skip("needs Chromium")


def on_a_phone(run, folder):
    """What Chromium shows of the report, in a frame 360 px wide."""
    write_tree(folder, {"frame.html": MEASURE, "report.html": (run / "report.html").read_bytes()})
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        chromium(),
        *flags.split(),
        f"--user-data-dir={folder / 'profile'}",
        (folder / "frame.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    found = json.loads(html.unescape(re.search(r'<pre id="found">(.*?)</pre>', page, re.DOTALL)[1]))
    assert (found["overflow"], found["fetching"], all(found["images"])) == (0, 0, True)
    return found


@pytest.mark.long
def test_the_report_fits_a_phone_and_shows_the_runs_figures(trained, tmp_path):
    found = on_a_phone(trained, tmp_path)
    assert len(found["images"]) >= 3 + 2
    assert f"{summary(trained)['validation']['log_loss']:.4f}" in found["text"]
    assert re.findall(r"(?m)^.+\?$", found["text"]) == [
        "How good is it?",
        "Where does it fail?",
        "What next?",
    ]
    assert f"it gets {summary(trained)['validation']['accuracy']:.1%} right" in found["text"]
    for title in (
        "Learning",
        "Confusion matrix",
        "Reliability",
        "Each class",
        "Settings",
    ):
        assert title in found["text"]


@pytest.mark.long
def test_the_report_holds_a_hundred_classes_and_keeps_names_as_text(train, tmp_path):
    hostile = "<img src=x onerror=alert(1)>" + "long" * 20
    files = class_files(hostile, *(f"class {n}" for n in range(99)), count=3)
    files |= {"class 1/copy.jpg": jpeg("class 10"), "class 2/<b>.jpg": b""}
    train(HEAD, f"data.source={write_tree(tmp_path / 'in', files)}")
    text = on_a_phone(tmp_path / "run", tmp_path / "page")["text"]
    assert all(
        part in text
        for part in (hostile, "class 98", "class 1/copy.jpg", "class 2/<b>.jpg: empty file")
    )


@pytest.mark.long
def test_charts_show_on_a_dark_page_and_on_white_paper(train, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    train(HEAD, f"data.source={striped_source(tmp_path / 'in', 40)}")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium()).new_page(color_scheme="dark")
        page.goto((tmp_path / "run" / "report.html").as_uri())

        def chart_greys():
            picture = Image.open(io.BytesIO(page.locator(".plot").first.screenshot()))
            return np.asarray(picture.convert("L"))

        assert np.median(chart_greys()) < 50 and chart_greys().max() > 180
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 700, "height": 1000})  # A4, within its margins
        assert np.median(chart_greys()) == 255


def test_only_wrong_answers_are_called_mistakes(train, tmp_path):
    def report(name, wrongly_labelled):
        files = {}
        for n in range(60):
            pixels = np.asarray(picture(n)) // 4 + np.uint8([180, 0, 0] if n % 2 else [0, 0, 180])
            label = "red" if n % 2 or n < wrongly_labelled else "blue"
            files[f"{label}/{n}.png"] = encoded(Image.fromarray(pixels), "png")
        source, run = write_tree(tmp_path / name, files), tmp_path / f"{name}-run"
        train(HEAD, f"data.source={source}", f"model_dir={run}", "data.validation_fraction=0")
        return (run / "report.html").read_text().split('id="weakness"')[1].split("</section>")[0]

    perfect, flawed = report("perfect", 0), report("flawed", 1)
    assert "Closest calls" in perfect and "Worst mistakes" not in perfect
    assert "Worst mistakes" in flawed and re.findall(r"\w+/\d+\.png", flawed) == ["red/0.png"]


def test_each_disputed_label_stands_beside_its_own_probability():
    task, predicted = SeveralLabels(("miner", "phoma", "rust")), np.array([0.017, 0.52, 0.7])
    label = np.array([1, 1, 0])
    (rival,), _ = task.rivals(predicted[None], label[None])
    assert photos.verdicts(task, label, rival, predicted) == [
        "Misses miner (1.7%)",
        "Adds rust (70.0%)",
    ]


def test_evaluate_has_the_doubts_that_predict_has_and_its_page_a_next_step(
    train, command, tmp_path
):
    train(HEAD, f"data.source={write_tree(tmp_path / 'in', class_files('a', 'b', count=15))}")
    run, page = tmp_path / "run", tmp_path / "study.html"
    assert GUESSING in load_run(run).doubts
    found = json.loads(command("evaluate", run, "--json", "--report", page).out)
    assert set(found["doubts"]) >= set(load_run(run).doubts)
    assert GUESSING in page.read_text() and f"evaluate {run} LABELLED_PHOTOS" in page.read_text()


def test_folds_are_set_beside_their_mean_and_altered_copies_count_as_duplicates(train, tmp_path):
    files = class_files("a", "b", count=15)
    files["a/mirrored.png"] = encoded(ImageOps.mirror(cartoon(0, 0)), "png")
    files["a/original.png"] = encoded(cartoon(0, 0), "png")
    train(
        HEAD, f"data.source={write_tree(tmp_path / 'in', files)}", "data.fold=all", "data.folds=3"
    )
    found, page = summary(tmp_path / "run"), (tmp_path / "run" / "report.html").read_text()
    mean = np.mean([each["validation"]["log_loss"] for each in found["folds"]])
    for row, loss in (("Mean of the folds", mean), ("All together", found["headline"]["log_loss"])):
        assert f"{loss:.4f}" in page.partition(f">{row}<")[2].partition("</tr>")[0]
    assert "an altered copy" in page.partition('id="duplicates"')[2] and "None found" not in page
