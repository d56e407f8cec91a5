"""The incomplete gamma and beta functions, by one method that does the same work for every element.

The smaller tail is a continued fraction, which converges slowly near the mean. So it starts several standard
deviations out, and Gauss's rule integrates the density over the rest. Near 0, a power series serves parameters below 1.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import xparray as xp
from xparray import Array
from xparray._portable.slopes import with_slopes

from ._calling import floating, in_blocks, long_formula, stored
from ._coefficients import GAUSS
from ._gamma import ASYMPTOTIC, log_beta, log_factorial, log_gamma, peak, rising_excess
from ._pairs import Pair, added, falloff, multiplied, subtracted
from ._series import log1pmx

_FRACTION_STEPS = 24
_SERIES_TERMS = 22


def _fraction(terms: Callable[[int], tuple[Array, Array]], first: Array) -> Array:
    """``first + n1 / (d1 + n2 / (d2 + ...))``, where `terms` gives each n and d."""
    tail: Any = 0.0
    for m in range(_FRACTION_STEPS, 0, -1):
        numerator, denominator = terms(m)
        tail = numerator / (denominator + tail)
    return first + tail  # type: ignore[no-any-return]


def _lower_fraction(a: Array, bx: Array, x: Any, gap: Array) -> Array:
    """DiDonato and Morris's divisor of ``x**a * (1 - x)**b / beta(a, b)``. With `x` = 0 it is that of `gammainc`."""
    lead, step, total = gap + 1.0, 2.0 - x, a * x + bx

    @functools.cache
    def inverse(m: int) -> Array:
        return 1.0 / (a + (2 * m + 1))

    def terms(m: int) -> tuple[Array, Array]:
        shared = (bx - m * x) * inverse(m - 1) * m
        numerator = shared * ((a + (m - 1)) * inverse(m - 1)) * (total + (m - 1) * x)
        return numerator, (a + m) * inverse(m) * (lead + m * step) + (shared + m)

    return _fraction(terms, a * inverse(0) * lead)


def _reach(gap: Array, variance: Array, most: Array) -> Array:
    """How far out the fraction starts, in units of `variance`. The result does not depend on it."""
    wanted = (4.5 * xp.sqrt(variance) + 1.5 - gap) / variance
    return xp.stop_gradient(xp.where(wanted > 0.0, xp.minimum(wanted, most), 0.0))


def _bridged(reach: Array, gap: Array, divisor: Array, *factors: tuple[Array, Array]) -> Array:
    """A tail over its front factor: the fraction's part beyond `reach`, and the integral up to there.

    Each of the density's `factors` is a parameter, and the relative change of its base for each unit of `reach`.
    """
    shape = (-1,) + (1,) * gap.ndim
    nodes, weights = (xp.reshape(xp.asarray(each, dtype=gap.dtype, device=gap.device), shape) for each in GAUSS)

    def front(distance: Array) -> tuple[Array, Array]:
        exponent, bases = -distance * gap, xp.ones_like(distance)
        for parameter, rate in factors:
            exponent, bases = exponent + parameter * log1pmx(distance * rate), bases * (1.0 + distance * rate)
        return xp.exp(exponent), bases

    heights, bases = front(nodes * reach)
    return front(reach)[0] / divisor + reach * xp.sum(weights * heights / bases, axis=0)


def _from_series(a: Array, bx: Array, x: Any, scaled: Array, log_rest: Array | float) -> tuple[Array, Array]:
    """The lower and upper tails, where the lower starts as ``scaled ** a * exp(log_rest) / gamma(1 + a)``."""
    series: Any = 0.0
    for n in range(_SERIES_TERMS, 0, -1):
        series = (series + 1.0 / (a + n)) * (x - bx * (1 / n))
    log = log_rest - log_factorial(a) + xp.log1p(a * series)
    return scaled**a * xp.exp(log), -xp.expm1(a * xp.log(scaled) + log)


def _either(tail: Array, is_it: Array) -> Array:
    return xp.where(is_it, tail, 1.0 - tail)


def _gamma_front(a: Array, x: Array) -> Array:
    """``x ** a * exp(-x) / gamma(a)``."""
    return peak(a) * falloff(a, Pair(x), added(Pair(a), Pair(-x)))


def _gamma_tail(a: Array, x: Array, upper: bool) -> Array:
    inside = (a > 0.0) & (a < math.inf) & (x > 0.0) & (x < math.inf)
    undefined = ~((a >= 0.0) & (x >= 0.0)) | (~inside & (a == x))
    edge = xp.where(undefined, math.nan, xp.astype((x > a) != upper, x.dtype))
    a, x = xp.where(inside, a, 1.0), xp.where(inside, x, 1.0)
    below = x < a
    gap = xp.where(below, a - x, x - a)
    side = xp.where(below, -1.0, xp.ones_like(x))
    reach = _reach(gap, x, xp.where(below, 0.5, 3.0 * side))
    moved = gap + x * reach
    divisor = xp.where(
        below,
        _lower_fraction(a, x - x * reach, 0.0, moved),
        _fraction(lambda m: (m * (a - m), moved + (2 * m + 1)), moved + 1.0),
    )
    front = _gamma_front(a, x)
    tail = xp.where(front > 0.0, front * _bridged(reach, gap, divisor, (a, side)), 0.0)
    result = xp.where((a < 1.0) & (x < 1.0), _from_series(a, x, 0.0, x, 0.0)[upper], _either(tail, below != upper))
    return xp.where(inside, result, edge)


def gamma_density(a: Array, x: Array) -> Array:
    # Near 0 the front factor underflows first, and the quotient's derivative cancels.
    direct = x ** (a - 1.0) * xp.exp(-x - log_gamma(a))
    density = xp.where((x == 0.0) | ((x < 1.0) & (a < ASYMPTOTIC)), direct, _gamma_front(a, x) / x)
    return xp.where((x == math.inf) | (a == math.inf) | (a == 0.0), 0.0, density)


def _beta_front(a: Array, b: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """``x ** a * y ** b / beta(a, b)`` for `x` below the mean, and ``a * y - b * x``."""
    # The smaller of x and y is the more accurate, and the other is 1 less that.
    left = Pair(x, xp.stop_gradient(xp.where(x > y, (1.0 - x) - y, 0.0)))
    right = Pair(y, xp.stop_gradient(xp.where(x > y, 0.0, (1.0 - y) - x)))
    gap = subtracted(multiplied(Pair(a), right), multiplied(Pair(b), left))
    total = added(Pair(a), Pair(b))
    falls = falloff(a, multiplied(total, left), gap) * falloff(b, added(Pair(b), gap), gap.times(-1.0))
    return peak(a) / peak(total.high) * peak(b) * falls, gap.high


def _oriented(keep: Array, a: Array, b: Array, x: Array, y: Array) -> list[Array]:
    """The arguments where `keep`, and elsewhere those of the other tail."""
    return [xp.where(keep, own, other) for own, other in zip((a, b, x, y), (b, a, y, x))]


def _beta_series(a: Array, b: Array, x: Array) -> tuple[Array, Array]:
    """Both tails, for `a` below 1 and small `x`."""
    growth = a / b  # of the product of 1 + a / (b + k), less 1, which moves b to where Stirling's series holds
    for k in range(1, ASYMPTOTIC):
        growth = growth + (1.0 + growth) * (a / (b + k))
    log_rest = rising_excess(b + ASYMPTOTIC, a) - xp.log1p(growth)
    return _from_series(a, b * x, x, x * (a + b + ASYMPTOTIC), log_rest)


def beta_tail(a: Array, b: Array, x: Array, y: Array) -> Array:
    """`betainc`, given ``1 - x`` as `y`, which may be the more accurate."""
    inside = (a > 0.0) & (a < math.inf) & (b > 0.0) & (b < math.inf) & (x > 0.0) & (y > 0.0)
    undefined = ~((a >= 0.0) & (b >= 0.0) & (x >= 0.0) & (y >= 0.0)) | ((a == b) & ((a == 0.0) | (a == math.inf)))
    is_whole = (y == 0.0) | ((x > 0.0) & ((a == 0.0) | (b == math.inf)))
    edge = xp.where(undefined, math.nan, xp.astype(is_whole, x.dtype))
    a, b, x, y = (xp.where(inside, each, 0.5) for each in (a, b, x, y))
    left, right = (a < 1.0) & (x * (b + 5.0) < 1.0), (b < 1.0) & (y * (a + 5.0) < 1.0)
    keep = left | (~right & (a * y >= b * x))
    a, b, x, y = _oriented(keep, a, b, x, y)
    (front, gap), variance = _beta_front(a, b, x, y), (a + b) * x * y
    reach = _reach(gap, variance, xp.minimum(0.5 / y, 3.0 / x))
    start = x - x * y * reach
    divisor = _lower_fraction(a, b * start, start, gap + variance * reach)
    tail = xp.where(front > 0.0, front * _bridged(reach, gap, divisor, (a, -y), (b, x)), 0.0)
    result = xp.where(left | right, xp.where(keep, *_beta_series(a, b, x)), _either(tail, keep))
    return xp.where(inside, result, edge)


def _beta_density(a: Array, b: Array, x: Array, y: Array) -> Array:
    density = _beta_front(*_oriented(a * y >= b * x, a, b, x, y))[0] / (x * y)
    a, b, x, y = _oriented(x <= y, a, b, x, y)
    scale = xp.stop_gradient(b + 1.0)
    direct = (x * scale) ** (a - 1.0) * xp.exp((b - 1.0) * xp.log1p(-x) - (a - 1.0) * xp.log(scale) - log_beta(a, b))
    density = xp.where((x * scale < 1.0) & (a < ASYMPTOTIC), direct, density)
    return xp.where((a == 0.0) | (b == 0.0) | (a + b == math.inf), 0.0, density)


def partial_derivative(function: Callable[..., Array], position: int) -> Callable[..., Array]:
    """Of an elementwise function of arrays that have one shape."""

    def slope(*operands: Array) -> Array:
        before, after = operands[:position], operands[position + 1 :]
        own = operands[position]
        found: Array = xp.jvp(lambda own: function(*before, own, *after), (own,), (xp.ones_like(own),))[1]
        return found

    return slope


def distribution(value: Callable[..., Array], density: Callable[..., Array], parameters: int) -> Callable[..., Array]:
    """``value(*parameters, x)``, whose derivative by `x` is `density`. Those by the parameters are the formula's."""

    def by_parameter(at: int, *operands: Array) -> Array:
        return distribution(partial_derivative(value, at), partial_derivative(density, at), parameters)(*operands)

    slopes = [functools.partial(by_parameter, at) for at in range(parameters)]
    return with_slopes(in_blocks(value), *slopes, density)


lower_gamma = distribution(lambda a, x: _gamma_tail(a, x, False), gamma_density, 1)
upper_gamma = distribution(lambda a, x: _gamma_tail(a, x, True), lambda a, x: -gamma_density(a, x), 1)
_lower_beta = distribution(
    lambda a, b, x: beta_tail(a, b, x, 1.0 - x), lambda a, b, x: _beta_density(a, b, x, 1.0 - x), 2
)
_upper_beta = distribution(
    lambda a, b, x: beta_tail(b, a, 1.0 - x, x), lambda a, b, x: -_beta_density(a, b, x, 1.0 - x), 2
)
_gammainc, _gammaincc, _betainc, _betaincc = map(long_formula, (lower_gamma, upper_gamma, _lower_beta, _upper_beta))


def gammainc(a: Any, x: Any, /, out: Array | None = None) -> Array:
    """The regularised lower incomplete gamma function: the chance that a gamma variable of shape `a` is below `x`.

    Examples
    --------
    >>> xp.special.gammainc(2, xp.asarray([0, 1, xp.inf]))
    Array([0.        , 0.26424112, 1.        ], dtype=float64)
    """
    return stored("gammainc", _gammainc(*floating("gammainc", a, x)), out)


def gammaincc(a: Any, x: Any, /, out: Array | None = None) -> Array:
    """``1 - gammainc(a, x)``, accurate where it is tiny."""
    return stored("gammaincc", _gammaincc(*floating("gammaincc", a, x)), out)


def betainc(a: Any, b: Any, x: Any, /, out: Array | None = None) -> Array:
    """The regularised incomplete beta function: the chance that a beta variable of shapes `a` and `b` is below `x`."""
    return stored("betainc", _betainc(*floating("betainc", a, b, x)), out)


def betaincc(a: Any, b: Any, x: Any, /, out: Array | None = None) -> Array:
    """``1 - betainc(a, b, x)``, accurate where it is tiny."""
    return stored("betaincc", _betaincc(*floating("betaincc", a, b, x)), out)
