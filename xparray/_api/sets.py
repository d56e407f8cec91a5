"""Set functions."""

from __future__ import annotations

from typing import NamedTuple

from .._array.array import Array, IntegerOperand
from .._array.dispatch import apply, apply_many, apply_multi
from .._array.operands import operand_array, operand_pair, require_array, require_values
from .._array.views import reshaped
from .._core import primitives
from .._core.dtypes import INTEGER, int64
from .._core.ops import Composite
from .._core.restrictions import WATCHED, uses
from .logic import logical_not


class UniqueAllResult(NamedTuple):
    """What `unique_all` returns."""

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    """What `unique_counts` returns."""

    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    """What `unique_inverse` returns."""

    values: Array
    inverse_indices: Array


def isin(x1: IntegerOperand, x2: IntegerOperand, /, *, invert: bool = False) -> Array:
    """Whether each integer of `x1` occurs anywhere in `x2`, or with `invert`, nowhere. One may be a Python int.

    Examples
    --------
    >>> xp.isin(xp.asarray([1, 3]), 3, invert=True)
    Array([ True, False], dtype=bool)
    """
    if WATCHED:
        uses("isin")
    first, second, dtype, device = operand_pair("isin", x1, x2, INTEGER)
    found = apply_many(primitives.ISIN, (operand_array(first, dtype, device), operand_array(second, dtype, device)))
    return logical_not(found) if invert else found


def _unique_all(x: Array) -> UniqueAllResult:
    indices, inverse, counts = apply_multi(primitives.UNIQUE, (x,))
    return UniqueAllResult(apply_many(primitives.GATHER, (reshaped(x, (x.size,)), indices)), indices, inverse, counts)


def _unique_counts(x: Array) -> tuple[Array, Array]:
    found = _unique_all(x)
    return found.values, found.counts


# Eagerly these two need only sort the values, which is much quicker than sorting indices.
UNIQUE_COUNTS = Composite("unique_counts", _unique_counts, dtype=lambda dtype: (dtype, int64))
UNIQUE_VALUES = Composite("unique_values", lambda x: _unique_all(x).values)


def _check(function: str, x: Array) -> None:
    require_array(function, x)
    require_values(function, x)


def unique_all(x: Array, /) -> UniqueAllResult:
    """The distinct `values` of `x`, with their first `indices` in the flattened `x`, `inverse_indices` and `counts`.

    See `unique_values` for what is distinct, and `unique_inverse` for the inverse indices.
    """
    _check("unique_all", x)
    return _unique_all(x)


def unique_counts(x: Array, /) -> UniqueCountsResult:
    """The distinct `values` of `x`, as `unique_values` gives them, and the `counts` of each."""
    _check("unique_counts", x)
    return UniqueCountsResult(*apply_multi(UNIQUE_COUNTS, (x,)))


def unique_inverse(x: Array, /) -> UniqueInverseResult:
    """The distinct `values` of `x`, and `inverse_indices`, in the shape of `x`, that pick `x` out of them."""
    _check("unique_inverse", x)
    found = _unique_all(x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: Array, /) -> Array:
    """The distinct values of `x`, in ascending order. Each NaN is distinct; 0.0 and -0.0 are one value.

    Values decide the result's shape, so this does not work under `jit` or on a lazy device.

    Examples
    --------
    >>> xp.unique_values(xp.asarray([[3, 1], [3, 2]]))
    Array([1, 2, 3], dtype=int64)
    """
    _check("unique_values", x)
    return apply(UNIQUE_VALUES, x)
