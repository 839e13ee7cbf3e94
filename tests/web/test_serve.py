import base64
import io
import json
import random
import re
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlsplit

import numpy as np
import pytest
import requests
import tifffile
from helpers import HEAD, cartoon, encoded, finish, picture, spawn, write_tree
from PIL import Image
from playwright.sync_api import expect
from test_grades_and_numbers import price, reddened, source

from dogs_cats import load_run
from dogs_cats.config import Runtime
from dogs_cats.models.network import Network
from dogs_cats.predictors.extractor import Extractor
from dogs_cats.predictors.tensorflow_runner import TensorFlowRunner
from dogs_cats.report import figures
from dogs_cats.runtime import devices
from dogs_cats.web import guard
from dogs_cats.web.serve import app, large_images
from dogs_cats.web.serve.batcher import Batcher
from dogs_cats.web.serve.model import ServedRun, Upload

PREDICT = "v1/models/default:predict"
CAT, DOG = (encoded(cartoon(dog, 0)) for dog in (False, True))


def b64(content):
    return {"b64": base64.b64encode(content).decode()}


def ask(url, *images):
    return requests.post(url + PREDICT, json={"instances": list(map(b64, images))})


@pytest.fixture(scope="module")
def model(trained):
    return ServedRun.warmed_up(load_run(trained), None)


@pytest.fixture(scope="module")
def url(model, in_a_thread):
    with in_a_thread(partial(app.serve, model, "demo")) as address:
        yield address


def test_answers_are_those_of_predict_cleaning_included(url, model):
    turned = Image.Exif()
    turned[0x0112] = 6
    faint = cartoon(True, 1).convert("RGBA")
    faint.putalpha(128)
    images = [CAT, DOG, encoded(cartoon(False, 1), exif=turned), encoded(faint, "tiff")]
    found = ask(url, *images).json()["predictions"]
    wanted = model.run.classify(images, abstain=True)
    for prediction, answer in zip(found, wanted, strict=True):
        assert prediction == {
            "classes": answer.probabilities.argmax(),
            "probabilities": pytest.approx(answer.probabilities.tolist(), abs=1e-6),
            "class_names": ["cat", "dog"],
            "labels": list(answer.labels),
            "abstained": answer.abstained,
        }


def test_a_precision_that_cannot_be_promised_is_not_claimed(model, in_a_thread):
    for asked, promised in ((0.3, 0.3), (0.9999, None)):
        served = ServedRun.warmed_up(model.run, asked)
        with in_a_thread(partial(app.serve, served, "demo")) as address:
            about = requests.get(address + "about").json()
            answers = ask(address, *(encoded(cartoon(True, n)) for n in range(8))).json()
        assert about["abstains"] and about["precision"] == promised
        assert all(each["abstained"] for each in answers["predictions"]) == (promised is None)


def test_every_form_of_request_gives_the_same_answer(url):
    (wanted,) = ask(url, DOG).json()["predictions"]
    for value in (
        {"image_bytes": b64(DOG)},
        {"b64": base64.encodebytes(DOG).decode()},
        {"b64": base64.urlsafe_b64encode(DOG).decode().rstrip("=")},
    ):
        body = json.dumps({"signature_name": "serving_default", "instances": [value]})
        reply = requests.post(f"{url}v1/models/default/versions/1:predict", body)
        assert reply.json() == {"predictions": [wanted]}
    for inputs in ([b64(DOG)], {"image_bytes": [b64(DOG)]}):
        outputs = requests.post(url + PREDICT, json={"inputs": inputs}).json()["outputs"]
        assert outputs == {key: [value] for key, value in wanted.items()}
    reply = requests.post(f"{url}predict", DOG)
    assert reply.json() == {"predictions": [{"file": "body"} | wanted]}
    reply = requests.post(f"{url}predict", files=[("file", ("猫.jpg", CAT)), ("x", ("b", DOG))])
    assert [each["file"] for each in reply.json()["predictions"]] == ["猫.jpg", "b"]


def test_status_and_metadata_describe_the_replies(url):
    for path in ("v1/models/default", "v1/models/default/versions/1"):
        assert requests.get(url + path).json()["model_version_status"][0]["state"] == "AVAILABLE"
        signatures = requests.get(f"{url}{path}/metadata").json()["metadata"]["signature_def"]
        signature = signatures["signature_def"]["serving_default"]
        assert list(signature["inputs"]) == ["image_bytes"]
        assert signature["outputs"].keys() == ask(url, CAT).json()["predictions"][0].keys()
    for path in ("v1/models/other", "v1/models/default/versions/2"):
        reply = requests.get(url + path)
        assert reply.status_code == 404 and "default" in reply.json()["error"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ({"instances": [b64(CAT), b64(DOG[:900])]}, 400, "instances[1] is unreadable: cut short"),
        ({"instances": [b64(b"")]}, 400, "empty file"),
        ({"instances": [{"b64": "é!"}]}, 400, "not valid base64"),
        ({"instances": [[[0, 0, 0]]]}, 400, "an encoded image file; found list"),
        ({"instances": []}, 400, "one image or more"),
        ({"instances": [], "inputs": []}, 400, "either"),
        ({"instances": [b64(CAT)], "signature_name": "other"}, 400, "serving_default"),
        ({"instances": [b64(b"")] * 65}, 413, "limit of 64"),
        (CAT, 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_its_cause(body, status, cause, url):
    reply = requests.post(url + PREDICT, body if isinstance(body, bytes) else json.dumps(body))
    assert reply.status_code == status and cause in reply.json()["error"]


def begun(url, length):
    """A request whose body is still to be sent."""
    connection = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=60)
    head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n"
    connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
    return connection


def test_a_body_that_is_too_large_or_never_comes_is_refused(url, monkeypatch):
    with begun(url, guard.MAX_BODY_BYTES + 1) as connection:
        assert b" 413 " in connection.recv(100)  # before any of it is sent
    monkeypatch.setattr(guard, "MAX_BODY_BYTES", 5000)
    assert requests.post(f"{url}predict", iter([bytes(3000)] * 2)).status_code == 413
    monkeypatch.setattr(guard, "MAX_BODY_SECONDS", 0.05)
    with begun(url, 10) as connection, connection.makefile("rb") as reply:
        assert [reply.readline()[9:12] for _ in range(3)] == [b"100", b"", b"408"]


def test_waiting_requests_share_a_batch_and_fail_alone(model, in_a_thread, monkeypatch):
    batches, submitted, gate = [], threading.Semaphore(0), threading.Event()
    predict, submit = ServedRun.predict, Batcher.submit

    def held(self, uploads):
        batches.append(len(uploads))
        assert gate.wait(60)
        return predict(self, uploads)

    def counted(self, inputs):
        future = submit(self, inputs)
        submitted.release()
        return future

    monkeypatch.setattr(ServedRun, "predict", held)
    monkeypatch.setattr(Batcher, "submit", counted)
    monkeypatch.setattr(app, "MAX_REQUESTS", 8)
    images = [CAT, DOG, b"text", CAT, DOG, DOG, CAT, DOG]
    with in_a_thread(partial(app.serve, model, "")) as url, ThreadPoolExecutor(8) as pool:
        replies = pool.map(partial(ask, url), images)
        assert all(submitted.acquire(timeout=60) for _ in images)
        refused = ask(url, CAT)
        gate.set()
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        for image, reply in zip(images, replies, strict=True):
            if image == b"text":
                assert reply.status_code == 400
            else:
                found = reply.json()["predictions"][0]["probabilities"]
                assert found == pytest.approx(model.run.predict(image)[0], abs=1e-6)
        assert len(batches) <= 4 and sum(batches) == 8 and ask(url, CAT).ok


def test_an_image_that_would_fill_the_memory_is_refused_by_its_header(url, monkeypatch):
    assert "64 megapixels" in ask(url, encoded(Image.new("1", (9000, 9000)), "png")).json()["error"]
    monkeypatch.setattr(large_images, "MAX_PIXELS", 99)
    small, floats = picture(0).resize((10, 10)), io.BytesIO()
    tifffile.imwrite(floats, np.ones((10, 10, 3), np.float32), photometric="rgb")
    for content in (encoded(small, "webp"), encoded(small, progressive=True), floats.getvalue()):
        assert ask(url, CAT, content).status_code == 413
    assert ask(url, encoded(small)).ok  # a plain JPEG is scaled down as it is read


def test_large_images_take_turns_and_hold_up_no_other(url, model, monkeypatch):
    large = encoded(cartoon(True, 0).resize((2000, 1600), Image.Resampling.NEAREST), "png")
    begun, gate, cleaned = threading.Semaphore(0), threading.Event(), ServedRun.cleaned

    def held(self, upload):
        begun.release()
        assert gate.wait(60)
        return cleaned(self, upload)

    monkeypatch.setattr(ServedRun, "cleaned", held)
    with ThreadPoolExecutor(2) as pool:
        replies = pool.map(partial(ask, url), [large, large[:-2000]])
        only_one = begun.acquire(timeout=10) and ask(url, CAT).ok and not begun.acquire(timeout=0.1)
        gate.set()
        whole, cut = (reply.json() for reply in replies)
    assert only_one and "instances[0] is unreadable: cut short" in cut["error"]
    found = whole["predictions"][0]["probabilities"]
    assert found == pytest.approx(model.run.predict(large)[0], abs=1e-6)


@pytest.mark.long
def test_with_xla_no_request_meets_a_new_size_of_batch(trained, monkeypatch):
    run, shapes, forward = load_run(trained), [], TensorFlowRunner._forward
    vars(run)["_extractor"] = Extractor(devices.start(Runtime(num_gpus=0, xla=True)))

    def noted(self, model, view, batch):
        shapes.append(tuple(batch.shape))
        return forward(self, model, view, batch)

    monkeypatch.setattr(TensorFlowRunner, "_forward", noted)
    served, compiled = ServedRun.warmed_up(run, None), set(shapes)
    uploads = [Upload("", encoded(picture(n))) for n in range(130)]
    for count in (3, 17, 130):
        served.predict(uploads[:count])
    assert set(shapes) == compiled


@pytest.mark.long
def test_it_answers_the_share_of_photos_that_the_reports_chart_promises(
    train, tmp_path, monkeypatch
):
    """Redder photos are more often `red`, so the surest answers are the best."""
    files, charted, draw = {}, [], figures.precision_by_share
    for n, redness in enumerate(np.random.default_rng(0).normal(0, 1, (240, 2)).tolist()):
        name = "red" if redness[0] + 0.6 * redness[1] > 0 else "blue"
        red = int(np.clip(128 + 50 * redness[0], 0, 255))
        tint = Image.new("RGB", (40, 32), (red, 0, 255 - red))
        files[f"{('train', 'val')[n >= 80]}/{name}/{n}.png"] = encoded(
            Image.blend(picture(n), tint, 0.6), "png"
        )
    monkeypatch.setattr(figures, "precision_by_share", lambda c: charted.append(c) or draw(c))
    assert train(f"data.source={write_tree(tmp_path / 'photos', files)}", HEAD).status == 0
    served = ServedRun.warmed_up(load_run(tmp_path / "run"), 0.9)
    held_out = [content for name, content in files.items() if name.startswith("val")]
    reasons = [each["abstained"] for each in served.predict([Upload("", c) for c in held_out])]
    promised = charted[-1].promises()[0.9]
    assert 0.2 < promised < 0.9
    # The chart also counts the training photos, out of fold.
    assert reasons.count("") / len(held_out) == pytest.approx(promised, abs=0.05)


def test_a_crash_in_a_batch_fails_only_the_request_that_caused_it():
    batcher = Batcher(lambda numbers: [1 / number for number in numbers])
    futures = [batcher.submit(numbers) for numbers in ([1, 2], [0], [4])]
    with batcher.running():
        pass
    assert (futures[0].result(), futures[2].result()) == ([1, 0.5], [0.25])
    assert "ZeroDivisionError" in str(futures[1].exception())


@pytest.mark.long
def test_a_blend_with_several_labels_answers_three_clients_as_predict(
    train, in_a_thread, tmp_path, monkeypatch
):
    table, files = "file,red,blue\n", {}
    for n in range(48):
        tint = Image.new("RGB", (40, 32), (255 * (n % 2), 0, 255 * (n // 2 % 2)))
        files[f"{n}.jpg"] = encoded(Image.blend(picture(n), tint, 0.8))
        table += f"{n}.jpg,{n % 2},{n // 2 % 2}\n"
    source = write_tree(tmp_path / "photos", files | {"labels.csv": table})
    for seed in (0, 1):  # two sets of weights, which take turns in one network
        own = (f"seed={seed}", f"model_dir={tmp_path}/{seed}")
        result = train(f"data.source={source}", "data.label_column=[red,blue]", HEAD, *own)
        assert result.status == 0, result.err
    run, images = load_run(tmp_path / "0", tmp_path / "1"), list(files.values())[:16]
    model, wanted, assign = ServedRun.warmed_up(run, 0.8), run.predict(images), Network.assign

    def slowly(*arguments):
        """Gives the other batch time to put in the other model's weights."""
        assign(*arguments)
        time.sleep(random.uniform(0, 0.04))

    monkeypatch.setattr(Network, "assign", slowly)
    with in_a_thread(partial(app.serve, model, "")) as url, ThreadPoolExecutor(3) as pool:
        found = [reply.json()["predictions"][0] for reply in pool.map(partial(ask, url), images)]
    assert np.allclose([each["probabilities"] for each in found], wanted, atol=1e-6)
    assert [each["labels"] for each in found[:4]] == [[], ["red"], ["blue"], ["blue", "red"]]
    assert [each["classes"] for each in found[:4]] == [[0, 0], [0, 1], [1, 0], [1, 1]]


@pytest.mark.long
@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_sigterm_finishes_the_request_in_hand(trained):
    process = spawn("serve", trained, "--port", 0)
    try:
        url = process.stdout.readline().split()[-1]
        with begun(url, len(DOG)) as connection, connection.makefile("rb") as reply:
            assert b" 100 " in reply.readline()
            process.send_signal(signal.SIGTERM)
            with pytest.raises(requests.ConnectionError):
                for _ in range(600):
                    requests.get(url)
                    time.sleep(0.05)
            connection.sendall(DOG)
            assert b'"labels":["dog"]' in reply.read()
        result = finish(process)
    finally:
        process.kill()
    assert result.status == 143 and "Traceback" not in result.err


def test_the_page_takes_chosen_dropped_and_pasted_photos(url, model, tab, screenshot):
    page = tab(url)
    expect(page.locator("#classes li")).to_have_text(["cat", "dog"])
    screenshot(page, "serve-empty")

    def first(images, abstained):
        answers = model.run.classify(images, abstain=True)
        return images[[bool(answer.abstained) for answer in answers].index(abstained)]

    dog = first([encoded(cartoon(True, seed)) for seed in range(20)], abstained=False)
    odd = first([encoded(picture(seed)) for seed in range(20)], abstained=True)
    page.set_input_files("#files", {"name": "<i>.jpg", "mimeType": "image/jpeg", "buffer": dog})
    script = """([kind, bytes]) => {
      const data = new DataTransfer();
      data.items.add(new File([new Uint8Array(bytes)], kind));
      dispatchEvent(kind == "drop"
        ? new DragEvent(kind, {dataTransfer: data}) : new ClipboardEvent(kind, {clipboardData: data}));
    }"""
    page.evaluate(script, ["drop", list(odd)])
    page.evaluate(script, ["paste", list(b"text")])
    pasted, dropped, chosen = (page.locator("article").nth(n) for n in range(3))
    expect(pasted).to_contain_text("paste is unreadable: not an image")
    expect(pasted.get_by_role("button")).to_have_count(0)
    expect(dropped.locator(".badge")).to_have_text(re.compile("Unsure|Unfamiliar"))
    expect(chosen.locator("h2")).to_have_text("dog")
    expect(chosen).to_contain_text("<i>.jpg")
    expect(chosen).to_contain_text(f"{model.run.predict(dog)[0, 1]:.1%}")
    expect(chosen.locator("img")).to_have_count(2)
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth)")
    screenshot(page, "serve-answers")


def test_the_page_names_each_failure_and_gets_over_it(url, tab, screenshot, tmp_path):
    page, about = tab("about:blank"), requests.get(url + "about").json()
    page.route("**/{about,predict*}", lambda route: route.abort())
    page.goto(url)
    expect(page.get_by_role("status")).to_contain_text("The server does not answer")
    page.set_input_files("#files", {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": DOG})
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    screenshot(page, "serve-stopped")
    page.unroute_all()
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("article h2")).to_contain_text("dog")
    expect(page.locator("h1")).to_contain_text("demo")

    page.route("**/about", lambda route: route.fulfill(json=about | {"run": "restarted"}))
    folder = write_tree(tmp_path / "holiday", {"a.jpg": DOG})
    dragged = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
    mouse = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        mouse.send("Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 99, "data": dragged})
    expect(page.get_by_role("alert")).to_contain_text("This is a folder")
    expect(page.locator("h1")).to_contain_text("restarted")
    expect(page.get_by_role("button", name="Try again")).to_have_count(0)


def test_a_phone_shows_a_new_answer_whole_with_its_long_names(url, tab, screenshot):
    page, names = tab(url), ["Tomato___Spider_mites Two-spotted_spider_mite_" + end for end in "AB"]
    page.set_viewport_size({"width": 360, "height": 640})
    page.emulate_media(color_scheme="dark")
    reply = requests.post(f"{url}predict?maps=true", DOG).json()
    about = requests.get(url + "about").json() | {"classes": names}
    page.route("**/about", lambda route: route.fulfill(json=about))
    reply["predictions"][0]["pictures"]["map_of"] = names[1]
    page.route("**/predict*", lambda route: route.fulfill(json=reply))
    for count in (1, 2, 3):
        page.evaluate("scrollTo(0, 9999)")
        page.set_input_files("#files", {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": DOG})
        expect(page.locator("article h2")).to_have_count(count)
        expect(page.locator("article").first).to_be_in_viewport(ratio=1, timeout=5000)
    is_cut = "parts => parts.some(each => each.scrollWidth > each.clientWidth)"
    assert not page.locator("article *").evaluate_all(is_cut)
    screenshot(page, "serve-phone")


def test_a_number_is_served_with_its_interval(train, in_a_thread, tab, screenshot, tmp_path):
    assert train(source(tmp_path / "in", price, range(60)), "data.target=number", HEAD).status == 0
    served, photo = ServedRun.warmed_up(load_run(tmp_path / "run"), None), reddened(500)[0]
    (answer,) = served.run.classify(photo)
    with in_a_thread(partial(app.serve, served, "prices")) as url:
        (found,) = ask(url, photo).json()["predictions"]
        wanted = (float(*answer.labels), *answer.interval)
        assert (found["label"], found["low"], found["high"]) == pytest.approx(wanted, abs=0.01)
        described = requests.get(url + "v1/models/default/metadata").json()["metadata"]
        outputs = described["signature_def"]["signature_def"]["serving_default"]["outputs"]
        assert outputs.keys() == found.keys() and "probabilities" not in found
        page = tab(url)
        page.set_input_files("#files", {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": photo})
        expect(page.locator("article")).to_contain_text(f"90% interval: {found['low']:.0f}"[:-2])
        expect(page.locator("#introduction")).to_contain_text("estimates a number")
        screenshot(page, "serve-number")
