"""Polynomials, and the small functions that several formulas are built from."""

import math
from collections.abc import Sequence

import xparray as xp
from xparray import Array

from ._coefficients import ATANH


def polynomial(z: Array, coefficients: Sequence[float]) -> Array:
    """Lowest order first, with at least two terms."""
    total = z * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * z + coefficient
    return total


def fitted(z: Array, fit: Sequence[Sequence[float]]) -> Array:
    """One of the R of `_coefficients`."""
    numerator = polynomial(z, fit[0])
    return numerator / polynomial(z, fit[1]) if len(fit) > 1 else numerator


def log1pmx(x: Array) -> Array:
    """``log1p(x) - x`` without its cancellation, for `x` from -3/4 to 3."""
    s = x / (2.0 + x)
    square = s * s
    return s * (2.0 * square * fitted(square, ATANH) - x)


def half_turns(x: Array) -> Array:
    """``pi * x``, less the nearest multiple of pi, which is taken off before it can be rounded."""
    return math.pi * (x - xp.round(x))


def alternating(count: Array) -> Array:
    """``(-1) ** count``."""
    return 1.0 - 2.0 * (count - 2.0 * xp.floor(0.5 * count))
