"""Building blocks shared by the routines: rounding, polynomials and error-free transformations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

from .ir import Float, Int, copysign, mul_add, override, select

# A number held as an unevaluated sum, the second part far smaller than the first.
Pair = tuple[Float, Float]


def at_most(x: Float, limit: Float | float) -> Float:
    """min(x, limit), and NaN where x is."""
    return override(x, x > limit, limit)


def at_least(x: Float, limit: Float | float) -> Float:
    """max(x, limit), and NaN where x is."""
    return override(x, x < limit, limit)


def clamp(x: Float, low: float, high: float) -> Float:
    return at_most(at_least(x, low), high)


def sign_of(x: Float) -> Int:
    """The sign bit of x, in place."""
    return x.as_int() & (1 << (x.bits - 1))


def flip_sign(x: Float, sign: Int) -> Float:
    return (x.as_int() ^ sign).as_float()


def nearest_multiple(x: Float, inverse_step: float, offset: int = 0) -> tuple[Float, Int]:
    """n = round(x * inverse_step), and an integer whose low bits are n + offset. For |n| < 2^(fraction bits - 1).

    Adding a constant that large pushes the fraction out of the significand: no rounding or conversion instruction.
    """
    shifter = 1.5 * x.format.integer_threshold + offset
    shifted = mul_add(x, inverse_step, shifter)
    return shifted - shifter, shifted.as_int()


def round_to_even(x: Float) -> Float:
    """The nearest integer, for any x."""
    magnitude, threshold = abs(x), x.format.integer_threshold
    return select(magnitude < threshold, copysign((magnitude + threshold) - threshold, x), x)


def decompose(x: Float) -> tuple[Int, Int]:
    """Integers (m, e) with |x| = m 2^(e - bias - fraction bits), for finite x."""
    magnitude, fraction_bits = abs(x).as_int(), x.format.fraction_bits
    field = magnitude >> fraction_bits
    exponent = select(field > 0, field, 1)
    return magnitude - ((exponent - 1) << fraction_bits), exponent


@lru_cache(maxsize=64)
def split_constant(value: Fraction, *widths: int) -> tuple[float, ...]:
    """Positive floats of the given numbers of significant bits, whose sum approaches a positive `value`."""
    parts = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(value)[1] - width)
        part = value // unit * unit
        parts.append(float(part))
        value -= part
    return tuple(parts)


def horner(x: Float, coefficients: Sequence[float]) -> Float:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = mul_add(total, x, coefficient)
    return total


def polynomial(x: Float, coefficients: Sequence[float], serial: int = 1) -> Float:
    """Evaluate coefficients given lowest order first.

    A long polynomial runs as two interleaved chains, since one chain waits on its own latency. The lowest `serial`
    terms decide the rounding error and stay in Horner's order.
    """
    if len(coefficients) - serial < 6:
        return horner(x, coefficients)
    square = x * x
    total = mul_add(horner(square, coefficients[serial + 1 :: 2]), x, horner(square, coefficients[serial::2]))
    for coefficient in reversed(coefficients[:serial]):
        total = mul_add(total, x, coefficient)
    return total


def ordered_sum(large: Float, small: Float) -> Pair:
    """The rounded sum and its exact error, given |large| >= |small| or large = 0."""
    total = large + small
    return total, (large - total) + small


def exact_sum(a: Float, b: Float) -> Pair:
    """The rounded sum and its exact error."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def exact_product(a: Float, b: Float) -> Pair:
    """The rounded product and its exact error, barring underflow and operands close to overflow."""
    product = a * b
    if a.asm.has_fma:
        return product, mul_add(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, (((a_high * b_high - product) + a_high * b_low) + a_low * b_high) + a_low * b_low


def exact_residual(c: Float, a: Float, b: Float) -> Float:
    """c - a b with one rounding, given that a b is zero or within a factor of two of c."""
    if a.asm.has_fma:
        return mul_add(-a, b, c)
    product, error = exact_product(a, b)
    return (c - product) - error


def pair_product(a: Pair, b: Pair) -> Pair:
    product, error = exact_product(a[0], b[0])
    return product, mul_add(a[0], b[1], mul_add(a[1], b[0], error))


def add_to_constant(constant: Fraction, small: Pair) -> Pair:
    """constant + small in float64 pairs, given |constant| >= |small|."""
    head = float(constant)
    total, error = ordered_sum(small[0].like(head), small[0])
    return total, error + (small[1] + float(constant - Fraction(head)))


def _halves(x: Float) -> Pair:
    """Veltkamp's split into two parts whose products are exact."""
    spread = x * (2.0 ** (x.format.fraction_bits // 2 + 1) + 1)
    high = spread - (spread - x)
    return high, x - high
