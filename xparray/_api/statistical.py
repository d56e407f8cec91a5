"""Statistical functions."""

from __future__ import annotations

import math
from typing import Any

from .._array.arithmetic import unary
from .._array.array import Array
from .._array.dispatch import apply, apply_many, cast, scalar_array
from .._array.operands import accepted, require_array
from .._array.views import broadcasted
from .._core import primitives
from .._core.callers import program_call
from .._core.devices import dtype_on
from .._core.dtypes import FLOATING, FROM_NUMPY, NUMERIC, REAL_FLOATING, DType, int64, uint64
from .._core.native_caller import NATIVE_CALLER
from .._core.ops import Composite, Op
from .._core.promotion import admit
from .._core.restrictions import WATCHED, lacks, uses
from .._core.shapes import Shape, as_axes, as_flag, reduced, with_size
from .._core.strictness import non_portable
from .creation import full
from .elementwise import imag, real
from .indexing import required_axis
from .lenient import python_number
from .reducing import Axis, choice, reduction
from .searching import where


def accumulator(function: str, x: Array, dtype: DType | None) -> DType:
    """The dtype in which a sum or product is taken."""
    if type(x) is not Array or x._dtype not in NUMERIC.members:
        require_array(function, x)
        admit(function, x._dtype, NUMERIC)
    kind = x._dtype._kind
    if dtype is None:
        if WATCHED and kind in "fc" and lacks("sums keep precision"):
            return x._device._backend.default_real if kind == "f" else x._device._backend.default_complex
        if kind == "u":
            return x._device._backend.unsigned_total if NATIVE_CALLER.get() and program_call() else uint64
        return x._dtype if kind in "fc" else int64
    dtype = dtype_on(function, dtype, x._device)
    if dtype._kind == "b" or (kind == "c" and dtype._kind != "c"):
        raise TypeError(
            f"{function}: {x._dtype._name} cannot be accumulated as {dtype._name}.\n"
            "Use a numeric dtype, and take xp.real(x) first if the imaginary part is to be dropped."
        )
    return dtype


def _widening(op: Op) -> Op:
    """The form of a reduction that casts as it goes, so that eagerly no wide copy is made."""

    def decompose(x: Array, axes: tuple[int, ...], keepdims: bool, native: Any) -> Array:
        return apply(op, cast(x, FROM_NUMPY[native]), axes, keepdims)

    return Composite(f"{op.name}_as", decompose, params="axes keepdims dtype")


SUM_AS = _widening(primitives.SUM)


def sum(x: Array, /, *, axis: Axis = None, dtype: DType | None = None, keepdims: bool = False) -> Array:
    """The sum of a numeric array over `axis`, or over all of it.

    Integers are summed as int64 or uint64 unless `dtype` says otherwise. With `keepdims`, summed axes stay with size 1.

    Examples
    --------
    >>> xp.sum(xp.asarray([[1, 2], [3, 4]], dtype=xp.int8), axis=0)
    Array([4, 6], dtype=int64)
    """
    return reduction("sum", SUM_AS, x, axis, keepdims, accumulator("sum", x, dtype)._numpy)


PROD_AS = _widening(primitives.PROD)


def prod(x: Array, /, *, axis: Axis = None, dtype: DType | None = None, keepdims: bool = False) -> Array:
    """The product of a numeric array over `axis`, or over all of it. The arguments are those of `sum`."""
    return reduction("prod", PROD_AS, x, axis, keepdims, accumulator("prod", x, dtype)._numpy)


def max(x: Array, /, *, axis: Axis = None, keepdims: bool = False) -> Array:
    """The largest real value over `axis`, or over the whole array. It is NaN if any is; no values is an error."""
    return choice("max", primitives.MAX, x, axis, keepdims)


def min(x: Array, /, *, axis: Axis = None, keepdims: bool = False) -> Array:
    """The smallest real value over `axis`, or over the whole array. It is NaN if any is; no values is an error."""
    return choice("min", primitives.MIN, x, axis, keepdims)


def _count(shape: Shape, axes: tuple[int, ...]) -> int:
    return math.prod(shape) if len(axes) == len(shape) else math.prod([shape[axis] for axis in axes])


def _all_nan(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    nan = complex(math.nan, math.nan) if x._dtype._kind == "c" else math.nan
    return full(reduced(x.shape, axes, keepdims), nan, dtype=x._dtype, device=x._device)


def _mean(x: Array, axes: tuple[int, ...], keepdims: bool, count: int) -> Array:
    total = apply(primitives.SUM, x, axes, keepdims)
    return _from_parts(real(total) / count, imag(total) / count) if x._dtype._kind == "c" else total / count


def _from_parts(re: Array, im: Array) -> Array:
    """``re + im * 1j``, without the NaN real part that the product has where `im` is not finite."""
    imaginary = where(im != im, complex(0, math.nan), im * 1j)
    for infinity in (math.inf, -math.inf):
        imaginary = where(im == infinity, complex(0, infinity), imaginary)
    return re + imaginary


MEAN = Composite("mean", _mean, accepts=FLOATING)


def _statistic_input(op: Op, function: str, x: Array) -> Array:
    if type(x) is Array and x._dtype in op.accepts.members:
        return x
    accepted(function, x, op.accepts)
    return cast(x, x._device._backend.default_real)


def mean(x: Array, /, *, axis: Axis = None, keepdims: bool = False) -> Array:
    """The arithmetic mean of a floating-point array over `axis`, or over all of it. No values give NaN."""
    x = _statistic_input(MEAN, "mean", x)
    if WATCHED and x._dtype._kind == "c":
        uses("complex mean")
    if type(keepdims) is not bool:
        keepdims = as_flag("mean", "keepdims", keepdims)
    shape = x._data.shape
    axes = as_axes("mean", axis, len(shape))
    count = _count(shape, axes)
    return apply(MEAN, x, axes, keepdims, count) if count else _all_nan(x, axes, keepdims)


def _var(x: Array, axes: tuple[int, ...], keepdims: bool, count: int, divisor: float) -> Array:
    deviations = x - _mean(x, axes, True, count)
    return apply(primitives.SUM, deviations * deviations, axes, keepdims) / divisor


VAR = Composite("var", _var, accepts=REAL_FLOATING)


def _variance(function: str, x: Array, axis: Axis, correction: float, keepdims: bool) -> Array:
    x = _statistic_input(VAR, function, x)
    axes = as_axes(function, axis, x._data.ndim)
    if type(keepdims) is not bool:
        keepdims = as_flag(function, "keepdims", keepdims)
    if isinstance(correction, (bool, Array)):
        correction = python_number(function, "correction", correction)  # type: ignore[assignment]
    if not hasattr(correction, "__float__"):
        raise TypeError(f"{function}: correction must be an int or a float, got {correction!r}.")
    count = _count(x._data.shape, axes)
    if not count or not count > correction:
        return _all_nan(x, axes, keepdims)
    return apply(VAR, x, axes, keepdims, count, count - float(correction))


def var(x: Array, /, *, axis: Axis = None, correction: int | float = 0.0, keepdims: bool = False) -> Array:
    """The variance of a real floating-point array over `axis`, or over all of it.

    The squared deviations of N values are divided by ``N - correction``; the result is NaN unless that is positive.

    Examples
    --------
    >>> xp.var(xp.asarray([1.0, 3.0]), correction=1)
    Array(2., dtype=float64)
    """
    return _variance("var", x, axis, correction, keepdims)


def std(x: Array, /, *, axis: Axis = None, correction: int | float = 0.0, keepdims: bool = False) -> Array:
    """The standard deviation: the square root of `var`, with the same arguments."""
    return unary(primitives.NORM_ROOT, _variance("std", x, axis, correction, keepdims))


def _scan(op: Op, identity: int, x: Array, axis: int | None, dtype: DType | None, include_initial: bool) -> Array:
    dtype = accumulator(op.name, x, dtype)
    if not x._data.ndim:
        problem = "x must have at least one dimension, got a 0-d array."
        non_portable(ValueError, op.name, problem, "Use xp.reshape(x, (1,)).")
        x = broadcasted(x, (1,))
    axis = required_axis(op.name, axis, x._data.ndim)
    running = apply(op, cast(x, dtype), axis)
    if not include_initial:
        return running
    initial = broadcasted(scalar_array(identity, dtype, x._device), with_size(x.shape, axis, 1))
    return apply_many(primitives.CONCAT, (initial, running), axis)


def cumulative_sum(
    x: Array, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Array:
    """Running sums along `axis`, which only a 1-D array may leave out. `dtype` is as for `sum`.

    Examples
    --------
    >>> xp.cumulative_sum(xp.asarray([1, 2, 3]), include_initial=True)
    Array([0, 1, 3, 6], dtype=int64)
    """
    if WATCHED:
        uses("cumulative_sum")
    return _scan(primitives.CUMULATIVE_SUM, 0, x, axis, dtype, include_initial)


def cumulative_prod(
    x: Array, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
) -> Array:
    """Running products along `axis`, which only a 1-D array may leave out. `include_initial` puts a 1 first."""
    if WATCHED:
        uses("cumulative_prod")
    return _scan(primitives.CUMULATIVE_PROD, 1, x, axis, dtype, include_initial)
