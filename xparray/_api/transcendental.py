"""Elementwise functions: exponentials, logarithms, and circular and hyperbolic functions.

Angles are in radians. Real input outside a function's domain gives NaN; complex input follows C99's branch cuts.
"""

from __future__ import annotations

from .._array.arithmetic import binary, unary
from .._array.array import Array, RealOperand
from .._core import primitives
from .._core.restrictions import WATCHED, uses


def exp(x: Array, /) -> Array:
    """``e ** x`` for a floating-point array."""
    return unary(primitives.EXP, x)


def expm1(x: Array, /) -> Array:
    """``exp(x) - 1``, accurate near zero."""
    return unary(primitives.EXPM1, x)


def log(x: Array, /) -> Array:
    """The natural logarithm: ``-inf`` at zero, and NaN for negative real input."""
    return unary(primitives.LOG, x)


def log1p(x: Array, /) -> Array:
    """``log(1 + x)``, accurate near zero."""
    return unary(primitives.LOG1P, x)


def log2(x: Array, /) -> Array:
    """The base-2 logarithm of a floating-point array."""
    return unary(primitives.LOG2, x)


def log10(x: Array, /) -> Array:
    """The base-10 logarithm of a floating-point array."""
    return unary(primitives.LOG10, x)


def logaddexp(x1: RealOperand, x2: RealOperand, /) -> Array:
    """``log(exp(x1) + exp(x2))``, without overflow."""
    return binary(primitives.LOGADDEXP, x1, x2)


def hypot(x1: RealOperand, x2: RealOperand, /) -> Array:
    """``sqrt(x1**2 + x2**2)``, without overflow or underflow on the way."""
    if WATCHED:
        uses("hypot")
    return binary(primitives.HYPOT, x1, x2)


def sin(x: Array, /) -> Array:
    """The sine of angles in radians."""
    return unary(primitives.SIN, x)


def cos(x: Array, /) -> Array:
    """The cosine of angles in radians."""
    return unary(primitives.COS, x)


def tan(x: Array, /) -> Array:
    """The tangent of angles in radians."""
    return unary(primitives.TAN, x)


def asin(x: Array, /) -> Array:
    """The inverse sine, from -pi/2 to pi/2. It is NaN for real input outside [-1, 1]."""
    return unary(primitives.ASIN, x)


def acos(x: Array, /) -> Array:
    """The inverse cosine, from 0 to pi. It is NaN for real input outside [-1, 1]."""
    return unary(primitives.ACOS, x)


def atan(x: Array, /) -> Array:
    """The inverse tangent, from -pi/2 to pi/2."""
    return unary(primitives.ATAN, x)


def atan2(x1: RealOperand, x2: RealOperand, /) -> Array:
    """The angle, from -pi to pi, of the point whose ordinate is `x1` and whose abscissa is `x2`."""
    return binary(primitives.ATAN2, x1, x2)


def sinh(x: Array, /) -> Array:
    """The hyperbolic sine of a floating-point array."""
    return unary(primitives.SINH, x)


def cosh(x: Array, /) -> Array:
    """The hyperbolic cosine of a floating-point array."""
    return unary(primitives.COSH, x)


def tanh(x: Array, /) -> Array:
    """The hyperbolic tangent of a floating-point array."""
    return unary(primitives.TANH, x)


def asinh(x: Array, /) -> Array:
    """The inverse hyperbolic sine of a floating-point array."""
    return unary(primitives.ASINH, x)


def acosh(x: Array, /) -> Array:
    """The inverse hyperbolic cosine. It is NaN for real input below 1."""
    return unary(primitives.ACOSH, x)


def atanh(x: Array, /) -> Array:
    """The inverse hyperbolic tangent: infinite at -1 and 1, and NaN for real input beyond them."""
    return unary(primitives.ATANH, x)
