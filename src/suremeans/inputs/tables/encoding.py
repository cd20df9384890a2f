"""Which encoding a text file has."""

import codecs
import contextlib
import io
import itertools
import re
from collections.abc import Iterator
from typing import TextIO

import chardet

from suremeans.inputs.paths import InputFile
from suremeans.util.text import quoted

_SKIMMED, _SAMPLED = 1 << 15, 1 << 20  # bytes: at a time up to the first accent, and from there on
_WORD = rb"[A-Za-z\x80-\xff][@-\xff]*"  # the second byte of an Asian letter may be ASCII
_IN_USE = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC
# A few accents fit many code pages, so that of Western Windows, the commonest, has a head start.
_WESTERN, _WESTERN_FACTOR, _WESTERN_BONUS = "cp1252", 4, 0.005
_NOT_WESTERN = (
    "[ŸÐðÝýÞþ]|[a-zà-ÿ][¡-¬¯-³¹-¿][a-zà-ÿ]"  # except for rare letters, or signs in a word
)


def find_encoding(file: InputFile, given: str | None) -> str:
    name = given or _guess(file)
    try:
        "".encode(name)  # refuses codecs that are not for text
    except LookupError:
        raise ValueError(f"There is no text encoding called {name}.") from None
    return codecs.lookup(name).name


def encoding_notes(file: InputFile, encoding: str, given: str | None) -> tuple[str, ...]:
    is_guess = not (given or encoding.startswith("utf"))
    return (f"{file.name} was read as {encoding} (--encoding overrides).",) * is_guess


@contextlib.contextmanager
def opened(file: InputFile, encoding: str) -> Iterator[TextIO]:
    """The text after any byte order mark."""
    try:
        with io.TextIOWrapper(file.open(), encoding, newline="") as text:
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
    except UnicodeDecodeError as error:
        around = error.object[max(0, error.start - 20) : error.end + 20].decode(errors="replace")
        raise ValueError(
            f"{file.name} is not {encoding} at {quoted(around)}. Name its encoding with --encoding."
        ) from None


def _guess(file: InputFile) -> str:
    with file.open() as stream:
        start = stream.read(4097)  # a byte more tells chardet that the last letter may be cut
        declared = (chardet.detect(start, max_bytes=4096)["encoding"] or "").lower()
        if declared.startswith(("utf-8-sig", "utf-16", "utf-32")):
            return declared
        if not declared and b"\0" in start:
            raise ValueError(f"{file.name} is not CSV, Excel, Parquet, ARFF, .npy or .npz.")
        stream.seek(0)
        blocks = iter(lambda: stream.read(_SKIMMED) + stream.readline(_SAMPLED), b"")
        first = next(itertools.filterfalse(bytes.isascii, blocks), b"")
        return _code_page(first + stream.read(_SAMPLED) + stream.readline(_SAMPLED))


def _code_page(raw: bytes) -> str:
    """Chardet is shown only the words with accents, since a table's digits would drown them."""
    words = list(itertools.filterfalse(bytes.isascii, dict.fromkeys(re.findall(_WORD, raw))))
    if 2 * sum("\ufffd" in word.decode(errors="replace") for word in words) < max(1, len(words)):
        return "utf-8"  # reading will point at any stray byte
    text = b", ".join(words)
    ranking = chardet.detect_all(
        text, ignore_threshold=True, encoding_era=_IN_USE, compat_names=False
    )
    scores = {guess["encoding"] or _WESTERN: guess["confidence"] for guess in ranking}
    if not re.search(_NOT_WESTERN, text.decode(_WESTERN, "replace")):
        scores[_WESTERN] = scores.get(_WESTERN, 0) * _WESTERN_FACTOR + _WESTERN_BONUS
    return max(scores, key=scores.__getitem__)
