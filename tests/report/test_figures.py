"""Charts as files: the SVG stands alone, and the CSV has its points."""

import base64
import csv
import io
import shutil
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from sklearn.metrics import roc_curve

from dogs_cats.base import tables
from dogs_cats.data.identities import IDENTITY
from dogs_cats.evaluation.headline import Scored
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.report import figures
from dogs_cats.report.scorecard import Scorecard
from dogs_cats.tasks.one_label import OneLabel

NAMES = ("=1+1", "$5 to $10", "<b>&猫", 'a,"b"')


def opened(plot):
    """The texts of the SVG, and the rows of the CSV."""
    svg, table = (base64.b64decode(url.partition(",")[2]) for url in (plot.svg, plot.csv))
    texts = [each.text for each in ElementTree.fromstring(svg).findall(".//{*}text")]
    return texts, list(csv.DictReader(io.StringIO(table.decode())))


def test_class_names_stay_text_in_both_files():
    counts = np.arange(25).reshape(5, 5)
    texts, rows = opened(figures.confusion((*NAMES, "bell\a"), counts))
    assert {*NAMES, "true class", "predicted class", "24"} <= set(texts)
    assert [tables.unescaped(row["predicted"]) for row in rows[:4]] == list(NAMES)
    assert rows[0]["label"] == "'=1+1" and [int(row["images"]) for row in rows] == list(range(25))


def test_a_large_matrix_names_its_most_confused_classes_and_its_table_has_all():
    counts = 9 * np.eye(81, dtype=int)
    counts[70, 55] = 4
    texts, rows = opened(figures.confusion([f"breed {n}" for n in range(81)], counts))
    assert texts.count("breed 70") == texts.count("breed 55") == 2 and "breed 40" not in texts
    assert sum(int(row["images"]) for row in rows) == counts.sum()


def test_a_notebooks_style_does_not_reach_a_chart():
    plain = figures.confusion(("a", "b"), np.eye(2, dtype=int))
    with matplotlib.rc_context({"savefig.facecolor": "black", "font.size": 30}):
        assert figures.confusion(("a", "b"), np.eye(2, dtype=int)) == plain


def test_the_roc_curves_points_are_scikit_learns_and_its_marks_are_named():
    labels, flags, images = np.arange(200) % 2, np.ones(200, bool), np.zeros(200, IDENTITY)
    images["together"], task = np.arange(200), OneLabel(("no", "yes"))
    predicted = task.link(2 * np.eye(2)[labels] + np.random.default_rng(0).normal(size=(200, 2)))
    own = HeldOut(np.arange(200), labels, predicted, flags, flags, images)
    texts, (exact, usual, *curve) = opened(figures.roc(*Scorecard(Scored(own, task), {}).roc()))
    alarms, found, cuts = roc_curve(labels, predicted[:, 1], drop_intermediate=False)
    assert [float(row["threshold"]) for row in curve[1:]] == cuts[1:].tolist()
    assert [float(row["sensitivity"]) for row in curve] == pytest.approx(found)
    assert [float(row["specificity"]) for row in curve] == pytest.approx(1 - alarms)
    wanted = 1 - alarms[found >= 0.95][0]
    assert (
        float(exact["specificity"]) == pytest.approx(wanted) and usual["point"] == "usual answers"
    )
    assert f"95% sensitivity: specificity {wanted:.1%}" in texts


@pytest.mark.long
def test_every_chart_downloads_from_a_file_without_a_network(trained):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium or pytest.skip("needs Chromium"))
        page, saved = browser.new_page(offline=True), {}
        page.goto((trained / "report.html").as_uri())
        for link in page.locator("a[download]").all():
            with page.expect_download() as download:
                link.click()
            saved[download.value.suggested_filename] = download.value.path().read_text("utf-8")
            page.wait_for_timeout(120)  # Chromium drops downloads beyond ten a second
        assert len(saved) == 2 * (page.locator(".plot").count() + page.locator(".matrix").count())
    assert saved["confusion.csv"].startswith("label,predicted,images\n")
    assert "true class" in saved["confusion.svg"] and "validation" in saved["loss.csv"]
