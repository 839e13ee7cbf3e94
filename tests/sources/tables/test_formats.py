import io
import json
import os
import sys

import openpyxl
import pytest
from helpers import convert, jpeg, labels_of, write_tree, zipped

from dogs_cats import UserError
from dogs_cats.sources.files.archives import Member
from dogs_cats.sources.tables import sheets, table
from dogs_cats.sources.tables.image_index import ImageIndex


def wanted_labels(*classes):
    return {f"p{n}.jpg": classes[n % len(classes)] for n in range(6)}


def with_table(folder, name, content):
    return write_tree(folder, {f"img/p{n}.jpg": jpeg(n) for n in range(6)} | {name: content})


def csv_text(labels):
    return "file;label\r\n" + "".join(f"{file};{label}\r\n" for file, label in labels.items())


@pytest.mark.parametrize("slip", ["GOOD", "good.", "\uff47ood", " good"])
def test_a_slip_in_typing_a_label_makes_no_class(slip, tmp_path):
    wanted = wanted_labels("good", "good", "bad")
    found = convert(with_table(tmp_path, "t.csv", csv_text(wanted | {"p0.jpg": slip})))
    assert labels_of(found) == wanted


def test_classes_that_differ_in_a_sign_stay_apart(tmp_path):
    for n, pair in enumerate([("B", "B-"), ("15", "1-5")]):
        wanted = wanted_labels(pair[0]) | {"p0.jpg": pair[1]}
        assert (
            labels_of(convert(with_table(tmp_path / str(n), "t.csv", csv_text(wanted)))) == wanted
        )


def workbook(**sheets_by_title):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets_by_title.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def test_a_workbook_reads_past_notes_titles_and_numbers_stored_as_floats(tmp_path):
    rows = [[None, f"p{n}.jpg", float(n % 2), "ok"] for n in range(6)]
    table = [["My photos"], [], [None, "File Name", "Label ", "Remarks"], *rows, [None, "Total", 3]]
    content = workbook(Notes=[["Exported in May"]], Labels=table)
    found = convert(with_table(tmp_path, "t.xlsx", content))
    assert labels_of(found) == wanted_labels("0", "1")
    assert found.manifest.skipped[0]["reason"].startswith("t.xlsx, sheet Labels, line 10")


def test_a_workbooks_sheets_may_be_the_splits(tmp_path):
    rows = [["file", "label"], *wanted_labels("a", "b").items()]
    found = convert(
        with_table(tmp_path, "t.xlsx", workbook(Train=rows[:5], Test=[rows[0], *rows[5:]]))
    )
    assert labels_of(found, "test") == {"p4.jpg": "a", "p5.jpg": "b"}


@pytest.mark.parametrize(
    "content",
    [
        wanted_labels("a", "b"),
        [{"image": file, "class": label} for file, label in wanted_labels("a", "b").items()],
        {"a": ["p0", "p2", "p4"], "b": ["p1", "p3", "p5"]},
    ],
)
def test_json_gives_labels(content, tmp_path):
    found = convert(with_table(tmp_path, "t.json", json.dumps(content)))
    assert labels_of(found) == wanted_labels("a", "b")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("names.txt", "sea lion\nant\n"),
        ("names.txt", "2: ant\n1: sea lion\n"),
        ("names.csv", "name,id\nant,2\nsea lion,1\n"),
        ("names.json", '{"1": "sea lion", "2": "ant"}'),
    ],
)
def test_a_file_of_class_names_names_a_csv_files_numbers_when_it_is_stated(name, content, tmp_path):
    write_tree(with_table(tmp_path, "t.csv", csv_text(wanted_labels(1, 2))), {name: content})
    plain = convert(tmp_path)
    assert plain.classes == ("1", "2")
    assert f"class_names: {name}" in plain.manifest.warnings[0]
    named = convert(
        tmp_path, layout={"table": "t.csv", "label_column": "label", "class_names": name}
    )
    assert labels_of(named) == wanted_labels("sea lion", "ant")
    assert named.label_numbers == {"sea lion": 1, "ant": 2}


@pytest.mark.parametrize("name", ["labels.csv", "labels.txt", "labels.jsonl", "labels.xlsx"])
def test_a_table_over_the_limit_is_refused_unread(name, tmp_path, monkeypatch):
    os.truncate(with_table(tmp_path, name, "") / name, 300 * 10**6)
    monkeypatch.setattr(sheets.decoding, "text", pytest.fail)
    with pytest.raises(UserError, match=f"{name} holds 286 MiB, over the limit"):
        convert(tmp_path)


def test_a_workbook_counts_by_its_inflated_size(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_BYTES", 10_000)
    with pytest.raises(UserError, match=r"t\.xlsx holds.*over the limit"):
        convert(with_table(tmp_path, "t.xlsx", zipped({"sheet.xml": bytes(20_000)})))


def write_parquet(path, rows, names=None):
    import pyarrow
    from pyarrow import parquet

    features = {"label": {"names": names, "_type": "ClassLabel"}} if names else {}
    description = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pyarrow.Table.from_pylist(rows).replace_schema_metadata(description), path)


@pytest.mark.long
def test_parquet_files_hold_images_labels_names_splits_and_groups(tmp_path):
    rows = [
        {"image": {"bytes": jpeg(n), "path": f"p{n}.jpg"}, "label": n % 2, "plant": n // 2}
        for n in range(6)
    ]
    tests = [{"image": {"bytes": jpeg(n), "path": f"{n}.jpg"}, "label": -1} for n in (7, 8)]
    write_parquet(tmp_path / "data/train-00000-of-00001.parquet", rows, ["rose", "daisy"])
    write_parquet(tmp_path / "data/test-00000-of-00001.parquet", tests, ["rose", "daisy"])
    found = convert(tmp_path, group_column="plant")
    assert labels_of(found) == wanted_labels("rose", "daisy")
    assert found.images({"p3.jpg"}) == {"p3.jpg": jpeg(3)}
    assert list(labels_of(found, "test").values()) == [None, None]
    assert found.manifest.groups == [[f"p{n}.jpg", f"p{n + 1}.jpg"] for n in (0, 2, 4)]
    write_parquet(tmp_path / "data/val-00001-of-00002.parquet", rows)
    with pytest.raises(UserError, match=r"Missing 1 of 2 shards: .*val-00000"):
        convert(tmp_path)


@pytest.mark.long
def test_parquet_without_its_extra_names_it_and_works_once_it_is_there(tmp_path, monkeypatch):
    rows = [{"file_name": file, "label": label} for file, label in wanted_labels("a", "b").items()]
    write_parquet(with_table(tmp_path, "README", "") / "metadata.parquet", rows)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pyarrow", None)
        with pytest.raises(UserError, match=r"metadata.parquet needs.*pip install '.\[parquet\]'"):
            convert(tmp_path)
    assert labels_of(convert(tmp_path)) == wanted_labels("a", "b")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.xlsx", workbook(one=[["file", "a", "b", "c"], ["p0.jpg", 1.234, 950, "1.234"]])),
        ("t.jsonl", b'{"file": "p0.jpg", "a": 1.234, "b": 950.0, "c": "1.234"}'),
    ],
    ids=["workbook", "json lines"],
)
def test_a_cell_that_the_file_stores_as_a_number_is_told_from_text(name, content):
    (sheet,) = sheets.read(Member(name, len(content), lambda: io.BytesIO(content)), None)
    (row,) = table.of_sheet(sheet, ImageIndex({"p0.jpg": "p0.jpg"})).rows
    assert row.cells[1:] == ("1.234", "950", "1.234")
    assert [isinstance(cell, sheets.StoredNumber) for cell in row.cells[1:]] == [True, True, False]
