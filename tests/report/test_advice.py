import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import class_files, encoded, summary, write_tree
from PIL import Image

from dogs_cats import load_config, train_and_evaluate
from dogs_cats.data.identities import by_name_alone
from dogs_cats.evaluation.held_out import HeldOut
from dogs_cats.report import advice, weakness
from dogs_cats.report.commands import Commands
from dogs_cats.runs.folder import RunFolder
from dogs_cats.tasks.number import Number
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.several_labels import SeveralLabels
from dogs_cats.training.arguments import config_of

INSECTS = ("ant", "bee", "fly")
CLEAN, CONFUSED = [[50, 0, 0], [0, 49, 1], [0, 0, 50]], [[50, 1, 0], [0, 40, 10], [0, 5, 45]]
FINDINGS = {
    "small": ({"matrix": [[50, 0, 0], [0, 50, 0], [2, 0, 1]]}, "fly (3)"),
    "wrong label": ({"matrix": CLEAN, "confidence": 0.97}, "99.jpg is labelled bee"),
    "neglected": ({"matrix": [[99, 0, 0], [0, 99, 0], [4, 4, 9]]}, "53% of fly"),
    "more photos": ({"matrix": CLEAN, "curve": [(60, 0.5), (120, 0.4)]}, "0.5000 to 0.4000"),
    "guessing": ({"matrix": [[20, 20, 20]] * 3, "beats_prior": False}, "beat guessing"),
    "unfinished": ({"matrix": CONFUSED, "finished": False}, "Let the training finish"),
}


def predictions(probabilities, labels):
    names, yes = np.array([f"{n}.jpg" for n in range(len(labels))]), np.ones(len(labels), bool)
    images = by_name_alone(names.tolist(), "photos")
    return HeldOut(names, np.array(labels), np.array(probabilities), ~yes, yes, images)


def with_confusion(matrix, confidence=0.7):
    """As sure of its mistakes as `confidence` says."""
    labels, predicted = np.divmod(np.repeat(np.arange(9), np.ravel(matrix)), 3)
    return predictions(np.where(np.eye(3)[predicted], confidence, (1 - confidence) / 2), labels)


def steps_for(commands, task, held_out, curve=(), **facts):
    records = SimpleNamespace(
        classes=task.classes,
        class_counts=lambda: task.counts(held_out.labels),
        task=task,
        reviewed=(),
        labelled=SimpleNamespace(labels=held_out.labels, subjects=range(len(held_out)), rows=()),
    )
    found = {"finished": True, "beats_prior": True, "headline": {"count": len(held_out)}}
    found |= {"cross_validation": {"count": len(held_out)}} | facts
    found["learning_curve"] = [{"images": count, "log_loss": loss} for count, loss in curve]
    return advice.next_steps(commands, records, held_out, held_out, found)


def advise(matrix, confidence=0.7, commands=None, **facts):
    commands = commands or commands_of("auto")
    return steps_for(commands, OneLabel(INSECTS), with_confusion(matrix, confidence), **facts)


def commands_of(preset, *overrides):
    return Commands(load_config(preset, overrides), RunFolder(Path("run")))


def words_of(step):
    program, *words = shlex.split(step.splitlines()[-1])
    assert Path(program).name == "dogs-cats"
    return words


@pytest.fixture(scope="module")
def awkward(tmp_path_factory, shared_cache):
    """The commands of a real run, whose paths a shell would split and expand."""
    folder = tmp_path_factory.mktemp("advice") / "Ann's $HOME"
    settings = {
        "model_dir": folder / "my run",
        "data.source": write_tree(folder / "my photos", class_files(*INSECTS)),
        "model.candidates": [{"name": "cifar_resnet8", "weights": None}],
        "phases": [{"image_size": 16}],
        "runtime.num_gpus": 0,
    }
    train_and_evaluate(config := load_config("auto", settings))
    return Commands(config, RunFolder(folder / "my run"))


@pytest.fixture(autouse=True)
def in_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_nothing_is_said_of_a_good_model_and_at_most_three_things_of_a_bad_one():
    assert advise(CLEAN, curve=[(60, 0.030), (120, 0.021)]) == []
    assert advise(CLEAN, curve=[(60, 0.62), (120, 0.60)]) == []
    (step,) = advise(CLEAN, 0.7, commands_of("auto", "data.max_images=9"), curve=[(4, 2), (8, 1)])
    assert "data.max_images=null" in words_of(step)
    bad = [[40, 10, 0], [10, 40, 0], [2, 0, 1]]
    assert len(advise(bad, 0.97, curve=[(60, 0.9), (120, 0.6)])) == 3


@pytest.mark.parametrize("finding", FINDINGS)
def test_each_finding_gives_its_figures_and_a_command_that_runs_as_printed(
    finding, awkward, command, monkeypatch
):
    settings, figures = FINDINGS[finding]
    (step,) = advise(**settings, commands=awkward)
    if words_of(step)[0] == "label":
        monkeypatch.setattr("dogs_cats.web.label.app.run", lambda *_: None)  # it would not end
    result = command(*words_of(step))
    assert figures in step and result.status == 0, (step, result.err)
    assert "does not use" not in result.err and not Path("runs").exists()


def test_a_curve_of_a_head_that_was_not_kept_gives_no_advice():
    assert advise(**FINDINGS["more photos"][0], cross_validation=None) == []


@pytest.mark.long
def test_a_named_model_that_guesses_from_the_centre_is_shown_the_whole_photo(train, command):
    def plate(n):
        pixels = np.random.default_rng(n).integers(100, 140, (16, 48, 3), np.uint8)
        pixels[:, :8] = 250 * (n % 2)
        return encoded(Image.fromarray(pixels), "png")

    source = write_tree(Path("plates"), {f"{'ab'[n % 2]}/{n}.png": plate(n) for n in range(60)})
    train(f"data.source={source}", "phases=[{train: head, image_size: 16}]")
    first = summary(Path("run"))
    assert not first["beats_prior"] and "only the centre" in first["advice"][0]
    assert command(*words_of(first["advice"][0])).status == 0
    assert summary(Path("run"))["headline"]["accuracy"] > 0.95


def test_labels_that_the_page_cannot_review_are_corrected_in_the_runs_own_table(awkward, command):
    has = np.eye(3, dtype=int)[np.arange(60) % 3]
    held_out = predictions(0.01 + 0.98 * np.vstack([has[1], has[1:]]), has)
    (step,) = steps_for(awkward, SeveralLabels(INSECTS), held_out)
    table = Path(step.partition("wrong label in ")[2].partition(", and then")[0])
    table.write_text("file,label\nant/0.jpg,bee\n")
    assert "changes 1 of them" in command(*words_of(step)).err
    corrected = commands_of("auto", "data.corrections=/earlier.csv")
    (step,) = steps_for(corrected, SeveralLabels(INSECTS), held_out)
    assert "data.corrections=/earlier.csv" in words_of(step)


def test_a_longer_search_keeps_the_data_settings_and_takes_a_free_folder():
    commands = commands_of(
        "finetune",
        "data.source=[my photos, more.zip]",
        "data.corrections=/x/[old] labels.csv",
        r"data.group_pattern=[a-z](\d+) ",
        "data.label_column='1'",
        "data.rename={bee: null, 'Müll: a': ant}",
        "data.layout=[{files: '*/*', label: ant}]",
        "data.target=class",
        "metric=kappa",
    )
    Path("run-best").mkdir()
    (step,) = advise(CONFUSED, commands=commands)
    _, *words = words_of(step)
    words.remove("--config"), words.remove("best")
    config = config_of(words, "best")
    assert (config.data, config.metric) == (commands.config.data, "kappa")
    assert Path(config.model_dir) == Path("run-best-2").resolve()


@pytest.mark.parametrize(
    "settings",
    [
        ["data.layout.files=**"],
        ['data.layout.files="{label}/*"', 'data.layout.ignore=["notes.txt"]'],
        ['data.layout.table="2024"', 'data.layout.split_values={"0": "train"}'],
        ['data.layout=[{"files": "a/*", "label": "1"}, {"files": "b/*", "label": "2"}]'],
    ],
)
def test_a_layout_is_repeated_as_it_was_given(settings):
    (step,) = advise(CONFUSED, commands=commands_of("auto", *settings))
    assert [word for word in words_of(step) if word.startswith("data.layout")] == settings


@pytest.mark.parametrize("preset", ["best", "phone_best"])
def test_a_better_model_is_not_advised_after_the_best_of_its_size(preset):
    assert advise(CONFUSED, commands=commands_of(preset)) == []


def test_a_phone_is_advised_to_distil_with_that_presets_split_and_precision():
    (step,) = advise(CONFUSED, commands=commands_of("phone", "metric=f1"))
    *words, _, setting = words_of(step)
    assert words == ["train", "photos", "--config", "phone_best"] and setting == "metric=f1"


@pytest.mark.long
def test_the_longer_search_runs_as_printed(awkward, command):
    (step,) = advise(CONFUSED, commands=awkward)
    assert command(*words_of(step)).status == 0
    assert summary(Path(f"{awkward.run}-best"))["finished"]


def test_no_command_holds_a_secret():
    commands = commands_of("auto", "data.source=https://ann:hunter2@example.org/a.zip?key=hunter2")
    steps = advise(CONFUSED, 0.97, commands)
    assert len(steps) == 2 and "hunter2" not in "".join(steps)


def test_the_weakest_class_label_or_range_is_named_with_its_figures():
    def described(matrix):
        return weakness.described(OneLabel(INSECTS), with_confusion(matrix))

    assert described([[90, 10, 0], [0, 0, 0], [3, 1, 6]]) == (
        "Of 110 held-out images, it gets 14 wrong. The weakest of the classes is fly: it is "
        "recognised in 6 of its 10 images, and taken for ant in 3. No held-out image is "
        "bee, so that is untested."
    )
    assert "none wrong" in described(5 * np.eye(3, dtype=int))

    has = np.eye(3, dtype=int)[np.arange(30) % 3]
    too_many_bees = predictions(0.1 + 0.8 * (has | [0, 1, 0]), has)
    assert "bee: it is recognised in 10 of its 10 images, and wrongly given to 20" in (
        weakness.described(SeveralLabels(INSECTS, (0.5,) * 3), too_many_bees)
    )
    ages = np.arange(30.0)
    capped = predictions(np.minimum(ages, 20)[:, None], ages)
    assert "labelled 20 to 29: off by 4.5 on average, against 1.5 for all. 9 of those 10" in (
        weakness.described(Number.of(ages), capped)
    )


def test_room_to_gain_counts_its_images_since_they_may_be_more_than_the_headlines():
    (step,) = advise(CONFUSED, headline={"count": 120})
    assert "over all 151 held-out images, the log loss is" in step
