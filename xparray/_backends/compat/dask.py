"""Dask's arrays are blocks of NumPy's, so where Dask departs from the CPU, the CPU's natives run on each block.

Nothing is computed until a value is read, or decides a shape. An error that values cause is raised then too.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import array_api_compat.dask.array
import dask.array as da
import numpy as np

from ..._core import primitives, shape_rules
from ..._core.backend import Backend, HostArray, NativeFunction
from ..._core.devices import unknown_device
from ..._core.dtypes import DType
from ..._core.ops import Elementwise, Family, Op
from ..._core.shapes import Shape
from ..numpy import NumpyBackend
from .backend import CompatBackend, Held
from .natives import StandardNatives


def _on_blocks(name: str, params: tuple[Any, ...], *blocks: Any) -> Any:
    with np.errstate(all="ignore"):
        return NumpyBackend.ops[name](*map(np.asarray, blocks), *params)


def _evenly_spaced(positions: HostArray, start: complex, stop: complex, steps: int) -> HostArray:
    return np.where(positions == steps, stop, start + positions * ((stop - start) / steps))


def _pick(blocks: tuple[HostArray, ...], position: int) -> HostArray:
    return np.asarray(blocks[position])


def _whole(x: Any, axes: Sequence[int]) -> Any:
    """`x` with one block along each of `axes`."""
    if all(x.numblocks[axis] == 1 for axis in axes):
        return x
    return x.rechunk({axis: -1 if axis in axes else "auto" for axis in range(x.ndim)} if x.size else -1)


class DaskNatives(StandardNatives):
    shuns_empty = frozenset(Family)
    arange: Any = None  # its decomposition is lazy

    def find(self, op: Op) -> NativeFunction | None:
        if type(op) is Elementwise:
            return partial(self._elementwise, op)
        if op.family is Family.FACTORISATION:
            return partial(self._on_matrices, op)
        if op.family is Family.FOURIER or (op.family is Family.ORDERING and "axis" in op.params):
            return partial(self._along_axes, op)
        if op.family is Family.SCATTER:
            return partial(self._scatter, op)
        return super().find(op)

    def from_host(self, host: HostArray) -> Any:
        return da.from_array(host, chunks="auto" if host.size else -1, name=False)

    def scalar(self, number: Any, dtype: DType) -> Any:
        return np.array(number, dtype._numpy)[()]

    def copy(self, x: Any) -> Any:
        return x.copy()

    def _dtype(self, op: Op, x: Any) -> Any:
        dtype = op.results[self.our_dtypes[x.dtype]]
        return [each._numpy for each in dtype] if type(dtype) is tuple else dtype._numpy

    def _blockwise(self, op: Op, params: tuple[Any, ...], labels: Sequence[Any], *operands: Any, **options: Any) -> Any:
        """Run `op` on blocks. Labels for its axes follow each operand, which is whole along those not in `labels`."""
        meta = np.empty((0,) * len(labels), self._dtype(op, operands[2 * op.lead]))
        return da.blockwise(
            partial(_on_blocks, op.name, params), labels, *operands, meta=meta, concatenate=True, **options
        )

    def _elementwise(self, op: Op, *operands: Any) -> Any:
        labels = tuple(range(-max(x.ndim for x in operands), 0))
        pairs = [(x, labels[len(labels) - x.ndim :] if isinstance(x, da.Array) else None) for x in operands]
        return self._blockwise(op, (), labels, *[each for pair in pairs for each in pair])

    def _along_axes(self, op: Op, x: Any, *params: Any) -> Any:
        named = op.named(params)
        axes = named.axes if op.family is Family.FOURIER else (named.axis,)
        shape, labels = op.result_shape(x.shape, *params), tuple(range(x.ndim))
        sizes = {axis: (shape[axis],) for axis in axes}
        return self._blockwise(op, params, labels, _whole(x, axes), labels, adjust_chunks=sizes)

    def _on_matrices(self, op: Op, x: Any, *arguments: Any) -> Any:
        count = 2 if op in (primitives.SOLVE, primitives.PINV, primitives.LSTSQ) else 1
        operands, params, stack = (x, *arguments[: count - 1]), arguments[count - 1 :], x.ndim - 2
        if op is primitives.PINV:
            operands = x, self.broadcast_to(operands[1], x.shape[:stack])
        shapes, dtypes = op.result_shape(*[each.shape for each in operands], *params), self._dtype(op, x)
        labels = tuple(range(stack))
        pairs: list[Any] = []
        for at, each in enumerate(operands):
            pairs += [_whole(each, range(stack, each.ndim)), (*labels, -2 * at - 1, -2 * at - 2)[: each.ndim]]
        function = partial(_on_blocks, op.name, params)
        joint = da.blockwise(function, labels, *pairs, meta=np.empty((0,) * stack), concatenate=True)

        def part(pick: NativeFunction, shape: Shape, dtype: Any) -> Any:
            sizes = dict(enumerate(shape[stack:], stack))
            meta = np.empty((0,) * len(shape), dtype)
            return da.blockwise(pick, range(len(shape)), joint, labels, new_axes=sizes, meta=meta)

        if type(dtypes) is not list:
            return part(np.asarray, shapes, dtypes)
        return tuple(part(partial(_pick, position=at), *each) for at, each in enumerate(zip(shapes, dtypes)))

    def linspace(self, *params: Any) -> Any:
        start, stop, num, endpoint, _ = params
        if num < 2:
            return super().linspace(*params)
        wide = np.result_type(start, stop)
        return da.map_blocks(_evenly_spaced, self.iota(num, np.int64), start, stop, num - endpoint, dtype=wide)

    def iota(self, size: int, dtype: Any) -> Any:
        return da.arange(size, dtype=np.int64) if size else self.from_host(np.empty(0, np.int64))

    def full(self, shape: Shape, number: HostArray) -> Any:
        return self.broadcast_to(self.from_host(number), shape)

    def broadcast_to(self, x: Any, shape: Shape) -> Any:
        if not math.prod(shape):
            return self.from_host(np.empty(shape, x.dtype))
        # Dask would make each stretched axis one block, however large.
        own = (None,) * (len(shape) - x.ndim) + x.chunks
        wanted = tuple(chunks if chunks and sum(chunks) == size else "auto" for chunks, size in zip(own, shape))
        return da.broadcast_to(x, shape, chunks=da.core.normalize_chunks(wanted, shape, dtype=x.dtype))

    def reshape(self, x: Any, shape: Shape) -> Any:
        try:
            return x.reshape(shape)
        except NotImplementedError:  # Dask only merges or splits axes
            return x.reshape(-1).reshape(shape)

    def with_part(self, x: Any, key: tuple[Any, ...], value: Any) -> Any:
        return value.rechunk(x.chunks) if value.shape == x.shape else super().with_part(x, key, value)

    # Each block of indices or needles meets the whole of what it looks into.

    def gather(self, x: Any, *indices: Any) -> Any:
        count, common = len(indices), shape_rules.gather((), *[index.shape for index in indices])
        own, places = tuple(range(x.ndim)), tuple(range(-len(common), 0))
        pairs = [each for index in indices for each in (self.broadcast_to(index, common), places)]
        return self._blockwise(primitives.GATHER, (), places + own[count:], _whole(x, own[:count]), own, *pairs)

    def _scatter(self, op: Op, x: Any, value: Any, *indices: Any) -> Any:
        count, own = len(indices), tuple(range(x.ndim))
        places = tuple(range(x.ndim - count - value.ndim, 0))
        pairs = [each for index in indices for each in (index.rechunk(-1), places[len(places) - index.ndim :])]
        value = _whole(value, range(len(places)))
        return self._blockwise(op, (), own, _whole(x, own[:count]), own, value, places + own[count:], *pairs)

    def dynamic_slice(self, x: Any, *arguments: Any) -> Any:
        *starts, sizes = arguments
        own, pairs = tuple(range(x.ndim)), [each for start in starts for each in (start, ())]
        chunks = {axis: (size,) for axis, size in enumerate(sizes)}
        return self._blockwise(
            primitives.DYNAMIC_SLICE, (sizes,), own, x.rechunk(-1), own, *pairs, adjust_chunks=chunks
        )

    def dynamic_update_slice(self, x: Any, update: Any, *starts: Any) -> Any:
        own, others = tuple(range(x.ndim)), tuple(range(-x.ndim, 0))
        pairs = [x.rechunk(-1), own, update.rechunk(-1), others, *[each for start in starts for each in (start, ())]]
        return self._blockwise(primitives.DYNAMIC_UPDATE_SLICE, (), own, *pairs).rechunk(x.chunks)

    def searchsorted(self, haystack: Any, needles: Any, side: str) -> Any:
        labels = tuple(range(needles.ndim))
        return self._blockwise(primitives.SEARCHSORTED, (side,), labels, haystack.rechunk(-1), (-1,), needles, labels)

    def isin(self, x: Any, among: Any) -> Any:
        labels, others = tuple(range(x.ndim)), tuple(range(-among.ndim, 0))
        return self._blockwise(primitives.ISIN, (), labels, x, labels, among.rechunk(-1), others)

    def nonzero(self, x: Any) -> Any:
        return self.on_host("nonzero", (self.astype(x, np.dtype(bool)),))


class DaskBackend(CompatBackend):
    # Dask changes an array object when an item is assigned, so a program and we never hold the same one.

    def wrap(self, native: Any) -> Held:
        if any(map(math.isnan, native.shape)):
            raise ValueError("from_native: this Dask array has an unknown shape.\nCall x.compute_chunk_sizes() first.")
        if type(native._meta) is not np.ndarray and not isinstance(native._meta, np.generic):
            kind = type(native._meta).__name__
            raise TypeError(f"from_native: the blocks of this Dask array are {kind}s.\nMake them NumPy arrays first.")
        return super().wrap(native.copy())

    def unwrap(self, data: Held) -> Any:
        return data.native.copy()

    def has_values(self, data: Held) -> bool:
        return False


def open_device(name: str) -> Backend:
    if name != "dask":
        raise unknown_device(name)
    return DaskBackend(name, DaskNatives(array_api_compat.dask.array))
