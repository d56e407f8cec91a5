"""Turns a few additions to slices of a filled array, as in a stencil's gradient, into one elementwise sum.

``t[s] += g`` reads `t` twice, so a chain of them runs one after another. ``t + padded(g)`` fuses into one loop, and
padding with -0.0 keeps every bit.
"""

from ..._core import primitives as p
from ..._tracing.graph import CONSTANT, INPUT, LITERAL, Graph, Node, at_their_sites
from .computation import Computation

_FEW_SLICES = 9
# There may be more if they are large windows, as in a convolution's gradient, and no element is in too many.
_MAX_WINDOWS, _MAX_OVERLAP = 49, 25


def _addend(node: Node) -> Node | None:
    """`g`, if `node` is ``t[s] += g`` in floating point."""
    if node.op is p.SLICE_SET and node.dtype._kind == "f" and (total := node.args[1]).op is p.ADD:
        part, g = total.args
        if part.op is p.SLICE and part.args == node.args[:1] and part.params == node.params and g.shape == part.shape:
            return g
    return None


def _are_few(count: int, node: Node) -> bool:
    window = node.args[1].size
    are_windows = count <= _MAX_WINDOWS and node.size <= 8 * window and count * window <= _MAX_OVERLAP * node.size
    return count <= _FEW_SLICES or are_windows


def _short_chains(nodes: list[Node]) -> set[Node]:
    lengths: dict[Node, int] = {}
    for node in nodes:
        if node.op is p.SLICE_SET and node.args[0].op is p.BROADCAST_TO and node.args[0].args[0].op is LITERAL:
            lengths[node] = 1
        elif _addend(node) is not None and node.args[0] in lengths:
            lengths[node] = lengths[node.args[0]] + 1
    for node in reversed(lengths):
        if node.args[0] in lengths:
            lengths[node.args[0]] = max(lengths[node.args[0]], lengths[node])
    return {node for node, length in lengths.items() if node.args[0] in lengths and _are_few(length, node)}


def pad(computation: Computation) -> Computation:
    nodes = computation.live_nodes()
    chosen = _short_chains(nodes)
    if not chosen:
        return computation
    graph = Graph()
    new = {node: graph.input(node.shape, node.dtype, node.device) for node in computation.inputs}
    for node in at_their_sites(nodes):
        dtype, device = node.dtype, node.device
        if node in chosen and (g := _addend(node)) is not None:
            padding = graph.apply(p.BROADCAST_TO, (graph.literal(-0.0, dtype, device),), (node.shape,), device)
            padded = graph.apply(p.SLICE_SET, (padding, new[g]), node.params, device)
            new[node] = graph.apply(p.ADD, (new[node.args[0]], padded), (), device)
        elif node.op is CONSTANT:
            new[node] = graph.constant(node.data, dtype, device)
        elif node.op is not INPUT:
            new[node] = graph.add(
                node.op, tuple([new[arg] for arg in node.args]), node.params, node.shape, dtype, device
            )
    return computation.rebuilt(new)
