"""`predict RUN TABLE.csv`."""

import csv
import io

import pytest
from helpers import cartoon, encoded, write_tree, zipped

from dogs_cats import load_run

CAT, DOG = (encoded(cartoon(dog, 0)) for dog in (False, True))


@pytest.fixture
def folder(tmp_path):
    return write_tree(tmp_path, {"a/1.jpg": CAT, "b/1.jpg": DOG, "c.zip": zipped({"2.jpg": DOG})})


def answers(result):
    assert result.status == 0, result.err
    return [tuple(row[:2]) for row in csv.reader(io.StringIO(result.out))][1:]


@pytest.mark.parametrize(
    "text",
    [
        "file\nb/1.jpg\na/1.jpg\nc.zip/2.jpg\n",
        "b/1.jpg\na/1.jpg\nc.zip/2.jpg\n",
        "Photos of May\n\nage;photo\n3;b/1.jpg\n4;a/1.jpg\n5;c.zip/2.jpg\n",
    ],
)
def test_a_table_gives_a_row_for_each_of_its_own(command, trained, folder, text):
    write_tree(folder, {"t.csv": text})
    wanted = [("b/1.jpg", "dog"), ("a/1.jpg", "cat"), ("c.zip/2.jpg", "dog")]
    assert answers(command("predict", trained, folder / "t.csv")) == wanted
    assert load_run(trained).table(folder / "t.csv")["label"] == ["dog", "cat", "dog"]


def test_a_missing_photo_is_named(command, trained, folder):
    write_tree(folder, {"t.csv": "file\ngone.jpg\na/1.jpg\nb/1.jpg\n"})
    done = command("predict", trained, folder / "t.csv")
    assert answers(done) == [("a/1.jpg", "cat"), ("b/1.jpg", "dog")]
    assert "Skipped gone.jpg" in done.err


def test_a_table_among_its_own_photos_repeats_none(command, trained, folder):
    write_tree(folder, {"t.csv": "file,label\na/1.jpg,cat\nb/1.jpg,dog\n"})
    found = answers(command("predict", trained, folder / "a", folder / "t.csv"))
    assert found == [(str(folder / "a/1.jpg"), "cat"), (str(folder / "b/1.jpg"), "dog")]


def test_a_table_of_no_photos_is_refused(command, trained, folder):
    write_tree(folder, {"t.csv": "file\ngone.jpg\n"})
    done = command("predict", trained, folder / "t.csv")
    assert done.status == 2
    assert "lists no file that exists" in done.err
