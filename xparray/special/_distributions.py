"""The chi-squared and Student's t distributions.

Given `gammainc` and `betainc`, SciPy would derive these itself, but less accurately and in code that is not portable.
"""

import math
from collections.abc import Callable
from typing import Any

import xparray as xp
from xparray import Array
from xparray._portable.slopes import with_slopes

from ._calling import floating, in_blocks, long_formula, stored
from ._gamma import log_beta
from ._incomplete import beta_tail, distribution, lower_gamma, partial_derivative, upper_gamma
from ._quantiles import normal_quantile

_HALLEY_STEPS = 4


def _halved(df: Array) -> Array:
    """Half of `df`, held to where the distribution is already normal. NaN unless it is positive."""
    return xp.where(df > 0.0, 0.5 * xp.minimum(df, 1e30), math.nan)


def _shares(a: Array, t: Array) -> tuple[Array, Array]:
    """``df / (df + t^2)`` and 1 less that."""
    odds = t * (0.5 * t / a)
    return 1.0 / (1.0 + odds), xp.where(odds == math.inf, 1.0, odds / (1.0 + odds))


def _student(df: Array, t: Array) -> Array:
    a = _halved(df)
    tail = 0.5 * beta_tail(a, xp.full_like(a, 0.5), *_shares(a, t))
    return xp.where(t < 0.0, tail, 1.0 - tail)


def _log_height(a: Array) -> Array:
    return -log_beta(a, xp.full_like(a, 0.5)) - 0.5 * xp.log(2.0 * a)


def _student_density(df: Array, t: Array) -> Array:
    a = _halved(df)
    return xp.exp(_log_height(a) - (a + 0.5) * xp.log1p(t * (0.5 * t / a)))


def _student_quantile(df: Array, p: Array) -> Array:
    a, tail = _halved(df), xp.minimum(p, 1.0 - p)
    half, log_height = xp.full_like(a, 0.5), _log_height(a)
    # Solve for the smaller of the masses within and beyond t. Its logarithm is concave, and nearly linear, in log(t).
    central = tail > 0.25
    wanted = xp.where(central, 1.0 - 2.0 * tail, 2.0 * tail)
    square = xp.square(normal_quantile(tail))
    like_normal = xp.sqrt(2.0 * a * xp.expm1(square * (0.5 + 0.25 / (a + 0.1)) / (a + 0.25)))
    like_power = xp.sqrt(2.0 * a) * xp.exp((log_height - 0.5 * xp.log(2.0 * a) - xp.log(tail)) / (2.0 * a))
    start = xp.where(like_power > xp.sqrt(8.0 * a), like_power, xp.minimum(like_normal, like_power))

    def improved(_: Any, t: Array) -> Array:
        x, y = _shares(a, t)
        pairs = zip((half, a, y, x), (a, half, x, y))
        mass = beta_tail(*[xp.where(central, within, beyond) for within, beyond in pairs])
        log_slope = log_height + xp.log(2.0 * t) - (a + 0.5) * xp.log1p(t * (0.5 * t / a)) - xp.log(mass)
        slope = xp.where(central, xp.exp(log_slope), -xp.exp(log_slope))
        step = xp.log(wanted / mass) / slope
        bend = 1.0 - (2.0 * a + 1.0) * y - slope
        step = step / xp.maximum(1.0 + 0.5 * step * bend, 0.5)  # Halley's correction
        return xp.where(xp.isfinite(step) & (x >= xp.finfo(x.dtype).smallest_normal), t * xp.exp(step), t)

    t = xp.fori_loop(0, _HALLEY_STEPS, improved, start)
    return xp.where(p < 0.5, -t, xp.where((p == 0.5) & (a > 0.0), 0.0, t))


def _quantile_by_df(df: Array, p: Array) -> Array:
    t = _sloped_quantile(df, p)
    return -partial_derivative(_sloped_student, 0)(df, t) / _student_density(df, t)


_sloped_student = distribution(_student, _student_density, 1)
_sloped_quantile: Callable[..., Array] = with_slopes(
    in_blocks(_student_quantile), _quantile_by_df, lambda df, p: 1.0 / _student_density(df, _sloped_quantile(df, p))
)
_stdtr, _stdtrit = long_formula(_sloped_student), long_formula(_sloped_quantile)
_chdtr = long_formula(lambda v, x: lower_gamma(0.5 * v, 0.5 * x))
_chdtrc = long_formula(lambda v, x: upper_gamma(0.5 * v, 0.5 * x))


def chdtr(v: Any, x: Any, /, out: Array | None = None) -> Array:
    """The chance that a chi-squared variable with `v` degrees of freedom is below `x`."""
    return stored("chdtr", _chdtr(*floating("chdtr", v, x)), out)


def chdtrc(v: Any, x: Any, /, out: Array | None = None) -> Array:
    """``1 - chdtr(v, x)``, accurate where it is tiny."""
    return stored("chdtrc", _chdtrc(*floating("chdtrc", v, x)), out)


def stdtr(df: Any, t: Any, /, out: Array | None = None) -> Array:
    """The chance that a variable of Student's distribution with `df` degrees of freedom is below `t`."""
    return stored("stdtr", _stdtr(*floating("stdtr", df, t)), out)


def stdtrit(df: Any, p: Any, /, out: Array | None = None) -> Array:
    """The `t` at which ``stdtr(df, t)`` is `p`."""
    return stored("stdtrit", _stdtrit(*floating("stdtrit", df, p)), out)
