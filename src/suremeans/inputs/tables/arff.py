"""Weka's ARFF files. Cells are kept as text, or as the levels that the file declares."""

import re
from dataclasses import replace

import arff
import polars as pl

from suremeans.inputs.paths import InputFile
from suremeans.inputs.tables.encoding import encoding_notes, find_encoding, opened
from suremeans.inputs.tables.layout import Reading
from suremeans.inputs.tables.table import Style, Table, from_frame

_KEYWORD = r"(?im)^[ \t]*(@relation|@attribute)[ \t]+"
_TYPED = r"""(?im)^(@attribute (?:'.*?'|".*?"|\S+))[ \t]+(?:numeric|real|integer|date)\b.*"""


def read_arff(file: InputFile, reading: Reading) -> Table:
    encoding = find_encoding(file, reading.encoding)
    with opened(file, encoding) as stream:
        text = re.sub("\r\n?", "\n", stream.read())
    # The library knows no dates, cuts fractions off integers, and takes no tab after a keyword.
    text = re.sub(_TYPED, r"\1 string", re.sub(_KEYWORD, r"\1 ", text))
    try:
        content = arff.loads(text)
    except (arff.ArffException, ValueError) as error:
        raise ValueError(f"{file.name} cannot be read as ARFF: {error}") from None
    schema = {
        name: pl.Enum(list(dict.fromkeys(filter(None, kind))))
        if isinstance(kind, list)
        else pl.String
        for name, kind in content["attributes"]
    }
    table = from_frame(pl.DataFrame(content["data"], schema, orient="row"), file.name, 1)
    style = Style(decimal=".", decimal_is_given=True)
    return replace(table, style=style, notes=encoding_notes(file, encoding, reading.encoding))
