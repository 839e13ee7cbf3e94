"""`serve` takes one request's photos as one subject."""

import base64
from functools import partial

import pytest
import requests
from helpers import HEAD, cartoon, encoded, write_tree
from playwright.sync_api import expect

from dogs_cats import load_config, load_run, train_and_evaluate
from dogs_cats.web.serve import app
from dogs_cats.web.serve.model import ServedRun, Upload

pytestmark = pytest.mark.long
PHOTOS = [encoded(cartoon(n % 2 == 0, 100 + n)) for n in range(3)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pets")
    files = {
        f"{('cat', 'dog')[pet % 2]}/p{pet}_{n}.jpg": encoded(cartoon(pet % 2 == 1, f"{pet} {n}"))
        for pet in range(24)
        for n in range(2)
    }
    words = [f"data.source={write_tree(folder / 'in', files)}", f"model_dir={folder / 'run'}", HEAD]
    words += ["data.group_pattern=(p\\d+)_", "data.answer_per=group", "runtime.num_gpus=0"]
    train_and_evaluate(load_config("demo", words))
    return ServedRun.warmed_up(load_run(folder / "run"), None)


@pytest.fixture(scope="module")
def url(model, in_a_thread):
    with in_a_thread(partial(app.serve, model, "pets")) as address:
        yield address


def wanted(model, photos):
    return pytest.approx(model.run.predict(photos, groups="one")[0].tolist(), abs=1e-6)


def test_a_request_gets_one_prediction(url, model):
    instances = [{"b64": base64.b64encode(each).decode()} for each in PHOTOS]
    files = [("file", (f"{n}.jpg", each)) for n, each in enumerate(PHOTOS)]
    for reply in (
        requests.post(url + "v1/models/default:predict", json={"instances": instances}),
        requests.post(url + "predict", files=files),
    ):
        (prediction,) = reply.json()["predictions"]
        assert prediction["probabilities"] == wanted(model, PHOTOS)
    assert prediction["photos"] == [{"file": f"{n}.jpg"} for n in range(3)]


def test_requests_in_one_batch_are_not_pooled(model):
    found = model.predict([Upload("", each, subject=n // 2) for n, each in enumerate(PHOTOS)])
    assert found[0]["probabilities"] == wanted(model, PHOTOS[:2])
    assert found[2]["probabilities"] == wanted(model, PHOTOS[2:])


@pytest.mark.parametrize("was_stopped", [False, True])
def test_photos_that_are_chosen_together_share_a_card(was_stopped, url, tab, screenshot):
    page = tab(url)
    expect(page.locator("#rules")).to_contain_text("as one subject")
    if was_stopped:
        page.route("**/about", lambda route: route.abort())
    files = [
        {"name": f"{n}.jpg", "mimeType": "image/jpeg", "buffer": p} for n, p in enumerate(PHOTOS)
    ]
    page.set_input_files("#files", files)
    if was_stopped:
        expect(page.get_by_role("alert")).to_have_count(1)
        page.unroute_all()
        page.get_by_role("button", name="Try again").click()
    expect(page.locator("article .pair")).to_have_count(3)
    expect(page.locator("article h2")).to_have_count(1)
    screenshot(page, "serve-group")
