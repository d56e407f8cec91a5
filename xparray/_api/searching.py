"""Searching functions."""

from __future__ import annotations

from typing import Literal

from .._array.array import Array, Operand, RealOperand
from .._array.dispatch import apply, apply_many, apply_multi, cast, scalar_array
from .._array.operands import (
    accepted,
    apply_promoting,
    for_promotion,
    operand_array,
    operand_pair,
    require_array,
    require_values,
    same_device,
)
from .._array.views import as_indices, picked, reshaped
from .._core import primitives
from .._core.dtypes import ANY, BOOLEAN, INTEGER, REAL, bool_, int64, uint64
from .._core.ops import Composite, Op
from .._core.restrictions import WATCHED, uses
from .._core.shapes import ALL_AXES, as_axis, as_flag
from .._core.strictness import is_pedantic, non_portable
from .reducing import reduction, require_elements


def _extreme_position(op: Op, x: Array, axis: int | None, keepdims: bool) -> Array:
    x = accepted(op.name, x, op.accepts)
    if type(keepdims) is not bool:
        keepdims = as_flag(op.name, "keepdims", keepdims)
    shape = x._data.shape
    if axis is None:
        require_elements(op.name, shape, ALL_AXES[len(shape)])
        position = apply(op, x if len(shape) == 1 else reshaped(x, (x.size,)), 0, False)
        return reshaped(position, (1,) * len(shape)) if keepdims else position
    axis = as_axis(op.name, axis, len(shape))
    require_elements(op.name, shape, (axis,))
    return apply(op, x, axis, keepdims)


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The index of the first largest value along `axis`, or in the flattened array. NaN counts as largest."""
    return _extreme_position(primitives.ARGMAX, x, axis, keepdims)


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The index of the first smallest value along `axis`, or in the flattened array. NaN counts as smallest."""
    return _extreme_position(primitives.ARGMIN, x, axis, keepdims)


COUNT_NONZERO = Composite(
    "count_nonzero",
    lambda x, axes, keepdims: apply(primitives.SUM, cast(cast(x, bool_), int64), axes, keepdims),
    dtype=lambda _: int64,
)


def count_nonzero(x: Array, /, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Array:
    """The number of elements that are not zero or False, over `axis` or the whole array."""
    if WATCHED:
        uses("count_nonzero")
    return reduction("count_nonzero", COUNT_NONZERO, x, axis, keepdims)


def nonzero(x: Array, /) -> tuple[Array, ...]:
    """The indices of the elements that are not zero, one array per axis, in row-major order.

    Values decide the result's shape, so this does not work under `jit` or on a lazy device.

    Examples
    --------
    >>> xp.nonzero(xp.asarray([0, 3, 0, 4]))
    (Array([1, 3], dtype=int64),)
    """
    require_array("nonzero", x)
    if not x._data.ndim:
        raise ValueError("nonzero: x must have at least one dimension, got a 0-d array.\nUse xp.reshape(x, (1,)).")
    require_values("nonzero", x)
    return apply_multi(primitives.NONZERO, (x,))


def searchsorted(
    x1: Array, x2: RealOperand, /, *, side: Literal["left", "right"] = "left", sorter: Array | None = None
) -> Array:
    """Where the values of `x2` would go in the ascending 1-D array `x1` to keep it sorted.

    `side` says whether a value goes before or after its equals. `sorter` holds indices that sort `x1`.

    Examples
    --------
    >>> xp.searchsorted(xp.asarray([1, 3, 3, 7]), 3, side="right")
    Array(3, dtype=int64)
    """
    if WATCHED:
        uses("searchsorted")
        if type(x2) is not Array:
            uses("scalar needle")
    require_array("searchsorted", x1, "x1")
    if x1._data.ndim != 1:
        raise ValueError(f"searchsorted: x1 must be 1-D, got shape {x1.shape}.")
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', got {side!r}.")
    _, needles, dtype, device = operand_pair("searchsorted", x1, x2, REAL)
    if sorter is not None:
        sorter = accepted("searchsorted", sorter, INTEGER, "sorter")
        same_device("searchsorted", (x1, sorter))
        if sorter._dtype is uint64 and is_pedantic("searchsorted"):
            non_portable(TypeError, "searchsorted", "not every library sorts by uint64.", "Cast sorter to xp.int64.")
        if sorter.shape != x1.shape:
            raise ValueError(f"searchsorted: sorter must have the shape of x1, {x1.shape}, got {sorter.shape}.")
        x1 = picked("searchsorted", primitives.GATHER, (x1, as_indices(sorter)))
    return apply_many(primitives.SEARCHSORTED, (cast(x1, dtype), operand_array(needles, dtype, device)), side)


def where(condition: Array, x1: Operand, x2: Operand, /) -> Array:
    """Elements of `x1` where the boolean `condition` is True and of `x2` elsewhere. One of the two may be a scalar.

    Examples
    --------
    >>> x = xp.asarray([-1.0, 2.0])
    >>> xp.where(x > 0, x, 0)
    Array([0., 2.], dtype=float64)
    """
    if type(condition) is not Array or condition._dtype is not bool_:
        accepted("where", condition, BOOLEAN, "condition")
    first, second, dtype, device = operand_pair("where", x1, x2, ANY)
    if WATCHED and type(first) is not type(second):
        uses("scalar arguments")
    first = for_promotion(first, dtype) if type(first) is Array else scalar_array(first, dtype, device)
    second = for_promotion(second, dtype) if type(second) is Array else scalar_array(second, dtype, device)
    return apply_promoting(primitives.WHERE, (condition, first, second), dtype)
