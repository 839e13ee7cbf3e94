import codecs

import pydantic
import pytest
from helpers import python
from hypothesis import example, given
from hypothesis import strategies as st

from dogs_cats import UserError, load_config
from dogs_cats.base import yaml_text
from dogs_cats.config.loading import presets, settings


@pytest.fixture
def load(tmp_path):
    def from_text(text, *overrides):
        path = tmp_path / "mine.yaml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(path, overrides)

    return from_text


@pytest.mark.parametrize("name", presets())
def test_saved_config_reproduces_each_preset(name, load):
    config = load_config(name, ["model_dir=007"])
    assert load(yaml_text.dump(config.as_dict())) == config


def test_config_is_frozen():
    with pytest.raises(pydantic.ValidationError):
        load_config("demo").seed = 1


def test_overrides_reach_into_lists_and_take_yaml_values(load):
    config = load_config(
        "kaggle_finetune", ["phases.1.batch_size={0: 32, 500: 64}", "model.weights=null"]
    )
    assert config.phases[1].batch_schedule == {0: 32, 500: 64}
    assert config.model.weights is None
    assert load(yaml_text.dump(config.as_dict())) == config
    assert [p.train for p in load_config("kaggle", ["phases.1.train=all"]).phases] == [
        "head",
        "all",
    ]


@pytest.mark.parametrize(
    "path", ["*.tfrec", "a: b #c", "[1] photos", r"C:\new\train", "2024", "猫 狗"]
)
def test_a_path_in_an_override_stays_text(path):
    assert load_config("demo", [f"data.source={path}"]).data.source == path


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace(" ", "\xa0").encode(),
    ],
    ids=["bom", "crlf", "utf-16", "no-break spaces"],
)
def test_windows_files_and_paths_are_read(save, load):
    text = 'model_dir: "C:\\temp\\new"\ndata:\n  source: D:\\猫\nphases:\n- {train: all, learning_rate: 1e-3}\n'
    config = load(save(text))
    assert (config.model_dir, config.data.source) == ("C:\\temp\\new", "D:\\猫")
    assert config.phases[0].learning_rate == 0.001


def test_home_folder_is_expanded(train, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert f"Searched in {tmp_path}" in train("data.source=~/absent.zip", "model_dir=~/run").err


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nmodle_dir: x\n", r"line 2: modle_dir: unknown key. Did you mean model_dir\?"),
        ("batch_size: 8\n", "Did you mean phases.0.batch_size"),
        ("seed: 1\nmodel_dir: a\nseed: 2\n", "line 3: `seed` is set twice, first on line 1"),
        ("data:\n\tsource: x\n", "line 2: .*tab"),
        (
            "phases:\n- train: all\n  epochs: many\n",
            "line 3: phases.0.epochs: should be a number.*many",
        ),
        ("phases:\n- train: all\n  batch_size: {5: 8}\n", "line 3: .*start at step 0"),
        ("seed: true\n", "line 1: seed: should be a number"),
        ("seed: !!python/object/apply:os.getpid []\n", "line 1: the tag .* is not allowed"),
        ("model: {name: resnet51}\n", "no model 'resnet51'.*resnet18"),
        ("model: {name: resnet50_v2}\n", "no ImageNet weights"),
        ("engine: estimator\nruntime: {xla: true}\n", "runtime.xla: the estimator engine cannot"),
        ("a: &a [*a]\n", "alias"),
        (BOMB, "over 1 MiB"),
        ("#" * 2**21, "over 1 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_named_with_its_line(text, message, load):
    with pytest.raises(UserError, match=message):
        load(text)


@pytest.mark.parametrize("override", ["data.fold=7", "data.folds=x", "data={fold: 7}"])
def test_the_file_is_not_blamed_for_an_override(override, load):
    with pytest.raises(UserError, match=r"^data"):
        load("data:\n  folds: 3\n", override)
    with pytest.raises(UserError, match=r"line 2: data\.folds"):
        load("data:\n  folds: x\n", "data.split_seed=1")


@pytest.mark.long
def test_mistakes_and_help_come_before_tensorflow_is_imported():
    code = """
import sys
from dogs_cats.cli import main
for words in ("--help", "--config demo sede=1", "--config kaggle data.source=absent"):
    try:
        main(["train", *words.split()])
    except SystemExit as end:
        print("status", end.code, "tensorflow" in sys.modules)
"""
    lines = [line for line in python(code).out.splitlines() if line.startswith("status")]
    assert lines == ["status 0 False", "status 2 False", "status 2 False"]


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**9), 10**9)
    | st.text(st.characters(exclude_categories=["C", "Zl", "Zp"])),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)


@given(VALUES)
def test_yaml_that_is_written_reads_back(value):
    assert yaml_text.parse(yaml_text.dump({"key": value}), "test")[0] == {"key": value}


@given(
    st.sampled_from([key.replace(".N.", ".0.") for key, _ in settings()]),
    st.text("[]{}:,'*&!-.e01 ab\\"),
)
@example("model_dir", "'*a: [b'")
@example("data.classes", "['1e1', '&a']")
def test_any_override_gives_a_config_that_can_be_saved_or_a_user_error(key, text):
    try:
        config = load_config("demo", [f"{key}={text}"])
    except UserError:
        return
    saved = yaml_text.parse(yaml_text.dump(config.as_dict()), "test")[0]
    assert type(config).model_validate(saved).as_dict() == config.as_dict()
