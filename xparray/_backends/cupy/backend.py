"""One GPU: its native table, and how arrays get onto it and off it.

CuPy works on the thread's current device, and takes the current stream from there too, so everything here enters the
array's own device first.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._core.backend import HostArray, Native, NativeTable
from ..strided import StridedBackend
from . import capsules
from .natives import CupyNatives
from .read_only import is_read_only
from .streams import Transfers, entered

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


class CupyBackend(StridedBackend):
    def __init__(self, cupy: Any, index: int, is_only_gpu: bool) -> None:
        self.cupy, self.index, self.name = cupy, index, f"cuda:{index}"
        self.array_type = cupy.ndarray
        self.entered = partial(entered, cupy, index)
        self._transfers = Transfers(cupy, index)
        self._is_only_gpu = is_only_gpu
        self.cuda_array_interface = self._array_interface
        self.ops = self.table_of(CupyNatives(cupy))

    def table_of(self, natives: CupyNatives) -> NativeTable:
        table = NativeTable(self.name, lambda name: (found := natives.find(name)) and self.on_this_gpu(found))
        table["to_device"] = self._moved_here
        return table

    def _moved_here(self, data: Native, source: Any) -> Native:
        arrived = self.adopt(data if isinstance(data, self.array_type) else source._backend.departing(data))
        self._transfers.after_arrival(arrived)
        return arrived

    def on_this_gpu(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, made to run here whichever device is current."""
        if self._is_only_gpu:
            return function
        index, current = self.index, self.cupy.cuda.runtime.getDevice

        def here(*arguments: Any) -> Any:
            if current() == index:
                return function(*arguments)
            with self.entered():
                return function(*arguments)

        return here

    def adopt(self, data: Native) -> Native:
        if isinstance(data, self.array_type):
            source: Native = data
            return source if source.data.device_id == self.index else self._copy_from_peer(source)
        host = np.asarray(data)
        with self.entered():
            # `cupy.array` turns a 0-d -0.0 into 0.0.
            return self.cupy.array(host) if host.ndim else self.cupy.full((), host[()], host.dtype)

    def _copy_from_peer(self, data: Native) -> Native:
        # CuPy copies contiguous memory only, and orders the copy with nothing on the source's stream.
        current_stream = self.cupy.cuda.get_current_stream
        with entered(self.cupy, data.data.device_id):
            packed = data.astype(data.dtype, order="C", copy=False)
            theirs = current_stream()
            written = theirs.record()
        with self.entered():
            ours = current_stream()
            ours.wait_event(written)
            result = packed.copy()
            copied = ours.record()
        with entered(self.cupy, data.data.device_id):
            theirs.wait_event(copied)  # before the source is overwritten, or its memory reused
        return result

    def to_host(self, data: Native) -> HostArray:
        with self.entered():
            self._transfers.before_download()
            host: HostArray = data.get()
        return host

    def using_stream(self, stream: Any) -> AbstractContextManager[None]:
        return self._transfers.on(stream)

    def byte_bounds(self, data: Native) -> tuple[int, int]:
        start = data.data.ptr
        if not data.size:
            return start, start
        reaches = [(size - 1) * stride for size, stride in zip(data.shape, data.strides)]
        backward = sum(reach for reach in reaches if reach < 0)
        return start + backward, start + sum(reaches) - backward + data.itemsize

    def addresses(self, data: Native) -> Any:
        # CuPy itself would compare bounds only, or sort every address on the GPU.
        interface = {"version": 3, "shape": data.shape, "strides": data.strides, "typestr": data.dtype.str}
        return SimpleNamespace(__array_interface__=interface | {"data": (data.data.ptr, True)})

    def is_writable(self, data: Native) -> bool:
        if is_read_only(data):
            return False
        # CuPy has no read-only flag, so a broadcast view is known by its repeated elements.
        strides = data.strides
        return 0 not in strides or not data.size or all(step or size == 1 for step, size in zip(strides, data.shape))

    def synchronize(self) -> None:
        with self.entered() as gpu:
            gpu.synchronize()
        self._transfers.release_memory()

    def _array_interface(self, data: Native) -> dict[str, Any]:
        with self.entered():
            interface: dict[str, Any] = data.__cuda_array_interface__
        return interface | {"data": (interface["data"][0], is_read_only(data))}

    def dlpack_device(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self.index

    def to_dlpack(self, data: Native, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
        kind, index = target = self.dlpack_device() if dl_device is None else tuple(dl_device)
        version = None if max_version is None else tuple(max_version)
        is_gpu = kind == _DLPACK_CUDA and 0 <= index < self.cupy.cuda.runtime.getDeviceCount()
        if not is_gpu and target != (_DLPACK_CPU, 0):
            raise BufferError(f"__dlpack__: device '{self.name}' exports to the host or to a GPU here, got {target}.")
        if copy is False and target != self.dlpack_device():
            raise BufferError(f"__dlpack__: copy=False, but going from '{self.name}' to {target} needs a copy.")
        if not is_gpu:
            with self.entered():
                return data.__dlpack__(max_version=version, dl_device=(_DLPACK_CPU, 0), copy=True)
        if is_read_only(data) and (version or (0,))[0] < 1:
            if copy is False:
                raise BufferError("__dlpack__: copy=False, but sharing a read-only array needs max_version=(1, 0).")
            copy = True
        # CuPy refuses to make either of these copies itself.
        owner = self if index == self.index else CupyBackend(self.cupy, index, is_only_gpu=False)
        data = self.ops["copy"](data) if copy and owner is self else owner.adopt(data)
        with owner.entered():
            capsule = data.__dlpack__(stream=stream, max_version=version)
        # CuPy 14.2 divides negative strides as unsigned numbers.
        capsules.set_strides(capsule, [step // data.itemsize for step in data.strides])
        if not self.is_writable(data) and (flags := capsules.flags_of(capsule)) is not None:
            flags.value |= capsules.READ_ONLY
        return capsule
