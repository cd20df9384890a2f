import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference

import suremeans
from suremeans.inputs import opening as file_sources

X = np.random.default_rng(0).integers(0, 100, (1000, 3))


@pytest.fixture(autouse=True)
def _small_sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(file_sources, "SOURCE_ROWS", 300)


def open_sources(patterns):
    return file_sources.as_sources(patterns, 1 << 30).parts


def values(*patterns):
    """Through copies of the sources, as a worker would get them."""
    sources = open_sources(patterns)
    packed = pickle.dumps(sources)
    assert len(packed) < 400 * len(sources) + 400
    blocks = [block.X for source in pickle.loads(packed) for block in source.blocks(128, 1 << 20)]
    assert sum(map(len, blocks)) == sum(source.shape[0] for source in sources)
    assert {block.dtype for block in blocks} == {source.dtype for source in sources}
    return np.concatenate(blocks)


def lists(rows, fixed=False):
    array = pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])
    return array if fixed else array.cast(pa.list_(array.type.value_type))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", "i1", ">f4"])
def test_npy(dtype, order):
    np.save("x.npy", X.astype(dtype, order))
    assert len(open_sources(["x.npy"])) == 4
    assert values("*.npy").dtype.name == np.dtype(dtype).name
    np.testing.assert_array_equal(values("*.npy"), X)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("dtype", ["f2", "i1", "u1", "f4"])
def test_embeddings_keep_their_type(dtype, fixed):
    table = pa.table({"id": np.arange(1000), "v": lists(X.astype(dtype), fixed), "t": ["a"] * 1000})
    pq.write_table(table, "x.parquet", row_group_size=170)
    assert len(open_sources(["x.parquet"])) == 3
    assert values("x.parquet").dtype == dtype
    np.testing.assert_array_equal(values("x.parquet"), X)


def test_columns_are_matched_by_name():
    frame = pl.DataFrame(X, ["a", "b", "c"])
    frame[:400].write_csv("0.csv")
    frame[400:700].select("c", "a", "b").write_parquet("1.parquet")
    frame[700:].select("b", "c", "a").to_pandas().to_csv("2.csv", sep=";")
    np.testing.assert_array_equal(values("*"), X)
    model = suremeans.KMeans(4, random_state=0).fit("*")
    reference.assert_nearest(X, model.cluster_centers_, model.labels_)
    frame.rename({"c": "d"}).write_parquet("3.parquet")
    with pytest.raises(ValueError, match=r'3\.parquet and 0\.csv has the column "c", "d"'):
        values("*")


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("estimator", [suremeans.KMeans, suremeans.MiniBatchKMeans])
def test_a_model_knows_the_names_of_a_files_columns(estimator, kind):
    frame = pl.DataFrame(X, ["a", "b", "c"])
    getattr(frame, f"write_{kind}")("old")
    getattr(frame[:, ::-1], f"write_{kind}")("new")
    model = estimator(4, random_state=0).fit("old")
    np.testing.assert_array_equal(model.predict("old"), model.predict(frame))
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict("new")
    model.save("model")
    np.testing.assert_array_equal(suremeans.load("model").predict(frame[:, ::-1]), model.labels_)


def test_a_folder_is_refused():
    with pytest.raises(ValueError, match="is a folder"):
        suremeans.KMeans().fit(".")


def test_no_number_is_taken_or_left_out_by_guess():
    frame = pl.DataFrame(X, ["a", "b", "c"]).to_pandas()
    frame.set_index("a").to_parquet("x.parquet")
    np.testing.assert_array_equal(values("x.parquet"), X[:, 1:])
    pq.write_table(pa.table({"doc_id": X[:, 0], "v": lists(X), "age": X[:, 1]}), "x.parquet")
    with pytest.raises(ValueError, match='also numbers in "age"\\.'):
        values("x.parquet")


def test_an_embedding_is_clustered_alone():
    wide = np.hstack([X, X]) / 7
    columns = {"width": np.arange(len(X)) * 100, "v": lists(wide), "title": ["a"] * len(X)}
    pq.write_table(pa.table(columns), "x.parquet")
    np.testing.assert_array_equal(values("x.parquet"), wide)
    pq.write_table(pa.table(columns | {"input_ids": [[101, 2023, 102]] * len(X)}), "x.parquet")
    with pytest.raises(ValueError, match=r'lists: "v", "input_ids"\..*--columns'):
        values("x.parquet")


@pytest.mark.parametrize(
    ("cell", "message"),
    [(None, "missing"), ([1.0], "length is not 2"), ([1.0, None], "missing number")],
)
def test_a_bad_list_is_placed(cell, message):
    cells = [[1.0, 2.0]] * 1000
    cells[777] = cell
    pq.write_table(pa.table({"v": cells}), "x.parquet", row_group_size=200)
    with pytest.raises(ValueError, match=rf"x\.parquet, row 777 .*{message}"):
        values("x.parquet")


def test_other_faults_are_placed():
    with open("x.csv", "w") as file:
        file.write("a,b\n" + "1,2\n" * 500 + "3,\n" + "1,2\n" * 9)
    with pytest.raises(ValueError, match=r'x\.csv, row 502, column "b"'):
        values("x.csv")
    pl.DataFrame({"a": [1], "b": ["x"]}).write_parquet("x.parquet")
    with pytest.raises(ValueError, match='column "b" holds'):
        values("x.parquet")
    np.save("x.npy", X)
    for name, message in ("x.npy", "ends in row 995 of 1000"), ("x.parquet", "cut short"):
        with open(name, "r+b") as file:
            file.truncate(file.seek(-100, 2))
        with pytest.raises(ValueError, match=f"{name} .*{message}"):
            values(name)
