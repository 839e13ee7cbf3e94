"""Starting on GPUs, with stand-ins for the driver, the cards and the probe's child process."""

import ctypes
import importlib.metadata
import os
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from helpers import ROOT

from dogs_cats import UserError
from dogs_cats.config import Runtime
from dogs_cats.runtime import cards, cuda, devices, probe
from dogs_cats.runtime.cards import Card
from dogs_cats.runtime.hosts import Hosts
from dogs_cats.training import benchmark

P100, V100, T4 = Card("Tesla P100", (6, 0)), Card("Tesla V100", (7, 0)), Card("Tesla T4", (7, 5))
L4, H100, RTX_5090 = Card("L4", (8, 9)), Card("H100", (9, 0)), Card("RTX 5090", (12, 0))
B200 = Card("B200", (10, 0))
CHILD = """
import json, os, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
settings = json.loads(sys.argv[2])
precision, xla = settings["precision"], settings["xla"]
if settings["num_gpus"] and eval(sys.argv[1]):
    print("LLVM ERROR: the last words", *["  @ 0x7f00 frame"] * 30, sep="\\n", file=sys.stderr)
    os.abort()
"""


@pytest.fixture
def machine(monkeypatch):
    """Fits cards, on which the probe aborts where `aborts`, a condition in Python, holds."""

    def fit(*found, driver="570.1", cudnn=(9, 10, 2), tensorflow=(2, 22), aborts="False"):
        monkeypatch.setattr(cuda, "tensorflow_release", lambda: tensorflow)
        monkeypatch.setattr(cuda, "driver", lambda: f"{driver}, {found[0].name}")
        monkeypatch.setattr(cuda, "driver_library_loads", lambda: True)
        monkeypatch.setattr(cuda, "load_libraries", dict)
        monkeypatch.setattr(cuda, "cudnn_version", lambda: cudnn)
        monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: list(found))
        monkeypatch.setattr(
            tf.config.experimental,
            "get_device_details",
            lambda card: {"device_name": card.name, "compute_capability": card.capability},
        )
        monkeypatch.setattr(devices, "configure", lambda *_, alone: True)
        monkeypatch.setattr(devices, "_strategy", lambda names, count: None)
        monkeypatch.setattr(probe, "_CHILD", (sys.executable, "-S", "-c", CHILD, aborts))
        monkeypatch.setattr(probe, "_passed", set())

    yield fit
    tf.config.experimental.enable_tensor_float_32_execution(True)


@pytest.fixture
def toolkits(tmp_path, monkeypatch):
    """The `ptxas` of pip's toolkit, of the one on the PATH, and of a third."""
    folders = ("my site/nvidia/cuda_nvcc", "machine", "my own")
    programs = [tmp_path / folder / "bin" / "ptxas" for folder in folders]
    for program in programs:
        program.parent.mkdir(parents=True)
        program.touch(0o755)
    (tmp_path / "my site/nvidia/__init__.py").touch()
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    monkeypatch.syspath_prepend(tmp_path / "my site")
    monkeypatch.setenv("PATH", str(programs[1].parent))
    monkeypatch.setenv("XLA_FLAGS", "")
    return programs


@pytest.mark.parametrize("in_a_file", [False, True])
def test_xla_is_pointed_once_at_pips_toolkit_and_keeps_the_users_flags(
    in_a_file, toolkits, tmp_path, monkeypatch
):
    flag, file = "--xla_gpu_autotune_level=0", tmp_path / "flags"
    file.write_text(flag)
    monkeypatch.setenv("XLA_FLAGS", str(file) if in_a_file else flag)
    for _ in range(2):
        devices.load_tensorflow()
    assert os.environ["XLA_FLAGS"] == f'{flag} --xla_gpu_cuda_data_dir="{toolkits[0].parents[1]}"'


def test_doctor_names_the_ptxas_that_xla_will_use(toolkits, machine, command, monkeypatch):
    machine(V100)
    pips, on_path, own = toolkits
    assert str(pips) in command("doctor").out
    for folder, used in ((own.parents[1], own), (own.parent / "absent", on_path)):
        flags = f"--xla_gpu_cuda_data_dir='{folder}'"
        monkeypatch.setenv("XLA_FLAGS", flags)
        assert (cuda.choose_ptxas(), os.environ["XLA_FLAGS"]) == (str(used), flags)


@pytest.mark.parametrize(("precision", "allowed"), [("float32", False), (None, True)])
def test_float32_is_not_computed_as_tf32(precision, allowed, machine):
    machine(L4)
    devices.start(Runtime(precision=precision))
    assert tf.config.experimental.tensor_float_32_execution_enabled() == allowed


@pytest.mark.parametrize(
    ("found", "precision"),
    [
        ([P100], "float32"),
        ([V100], "float16"),
        ([T4], "float16"),
        ([L4], "bfloat16"),
        ([RTX_5090], "bfloat16"),
    ],
)
def test_a_working_card_starts_in_silence_at_its_precision(found, precision, machine, capsys):
    machine(*found)
    on = devices.start(Runtime())
    assert (on.names, on.number_format, on.xla) == (("/GPU:0",), precision, True)
    assert capsys.readouterr().err == ""


def test_precision_follows_the_oldest_card():
    assert cards.default_format([H100, V100]) == "float16"
    assert cards.default_format([]) == "float32"


@pytest.mark.parametrize(
    ("aborts", "left"),
    [
        ("xla", ("bfloat16", False)),
        ("precision != 'float32'", ("float32", True)),
        ("xla or precision != 'float32'", ("float32", False)),
    ],
)
def test_a_default_that_aborts_is_dropped_with_its_last_words(aborts, left, machine, capsys):
    machine(B200, aborts=aborts)
    on = devices.start(Runtime())
    assert (on.number_format, on.xla) == left
    said = capsys.readouterr().err
    assert "LLVM ERROR: the last words\n    (Aborted)" in said
    assert f"Going on in {left[0]}" in said and "no kernels for it" in said


@pytest.mark.parametrize(
    ("setting", "aborts"),
    [("runtime.xla=true", "xla"), ("runtime.precision=float16", "precision == 'float16'")],
)
def test_a_setting_that_aborts_stops_training_before_any_conversion(
    setting, aborts, machine, train, cache
):
    machine(L4, aborts=aborts)
    result = train("runtime.num_gpus=1", setting)
    assert result.status == 2 and "LLVM ERROR: the last words" in result.err
    assert not list(cache.iterdir())


@pytest.mark.parametrize(
    ("card", "versions", "remedy"),
    [
        (H100, {"driver": "550.54.15"}, "needs driver 555 or newer, and this is 550"),
        (P100, {"cudnn": (9, 29, 0)}, "pip install 'nvidia-cudnn-cu12==9.10.*'"),
        (V100, {"cudnn": (9, 11, 0)}, "cuDNN 9.11 has no kernels for Tesla V100"),
        (B200, {}, "use another card"),
        (RTX_5090, {"tensorflow": (2, 21)}, "needs TensorFlow 2.22 or newer, and this is 2.21"),
    ],
)
def test_train_and_doctor_name_what_a_failing_card_needs(
    card, versions, remedy, machine, train, command
):
    machine(card, aborts="True", **versions)
    for result in (train("runtime.num_gpus=1"), command("doctor")):
        assert result.status == 2 and remedy in result.err.partition("Error: ")[2]


def test_doctor_passes_a_working_card_and_says_what_to_expect(machine, command):
    machine(H100, driver="555.42")
    result = command("doctor")
    assert (result.status, result.err) == (0, "")
    assert H100.family.expect in result.out and "work in bfloat16, with XLA" in result.out


@pytest.mark.parametrize(("megabytes", "count", "named"), [(64, 2, 1), (64, 1, 0), (1024, 2, 0)])
def test_several_cards_with_dockers_shared_memory_are_told_the_flag(
    megabytes, count, named, machine, monkeypatch, capsys
):
    machine(*[T4] * count)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(total=megabytes * 2**20))
    devices.start(Runtime())
    assert capsys.readouterr().err.count("--shm-size=1g") == named


def test_a_container_with_the_kernels_driver_and_no_libcuda_is_told_the_flag(monkeypatch):
    def missing(name):
        raise OSError(name)

    line = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 22:23:56 UTC 2024"
    monkeypatch.setattr(cuda, "driver", lambda: line)
    monkeypatch.setattr(ctypes, "CDLL", missing)
    assert cuda.driver_version() == (550, 54)
    assert "libcuda.so.1" in cuda.remedy() and "--gpus all" in cuda.remedy()


@pytest.mark.parametrize(
    ("release", "number", "version"),
    [("2.16.2", 8907, (8, 9, 7)), ("2.17.1", 8907, (8, 9, 7)), ("2.18.0", 91002, (9, 10, 2))],
)
def test_each_tensorflow_is_given_its_own_cudnn(release, number, version, monkeypatch):
    def only_that_one(path):
        if not path.endswith(f"libcudnn.so.{version[0]}"):
            raise OSError(path)
        return SimpleNamespace(cudnnGetVersion=lambda: number)

    monkeypatch.setattr(importlib.metadata, "version", lambda _: release)
    monkeypatch.setattr(ctypes, "CDLL", only_that_one)
    assert cuda.cudnn_version() == version


def test_the_pinned_cudnn_has_kernels_for_every_card_that_should_work():
    pinned = re.search(r"nvidia-cudnn-cu12==(.*)", (ROOT / "constraints.txt").read_text())[1]
    version = tuple(map(int, pinned.split(".")))
    assert not any(card.concerns((570,), version) for card in (P100, V100, T4, L4, H100))


def test_the_manual_has_the_table():
    manual = (ROOT / "docs" / "machines.md").read_text()
    for each in cards.FAMILIES:
        capability = "{}.{}".format(*each.first_capability) if any(each.first_capability) else ""
        cells = (each.examples, capability, each.oldest_driver, each.number_format, each.expect)
        assert f"| {' | '.join(map(str, cells))} |" in manual


@pytest.mark.parametrize(("device", "way"), [("/GPU:0", "NCCL"), ("/CPU:0", "AUTO")])
def test_hosts_with_gpus_ask_for_nccl(device, way, monkeypatch):
    monkeypatch.setattr(
        tf.distribute,
        "MultiWorkerMirroredStrategy",
        lambda communication_options: communication_options.implementation.name,
    )
    assert devices._strategy.__wrapped__((device,), 2) == way


def test_a_host_that_settles_on_other_arithmetic_than_the_chief_stops(machine, monkeypatch):
    machine(T4)
    monkeypatch.setattr(Hosts, "from_chief", lambda self, compute: ("bfloat16", True))
    monkeypatch.setattr(Hosts, "any", lambda self, *numbers: list(numbers))
    with pytest.raises(UserError, match="hosts differ in precision"):
        devices.start(Runtime(), Hosts(2, 1))


@pytest.mark.parametrize(
    ("module", "name"), [(tf.nn, "conv2d"), (tf.math, "erf"), (tf, "pow"), (tf, "cos")]
)
def test_the_probe_notices_wrong_numbers(module, name, monkeypatch):
    right = getattr(module, name)
    assert probe.compute(tf, "/CPU:0", "bfloat16", False) is None
    monkeypatch.setattr(module, name, lambda *arguments: right(*arguments) * 1.1)
    assert probe.compute(tf, "/CPU:0", "float32", False) == "it gives wrong numbers"


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="there is a GPU")
def test_the_probe_is_not_fooled_when_tensorflow_falls_back_to_the_cpu():
    assert "CPU:0 instead" in probe.compute(tf, "/GPU:0", "float32", False)


@pytest.mark.slow
def test_the_real_child_compiles_on_two_devices_and_says_when_it_lacks_one():
    two = Runtime(num_gpus=0, cpu_devices=2, precision="float16", xla=True)
    assert probe.in_child(two) is None
    assert "of the 99 GPUs" in probe.in_child(Runtime(num_gpus=99))


@pytest.mark.parametrize(
    ("loss", "update", "agrees"),
    [(1.01, [1, 0.1], True), (1.2, [1, 0], False), (1, [1, 1], False), (1, [0, 0], False)],
)
def test_a_device_whose_step_is_not_the_cpus_is_a_fault(loss, update, agrees):
    finding = benchmark.agreement("/GPU:0", (loss, np.array(update)), (1.0, np.array([1.0, 0.0])))
    assert (not finding.remedy) == agrees


@pytest.mark.slow
def test_the_benchmark_times_each_device_and_reports_one_that_fails(command, monkeypatch):
    small = ("model.name=cifar_resnet8", "phases.0.image_size=16", "phases.0.batch_size=8")
    monkeypatch.setattr(benchmark, "JOB", small)
    monkeypatch.setattr(benchmark, "SECONDS", 0.2)
    # The first stand-in is the CPU again; the second is a card that is not there.
    monkeypatch.setattr(benchmark, "_gpus", lambda: {"/GPU:0": "-1", "/GPU:1": "99"})
    result = command("doctor", "--benchmark")
    assert len(re.findall(r"[\d,.]+ images/s with input, [\d,.]+ without", result.out)) == 2
    assert "agrees with the CPU" in result.out and "cosine of the updates 1.0000" in result.out
    assert result.status == 2 and re.search(r"FAULT /GPU:1 +the job fails", result.out)
