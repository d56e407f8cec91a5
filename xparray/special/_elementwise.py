"""The logistic and entropy functions.

Each formula replaces awkward elements before it computes, rather than results afterwards. That keeps NumPy from
warning. Those that have poles or a restricted domain state their derivatives, which the replacements would lose.
"""

import math
from typing import Any

import xparray as xp
from xparray._portable.checks import is_complex
from xparray._portable.slopes import with_slopes

from ._calling import floating, formula, fused_when_large, stored


def _decay(x: xp.Array) -> xp.Array:
    """``exp(-|x|)``, whose derivatives at 0 are those of the side ``x >= 0``."""
    return xp.exp(xp.where(x < 0.0, x, -x))


@fused_when_large
def _expit(x: xp.Array) -> xp.Array:
    decay = _decay(x)
    return xp.where(x < 0.0, decay, 1.0) / (1.0 + decay)


def expit(x: Any, /, out: xp.Array | None = None) -> xp.Array:
    """The logistic sigmoid, ``1 / (1 + exp(-x))``.

    Examples
    --------
    >>> xp.special.expit(xp.asarray([-1000, 0, 1000]))
    Array([0. , 0.5, 1. ], dtype=float64)
    """
    return stored("expit", _expit(*floating("expit", x)), out)


@fused_when_large
def _log_expit(x: xp.Array) -> xp.Array:
    return xp.where(x < 0.0, x, -0.0) - xp.log1p(_decay(x))


def log_expit(x: Any, /, out: xp.Array | None = None) -> xp.Array:
    """``log(expit(x))``, accurate at both ends."""
    return stored("log_expit", _log_expit(*floating("log_expit", x)), out)


@fused_when_large
def _logit(x: xp.Array) -> xp.Array:
    outside = (x <= 0.0) | (x >= 1.0)
    p = xp.where(outside, 0.5, x)
    low = p < 0.25
    # From 1/4 up, 2p - 1 is exact, and keeps the digits that the odds lose near 1.
    quotient = xp.where(low, p, 2.0 * p - 1.0) / (1.0 - p)
    inside = xp.where(low, xp.log(xp.where(low, quotient, 1.0)), xp.log1p(quotient))
    return xp.where(x == 0.0, -math.inf, xp.where(x == 1.0, math.inf, xp.where(outside, math.nan, inside)))


_sloped_logit = with_slopes(_logit, lambda x: 1.0 / (xp.where((x < 0.0) | (x > 1.0), math.nan, x + 0.0) * (1.0 - x)))


def logit(x: Any, /, out: xp.Array | None = None) -> xp.Array:
    """The log-odds ``log(x / (1 - x))``, the inverse of `expit`. It is NaN outside 0 to 1."""
    return stored("logit", _sloped_logit(*floating("logit", x)), out)


@fused_when_large
def _xlogy(x: xp.Array, y: xp.Array) -> xp.Array:
    undefined = y <= 0.0
    log = xp.where(y == 0.0, -math.inf, xp.where(undefined, math.nan, xp.log(xp.where(undefined, 1.0, y))))
    log = xp.where((x == 0.0) & (undefined | (y == math.inf)), 0.0, log)
    # Adding zero turns the -0.0 of 0 * log(0.5) into 0.0.
    return x * xp.where(xp.isinf(x) & (y == 1.0), math.nan, log) + 0.0


def _quotient(x: xp.Array, y: xp.Array) -> xp.Array:
    """``x / y``, but 0 where both are 0: the functions are constant along ``x == 0``."""
    return xp.where((x == 0.0) & (y == 0.0), 0.0, x / (y + 0.0))


_sloped_xlogy = with_slopes(_xlogy, lambda x, y: xp.log(y), _quotient)


def _complex_xlogy(x: xp.Array, y: xp.Array) -> xp.Array:
    extreme = (y == 0.0) | xp.isinf(y)
    product = x * xp.log(xp.where(extreme, 1.0, y))
    limit = xp.where(y == 0.0, complex(-math.inf, math.nan), xp.full_like(y, complex(math.inf, math.nan)))
    return xp.where(extreme & (x != 0.0), limit, product)


def xlogy(x: Any, y: Any, /, out: xp.Array | None = None) -> xp.Array:
    """``x * log(y)``, but 0 where `x` is 0 and `y` is not NaN. Either may be complex.

    Examples
    --------
    >>> xp.special.xlogy(xp.asarray([0, 1]), 0)
    Array([  0., -inf], dtype=float64)
    """
    x, y = floating("xlogy", x, y, real=False)
    return stored("xlogy", (_complex_xlogy if is_complex(x) else _sloped_xlogy)(x, y), out)


def _xlog1py(x: xp.Array, y: xp.Array) -> xp.Array:
    return xp.where((x == 0.0) & ~xp.isnan(y), 0.0, x * xp.log1p(y))


_sloped_xlog1py = with_slopes(_xlog1py, lambda x, y: xp.log1p(y), lambda x, y: _quotient(x, 1.0 + y))


def _complex_xlog1py(x: xp.Array, y: xp.Array) -> xp.Array:
    return xp.where((x == 0.0) & ((y == -1.0) | xp.isinf(y)), 0.0, x * xp.log1p(y))


_xlog1py_of = formula(lambda x, y: (_complex_xlog1py if is_complex(x) else _sloped_xlog1py)(x, y))


def xlog1py(x: Any, y: Any, /, out: xp.Array | None = None) -> xp.Array:
    """``x * log1p(y)``, but 0 where `x` is 0 and `y` is not NaN. Either may be complex."""
    return stored("xlog1py", _xlog1py_of(*floating("xlog1py", x, y, real=False)), out)


@fused_when_large
def _entr(x: xp.Array) -> xp.Array:
    positive = xp.where(x <= 0.0, 1.0, x)
    return xp.where(x < 0.0, -math.inf, 0.0 - positive * xp.log(positive))


_sloped_entr = with_slopes(_entr, lambda x: -1.0 - xp.log(x + 0.0))


def entr(x: Any, /, out: xp.Array | None = None) -> xp.Array:
    """The entropy term ``-x * log(x)``: 0 at 0, and ``-inf`` for negative `x`."""
    return stored("entr", _sloped_entr(*floating("entr", x)), out)


@fused_when_large
def _rel_entr(x: xp.Array, y: xp.Array) -> xp.Array:
    undefined = xp.isnan(x) | xp.isnan(y) | ((x == math.inf) & (y == math.inf))
    outside = (x <= 0.0) | (y <= 0.0) | undefined
    p, q = xp.where(outside, 1.0, x), xp.where(outside, 1.0, y)
    rising = p >= q
    high, low = xp.where(rising, p, q), xp.where(rising, q, p)
    # The ratio of their fourth roots cannot overflow.
    far = high * xp.finfo(x.dtype).max ** -0.5 > low
    high, low = (xp.where(far, xp.sqrt(xp.sqrt(each)), each) for each in (high, low))
    log_ratio = xp.log1p((high - low) / low)
    inside = xp.where(rising, p, -p) * xp.where(far, 4.0 * log_ratio, log_ratio)
    return xp.where(undefined, math.nan, xp.where(outside & ((x != 0.0) | (y < 0.0)), math.inf, inside))


def _nan_if_negative(x: xp.Array, y: xp.Array) -> list[xp.Array]:
    return [each * xp.where((x < 0.0) | (y < 0.0), math.nan, xp.ones_like(each)) + 0.0 for each in (x, y)]


def _log_ratio(x: xp.Array, y: xp.Array) -> xp.Array:
    # The difference of the logarithms cannot overflow, but cancels where they are close.
    return xp.where((x < 1e3 * y) & (y < 1e3 * x), xp.log(x / y), xp.log(x) - xp.log(y))


_sloped_rel_entr = with_slopes(
    _rel_entr, lambda x, y: _log_ratio(*_nan_if_negative(x, y)) + 1.0, lambda x, y: -_quotient(*_nan_if_negative(x, y))
)


def rel_entr(x: Any, y: Any, /, out: xp.Array | None = None) -> xp.Array:
    """The relative entropy term ``x * log(x / y)``. Unless both are positive: 0 if ``x == 0 <= y``, else ``inf``."""
    return stored("rel_entr", _sloped_rel_entr(*floating("rel_entr", x, y)), out)
