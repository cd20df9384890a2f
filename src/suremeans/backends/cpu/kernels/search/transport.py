"""The cheapest way to meet size limits, by shortest augmenting paths between clusters.

Each row always sits in the cheapest cluster on its list, prices included (see `offers.py`). Each
cluster has a quota: a number of rows, within the limits, that it should hold. The graph has a node
for each cluster and one more, the bank, through which quota passes between clusters for nothing.
A cluster priced above the bank has the upper limit as its quota, and one below it the lower.

Surplus rows leave along shortest paths, and prices rise just enough to make those paths free. When
every cluster holds its quota, the prices prove that no assignment from the lists is cheaper.

An arc is a move of one row to a cluster on its list. All arcs from one cluster, the tail, to
another, the head, make an edge. They lie in a pairing heap by cost, an order that prices keep.
"""

import math
from typing import Any, NamedTuple

from ..compiler.decorators import inlined, kernel

NONE = -1
_CHILD, _NEXT, _BEFORE = range(3)  # columns of `links`; a heap's root holds ~edge as its _BEFORE
_SETTLED = -2
_LEFT_OUT = -2  # in place of a child, for an arc that is in no heap


class Arcs(NamedTuple):
    """Arc row × width + slot leads to the cluster in that slot."""

    clusters: Any
    costs: Any  # beyond that of the row's present cluster
    links: Any
    slots: Any  # of each row's present cluster
    width: int
    prices: Any
    cutoff: float  # an arc that costs more, prices included, is left out unless it is a row's first


class Edges(NamedTuple):
    """Those out of a cluster lie between its start and its stop, with room to grow."""

    starts: Any
    stops: Any
    heads: Any
    roots: Any
    costs: Any  # of the root, or infinity


class Nodes(NamedTuple):
    """The bank comes after the clusters."""

    prices: Any
    quotas: Any
    surpluses: Any  # rows beyond the quota; for the bank, quota beyond the number of rows
    least: int
    most: int


class Paths(NamedTuple):
    """Dijkstra's scratch space, with an entry for each node."""

    distances: Any  # infinite between searches
    parents: Any
    edges: Any  # from the parent, or NONE for a step to or from the bank
    costs: Any  # of that edge when it was found
    queue: Any  # a binary heap
    places: Any  # in the queue; NONE between searches
    settled: Any
    edge_to: Any


@inlined
def _meld(links: Any, costs: Any, a: int, b: int) -> int:
    if costs[b] < costs[a]:
        a, b = b, a
    sibling = links[a, _CHILD]
    links[b, _NEXT], links[b, _BEFORE], links[a, _CHILD] = sibling, a, b
    if sibling != NONE:
        links[sibling, _BEFORE] = b
    return a


@inlined
def _meld_children(links: Any, costs: Any, arc: int) -> int:
    """Meld them in pairs, and then the pairs from last to first."""
    child, pairs = links[arc, _CHILD], NONE
    while child != NONE:
        pair, second, child = child, links[child, _NEXT], NONE
        if second != NONE:
            child = links[second, _NEXT]
            pair = _meld(links, costs, pair, second)
        links[pair, _NEXT], pairs = pairs, pair
    root = pairs
    if root != NONE:
        pairs = links[root, _NEXT]
    while pairs != NONE:
        pair, pairs = pairs, links[pairs, _NEXT]
        root = _meld(links, costs, root, pair)
    return root


@inlined
def _set_root(arcs: Any, edges: Any, edge: int, root: int) -> None:
    edges.roots[edge], edges.costs[edge] = root, math.inf
    if root != NONE:
        edges.costs[edge], arcs.links[root, _BEFORE] = arcs.costs[root], ~edge


@kernel
def _unlink(arcs: Any, edges: Any, arc: int) -> None:
    """The heap of the arc's children takes its place."""
    links = arcs.links
    children = _meld_children(links, arcs.costs, arc)
    before, after = links[arc, _BEFORE], links[arc, _NEXT]
    if before < 0:
        _set_root(arcs, edges, ~before, children)
        return
    successor = after if children == NONE else children
    links[before, _CHILD if links[before, _CHILD] == arc else _NEXT] = successor
    if children != NONE:
        links[children, _BEFORE], links[children, _NEXT], before = before, after, children
    if after != NONE:
        links[after, _BEFORE] = before


@inlined
def _link(arcs: Any, edges: Any, row: int, tail: int, edge_to: Any) -> None:
    """Add a row's arcs. `edge_to` has the edges out of its cluster, among stale entries."""
    first, cost_limit = row * arcs.width, arcs.prices[tail] + arcs.cutoff
    for arc in range(first, first + arcs.width):
        head = arcs.clusters[arc]
        if head == tail or (arc > first and arcs.costs[arc] + arcs.prices[head] > cost_limit):
            arcs.links[arc, _CHILD] = _LEFT_OUT
            continue
        edge, root = edge_to[head], arc
        arcs.links[arc, _CHILD] = NONE
        if not (edges.starts[tail] <= edge < edges.stops[tail] and edges.heads[edge] == head):
            edge = edge_to[head] = edges.stops[tail]
            edges.stops[tail] += 1
            edges.heads[edge] = head
        elif edges.roots[edge] != NONE:
            root = _meld(arcs.links, arcs.costs, edges.roots[edge], arc)
        if root == arc:
            _set_root(arcs, edges, edge, root)


@kernel
def link_rows(arcs: Any, edges: Any, rows: Any, edge_to: Any) -> None:
    """Add the arcs of all the rows of some clusters, which come a cluster at a time."""
    for row in rows:
        _link(arcs, edges, row, arcs.clusters[row * arcs.width + arcs.slots[row]], edge_to)


@kernel
def _move(arcs: Any, edges: Any, along: int, edge_to: Any) -> None:
    row = along // arcs.width
    first, extra, head = row * arcs.width, arcs.costs[along], arcs.clusters[along]
    for arc in range(first, first + arcs.width):
        if arcs.links[arc, _CHILD] != _LEFT_OUT:
            _unlink(arcs, edges, arc)
        arcs.costs[arc] -= extra
    arcs.slots[row] = along - first
    for edge in range(edges.starts[head], edges.stops[head]):
        edge_to[edges.heads[edge]] = edge
    _link(arcs, edges, row, head, edge_to)


@inlined
def _enqueue(paths: Any, queued: int, node: int, distance: float, parent: int, edge: int) -> int:
    """Record a shorter path to a node, and return the queue's length."""
    paths.distances[node], paths.parents[node], paths.edges[node] = distance, parent, edge
    place = paths.places[node]
    if place == NONE:
        place, queued = queued, queued + 1
    while place and distance < paths.distances[paths.queue[(place - 1) >> 1]]:
        above = paths.queue[place] = paths.queue[(place - 1) >> 1]
        paths.places[above], place = place, (place - 1) >> 1
    paths.queue[place], paths.places[node] = node, place
    return queued


@inlined
def _drop_first(paths: Any, left: int) -> None:
    queue, distances = paths.queue, paths.distances
    first, last, place = queue[0], queue[left], 0
    while 2 * place + 1 < left:
        below = 2 * place + 1
        below += below + 1 < left and distances[queue[below + 1]] < distances[queue[below]]
        if not distances[queue[below]] < distances[last]:
            break
        queue[place] = queue[below]
        paths.places[queue[place]], place = place, below
    queue[place], paths.places[last] = last, place
    paths.places[first] = _SETTLED


@inlined
def _is_goal(nodes: Any, source: int, node: int) -> bool:
    return node != source and (nodes.surpluses[node] < 0 or node == len(nodes.quotas))


@kernel
def _search(edges: Any, nodes: Any, paths: Any, source: int, goals: int) -> int:
    """Dijkstra's search for `goals` nodes that can take a row. Return how many nodes it settled.

    Their prices rise so that the paths to them cost nothing.
    """
    prices, distances, bank = nodes.prices, paths.distances, len(nodes.quotas)
    queued, count = _enqueue(paths, 0, source, 0.0, NONE, NONE), 0
    distance, bound, nearest_goal = 0.0, math.inf, NONE
    while queued:
        node = paths.queue[0]
        if distances[node] < bound:
            queued -= 1
            _drop_first(paths, queued)
        else:  # nothing is nearer than the last goal, however many nodes tie with it
            node = nearest_goal
        distance, paths.settled[count] = distances[node], node
        count += 1
        goals -= _is_goal(nodes, source, node)
        if goals == 0:
            break
        # The last step out of a cluster is to the bank.
        first, last = (0, bank) if node == bank else (edges.starts[node], edges.stops[node] + 1)
        for step in range(first, last):
            if node == bank:
                head, edge = step, NONE
                cost = 0.0 if nodes.quotas[step] > nodes.least else math.inf
            elif step == last - 1:
                head, edge = bank, NONE
                cost = 0.0 if nodes.quotas[node] < nodes.most else math.inf
            else:
                head, edge, cost = edges.heads[step], step, edges.costs[step]
            further = distance + max(cost + (prices[head] - prices[node]), 0.0)
            if further < min(distances[head], bound):
                queued, paths.costs[head] = _enqueue(paths, queued, head, further, node, edge), cost
                if goals == 1 and _is_goal(nodes, source, head):
                    bound, nearest_goal = further, head
    for node in paths.settled[:count]:
        prices[node] += distance - distances[node]
        distances[node], paths.places[node] = math.inf, NONE
    for node in paths.queue[:queued]:
        distances[node], paths.places[node] = math.inf, NONE
    return count


@inlined
def _is_still_free(edges: Any, nodes: Any, paths: Any, source: int, node: int) -> bool:
    while node != source:
        parent, edge = paths.parents[node], paths.edges[node]
        if edge != NONE:
            if edges.costs[edge] > paths.costs[node]:
                return False
        elif parent == len(nodes.quotas):
            if nodes.quotas[node] == nodes.least:
                return False
        elif nodes.quotas[parent] == nodes.most:
            return False
        node = parent
    return True


@kernel
def _send(arcs: Any, edges: Any, nodes: Any, paths: Any, source: int, goal: int) -> int:
    """Send rows along the path while it costs nothing. Duplicate rows then share one search."""
    moves = 0
    while (
        moves < 1000
        and nodes.surpluses[source] > 0
        and _is_goal(nodes, source, goal)
        and _is_still_free(edges, nodes, paths, source, goal)
    ):
        nodes.surpluses[source] -= 1
        nodes.surpluses[goal] += 1
        node = goal
        while node != source:
            parent, edge = paths.parents[node], paths.edges[node]
            if edge != NONE:
                _move(arcs, edges, edges.roots[edge], paths.edge_to)
            elif parent == len(nodes.quotas):
                nodes.quotas[node] -= 1
            else:
                nodes.quotas[parent] += 1
            node, moves = parent, moves + 1
    return moves


@kernel
def clear_surpluses(arcs: Any, edges: Any, nodes: Any, paths: Any, work: int) -> bool:
    """Work until about so many nodes have been visited, and return whether any row moved.

    Clusters take turns, which keeps paths short, and may always send to the bank. The bank goes
    last and serves all shortfalls from one search, because its searches visit most clusters.
    """
    surpluses, bank, has_moved = nodes.surpluses, len(nodes.quotas), False
    while work > 0:
        before, sources, shortfalls = work, 0, 0
        for node in range(bank):
            sources += surpluses[node] > 0
            shortfalls += surpluses[node] < 0
        for source in range(bank if sources else bank + 1):
            if surpluses[source] > 0 and work > 0:
                count = _search(edges, nodes, paths, source, shortfalls if source == bank else 1)
                for node in paths.settled[:count]:
                    if _is_goal(nodes, source, node):
                        work -= count + _send(arcs, edges, nodes, paths, source, node)
                        count, has_moved = 0, True
        if work == before:
            break
        work -= bank // 64
    return has_moved
