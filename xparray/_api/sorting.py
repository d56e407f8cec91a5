"""Sorting functions."""

from __future__ import annotations

from .._array.array import Array
from .._array.dispatch import apply
from .._array.operands import accepted
from .._core import primitives
from .._core.dtypes import REAL
from .._core.shapes import as_axis


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort a real-valued array along `axis`. NaN counts as largest.

    With `stable`, equal values keep their order, also when `descending`.

    Examples
    --------
    >>> xp.argsort(xp.asarray([7, 0, 7, 9]), descending=True)
    Array([3, 0, 2, 1], dtype=int64)
    """
    x = accepted("argsort", x, REAL)
    return apply(primitives.ARGSORT, x, as_axis("argsort", axis, x._data.ndim), bool(descending), bool(stable))


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """A copy of a real-valued array, sorted along `axis`. NaN counts as largest.

    With `stable`, 0.0 and -0.0 keep their order.
    """
    x = accepted("sort", x, REAL)
    return apply(primitives.SORT, x, as_axis("sort", axis, x._data.ndim), bool(descending), bool(stable))
