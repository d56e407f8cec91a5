"""pow and hypot."""

from __future__ import annotations

import math
from fractions import Fraction

from .arithmetic import (
    Pair,
    add_to_constant,
    clamp,
    exact_product,
    exact_residual,
    flip_sign,
    nearest_multiple,
    ordered_sum,
    pair_product,
    polynomial,
    round_to_even,
    sign_of,
)
from .coefficients import EXPM1, LONG_LOG, POW_EXP, POW_LOG
from .exponential import LOG_2, LOG_2_PARTS, clamp_exponent, scale
from .ir import Float, mul_add, override, patch, rarely, select, sqrt
from .logarithm import log1p_reduced, not_positive_normal, split, split_normal


def _pow_float32(base: Float, y: Float) -> Float:
    """exp(y log(base)) in float64, whose spare bits absorb the error that y magnifies."""
    e, m = split_normal(base.resized(64))
    log = mul_add(e, LOG_2, log1p_reduced(m - 1.0, POW_LOG[32]))
    product = clamp(y.resized(64) * log, -200.0, 200.0)
    n, exponent = nearest_multiple(product, 1 / LOG_2, product.format.bias)
    result = polynomial(mul_add(n, -LOG_2, product), (1.0, *POW_EXP[32])) * (exponent << 52).as_float()
    return result.resized(32)


def _long_log(x: Float) -> Pair:
    """log(x) to about 64 bits, as e log(2) + 2 atanh(s)."""
    e, m = split(x)
    f = m - 1.0
    denominator, denominator_low = ordered_sum(f.like(2.0), f)
    inverse = 1.0 / denominator
    s = f * inverse
    s_low = mul_add(-s, denominator_low, exact_residual(f, s, denominator)) * inverse
    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(z, s)
    series = polynomial(z, LONG_LOG[64])
    factor = add_to_constant(Fraction(2, 3), (z * series, z_low * series))
    odd, odd_low = pair_product((cube, mul_add(z_low, s, cube_low)), factor)
    # s_low enters through the derivative, 2 / (1 - z).
    low = mul_add(s_low, polynomial(z, (2.0, 2.0, 2.0)), odd_low)
    log_2_high, log_2_low = LOG_2_PARTS[64]
    head, first_error = ordered_sum(e * log_2_high, s + s)
    head, second_error = ordered_sum(head, odd)
    return head, mul_add(e, log_2_low, low + first_error + second_error)


def _pow_float64(base: Float, y: Float) -> Float:
    log, log_low = ordered_sum(*_long_log(base))
    product, error = exact_product(y, log)
    x = clamp_exponent(product)
    tail = select(x.equals(product), mul_add(y, log_low, error), 0.0)
    n, exponent = nearest_multiple(x, 1 / LOG_2, 2 * x.format.bias)
    log_2_high, log_2_low = LOG_2_PARTS[64]
    r, r_low = ordered_sum(mul_add(n, -log_2_high, x), mul_add(n, -log_2_low, tail))
    # In effect one rounding, so that results such as 10^15, which a float can hold, come out exact.
    head, head_low = ordered_sum(x.like(1.0), r)
    rest = mul_add(r * r, polynomial(r, EXPM1[64]), mul_add(r_low, head, head_low))
    return scale(head + rest, exponent << 52, x)


def pow(x: Float, y: Float) -> Float:
    base = abs(x)
    # From 2^70 up every exponent gives 0, 1 or infinity, as an infinite one does.
    result = (_pow_float32 if x.bits == 32 else _pow_float64)(base, clamp(y, -(2.0**70), 2.0**70))

    def with_special_cases() -> list[Float]:
        at_limit = base.equals(0.0) | base.equals(math.inf)
        value = override(result, at_limit, select((base > 1.0) ^ (y < 0.0), x.like(math.inf), 0.0))
        half = 0.5 * y
        integer = round_to_even(y).equals(y)
        value = select(integer & ~round_to_even(half).equals(half), flip_sign(value, sign_of(x)), value)
        value = override(value, x.is_nan() | y.is_nan() | ((x < 0.0) & ~at_limit & ~integer), math.nan)
        return [override(value, y.equals(0.0) | x.equals(1.0), 1.0)]

    return rarely(not_positive_normal(x) | y.is_nan(), [result], with_special_cases)[0]


def hypot(x: Float, y: Float) -> Float:
    squares = mul_add(x, x, y * y)
    # Above this, a square that underflowed was too small to matter.
    too_small = squares < x.format.smallest_normal * 4 * x.format.integer_threshold

    def rescaled() -> Float:
        step = 2.0 ** (3 * x.format.bias // 4)
        factor = select(too_small, x.like(step), 1 / step)
        a, b = x * factor, y * factor
        length = sqrt(mul_add(a, a, b * b)) * select(too_small, x.like(1 / step), step)
        return override(length, abs(x).equals(math.inf) | abs(y).equals(math.inf), math.inf)

    return patch(sqrt(squares), too_small | ~(squares < math.inf), rescaled)
