"""The one cleaning path: any image file to an upright JPEG or PNG that TensorFlow reads silently."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import simplejpeg
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from dogs_cats.base.files import READ_ERRORS
from dogs_cats.data import deep_pixels, tiffs
from dogs_cats.data.deep_pixels import Extent, Range
from dogs_cats.data.tiffs import ORIENTATION

MAX_PIXELS = 250_000_000
MAX_BYTES = 256 * 2**20
LARGE_PIXELS = 3_000_000
SCALED_PIXELS = 1_000_000
NEARLY_WHITE = 224
LEAST_DARK_SHARE = 0.02
THUMBNAIL_SIDE = 45
_PNG_COMPRESSION = 3

SUFFIXES = re.compile(
    r"\.(jpe?g|jfif|jpe|mpo|png|bmp|gif|webp|tiff?|hei[cf]|avif|p[pg]m|jp[2fx]|j2[ck])$", re.I
)
_HEIC = rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)"
_TIFF = rb"II[*+]\0|MM\0[*+]"
_SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|BM....\0\0\0\0..\0\0|RIFF....WEBP|....ftypavif|"
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51|" + _TIFF + b"|" + _HEIC,
    re.DOTALL,
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "HEIF", "AVIF", "PPM", "JPEG2000")
_FORMATS_NOT_READ = {
    "DICOM": rb".{128}DICM",
    "OpenEXR": rb"v/1\x01",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "12-bit JPEG": rb"\xff\xd8.{0,400}\xff[\xc1-\xc3]\0[\x0b\x11]\x0c",
    "Photoshop": rb"8BPS",
    "PDF": rb"%PDF-",
    "FITS": rb"SIMPLE  =",
    "NumPy": rb"\x93NUMPY",
    "SVG": rb"(<\?xml.{0,300})?<svg",
}
_DECODER_LACKS_MEMORY = re.compile(r"(?i)(out of|insufficient|not enough) memory|memory alloc")


class UnreadableImageError(Exception):
    """Says why, in a few words."""


class TemporaryFault(str):
    """A reason that is not in the file itself, so that a later try may succeed."""


@dataclass(frozen=True, slots=True)
class CleanImage:
    encoded: bytes
    format: str
    height: int
    width: int
    thumbnail: bytes
    """THUMBNAIL_SIDE squared RGB pixels, by which copies are found."""
    extent: Extent | None = None
    """The values that the file used, if it had more than 8 bits."""
    omission: str | None = None
    """What was left out of a TIFF."""


def looks_encoded(start: bytes) -> bool:
    return bool(_SIGNATURES.match(start))


def check_size(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise UnreadableImageError(f"{byte_count / 2**20:,.0f} MiB, over the limit of 256 MiB")


def clean(data: bytes, pixel_range: Range | None = None) -> CleanImage:
    """`data` itself if it is already clean, else the picture that it shows, encoded again.

    `pixel_range` gives black and white for pixels of more than 8 bits.
    """
    if not data:
        raise UnreadableImageError("empty file")
    check_size(len(data))
    try:
        if re.match(_TIFF, data):
            return _tiff(data, pixel_range)
        return _untouched_jpeg(data) or _through_pillow(data, pixel_range)
    except (UnreadableImageError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise UnreadableImageError(_why_unidentified(data)) from None
    except tiffs.UnusableTiffError as error:
        raise UnreadableImageError(str(error)) from None
    except Image.DecompressionBombError:
        raise UnreadableImageError("over the limit of 250 megapixels") from None
    except Exception as error:  # decoders raise nearly every type on damaged input
        if _DECODER_LACKS_MEMORY.search(str(error)):
            raise MemoryError from None
        raise UnreadableImageError(f"cut short or damaged ({error})") from None


def _why_unidentified(data: bytes) -> str:
    if re.match(_HEIC, data, re.DOTALL) and "HEIF" not in _formats():
        return "HEIC needs the `heic` extra: in the project's folder, pip install '.[heic]'"
    for name, signature in _FORMATS_NOT_READ.items():
        if re.match(signature, data, re.DOTALL):
            return f"a {name} file, a format that is not read; save it as PNG or TIFF"
    return "cut short or damaged" if looks_encoded(data) else "not an image"


def try_clean(read: Callable[[], bytes], pixel_range: Range | None = None) -> CleanImage | str:
    """The image that `read` gives, or the reason why it is unreadable."""
    try:
        return clean(read(), pixel_range)
    except UnreadableImageError as error:
        return TemporaryFault(error) if "pip install" in str(error) else str(error)
    except MemoryError:
        return TemporaryFault("too little memory to decode it; free some, or scale the image down")
    except (OSError, NotImplementedError, *READ_ERRORS) as error:
        return TemporaryFault(f"cannot be read ({getattr(error, 'strerror', None) or error})")


def read_limited(size: int, read: Callable[[], bytes]) -> bytes:
    """Refuses a file of that `size` before it is in memory."""
    check_size(size)
    return read()


def from_pillow(image: Image.Image) -> bytes:
    """The image as a lossless file, so that `clean` treats it as it would the original."""
    if isinstance(image, TiffImageFile) and image.fp and image.tile and not image.tell():
        image.fp.seek(0)  # it is not decoded yet, so its tags and other pages can still count
        return image.fp.read()
    image = ImageOps.exif_transpose(image)
    if (values := deep_pixels.grey_values(image)) is None:
        # Compressing takes longer than a small network does, so it is only for keeping to the limit.
        is_huge = image.width * image.height > MAX_BYTES // 4
        return _encode(_as_grey_or_rgb(image), "png", _PNG_COMPRESSION if is_huge else 0)
    buffer = io.BytesIO()
    Image.fromarray(values).save(buffer, "tiff")
    return buffer.getvalue()


def from_pixels(pixels: np.ndarray) -> bytes:
    """uint8 [height, width, channels], as a PNG."""
    return _encode(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels), "png")


def _untouched_jpeg(data: bytes) -> CleanImage | None:
    """The usual case, decided by a strict decode at reduced scale, which still reads every bit."""
    size = _plain_jpeg_size(data)
    if size is None or size[0] * size[1] > LARGE_PIXELS:
        return None
    height, width = size
    shrink = next((n for n in (8, 4, 2) if min(size) >= 2 * THUMBNAIL_SIDE * n), 1)
    rows, columns = -(-height // shrink), -(-width // shrink)
    try:
        pixels = simplejpeg.decode_jpeg(
            data, "RGBX", min_height=rows, min_width=columns, strict=True
        )
    except ValueError as error:
        if "premature end of jpeg file" in str(error).lower() and not data.endswith(b"\xff\xd9"):
            return _untouched_jpeg(data + b"\xff\xd9")  # perhaps only the end marker is missing
        if "premature end" in str(error).lower():
            raise UnreadableImageError("cut short") from None
        return None
    small = Image.frombuffer("RGBX", pixels.shape[1::-1], pixels, "raw", "RGBX", 0, 1)  # no copy
    box = (0, 0, width / shrink, height / shrink) if small.size == (columns, rows) else None
    return CleanImage(data, "jpeg", height, width, _thumbnail(small, box))


def _plain_jpeg_size(data: bytes) -> tuple[int, int] | None:
    """(height, width) of an upright, 8-bit, grey or colour JPEG with tidy headers, else None."""
    at = 2
    while data.startswith(b"\xff\xd8") and at + 10 <= len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if marker in (0xC0, 0xC1, 0xC2):
            height, width = (int.from_bytes(data[at + n : at + n + 2]) for n in (5, 7))
            return (height, width) if data[at + 4] == 8 and data[at + 9] in (1, 3) else None
        if marker == 0xE1 and data.startswith(b"Exif", at + 4) and _is_turned(data[at + 4 : end]):
            return None
        at = end
    return None


def _is_turned(exif_segment: bytes) -> bool:
    exif = Image.Exif()
    try:
        exif.load(exif_segment)
        return exif.get(ORIENTATION) in range(2, 9)
    except Exception:  # broken metadata does not spoil the picture
        return False


@cache
def _formats() -> tuple[str, ...]:
    try:
        import pillow_heif

        pillow_heif.register_heif_opener()
    except ImportError:
        pass
    Image.init()
    if Image.MAX_IMAGE_PIXELS:  # Pillow refuses twice its limit, which is below ours
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _tiff(data: bytes, pixel_range: Range | None) -> CleanImage:
    values, orientation, omission = tiffs.read(data, MAX_PIXELS)
    if values is None:
        found = _through_pillow(data, pixel_range)
        return replace(found, omission=found.omission or omission)
    is_deep = values.dtype != np.uint8
    image, extent = _as_8_bits(values, pixel_range) if is_deep else (Image.fromarray(values), None)
    image.getexif()[ORIENTATION] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    image = _scaled_down(image) if image.width * image.height > LARGE_PIXELS else image
    return _described(_encode(image, "png"), "png", image, extent, omission)


def _through_pillow(data: bytes, pixel_range: Range | None) -> CleanImage:
    opened = Image.open(io.BytesIO(data), formats=_formats())
    pixel_count = opened.width * opened.height
    if pixel_count > MAX_PIXELS:
        raise Image.DecompressionBombError
    if is_large := pixel_count > LARGE_PIXELS:
        scale = (SCALED_PIXELS / pixel_count) ** 0.5
        opened.draft(None, (max(1, int(opened.width * scale)), max(1, int(opened.height * scale))))
    values = deep_pixels.colour_values(opened, data)
    opened.load()
    values = deep_pixels.grey_values(opened) if values is None else values
    image: Image.Image = opened
    extent = None
    if values is not None:
        image, extent = _as_8_bits(values, pixel_range)
        image.getexif()[ORIENTATION] = opened.getexif().get(ORIENTATION, 1)
        if opened.mode == "RGBA":
            image.putalpha(opened.getchannel("A"))
    omission = None
    if (opened.format, opened.mode) == ("TIFF", "RGBA") and not tiffs.is_transparency(
        opened.getchannel("A")
    ):
        image, omission = image.convert("RGB"), tiffs.BAND_LEFT_OUT
    if opened.getexif().get(ORIENTATION) in range(2, 9):
        image = ImageOps.exif_transpose(image)
    image = _as_grey_or_rgb(image)
    image = _scaled_down(image) if is_large else image
    is_photo = opened.format in ("JPEG", "MPO", "HEIF", "AVIF") and max(image.size) < 2**15
    kind = "jpeg" if is_photo else "png"
    if not (image is opened and opened.format == "PNG" and _is_sound_png(data)):
        data = _encode(image, kind)
    return _described(data, kind, image, extent, omission)


def _described(
    data: bytes, kind: str, image: Image.Image, extent: Extent | None, omission: str | None
) -> CleanImage:
    return CleanImage(
        data, kind, image.height, image.width, _thumbnail(image, None), extent, omission
    )


def _as_8_bits(values: np.ndarray, pixel_range: Range | None) -> tuple[Image.Image, Extent]:
    extent = deep_pixels.extent(values)
    return deep_pixels.scaled(values, pixel_range or deep_pixels.range_alone(extent)), extent


def _scaled_down(image: Image.Image) -> Image.Image:
    scale = (SCALED_PIXELS / (image.width * image.height)) ** 0.5
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.LANCZOS)


def _as_grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = image.convert("RGBA")
        ground = Image.new("RGBA", image.size, "black" if _is_white_drawing(image) else "white")
        return Image.alpha_composite(ground, image).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _is_white_drawing(image: Image.Image) -> bool:
    """Whether nearly all that is drawn would vanish on white."""
    if image.getchannel("A").getextrema() == (255, 255):  # the usual case, and much quicker
        return False
    red, green, blue, alpha = map(np.asarray, image.split())
    is_dark = np.minimum(np.minimum(red, green), blue) < NEARLY_WHITE
    return bool(alpha[is_dark].sum() < LEAST_DARK_SHARE * alpha.sum())


def _is_sound_png(data: bytes) -> bool:
    """Pillow decodes past the bad checksums and missing end that TensorFlow stops at."""
    try:
        Image.open(io.BytesIO(data)).verify()
    except (OSError, SyntaxError):
        return False
    return data[24] == 8 and data.endswith(b"IEND\xaeB`\x82")


def _encode(image: Image.Image, kind: str, compress_level: int = _PNG_COMPRESSION) -> bytes:
    buffer = io.BytesIO()
    image.info = {}
    image.save(buffer, kind, quality=95, subsampling=0, compress_level=compress_level)
    return buffer.getvalue()


def _thumbnail(image: Image.Image, box: tuple[float, float, float, float] | None) -> bytes:
    small = image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR, box)
    return (small if small.mode == "RGB" else small.convert("RGB")).tobytes()
