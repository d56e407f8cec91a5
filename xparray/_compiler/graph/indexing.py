"""Where in its operand a view, an update or a reduction finds the element at an index."""

import math
from collections.abc import Mapping

from ..._core import primitives as p
from ..._core.ops import Family
from ..._core.shapes import Shape
from ..._tracing.graph import Node
from ..loops.expressions import Index, Var, combine
from ..loops.indices import broadcast_index, flat_address, loop_variables, reshaped_index
from ..loops.nests import Buffer
from ..ops import PARTIAL


def view_index(node: Node, index: Index, refine: bool) -> Index:
    source = node.args[0].shape
    if node.op is p.BROADCAST_TO:
        return broadcast_index(index, source)
    if node.op is p.SLICE:
        return tuple([entry.scaled(line.step, line.start) for entry, line in zip(index, node.params.selected)])
    if node.op is p.PERMUTE_DIMS:
        return tuple([entry for _, entry in sorted(zip(node.params.axes, index), key=lambda pair: pair[0])])
    return reshaped_index(index, node.shape, source, refine)


def unstrided_reshape(node: Node, strides: Mapping[Node, tuple[int, ...]]) -> Node | None:
    """The last reshape among the views that end in `node`, if no strides describe them. `strides` are the inputs'."""
    views = []
    while node.op.family is Family.VIEW:
        views.append(node)
        (node,) = node.args
    last = next((view for view in views if view.op is p.RESHAPE), None)
    if last is None:
        return None
    index, _ = loop_variables(views[0].shape, frozenset())
    for view in views:
        index = view_index(view, index, refine=False)
    address = flat_address(index, strides.get(node) or Buffer.contiguous(node.shape, node.dtype, node.device).strides)
    return None if all(type(atom) is Var for atom, _ in address.terms) else last


def gathered_part(node: Node, index: Index) -> Index:
    """The leading part of an index into a gather's result, at which its index arrays are read."""
    source, *indices = node.args
    return index[: len(index) - len(source.shape) + len(indices)]


def update_shape(node: Node) -> Shape:
    """The loops of a window's update or of a scatter. One loop takes all of a scatter's indices, in order."""
    base, update, *indices = node.args
    if node.op.family is not Family.SCATTER:
        return update.shape
    trailing = base.shape[len(indices) :]
    return math.prod(update.shape[: len(update.shape) - len(trailing)]), *trailing


def update_indices(node: Node, index: Index) -> list[Index]:
    """Where those loops read the new values, and each index array or start."""
    _, update, *indices = node.args
    if node.op.family is not Family.SCATTER:
        return [index, *[()] * len(indices)]
    shape = update.shape[: len(update.shape) - len(index) + 1]
    picked = reshaped_index(index[:1], (math.prod(shape),), shape, refine=False)
    return [(*picked, *index[1:]), *[broadcast_index(picked, each.shape) for each in indices]]


def reduction_operand_index(node: Node, index: Index, inner: Index) -> Index:
    """The index into a reduction's operand, from the result's index and one along the reduced axes."""
    axes = node.params.axes
    along = dict(zip(axes, inner))
    if node.op is PARTIAL:
        along[axes[0]] = combine([(index[axes[0]], node.params.block), (inner[0], 1)])
        return tuple(along.get(axis, entry) for axis, entry in enumerate(index))
    kept = iter(index)
    return tuple(along[axis] if axis in along else next(kept) for axis in range(len(index) + len(axes)))
