"""The exported page, in Chromium. ONNX Runtime comes from npm, in place of the CDN."""

import io
import json
import mimetypes
import re
import shutil
import subprocess
import threading
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module

import numpy as np
import pytest
from helpers import HEAD, ROOT, cartoon, encoded, tiny_config, write_tree
from PIL import Image, ImageDraw

from dogs_cats import cli, load_run, train_and_evaluate
from dogs_cats.data import images
from dogs_cats.inference.abstention import Threshold
from dogs_cats.tasks.one_label import OneLabel

pytestmark = pytest.mark.long
onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
web = import_module("dogs_cats.inference.exports.web")
expect = pytest.importorskip("playwright.sync_api").expect

CDN = f"https://cdn.jsdelivr.net/npm/{web.RUNTIME}/dist/"
LIBRARY = ("ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm")
PRINTED = {"unsure": "unsure", "unfamiliar": "none of these"}
CARDS = """cards => cards.map(card => ({
    heading: card.querySelector("h2")?.textContent,
    text: card.innerText,
    shares: Object.fromEntries([...card.querySelectorAll("progress")].map(bar => [bar.ariaLabel, bar.value])),
}))"""


@pytest.fixture(scope="module")
def node_project(tmp_path_factory):
    if not (npm := shutil.which("npm")):
        pytest.skip("needs npm")
    folder = tmp_path_factory.mktemp("npm")
    options = ("--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund")
    subprocess.run([npm, "install", "--prefix", folder, *options, web.RUNTIME], check=True)
    return folder


@pytest.fixture(scope="module")
def library(node_project):
    """The bytes of ONNX Runtime's files, by name."""
    folder = node_project / "node_modules/onnxruntime-web/dist"
    return {name: (folder / name).read_bytes() for name in LIBRARY}


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.paths.append(self.path)


class Visit:
    """A folder on a static host, open in a tab."""

    def __init__(self, stack, browser, folder, cdn_files, **settings):
        handler = partial(QuietHandler, directory=folder.parent)  # the page is not at the root
        self.server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        self.server.paths, self.from_cdn, self.errors = [], [], []
        threading.Thread(target=self.server.serve_forever, args=(0.02,)).start()
        stack.callback(self.server.shutdown)
        self.page = stack.enter_context(browser.new_context(**settings)).new_page()
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.route(f"{CDN}*", partial(self._as_cdn, cdn_files))
        self.page.goto(f"http://127.0.0.1:{self.server.server_port}/{folder.name}/")

    def _as_cdn(self, files, route):
        self.from_cdn.append(name := route.request.url.removeprefix(CDN))
        route.fulfill(body=files[name], headers={"Access-Control-Allow-Origin": "*"})

    def cards(self, count):
        expect(self.page.locator("article[aria-busy=false]")).to_have_count(count)
        return self.page.locator("article").evaluate_all(CARDS)

    def answers(self, files):
        """Chooses these files, and gives each one's card."""
        before = self.page.locator("article").count()
        with self.page.expect_file_chooser() as chooser:
            self.page.get_by_role("button", name="Choose photos").click()
        chooser.value.set_files(
            [
                {"name": name, "mimeType": mimetypes.guess_type(name)[0] or "", "buffer": content}
                for name, content in files.items()
            ]
        )
        return dict(zip(files, self.cards(before + len(files)), strict=False))


@pytest.fixture
def visit(browser, library):
    visits = []

    def start(folder, cdn_files=library, **settings):
        visits.append(Visit(stack, browser, folder, cdn_files, **settings))
        return visits[-1]

    with ExitStack() as stack:
        yield start
    assert not [error for each in visits for error in each.errors]


CORNERS = ("top left", "top right", "bottom left", "bottom right")


def corners_site(folder, names=CORNERS, pixel_range=None, doubts=()):
    """A page whose model gives, as probabilities, the mean brightness of each quarter of a photo."""
    black, white = pixel_range or (0, 255)
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        corners ({"float" if pixel_range else "uint8"}[1, H, W, 3] images)
            => (float[1, 4] probabilities, int64[1] classes, int64[1] abstained)
            <float black = {{{black}.0}}, float span = {{{white - black}.0}}, int64[4] size = {{1, 1, 64, 64}}>
        {{
            values = Cast<to = 1>(images)
            colours_first = Transpose<perm = [0, 3, 1, 2]>(values)
            grey = ReduceMean<axes = [1]>(colours_first)
            square = Resize(grey, , , size)
            quarters = AveragePool<kernel_shape = [32, 32], strides = [32, 32]>(square)
            flat = Flatten(quarters)
            above_black = Sub(flat, black)
            probabilities = Div(above_black, span)
            classes = ArgMax<axis = 1, keepdims = 0>(probabilities)
            abstained = Sub(classes, classes)
        }}""")
    folder.mkdir()
    onnx.save(model, folder / web.MODEL)
    facts = {"class_names": names, "pixel_range": pixel_range, "doubts": doubts}
    web.add_page(folder, OneLabel(names), facts, Threshold(0.0))
    return folder


def quarters(levels=(30, 90, 160, 230), size=(128, 64), dtype=np.uint8):
    pixels = np.kron(np.reshape(levels, (2, 2)), np.ones((size[1] // 2, size[0] // 2)))
    return Image.fromarray(pixels.astype(dtype))


def turned(image, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(image, kind, exif=exif)


def drawing(colour):
    image = Image.new("RGBA", (128, 64))
    ImageDraw.Draw(image).rectangle((0, 0, 63, 31), colour)
    return image


def assert_cleaned_as_by_the_run(cards, files, pixel_range=None):
    for name, content in files.items():
        clean = Image.open(io.BytesIO(images.clean(content, pixel_range).encoded)).convert("RGB")
        wanted = np.asarray(clean.resize((2, 2), Image.Resampling.BOX)).mean(axis=2).ravel() / 255
        found = [cards[name]["shares"].get(corner) for corner in CORNERS]
        assert found == pytest.approx(wanted.tolist(), abs=0.012), (name, cards[name]["text"])


def test_a_photo_is_cleaned_as_the_run_cleans_it(visit, tmp_path):
    photo = quarters().convert("RGB")
    files = {
        f"turned {orientation}.{kind}": turned(photo, kind, orientation)
        for kind, orientations in {"jpeg": (3, 6), "png": (5, 8), "webp": range(1, 9)}.items()
        for orientation in orientations
    }
    files |= {
        "white drawing.png": encoded(drawing("white"), "png"),
        "faint white drawing.png": encoded(drawing((240, 240, 240, 90)), "png"),
        "dark drawing.png": encoded(drawing((20, 60, 200, 160)), "png"),
        "white drawing.gif": encoded(drawing("white"), "gif"),
        "nothing drawn.png": encoded(drawing((0, 0, 0, 0)), "png"),
        "cmyk.jpg": encoded(photo.convert("CMYK")),
        "png named.jpg": encoded(photo, "png"),
        "very large.jpg": turned(quarters(size=(6000, 4000)), "jpeg", 6),
        "16 bits.png": encoded(quarters((0, 9000, 30000, 60000), dtype=np.uint16), "png"),
    }
    assert_cleaned_as_by_the_run(visit(corners_site(tmp_path / "site")).answers(files), files)


def test_deep_pixels_are_read_in_the_runs_range(visit, tmp_path):
    levels = np.asarray(quarters((50, 1000, 3000, 5000), dtype=np.uint16))
    noise = np.random.default_rng(0).integers(0, 300, levels.shape, np.uint16)
    files = {
        "12 bits.png": encoded(Image.fromarray(levels + noise), "png", optimize=True),
        "8 bits.png": encoded(quarters(), "png"),
    }
    site = corners_site(tmp_path / "site", pixel_range=(100, 4095))
    assert_cleaned_as_by_the_run(visit(site).answers(files), files, (100, 4095))


def test_a_file_that_cannot_be_read_as_the_run_would_gets_a_reason_and_no_answer(visit, tmp_path):
    photo, dim = cartoon(True, 0), quarters((0, 900, 2000, 4000), dtype=np.uint16)
    refused = {
        "notes.jpg": (b"not a photo", "cannot read"),
        "half.jpg": (encoded(photo)[: len(encoded(photo)) * 3 // 4], "damaged"),
        "half.png": (encoded(photo, "png")[: len(encoded(photo, "png")) // 2], "damaged"),
        "scan.tiff": (encoded(photo, "tiff"), "does not read TIFF"),
        "dim.png": (encoded(dim, "png"), "under an eighth"),
        "half of 16 bits.png": (encoded(dim, "png")[:70], "cut short"),
    }
    files = {name: content for name, (content, _) in refused.items()}
    cards = visit(corners_site(tmp_path / "site")).answers(
        files | {"good.png": encoded(quarters(), "png")}
    )
    for name, (_, reason) in refused.items():
        assert not cards[name]["heading"] and reason in cards[name]["text"], name
    assert cards["good.png"]["heading"] == "bottom right"


def test_names_stay_text_and_fit_a_phone(visit, tmp_path, screenshot):
    names = ("$about", "<!--<script>", "long" * 30, "</script><b>猫 & dog</b>")
    site = corners_site(tmp_path / "site", names, doubts=["<i>Copies</i> were found."])
    opened = visit(site, viewport={"width": 390, "height": 844})
    card = opened.answers({"<u>photo.png": encoded(quarters(), "png")})["<u>photo.png"]
    assert card["heading"] == names[3] and set(card["shares"]) == set(names)
    expect(opened.page.locator("#doubts")).to_contain_text("<i>Copies</i> were found.")
    assert "in doubt" in card["text"] and not opened.page.locator("b, i, u").count()
    screenshot(opened.page, "export_names")


def test_a_dropped_photo_and_the_cameras_are_answered_and_nothing_can_be_sent(visit, tmp_path):
    opened = visit(corners_site(tmp_path / "site"), permissions=["camera"])
    page = opened.page
    expect(page.get_by_role("status")).to_have_text("The model is ready.")
    assert sorted(opened.from_cdn) == sorted(LIBRARY)
    requests = list(opened.server.paths)
    page.evaluate(
        """bytes => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.png"));
            dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""",
        list(encoded(quarters(), "png")),
    )
    assert opened.cards(1)[0]["heading"] == "bottom right"
    page.get_by_role("button", name="Use the camera").click()
    page.get_by_role("button", name="Take the photo").click()
    assert 0.05 < max(opened.cards(2)[0]["shares"].values()) < 0.95
    assert not page.evaluate("document.querySelector('video').srcObject.active")
    assert page.evaluate("fetch('index.html').then(() => 'sent', () => 'refused')") == "refused"
    assert opened.server.paths == requests


def test_a_copy_of_the_runtime_beside_the_page_spares_the_cdn(visit, library, tmp_path):
    opened = visit(write_tree(corners_site(tmp_path / "site"), library))
    assert opened.answers({"a.png": encoded(quarters(), "png")})["a.png"]["heading"] == CORNERS[3]
    assert not opened.from_cdn


def test_another_runtime_or_model_than_the_exported_one_is_refused(visit, library, tmp_path):
    site = corners_site(tmp_path / "site")
    changed = visit(site, library | {LIBRARY[0]: library[LIBRARY[0]] + b"\n"})
    expect(changed.page.get_by_role("status")).to_contain_text("ONNX Runtime is missing or changed")
    other = corners_site(tmp_path / "other", pixel_range=(0, 4095))
    shutil.copy(other / web.MODEL, site)
    card = visit(site).answers({"a.png": encoded(quarters(), "png")})["a.png"]
    assert "The model is missing or changed" in card["text"]


def familiar_photos_and_a_stranger(run):
    """They are far from the run's limit, so that rounding cannot change which are familiar."""
    photos = [cartoon(n % 2, 500 + n).resize((71, 50)) for n in range(6)]
    photos += [Image.blend(cartoon(False, n), cartoon(True, n), 0.5) for n in range(8)]
    photos += [Image.new("RGB", (64, 64), colour) for colour in ("red", "lime", "blue", "black")]
    noise = np.random.default_rng(0).integers(0, 2, (8, 16, 16, 3), np.uint8) * 255
    photos += [Image.fromarray(pixels).resize((64, 64), Image.Resampling.BOX) for pixels in noise]
    files = [encoded(photo, "png") for photo in photos]
    answers = dict(zip(files, load_run(run).classify(files, abstain=True), strict=True))
    familiar = [file for file in files if answers[file].familiarity > 0.1]
    strangest = min(reversed(files), key=lambda file: answers[file].familiarity)
    return {f"{n}.png": file for n, file in enumerate([strangest, *familiar])}


def assert_answers_are_the_runs(cards, run, files):
    answers = load_run(run).classify(list(files.values()), abstain=True)
    for (name, card), answer in zip(cards.items(), answers, strict=True):
        assert ("Unsure" in card["text"]) == (answer.abstained == "unsure"), name
        if answer.abstained == "unfamiliar":
            assert card["heading"] == "Unlike the training photos", name
        elif answer.interval:
            low, high = card["text"].partition("90% interval: ")[2].split("\n")[0].split(" to ")
            wanted = (float(answer.labels[0]), *answer.interval)
            assert tuple(map(float, (card["heading"], low, high))) == pytest.approx(wanted, abs=0.3)
        else:
            assert card["heading"] == (", ".join(answer.labels) or "No label applies"), name
        if not answer.interval and answer.abstained != "unfamiliar":
            wanted = dict(zip(load_run(run).classes, answer.probabilities.tolist(), strict=True))
            assert card["shares"] == pytest.approx(wanted, abs=0.02), name
    return {answer.abstained for answer in answers}


@pytest.fixture(scope="module")
def site(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host") / "site"
    with pytest.raises(SystemExit) as ended:
        cli.main(["export", str(trained), "--format", "web", "--out", str(folder)])
    assert not ended.value.code
    return folder


def test_the_page_answers_and_abstains_as_predict_does(visit, site, trained, screenshot):
    files, opened = familiar_photos_and_a_stranger(trained), visit(site)
    reasons = assert_answers_are_the_runs(opened.answers(files), trained, files)
    assert reasons >= {"", "unfamiliar"}
    screenshot(opened.page, "export")


CELLS = {
    "data.label_separator=;": lambda n: ";".join(["dog"][: n % 2] + ["pale"][: n // 2 % 2]),
    "data.target=grade": lambda n: n % 2 + n // 2 % 2,
    "data.target=number": lambda n: 10 * (n % 2) + 20 * (n // 2 % 2) + n / 50,
}


@pytest.mark.parametrize("target", CELLS)
def test_every_target_is_answered_as_by_predict(target, visit, trained, command, tmp_path):
    def photo(n):
        drawn = cartoon(n % 2, n)
        return encoded(Image.blend(drawn, Image.new("RGB", drawn.size, "white"), n // 2 % 2 / 2))

    table = "file,label\n" + "".join(f"{n}.jpg,{CELLS[target](n)}\n" for n in range(80))
    source = write_tree(
        tmp_path / "photos", {f"{n}.jpg": photo(n) for n in range(80)} | {"labels.csv": table}
    )
    settings = (f"data.source={source}", target, f"model.weights={trained}", HEAD)
    train_and_evaluate(tiny_config(tmp_path / "run", *settings))
    result = command("export", tmp_path / "run", "--format", "web", "--out", tmp_path / "site")
    assert result.status == 0, result.err
    files = {f"{n}.jpg": photo(n) for n in range(100, 112)}
    cards = visit(tmp_path / "site").answers(files)
    reasons = assert_answers_are_the_runs(cards, tmp_path / "run", files)
    assert ("unsure" if "grade" in target else "") in reasons  # so few grades promise nothing


def manuals_code(language):
    manual = (ROOT / "docs/deploying.md").read_text("utf-8")
    assert set(re.findall(r"onnxruntime-web@[\d.]+", manual)) == {web.RUNTIME}
    return re.search(rf"```{language}\n(.*?)```", manual, re.DOTALL)[1]


def said_by_predict(run, photo):
    (answer,) = load_run(run).classify([photo], abstain=True)
    return PRINTED[answer.abstained] if answer.abstained else answer.labels[0]


@pytest.mark.parametrize("photo", [cartoon(True, 0), drawing("white"), drawing((20, 60, 200, 160))])
def test_the_manuals_python_cleans_and_answers_as_predict_does(
    photo, site, trained, tmp_path, monkeypatch, capsys
):
    content, variables = encoded(photo, "png"), {}
    files = {"photos/dog/0.jpg": content, "model.onnx": (site / web.MODEL).read_bytes()}
    monkeypatch.chdir(write_tree(tmp_path, files))
    exec(manuals_code("python"), variables)
    assert capsys.readouterr().out.strip() == said_by_predict(trained, content)
    clean = Image.open(io.BytesIO(images.clean(content).encoded))
    np.testing.assert_array_equal(variables["pixels"][0], clean)


def test_the_manuals_javascript_answers_as_predict_does(site, trained, node_project):
    photo = cartoon(True, 0)
    given = f"""const rgb = new Uint8Array({json.dumps(list(photo.tobytes()))});
        const height = {photo.height}, width = {photo.width}, names = ["cat", "dog"];"""
    script = write_tree(node_project, {"example.mjs": given + manuals_code("js")}) / "example.mjs"
    printed = subprocess.check_output(["node", script], cwd=site, text=True, timeout=60)
    assert printed.strip() == said_by_predict(trained, encoded(photo, "png"))
