"""Chooses what a scan stacks for its backward pass: the fewest bytes from which the rest is cheap to compute again.

That is a minimum cut in the body's graph, between what is dear to compute and what the backward pass reads.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection, Hashable
from typing import Any

from ..._core import primitives as p
from ..._core.ops import Family
from ..._tracing.graph import PART, Node, ancestors

_CHEAP_FAMILIES = (Family.VIEW, Family.COMPONENT, Family.PIECEWISE)
_CHEAP_OPS = frozenset({
    p.ADD, p.SUBTRACT, p.MULTIPLY, p.NEGATIVE, p.POSITIVE, p.SQUARE, p.ABS, p.SIGN, p.CONJ, p.MAXIMUM, p.MINIMUM,
    p.WHERE, p.ASTYPE, p.STOP_GRADIENT, p.EQUAL, p.NOT_EQUAL, p.LESS, p.LESS_EQUAL, p.GREATER, p.GREATER_EQUAL,
    p.LOGICAL_AND, p.LOGICAL_OR, p.LOGICAL_NOT, p.DIVIDE,
})  # fmt: skip
_SOURCE, _SINK = "source", "sink"

Network = defaultdict[Hashable, dict[Hashable, float]]  # the capacity left on each edge


def to_stack(needed: Collection[Node], carried: Collection[Node], stacked: Collection[Node]) -> list[Node]:
    """Nodes from which `needed` follow cheaply, given those that are `stacked` anyway and what no step changes."""
    network: Network = defaultdict(dict)

    def connect(start: Hashable, end: Hashable, capacity: float = math.inf) -> None:
        network[start][end] = capacity
        network[end].setdefault(start, 0)

    nodes = ancestors(needed)
    joints = {node.args[0] for node in nodes if node.op is PART}
    varying, costly = {*carried, *stacked}, []
    for node in nodes:
        if node in varying or not varying.isdisjoint(node.args):
            varying.add(node)
            if node in stacked or node in joints:
                continue
            costly.append(node)
            connect((node, "in"), (node, "out"), node.size * node.dtype._numpy.itemsize + 1)
            if node.op in _CHEAP_OPS or node.op.family in _CHEAP_FAMILIES:
                for arg in node.args:
                    connect((arg, "out"), (node, "in"))
            else:
                connect(_SOURCE, (node, "in"))
    for node in needed:
        connect((node, "out"), _SINK)
    while _SOURCE in (leads_to := _toward_sink(network)):
        path, place = [], _SOURCE
        while place != _SINK:
            path.append((place, place := leads_to[place]))
        flow = min(network[start][end] for start, end in path)
        for start, end in path:
            network[start][end] -= flow
            network[end][start] += flow
    return [node for node in costly if (node, "out") in leads_to and (node, "in") not in leads_to]


def _toward_sink(network: Network) -> dict[Hashable, Any]:
    """For each place from which there is capacity left to the sink, the next one on a shortest way."""
    leads_to: dict[Hashable, Any] = {_SINK: None}
    pending: deque[Hashable] = deque([_SINK])
    while pending and _SOURCE not in leads_to:
        end = pending.popleft()
        for start in network[end]:
            if start not in leads_to and network[start][end] > 0:
                leads_to[start] = end
                pending.append(start)
    return leads_to
