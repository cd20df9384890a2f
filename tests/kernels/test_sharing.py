import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from suremeans.backends.cpu import screens, sharing
from suremeans.backends.cpu.kernels.assign.listing import close_up
from suremeans.backends.cpu.kernels.compiler import crew
from suremeans.backends.cpu.kernels.compiler.decorators import kernel
from suremeans.backends.cpu.kernels.compiler.packets import Span, packs
from suremeans.backends.cpu.kernels.compiler.scratch import copies_of, own
from suremeans.backends.cpu.octaves import octaves_of, rough_median
from suremeans.backends.cpu.row_lists import by_label, numbered_runs
from suremeans.backends.cpu.rows import dense_rows
from suremeans.backends.cpu.shard import Shard
from suremeans.backends.cpu.sharing import Job, cut, cut_evenly, share
from suremeans.util.threads import Threads


@pytest.fixture(autouse=True)
def uncached(monkeypatch):
    """The cache's folder is named after the package's kernels, and knows nothing of these."""
    for function in visit, add_up, meet, divide:
        monkeypatch.setattr(function._cache, "_path", lambda _: None)


@kernel
def visit(span, visits, scratch):
    """Returns the seat, or -1 if another thread has touched its scratch space."""
    if packs(span):
        return 0
    marks, (constant,) = own(scratch, span.seat)
    for at in range(span.start, span.stop):
        for mark in range(len(marks)):
            marks[mark] = at
        visits[at] += constant[0]
        for mark in range(len(marks)):
            if marks[mark] != at:
                return -1
    return span.seat


@kernel
def add_up(span, values, factor, is_negated):
    if packs(span):
        return 0.0
    total = 0.0
    for at in range(span.start, span.stop):
        total += values[at] * factor
    return -total if is_negated else total


@kernel
def meet(span, board, seats):
    """Waits until so many threads are inside, which shows that they run side by side."""
    if packs(span):
        return 0
    crew._add(board, 0, 0, 1)
    while crew._load(board, 0, 0, 0) < seats and not crew._load(board, 0, 1, 0):
        pass
    return span.seat


@kernel
def divide(span, forbidden):
    if packs(span):
        return
    if span.start == forbidden:
        raise ValueError


def visited(seats, count, pieces):
    visits, scratch = np.zeros(count, int), copies_of((np.zeros(300), (np.ones(1, int),)), seats)
    used = share(Threads(seats), visit, cut_evenly(count, pieces), visits, scratch)
    return visits, np.array(used)


@pytest.mark.parametrize("seats", [7, 1, 3, 2])
def test_each_span_runs_once_with_scratch_space_of_its_own(seats):
    for pieces in [1, 2, 5, 64, 1000] * 20:
        visits, used = visited(seats, 3000, pieces)
        assert (visits == 1).all()
        assert len(used) == pieces
        assert 0 <= used.min() <= used.max() < seats


def test_callers_at_the_same_time_do_not_mix():
    def is_right(number):
        visits, used = visited(3, 2000 + number, 40)
        return (visits == 1).all() and used.min() >= 0

    visited(3, 10, 2)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(400)))


def test_arguments_and_results_pass_through_a_packet():
    values = np.random.default_rng(0).random(100)
    job = Job(Threads(2), add_up, values, np.float32(0.5), True)
    for spans in cut_evenly(100, 7), np.array([[90, 95], [3, 3]]):
        expected = [-values[start:stop].sum() / 2 for start, stop in spans]
        np.testing.assert_allclose(job(spans), expected)
    assert add_up(Span(0, 100), values, np.float32(1), False) == pytest.approx(values.sum())


def do_three_meet():
    board = np.zeros(crew.BOARD_SHAPE, np.int64)
    job, give_up = Job(Threads(3), meet, board, 3), threading.Timer(10, board[0].fill, [1])
    give_up.start()
    seats = job(cut_evenly(3, 3))
    give_up.cancel()
    return sorted(seats) == [0, 1, 2]


@pytest.mark.parametrize(
    "before",
    [lambda: time.sleep(0.2), lambda: Threads(3).each(abs, range(9)), lambda: visited(7, 99, 50)],
    ids=["a rest", "spans in Python", "a job with more seats"],
)
def test_helpers_come_back(before):
    visited(3, 10, 3)
    # On a busy machine, a helper may rightly give up just before a job is posted.
    assert any((before(), do_three_meet())[1] for _ in range(3))


def test_idle_helpers_go_to_sleep():
    visited(3, 100, 10)
    deadline = time.monotonic() + 60
    while sharing._crew._helpers and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not sharing._crew._helpers


def test_a_helper_that_could_not_start_is_asked_for_again(monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    test_idle_helpers_go_to_sleep()
    monkeypatch.setattr(sharing.pool._pool, "grow", refuse)
    with pytest.raises(RuntimeError, match="start"):
        visited(2, 100, 10)
    assert not sharing._crew._helpers


def test_spans_that_python_runs_get_panels_that_no_later_call_uses(monkeypatch):
    """They may outlive a call that Ctrl-C has ended."""
    X, rooms = np.asfortranarray(np.random.default_rng(0).random((20_000, 20))), []
    monkeypatch.setattr(screens, "search", lambda *given: rooms.append(given[6].room) or 0)
    lookup = screens.Lookup(Shard(dense_rows(X), None, Threads(3)).screens, X[:50].copy())
    for _ in range(2):
        lookup.label_all()
    assert not np.shares_memory(rooms[0], rooms[-1])


def test_a_kernel_that_raises_fails_its_job_alone():
    with pytest.raises(RuntimeError, match="divide"):
        share(Threads(2), divide, cut_evenly(10, 10), 7)
    share(Threads(2), divide, cut_evenly(10, 10), 11)


def test_a_process_ends_cleanly_while_helpers_watch():
    script = """
import numpy as np
from suremeans.backends.cpu import row_lists
from suremeans.util.threads import Threads
labels = np.zeros(200_000, np.int32)
row_lists.translated(labels, labels, Threads(8))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("count", [0, 1, 63, 64, 1000, 300_001])
@pytest.mark.parametrize("cost", [0.1, 40, 1e7])
def test_cuts_cover_the_range_in_whole_units(count, cost):
    starts, stops = cut(count, cost, 64).T
    assert [0, *stops] == [*starts, count]
    assert not (starts % 64).any()


def test_lists_are_moved_together():
    entries, spans = np.arange(20, dtype=np.uint32).reshape(2, 10), cut_evenly(10, 3)
    count = close_up(entries, spans, np.array([1, 0, 3]))
    assert entries[:, :count].tolist() == [[0, 6, 7, 8], [10, 16, 17, 18]]


@pytest.mark.parametrize(("n", "k"), [(0, 3), (50, 70), (200_000, 9)])
def test_sorting_by_label_is_stable(n, k):
    labels = np.random.default_rng(n).integers(k, size=n, dtype=np.int32)
    order, stops = by_label(labels, k, Threads(3))
    np.testing.assert_array_equal(order, labels.argsort(kind="stable"))
    np.testing.assert_array_equal(stops, np.bincount(labels, minlength=k).cumsum())


def test_runs_are_padded_with_their_last_id():
    labels, ids = np.int32([2, 0, 2, 2, 2, 2]), np.uint32([9, 8, 7, 6, 5, 4])
    order, _ = by_label(labels, 4, Threads(1), ids, unit=4)
    assert order.tolist() == [8, 8, 8, 8, 9, 7, 6, 5, 4, 4, 4, 4]


def test_numbered_runs_count_to_the_end():
    runs = [run.copy() for run in numbered_runs(2_100_000, Threads(2))]
    np.testing.assert_array_equal(np.concatenate(runs), np.arange(2_100_000))


def test_the_rough_median_is_within_an_octave():
    rng = np.random.default_rng(0)
    squared, weights = rng.lognormal(0, 9, 100_000), rng.random(100_000)
    squared[:60_000] = 0
    exact = np.quantile(squared[60_000:], 0.5, weights=weights[60_000:], method="inverted_cdf")
    assert exact / 2 < rough_median(octaves_of(squared, weights, Threads(2))) <= exact
    assert rough_median(octaves_of(squared * 0, weights, Threads(2))) == 0
