"""Labels that are measurements, in each kind of source."""

import io

import pytest
from helpers import convert, jpeg, labels_of, write_tfrecord, write_tree
from PIL import Image, ImageDraw

from dogs_cats import UserError

PRICES = [-1, 2, 250000.5, *(n + 0.25 for n in range(3, 20))]
AGES = [-1, 200000, *range(20, 56, 2)]


def table(folder, key, values):
    rows = "".join(f"{n}.jpg,{value},seen {n}\n" for n, value in enumerate(values))
    files = {f"{n}.jpg": jpeg(n) for n in range(len(values))}
    write_tree(folder, files | {"train.csv": f"file,{key},remark\n{rows}"})


def parquet(folder, key, values, split="train"):
    import pyarrow as pa
    import pyarrow.parquet as pq

    numbers = range(len(values)) if split == "train" else range(100, 100 + len(values))
    pictures = [{"bytes": jpeg(n), "path": f"p{n}.jpg"} for n in numbers]
    columns = {"image": pictures, "id": list(numbers), key: values}
    pq.write_table(pa.table(columns), folder / f"{split}.parquet")


def tfrecord(folder, key, values, split="train"):
    kind, first = type(sum(values)), 0 if split == "train" else 100
    examples = [
        {"image": jpeg(n), "width": n, "image_name": f"p{n}".encode(), key: kind(value)}
        for n, value in enumerate(values, first)
    ]
    write_tfrecord(folder / f"{split}.tfrecord", examples)


PARQUET = pytest.param(parquet, marks=pytest.mark.long)


def values_of(records):
    return sorted(map(float, labels_of(records, "train", "validation").values()))


@pytest.mark.parametrize("write", [table, PARQUET, tfrecord])
@pytest.mark.parametrize(("key", "values"), [("price", PRICES), ("age", AGES)])
def test_the_one_column_of_numbers_is_read(write, key, values, tmp_path):
    write(tmp_path, key, values)
    assert values_of(convert(tmp_path, target="number")) == sorted(values)


@pytest.mark.parametrize("write", [table, PARQUET, tfrecord])
def test_fractions_are_converted_without_a_warning_for_each(write, tmp_path):
    write(tmp_path, "label", PRICES)
    records = convert(tmp_path)
    assert values_of(records) == sorted(PRICES)
    assert not [note for note in records.manifest.warnings if "class" in note]


@pytest.mark.parametrize("write", [PARQUET, tfrecord])
@pytest.mark.parametrize(("tested", "labelled"), [([-1, -1, -1], 0), ([-1, 5, 7], 3)])
def test_minus_one_is_no_label_only_if_all_test_images_have_it(write, tested, labelled, tmp_path):
    write(tmp_path, "age", AGES)
    write(tmp_path, "age", tested, "test")
    assert convert(tmp_path, target="number").splits["test"].labelled.sum() == labelled


def test_of_several_columns_of_numbers_one_must_be_named(tmp_path):
    table(tmp_path, "age,price", [f"{age},{age / 8}" for age in AGES])
    with pytest.raises(UserError, match="age or price"):
        convert(tmp_path, target="number")
    assert values_of(convert(tmp_path, target="number", label_column="age")) == sorted(AGES)


ROOMS = [f"{age},{n % 3}" for n, age in enumerate(AGES)]


@pytest.mark.parametrize("target", ["class", "number"])
@pytest.mark.parametrize("rival", ["rooms", "category"])
def test_the_column_that_the_sample_submission_has_is_the_label(rival, target, tmp_path):
    table(tmp_path, f"price,{rival}", ROOMS)
    write_tree(tmp_path, {"test/99.jpg": jpeg(99), "sample_submission.csv": "id,Price\n99,0"})
    assert values_of(convert(tmp_path, target=target)) == sorted(AGES)


def test_whole_numbers_that_never_recur_rival_a_column_of_classes(tmp_path):
    table(tmp_path, "price,rooms", ROOMS)
    with pytest.raises(UserError, match=r"price or rooms.*label_column.*data\.target=number"):
        convert(tmp_path)
    table(tmp_path, "row,owner_id,rooms", [f"{n},{cells}" for n, cells in enumerate(ROOMS)])
    assert convert(tmp_path).classes == ("0", "1", "2")


def test_a_titled_column_of_words_is_no_candidate_for_a_number(tmp_path):
    table(tmp_path, "age,species", [f"{age},{'ab'[n % 2]}" for n, age in enumerate(AGES)])
    assert values_of(convert(tmp_path, target="number")) == sorted(AGES)


def test_decimal_commas_are_read_and_inspect_gives_the_range(tmp_path, command):
    table(tmp_path, "price", ["1", "5", '"1,5"', '"3,10"', '"2,125"', "7"])
    assert values_of(convert(tmp_path, target="number")) == [1, 1.5, 2.125, 3.1, 5, 7]
    shown = command("inspect", tmp_path, "metric=mae").out
    assert "6 numbers, from 1 to 7" in shown and "Classes" not in shown and "2.125" not in shown


def column(folder, cells, separator=";"):
    rows = "".join(f'{n}.jpg{separator}"{cell}"\n' for n, cell in enumerate(cells))
    files = {f"{n}.jpg": jpeg(n) for n in range(len(cells))}
    return write_tree(folder, files | {"train.csv": f"file{separator}label\n{rows}"})


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (["950", "1.250", "2.307,5"], ";", [950, 1250, 2307.5]),
        (["950", "1.250", "1.000.000"], ";", [950, 1250, 1e6]),
        (["950.0", "1.250", "7"], ";", [1.25, 7, 950]),
        (["950", "1,250", "2,307.5"], ",", [950, 1250, 2307.5]),
        (["950", "1 250", "1\u00a0300,5"], ";", [950, 1250, 1300.5]),
        (["0.125", "1.250", "3"], ";", [0.125, 1.25, 3]),
        (["1.125", "1.250", "3.000"], ",", [1.125, 1.25, 3]),
    ],
)
def test_numbers_are_read_as_their_column_is_written(cells, separator, values, alone, tmp_path):
    source = column(tmp_path, cells, separator)
    records = convert(source / "train.csv" if alone else source, target="number")
    assert values_of(records) == values and records.manifest.classes == []


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["950", "1.250", "7"], ";"),
        (["950", "1.250", "7"], ","),
        (["9.500", "1.250", "7.000"], ";"),
    ],
)
def test_a_mark_that_can_be_read_two_ways_is_asked_about(cells, separator, tmp_path, command):
    result = command("inspect", column(tmp_path, cells, separator), "data.target=number")
    assert result.status == 2 and "data.decimal_mark=comma for 1250" in result.err
    assert 1250 in values_of(convert(tmp_path, target="number", decimal_mark="comma"))
    assert 1.25 in values_of(convert(tmp_path, target="number", decimal_mark="point"))


@pytest.mark.parametrize(
    ("cells", "fault"), [(["$1,01", "$9"], "are not numbers"), (["3,1", "1.5"], "one way")]
)
def test_inspect_refuses_numbers_that_train_would(cells, fault, tmp_path, command):
    result = command("inspect", column(tmp_path, cells * 3), "data.target=number")
    assert result.status == 2 and fault in result.err


def test_corrections_are_read_as_the_source_is(tmp_path):
    source = column(tmp_path / "in", ["950", "1.250", "2.307,5", "9"])
    write_tree(tmp_path, {"fix.csv": "file;label\n0.jpg;1.950\n3.jpg;0\n"})
    fixed = convert(source, target="number", corrections=str(tmp_path / "fix.csv"))
    assert values_of(fixed) == [0, 1250, 1950, 2307.5]


def test_a_number_can_be_left_out_by_name(tmp_path):
    source = column(tmp_path, ["999", "1,5", "?", "2"])
    assert values_of(convert(source, target="number", rename={"999": None, "?": None})) == [1.5, 2]


def test_validation_numbers_need_not_recur_in_training(tmp_path):
    files = {f"{'val' if n > 7 else 'train'}/{n}.5_x.jpg": jpeg(n) for n in range(12)}
    layout = {"files": "{split}/*", "label_pattern": "^(.+)_"}
    found = convert(write_tree(tmp_path, files), target="number", layout=layout)
    assert sorted(found.splits["validation"].labels) == [8.5, 9.5, 10.5, 11.5]


def test_one_age_for_each_patient_is_no_class(tmp_path):
    table(tmp_path, "age,patient_id", [f"{20 + n // 3},{n // 3}" for n in range(60)])
    found = convert(tmp_path, target="number", label_column="age")
    assert len(found.manifest.groups) == 20 and not found.manifest.warnings


def test_numbers_on_photos_that_all_look_alike_are_held_out(tmp_path):
    table(tmp_path, "label", [n + 0.5 for n in range(40)])
    for n in range(40):
        gauge = Image.open(io.BytesIO(jpeg(0))).resize((200, 200))
        ImageDraw.Draw(gauge).line((100, 100, 100 + n, 60), "red", 2)
        gauge.save(tmp_path / f"{n}.jpg")
    assert len(convert(tmp_path, target="number").splits["validation"]) >= 3


def test_train_asks_what_whole_numbers_are_if_they_seldom_recur(tmp_path, command):
    table(tmp_path / "in", "label", range(0, 300, 10))
    result = command("train", tmp_path / "in", "--config", "demo", f"model_dir={tmp_path / 'run'}")
    assert result.status == 2 and "seldom recur" in result.err


def test_a_lone_height_may_be_the_measurement(tmp_path):
    table(tmp_path, "height,weight", [f"{150 + n},{60 + 2 * n}" for n in range(20)])
    with pytest.raises(UserError, match="height"):
        convert(tmp_path, target="number")
