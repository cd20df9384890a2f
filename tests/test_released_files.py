"""What users stored with release 0.1.0 still opens, whole."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import reference
from scipy import sparse

import suremeans
from suremeans.cli.main import main

STORED = Path(__file__).parent / "fixtures" / "0.1.0"
PENGUINS = Path(__file__).parents[1] / "examples" / "penguins.csv"
EXPECTED = json.loads((STORED / "expected.json").read_text())
X = np.load(STORED / "rows.npy")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def unpickled(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def test_a_table_model():
    for model in suremeans.load(STORED / "table.model"), unpickled("table_model"):
        assert model.predict(pd.read_csv(PENGUINS)).tolist() == EXPECTED["table"]


def test_the_results_of_a_table():
    table, prediction, encoded = unpickled("results")
    assert table.labels.tolist() == prediction.labels.tolist() == EXPECTED["table"]
    assert table.model.predict(pd.read_csv(PENGUINS)).tolist() == EXPECTED["table"]
    np.testing.assert_allclose(encoded.X, table.model.encode(pd.read_csv(PENGUINS)[:9]).X)


@pytest.mark.parametrize("name", ["array", "cosine"])
def test_a_model_of_an_array(name):
    assert suremeans.load(STORED / f"{name}.model").predict(X).tolist() == EXPECTED[name]


def test_a_certificate():
    certificate = suremeans.Certificate.load(STORED / "rows.certificate")
    assert [certificate.cost, certificate.lower_bound] == EXPECTED["certificate"]
    assert certificate.verify(X[:100, :2])


@pytest.mark.parametrize(
    ("name", "file", "options"),
    [
        ("array", STORED / "rows.npy", "-k 9 --effort textbook"),
        ("table", PENGUINS, "-k 5 --scale standard"),
    ],
)
def test_the_checkpoint_of_a_killed_fit(name, file, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("suremeans.backends.streamed.points.summarise", None)  # is not done again
    shutil.copy(STORED / f"{name}.checkpoint", "journal")
    assert (
        main(["fit", str(file), *options.split(), "--checkpoint", "journal", "--model", "m"]) == 0
    )
    centers = suremeans.load("m").cluster_centers_
    np.testing.assert_allclose(centers, EXPECTED[f"{name}_checkpoint"], atol=1e-6)


def test_a_pickled_kmeans(tmp_path):
    model, frame = unpickled("kmeans"), pd.DataFrame(X, columns=list("abcde"))
    assert type(model) is suremeans.KMeans
    assert model.labels_.tolist() == EXPECTED["array"]
    reference.assert_consistent(model, frame)
    model.save(tmp_path / "m")
    assert suremeans.load(tmp_path / "m").columns == list("abcde")
    reference.assert_consistent(model.fit(frame), frame)


def test_the_lazy_labels_in_a_pickle():
    task, *arguments = unpickled("dask_task")
    assert task(*arguments).tolist() == EXPECTED["dask"]


@pytest.mark.parametrize(("name", "store"), [("dense", np.asarray), ("sparse", sparse.csr_array)])
def test_a_half_trained_model_learns_on_as_it_would_have(name, store):
    model = unpickled(f"minibatch_{name}")
    for start in range(400, 900, 100):
        model.partial_fit(store(X[start : start + 100]))
    assert model.n_steps_ == 9
    np.testing.assert_allclose(model.cluster_centers_, EXPECTED[name], atol=1e-5)


def test_a_model_that_was_fitted_on_batches_remembers_their_weight():
    model = unpickled("minibatch_fitted")
    reference.assert_consistent(model, X)
    before, label = model.cluster_centers_, model.labels_[0]
    share = 1 / (np.count_nonzero(model.labels_ == label) + 1)
    after = model.partial_fit(X[:1]).cluster_centers_[label]
    np.testing.assert_allclose(after, before[label] + share * (X[0] - before[label]), atol=1e-5)
