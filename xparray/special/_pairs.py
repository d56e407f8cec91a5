"""Arithmetic that keeps its rounding errors, for an exponent: `exp` magnifies the error of `n` about `n` times."""

import math
from typing import NamedTuple

import xparray as xp
from xparray import Array

from ._series import polynomial

_LOG_2 = 0.693145751953125, 1.4286068203094173e-06  # the first is so short that its whole multiples are exact
_ATANH = [1 / (4**n * (2 * n + 1)) for n in range(1, 13)]


class Pair(NamedTuple):
    """The number ``high + low``, where `low` is a rounding error and has no derivative."""

    high: Array
    low: Array | float = 0.0

    def times(self, power_of_two: float) -> "Pair":
        return Pair(self.high * power_of_two, self.low * power_of_two)


def added(a: Pair, b: Pair) -> Pair:
    """By Knuth's method."""
    high = a.high + b.high
    x, y, total = map(xp.stop_gradient, (a.high, b.high, high))
    back = total - x
    return Pair(high, (x - (total - back)) + (y - back) + (a.low + b.low))


def subtracted(a: Pair, b: Pair) -> Pair:
    """If the high parts cancel, the low parts move up."""
    rough, error = added(a, b.times(-1.0))
    high = rough + error
    return Pair(high, error - xp.stop_gradient(high - rough))


def _halves(x: Array) -> tuple[Array, Array]:
    spread = x * (2.0**27 + 1 if x.dtype == xp.float64 else 2.0**12 + 1)
    upper = spread - (spread - x)
    return upper, x - upper


def multiplied(a: Pair, b: Pair) -> Pair:
    """By Dekker's method, which overflows a little before the product does."""
    high = a.high * b.high
    x, y, product = map(xp.stop_gradient, (a.high, b.high, high))
    (x1, x2), (y1, y2) = _halves(x), _halves(y)
    low = (x1 * y1 - product) + x1 * y2 + x2 * y1 + x2 * y2
    return Pair(high, xp.where(xp.isfinite(low), low, 0.0) + (x * b.low + y * a.low))


def _divided(a: Pair, b: Pair) -> Pair:
    high = a.high / b.high
    back = multiplied(Pair(xp.stop_gradient(high)), Pair(xp.stop_gradient(b.high), b.low))
    return Pair(high, xp.stop_gradient(((a.high - back.high) + (a.low - back.low)) / b.high))


def _chosen(flag: Array, a: Pair, b: Pair) -> Pair:
    return Pair(xp.where(flag, a.high, b.high), xp.where(flag, a.low, b.low))


def falloff(a: Array, x: Pair, gap: Pair) -> Array:
    """``(x / a) ** a * exp(gap)``, where `gap` is ``a - x``."""
    info = xp.finfo(a.dtype)
    octaves = xp.round(xp.log2(xp.stop_gradient(x.high / a)))
    octaves = xp.clip(octaves, math.log2(info.smallest_normal * info.eps), math.frexp(info.max)[1] - 1.0)
    is_near, base = octaves == 0.0, Pair(a * 2.0**octaves)
    # log(x / a) is octaves * log(2) + 2 atanh(t / 2), and so that first term, t, and a small rest.
    t = _divided(_chosen(is_near, gap.times(-1.0), subtracted(x, base)), added(x.times(0.5), base.times(0.5)))
    square = t.high * t.high
    rest = square * (t.high * polynomial(square, _ATANH) + 0.25 * t.low) + octaves * _LOG_2[1]
    # Within the octave, a * t + gap would cancel. It is gap * t / 2.
    log = added(Pair(octaves * _LOG_2[0]), t)
    lead = multiplied(_chosen(is_near, t.times(0.5), log), _chosen(is_near, gap, Pair(a)))
    high, low = added(added(lead, _chosen(is_near, Pair(xp.zeros_like(a)), gap)), Pair(a * rest))
    return xp.where(high > -math.inf, xp.exp(high) * (1.0 + low), 0.0)
