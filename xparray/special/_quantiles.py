"""The inverses of the normal distribution function and of the error function."""

import math
from collections.abc import Callable
from typing import Any

import xparray as xp
from xparray import Array
from xparray._portable.slopes import with_slopes

from . import _coefficients as c
from ._calling import floating, formula, stored
from ._series import fitted

_ROOT_HALF = math.sqrt(0.5)


def _quantile(y: Array, tail: Array, unit: float) -> Array:
    """`unit` times the `x` at which ``erf(x / sqrt(2))`` is `y`, and so the smaller tail of `ndtr` is `tail`."""
    inside = 3 / 16 - 0.25 * y * y
    r = xp.sqrt(-xp.log(tail))
    far = xp.where(tail == 0.0, math.inf, r * fitted(r - 1.5, c.NORMAL_TAIL) * unit)
    return xp.where(inside >= 0.0, y * (fitted(inside, c.NORMAL_CENTRE) * (0.5 * unit)), xp.where(y < 0.0, -far, far))


normal_quantile: Callable[..., Array] = with_slopes(
    lambda p: _quantile(2.0 * p - 1.0, xp.minimum(p, 1.0 - p), 1.0),
    lambda p: math.sqrt(math.tau) * xp.exp(0.5 * xp.square(normal_quantile(p))),
)
_sloped_erfinv: Callable[..., Array] = with_slopes(
    lambda y: _quantile(y, 0.5 - 0.5 * xp.abs(y), _ROOT_HALF),
    lambda y: math.sqrt(math.pi) / 2 * xp.exp(xp.square(_sloped_erfinv(y))),
)
_ndtri, _erfinv = formula(normal_quantile), formula(_sloped_erfinv)


def ndtri(p: Any, /, out: Array | None = None) -> Array:
    """The quantile of the standard normal distribution: the inverse of `ndtr`.

    Examples
    --------
    >>> xp.special.ndtri(xp.asarray([0, 0.5, 0.975]))
    Array([      -inf, 0.        , 1.95996398], dtype=float64)
    """
    return stored("ndtri", _ndtri(*floating("ndtri", p)), out)


def erfinv(y: Any, /, out: Array | None = None) -> Array:
    """The inverse of `erf`, for `y` from -1 to 1."""
    return stored("erfinv", _erfinv(*floating("erfinv", y)), out)
