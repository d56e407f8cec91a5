"""The CPU backend: NumPy, reached through ufuncs and methods rather than its Python wrappers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy._core.umath import clip as _clip  # type: ignore[attr-defined]
from numpy.lib.array_utils import byte_bounds

from .._core.backend import Backend, HostArray, Native, NativeTable
from .._core.devices import unknown_device
from .natives import Axes, Natives

_add_reduce = np.add.reduce
_DLPACK_CPU = (1, 0)


def _by_element(function: Callable[[float], float], x: Native) -> Native:
    return np.fromiter(map(function, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


class NumpyNatives(Natives):
    clip = clip_by_arrays = _clip

    def sum(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        return _add_reduce(x, axes, x.dtype, None, keepdims)

    def sum_as(self, x: Native, axes: Axes, keepdims: bool, dtype: Any) -> Native:
        return _add_reduce(x, axes, dtype, None, keepdims)

    def max(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        return np.maximum.reduce(x, axes, None, None, keepdims)

    def min(self, x: Native, axes: Axes, keepdims: bool) -> Native:
        return np.minimum.reduce(x, axes, None, None, keepdims)

    # NumPy has neither. `xparray.extra` puts compiled kernels in front of these for large arrays.
    def erf(self, x: Native) -> Native:
        return _by_element(math.erf, x)

    def erfc(self, x: Native) -> Native:
        return _by_element(math.erfc, x)

    def vecdot(self, x1: Native, x2: Native, axis: int) -> Native:
        return np.vecdot(x1, x2, axis=axis)

    def pow(self, x1: Native, x2: Native, out: Native = None) -> Native:
        if type(x2) is float and x2 == 2:
            return np.square(x1, out)
        return np.power(x1, x2, out)


class NumpyBackend(Backend):
    name = "cpu"
    array_type = np.ndarray
    exposes_buffer = True
    ops = NativeTable(NumpyNatives(np).find)

    def adopt(self, data: Native) -> Native:
        return np.asarray(data)

    def to_host(self, data: Native) -> HostArray:
        host: HostArray = data
        return host

    def byte_bounds(self, data: Native) -> tuple[int, int]:
        return byte_bounds(data)

    def share_memory(self, a: Native, b: Native) -> bool:
        return np.may_share_memory(a, b, 10_000)  # type: ignore[call-arg,unused-ignore]

    def is_writable(self, data: Native) -> bool:
        return bool(data.flags.writeable)

    def synchronize(self) -> None:
        """NumPy's work is finished when its call returns."""

    def dlpack_device(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def to_dlpack(self, data: Native, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
        if stream is not None:
            raise ValueError(f"__dlpack__: device '{self.name}' has no streams, got stream={stream!r}.")
        if dl_device is not None and tuple(dl_device) != _DLPACK_CPU:
            raise BufferError(f"__dlpack__: device '{self.name}' exports only to {_DLPACK_CPU}, got {dl_device}.")
        return data.__dlpack__(max_version=max_version, copy=copy)


def open_cpu(name: str) -> Backend:
    if name != "cpu":
        raise unknown_device(name)
    return NumpyBackend()
