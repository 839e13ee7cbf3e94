import json

import pytest
import tensorflow as tf
from helpers import convert, jpeg, write_tree

from dogs_cats import UserError
from dogs_cats.data import records

SETS = [("rust",), ("scab",), ("rust", "scab"), (), ("mite", "rust"), ("mite",)] * 3
IMAGES = {f"images/p{n}.jpg": jpeg(n) for n in range(len(SETS))}
NAMES = ("mite", "rust", "scab")


def table(heading, cell, sets=SETS):
    return "\n".join([f"file,{heading}", *(f"p{n}.jpg,{cell(own)}" for n, own in enumerate(sets))])


def flags(yes="1", no="0"):
    return lambda own: ",".join(yes if name in own else no for name in NAMES)


def sets_of(found):
    return {
        name: found.task.names(label)
        for split in found.splits.values()
        for name, label, known in zip(split.names, split.labels, split.labelled, strict=True)
        if known
    }


def read(tmp_path, text, name="labels.csv", **settings):
    return convert(str(write_tree(tmp_path, IMAGES | {name: text})), **settings)


WANTED = {f"p{n}.jpg": own for n, own in enumerate(SETS)}
LINES = "\n".join(json.dumps({"file": file, "label": own}) for file, own in WANTED.items())
FORMS = {
    "0 and 1": (table(",".join(NAMES), flags()), {}),
    "crosses": (table(",".join(NAMES), flags("x", "")), {}),
    "named columns": (
        table("mite,rust,scab,grade", lambda own: f"{flags()(own)},{len(own)}"),
        {"label_column": NAMES},
    ),
    "bars": (table("label", "|".join), {}),
    "semicolons": (table("label", lambda own: f'"{"; ".join(own)}"'), {}),
    "lists": (table("label", lambda own: f'"{list(own)}"'), {}),
    "ticks": (table(",".join(NAMES), flags("✓", "")), {}),
    "lines": (table("label", lambda own: '"' + "\n".join(own) + '"'), {}),
    "spaces": (table("label", " ".join), {"label_separator": "space"}),
    "numbers": (
        table("target", lambda own: "|".join(str(NAMES.index(name)) for name in own)),
        {"classes": NAMES},
    ),
    "a row for each": (
        "file,label\n" + "".join(f"{f},{n}\n" for f, own in WANTED.items() for n in own or [""]),
        {"label_separator": "|"},
    ),
    "JSON": (LINES, {"name": "labels.jsonl"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_way_to_write_several_labels_reads_the_same(form, tmp_path):
    found = read(tmp_path, FORMS[form][0], **FORMS[form][1])
    assert sets_of(found) == WANTED
    assert "6 have more than one, 9 have one, and 3 have none" in " ".join(found.manifest.reading)


@pytest.mark.parametrize(
    ("heading", "cell", "settings"),
    [
        (",".join(NAMES), flags(), {"label_column": NAMES}),
        ("label", "|".join, {"label_separator": "|"}),
    ],
)
def test_exactly_one_label_in_every_row_stays_an_ordinary_task(heading, cell, settings, tmp_path):
    found = read(tmp_path, table(heading, cell, [(name,) for name in NAMES] * 6), **settings)
    assert not found.task.multi_label and found.manifest.label_sets is None


def test_a_cell_that_could_be_one_label_or_two_is_asked_about(tmp_path):
    text = table("label", str, ["red", "fox", "red fox"] * 6)
    with pytest.raises(UserError, match="`red fox` could be one label or 2"):
        read(tmp_path, text)
    assert read(tmp_path, text, label_separator="none").classes == ("fox", "red", "red fox")
    assert read(tmp_path, text, label_separator="space").classes == ("fox", "red")
    plain = table("label", str, ["red panda", "fox", "red fox"] * 6)
    assert read(tmp_path, plain).classes == ("fox", "red fox", "red panda")


BARS, FLAGS = FORMS["bars"][0], FORMS["0 and 1"][0]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (table("label", ",".join), "line 4: the label scab stands in a column with no heading"),
        (table("label", "/".join), "label_separator='/'"),
        (table("label", " + ".join), r"label_separator='\+'"),
        (BARS.replace("p2.jpg,rust|scab", 'p2.jpg,"rust, scab"'), "Use one separator"),
        (FLAGS.replace("mite,rust", "rust,rust"), "two columns headed rust"),
        (FLAGS.replace("p2.jpg,0", "p2.jpg,?"), r"\(rust, scab\) or mite"),
    ],
    ids=["unquoted", "slash", "plus", "mixed", "heading twice", "odd cell"],
)
def test_a_table_that_would_lose_or_invent_a_label_is_refused(text, error, tmp_path):
    with pytest.raises(UserError, match=error):
        read(tmp_path, text)


def test_what_is_not_known_never_means_no_in_silence(tmp_path):
    found = read(tmp_path / "a", BARS.replace("p0.jpg,rust", "p0.jpg,N/A"))
    assert sets_of(found).keys() == WANTED.keys() - {"p0.jpg"}
    with pytest.raises(UserError, match=r"line 2: scab is empty.*Write 0"):
        read(tmp_path / "b", FLAGS.replace("p0.jpg,0,1,0", "p0.jpg,0,1,"))


def test_a_row_left_blank_among_zeros_is_unlabelled(tmp_path):
    text = table(",".join(NAMES), flags()).replace("p3.jpg,0,0,0", "p3.jpg,,,")
    assert sets_of(read(tmp_path, text)).keys() == WANTED.keys() - {"p3.jpg"}


def test_corrections_and_our_own_records_keep_the_sets(tmp_path):
    found = read(tmp_path / "in", FORMS["bars"][0])
    write_tree(tmp_path, {"fix.csv": "file,label\np0.jpg,mite|scab\np1.jpg,(none)\n"})
    again = convert(str(found.folder), corrections=str(tmp_path / "fix.csv"))
    assert sets_of(again) == WANTED | {"p0.jpg": ("mite", "scab"), "p1.jpg": ()}
    (again.folder / "index.safetensors").unlink()
    assert sets_of(records.open_records(again.folder)) == sets_of(again)


def test_tensorflow_reads_the_labels_as_lists(tmp_path):
    found = read(tmp_path, FORMS["bars"][0], validation_fraction=0)
    kinds = {"filename": tf.string, "class/text": tf.string, "class/label": tf.int64}
    lists = {f"image/{key}": tf.io.VarLenFeature(kind) for key, kind in kinds.items()}
    for record in tf.data.TFRecordDataset(list(found.splits["train"].files)):
        example = tf.io.parse_single_example(record, lists)
        (file,), names, numbers = (example[key].values.numpy().tolist() for key in lists)
        assert tuple(map(bytes.decode, names)) == WANTED[file.decode()]
        assert numbers == list(map(NAMES.index, WANTED[file.decode()]))


@pytest.mark.parametrize("settings", [{}, {"fold": 0, "folds": 3}, {"fold": 2, "folds": 3}])
def test_a_rare_label_is_on_both_sides_of_a_split(settings, tmp_path):
    sets = [("a", "rare") if n < 3 else ("a", "b") if n % 2 else ("b",) for n in range(60)]
    files = {f"p{n}.jpg": jpeg(n) for n in range(60)} | {"t.csv": table("label", "|".join, sets)}
    found = convert(str(write_tree(tmp_path, files)), **settings)
    assert [found.splits[name].labels[:, 2].sum() for name in ("train", "validation")] == [2, 1]


@pytest.mark.long
def test_parquet_cells_may_be_lists(tmp_path):
    import pyarrow as arrow
    from pyarrow import parquet

    images = [{"bytes": jpeg(n), "path": f"p{n}.jpg"} for n in range(len(SETS))]
    parquet.write_table(
        arrow.table({"image": images, "labels": list(map(list, SETS))}), tmp_path / "train.parquet"
    )
    assert sets_of(convert(str(tmp_path))) == WANTED
