import numpy as np
import pytest
from helpers import class_files, convert, encoded, picture, write_tree
from PIL import Image, ImageDraw

from dogs_cats.data import images, likeness


def signatures(files):
    found = b"".join(likeness.signature(images.clean(data).thumbnail) for data in files)
    return np.frombuffer(found, np.uint8).reshape(-1, likeness.SIGNATURE_BYTES)


def part(seed, noise=3, crack=True):
    """A solar cell: always the same but for the sensor's noise and where its small crack is."""
    random = np.random.default_rng(seed)
    image = Image.new("L", (128, 128), 130)
    draw = ImageDraw.Draw(image)
    for x in (32, 64, 96):
        draw.line((x, 0, x, 128), fill=230, width=3)
    if crack:
        start = 20 + 9 * np.array(divmod(seed, 10))
        draw.line((*start, *start + random.uniform(-18, 18, 2)), fill=50)
    return Image.fromarray(np.uint8(random.normal(np.asarray(image), noise).clip(0, 255)))


def scan(seed):
    return part(seed, noise=14, crack=False)


def resized(image, seed):
    scale, quality = np.random.default_rng(seed).uniform((0.5, 60), (0.9, 95))
    size = round(image.width * scale), round(image.height * scale)
    return encoded(image.resize(size), quality=int(quality))


@pytest.mark.long
def test_resized_copies_are_found_among_scans_that_all_look_alike():
    """They are too many to compare all at once."""
    known = signatures(encoded(scan(n), "png") for n in range(1400))
    found = likeness.are_copies(signatures(resized(scan(n), n) for n in range(1380, 1460)), known)
    assert found[:20].sum() >= 19 and not found[20:].any()


@pytest.mark.parametrize("noise", [0, 3])
def test_parts_with_a_crack_in_different_places_are_not_duplicates(noise, tmp_path):
    files = {f"{'ab'[n % 2]}/{n}.png": encoded(part(n, noise), "png") for n in range(100)}
    found = convert(write_tree(tmp_path, files))
    assert found.manifest.duplicates == []
    assert len(found.splits["validation"]) == 10
    each = signatures(files.values())
    assert not likeness.are_copies(each[:30], each[30:]).any()


def test_a_few_look_alikes_stay_together_and_only_the_copy_among_them_is_listed(tmp_path):
    parts = {f"a/part{n}.png": encoded(part(n), "png") for n in range(4)}
    parts["a/part0.webp"] = encoded(part(0), "webp", quality=95)
    write_tree(tmp_path, class_files("a", "b", count=10) | parts)
    found = convert(tmp_path, fold="all")
    assert found.manifest.duplicates == [["a/part0.png", "a/part0.webp"]]
    groups = dict(zip(found.splits["train"].names, found.groups("train"), strict=True))
    assert {name for name in groups if groups[name] == groups["a/part0.png"]} == parts.keys()


def test_a_photo_that_is_known_several_times_is_still_found():
    photos = [picture(n, (160, 120)) for n in range(10)]
    known = [encoded(photo) for photo in photos] * 9 + [resized(photos[0], n) for n in range(3)]
    new = [resized(photos[0], 7), encoded(picture("other"))]
    assert likeness.are_copies(signatures(new), signatures(known)).tolist() == [True, False]


def test_the_same_pattern_in_another_colour_is_no_copy():
    grey = np.asarray(picture(0).convert("L"))[..., None] // 2
    red, green = (Image.fromarray(np.uint8(grey + tint)) for tint in ([100, 0, 0], [0, 51, 0]))
    assert not likeness.are_copies(signatures([encoded(red)]), signatures([encoded(green)]))[0]


def test_blank_images_and_unknown_signatures_match_nothing():
    blank = signatures([encoded(Image.new("RGB", (40, 32), "grey"))])
    for each in (blank, np.zeros_like(blank)):
        assert likeness.are_copies(each, each).tolist() == [False]
    assert likeness.are_copies(blank, blank[:0]).tolist() == [False]
    assert likeness.are_copies(blank[:0], blank).tolist() == []
