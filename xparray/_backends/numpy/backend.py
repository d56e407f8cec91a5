"""The CPU: NumPy arrays, and how they are shared."""

from operator import attrgetter
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..._core.backend import Backend, HostArray, Native, NativeTable
from ..._core.devices import unknown_device
from ..strided import StridedBackend
from .natives import NumpyNatives

_DLPACK_CPU = (1, 0)


class NumpyBackend(StridedBackend):
    name = "cpu"
    array_type = np.ndarray
    in_host_memory = exposes_buffer = guards_read_only = True
    ops = NativeTable(name, NumpyNatives(np).find)

    adopt: Any = staticmethod(np.asarray)

    def to_host(self, data: Native) -> HostArray:
        host: HostArray = data
        return host

    def may_be_true(self, data: Native) -> bool:
        return self.lazy or bool(data.any())

    def byte_bounds(self, data: Native) -> tuple[int, int]:
        return byte_bounds(data)

    def addresses(self, data: Native) -> Any:
        return data

    is_writable: Any = staticmethod(attrgetter("flags.writeable"))

    def frozen(self, data: Native) -> Native:
        view = data.view()
        view.flags.writeable = False
        return view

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
