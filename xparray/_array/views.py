"""The primitive ops that rearrange, select and join. Their arguments are taken as checked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._api.elementwise import minimum
from .._core.devices import Device
from .._core.dtypes import int64, uint64
from .._core.ops import Op, same_shape
from .._core.shapes import Shape, broadcast, broadcasts_to, inverse_permutation, with_size
from .array import Array
from .dispatch import apply, apply_many, cast, create

Selection = tuple[range, ...]  # the positions taken along each axis


def whole(shape: Shape) -> Selection:
    return tuple(map(range, shape))


def _reshape_shape(source: Shape, shape: Shape) -> Shape:
    if math.prod(source) != math.prod(shape):
        raise ValueError(f"shape {source} has {math.prod(source)} elements, and cannot become {shape}.")
    return shape


def _reshape_back(base: Array, view: Array, shape: Shape) -> Array | None:
    # Adding or dropping axes of size 1 never copies. Whether other reshapes do depends on strides.
    if [size for size in base.shape if size != 1] == [size for size in shape if size != 1]:
        return reshaped(view, base.shape)
    return None


def _broadcast_to_shape(source: Shape, shape: Shape) -> Shape:
    if not broadcasts_to(source, shape):
        raise ValueError(f"shape {source} does not broadcast to {shape}.")
    return shape


def _concat_shape(*arguments: Any) -> Shape:
    *shapes, axis = arguments
    first: Shape = shapes[0]
    for shape in shapes:
        if len(shape) != len(first) or with_size(shape, axis, 0) != with_size(first, axis, 0):
            raise ValueError(f"shapes {first} and {shape} differ in more than axis {axis}.")
    return with_size(first, axis, sum(shape[axis] for shape in shapes))


def gather_shape(shape: Shape, *index_shapes: Shape) -> Shape:
    return broadcast(*index_shapes) + shape[len(index_shapes) :]


IOTA = Op("iota", lambda size: (size,))
RESHAPE = Op("reshape", _reshape_shape, view=True, put_back=_reshape_back)
BROADCAST_TO = Op("broadcast_to", _broadcast_to_shape, view=True)
PERMUTE_DIMS = Op(
    "permute_dims",
    lambda shape, axes: tuple(shape[axis] for axis in axes),
    view=True,
    put_back=lambda base, view, axes: permuted(view, inverse_permutation(axes)),
)
SLICE = Op(
    "slice",
    lambda shape, selected: tuple(map(len, selected)),
    view=True,
    put_back=lambda base, view, selected: with_slice(base, view, selected),
)
CONCAT = Op("concat", _concat_shape)
# (x, value; selected). The value has exactly the selection's shape.
SLICE_SET = Op("slice_set", same_shape)
# (x, *indices) and (x, value, *indices). The int64 indices broadcast together and index the leading axes; they may be
# negative, and IndexError is raised if one is out of range. The value has exactly the shape that `gather` would give.
GATHER = Op("gather", gather_shape)
SCATTER_SET = Op("scatter_set", same_shape)
SCATTER_ADD = Op("scatter_add", same_shape)


def as_indices(indices: Array) -> Array:
    """An integer array as int64. A uint64 too large for that stays out of range, rather than turning negative."""
    return cast(minimum(indices, int64._max) if indices._dtype is uint64 else indices, int64)


def picked(function: str, op: Op, arrays: Sequence[Array], *params: Any) -> Array:
    """Apply an op that reads its first operand at the indices in the others."""
    try:
        return apply_many(op, arrays, arrays[0]._dtype, *params)
    except IndexError as error:
        raise IndexError(f"{function}: {error}\nBring the indices into range first, with xp.clip or %.") from None


def iota(size: int, device: Device, axis: int = 0, ndim: int = 1) -> Array:
    """The int64 values ``0..size-1``, laid along `axis` of `ndim` axes."""
    return reshaped(create(IOTA, int64, device, size), with_size((1,) * ndim, axis, size))


# Each of these may return `x` itself.


def reshaped(x: Array, shape: Shape) -> Array:
    return x if x._data.shape == shape else apply(RESHAPE, x, x._dtype, shape)


def broadcasted(x: Array, shape: Shape) -> Array:
    return x if x._data.shape == shape else apply(BROADCAST_TO, x, x._dtype, shape)


def permuted(x: Array, axes: Sequence[int]) -> Array:
    return x if list(axes) == list(range(len(axes))) else apply(PERMUTE_DIMS, x, x._dtype, tuple(axes))


def moved(x: Array, source: Sequence[int], destination: Sequence[int]) -> Array:
    """`x` with the axes `source` at the positions `destination`."""
    order = [axis for axis in range(x.ndim) if axis not in source]
    for position, axis in sorted(zip(destination, source)):
        order.insert(position, axis)
    return permuted(x, order)


def sliced(x: Array, selected: Selection) -> Array:
    return x if selected == whole(x._data.shape) else apply(SLICE, x, x._dtype, selected)


def along(x: Array, axis: int, part: slice) -> Array:
    """`x` sliced along one axis."""
    selected = whole(x._data.shape)
    return sliced(x, (*selected[:axis], selected[axis][part], *selected[axis + 1 :]))


def with_slice(x: Array, value: Array, selected: Selection) -> Array:
    """`x` with the selected part replaced. May return `value` itself."""
    return value if selected == whole(x._data.shape) else apply_many(SLICE_SET, (x, value), x._dtype, selected)
