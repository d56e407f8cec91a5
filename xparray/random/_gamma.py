"""The gamma distribution, by Marsaglia and Tsang's method (2000), and the beta distribution from two of those."""

import functools
from collections.abc import Callable

import xparray as xp
from xparray import Array, DType, extra, special
from xparray._portable.slopes import with_slopes
from xparray.special._calling import long_formula
from xparray.special._incomplete import gamma_density, lower_gamma, partial_derivative

from . import _threefry
from ._rejection import first_accepted


def _attempt(key: _threefry.Key, turn: Array, positions: Array, shape: Array) -> tuple[Array, Array]:
    z = _threefry.standard_normal(_threefry.variant(key, 0, turn), positions, shape.dtype)
    d = xp.where(shape < 1.0, shape + 2 / 3, shape - 1 / 3)
    t = z * (1 / 3 / xp.sqrt(d))
    # A large shape makes t small. Then 1 + t would lose digits, and the terms of the logarithm would cancel.
    is_small = xp.abs(t) < 0.01
    proposal = xp.where(is_small, d + d * t * (3.0 + t * (3.0 + t)), d * xp.square(1.0 + t) * (1.0 + t))
    series = xp.square(z * t) * (-1 / 12 + t * (1 / 15 - t * (1 / 18)))
    log_chance = xp.where(is_small, series, d * (3.0 * xp.log1p(t) - t * (3.0 + t * (t - 1.5))))
    u = _threefry.positive_unit(_threefry.variant(key, 1, turn), positions, shape.dtype)
    return proposal, u <= xp.exp(log_chance)


def _parts(key: _threefry.Key, positions: Array, shape: Array) -> tuple[Array, Array]:
    """The draw is ``body * exp(-depth / shape)``. The depth is 0 unless the shape is below 1."""

    def depth() -> Array:
        return xp.where(
            shape < 1.0, _threefry.standard_exponential(_threefry.variant(key, 2), positions, shape.dtype), 0.0
        )

    body = first_accepted(functools.partial(_attempt, key), positions, shape)
    return body, xp.cond(xp.any(shape < 1.0), depth, lambda: xp.zeros_like(body))


@long_formula
def _log_slope(shape: Array, log_x: Array) -> Array:
    """How fast the logarithm of a quantile grows with the shape."""
    is_tiny = log_x < -40.0  # where the first term of the distribution function's series is all of it
    x = xp.exp(xp.where(is_tiny, 0.0, log_x))
    slope = -partial_derivative(lower_gamma, 0)(shape, x) / (x * gamma_density(shape, x))
    return xp.where(is_tiny, (special.psi(shape + 1.0) - log_x) / shape, slope)


# Zero, with the derivatives by the shape of the logarithm of a draw that keeps its quantile.
_drift: Callable[[Array, Array], Array] = with_slopes(
    lambda shape, log_x: xp.zeros_like(log_x),
    lambda shape, log_x: _log_slope(shape, log_x + _drift(shape, log_x)),
    None,
)


def gamma(key: Array, positions: Array, dtype: DType, shape: Array, scale: Array) -> Array:
    fixed = xp.stop_gradient(shape)
    with extra.errstate(all="ignore"):
        body, depth = _parts(key, positions, fixed)
        exponent = xp.where(fixed > 0.0, -depth / fixed, -xp.inf)
        if extra.is_differentiated(shape):
            exponent = exponent + _drift(shape, xp.log(body) + exponent)
        return body * xp.exp(exponent) * scale


def beta(key: Array, positions: Array, dtype: DType, a: Array, b: Array) -> Array:
    """By way of the log-odds, since both gamma draws may underflow."""
    info = xp.finfo(dtype)
    # A positive number may have rounded to 0.
    fixed_a, fixed_b = (xp.maximum(xp.stop_gradient(each), info.smallest_normal * info.eps) for each in (a, b))
    with extra.errstate(all="ignore"):
        body_a, depth_a = _parts(key, positions, fixed_a)
        body_b, depth_b = _parts(_threefry.variant(key, 4), positions, fixed_b)
        least = xp.minimum(fixed_a, fixed_b)
        log_odds = xp.log(body_a / body_b) + (depth_b * (least / fixed_b) - depth_a * (least / fixed_a)) / least
        if extra.is_differentiated(a) or extra.is_differentiated(b):
            log_a, log_b = xp.log(body_a) - depth_a / fixed_a, xp.log(body_b) - depth_b / fixed_b
            log_odds = log_odds + (_drift(a, log_a) - _drift(b, log_b))
        return special.expit(log_odds)
