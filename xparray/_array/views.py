"""Rearranging, selecting and joining, for arguments that have been checked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core import primitives
from .._core.devices import Device
from .._core.dtypes import int64, uint64
from .._core.ops import Op
from .._core.shapes import ALL_AXES, Shape, inverse_permutation, with_size, without_ones
from .._core.values import TRACING
from .arithmetic import binary
from .array import Array
from .dispatch import apply, apply_many, cast, create, native_result
from .tracing import read_only

Selection = tuple[range, ...]  # the positions taken along each axis
# By the number of axes, their order in a transposed stack of matrices.
_TRANSPOSED = [axes[:-2] + axes[:-3:-1] for axes in ALL_AXES]
_new = object.__new__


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
    line = create(primitives.IOTA, device, size, int64._numpy)
    return line if ndim == 1 else viewed(primitives.RESHAPE, line, with_size((1,) * ndim, axis, size))


def viewed(op: Op, x: Array, layout: Any) -> Array:
    """`apply` for a view, which has one parameter and keeps the dtype. This is the quick path of that family."""
    if not TRACING:
        device = x._device
        try:
            data = device._ops[op.name](x._data, layout)
        except (RuntimeError, ValueError):
            pass  # the general way words the refusal
        else:
            result = _new(Array)
            result._data = data if type(data) is device._array_type else device._backend.adopt(data)
            result._dtype = x._dtype
            result._device = device
            return result
    return apply(op, x, layout)


# Each of these may return `x` itself.


def reshaped(x: Array, shape: Shape) -> Array:
    return x if x._data.shape == shape else viewed(primitives.RESHAPE, x, shape)


def broadcasted(x: Array, shape: Shape) -> Array:
    return x if x._data.shape == shape else viewed(primitives.BROADCAST_TO, x, shape)


def permuted(x: Array, axes: Sequence[int]) -> Array:
    order = tuple(axes)
    return x if order == ALL_AXES[len(order)] else viewed(primitives.PERMUTE_DIMS, x, order)


def transposed(x: Array) -> Array:
    ndim = x._data.ndim
    if ndim < 2:
        raise ValueError(f"matrix_transpose: expected a matrix or a stack of them, got shape {x.shape}.")
    return viewed(primitives.PERMUTE_DIMS, x, _TRANSPOSED[ndim])


def moved(x: Array, source: Sequence[int], destination: Sequence[int]) -> Array:
    """`x` with the axes `source` at the positions `destination`."""
    if source == destination:
        return x
    order = [axis for axis in range(x._data.ndim) if axis not in source]
    for position, axis in sorted(zip(destination, source)):
        order.insert(position, axis)
    return permuted(x, order)


def sliced(x: Array, selected: Selection) -> Array:
    return x if selected == whole(x._data.shape) else viewed(primitives.SLICE, x, selected)


def cut(x: Array, parts: Sequence[slice]) -> Array:
    """`x` sliced along its leading axes. The slices may reach beyond them."""
    if not TRACING:
        return native_result(x._device._ops["index"](x._data, (*parts, ...)), x._dtype, x._device)
    selected = whole(x._data.shape)
    return sliced(x, (*(line[part] for line, part in zip(selected, parts)), *selected[len(parts) :]))


def along(x: Array, axis: int, part: slice) -> Array:
    """`x` sliced along one axis."""
    return cut(x, (slice(None),) * axis + (part,))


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
