"""The modified Bessel functions of the first kind, of orders 0 and 1."""

import functools
import math
from typing import Any

import xparray as xp
from xparray import Array
from xparray._portable.slopes import only

from . import _coefficients as c
from ._calling import floating, formula, stored
from ._series import fitted

_FITS = (c.I0_NEAR, c.I0_FAR), (c.I1_NEAR, c.I1_FAR)


def _bessel(order: int, scaled: bool, x: Array) -> Array:
    size = xp.abs(x)
    is_near = size <= 8.0
    square, large = xp.square(only(is_near, x)), only(~is_near, size, 8.0)
    near = 1.0 + square * fitted(square, _FITS[order][0])
    far = fitted(1.0 / large, _FITS[order][1]) / xp.sqrt(large)
    if order:
        near, far = 0.5 * x * near, xp.where(x < 0.0, -far, far)
    if scaled:
        return xp.where(is_near, near * xp.exp(-size), far)
    half = xp.exp(0.5 * size)  # the whole would overflow before the result does
    return xp.where(is_near, near, xp.where(size == math.inf, half * (x if order else size), half * far * half))


_i0, _i0e, _i1, _i1e = (formula(functools.partial(_bessel, n, scaled)) for n in (0, 1) for scaled in (False, True))


def i0(x: Any, /, out: Array | None = None) -> Array:
    """The modified Bessel function of the first kind, of order 0."""
    return stored("i0", _i0(*floating("i0", x)), out)


def i0e(x: Any, /, out: Array | None = None) -> Array:
    """``exp(-abs(x)) * i0(x)``, which does not overflow."""
    return stored("i0e", _i0e(*floating("i0e", x)), out)


def i1(x: Any, /, out: Array | None = None) -> Array:
    """The modified Bessel function of the first kind, of order 1."""
    return stored("i1", _i1(*floating("i1", x)), out)


def i1e(x: Any, /, out: Array | None = None) -> Array:
    """``exp(-abs(x)) * i1(x)``, which does not overflow."""
    return stored("i1e", _i1e(*floating("i1e", x)), out)
