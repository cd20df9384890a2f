"""Reduces an image to a palette, by clustering its distinct colours weighted by their pixels."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from suremeans.algorithms.settings import Settings
from suremeans.algorithms.solve import solve
from suremeans.backends.cpu.build import shard_of
from suremeans.progress import Listener
from suremeans.util.arrays import membership
from suremeans.util.types import Floats, Integers

FORMATS = {".png": "PNG", ".gif": "GIF", ".bmp": "BMP", ".tif": "TIFF", ".tiff": "TIFF"}
# Further than any two colours, so that opaque, translucent and clear pixels never mix.
_OPACITY_GAP = 1e4
_FIRST_OPAQUE = 255 << 24  # of the packed colours


@dataclass(frozen=True)
class Quantized:
    indices: Integers  # by row and column
    palette: Integers  # red, green, blue and alpha
    colors: int  # in the original
    error: float  # root mean square per channel, out of 255


def quantize(
    pixels: Integers, settings: Settings, seed: int, listener: Listener | None
) -> Quantized:
    packed = np.ascontiguousarray(pixels).view("<u4")[..., 0]
    distinct, counts = np.unique(packed, return_counts=True)
    colors = distinct.view(np.uint8).reshape(-1, 4)
    palette: Integers = colors
    labels: Integers = np.arange(len(colors))
    error = 0.0
    if len(colors) > settings.k:
        points, weights = _points(colors), counts.astype(np.float64)
        kinds = len(np.unique(points[:, -1])) if points.shape[1] > 3 else 1
        if settings.k < kinds:
            raise ValueError(f"Keeping this image's transparency takes at least {kinds} colours.")
        shard = shard_of(points, weights, reused=True)
        found = solve(shard, settings, np.random.RandomState(seed), listener)
        palette = _palette(colors, weights, shard.labels(found.centers), settings.k)
        labels, _, cost = shard.nearest(_points(palette, points.shape[1]))
        error = (cost / packed.size / min(4, points.shape[1])) ** 0.5
    used, labels = np.unique(labels, return_inverse=True)
    return Quantized(_looked_up(packed, distinct, labels), palette[used], len(colors), error)


def _looked_up(packed: Integers, distinct: Integers, labels: Integers) -> Integers:
    """Each pixel's label. Opaque colours are few enough for a table, which beats a search."""
    if distinct[0] < _FIRST_OPAQUE:
        return labels.astype(np.uint8)[np.searchsorted(distinct, packed)]
    table = np.empty(1 << 24, np.uint8)
    table[distinct - _FIRST_OPAQUE] = labels
    return table[packed - _FIRST_OPAQUE]


def _points(colors: Integers, width: int | None = None) -> Floats:
    """A colour counts for as much as it shows, so hidden colours all become one."""
    points = colors.astype(np.float32)
    alpha = points[:, 3:]
    if width == 3 or (width is None and (alpha == 255).all()):
        return np.ascontiguousarray(points[:, :3])
    opacity = _OPACITY_GAP * (np.sign(alpha) + (alpha == 255))
    return np.hstack([points[:, :3] * alpha / 255, alpha, opacity], dtype=np.float32)


def _palette(colors: Integers, weights: Floats, labels: Integers, k: int) -> Integers:
    """Each cluster's mean colour. Its alpha stays 0, 255 or between, as its pixels' are."""
    alpha = colors[:, 3].astype(np.float64)
    members = membership(labels, k, weights)
    sizes, shown = members.sum(axis=1), members @ alpha
    rgb = members @ (colors[:, :3] * alpha[:, None]) / np.maximum(shown, 1)[:, None]
    means = np.column_stack([rgb, shown / np.maximum(sizes, 1)])
    palette: Integers = np.rint(means[sizes > 0]).astype(np.uint8)
    return palette


def check_format(path: str, pixels: Integers) -> str:
    """Pillow's name for the output's format, if it can hold these pixels."""
    kind, alpha = FORMATS.get(Path(path).suffix.lower()), pixels[..., 3]
    if kind is None:
        raise ValueError(f"{path} cannot hold a palette. End the name in {', '.join(FORMATS)}.")
    if kind != "PNG" and (alpha < 255).any() and (kind != "GIF" or (alpha % 255).any()):
        raise ValueError(f"{kind} cannot hold this image's transparency. Write a .png file.")
    return kind


def write_image(stream: BinaryIO, kind: str, result: Quantized, profile: bytes | None) -> None:
    indices, alpha = result.indices, result.palette[:, 3]
    options: dict[str, object] = {"icc_profile": profile} if profile else {}
    if kind == "GIF" and not alpha.all():  # it has one clear entry
        options["transparency"] = clear = int(alpha.argmin())
        indices = np.where(alpha[indices] == 0, clear, indices)
    elif (alpha < 255).any():
        options["transparency"] = alpha.tobytes()
    image = Image.fromarray(indices)
    image.putpalette(result.palette[:, :3].tobytes())
    image.save(stream, kind, **options)
