"""The CPU's native functions: NumPy, reached through ufuncs and methods rather than its Python wrappers."""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from ..._core.backend import Native
from ..._core.shapes import Shape
from ..natives import Axes, Natives
from .gradients import GradientNatives
from .selection import SelectionNatives

# Typed loosely, as NumPy's stubs lack the positional forms, which are the quickest to call.
_Function = Callable[..., Native]
_add_reduce: _Function = np.add.reduce
_maximum_reduce: _Function = np.maximum.reduce
_minimum_reduce: _Function = np.minimum.reduce
_add_accumulate: _Function = np.add.accumulate
_multiply_accumulate: _Function = np.multiply.accumulate
_vecdot: _Function = np.vecdot
_matmul, _sqrt = np.matmul, np.sqrt
_SHORT = 256  # up to this many elements, the cost of a call matters more than the cost of its loop


class _UfuncCatcher:
    """As an operand, makes the call return its ufunc. NumPy has no public name for that of `clip`."""

    def __array_ufunc__(self, ufunc: np.ufunc, *_: object, **__: object) -> np.ufunc:
        return ufunc


_catcher: Any = _UfuncCatcher()
_clip: Any = np.empty(0).clip(_catcher, _catcher)


def _by_element(function: Callable[[float], float], x: Native) -> Native:
    return np.fromiter(map(function, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def _square_root_as_power(x: Native, out: Native) -> Native:
    """``x ** 0.5``, which unlike a square root is +0 at -0 and +inf at -inf."""
    least = np.minimum.reduce(x, None, initial=1)
    if least > 0:
        return np.sqrt(x, out)
    root = np.sqrt(x if least > -np.inf else np.where(x == -np.inf, np.inf, x), out)
    root += 0.0
    return root


def _may_be_infinite(x: Native) -> bool:
    if type(x) is np.ndarray:
        return x.dtype.kind == "f" and bool(np.count_nonzero(np.isinf(x)))
    return math.fabs(x) > 1e38  # it may overflow float32


class NumpyNatives(SelectionNatives, Natives, GradientNatives):
    clip = clip_by_arrays = _clip
    astype: Any = staticmethod(np.ndarray.astype)
    reshape: Any = staticmethod(np.ndarray.reshape)
    permute_dims: Any = staticmethod(np.ndarray.transpose)
    repeat = staticmethod(np.ndarray.repeat)
    take: Any = staticmethod(np.ndarray.take)
    searchsorted = staticmethod(np.ndarray.searchsorted)
    nonzero = staticmethod(np.ndarray.nonzero)
    real, imag = attrgetter("real"), attrgetter("imag")

    def integer_range(self, start: int, step: int, size: int, dtype: Any) -> Native:
        # NumPy works out the size in floating point, which is exact for such numbers.
        if size and step and abs(start) + abs(step * size) < 2**53:
            return np.arange(start, start + step * size, step, dtype=dtype)
        return super().integer_range(start, step, size, dtype)

    def full(self, shape: Shape, value: Any, dtype: Any) -> Native:
        if not shape:
            return np.array(value, dtype)
        result = np.empty(shape, dtype)
        result[...] = value
        return result

    def ones(self, shape: Shape, dtype: Any) -> Native:
        return self.full(shape, 1, dtype)

    def stack(self, *arguments: Any) -> Native:
        return super().stack(*arguments) if arguments[-1] else np.array(arguments[:-1])

    def repeat_each(self, x: Native, counts: Native, axis: int) -> Native:
        try:
            return x.repeat(counts, axis)
        except ValueError:
            if counts.min() < 0:
                raise ValueError(f"repeat: repeats must not be negative, got {counts.min()}.") from None
            raise

    repeat_by_counts = repeat_each

    def roll(self, x: Native, shifts: tuple[int, ...], axes: Axes) -> Native:
        if len(axes) > 1:
            return np.roll(x, shifts, axes)
        before, split = (slice(None),) * axes[0], x.shape[axes[0]] - shifts[0]
        return np.concatenate((x[(*before, slice(split, None))], x[(*before, slice(split))]), axes[0])

    def bincount(self, *arguments: Any) -> Native:
        *weights, x, bins, _ = arguments
        try:
            counts = np.bincount(x, None, bins)
        except ValueError:
            if x.min() < 0:
                raise ValueError("bincount: x must not be negative.") from None
            raise
        return self.scatter_add_into(np.zeros(counts.size, weights[0].dtype), weights[0], x) if weights else counts

    def cumulative_sum(self, x: Native, axis: int) -> Native:
        return _add_accumulate(x, axis, x.dtype)

    def cumulative_prod(self, x: Native, axis: int) -> Native:
        return _multiply_accumulate(x, axis, x.dtype)

    def sum(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        return _add_reduce(x, axes, x.dtype, None, keepdims)

    def sum_as(self, x: Native, axes: Axes, keepdims: bool, dtype: Any) -> Native:
        return _add_reduce(x, axes, dtype, None, keepdims)

    def mean(self, x: Native, axes: Axes, keepdims: bool, count: int) -> Native:
        if x.dtype.kind == "c":
            return super().mean(x, axes, keepdims, count)
        return _add_reduce(x, axes, None, None, keepdims) / count

    def count_nonzero(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        if len(axes) == x.ndim and not keepdims:
            return np.count_nonzero(x)
        return super().count_nonzero(x, axes, keepdims)

    def euclidean_norm(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        # BLAS needs no array of squares. It does not sum pairwise, which float32 would notice.
        if x.ndim == 1 and axes and not keepdims and x.dtype.char == "d":
            return _sqrt(x.dot(x))
        return super().euclidean_norm(x, axes, keepdims)

    def max(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        return _maximum_reduce(x, axes, None, None, keepdims)

    def min(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        return _minimum_reduce(x, axes, None, None, keepdims)

    # NumPy has neither. `xparray.extra` runs compiled kernels instead on large arrays.
    def erf(self, x: Native) -> Native:
        return _by_element(math.erf, x)

    def erfc(self, x: Native) -> Native:
        return _by_element(math.erfc, x)

    def matmul(self, x1: Native, x2: Native) -> Native:
        # `dot` starts up sooner. It treats a single element as a scalar, and then 0 * inf is 0.
        if x1.ndim == 2 == x2.ndim and 1 < x1.size <= _SHORT and 1 < x2.size <= _SHORT:
            return x1.dot(x2)
        return _matmul(x1, x2)

    def vecdot(self, x1: Native, x2: Native, axis: int) -> Native:
        return _vecdot(x1, x2, axis=axis)

    def lstsq(self, a: Native, b: Native, rtol: float) -> tuple[Native, Native]:
        # LAPACK's routine takes one matrix, and has a tolerance of its own in place of one outside (0, 1).
        if a.ndim > 2 or not 0 < rtol < 1:
            return super().lstsq(a, b, rtol)
        solution, _, _, values = self.factor("lstsq", a, b, rtol)
        return solution, values

    def interp(self, values: Native, knots: Native, x: Native) -> Native:
        return np.interp(x, knots, values).astype(values.dtype, copy=False)

    def argsort(self, x: Native, axis: int, descending: bool, stable: bool) -> Native:
        return super().argsort(x, axis, True, stable) if descending else x.argsort(axis, "stable" if stable else None)

    def sort(self, x: Native, axis: int, descending: bool, stable: bool) -> Native:
        result = x.copy()
        ascending = np.flip(result, axis) if descending else result
        if x.size <= _SHORT or x.dtype.kind == "c":
            ascending.sort(axis, "stable")
            return result
        # The unstable sort is several times quicker, and only the signs of zeros can tell the difference.
        ascending.sort(axis)
        if stable and x.dtype.kind == "f" and not x.all():
            source, target = x.swapaxes(axis, -1), result.swapaxes(axis, -1)
            target[target == 0] = source[source == 0]
        return result

    def pow(self, x1: Native, x2: Native, out: Native = None) -> Native:
        # NumPy takes a square root wherever the exponent 0.5 stays the same along its inner loop.
        if type(x2) is complex and x1.dtype.kind != "c":
            x1 = x1.astype(np.result_type(x1, x2))
        if type(x2) is not np.ndarray:
            if x2 == 2:
                return np.square(x1, out)
            if x1.dtype.kind == "f" and 0 < x2 < 1 and x1.dtype.type(x2) == 0.5:
                return _square_root_as_power(x1, out)
        elif x2.dtype.kind == "f":
            may_repeat = x2.size == 1 or 0 in x2.strides or getattr(x1, "shape", ()) not in (x2.shape, ())
            if may_repeat and (halves := x2 == 0.5).any() and not np.iscomplexobj(x1):
                x1 = np.asarray(x1, np.result_type(x1, x2))
                x1 = np.where(halves & ((x1 == 0) | (x1 == -np.inf)), np.abs(x1), x1)
        elif x2.dtype.kind == "i" and x2.size and x2.min() < 0:
            raise ValueError(
                f"pow: an integer to the negative power {x2.min()} is unspecified in the array API standard.\n"
                "Cast both operands first, with xp.astype(x, xp.float64)."
            )
        return np.power(x1, x2, out)

    def floor_divide(self, x1: Native, x2: Native, out: Native = None) -> Native:
        if not (_may_be_infinite(x1) or _may_be_infinite(x2)):
            return np.floor_divide(x1, x2, out)
        dtype = np.result_type(x1, x2)
        x1, x2 = np.asarray(x1, dtype), np.asarray(x2, dtype)
        infinite = np.isinf(x1) | np.isinf(x2)
        # NumPy follows Python, where inf // 2 is NaN and 3 // -inf is -1. The standard takes the plain quotient.
        result = np.empty(infinite.shape, dtype)
        np.floor_divide(x1, x2, result, where=~infinite)
        np.divide(x1, x2, result, where=infinite)
        return np.positive(result, out)
