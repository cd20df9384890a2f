"""Which encoding a text file has."""

import codecs
import contextlib
import io
import re
from collections.abc import Iterator
from typing import TextIO

import chardet

from suremeans.inputs.paths import InputFile
from suremeans.util.text import quoted

_BLOCK = 1 << 16
_WESTERN = "cp1252"
_CODE_PAGES = (
    *(f"cp{number}" for number in (*range(1250, 1259), 866, 874, 932, 949)),
    *("iso8859-2", "iso8859-5", "iso8859-7", "koi8-r", "koi8-u", "euc-jp", "gb18030", "big5"),
    *("mac-roman", "cp850"),
)
_LEAST_CONFIDENCE = 0.015  # of chardet's, which is low for anything but whole sentences
_WORD = rb"[A-Za-z\x80-\xff][@-\xff]*"  # the second byte of an Asian letter may be ASCII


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
        start = stream.read(_BLOCK + 1)  # a byte more tells chardet that the last letter may be cut
    declared = (chardet.detect(start, max_bytes=_BLOCK)["encoding"] or "").lower()
    if declared.startswith(("utf-8-sig", "utf-16", "utf-32", "iso-2022", "iso2022")):
        return declared
    if not declared and b"\0" in start:
        raise ValueError(f"{file.name} is not CSV, Excel, Parquet, ARFF, .npy or .npz.")
    with io.TextIOWrapper(file.open(), "utf-8", newline="") as text:
        try:
            while (block := text.read(_BLOCK)) and block.isascii():
                pass
        except UnicodeDecodeError as error:
            later = text.buffer.read(16 * _BLOCK) + text.buffer.readline(_BLOCK)
            return _code_page(error.object + later, file.name)
    return "utf-8"


def _code_page(raw: bytes, name: str) -> str:
    """Chardet is shown only the words that tell code pages apart, as digits would drown them."""
    words = [word for word in dict.fromkeys(re.findall(_WORD, raw)) if not word.isascii()]
    if sum("\ufffd" not in word.decode(errors="replace") for word in words) > len(words) / 2:
        return "utf-8"  # with a fault, which reading will point at
    text = b" ".join(words)
    ranking = chardet.detect_all(
        text, ignore_threshold=True, include_encodings=_CODE_PAGES, compat_names=False
    )
    scores = {guess["encoding"] or _WESTERN: guess["confidence"] for guess in ranking}
    best, western = next(iter(scores)), text.decode(_WESTERN, "replace")
    if scores[best] >= _LEAST_CONFIDENCE:
        # A few accents fit many code pages, of which that of Western Windows is the commonest.
        is_alike = text.decode(best, "replace") == western
        return _WESTERN if is_alike or scores.get(_WESTERN, 0) > scores[best] / 2 else best
    # Western words have no accents in a row, and no signs between their letters.
    if re.search(r"[^ -~]{3}|(^| )[À-ÿ]{2}( |$)|[a-z][¡-¬¯-³¹-¿‡‰™][a-z]|\ufffd", western):
        raise ValueError(
            f"{name} is not UTF-8, and has too few words to tell its encoding by. Name it with "
            f"--encoding: as {best}, for one, they read {quoted(text.decode(best, 'replace'))}."
        )
    return _WESTERN
