from types import SimpleNamespace

import numpy as np
import pytest
from helpers import (
    HEAD,
    cartoon,
    class_files,
    convert,
    encoded,
    jpeg,
    kaggle_files,
    rows,
    stripes,
    write_tfrecord,
    write_tree,
)

from dogs_cats import UserError, load_config, tasks
from dogs_cats.config import Submission
from dogs_cats.convert.store import for_target
from dogs_cats.inference import submission
from dogs_cats.kaggle import forms


@pytest.fixture
def submit(tmp_path):
    """Writes the submission of a model that gives these probabilities to the test image -x."""

    def run(labels, template, probabilities, classes=None, overrides=(), **settings):
        files = {f"train/{n}.jpg": jpeg(n) for n in range(6)} | {"test/-x.jpg": jpeg(9)}
        files["train.csv"] = "id,label\n" + "".join(
            f"{n},{labels[n % len(labels)]}\n" for n in range(6)
        )
        files |= {"sample_submission.csv": template} if template else {}
        records = convert(write_tree(tmp_path / "in", files), classes=classes)
        config = load_config("demo", overrides)
        records = for_target(records, config.data)
        records = records.with_task(tasks.as_judged(records.task, config))
        facts = SimpleNamespace(label_numbers=records.label_numbers)
        model = SimpleNamespace(task=records.task, main=facts)
        predicted = np.array([[probabilities[name] for name in records.classes]])
        forms.check(records)
        submission.write(tmp_path / "s.csv", records, predicted, model, Submission(**settings))
        return (tmp_path / "s.csv").read_text()

    return run


PETS, SICK = {"cat": 0.2, "dog": 0.8}, {"healthy": 0.1, "cancer": 0.9}
TREES, NUMBERS = {"ash": 0.1, "red fir": 0.7, "yew": 0.2}, {"1": 0.1, "2": 0.2, "3": 0.7}


@pytest.mark.parametrize(
    ("labels", "template", "probabilities", "classes", "wanted"),
    [
        (["cat", "dog"], "id,dog,cat\n-x,0.5,0.5\n", PETS, None, "-x,0.8,0.2"),
        (["cat", "dog"], "Cat,Dog,file\n0.5,0.5,-x.jpg\n", PETS, None, "0.2,0.8,-x.jpg"),
        (["cat", "dog"], "id,cat\ntest/-x.jpg,0.5\n", PETS, None, "test/-x.jpg,0.2"),
        (["cat", "dog"], "id,is_cat\n-x,0.5\n", PETS, None, "-x,0.2"),
        (["cat", "dog"], "id,NotDog\n-x,0.5\n", PETS, None, "-x,0.2"),
        (["cat", "dog"], "id,dog_or_cat\n-x,0.5\n", PETS, None, "-x,0.8"),
        (list(SICK), "id,HasCancer\n-x,0\n", SICK, ["cancer", "healthy"], "-x,0.9"),
        (list(SICK), "id,cancer_free\n-x,0\n", SICK, ["cancer", "healthy"], "-x,0.1"),
        (list(SICK), "id,Cancer_probability\n-x,0\n", SICK, None, "-x,0.9"),
        (
            ["ill", "not ill"],
            "id,p_not_ill\n-x,0.5\n",
            {"ill": 0.3, "not ill": 0.7},
            None,
            "-x,0.7",
        ),
        (["1", "-1"], "id,label\n-x,0.5\n", {"1": 0.9, "-1": 0.1}, None, "-x,0.9"),
        (["Cats", "Dogs"], "id,label\n-x,Cats\n", PETS, None, "-x,Dogs"),
        ("01", "id,label\n-x,0\n", SICK, ["healthy", "cancer"], "-x,0.9"),
        ("01", "id,label\n-x,0.5\n", SICK, ["cancer", "healthy"], "-x,0.1"),
        ("01", "id,label\n-x,0.5\n", PETS, ["dog", "cat"], "-x,0.2"),
        (list(SICK), "id,target\n-x,0.5\n", SICK, ["healthy", "cancer"], "-x,0.9"),
        (list(TREES), "id,label\n-x,0\n", TREES, ["yew", "ash", "red fir"], "-x,2"),
        ("01", None, SICK, ["healthy", "cancer"], "-x,0.9"),
        ("12", "id,label\n-x,1\n", SICK, ["healthy", "cancer"], "-x,2"),
        (list(TREES), "file,species\n-x.jpg,yew\n", TREES, None, "-x.jpg,red fir"),
        (list(TREES), "id,yew,ash,Red_Fir\n-x,1,0,0\n", TREES, None, "-x,0.2,0.1,0.7"),
        ("123", "image_id,label\n-x.jpg,1\n", NUMBERS, None, "-x.jpg,3"),
        ("012", "image_id,label\n-x,2\n", TREES, ["red fir", "yew", "ash"], "-x,0"),
        (
            "012",
            "id,c0,c1,c2\n-x,0.3,0.3,0.3\n",
            TREES,
            ["red fir", "yew", "ash"],
            "-x,0.7,0.2,0.1",
        ),
    ],
)
def test_the_submission_follows_the_template(
    labels, template, probabilities, classes, wanted, submit
):
    heading = (template or "id,label").splitlines()[0]
    assert submit(labels, template, probabilities, classes) == f"{heading}\n{wanted}\n"


RANKED = {"ash": 0.1, "red fir": 0.4, "yew": 0.2, "oak": 0.25, "elm": 0.03, "box": 0.02}
GRADES = {"0": 0.45, "1": 0.15, "2": 0.4}


@pytest.mark.parametrize(
    ("settings", "cell", "predicted", "wanted"),
    [
        ([], "box ash x y z", RANKED, "red_fir oak yew ash elm"),
        (["metric=map@5"], "ash yew oak", RANKED, "red_fir oak yew"),
        (["metric=map@2"], "red fir", RANKED, "red_fir oak"),
        ([], "red fir", RANKED, "red fir"),
        ([], "not sure", RANKED, "red fir"),
        ([], "1 1", NUMBERS, "3 2"),
        (["metric=kappa"], "0", GRADES, "1"),
        ([], "0", GRADES, "0"),
        (["data.target=grade"], "0.5", GRADES, "0.95"),
        ([], "1.5", NUMBERS, "2.6"),
        (["metric=accuracy"], "0", {"0": 0.3, "1": 0.7}, "1"),
        (["metric=f1"], "1", PETS, "1"),
        (["metric=accuracy"], "0.5", PETS, "0.8"),
        (["metric=auc"], "0", PETS, "0.8"),
        (["data.positive_class=cancer"], "0", SICK, "0.9"),
    ],
)
def test_the_sample_and_the_metric_decide_a_cell(settings, cell, predicted, wanted, submit):
    written = submit(list(predicted), f"id,label\n-x,{cell}\n", predicted, overrides=settings)
    assert written == f"id,label\n-x,{wanted}\n"


@pytest.mark.parametrize("template", ["id,label\n-x,0\n", None])
def test_a_number_is_written_unclipped(template, submit):
    written = submit(
        (-1, 5, 9), template, {"value": -1234567.25}, overrides=["metric=rmse"], clip=0.1
    )
    assert written == "id,label\n-x,-1234567.25\n"


def test_ids_with_spaces_between_them_need_only_the_metric(train, tmp_path):
    def ids(seed):
        return " ".join(str(10 * n) for n in np.flatnonzero(stripes(seed)[1]))

    seeds = [n for n in range(200) if ids(n)]
    learned, tested = seeds[:-20], seeds[-20:]
    files = {
        f"{'test' if n in tested else 'train'}/p{n}.jpg": encoded(stripes(n)[0]) for n in seeds
    }
    files["train.csv"] = "Id,Target\n" + "".join(f"p{n},{ids(n)}\n" for n in learned)
    files["sample_submission.csv"] = "Id,Predicted\n" + "".join(f"p{n},0\n" for n in tested)
    result = train(f"data.source={write_tree(tmp_path / 'in', files)}", HEAD, "metric=f1")
    assert result.status == 0, result.err
    written = rows(tmp_path / "run" / "submission.csv")[1:]
    assert (
        np.mean([set(cell.split(" ")) == set(ids(int(key[1:])).split()) for key, cell in written])
        > 0.8
    )


def test_hard_labels_and_clipping(submit):
    arguments = ("01", "id,label\n-x,0\n", SICK, ["healthy", "cancer"])
    assert submit(*arguments, hard_labels=True).endswith("-x,1\n")
    assert submit(*arguments, clip=0.25).endswith("-x,0.75\n")
    assert submit(list(PETS), "id,dog,cat\n-x,0,0\n", PETS, clip=0.3).endswith("-x,0.7,0.3\n")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("id,ash,oak,yew\n-x,0,0,1\n", "has the columns ash, oak, yew"),
        ("id,label\n-x,oak\n", "has answers such as oak"),
        ("id,label\n-x,0.5\n", "asks for one fraction"),
        ("id,label\n-x,1 0.5\n", "has scores inside its lists"),
    ],
)
def test_a_template_that_the_classes_cannot_fill_is_refused(template, message, submit):
    with pytest.raises(UserError, match=f"sample_submission.csv {message}"):
        submit("123", template, NUMBERS)


@pytest.mark.parametrize(
    ("labels", "template", "message"),
    [
        (list(SICK), "id,target\n-x,0.5\n", "data.positive_class=cancer or"),
        (list(SICK), "id,cancer_free\n-x,0.5\n", "to `dogs-cats train`, with --restart if"),
        (list(SICK), "id,p_cancer_negative\n-x,0.5\n", "does not say which class"),
        (list(SICK), "id,not_cancer\n-x,0.5\n", "does not say which class"),
        (["dog", "wolf"], "id,label\n-x,0\n", "data.positive_class=wolf"),
        (list(TREES), "id,label\n-x,0\n", r"data.classes=\[ash,red fir,yew\]"),
        (["a|b", "b", "a"], "id,label\n-x,0 1\n", r"data.classes=\[a,b\]"),
        (list(SICK), "id,label\n-x,yes\n", "has answers such as yes"),
    ],
)
def test_a_template_that_leaves_open_which_class_it_means_is_refused(
    labels, template, message, submit
):
    with pytest.raises(UserError, match=message):
        submit(labels, template, SICK | TREES | {"a": 0.9, "b": 0.1, "dog": 0.5, "wolf": 0.5})


def test_a_run_remembers_which_class_is_label_1(train, trained, command, tmp_path):
    files = {f"train/{n}.jpg": encoded(cartoon(n % 2, n)) for n in range(40)}
    files |= {f"test/{n}.jpg": encoded(cartoon(n % 2, n)) for n in range(100, 110)}
    files["train.csv"] = "id,label\n" + "".join(f"{n},{n % 2}\n" for n in range(40))
    source, run = write_tree(tmp_path / "in", files), tmp_path / "run"
    settings = (
        "data.classes=[healthy,cancer]",
        f"model.weights={trained}",
        "phases.0.image_size=32",
    )
    assert train(f"data.source={source}", HEAD, *settings).status == 0
    command("submit", run, "--source", source / "test", "--out", tmp_path / "again.csv")
    for path in (run / "submission.csv", tmp_path / "again.csv"):
        assert np.mean([round(float(p)) == int(key) % 2 for key, p in rows(path)[1:]]) > 0.7


WILD, DIGITS = {"dog": 0.3, "wolf": 0.7}, {"0": 0.3, "1": 0.7}


@pytest.mark.parametrize("template", [None, "id,label\n-x,0.5\n"])
@pytest.mark.parametrize(
    ("predicted", "classes", "stated"),
    [
        (WILD, None, "wolf"),
        (WILD, None, "dog"),
        (WILD, ["wolf", "dog"], "wolf"),
        (PETS, None, "cat"),
        (DIGITS, None, "0"),
    ],
)
def test_a_stated_class_is_the_one_submitted(predicted, classes, stated, template, submit):
    stating = [f"data.positive_class={stated}"]
    written = submit(list(predicted), template, predicted, classes, stating)
    assert written == f"id,label\n-x,{predicted[stated]}\n"


@pytest.mark.parametrize(
    ("predicted", "stated", "cell"), [(WILD, "wolf", 1), (WILD, "dog", 0), (DIGITS, "0", 1)]
)
def test_a_hard_label_is_1_for_the_stated_class_or_the_class_1(predicted, stated, cell, submit):
    stating = [f"data.positive_class={stated}"]
    written = submit(list(predicted), None, predicted, None, stating, hard_labels=True)
    assert written == f"id,label\n-x,{cell}\n"


def test_a_heading_that_contradicts_the_stated_class_is_refused(submit):
    with pytest.raises(UserError, match="`is_dog` is for the class dog, but"):
        submit(list(WILD), "id,is_dog\n-x,0.5\n", WILD, None, ["data.positive_class=wolf"])


@pytest.mark.parametrize(
    ("predicted", "wanted"),
    [(WILD, "id,dog\n-x,0.3\n"), (SICK, "id,healthy\n-x,0.1\n"), (PETS, "id,label\n-x,0.8\n")],
)
def test_where_nothing_says_which_class_is_meant_the_heading_does(predicted, wanted, submit):
    assert submit(list(predicted), None, predicted) == wanted


@pytest.mark.long
def test_a_blend_is_for_the_class_that_any_run_states(train, trained, command, tmp_path):
    source, run = write_tree(tmp_path / "in", kaggle_files()), tmp_path / "run"
    settings = (f"model.weights={trained}", "phases.0.image_size=32", "data.positive_class=cat")
    assert train(f"data.source={source}", HEAD, *settings).status == 0
    result = command("submit", trained, run, "--out", tmp_path / "s.csv")
    assert result.status == 0, result.err
    assert "is for the class cat" in result.err


@pytest.mark.parametrize("placeholder", [{}, {"label": 0}])
def test_test_records_without_ids_stop_before_training(placeholder, train, tmp_path):
    source = tmp_path / "in"
    write_tfrecord(source / "train.tfrec", ({"image": jpeg(n), "label": n % 2} for n in range(20)))
    write_tfrecord(source / "test.tfrec", ({"image": jpeg(-n)} | placeholder for n in range(1, 30)))
    result = train(f"data.source={source}", "data.classes=[cat,dog]")
    assert (result.status, "data.schema.name_key" in result.err) == (2, True), result.err
    assert not (tmp_path / "run").exists()


@pytest.mark.long
def test_parquet_rows_without_ids_stop_before_training(train, tmp_path):
    import pyarrow
    from pyarrow import parquet

    (source := tmp_path / "in").mkdir()
    labelled = {"image": [jpeg(n) for n in range(20)], "label": ["cat", "dog"] * 10}
    parquet.write_table(pyarrow.table(labelled), source / "train.parquet")
    parquet.write_table(pyarrow.table({"image": [jpeg(-1), jpeg(-2)]}), source / "test.parquet")
    result = train(f"data.source={source}")
    assert (result.status, "has no ids for them" in result.err) == (2, True), result.err


def test_a_sample_for_test_images_that_share_ids_stops_before_training(train, tmp_path):
    files = class_files("train/cat", "train/dog", "test/cat", "test/dog")
    files |= {"test/cat/7.jpg": jpeg(-1), "test/dog/7.jpg": jpeg(-2)}
    files["sample_submission.csv"] = "id,label\n7,0.5\n"
    result = train(f"data.source={write_tree(tmp_path / 'in', files)}")
    assert (result.status, "share their ids" in result.err) == (2, True), result.err
