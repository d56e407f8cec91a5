"""exp, expm1 and the hyperbolic functions, all from x = n log(2) + r with |r| <= log(2) / 2."""

from __future__ import annotations

from .arithmetic import at_most, clamp, flip_sign, nearest_multiple, polynomial, sign_of, split_constant
from .coefficients import COSH, COTH, EXP, EXPM1, LN2, SINH
from .ir import Float, Int, mul_add, override, select

LOG_2 = float(LN2)
# The head of log(2) is short enough for its product with any n to be exact.
LOG_2_PARTS = {32: split_constant(LN2, 15, 53), 64: split_constant(LN2, 41, 53)}
# Below this, expm1(x) and sinh(x) round to x.
_NEGLIGIBLE = 2.0**-60


def reduce(x: Float, offset: int, tail: Float | None = None) -> tuple[Int, Float]:
    """The bits of 2^(n + offset), which wrap if that is out of range, and r, for the argument x + tail."""
    n, exponent = nearest_multiple(x, 1 / LOG_2, x.format.bias + offset)
    high, low = LOG_2_PARTS[x.bits]
    r = mul_add(n, -high, x)
    r = mul_add(n, -low, r) if tail is None else r + mul_add(n, -low, tail)
    return exponent << x.format.fraction_bits, r


def expm1_reduced(r: Float) -> Float:
    return mul_add(r * r, polynomial(r, EXPM1[r.bits]), r)


def _subnormal_shift(x: Float) -> int:
    return x.format.fraction_bits + 3


def clamp_exponent(x: Float) -> Float:
    """Limit x to just beyond the range in which exp(x) is finite and not zero."""
    return clamp(x, -(x.format.bias + _subnormal_shift(x)) * LOG_2, (x.format.bias + 1.4) * LOG_2)


def scale(value: Float, power: Int, x: Float) -> Float:
    """value 2^n, where `power` holds the wrapped bits of 2^(n + bias) for x from `clamp_exponent`.

    2^n is applied as two normal factors. At the lower clamp the first is exactly zero, so arguments far below the
    range cause no underflow, which many processors handle slowly.
    """
    last = select(x.sign_bit(), x.like(2.0 ** -_subnormal_shift(x)), 2.0)
    return value * (power - last.as_int()).as_float() * last


def exp(x: Float) -> Float:
    x = clamp_exponent(x)
    power, r = reduce(x, x.format.bias)
    return scale(polynomial(r, (1.0, *EXP[x.bits]), serial=2), power, x)


def expm1(x: Float) -> Float:
    # Half the result is formed first, since 2^n itself may overflow.
    power, r = reduce(clamp(x, -40.0, (x.format.bias + 1.4) * LOG_2), -1)
    half_scale = power.as_float()
    half = mul_add(half_scale, expm1_reduced(r), half_scale - 0.5)
    return override(half + half, abs(x) < _NEGLIGIBLE, x)


def _hyperbolic_terms(magnitude: Float) -> tuple[Float, Float, Float, Float]:
    """sinh(n log 2) / 4, cosh(n log 2) / 4, sinh(r) and cosh(r) - 1. The quarters cannot overflow."""
    power, r = reduce(at_most(magnitude, (magnitude.format.bias + 2.4) * LOG_2), -3)
    rising = power.as_float()
    falling = (2 * r.bits_of(0.125) - at_most(rising, 2.0**60).as_int()).as_float()
    z = r * r
    odd = mul_add(r * z, polynomial(z, SINH[r.bits]), r)
    return rising - falling, rising + falling, odd, z * polynomial(z, COSH[r.bits])


def sinh(x: Float) -> Float:
    magnitude = abs(x)
    sinh_n, cosh_n, odd, even = _hyperbolic_terms(magnitude)
    result = 4.0 * (sinh_n + mul_add(cosh_n, odd, sinh_n * even))
    return override(flip_sign(result, sign_of(x)), magnitude < _NEGLIGIBLE, x)


def cosh(x: Float) -> Float:
    sinh_n, cosh_n, odd, even = _hyperbolic_terms(abs(x))
    return 4.0 * (cosh_n + mul_add(sinh_n, odd, cosh_n * even))


def tanh(x: Float) -> Float:
    """With |x| = n log(2) / 2 + h and c = h coth(h), exp(2 h) = (c + h) / (c - h): one division serves twice."""
    magnitude = at_most(abs(x), 20.0)
    n, exponent = nearest_multiple(magnitude, 2 / LOG_2, x.format.bias - 1)
    # One word of log(2) is enough: tanh flattens faster than the error grows.
    h = mul_add(n, -LOG_2 / 2, magnitude)
    c = polynomial(h * h, (1.0, *COTH[x.bits]))
    weight, total = (exponent << x.format.fraction_bits).as_float() - 0.5, c + h
    return flip_sign(mul_add(weight, total, h) / mul_add(weight, total, c), sign_of(x))
