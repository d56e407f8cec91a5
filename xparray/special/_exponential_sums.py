"""Sums of exponentials. Each is shifted by its largest exponent, which the result does not depend on."""

import math
from typing import Any, Literal, overload

import xparray as xp
from xparray import extra
from xparray._portable.checks import is_complex
from xparray._portable.slopes import nan_where

from ._calling import floating, fused_when_large

Axis = int | tuple[int, ...] | None


def _peak(x: xp.Array, axis: Axis) -> xp.Array:
    return xp.max(xp.real(xp.stop_gradient(x)), axis=axis, keepdims=True)


def _infinity(x: xp.Array, axis: Axis) -> xp.Array | float:
    """The result where `x` holds infinity along `axis`. Its derivative by that element is NaN, not 0."""
    if not extra.is_tracing():
        return math.inf
    return math.inf * xp.sqrt(1.0 + xp.sum(xp.where(x == math.inf, x, 0.0), axis=axis, keepdims=True))


def _checked_axis(function: str, x: xp.Array, axis: Axis) -> Axis:
    try:
        xp.any(xp.zeros((0,) * x.ndim, dtype=xp.bool, device=x.device), axis=axis)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{function}: {str(error).partition(': ')[2]}") from None
    return axis


@fused_when_large
@xp.extra.as_one_op
def _softmax(x: xp.Array, *, axis: Axis) -> xp.Array:
    peak = _peak(x, axis)
    terms = xp.exp(x - xp.where(xp.isfinite(peak), peak, math.nan))
    return terms / xp.sum(terms, axis=axis, keepdims=True)


def softmax(x: Any, axis: Axis = None) -> xp.Array:
    """``exp(x) / sum(exp(x))`` along `axis`, or over the whole array, without overflow.

    Examples
    --------
    >>> xp.special.softmax(xp.asarray([1000.0, 1000.0, -xp.inf]))
    Array([0.5, 0.5, 0. ], dtype=float64)
    """
    (x,) = floating("softmax", x)
    axis = _checked_axis("softmax", x, axis)
    return _softmax(x, axis=axis) if x.size else xp.empty_like(x)


@fused_when_large
@xp.extra.as_one_op
def _log_softmax(x: xp.Array, *, axis: Axis) -> xp.Array:
    peak = _peak(x, axis)
    shifted = x - xp.where(xp.isfinite(peak), peak, math.nan)
    logs = shifted - xp.log(xp.sum(xp.exp(shifted), axis=axis, keepdims=True))
    return xp.where((peak == math.inf) & (x < math.inf), -_infinity(x, axis), logs)


def log_softmax(x: Any, axis: Axis = None) -> xp.Array:
    """``log(softmax(x))`` along `axis`, or over the whole array, accurate where `softmax` underflows."""
    (x,) = floating("log_softmax", x)
    axis = _checked_axis("log_softmax", x, axis)
    return _log_softmax(x, axis=axis) if x.size else xp.empty_like(x)


def _below_peak(a: xp.Array, peak: xp.Array) -> xp.Array:
    """``a - peak``, and zero where the peak is infinite and so decides the result by itself."""
    infinite = xp.isinf(peak)
    return xp.where(infinite, 0.0, a - xp.where(infinite, 0.0, peak))


@fused_when_large
def _logsumexp(a: xp.Array, *, axis: Axis) -> xp.Array:
    peak = _peak(a, axis)
    shifted = _below_peak(a, peak)
    # The peak's own term is 1, beside which the others would be rounded away.
    ones = xp.astype(shifted == 0.0, a.dtype)
    rest = xp.sum(xp.exp(shifted) - ones, axis=axis, keepdims=True)
    log = peak + xp.log1p(rest + (xp.sum(ones, axis=axis, keepdims=True) - 1.0))
    return xp.where(peak == math.inf, _infinity(a, axis), log)


@fused_when_large
def _weighted_logsumexp(a: xp.Array, b: xp.Array, *, axis: Axis) -> tuple[xp.Array, xp.Array]:
    """The logarithm of the sum's magnitude, and its sign."""

    def total(terms: xp.Array) -> xp.Array:
        return xp.sum(terms, axis=axis, keepdims=True)

    operands = a, b
    if not is_complex(a):
        endless = xp.isinf(b)
        a = xp.where(endless, xp.where(a > -math.inf, math.inf, xp.full_like(a, math.nan)), a)
        b = xp.where(endless, xp.sign(b), b)
    unweighted = b == 0.0
    peak = _peak(xp.where(unweighted, -math.inf, a), axis)
    shifted = _below_peak(a, xp.where(xp.isnan(peak), math.inf, peak))
    # A term of weight zero adds nothing, but still has a derivative, unless it overflows.
    shifted = xp.where(unweighted & ~(xp.real(shifted) < math.log(xp.finfo(a.dtype).max) - 1), -math.inf, shifted)
    b = xp.where((peak == math.inf) & (xp.real(a) < math.inf), 0.0, b)
    terms, ones = xp.exp(shifted), xp.astype(shifted == 0.0, a.dtype)
    whole = total(b * terms)
    vanishes = (whole == 0.0) | (peak == -math.inf)
    size = xp.abs(xp.where(vanishes, 1.0, whole))
    sign = xp.where(vanishes, 0.0, whole / size)
    log = xp.log(size)
    if not is_complex(a):
        near_one = ~vanishes & (size > 0.5) & (size < 2.0)
        excess = (sign * total(b * ones) - 1.0) + sign * total(b * (terms - ones))
        log = xp.where(near_one, xp.log1p(xp.where(near_one, excess, 0.0)), log)
    undefined = xp.isnan(peak) | xp.isnan(whole) | ((peak == math.inf) & (total(xp.abs(b)) != xp.abs(whole)))
    log = xp.where(peak == math.inf, _infinity(xp.real(a), axis), peak + log)
    # Terms that cancel make a pole, and the root gives it no derivative. A sum of no terms is constant.
    pole = xp.where(peak == -math.inf, -math.inf, -math.inf - xp.sqrt(xp.abs(whole)))
    log = nan_where(undefined, xp.where(vanishes, pole, log), *map(xp.real, operands), axis=axis)
    return log, xp.where(undefined, math.nan, sign)


@overload
def logsumexp(
    a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, return_sign: Literal[False] = False
) -> xp.Array: ...
@overload
def logsumexp(
    a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, *, return_sign: Literal[True]
) -> tuple[xp.Array, xp.Array]: ...
def logsumexp(
    a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> xp.Array | tuple[xp.Array, xp.Array]:
    """``log(sum(b * exp(a)))`` over `axis`, or over the whole array, without overflow.

    Parameters
    ----------
    b
        Weights that broadcast with `a`. An element of weight zero is left out, whatever its value.
    return_sign
        Give the logarithm of the sum's magnitude, and its sign. Otherwise a negative real sum gives NaN.

    Examples
    --------
    >>> xp.special.logsumexp(xp.asarray([0.0, -50.0]))
    Array(1.92874985e-22, dtype=float64)
    """
    arrays = xp.broadcast_arrays(*floating("logsumexp", *((a,) if b is None else (a, b)), real=False))
    a, *weights = (array if array.ndim else array[None] for array in arrays)
    axis = _checked_axis("logsumexp", a, axis)
    sign = None
    if not a.size:
        log = xp.sum(a, axis=axis, keepdims=True) - math.inf
        sign = xp.full_like(log, -1.0)
    elif weights or return_sign or is_complex(a):
        log, sign = _weighted_logsumexp(a, weights[0] if weights else xp.ones_like(a), axis=axis)
        if not return_sign and is_complex(a):
            log = log + 1j * xp.imag(xp.log(xp.where(sign == 0.0, 1.0, sign)))
        elif not return_sign:
            log = nan_where(sign < 0.0, log, log)
    else:
        log = _logsumexp(a, axis=axis)

    def shaped(result: xp.Array) -> xp.Array:
        return result if keepdims else xp.squeeze(result, axis=tuple(range(a.ndim)) if axis is None else axis)

    return (shaped(log), shaped(sign)) if return_sign and sign is not None else shaped(log)
