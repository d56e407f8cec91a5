"""Where in its operand a view or a reduction finds the element at an index."""

from ..loops.expressions import Index, combine
from ..loops.indices import broadcast_index, reshaped_index
from .nodes import Node


def view_index(node: Node, index: Index, refine: bool) -> Index:
    source = node.args[0].shape
    if node.op == "broadcast_to":
        return broadcast_index(index, source)
    if node.op == "slice":
        return tuple([entry.scaled(line.step, line.start) for entry, line in zip(index, node.params[0])])
    if node.op == "permute_dims":
        return tuple([entry for _, entry in sorted(zip(node.params[0], index), key=lambda pair: pair[0])])
    return reshaped_index(index, node.shape, source, refine)


def reduced_axes(node: Node) -> tuple[int, ...]:
    axes: tuple[int, ...] = node.params[node.op == "partial"]
    return axes


def reduction_operand_index(node: Node, index: Index, inner: Index) -> Index:
    """The index into a reduction's operand, from the result's index and one along the reduced axes."""
    axes = reduced_axes(node)
    along = dict(zip(axes, inner))
    if node.op == "partial":
        along[axes[0]] = combine([(index[axes[0]], node.params[2]), (inner[0], 1)])
        return tuple(along.get(axis, entry) for axis, entry in enumerate(index))
    kept = iter(index)
    return tuple(along[axis] if axis in along else next(kept) for axis in range(len(index) + len(axes)))
