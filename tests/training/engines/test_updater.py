import json

import numpy as np
import pytest
import tensorflow as tf
from helpers import tiny_config

from benchmarks import launches
from dogs_cats import load_config
from dogs_cats.convert.store import prepare_records
from dogs_cats.data.dataset import input_fn
from dogs_cats.models.network import Network, timm_layout
from dogs_cats.models.pretrained import initial_model
from dogs_cats.runtime import devices
from dogs_cats.training.engines.engine import engine_params
from dogs_cats.training.engines.native import NativeEngine
from dogs_cats.training.engines.schedule import learning_rate
from dogs_cats.training.state import RunState

PLAIN = {
    "train": "all",
    "image_size": 16,
    "batch_size": 8,
    "schedule": "constant",
    "warmup_epochs": 0,
}


class Stepper:
    def __init__(self, *overrides, optimizer_state=None, params=None, **phase):
        config = tiny_config("unused", f"phases=[{json.dumps(PLAIN | phase)}]", *overrides)
        records, on = prepare_records(config.data), devices.start(config.runtime)
        self.first, _ = initial_model(config.model, records.classes, 0)
        self.params = engine_params(config, 0, records, self.first, on) | (params or {})
        self.engine, self.position, self.losses = (
            NativeEngine(self.params, optimizer_state or {}, on),
            0,
            [],
        )

    def run(self, steps, batch_size=8):
        end = len(self.losses) + steps

        def after_step(loss, rate, waited):
            self.losses.append(float(loss))
            return len(self.losses) < end

        self.engine.train(self.position, batch_size, after_step)
        self.position += steps * batch_size
        self.model, self.state = self.engine.snapshot()
        return self.model.weights


def convolutions(stepper):
    """For the traced step's convolutions: their number type, and whether XLA compiles them."""
    (traced,) = stepper.engine.step._list_all_concrete_functions()
    graph = traced.graph.as_graph_def()
    bodies = [(graph.node, False)]
    bodies += [(f.node_def, f.attr["_XlaMustCompile"].b) for f in graph.library.function]
    return {
        (tf.as_dtype(node.attr["T"].type).name, compiled)
        for nodes, compiled in bodies
        for node in nodes
        if node.op == "Conv2D"
    }


def close(one, other, tolerance=1e-5):
    for name in one:
        np.testing.assert_allclose(one[name], other[name], atol=tolerance, err_msg=name)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "rmsprop"])
def test_optimizers_follow_their_textbook_rules(optimizer):
    stepper = Stepper(
        optimizer=optimizer,
        learning_rate=0.01,
        weight_decay=0.1,
        epsilon=1e-3,
        freeze_batch_norm=True,
    )
    weights = dict(stepper.first.weights)
    network = Network(stepper.first, "all")
    first, second = {}, {}
    for count, (features, labels) in enumerate(input_fn("train", stepper.params).take(3), 1):
        network.assign(weights)
        with tf.GradientTape() as tape:
            logits = network(features["image"]).logits
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        for name, gradient in tape.gradient(loss, network.trainable).items():
            w, g = weights[name], timm_layout(gradient.numpy())
            decay = 0.1 * w * (w.ndim > 1)
            if optimizer == "sgd":
                first[name] = change = 0.9 * first.get(name, 0) + g + decay
            elif optimizer == "rmsprop":
                second[name] = 0.9 * second.get(name, 1) + 0.1 * (g + decay) ** 2
                first[name] = change = 0.9 * first.get(name, 0) + (g + decay) / np.sqrt(
                    second[name] + 1e-3
                )
            else:
                first[name] = 0.9 * first.get(name, 0) + 0.1 * g
                second[name] = 0.999 * second.get(name, 0) + 0.001 * g**2
                correction = (1 - 0.999**count) ** 0.5 / (1 - 0.9**count)
                change = decay + correction * first[name] / (np.sqrt(second[name]) + 1e-3)
            weights[name] = (w - 0.01 * change).astype(np.float32)
    close(stepper.run(3), weights, 1e-4)


@pytest.mark.long
def test_frozen_stages_stay_frozen_statistics_too():
    stepper = Stepper(train="stage3")
    for name, after in stepper.run(2).items():
        assert np.array_equal(after, stepper.first.weights[name]) != name.startswith(
            ("layer3", "fc")
        ), name


@pytest.mark.long
def test_moving_averages_are_usable_after_a_short_run():
    stepper = Stepper(moving_average_decay=0.9999, batch_norm_momentum=0.997, learning_rate=1e-3)
    latest = stepper.run(16, batch_size=32)
    averaged = RunState(stepper.model, optimizer=stepper.state).averaged_model().weights
    for name in ("fc.weight", "bn1.running_var"):
        travelled = np.linalg.norm(latest[name] - stepper.first.weights[name])
        assert 0 < np.linalg.norm(latest[name] - averaged[name]) < travelled / 4
    network = Network(stepper.model, "all", "batch")
    network.assign(latest)
    features, _ = next(iter(input_fn("train", stepper.params | {"batch_size": 64})))
    true = network(features["image"]).statistics["bn1.running_var"]
    np.testing.assert_allclose(averaged["bn1.running_var"], true, rtol=0.3)


@pytest.mark.long
def test_two_devices_give_the_update_of_one():
    settings = {"optimizer": "sgd", "learning_rate": 0.02, "freeze_batch_norm": True}
    one, two = Stepper(**settings), Stepper("runtime.cpu_devices=2", **settings)
    close(one.run(3), two.run(3))
    assert len(two.engine._updater.variables["fc.weight"].values) == 2
    assert two.losses == pytest.approx(one.losses, rel=1e-5)
    assert np.abs(one.model.weights["fc.weight"] - one.first.weights["fc.weight"]).max() > 1e-3


@pytest.mark.long
@pytest.mark.parametrize(
    "overrides",
    [
        ["runtime.xla=true"],
        ["runtime.precision=bfloat16"],
        ["runtime.precision=float16", "runtime.xla=true", "runtime.cpu_devices=2"],
    ],
    ids=" ".join,
)
def test_xla_and_half_precisions_train_as_float32_does(overrides):
    settings = {"optimizer": "sgd", "learning_rate": 0.01}
    settings |= {"train": "stage3"} if len(overrides) > 1 else {}  # each device compiles its own
    plain, other = Stepper(*overrides[2:], **settings), Stepper(*overrides, **settings)
    moved = [
        stepper.run(3)["fc.weight"] - stepper.first.weights["fc.weight"]
        for stepper in (plain, other)
    ]
    assert other.losses == pytest.approx(plain.losses, abs=0.02)
    assert np.linalg.norm(moved[0] - moved[1]) < 0.1 * np.linalg.norm(moved[0])
    settings = dict(override.removeprefix("runtime.").split("=") for override in overrides)
    assert convolutions(plain) == {("float32", False)}
    assert convolutions(other) == {(settings.get("precision", "float32"), "xla" in settings)}
    if "xla" in settings:  # all but the exchange between devices is compiled
        launched = launches.count(other.engine.step)
        assert launched[launches.COMPILED] == (4 if "cpu_devices" in settings else 1)
        assert "cpu_devices" in settings or launched.total() == 1


@pytest.mark.long
def test_an_overflowing_step_is_skipped_and_halves_the_loss_scale():
    stepper = Stepper(
        "runtime.precision=float16", image_size=8, optimizer_state={"loss_scale": np.array(2.0**30)}
    )
    close(stepper.run(1), stepper.first.weights, 0)
    assert (stepper.state["loss_scale"], stepper.state["updates"], stepper.state["examples"]) == (
        2**29,
        0,
        8,
    )
    assert np.isfinite(stepper.run(16)["conv1.weight"]).all()
    assert stepper.state["updates"] > 0


@pytest.mark.long
@pytest.mark.parametrize(
    ("optimizer", "xla"),
    [
        *((name, False) for name in ("sgd", "adamw", "rmsprop")),
        *(pytest.param(name, True, marks=pytest.mark.slow) for name in ("sgd", "adamw", "rmsprop")),
    ],
)
def test_a_skipped_step_keeps_momentum_and_averages_and_takes_no_branch(optimizer, xla):
    stepper = Stepper(
        "runtime.precision=float16",
        f"runtime.xla={xla}",
        train="stage3",
        image_size=8,
        optimizer=optimizer,
        weight_decay=0.1,
        moving_average_decay=0.9,
    )
    scale = stepper.engine._updater.variables["loss_scale"]
    scale.assign(8)
    weights, state = stepper.run(2), stepper.state
    assert state["updates"] == 2 and np.abs(state["momentum/fc.weight"]).min() > 0
    scale.assign(2.0**40)
    close(stepper.run(1), weights, 0)
    changed = {name for name in state if not np.array_equal(state[name], stepper.state[name])}
    assert changed == {"examples", "loss_scale", "good_steps"}
    (traced,) = stepper.engine.step._list_all_concrete_functions()
    functions = traced.graph.as_graph_def().library.function
    assert not {node.op for f in functions for node in f.node_def} & {"If", "StatelessIf"}


@pytest.mark.long
def test_resizing_on_the_device_trains_as_resizing_on_the_host_does():
    settings = {"train": "stage3", "image_size": 32, "interpolation": "bicubic", "optimizer": "sgd"}
    host, device = Stepper(**settings), Stepper(params={"resize_on_device": True}, **settings)
    close(host.run(2), device.run(2))
    assert device.losses == pytest.approx(host.losses, rel=1e-3)
    assert launches.count(device.engine.step)["Einsum"] == 2


@pytest.mark.long
def test_the_step_is_traced_once_for_each_batch_size():
    stepper = Stepper()
    for size in (8, 4, 8, 4):
        stepper.run(2, size)
    assert stepper.engine.step.experimental_get_tracing_count() == 2


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "resnet18_v2",
        "cifar_resnet8_v2",
        "inception_v1",
        pytest.param("resnet50_v2", marks=pytest.mark.slow),
    ],
)
def test_each_family_learns(name):
    stepper = Stepper(
        f"model.name={name}",
        "data.source=drawn:18",
        image_size=32,
        min_crop_area=None,
        flip=False,
        learning_rate=2e-3 if "cifar" in name else 3e-4,
    )
    stepper.run(25 if "cifar" in name else 8, batch_size=16)
    assert stepper.losses[-1] < stepper.losses[0] / 2


def rate_at(phase, epoch, batch_size):
    return float(learning_rate(phase, tf.constant(epoch * 1e6, tf.float64), batch_size, 10**6))


def test_the_rate_warms_up_and_then_follows_a_cosine():
    (phase,) = load_config("demo", ["phases=[{train: all, epochs: 10, learning_rate: 2}]"]).phases
    assert [rate_at(phase, epoch, 1) for epoch in (0.25, 1, 4, 5.5, 10)] == pytest.approx(
        [0.5, 2, 1.5, 1, 0], abs=1e-5
    )


def test_the_official_preset_has_the_official_rates():
    (phase,) = load_config("official").phases
    rates = [rate_at(phase, epoch, 512) / 0.256 for epoch in (2.5, 5, 29.9, 30, 60, 80, 90)]
    assert rates == pytest.approx([0.5, 1, 1, 0.1, 0.01, 1e-3, 1e-4], rel=1e-3)
