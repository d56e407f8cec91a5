"""Reverses the axes of a whole computation whose large inputs are in Fortran order.

Every later pass takes the last axis for the contiguous one. Mirrored, such inputs are in C order, and the results come
out in Fortran order, as NumPy's would.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from ..._core.shapes import Shape
from .computation import Computation
from .nodes import CONSTANT, INPUT, LITERAL, Graph, Node
from .placement import Placement
from .table import Kind


def _is_fortran(node: Node, strides: tuple[int, ...]) -> bool:
    steps = [abs(stride) for size, stride in zip(node.shape, strides) if size > 1 and stride]
    return len(steps) > 1 and all(a < b for a, b in pairwise(steps))


def _has_order(node: Node) -> bool:
    return sum(size > 1 for size in node.shape) > 1


def _gains(computation: Computation, placement: Placement) -> bool:
    """Whether most of the memory that kernels will read is in Fortran order."""
    fortran = {node for node, layout in zip(computation.inputs, computation.strides) if _is_fortran(node, layout)}
    if not fortran or not all(placement.targets.get(node.device) for node in fortran):
        return False
    nodes = computation.live_nodes()
    size = sum(node.size for node in nodes if node in fortran)
    others = [node for node in nodes if node not in fortran and placement.kind(node) in (Kind.MEMORY, Kind.LIBRARY)]
    in_c_order = sum(node.size for node in others if _has_order(node))
    if size <= in_c_order or not all(placement.costs(node).mirrors(size) for node in fortran):
        return False
    # An outer product of small inputs is laid out by the program, not by them.
    return 4 * size >= max(node.size for node in nodes)


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


class _Mirror:
    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.graph = Graph()
        self.images: dict[Node, Node] = {}

    def flipped(self, x: Node) -> Node:
        if len(x.shape) < 2:
            return x
        axes = tuple(range(len(x.shape)))[::-1]
        return self.graph.add("permute_dims", (x,), (axes,), x.shape[::-1], x.dtype, x.device)

    def padded(self, x: Node, ndim: int) -> Node:
        """Broadcasting adds axes at the front, which is now the back."""
        shape = x.shape + (1,) * (ndim - len(x.shape))
        return self.graph.add("reshape", (x,), (shape,), shape, x.dtype, x.device) if 0 < len(x.shape) < ndim else x

    def params(self, node: Node) -> tuple[Any, ...] | None:
        """The parameters of the op's mirror image, if it has one."""
        kind, last = self.placement.kind(node), len(node.args[0].shape) - 1 if node.args else 0
        if kind is Kind.ELEMENTWISE or node.op == "check":
            return node.params
        if node.op in ("broadcast_to", "slice", "slice_set"):
            return (node.params[0][::-1],)
        if node.op == "reshape" and _without_ones(node.shape) == _without_ones(node.args[0].shape):
            return (node.shape[::-1],)
        if node.op == "permute_dims":
            return (tuple(last - axis for axis in node.params[0][::-1]),)
        if node.op in ("concat", "argmax", "argmin", "cumulative_sum", "cumulative_prod"):
            return last - node.params[0], *node.params[1:]
        if kind is Kind.REDUCTION:
            return tuple(sorted(last - axis for axis in node.params[0])), node.params[1]
        return None

    def image(self, node: Node) -> Node:
        graph, args = self.graph, tuple(self.images[arg] for arg in node.args)
        if node.op == LITERAL:
            return graph.literal(node.params[0], node.dtype, node.device)
        if node.op == CONSTANT:
            return self.flipped(graph.constant(node.data, node.dtype, node.device))
        params = self.params(node)
        if params is None:
            args = tuple(map(self.flipped, args))
            return self.flipped(graph.add(node.op, args, node.params, node.shape, node.dtype, node.device))
        if node.op == "broadcast_to" or self.placement.kind(node) is Kind.ELEMENTWISE:
            args = tuple(self.padded(arg, len(node.shape)) for arg in args)
        return graph.add(node.op, args, params, node.shape[::-1], node.dtype, node.device)


def mirror(computation: Computation, placement: Placement) -> Computation:
    """The same computation on transposed inputs, with transposed results, if that is faster."""
    if not _gains(computation, placement):
        return computation
    builder = _Mirror(placement)
    images = builder.images
    for node in computation.inputs:
        images[node] = builder.graph.input(node.shape[::-1], node.dtype, node.device)
    for node in computation.live_nodes():
        if node.op != INPUT:
            images[node] = builder.image(node)
    return replace(
        computation.mapped(images),
        strides=[layout[::-1] for layout in computation.strides],
        shapes=[shape[::-1] for shape in computation.shapes],
        is_mirrored=True,
    )
