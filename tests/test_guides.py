"""The README's and the guides' commands, run as they are written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from helpers import HEAD, ROOT, cartoon, encoded, metrics, rows, summary, write_tree, zipped
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ZIP = "dogs-vs-cats-redux-kernels-edition.zip"
GUIDE, README = "docs/resnet.md", "README.md"
TEST_IDS = range(1, 13)  # the odd ones are dogs


def blocks(language, page):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def commands(page):
    """The arguments of each `dogs-cats` command, including those that `docker run` gives it."""
    for line in "".join(blocks("sh", page)).replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        if words[0] == "dogs-cats" or words[:2] == ["docker", "run"]:
            yield words[words.index("dogs-cats") + 1 :]


def drawn(names, are_dogs):
    return {
        name: encoded(cartoon(is_dog, name)) for name, is_dog in zip(names, are_dogs, strict=True)
    }


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def with_zip_and_config(tmp_path):
    """Kaggle's download in small, and the guide's config with a smaller network and view."""
    names = [f"train/{kind}.{n}.jpg" for kind in ("cat", "dog") for n in range(60)]
    download = {
        "train.zip": zipped(drawn(names, ["dog" in name for name in names])),
        "test.zip": zipped(drawn([f"test/{n}.jpg" for n in TEST_IDS], [n % 2 for n in TEST_IDS])),
        "sample_submission.csv": "id,label\n" + "".join(f"{n},0.5\n" for n in TEST_IDS),
    }
    (config,) = map(yaml.safe_load, blocks("yaml", GUIDE))
    config["model"]["name"], config["phases"][0]["image_size"] = "resnet18", 32
    write_tree(tmp_path, {ZIP: zipped(download), "resnet.yaml": yaml.safe_dump(config)})
    return config


def test_the_readme_shows_the_guides_config_and_commands():
    assert blocks("yaml", README) == blocks("yaml", GUIDE)
    shown = [words for words in commands(README) if {ZIP, "resnet.yaml"} & set(words)]
    assert [words[0] for words in shown] == ["convert", "train", "train"]
    for words in shown:
        assert any(tested[: len(words)] == words for tested in commands(GUIDE)), words


@pytest.mark.long
@pytest.mark.usefixtures("with_zip_and_config")
def test_the_resnet_guide_runs(command):
    for words in commands(GUIDE):
        if words == ["doctor"]:  # it has its own tests
            continue
        # The quick try and the container's run only vary the main one, so they take no steps here.
        is_variation = any(word.startswith("model_dir=") for word in words)
        result = command(*words, *([HEAD] if is_variation else []))
        assert result.status == 0, (words, result.err)

    assert len(list(Path("records").glob("train-*-of-00016.tfrecord"))) == 16
    (code,) = (each for each in blocks("python", GUIDE) if "TFRecordDataset" in each)
    exec(code, found := {})
    name, label = (found["record"][f"image/{key}"] for key in ("filename", "class/text"))
    assert label.bytes_list.value[0] + b"." in name.bytes_list.value[0]

    run = Path("runs/resnet")
    assert summary(run)["finished"] and len(metrics(run)) == summary(run)["steps"] > 4
    tags = EventAccumulator(str(run / "events")).Reload().Tags()
    section = (ROOT / GUIDE).read_text("utf-8").partition("| Tag |")[2].partition("\n\n")[0]
    listed = set(re.findall(r"^\| `(.*?)`", section, re.MULTILINE))
    assert listed and listed <= {*tags["scalars"], *tags["images"]}

    heading, *answers = rows("submission.csv")
    assert heading == ["id", "label"] and [int(row[0]) for row in answers] == list(TEST_IDS)
    of_dog = [float(row[1]) for row in answers]
    assert sum(of_dog[::2]) > sum(of_dog[1::2]) + 1
    from_train = [float(row[1]) for row in rows(run / "submission.csv")[1:]]
    assert from_train == pytest.approx(of_dog, abs=1e-4)


@pytest.mark.estimator
def test_the_resnet_guides_own_estimator_runs(with_zip_and_config, command):
    config = with_zip_and_config | {"model": {"name": "cifar_resnet8", "weights": None}}
    config["phases"][0] |= {"train": "all", "image_size": 16}
    Path("resnet.yaml").write_text(yaml.safe_dump(config))
    assert command("convert", ZIP, "--out", "records").status == 0
    (code,) = (each for each in blocks("python", GUIDE) if "Estimator" in each)
    exec(code, found := {})
    assert found["scores"]["global_step"] == 200 and len(found["is_dog"]) == len(TEST_IDS)


def test_a_restart_prints_the_command_that_compares_with_the_run_that_it_replaced(
    train, command, tmp_path
):
    run = tmp_path / "my run"

    def restart(seed):
        result = train(HEAD, f"model_dir={run}", f"seed={seed}", "--restart")
        assert result.status == 0, result.err
        lines = re.findall(r".*dogs-cats'? compare .*", result.err)
        return [shlex.split(line)[1:] for line in lines]

    def comparison(number):
        return ["compare", f"{run}.old-{number}", str(run), "--on", "NEW_PHOTOS"]

    assert restart(0) == []
    assert restart(1) == [comparison(1)]
    assert restart(2) == [comparison(2)]
    names = [f"NEW_PHOTOS/{kind}/{n}.jpg" for kind in ("cat", "dog") for n in range(6)]
    write_tree(tmp_path, drawn(names, ["dog" in name for name in names]))
    assert command(*comparison(2)).status == 0

    shutil.rmtree(f"{run}.old-1")  # so the highest number is not the latest run
    assert restart(3) == [comparison(1)]
    (run / "summary.json").unlink()  # an unfinished run is nothing to compare with
    assert restart(4) == []
