import io
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from helpers import encoded, picture, python
from PIL import Image

from dogs_cats.data import augmentation, images

PICTURE = picture(0, (96, 64))
RGB, GREY = np.asarray(PICTURE), np.asarray(PICTURE.convert("L").convert("RGB"))
JPEG = encoded(PICTURE, quality=95)


def seen(data):
    """The pixels that training gets."""
    image = images.clean(data)
    return augmentation.decode_box(
        tf.constant(image.encoded), (0, 0, image.height, image.width)
    ).numpy()


def bmp(bits, row_bytes, palette=b""):
    rows = b"".join(reversed(row_bytes))
    header = struct.pack(
        "<IiiHHIIiiII", 40, 96, 64, 1, bits, 0, len(rows), 0, 0, len(palette) // 4, 0
    )
    start = 54 + len(palette)
    return b"BM" + struct.pack("<III", start + len(rows), 0, start) + header + palette + rows


def bmp_16():
    five = RGB.astype(np.uint16) >> 3
    return bmp(16, [row.tobytes() for row in five[..., 0] << 10 | five[..., 1] << 5 | five[..., 2]])


def bmp_4():
    levels = GREY[..., 0] // 16
    palette = b"".join(bytes([17 * n] * 3 + [0]) for n in range(16))
    return bmp(4, [row.tobytes() for row in levels[:, ::2] << 4 | levels[:, 1::2]], palette)


def half_clear(mode):
    image = PICTURE.convert(mode)
    image.putalpha(Image.fromarray(np.uint8(np.indices((64, 96))[1] >= 48) * 255))
    wanted = (RGB if mode == "RGB" else GREY).copy()
    wanted[:, :48] = 255
    return encoded(image, "png"), wanted


FORMS = {
    **{kind: (encoded(PICTURE, kind), RGB) for kind in ("png", "bmp", "webp", "tiff")},
    "1-bit bmp": (
        encoded(PICTURE.convert("1"), "bmp"),
        np.asarray(PICTURE.convert("1").convert("RGB")),
    ),
    "4-bit bmp": (bmp_4(), GREY),
    "16-bit bmp": (bmp_16(), RGB),
    "animated gif": (
        encoded(PICTURE, "gif", save_all=True, append_images=[picture(1, (96, 64))]),
        RGB,
    ),
    "grey jpeg": (encoded(PICTURE.convert("L")), GREY),
    "grey with alpha": half_clear("L"),
    "rgba": half_clear("RGB"),
    "palette": (encoded(PICTURE.quantize(), "png"), RGB),
    "cmyk": (encoded(PICTURE.convert("CMYK"), quality=95), RGB),
    "progressive": (encoded(PICTURE, progressive=True), RGB),
    "no jfif header": (JPEG[:2] + JPEG[20:], RGB),
    "no end marker": (JPEG[:-2], RGB),
    "mpo": (encoded(PICTURE, "mpo", save_all=True, append_images=[picture(1, (96, 64))]), RGB),
    "16-bit png": (encoded(Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), "png"), GREY),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_picture_as_rgb(form):
    data, wanted = FORMS[form]
    assert np.abs(seen(data).astype(int) - wanted).mean() < 8


@pytest.mark.long
def test_heic_is_read_with_the_extra():
    import pillow_heif

    buffer = io.BytesIO()
    pillow_heif.from_pillow(PICTURE).save(buffer, quality=90)
    assert np.abs(seen(buffer.getvalue()).astype(int) - RGB).mean() < 8


def test_heic_without_the_extra_names_it():
    code = """
import sys
sys.modules["pillow_heif"] = None
from dogs_cats.data import images
print(images.try_clean(lambda: b"\\0\\0\\0\\x18ftypheic" + bytes(40)))
"""
    assert "`heic` extra" in python(code).out


STORED = {2: RGB[:, ::-1], 3: RGB[::-1, ::-1], 4: RGB[::-1], 5: RGB.swapaxes(0, 1)}
STORED |= {6: np.rot90(RGB), 7: RGB.swapaxes(0, 1)[::-1, ::-1], 8: np.rot90(RGB, -1)}


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("kind", ["jpeg", "png"])
def test_exif_orientation_is_made_upright(orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(Image.fromarray(STORED[orientation]), kind, exif=exif)
    assert np.abs(seen(data).astype(int) - RGB).mean() < 8


@pytest.mark.parametrize("at", [20, JPEG.index(b"\xff\xda"), len(JPEG) - 2])
def test_stray_bytes_leave_no_decoder_warning(at, capfd):
    damaged = JPEG[:at] + b"stray bytes here" + JPEG[at:]
    tf.io.decode_jpeg(damaged)
    assert "extraneous" in capfd.readouterr().err
    pixels = seen(damaged)
    tf.io.decode_jpeg(images.clean(damaged).encoded)
    assert capfd.readouterr().err == ""
    assert np.abs(pixels.astype(int) - RGB).mean() < 8


@pytest.mark.parametrize("form", ["png", "grey jpeg", "progressive", "no jfif header"])
def test_a_clean_image_keeps_its_bytes(form):
    assert images.clean(FORMS[form][0]).encoded == FORMS[form][0]


def test_a_very_large_photo_is_scaled_down_once():
    image = images.clean(encoded(picture(0, (4000, 3000))))
    assert (image.width, image.height) == (1155, 866)
    assert images.clean(image.encoded).encoded == image.encoded


def huge_png():
    data = encoded(PICTURE, "png")
    header = b"IHDR" + struct.pack(">II", 20_000, 13_000) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (JPEG[: len(JPEG) // 2], "cut short"),
        (JPEG[: len(JPEG) // 2] + b"\xff\xd9", "cut short"),
        (JPEG[:30], "cut short"),
        (FORMS["png"][0][:900], "cut short"),
        (b"<html>", "not an image"),
        (huge_png(), "250 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_image_gives_its_reason(data, reason):
    assert reason in images.try_clean(lambda: data)


def test_an_oversized_file_is_refused_unread():
    assert "256 MiB" in images.try_clean(lambda: images.read_limited(2**29, pytest.fail))
