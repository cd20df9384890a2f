"""Row numbers in order, or by label, and labels under new numbers."""

from collections.abc import Iterable, Iterator

import numpy as np

from suremeans.util.threads import Threads
from suremeans.util.types import Integers, Labels

from .kernels.assign import listing
from .sharing import cut, share

_NUMBERS = np.arange(1 << 16, dtype=np.uint32)  # not read-only, or kernels would compile twice
LONGEST_RUN = 1 << 20  # of row numbers that are listed at once


def translated(labels: Labels, new_label: Labels, threads: Threads) -> Labels:
    out = np.empty_like(labels)
    share(threads, listing.translate, cut(len(labels), 1), labels, new_label, out)
    return out


def by_label(
    labels: Labels, k: int, threads: Threads, ids: Integers = _NUMBERS[:0], unit: int = 1
) -> tuple[Integers, Integers]:
    """The ids, or else the positions, in order of label, and where each label's run ends.

    Each run's last entry is then repeated to fill a whole unit.
    """
    spans = cut(len(labels), 2, most_spans=len(labels) / (16 * k))
    places, stops = np.zeros((len(spans), k + 32), np.uint32), np.empty(k, np.int64)
    share(threads, listing.count_or_place, spans, labels, places, ids, _NUMBERS[:0])
    order = np.empty(listing.plan_places(places, unit, stops), np.uint32)
    share(threads, listing.count_or_place, spans, labels, places, ids, order)
    listing.pad_runs(stops, unit, order)
    return order, stops


def numbered(start: int, stop: int) -> Integers:
    """Never write to these. Short passes share them, since making them would take a twentieth."""
    if stop <= len(_NUMBERS):
        return _NUMBERS[start:stop]
    return np.arange(start, stop, dtype=np.uint32)


def numbered_runs(count: int, threads: Threads) -> Iterable[Integers]:
    """The numbers up to `count`, in runs that each take the place of the one before."""
    return [_NUMBERS[:count]] if count <= len(_NUMBERS) else _long_runs(count, threads)


def _long_runs(count: int, threads: Threads) -> Iterator[Integers]:
    ids = np.empty(min(count, LONGEST_RUN), np.uint32)
    for start in range(0, count, len(ids)):
        run = ids[: count - start]
        share(threads, listing.count_up, cut(len(run), 0.5), start, run)
        yield run
