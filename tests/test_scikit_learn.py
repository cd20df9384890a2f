"""The estimator under scikit-learn's own checks and tests, which run where they are installed."""

import subprocess
import sys

import polars as pl
import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

from suremeans import KMeans, MiniBatchKMeans

# These are about the inside of scikit-learn's implementation, or a refusal that we have no need of.
NOT_ABOUT_THE_INTERFACE = [
    "test_minibatch_update_consistency",
    "test_minibatch_reassign",
    "test_relocate_empty_clusters",
    "test_euclidean_distance",
    "test_inertia",
    "test_is_same_clustering",
    "test_sample_weight_init",
    "test_sample_weight_zero",
    "test_kmeans_tol_scaled_by_mean_feature_variance",
    "test_kmeans_blas_limited_in_openmp_loop",
    "test_kmeans_plusplus_sparse_int64_indices",
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("estimator", "check"),  # a list, since pytest warns of the generator that old releases give it
    [*estimator_checks_generator(KMeans()), *estimator_checks_generator(MiniBatchKMeans())],
    ids=lambda value: getattr(value, "func", type(value)).__name__,
)
def test_estimator_check(estimator, check):
    check(estimator)


def test_the_k_means_tests_that_ship_with_scikit_learn(tmp_path):
    script = f"""
import sys, pytest, sklearn.cluster, suremeans
for name in ["KMeans", "MiniBatchKMeans", "k_means", "kmeans_plusplus"]:
    setattr(sklearn.cluster, name, getattr(suremeans, name))
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "--pyargs",
    "sklearn.cluster.tests.test_k_means", "-k", "not ({" or ".join(NOT_ABOUT_THE_INTERFACE)})"]))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-2000:]


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet"])
def test_column_names_are_kept_whatever_frames_scikit_learn_knows(kind, tmp_path):
    """Before 1.9, it finds no names in a frame of polars 2."""

    def given(frame):
        if kind == "frame":
            return frame
        getattr(frame, f"write_{kind}")(path := tmp_path / f"{frame.columns[0]}.{kind}")
        return path

    frame = pl.DataFrame({"age": [20.0, 21, 70, 72], "income": [9e4, 8e4, 1e3, 2e3]})
    model = KMeans(2, random_state=0).fit(given(frame))
    assert model.feature_names_in_.tolist() == ["age", "income"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(given(frame["income", "age"]))
