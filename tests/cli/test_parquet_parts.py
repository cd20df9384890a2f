import json
import os

import numpy as np
import pandas as pd
import pytest

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["x", "y"])


@pytest.mark.parametrize("rest", [FRAME[20:], FRAME[20:][FRAME.x[20:] > 0]], ids=["range", "list"])
def test_slices_keep_their_index(run, rest):
    FRAME[:20].to_parquet("a.parquet")
    rest.to_parquet("b.parquet")
    assert json.loads(run("fit ?.parquet -k 2 --json --out o.parquet").out)["columns"] == ["x", "y"]
    assert pd.read_parquet("o.parquet").index.tolist() == [*range(20), *rest.index]


def test_a_partition_has_one_type_and_may_be_absent(run):
    for folder in "d/shop=7", "d/shop=007", "d/others":
        os.makedirs(folder)
        FRAME.to_parquet(f"{folder}/t.parquet")
    run("fit d/*/t.parquet -k 2 --columns x,y --out o.parquet")
    assert pd.read_parquet("o.parquet").shop[::40].fillna("").tolist() == ["", "007", "7"]


def test_an_arrays_model_passes_over_the_index(run):
    np.save("x.npy", FRAME)
    FRAME.rename_axis("customer").to_parquet("t.parquet")
    run("fit x.npy -k 2 --model m --out fitted.npy")
    run("predict m t.parquet --out again.npy")
    np.testing.assert_array_equal(np.load("again.npy"), np.load("fitted.npy"))
