"""Elementwise functions: arithmetic and rounding. See also `transcendental` and `logic`."""

from __future__ import annotations

from typing import Any

from .._array.arithmetic import binary, unary
from .._array.array import Array, Operand, RealOperand
from .._array.dispatch import apply, apply_many, cast
from .._array.operands import (
    accepted,
    as_operand,
    is_typed_scalar,
    operand_array,
    operand_pair,
    plain_operand,
    require_array,
)
from .._array.transfer import copy_of
from .._core import primitives
from .._core.devices import within_precision
from .._core.dtypes import COMPLEX_FLOATING, NUMERIC, REAL, REAL_FLOATING
from .._core.ops import Composite
from .._core.promotion import PROMOTED, admit, fit_scalar, promote, promote_scalar
from .._core.restrictions import WATCHED, uses
from .._core.shapes import broadcast, common_shape
from .._core.strictness import non_portable


def add(x1: Operand, x2: Operand, /) -> Array:
    """``x1 + x2`` for numeric operands, with broadcasting and type promotion.

    Examples
    --------
    >>> xp.add(xp.asarray([1, 2], dtype=xp.int8), 3)
    Array([4, 5], dtype=int8)
    """
    return binary(primitives.ADD, x1, x2)


def subtract(x1: Operand, x2: Operand, /) -> Array:
    """``x1 - x2`` for numeric operands."""
    return binary(primitives.SUBTRACT, x1, x2)


def multiply(x1: Operand, x2: Operand, /) -> Array:
    """``x1 * x2`` for numeric operands."""
    return binary(primitives.MULTIPLY, x1, x2)


def divide(x1: Operand, x2: Operand, /) -> Array:
    """``x1 / x2`` for floating-point operands. Cast integers first, or use `floor_divide`."""
    return binary(primitives.DIVIDE, x1, x2)


def floor_divide(x1: RealOperand, x2: RealOperand, /) -> Array:
    """``x1 // x2``: the quotient rounded down. With an infinite operand it is ``floor(x1 / x2)``."""
    return binary(primitives.FLOOR_DIVIDE, x1, x2)


def remainder(x1: RealOperand, x2: RealOperand, /) -> Array:
    """``x1 % x2``: the remainder of `floor_divide`, with the sign of `x2`."""
    return binary(primitives.REMAINDER, x1, x2)


def pow(x1: Operand, x2: Operand, /) -> Array:
    """``x1 ** x2`` for numeric operands. Integer exponents of an integer base must not be negative."""
    return binary(primitives.POW, x1, x2)


def negative(x: Array, /) -> Array:
    """``-x`` for a numeric array."""
    return unary(primitives.NEGATIVE, x)


def positive(x: Array, /) -> Array:
    """``+x``: a copy of a numeric array."""
    return unary(primitives.POSITIVE, x)


def abs(x: Array, /) -> Array:
    """The absolute value. For complex input it is the magnitude, in the real dtype of the same precision."""
    return unary(primitives.ABS, x)


def sign(x: Array, /) -> Array:
    """-1, 0 or 1 by the sign of each element, and NaN for NaN. For complex input, ``x / abs(x)``, or 0 at 0."""
    return unary(primitives.SIGN, x)


def square(x: Array, /) -> Array:
    """``x * x`` for a numeric array."""
    return unary(primitives.SQUARE, x)


def sqrt(x: Array, /) -> Array:
    """The principal square root, correctly rounded. It is NaN for negative real input."""
    return unary(primitives.SQRT, x)


def reciprocal(x: Array, /) -> Array:
    """``1 / x`` for a floating-point array."""
    if WATCHED:
        uses("reciprocal")
    return unary(primitives.RECIPROCAL, x)


def _uses_part(function: str, x: Array) -> None:
    uses(function)
    if type(x) is Array and x._dtype._kind != "c":
        uses(f"{function} of real")


def conj(x: Array, /) -> Array:
    """The complex conjugate. Real input is copied."""
    if WATCHED:
        _uses_part("conj", x)
    return unary(primitives.CONJ, x)


def maximum(x1: RealOperand, x2: RealOperand, /) -> Array:
    """The larger of each pair of real values. It is NaN if either is."""
    if WATCHED:
        uses("maximum")
    return binary(primitives.MAXIMUM, x1, x2)


def minimum(x1: RealOperand, x2: RealOperand, /) -> Array:
    """The smaller of each pair of real values. It is NaN if either is."""
    if WATCHED:
        uses("minimum")
    return binary(primitives.MINIMUM, x1, x2)


def copysign(x1: RealOperand, x2: RealOperand, /) -> Array:
    """The magnitude of `x1` with the sign bit of `x2`."""
    if WATCHED:
        uses("copysign")
    return binary(primitives.COPYSIGN, x1, x2)


def nextafter(x1: RealOperand, x2: RealOperand, /) -> Array:
    """The representable value next to `x1` in the direction of `x2`. Two arrays must have one dtype."""
    if WATCHED:
        uses("nextafter")
    if type(x1) is Array and type(x2) is Array and {x1._dtype, x2._dtype} == REAL_FLOATING.members:
        problem = f"x1 is {x1._dtype._name} and x2 is {x2._dtype._name}; the standard needs one dtype."
        non_portable(TypeError, "nextafter", problem, "Cast the direction first: xp.astype(x2, x1.dtype).")
    return binary(primitives.NEXTAFTER, x1, x2)


def ceil(x: Array, /) -> Array:
    """Round up to a whole number, keeping the dtype."""
    return unary(primitives.CEIL, x)


def floor(x: Array, /) -> Array:
    """Round down to a whole number, keeping the dtype."""
    return unary(primitives.FLOOR, x)


def trunc(x: Array, /) -> Array:
    """Round towards zero to a whole number, keeping the dtype."""
    return unary(primitives.TRUNC, x)


def round(x: Array, /) -> Array:
    """Round to the nearest whole number, ties to even, keeping the dtype. Complex parts round separately."""
    return unary(primitives.ROUND, x)


def real(x: Array, /) -> Array:
    """The real part of a numeric array, sharing its memory."""
    if WATCHED:
        _uses_part("real", x)
    x = accepted("real", x, NUMERIC)
    return apply(primitives.REAL_PART, x) if x._dtype._kind == "c" else x


def imag(x: Array, /) -> Array:
    """The imaginary part of a complex array, sharing its memory."""
    if WATCHED:
        uses("imag")
    x = accepted("imag", x, COMPLEX_FLOATING)
    return apply(primitives.IMAG_PART, x)


# Its bounds are Python scalars.
CLIP = Composite("clip", lambda x, low, high: maximum(minimum(x, high), low), accepts=REAL)
CLIP_BY_ARRAYS = Composite("clip_by_arrays", CLIP.decompose, broadcast, REAL)


def clip(x: Array, /, min: RealOperand | None = None, max: RealOperand | None = None) -> Array:
    """Limit each element of a real-valued array to the range from `min` to `max`.

    A bound is None, a Python scalar, or an array that broadcasts with `x` and has its dtype. NaN in any of the three
    gives NaN.

    Examples
    --------
    >>> xp.clip(xp.asarray([-1.0, 0.5, 3.0]), 0, 1)
    Array([0. , 0.5, 1. ], dtype=float64)
    """
    if WATCHED:
        uses("clip")
    require_array("clip", x)
    low, high = _plain_bound(x, min), _plain_bound(x, max)
    if x._dtype not in REAL.members or (low is None) is not (min is None) or (high is None) is not (max is None):
        x, low, high = _promoted_with_bounds(x, min, max)
    has_array = type(low) is Array or type(high) is Array
    if has_array:
        common_shape("clip", [each._data.shape for each in (x, low, high) if type(each) is Array])
    if low is None:
        return copy_of(x) if high is None else minimum(x, high)
    if high is None:
        return maximum(x, low)
    if has_array:
        return apply_many(CLIP_BY_ARRAYS, [operand_array(each, x._dtype, x._device) for each in (x, low, high)])
    if low > high:
        raise ValueError(f"clip: min ({low}) is greater than max ({high}), which the standard leaves unspecified.")
    return apply(CLIP, x, low, high)


def _plain_bound(x: Array, bound: Any) -> Any:
    """`bound` if it needs no promotion, else None."""
    if type(bound) is Array:
        return bound if bound._dtype is x._dtype and bound._device is x._device else None
    return plain_operand(bound, x._dtype)


def _promoted_with_bounds(x: Array, min: Any, max: Any) -> tuple[Array, Any, Any]:
    for bound in (min, max):
        if isinstance(bound, float) and is_typed_scalar(bound, x):
            x = cast(x, operand_pair("clip", x, bound, REAL)[2])
    dtype = admit("clip", x._dtype, REAL)
    bounds: list[Any] = [bound if bound is None else as_operand("clip", bound, x._device) for bound in (min, max)]
    for name, bound in zip(("min", "max"), bounds):
        if type(bound) is Array and bound._dtype is not dtype:
            if bound._dtype in PROMOTED[dtype]:
                problem = f"{name} is {bound._dtype._name} and x is {dtype._name}; the standard needs one dtype."
                non_portable(TypeError, "clip", problem, f"Cast the bound first: xp.astype({name}, x.dtype).")
            dtype = promote("clip", dtype, bound._dtype, ("x", name))
        elif bound is not None and type(bound) is not Array:
            dtype = promote_scalar("clip", dtype, bound)
    dtype = within_precision(admit("clip", dtype, REAL), x._device)
    low, high = (
        None if bound is None else cast(bound, dtype) if type(bound) is Array else fit_scalar("clip", bound, dtype)
        for bound in bounds
    )
    return cast(x, dtype), low, high
