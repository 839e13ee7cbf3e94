import pytest
from helpers import convert, jpeg, write_tree

from dogs_cats import UserError
from dogs_cats.config import Data
from dogs_cats.sources import contents, corrections
from dogs_cats.sources.files.archives import Explorer

NAMES = [f"{'ab'[n % 2]}/scan_{n}.jpg" for n in range(24)]
PATIENTS = [f"p{n // 4}" for n in range(24)]


def groups_of(source, **settings):
    data = Data(source=source, **settings)
    with Explorer() as explorer:
        listing = contents.listing(contents.find([source], data, explorer), data, explorer.spool)
        corrections.apply(listing, data)
    assert not listing.warnings
    return {item.name: item.group for item in listing.examples}


def with_table(folder, **columns):
    columns = {"file": NAMES, "label": [name[0] for name in NAMES]} | columns
    lines = [list(columns), *zip(*columns.values(), strict=True)]
    table = "".join(",".join(map(str, line)) + "\n" for line in lines)
    return write_tree(folder, {name: jpeg(name) for name in NAMES} | {"scans.csv": table})


@pytest.mark.parametrize("layout", [None, {"files": "{label}/*"}])
def test_the_column_with_the_largest_groups_is_used(layout, tmp_path):
    source = with_table(tmp_path, lesion_id=[n // 2 for n in range(24)], PatientID=PATIENTS)
    assert groups_of(source, layout=layout) == dict(zip(NAMES, PATIENTS, strict=True))


def test_a_setting_comes_before_the_column(tmp_path):
    source = with_table(tmp_path, patient_id=PATIENTS, visit=[n // 2 for n in range(24)])
    assert set(groups_of(source, group_column="none").values()) == {None}
    assert len(set(groups_of(source, group_column="visit").values())) == 12
    assert len(set(groups_of(source, group_pattern=r"_(\d)").values())) == 10


@pytest.mark.parametrize(
    ("columns", "doubt"),
    [
        ({"subject": [n // 8 for n in range(24)]}, "only the values 0, 1"),
        ({"subject": PATIENTS, "video_id": [n % 7 for n in range(24)]}, "video_id cut across"),
    ],
)
def test_a_doubtful_column_stops_with_the_setting_for_either_answer(columns, doubt, tmp_path):
    source = with_table(tmp_path, **columns)
    with pytest.raises(UserError, match=f"{doubt}.*group_column=subject.*group_column=none"):
        groups_of(source)
    assert all(groups_of(source, group_column="subject").values())
    assert not any(groups_of(source, group_column="none").values())


def test_a_column_is_no_group_where_it_is_the_label_and_doubtful_where_it_repeats_it(tmp_path):
    source = with_table(tmp_path, label=PATIENTS, person_id=PATIENTS)
    assert not any(groups_of(source, label_column="person_id").values())
    with pytest.raises(UserError, match="most classes would lie within one group"):
        groups_of(source, label_column="label")


@pytest.mark.long
def test_a_parquet_column_is_a_group_too(tmp_path):
    images = [{"bytes": jpeg(name), "path": name} for name in NAMES]
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({"image": images, "label": [n[0] for n in NAMES], "patient_id": PATIENTS})
    pq.write_table(table, tmp_path / "train.parquet")
    assert list(groups_of(tmp_path).values()) == PATIENTS


def test_roboflows_copies_are_one_group_in_every_split(tmp_path):
    copies = {
        f"{split}/{label}/IMG_{n}_jpg.rf.{label}{n}{copy:030x}.jpg": f"{label}/IMG_{n}_jpg"
        for label in "ab"
        for n in range(8)
        for copy, split in enumerate(["train", "train", "train" if n else "test"])
    }
    files = copies | {"train/a/plain.jpg": None}
    source = write_tree(tmp_path, {name: jpeg(name) for name in files})
    assert groups_of(source) == files
    splits = convert(source, validation_fraction=0.3).splits
    train, validation = (set(map(files.get, splits[key].names)) for key in ("train", "validation"))
    assert len(validation) >= 4 and not train & validation


def test_a_group_is_one_however_it_is_typed(tmp_path):
    spellings = ["Pat {}", "pat {}", "PAT\u00a0{}", "Pat 00{}"]
    patients = [spellings[n % 4].format(n // 4) for n in range(24)]
    groups = groups_of(with_table(tmp_path, patient_id=patients))
    assert [len({groups[name] for name in NAMES[n : n + 4]}) for n in range(0, 24, 4)] == [1] * 6
    assert len(set(groups.values())) == 6


def test_a_group_is_known_again_in_a_source_that_types_it_otherwise(tmp_path):
    padded = convert(with_table(tmp_path / "a", patient_id=[f"00{n // 4}" for n in range(24)]))
    bare = convert(with_table(tmp_path / "b", patient_id=[n // 4 for n in range(24)]))
    ours, theirs = (
        {group for split in each.splits for group in each.identities(split)["stated_group"]}
        for each in (padded, bare)
    )
    assert ours == theirs and len(ours) == 6


def test_an_image_that_misses_the_pattern_stops_with_remedies_that_work(tmp_path):
    source = write_tree(tmp_path / "in", {name: jpeg(name) for name in [*NAMES, "a/odd.jpg"]})
    with pytest.raises(UserError, match=r"1 images no group.*a/odd.jpg") as refusal:
        convert(source, group_pattern=r"_(\d)")
    widened = str(refusal.value).rpartition("data.group_pattern=")[2].rstrip("'.")
    assert groups_of(source, group_pattern=widened)["a/odd.jpg"] == "odd.jpg"
    write_tree(tmp_path, {"out.csv": "file\na/odd.jpg\n"})
    assert convert(
        source, group_pattern=r"_(\d)", exclude=str(tmp_path / "out.csv")
    ).manifest.groups
