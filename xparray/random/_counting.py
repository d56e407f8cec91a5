"""The Poisson and binomial distributions.

Small means invert the distribution function. The others take Hörmann's transformed rejection (1993), whose hat for
the binomial distribution also covers its limit. It draws the distance from the mean, which rounding cannot swallow.
"""

import functools
import math
from collections.abc import Callable

import xparray as xp
from xparray import Array, DType, extra
from xparray.special._gamma import stirling_error

from . import _threefry
from ._rejection import Attempt, first_accepted

SMALL_MEAN = 10.0
# The chance of a greater count from a small mean is below 2**-53.
_MOST_COUNTED = 45


def _inverted(key: Array, positions: Array, log_first: Array, growth: Callable[[int], Array]) -> Array:
    """The chance of the count k + 1 is ``growth(k) / (k + 1)`` times that of k."""
    chances = [xp.exp(log_first)]
    for k in range(_MOST_COUNTED):
        chances.append(chances[-1] * (growth(k) * (1 / (k + 1))))
    u = _threefry.positive_unit(key, positions, log_first.dtype)
    count, tail = xp.zeros_like(u), xp.zeros_like(log_first)
    for chance in reversed(chances[1:]):  # from the far end, so that rounding adds nothing to the tail
        tail = tail + chance
        count = count + xp.astype(u < tail, u.dtype)
    return count


def _log_height(mean: Array, count: Array, excess: Array) -> Array:
    """The logarithm of ``sqrt(2 pi mean)`` times Poisson's chance of `count`, which is `excess` above the mean."""
    z, excess = count + 1.0, excess + 1.0
    r = excess * (1.0 / mean)
    log = xp.log1p(r)
    series = excess * r * (1 / 2 + r * (-1 / 6 + r * (1 / 12 - r * (1 / 20))))
    deviance = xp.where(xp.abs(r) < 0.01, series, z * log - excess)
    return xp.where(count >= 0.0, 0.5 * log - deviance - stirling_error(z), -math.inf)


def hat(u: Array, variance: Array, p: Array | float) -> tuple[Array, Array]:
    """A distance from the mean for each `u` from -1/2 to 1/2, and a bound on `sqrt(2 pi variance)` times its chance."""
    deviation = xp.sqrt(variance)
    b = 1.15 + 2.53 * deviation
    a = 0.0248 * b + (0.01 * p - 0.0873)
    inverse = 1.0 / (0.5 - xp.abs(u))
    area = (2.83 + 5.1 / b) * (1.0 + 0.05 / variance) * deviation
    return (2.0 * a * inverse + b) * u + 0.5, area / (a * inverse * inverse + b)


def _proposal(key: Array, turn: Array, positions: Array, mean: Array, p: Array | float) -> tuple[Array, Array, Array]:
    """A count as its distance from ``floor(mean)`` and from `mean`, and the height that it needs to be accepted."""
    fine, coarse = _threefry.positive_units(_threefry.variant(key, 0, turn), positions, mean.dtype)
    distance, bound = hat(fine - 0.5, mean * (1.0 - p), p)
    fraction = mean - xp.floor(mean)
    offset = xp.floor(distance + fraction)
    return offset, offset - fraction, coarse * bound


def _poisson_attempt(key: Array, turn: Array, positions: Array, mean: Array) -> tuple[Array, Array]:
    offset, excess, needed = _proposal(key, turn, positions, mean, 0.0)
    return offset, (needed <= xp.exp(_log_height(mean, xp.floor(mean) + offset, excess))) | (mean < SMALL_MEAN)


def _binomial_attempt(key: Array, turn: Array, positions: Array, mean: Array, n: Array) -> tuple[Array, Array]:
    """The successes and failures are Poisson counts, given that they add up to `n`."""
    offset, excess, needed = _proposal(key, turn, positions, mean, mean / n)
    count = xp.floor(mean) + offset
    log = _log_height(mean, count, excess) + _log_height(n - mean, n - count, -excess) + stirling_error(n)
    return offset, (needed <= xp.exp(log)) | (mean < SMALL_MEAN)


def _count(inverted: Callable[[], Array], attempt: Attempt, positions: Array, mean: Array, *others: Array) -> Array:
    """Runs a method only if some mean needs it."""

    def skipped() -> Array:
        return xp.zeros_like(positions, dtype=mean.dtype)

    is_small = mean < SMALL_MEAN
    small = xp.cond(xp.any(is_small), inverted, skipped)
    offset = xp.cond(xp.all(is_small), skipped, lambda: first_accepted(attempt, positions, mean, *others))
    return xp.astype(xp.where(is_small, 0.0, mean), xp.int64) + xp.astype(xp.where(is_small, small, offset), xp.int64)


def poisson(key: Array, positions: Array, dtype: DType, mean: Array) -> Array:
    with extra.errstate(all="ignore"):
        inverted = functools.partial(_inverted, key, positions, -mean, lambda k: mean)
        return _count(inverted, functools.partial(_poisson_attempt, key), positions, mean)


def binomial(key: Array, positions: Array, dtype: DType, n: Array, p: Array) -> Array:
    trials, rarer = xp.astype(n, p.dtype), xp.minimum(p, 1.0 - p)
    odds = rarer / (1.0 - rarer)
    with extra.errstate(all="ignore"):
        inverted = functools.partial(
            _inverted, key, positions, trials * xp.log1p(-rarer), lambda k: (trials - k) * odds
        )
        count = _count(inverted, functools.partial(_binomial_attempt, key), positions, trials * rarer, trials)
    return xp.where(p > 0.5, n - count, count)
