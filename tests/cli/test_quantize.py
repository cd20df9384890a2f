import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import reference
from PIL import Image, ImageOps


def photo(channels=3):
    return np.random.default_rng(0).integers(256, size=(30, 40, channels), dtype=np.uint8)


def pixels(name, mode="RGBA"):
    with Image.open(name) as image:
        assert image.mode == "P"
        return np.asarray(image.convert(mode))


@pytest.mark.parametrize("out", ["o.png", "o.gif", "o.bmp", "o.tiff"])
def test_each_pixel_gets_its_nearest_colour_and_beats_median_cut(run, out):
    Image.fromarray(photo()).save("i.png")
    run(f"quantize i.png -k 8 --out {out}")
    before, after = photo().reshape(-1, 3), pixels(out, "RGB").reshape(-1, 3)
    palette, labels = np.unique(after, axis=0, return_inverse=True)
    assert len(palette) == 8
    reference.assert_nearest(before, palette, labels)
    rival = np.reshape(Image.fromarray(photo()).quantize(8).getpalette(), (-1, 3))
    assert reference.cost(before, palette) < reference.cost(before, rival)


def test_few_colours_are_kept_exactly(run):
    image = photo(4)[0][photo()[..., 0] % 7]
    Image.fromarray(image).save("i.png")
    assert "exact" in run("quantize i.png -k 7 --out o.png").out
    np.testing.assert_array_equal(pixels("o.png"), image)


@pytest.mark.parametrize(("alphas", "out"), [([0, 255], "o.gif"), ([0, 3, 250, 255], "o.png")])
def test_clear_stays_clear_and_opaque_stays_opaque(run, alphas, out):
    image = photo(4)
    image[..., 3] = np.take(alphas, image[..., 3] % len(alphas))
    Image.fromarray(image).save("i.png")
    run(f"quantize i.png -k 6 --out {out}")
    for alpha in 0, 255:
        np.testing.assert_array_equal(pixels(out)[..., 3] == alpha, image[..., 3] == alpha)
    assert "transparency" in run("quantize i.png -k 6 --out o.bmp", 1).err


def test_the_picture_stays_upright(run):
    image, exif = photo() // 255 * 255, Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    Image.fromarray(image).save("i.png", exif=exif)
    run("quantize i.png -k 8 --out o.png")
    np.testing.assert_array_equal(pixels("o.png", "RGB"), np.rot90(image, -1))


def test_sixteen_bits_are_scaled(run):
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save("i.png")
    run("quantize i.png -k 4 --out o.png")
    assert pixels("o.png", "L").tolist() == [[0, 100, 255]]


def grey_tiff(bits, photometric, data):
    tags = {256: 2, 257: 1, 258: bits, 259: 1, 262: photometric, 273: 110, 278: 1, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + data


def png(bits, color_type, data, key=()):
    """Of two pixels."""
    chunks = [b"IHDR" + struct.pack(">IIBB3x", 2, 1, bits, color_type)]
    chunks += [b"tRNS" + deep(*key)] if key else []
    chunks += [b"IDAT" + zlib.compress(b"\0" + data), b"IEND"]
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def deep(*values):
    return struct.pack(f">{len(values)}H", *values)


DEPTHS = {  # a file, its two pixels' grey and alpha, and whether 8 bits hold them
    "12 bits": (grey_tiff(12, 1, b"\x80\x0f\xff"), [[128, 255], [255, 255]], False),
    "white is zero": (grey_tiff(16, 0, b"\0\0\x0a\x0a"), [[255, 255], [245, 255]], True),
    "pgm": (b"P5 2 1 65535\n" + deep(257, 65535), [[1, 255], [255, 255]], True),
    "10-bit pgm": (b"P2 2 1 1023\n512 1023\n", [[128, 255], [255, 255]], False),
    "ppm": (b"P6 2 1 65535\n" + deep(1, 1, 1, 2, 2, 2), [[0, 255], [0, 255]], False),
    "grey": (png(16, 0, deep(1, 2)), [[0, 255], [0, 255]], False),
    "grey key": (png(16, 0, deep(1, 2), [2]), [[0, 255], [0, 0]], False),
    "4-bit key": (png(4, 0, b"\x12", [2]), [[17, 255], [34, 0]], True),
    "grey and alpha": (png(16, 4, deep(258, 65535, 0, 0)), [[1, 255], [0, 0]], False),
    "colour": (png(16, 2, deep(*[258] * 3, *[259] * 3)), [[1, 255], [1, 255]], False),
    "key": (png(16, 2, deep(*[258] * 3, *[259] * 3), [259] * 3), [[1, 255], [1, 0]], False),
}


@pytest.mark.parametrize(("content", "expected", "is_exact"), DEPTHS.values(), ids=DEPTHS)
def test_samples_mean_what_the_file_says(run, content, expected, is_exact):
    Path("image").write_bytes(content)
    assert ("exact" in run("quantize image --out o.png").out) == is_exact
    assert pixels("o.png")[0, :, ::3].tolist() == expected


@pytest.mark.parametrize("name", ["i.png", "i.tif"])
@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation(run, name, orientation):
    image = Image.fromarray(photo()[:2, :3])
    image.getexif()[0x0112] = orientation
    image.save(name, exif=image.getexif())
    run(f"quantize {name} --out o.png")
    np.testing.assert_array_equal(pixels("o.png", "RGB"), ImageOps.exif_transpose(image))


def test_odd_exif_is_no_obstacle(run):
    turned = struct.pack("<IHHHIIHHI4sI", 8, 2, 274, 3, 1, 6, 282, 2, 3, b"72", 0)  # 72 as text
    for exif, shape in (b"II*\0" + turned, (1, 2)), (b"nonsense", (2, 1)):
        Image.new("L", (1, 2)).save("i.jpg", exif=b"Exif\0\0" + exif)
        run("quantize i.jpg --out o.png")
        assert pixels("o.png", "L").shape == shape


def test_refusals(run):
    first, second = Image.fromarray(photo()), Image.fromarray(photo()[::-1])
    first.save("i.png")
    first.save("moving.gif", save_all=True, append_images=[second])
    Path("cut.png").write_bytes(Path("i.png").read_bytes()[:900])
    for line, message in {
        "i.png --out i.png": "is an input",
        "i.png --out o.jpg": "cannot hold a palette",
        "moving.gif --out o.png": "2 frames",
        "cut.png --out o.png": "damaged",
        "penguins.csv --out o.png": "not an image",
    }.items():
        assert message in run(f"quantize {line}", 1).err
    assert not list(Path().glob("o.*"))
