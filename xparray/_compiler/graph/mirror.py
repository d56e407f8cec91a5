"""Reverses the axes of a whole computation whose large inputs are in Fortran order.

Every later pass takes the last axis for the contiguous one. Mirrored, such inputs are in C order, and the results come
out in Fortran order, as NumPy's would.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from ..._core import primitives as p
from ..._core.ops import Family
from ..._core.shapes import Shape
from ..._tracing.graph import CONSTANT, INPUT, LITERAL, Graph, Node, at_their_sites
from .computation import Computation
from .placement import Placement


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
    others = [node for node in nodes if node not in fortran and placement.family(node) in (Family.LEAF, None)]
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
        return self.graph.add(p.PERMUTE_DIMS, (x,), (axes,), x.shape[::-1], x.dtype, x.device)

    def padded(self, x: Node, ndim: int) -> Node:
        """Broadcasting adds axes at the front, which is now the back."""
        shape = x.shape + (1,) * (ndim - len(x.shape))
        return self.graph.add(p.RESHAPE, (x,), (shape,), shape, x.dtype, x.device) if 0 < len(x.shape) < ndim else x

    def params(self, node: Node) -> Any:
        """The parameters of the op's mirror image, or None if it has none."""
        op, params, family = node.op, node.params, self.placement.family(node)
        last = len(node.args[0].shape) - 1 if node.args else 0
        if family is Family.ELEMENTWISE or op.family is Family.CHECK:
            return params
        if op in (p.SLICE, p.SLICE_SET):
            return params._replace(selected=params.selected[::-1])
        if op is p.BROADCAST_TO or (op is p.RESHAPE and _without_ones(node.shape) == _without_ones(node.args[0].shape)):
            return params._replace(shape=node.shape[::-1])
        if op is p.PERMUTE_DIMS:
            return params._replace(axes=tuple(last - axis for axis in params.axes[::-1]))
        if op in (p.CONCAT, p.ARGMAX, p.ARGMIN) or op.family is Family.CUMULATIVE:
            return params._replace(axis=last - params.axis)
        if family is Family.REDUCTION:
            return params._replace(axes=tuple(sorted(last - axis for axis in params.axes)))
        return None

    def image(self, node: Node) -> Node:
        graph, args = self.graph, tuple(self.images[arg] for arg in node.args)
        if node.op is LITERAL:
            return graph.literal(node.params.number, node.dtype, node.device)
        if node.op is CONSTANT:
            return self.flipped(graph.constant(node.data, node.dtype, node.device))
        params = self.params(node)
        if params is None:
            args = tuple(map(self.flipped, args))
            return self.flipped(graph.add(node.op, args, node.params, node.shape, node.dtype, node.device))
        if node.op is p.BROADCAST_TO or self.placement.family(node) is Family.ELEMENTWISE:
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
    for node in at_their_sites(computation.live_nodes()):
        if node.op is not INPUT:
            images[node] = builder.image(node)
    strides, shapes = ([each[::-1] for each in group] for group in (computation.strides, computation.shapes))
    return replace(computation.rebuilt(images), strides=strides, shapes=shapes, is_mirrored=True)
