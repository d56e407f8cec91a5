"""Elementwise functions: comparisons, tests, and logical and bitwise operations."""

from __future__ import annotations

from typing import Any

from .._array.array import Array, IntegerOperand, Operand, RealOperand
from .._array.dispatch import binary, unary
from .._core.dtypes import ANY, BOOLEAN, INTEGER, INTEGER_OR_BOOLEAN, NUMERIC, REAL, REAL_FLOATING, DType, bool_
from .._core.ops import Elementwise


def _boolean(_: DType) -> DType:
    return bool_


def _check_shift(function: str, count: Any) -> None:
    if count < 0:
        raise ValueError(f"{function}: the shift must not be negative, got {count}.\nShift the other way by {-count}.")


EQUAL = Elementwise("equal", ANY, _boolean)


def equal(x1: Operand, x2: Operand, /) -> Array:
    """``x1 == x2``. NaN equals nothing, and -0 equals +0."""
    return binary(EQUAL, x1, x2)


NOT_EQUAL = Elementwise("not_equal", ANY, _boolean)


def not_equal(x1: Operand, x2: Operand, /) -> Array:
    """``x1 != x2``. It is True wherever either is NaN."""
    return binary(NOT_EQUAL, x1, x2)


LESS = Elementwise("less", REAL, _boolean)


def less(x1: RealOperand, x2: RealOperand, /) -> Array:
    """``x1 < x2`` for real values. It is False wherever either is NaN."""
    return binary(LESS, x1, x2)


LESS_EQUAL = Elementwise("less_equal", REAL, _boolean)


def less_equal(x1: RealOperand, x2: RealOperand, /) -> Array:
    """``x1 <= x2`` for real values. It is False wherever either is NaN."""
    return binary(LESS_EQUAL, x1, x2)


GREATER = Elementwise("greater", REAL, _boolean)


def greater(x1: RealOperand, x2: RealOperand, /) -> Array:
    """``x1 > x2`` for real values. It is False wherever either is NaN."""
    return binary(GREATER, x1, x2)


GREATER_EQUAL = Elementwise("greater_equal", REAL, _boolean)


def greater_equal(x1: RealOperand, x2: RealOperand, /) -> Array:
    """``x1 >= x2`` for real values. It is False wherever either is NaN."""
    return binary(GREATER_EQUAL, x1, x2)


ISFINITE = Elementwise("isfinite", NUMERIC, _boolean)


def isfinite(x: Array, /) -> Array:
    """Whether each element is neither infinite nor NaN; for complex input, in both parts."""
    return unary(ISFINITE, x)


ISINF = Elementwise("isinf", NUMERIC, _boolean)


def isinf(x: Array, /) -> Array:
    """Whether each element is infinite; for complex input, in either part."""
    return unary(ISINF, x)


ISNAN = Elementwise("isnan", NUMERIC, _boolean)


def isnan(x: Array, /) -> Array:
    """Whether each element is NaN; for complex input, in either part."""
    return unary(ISNAN, x)


SIGNBIT = Elementwise("signbit", REAL_FLOATING, _boolean)


def signbit(x: Array, /) -> Array:
    """Whether each element's sign bit is set, as it is for -0."""
    return unary(SIGNBIT, x)


LOGICAL_AND = Elementwise("logical_and", BOOLEAN)


def logical_and(x1: Array | bool, x2: Array | bool, /) -> Array:
    """Whether both boolean operands are True."""
    return binary(LOGICAL_AND, x1, x2)


LOGICAL_OR = Elementwise("logical_or", BOOLEAN)


def logical_or(x1: Array | bool, x2: Array | bool, /) -> Array:
    """Whether either boolean operand is True."""
    return binary(LOGICAL_OR, x1, x2)


LOGICAL_XOR = Elementwise("logical_xor", BOOLEAN)


def logical_xor(x1: Array | bool, x2: Array | bool, /) -> Array:
    """Whether exactly one boolean operand is True."""
    return binary(LOGICAL_XOR, x1, x2)


LOGICAL_NOT = Elementwise("logical_not", BOOLEAN)


def logical_not(x: Array, /) -> Array:
    """The negation of a boolean array."""
    return unary(LOGICAL_NOT, x)


BITWISE_AND = Elementwise("bitwise_and", INTEGER_OR_BOOLEAN)


def bitwise_and(x1: IntegerOperand, x2: IntegerOperand, /) -> Array:
    """``x1 & x2`` for integers or booleans."""
    return binary(BITWISE_AND, x1, x2)


BITWISE_OR = Elementwise("bitwise_or", INTEGER_OR_BOOLEAN)


def bitwise_or(x1: IntegerOperand, x2: IntegerOperand, /) -> Array:
    """``x1 | x2`` for integers or booleans."""
    return binary(BITWISE_OR, x1, x2)


BITWISE_XOR = Elementwise("bitwise_xor", INTEGER_OR_BOOLEAN)


def bitwise_xor(x1: IntegerOperand, x2: IntegerOperand, /) -> Array:
    """``x1 ^ x2`` for integers or booleans."""
    return binary(BITWISE_XOR, x1, x2)


BITWISE_INVERT = Elementwise("bitwise_invert", INTEGER_OR_BOOLEAN)


def bitwise_invert(x: Array, /) -> Array:
    """``~x``: every bit of an integer flipped, or a boolean negated."""
    return unary(BITWISE_INVERT, x)


BITWISE_LEFT_SHIFT = Elementwise("bitwise_left_shift", INTEGER, check_scalar=_check_shift)


def bitwise_left_shift(x1: IntegerOperand, x2: IntegerOperand, /) -> Array:
    """``x1 << x2`` for integers, with ``x2 >= 0``. Bits that leave the dtype are lost."""
    return binary(BITWISE_LEFT_SHIFT, x1, x2)


BITWISE_RIGHT_SHIFT = Elementwise("bitwise_right_shift", INTEGER, check_scalar=_check_shift)


def bitwise_right_shift(x1: IntegerOperand, x2: IntegerOperand, /) -> Array:
    """``x1 >> x2`` for integers, with ``x2 >= 0``: floor division by a power of two."""
    return binary(BITWISE_RIGHT_SHIFT, x1, x2)
