import sys

import pytest
from clouds import SECRET, only
from helpers import class_files, convert, jpeg, kaggle_files, labels_of, write_tree, zipped

from dogs_cats import UserError
from dogs_cats.storage import buckets


def downloads(cloud):
    return [subject for method, subject in cloud.seen if method == "GET" and ".jpg" in subject]


def test_a_folder_gives_the_records_of_its_local_copy_and_follows_changes(cloud, tmp_path):
    files = class_files("cat", "dog", count=3) | {"dog/é [1] #2 100%.jpg": jpeg("odd")}
    cloud.put(".data/pets", files)
    cloud.put(".data/pets-other", class_files("bird", count=1))
    source = f"{cloud.url}/.data/pets/"
    local = convert(str(write_tree(tmp_path / "pets", files)))
    assert convert(source).manifest.digest == local.manifest.digest

    cloud.folder(".data/pets").delete("cat/0.jpg")
    cloud.put(".data/pets", {"cat/1.jpg": jpeg("changed")})
    cloud.seen.clear()
    changed = convert(source)
    assert set(labels_of(changed)) == set(files) - {"cat/0.jpg"}
    assert changed.images({"cat/1.jpg"}) != local.images({"cat/1.jpg"})
    assert downloads(cloud) and all("cat/1.jpg" in each for each in downloads(cloud))


def test_an_archive_is_read_and_its_checksum_checked(cloud):
    cloud.put("", {"redux.zip": zipped(kaggle_files()), "redux.zip.txt": b"notes"})
    assert len(convert(f"{cloud.url}/redux.zip").splits["test"]) == 12
    with pytest.raises(UserError, match="has the SHA-256 checksum"):
        convert(f"{cloud.url}/redux.zip", sha256="0" * 64)


@only("gs")
def test_a_pattern_and_a_list_of_folders_name_images_as_local_ones_do(cloud):
    cloud.put("pets", class_files("cat", "cow", "dog", count=3))
    wanted = {f"{kind}/{n}.jpg": kind for kind in ("cat", "cow") for n in range(3)}
    assert labels_of(convert(f"{cloud.url}/pets/c*")) == wanted
    assert labels_of(convert([f"{cloud.url}/pets/cat", f"{cloud.url}/pets/cow"])) == wanted
    assert not any("dog" in each for each in downloads(cloud))


@only("gs")
def test_folder_marks_and_a_run_beside_the_images_are_not_downloaded(cloud, cache):
    run = {"run/run.json": b'{"made_by": "dogs_cats"}', "run/model.safetensors": b"weights"}
    cloud.put("pets", class_files("cat", "dog", count=3) | run | {"cat": b""})
    assert len(labels_of(convert(f"{cloud.url}/pets"))) == 6
    assert not list(cache.rglob("model.safetensors"))


@pytest.mark.parametrize("cloud", ["s3", pytest.param("gs", marks=pytest.mark.slow)], indirect=True)
def test_a_listing_of_over_a_thousand_objects_is_whole(cloud):
    files = class_files("cat", "dog", count=505)
    cloud.put("pets", files)
    assert set(labels_of(convert(f"{cloud.url}/pets"))) == set(files)
    # S3 gives 1,000 a page. The GCS emulator gives all in one.
    assert cloud.scheme == "gs" or any("continuation-token" in each for _, each in cloud.seen)


def test_a_missing_bucket_object_permission_or_credential_is_named(cloud, monkeypatch):
    def refusal(source):
        with pytest.raises(UserError) as raised:
            convert(source)
        return str(raised.value)

    assert "there is no bucket named absent" in refusal(f"{cloud.scheme}://absent/pets")
    assert "pets does not exist" in refusal(f"{cloud.url}/pets")
    assert "matches no object" in refusal(f"{cloud.url}/pets/*.zip")
    cloud.meddle = lambda *_: (403, "AccessDenied")
    assert f"list {cloud.url}/pets: permission is denied" in refusal(f"{cloud.url}/pets")
    cloud.meddle = lambda *_: (401, "") if cloud.scheme == "gs" else (403, "InvalidAccessKeyId")
    assert "no credentials that work" in refusal(f"{cloud.url}/pets")
    if cloud.scheme == "s3":
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        assert "Unable to locate credentials). Set AWS_" in refusal(f"{cloud.url}/pets")


@pytest.mark.parametrize(
    "address", [f"s3://key:{SECRET}/more@bucket/a", f"gs://bucket/a.zip?token={SECRET}"]
)
def test_an_address_with_a_secret_is_refused_and_not_repeated(address, train):
    for key in ("data.source", "model_dir"):
        result = train(f"{key}={address}")
        assert result.status == 2 and "cannot hold credentials" in result.err
        assert SECRET not in result.err + result.out


def test_an_address_is_never_taken_for_a_local_folder(train, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for result in (
        train("model_dir=az://container/run"),
        train("data.source=hdfs://cluster/pets"),
        train("data.exclude=s3://bucket/bad.csv"),
        command("convert", "drawn:72", "--out", "s3://bucket/records"),
    ):
        assert result.status == 2 and "Only a source and a run can be in a bucket" in result.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("scheme", "module", "extra"), [("s3", "s3fs", "s3"), ("gs", "gcsfs.core", "gcs")]
)
def test_a_missing_extra_is_named(scheme, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"pip install '\.\[{extra}\]'"):
        buckets.Folder(buckets.Address(scheme, "bucket", "a"))
