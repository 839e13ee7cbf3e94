import shutil
import signal
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import cartoon, drawn_files, one_of, plate, results, summary, tiny_config, write_tree
from safetensors.numpy import load_file

from dogs_cats import UserError, load_config, load_run, tasks, train_and_evaluate
from dogs_cats.evaluation.folds import Folds
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.models import published
from dogs_cats.predictors.cascade import load
from dogs_cats.predictors.classifier import Classifier
from dogs_cats.runs.folder import RunFolder
from dogs_cats.training.auto import gates, search, steps
from dogs_cats.training.heads import cross_validation, fitting

pytestmark = pytest.mark.long
WEAK, STRONG = "{name: cifar_resnet8, weights: null}", "resnet18"
AUTO = (
    "model.name=auto",
    "model.weights=imagenet",
    f"model.candidates=[{WEAK}, {STRONG}]",
    "data.source=drawn:400",
    "phases=[{train: head, image_size: 64, frozen_precision: float32, c_values: [10]}]",
)
PICTURES = [cartoon(n % 2, n) for n in range(40)]


def selective(patch):
    """A random network is unsure of most drawings, so this widens what counts as a few."""
    patch.setattr(steps, "_MOST_TO_SELECT", 2)
    patch.setattr(steps, "_LOSS_LEFT", 0.4)


@pytest.fixture(scope="module")
def cascade(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cascade") / "run"
    with pytest.MonkeyPatch.context() as patch:
        selective(patch)
        train_and_evaluate(tiny_config(folder, *AUTO))
    return folder


@pytest.fixture
def copy(cascade, tmp_path, monkeypatch):
    selective(monkeypatch)
    return shutil.copytree(cascade, tmp_path / "run")


def verdicts(run):
    return [(each["model"], each["verdict"]) for each in summary(run)["choice"]["trials"]]


def test_the_large_model_sees_only_what_the_small_one_is_unsure_of(cascade, monkeypatch):
    predictor, _ = load(RunFolder(cascade))
    run, seen, logits = load_run(cascade), {}, Classifier.logits

    def recorded(classifier, images, extractor):
        seen[classifier.name] = logits(classifier, images, extractor)
        return seen[classifier.name]

    monkeypatch.setattr(Classifier, "logits", recorded)
    found = run.predict(PICTURES)
    small, large, gate = seen["cifar_resnet8"], seen["resnet18"], predictor.gate
    dog = 1 / (1 + np.exp(-predictor.small.scale * (small[:, 1] - small[:, 0])))
    unsure = -dog * np.log(dog) - (1 - dog) * np.log(1 - dog) > gate.threshold
    assert 0 < len(large) == unsure.sum() < len(PICTURES)
    mixed = gate.small_factor * small[unsure] + gate.large_factor * large
    dog[unsure] = 1 / (1 + np.exp(mixed[:, 0] - mixed[:, 1]))
    np.testing.assert_allclose(found[:, 1], dog, atol=1.1e-3)
    alone = np.concatenate([run.predict(picture) for picture in PICTURES[:8]])
    np.testing.assert_allclose(alone, found[:8], atol=1e-5)


def test_it_says_what_it_tried_and_why(cascade):
    (first, _), (second, verdict) = verdicts(cascade)
    assert first == "cifar_resnet8" and verdict.endswith("% better")
    assert second == summary(cascade)["choice"]["chosen"]
    assert second.startswith("cifar_resnet8, then resnet18 for the least sure")
    assert second in (cascade / "report.html").read_text("utf-8")


@pytest.mark.parametrize(("large_on_easy", "accuracy"), [(0.2, 0.8), (0.99, 1.0)])
def test_the_better_model_alone_is_judged_on_easy_images_too(large_on_easy, accuracy):
    """The small model fails on the 20 hard images, of 100. The large saw 4 of the easy ones."""
    labels, rows = np.arange(100) % 2, np.arange(24)
    sample = fitting.Sample(
        None, labels, Folds.of_groups(range(100)), one_of(2), np.zeros(100, bool)
    )
    routing = gates.Routing(0, np.arange(100) < 20, rows)

    def head(on_hard, on_easy, rows):
        right = np.where(routing.unsure, on_hard, on_easy)[:, None]
        reported = np.where(np.eye(2)[labels], right, 1 - right)[rows]
        return SimpleNamespace(alone=SimpleNamespace(reported=reported))

    heads = head(0.4, 0.99, np.arange(100)), head(0.9, large_on_easy, rows)
    is_large, scores = gates.better_alone(*heads, sample, routing)
    assert (is_large, scores["accuracy"]) == (accuracy == 1, accuracy)
    assert scores["count"] == (24 if is_large else 100)
    assert (
        gates.better_alone(*heads, replace(sample, accepted=~routing.unsure), routing)[1]["count"]
        == 20
    )


def test_no_label_has_a_say_in_the_gate_that_scores_it():
    random, labels = np.random.default_rng(0), np.arange(300) % 2
    digests = [random.bytes(16) for _ in labels]
    images = fitting.Images(None, digests)

    def head(signal_strength, rows):
        logits = random.normal(0, 1, (300, 2)) + signal_strength * np.eye(2)[labels]
        solution = cross_validation.Solution({}, 1, logits[rows], np.ones(len(rows), bool), [])
        classifier = Classifier(None, sample.task, True, (), (), 1.0, True, {}, None)
        return fitting.FittedHead(classifier, solution, np.full((len(rows), 2), 0.5), logits[rows])

    folds = Folds.of_groups(np.arange(300) // 2, 5)
    sample = fitting.Sample(images, labels, folds, one_of(2), np.zeros(300, bool))
    small = head(3, np.arange(300))
    routing = gates.route(small, sample, 0.1, 1.0)
    large = head(4, routing.rows)
    flipped = replace(sample, labels=np.where(folds.numbers == 0, 1 - labels, labels))
    one, other = (gates.join(small, large, each, routing, None) for each in (sample, flipped))
    same = (one.out_of_fold == other.out_of_fold).all(axis=1)
    assert same[folds.numbers == 0].all() and not same[routing.unsure & (folds.numbers > 0)].any()
    assert routing.unsure[folds.numbers == 0].sum() > 10
    # Nor has a fold a say in the threshold that sends its own images on.
    vague = small.solution.out_of_fold_logits.copy()
    vague[np.flatnonzero(folds.numbers == 0)[30:]] = 0
    moved = gates.route(
        replace(small, solution=replace(small.solution, out_of_fold_logits=vague)), sample, 0.1, 0.1
    )
    kept = np.flatnonzero(folds.numbers == 0)[:30]
    assert (moved.unsure == gates.route(small, sample, 0.1, 0.1).unsure)[kept].all()
    assert moved.unsure[kept].any()
    assert gates.route(small, sample, 0.1, 0.1).unsure.mean() < 0.13 < routing.unsure.mean()


def test_a_run_stopped_after_choosing_keeps_its_choice(cascade, train, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        selective(patch)
        save = search.Job.save
        patch.setattr(search.Job, "save", lambda j: (save(j), signal.raise_signal(signal.SIGTERM)))
        assert train(*AUTO).status == 143
    assert "Trying" not in train(*AUTO).err
    assert results(tmp_path / "run") == results(cascade)


@pytest.mark.parametrize("lost", ["small_model.safetensors", "held_out.npz checkpoints"])
def test_a_lost_part_of_a_cascade_is_rebuilt(lost, cascade, copy, train):
    for name in lost.split():
        (shutil.rmtree if name == "checkpoints" else type(copy).unlink)(copy / name)
    if "small" in lost:
        with pytest.raises(UserError, match=r"small_model\.safetensors is missing"):
            load_run(copy)
    assert train(*AUTO).status == 0
    assert results(copy) == results(cascade)
    assert load_run(copy).evaluate() == load_run(cascade).evaluate()


def test_another_runs_small_model_is_refused(copy):
    small = Classifier.read(copy / "small_model.safetensors")[0]
    replace(small, scale=2 * small.scale).write(copy / "small_model.safetensors")
    with pytest.raises(UserError, match="does not belong with"):
        load_run(copy)


def test_a_cascade_blends_exports_whole_and_lends_its_weights(
    cascade, trained, command, train, tmp_path
):
    assert load_run(cascade, trained).predict(PICTURES[:2]).shape == (2, 2)
    exported = command("export", cascade, "--format", "savedmodel", "--out", tmp_path / "model")
    assert exported.status == 0 and "100.0% of the labels" in exported.out, exported.err
    whole = tasks.restored_scores(summary(cascade)["headline"]).line("Cross-validation")
    assert f"Its score, which is the run's. {whole}" in exported.out
    asked = ("--format", "litert", "--size", "32", "--out", tmp_path / "m")
    assert "--config phone" in " ".join(command("export", cascade, *asked).err.split())
    head = "phases=[{train: head, image_size: 32, frozen_precision: float32}]"
    assert train("model.name=resnet18", f"model.weights={cascade}", head).status == 0


def test_a_later_phase_goes_on_from_the_large_model(copy, train):
    assert (
        train(*AUTO, "phases.1={train: head, image_size: 96, frozen_precision: float32}").status
        == 0
    )
    assert summary(copy)["model"] == "resnet18" and "layer4.1.bn2.bias" in load_file(
        copy / "model.safetensors"
    )
    kept = sorted(path.name for path in copy.glob("kept/*"))
    assert kept == ["model-1.safetensors", "small_model-1.safetensors"]
    assert not (copy / "small_model.safetensors").exists()


def test_a_worse_candidate_ends_the_search(train, tmp_path):
    assert (
        train(
            *AUTO,
            f"model.candidates=[{STRONG}, {WEAK}, resnet50]",
            "data.source=drawn:100",
            "model.time_budget_seconds=10000",
        ).status
        == 0
    )
    assert summary(tmp_path / "run")["model"] == "resnet18"
    assert dict(verdicts(tmp_path / "run"))["resnet50"].endswith("before it was no gain")


def test_a_budget_too_small_for_more_keeps_the_first_candidate_and_says_so(train, tmp_path):
    result = train(*AUTO, "model.time_budget_seconds=0.01")
    assert "Even the fastest candidate will pass" in result.err
    assert summary(tmp_path / "run")["model"] == "cifar_resnet8"
    advised = verdicts(tmp_path / "run")[1][1].partition("to try it, add ")[2].split()
    assert train(*AUTO, *advised).status == 0 and "resnet18" in summary(tmp_path / "run")["model"]


@pytest.mark.parametrize(("budget", "tried"), [("null", False), ("10000", True)])
def test_a_third_candidate_needs_a_budget_on_a_cpu(budget, tried, train, tmp_path):
    third = f"model.candidates=[{WEAK}, {STRONG}, {WEAK}]"
    train(*AUTO, third, f"model.time_budget_seconds={budget}", "data.source=drawn:100")
    assert verdicts(tmp_path / "run")[-1][1].startswith("not tried") != tried


def test_a_candidate_that_cannot_be_downloaded_is_tried_once_it_can(train, monkeypatch, tmp_path):
    def offline(repo, name, revision="main"):
        raise published.DownloadError(f"could not download {repo}")

    words, run = (*AUTO, "data.source=drawn:100"), tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr(published, "from_hub", offline)
        result = train(*words)
        assert result.status == 0 and "Warning: Going on without resnet18" in result.err
        without, again = results(run), train(*words).err
        assert "already finished" in again and "still not tried resnet18" in again
        assert results(run) == without
    result = train(*words)
    assert result.status == 0 and "already finished" not in result.err
    assert any(STRONG in model and "not tried" not in why for model, why in verdicts(run))
    assert results(tmp_path / "run.old-1") == without
    assert "already finished" in train(*words).err


def test_a_candidate_that_may_have_seen_the_labels_is_refused(trained, train, tmp_path):
    result = train(*AUTO, f"model.candidates=[{WEAK}, {{name: cifar_resnet8, weights: {trained}}}]")
    assert result.status == 2 and "comes from a run" in result.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.weights=mine.safetensors", "also set model.name"),
        ("phases.0={train: all}", "must come first"),
        ("model.candidates=[resnet19]", "no model 'resnet19'"),
        ("model.candidates=[inception_v1]", "no ImageNet weights"),
    ],
)
def test_settings_that_auto_cannot_follow_are_refused(override, message):
    with pytest.raises(UserError, match=message):
        load_config("auto", [override])


@pytest.mark.parametrize("size", [(96, 64), (85, 64), (64, 96), (192, 64)])
def test_a_hole_near_the_edge_is_seen_at_any_shape(size, train, tmp_path):
    source = write_tree(tmp_path / "in", drawn_files(partial(plate, size=size), 60))
    train(*AUTO, f"data.source={source}", f"model.candidates=[{STRONG}]")
    assert len(verdicts(tmp_path / "run")) == 2 + (size == (192, 64))  # and two views of long ones
    assert_finds_holes(tmp_path / "run", size)


def test_both_models_of_a_cascade_see_the_whole_photo(train, tmp_path, monkeypatch):
    selective(monkeypatch)
    monkeypatch.setattr(steps, "_NOTHING_TO_WIN", 0)
    monkeypatch.setattr(search, "better", lambda among, rival, tried: tried)
    train(*AUTO, f"data.source={write_tree(tmp_path / 'in', drawn_files(plate, 60))}")
    predictor, _ = load(RunFolder(tmp_path / "run"))
    assert {view.crop_fraction for view in predictor.small.views + predictor.main.views} == {None}
    assert_finds_holes(tmp_path / "run", (96, 64))


def assert_finds_holes(run, size):
    answers = load_run(run).classify(plate(n, size) for n in range(100, 140))
    assert np.mean([answer.labels[0] == "ab"[n % 2] for n, answer in enumerate(answers)]) >= 0.95


def test_the_edges_cost_no_time_where_the_centre_tells_the_classes_apart(train, tmp_path):
    def photo(number):
        image = plate(2 * number)
        image.paste((255 * (number % 2), 0, 0), (28, 12, 68, 52))
        return image

    source = write_tree(tmp_path / "in", drawn_files(photo, 60))
    train(*AUTO, f"data.source={source}", f"model.candidates=[{WEAK}]")
    assert verdicts(tmp_path / "run") == [("cifar_resnet8", "the first candidate")]


def test_a_fold_that_tipped_the_choice_is_reported_by_what_the_others_chose(tmp_path, monkeypatch):
    """Every trial is given a fixed answer, and the second is better on the first fold alone."""
    fit, folds = search.Fitter.fit, []

    def rigged(fitter, plan, sample):
        folds[:] = sample.folds.numbers
        right = (
            np.where(np.array(folds) == 0, 0.99, 0.59)
            if plan.main.candidate
            else np.full(len(folds), 0.6)
        )
        answers = np.where(np.eye(2)[sample.labels], right[:, None], 1 - right[:, None])
        return replace(fit(fitter, plan, sample), out_of_fold=answers, reported=answers.copy())

    def reported():
        train_and_evaluate(tiny_config(tmp_path / "run", *AUTO, two, "data.source=drawn:72"))
        held_out = HeldOut.load(tmp_path / "run" / "held_out.npz")
        return held_out.probabilities[~held_out.is_validation].max(axis=1)

    two = f"model.candidates=[{WEAK}, {WEAK}]"
    monkeypatch.setattr(search.Fitter, "fit", rigged)
    first = reported()
    assert summary(tmp_path / "run")["choice"]["plan"]["members"][0]["candidate"] == 1
    assert first == pytest.approx(np.where(np.array(folds) == 0, 0.6, 0.59))
    shutil.rmtree(tmp_path / "run" / "checkpoints")
    (tmp_path / "run" / "held_out.npz").unlink()
    assert np.array_equal(reported(), first)
