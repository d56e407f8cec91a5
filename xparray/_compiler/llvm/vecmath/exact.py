"""Routines with exactly one right answer: nextafter, remainder and floor_divide."""

from __future__ import annotations

import math

from .arithmetic import decompose, exact_residual, round_to_even
from .ir import Float, Int, Mask, copysign, do_while, override, patch_each_lane, select

# A 53-bit remainder can be shifted this far within a 64-bit word.
_BITS_PER_STEP = 11


def nextafter(x: Float, y: Float) -> Float:
    bits = x.as_int()
    stepped = select((x < y) ^ (x < 0.0), bits + 1, bits - 1).as_float()
    stepped = override(stepped, x.equals(0.0), copysign(bits.like(1).as_float(), y))
    return override(override(stepped, x.equals(y), y), x.is_nan() | y.is_nan(), math.nan)


def _long_division_remainder(a: Float, b: Float) -> Float:
    """a mod b for finite a >= b > 0, by long division of the significands."""
    (dividend, a_exponent), (divisor, b_exponent) = decompose(a.resized(64)), decompose(b.resized(64))

    def step(rest: Int, bits_left: Int) -> tuple[list[Int], Mask]:
        shift = select(bits_left < _BITS_PER_STEP, bits_left, _BITS_PER_STEP)
        bits_left -= shift
        return [(rest << shift) % divisor, bits_left], bits_left > 0

    rest, _ = do_while([dividend, a_exponent - b_exponent], step)
    return (rest.cast("sitofp", Float, 64) * 2.0**-52 * (b_exponent << 52).as_float()).resized(a.bits)


def _fmod_magnitude(x: Float, y: Float) -> Float:
    """|x| mod |y|, exactly."""
    a, b, threshold = abs(x), abs(y), x.format.integer_threshold
    quotient = a / b
    # The rounded quotient is the true floor or one more; either way the residual is a float.
    rest = exact_residual(a, (quotient + threshold) - threshold, b)
    rest = override(select(rest < 0.0, rest + b, rest), a < b, a)
    hard = quotient >= threshold
    if not x.asm.has_fma:  # splitting the product would overflow
        hard |= (a > 2.0**x.format.bias / threshold) & (a >= b)
    return patch_each_lane(rest, hard & (a < math.inf) & (b > 0.0), _long_division_remainder, a, b)


def _wraps(x: Float, y: Float, magnitude: Float) -> Mask:
    """Where rounding the quotient down differs from rounding it towards zero."""
    return ((x.as_int() ^ y.as_int()) < 0) & (magnitude > 0.0)


def remainder(x: Float, y: Float) -> Float:
    magnitude = _fmod_magnitude(x, y)
    return copysign(select(_wraps(x, y, magnitude), abs(y) - magnitude, magnitude), y)


def floor_divide(x: Float, y: Float) -> Float:
    """The steps and roundings of Python's and NumPy's divmod, with the standard's results for infinities."""
    magnitude = _fmod_magnitude(x, y)
    quotient = (x - copysign(magnitude, x)) / y
    quotient = select(_wraps(x, y, magnitude), quotient - 1.0, quotient)
    nearest = round_to_even(quotient)
    nearest = select((nearest - quotient).equals(0.5), nearest - 1.0, nearest)
    plain = x / y
    return select(magnitude.is_nan() | abs(y).equals(math.inf), plain, copysign(nearest, plain))
