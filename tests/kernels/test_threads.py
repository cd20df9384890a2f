import _thread
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dask
import distributed  # noqa: F401  (for its configuration)
import numpy as np
import pytest
import reference
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

from suremeans import KMeans
from suremeans.util import thread_limits, threads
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
    assert len({fingerprint(X, k, n_threads=count) for count in (1, 2, 5)}) == 1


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


@pytest.fixture
def eight_cpus(monkeypatch):
    """And no limit, whatever earlier tests have left."""
    monkeypatch.setattr(threads, "_allowed_cpus", lambda: 8)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(thread_limits, "_limited", threading.local())
    monkeypatch.setattr(thread_limits, "_OMP_BEFORE_DASK", "")
    for name in "OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_":
        monkeypatch.delenv(name, raising=False)


def test_the_environment_and_affinity_limit_the_threads(eight_cpus, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1,4")
    assert default_threads() == 1
    assert Threads(3).count == 3
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0}, raising=False)
    assert default_threads() == 1


@pytest.mark.parametrize(("api", "expected"), [(None, 2), ("openmp", 2), ("blas", 8)])
def test_threadpoolctl_limits_the_default(eight_cpus, api, expected):
    with threadpool_limits(2, api):
        assert (Threads().count, Threads(3).count) == (expected, 3)
    assert Threads().count == 8


def test_a_data_loaders_worker_limits_the_default(eight_cpus, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(get_num_threads=lambda: 1))
    for info, expected in (None, 8), ("a worker", 1):
        loading = SimpleNamespace(get_worker_info=lambda info=info: info)
        monkeypatch.setitem(sys.modules, "torch.utils.data", loading)
        assert Threads().count == expected


@pytest.mark.parametrize(("own", "expected"), [("", 8), ("1", 1)])
def test_what_dask_leaves_for_its_workers_is_no_limit(eight_cpus, monkeypatch, own, expected):
    monkeypatch.setattr(thread_limits, "_OMP_BEFORE_DASK", own)
    for name, value in dask.config.get("distributed.nanny.pre-spawn-environ").items():
        monkeypatch.setenv(name, str(value))
    assert default_threads() == expected


def test_overlapping_holds_give_blas_its_threads_back():
    def blas():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        first, second = contextlib.ExitStack(), contextlib.ExitStack()
        for call in first, second:
            call.enter_context(thread_limits.serial_blas())
        assert blas() <= {1}
        first.close()
        second.close()
        assert blas() <= {2}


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


def test_a_job_that_no_helper_has_seen_holds_no_rows(monkeypatch):
    queued = []
    monkeypatch.setattr(threads._pool, "offer", lambda job, _: queued.append(job))
    rows = np.arange(200)
    alive = weakref.ref(rows)
    assert len(Threads(2).map(lambda start, stop, rows=rows: rows[start:stop], SINGLES)) == 200
    del rows
    assert alive() is None
    queued[0].help()  # finds nothing left to do
