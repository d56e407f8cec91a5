"""The error function and its relatives."""

import functools
import math
from typing import Any

import xparray as xp
from xparray import extra
from xparray._portable.checks import is_complex
from xparray._portable.slopes import only

from ._calling import floating, formula, fused_when_large, stored
from ._series import polynomial

_ROOT_HALF = math.sqrt(0.5)
# The true root as a sum. The first part has so few bits that its products with short numbers are exact.
_ROOT_HALF_HIGH, _ROOT_HALF_LOW = 181 / 256, 7.553118654752440e-05

_TERMS = 40
_POLE = math.sqrt(_TERMS * _ROOT_HALF)
_ERF_SERIES = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(19)]
_MILLS_SERIES = [(-1) ** n * math.prod(range(1, 2 * n, 2)) / math.sqrt(math.tau) for n in range(22)]


@functools.cache
def _scaled_erfc_series() -> list[float]:
    """The Fourier coefficients of ``(L^2 + t^2) exp(-t^2)``, with ``t = L tan(angle / 2)`` and L the pole."""
    angles = [math.pi * k / (2 * _TERMS) for k in range(1 - 2 * _TERMS, 2 * _TERMS)]
    squares = [(_POLE * math.tan(angle / 2)) ** 2 for angle in angles]
    samples = [(_POLE**2 + square) * math.exp(-square) for square in squares]
    return [
        math.fsum(sample * math.cos(n * angle) for sample, angle in zip(samples, angles)) / (4 * _TERMS)
        for n in range(1, _TERMS + 1)
    ]


def _scaled_erfc(z: xp.Array) -> xp.Array:
    """``exp(z^2) erfc(z)`` in the right half-plane, by Weideman's rational series."""
    inverse = 1.0 / (_POLE + z)
    series = polynomial((_POLE - z) * inverse, _scaled_erfc_series())
    return inverse * (2.0 * series * inverse + 1 / math.sqrt(math.pi))


def _complex_tail(z: xp.Array, scale: float = 1.0) -> xp.Array:
    """erfc of whichever of ``z * scale`` and its negative is in the right half-plane."""
    right = xp.where(xp.real(z) < 0.0, -z, z)
    vanishes = xp.real(right) > xp.abs(xp.imag(right)) + 30.0 / scale
    undefined = ~vanishes & ~xp.isfinite(right)
    z = xp.where(vanishes | undefined, 0.0, right) * scale
    tail = xp.exp(-z * z) * _scaled_erfc(z)
    return xp.where(undefined, right * complex(math.nan, math.nan), xp.where(vanishes, 0.0, tail))


def _complex_erfc(z: xp.Array, scale: float = 1.0) -> xp.Array:
    tail = _complex_tail(z, scale)
    return xp.where(xp.real(z) < 0.0, 2.0 - tail, tail)


def _complex_erf(z: xp.Array) -> xp.Array:
    tail = _complex_tail(z)
    near = xp.abs(z) < 1.0
    small = xp.where(near, z, 0.0)
    far = xp.where(xp.real(z) < 0.0, tail - 1.0, 1.0 - tail)
    return xp.where(near, small * polynomial(small * small, _ERF_SERIES), far)


def erf(x: Any, /, out: xp.Array | None = None) -> xp.Array:
    """The error function, ``2 / sqrt(pi)`` times the integral of ``exp(-t**2)`` from 0 to a real or complex `x`."""
    (x,) = floating("erf", x, real=False)
    return stored("erf", _complex_erf(x) if is_complex(x) else extra.erf(x), out)


def erfc(x: Any, /, out: xp.Array | None = None) -> xp.Array:
    """``1 - erf(x)`` for a real or complex `x`, accurate where it is tiny."""
    (x,) = floating("erfc", x, real=False)
    return stored("erfc", _complex_erfc(x) if is_complex(x) else extra.erfc(x), out)


@fused_when_large
def _ndtr(x: xp.Array) -> xp.Array:
    # erfc magnifies the rounding of z = -x / sqrt(2) by 2 z^2, so that rounding is found and taken out again.
    depth = xp.stop_gradient(xp.where((x < 0.0) & (x > -40.0), -x, 0.0))
    z = depth * _ROOT_HALF
    high = xp.round(depth * 64.0) * (1 / 64)
    rounding = (high * _ROOT_HALF_HIGH - z) + ((depth - high) * _ROOT_HALF_HIGH + depth * _ROOT_HALF_LOW)
    return extra.erfc(x * -_ROOT_HALF) * (0.5 - z * rounding)


def ndtr(x: Any, /, out: xp.Array | None = None) -> xp.Array:
    """The cumulative distribution function of the standard normal distribution, for a real or complex `x`.

    Examples
    --------
    >>> xp.special.ndtr(-30)
    Array(4.90671393e-198, dtype=float64)
    """
    (x,) = floating("ndtr", x, real=False)
    return stored("ndtr", 0.5 * _complex_erfc(-x, _ROOT_HALF) if is_complex(x) else _ndtr(x), out)


def _log_ndtr(x: xp.Array) -> xp.Array:
    negative = x < 0.0
    tail = _ndtr(xp.where(negative, x, -x))
    is_far = x < -10.0
    # Further out, the square is all that counts.
    inverse = 1.0 / xp.maximum(only(is_far, x, -10.0), -1.0 / xp.finfo(x.dtype).eps)
    far = -0.5 * x * x + xp.log(polynomial(inverse * inverse, _MILLS_SERIES) * -inverse)
    return xp.where(is_far, far, xp.where(negative, xp.log(only(negative & ~is_far, tail)), xp.log1p(-tail)))


def _complex_log_ndtr(z: xp.Array) -> xp.Array:
    left = xp.real(z) < 0.0
    log_tail = xp.log(0.5 * _scaled_erfc(xp.where(left, -z, z) * _ROOT_HALF)) - 0.5 * z * z
    log_tail = log_tail - (1j * math.tau) * xp.round(xp.imag(log_tail) * (1 / math.tau))
    # Where the tail is huge, 1 is nothing beside it.
    negated = log_tail - (1j * math.pi) * xp.sign(xp.imag(log_tail))
    return xp.where(left, log_tail, xp.where(xp.real(log_tail) > 40.0, negated, xp.log1p(-xp.exp(log_tail))))


_log_ndtr_of = formula(lambda x: _complex_log_ndtr(x) if is_complex(x) else _log_ndtr(x))


def log_ndtr(x: Any, /, out: xp.Array | None = None) -> xp.Array:
    """``log(ndtr(x))`` for a real or complex `x`, accurate at both ends."""
    return stored("log_ndtr", _log_ndtr_of(*floating("log_ndtr", x, real=False)), out)
