"""sin, cos, tan and their inverses."""

from __future__ import annotations

import math

from .arithmetic import at_most, decompose, flip_sign, nearest_multiple, polynomial, sign_of, split_constant
from .coefficients import ASIN, ATAN, COT, PI, SIN, TURNS_PER_RADIAN
from .ir import Float, Int, Mask, copysign, load_word, mul_add, override, patch, patch_each_lane, select, sqrt

# Keyed by (width, fma): the largest argument reduced inline, and pi in parts. Without a fused multiply-add the
# leading parts are short, so that their products are exact, and float32 is reduced in float64.
_INLINE_REDUCTION = {
    (32, True): (2.0**17, split_constant(PI, 24, 24, 24)),
    (64, True): (2.0**36, split_constant(PI, 53, 53, 53)),
    (32, False): (2.0**17, split_constant(PI, 35, 53)),
    (64, False): (2.0**22, split_constant(PI, 31, 31, 31, 53)),
}
_PI_FIXED_POINT = int(PI * 2**62)
_QUARTER_TURN = 1 << 126


def _is_large(magnitude: Float) -> Mask:
    return magnitude > _INLINE_REDUCTION[magnitude.bits, magnitude.asm.has_fma][0]


def _subtract_multiple(x: Float, n: Float, fraction_of_pi: float = 1.0) -> Float:
    """x - n fraction_of_pi pi, to full relative accuracy (Cody and Waite)."""
    bits = x.bits if x.asm.has_fma else 64
    r, n = x.resized(bits), n.resized(bits)
    for part in _INLINE_REDUCTION[x.bits, x.asm.has_fma][1]:
        r = mul_add(n, -part * fraction_of_pi, r)
    return r.resized(x.bits)


def _turns(magnitude: Float) -> Int:
    """The fractional part of magnitude / (2 pi) in 128-bit fixed point (Payne and Hanek), for magnitude >= 2^-12."""
    significand, exponent = decompose(magnitude.resized(64))
    # Earlier bits of 1 / (2 pi) contribute whole turns only.
    first_bit = exponent - (1075 - 64)
    words = [load_word("xp_turns_per_radian", TURNS_PER_RADIAN, (first_bit >> 6) + i) for i in range(4)]
    high, middle, low = (words[i].intrinsic("fshl", words[i + 1], first_bit).resized(128) for i in range(3))
    factor = significand.resized(128)
    return factor * ((high << 64) | middle) + ((factor * low) >> 64)


def _negate_in_second_half(x: Float, fraction: Int) -> Float:
    """-x if a 128-bit fraction is a half or more. A scalar select would be an unpredictable branch."""
    return flip_sign(x, (fraction >> 127).resized(x.bits) << (x.bits - 1))


def _radians(half_turns: Int, x: Float) -> Float:
    """pi times a signed 128-bit fraction, in the format of x; NaN where x is infinite."""
    magnitude = half_turns ^ half_turns.binary("ashr", 127)
    high, low = (magnitude >> 64).resized(64), magnitude.resized(64)
    zeros = high.leading_zeros()  # under 64: no float is within 2^-63 half turns of a multiple of pi / 2
    product = high.intrinsic("fshl", low, zeros).resized(128) * _PI_FIXED_POINT
    angle = (product >> 65).resized(64).cast("sitofp", Float, 64) * (((1023 - 61) - zeros) << 52).as_float()
    return _negate_in_second_half(angle.resized(x.bits), half_turns) + (x - x)


def _angle_with_same_sine(turns: Int, x: Float) -> Float:
    return _negate_in_second_half(_radians(turns << 1, x), turns + _QUARTER_TURN)


def _reduce_large_sin(magnitude: Float) -> Float:
    return _angle_with_same_sine(_turns(magnitude), magnitude)


def _reduce_large_cos(magnitude: Float) -> Float:
    return _angle_with_same_sine(_turns(magnitude) + _QUARTER_TURN, magnitude)


def _sin_series(a: Float, square: Float) -> Float:
    return mul_add(a * square, polynomial(square, SIN[a.bits], serial=2), a)


def _sin_reduced(r: Float) -> Float:
    """|sin(r)| for |r| <= pi / 2, never above 1."""
    return at_most(_sin_series(abs(r), r * r), 1.0)


def sin(x: Float) -> Float:
    if x.register.lanes > 1:
        return _sin_anywhere(x)
    # In a loop of scalars the next step waits for this one, and a small angle gets the same bits in half the time.
    return patch(_sin_series(x, x * x), ~(abs(x) < 1.5) | x.equals(0.0), lambda: _sin_anywhere(x))


def _sin_anywhere(x: Float) -> Float:
    a = abs(x)
    n, parity = nearest_multiple(a, 1 / math.pi)
    r = flip_sign(_subtract_multiple(a, n), parity << (x.bits - 1))
    r = patch_each_lane(r, _is_large(a), _reduce_large_sin, a)
    return flip_sign(_sin_reduced(r), sign_of(flip_sign(r, x.as_int())))


def cos(x: Float) -> Float:
    a = abs(x)
    n, parity = nearest_multiple(a + math.pi / 2, 1 / math.pi)
    r = flip_sign(_subtract_multiple(a, n - 0.5), parity << (x.bits - 1))
    r = patch_each_lane(r, _is_large(a), _reduce_large_cos, a)
    return flip_sign(_sin_reduced(r), sign_of(r))


def _tan_reduced(r: Float, odd_quadrant: Mask) -> Float:
    """tan(r), or -cot(r) in odd quadrants, for |r| <= pi / 4."""
    r_cot_r = polynomial(r * r, (1.0, *COT[r.bits]), serial=2)
    return select(odd_quadrant, -r_cot_r, r) / select(odd_quadrant, r, r_cot_r)


def _tan_large(magnitude: Float) -> Float:
    half_turns = _turns(magnitude) << 1
    return _tan_reduced(0.5 * _radians(half_turns << 1, magnitude), half_turns + _QUARTER_TURN < 0)


def tan(x: Float) -> Float:
    a = abs(x)
    n, parity = nearest_multiple(a, 2 / math.pi)
    result = _tan_reduced(_subtract_multiple(a, n, 0.5), parity << (x.bits - 1) < 0)
    return flip_sign(patch_each_lane(result, _is_large(a), _tan_large, a), sign_of(x))


def _asin_reduced(a: Float) -> Float:
    """asin(a) for a <= 1/2, and asin(sqrt((1 - a) / 2)) = acos(a) / 2 above."""
    folded = mul_add(a, -0.5, 0.5)
    z, s = at_most(folded, a * a), at_most(sqrt(folded), a)
    return mul_add(s * z, polynomial(z, ASIN[a.bits]), s)


def asin(x: Float) -> Float:
    a = abs(x)
    angle = _asin_reduced(a)
    return flip_sign(select(a > 0.5, mul_add(angle, -2.0, math.pi / 2), angle), sign_of(x))


def acos(x: Float) -> Float:
    a = abs(x)
    angle = flip_sign(_asin_reduced(a), sign_of(x))
    return select(a > 0.5, mul_add(angle, 2.0, select(x < 0.0, x.like(math.pi), 0.0)), math.pi / 2 - angle)


def _atan_reduced(t: Float, inverted: Mask) -> Float:
    """atan(t), or atan(1 / t) where `inverted`, for 0 <= t <= 1."""
    z = t * t
    angle = mul_add(t * z, polynomial(z, ATAN[t.bits], serial=3), t)
    return select(inverted, math.pi / 2 - angle, angle)


def atan(x: Float) -> Float:
    a = abs(x)
    return flip_sign(_atan_reduced(at_most(1.0 / a, a), a > 1.0), sign_of(x))


def atan2(y: Float, x: Float) -> Float:
    rise, run = abs(y), abs(x)
    steep = rise > run
    t = select(steep, run, rise) / select(steep, rise, run)
    t = override(t, rise.equals(run), select(run > 0.0, x.like(1.0), 0.0))  # inf / inf and 0 / 0
    angle = _atan_reduced(t, steep)
    return copysign(select(x.sign_bit(), math.pi - angle, angle), y)
