import _thread
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
from scipy import sparse

from suremeans import KMeans
from suremeans.util.threads import Threads, default_threads, spans

SINGLES = [(at, at + 1) for at in range(200)]


def fingerprint(X, k, **options):
    weights = np.random.default_rng(1).random(X.shape[0])
    model = KMeans(k, random_state=0, max_iter=100, **options).fit(X, sample_weight=weights)
    return model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_


@pytest.mark.parametrize(
    ("n", "d", "k", "store"),
    [(60_000, 3, 9, np.asarray), (6000, 70, 90, np.float32), (9000, 40, 9, sparse.csr_array)],
)
def test_same_bits_on_any_number_of_threads(n, d, k, store):
    X = store(reference.blobs(np.random.default_rng(0), n, d))
    assert len({fingerprint(X, k, n_threads=threads) for threads in (1, 2, 5)}) == 1


def test_concurrent_fits_agree():
    X = reference.blobs(np.random.default_rng(0), 30_000, 7)
    with ThreadPoolExecutor(4) as pool:
        found = set(pool.map(lambda _: fingerprint(X, 9, n_threads=3), range(8)))
    assert found == {fingerprint(X, 9)}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_fits_on_threads_of_its_own():
    script = """
import os, sys, threading, numpy as np
from suremeans import KMeans
X = np.random.default_rng(0).random((50_000, 7))
fit = lambda: KMeans(9, random_state=0, n_threads=2).fit(X).inertia_
expected = fit()
if os.fork() == 0:
    os._exit(0 if fit() == expected and threading.active_count() == 2 else 1)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=200).returncode == 0


def test_the_environment_and_affinity_limit_the_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1,4")
    assert default_threads() == 1
    assert Threads(3).count == 3
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    assert default_threads() == 1


def test_no_more_threads_than_asked_for():
    def task(start, stop):
        time.sleep(0.0002)
        return threading.get_ident()

    Threads(5).map(task, SINGLES)
    assert len(set(Threads(2).map(task, SINGLES))) <= 2


def test_the_first_error_is_the_one_raised():
    def task(start, stop):
        time.sleep(0.0002)
        if start in (60, 199):
            raise ValueError(start)

    with pytest.raises(ValueError, match="60"):
        Threads(3).map(task, SINGLES)


def test_an_interrupt_abandons_the_remaining_spans(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    started = []

    def task(start, stop):
        started.append(start)
        if start == 3:
            _thread.interrupt_main()
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        Threads(2).map(task, SINGLES)
    time.sleep(0.05)
    assert len(started) < 100


@pytest.mark.parametrize("count", [1, 63, 64, 1000, 300_001])
@pytest.mark.parametrize("cost", [0.1, 40, 1e7])
def test_spans_cover_the_range_in_whole_units(count, cost):
    starts, stops = zip(*spans(count, cost, unit=64), strict=True)
    assert (0, *stops) == (*starts, count)
    assert all(start % 64 == 0 for start in starts)
