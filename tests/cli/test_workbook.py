import datetime as dt
import os
import tempfile

import numpy as np
import polars as pl
import pytest
from python_calamine import CalamineWorkbook

NOON = dt.datetime(2020, 1, 2, 12)
CELLS = [  # a column, and what the sheet holds
    (pl.Series([dt.date(1885, 3, 2), dt.date(1900, 2, 28)]), ["1885-03-02", "1900-02-28"]),
    (pl.Series([dt.date(1900, 3, 1), None]), [dt.date(1900, 3, 1), ""]),
    (
        pl.Series([dt.datetime(1900, 1, 1), dt.datetime.max]),
        ["1900-01-01 00:00:00.000000", "9999-12-31 23:59:59.999999"],
    ),
    (
        pl.Series(np.datetime64(NOON, "ns") + np.array([0, 1], "m8[ns]")),
        [NOON, "2020-01-02 12:00:00.000000001"],
    ),
    (pl.Series([NOON, None], dtype=pl.Datetime("ms")), [NOON, ""]),
    (
        pl.Series([NOON, None]).dt.replace_time_zone("Asia/Tokyo"),
        ["2020-01-02 12:00:00.000000+09:00", ""],
    ),
    (pl.Series([dt.time(1, 2, 3), None]), [dt.time(1, 2, 3), ""]),
    (pl.Series([10**15 - 1, -(2**63)]), [10**15 - 1, str(-(2**63))]),
    (pl.Series([np.nan, -np.inf]), ["NaN", "-inf"]),
    (pl.Series([np.finfo(float).max, 5e-324]), ["1.7976931348623157e+308", "5e-324"]),
    (pl.Series([0.1, 0], dtype=pl.Float32), [0.1, 0]),
    (pl.Series([True, None]), [True, ""]),
    (pl.Series([" a\x1b\r\n\0 ", "_x0041_"]), [" a\x1b\r\n\0 ", "_x0041_"]),
    (pl.Series(["<r><t>a</t></r>", "😀" * 16_383]), ["<r><t>a</t></r>", "😀" * 16_383]),
]


def test_every_value_survives(run):
    columns = {f"c{j}": column for j, (column, _) in enumerate(CELLS)}
    pl.DataFrame({"x": [0.5, 2.5]} | columns).write_parquet("t.parquet")
    run("fit t.parquet -k 2 --columns x --out o.xlsx")
    with CalamineWorkbook.from_path("o.xlsx") as book:
        _, *rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    for j, (_, expected) in enumerate(CELLS, 1):
        assert [row[j] for row in rows] == expected


@pytest.mark.parametrize(("header", "cell"), [("c", "😀" * 16_384), ("c" * 32_768, "a")], ids="ab")
def test_text_that_would_be_cut_is_refused(run, monkeypatch, tmp_path, header, cell):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pl.DataFrame({"x": [0.5, 2.5], header: cell}).write_parquet("t.parquet")
    assert "too long for Excel" in run("fit t.parquet -k 2 --columns x --out o.xlsx", 1).err
    assert sorted(os.listdir()) == ["penguins.csv", "t.parquet"]
