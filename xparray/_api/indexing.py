"""Indexing functions."""

from __future__ import annotations

from .._array.array import Array
from .._array.dispatch import apply_many
from .._array.operands import accepted, require_array
from .._array.views import as_indices, iota, moved, picked
from .._core import primitives
from .._core.dtypes import INTEGER
from .._core.ops import Composite
from .._core.restrictions import WATCHED, uses
from .._core.shapes import as_axis


def required_axis(function: str, axis: int | None, ndim: int) -> int:
    """Check an axis that may be left out for 1-D arrays only."""
    if not ndim:
        raise ValueError(f"{function}: x must have at least one dimension, got a 0-d array.\nUse xp.reshape(x, (1,)).")
    if axis is None and ndim > 1:
        raise ValueError(
            f"{function}: axis is required for an array of {ndim} dimensions.\n"
            "Give axis, or flatten first: xp.reshape(x, (-1,))."
        )
    return as_axis(function, 0 if axis is None else axis, ndim)


def _take(x: Array, indices: Array, axis: int) -> Array:
    return moved(apply_many(primitives.GATHER, (moved(x, (axis,), (0,)), indices)), (0,), (axis,))


TAKE = Composite("take", _take)


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """The slices of `x` at the 1-D integer `indices` along `axis`, which only a 1-D `x` may leave out.

    Negative indices count from the end, and one that is out of range raises IndexError.

    Examples
    --------
    >>> xp.take(xp.asarray([10, 20, 30]), xp.asarray([2, 0, -1]))
    Array([30, 10, 30], dtype=int64)
    """
    if WATCHED:
        uses("take")
    require_array("take", x)
    indices = accepted("take", indices, INTEGER, "indices")
    if indices._data.ndim != 1:
        raise ValueError(
            f"take: indices must be 1-D, got shape {indices.shape}.\n"
            "Flatten them with xp.reshape(indices, (-1,)) and reshape the result."
        )
    return picked("take", TAKE, (x, as_indices(indices)), required_axis("take", axis, x._data.ndim))


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """Pick from each 1-D line of `x` along `axis` the elements that the matching line of `indices` names.

    `indices` has as many axes as `x`, and broadcasts with it on all the others.

    Examples
    --------
    >>> xp.take_along_axis(xp.asarray([[1, 2], [3, 4]]), xp.asarray([[1], [0]]))
    Array([[2],
           [3]], dtype=int64)
    """
    if WATCHED:
        uses("take_along_axis")
    require_array("take_along_axis", x)
    indices = accepted("take_along_axis", indices, INTEGER, "indices")
    shape, index_shape = x._data.shape, indices._data.shape
    axis = as_axis("take_along_axis", axis, len(shape))
    grid = []
    for each, (size, count) in enumerate(zip(shape, index_shape)):
        if each == axis or size == count or 1 in (size, count):
            grid.append(as_indices(indices) if each == axis else iota(size, x._device, each, len(shape)))
    if not len(shape) == len(index_shape) == len(grid):
        remedy = "" if len(shape) == len(index_shape) else "\nGive indices as many axes as x, with xp.expand_dims."
        raise ValueError(
            f"take_along_axis: indices of shape {index_shape} do not match x of shape {shape} off axis {axis}.{remedy}"
        )
    return picked("take_along_axis", primitives.GATHER, (x, *grid))
