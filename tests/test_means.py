import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import suremeans


def holed(n=900):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "income": rng.lognormal(10, 1, n),
            "age": rng.normal(40, 9, n),
            "plan": rng.choice(["a", "b", "c"], n),
            "w": rng.integers(0, 4, n),
        }
    )
    return frame.mask((rng.random(frame.shape) < 0.2) & (frame.columns != "w"))


@pytest.mark.parametrize(
    "options", [{}, {"weight": "w"}, {"metric": "cosine"}, {"size_max": 250}, {"scale": "robust"}]
)
def test_centres_are_what_a_pivot_gives(options):
    frame = holed()
    result = suremeans.fit_table(frame, 4, columns=["income", "age", "plan"], **options)
    frame["cluster"] = result.labels
    rows = frame.loc[frame.index.repeat(frame.w)] if "weight" in options else frame
    for center, (_, own) in zip(result.centers, rows.groupby("cluster"), strict=True):
        for name in "income", "age":
            assert center[name] == pytest.approx(own[name].mean(), rel=1e-13)
        shares = own.plan.value_counts(normalize=True).reindex(list("abc"), fill_value=0)
        assert center["plan"] == pytest.approx(shares.to_dict())
    np.testing.assert_allclose(result.means[-1, :2], rows[["income", "age"]].mean(), rtol=1e-13)


@pytest.mark.parametrize("store", [np.float32, np.float16, sparse.csr_array, "parts", "scaled"])
def test_the_centres_of_an_array(store):
    X = np.random.default_rng(0).integers(0, 50, (3000, 5)).astype(float)
    given = (
        {"parts": [X[:700], X[700:]], "scaled": X}[store] if isinstance(store, str) else store(X)
    )
    result = suremeans.fit_table(given, 5, scale="minmax" if store == "scaled" else None)
    means = [X[result.labels == j].mean(axis=0) for j in range(5)]
    np.testing.assert_allclose(result.centers, means, rtol=1e-14)


def test_a_missing_list_does_not_count():
    frame = pl.DataFrame({"v": [[0.0, 1], [0.0, 3], None, [90.0, 0], [92.0, 0], [91.0, 0]]})
    assert suremeans.fit_table(frame, 2).centers == [{"v": [91, 0]}, {"v": [0, 2]}]


def test_sums_do_not_overflow():
    frame = pl.DataFrame({"x": [1.5e308, 1.7e308, 1.6e308, 1e300, 3e300]})
    means = [center["x"] for center in suremeans.fit_table(frame, 2).centers]
    assert means == pytest.approx([1.6e308, 2e300])
