import io
import threading

import numpy as np
import pytest
import tensorflow as tf
from helpers import metrics, results, tiny_config
from safetensors.numpy import load_file
from tqdm import tqdm

from dogs_cats import Control, Evaluation, Hook, UserError, train_and_evaluate
from dogs_cats.config import Phase
from dogs_cats.tasks.scores import Scores
from dogs_cats.training.engines import native
from dogs_cats.training.hooks import EarlyStopping


class Resize(Hook):
    def __init__(self, sizes):
        self.sizes = sizes

    def after_step(self, step, control):
        control.batch_size = self.sizes.get(step.step)


@pytest.mark.long
def test_cannot_capture_a_placeholder_by_value_a_batch_size_changes_by_schedule_or_hook(
    tmp_path, monkeypatch
):
    streams = {}
    real_input_fn = native.input_fn

    def run(name, batch_size, hooks=()):
        seen = streams[name] = []

        def watched(mode, params, context):
            seen.append((params["position"], params["batch_size"]))
            return real_input_fn(mode, params, context)

        monkeypatch.setattr(native, "input_fn", watched)
        train_and_evaluate(tiny_config(tmp_path / name, f"phases.0.batch_size={batch_size}"), hooks)
        return metrics(tmp_path / name)

    scheduled = run("schedule", "{0: 8, 3: 24, 5: 8}")
    run("hook", 8, [Resize({3: 24, 5: 8})])
    assert [line["batch_size"] for line in scheduled] == [8] * 3 + [24] * 2 + [8] * 7
    assert streams["schedule"] == [(0, 8), (24, 24), (72, 8)]
    assert results(tmp_path / "hook") == results(tmp_path / "schedule")
    rates = {line["epoch"]: line["learning_rate"] for line in run("steady", 8)}
    assert [line["learning_rate"] for line in scheduled[5:]] == [
        rates[line["epoch"]] for line in scheduled[5:]
    ]


@pytest.mark.long
def test_a_hooks_batch_size_survives_a_resume(tmp_path):
    train_and_evaluate(tiny_config(tmp_path, "max_train_steps=3"), [Resize({2: 40})])
    train_and_evaluate(tiny_config(tmp_path))
    assert [line["batch_size"] for line in metrics(tmp_path)] == [16, 16, 40, 40, 40]


def test_a_batch_size_must_divide_among_the_devices(tmp_path):
    with pytest.raises(
        UserError, match=r"phases\.0\.batch_size: 15 does not divide among 2 devices; use 14 or 16"
    ):
        train_and_evaluate(tiny_config(tmp_path, "runtime.cpu_devices=2", "phases.0.batch_size=15"))


def test_a_hook_sees_every_event_and_may_end_the_phase_leaving_no_thread(tmp_path):
    events = []

    class Watch(Hook):
        def after_step(self, step, control):
            events.append(step.step)
            control.end_phase = step.step == 6

        def after_evaluation(self, evaluation, control):
            events.append(f"evaluation {len(control.history)}")

        def close(self):
            events.append("close")

    tqdm(
        disable=False, file=io.StringIO()
    ).close()  # its one lasting thread starts with a first bar
    threads = threading.enumerate()
    assert train_and_evaluate(tiny_config(tmp_path), [Watch()])["finished"]
    assert events == [1, 2, 3, 4, "evaluation 1", 5, 6, "evaluation 2", "close"]
    assert threading.enumerate() == threads


def test_patience_ends_a_phase_that_has_stopped_improving():
    history, ended = [], []
    for loss in (0.5, 0.4, 0.45, 0.3, 0.31, 0.3):
        history.append(Evaluation(0, 1, 1, Scores(1, 0, 0, loss)))
        EarlyStopping([Phase(train="all", patience=2)]).after_evaluation(
            history[-1], control := Control(history)
        )
        ended.append(control.end_phase)
    assert ended == [False] * 5 + [True]


@pytest.mark.long
def test_stop_threshold_and_epochs_between_evals(train, tmp_path):
    train("phases.0.epochs=9", "phases.0.epochs_between_evals=2", "phases.0.stop_threshold=0.1")
    assert [line["step"] for line in metrics(tmp_path / "run", "validation")] == [8]


@pytest.mark.long
def test_tensorboard_gets_the_losses_the_speed_and_a_profile(train, tmp_path):
    result, run = train("profile_steps=[2, 3]"), tmp_path / "run"
    assert "waiting for input" in result.err
    (path,) = [path for path in (run / "events").glob("events.*") if path.suffix[1:].isdecimal()]
    events = tf.compat.v1.train.summary_iterator(str(path))
    scalars = {
        (value.tag, event.step): value.simple_value
        for event in events
        for value in event.summary.value
    }
    assert [scalars["loss", line["step"]] for line in metrics(run)] == [
        line["loss"] for line in metrics(run)
    ]
    assert scalars["images_per_second", 3] > 0 and 0 <= scalars["input_wait_share", 3] < 1
    assert list((run / "events").glob("plugins/profile/*/*.xplane.pb"))


@pytest.mark.long
def test_synthetic_data_needs_no_source_and_repeats_one_batch(train, tmp_path):
    train(
        "data.source=null",
        "use_synthetic_data=true",
        "max_train_steps=3",
        "phases.0.learning_rate=1e-12",
    )
    assert np.ptp([line["loss"] for line in metrics(tmp_path / "run")]) < 1e-6
    assert "fc.weight" in load_file(tmp_path / "run" / "model.safetensors")


@pytest.mark.long
def test_a_hook_that_assigns_false_or_none_cancels_nothing(tmp_path):
    class Unmoved(Hook):
        def after_step(self, step, control):
            control.batch_size = None

        def after_evaluation(self, evaluation, control):
            control.end_phase = False

    config = tiny_config(tmp_path, "phases.0.epochs=9", "phases.0.stop_threshold=0.01")
    train_and_evaluate(config, [Resize({1: 24}), Unmoved()])
    assert [line["batch_size"] for line in metrics(tmp_path)] == [16, 24, 24]
