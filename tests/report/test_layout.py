"""Every kind of report, on a phone, a tablet, a laptop and paper."""

import numpy as np
import pytest
from helpers import HEAD, class_files, encoded, picture, striped_source, write_tree
from PIL import Image
from test_from_names import LOOSE, QUICK, read_phrases  # noqa: F401

LONG_NAMES = [f"Tomato___Spider_mites_Two-spotted_spider_mite_{n}" for n in range(10)]
MODELS = "[{name: cifar_resnet8, weights: null}, {name: cifar_resnet14, weights: null}]"
A4_WITHIN_MARGINS = 680
FAULTS = """() => {
  const faults = [], root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) faults.push("the page scrolls sideways");
  for (const cell of document.querySelectorAll("table, th, td")) {
    if (!cell.checkVisibility()) continue;
    const card = cell.closest("section");
    const edge = card.getBoundingClientRect().right - parseFloat(getComputedStyle(card).paddingRight);
    if (cell.getBoundingClientRect().right > edge + 1 || cell.scrollWidth > cell.clientWidth + 1)
      faults.push(`overflows in ${card.id}: ${cell.innerText.slice(0, 30)}`);
  }
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode, range = new Range();
    for (const number of text.data.matchAll(/(?<=^|[\\s(])-?\\d([\\d,.]*\\d)?%?(?=$|[\\s),.;:])/g)) {
      range.setStart(text, number.index);
      range.setEnd(text, number.index + number[0].length);
      if (new Set([...range.getClientRects()].map(box => box.top)).size > 1)
        faults.push(`wraps: ${number[0]}`);
    }
  }
  return faults;
}"""


def reddened(folder, label):
    """Photos whose `label` follows from how red they are, from 0 to 1. Three are of each house."""
    files, table = {}, "file,label,house\n"
    for n in range(90):
        share = np.random.default_rng(n // 3).random()
        pixels = np.asarray(picture(n)) // 2 + np.uint8([100 * share, 0, 100 * (1 - share)])
        files[f"{n}.jpg"] = encoded(Image.fromarray(pixels))
        table += f"{n}.jpg,{label(share)},h{n // 3}\n"
    return [f"data.source={write_tree(folder, files | {'labels.csv': table})}", HEAD]


def in_folders(folder, names, count):
    return [f"data.source={write_tree(folder, class_files(*names, count=count))}", HEAD]


HOUSES = "data.group_column=house"
KINDS = {
    "two classes": lambda _: [HEAD],
    "ten long names": lambda folder: in_folders(folder, LONG_NAMES, 12),
    "81 classes": lambda folder: in_folders(folder, [f"breed {n}" for n in range(81)], 3),
    "several labels": lambda folder: [f"data.source={striped_source(folder, 40)}", HEAD],
    "grades": lambda folder: [*reddened(folder, lambda x: int(5 * x)), HOUSES, "data.target=grade"],
    "numbers": lambda folder: [
        *reddened(folder, lambda x: round(1e6 + 9e6 * x)),
        HOUSES,
        "data.target=number",
    ],
    "all folds": lambda _: [HEAD, "data.fold=all", "data.folds=2"],
    "gradient": lambda _: [],
    "auto": lambda _: [HEAD, f"model={{name: auto, candidates: {MODELS}}}"],
    "by group": lambda folder: [
        *reddened(folder, lambda x: "red" if x > 0.5 else "blue"),
        HOUSES,
        "data.answer_per=group",
    ],
}


def faults_of(page):
    """With everything unfolded."""
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    found = []
    sizes = [("screen", 320), ("screen", 720), ("screen", 1280), ("print", A4_WITHIN_MARGINS)]
    for media, width in sizes:
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 720})
        found += [f"{media} at {width}: {fault}" for fault in page.evaluate(FAULTS)]
    return found


@pytest.mark.long
@pytest.mark.parametrize("kind", [*KINDS, "names alone", "evaluation"])
def test_no_table_overflows_and_no_number_wraps(kind, train, command, tab, tmp_path, request):
    source, run = tmp_path / "in", tmp_path / "run"
    report = run / "report.html"
    if kind == "names alone":
        request.getfixturevalue("read_phrases")
        names = f"data.classes=[{','.join(LONG_NAMES)}]"
        result = command("train", write_tree(source, LOOSE), f"model_dir={run}", names, *QUICK)
    elif kind == "evaluation":
        train(*KINDS["ten long names"](source))
        files = {f"{LONG_NAMES[n % 10]}/{n}.jpg": encoded(picture(n)) for n in range(40)}
        report = tmp_path / "study.html"
        result = command("evaluate", run, write_tree(tmp_path / "new", files), "--report", report)
    else:
        result = train(*KINDS[kind](source))
    assert result.status == 0, result.err
    page = tab(report.as_uri())
    assert page.locator("figure img").first.bounding_box()["y"] < 800
    links = [link.get_attribute("href") for link in page.locator("a[href^='#']").all()]
    assert links and all(page.locator(link).count() == 1 for link in links)
    assert faults_of(page) == []
