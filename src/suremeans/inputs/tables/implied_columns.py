"""Columns of Parquet files that lie outside their data: a range index, and Hive's partitions."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote_to_bytes

import numpy as np
import pyarrow as pa

_UNNAMED_INDEX = "__index_level_0__"  # as pandas stores one
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Part:
    """What one file's path and footer say."""

    n_rows: int
    index: list[str]  # the columns that name the rows
    ranges: dict[str, range]
    partitions: dict[str, str | None]


def part_of(path: str, schema: Any, n_rows: int) -> Part:
    index, ranges, stored = [], {}, set(schema.names)
    for entry in (schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(entry, str):
            index.append(entry)
            continue
        name = _UNNAMED_INDEX if entry["name"] is None else str(entry["name"])
        numbers = range(entry["start"], entry["stop"], entry["step"])
        if len(numbers) == n_rows and name not in stored:  # a subset may keep the whole's metadata
            ranges[name] = numbers
    partitions = {key: value for key, value in _partitions(path).items() if key not in stored}
    return Part(n_rows, index, ranges, partitions)


def _partitions(path: str) -> dict[str, str | None]:
    found = {}
    for key, equals, value in (folder.partition("=") for folder in PurePath(path).parent.parts):
        if key and equals:
            found[_unquoted(key)] = None if value == _NO_VALUE else _unquoted(value)
    return found


def _unquoted(text: str) -> str:
    return unquote_to_bytes(os.fsencode(text)).decode(errors="replace")


class ImpliedColumns:
    """Those of files that are read together. A file that has no value for one gets nulls."""

    def __init__(self, parts: Sequence[Part]) -> None:
        parts = [part for part in parts if part.n_rows]
        ranges = dict.fromkeys(name for part in parts for name in part.ranges)
        if _only_counts_rows(parts):
            ranges.pop(_UNNAMED_INDEX, None)
        self.index = list(dict.fromkeys([*ranges, *(n for part in parts for n in part.index)]))
        self._types = dict.fromkeys(ranges, pa.int64())
        for key in dict.fromkeys(key for part in parts for key in part.partitions):
            values = (part.partitions.get(key) or "0" for part in parts)
            is_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values)
            self._types[key] = pa.int64() if is_whole else pa.string()
        self.set_aside = {*self.index, *self._types}  # a folder such as part=3 is no measurement

    def added_to(self, table: Any, part: Part, start: int) -> Any:
        """These rows of a file, from row `start` on, with the columns that they lack."""
        for name, kind in self._types.items():
            if name in table.schema.names:
                continue
            if name in part.ranges:
                own = part.ranges[name][start : start + len(table)]
                column = pa.array(own.start + own.step * np.arange(len(own)), kind)
            else:
                value = pa.scalar(part.partitions.get(name) or None, pa.string())
                column = pa.repeat(value.cast(kind), len(table))
            table = table.append_column(name, column)
        return table

    def pandas_metadata(self, schema: Any) -> dict[str, str]:
        """For a copy that stores these columns, and gains others whose names are plain text."""
        if not (old := schema.pandas_metadata):
            return {}
        columns = {column.get("field_name", column["name"]): column for column in old["columns"]}
        index = [name for name in self.index if name in schema.names]
        for name in (name for name in index if name not in columns):
            types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            label = None if name == _UNNAMED_INDEX else name
            columns[name] = {"name": label, "field_name": name, **types}
        new = {"index_columns": index, "column_indexes": [], "columns": list(columns.values())}
        return {"pandas": json.dumps(old | new)}


def _only_counts_rows(parts: Sequence[Part]) -> bool:
    """Whether the unnamed index is each row's position, in its file or in all of them."""
    before = 0
    for part in parts:
        usual = None, range(part.n_rows), range(before, before := before + part.n_rows)
        if _UNNAMED_INDEX in part.index or part.ranges.get(_UNNAMED_INDEX) not in usual:
            return False
    return True
