"""Derivatives of elementwise functions."""

from __future__ import annotations

import math
from typing import Any

from ...._api.creation import zeros_like
from ...._api.data_types import finfo
from ...._api.elementwise import abs, conj, real, sign, sqrt, square
from ...._api.logic import isfinite, isinf
from ...._api.searching import where
from ...._api.transcendental import cos, cosh, exp, hypot, log, sin, sinh
from ...._array.array import Array
from ...._array.dispatch import cast, scalar_array
from ...._core import primitives as p
from ...._core.dtypes import COMPLEX_OF
from ..cotangents import Masked
from ..operations import may_be_differentiated, may_occur, only_where
from ..rules import OUT, RULES, Partial, Pointwise, X, Y

_ERF_SCALE = 2 / math.sqrt(math.pi)
_SAME, _NEGATED = Partial(lambda g: g), Partial(lambda g: -g)
_SQUARE = Pointwise(Partial(lambda g, x: g * x * 2.0, X))


def _as_array(operand: Any, like: Array) -> Array:
    return operand if type(operand) is Array else scalar_array(operand, like._dtype, like._device)


def _as_divisor(x: Array) -> Array:
    """`x` with infinity for 0, so that a quotient and all its derivatives are 0 there."""
    return where(x == 0.0, math.inf, x)


def _power_by_base(g: Array, x: Array, y: Any) -> Array:
    if type(y) is Array:
        is_flat = (y == 0.0) & ~(abs(x) >= finfo(x._dtype).smallest_normal)  # where 1 / x would spoil the factor 0
        return g * (y * where(is_flat, 1.0, x) ** (y - 1.0))
    if y == 0:
        return zeros_like(g)
    if y == 1:
        return g
    slope: Array = y * (x if y == 2 else x ** (y - 1))
    return g * slope


def _power_by_exponent(g: Array, x: Any, out: Array) -> Array:
    if type(x) is float and 0 < x < math.inf:
        return g * (out * math.log(x))
    x = _as_array(x, out)
    is_flat = ((x == 0.0) & isfinite(out)) | ((x == math.inf) & (out == 0.0))
    return g * (out * log(where(is_flat, 1.0, x)))


def _larger(g: Array, a: Any, b: Any) -> Array:
    """`g` where `a` is the larger, half of it at a tie, and NaN where a result that is used is NaN."""
    loses = a < b
    if may_occur(undecided := (a > b) == loses):
        half = scalar_array(0.5, g._dtype, g._device)
        g = g * where(undecided, where((a == b) | (g == 0.0), half, math.nan), 1.0)
    return only_where(~loses, g)


def _log_share(g: Array, own: Array, other: Any) -> Array:
    """`g` times the logistic function of the difference. The rounded result is too coarse to give that."""
    lead = own - other
    if may_occur(both_infinite := isinf(own) & (own == other)):
        lead = where(both_infinite, 0.0, lead)
    is_behind = lead < 0.0
    ratio = exp(where(is_behind, lead, -lead))
    return g * (where(is_behind, ratio, 1.0) / (1.0 + ratio))


def _hypot(g: Array, own: Array, out: Array) -> Array:
    return g * (own / _as_divisor(out))


def _atan2(g: Array, own: Array, other: Any) -> Array:
    radius = _as_divisor(hypot(own, other))
    return g * (other / radius / radius)  # type: ignore[no-any-return]


def _one_minus_square(x: Array) -> Array:
    product = (1.0 - x) * (1.0 + x)
    return where(abs(x) < 0.5, 1.0 - x * x, product) if may_be_differentiated(x) else product  # its slope cancels at 0


def _tanh(g: Array, x: Array) -> Array:
    # In the tails `1 - out * out` has no correct digit.
    if x._dtype._kind == "c" or may_be_differentiated(x):
        limit = 0.75 * math.log(finfo(x._dtype).max)  # the slope has underflowed, and cosh is still finite
        x = where(abs(real(x)) > limit, limit, x)
    elif x.size > 1000:  # NumPy's `exp` is vectorised, and its `cosh` is not.
        growth = exp(x)
        return g * square(2.0 / (growth + 1.0 / growth))
    secant = 1.0 / cosh(x)
    return g * (secant * secant)


def _tan(g: Array, x: Array, out: Array) -> Array:
    return g * (1.0 + out * out) if x._dtype._kind == "f" else _tanh(g, 1j * x)


def _complex_sign(g: Array, x: Array, out: Array) -> Masked:
    return Masked((g - out * real(conj(out) * g)) / abs(x), x != 0.0)


def _asinh(g: Array, x: Array) -> Array:
    return g / (hypot(x, 1.0) if x._dtype._kind == "f" else sqrt(1.0 + 1j * x) * sqrt(1.0 - 1j * x))


RULES |= {
    p.ADD: Pointwise(_SAME, _SAME),
    p.SUBTRACT: Pointwise(_SAME, Partial(lambda g: g, then=_NEGATED)),
    p.MULTIPLY: Pointwise(Partial(lambda g, y: g * y, Y), Partial(lambda g, x: g * x, X), repeated=_SQUARE),
    p.DIVIDE: Pointwise(
        Partial(lambda g, y: g / y, Y), Partial(lambda g, out: g * out, OUT, then=Partial(lambda g, y: -g / y, Y))
    ),
    p.REMAINDER: Pointwise(_SAME, Partial(lambda g, x, y: g * (x // y), X, Y, then=_NEGATED)),
    p.POW: Pointwise(Partial(_power_by_base, X, Y), Partial(_power_by_exponent, X, OUT)),
    p.NEGATIVE: Pointwise(_NEGATED),
    p.SQUARE: _SQUARE,
    p.SQRT: Pointwise(Partial(lambda g, out: 0.5 * g / out, OUT)),
    p.NORM_ROOT: Pointwise(Partial(lambda g, out: only_where(out != 0.0, 0.5 * g / out), OUT)),
    p.RECIPROCAL: Pointwise(Partial(lambda g, out: -g * out * out, OUT)),
    p.ABS: Pointwise(Partial(lambda g, x: g * sign(x), X), holomorphic=False),
    p.SIGN: Pointwise(Partial(_complex_sign, X, OUT), holomorphic=False, kinds="c"),
    p.CONJ: Pointwise(Partial(conj)),
    p.IMAG_PART: Pointwise(Partial(lambda g: cast(g, COMPLEX_OF[g._dtype]) * 1j)),
    p.MAXIMUM: Pointwise(Partial(_larger, X, Y), Partial(_larger, Y, X)),
    p.MINIMUM: Pointwise(Partial(_larger, Y, X), Partial(_larger, X, Y)),
    p.COPYSIGN: Pointwise(Partial(lambda g, x, out: g * (sign(x) * sign(out)), X, OUT), None),
    p.NEXTAFTER: Pointwise(_SAME, None),
    p.WHERE: Pointwise(None, Partial(Masked, X), Partial(lambda g, condition: Masked(g, ~condition), X)),
    p.EXP: Pointwise(Partial(lambda g, out: g * out, OUT)),
    p.EXPM1: Pointwise(Partial(lambda g, x: g * exp(x), X)),
    p.LOG: Pointwise(Partial(lambda g, x: g / x, X)),
    p.LOG1P: Pointwise(Partial(lambda g, x: g / (1.0 + x), X)),
    p.LOG2: Pointwise(Partial(lambda g, x: g * math.log2(math.e) / x, X)),
    p.LOG10: Pointwise(Partial(lambda g, x: g * math.log10(math.e) / x, X)),
    p.LOGADDEXP: Pointwise(Partial(_log_share, X, Y), Partial(_log_share, Y, X)),
    p.HYPOT: Pointwise(Partial(_hypot, X, OUT), Partial(_hypot, Y, OUT)),
    p.SIN: Pointwise(Partial(lambda g, x: g * cos(x), X)),
    p.COS: Pointwise(Partial(lambda g, x: -g * sin(x), X)),
    p.TAN: Pointwise(Partial(_tan, X, OUT)),
    p.ASIN: Pointwise(Partial(lambda g, x: g / sqrt(_one_minus_square(x)), X)),
    p.ACOS: Pointwise(Partial(lambda g, x: -g / sqrt(_one_minus_square(x)), X)),
    p.ATAN: Pointwise(Partial(lambda g, x: g / (1.0 + x * x), X)),
    p.ATAN2: Pointwise(Partial(_atan2, X, Y), Partial(_atan2, Y, X, then=_NEGATED)),
    p.SINH: Pointwise(Partial(lambda g, x: g * cosh(x), X)),
    p.COSH: Pointwise(Partial(lambda g, x: g * sinh(x), X)),
    p.TANH: Pointwise(Partial(_tanh, X)),
    p.ASINH: Pointwise(Partial(_asinh, X)),
    p.ACOSH: Pointwise(Partial(lambda g, x: g / (sqrt(x - 1.0) * sqrt(x + 1.0)), X)),
    p.ATANH: Pointwise(Partial(lambda g, x: g / _one_minus_square(x), X)),
    p.ERF: Pointwise(Partial(lambda g, x: g * (_ERF_SCALE * exp(-x * x)), X)),
    p.ERFC: Pointwise(Partial(lambda g, x: g * (-_ERF_SCALE * exp(-x * x)), X)),
    # The backward pass casts and sums every cotangent to fit its operand, which is all that these need.
    **dict.fromkeys((p.POSITIVE, p.ASTYPE, p.REAL_PART, p.BROADCAST_TO), Pointwise(_SAME)),
    **dict.fromkeys((p.CEIL, p.FLOOR, p.TRUNC, p.ROUND, p.FLOOR_DIVIDE, p.STOP_GRADIENT), Pointwise()),
}
