import json
import os

import numpy as np
import pandas as pd
import pytest

X = np.repeat([[0.0, 1], [9, 9]], [25, 15], axis=0)


def fit(run, line):
    return json.loads(run(f"fit {line} -k 2 --json").out)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_what_lies_beside_the_matrix_is_passed_over(run, save):
    names = np.array(["a"] * 40, object)
    save("a.npz", ids=names, X=X, pairs=np.full((40, 2), "a"), y=X[:, 0], about={"a": 1})
    assert fit(run, "a.npz")["centers"] == [[0, 1], [9, 9]]
    save("a.npz", ids=names)
    assert 'one matrix of numbers, but holds "ids"' in run("fit a.npz", 1).err


@pytest.mark.filterwarnings("ignore:Stored array in format")
def test_records_of_any_names_and_types(run):
    records = np.zeros(40, [("温度", "f8"), ("вес", ">f4"), ("t", "M8[s]"), ("z", "c16")])
    records["温度"], records["вес"] = X.T * 1.5
    np.save("a.npy", records)
    assert fit(run, "a.npy --out o.parquet")["columns"] == ["温度", "вес"]
    assert pd.read_parquet("o.parquet").loc[0, ["t", "z"]].tolist() == [pd.Timestamp(0), "0j"]
    os.truncate("a.npy", os.path.getsize("a.npy") - 40)
    assert "ends in row 38 of 40" in run("fit a.npy", 1).err
