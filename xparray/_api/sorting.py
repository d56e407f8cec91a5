"""Sorting functions."""

from __future__ import annotations

from .._array.array import Array
from .._array.dispatch import apply
from .._array.operands import accepted
from .._array.views import reshaped
from .._core import primitives
from .._core.dtypes import REAL
from .._core.ops import Op
from .._core.shapes import as_axis
from .._core.strictness import non_portable


def _sorted(op: Op, x: Array, axis: int, descending: bool, stable: bool) -> Array:
    x = accepted(op.name, x, REAL)
    if axis is None:
        non_portable(TypeError, op.name, "axis must be an int, got None.", "Flatten first: xp.reshape(x, (-1,)).")
        x, axis = reshaped(x, (x.size,)), 0
    return apply(op, x, as_axis(op.name, axis, x._data.ndim), bool(descending), bool(stable))


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort a real-valued array along `axis`. NaN counts as largest.

    With `stable`, equal values keep their order, also when `descending`.

    Examples
    --------
    >>> xp.argsort(xp.asarray([7, 0, 7, 9]), descending=True)
    Array([3, 0, 2, 1], dtype=int64)
    """
    return _sorted(primitives.ARGSORT, x, axis, descending, stable)


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """A copy of a real-valued array, sorted along `axis`. NaN counts as largest.

    With `stable`, 0.0 and -0.0 keep their order.
    """
    return _sorted(primitives.SORT, x, axis, descending, stable)
