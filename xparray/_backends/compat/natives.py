"""Native functions in the standard's spelling. A method's name is an op's name, and it takes the library's arrays."""

import math
from functools import partial
from typing import Any

import numpy as np

from ..._core import shape_rules
from ..._core.backend import HostArray, NativeFunction
from ..._core.dtypes import FROM_NUMPY, int64
from ..._core.ops import Elementwise, Family, Op
from ..._core.shapes import Shape, as_slice, window
from ..._core.sites import check_failure
from ..linalg import failure
from ..natives import Axes
from ..numpy import NumpyBackend
from .elementwise import WITH_SPECIAL_VALUES, ElementwiseNatives

Selection = tuple[range, ...]
_AS_IN_LIBRARY = ("reshape", "broadcast_to", "permute_dims", "real", "imag", "matmul", "isin")


def forwards(selected: Selection) -> tuple[tuple[Any, ...], Axes]:
    """A key that takes the same positions in rising order, and the axes along which that reverses them."""
    reversed_axes = tuple(axis for axis, line in enumerate(selected) if line.step < 0 and len(line) > 1)
    return tuple(as_slice(line[::-1] if line.step < 0 else line) for line in selected), reversed_axes


class StandardNatives(ElementwiseNatives):
    # The library is spared the ops of these families if all their operands are empty.
    shuns_empty = frozenset({Family.FACTORISATION, Family.FOURIER, Family.ORDERING, Family.SELECTION})

    def find(self, op: Op) -> NativeFunction | None:
        name, family = op.name, op.family
        function: NativeFunction | None = getattr(self, name, None)
        if function is None and (type(op) is Elementwise or name in _AS_IN_LIBRARY):
            function = getattr(self.xp, name, None)
        if function is not None:
            return partial(self.with_special_values, name, function) if name in WITH_SPECIAL_VALUES else function
        by_family: dict[Family, NativeFunction] = {
            Family.REDUCTION: self._reduce,
            Family.SCATTER: lambda name, *operands: self.scatter(name.removeprefix("scatter_"), *operands),
            Family.CUMULATIVE: self._accumulate,
            Family.FACTORISATION: self._factor,
            Family.FOURIER: self._transform,
        }
        return partial(by_family[family], name) if family in by_family else None

    def found(self, op: Op) -> NativeFunction:
        function = self.find(op)
        assert function is not None
        return function

    # What the standard has no spelling for

    def with_part(self, x: Any, key: tuple[Any, ...], value: Any) -> Any:
        """A copy of `x` with `value` at a key of rising slices."""
        x = self.copy(x)
        x[key] = value
        return x

    def combined_at(self, how: str, x: Any, rows: Any, value: Any) -> Any:
        """A copy of `x`, with each row of `value` combined by "add", "max" or "min" into the one that `rows` names."""
        raise NotImplementedError

    # Creation

    def full(self, shape: Shape, number: HostArray) -> Any:
        return self.copy(self.xp.broadcast_to(self.from_host(number), shape)) if shape else self.from_host(number)

    def iota(self, size: int, dtype: Any) -> Any:
        return self.xp.arange(size, dtype=self.their_dtypes[int64])

    # The CPU works these out in float64, which a device may lack.

    def linspace(self, *params: Any) -> Any:
        return self.from_host(NumpyBackend.ops["linspace"](*params))

    def arange(self, *params: Any) -> Any:
        return self.from_host(NumpyBackend.ops["arange"](*params))

    def astype(self, x: Any, dtype: Any) -> Any:
        if dtype.kind == "b":
            return x != self.scalar(0, self.our_dtypes[x.dtype])
        return self.xp.astype(x, self.their_dtypes[FROM_NUMPY[dtype]], copy=True)

    def stop_gradient(self, x: Any) -> Any:
        return x

    def check(self, condition: Any, message: str) -> Any:
        self.require(condition, check_failure(message))
        return self.from_host(np.array(True))

    # Parts

    def flipped(self, x: Any, axes: Axes) -> Any:
        return self.xp.flip(x, axis=axes) if axes else x

    def slice(self, x: Any, selected: Selection) -> Any:
        key, axes = forwards(selected)
        return self.flipped(x[key], axes)

    def slice_set(self, x: Any, value: Any, selected: Selection) -> Any:
        key, axes = forwards(selected)
        return self.with_part(x, key, self.flipped(value, axes))

    def dynamic_slice(self, x: Any, *arguments: Any) -> Any:
        return self.copy(self.slice(x, window("dynamic_slice", tuple(x.shape), arguments[:-1], arguments[-1])))

    def dynamic_update_slice(self, x: Any, update: Any, *starts: Any) -> Any:
        return self.slice_set(x, update, window("dynamic_update_slice", tuple(x.shape), starts, tuple(update.shape)))

    def concat(self, *arguments: Any) -> Any:
        return self.xp.concat(arguments[:-1], axis=arguments[-1])

    def _as_rows(self, x: Any, indices: tuple[Any, ...]) -> tuple[Any, Any]:
        """`x` with its indexed axes made one, and the vector of positions along that axis. Checks their range."""
        xp, rows = self.xp, 0
        for axis, (index, size) in enumerate(zip(xp.broadcast_arrays(*indices), x.shape)):
            error = IndexError(f"an index is out of bounds for axis {axis} with size {size}")
            self.require((index >= -size) & (index < size), error)
            rows = rows * size + xp.where(index < 0, index + size, index)
        count = len(indices)
        return xp.reshape(x, (math.prod(x.shape[:count]), *x.shape[count:])), xp.reshape(rows, (-1,))

    def gather(self, x: Any, *indices: Any) -> Any:
        shape = shape_rules.gather(tuple(x.shape), *[tuple(index.shape) for index in indices])
        table, rows = self._as_rows(x, indices)
        return self.xp.reshape(table[rows] if table.shape[0] else self.copy(table), shape)

    def scatter(self, how: str, x: Any, value: Any, *indices: Any) -> Any:
        table, rows = self._as_rows(x, indices)
        value = self.xp.reshape(value, (rows.shape[0], *table.shape[1:]))
        return self.xp.reshape(self.combined_at(how, table, rows, value), x.shape)

    def scatter_set(self, x: Any, value: Any, *indices: Any) -> Any:
        xp, (table, rows) = self.xp, self._as_rows(x, indices)
        if not rows.shape[0]:
            return self.copy(x)
        # Libraries keep any one of several values for a place. So each place looks up the last that is meant for it.
        nothing = self.full((table.shape[0],), np.array(-1, np.int64))
        last = self.combined_at("max", nothing, rows, self.iota(rows.shape[0], np.int64))
        value = xp.reshape(value, (rows.shape[0], *table.shape[1:]))
        is_written = xp.reshape(last >= 0, (table.shape[0],) + (1,) * (table.ndim - 1))
        return xp.reshape(xp.where(is_written, value[last], table), x.shape)

    # Reductions

    def _reduce(self, name: str, x: Any, axes: Axes | int, keepdims: bool) -> Any:
        if axes == ():
            return self.astype(x, np.dtype(bool)) if name in ("all", "any") else self.copy(x)
        if name in ("all", "any") and self.kind(x) != "b":
            x = self.astype(x, np.dtype(bool))
        return getattr(self.xp, name)(x, axis=axes, keepdims=keepdims)

    def _accumulate(self, name: str, x: Any, axis: int) -> Any:
        return getattr(self.xp, name)(x, axis=axis, dtype=x.dtype)

    # Order

    def sort(self, x: Any, axis: int, descending: bool, stable: bool) -> Any:
        return self.xp.sort(x, axis=axis, descending=descending, stable=stable)

    def argsort(self, x: Any, axis: int, descending: bool, stable: bool) -> Any:
        return self.xp.argsort(x, axis=axis, descending=descending, stable=stable)

    def arg_top(self, x: Any, axis: int, count: int, descending: bool) -> Any:
        return self.copy(self.argsort(x, axis, descending, True)[(slice(None),) * axis + (slice(count),)])

    def at_ranks(self, x: Any, axis: int, ranks: tuple[int, ...]) -> Any:
        return self.xp.take(self.sort(x, axis, False, False), self.from_host(np.array(ranks, np.int64)), axis=axis)

    def searchsorted(self, haystack: Any, needles: Any, side: str) -> Any:
        return self.xp.searchsorted(haystack, needles, side=side)

    def nonzero(self, x: Any) -> tuple[Any, ...]:
        return tuple(map(self.copy, self.xp.nonzero(self.astype(x, np.dtype(bool)))))

    def to_host(self, x: Any) -> HostArray:
        return np.asarray(x)

    def on_host(self, name: str, operands: tuple[Any, ...], *params: Any) -> Any:
        """The CPU's result, for an op that gives integers and must wait for its operands' values anyway."""
        result = NumpyBackend.ops[name](*[self.to_host(self.stop_gradient(x)) for x in operands], *params)
        if isinstance(result, tuple):
            return tuple(self.from_host(np.array(part)) for part in result)
        return self.from_host(result)

    def unique(self, x: Any) -> Any:
        return self.on_host("unique", (x,))

    def repeat_each(self, x: Any, counts: Any, axis: int) -> Any:
        return self.on_host("repeat_each", (x, counts), axis)

    # Linear algebra and Fourier transforms

    def factor(self, name: str, *operands: Any, **options: Any) -> Any:
        """Call the library's `linalg` function of that name, and raise `failure(name)` where the CPU would."""
        return getattr(self.xp.linalg, name)(*operands, **options)

    def _factor(self, name: str, *operands: Any, **options: Any) -> Any:
        if name in ("eig", "eigvals"):
            self.require(self.xp.isfinite(operands[0]), failure(name))
        elif name in ("svd", "svdvals"):
            self.require(~self.xp.isnan(operands[0]), failure(name))
        result = self.factor(name, *operands, **options)
        return tuple(result) if isinstance(result, tuple | list) else result

    def qr(self, x: Any, mode: str) -> Any:
        return self._factor("qr", x, mode=mode)

    def svd(self, x: Any, full_matrices: bool) -> Any:
        return self._factor("svd", x, full_matrices=full_matrices)

    def pinv(self, x: Any, rtol: Any) -> Any:
        return self.copy(x.mT) if 0 in x.shape else self._factor("pinv", x, rtol=rtol)

    def lstsq(self, a: Any, b: Any, rtol: float) -> Any:
        xp, (u, values, vh) = self.xp, self.svd(a, False)
        inverses = 1 / xp.where(values > rtol * values[..., :1], values, math.inf)
        return xp.conj(vh).mT @ (xp.conj(u).mT @ b * inverses[..., None]), values

    def _transform(self, name: str, x: Any, sizes: Shape, axes: Axes, norm: str) -> Any:
        return getattr(self.xp.fft, name)(x, s=sizes, axes=axes, norm=norm)
