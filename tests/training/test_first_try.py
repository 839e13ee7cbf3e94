"""A config of one's own: its head, its length, its shards, and what TensorBoard shows of it."""

import io
import json
import shlex

import numpy as np
import pytest
from helpers import HEAD, convert, drawn_files, metrics, results, summary, tiny_config, write_tree
from PIL import Image
from safetensors.numpy import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dogs_cats import load_config, train_and_evaluate
from dogs_cats.config import Data, Phase, Runtime
from dogs_cats.convert.store import prepare_records
from dogs_cats.data.dataset import input_fn
from dogs_cats.models.model import initial_weights, weight_shapes
from dogs_cats.report import too_short
from dogs_cats.report.commands import Commands
from dogs_cats.runs import run_records
from dogs_cats.runs.folder import RunFolder
from dogs_cats.training import batch_picture

VIEW = ("phases.0.flip=true", "phases.0.min_crop_area=0.7", "phases.0.eval_crop_fraction=1")


@pytest.fixture
def backbone(tmp_path):
    """The settings for weights that come without a head."""
    path = tmp_path / "backbone.safetensors"
    save_file(initial_weights(weight_shapes("cifar_resnet8", 5), seed=7), path)
    return f"model.weights={path}", *VIEW


def tinted(number):
    """Odd numbers are red, and even ones blue."""
    pixels = np.random.default_rng(number).integers(0, 120, (24, 24, 3), np.uint8)
    pixels[..., 0 if number % 2 else 2] += 120
    return Image.fromarray(pixels)


@pytest.mark.long
def test_a_gradient_phase_starts_from_the_head_that_a_head_phase_solves_and_may_keep_it(
    train, backbone, tmp_path
):
    source = f"data.source={write_tree(tmp_path / 'photos', drawn_files(tinted, 72))}"
    run, head = tmp_path / "run", tmp_path / "head"
    train(source, *backbone[:1], HEAD, f"model_dir={head}")
    still = ("phases.0.learning_rate=1e-12", "phases.0.freeze_batch_norm=true")
    result = train(source, *backbone, *still, "phases.0.patience=1")
    evaluations = metrics(run, "validation")
    assert [(line["phase"], line["step"]) for line in evaluations] == [(0, 0), (0, 4), (0, 8)]
    assert metrics(run)[0]["loss"] < 0.3  # a random head gives about 0.69
    assert summary(run)["best"] == {"phase": 0, "step": 0} and "solved first" in result.out
    ours, theirs = (load_file(each / "model.safetensors") for each in (run, head))
    np.testing.assert_array_equal(ours["fc.weight"], theirs["fc.weight"])
    assert summary(run)["advice"][0].startswith("The run was too short: it took only 8 steps")

    train(source, f"model.weights={head}", *VIEW, "max_train_steps=0", "--restart")
    assert [line.get("cross_validation") for line in metrics(run, "validation")] == [None]


@pytest.mark.long
def test_steps_that_replace_the_solved_head_resume_exactly_and_take_none_of_its_score(
    train, backbone, tmp_path
):
    run, alone = tmp_path / "run", tmp_path / "alone"
    settings = (*backbone, "data.source=drawn:400", "data.shards=7", "phases.0.epochs=6")
    settings += ("phases.0.freeze_batch_norm=false", "phases.0.epochs_between_evals=6")
    train(*settings, f"model_dir={alone}")
    for limit in (0, 30, "null"):
        assert train(*settings, f"max_train_steps={limit}").status == 0
    assert results(run) == results(alone)
    assert summary(run)["best"]["step"] > 0 and summary(run)["cross_validation"] is None
    assert "data.shards: was 7, now 2" in train(*settings, "data.shards=2").err


@pytest.mark.long
def test_a_gradient_phase_learns_nothing_from_accepted_suggestions(train, tmp_path):
    photos = write_tree(tmp_path / "photos", drawn_files(tinted, 80))
    marks = "".join(f"{'ab'[n % 2]}/{n}.png,{'ab'[n % 2]},accepted\n" for n in range(40))
    table = write_tree(tmp_path, {"marks.csv": f"file,label,decision\n{marks}"}) / "marks.csv"
    rows = convert(str(photos), corrections=str(table)).splits["train"].rows
    by_a_person = sum(not row.accepted for row in rows)
    settings = (f"data.source={photos}", f"data.corrections={table}", "phases.0.batch_size=4")
    result = train(*settings, "phases.0.epochs=1")
    assert f"Leaving out {len(rows) - by_a_person} accepted" in result.err
    assert 30 < by_a_person < 40 and summary(tmp_path / "run")["steps"] == -(-by_a_person // 4)


def test_shards_change_the_files_but_not_the_images(tmp_path):
    usual = convert("drawn:72")
    folder = str(prepare_records(Data(source="drawn:72", shards=5), tmp_path / "records").folder)
    for source, shards, count in ((folder, None, 5), (folder, 3, 3), ("drawn:72", 500, 64)):
        records = convert(source, shards=shards)
        assert [len(records.splits[name].files) for name in ("train", "validation")] == [count, 1]
        assert records.splits["train"].names == usual.splits["train"].names
    assert records.digest == usual.digest
    assert "only 64 training images" in records.manifest.warnings[-1]
    with usual.holding_out({0, 1}).in_shards("a fold", 4) as fold:
        assert len(fold.splits["train"].files) == 4


@pytest.mark.long
def test_a_short_run_has_a_curve_and_shows_its_first_batch(tmp_path):
    phase = "phases=[{train: all, image_size: 16, epochs: 3, batch_size: 4}]"
    settings = [f"model_dir={tmp_path}", "data.source=drawn:72", phase, "runtime.num_gpus=0"]
    train_and_evaluate(load_config("demo", settings))
    assert [line["step"] for line in metrics(tmp_path)] == list(range(2, 49, 2))
    events = EventAccumulator(str(tmp_path / "events")).Reload()
    assert [event.step for event in events.Scalars("loss")][:20] == list(range(1, 21))

    config = RunFolder(tmp_path).read_config()
    params = {"phase": config.phases[0], "runtime": config.runtime, "seed": 0, "batch_size": 4}
    with run_records.own(RunFolder(tmp_path)).in_shards("this test") as records:
        features, _ = next(iter(input_fn("train", params | {"records": records})))
    (event,) = events.Images("first_batch/phase_1")
    shown = np.asarray(Image.open(io.BytesIO(event.encoded_image_string)))
    for place, image in enumerate(features["image"].numpy()):
        np.testing.assert_array_equal(shown[18::8, 132 * place : 132 * place + 128 : 8], image)
    assert shown[:18].min() < 100  # the labels


@pytest.mark.long
def test_the_first_batch_looks_the_same_where_the_device_resizes_it():
    phase = Phase(train="all", image_size=32, interpolation="bicubic")
    params = {"records": convert("drawn:72"), "phase": phase, "runtime": Runtime(), "seed": 0}
    on_host, on_device = (
        np.asarray(batch_picture.of_first_batch(params | {"batch_size": 8, **more}), float)
        for more in ({}, {"resize_on_device": True})
    )
    assert np.abs(on_host - on_device).mean() < 2


@pytest.mark.parametrize(
    ("steps", "epochs", "losses", "learned", "said", "longer"),
    [
        (24, 2, [0.5, 0.5], True, "only 24 steps", 9),
        (500, 20, [0.7, 0.7], False, "near chance", 40),
        (2000, 20, [0.5, 0.3], True, "from 0.500 to 0.300", 40),
        (2000, 20, [0.7, 0.7], False, None, None),
        (2000, 20, [0.3, 0.5, 0.3], True, None, None),
        (50, 20, [0.3, 0.3], True, None, None),
    ],
)
def test_a_run_is_too_short_by_its_steps_or_its_falling_loss(
    steps, epochs, losses, learned, said, longer, tmp_path
):
    end = {"phase": 0, "step": steps, "epoch": epochs}
    lines = [end | {"loss": 0.4}, *(end | {"validation": {"log_loss": each}} for each in losses)]
    write_tree(tmp_path, {"metrics.jsonl": "".join(f"{json.dumps(line)}\n" for line in lines)})
    commands = Commands(tiny_config(tmp_path, f"phases.0.epochs={epochs}"), RunFolder(tmp_path))
    found = too_short.advice(commands, {"steps": steps, "beats_prior": learned})
    if said is None:
        assert found is None
    else:
        assert said in found and f"phases.0.epochs={longer}" in shlex.split(found.splitlines()[-1])
