"""Where in its operand a view or a reduction finds the element at an index."""

from ..._core import primitives as p
from ..._tracing.graph import Node
from ..loops.expressions import Index, combine
from ..loops.indices import broadcast_index, reshaped_index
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


def gathered_part(node: Node, index: Index) -> Index:
    """The leading part of an index into a gather's result, at which its index arrays are read."""
    source, *indices = node.args
    return index[: len(index) - len(source.shape) + len(indices)]


def reduction_operand_index(node: Node, index: Index, inner: Index) -> Index:
    """The index into a reduction's operand, from the result's index and one along the reduced axes."""
    axes = node.params.axes
    along = dict(zip(axes, inner))
    if node.op is PARTIAL:
        along[axes[0]] = combine([(index[axes[0]], node.params.block), (inner[0], 1)])
        return tuple(along.get(axis, entry) for axis, entry in enumerate(index))
    kept = iter(index)
    return tuple(along[axis] if axis in along else next(kept) for axis in range(len(index) + len(axes)))
