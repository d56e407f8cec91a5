"""The gamma function, its logarithm and that of the beta function, and its logarithmic derivatives."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import xparray as xp
from xparray import Array
from xparray._portable.checks import is_complex
from xparray._portable.slopes import nan_where, only, with_slopes

from . import _coefficients as c
from ._calling import floating, formula, stored
from ._series import alternating, fitted, half_turns, polynomial

# From here on the asymptotic series are as good as float64. Smaller arguments are fitted, or moved up to it.
ASYMPTOTIC = 10
_STIRLING = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(c.BERNOULLI[:8], 1)]
_PSI_SERIES = [b / (2 * k) for k, b in enumerate(c.BERNOULLI[:8], 1)]
_ROOT_TAU = math.sqrt(math.tau)
_EXACT_FACTORIALS = 23


def _stirling_remainder(z: Array) -> Array:
    inverse = 1.0 / z
    return inverse * polynomial(inverse * inverse, _STIRLING)


def log_factorial(t: Array) -> Array:
    """``gammaln(1 + t)`` for `t` from 0 to 9, accurate at its two zeros."""
    return t * (t - 1.0) * fitted(t, c.LOG_GAMMA)


def rising_excess(z: Array, a: Array) -> Array:
    """``gammaln(z + a) - gammaln(z) - a * log(z + a)`` for asymptotic `z`. Its error shrinks with `a`."""
    u, v = 1.0 / z, 1.0 / (z + a)
    # Horner's rule for Stirling's series at v^2, and for its divided difference between u^2 and v^2.
    u2, v2 = u * u, v * v
    series: Any = _STIRLING[-1]
    difference: Any = 0.0
    for coefficient in reversed(_STIRLING[:-1]):
        difference = difference * u2 + series
        series = series * v2 + coefficient
    remainders: Array = a * u * v * (series + u * (u + v) * difference)
    ratio = a / z  # which may underflow, so the tiniest take the series
    return xp.where(xp.abs(ratio) < 1e-20, -0.5 * (a + 1.0) * ratio, (z - 0.5) * xp.log1p(ratio) - a) - remainders


def stirling_error(z: Array) -> Array:
    """What ``gammaln(z)`` has beyond ``(z - 1/2) log(z) - z + log(2 pi) / 2``, for `z` from 1 on."""
    inverse = 1.0 / z
    return inverse * fitted(inverse, c.STIRLING)


def peak(a: Array) -> Array:
    """``a ** a * exp(-a) / gamma(a)`` for positive `a`: the greatest value of ``x ** a * exp(-x) / gamma(a)``."""
    small = a < 1.0
    z = xp.where(small, a + 1.0, a)
    share = xp.where(small, a / z, 1.0)
    exponent = xp.where(small, 1.0 + a * xp.log(share), 0.0) - stirling_error(z)
    return share * xp.sqrt(z * (1 / math.tau)) * xp.exp(exponent)


def _is_pole(x: Array) -> Array:
    return (x <= 0.0) & (x == xp.floor(x))


def _gammaln(x: Array) -> Array:
    z = xp.abs(x)
    log = xp.log(z)
    is_near = z < ASYMPTOTIC
    near = log_factorial(xp.where(z < 1.0, z, only(is_near, z) - 1.0)) - xp.where(z < 1.0, log, 0.0)
    far = (z - 0.5) * (log - 1.0) + (_stirling_remainder(only(~is_near, z)) + (math.log(_ROOT_TAU) - 0.5))
    positive = xp.where(is_near, near, far)
    reflected = -xp.log(xp.abs(xp.sin(half_turns(only(x < 0.0, x)))) * (1 / math.pi)) - (log + positive)
    # SciPy returns either infinity as it is.
    return xp.where(xp.isinf(x), x, xp.where(x < 0.0, reflected, positive) + 0.0)


def _gamma(x: Array) -> Array:
    z = xp.minimum(xp.abs(x), 200.0 if x.dtype == xp.float64 else 48.0)
    near = z <= _EXACT_FACTORIALS
    fraction = z - xp.floor(z)
    product = xp.ones_like(z)
    for k in range(1, _EXACT_FACTORIALS):
        product = xp.where(z >= k + 1.0, product * (z - (xp.floor(z) - k)), product)
    rest = xp.exp(xp.where(near, log_factorial(fraction), _stirling_remainder(only(~near, z))))
    # gamma(z) = first * second. Apart they cannot overflow, nor underflow when they divide.
    first = xp.where(near, 1.0, z ** (0.5 * z - 0.25))
    second = rest * xp.where(near, product, first * xp.exp(-z) * _ROOT_TAU)
    positive = first * second / xp.where(z < 1.0, x, 1.0)
    sine = xp.sin(half_turns(only(x < 0.0, x))) * alternating(xp.round(x))
    reflected = math.pi / (sine * xp.maximum(z, 1.0) * second) / first
    return xp.where(x < 0.0, xp.where(_is_pole(x), math.nan, reflected), positive)


def _from_root(x: Array, root: tuple[float, float]) -> Array:
    high = root[0] if x.dtype == xp.float64 else round(root[0] * 2**22) / 2**22
    return (x - high) - ((root[0] - high) + root[1])


def _psi_asymptotic(z: Array) -> Array:
    inverse = 1.0 / z
    return xp.log(z) - inverse * (0.5 + inverse * polynomial(inverse * inverse, _PSI_SERIES))


def _psi(x: Array) -> Array:
    negative = x < 0.0
    z = xp.where(negative, 1.0 - x, x)
    moved = xp.where(z < 1.0, z + 1.0, z)
    is_near = z < ASYMPTOTIC
    near = _from_root(moved, c.PSI_ROOT) * fitted(only(is_near, moved) - 1.0, c.PSI)
    angle = half_turns(x)
    pole = 1.0 / xp.where(negative, xp.tan(angle) * (1 / math.pi), x)
    result = xp.where(is_near, near, _psi_asymptotic(only(~is_near, z))) - xp.where(x < 1.0, pole, 0.0)
    offset = _from_root(x, c.PSI_NEGATIVE_ROOT)
    at_root = xp.abs(offset) < 0.3
    result = xp.where(at_root, offset * fitted(only(at_root, offset), c.PSI_NEGATIVE), result)
    return xp.where(negative & (angle == 0.0), math.nan, result)


def _whole_power(x: Array, exponent: int) -> Array:
    if exponent == 1:
        return x
    even = xp.square(_whole_power(x, exponent // 2))
    return even * x if exponent % 2 else even


def _zeta_ratio(n: Any, x: Array, power: Callable[[Array], Array]) -> Array:
    """Hurwitz's ``zeta(n + 1, x) * x ** n``, by Euler and Maclaurin. `power` raises to the `n`."""
    last = 1.0 / (x + (ASYMPTOTIC - 1))
    square = last * last
    series: Any = 0.0
    for k, bernoulli in reversed(list(enumerate(c.BERNOULLI, 1))):
        series = (series * ((n + 2 * k) * (n + 2 * k + 1)) + bernoulli / math.factorial(2 * k)) * square
    weight = power(x * last)
    total = weight * xp.where(weight == 0.0, 0.0, 1.0 / n + 0.5 * last + (n + 1) * series)
    for k in range(ASYMPTOTIC - 2, 0, -1):
        inverse = 1.0 / (x + k)
        total = total + power(x * inverse) * inverse
    return total + 1.0 / x


def _polygamma(n: Array | int, x: Array) -> Array:
    """For whole `n` from 1 on."""
    negative = x < 0.0
    # A sum from a negative x is that over all whole offsets, which has two halves, less that from 1 - x.
    z = xp.stack([xp.where(negative, x - xp.floor(x), x), only(negative, xp.ceil(x) - x), only(negative, 1.0 - x)])
    sign: Any
    if isinstance(n, int):
        sign = (-1.0) ** (n + 1)
        lead = math.factorial(n) * _whole_power(1.0 / z, n)
        sums = lead * _zeta_ratio(n, z, lambda base: _whole_power(base, n))
    else:
        sign, root, factorial = -alternating(n), z ** (-0.5 * n), _gamma(n + 1.0)
        lead = xp.where(xp.isfinite(factorial), factorial * root * root, xp.exp(_gammaln(n + 1.0) - n * xp.log(z)))
        sums = lead * _zeta_ratio(n, z, lambda base: base**n)
    own = sign * sums[0, ...]
    result = xp.where(negative, (own + sums[1, ...]) - sums[2, ...], own)
    return xp.where(_is_pole(x), sign * math.inf, xp.where(x == math.inf, sign * 0.0, result))


@functools.cache
def _polygamma_of_order(n: int) -> Callable[[Array], Array]:
    value = functools.partial(_polygamma, n) if n else _psi
    return with_slopes(value, lambda x: _polygamma_of_order(n + 1)(x))


def _any_polygamma(n: Array, x: Array) -> Array:
    n, x = xp.broadcast_arrays(n, x)
    return xp.where((n >= 0.0) & (n == xp.floor(n)), xp.where(n == 0.0, _psi(x), _polygamma(n, x)), math.nan)


_sloped_psi = _polygamma_of_order(0)
_sloped_polygamma: Callable[..., Array] = with_slopes(_any_polygamma, None, lambda n, x: _sloped_polygamma(n + 1.0, x))
log_gamma = with_slopes(_gammaln, _sloped_psi)
_sloped_gamma: Callable[..., Array] = with_slopes(_gamma, lambda x: _sloped_gamma(x) * _sloped_psi(x))


def log_beta(a: Array, b: Array) -> Array:
    ordered = a <= b
    low, high = xp.where(ordered, a, b), xp.where(ordered, b, a)
    # At a pole of gamma(low) that gamma(low + high) cancels, the limit is a beta function too.
    cancels = xp.isfinite(low) & _is_pole(low) & (high > 0.0) & _is_pole(low + high) & (high == xp.floor(high))
    other = xp.where(cancels, 1.0 - low - high, low)
    low, high = xp.where(other <= high, other, high), xp.where(other <= high, high, other)
    total = low + high
    far, both_far = (total >= ASYMPTOTIC) & (high >= ASYMPTOTIC), low >= ASYMPTOTIC
    own, of_high = log_gamma(low), log_gamma(high)
    log_share = xp.log(xp.where(both_far, low / total, total))
    stirling = low * (log_share - 1.0) - 0.5 * xp.log(low * (1 / math.tau)) + _stirling_remainder(low)
    asymptotic = xp.where(both_far, stirling, own - low * log_share) - rising_excess(high, low)
    result = xp.where(far, asymptotic, own + (of_high - log_gamma(total)))
    result = xp.where(high == math.inf, xp.where(low > 0.0, -math.inf, xp.full_like(low, math.inf)), result)
    result = xp.where(_is_pole(low) | _is_pole(high), xp.abs(own) + xp.abs(of_high), result)
    return nan_where(xp.isnan(a) | xp.isnan(b), result, a, b)


def _right_half(z: Array) -> tuple[Array, Array]:
    """Where `z` is reflected to have a positive real part, and that reflection."""
    left = xp.real(z) < 0.0
    return left, xp.where(left, 1.0 - z, z)


def _complex_angle(z: Array) -> tuple[Array, Array]:
    """``i pi (z - round(z))``, negated if that gives it a negative real part, and -1 where it was, else 1."""
    side = xp.where(xp.imag(z) < 0.0, -1.0, xp.ones_like(xp.imag(z)))
    return (1j * math.pi) * side * (z - xp.round(xp.real(z))), side


def _without_poles(z: Array, result: Array) -> Array:
    return xp.where((xp.imag(z) == 0.0) & _is_pole(xp.real(z)), complex(math.nan, math.nan), result)


def _complex_gamma(z: Array) -> Array:
    left, w = _right_half(z)
    near = xp.abs(w) < ASYMPTOTIC
    product = xp.where(near, functools.reduce(operator.mul, [w + k for k in range(ASYMPTOTIC)]), 1.0)
    w = xp.where(near, w + ASYMPTOTIC, w)
    log = (w - 0.5) * xp.log(w) - w + math.log(_ROOT_TAU) + _stirling_remainder(w)
    # The sine's exponential growth goes into the exponent, where gamma's decay meets it.
    angle, side = _complex_angle(z)
    reflected = (1j * math.tau) * side * alternating(xp.round(xp.real(z))) * product / xp.expm1(2.0 * angle)
    return _without_poles(z, xp.exp(xp.where(left, angle - log, log)) * xp.where(left, reflected, 1.0 / product))


def _complex_psi(z: Array) -> Array:
    left, w = _right_half(z)
    result = _psi_asymptotic(w + ASYMPTOTIC) - functools.reduce(
        operator.add, [1.0 / (w + k) for k in range(ASYMPTOTIC)]
    )
    angle, side = _complex_angle(z)
    result = xp.where(left, result - (1j * math.pi) * side * (1.0 + 2.0 / xp.expm1(2.0 * angle)), result)
    # Round the first root on either side, the real fits hold too.
    offset = _from_root(xp.real(z), c.PSI_ROOT) + 1j * xp.imag(z)
    result = xp.where(xp.abs(offset) < 0.2, offset * fitted(z - 1.0, c.PSI), result)
    offset = _from_root(xp.real(z), c.PSI_NEGATIVE_ROOT) + 1j * xp.imag(z)
    return _without_poles(z, xp.where(xp.abs(offset) < 0.1, offset * fitted(offset, c.PSI_NEGATIVE), result))


_gammaln_of, _betaln_of, _polygamma_of = formula(log_gamma), formula(log_beta), formula(_sloped_polygamma)
_gamma_of = formula(lambda x: _complex_gamma(x) if is_complex(x) else _sloped_gamma(x))
_psi_of = formula(lambda x: _complex_psi(x) if is_complex(x) else _sloped_psi(x))
_low_polygammas = [formula(_polygamma_of_order(n)) for n in range(9)]


def gammaln(x: Any, /, out: Array | None = None) -> Array:
    """``log(abs(gamma(x)))``, which is infinite at 0 and the negative integers.

    Examples
    --------
    >>> xp.special.gammaln(xp.asarray([0, 1, 1000]))
    Array([          inf,    0.        , 5905.22042321], dtype=float64)
    """
    return stored("gammaln", _gammaln_of(*floating("gammaln", x)), out)


def gamma(z: Any, /, out: Array | None = None) -> Array:
    """The gamma function of a real or complex `z`. ``gamma(n + 1)`` is n factorial, exactly if float64 holds it."""
    return stored("gamma", _gamma_of(*floating("gamma", z, real=False)), out)


def psi(z: Any, /, out: Array | None = None) -> Array:
    """The digamma function of a real or complex `z`: the derivative of ``log(gamma(z))``."""
    return stored("psi", _psi_of(*floating("psi", z, real=False)), out)


def polygamma(n: Any, x: Any) -> Array:
    """The `n`th derivative of `psi` at `x`. It is NaN where `n` is negative or not whole."""
    if isinstance(n, int) and 0 <= n < len(_low_polygammas):
        return _low_polygammas[n](*floating("polygamma", x))
    return _polygamma_of(*floating("polygamma", n, x))


def betaln(a: Any, b: Any, /, out: Array | None = None) -> Array:
    """``gammaln(a) + gammaln(b) - gammaln(a + b)``, without the cancellation of large terms."""
    return stored("betaln", _betaln_of(*floating("betaln", a, b)), out)
