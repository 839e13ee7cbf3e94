"""The labelling page, in Chromium."""

import errno
import os
import re
import shlex
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import jpeg, labels_of, rows, summary, write_tree
from playwright.sync_api import expect

from dogs_cats.convert.store import prepare_records
from dogs_cats.models import text_tower
from dogs_cats.sources.user_tables import Decision
from dogs_cats.training.arguments import config_of
from dogs_cats.web.label import session, settings
from dogs_cats.web.label.book import Change, ConflictError
from dogs_cats.web.label.review import Review

pytestmark = pytest.mark.long


def saved():
    return {file: (label, kind) for file, label, kind, *_ in rows("labels.csv")[1:] if file}


def files(page):
    page.wait_for_selector(".card")
    return page.locator(".card .file").all_text_contents()


def press(page, *keys):
    """Then waits until the server has answered them all."""
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")


def answer(page, key, *texts):
    page.keyboard.press(key)
    for number, text in enumerate(texts):
        if number:
            page.keyboard.press("Tab")
        page.keyboard.type(text)
    press(page, "Enter")


def locked(path, target):
    raise PermissionError(errno.EACCES, "Access is denied")


def test_keys_keep_their_classes_and_stop_at_the_end_of_a_page(sitting, address, tinted, tab):
    tinted(3)
    page = tab(url := address(sitting("photos")))
    shown = files(page)
    for name in ("red", "blue"):
        answer(page, "c", name)
    press(page, "1", "2", "1", "2")
    assert [saved()[file][0] for file in shown] == ["red", "blue", "red"]
    expect(page.locator("#saved")).to_contain_text("End of the page")
    with Path("labels.csv").open("a") as file:
        file.write(
            ",amber,class\n"
        )  # an edit makes the server read the file again, as at its start
    answer(page, "c", "green")
    page.goto(url)
    expect(page.locator("#classes .give").first).to_have_text("1 red")


def test_a_folder_is_labelled_by_keyboard_alone(
    sitting, address, tinted, tab, screenshot, monkeypatch
):
    truth = tinted(90)
    opened = sitting("photos")
    page = tab(address(opened))
    first = files(page)
    screenshot(page, "label-start")
    for name in ("red", "blue", "spare"):
        answer(page, "c", name)
    press(page, "u")
    expect(page.locator("#classes .give")).to_have_text(["1 red", "2 blue"])

    press(page, "Shift+ArrowRight", "Shift+ArrowRight")
    screenshot(page, "label-selection")
    press(page, "1", "s", "d")
    assert saved() == dict.fromkeys(first[:3], ("red", "labelled")) | {
        first[3]: ("", "skipped"),
        first[4]: ("", "dropped"),
    }
    press(page, "n")
    assert not set(files(page)) & set(first)
    press(page, "u", "u", "Control+z")
    assert (files(page), saved()) == (first, {})

    press(page, "l")
    expect(page.locator("#large img")).to_have_attribute("alt", first[0])
    answer(page, "/", truth[first[0]][0])
    expect(page.locator("#large img")).to_have_attribute("alt", first[1])
    screenshot(page, "label-large")
    press(page, "Escape", "ArrowLeft", "?")
    screenshot(page, "label-keys")
    press(page, "Escape")
    for _ in range(4):
        press(page, *("12"[truth[file] == "blue"] for file in files(page)))
        opened.learner.wait_for_fit(None)
        press(page, "n")
    expect(page.locator("#accuracy b")).to_have_text("100%")
    screenshot(page, "label-suggestions")
    expect(page.locator("#advice")).to_contain_text("Stop and train if")
    assert len(saved()) == 48

    press(page, "v")
    confident = files(page)
    screenshot(page, "label-confident")
    press(page, "s", "ArrowLeft", "Enter", "Space", "a")
    assert saved()[confident[0]] == ("", "skipped")
    assert [file for file in confident[1:] if file in saved()] == [confident[1]]
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", locked)
        press(page, "a")
        expect(page.locator("#failure")).to_contain_text("open in Excel")
    press(page, "a")
    expect(page.locator("#failure")).to_be_hidden()
    assert {file for file, (_, kind) in saved().items() if kind == "accepted"} == set(confident[1:])
    assert all(label == truth[file] for file, (label, _) in saved().items() if label)

    answer(page, "r", "bl", "navy")
    expect(page.locator("#classes .give")).to_have_text(["1 red", "2 navy"])
    words = shlex.split(page.locator("#command").inner_text())[2:]
    assert labels_of(prepare_records(config_of(words, None).data)) == {
        file: truth[file].replace("blue", "navy") for file in saved() if file != confident[0]
    }


def test_a_runs_suspects_and_duplicates_are_reviewed(
    sitting, address, tinted, tab, screenshot, command, small_model, tmp_path
):
    for file, tint in (tinted(40, folder="loose") | {"6.jpg": "blue", "9.jpg": "red"}).items():
        write_tree(
            tmp_path / "photos", {f"{tint}/{file}": (tmp_path / "loose" / file).read_bytes()}
        )
    shutil.copy("photos/red/0.jpg", "photos/red/copy.jpg")
    words = ("train", "--config", "auto", "data.source=photos", "model_dir=run", *small_model)
    assert command(*words).status == 0

    page = tab(address(sitting("photos", run="run")))
    suspects = files(page)
    assert set(suspects[:2]) == {"blue/6.jpg", "red/9.jpg"}
    screenshot(page, "label-suspects")
    expect(page.locator("#run-note")).to_be_hidden()
    press(page, "n")
    expect(page.locator("#empty")).to_contain_text(f"Still in this view: {len(suspects)}")
    press(page, "n")
    press(
        page, "Enter", "Control+a", "k", "Enter", "n"
    )  # the last Enter has no suggestion in sight
    expect(page.locator("#empty")).to_have_text("There are no more suspects.")
    screenshot(page, "label-empty")
    press(page, "v")
    assert files(page) == ["red/0.jpg", "red/copy.jpg"]
    press(page, "k", "d")
    expect(page.locator("#run-note")).to_contain_text("The run lacks 2 of the corrections")
    screenshot(page, "label-duplicates")

    assert command(*shlex.split(page.locator("#command").inner_text())[1:]).status == 0
    labels = {file: label for file, label, *_ in rows("runs/photos/suspects.csv")[1:]}
    corrected, kept = suspects[:2]
    assert labels[corrected] == labels[kept] == kept.partition("/")[0] and len(labels) == 40
    reviewed = set(saved()) - {"red/copy.jpg"}
    assert set(list(labels)[-len(reviewed) :]) == reviewed
    assert kept not in str(summary(Path("runs/photos"))["advice"])


@pytest.fixture
def few(sitting, tinted):
    tinted(4)
    opened = sitting("photos")
    for name in ("red", "blue"):
        opened.book.add_class(name)
    return opened


def test_a_second_tab_and_a_reload_lose_nothing(few, address, tab):
    url = address(few)
    one, other = tab(url), tab(url)
    names = files(one)
    assert files(other) == names
    press(one, "1")
    press(other, "2")
    expect(other.locator("#failure")).to_contain_text("changed in another tab")
    expect(other.locator(".card .label")).to_have_text(["✓ red"])
    press(other, "2")
    one.reload()
    assert set(files(one)) == set(names[2:])
    assert saved() == {names[0]: ("red", "labelled"), names[1]: ("blue", "labelled")}


def test_changes_to_classes_move_no_other_key(few, address, tab, screenshot):
    for name in (
        "green",
        long := "a class whose name is too long for a card, by quite a few words",
    ):
        few.book.add_class(name)
    page = tab(address(few))
    names, keys = files(page), page.locator("#classes .give")
    few.book.rename_class("red", "rose")  # as another tab would
    expect(keys).to_have_text(["1 rose", "2 blue", "3 green", f"4 {long}"])
    keys.nth(1).click()
    answer(page, "m", "bl", "gr")
    press(page, "2", "4")
    assert saved() == {names[0]: ("green", "labelled"), names[1]: (long, "labelled")}
    assert page.locator(".card .label").last.evaluate(
        "label => label.scrollWidth <= label.clientWidth"
    )
    answer(page, "x", "gr")
    expect(page.locator(".card .label").first).to_have_text("(dropped)")
    press(page, "u", "u", "u")
    assert saved() == {names[0]: ("blue", "labelled")}
    expect(keys).to_have_text(["1 rose", "2 blue", "3 green", f"4 {long}"])

    with Path("labels.csv").open("a") as file:
        file.write(f"{names[3]},rose,labelled\n")
    expect(page.locator(".card .state").last).to_have_text("✓ rose")
    answer(page, "f", names[2])
    assert files(page) == [names[2]] and names[2] not in saved()
    page.set_viewport_size({"width": 390, "height": 700})
    for part in ("#classes", ".card", "footer"):
        expect(page.locator(part)).to_be_in_viewport()
    screenshot(page, "label-phone")


def test_a_failed_save_is_shown_and_never_as_saved(
    few, address, tab, stack, screenshot, monkeypatch
):
    page = tab(address(few))
    names = files(page)
    press(page, "1")

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        press(page, "2")
        expect(page.locator("#failure")).to_contain_text("No space left on device")
        expect(page.locator(".card .state")).to_have_text(["✓ red", "Not saved: blue", "", ""])
        screenshot(page, "label-full-disk")
    press(page, "ArrowLeft", "2")
    expect(page.locator("#failure")).to_be_hidden()

    stack.close()
    press(page, "1")
    expect(page.locator("#failure")).to_contain_text("does not answer")
    expect(page.locator(".card .state")).to_have_text(["✓ red", "✓ blue", "Not saved: red", ""])
    screenshot(page, "label-stopped")
    assert list(saved()) == names[:2]


def test_names_stay_text_and_faults_are_shown(sitting, address, tab, screenshot, tmp_path):
    name = "<img src=x onerror=alert(1)>&amp; #%41?.jpg"
    write_tree(tmp_path / "photos", {name: jpeg(0), "bad.jpg": "text"})
    page = tab(address(sitting("photos", "model.weights=missing.safetensors")))
    assert set(files(page)) == {name, "bad.jpg"}
    answer(page, "c", "<b>bold</b>")
    page.get_by_text(name).click()
    press(page, "1")
    expect(page.locator(".card .label")).to_have_text("✓ <b>bold</b>")
    page.wait_for_function("() => document.querySelector('.card img').naturalWidth > 0")
    expect(page.locator("#problems")).to_contain_text("missing.safetensors does not exist")
    expect(page.locator(".broken")).to_have_text("Cannot be shown")
    page.set_viewport_size({"width": 900, "height": 540})
    screenshot(page, "label-faults")


def teach_tints(tiny_siglip, truth):
    photos = {tint: [] for tint in truth.values()}
    for name, tint in truth.items():
        photos[tint].append(Path("photos", name).read_bytes())
    tiny_siglip.teach(photos)


def test_listed_classes_are_suggested_on_the_open_page_once_the_download_ends(
    small_model, stack, address, tinted, tab, screenshot, tiny_siglip, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    teach_tints(tiny_siglip, truth := tinted(12))
    downloaded = threading.Event()
    monkeypatch.setattr(
        text_tower, "encode", lambda words: downloaded.wait(60) and tiny_siglip.encode(words)
    )
    words = ["photos", *small_model, "data.classes=[red,blue]"]
    chosen = settings.of_command(words, None, None, tmp_path / "labels.csv")
    page = tab(address(stack.enter_context(session.opened(chosen))))
    shown = files(page)
    expect(page.locator("#classes .give")).to_have_text(["1 red", "2 blue"])
    expect(page.locator("#words")).to_contain_text("1.5 GB")
    press(page, "s")
    screenshot(page, "label-downloading")

    downloaded.set()
    expect(page.locator(".guess")).to_have_text([f"{truth[f]}? (a guess)" for f in shown[1:]])
    screenshot(page, "label-guesses")
    press(page, "Enter", "a")
    assert saved() == {shown[0]: ("", "skipped"), shown[1]: (truth[shown[1]], "labelled")}


def test_photos_are_found_by_a_description_or_by_another_photo(
    sitting, address, tinted, tab, screenshot, tiny_siglip
):
    teach_tints(tiny_siglip, truth := tinted(12))
    page = tab(address(sitting("photos")))
    first = files(page)[0]
    press(page, "i")
    assert files(page)[0] == first
    assert [truth[file] for file in files(page)[:6]] == [truth[first]] * 6
    answer(page, "f", "IMG_0412")
    expect(page.locator("#empty")).to_contain_text("No more files")
    assert not tiny_siglip.encoded

    tiny_siglip.offline = True
    answer(page, "f", "a blue thing")
    expect(page.locator("#problems")).to_contain_text("Check the network")
    expect(page.locator("#empty")).to_contain_text("cannot be found by a description")
    tiny_siglip.offline = False
    answer(page, "f", "a blue thing")
    assert [truth[file] for file in files(page)[:6]] == ["blue"] * 6
    expect(page.locator("#about")).not_to_contain_text("Only")
    screenshot(page, "label-described")


def test_both_searches_work_by_touch(sitting, address, tinted, browser, screenshot, tiny_siglip):
    teach_tints(tiny_siglip, truth := tinted(8))
    tiny_siglip.meanings["jpg"] = tiny_siglip.meanings["red"]  # a word that the files' names have
    with browser.new_context(has_touch=True, viewport={"width": 390, "height": 760}) as phone:
        page = phone.new_page()
        page.goto(address(sitting("photos")))
        files(page)
        page.get_by_role("button", name="Find").tap()
        expect(page.locator("#find-note")).to_contain_text("1.5 GB")
        page.locator("#name").fill("jpg")
        screenshot(page, "label-find")
        page.get_by_role("button", name="As a description").tap()
        expect(page.locator("#views [aria-current=true]")).to_have_text("“jpg”")
        assert [truth[file] for file in files(page)[:4]] == ["red"] * 4
        blue = files(page)[5]
        page.locator(".card").nth(5).tap()
        page.get_by_role("button", name="Like this").tap()
        expect(page.locator(".card .file").first).to_have_text(blue)


def button(page, name):
    scope = page.locator("#large") if page.locator("#large").is_visible() else page
    return scope.get_by_role("button", name=re.compile(f"^{re.escape(name)}")).first


def release(page):
    page.mouse.up()
    press(page)


@pytest.mark.parametrize("answer_comes", ["before the press", "during the press"])
def test_the_click_that_focuses_a_window_overwrites_nothing(few, address, tab, answer_comes):
    """A headless window always has the focus, so the test sends the event that such a click does."""
    url = address(few)
    one, other = tab(url), tab(url)
    first, _ = files(one)[0], files(other)
    press(one, "1")
    blue = other.locator("#classes .give").nth(1)
    blue.hover()
    if answer_comes == "during the press":
        other.mouse.down()
    other.evaluate("dispatchEvent(new FocusEvent('focus'))")
    other.wait_for_function("() => document.querySelector('.card .label')")
    if answer_comes == "during the press":
        other.wait_for_timeout(1200)
    else:
        other.mouse.down()
    release(other)
    assert saved() == {first: ("red", "labelled")}
    expect(other.locator("#failure")).to_contain_text("changed in another tab")
    button(other, "Save again").click()
    press(other)
    assert saved() == {first: ("blue", "labelled")}


@pytest.fixture
def taught(sitting, tinted):
    """Has 30 labels, and is confident of most of the other 30 photos."""
    truth = tinted(60)
    opened = sitting("photos")
    for name in ("red", "blue"):
        opened.book.add_class(name)
    labelled = list(truth.items())[:30]
    opened.book.change([Change(file, None, Decision(tint, "labelled")) for file, tint in labelled])
    opened.learner.refit()
    opened.learner.wait_for_fit(None)
    return opened


@pytest.mark.parametrize("elsewhere", [False, True])
def test_suggestions_go_with_their_merged_class(taught, address, tab, elsewhere):
    page = tab(address(taught))
    files(page)
    press(page, "v")
    old = page.locator(".guess").first.inner_text().partition("?")[0]
    into = "red" if old == "blue" else "blue"
    if elsewhere:
        taught.book.merge_class(old, into)
        taught.book.add_class("green")
        expect(page.locator("#classes")).to_contain_text("green")
    else:
        answer(page, "m", old, into)
        answer(page, "c", old)
    press(page, "a")
    assert len(saved()) == 30
    expect(page.locator(".guess")).to_have_count(0)


def test_every_click_counts_and_no_class_moves(few, address, tab):
    few.learner.computing = ("a_backbone", 1)
    page = tab(address(few))
    names, blue = files(page), page.locator("#classes .give").nth(1)
    place = blue.bounding_box()
    few.learner.computing = None
    few.book.remove_class("red")
    expect(page.locator("#computing")).to_be_hidden()
    expect(page.locator("#classes .give")).to_have_count(1)
    blue = page.locator("#classes .give")
    assert blue.bounding_box() == place
    blue.click(click_count=3)
    press(page)
    assert set(saved()) == set(names[:3])
    page.mouse.down()
    few.book.change([Change(names[0], Decision("blue", "labelled"), None)])
    expect(page.locator("#classes .browse")).to_have_text("2")
    release(page)
    assert set(saved()) == set(names[1:])


def test_a_failed_decision_stays_until_it_is_saved_or_discarded(few, address, tab, monkeypatch):
    page = tab(address(few))
    names = files(page)
    press(page, "1")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", locked)
        press(page, "2", "2")
    press(page, "u")
    assert saved() == {names[0]: ("red", "labelled")}
    for key in "nv":
        press(page, key)
        expect(page.locator(".card .state")).to_have_text(["✓ red", "Not saved: blue", "", ""])
    button(page, "Save again").click()
    press(page)
    assert saved() == {names[0]: ("red", "labelled"), names[1]: ("blue", "labelled")}
    press(page, "u", "u")
    assert not saved()


def test_a_server_that_hangs_is_reported_for_every_waiting_decision(few, address, tab):
    page = tab(address(few))
    files(page)
    page.clock.install()
    page.route("**/api/decisions*", lambda route: None)
    for key in "12":
        page.keyboard.press(key)
    expect(page.locator("#saved")).to_have_text("Saving…")
    page.clock.fast_forward(16_000)
    expect(page.locator(".unsaved")).to_have_text(["Not saved: red", "Not saved: blue"])
    expect(page.locator("#failure")).to_be_visible()


def test_a_label_changed_in_a_search_is_no_suspect(taught, address, tab):
    page = tab(address(taught))
    files(page)
    answer(page, "b", "red")
    first = files(page)[0]
    press(page, "2")
    assert saved()[first] == ("blue", "reviewed")
    taught.learner.wait_for_fit(None)
    assert not taught.page("suspects")


def test_duplicates_that_could_not_be_loaded_are_not_called_settled(few, address, tab):
    page = tab(address(replace(few, review=Review({}, [], "The records are gone."))))
    button(page, "Duplicates ?").click()
    expect(page.locator("#empty")).to_have_text("The records are gone.")


def test_touch_does_all_that_keys_do(taught, address, browser, screenshot, monkeypatch):
    for number in range(15):
        taught.book.add_class(f"class {number}")
    with browser.new_context(has_touch=True, viewport={"width": 390, "height": 700}) as phone:
        page = phone.new_page()
        page.goto(address(taught))

        def tap(*names):
            for name in names:
                button(page, name).tap()
                press(page)

        tap("Confident")
        names = files(page)
        for each in page.locator("#classes .give").all():
            expect(each).to_be_in_viewport(ratio=1)
        place = page.locator("#classes").bounding_box()
        page.locator(".card").last.scroll_into_view_if_needed()
        assert page.locator("#classes").bounding_box() == place
        page.locator(".card").first.tap()
        tap("Take suggestion", "Next page", "Back")
        assert files(page) == names and saved()[names[0]][1] == "labelled"
        tap("Take back", "Large", "class 14")
        assert names[0] not in saved() and saved()[names[1]][0] == "class 14"
        screenshot(page, "label-phone-large")
        tap("Close")
        for number in (3, 5):
            page.locator(".tick").nth(number).tap()
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", locked)
            tap("Drop")
        expect(page.locator("#failure")).to_be_in_viewport(ratio=1)
        screenshot(page, "label-phone-failure")
        tap("Save again")
        assert saved()[names[3]] == saved()[names[5]] == ("", "dropped")

        tap("Sort into folders")
        expect(page.locator("#sorted-folder")).to_have_text(str(Path("photos-sorted").resolve()))
        tap("Copy the 31 labelled")
        expect(page.locator("#sort-result")).to_have_text("Copied 31 by their labels.")
    copies = {path.name: path.parent.name for path in Path("photos-sorted").glob("*/*")}
    assert copies == {file: label for file, (label, _) in saved().items() if label}


@pytest.mark.parametrize(("width", "height"), [(390, 700), (1280, 320)])
def test_a_photo_that_is_scrolled_away_gets_no_label(sitting, tinted, address, tab, width, height):
    tinted(12)
    opened = sitting("photos")
    opened.book.add_class("red")
    page = tab(address(opened))
    page.set_viewport_size({"width": width, "height": height})
    first = files(page)[0]
    page.locator(".card").last.evaluate("card => card.scrollIntoView()")
    page.locator("#classes .give").click()
    press(page)
    expect(page.locator("#saved")).to_contain_text("out of sight", timeout=2000)
    assert not saved()
    press(page, "1")
    assert saved() == {first: ("red", "labelled")}


def test_a_double_tap_on_close_does_not_label_what_lies_beneath(few, address, browser):
    for number in range(20):
        few.book.add_class(f"class {number}")
    with browser.new_context(has_touch=True, viewport={"width": 390, "height": 700}) as phone:
        page = phone.new_page()
        page.goto(address(few))
        files(page)
        beneath = page.locator("#classes .give").nth(14).bounding_box()
        place = (beneath["x"] + 20, beneath["y"] + 10)
        for tap_twice in (
            lambda: [page.touchscreen.tap(*place) for _ in range(2)],
            lambda: page.mouse.dblclick(*place),
        ):
            press(page, "l")
            assert page.evaluate(
                "at => document.elementFromPoint(...at).matches('#large img')", place
            )
            tap_twice()
            press(page)
            expect(page.locator("#large")).to_be_hidden()
            assert not saved()


def test_a_long_class_name_leaves_the_photo_and_its_name_in_sight(
    sitting, address, tab, screenshot
):
    name = "cardboard from the second sorting line of the northern plant, wet or torn"
    write_tree(Path("photos"), {f"{name if n else 'glass'}/{n}.jpg": jpeg(n) for n in range(25)})
    page = tab(address(sitting("photos")))
    files(page)
    answer(page, "b", "card")
    screenshot(page, "label-long-names")
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 620})
        card, photo, label, file, text = (
            page.locator(f".card {part}").first.bounding_box()
            for part in ("", "img", ".label", ".file", ".file bdi")
        )
        assert photo["height"] >= 70
        assert label["y"] + label["height"] <= card["y"] + card["height"] + 1
        assert text["x"] + text["width"] <= file["x"] + file["width"]


def test_sorting_writes_only_a_new_folder_that_it_named(taught):
    write_tree(Path("photos-sorted"), {"red/0.jpg": "mine"})
    for other in ("photos-sorted", "elsewhere"):
        with pytest.raises(ConflictError):
            taught.sort_into(str(Path(other).resolve()), True)
    taught.book.change([Change("58.jpg", None, Decision("", "dropped"))])
    taught.book.change([Change("59.jpg", None, Decision("", "skipped"))])
    counts = taught.sort_into(taught.status()["sorted_folder"], True)
    sure = {card["file"] for card in taught.page("class", "red") + taught.page("class", "blue")}
    others = [f"{n}.jpg" for n in range(30, 58)]
    sure |= {
        f for f, s in zip(others, taught.suggestions_for(others), strict=True) if s["confident"]
    }
    assert len(sure) > 40
    assert counts == {"labelled": 30, "suggested": len(sure) - 30, "unsure": 59 - len(sure)}
    copies = {path.name: path for path in Path("photos-sorted-2").glob("*/*")}
    wanted = {f"{n}.jpg": ("red", "blue")[n % 2] for n in range(60) if n != 58}
    wanted |= dict.fromkeys(wanted.keys() - sure, "unsure")
    assert {name: path.parent.name for name, path in copies.items()} == wanted
    assert all(path.read_bytes() == Path("photos", n).read_bytes() for n, path in copies.items())
    assert Path("photos-sorted/red/0.jpg").read_text() == "mine" and not Path("elsewhere").exists()


def test_sorted_copies_never_go_inside_the_source(sitting, tinted, tmp_path):
    tinted(2)
    opened = sitting("photos", labels="photos/labels.csv")
    assert opened.status()["sorted_folder"] == str(tmp_path / "photos-sorted")


@pytest.mark.parametrize("restart", [False, True])
def test_digits_outlast_two_renames_in_the_file(sitting, tinted, stack, restart):
    tinted(3)
    opened = sitting("photos")
    for name in ("zebra", "spare", "mole", "ant"):
        opened.book.add_class(name)
    labels = enumerate(("zebra", "mole", "ant"))
    opened.book.change([Change(f"{n}.jpg", None, Decision(to, "labelled")) for n, to in labels])
    opened.book.remove_class("spare")
    path = Path("labels.csv")
    path.write_bytes(path.read_bytes().replace(b"zebra", b"yak").replace(b"mole", b"bee"))
    if restart:
        stack.close()
        opened = sitting("photos")
    places = {each["name"]: each["place"] for each in opened.status()["classes"]}
    assert places == {"yak": 0, "bee": 2, "ant": 3}
