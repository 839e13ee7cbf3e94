import html
import json
import os
import re
import shutil
import subprocess

import pytest
from helpers import HEAD, class_files, jpeg, summary, write_tree

MEASURE = """
<iframe src="report.html" style="width: 360px; height: 640px; border: 0"></iframe><pre id="found"></pre>
<script>
onload = () => {
  const page = frames[0].document;
  found.textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: [...page.images].map(image => image.naturalWidth > 0 && image.src.startsWith("data:")),
    fetching: page.querySelectorAll("script, link, iframe").length,
    text: page.body.innerText,
  });
};
</script>
"""


def on_a_phone(run, folder):
    """What Chromium shows of the report, in a frame 360 px wide."""
    browser = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or pytest.skip("needs Chromium")
    )
    write_tree(folder, {"frame.html": MEASURE, "report.html": (run / "report.html").read_bytes()})
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={folder / 'profile'}",
        (folder / "frame.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    found = json.loads(html.unescape(re.search(r'<pre id="found">(.*?)</pre>', page, re.DOTALL)[1]))
    assert (found["overflow"], found["fetching"], all(found["images"])) == (0, 0, True)
    return found


def test_the_report_fits_a_phone_and_shows_the_runs_figures(trained, tmp_path):
    found = on_a_phone(trained, tmp_path)
    assert len(found["images"]) >= 3 + 2 * 6
    assert f"{summary(trained)['validation']['log_loss']:.4f}" in found["text"]
    for title in (
        "Learning",
        "Confusion matrix",
        "Reliability",
        "Each class",
        "Worst mistakes",
        "Config",
    ):
        assert title in found["text"]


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
