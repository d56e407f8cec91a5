"""Derivatives of elementwise functions. See `rules.Partial` for what the parameter names mean."""

from __future__ import annotations

import cmath
import math
from typing import Any

from ...._api.creation import zeros_like
from ...._api.elementwise import abs, conj, real, sign, sqrt
from ...._api.searching import where
from ...._api.transcendental import cos, cosh, exp, hypot, log, sin, sinh
from ...._array.array import Array
from ...._array.dispatch import cast
from ...._core.dtypes import COMPLEX_OF
from ...._core.ops import OPS
from ..cotangents import Masked, is_eager_on_host, only_where
from ..rules import RULES, Partial, Pointwise

_ERF_SCALE = 2 / math.sqrt(math.pi)


def _same(g: Array) -> Array:
    return g


def _nonzero(x: Array) -> Array:
    """`x` with 1 for 0: a divisor for numerators that vanish with it, so that the quotient is 0."""
    return where(x == 0.0, 1.0, x)


def _power_by_base(g: Array, x: Array, y: Any) -> Array:
    if type(y) is Array:
        return g * (y * where((x == 0.0) & (y == 0.0), 1.0, x) ** (y - 1.0))
    if y == 0:
        return zeros_like(g)
    if y == 1:
        return g
    slope: Array = y * (x if y == 2 else x ** (y - 1))
    return g * slope


def _power_by_exponent(g: Array, x: Any, out: Array) -> Array:
    if type(x) is Array:
        return g * (out * log(_nonzero(x)))
    if type(x) is complex:
        return g * (out * cmath.log(x or 1))
    return g * (out * (math.log(x or 1) if x >= 0 else math.nan))


def _chosen(g: Array, wins_or_ties: Array, ties: Array) -> Array:
    if not is_eager_on_host(g) or ties._data.any():
        g = where(ties, 0.5 * g, g)
    return only_where(wins_or_ties, g)


def _log_share(g: Array, own: Array, other: Any, out: Array) -> Array:
    # Where `own` swamps the sum it may be infinite, and the difference NaN.
    swamped = cast(own == other, g._dtype) * -math.log(2)
    return g * exp(where(own == out, swamped, own - out))


def _over_squared_radius(g: Array, numerator: Any, x: Any, y: Any) -> Array:
    radius = _nonzero(hypot(x, y))
    return g * (numerator / radius / radius)  # type: ignore[no-any-return]


def _complex_sign(g: Array, x: Array, out: Array) -> Masked:
    return Masked((g - out * real(conj(out) * g)) / abs(x), x != 0.0)


def _asinh(g: Array, x: Array) -> Array:
    return g / (hypot(x, 1.0) if x._dtype._kind == "f" else sqrt(1.0 + 1j * x) * sqrt(1.0 - 1j * x))


_TABLE = {
    "add": Pointwise(_same, _same),
    "subtract": Pointwise(_same, Partial(_same, then=lambda g: -g)),
    "multiply": Pointwise(lambda g, y: g * y, lambda g, x: g * x),
    "divide": Pointwise(lambda g, y: g / y, Partial(lambda g, out: g * out, then=lambda g, y: -g / y)),
    "remainder": Pointwise(_same, Partial(lambda g, x, y: g * (x // y), then=lambda g: -g)),
    "pow": Pointwise(_power_by_base, _power_by_exponent),
    "negative": Pointwise(lambda g: -g),
    "positive": Pointwise(_same),
    "square": Pointwise(lambda g, x: g * x * 2.0),
    "sqrt": Pointwise(lambda g, out: 0.5 * g / out),
    "norm_root": Pointwise(lambda g, out: only_where(out != 0.0, 0.5 * g / out)),
    "reciprocal": Pointwise(lambda g, out: -g * out * out),
    "abs": Pointwise(lambda g, x: g * sign(x), holomorphic=False),
    "sign": Pointwise(_complex_sign, holomorphic=False),
    "conj": Pointwise(lambda g: conj(g)),
    "imag": Pointwise(lambda g: cast(g, COMPLEX_OF[g._dtype]) * 1j),
    "maximum": Pointwise(lambda g, x, y: _chosen(g, x >= y, x == y), lambda g, x, y: _chosen(g, y >= x, x == y)),
    "minimum": Pointwise(lambda g, x, y: _chosen(g, x <= y, x == y), lambda g, x, y: _chosen(g, y <= x, x == y)),
    "copysign": Pointwise(lambda g, x, out: g * (sign(x) * sign(out)), None),
    "nextafter": Pointwise(_same, None),
    "where": Pointwise(None, lambda g, x: Masked(g, x), lambda g, x: Masked(g, ~x)),
    "exp": Pointwise(lambda g, out: g * out),
    "expm1": Pointwise(lambda g, x: g * exp(x)),
    "log": Pointwise(lambda g, x: g / x),
    "log1p": Pointwise(lambda g, x: g / (1.0 + x)),
    "log2": Pointwise(lambda g, x: g * math.log2(math.e) / x),
    "log10": Pointwise(lambda g, x: g * math.log10(math.e) / x),
    "logaddexp": Pointwise(
        lambda g, x, y, out: _log_share(g, x, y, out), lambda g, x, y, out: _log_share(g, y, x, out)
    ),
    "hypot": Pointwise(lambda g, x, out: g * (x / _nonzero(out)), lambda g, y, out: g * (y / _nonzero(out))),
    "sin": Pointwise(lambda g, x: g * cos(x)),
    "cos": Pointwise(lambda g, x: -g * sin(x)),
    "tan": Pointwise(lambda g, out: g * (1.0 + out * out)),
    "asin": Pointwise(lambda g, x: g / sqrt((1.0 - x) * (1.0 + x))),
    "acos": Pointwise(lambda g, x: -g / sqrt((1.0 - x) * (1.0 + x))),
    "atan": Pointwise(lambda g, x: g / (1.0 + x * x)),
    "atan2": Pointwise(
        lambda g, x, y: _over_squared_radius(g, y, x, y), lambda g, x, y: _over_squared_radius(g, -x, x, y)
    ),
    "sinh": Pointwise(lambda g, x: g * cosh(x)),
    "cosh": Pointwise(lambda g, x: g * sinh(x)),
    "tanh": Pointwise(lambda g, out: g * (1.0 - out * out)),
    "asinh": Pointwise(_asinh),
    "acosh": Pointwise(lambda g, x: g / (sqrt(x - 1.0) * sqrt(x + 1.0))),
    "atanh": Pointwise(lambda g, x: g / ((1.0 - x) * (1.0 + x))),
    "erf": Pointwise(lambda g, x: g * (_ERF_SCALE * exp(-x * x))),
    "erfc": Pointwise(lambda g, x: g * (-_ERF_SCALE * exp(-x * x))),
    # The backward pass casts and sums every cotangent to fit its operand, which is all that these need.
    "astype": Pointwise(_same),
    "real": Pointwise(_same),
    "broadcast_to": Pointwise(_same),
}
RULES.update({OPS[name]: rule for name, rule in _TABLE.items()})

_WITHOUT_GRADIENT = """
    ceil floor trunc round floor_divide
    equal not_equal less less_equal greater greater_equal isfinite isinf isnan signbit
    logical_and logical_or logical_xor logical_not
    bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_left_shift bitwise_right_shift
    all any argmax argmin argsort isin unique nonzero searchsorted repeat_each iota linspace check stop_gradient
"""
RULES.update(dict.fromkeys(OPS[name] for name in _WITHOUT_GRADIENT.split()))
