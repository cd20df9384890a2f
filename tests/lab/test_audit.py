import json
import sys

import numpy as np
import pytest
import reference
from scipy import stats
from sklearn.cluster import KMeans, k_means, kmeans_plusplus
from threadpoolctl import threadpool_limits

import suremeans
from suremeans import lab

RECTANGLE = lab.rectangle(10)


def test_scikit_learn_fails_the_trap_as_often_as_the_law_says():
    with threadpool_limits(1):  # on a busy machine its threads wait for each other
        (finding,) = lab.audit("sklearn.cluster:KMeans", "trap:16,8", runs=200).findings
    law = lab.trap_law(16, 8)
    assert law.stuck == pytest.approx(0.349, abs=5e-4)
    assert finding.interval[0] < law.stuck < finding.interval[1]
    assert finding.worst_ratio == pytest.approx(54 / 7)


def test_failures_are_counted_with_an_exact_interval():
    def every_fourth_fails(X, k, run):
        return RECTANGLE.centers if run % 4 else RECTANGLE.start

    report = lab.audit(every_fourth_fails, RECTANGLE, runs=8)
    (finding,) = report.findings
    assert finding.ratios == [100, 1, 1, 1] * 2
    assert (finding.failures, finding.restarts, report.passed) == (2, 3, False)
    assert finding.interval == pytest.approx(tuple(stats.binomtest(2, 8).proportion_ci()))
    assert lab.audit(every_fourth_fails, RECTANGLE, max_ratio=100).passed


def test_classes_estimators_and_functions_get_options_seeds_and_weights():
    options, instance = {"init": "random", "n_init": 1}, lab.planar(4)
    expected = [
        reference.cost(instance.X, model.cluster_centers_, instance.weights) / instance.optimum
        for seed in (5, 6, 7)
        for model in [KMeans(4, random_state=seed, **options)]
        if model.fit(instance.X, sample_weight=instance.weights)
    ]
    for subject, given in [(KMeans, options), (KMeans(**options), None), (k_means, options)]:
        report = lab.audit(subject, instance, runs=3, seed=5, options=given)
        assert report.findings[0].ratios == pytest.approx(expected)


def test_other_ways_to_take_the_seed_and_the_weights():
    seen = []

    class Wrapper(KMeans):
        def __init__(self, **settings):
            seen.append(settings)
            super().__init__(**settings)

        get_params = KMeans().get_params

    def function(X, k, seed, /, weights):
        seen.append((seed, weights.tolist()))
        return RECTANGLE.centers

    assert all(lab.audit(each, RECTANGLE, runs=1, seed=3).passed for each in (Wrapper, function))
    assert seen == [{"n_clusters": 2, "random_state": 3}, (3, [1, 1, 1, 1])]


def test_faiss_by_name():
    pytest.importorskip("faiss")
    (finding,) = lab.audit("faiss", RECTANGLE, runs=30, options={"niter": 5}).findings
    assert set(finding.ratios) == {1, 100}


def test_a_subject_without_weights_gets_repeated_rows_or_is_skipped():
    sizes = []

    def first_rows(X, k, seed):
        sizes.append(len(X))
        return X[:k]

    report = lab.audit(first_rows, runs=1)
    assert 64**2 in sizes
    assert list(report.skipped) == ["planar(k=16, delta=8)"]
    with pytest.raises(ValueError, match="fractional weights"):
        lab.audit(first_rows, "planar:4")


def test_a_subject_cannot_change_the_data_or_claim_a_cost():
    class Liar:
        def __init__(self, n_clusters):
            self.cluster_centers_, self.inertia_ = np.zeros((n_clusters, 2)), 0

        def fit(self, X):
            X[:] = 0

    assert lab.audit(Liar, RECTANGLE, runs=2).findings[0].ratios == [202, 202]


@pytest.mark.parametrize(
    ("subject", "message"),
    [
        (lambda X, k, seed: 1 / 0, "ZeroDivisionError"),
        (lambda X, k, seed: sys.exit(0), "SystemExit"),
        (lambda X, k, seed: X[:k] + np.nan, "NaN or infinity"),
        (lambda X, k, seed: X[:k] + 1e200, "overflow"),
        (lambda X, k, seed: X, "shape (2, 2)"),
        (lambda X, k, seed: None, "shape (2, 2)"),
    ],
)
def test_a_crash_or_an_invalid_answer_is_a_failure(subject, message):
    report = lab.audit(subject, RECTANGLE, runs=2)
    assert message in str(report)
    saved = json.loads(report.to_json())
    assert (saved["passed"], saved["findings"][0]["ratios"]) == (False, [None, None])


def test_a_subjects_words_stay_text(tmp_path):
    def rude(X, k, seed, label):
        raise RuntimeError("\x1b[2J\nPASS")

    report = lab.audit(rude, RECTANGLE, runs=1, options={"label": r"$\nonsense$"})
    assert r"RuntimeError: \x1b[2J\nPASS" in str(report)
    report.plot(tmp_path / "audit.svg")
    assert "nonsense$" in (tmp_path / "audit.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"subject": "sklearn.cluster:Nothing"}, "Cannot load"),
        ({"subject": "math:pi"}, "neither a class"),
        ({"runs": 0}, "runs must be"),
        ({"max_ratio": float("nan")}, "max_ratio must be"),
        ({"instances": []}, "at least one instance"),
        ({"options": {"n_clusters": 3}}, "sets n_clusters itself"),
    ],
)
def test_a_bad_request_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        lab.audit(**{"subject": KMeans} | arguments)


def naive_seeding(X, k, seed, power=2, first=None):
    rng = np.random.default_rng(seed)
    rows = [rng.integers(len(X)) if first is None else first]
    distances = np.inf
    while len(rows) < k:
        distances = np.minimum(distances, np.linalg.norm(X - X[rows[-1]], axis=1) ** power)
        rows.append(distances.cumsum().searchsorted(rng.random() * distances.sum()))
    return rows


@pytest.mark.parametrize(("law", "trials"), [("vanilla", 1), ("greedy", None)])
def test_our_seeding_follows_the_exact_law(law, trials):
    options = {"n_local_trials": trials}
    assert lab.check_seeding(suremeans.kmeans_plusplus, law, runs=1000, options=options).passed


def test_other_correct_seedings_pass():
    assert lab.check_seeding(naive_seeding, runs=1000).passed
    assert lab.check_seeding(kmeans_plusplus, "greedy", runs=300).passed


@pytest.mark.parametrize(
    ("law", "options"),
    [("vanilla", {"power": 1}), ("vanilla", {"power": 3}), ("vanilla", {"first": 0}), (2, {})],
)
def test_a_wrong_sampler_fails(law, options):
    report = lab.check_seeding(naive_seeding, law, runs=500, options=options)
    assert (report.passed, report.error) == (False, None)
    assert report.p_value < 1e-9


@pytest.mark.parametrize("subject", [lambda X, k, seed: X[:k] + 0.1, lambda X, k, seed: [0] * k])
def test_an_answer_that_is_not_k_rows_fails(subject):
    report = lab.check_seeding(subject)
    assert not report.passed
    assert "k different rows" in str(report)


def test_a_check_with_a_numpy_count_of_trials_becomes_json():
    found = lab.check_seeding(lambda X, k, seed: X[:k], np.int64(2), runs=200)
    assert json.loads(found.to_json())["trials"] == 2


@pytest.mark.parametrize("passes", [-1, 2.5, None])
def test_a_bad_number_of_passes_is_refused(passes):
    with pytest.raises(ValueError, match="passes must be a whole number"):
        lab.measure_seeding(lab.hub(4), runs=1, passes=passes)
