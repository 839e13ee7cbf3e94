"""Every later command on a run starts from how that run read its source."""

import json
import re
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from helpers import (
    HEAD,
    class_files,
    jpeg,
    serving,
    summary,
    write_tree,
    zipped,
)

from dogs_cats import fit, load_config
from dogs_cats.config import Data, Reading


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def learn(train):
    def run(source, *words):
        result = train(HEAD, f"data.source={source}", *words)
        assert result.status == 0, result.err
        return result.err

    return run


def saved(run="run"):
    return load_config(f"{run}/config.yaml").data


def table(folder, heading, row, count=24, name="labels.csv", encoding="utf-8"):
    """Photos, and a table whose cells after the file's name are `row(number)`."""
    files = {f"{n}.jpg": jpeg(f"{folder.name}{n}") for n in range(count)}
    lines = [f"file,{heading}", *(f"{n}.jpg,{row(n)}" for n in range(count))]
    return write_tree(folder, files | {name: "\n".join(lines).encode(encoding)})


def two_opinions(n):
    """The expert finds 6 of 24 to be b, and the other column 12."""
    return f"{'ab'[n % 2]},{'ab'[n % 4 == 0]}"


def count_of_b(result):
    assert result.status == 0, result.err
    return int(re.search(r"(?m)^ *b +([0-9]+) ", result.out)[1])


@pytest.fixture
def corrected(tmp_path, learn):
    write_tree(tmp_path / "photos", class_files("a", "b", "c", count=8))
    write_tree(tmp_path, {"fixes.csv": "file,label\na/0.jpg,b\n", "out.csv": "file\nb/1.jpg\n"})
    learn("photos", "data.corrections=fixes.csv", "data.exclude=out.csv", "data.rename.c=d")
    return saved()


def test_only_keys_that_choose_or_split_images_are_outside_the_reading():
    others = set(Data.model_fields) - {key for kind in Reading for key in kind.keys}
    assert others >= {"source", "sha256", "validation_fraction", "fold", "folds", "max_images"}
    assert not others & {"corrections", "exclude", "rename", "classes", "layout", "group_column"}


@pytest.mark.long
def test_a_restart_keeps_the_reading_and_prints_it(corrected, learn, tmp_path):
    write_tree(tmp_path / "photos", {"c/new.jpg": jpeg("new")})
    said = learn("photos", "--restart")
    assert saved() == corrected and summary(tmp_path / "run")["classes"] == ["a", "b", "d"]
    assert f"data.corrections={tmp_path / 'fixes.csv'}" in said and "data.rename=" in said
    assert "already finished" in learn("photos")


@pytest.mark.long
def test_a_given_key_wins_and_null_clears_one(corrected, learn):
    said = learn("photos", "data.rename.c=e", "data.corrections=null", "--restart")
    assert (saved().rename, saved().corrections) == ({"c": "e"}, None)
    assert saved().exclude == corrected.exclude and "replaces" in said


@pytest.mark.long
def test_null_clears_the_target_so_that_fractions_raise_their_question(learn, train, tmp_path):
    table(tmp_path / "in", "label", lambda n: n % 2 + 0.5)
    learn("in", "data.target=class")
    learn("in", "--restart")
    result = train(HEAD, "data.source=in", "data.target=null", "--restart")
    assert result.status == 2 and "have fractions" in result.err


@pytest.mark.long
def test_fit_keeps_the_reading_when_its_frame_grows(tmp_path):
    files = sorted(write_tree(tmp_path / "in", class_files("a", "b", count=8)).rglob("*.jpg"))
    settings = {"model_dir": "run", "phases": [{"train": "head", "image_size": 16}]}

    def frame(paths):
        return {"file": paths, "label": [path.parent.name for path in paths]}

    fit(frame(files[1:]), "demo", settings | {"data.rename": {"a": "z"}})
    assert fit(frame(files), "demo", settings, restart=True).classes == ("b", "z")


def test_corrections_follow_their_photos_and_never_pass_to_namesakes(
    corrected, learn, train, tmp_path
):
    write_tree(tmp_path / "others", {n: jpeg(f"x{n}") for n in class_files(*"abc", count=8)})
    result = train(HEAD, "data.source=others", "--restart")
    assert result.status == 2 and "data.corrections=null" in result.err and saved() == corrected
    shutil.copytree("photos", "copy")
    learn("copy", "--restart")
    assert saved().corrections == corrected.corrections


@pytest.mark.long
def test_a_given_column_wins_over_that_of_a_kept_layout(learn, tmp_path):
    table(tmp_path / "in", "one,other", lambda n: f"{'ab'[n % 2]},{'xy'[n % 2]}")
    learn("in", "data.layout={table: labels.csv, label_column: one}")
    learn("in", "data.label_column=other", "--restart")
    assert summary(tmp_path / "run")["classes"] == ["x", "y"]


@pytest.mark.long
@pytest.mark.parametrize("folds", [(), ("data.fold=all", "data.folds=2")])
def test_a_run_remembers_where_its_source_and_corrections_moved(folds, learn, tmp_path):
    write_tree(tmp_path / "old", class_files("a", "b", count=16))
    write_tree(tmp_path, {"old.csv": "file,label\na/0.jpg,b\n"})
    learn("old", "data.corrections=old.csv", *folds)
    shutil.move("old", "new"), shutil.move("old.csv", "new.csv")
    assert "already finished" in learn("new", "data.corrections=new.csv", *folds)
    for config in (tmp_path / "run").rglob("config.yaml"):
        data = saved(config.parent)
        assert (data.source, data.corrections) == (str(tmp_path / "new"), f"{tmp_path}/new.csv")
    assert "already finished" in learn("new", *folds)
    advice = "\n".join(summary(tmp_path / "run")["advice"])
    assert f"train {tmp_path / 'new'} " in advice and str(tmp_path / "old") not in advice


@pytest.mark.long
@pytest.mark.parametrize(
    "reading", ["data.label_column=expert", "data.layout={table: labels.csv, label_column: expert}"]
)
def test_another_source_is_scored_on_the_column_that_was_learned(reading, learn, command, tmp_path):
    learn(table(tmp_path / "in", "label,expert", two_opinions), reading)
    evaluate = partial(command, "evaluate", "run")
    for name in ("labels.csv", "other.csv"):
        folder = table(tmp_path / name.partition(".")[0], "label,expert", two_opinions, name=name)
        assert count_of_b(evaluate(folder)) == count_of_b(evaluate(folder / name)) == 6
    assert (
        count_of_b(evaluate(write_tree(tmp_path / "sorted", class_files("a", "b", count=7)))) == 7
    )
    passed_over = table(tmp_path / "plain", "label", lambda n: "ab"[n % 2])
    result = evaluate(passed_over)
    assert result.status == 2 and "expert" in result.err and "data.label_column=label" in result.err
    assert count_of_b(evaluate(passed_over, "data.label_column=label")) == 12


def test_a_plain_table_stands_in_for_the_column_and_no_other_does(learn, command, tmp_path):
    learn(table(tmp_path / "in", "nurse,expert", two_opinions), "data.label_column=expert")
    evaluate = partial(command, "evaluate", "run")
    assert count_of_b(evaluate(table(tmp_path / "plain", "label", lambda n: "ab"[n % 2]))) == 12
    assert evaluate(table(tmp_path / "one", "nurse", lambda n: "ab"[n % 2])).status == 2
    assert evaluate(table(tmp_path / "two", "label,doctor", two_opinions)).status == 2


def test_a_column_that_the_run_found_by_itself_is_scored_too(learn, command, tmp_path):
    learn(table(tmp_path / "in", "expert", lambda n: "ab"[n % 2]))
    new = table(tmp_path / "new", "label,expert", two_opinions)
    assert count_of_b(command("evaluate", "run", new / "labels.csv")) == 6


def test_another_source_may_be_in_utf8_or_in_the_runs_encoding(learn, command, tmp_path):
    def source(name, encoding):
        return table(tmp_path / name, "label", lambda n: "äb"[n % 2], encoding=encoding)

    learn(source("in", "cp1252"), "data.encoding=cp1252")
    for encoding in ("cp1252", "utf-8"):
        result = command("evaluate", "run", source(encoding, encoding), "--json")
        assert json.loads(result.out)["count"] == 24


def test_the_runs_own_source_is_scored_with_its_corrections(learn, command, tmp_path):
    write_tree(tmp_path / "in", class_files("train/a", "train/b", "test/a", "test/b", count=8))
    write_tree(tmp_path, {"fixes.csv": "file,label\ntest/a/0.jpg,b\n"})
    learn("in", "data.corrections=fixes.csv", "data.validation_fraction=0")
    assert count_of_b(command("evaluate", "run", "in")) == 9


def test_classes_that_were_merged_in_corrections_are_merged_in_another_source(
    learn, command, tmp_path
):
    write_tree(tmp_path / "in", class_files("a", "b", "c", count=8))
    write_tree(tmp_path, {"fixes.csv": "file,label,decision,digest,was\n,b,renamed,,c\n"})
    learn("in", "data.corrections=fixes.csv")
    new = write_tree(tmp_path / "new", {n: jpeg(f"new{n}") for n in class_files(*"abc", count=6)})
    assert count_of_b(command("evaluate", "run", new)) == 12


@pytest.mark.long
def test_runs_that_read_other_columns_are_compared_only_on_a_stated_one(learn, command, tmp_path):
    source = table(tmp_path / "in", "label,expert", two_opinions)
    learn(source, "data.label_column=label")
    learn(source, "data.label_column=expert", "--restart")
    new = table(tmp_path / "new", "label,expert", two_opinions)
    compare = partial(command, "compare", "run.old-1", "run", "--on", new)
    result = compare()
    assert result.status == 2 and "data.label_column=expert" in result.err
    assert count_of_b(compare("data.label_column=expert")) == 6


@pytest.mark.parametrize("nothing", ["", "(none)"])
def test_images_without_labels_are_scored_though_none_has_two(nothing, learn, command, tmp_path):
    table(tmp_path / "in", "labels", lambda n: ("a", "b", "a|b", "")[n % 4])
    learn("in")
    new = table(tmp_path / "new", "labels", lambda n: ("a", "b", nothing)[n % 3])
    result = command("evaluate", "run", new, "--json")
    assert json.loads(result.out)["count"] == 24 and "Not scored" not in result.err


@pytest.mark.long
def test_no_file_of_a_run_holds_the_secret_in_a_urls_path(learn, train, command, tmp_path):
    secret, other = "Zx81kQw93LmNb27VcR5tY0uHs4", "Pq64jTe18KoAs95DfG3hW7iXn2"
    served = {
        f"{secret}/photos.zip": zipped(class_files("a", "b", count=8)),
        f"{other}/photos.zip": zipped(class_files("a", "b", count=9)),
    }
    folder = write_tree(tmp_path / "served", served)

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments):
            super().__init__(*arguments, directory=folder)

    with serving(Handler) as address:
        url = f"{address}/{secret}/photos.zip"
        said = learn(url, "data.rename.a=z") + learn(url, "--restart")
        assert "already finished" in learn(url)
        result = train(HEAD, f"data.source={address}/{other}/photos.zip")
        assert result.status == 2 and "not those of the run" in result.err
    assert secret not in said + result.err
    written = [path for path in tmp_path.glob("run*/**/*") if path.is_file()]
    assert len(written) > 10
    assert [path for path in written if secret.encode() in path.read_bytes()] == []
