"""Random problems from a seed, crossing the kinds of values with the ways to hand them over."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from guard_pages import guarded
from scipy import sparse

DTYPES = [*["f4", "f8"] * 8, "f2", "f2", ">f4", ">f8", "u1", "i1", "i2", "u4", "i8", "u8", "?"]
# Just below, at and above the sizes of vectors, panels and the thresholds between methods.
HEIGHTS = [1, 2, 3, 7, 15, 17, 33, 63, 64, 65, 129, 200, 511, 1025, 2500, 4097, 9000, 40_000]
WIDTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65, 70, 127, 128, 131, 257, 769, 4099]
CLUSTERS = [1, 2, 3, 4, 5, 8, 9, 17, 33, 50, 65, 200]
# Seeds from here on are slow, and reach the search's samples, cells, batches and two levels.
FIRST_LARGE = 1_000_000
LARGE_HEIGHTS, LARGE_CLUSTERS = [8193, 20_000, 70_001, 300_000], [2, 7, 40, 257, 1000, 2049]
TABLES = ["pandas", "polars", "parquet", "csv"]
IN_MEMORY = ["array", "array", "array", "view", "view", "memmap", "sparse", "sparse"]
SOURCES = [*IN_MEMORY, *TABLES, "parts", "npy", "embeddings", "dask"]


class Case:
    """`X` is what the caller passes, and `values` the same rows in float64.

    `drawn` lists the choices that were made, for the report of a failure.
    """

    def __init__(self, seed, name, folder):
        self.rng = np.random.default_rng([seed, *name.encode()])
        self.drawn, self._folder, self._lent, self._is_large = {}, folder, [], seed >= FIRST_LARGE

    def pick(self, name, choices):
        """One of a list, or the value of one of a dictionary's keys."""
        key = list(choices)[self.rng.integers(len(choices))]
        self.drawn.setdefault(name, []).append(key)
        return choices[key] if isinstance(choices, dict) else key

    def draw(self, sources=SOURCES, metrics=("euclidean", "euclidean", "cosine"), most=1_000_000):
        """A problem of at most so many values, which has a row that a fit can learn from."""
        heights, clusters = HEIGHTS, CLUSTERS
        if self._is_large:
            most, heights, clusters = 8 * most, LARGE_HEIGHTS, LARGE_CLUSTERS
        self.d = self.pick("d", [d for d in WIDTHS if heights[0] * d <= most])
        self.n = self.pick("n", [n for n in heights if n * self.d <= most])
        affordable = min(self.n, 30 * most / (self.n * (self.d + 8)))
        self.k = self.pick("k", [k for k in clusters if k <= max(affordable, clusters[0])])
        self.metric, self.source = self.pick("metric", metrics), self.pick("source", sources)
        weights = self._weights()
        self.array = self._array(weights)
        if not self.array[row := weights.argmax()].any():
            self.array[row, 0] = 1
        self.values, self.weights = self.array.astype(np.float64), weights.astype(np.float64)
        self.sample_weight = None if (weights == 1).all() else self.view(weights)
        self.X = self.handed(self.array, self.source)
        return self

    def handed(self, array, source):
        return getattr(self, f"_as_{source}")(array)

    def _array(self, weights):
        rng, n, d, dtype = self.rng, self.n, self.d, np.dtype(self.pick("dtype", DTYPES))
        noise = rng.normal(size=(n, d))
        groups = rng.normal(size=(12, d))[rng.geometric(0.3, n) % 12]
        kinds = {
            "noise": lambda: noise,
            "groups": lambda: 5 * groups + noise,
            "distant groups": lambda: groups + noise * 10.0 ** -rng.integers(3, 13),
            "even groups": lambda: noise[np.arange(n) % self.k // 3] + 1e-9 * noise[::-1],
            "ties": lambda: rng.integers(-1, 2, (n, d)) * 1.0,
            "mostly zero": lambda: noise * (rng.random((n, d)) < 0.2) * (rng.random((n, 1)) < 0.7),
            "heavy tails": lambda: rng.standard_cauchy((n, d)) ** 3,
            "uneven columns": lambda: (
                noise * 10.0 ** rng.integers(-8, 9, d) * (rng.random(d) < 0.8)
            ),
            "sorted": lambda: np.sort(noise, axis=0),
            "rays": lambda: groups * 10 ** rng.uniform(-3, 3, (n, 1)),
        }
        X = self.pick("values", kinds)()
        if distinct := self.pick("distinct rows", [None, None, None, 1, 5, 20, 300]):
            X = X[(min(distinct, n) * rng.random(n) ** 3).astype(int)]
        # Outliers and offsets stop near where the type would round all other detail away.
        is_wide = dtype.kind == "f" and dtype.itemsize > 2
        outliers = {"none": [], "first": 0, "last": -1, "weightless": weights == 0}
        rows = outliers[self.pick("outliers", ["none"] * 5 + list(outliers))]
        X[rows] *= 10.0 ** rng.integers(40 if is_wide else 3)
        digits = np.finfo(dtype).nmant if dtype.kind == "f" else min(8 * dtype.itemsize, 52)
        X = X + 2.0**digits * self.pick("offset", [0, 0, 0, 0, 1e-6, 1e-3, -0.03, 0.5])
        return self._stored(X, dtype)

    def _stored(self, X, dtype):
        """Scaled towards either end of the type's range, but with squares that float64 holds."""
        if dtype.kind == "b":
            return np.median(X) < X
        if dtype.kind == "f":
            info = np.finfo(dtype)
            limit = 1e300 if self.metric == "cosine" else 1e100  # a direction takes no squares
            least = max(float(info.tiny), 0 if self.metric == "cosine" else 1e-60)
            most = min(float(info.max), limit)
        else:
            least, most = 3, 0.99 * np.iinfo(dtype).max
        top = np.abs(X).max() or 1
        tops = {"as drawn": min(top, most), "least": least, "most": most}
        X = X / top * tops[self.pick("scale", ["as drawn"] * 4 + ["least", "most"])]
        return (np.abs(X) if dtype.kind == "u" else X).clip(-most, most).astype(dtype)

    def _weights(self):
        rng, n = self.rng, self.n
        kinds = {
            "none": lambda: np.ones(n),
            "counts": lambda: rng.integers(4, size=n),
            "mask": lambda: rng.random(n) < 0.5,
            "fractions": lambda: rng.random(n, np.float32),
            "uneven": lambda: 10.0 ** rng.uniform(-12, 12, n),
            "all tiny or huge": lambda: rng.random(n) * 10.0 ** rng.choice([-30, 30]),
            "one row": lambda: np.zeros(n),
        }
        weights = kinds[self.pick("weights", ["none"] * 4 + list(kinds))]()
        weights[rng.integers(n)] = weights.max() or 1
        return weights

    def count_distinct(self):
        """The distinct rows of positive weight. Adding zero turns -0.0 into 0.0."""
        return len({row.tobytes() for row in self.values[self.weights > 0] + 0.0})

    def centers(self):
        """k centres of either type, on or between rows, and perhaps repeated."""
        first, second = self.values[self.rng.integers(self.n, size=(2, self.k))]
        share = self.pick("centres", [0, 0.5, 1e-3, 1 / 3])
        fits = 1e-30 < np.abs(self.values).max() <= np.finfo("f4").max
        dtype = self.pick("centre type", ["f8", "f4"] if fits else ["f8"])
        between = first * (1 - share) + second * share
        centers = between.clip(self.values.min(), self.values.max()).astype(dtype)
        if self.pick("stray centres", [False, False, True]):  # far out, or at the origin
            centers[self.rng.random(self.k) < 0.5] = self.rng.choice([0, 1, -1e9, 1e30])
        return self.view(centers)

    def lend(self, array):
        """A copy against a guard page, which `assert_unchanged` watches."""
        copy = guarded(array, at_end=self.rng.random() < 0.7)
        self._lent.append((copy, array.tobytes()))
        return copy

    def assert_unchanged(self):
        assert all(array.tobytes() == before for array, before in self._lent)

    def view(self, array):
        """The same values in some layout."""

        def unaligned():
            padded = np.frombuffer(b"\0" + array.tobytes(), np.uint8)
            return self.lend(padded)[1:].view(array.dtype).reshape(array.shape)

        layouts = {
            "C": lambda: self.lend(array),
            "Fortran": lambda: self.lend(array.T).T,
            "backwards": lambda: np.flip(self.lend(np.flip(array))),
            "every other row": lambda: self.lend(array.repeat(2, axis=0)[1:])[::2],
            "every other column": lambda: self.lend(array.repeat(2, axis=-1)[..., 1:])[..., ::2],
            "unaligned": unaligned,
        }
        return self.pick("layout", layouts)()

    def path(self, suffix):
        return self._folder / f"{self.rng.integers(2**62)}{suffix}"

    def _cut(self, array):
        """Up to five runs of rows, none of them empty."""
        cuts = np.unique(self.rng.integers(len(array), size=self.rng.integers(5)))
        return np.split(array, cuts[cuts > 0])

    def _columns(self, array):
        """By name, in types that every library of tables has."""
        dtype = np.dtype("f4") if array.dtype == "f2" else array.dtype.newbyteorder("=")
        return {f"x{j}": column for j, column in enumerate(self.lend(array.T.astype(dtype)))}

    _as_array, _as_view = lend, view

    def _as_memmap(self, array):
        return np.load(self._saved(array), mmap_mode="r")

    def _as_sparse(self, array):
        rng, dtype = self.rng, "f4" if array.dtype == "f2" else array.dtype.newbyteorder("=")
        array, form = (
            array.astype(dtype),
            self.pick("form", ["plain", "unsorted", "repeats", "csc"]),
        )
        if form == "csc":
            return sparse.csc_matrix(array)
        rows, columns = np.nonzero((array != 0) | (rng.random(array.shape) < 0.01))
        data = array[rows, columns]
        if form == "repeats":  # each entry again, as a zero
            rows, columns = np.tile(rows, 2), np.tile(columns, 2)
            data = np.append(data, np.zeros_like(data))
        order = np.lexsort((columns if form == "plain" else rng.random(len(rows)), rows))
        index = self.pick("index", ["i4", "i4", "i8"])
        indptr = rows[order].searchsorted(np.arange(len(array) + 1))
        parts = data[order], columns[order].astype(index), indptr.astype(index)
        matrix = sparse.csr_array(array.shape, dtype=dtype)
        matrix.data, matrix.indices, matrix.indptr = map(self.lend, parts)  # so that none is copied
        return matrix

    def _as_pandas(self, array):
        columns = self._columns(array)
        if self.pick("mixed types", [False, True]):
            columns["x0"] = columns["x0"].astype("f8")
        return pd.DataFrame(columns, copy=False)

    def _as_polars(self, array):
        chunks = [pl.DataFrame(self._columns(run)) for run in self._cut(array)]
        return pl.concat(chunks, rechunk=False)

    def _as_parts(self, array):
        kinds = {"array": self.lend, "view": self.view, "sparse": self._as_sparse}
        return [self.pick("part", kinds)(run) for run in self._cut(array)]

    def _as_dask(self, array):
        heights = tuple(map(len, self._cut(array)))
        return da.from_array(self.lend(array), (heights, self.pick("chunk width", [-1, 64])))

    def _saved(self, array):
        np.save(path := self.path(".npy"), np.asarray(array, order=self.pick("order", "CCF")))
        return path

    def _as_npy(self, array):
        return [self._saved(run) for run in self._cut(array)]

    def _written(self, table):
        rows_in_group = self.rng.integers(len(table) // 4, len(table)) + 1
        pq.write_table(table, path := self.path(".parquet"), row_group_size=rows_in_group)
        return path

    def _as_parquet(self, array):
        return [self._written(pa.table(self._columns(run))) for run in self._cut(array)]

    def _as_embeddings(self, array):
        flat = self._columns(array.reshape(-1, 1))["x0"]
        flat = flat.astype("u1") if flat.dtype == "?" else flat
        lists = pa.FixedSizeListArray.from_arrays(flat, array.shape[1])
        return self._written(pa.table({"embedding": lists}))

    def _as_csv(self, array):
        pl.DataFrame(self._columns(array.astype("f8"))).write_csv(path := self.path(".csv"))
        return str(path)
