"""What the serving page says of each kind of answer. An exported page has the same script."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers import cartoon, encoded
from playwright.sync_api import expect

from dogs_cats.inference import answer_pages
from dogs_cats.inference.abstention import Threshold
from dogs_cats.report import figures
from dogs_cats.tasks.grade import Grade
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.several_labels import SeveralLabels
from dogs_cats.tasks.task import RecallTarget
from dogs_cats.web import site

PHOTO = encoded(cartoon(True, 0))
FILE = {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": PHOTO}
PETS = OneLabel(("cat", "dog"))
LEAVES = SeveralLabels(("miner", "phoma", "rust"), (0.3, 0.7, 0.5))
PROMISED = Threshold(0.9, 0.95)


@pytest.fixture(scope="module")
def url(in_a_thread):
    """The page alone. Each test answers its requests, by a real task's decisions."""

    def serve(listener, announce):
        announce(listener.url)
        listener.run(site.with_page("serve.html"))

    with in_a_thread(serve) as address:
        yield address


def opened(tab, url, task, threshold=PROMISED, doubts=()):
    page = tab("about:blank")
    about = answer_pages.rules(task, threshold) | {"run": "demo", "answer_per": "image"}
    about |= {"doubts": doubts, "marks_unfamiliar": True}
    page.route("**/about", lambda route: route.fulfill(json=about))
    page.goto(url)
    return page


def card_for(page, **reply):
    count = page.locator("article").count()
    page.route("**/predict*", lambda route: route.fulfill(**reply), times=1)
    page.set_input_files("#files", FILE)
    expect(page.locator("article[aria-busy=false]")).to_have_count(count + 1)
    return page.locator("article").first


def answered(page, task, probabilities, threshold=PROMISED, familiarity=1.0):
    predicted = np.array([probabilities], np.float32)
    answer = {key: each[0].tolist() for key, each in task.outputs(predicted).items()}
    (answer["abstained"],) = threshold.reasons(task, predicted, np.array([familiarity]))
    answer["pictures"] = {"seen": figures.photo(PHOTO)}
    return card_for(page, json={"predictions": [answer]})


@pytest.mark.parametrize(
    ("task", "probabilities", "heading", "reasons"),
    [
        (PETS, [0.3, 0.7], "dog", []),
        (
            replace(PETS, recall_target=RecallTarget(1, 0.98, 0.12)),
            [0.8, 0.2],
            "dog",
            ["“cat” is likelier. The model is set to find 98% of “dog”, so it gives that answer"],
        ),
        (replace(PETS, recall_target=RecallTarget(1, 0.98, 0.12)), [0.3, 0.7], "dog", []),
        (
            replace(PETS, thresholds=(0.8, 0.2), metric="f1"),
            [0.6, 0.4],
            "dog",
            ["thresholds favour “dog”: they are tuned for f1"],
        ),
        (Grade(("0", "1", "2")), [0.45, 0.15, 0.4], "1", ["weighs all the grades"]),
        (
            LEAVES,
            [0.4, 0.6, 0.9],
            "miner, rust",
            [
                "“miner” is included: it applies from 30.0%",
                "“phoma” is left out: it applies from 70",
            ],
        ),
        (
            replace(LEAVES, recall_target=RecallTarget(2, 0.9, 0.1)),
            [0.1, 0.1, 0.2],
            "rust",
            ["from 10.0%"],
        ),
        (LEAVES, [0.1, 0.1, 0.2], "No label applies", []),
    ],
)
def test_a_guess_leads_with_how_sure_it_is_and_why_it_is_not_the_likeliest(
    task, probabilities, heading, reasons, tab, url
):
    card, predicted = (
        answered(opened(tab, url, task), task, probabilities),
        np.array([probabilities]),
    )
    (confidence,) = task.confidence(predicted, task.decide(predicted))
    assert card.locator("h2").inner_text() == heading
    summary = card.locator(".summary").inner_text()
    assert summary.startswith(f"{confidence:.1%} sure") and "It takes 90.0%" in summary
    found = card.locator(".reason").all_inner_texts()
    assert all(part in text for part, text in zip(reasons, found, strict=True))


@pytest.mark.parametrize(
    ("threshold", "doubts", "rule", "badge"),
    [
        (PROMISED, [], "At least 95% of the sure answers", "Sure"),
        (Threshold(0.95), [], "it promises nothing", "Sure"),
        (Threshold(0.95), ["The run has no score."], "it promises nothing", "In doubt"),
        (Threshold(math.inf), [], "every answer is marked as unsure", "Unsure"),
    ],
)
def test_the_page_promises_only_what_the_run_does(threshold, doubts, rule, badge, tab, url):
    page = opened(tab, url, PETS, threshold, doubts)
    assert answered(page, PETS, [0.01, 0.99], threshold).locator(".badge").inner_text() == badge
    assert rule in page.locator("#rules").inner_text()
    assert page.locator("#doubts p").all_inner_texts() == doubts


def test_sure_unsure_and_unfamiliar_look_different_in_both_schemes(tab, url, screenshot):
    page = opened(tab, url, PETS)
    ask = partial(answered, page, PETS)
    assert "just under what counts as sure" in ask([0.1001, 0.8999]).inner_text()
    stranger = ask([0.01, 0.99], familiarity=0.0)
    assert stranger.locator("h2").inner_text() == "Unlike the training photos"
    assert "its guess: dog" in stranger.inner_text() and "%" not in stranger.inner_text()
    ask([0.01, 0.99])
    assert page.locator(".badge").all_inner_texts() == ["Sure", "Unfamiliar", "Unsure"]
    colours, colours_of = set(), "all => all.map(each => getComputedStyle(each).color)"
    for scheme, width in (("light", 1280), ("dark", 320)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        colours.update(page.locator(".badge").evaluate_all(colours_of))
        screenshot(page, f"serve-kinds-{scheme}")
    assert len(colours) == 6


def test_try_again_is_offered_only_for_a_failure_that_may_pass(tab, url):
    page = opened(tab, url, PETS)
    for status, may_pass in {400: False, 408: True, 413: False, 500: False, 503: True}.items():
        card = card_for(page, status=status, json={"error": "The cause."})
        assert card.get_by_role("alert").inner_text() == "The cause."
        assert card.get_by_role("button", name="Try again").is_visible() == may_pass
