"""Makes a table of files in any format, or of data frames."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from suremeans.inputs.array_files import read_array
from suremeans.inputs.matrices import is_dask
from suremeans.inputs.paths import InputFile
from suremeans.inputs.tables.layout import Reading
from suremeans.inputs.tables.runs import Runs, TableRuns, run_bytes
from suremeans.inputs.tables.table import FRAME, Table, from_frame, numbered_runs


def from_files(
    files: Sequence[InputFile], reading: Reading | None, missing: Sequence[str], limit: int
) -> TableRuns:
    reading = reading or Reading()
    dataset = functools.cache(lambda: _dataset(files))
    readers = [_runs_of(file, reading, run_bytes(limit), dataset) for file in files]
    return TableRuns(readers, reading, missing, limit)


def from_frames(frames: Sequence[Any], missing: Sequence[str], limit: int) -> TableRuns:
    """A Dask frame is read here, a partition at a time."""

    def runs() -> Iterator[Table]:
        if is_dask(frames[0]):
            return numbered_runs((part.compute() for part in frames[0].partitions), FRAME, 0)
        return numbered_runs(iter(frames), FRAME, 0)

    return TableRuns([runs], Reading(), missing, limit)


def _dataset(files: Sequence[InputFile]) -> Any:
    """Parquet files are looked at together, since their paths and footers imply columns."""
    from suremeans.inputs.tables.parquet import Dataset

    return Dataset([file for file in files if file.kind == "parquet"])


def _runs_of(file: InputFile, reading: Reading, most_bytes: int | None, dataset: Any) -> Runs:
    """The file is first looked at when it is read, which is where an empty one is passed over."""
    reader = functools.cache(lambda: _reader(file, reading, most_bytes, dataset))
    return lambda: reader()()


def _reader(file: InputFile, reading: Reading, most_bytes: int | None, dataset: Any) -> Runs:
    """Each format's libraries are slow to import, and are loaded only when it is met."""
    if file.kind == "text":
        from suremeans.inputs.tables.delimited import DelimitedFile

        return DelimitedFile(file, reading, most_bytes).runs
    if file.kind == "parquet":
        return lambda: dataset().runs(file, most_bytes)
    if file.kind == "excel":
        from suremeans.inputs.tables.excel import read_excel

        return [read_excel(file, reading)].copy
    if file.kind == "arff":
        from suremeans.inputs.tables.arff import read_arff

        return [read_arff(file, reading)].copy
    return [from_frame(pl.DataFrame(read_array(file).ravel()), file.name)].copy
