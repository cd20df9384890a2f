"""Assignment in rounds: rows choose from short lists of clusters, and prices then meet the limits.

A new list keeps the row's own cluster, so that the lists can always meet the limits. It keeps the
runner-up too. Otherwise one low price would crowd out the offers that held the others in place.
"""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from suremeans.backends.limits import Limits
from suremeans.util.errors import TOO_LARGE
from suremeans.util.threads import spans
from suremeans.util.types import Floats, Integers, Labels

from .kernels.assign.nearest import ENDLESS, search
from .kernels.compiler.packets import Span
from .kernels.compiler.scratch import Copies
from .kernels.search import transport
from .kernels.search.offers import KEPT, OFFERS, Offers, choose, promote
from .row_lists import by_label, numbered
from .screens import Lookup, exact_nanoseconds
from .shard import Shard

_CROWD = 2  # times a cluster's quota
_EVICTIONS = 6  # the most in one round
_NODES_PER_CALL = 50_000  # between chances for Ctrl-C


class CapacityAssignment:
    """Labels within the limits, the clusters' prices, and a short list of clusters for each row.

    The lists of one cluster's rows lie together, as they are read together.
    """

    def __init__(
        self, shard: Shard, weights: Floats, limits: Limits, labels: Labels, prices: Floats
    ) -> None:
        self._shard, self._weights, self._limits = shard, weights, limits
        self.labels, self.prices = labels, prices
        self.moved = 0  # changes of label since the lists were made
        shape = limits.n, min(limits.k, OFFERS)
        self._ids = numbered(0, limits.n)
        self._clusters = np.zeros(shape, np.int32)  # the first is the row's own
        self._clusters[:, 0], self._clusters[:, 1] = labels, (labels + 1) % limits.k
        self._costs = np.empty(shape)  # beyond that of the chosen slot
        self._slots = np.zeros(limits.n, np.uint8)

    def choose(self, centers: Floats, *, relist: bool, thorough: bool = False) -> float:
        """Let rows choose freely at the present prices, and return what they would save.

        If `thorough`, each new list is sure to have the row's cheapest cluster.
        """
        shard, screens, k = self._shard, self._shard.screens, len(centers)
        nanoseconds = OFFERS * (4 + exact_nanoseconds(shard.rows))
        if relist:
            order, _ = by_label(self._clusters[:, 0].copy(), k, shard.threads)
            self._ids, self.moved = self._ids[order], 0
            for slot in range(KEPT):
                self._clusters[:, slot] = self._clusters[order, slot]
            lookup, nearest = Lookup(screens, centers), np.empty(len(order), np.int32)
            lookup.fix_screen()
            # Bytes blur the order of centres that are close, which would leave gaps in a proof.
            screen = screens.floating(lookup.exact) if thorough else lookup.screen
            nanoseconds += lookup.nanoseconds + k / 2
        exact = lookup.exact if relist else screens.exact(centers)

        def task(start: int, stop: int) -> float:
            part, ids = slice(start, stop), self._ids[start:stop]
            floors, (block, at) = np.empty(len(ids)), shard.rows.read(ids)
            offers = Offers(self._clusters[part], floors, self._weights[ids], self.prices)
            if relist:
                rows, panels = (Span(0, len(ids)), block, at, ids), Copies(screen.panel())
                search(*rows, exact, screen, panels, nearest, offers, ENDLESS)
            return choose(block, at, exact, offers, thorough, self._costs[part], self._slots[part])

        savings = sum(shard.threads.map(task, screens.spans(nanoseconds)))
        if not math.isfinite(savings):
            raise ValueError(TOO_LARGE)
        return savings

    def force(self) -> None:
        """Make the rows' choices their own, changing arbitrary ones to meet the limits."""
        self._accept()
        forced = _forced(self._clusters[:, 0], self._limits)
        lines = np.flatnonzero(forced != self._clusters[:, 0])
        lists = self._clusters[lines]
        is_listed = lists == forced[lines, None]
        slots = np.where(is_listed.any(axis=1), is_listed.argmax(axis=1), lists.shape[1] - 1)
        self._clusters[lines, slots], self._clusters[lines, 0] = lists[:, 0], forced[lines]

    def depth(self) -> float:
        """How much more than its choice the last cluster on a typical list costs."""
        depths = self._extra(-1).clip(0)
        return float(np.median(depths) or depths.mean() or math.inf)

    def discount_own(self, cap: float) -> NDArray[np.bool_]:
        """Cap what a row's own cluster costs more than its choice, and say where."""
        discounts = (self._extra(0) - cap).clip(0)
        self._costs[:, 0] -= discounts
        is_discounted: NDArray[np.bool_] = discounts > 0
        return is_discounted

    def stayed(self) -> NDArray[np.bool_]:
        stayed: NDArray[np.bool_] = self._slots == 0
        return stayed

    def meet_limits(self, cutoff: float = math.inf) -> None:
        """Find the cheapest labels that the lists and the limits allow, and prices to prove it.

        Offers that cost more than `cutoff` beyond a row's choice are ignored, which saves time.
        """
        limits = self._limits
        k, least, most = limits.k, limits.least, limits.most
        for attempt in itertools.count():
            prices, sizes = self.prices, np.bincount(chosen := self._chosen(), minlength=k)
            quotas = limits.quotas(sizes, prices)
            is_crowded = sizes > _CROWD * np.maximum(quotas, limits.n // k)
            if attempt == _EVICTIONS or not is_crowded.any():
                break
            self._evict(is_crowded, quotas, chosen)
        surpluses = np.append(sizes - quotas, quotas.sum() - limits.n)
        if surpluses.any():
            nodes = transport.Nodes(np.append(prices, 0.0), quotas, surpluses, least, most)
            network, paths = self._network(chosen, nodes.prices, cutoff), _paths(k + 1)
            while transport.clear_surpluses(*network, nodes, paths, _NODES_PER_CALL):
                pass
            assert not surpluses.any()
            # Only differences of prices matter. Node k, through which clusters grow and shrink,
            # sets their zero, unless all sizes are equal and it takes no part.
            prices = nodes.prices[:k]
            base = np.median(prices) if least == most else nodes.prices[k]
            self.prices = prices = prices - base
            prices[((prices > 0) & (quotas < most)) | ((prices < 0) & (quotas > least))] = 0
        self._accept()

    def _evict(self, is_crowded: NDArray[np.bool_], quotas: Integers, chosen: Labels) -> None:
        """Price crowds out all at once, where shortest paths would lead rows out one by one."""
        lines = np.flatnonzero(is_crowded[chosen])
        clusters, costs, homes = self._clusters[lines], self._costs[lines], chosen[lines]
        is_barred = is_crowded[clusters]
        is_barred[:, 0] = clusters[:, 0] == homes  # so every newcomer has a way out
        ways_out = np.where(is_barred, math.inf, costs + self.prices[clusters]).min(axis=1)
        order, crowded = np.lexsort((-ways_out, homes)), np.flatnonzero(is_crowded)
        raised = ways_out[order[homes[order].searchsorted(crowded) + quotas[crowded]]]
        limits, prices = self._limits, self.prices.copy()
        is_paying = (prices[crowded] < 0) & (limits.least < limits.most)  # its quota grows at zero
        prices[crowded] = raised.clip(prices[crowded], np.where(is_paying, 0, math.inf))
        slots = (costs + prices[clusters]).argmin(axis=1)
        self._costs[lines] = costs - np.take_along_axis(costs, slots[:, None], axis=1)
        self.prices, self._slots[lines] = prices, slots

    def _accept(self) -> None:
        clusters, costs, slots = self._clusters, self._costs, self._slots
        self.moved += sum(
            self._shard.threads.map(
                lambda a, b: promote(clusters[a:b], costs[a:b], slots[a:b], self.prices),
                spans(len(slots), 10),
            )
        )
        self.labels = np.empty(len(slots), np.int32)
        self.labels[self._ids] = clusters[:, 0]

    def _chosen(self) -> Labels:
        lines = np.arange(0, self._clusters.size, self._clusters.shape[1])
        return self._clusters.take(lines + self._slots)

    def _extra(self, slot: int) -> Floats:
        prices = self.prices[self._clusters[:, slot]] - self.prices[self._chosen()]
        extra: Floats = self._costs[:, slot] + prices
        return extra

    def _network(
        self, chosen: Labels, prices: Floats, cutoff: float
    ) -> tuple[transport.Arcs, transport.Edges]:
        k, width, clusters = self._limits.k, self._clusters.shape[1], self._clusters.ravel()
        links = np.empty((len(clusters), 3), np.int32)
        arcs = transport.Arcs(
            clusters, self._costs.ravel(), links, self._slots, width, prices, cutoff
        )
        # A cluster may need an edge for each arc of each row that lists it.
        listings = np.full(k, k)
        if k * k > len(clusters):
            listings = np.bincount(clusters, minlength=k)
        room = np.minimum(listings * (width - 1), k)
        starts, size = room.cumsum() - room, room.sum()
        heads, roots = np.empty((2, size), np.int32)
        edges = transport.Edges(starts, starts.copy(), heads, roots, np.empty(size))
        order, stops = by_label(chosen, k, self._shard.threads)
        runs = np.append(0, stops)
        self._shard.threads.map(
            lambda first, last: transport.link_rows(
                arcs, edges, order[runs[first] : runs[last]], np.full(k, transport.NONE)
            ),
            spans(k, 5 * len(clusters) / k),
        )
        return arcs, edges


def _forced(labels: Labels, limits: Limits) -> Labels:
    """Labels within the limits, by few changes and with no regard for distance."""
    sizes = np.bincount(labels, minlength=limits.k)
    quotas = sizes.clip(limits.least, limits.most)
    missing = limits.n - quotas.sum()
    room = limits.most - quotas if missing > 0 else quotas - limits.least
    whole = max(int(room.sum()), 1)
    shares = [int(total) * int(abs(missing)) // whole for total in room.cumsum()]
    quotas += np.sign(missing) * np.diff(shares, prepend=0)
    order = labels.argsort(kind="stable")
    evicted = order[np.arange(limits.n) >= (sizes.cumsum() - sizes + quotas).repeat(sizes)]
    labels = labels.copy()
    labels[np.sort(evicted)] = np.arange(limits.k).repeat((quotas - sizes).clip(0))
    return labels


def _paths(nodes: int) -> transport.Paths:
    parents, edges, queue, places, settled, edge_to = np.full((6, nodes), transport.NONE)
    distances, costs = np.full((2, nodes), math.inf)
    return transport.Paths(distances, parents, edges, costs, queue, places, settled, edge_to)
