"""One try at k clusters, run whole on one thread: see `protocol.Breeder`."""

from typing import Any, NamedTuple

from suremeans.backends.protocol import DRAWS, FIRST, SECOND, SEED

from ..assign.direct import tile_of
from ..assign.panel import PANEL
from ..compiler import vector as v
from ..compiler.decorators import kernel
from ..compiler.packets import Span, packs
from ..compiler.scratch import own
from ..compiler.vector import Array, Cell, Value, emitted
from .chance import uniform
from .merging import merge_some
from .packed_clusters import STRIDE, Clusters, Table, lined, scores_of, sweep, tally, total_cost

_NOISE, _NOISE_WITH_PARENTS = 1.0, 0.3  # see `merge_some`
_MOST_SWEEPS = 40
_ENOUGH = 5e-4  # of one cluster's cost: a sweep that gains less is the last
_HOPE = 6  # a try ends if this many more such sweeps would still leave it too dear


class Cover(NamedTuple):
    """Scratch space for D² draws."""

    squared: Any  # from each row to its nearest centre
    masses: Any  # of each panel: the sum of weight times that
    state: Any  # of the random numbers


def _keep_nearest(
    table: Table, panel: Value, clusters: Clusters, cover: Cover, squared: Value, labels: Value
) -> None:
    first = panel * PANEL
    cover.squared[first], clusters.labels[first] = v.stored_whole(squared), v.stored_whole(labels)
    cover.masses[panel] = (squared * table.weights.load(first, PANEL)).fold().to(v.F64)


@emitted()
def _assign(table: Table, clusters: Clusters, count: Value, cover: Cover) -> None:
    for panel in v.loop(0, table.panels.shape[0]):
        scores = scores_of(table.panels, panel, clusters, count)
        least, labels = Cell(scores.load((0, 0), PANEL)), Cell(v.constant(0, v.I32, PANEL))
        for j in v.loop(1, count):
            squared = scores.load((j, 0), PANEL)
            labels.value = v.where(squared < least.value, j.to(v.I32), labels.value)
            least.value = v.minimum(squared, least.value)
        _keep_nearest(table, panel, clusters, cover, least.value, labels.value)


@emitted()
def _admit(table: Table, clusters: Clusters, j: Value, cover: Cover) -> None:
    """Give a new centre the rows that it is nearest to."""
    for panel in v.loop(0, table.panels.shape[0]):
        [squared] = tile_of(lined(table.panels).row(panel), [clusters.centers.row(j)])
        before, labels = (a.load(panel * PANEL, PANEL) for a in (cover.squared, clusters.labels))
        labels = v.where(squared < before, j.to(v.I32), labels)
        _keep_nearest(table, panel, clusters, cover, v.minimum(squared, before), labels)


@emitted()
def _weigh_alike(table: Table, cover: Cover) -> None:
    """So that the first draw goes by weight alone."""
    for panel in v.loop(0, table.panels.shape[0]):
        cover.squared[panel * PANEL] = v.constant(1, cover.squared.kind, PANEL)
        cover.masses[panel] = table.weights.load(panel * PANEL, PANEL).fold().to(v.F64)


@kernel
def _draw(table: Any, cover: Any) -> int:
    total = 0.0
    for panel in range(len(cover.masses)):
        total += cover.masses[panel]
    depth, panel = total * uniform(cover.state), 0
    while panel + 1 < len(cover.masses) and depth >= cover.masses[panel]:
        depth -= cover.masses[panel]
        panel += 1
    row = panel * PANEL
    while row + 1 < len(table.rows):
        depth -= table.weights[row] * cover.squared[row]
        if not depth >= 0:
            break
        row += 1
    return row


@emitted()
def _copy(source: Array, i: Value, target: Array, j: Value) -> None:
    source = source.view(source.kind, 0, target.shape[-1])
    target = target.view(target.kind, 0, target.shape[-1])
    for column, lanes in v.sweep(target.shape[1], [STRIDE]):
        target[j, column] = source.load((i, column), lanes)


@kernel
def breed(
    span: Span,
    table: Any,
    parents: Any,
    recipes: Any,
    to_beat: float,
    scratch: Any,
    children: Any,
    costs: Any,
) -> int:
    """Write each recipe's centres and cost. Returns the work, in passes over the rows."""
    if packs(span):
        return 0
    (clusters, pairs, cover), k, passes = own(scratch, span.seat), children.shape[1], 0
    for child in range(span.start, span.stop):
        cover.state[0], count = recipes[child, SEED], 0
        for side in (FIRST, SECOND):
            parent = recipes[child, side]
            for j in range(k if parent >= 0 else 0):
                _copy(parents, parent * k + j, clusters.centers, count)
                count += 1
        noise = _NOISE_WITH_PARENTS if count else _NOISE
        if not count:
            _weigh_alike(table, cover)
            _copy(table.rows, _draw(table, cover), clusters.centers, 0)
            count = 1
        _assign(table, clusters, count, cover)
        for _ in range(recipes[child, DRAWS]):
            _copy(table.rows, _draw(table, cover), clusters.centers, count)
            _admit(table, clusters, count, cover)
            count += 1

        tally(table, clusters, count)
        passes += 1 + count // k + 4 * count * (count - k) // (k * len(table.rows))
        while count > k:
            count = merge_some(table, clusters, count, k, pairs, noise, cover.state)

        for _ in range(_MOST_SWEEPS):
            cost, gain = sweep(table, clusters, k)
            passes += 1
            if not gain > max(_ENOUGH * cost / k, (cost - gain - to_beat) / _HOPE):
                break
        costs[child] = cost
        if not cost - gain > to_beat:  # rounding has built up in the sums
            tally(table, clusters, k)
            costs[child] = total_cost(table, clusters)
            passes += 1
        for j in range(k):
            _copy(clusters.centers, j, children, child * k + j)
    return passes
