"""Native functions in the spelling that NumPy and CuPy share.

A method's name is an op's name. An elementwise op needs no method if the library has a ufunc of its name.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.backend import Native
from .._core.ops import OPS, Elementwise
from .._core.shapes import Shape, as_slice, window
from .._core.sites import check_failure
from .corrections import CorrectedNatives
from .fourier import FourierNatives
from .linalg import LinalgNatives
from .ordering import OrderingNatives

Axes = tuple[int, ...]

# The library's function of the same name is right as it stands.
_AS_IN_LIBRARY = (
    "zeros", "ones", "empty", "full", "broadcast_to", "real", "imag", "repeat", "roll", "tile", "tril", "triu",
    "matmul", "tensordot", "searchsorted", "isin", "nonzero",
)  # fmt: skip


class Natives(CorrectedNatives, FourierNatives, LinalgNatives, OrderingNatives):
    """Creation, shape, indexing and reduction functions over the array library `lib`."""

    def __init__(self, lib: Any) -> None:
        self.lib = lib

    def find(self, name: str) -> Callable[..., Any] | None:
        in_library = name in _AS_IN_LIBRARY or type(OPS.get(name)) is Elementwise
        return getattr(self, name, None) or (getattr(self.lib, name, None) if in_library else None)

    # Creation

    def iota(self, size: int, dtype: Any) -> Native:
        return self.lib.arange(size, dtype=dtype)

    def arange(self, start: float, step: float, size: int, dtype: Any) -> Native:
        return (start + step * self.lib.arange(size, dtype=np.float64)).astype(dtype, copy=False)

    def integer_range(self, start: int, step: int, size: int, dtype: Any) -> Native:
        # Wrapping arithmetic is exact whenever the results fit, which the library's own `arange` is not.
        values = self.lib.arange(size, dtype=dtype if size <= np.iinfo(dtype).max else np.int64)
        values = values.astype(dtype, copy=False)
        if step != 1:
            values *= np.uint64(step % 2**64).astype(dtype)
        if start:
            values += np.uint64(start % 2**64).astype(dtype)
        return values

    def linspace(self, start: complex, stop: complex, num: int, endpoint: bool, dtype: Any) -> Native:
        return self.lib.linspace(start, stop, num, endpoint=endpoint, dtype=dtype)

    def eye(self, rows: int, columns: int, k: int, dtype: Any) -> Native:
        return self.lib.eye(rows, columns, k, dtype=dtype)

    # Copies and casts

    def copy(self, x: Native) -> Native:
        return x.copy(order="K")

    def stop_gradient(self, x: Native) -> Native:
        return x

    def contiguous_copy(self, x: Native) -> Native:
        return x.copy(order="C")

    def astype(self, x: Native, dtype: Any) -> Native:
        return x.astype(dtype)

    def to_device(self, x: Native, source: Any) -> Native:
        host = source._backend.departing(x)
        return self.lib.array(host, copy=source._backend.in_host_memory or host.base is not None or None)

    # Views

    def slice(self, x: Native, selected: tuple[range, ...]) -> Native:
        return x[(*map(as_slice, selected), ...)]

    def reshape(self, x: Native, shape: Shape) -> Native:
        return x.reshape(shape)

    def permute_dims(self, x: Native, axes: Axes) -> Native:
        return x.transpose(axes)

    # Joining

    def concat(self, *arguments: Any) -> Native:
        return self.lib.concatenate(arguments[:-1], arguments[-1])

    def stack(self, *arguments: Any) -> Native:
        axis = arguments[-1]
        key = (slice(None),) * axis + (None,)
        return self.lib.concatenate([x[key] for x in arguments[:-1]], axis)

    def repeat_each(self, x: Native, counts: Native, axis: int) -> Native:
        return self.lib.repeat(x, counts, axis)

    repeat_by_counts = repeat_each

    # Indexing. Integer arrays index the leading axes. Names that end in `_into` write to `x`.

    index: Any = staticmethod(operator.getitem)

    def gather(self, x: Native, *indices: Native) -> Native:
        return x[indices]

    def take(self, x: Native, indices: Native, axis: int) -> Native:
        return x.take(indices, axis)

    def masked(self, x: Native, mask: Native) -> Native:
        return x[mask]

    def assign_into(self, x: Native, key: Any, value: Native) -> Native:
        x[key] = value
        return x

    def where_into(self, x: Native, value: Native, mask: Native) -> Native:
        self.lib.copyto(x, value, where=mask)
        return x

    def scatter_set_into(self, x: Native, value: Native, *indices: Native) -> Native:
        # Of several values for one place, NumPy keeps the last in memory order, and we the last in row-major order.
        index_shape = value.shape[: value.ndim - x.ndim + len(indices)]
        flat: tuple[Native, ...] = ()
        for index in indices:
            flat += ((index if index.shape == index_shape else self.lib.broadcast_to(index, index_shape)).ravel(),)
        x[flat] = value if len(index_shape) == 1 else value.reshape(flat[0].shape + x.shape[len(indices) :])
        return x

    def scatter_add_into(self, x: Native, value: Native, *indices: Native) -> Native:
        self.lib.add.at(x, indices, value)
        return x

    def slice_set(self, x: Native, value: Native, selected: tuple[range, ...]) -> Native:
        return self.assign_into(x.copy(), (*map(as_slice, selected), ...), value)

    def scatter_set(self, x: Native, value: Native, *indices: Native) -> Native:
        return self.scatter_set_into(x.copy(), value, *indices)

    def scatter_add(self, x: Native, value: Native, *indices: Native) -> Native:
        return self.scatter_add_into(x.copy(), value, *indices)

    def scatter_extreme_into(self, ufunc: Any, x: Native, value: Native, indices: tuple[Native, ...]) -> Native:
        with np.errstate(invalid="ignore"):
            ufunc.at(x, indices, value)
        return x

    def scatter_max_into(self, x: Native, value: Native, *indices: Native) -> Native:
        return self.scatter_extreme_into(self.lib.maximum, x, value, indices)

    def scatter_min_into(self, x: Native, value: Native, *indices: Native) -> Native:
        return self.scatter_extreme_into(self.lib.minimum, x, value, indices)

    def scatter_max(self, x: Native, value: Native, *indices: Native) -> Native:
        return self.scatter_max_into(x.copy(), value, *indices)

    def scatter_min(self, x: Native, value: Native, *indices: Native) -> Native:
        return self.scatter_min_into(x.copy(), value, *indices)

    def dynamic_slice(self, x: Native, *arguments: Any) -> Native:
        *starts, sizes = arguments
        return x[(*map(as_slice, window("dynamic_slice", x.shape, starts, sizes)), ...)].copy()

    def dynamic_update_slice(self, x: Native, update: Native, *starts: Native) -> Native:
        return self.slice_set(x, update, window("dynamic_update_slice", x.shape, starts, update.shape))

    def check(self, condition: Native, message: str) -> Native:
        holds = condition.all()
        if not holds:
            raise check_failure(message)
        return holds

    # Reductions

    def sum(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        return self.sum_as(x, axes, keepdims, x.dtype)

    def sum_as(self, x: Native, axes: Axes, keepdims: bool, dtype: Any) -> Native:
        return x.sum(axis=axes, dtype=dtype, keepdims=keepdims)

    def prod(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        return self.prod_as(x, axes, keepdims, x.dtype)

    def prod_as(self, x: Native, axes: Axes, keepdims: bool, dtype: Any) -> Native:
        return x.prod(axis=axes, dtype=dtype, keepdims=keepdims)

    def max(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        return x.max(axis=axes, keepdims=keepdims)

    def min(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        return x.min(axis=axes, keepdims=keepdims)

    def any(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        return x.any(axis=axes, keepdims=keepdims)

    def all(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        return x.all(axis=axes, keepdims=keepdims)

    def argmax(self, x: Native, axis: int, keepdims: bool) -> Native:
        return x.argmax(axis=axis, keepdims=keepdims)

    def argmin(self, x: Native, axis: int, keepdims: bool) -> Native:
        return x.argmin(axis=axis, keepdims=keepdims)

    def count_nonzero(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        return self.sum_as(x.astype(np.bool_, copy=False), axes, keepdims, np.int64)

    def mean(self, x: Native, axes: Axes, keepdims: bool, count: int) -> Native:
        total = self.sum_as(x, axes, keepdims, None)
        if x.dtype.kind == "c":
            # Complex division would spread a NaN from one component to the other.
            total = self.lib.asarray(total)
            total.real /= count
            total.imag /= count
            return total
        return total / count

    def var(self, x: Native, axes: Axes, keepdims: bool, count: int, divisor: float) -> Native:
        deviations = x - self.mean(x, axes, True, count)
        deviations *= deviations
        return self.sum_as(deviations, axes, keepdims, None) / divisor

    def cumulative_sum(self, x: Native, axis: int) -> Native:
        return x.cumsum(axis=axis, dtype=x.dtype)

    def cumulative_prod(self, x: Native, axis: int) -> Native:
        return x.cumprod(axis=axis, dtype=x.dtype)

    def vecdot(self, x1: Native, x2: Native, axis: int) -> Native:
        return self.sum((x1.conj() if x1.dtype.kind == "c" else x1) * x2, (axis,), False)
