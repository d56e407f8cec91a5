"""Logarithms and the inverse hyperbolic functions, all from x = 2^e m with sqrt(1/2) <= m < sqrt(2)."""

from __future__ import annotations

import math

from .arithmetic import at_least, flip_sign, polynomial, sign_of, split_constant
from .coefficients import LN2, LN10, LOG
from .exponential import LOG_2
from .ir import Float, Mask, copysign, mul_add, override, patch, rarely, select, sqrt

# Beyond this, x + 1 rounds to x, yet x^2 does not overflow.
_HUGE = 2.0**60
_LOG10_2_PARTS = {32: split_constant(LN2 / LN10, 15, 53), 64: split_constant(LN2 / LN10, 41, 53)}


def not_positive_normal(x: Float) -> Mask:
    """Lanes that are negative, zero, subnormal, infinite or NaN, in one comparison."""
    smallest = x.bits_of(x.format.smallest_normal)
    return x.as_int() + smallest < 2 * smallest


def _exponent_origin(x: Float) -> float:
    return x.format.integer_threshold + x.format.bias


def split_normal(x: Float, origin: Float | None = None) -> tuple[Float, Float]:
    """(e, m) for a positive normal x. m is in range whatever x is; raising `origin` lowers e."""
    fraction_bits, lowest = x.format.fraction_bits, x.bits_of(math.sqrt(0.5))
    shifted = x.as_int() + (x.bits_of(1.0) - lowest)
    field = ((shifted >> fraction_bits) | x.bits_of(x.format.integer_threshold)).as_float()
    m = ((shifted & ((1 << fraction_bits) - 1)) + lowest).as_float()
    return field - (_exponent_origin(x) if origin is None else origin), m


def _log_of_special(x: Float) -> Float:
    """log(x) for x that is not both positive and finite."""
    return override(override(x, x < 0.0, math.nan), x.equals(0.0), -math.inf)


def split(x: Float) -> tuple[Float, Float]:
    """(e, m) for any x. Where log(x) is infinite or NaN, so is e."""
    origin = x.like(_exponent_origin(x))

    def normalise() -> tuple[Float, Float]:
        small, shift = x < x.format.smallest_normal, x.format.fraction_bits
        moved = override(origin, small, _exponent_origin(x) + shift)
        return select(small, x * 2.0**shift, x), select((x > 0.0) & (x < math.inf), moved, -_log_of_special(x))

    return split_normal(*rarely(not_positive_normal(x), (x, origin), normalise))


def log1p_reduced(f: Float, coefficients: tuple[float, ...] | None = None) -> Float:
    """log(1 + f) = 2 atanh(s) with s = f / (2 + f), arranged so that the error of s hardly matters."""
    s = f / (f + 2.0)
    z = s * s
    return mul_add(s, mul_add(z, polynomial(z, coefficients or LOG[f.bits]), -f), f)


def log(x: Float) -> Float:
    e, m = split(x)
    return mul_add(e, LOG_2, log1p_reduced(m - 1.0))


def log2(x: Float) -> Float:
    e, m = split(x)
    return mul_add(log1p_reduced(m - 1.0), 1 / LOG_2, e)


def log10(x: Float) -> Float:
    e, m = split(x)
    high, low = _LOG10_2_PARTS[x.bits]  # two words, so that powers of ten give integers
    return mul_add(e, high, mul_add(log1p_reduced(m - 1.0), float(1 / LN10), e * low))


def log1p_finite(x: Float, doublings: Float | None = None) -> Float:
    """log(1 + x) + doublings log(2), for finite x > -1."""
    total = x + 1.0
    e, m = split_normal(total)
    # 2^-e wraps to -inf for the largest e, where the rounding error of the sum is irrelevant.
    inverse_scale = at_least((m.as_int() - total.as_int() + x.bits_of(1.0)).as_float(), 0.0)
    f = mul_add(x - (total - 1.0), inverse_scale, m - 1.0)
    return mul_add(e if doublings is None else e + doublings, LOG_2, log1p_reduced(f))


def _log1p_any(x: Float, doublings: Float | None = None) -> Float:
    total = x + 1.0
    return patch(log1p_finite(x, doublings), not_positive_normal(total), lambda: _log_of_special(total))


def log1p(x: Float) -> Float:
    return copysign(_log1p_any(x), x)


def _log1p_or_log_of_double(argument: Float, x: Float) -> Float:
    """log(1 + argument), or log(2 x) where x is so large that `argument` may have overflowed."""
    huge = x > _HUGE
    return _log1p_any(select(huge, x, argument), select(huge, x.like(1.0), 0.0))


def asinh(x: Float) -> Float:
    a = abs(x)
    square = a * a
    return flip_sign(_log1p_or_log_of_double(a + square / (1.0 + sqrt(square + 1.0)), a), sign_of(x))


def acosh(x: Float) -> Float:
    t = override(x - 1.0, x < 1.0, math.nan)
    return _log1p_or_log_of_double(t + sqrt(mul_add(t, t, t + t)), x)


def atanh(x: Float) -> Float:
    a = abs(x)
    twice = a + a
    # 2 a / (1 - a), with the leading term kept exact.
    ratio = override(mul_add(twice, a / (1.0 - a), twice), a > 1.0, math.nan)
    return flip_sign(0.5 * _log1p_any(ratio), sign_of(x))
