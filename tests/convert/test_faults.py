import csv
import errno
import io
import tarfile
from pathlib import Path

import pytest
from helpers import class_files, convert, jpeg, labels_of, python, write_tree, zipped
from hypothesis import given
from hypothesis import strategies as st

from dogs_cats import UserError
from dogs_cats.base import tables


def test_an_image_that_could_not_be_read_is_tried_again(tmp_path, monkeypatch, capsys):
    write_tree(tmp_path, class_files("a", "b", count=15) | {"a/cut.jpg": jpeg(0)[:99]})
    real_open = Path.open

    def open_but_one(path, *arguments, **options):
        if path == tmp_path / "a/0.jpg":
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_but_one)
        for _ in range(2):
            assert "a/0.jpg" not in labels_of(convert(tmp_path, max_skipped_fraction=0.1))
    assert "Reusing" in capsys.readouterr().err
    assert "a/0.jpg" in labels_of(convert(tmp_path, max_skipped_fraction=0.1))


@pytest.mark.long
def test_installing_an_extra_brings_its_images_in(tmp_path):
    import pillow_heif

    buffer = io.BytesIO()
    pillow_heif.from_bytes("L", (32, 32), bytes(range(256)) * 4).save(buffer)
    write_tree(tmp_path, class_files("a", "b", count=15) | {"a/phone.heic": buffer.getvalue()})
    code = """
import sys
sys.modules["pillow_heif"] = None
from dogs_cats.config import Data
from dogs_cats.convert.store import prepare_records
print(sum(map(len, prepare_records(Data(source=sys.argv[1])).splits.values())))
"""
    assert python(code, tmp_path).out == "30\n"
    assert "a/phone.heic" in labels_of(convert(tmp_path))


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


@pytest.mark.long
@pytest.mark.parametrize("outer", ["tar", "zip", "folder"])
def test_more_archives_than_may_be_open_convert(outer, tmp_path):
    pytest.importorskip("resource")
    inner = {f"n{n}.tar": tarred({f"n{n}_0.jpg": jpeg(n)}) for n in range(150)}
    packed = {"tar": tarred, "zip": zipped}.get(outer)
    write_tree(
        tmp_path, {"in": packed(inner)} if packed else {f"in/{n}": d for n, d in inner.items()}
    )
    code = """
import resource, sys
from dogs_cats import cli
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
cli.main(sys.argv[1:])
"""
    assert python(code, "convert", tmp_path / "in", "--out", tmp_path / "out").status == 0
    found = convert(tmp_path / "out")
    assert labels_of(found) == {f"n{n}/n{n}_0.jpg": f"n{n}" for n in range(150)}
    assert found.images({"n99/n99_0.jpg"}) == {"n99/n99_0.jpg": jpeg(99)}


def test_what_cannot_be_opened_is_named(tmp_path):
    with pytest.raises(UserError, match=r"train\.7z may hold them.*unpack it"):
        convert(write_tree(tmp_path, {"train.7z": b"7z\xbc\xaf"}))
    write_tree(tmp_path, class_files("a", "b") | {"a/scan.dcm": b"x"})
    found = convert(tmp_path, layout={"files": "{label}/*"}, max_skipped_fraction=0.1)
    notes = " ".join(found.manifest.warnings)
    assert "train.7z was not opened" in notes and "a/scan.dcm (is in a format that is not" in notes


@pytest.mark.parametrize("ending", [".dcm", ".CR3", ""])
def test_a_source_that_is_largely_in_an_unread_format_stops(ending, tmp_path):
    scans = {f"a/scan{n}{ending}": bytes(128) + b"DICM" for n in range(8)}
    write_tree(tmp_path, class_files("a", "b") | scans)
    with pytest.raises(UserError, match=r"8 of 18 images are in a format that is not read"):
        convert(tmp_path)
    assert convert(tmp_path, layout={"ignore": "scan*"}).classes == ("a", "b")


def test_a_raw_file_beside_each_photo_loses_nothing(tmp_path):
    photos = class_files("a", "b")
    write_tree(tmp_path, photos | {name.replace(".jpg", ".CR3"): b"raw" for name in photos})
    assert len(labels_of(convert(tmp_path))) == len(photos)


@given(st.lists(st.text("a=+-@1' \t\r\n,;\"", min_size=1), min_size=2, max_size=2))
def test_any_name_stays_one_cell_of_text(names):
    stream = io.StringIO()
    tables.write(stream, [names, ["a\r=1+1.jpg", "b"]])
    rows = list(csv.reader(io.StringIO(stream.getvalue(), newline="")))
    assert [list(map(tables.unescaped, row)) for row in rows] == [names, ["a\r=1+1.jpg", "b"]]
    assert all(cell.lstrip()[:1] not in ("=", "+", "@") for row in rows for cell in row)
