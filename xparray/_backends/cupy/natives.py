"""The shared native functions over CuPy, corrected wherever CuPy would answer otherwise than the CPU."""

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._core.backend import Native
from ..._core.shapes import Shape
from ..natives import Axes, Natives
from . import kernels

_NEVER_FAIL = ("det", "slogdet", "qr")
# A table of all the places that indices could name is quicker than a sort, but takes memory.
_MAX_TABLE_PER_INDEX = 4
_NEED_FINITE = ("eig", "eigvals")


class PlainNatives(Natives):
    """CuPy as it is, through its quickest spellings."""

    def __init__(self, cupy: Any) -> None:
        super().__init__(cupy)
        self._power, self._clip = kernels.replaced(cupy, "pow"), kernels.replaced(cupy, "clip")

    def find(self, name: str) -> Callable[..., Any] | None:
        if name in ("erf", "erfc"):
            return getattr(importlib.import_module("cupyx.scipy.special"), name)  # type: ignore[no-any-return]
        if name in ("clip", "clip_by_arrays"):
            return self._clip
        if name in kernels.REPLACEMENTS and name != "pow":
            return kernels.replaced(self.lib, name)
        return super().find(name)

    def pow(self, x1: Native, x2: Native, out: Native = None) -> Native:
        if type(x2) is float and x2 == 2:
            return self.lib.square(x1, out=out)
        return self._power(x1, x2, out)

    def var(self, x: Native, axes: Axes, keepdims: bool, count: int, divisor: float) -> Native:
        return x.var(axis=axes, ddof=count - divisor, keepdims=keepdims)

    # Only a scan with no axis reaches CUB.

    def cumulative_sum(self, x: Native, axis: int) -> Native:
        return x.cumsum(axis=axis if x.ndim > 1 or not x.size else None, dtype=x.dtype)

    def cumulative_prod(self, x: Native, axis: int) -> Native:
        return x.cumprod(axis=axis if x.ndim > 1 or not x.size else None, dtype=x.dtype)


class CupyNatives(PlainNatives):
    """Each public method is one correction, which has a test that fails without it."""

    def __init__(self, cupy: Any) -> None:
        super().__init__(cupy)
        self._errstate = importlib.import_module("cupyx").errstate
        self._mark_outside = kernels.build_bounds_check(cupy)
        self._mark_extremes = kernels.build_extreme_marks(cupy)

    def pow(self, x1: Native, x2: Native, out: Native = None) -> Native:
        # CuPy gives 0.
        if type(x2) is self.lib.ndarray and x2.dtype.kind == "i" and x2.size and x2.min() < 0:
            raise ValueError(
                f"pow: an integer to the negative power {int(x2.min())} is unspecified in the array API standard.\n"
                "Cast both operands first, with xp.astype(x, xp.float64)."
            )
        return super().pow(x1, x2, out)

    def linspace(self, start: complex, stop: complex, num: int, endpoint: bool, dtype: Any) -> Native:
        # CuPy refuses complex ends.
        if dtype.kind != "c":
            return super().linspace(start, stop, num, endpoint, dtype)
        result = self.lib.empty(num, dtype)
        result.real = super().linspace(start.real, stop.real, num, endpoint, np.float64)
        result.imag = super().linspace(start.imag, stop.imag, num, endpoint, np.float64)
        return result

    def index(self, x: Native, key: Any) -> Native:
        # CuPy gives a view of one element.
        part = x[key]
        return part if part.ndim or ... in (key if type(key) is tuple else (key,)) else part.copy()

    # NaN among ordered values

    def _position(self, extreme: Callable[..., Native], x: Native, axis: int, keepdims: bool) -> Native:
        # CuPy finds any of several NaNs, and in 14.3 may miss them all. Its `max` and `min` do not.
        return self._mark_extremes(x, extreme(x, (axis,), True)).argmax(axis=axis, keepdims=keepdims)

    def argmax(self, x: Native, axis: int, keepdims: bool) -> Native:
        return self._position(self.max, x, axis, keepdims) if x.dtype.kind == "f" else super().argmax(x, axis, keepdims)

    def argmin(self, x: Native, axis: int, keepdims: bool) -> Native:
        return self._position(self.min, x, axis, keepdims) if x.dtype.kind == "f" else super().argmin(x, axis, keepdims)

    def _with_one_nan(self, x: Native, nan: float = math.nan) -> Native:
        return self.lib.where(self.lib.isnan(x), x.dtype.type(nan), x)

    def _sortable(self, x: Native) -> Native:
        # CuPy may sort a vector by its bits, which tell NaNs apart, and put those with the sign bit first.
        return self._with_one_nan(x) if x.ndim == 1 and x.dtype.kind == "f" else x

    def sort(self, x: Native, axis: int, descending: bool, stable: bool) -> Native:
        return super().sort(self._sortable(x), axis, descending, stable)

    def argsort(self, x: Native, axis: int, descending: bool, stable: bool) -> Native:
        return super().argsort(self._sortable(x), axis, descending, stable)

    # Writing

    def assign_into(self, x: Native, key: Any, value: Native) -> Native:
        if type(value) is not self.lib.ndarray:
            # `x[key] = -0.0` would clear the memory, and so store 0.0.
            self.lib.copyto(x[key], x.dtype.type(value))
            return x
        target = x[key]
        # CuPy would hand contiguous ranges to cudaMemcpy, for which they must not overlap.
        overlaps = self.lib.may_share_memory(target, value) and target.data.ptr != value.data.ptr
        target[...] = value.copy() if overlaps else value
        return x

    # Integer arrays as indices, which CuPy would wrap around

    def _check_bounds(self, indices: Sequence[Native], lengths: Shape, first_axis: int = 0) -> None:
        if not all(index.size for index in indices):
            return
        outside = self.lib.zeros(1, np.bool_)
        for index, length in zip(indices, lengths):
            self._mark_outside(index, length, outside)
        if not outside.item():
            return
        for axis, (index, length) in enumerate(zip(indices, lengths), first_axis):
            wrong = index[(index < -length) | (index >= length)]
            if wrong.size:
                raise IndexError(f"index {wrong[0].item()} is out of bounds for axis {axis} with size {length}")

    def gather(self, x: Native, *indices: Native) -> Native:
        self._check_bounds(indices, x.shape)
        return x[indices]

    def take(self, x: Native, indices: Native, axis: int) -> Native:
        self._check_bounds((indices,), x.shape[axis:], axis)
        return x.take(indices, axis)

    def _last_occurrences(self, x: Native, indices: Sequence[Native]) -> Native:
        """For each place in `x` that `indices` name, in row-major order, the position of the last that is the same."""
        places = indices[0] % x.shape[0]
        for index, length in zip(indices[1:], x.shape[1:]):
            places = places * length + index % length
        places, count = places.ravel(), math.prod(x.shape[: len(indices)])
        if count > _MAX_TABLE_PER_INDEX * places.size:
            order = self.lib.argsort(places)
            return order[self.lib.searchsorted(places[order], places, "right") - 1]
        last = self.lib.zeros(count, np.int64)
        self.lib.maximum.at(last, places, self.iota(places.size, np.int64))
        return last[places]

    def _scattered(self, x: Native, value: Native, indices: tuple[Native, ...], ufunc: Any = None) -> Native:
        """Write to `x` the last value for each place, or what `ufunc` makes of them all. Scratch is as for `value`."""
        # Threads that share a place race, so all of them are given the same value.
        last = self._last_occurrences(x, indices)
        rows = value.reshape((last.size, *x.shape[len(indices) :]))
        if ufunc is not None:
            rows = self._combined(ufunc, x[indices].reshape(rows.shape), rows, (last,))
        own = tuple(index.copy() if self.lib.may_share_memory(index, x) else index for index in indices)
        x[own] = rows[last].reshape(value.shape)
        return x

    def _combined(self, ufunc: Any, x: Native, value: Native, indices: tuple[Native, ...]) -> Native:
        """What ``ufunc.at`` should leave in `x`, as a new array. CUDA's atomics take 32 and 64 bits only."""
        if x.dtype.kind != "f":
            wide = x.astype(np.int32 if x.itemsize < 4 else x.dtype)
            ufunc.at(wide, indices, value)
            return wide.astype(x.dtype, copy=False)
        # Extremes of floats pass over NaN, and CuPy's round to float32. Integers in the same order do neither.
        winning_nan = math.copysign(math.nan, 1 if ufunc is self.lib.maximum else -1)
        keys = [self._mirrored(self._with_one_nan(each, winning_nan).view(f"i{x.itemsize}")) for each in (x, value)]
        ufunc.at(keys[0], indices, keys[1])
        return self._mirrored(keys[0]).view(x.dtype)

    def _accumulate(self, ufunc: Any, x: Native, value: Native, indices: tuple[Native, ...]) -> None:
        if x.size > _MAX_TABLE_PER_INDEX * value.size:
            self._scattered(x, value, indices, ufunc)
        else:
            x[...] = self._combined(ufunc, x, value, indices)

    def scatter_set_into(self, x: Native, value: Native, *indices: Native) -> Native:
        self._check_bounds(indices, x.shape)
        return self._scattered(x, value, indices) if value.size else x

    def scatter_add_into(self, x: Native, value: Native, *indices: Native) -> Native:
        self._check_bounds(indices, x.shape)
        if not value.size:
            return x
        if x.dtype.kind == "c":
            self.lib.add.at(x.real, indices, value.real)
            self.lib.add.at(x.imag, indices, value.imag)
        elif x.itemsize >= 4:
            self.lib.add.at(x, indices, value)
        else:
            self._accumulate(self.lib.add, x, value, indices)
        return x

    def scatter_extreme_into(self, ufunc: Any, x: Native, value: Native, indices: tuple[Native, ...]) -> Native:
        self._check_bounds(indices, x.shape)
        if value.size:
            self._accumulate(ufunc, x, value, indices)
        return x

    def _mirrored(self, bits: Native) -> Native:
        """The bits of floats as integers in the floats' order, or the reverse."""
        return self.lib.where(bits < 0, self.lib.bitwise_xor(bits, np.iinfo(bits.dtype).max), bits)

    # Linear algebra

    def factor(self, name: str, *arguments: Any) -> Any:
        # Unless it is asked to wait and look, CuPy returns whatever a failed factorisation left behind.
        if name in _NEVER_FAIL:
            return super().factor(name, *arguments)
        # The CPU refuses these inputs, and nothing says what cuSOLVER makes of them.
        x = arguments[0]
        if (name == "svd" and self.lib.isnan(x).any()) or (name in _NEED_FINITE and not self.lib.isfinite(x).all()):
            raise np.linalg.LinAlgError(f"{name}: the input is not finite.\nCheck it: xp.all(xp.isfinite(x)).")
        with self._errstate(linalg="raise"):
            return super().factor(name, *arguments)

    def solve(self, a: Native, b: Native) -> Native:
        # The stacks arrive broadcast, which CuPy would not do. It also divides by zero if `b` has no columns.
        if b.size:
            return self.factor("solve", a, b)
        if a.size:  # a singular matrix still raises
            self.factor("solve", a, self.lib.zeros((*b.shape[:-1], 1), b.dtype))
        return self.lib.empty(b.shape, b.dtype)

    # Fourier transforms

    def fourier_transform(self, x: Native, name: str, sizes: Shape, axes: Axes, norm: str) -> Native:
        if len(axes) > 1 and not x.size:
            # CuPy refuses an empty batch over several axes. The last alone gives the same shape and dtype.
            return super().fourier_transform(x, name, sizes[-1:], axes[-1:], norm)
        if name == "rfftn" and x.data.ptr % (2 * x.itemsize):
            x = x.copy()  # cuFFT needs real input aligned as complex numbers are, which CuPy 14.2 does not see to
        if name != "irfftn":
            return super().fourier_transform(x, name, sizes, axes, norm)
        x = super().fourier_transform(x, "ifftn", sizes[:-1], axes[:-1], norm) if len(axes) > 1 else x.copy()
        # A real signal has no imaginary part at its zero and Nyquist frequencies. The CPU ignores one; cuFFT may not.
        unpaired = slice(0, 1) if sizes[-1] % 2 else slice(None, None, sizes[-1] // 2)
        x.imag[(slice(None),) * axes[-1] + (unpaired,)] = 0
        return super().fourier_transform(x, name, sizes[-1:], axes[-1:], norm)


class UncheckedNatives(CupyNatives):
    """For compiled programs, which check all of their indices with one wait. CuPy wraps those that are out of range."""

    def _check_bounds(self, indices: Sequence[Native], lengths: Shape, first_axis: int = 0) -> None:
        pass
