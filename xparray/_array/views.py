"""Rearranging, selecting and joining, for arguments that have been checked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core import primitives
from .._core.devices import Device
from .._core.dtypes import int64, uint64
from .._core.ops import Op
from .._core.shapes import Shape, inverse_permutation, with_size, without_ones
from .arithmetic import binary
from .array import Array
from .dispatch import apply, apply_many, cast, create
from .tracing import read_only

Selection = tuple[range, ...]  # the positions taken along each axis


def whole(shape: Shape) -> Selection:
    return tuple(map(range, shape))


def as_indices(indices: Array) -> Array:
    """An integer array as int64. A uint64 too large for that stays out of range, rather than turning negative."""
    return cast(binary(primitives.MINIMUM, indices, int64._max) if indices._dtype is uint64 else indices, int64)


def picked(function: str, op: Op, arrays: Sequence[Array], *params: Any) -> Array:
    """Apply an op that reads its first operand at the indices in the others."""
    try:
        return apply_many(op, arrays, *params)
    except IndexError as error:
        raise IndexError(f"{function}: {error}\nBring the indices into range first, with xp.clip or %.") from None


def iota(size: int, device: Device, axis: int = 0, ndim: int = 1) -> Array:
    """The int64 values ``0..size-1``, laid along `axis` of `ndim` axes."""
    return reshaped(create(primitives.IOTA, int64, device, size, int64._numpy), with_size((1,) * ndim, axis, size))


# Each of these may return `x` itself.


def reshaped(x: Array, shape: Shape) -> Array:
    return x if x._data.shape == shape else apply(primitives.RESHAPE, x, shape)


def broadcasted(x: Array, shape: Shape) -> Array:
    return x if x._data.shape == shape else apply(primitives.BROADCAST_TO, x, shape)


def permuted(x: Array, axes: Sequence[int]) -> Array:
    return x if list(axes) == list(range(len(axes))) else apply(primitives.PERMUTE_DIMS, x, tuple(axes))


def transposed(x: Array) -> Array:
    ndim = x._data.ndim
    if ndim < 2:
        raise ValueError(f"matrix_transpose: expected a matrix or a stack of them, got shape {x.shape}.")
    return apply(primitives.PERMUTE_DIMS, x, (*range(ndim - 2), ndim - 1, ndim - 2))


def moved(x: Array, source: Sequence[int], destination: Sequence[int]) -> Array:
    """`x` with the axes `source` at the positions `destination`."""
    order = [axis for axis in range(x.ndim) if axis not in source]
    for position, axis in sorted(zip(destination, source)):
        order.insert(position, axis)
    return permuted(x, order)


def sliced(x: Array, selected: Selection) -> Array:
    return x if selected == whole(x._data.shape) else apply(primitives.SLICE, x, selected)


def along(x: Array, axis: int, part: slice) -> Array:
    """`x` sliced along one axis."""
    selected = whole(x._data.shape)
    return sliced(x, (*selected[:axis], selected[axis][part], *selected[axis + 1 :]))


def with_slice(x: Array, value: Array, selected: Selection) -> Array:
    """`x` with the selected part replaced. May return `value` itself."""
    return value if selected == whole(x._data.shape) else apply_many(primitives.SLICE_SET, (x, value), selected)


def put_back(op: Op, base: Array, view: Array, params: tuple[Any, ...]) -> Array | None:
    """`base` after a write to the `view` that `op` made of it, or None if that view may have been a copy."""
    if op is primitives.SLICE:
        return with_slice(base, view, *params)
    if op is primitives.PERMUTE_DIMS:
        return permuted(view, inverse_permutation(*params))
    if op is primitives.BROADCAST_TO:
        raise read_only("write")
    # Adding or dropping axes of size 1 never copies. Whether other reshapes do depends on strides.
    if op is primitives.RESHAPE and without_ones(base.shape) == without_ones(view.shape):
        return reshaped(view, base.shape)
    return None
