"""Training with one answer for each group of photos."""

import csv
import io

import numpy as np
import pytest
from PIL import Image

from dogs_cats import tasks
from dogs_cats.evaluation import by_group
from dogs_cats.predictors import loading
from dogs_cats.runs.folder import RunFolder
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.pooling import Members, Pooling
from dogs_cats.training.heads import cross_validation
from tests.helpers import HEAD, summary, write_tree

TASK = OneLabel(("healthy", "ill"), pooling=Pooling())
BY_GROUP = (HEAD, "data.answer_per=group", "data.group_column=patient")


def chances(logits):
    return TASK.link(np.stack([0 * logits, logits], axis=1))


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def clinic(folder, label_of=lambda n: ("healthy", "ill")[n % 2], count=48, tested=0):
    """Three photos of each patient. Only one photo of an odd-numbered patient is red."""
    random, files, lines = np.random.default_rng(0), {}, ["file,label,patient,split"]
    for n in range(count + tested):
        for view in range(3):
            pixels = random.integers(0, 120, (24, 24, 3), np.uint8)
            if n % 2 and view == n % 3:
                pixels[..., 0] += 130
            name, file = f"{random.bytes(5).hex()}.png", io.BytesIO()
            Image.fromarray(pixels).save(file, "png")
            files[name] = file.getvalue()
            lines.append(f"{name},{label_of(n)},p{n},{'train' if n < count else 'test'}")
    write_tree(folder, files | {"labels.csv": "\n".join(lines).encode()})
    return f"data.source={folder / 'labels.csv'}"


def test_pooling_gives_the_mean_or_the_highest_log_odds_in_the_groups_order():
    predicted, groups = chances(np.array([-2.0, 1.0, 4.0, -2.0])), ["b", "a", "b", "b"]
    assert np.allclose(Pooling().pool(TASK, predicted, groups), chances(np.array([0.0, 1.0])))
    highest = Pooling("max", 0, scale=0.5, shift=(0.0, -1.0))
    assert np.allclose(highest.pool(TASK, predicted, groups), chances(np.array([1.0, -0.5])))
    task = OneLabel(TASK.classes, pooling=highest)
    assert tasks.restored(task.classes, task.saved()) == task


@pytest.mark.long
@pytest.mark.parametrize(("showing", "kind"), [(1, "max"), (5, "mean")])
def test_the_pooling_follows_how_many_photos_show_the_label_and_is_calibrated(showing, kind):
    groups, labels = np.repeat(np.arange(2000), 5), np.repeat(np.arange(2000) % 2, 5)
    signal = labels * (np.arange(10_000) % 5 < showing) * 3 / showing
    logits = 0.2 * (signal + np.random.default_rng(0).normal(size=10_000))
    answers = by_group.Answers(TASK, chances(logits), labels, Members.of(groups))
    chosen = answers.selected(groups)
    assert chosen.choice.kind == kind
    right = (chosen.held_out.argmax(axis=1) == answers.labels).mean()
    assert right > 0.72 and abs(chosen.held_out.max(axis=1).mean() - right) < 0.04


def test_choosing_a_pooling_gains_nothing_on_noise():
    groups, labels = np.repeat(np.arange(24), 4), np.repeat(np.arange(24) % 2, 4)
    noise = np.random.default_rng(0).normal(size=(8, 96))
    losses = [by_group.scores(TASK, chances(own), labels, groups, groups).log_loss for own in noise]
    assert np.mean(losses) > np.log(2)


def test_a_head_learns_from_the_one_photo_that_shows_the_label():
    groups, labels = np.repeat(np.arange(120), 4), np.repeat(np.arange(120) % 2, 4)
    features = np.random.default_rng(0).normal(size=(480, 40)).astype(np.float32)
    features[:, 0] += 5 * labels * (np.arange(480) % 4 == 0)
    given = (features, labels, groups // 2 % 5, TASK, (1, 100), None)
    heads = cross_validation.solve(*given, subjects=groups), cross_validation.solve(*given)
    ours, plain = (
        by_group.losses(TASK, TASK.floored(TASK.link(head.out_of_fold_logits)), labels, groups)
        for head in heads
    )
    assert heads[0].setting.baseline == 0
    assert ours.mean() < 0.7 * plain.mean()


@pytest.mark.long
@pytest.mark.parametrize("more", [(), ("data.fold=all", "data.folds=3")], ids=["one", "folds"])
def test_one_red_photo_decides_for_its_patient(train, tmp_path, more):
    source, run = clinic(tmp_path / "in", tested=32), tmp_path / "run"
    result = train(source, *BY_GROUP, *more)
    assert result.status == 0, result.err
    lead = summary(run)["headline"]
    assert (lead["split"], lead["count"], lead["accuracy"]) == ("test", 32, 1)
    assert "(32 groups)" in result.out and "least like healthy" in result.out
    loaded = loading.load([RunFolder(run)])
    assert loaded.predictor.task.pooling.kind == "max"
    evidence = loaded.evidence()
    assert sorted(evidence.held_out.subjects) == sorted(f"p{n}" for n in range(48))
    assert len(evidence.checks["test"]) == 32
    assert len(table(run / "held_out.csv")) == 80
    assert len(loading.load([RunFolder(run)] * 2).evidence().held_out) == 48


@pytest.mark.long
def test_a_wrong_label_leads_the_suspects_whose_table_corrects_the_group(train, tmp_path):
    source = clinic(tmp_path / "in", lambda n: ("healthy", "ill")[n % 2 or n == 4])
    assert train(source, *BY_GROUP).status == 0
    suspects = table(tmp_path / "run/suspects.csv")
    assert [row["group"] for row in suspects[:3]] == ["p4"] * 3
    mended = tmp_path / "mended.csv"
    mended.write_text((tmp_path / "run/suspects.csv").read_text().replace("ill,", "healthy,", 3))
    result = train(source, HEAD, f"data.corrections={mended}", "--restart")
    assert result.status == 0, result.err
    lead = summary(tmp_path / "run")["headline"]
    assert (lead["counted"], lead["accuracy"]) == ("groups", 1)


@pytest.mark.long
@pytest.mark.parametrize(
    ("label_of", "setting", "figure", "least", "most"),
    [
        (lambda n: 10 + 20 * (n % 2) + n / 100, "data.target=number", "rmse", 0, 4),
        (lambda n: n % 2, "data.target=grade", "kappa", 0.9, 1),
        (lambda n: "seen|red" if n % 2 else "seen", "data.label_separator=|", "accuracy", 0.9, 1),
    ],
    ids=["number", "grade", "labels"],
)
def test_every_target_is_scored_by_group(train, tmp_path, label_of, setting, figure, least, most):
    result = train(clinic(tmp_path / "in", label_of), *BY_GROUP, setting)
    assert result.status == 0, result.err
    lead = summary(tmp_path / "run")["headline"]
    assert lead["counted"] == "groups" and lead["count"] < 48
    assert least <= lead[figure] <= most


@pytest.mark.long
def test_a_test_group_that_was_trained_on_is_left_out_whole(train, tmp_path):
    source, labels = clinic(tmp_path / "in", tested=32), tmp_path / "in/labels.csv"
    labels.write_text(labels.read_text().replace(",p48,test", ",p48,train", 1))
    assert train(source, *BY_GROUP, "data.validation_fraction=0").status == 0
    lead = summary(tmp_path / "run")["headline"]
    assert lead["count"] == 31
    assert any("1 of the 32 groups are left out" in note for note in lead["notes"])


@pytest.mark.long
def test_a_gradient_phase_is_scored_on_the_sources_own_validation_groups(train, tmp_path):
    source, labels = clinic(tmp_path / "in", count=24, tested=16), tmp_path / "in/labels.csv"
    labels.write_text(labels.read_text().replace(",test", ",validation"))
    result = train(source, *BY_GROUP[1:])
    assert result.status == 0, result.err
    found = summary(tmp_path / "run")
    assert (found["headline"]["split"], found["headline"]["count"]) == ("validation", 16)
    assert [phase["count"] for phase in found["phases"]] == [16]


def test_a_sample_keeps_groups_whole(train, tmp_path):
    assert train(clinic(tmp_path / "in"), *BY_GROUP, "data.max_images=60").status == 0
    suspects = table(tmp_path / "run/suspects.csv")
    assert len(suspects) == 60 and len({row["group"] for row in suspects}) == 20


def test_it_needs_groups_with_one_label_each(train, tmp_path):
    result = train(HEAD, "data.answer_per=group")
    assert result.status == 2 and "needs groups" in result.err
    source, labels = clinic(tmp_path / "in", count=12), tmp_path / "in/labels.csv"
    labels.write_text(labels.read_text().replace("ill,p7,", "healthy,p7,", 1))
    result = train(source, *BY_GROUP)
    assert result.status == 2 and "the group p7 has different labels" in result.err


@pytest.mark.long
def test_the_advice_offers_it_only_where_groups_have_one_label(train, tmp_path):
    source, labels = clinic(tmp_path / "in", count=24), tmp_path / "in/labels.csv"
    assert "data.answer_per=group" in train(source, HEAD).out
    labels.write_text(labels.read_text().replace("ill,p7,", "healthy,p7,", 1))
    result = train(source, HEAD, "--restart")
    assert result.status == 0 and "data.answer_per=group" not in result.out
