"""Elementwise functions: comparisons, tests, and logical and bitwise operations."""

from __future__ import annotations

from .._array.arithmetic import binary, unary
from .._array.array import Array, IntegerOperand, Operand, RealOperand
from .._core import primitives
from .._core.restrictions import WATCHED, uses


def equal(x1: Operand, x2: Operand, /) -> Array:
    """``x1 == x2``. NaN equals nothing, and -0 equals +0."""
    return binary(primitives.EQUAL, x1, x2)


def not_equal(x1: Operand, x2: Operand, /) -> Array:
    """``x1 != x2``. It is True wherever either is NaN."""
    return binary(primitives.NOT_EQUAL, x1, x2)


def less(x1: RealOperand, x2: RealOperand, /) -> Array:
    """``x1 < x2`` for real values. It is False wherever either is NaN."""
    return binary(primitives.LESS, x1, x2)


def less_equal(x1: RealOperand, x2: RealOperand, /) -> Array:
    """``x1 <= x2`` for real values. It is False wherever either is NaN."""
    return binary(primitives.LESS_EQUAL, x1, x2)


def greater(x1: RealOperand, x2: RealOperand, /) -> Array:
    """``x1 > x2`` for real values. It is False wherever either is NaN."""
    return binary(primitives.GREATER, x1, x2)


def greater_equal(x1: RealOperand, x2: RealOperand, /) -> Array:
    """``x1 >= x2`` for real values. It is False wherever either is NaN."""
    return binary(primitives.GREATER_EQUAL, x1, x2)


def isfinite(x: Array, /) -> Array:
    """Whether each element is neither infinite nor NaN; for complex input, in both parts."""
    return unary(primitives.ISFINITE, x)


def isinf(x: Array, /) -> Array:
    """Whether each element is infinite; for complex input, in either part."""
    return unary(primitives.ISINF, x)


def isnan(x: Array, /) -> Array:
    """Whether each element is NaN; for complex input, in either part."""
    return unary(primitives.ISNAN, x)


def signbit(x: Array, /) -> Array:
    """Whether each element's sign bit is set, as it is for -0."""
    if WATCHED:
        uses("signbit")
    return unary(primitives.SIGNBIT, x)


def logical_and(x1: Array | bool, x2: Array | bool, /) -> Array:
    """Whether both boolean operands are True."""
    return binary(primitives.LOGICAL_AND, x1, x2)


def logical_or(x1: Array | bool, x2: Array | bool, /) -> Array:
    """Whether either boolean operand is True."""
    return binary(primitives.LOGICAL_OR, x1, x2)


def logical_xor(x1: Array | bool, x2: Array | bool, /) -> Array:
    """Whether exactly one boolean operand is True."""
    return binary(primitives.LOGICAL_XOR, x1, x2)


def logical_not(x: Array, /) -> Array:
    """The negation of a boolean array."""
    return unary(primitives.LOGICAL_NOT, x)


def bitwise_and(x1: IntegerOperand, x2: IntegerOperand, /) -> Array:
    """``x1 & x2`` for integers or booleans."""
    return binary(primitives.BITWISE_AND, x1, x2)


def bitwise_or(x1: IntegerOperand, x2: IntegerOperand, /) -> Array:
    """``x1 | x2`` for integers or booleans."""
    return binary(primitives.BITWISE_OR, x1, x2)


def bitwise_xor(x1: IntegerOperand, x2: IntegerOperand, /) -> Array:
    """``x1 ^ x2`` for integers or booleans."""
    return binary(primitives.BITWISE_XOR, x1, x2)


def bitwise_invert(x: Array, /) -> Array:
    """``~x``: every bit of an integer flipped, or a boolean negated."""
    return unary(primitives.BITWISE_INVERT, x)


def bitwise_left_shift(x1: IntegerOperand, x2: IntegerOperand, /) -> Array:
    """``x1 << x2`` for integers, with ``x2 >= 0``. Bits that leave the dtype are lost."""
    return binary(primitives.BITWISE_LEFT_SHIFT, x1, x2)


def bitwise_right_shift(x1: IntegerOperand, x2: IntegerOperand, /) -> Array:
    """``x1 >> x2`` for integers, with ``x2 >= 0``: floor division by a power of two."""
    return binary(primitives.BITWISE_RIGHT_SHIFT, x1, x2)
