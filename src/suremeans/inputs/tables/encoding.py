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
# Western words have few accents in a row, no signs among their letters, and few of the rest.
_NOT_WESTERN = (
    r"[À-ÿ]{3}|(?!€)[^ -~]{4}|(^| )[¡-ÿ][À-ÿ](,|$)"
    r"|[a-zà-ÿ][¡-¬¯-³¹-¿‡‰™][a-zà-ÿ]|ì[a-z]|ñ(?![aeiouá-ú])|õ(?!e)|[ŸÐðÝýÞþ\ufffd]"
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
        start = stream.read(_BLOCK + 1)  # a byte more tells chardet that the last letter may be cut
    declared = (chardet.detect(start, max_bytes=_BLOCK)["encoding"] or "").lower()
    if declared.startswith(("utf-8-sig", "utf-16", "utf-32", "iso-2022", "iso2022")):
        return declared
    if not declared and b"\0" in start:
        raise ValueError(f"{file.name} is not CSV, Excel, Parquet, ARFF, .npy or .npz.")
    with io.TextIOWrapper(file.open(), "utf-8", newline="\n") as text:
        try:
            while (block := text.read(_BLOCK)) and block.isascii():
                pass
        except UnicodeDecodeError as error:
            later = text.buffer.read(16 * _BLOCK) + text.buffer.readline(_BLOCK)
            return _code_page(error.object + later, file.name)
    return "utf-8"


def _code_page(raw: bytes, name: str) -> str:
    """Chardet is shown only the words that tell code pages apart, as digits would drown them."""
    words = [word for word in re.findall(_WORD, raw) if not word.isascii()]
    if sum("\ufffd" not in word.decode(errors="replace") for word in words) > len(words) / 2:
        return "utf-8"  # with a fault, which reading will point at
    words = [word for word in words if len(word) > 1] or words  # a lone letter fits any alphabet
    return _likeliest(list(dict.fromkeys(words)), name)


def _likeliest(words: list[bytes], name: str) -> str:
    """A few accents fit many code pages, so Western Windows, the commonest, wins in a doubt."""
    text = b", ".join(words)
    ranking = chardet.detect_all(
        text, ignore_threshold=True, include_encodings=_CODE_PAGES, compat_names=False
    )
    scores = {guess["encoding"] or _WESTERN: guess["confidence"] for guess in ranking}
    looks_western = not re.search(_NOT_WESTERN, text.decode(_WESTERN, "replace"))
    scores[_WESTERN] = scores.get(_WESTERN, 0) * (3 if looks_western else 0.5)
    best = max(scores, key=scores.__getitem__)
    telling = [w for w in words if w.decode(best, "replace") != w.decode(_WESTERN, "replace")]
    is_sure = scores[best] >= _LEAST_CONFIDENCE
    if not telling or (looks_western and not is_sure):
        return _WESTERN
    if looks_western and len(telling) < len(words) and _likeliest(telling, name) == _WESTERN:
        return _WESTERN  # the other one had its score from the words that both read alike
    if not is_sure:
        raise ValueError(
            f"{name} is not UTF-8, and has too few words to tell its encoding by. Name it with "
            f"--encoding: as {best}, for one, they read {quoted(text.decode(best, 'replace'))}."
        )
    return best
