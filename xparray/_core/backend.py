"""What a device needs from the library that holds its arrays. This file is the whole of that contract.

A payload is, or holds, one of the library's arrays. Layers above the backends read its `shape` and `ndim`, and nothing
else, unless the backend says that it is `in_host_memory`. So it may be immutable, and need have no strides.

A backend owes the abstract methods of `Backend`, and in its `ops`:

- a native for each op of `primitives`. It takes the op's operands, then its parameters, all by position, and returns
  memory of its own unless the op is a view. It may return whatever `adopt` takes. One operand of an elementwise op may
  be a Python or NumPy scalar, and two may have different dtypes that the standard promotes;
- each of `OWED_NATIVES`.

A native for a `Composite` is optional: without one, its decomposition runs.

A native that writes returns the updated payload, to which the caller rebinds its array. A `mutable` backend returns the
very payload that it was given, and its native for a binary operator's op also takes a third argument, `out`, to write
to. If the shapes do not fit, a native raises ValueError before it writes.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import numpy as np

from . import dtypes
from .dtypes import DType
from .ops import OPS, Composite, Op

Native = Any  # a payload
NativeFunction = Callable[..., Any]
HostArray = np.ndarray[Any, Any]
HostType = np.ndarray  # for `type(data) is HostType`

# A key is an int, a slice, None, an ellipsis or a tuple of them. An int out of range raises IndexError.
OWED_NATIVES = (
    "copy",  # (x)
    "full",  # (shape, number, NumPy dtype)
    "index",  # (x, key): a view, if the backend is mutable, unless the key is an int for each axis
    "assign_into",  # (x, key, payload or Python scalar)
    "where_into",  # (x, value, mask), both of which broadcast to x
    "scatter_set_into",  # as `scatter_set`
    "scatter_add_into",  # as `scatter_add`
)


class NativeTable(dict[str, NativeFunction]):
    """One backend's natives by name, found on first use. `find` gives None for one that it lacks."""

    # Makes a native of a composite's decomposition. That is written with arrays, so `_array` supplies this.
    decomposed: ClassVar[Callable[[Composite, str], NativeFunction]]

    def __init__(self, device_name: str, find: Callable[[str], NativeFunction | None]) -> None:
        self.device_name, self.find = device_name, find

    def __missing__(self, name: str) -> NativeFunction:
        function = self.find(name)
        if function is None:
            op = OPS.get(name)
            if not isinstance(op, Composite) or name in OWED_NATIVES:
                raise NotImplementedError(f"{name}: device '{self.device_name}' has no native function for this.")
            function = NativeTable.decomposed(op, self.device_name)
        self[name] = function
        return function


class Backend(ABC):
    """One device's native functions, memory and abilities."""

    name: str
    ops: NativeTable
    array_type: type  # of payloads
    mutable = False  # a write changes the payload, and so shows in its views
    guards_read_only = False  # the natives that write raise ValueError for what `is_writable` turns down
    refuses_writes = False  # a program may not assign to items, and its in-place operators make new arrays
    in_host_memory = False  # payloads are NumPy arrays
    exposes_buffer = False  # `numpy.asarray` may see them
    lazy = False  # values cannot be read into Python, or decide a shape
    supported: frozenset[DType] = dtypes.ANY.members
    default_real = dtypes.float64
    default_complex = dtypes.complex128
    unsigned_total = dtypes.uint64  # of a sum or product of unsigned integers, in the library itself
    cuda_array_interface: Callable[[Native], dict[str, Any]] | None = None

    @abstractmethod
    def adopt(self, data: Native) -> Native:
        """`data`, a NumPy array or scalar or a payload, on this device. Copies only to move it."""

    @abstractmethod
    def to_host(self, data: Native) -> HostArray:
        """`data` as a NumPy array. Copies only to move it."""

    def departing(self, data: Native) -> HostArray:
        """`to_host`, on the way to a device of another library."""
        return self.to_host(data)

    @abstractmethod
    def dtype_of(self, data: Native) -> DType: ...

    @abstractmethod
    def dlpack_device(self) -> tuple[int, int]: ...

    @abstractmethod
    def to_dlpack(self, data: Native, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any: ...

    def wrap(self, native: Any) -> Native:
        """The payload for one of the library's arrays that a program hands over."""
        return self.alias(native)

    def unwrap(self, data: Native) -> Any:
        """The library's array to hand to a program."""
        return self.alias(data)

    def for_caller(self, data: Native) -> Any:
        """The result of a transformed function, for a caller who gave the library's arrays bare."""
        return self.unwrap(data)

    def native_modes(self) -> object:
        """The library's own settings that decide what such a caller's function computes."""
        return self.default_real

    def has_values(self, data: Native) -> bool:
        """Whether the values exist already, so that showing them neither fails nor starts a computation."""
        return True

    # Memory. These answers suit immutable payloads, so a `mutable` backend overrides them.

    def strides(self, data: Native) -> tuple[int, ...]:
        """The bytes from one element to the next along each axis, or () if there is no such thing."""
        return ()

    def is_view(self, op: Op, params: tuple[Any, ...]) -> bool:
        """Whether a write to the result of a view op may show in its operand."""
        return self.mutable

    def is_writable(self, data: Native) -> bool:
        """Whether the natives that write take `data`."""
        return True

    def alias(self, data: Native) -> Native:
        """The same memory, for a receiver who might assign to the attributes of the object that it gets."""
        return data

    def frozen(self, data: Native) -> Native:
        """The same contents, through which the receiver cannot write to `data`."""
        return self.ops["copy"](data)

    def memory_of(self, data: Native) -> object:
        """The object that owns the memory of `data`, for its identity or a weak reference."""
        return data

    def fills_own_memory(self, data: Native) -> bool:
        """Whether `data` is writable, has no negative stride, and uses each byte of `memory_of(data)` once."""
        return True

    def byte_bounds(self, data: Native) -> tuple[int, int]:
        """The half-open range of addresses that a write to `data` could change."""
        return 0, 0

    def share_memory(self, a: Native, b: Native) -> bool:
        """Whether two arrays whose bounds overlap may have an element in common."""
        return False

    # Queues

    def may_be_true(self, data: Native) -> bool:
        """False only if no element is True, and that can be seen without waiting."""
        return True

    def synchronize(self) -> None:  # noqa: B027
        """Wait for the work that has been queued."""

    def using_stream(self, stream: Any) -> AbstractContextManager[None]:
        """A block whose transfer is queued on `stream`, after its source is computed and before its result is used."""
        raise ValueError(f"to_device: device '{self.name}' has no streams, got stream={stream!r}.\nLeave stream out.")
