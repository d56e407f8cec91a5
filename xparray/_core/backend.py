"""What a device needs from the library that holds its arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from . import dtypes
from .dtypes import DType

Native = Any  # a NumPy or CuPy array
HostArray = np.ndarray[Any, Any]
HostType = np.ndarray  # for `type(data) is HostType`


class NativeTable(dict[str, Callable[..., Any]]):
    """Native functions by op name, found on first use.

    Each takes the op's operands, then its parameters, all by position. It returns new memory unless the op is a view.
    """

    def __init__(self, find: Callable[[str], Callable[..., Any]]) -> None:
        self._find = find

    def __missing__(self, name: str) -> Callable[..., Any]:
        function = self[name] = self._find(name)
        return function


class Backend(ABC):
    """One device's native functions, memory and abilities."""

    name: str
    ops: NativeTable
    array_type: type
    in_host_memory = True  # payloads are NumPy arrays
    exposes_buffer = False  # `numpy.asarray` may see them
    lazy = False  # values cannot be read into Python, or decide a shape
    supported: frozenset[DType] = dtypes.ANY.members
    default_real = dtypes.float64
    default_complex = dtypes.complex128

    @abstractmethod
    def adopt(self, data: Native) -> Native:
        """`data`, a NumPy array or scalar or one of this library's arrays, on this device. Copies only to move it."""

    @abstractmethod
    def to_host(self, data: Native) -> HostArray:
        """`data` as a NumPy array. Copies only to move it."""

    @abstractmethod
    def byte_bounds(self, data: Native) -> tuple[int, int]:
        """The half-open range of addresses that `data` spans."""

    @abstractmethod
    def share_memory(self, a: Native, b: Native) -> bool:
        """Whether two arrays whose bounds overlap may have an element in common."""

    @abstractmethod
    def is_writable(self, data: Native) -> bool: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    def using_stream(self, stream: Any) -> AbstractContextManager[None]:
        """A block whose work is queued on `stream`."""
        raise ValueError(f"to_device: device '{self.name}' has no streams, got stream={stream!r}.\nLeave stream out.")

    def cuda_array_interface(self, data: Native) -> dict[str, Any]:
        """Called only for a device that is not in host memory."""
        raise NotImplementedError

    @abstractmethod
    def dlpack_device(self) -> tuple[int, int]: ...

    @abstractmethod
    def to_dlpack(self, data: Native, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any: ...
