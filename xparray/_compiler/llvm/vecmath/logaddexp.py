"""logaddexp = larger + log1p(exp(smaller - larger)), with more precision the more that sum cancels.

The result crosses zero where exp(x) + exp(y) = 1. Near there it is log1p(expm1(larger) + exp(smaller)), and the
inner sum is formed in twice the precision or, closer still, in wide fixed point.
"""

from __future__ import annotations

import math
from fractions import Fraction

from .arithmetic import (
    Pair,
    add_to_constant,
    decompose,
    exact_product,
    exact_sum,
    nearest_multiple,
    ordered_sum,
    pair_product,
    polynomial,
)
from .coefficients import LN2
from .exponential import LOG_2, LOG_2_PARTS, clamp_exponent, expm1_reduced, reduce, scale
from .ir import Float, Int, Mask, call_cold, do_while, load_word, mul_add, override, patch, patch_each_lane, select
from .logarithm import log1p, log1p_finite

# Below this ratio of the result to `larger`, twice the precision is not enough.
_DEEP_CANCELLATION = {32: 2.0**-25, 64: 2.0**-10}
# Sums of pairs are scaled up by 2^_HEADROOM, which keeps their low parts from underflowing.
_HEADROOM = 200
_TAYLOR_TERMS, _TERMS_IN_PAIRS = 16, 5

_WIDTH, _POINT = 192, 188
_FIXED_TERMS = 40
_INVERSE_FACTORIAL_WORDS = [
    (2**_POINT // math.factorial(k + 1) >> shift) % 2**64 for k in range(_FIXED_TERMS) for shift in (0, 64, 128)
]


def _increment(larger: Float, smaller: Float) -> Float:
    """log1p(exp(smaller - larger)); the rounding error of the difference would be magnified, so it is carried."""
    difference, error = exact_sum(smaller, -larger)
    x = clamp_exponent(difference)
    power, r = reduce(x, x.format.bias, select(x.equals(difference), error, 0.0))
    return log1p_finite(scale(1.0 + expm1_reduced(r), power, x))


def _exp_in_pairs(x: Float) -> tuple[Float, Pair]:
    """2^(n + _HEADROOM) and expm1(r) to about 68 bits."""
    n, exponent = nearest_multiple(x, 1 / LOG_2, x.format.bias + _HEADROOM)
    high, low = LOG_2_PARTS[64]
    r = exact_sum(mul_add(n, -high, x), n * -low)
    series = polynomial(r[0], [1 / math.factorial(k) for k in range(_TERMS_IN_PAIRS + 1, _TAYLOR_TERMS + 1)])
    total = exact_product(series, r[0])
    for k in range(_TERMS_IN_PAIRS, 0, -1):
        total = pair_product(add_to_constant(Fraction(1, math.factorial(k)), total), r)
    return (exponent << 52).as_float(), total


def _excess_in_pairs(larger: Float, smaller: Float) -> Float:
    """expm1(larger) + exp(smaller)."""
    (scale_a, (a, a_low)), (scale_b, (b, b_low)) = _exp_in_pairs(larger), _exp_in_pairs(smaller)
    first, first_low = ordered_sum(scale_a - 2.0**_HEADROOM, scale_a * a)
    second, second_low = ordered_sum(scale_b, scale_b * b)
    total, error = exact_sum(first, second)
    low = mul_add(scale_a, a_low, first_low) + mul_add(scale_b, b_low, second_low)
    return (total + (error + low)) * 2.0**-_HEADROOM


def _fixed_product(a: Int, b: Int) -> Int:
    return ((a.resized(2 * _WIDTH) * b.resized(2 * _WIDTH)) >> _POINT).resized(_WIDTH)


def _to_fixed(significand: Int, shift: Int) -> Int:
    """significand 2^shift modulo 2^_WIDTH, for shift < _WIDTH, rounded down."""
    wide = significand.resized(2 * _WIDTH) << 64
    amount = select(shift > -64, shift + 64, 0).resized(2 * _WIDTH)
    return ((wide << amount) >> 128).resized(_WIDTH)


def _fixed_decay(t: Int) -> Int:
    """(1 - exp(-t)) / t for 0 <= t < 0.75; every partial sum of Horner's scheme is positive."""

    def step(total: Int, index: Int) -> tuple[list[Int], Mask]:
        words = [load_word("xp_inverse_factorials", _INVERSE_FACTORIAL_WORDS, index + i) for i in range(3)]
        low, middle, high = (word.resized(_WIDTH) for word in words)
        return [(low | (middle << 64) | (high << 128)) - _fixed_product(total, t), index - 3], index > 0

    return do_while([t.like(0), t.resized(64).like(3 * (_FIXED_TERMS - 1))], step)[0]


def _near_zero(larger: Float, smaller: Float) -> Float:
    """logaddexp where it cancels deeply: both terms of the excess are then about 2^-n, the unit used here."""
    a, b = -larger.resized(64), -smaller.resized(64)
    (a_significand, a_exponent), (b_significand, b_exponent) = decompose(a), decompose(b)
    n = (b * (1 / LOG_2) - 2.0**-20).cast("fptosi", Int, 64)
    t = _to_fixed(b_significand, b_exponent + (_POINT - 1075)) - n.resized(_WIDTH) * int(LN2 * 2**_POINT)
    rising = (1 << _POINT) - _fixed_product(t, _fixed_decay(t))
    a_shift = a_exponent + (_POINT - 1075)
    falling = _fixed_product(_to_fixed(a_significand, a_shift + n), _fixed_decay(_to_fixed(a_significand, a_shift)))
    negative = rising < falling
    magnitude = select(negative, falling - rising, rising - falling)
    excess = a.like(0.0)
    for shift in range(0, _WIDTH, 48):
        digit = ((magnitude >> shift).resized(64) & (2**48 - 1)).cast("sitofp", Float, 64)
        excess = mul_add(digit, 2.0 ** (shift - _POINT - _HEADROOM), excess)
    excess *= ((1023 + _HEADROOM - n) << 52).as_float()
    return log1p(select(negative, -excess, excess)).resized(larger.bits)


def _cancelling(larger: Float, smaller: Float) -> Float:
    if larger.bits == 64:
        return log1p(_excess_in_pairs(larger, smaller))
    wide = larger.resized(64)
    return (wide + _increment(wide, smaller.resized(64))).resized(32)


def logaddexp(x: Float, y: Float) -> Float:
    ordered = x > y
    larger, smaller = select(ordered, x, y), select(ordered, y, x)
    increment = _increment(larger, smaller)
    result = override(larger + increment, (smaller - larger).is_nan(), x + y)  # equal infinities, or NaN
    cancels = abs(result) < increment

    def refine() -> Float:
        refined = call_cold(_cancelling, larger, smaller)
        deep = cancels & (abs(refined) < larger * -_DEEP_CANCELLATION[x.bits])
        return patch_each_lane(refined, deep, _near_zero, larger, smaller)

    return patch(result, cancels, refine)
