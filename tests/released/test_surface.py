"""Programs written against a release's public names, commands, presets and keys. They stay for good."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import rows
from PIL import Image
from released.comparing import released_preset

import dogs_cats
from dogs_cats.training import defaults

EVERY_KEY = """
model_dir: mine
seed: 1
engine: native
data:
  source: photos
  sha256: null
  validation_fraction: 0.2
  fold: 1
  folds: 4
  exclude: exclude.csv
  split_seed: 2
  max_images: 60
  max_skipped_fraction: 0.1
  classes: [cat, dog]
  label_column: null
  schema:
    {image_key: null, label_key: null, name_key: null, shape: null, dtype: null, range: null,
     channels_first: null, channel_order: rgb, label_dtype: null, first_label: null}
model: {name: cifar_resnet8, weights: narrow.safetensors}
phases:
  - {train: head, image_size: 16, eval_crop_fraction: 0.9, class_weights: balanced, folds: 3,
     eval_views: [{size: 16, crop_fraction: null, flip: true}], c_values: [1, 10]}
  - {train: stage3, image_size: 16, epochs: 2, batch_size: {0: 8, 2: 16}, optimizer: rmsprop,
     learning_rate: 1e-3, learning_rate_batch_size: 8, momentum: 0.8, epsilon: 1e-3,
     weight_decay: 0, warmup_epochs: 0, schedule: step, decay_epochs: [1], decay_factor: 0.5,
     label_smoothing: 0.1, moving_average_decay: 0.9, freeze_batch_norm: true,
     batch_norm_momentum: 0.8, min_crop_area: 0.5, interpolation: bicubic, flip: false,
     epochs_between_evals: 2, stop_threshold: 1, patience: 3}
runtime:
  {num_gpus: 0, precision: float32, xla: false, cpu_devices: 1, inference_batch_size: 16,
   num_readers: 1, num_preprocessing_threads: 1, intra_op_threads: null, inter_op_threads: null}
submission: {hard_labels: true}
use_synthetic_data: false
max_train_steps: 100
max_train_minutes: 60
log_every_steps: 1
checkpoint_every_steps: 2
checkpoint_every_minutes: 5
keep_checkpoints: 3
profile_steps: null
"""


def holds(ours, theirs):
    """Whether `ours` has all that `theirs` has, with the same values."""
    if isinstance(theirs, dict):
        return all(key in ours and holds(ours[key], value) for key, value in theirs.items())
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(holds, ours, theirs))
    return ours == theirs


def test_presets_keep_their_meaning(expected):
    assert len(expected["presets"]) == 7
    for name, settings in expected["presets"].items():
        config = released_preset(name)
        for as_run in (config, defaults.chosen(config, 500, 1), defaults.chosen(config, 50_000, 1)):
            assert holds(as_run.as_dict(), settings), name


@pytest.mark.long
def test_a_program_with_every_public_name_and_config_key_runs(released):
    seen = []

    class Watch(dogs_cats.Hook):
        def after_step(self, step, control):
            assert isinstance(step, dogs_cats.Step) and isinstance(control, dogs_cats.Control)
            assert step.phase == 1 and step.logged and step.input_wait_seconds >= 0
            assert min(step.epoch, step.loss, step.learning_rate) > 0
            seen.append(step.batch_size)
            control.batch_size = 4 if step.step == 3 else None
            control.end_phase = step.step == 4
            if step.step == 1:
                signal.raise_signal(signal.SIGINT)

        def after_evaluation(self, evaluation, control):
            assert isinstance(evaluation, dogs_cats.Evaluation)
            assert control.history[-1] == evaluation and evaluation.validation.log_loss > 0
            assert (evaluation.cross_validation is None) == (evaluation.epoch > 0)
            seen.append(f"phase {evaluation.phase}, step {evaluation.step}")

        def close(self):
            seen.append("close")

    Path("every.yaml").write_text(EVERY_KEY)
    Path("exclude.csv").write_text("file\ntrain/cat.0.jpg\n")
    config = dogs_cats.load_config(config="every.yaml", overrides=["seed=3"])
    assert isinstance(config, dogs_cats.Config) and config.phases[1].learning_rate == 1e-3
    with pytest.raises(dogs_cats.Stopped) as stop:
        dogs_cats.train_and_evaluate(config=config, hooks=[Watch()], restart=True)
    assert stop.value.exit_status == 130
    assert dogs_cats.train_and_evaluate(config, [Watch()])["finished"]
    assert seen == ["phase 0, step 0", 8, "close", 8, 16, 4, "phase 1, step 4", "close"]
    assert {label for _, label in rows("mine/submission.csv")[1:]} <= {"0", "1"}

    run = dogs_cats.load_run(path="mine")
    assert isinstance(run, dogs_cats.TrainedRun) and run.classes == ("cat", "dog")
    assert run.predict(images="photos/test/1.jpg").shape == (1, 2)
    scores = run.evaluate(source="photos", overrides=["data.max_skipped_fraction=0"])
    # Of the 80, it trained on 45 and excluded one; see CHANGELOG.md.
    assert scores.count == 34 and 0 <= scores.balanced_accuracy <= 1
    assert run.evaluate("photos", ["data.exclude=null"]).count == 35
    assert run.evaluate().count == 15
    with pytest.raises(dogs_cats.UserError):
        dogs_cats.load_run("photos")
    with pytest.raises(ValueError, match="no model"):
        dogs_cats.Config(model={"name": "resnet51"})


def test_a_script_of_the_released_commands_runs(released, command):
    def output(line):
        result = command(*line.split())
        assert result.status == 0, (line, result.err)
        return result.out

    output("convert photos data.split_seed=1 --out again --config demo")
    inspected = json.loads(output("inspect again --json --sheet sheet.png --config demo"))
    assert (inspected["class_counts"], inspected["problems"]) == ({"0": 40, "1": 40}, [])
    refused = command("evaluate", "finished", "photos", "data.classes=[cat,dog]")
    assert refused.status == 2 and "new to the model" in refused.err  # see CHANGELOG.md
    Path("new").mkdir()
    for n, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (30, 24, 24, 3), "uint8")):
        Image.fromarray(pixels).save(f"new/{('cat', 'dog')[n % 2]}.{n}.jpg")
    scores = json.loads(output("evaluate finished new data.classes=[cat,dog] --json"))
    assert scores.keys() >= {"count", "accuracy", "balanced_accuracy", "log_loss"}
    output("submit finished finished --out s.csv --source photos --hard-labels --competition c")
    assert rows("s.csv")[0] == ["id", "label"] and len(rows("s.csv")) == 7
    output("predict finished photos/test --out p.csv")
    assert rows("p.csv")[0] == ["file", "label", "cat", "dog"] and len(rows("p.csv")) == 7
    assert "validation log loss" in output("compare finished finished")
    output("export finished --format savedmodel --out saved")
    assert Path("saved/saved_model.pb").exists() and Path("sheet.png").exists()
