import csv
import datetime as dt
import json
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from suremeans.inputs.tables import runs
from suremeans.inputs.tables.arrow_types import plain

N = 40
BOTH_WAYS = pytest.mark.parametrize("options", ["", "--memory 1G"])


@pytest.fixture(autouse=True)
def _short_runs(monkeypatch):
    monkeypatch.setattr(runs, "MOST_RUN_BYTES", 2000)


def points(**more):
    return dict(zip("xy", np.random.default_rng(0).normal(size=(2, N)), strict=True)) | more


def fit(run, line):
    return json.loads(run(f"fit {line} -k 2 --effort textbook --json").out)


def column(name):
    with open("o.csv", newline="", encoding="utf-8") as stream:
        return [row[name] for row in csv.DictReader(stream)]


def from_pandas(values):
    return pa.table(pd.DataFrame({"c": values}))["c"].chunk(0)


INDEXES = {
    "numbers": pd.Index(np.arange(N) ** 2 % 37, name="station"),
    "unnamed": pd.Index(np.arange(N) % 25),
    "levels": pd.MultiIndex.from_product([[1, 2], np.arange(N // 2) / 2], names=["a", None]),
    "times": pd.date_range("2020-01-01", periods=N, name="when"),
    "range": pd.RangeIndex(5001, 5001 + 2 * N, 2, name="customer"),
    "unnamed range": pd.RangeIndex(7, 7 + N),
    "positions": pd.RangeIndex(N),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_an_index_is_no_feature_and_comes_back(run, index):
    frame = pd.DataFrame(points(), index)
    frame.to_parquet("t.parquet")
    assert fit(run, "t.parquet --out o.parquet --memory 1G")["columns"] == ["x", "y"]
    pd.testing.assert_frame_equal(
        pd.read_parquet("o.parquet").iloc[:, :-2], frame, check_freq=False
    )
    assert fit(run, "o.parquet")["columns"] == ["x", "y"]


def test_a_range_index_names_rows(run):
    pd.DataFrame(points(), pd.RangeIndex(5001, 5001 + N, name="customer")).to_parquet("t.parquet")
    assert "typical: 50" in run("fit t.parquet -k 2 --id customer --out o.csv --memory 1G").out
    assert column("customer") == [str(5001 + j) for j in range(N)]


def test_partitions_are_written_back_and_used_only_on_request(run):
    frame = pd.DataFrame(points(region=["n/e", "s w", None, "=1"] * 10, year=[2020, 2021] * 20))
    frame.to_parquet("hive", partition_cols=["region", "year"])
    frame.to_parquet("flat.parquet")
    assert fit(run, "hive/**/*.parquet --out o.parquet")["columns"] == ["x", "y"]
    found = fit(run, "hive/**/*.parquet --columns x,y,region,year")
    assert found["handling"] == fit(run, "flat.parquet")["handling"]
    back = pd.read_parquet("o.parquet").iloc[:, :-2]
    pd.testing.assert_frame_equal(
        *(f.sort_values("x", ignore_index=True) for f in (back, frame)), check_dtype=False
    )


@BOTH_WAYS
@pytest.mark.parametrize(
    "last",
    [np.datetime64("9999-12-31T00:00:00.000001"), np.datetime64("2020-01-01T00:00:00.000000001")],
)
def test_int96_keeps_far_years_or_else_nanoseconds(run, last, options):
    times = np.append(np.full(N - 1, "2001-02-03", last.dtype), last)
    table = pa.table(points(t=times))
    pq.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    for out in "o.csv", "o.parquet":
        fit(run, f"t.parquet --out {out} {options}")
    assert column("t") == times.astype(str).tolist()
    assert pq.read_table("o.parquet")["t"] == table["t"]


ID = uuid.UUID(int=2**100 + 5)
TYPES = {  # a value, and its text
    "period": (from_pandas(pd.period_range("2020-03", periods=1, freq="M")), "2020-03-01"),
    "interval": (from_pandas(pd.interval_range(0, 1)), "{'left': 0, 'right': 1}"),
    "ordered": (from_pandas(pd.Categorical(["b"], ["z", "b"], ordered=True)), "b"),
    "json": (pa.array(['{"a": 1}'], pa.json_()), '{"a": 1}'),
    "uuid": (pa.array([ID.bytes], pa.uuid()), str(ID)),
    "bool8": (pa.array([1], pa.int8()).cast(pa.bool8()), "true"),
    "offset": (pa.array([0], pa.timestamp("ms", "+05:30")), "1970-01-01 05:30:00.000+0530"),
    "zone": (pa.array([0], pa.timestamp("ms", "Mars/Olympus")), "1970-01-01T00:00:00.000+0000"),
    "decimal": (pa.array([Decimal(10**45) / 4], pa.decimal256(76, 1)), f"{10**45 // 4}.0"),
    "infinite day": (pa.array([2**31 - 1], pa.date32()), "9999-12-31"),
    "infinite time": (pa.array([1 - 2**63], pa.timestamp("us")), "0001-01-01T00:00:00.000000"),
    "far day": (pa.array([3_000_000], pa.date32()), "+10183-09-21"),
    "endless": (pa.array([2**62], pa.duration("s")), "2932896 days, 0:00:00"),
    "map": (pa.array([{"a": 0}], pa.map_(pa.string(), pa.date32())), "{'a': '1970-01-01'}"),
    "pairs": (
        pa.array([[([1], 2)]], pa.map_(pa.list_(pa.int8()), pa.int8())),
        "[{'key': [1], 'value': 2}]",
    ),
    "view": (pa.array([["a"]], pa.list_view(pa.string())), "['a']"),
    "days": (pa.array([[-800_000]], pa.list_(pa.date32())), "['-0221-09-04']"),
    "twins": (pa.StructArray.from_arrays([[1], [2]], ["a", "a"]), "{'a': 1, 'a_2': 2}"),
    "tags": (pa.array([["a"]], pa.list_(pa.dictionary(pa.int32(), pa.string()))), "['a']"),
}
if int(pa.__version__.partition(".")[0]) < 27:  # the oldest cannot write one
    del TYPES["view"]


@BOTH_WAYS
def test_any_arrow_type_passes_through(run, monkeypatch, options):
    monkeypatch.setattr(runs, "MOST_RUN_BYTES", 20_000)
    picks = pa.array([None, 0] * (N // 2))
    table = pa.table(points(**{name: value.take(picks) for name, (value, _) in TYPES.items()}))
    pq.write_table(table, "t.parquet", row_group_size=N // 2)
    for out in "o.csv --verbatim", "o.xlsx --report r.html", "o.parquet":
        found = fit(run, f"t.parquet --out {out} {options}")
    assert found["columns"] == ["x", "y"]
    assert sum("infinite or far-off" in note for note in found["notes"]) == 3
    for name, (_, text) in TYPES.items():
        assert column(name) == ["", text] * (N // 2)
    back, stored = pq.read_table("o.parquet"), pq.read_table("t.parquet")
    for name in TYPES:
        assert back[name].combine_chunks().equals(stored[name].combine_chunks()), name


@pytest.mark.filterwarnings("ignore:Period")  # of business days
@pytest.mark.parametrize(
    "frequency",
    ["Y", "Y-JUN", "Q", "Q-MAR", "2M", "W", "W-MON", "W-SAT", "B", "D", "h", "min", "s", "us"],
)
def test_a_period_is_its_start(frequency):
    periods = pd.period_range("1969-12-30", periods=9, freq=frequency)
    array = from_pandas(periods)
    tagged = {"ARROW:extension:name": "pandas.period"}  # as it is read without pandas
    tagged["ARROW:extension:metadata"] = array.type.__arrow_ext_serialize__()
    for starts in (
        plain(array, pa.field("c", array.type)),
        plain(array.storage, pa.field("c", pa.int64(), metadata=tagged)),
    ):
        assert list(map(pd.Timestamp, starts.to_pylist())) == list(periods.start_time)


@BOTH_WAYS
def test_a_tensor_is_an_embedding(run, options):
    X = np.repeat([0.0, 9.0], [25, 15])[:, None, None] + np.arange(6).reshape(2, 3)
    table = pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(X)})
    pq.write_table(table, "t.parquet")
    assert fit(run, f"t.parquet --out o.parquet {options}")["sizes"] == [25, 15]
    assert pq.read_table("o.parquet")["v"] == table["v"]


@pytest.mark.parametrize("names", [["^a.*$", "*"], ["a\0b", ""], ["a", "a"]])
@pytest.mark.parametrize("source", ["t.parquet", "t.parquet dated.parquet"])
def test_odd_names_come_back(run, names, source):
    table = pa.table([*points().values(), *[["b"] * N] * 3], ["x", "y", *names, "z"])
    pq.write_table(table, "t.parquet")
    pq.write_table(table.set_column(4, "z", [[dt.date.max] * N]), "dated.parquet")
    for out in "o.csv", "o.xlsx", "o.parquet":
        fit(run, f"{source} --columns x,y --out {out}")
    assert Path("o.csv").read_text().split(",")[2:4] == names
    expected = ["a", "a_2"] if names == ["a", "a"] else names
    assert pq.read_schema("o.parquet").names[2:4] == expected


@pytest.mark.parametrize(
    ("other", "expected"), [(None, None), (2.5, 2.5), (dt.date(2020, 1, 2), "2020-01-02")]
)
def test_parts_of_different_types_are_joined(run, other, expected):
    pq.write_table(pa.table(points(c=[1] * N)), "a.parquet")
    pq.write_table(pa.table({"c": [other] * N} | points()), "b.parquet")
    fit(run, "?.parquet --columns x,y --out o.parquet")
    assert pq.read_table("o.parquet")["c"][-1].as_py() == expected
