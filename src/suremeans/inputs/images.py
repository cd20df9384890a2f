"""Reads an image as upright pixels of 8 bits a channel. Pillow's modes do not give the depth."""

import warnings
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from suremeans.util.types import Integers

MOST_PIXELS = 150_000_000
_TAGS = ExifTags.Base
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PLAIN_MODES = "1", "L", "LA", "P", "PA", "RGB", "RGBA"
_DEEP_GREY_FORMATS = "PNG", "TIFF", "PPM", "JPEG2000"  # in which Pillow's values are unsigned
_DEPTH_UNTOLD = "AVIF", "DDS", "JPEG2000"  # Pillow reduces these without a trace


class Picture(NamedTuple):
    pixels: Integers  # by row and column: red, green, blue and alpha
    profile: bytes | None  # of their colours
    is_converted: bool  # whether they may differ from the file's, in depth or colour space


class _RefusalError(ValueError):
    pass


def read_image(path: str) -> Picture:
    with open(path, "rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            return _picture(stream)
        except Image.DecompressionBombError:
            raise ValueError(f"{path} is over the limit of {MOST_PIXELS:,} pixels.") from None
        except _RefusalError as refusal:
            raise ValueError(f"{path} {refusal}") from None
        except MemoryError:
            raise
        except Exception:  # each of Pillow's readers has its own
            raise ValueError(f"{path} is damaged, or is not an image of a known kind.") from None


def _picture(stream: BinaryIO) -> Picture:
    image: Any = Image.open(stream)
    if image.width * image.height > MOST_PIXELS:
        raise Image.DecompressionBombError
    if image.format != "MPO" and (frames := getattr(image, "n_frames", 1)) > 1:
        raise _RefusalError(f"has {frames} frames. Only still images can be quantized.")
    is_deep = _is_deep(image)  # which is forgotten once it is loaded
    is_signed = 2 in getattr(image, "tag_v2", {}).get(_TAGS.SampleFormat, ())
    if is_signed or image.mode.startswith(("I", "F")):
        return _deep_grey(image)
    if is_deep and image.format == "PNG" and "transparency" in image.info:
        return Picture(_keyed(image, stream), image.info.get("icc_profile"), True)
    pixels = np.asarray(_upright(image).convert("RGBA"))
    profile = image.info.get("icc_profile") if image.mode in ("RGB", "RGBA", "P") else None
    is_converted = is_deep or image.mode not in _PLAIN_MODES
    return Picture(pixels, profile if isinstance(profile, bytes) else None, is_converted)


def _upright(image: Any) -> Any:
    """Pillow's own function also rewrites the other EXIF tags, and fails on odd ones."""
    image.load()  # which turns a TIFF, and removes its tag
    try:
        turn = _TURNS.get(image.getexif().get(_TAGS.Orientation))
    except Exception:  # viewers, too, show a picture whose EXIF is damaged
        return image
    return image if turn is None else image.transpose(turn)


def _is_deep(image: Any) -> bool:
    """Whether a channel may have more than 8 bits."""
    if image.format == "TIFF":
        return bool(max(image.tag_v2.get(_TAGS.BitsPerSample, (1,))) > 8)
    if image.format == "PPM" and image.mode != "1":
        return any(codec != "raw" and arguments[-1] > 255 for codec, *_, arguments in image.tile)
    decoders = (f"{codec} {arguments}" for codec, *_, arguments in image.tile)
    return image.format in _DEPTH_UNTOLD or any(";16B" in d or "SGI16" in d for d in decoders)


def _deep_grey(image: Any) -> Picture:
    """Pillow's conversion would clip these values, and not scale them."""
    is_16_bits = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    if not (is_16_bits and image.format in _DEEP_GREY_FORMATS):
        raise _RefusalError(
            "has signed, floating or 32-bit pixels. Save it as a PNG of 8 or 16 bits."
        )
    tags = getattr(image, "tag_v2", {})
    white = 2 ** tags.get(_TAGS.BitsPerSample, (16,))[0] - 1
    values, levels = np.asarray(_upright(image)), np.arange(white + 1)
    grey = np.rint(levels * 255 / white)
    is_rounded = grey * white != levels * 255
    if tags.get(_TAGS.PhotometricInterpretation) == 0:  # white is zero
        grey = grey[::-1]
    alpha = 255 * (levels != image.info.get("transparency", -1))
    colors = np.column_stack([grey, grey, grey, alpha]).astype(np.uint8)
    return Picture(colors[values], None, bool(is_rounded[values].any()))


def _keyed(image: Any, stream: BinaryIO) -> Integers:
    """A 16-bit PNG in which one colour is clear. Pillow keeps only the high bytes of a pixel."""
    key = np.array(image.info.pop("transparency"))
    pixels = np.array(_upright(image).convert("RGBA"))
    swapped: Any = Image.open(stream)  # read in the other byte order, it gives the low bytes
    swapped.tile = [tile._replace(args="RGB;16L") for tile in swapped.tile]
    is_clear = (pixels[..., :3] == key >> 8) & (np.asarray(_upright(swapped)) == key & 255)
    pixels[is_clear.all(axis=2), 3] = 0
    return pixels
