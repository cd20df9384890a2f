"""Upper estimates of what a fit of resident rows allocates."""

import bisect
from dataclasses import replace

from suremeans.algorithms.search.levels import LEVELS
from suremeans.algorithms.search.plan import most_copied, most_stand_ins
from suremeans.algorithms.settings import Effort, Settings
from suremeans.backends import memory
from suremeans.util.arrays import narrowest_float

_SEARCH_BYTES_PER_ROW, _LIMITED_BYTES_PER_ROW = 100, 400
_BYTES_PER_STAND_IN_VALUE = 40
_BYTES_PER_COPIED_VALUE = 8  # two copies in float32
_BYTES_PER_TRIED_VALUE = 100  # of the centres, for a generation and the threads' scratch space
_LEAST_ROWS_PER_CENTER = 4


def fit_bytes(rows: memory.Footprint, n: int, settings: Settings) -> float:
    """For n such rows, apart from the rows themselves."""
    needed = _fit_bytes(rows, n, settings)
    # Size limits join the parts of the rows, in a pass with one centre.
    return max(needed, replace(rows, k=1).least_limit) if settings.limits_sizes else needed


def _fit_bytes(rows: memory.Footprint, n: int, settings: Settings) -> float:
    centers = rows.of_centers(20 + 9 * narrowest_float(rows.dtype).itemsize)
    in_bounds = 0.5 * n * rows.row_bytes  # and in coded rows
    if rows.dtype.kind == "f" and rows.dtype.itemsize >= 4:  # the seeding may copy such rows
        in_copy = min(4 * n * rows.width, memory.MOST_PACKED_BYTES, n * rows.row_bytes)
        in_bounds = max(in_bounds, in_copy)
    in_edges = min(480 * n, 16 * rows.k**2)  # between clusters, for size limits
    in_limits = (n * _LIMITED_BYTES_PER_ROW + in_edges) * settings.limits_sizes
    if (level := settings.level) is None:
        return centers + max(n * memory.PASS_BYTES_PER_ROW, in_limits) + in_bounds
    cells = most_stand_ins(rows.k, rows.width, LEVELS[level])
    is_dense = rows.row_bytes == rows.width * rows.dtype.itemsize
    in_cells = _BYTES_PER_STAND_IN_VALUE * min(cells, n // 3) * rows.width * is_dense
    copied = most_copied(n * rows.row_bytes / rows.dtype.itemsize, rows.k, LEVELS[level])
    in_tries = _BYTES_PER_COPIED_VALUE * min(n * rows.width, copied) * (1 + 4 / rows.width)
    in_tries += _BYTES_PER_TRIED_VALUE * rows.k * rows.width * (n * rows.width <= copied)
    in_samples = 1.15 * n * rows.row_bytes * settings.limits_sizes
    in_lists = max(n * _SEARCH_BYTES_PER_ROW, in_limits)
    return centers + in_lists + max(in_bounds, in_samples, in_cells, in_tries)


def summary_rows(rows: memory.Footprint, wanted: int, settings: Settings, limit: int) -> int:
    """The most rows, up to those wanted, that can be both held and fitted."""

    def needed(n: int, settings: Settings = settings) -> float:
        return n * rows.row_bytes + fit_bytes(rows, n, settings)

    least = min(wanted, _LEAST_ROWS_PER_CENTER * rows.k + 256)
    if max(needed(least), rows.least_limit) > limit:
        # The advice covers all that may follow: passes, and after a sweep a fit of any effort.
        efforts: list[Effort] = ["textbook", *range(1, 10)]
        fits = [needed(least, replace(settings, effort=effort)) for effort in efforts]
        raise memory.TooLittleMemoryError(limit, int(max(rows.least_limit, *fits)), memory.CENTERS)
    # The rows are held twice for a moment, while the blocks' shares are joined.
    most = min(wanted, int((limit - rows.of_centers(0)) / (2 * rows.row_bytes)))
    return bisect.bisect_right(range(most + 1), float(limit), key=needed) - 1
