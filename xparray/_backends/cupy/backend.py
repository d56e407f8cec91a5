"""One GPU: its native table, and how arrays get onto it and off it.

CuPy works on the thread's current device, and takes the current stream from there too, so everything here enters the
array's own device first.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._core.backend import HostArray, Native, NativeTable
from ..strided import StridedBackend
from .natives import CupyNatives

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


def _wait(waiting: Any, stream: Any) -> None:
    """Make later work on `waiting` follow the work queued so far on `stream`, whose device must be current."""
    waiting.wait_event(stream.record())


class CupyBackend(StridedBackend):
    def __init__(self, cupy: Any, index: int, is_only_gpu: bool) -> None:
        self.cupy, self.index, self.name = cupy, index, f"cuda:{index}"
        self.array_type = cupy.ndarray
        self.gpu = cupy.cuda.Device(index)
        self._is_only_gpu = is_only_gpu
        self.cuda_array_interface = self._array_interface
        self.ops = self.table_of(CupyNatives(cupy))

    def table_of(self, natives: CupyNatives) -> NativeTable:
        table = NativeTable(self.name, lambda name: (found := natives.find(name)) and self.on_this_gpu(found))
        table["to_device"] = self._moved_here
        return table

    def _moved_here(self, data: Native, source: Any) -> Native:
        return self.adopt(data if isinstance(data, self.array_type) else source._backend.to_host(data))

    def on_this_gpu(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, made to run here whichever device is current."""
        if self._is_only_gpu:
            return function
        gpu, index, current = self.gpu, self.index, self.cupy.cuda.runtime.getDevice

        def entered(*arguments: Any) -> Any:
            if current() == index:
                return function(*arguments)
            with gpu:
                return function(*arguments)

        return entered

    def adopt(self, data: Native) -> Native:
        if isinstance(data, self.array_type):
            source: Native = data
            return source if source.data.device_id == self.index else self._copy_from_peer(source)
        host = np.asarray(data)
        with self.gpu:
            # `cupy.array` turns a 0-d -0.0 into 0.0.
            return self.cupy.array(host) if host.ndim else self.cupy.full((), host[()], host.dtype)

    def _copy_from_peer(self, data: Native) -> Native:
        # CuPy copies contiguous memory only, and orders the copy with nothing on the source's stream.
        current_stream = self.cupy.cuda.get_current_stream
        with data.device:
            packed = data.astype(data.dtype, order="C", copy=False)
            theirs = current_stream()
            written = theirs.record()
        with self.gpu:
            ours = current_stream()
            ours.wait_event(written)
            result = packed.copy()
            copied = ours.record()
        with data.device:
            theirs.wait_event(copied)  # before the source is overwritten, or its memory reused
        return result

    def to_host(self, data: Native) -> HostArray:
        with self.gpu:
            host: HostArray = data.get()
        return host

    @contextmanager
    def using_stream(self, stream: Any) -> Iterator[None]:
        """Queue this GPU's work on `stream`, after what the current stream holds and before what it gets later."""
        with self.gpu:
            chosen, current = self._as_stream(stream), self.cupy.cuda.get_current_stream()
            _wait(chosen, current)
            with chosen:
                yield
            _wait(current, chosen)

    def _as_stream(self, stream: Any) -> Any:
        streams = self.cupy.cuda.Stream
        if isinstance(stream, streams):
            if stream.device_id not in (-1, self.index):
                raise ValueError(
                    f"to_device: the stream belongs to 'cuda:{stream.device_id}', not to '{self.name}'.\n"
                    "Pass a stream of the target GPU, or of the source for a copy to the host."
                )
            return stream
        if type(stream) is int and stream >= 0:
            return streams.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream)))
        if hasattr(stream, "__cuda_stream__"):
            return streams.from_external(stream)
        raise ValueError(
            f"to_device: {stream!r} is not a CUDA stream.\n"
            "Pass a cupy.cuda.Stream, an object that has __cuda_stream__, or a stream's handle as an int."
        )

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
        # CuPy has no read-only flag, so a broadcast view is known by its repeated elements.
        strides = data.strides
        return 0 not in strides or not data.size or all(step or size == 1 for step, size in zip(strides, data.shape))

    def synchronize(self) -> None:
        self.gpu.synchronize()

    def _array_interface(self, data: Native) -> dict[str, Any]:
        with self.gpu:
            interface: dict[str, Any] = data.__cuda_array_interface__
        return interface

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
            with self.gpu:
                return data.__dlpack__(max_version=version, dl_device=(_DLPACK_CPU, 0), copy=True)
        # CuPy refuses to make either of these copies itself.
        owner = self if index == self.index else CupyBackend(self.cupy, index, is_only_gpu=False)
        data = self.ops["copy"](data) if copy and owner is self else owner.adopt(data)
        with owner.gpu:
            return data.__dlpack__(stream=stream, max_version=version)
