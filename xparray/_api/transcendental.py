"""Elementwise functions: exponentials, logarithms, and circular and hyperbolic functions.

Angles are in radians. Real input outside a function's domain gives NaN; complex input follows C99's branch cuts.
"""

from __future__ import annotations

from .._array.array import Array, RealOperand
from .._array.dispatch import binary, unary
from .._core.dtypes import FLOATING, REAL_FLOATING
from .._core.ops import Elementwise

EXP = Elementwise("exp", FLOATING)


def exp(x: Array, /) -> Array:
    """``e ** x`` for a floating-point array."""
    return unary(EXP, x)


EXPM1 = Elementwise("expm1", FLOATING)


def expm1(x: Array, /) -> Array:
    """``exp(x) - 1``, accurate near zero."""
    return unary(EXPM1, x)


LOG = Elementwise("log", FLOATING)


def log(x: Array, /) -> Array:
    """The natural logarithm: ``-inf`` at zero, and NaN for negative real input."""
    return unary(LOG, x)


LOG1P = Elementwise("log1p", FLOATING)


def log1p(x: Array, /) -> Array:
    """``log(1 + x)``, accurate near zero."""
    return unary(LOG1P, x)


LOG2 = Elementwise("log2", FLOATING)


def log2(x: Array, /) -> Array:
    """The base-2 logarithm of a floating-point array."""
    return unary(LOG2, x)


LOG10 = Elementwise("log10", FLOATING)


def log10(x: Array, /) -> Array:
    """The base-10 logarithm of a floating-point array."""
    return unary(LOG10, x)


LOGADDEXP = Elementwise("logaddexp", REAL_FLOATING)


def logaddexp(x1: RealOperand, x2: RealOperand, /) -> Array:
    """``log(exp(x1) + exp(x2))``, without overflow."""
    return binary(LOGADDEXP, x1, x2)


HYPOT = Elementwise("hypot", REAL_FLOATING)


def hypot(x1: RealOperand, x2: RealOperand, /) -> Array:
    """``sqrt(x1**2 + x2**2)``, without overflow or underflow on the way."""
    return binary(HYPOT, x1, x2)


SIN = Elementwise("sin", FLOATING)


def sin(x: Array, /) -> Array:
    """The sine of angles in radians."""
    return unary(SIN, x)


COS = Elementwise("cos", FLOATING)


def cos(x: Array, /) -> Array:
    """The cosine of angles in radians."""
    return unary(COS, x)


TAN = Elementwise("tan", FLOATING)


def tan(x: Array, /) -> Array:
    """The tangent of angles in radians."""
    return unary(TAN, x)


ASIN = Elementwise("asin", FLOATING)


def asin(x: Array, /) -> Array:
    """The inverse sine, from -pi/2 to pi/2. It is NaN for real input outside [-1, 1]."""
    return unary(ASIN, x)


ACOS = Elementwise("acos", FLOATING)


def acos(x: Array, /) -> Array:
    """The inverse cosine, from 0 to pi. It is NaN for real input outside [-1, 1]."""
    return unary(ACOS, x)


ATAN = Elementwise("atan", FLOATING)


def atan(x: Array, /) -> Array:
    """The inverse tangent, from -pi/2 to pi/2."""
    return unary(ATAN, x)


ATAN2 = Elementwise("atan2", REAL_FLOATING)


def atan2(x1: RealOperand, x2: RealOperand, /) -> Array:
    """The angle, from -pi to pi, of the point whose ordinate is `x1` and whose abscissa is `x2`."""
    return binary(ATAN2, x1, x2)


SINH = Elementwise("sinh", FLOATING)


def sinh(x: Array, /) -> Array:
    """The hyperbolic sine of a floating-point array."""
    return unary(SINH, x)


COSH = Elementwise("cosh", FLOATING)


def cosh(x: Array, /) -> Array:
    """The hyperbolic cosine of a floating-point array."""
    return unary(COSH, x)


TANH = Elementwise("tanh", FLOATING)


def tanh(x: Array, /) -> Array:
    """The hyperbolic tangent of a floating-point array."""
    return unary(TANH, x)


ASINH = Elementwise("asinh", FLOATING)


def asinh(x: Array, /) -> Array:
    """The inverse hyperbolic sine of a floating-point array."""
    return unary(ASINH, x)


ACOSH = Elementwise("acosh", FLOATING)


def acosh(x: Array, /) -> Array:
    """The inverse hyperbolic cosine. It is NaN for real input below 1."""
    return unary(ACOSH, x)


ATANH = Elementwise("atanh", FLOATING)


def atanh(x: Array, /) -> Array:
    """The inverse hyperbolic tangent: infinite at -1 and 1, and NaN for real input beyond them."""
    return unary(ATANH, x)
