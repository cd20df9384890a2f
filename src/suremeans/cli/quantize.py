"""`suremeans quantize`: reduce an image to k colours."""

import argparse
import sys
from typing import Any

from suremeans.cli.options import add_command, add_search, progress, whole_number

EXAMPLES = """\
  suremeans quantize photo.jpg -k 16 --out photo.png
  suremeans quantize logo.png -k 4 --out logo.gif
"""


def register(commands: Any) -> None:
    parser = add_command(
        commands, "quantize", "reduce an image to a palette of k colours", EXAMPLES
    )
    parser.add_argument("image", metavar="IMAGE", help="PNG, JPEG, WebP, GIF, TIFF and others")
    parser.add_argument(
        "-k",
        type=lambda text: whole_number(text, 1, 256),
        default=16,
        help="colours, up to 256 (default: 16)",
    )
    parser.add_argument("--out", required=True, metavar="FILE", help=".png, .gif, .bmp or .tiff")
    add_search(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    import numpy as np

    from suremeans.algorithms.settings import Settings
    from suremeans.api import quantize
    from suremeans.inputs.images import read_image
    from suremeans.util.files import check_outputs, descriptor, replacing
    from suremeans.util.text import counted, printable

    check_outputs([options.out], [options.image])
    pixels, profile, is_converted = read_image(options.image)
    kind = quantize.check_format(options.out, pixels)
    settings = Settings(
        options.k, dtype=np.float32, effort=options.effort, time_limit=options.time_limit
    )
    with progress() as listener:
        result = quantize.quantize(pixels, settings, options.seed, listener)
    with replacing(options.out) as stream:
        quantize.write_image(stream, kind, result, profile)
    error = (
        f"RMS error {result.error:.2f} of 255" + ", after conversion to 8-bit RGB" * is_converted
    )
    verdict = error if result.error or is_converted else "exact"
    summary = sys.stderr if descriptor(options.out) == 1 else sys.stdout
    print(f"{counted(result.colors, 'colour')} to {len(result.palette)}, {verdict}", file=summary)
    print(f"Wrote {printable(options.out)}", file=summary)
    return 0
