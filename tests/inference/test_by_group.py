"""Using a run that gives one answer for each group of photos."""

import csv
import io
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import encoded, rows, write_tree
from PIL import Image

from dogs_cats import load_config, load_run, train_and_evaluate
from dogs_cats.base.errors import UserError
from dogs_cats.inference.exports import pooling_recipe
from dogs_cats.tasks.grade import Grade
from dogs_cats.tasks.number import LogScale, Number
from dogs_cats.tasks.one_label import OneLabel
from dogs_cats.tasks.pooling import Pooling
from dogs_cats.tasks.several_labels import SeveralLabels
from dogs_cats.tasks.task import RecallTarget

pytestmark = pytest.mark.long
SETTINGS = (
    "model={name: cifar_resnet20, weights: null}",
    "phases=[{train: head, image_size: 16, c_values: [100]}]",
    "runtime.num_gpus=0",
)


def photo(house, view):
    """An odd house is redder than an even one, though a single photo may not show it."""
    chance = np.random.default_rng([house, view])
    pixels = chance.normal(110, 30, (6, 6, 3))
    pixels[..., 0] += 60 * (house % 2) + chance.normal(0, 15)
    return encoded(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((24, 24)), "png")


def kind(house):
    return ("blue", "red")[house % 2]


def photos_of(houses):
    return {f"{100 * house + view}.png": (house, view) for house in houses for view in range(3)}


def labelled(houses, folder="train"):
    own = photos_of(houses)
    table = "".join(f"{name},h{house},{kind(house)}\n" for name, (house, _) in own.items())
    files = {f"{folder}/{name}": photo(*each) for name, each in own.items()}
    return files | {f"{folder}.csv": f"file,house,label\n{table}"}


def trained_on(source, folder, *words):
    words = (f"data.source={source}", f"model_dir={folder}", *SETTINGS, *words)
    train_and_evaluate(load_config("demo", words))
    return folder


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    tests = photos_of(range(90, 94))
    files = labelled(range(1, 61)) | {f"test/{n}": photo(*each) for n, each in tests.items()}
    files["test.csv"] = "file,house\n" + "".join(f"{n},h{h}\n" for n, (h, _) in tests.items())
    files["sample_submission.csv"] = "house,red\nh93,0.5\nh90,0.5\nh91,0.5\nh92,0.5\n"
    return write_tree(tmp_path_factory.mktemp("houses"), files)


@pytest.fixture(scope="module")
def run(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("by_group") / "run"
    return trained_on(source, folder, "data.group_column=house", "data.answer_per=group")


@pytest.fixture(scope="module")
def by_image(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("by_image") / "run"
    words = ("data.group_column=house", "data.layout.ignore=[sample_submission.csv]")
    return trained_on(source, folder, *words)


@pytest.fixture
def new(tmp_path):
    return write_tree(tmp_path / "new", labelled(range(70, 84), "photos"))


def table_of(result):
    assert result.status == 0, result.err
    return list(csv.DictReader(io.StringIO(result.out)))


def red(run, house, views=range(3)):
    (row,) = load_run(run).predict([photo(house, view) for view in views], groups="one")
    return pytest.approx(row[1], abs=1e-4)


def test_predict_writes_a_row_for_each_group_however_they_are_given(command, run, new):
    paths = "".join(f"photos/{n},H{h}\n" for n, (h, _) in photos_of(range(70, 84)).items())
    write_tree(new.parent, {"paths.csv": "file,group\n" + paths.replace("photos/", "new/photos/")})
    wanted = [red(run, house) for house in range(70, 84)]
    for words in ([new], [new / "photos", new / "photos.csv"], [new.parent / "paths.csv"]):
        found = table_of(command("predict", run, *words))
        assert list(found[0]) == ["group", "label", "blue", "red"]
        assert [row["group"].lower() for row in found] == [f"h{n}" for n in range(70, 84)]
        assert [float(row["red"]) for row in found] == wanted
        assert load_run(run).table(words)["red"] == wanted


def test_photos_without_a_group_are_refused(command, run, new):
    write_tree(new, {"t.csv": "file,house\nphotos/7000.png,a\nphotos/7001.png,\n"})
    for given in (new / "photos", new / "t.csv"):
        done = command("predict", run, given)
        assert (done.status, done.out) == (2, "")
        assert "`group`" in done.err
    with pytest.raises(UserError, match="Pass `groups`"):
        load_run(run).predict(photo(1, 1))


def test_a_group_that_lost_a_photo_is_unsure_and_is_sorted_whole(command, run, new):
    text = "file,house\nphotos/7100.png,a\ngone.png,a\nphotos/7101.png,a\nlost.png,b\n"
    text += "photos/7101.png,A\nTotal,\n"
    write_tree(new, {"t.csv": text})
    done = command("predict", run, new / "t.csv", "--abstain", "--sort-into", new / "sorted")
    (row,) = table_of(done)
    assert (row["group"], float(row["red"])) == ("a", red(run, 71, [0, 1]))
    assert row["abstained"]
    assert "Skipped gone.png, of the group a" in done.err
    assert "Skipped b: none of its photos" in done.err
    copies = (new / "sorted" / row["abstained"]).iterdir()
    assert sorted(path.name for path in copies) == ["a_7100.png", "a_7101.png"]


@pytest.mark.parametrize(
    "setting", ["data.layout={files: '{label}/{group}/*'}", "data.group_pattern=^\\w+/(h\\d+)/", ""]
)
def test_groups_come_from_paths_as_in_training(command, tmp_path, setting):
    files = {f"{kind(h)}/h{h}/{v}.png": photo(h, v) for h in range(24) for v in range(2)}
    words = filter(None, [setting, "data.answer_per=group"])
    own = trained_on(write_tree(tmp_path / "in", files), tmp_path / "run", *words)
    new = write_tree(
        tmp_path / "new", {f"h{h}/{v}.png": photo(h, v) for h in (70, 71) for v in range(3)}
    )
    found = table_of(command("predict", own, new))
    wanted = [(f"h{house}", red(own, house)) for house in (70, 71)]
    assert [(row["group"], float(row["red"])) for row in found] == wanted
    done = command("submit", own, "--source", new, "--out", tmp_path / "s.csv")
    assert done.status == 0, done.err
    assert [(group, float(p)) for group, p in rows(tmp_path / "s.csv")[1:]] == wanted


def test_evaluate_scores_what_predict_answers(command, run, new):
    for runs in ([run], [run, run]):
        found = table_of(command("predict", *runs, new))
        losses = [-np.log(float(row[kind(int(row["group"][1:]))])) for row in found]
        scores = json.loads(command("evaluate", *runs, new, "--json").out)
        assert (scores["count"], scores["log_loss"]) == (14, pytest.approx(np.mean(losses), 1e-3))


def test_counts_of_groups_are_not_called_images(command, tmp_path):
    def folders(houses):  # any brightness, so that the run is in no doubt
        def shaded(house, view):
            pixels = np.asarray(Image.open(io.BytesIO(photo(house, view))), float)
            pixels += np.random.default_rng(house).uniform(90, 150) - pixels.mean()
            return encoded(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), "png")

        return {f"{kind(h)}/h{h}/{v}.png": shaded(h, v) for h in houses for v in range(3)}

    words = ("data.answer_per=group", "data.validation_fraction=0")
    run = trained_on(write_tree(tmp_path / "in", folders(range(60))), tmp_path / "run", *words)
    new, page = write_tree(tmp_path / "new", folders(range(70, 84))), tmp_path / "study.html"
    said = command("evaluate", run, new, "--recall", "red=0.8", "--report", page).out
    assert "60 cross-validated training groups, of which 30 are red" in said
    assert "these 14 groups" in said
    refusal = command("evaluate", run, "--recall", "red=0.99").err
    assert "held-out groups of red. The run has 30" in " ".join(refusal.split())
    for text, count in ((page.read_text(), 14), ((run / "report.html").read_text(), 60)):
        assert f"All {count} held-out groups" in text
        assert not re.search(rf"\b({count}|{count // 2}) (held-out )?images|share of images", text)


def test_it_is_doubted_if_the_number_of_photos_tells_the_label(command, tmp_path):
    """All are drawn alike, but the highest of eight answers is higher than that of two."""
    files = {
        f"{kind(h)}/h{h}/{v}.png": photo(2 * h, v)
        for h in range(40)
        for v in range(2 + 6 * (h % 2))
    }
    own = trained_on(
        write_tree(tmp_path / "in", files),
        tmp_path / "run",
        "data.answer_per=group",
        "data.validation_fraction=0",
    )
    (doubt,) = json.loads((own / "summary.json").read_text())["headline"]["doubts"]
    assert "a group's number of photos" in doubt
    assert doubt in json.loads(command("evaluate", own, "--json").out)["doubts"]


def test_a_source_without_groups_is_not_scored_photo_by_photo(command, run, by_image, tmp_path):
    files = {f"{kind(h)}/{name}": photo(h, v) for name, (h, v) in photos_of(range(70, 84)).items()}
    flat = write_tree(tmp_path / "flat", files)
    for words in (["evaluate", run, flat], ["compare", by_image, run, "--on", flat]):
        done = command(*words)
        assert (done.status, done.out) == (2, "")
        assert "states no groups" in done.err
    for pattern, count in ((r"^(\d\d)", 14), ("()$", 42)):
        done = command("evaluate", run, flat, f"data.group_pattern={pattern}", "--json")
        assert json.loads(done.out)["count"] == count


def test_a_runs_subjects_do_not_make_folders_outrank_a_table(command, tmp_path):
    def folders(houses):
        return {f"{kind(h)}/h{h}/{v}.png": photo(h, v) for h in houses for v in range(2)}

    own = trained_on(write_tree(tmp_path / "in", folders(range(24))), tmp_path / "run")
    files = folders(range(60, 84))
    # The last four houses have no label yet, whichever folder they lie in.
    labels = [name.partition("/")[0] for name in files][:-8] + [""] * 8
    table = "".join(f"{name},{label}\n" for name, label in zip(files, labels, strict=True))
    new = write_tree(tmp_path / "new", files | {"t.csv": f"file,label\n{table}"})
    done = command("evaluate", own, new / "t.csv", "--json")
    assert json.loads(done.out)["count"] == 40
    assert "{label}" not in done.err
    assert "24 subjects are kept whole" in done.err


def test_a_run_by_image_is_compared_by_group(command, run, by_image, new):
    assert "groups that both held out" in command("compare", by_image, run).out
    for pair in ((by_image, run), (run, by_image)):
        done = command("compare", *pair, "--on", new, "--json", "--out", new.parent / "c.csv")
        assert json.loads(done.out)["count"] == 14
        assert rows(new.parent / "c.csv")[0][0] == "group"


def test_the_submission_answers_the_samples_groups(command, run, source, tmp_path):
    assert command("submit", run, "--source", source, "--out", tmp_path / "s.csv").status == 0
    for path in (run / "submission.csv", tmp_path / "s.csv"):
        found = [(group, float(p)) for group, p in rows(path)[1:]]
        assert found == [(f"h{house}", red(run, house)) for house in (93, 90, 91, 92)]


def followed(recipe, photos):
    variables = {"np": np, "photos": photos}
    exec(recipe, variables)
    return variables


def test_an_exports_recipe_gives_the_runs_answer(command, run, tmp_path):
    import onnxruntime as runtime

    done = command("export", run, "--format", "onnx", "--size", 24, "--out", tmp_path / "m.onnx")
    assert done.status == 0, done.err
    model = runtime.InferenceSession(tmp_path / "m.onnx")
    recipe = json.loads(model.get_modelmeta().custom_metadata_map["pooling"])
    assert all(line in done.out for line in recipe.splitlines())
    assert "This file's own score" in done.out
    for house in (70, 71):
        pixels = (np.asarray(Image.open(io.BytesIO(photo(house, view)))) for view in range(3))
        each = np.vstack([model.run(["probabilities"], {"images": p[None]})[0] for p in pixels])
        assert followed(recipe, each)["probabilities"][1] == red(run, house)


ABC, WIDTHS = ("a", "b", "c"), ((-1.0, -0.5), (1.0, 0.4))


@pytest.mark.parametrize(
    "task",
    [
        OneLabel(ABC),
        OneLabel(ABC, (0.6, 0.3, 0.1), "f1", recall_target=RecallTarget(1, 0.9, 0.2)),
        Grade(ABC, (0.8, 1.3)),
        Grade(ABC, metric="mae"),
        Grade(("1", "2", "5"), metric="rmse"),
        SeveralLabels(ABC, (0.6, 0.3, 0.5), recall_target=RecallTarget(0, 0.9, 0.2)),
        Number(centre=50, spread=30, margin=20, widths=WIDTHS, lowest=0.0),
        Number(centre=50, spread=30, margin=0.4, widths=WIDTHS, log_scale=LogScale(1, 3.5, 0.6)),
    ],
)
def test_the_recipe_holds_for_every_target_and_pooling(task):
    chance, width = np.random.default_rng(0), len(task.classes)
    shift = tuple(chance.normal(0, 0.3, width))
    for pooling in (Pooling(), Pooling("max", None, 0.8, shift), Pooling("max", 0, 1.2, shift)):
        recipe = "\n".join(pooling_recipe.lines(replace(task, pooling=pooling), 0.6))
        for count in chance.integers(1, 5, 30):
            photos = task.floored(task.link(chance.normal(0, 1.5, (count, width))))
            found, pooled = followed(recipe, photos), pooling.pool(task, photos, [0] * count)
            for name, wanted in task.outputs(pooled).items():
                np.testing.assert_allclose(found[name], wanted[0], rtol=1e-6, atol=2e-3)
            if task.has_confidence:
                assert found["unsure"] == (task.confidence(pooled, task.decide(pooled))[0] < 0.6)
