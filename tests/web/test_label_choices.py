"""Which photos `label` shows, what it suggests, and what it says of its own accuracy."""

import shlex
from dataclasses import replace

import numpy as np
import pytest
from helpers import encoded, jpeg, picture, rows, summary, write_tree

from dogs_cats import UserError
from dogs_cats.config import Phase
from dogs_cats.predictors.openvino_runner import OpenVinoRunner
from dogs_cats.predictors.tensorflow_runner import TensorFlowRunner
from dogs_cats.sources.user_tables import Decision
from dogs_cats.web.label import checks, choosing, suggesting
from dogs_cats.web.label.book import Change, LabelState
from dogs_cats.web.label.features import Features
from dogs_cats.web.label.views import Views


def views_of(vectors, labels, kinds=None):
    count, known = len(vectors), np.ones(len(vectors), bool)
    kinds = dict.fromkeys(labels, "labelled") | (kinds or {})
    now = LabelState(
        {},
        [labels.get(row) for row in range(count)],
        [kinds.get(row, "") for row in range(count)],
        ("a", "b"),
    )
    fit = suggesting.fit(
        vectors, known, now.trusted_labels, list(now.trusted_labels), Phase(c_values=(10.0,))
    )
    return Views(now, np.arange(count), Features("", vectors, known, {}, {}, {}), fit, None, 0)


def overlapping(count):
    """Two classes, either side of zero on the first axis, with some errors near it."""
    random = np.random.default_rng(0)
    vectors = random.normal(size=(count, 4)).astype(np.float32)
    return vectors, np.where(vectors[:, 0] + random.normal(0, 0.3, count) > 0, "a", "b").tolist()


def test_the_first_page_covers_rare_kinds_of_photo_and_the_next_one_the_rest():
    kinds = np.repeat(np.arange(8), [300, 200, 40, 30, 20, 5, 5, 5])
    vectors = (np.eye(8)[kinds] + np.random.default_rng(0).normal(0, 0.01, (605, 8))).astype("f")
    order = np.random.default_rng(1).permutation(605)
    assert set(kinds[choosing.covering(vectors, order, order[:0], 8, 0)]) == set(range(8))
    seen = np.array([0, 300, 500, 540])
    later = choosing.covering(vectors, order[~np.isin(order, seen)], seen, 4, 0)
    assert kinds[later].tolist()[0] == 4 and set(kinds[later]) == {4, 5, 6, 7}


def test_identical_photos_still_fill_a_page():
    views = views_of(np.ones((100, 4), np.float32), {})
    assert len({pick.row for pick in views.page("teach")}) == 12


def test_later_pages_are_near_the_boundary_and_confident_ones_far_from_it():
    vectors, truth = overlapping(2000)
    views = views_of(vectors, dict(enumerate(truth[:100])))
    hard, confident = ([pick.row for pick in views.page(v)] for v in ("teach", "confident"))
    assert len(hard) == 12 and np.abs(vectors[hard, 0]).max() < 0.5
    assert len({truth[row] for row in confident}) == 1 and len(confident) == 24


def test_a_wrong_label_is_a_suspect_and_the_hard_photos_are_not():
    vectors, truth = overlapping(2000)
    hard = np.argsort(np.abs(vectors[:, 0]))[:60].tolist()
    clear = int(vectors[:, 0].argmax())
    labels = {row: truth[row] for row in [*range(100), *hard]} | {clear: "b"}
    views = views_of(vectors, labels)
    assert sum(views.suggestions.label(row) != truth[row] for row in hard) > 15
    assert views.suspects[0] == clear and not set(views.suspects) & set(hard)


@pytest.mark.long
def test_the_estimate_is_not_moved_by_hard_photos_or_by_accepted_suggestions():
    vectors, truth = overlapping(4000)
    labels = {}
    while len(labels) < 480:
        labels |= {p.row: truth[p.row] for p in views_of(vectors, labels).page("teach")}
    views = views_of(vectors, labels)
    found, estimate = (
        views.suggestions,
        checks.estimate(views.checked, views.now, views.suggestions),
    )
    real = np.mean([found.label(row) == truth[row] for row in range(4000)])
    on_all_labels = np.mean([found.label(row) == truth[row] for row in labels])
    assert on_all_labels < estimate.low < real < estimate.high and estimate.count >= 90

    accepted = {int(row): found.label(row) for row in views.open_rows}
    after = views_of(vectors, labels | accepted, dict.fromkeys(accepted, "accepted"))
    assert checks.estimate(after.checked, after.now, after.suggestions) == estimate


def test_a_random_check_that_was_passed_over_is_asked_again():
    vectors, truth = overlapping(200)
    views = views_of(vectors, {row: truth[row] for row in range(60) if row != 3})
    assert (3, "check", None) in replace(views, passed=frozenset([3])).page("teach")


@pytest.mark.long
def test_training_afterwards_computes_no_feature(sitting, tinted, cache, command, monkeypatch):
    truth = tinted(40)
    candidates = "[{name: cifar_resnet20, weights: null}, {name: cifar_resnet32, weights: null}]"
    opened = sitting("photos", f"model={{name: auto, candidates: {candidates}}}")
    assert opened.status()["backbone"] == "cifar_resnet32"
    for name in ("red", "blue"):
        opened.book.add_class(name)
    labels = list(truth.items())[:30]
    opened.book.change([Change(file, None, Decision(tint, "labelled")) for file, tint in labels])
    opened.learner.refit()
    opened.learner.wait_for_fit(None)
    cards = opened.page("teach")
    assert (
        [card["suggestion"]["label"] for card in cards if card["reason"] == "hard"]
        == [truth[card["file"]] for card in cards if card["reason"] == "hard"]
        != []
    )
    assert sum(bool(file) for file, *_ in rows("labels.csv")[1:]) == 30  # and no suggestion

    for runner in (OpenVinoRunner, TensorFlowRunner):
        monkeypatch.setattr(runner, "features", lambda *_: pytest.fail("a forward pass"))
    words = shlex.split(opened.train_command)[1:]
    result = command(*words)
    assert result.status == 0, result.err
    assert summary(opened.settings.labels.with_name("runs") / "photos")["images"]["train"] == 30
    assert "model_dir=runs/photos-2" in opened.train_command


def test_without_a_run_its_own_head_finds_a_wrong_label(sitting, tinted, tmp_path):
    truth = tinted(40) | {"6.jpg": "blue"}
    table = "file,label\n" + "".join(f"{file},{tint}\n" for file, tint in truth.items())
    opened = sitting(write_tree(tmp_path / "photos", {"table.csv": table}))
    (card,) = opened.page("suspects")
    assert (card["file"], card["suggestion"]["label"]) == ("6.jpg", "red")
    opened.book.rename_class("blue", "navy")  # and no fit has followed yet
    assert len(opened.page("suspects")) <= 1


def test_unreadable_photos_are_set_aside_with_their_cause(sitting, tinted, tmp_path):
    tinted(3)
    opened = sitting(write_tree(tmp_path / "photos", {"bad.jpg": "text"}))
    assert len(opened.page("teach")) == 3
    assert [(c["file"], c["unreadable"]) for c in opened.page("set_aside")] == [
        ("bad.jpg", "not an image")
    ]


def test_labelling_goes_on_when_the_model_cannot_be_loaded(sitting, tinted):
    tinted(20)
    opened = sitting("photos", "model.weights=missing.safetensors")
    assert "missing.safetensors does not exist" in opened.status()["problems"][0]
    assert [card["reason"] for card in opened.page("teach")] == ["random"] * 12


def test_a_run_on_other_photos_is_refused(sitting, tinted, trained):
    tinted(3)
    with pytest.raises(UserError, match="trained on other photos"):
        sitting("photos", run=trained)


def test_copies_and_groups_stay_in_one_fold_as_in_training(sitting, tmp_path, monkeypatch):
    files = {f"{name}.jpg": jpeg(name) for name in ("a/p_0", "a/p_1", "a/q_0", "b/s_0", "b/t_0")}
    files["a/r_0.png"] = encoded(picture("a/q_0", (80, 64)), "png")
    seen = []
    monkeypatch.setattr(suggesting, "fit", lambda *arguments: seen.append(arguments[3]))
    sitting(write_tree(tmp_path / "photos", files), "data.group_pattern=^(.)_")
    assert seen[-1] == [0, 0, 2, 2, 4, 5]
