import errno
import os
import random
import shutil
import signal
import sys
import time

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    HEAD,
    class_files,
    finish,
    logged_lines,
    metrics,
    python,
    results,
    spawn_training,
    summary,
    tiny_config,
    wait_for,
    write_tree,
)

from dogs_cats import Hook, Stopped, train_and_evaluate
from dogs_cats.runs.folder import RunFolder
from dogs_cats.runs.locking import claimed
from dogs_cats.training import checkpoints
from dogs_cats.training.engines import native
from dogs_cats.training.job import Job


@pytest.fixture(scope="module")
def left_alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone") / "run"
    train_and_evaluate(tiny_config(folder))
    return folder


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def finished(left_alone, run):
    return shutil.copytree(left_alone, run)


def saved_steps(run):
    return [
        int(path.stem.split("-")[-1])
        for path in sorted((run / "checkpoints").glob("*.safetensors"))
    ]


def test_limits_leave_a_usable_run_and_raising_them_resumes_exactly_in_a_moved_folder(
    train, run, left_alone
):
    assert "Stopped at step 3" in train("max_train_steps=3").out
    assert (run / "submission.csv").exists() and not summary(run)["finished"]
    assert train("max_train_minutes=1e-9").status == 0
    assert summary(run)["steps"] == 3
    moved = run.rename(run.with_name("moved"))
    train(f"model_dir={moved}", "checkpoint_every_steps=2", "runtime.num_preprocessing_threads=3")
    assert results(moved) == results(left_alone)


@pytest.mark.long
def test_a_damaged_checkpoint_falls_back_and_old_ones_are_pruned(train, run, left_alone):
    train("max_train_steps=7", "checkpoint_every_minutes=1e-9", "keep_checkpoints=3")
    assert saved_steps(run) == [5, 6, 7]
    newest = max((run / "checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-1] + b"?")
    result = train()
    assert "is damaged" in result.err and "Resuming from step 6" in result.err
    assert results(run) == results(left_alone)


@pytest.mark.long
def test_a_finished_run_says_so_and_an_appended_phase_goes_on(train, finished):
    before = results(finished)
    assert "already finished" in train().err
    assert results(finished) == before
    train("phases.1={train: stage3, image_size: 16, epochs: 1, batch_size: 32}")
    assert summary(finished)["steps"] == 10
    assert results(finished)[1].startswith(before[1])


@pytest.mark.long
def test_the_batch_size_may_change_on_resume(train, run):
    train("max_train_steps=2")
    train("phases.0.batch_size=48")
    assert [line["epoch"] for line in metrics(run)] == [0.25, 0.5, 1.25, 2]


def test_other_changes_are_refused_with_the_keys_and_two_remedies(train, finished, tmp_path):
    result = train("seed=1", "phases.0.epochs=3")
    assert result.status == 2
    for part in (
        "seed: was 0, now 1",
        "phases.0.epochs: was 2.0, now 3.0",
        "another model_dir",
        "--restart",
    ):
        assert part in result.err
    other = write_tree(tmp_path / "other", class_files("cat", "dog"))
    assert "data.source: its images" in train(f"data.source={other}").err


def test_restart_moves_our_run_aside_and_never_touches_another_folder(train, finished, tmp_path):
    before = results(finished)
    assert train("--restart", HEAD).status == 0
    assert results(tmp_path / "run.old-1") == before
    assert summary(finished)["steps"] == 0
    theirs = write_tree(tmp_path / "theirs", {"config.yaml": "mine"})
    assert train("--restart", f"model_dir={theirs}").status == 2
    assert [path.name for path in theirs.iterdir()] == ["config.yaml"]


@pytest.mark.long
def test_the_saved_config_reproduces_the_run(command, left_alone, run):
    command("train", "--config", left_alone / "config.yaml", f"model_dir={run}")
    assert results(run) == results(left_alone)


@pytest.mark.long
def test_a_second_process_on_the_same_folder_is_refused(run):
    with claimed(RunFolder(run)):
        result = finish(spawn_training(run))
    assert (result.status, "Another process" in result.err) == (2, True)


@pytest.mark.long
@pytest.mark.parametrize("at", [1, 4, 8])
def test_enqueue_operation_was_cancelled_a_stop_at_any_step_is_silent(at, run, left_alone, capfd):
    class Interrupt(Hook):
        def after_step(self, step, control):
            if step.step == at:
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(Stopped):
        train_and_evaluate(tiny_config(run), [Interrupt()])
    assert saved_steps(run)[-1] == at
    assert "Error" not in capfd.readouterr().err
    train_and_evaluate(tiny_config(run))
    assert results(run) == results(left_alone)


@pytest.mark.long
def test_an_error_in_the_input_pipeline_surfaces_as_itself(run, cache):
    class Damage(Hook):
        def after_step(self, step, control):
            for shard in cache.glob("records/*/train-*"):
                os.truncate(shard, 3000)

    # No evaluation comes first, as it may read the same shards.
    config = tiny_config(run, "phases.0.epochs=50", "phases.0.epochs_between_evals=50")
    with pytest.raises(tf.errors.DataLossError, match="truncated record"):
        train_and_evaluate(config, [Damage()])


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "status"),
    [("SIGINT", 130), ("SIGTERM", 143), pytest.param("SIGHUP", 143, marks=pytest.mark.slow)],
)
def test_a_signal_saves_and_exits_cleanly(name, status, run):
    process = spawn_training(run, "phases.0.epochs=9999", "phases.0.epochs_between_evals=9999")
    wait_for(lambda: logged_lines(run) > 2, process)
    os.killpg(process.pid, getattr(signal, name))
    result = finish(process, 60)
    assert (result.status, "Traceback" in result.err) == (status, False)
    assert saved_steps(run) == [metrics(run)[-1]["step"]]
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


@pytest.mark.long
def test_a_non_finite_loss_stops_the_run_and_keeps_a_good_checkpoint(train, run):
    result = train(
        "phases.0.optimizer=sgd", "phases.0.learning_rate=1e9", "checkpoint_every_steps=1"
    )
    assert result.status == 2 and "not finite" in result.err
    weights = checkpoints.load_newest(run / "checkpoints").model.weights
    assert all(np.isfinite(array).all() for array in weights.values())
    assert not (run / "submission.csv").exists()


@pytest.mark.long
def test_out_of_memory_names_a_smaller_batch_size(train, monkeypatch):
    monkeypatch.setattr(native.NativeEngine, "train", lambda *_: tf.zeros([2**24, 2**24]) + 1)
    result = train()
    assert (result.status, "phases.0.batch_size=8" in result.err) == (2, True)


@pytest.mark.long
def test_a_full_disk_loses_nothing_saved(train, run, left_alone, monkeypatch):
    train("max_train_steps=3")

    def no_space(descriptor):
        if os.fstat(descriptor).st_size > 100_000:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        result = train()
    assert (result.status, "disk is full" in result.err, saved_steps(run)) == (2, True, [3])
    train()
    assert results(run) == results(left_alone)


@pytest.mark.long
def test_killed_run_resumes_to_the_same_bytes(tmp_path):
    gradient = "{train: all, image_size: 24, epochs: 3, batch_size: {0: 16, 9: 24}, moving_average_decay: 0.9}"
    settings = (
        "data.source=drawn:600",
        f"phases=[{{train: head, image_size: 96}}, {gradient}]",
        "checkpoint_every_steps=3",
    )
    # Both start at once on one empty cache, which they must be able to share.
    pair = [
        spawn_training(tmp_path / name, *settings, DOGS_CATS_CACHE=str(tmp_path / "shared"))
        for name in "ab"
    ]
    assert [finish(process).status for process in pair] == [0, 0]
    assert results(tmp_path / "a") == results(tmp_path / "b")

    run, cache, chance = tmp_path / "killed", tmp_path / "cache", random.Random(0)
    moments = [lambda: list(cache.glob("features/*/[!.]*"))]
    moments += [lambda n=n: logged_lines(run) >= n for n in sorted(chance.sample(range(2, 40), 3))]
    moments += [lambda: logged_lines(run) > 45 and list(run.glob("checkpoints/.*.partial"))]
    moments += [lambda: (run / "model.safetensors").exists()]
    for moment in moments:
        process = spawn_training(run, *settings, DOGS_CATS_CACHE=str(cache))
        wait_for(moment, process)
        time.sleep(0 if moment is moments[4] else chance.uniform(0, 0.03))
        process.kill()
        assert finish(process).status == -signal.SIGKILL
    assert finish(spawn_training(run, *settings, DOGS_CATS_CACHE=str(cache))).status == 0
    assert results(run) == results(tmp_path / "a")


@pytest.mark.long
def test_killed_folds_resume_to_the_same_bytes_and_leave_no_copied_shards(tmp_path, cache):
    settings = ("data.fold=all", "data.folds=2", "phases.0.epochs=10", "checkpoint_every_steps=3")
    run, alone = tmp_path / "killed", tmp_path / "alone"
    assert finish(spawn_training(alone, *settings)).status == 0
    for fold in ("fold-0", "fold-1"):
        process = spawn_training(run, *settings)
        wait_for(lambda fold=fold: logged_lines(run / fold) > 4, process)
        process.kill()
        assert finish(process).status == -signal.SIGKILL
        assert len(list(cache.glob("records/*"))) == 2  # the source's, and the fold's copy
    resumed = finish(spawn_training(run, *settings))
    assert (resumed.status, "Resuming from step" in resumed.err) == (0, True), resumed.err
    assert len(list(cache.glob("records/*"))) == 1
    each = [f"fold-{n}/{name}" for n in (0, 1) for name in ("model.safetensors", "metrics.jsonl")]
    for name in (*each, "metrics.jsonl", "suspects.csv", "submission.csv"):
        assert (run / name).read_bytes() == (alone / name).read_bytes(), name


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_flat_over_ten_times_the_demo(tmp_path):
    # Not getrusage: a child's peak there starts at that of its parent.
    code = """
import sys
from dogs_cats import Hook, load_config, train_and_evaluate
from dogs_cats.runtime import devices
class Peak(Hook):
    def after_evaluation(self, evaluation, control):
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
devices.keep_freed_memory()
epochs = 10 * load_config("demo").phases[0].epochs
train_and_evaluate(load_config("demo", [f"model_dir={sys.argv[1]}", f"phases.0.epochs={epochs}"]), [Peak()])
"""
    peaks = [int(line) for line in python(code, tmp_path).out.split()]
    print(f"Peak kB after 4 epochs: {peaks[3]}; after {len(peaks)}: {peaks[-1]}")
    assert len(peaks) == 40 and peaks[-1] < 1.05 * peaks[3]


@pytest.mark.long
def test_each_folds_best_survives_a_stop_and_the_loss_of_the_checkpoints(
    train, run, tmp_path, monkeypatch
):
    def by_luck(job, phase, raw, logits, epoch):
        random = np.random.default_rng(job.state.progress.step)
        return validated(job, phase, raw, random.normal(size=logits.shape), epoch)

    validated = Job.validated
    monkeypatch.setattr(Job, "validated", by_luck)
    often = "phases.0.epochs_between_evals=0.25"
    train(often, f"model_dir={tmp_path / 'alone'}")
    alone = checkpoints.load_newest(tmp_path / "alone" / "checkpoints")
    assert not np.array_equal(alone.reported, alone.best.predictions)
    train(often, f"max_train_steps={alone.progress.step - 1}")
    for _ in range(2):
        train(often)
        assert np.array_equal(np.load(run / "held_out.npz")["probabilities"], alone.reported)
        shutil.rmtree(run / "checkpoints", ignore_errors=True)
        (run / "report.html").unlink()
