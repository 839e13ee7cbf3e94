"""What was decided on the page outlasts changes to the photos, and a trip through a spreadsheet."""

import os
import random
from pathlib import Path

import openpyxl
import pytest
from helpers import class_files, convert, jpeg, labels_of, rows, write_tree

from dogs_cats import UserError
from dogs_cats.base import tables
from dogs_cats.sources.user_tables import Decision
from dogs_cats.web.label.book import Change

FILES = class_files("ant", "bee", "fly")
AS_FOLDERS = {name: name[:3] for name in FILES}


@pytest.fixture
def reopened(sitting, stack, tmp_path):
    write_tree(tmp_path / "photos", FILES)

    def book(*words):
        stack.close()
        return sitting("photos", *words).book

    return book


@pytest.fixture
def labels(reopened):
    """Those that a new sitting shows, which must be those that `train` uses."""

    def of_both(*words):
        book = reopened(*words)
        shown = {name: book.standing.labels[row] for name, row in book.rows.items()}
        trained = labels_of(convert("photos", corrections="labels.csv"))
        assert trained == {name: label for name, label in shown.items() if label}
        return trained

    return of_both


def decide(book, file, label=""):
    decision = Decision(label, "reviewed" if label else "dropped")
    book.change([Change(file, book.standing.decided.get(file), decision)])


def move(old, new):
    os.renames(f"photos/{old}", f"photos/{new}")


def add_photos():
    write_tree(Path("photos"), {f"{c}/new.jpg": jpeg(f"new {c}") for c in ("ant", "bee", "fly")})


@pytest.mark.long
@pytest.mark.parametrize(
    ("steps", "wanted"),
    [
        ("rename ant cow", "cow bee fly"),
        ("rename ant cow, rename cow elk", "elk bee fly"),
        ("rename ant tmp, rename bee ant, rename tmp bee", "bee ant fly"),
        ("rename ant cow, rename cow ant", "ant bee fly"),
        ("merge ant bee, rename bee cow", "cow cow fly"),
        ("merge ant bee, undo", "ant bee fly"),
        ("rename ant cow, merge cow bee, undo", "cow bee fly"),
        ("rename ant cow, add ant, rename ant elk", "cow bee fly"),
        ("merge ant", "- bee fly"),
        ("merge ant, undo", "ant bee fly"),
    ],
)
def test_a_changed_class_holds_for_photos_that_come_later(steps, wanted, reopened, labels):
    book = reopened()
    for action, *names in map(str.split, steps.split(", ")):
        if action == "merge":
            merged, undoing = names[0], book.merge_class(names[0], "".join(names[1:]))
        elif action == "undo":
            book.add_class(merged)
            book.change(undoing)
        else:
            {"rename": book.rename_class, "add": book.add_class}[action](*names)
    add_photos()
    found = labels()
    for file in ("0.jpg", "new.jpg"):
        assert [found.get(f"{c}/{file}", "-") for c in ("ant", "bee", "fly")] == wanted.split()


def test_an_old_name_means_the_new_class_unless_it_was_added_again(reopened, labels):
    reopened().rename_class("ant", "cow")
    with Path("labels.csv").open("a") as file:
        file.write("bee/0.jpg,ant\n")
    assert labels()["bee/0.jpg"] == "cow"
    book = reopened()
    decide(book, "bee/1.jpg", book.add_class("ant"))
    assert [labels()[f] for f in ("ant/0.jpg", "bee/0.jpg", "bee/1.jpg")] == ["cow", "cow", "ant"]


def test_decisions_follow_photos_that_move_or_swap_names(reopened, labels):
    book = reopened()
    decide(book, "ant/0.jpg", "bee")
    decide(book, "ant/1.jpg")
    decide(book, "ant/2.jpg", "fly")
    move("ant/0.jpg", "fly/moved.jpg")
    move("ant/1.jpg", "ant/t.jpg")
    move("ant/2.jpg", "ant/1.jpg")
    move("ant/t.jpg", "ant/2.jpg")
    write_tree(Path("photos"), {"ant/0.jpg": jpeg("another")})
    wanted = AS_FOLDERS | {"fly/moved.jpg": "bee", "ant/1.jpg": "fly"}
    del wanted["ant/2.jpg"]
    assert labels() == wanted


def test_a_row_waits_for_its_photo_and_does_not_pass_to_another(reopened, labels):
    decide(reopened(), "ant/0.jpg", "bee")
    write_tree(Path("photos"), {"ant/0.jpg": jpeg("another")})
    assert labels() == AS_FOLDERS
    notes = convert("photos", corrections="labels.csv").manifest.warnings
    assert "does not apply to ant/0.jpg" in " ".join(notes)
    decide(reopened(), "ant/0.jpg", "fly")
    write_tree(Path("photos"), {"ant/back.jpg": FILES["ant/0.jpg"]})
    assert labels() == AS_FOLDERS | {"ant/0.jpg": "fly", "ant/back.jpg": "bee"}


def test_photos_that_were_all_saved_again_stop(reopened):
    book = reopened()
    for name in FILES:
        decide(book, name, "bee")
    write_tree(Path("photos"), {name: FILES[name] + b"\0" for name in FILES})
    with pytest.raises(UserError, match="empty its `digest` column"):
        convert("photos", corrections="labels.csv")


def test_a_dropped_copy_is_told_from_the_photo_that_was_kept(reopened, labels):
    write_tree(Path("photos"), {"ant/copy.jpg": FILES["ant/0.jpg"]})
    decide(reopened(), "ant/copy.jpg")
    move("ant/copy.jpg", "bee/other.jpg")
    assert labels() == AS_FOLDERS
    move("ant/0.jpg", "fly/one.jpg")
    with pytest.raises(UserError, match="copies of one photo"):
        convert("photos", corrections="labels.csv")
    move("fly/one.jpg", "ant/0.jpg")
    Path("photos/bee/other.jpg").unlink()
    assert labels() == AS_FOLDERS


@pytest.mark.parametrize("path", ["labels.csv", "labels.xlsx"])
def test_the_file_as_a_source_follows_its_photos(path, sitting, tmp_path):
    write_tree(tmp_path / "photos", {f"{n}.jpg": jpeg(n) for n in range(8)})
    book, wanted = sitting("photos").book, {f"{n}.jpg": ("cat", "dog")[n % 2] for n in range(8)}
    for name in ("cat", "dog"):
        book.add_class(name)
    for name, label in wanted.items():
        decide(book, name, label)
    move("0.jpg", "moved.jpg")
    write_tree(Path("photos"), {"0.jpg": jpeg("another")})
    wanted["moved.jpg"] = wanted.pop("0.jpg")
    save_workbook("labels.xlsx", rows("labels.csv"))
    assert labels_of(convert(("photos", path))) == wanted
    tables.write_file(Path("sorted.csv"), sorted(rows("labels.csv")))
    with pytest.raises(UserError, match="rows above its heading"):
        convert(("photos", "sorted.csv"))


def test_a_sorted_file_with_empty_columns_means_the_same(reopened, labels):
    book = reopened()
    book.rename_class("fly", "cow")
    decide(book, "ant/0.jpg", book.add_class("elk"))
    decide(book, "bee/0.jpg")
    wanted, saved = labels(), [[*row, "", ""] for row in rows("labels.csv")]
    for order in (sorted(saved), saved[::-1], random.Random(0).sample(saved, len(saved))):
        tables.write_file(Path("labels.csv"), order)
        assert labels() == wanted


def save_workbook(path, table):
    book = openpyxl.Workbook()
    for row in table:
        book.active.append(row)
    book.save(path)


@pytest.mark.long
@pytest.mark.parametrize(
    ("path", "words"), [("labels.xlsx", ()), ("mine.xlsx", ("data.corrections=mine.xlsx",))]
)
def test_edits_in_a_workbook_and_later_ones_on_the_page_all_stand(path, words, reopened, labels):
    book = reopened()
    for n in range(4):
        decide(book, f"ant/{n}.jpg", "bee")
    table = rows("labels.csv")
    table[1][1], table[2][1] = "fly", "ant"
    del table[3]
    save_workbook(path, table)
    wanted = AS_FOLDERS | {"ant/0.jpg": "fly", "ant/3.jpg": "bee"}
    assert labels(*words) == wanted
    decide(reopened(*words), "ant/0.jpg", "bee")
    assert labels(*words) == wanted | {"ant/0.jpg": "bee"}
    table[3][1] = "fly"
    save_workbook(path, table)
    assert labels(*words) == wanted | {"ant/0.jpg": "bee", "ant/3.jpg": "fly"}


def test_a_workbook_that_disagrees_with_a_later_labels_file_is_asked_about(reopened):
    decide(reopened(), "ant/0.jpg", "bee")
    save_workbook("labels.xlsx", [("file", "label", "decision"), ("ant/0.jpg", "fly", "reviewed")])
    os.utime("labels.xlsx", (1, 1))
    with pytest.raises(UserError, match=r"disagree about ant/0\.jpg"):
        reopened()
