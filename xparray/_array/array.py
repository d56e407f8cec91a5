"""The one array class."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from types import EllipsisType, ModuleType
from typing import Any, ClassVar, SupportsIndex, TypeAlias, TypeVar, final

import numpy as np

from .._core import primitives
from .._core.backend import HostArray, NativeTable
from .._core.devices import Device
from .._core.dtypes import DType
from .._core.ops import Elementwise
from .._core.promotion import NOT_PLAIN, PLAIN_SCALARS
from .._core.restrictions import WATCHED, uses
from .._core.shapes import Shape
from .._core.strictness import AUDITS, is_pedantic, non_portable
from .._core.values import TRACING
from .._core.versioned import namespace_of
from .ufuncs import UfuncProtocol

_PICKLE_FORMAT = 1
_new = object.__new__
_DLPACK_HOST = 1


_Other = TypeVar("_Other")
_Operator: TypeAlias = Callable[["Array", _Other], "Array"]
_Operators: TypeAlias = tuple[_Operator[_Other], _Operator[_Other], _Operator[_Other]]


def _method(function: Any, name: str, doc: str) -> Any:
    function.__name__, function.__qualname__, function.__doc__ = f"__{name}__", f"Array.__{name}__", doc
    return function


def _operators(op: Elementwise, name: str, symbol: str) -> _Operators[Operand]:
    """An operator's method, its reflected one and its in-place one."""

    def forward(self: Array, other: Operand, /) -> Array:
        return binary(op, self, other, True, False)

    def reflected(self: Array, other: Operand, /) -> Array:
        return binary(op, other, self, True, False)

    def in_place(self: Array, other: Operand, /) -> Array:
        return binary(op, self, other, True, True)

    return (
        _method(forward, name, f"``self {symbol} other``, elementwise: see `{op.name}`."),
        _method(reflected, f"r{name}", f"``other {symbol} self``."),
        _method(in_place, f"i{name}", f"``self {symbol}= other``, which must keep the dtype and shape."),
    )


_real_operators: Callable[[Elementwise, str, str], _Operators[RealOperand]] = _operators
_integer_operators: Callable[[Elementwise, str, str], _Operators[IntegerOperand]] = _operators


@final
class Array:
    """An n-dimensional array with the attributes, methods and operators of the standard, and no others.

    Make one with `asarray` or another creation function.
    """

    __module__ = "xparray"
    __slots__ = ("_data", "_dtype", "_device", "__weakref__")
    _data: Any  # a payload of the device's backend, or a tracing.Slot
    _dtype: DType
    _device: Device

    # Without this, `np.float64(2) * x` would be an ndarray.
    __array_ufunc__: ClassVar[Any] = UfuncProtocol()
    __hash__: ClassVar[None] = None  # type: ignore[assignment]

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("Array: arrays are not constructed directly.\nUse xp.asarray(...) or a creation function.")

    @property
    def dtype(self) -> DType:
        """The data type of the elements."""
        return self._dtype

    @property
    def device(self) -> Device:
        """The device that holds the elements."""
        return self._device

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._data.shape  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._data.ndim  # type: ignore[no-any-return]

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._data.shape)

    @property
    def T(self) -> Array:
        """The transpose of a 2-D array, as a view."""
        if self._data.ndim != 2:
            raise ValueError(
                f"T: expected a 2-D array, got shape {self.shape}.\n"
                "Use x.mT for a stack of matrices, or xp.permute_dims(x, axes)."
            )
        return views.viewed(primitives.PERMUTE_DIMS, self, (1, 0))

    @property
    def mT(self) -> Array:
        """The array with its last two axes swapped, as a view."""
        return views.transposed(self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        """The `xparray` module, or for an older revision one that gives a `PortabilityWarning` for what is newer."""
        return sys.modules["xparray"] if api_version is None else namespace_of(api_version)

    def to_device(self, device: Device | str, /, *, stream: int | Any | None = None) -> Array:
        """A copy on `device`, or this array if it is already there.

        A copy to or from a GPU is queued on `stream`, a CuPy stream or a stream's handle, or else on the current one.
        """
        return transfer.to_device(self, Device(device), stream)

    # Ways out

    def __dlpack__(
        self,
        /,
        *,
        stream: int | Any | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Export as a DLPack capsule. ``dl_device=(1, 0)`` reaches the host from any device."""
        # A consumer such as NumPy offers `max_version` of its own accord, so only a call by name counts.
        if (
            WATCHED
            and (max_version, dl_device, copy) != (None,) * 3
            and "__dlpack__" in sys._getframe(1).f_code.co_names
        ):
            uses("DLPack options")
        data = tracing.read(self, "__dlpack__")
        if AUDITS and dl_device is not None and dl_device[0] == _DLPACK_HOST:
            transfer.report_download("__dlpack__", self)
        return self._device._backend.to_dlpack(data, stream, max_version, dl_device, copy)

    def __dlpack_device__(self, /) -> tuple[int, int]:
        """The DLPack device type and id."""
        return self._device._backend.dlpack_device()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """The memory of an array on a GPU, for Numba, CuPy and their like. Other arrays lack this attribute."""
        export = self._device._backend.cuda_array_interface
        if export is None:
            raise AttributeError(f"An array on '{self._device}' has no __cuda_array_interface__.")
        return export(tracing.read(self, "__cuda_array_interface__"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        """The contents as a NumPy array, on the CPU only. Elsewhere, use `to_numpy`."""
        if self._device._backend.exposes_buffer:
            host = transfer.on_host(self, "numpy.asarray")
        else:
            host = transfer.implicitly_on_host(self)
        return host if dtype is None and not copy else np.array(host, dtype=dtype, copy=copy)

    def __bool__(self, /) -> bool:
        """Whether a 0-d array is nonzero. NaN is."""
        return bool(transfer.element(self, "bool", "biufc", False))

    def __int__(self, /) -> int:
        """The integer part of a real or boolean 0-d array."""
        return int(transfer.element(self, "int", "biuf", False))

    def __index__(self, /) -> int:
        """The value of a 0-d integer array, for use as an index or a size."""
        return int(transfer.element(self, "operator.index", "iu", False))

    def __float__(self, /) -> float:
        """The value of a real or boolean 0-d array."""
        return float(transfer.element(self, "float", "biuf", True))

    def __complex__(self, /) -> complex:
        """The value of a 0-d array."""
        if WATCHED:
            uses("complex")
        number = transfer.element(self, "complex", "biufc", True)
        # The standard takes a real NaN to NaN + NaN j.
        return complex(number, number) if type(number) is float and math.isnan(number) else complex(number)

    def __repr__(self) -> str:
        return transfer.describe(self)

    def __format__(self, spec: str) -> str:
        if spec and is_pedantic("__format__"):
            non_portable(TypeError, "format", "arrays take no format in the array API standard.", "Format float(x).")
        return format(transfer.element(self, "format", "biufc", False), spec) if spec else repr(self)

    def __copy__(self) -> Array:
        return transfer.copy_of(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Array:
        return transfer.copy_of(self)

    def __getstate__(self) -> tuple[int, DType, Device, HostArray]:
        return _PICKLE_FORMAT, self._dtype, self._device, transfer.on_host(self, "pickle")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[0] != _PICKLE_FORMAT:
            raise ValueError(f"pickle: this array has format {state[0]}, which needs a newer xparray.")
        _, self._dtype, self._device, host = state
        self._data = self._device._backend.adopt(np.require(host, self._dtype._numpy, ["ALIGNED", "WRITEABLE"]))

    # Indexing

    def __getitem__(self, key: Index | tuple[Index, ...], /) -> Array:
        """Select with one index for every axis, or with ``...`` for those left over.

        Integers, slices within the axis and None give a view, though one element is a copy. One boolean array, or
        integer arrays and integers for every axis, give a copy.
        """
        if not TRACING:
            data, device = self._data, self._device
            try:
                native = key if type(key) is int and data.ndim == 1 else native_key(self, key, False)
                part = device._ops["index"](data, native)
            except NOT_PLAIN:
                pass
            else:
                result = _new(Array)
                result._data = part if type(part) is device._array_type else device._backend.adopt(part)
                result._dtype = self._dtype
                result._device = device
                return result
        return subscript.get(self, key)

    def __setitem__(self, key: Index | tuple[Index, ...], value: Operand, /) -> None:
        """Write `value`, which must promote to this dtype and broadcast to the selection. See `__getitem__`.

        Integer arrays are not portable here: use `xparray.extra.index_set`.
        """
        data, backend = self._data, self._device._backend
        if not TRACING and (backend.guards_read_only or (backend.mutable and backend.is_writable(data))):
            try:
                native = key if type(key) is int and data.ndim == 1 else native_key(self, key, True)
                if type(value) is Array:
                    stored = subscript.native_value(self, native, value)
                else:
                    stored = PLAIN_SCALARS[self._dtype][type(value)](value)
                self._data = self._device._ops["assign_into"](data, native, stored)
                return
            except NOT_PLAIN:
                pass
        subscript.assign(self, key, value)

    def __iter__(self) -> Iterator[Array]:
        """The elements of a 1-D array, as 0-d arrays. For more dimensions, use `unstack`."""
        return subscript.iterate(self)

    # Operators

    def __abs__(self, /) -> Array:
        """``abs(self)``: the magnitude of each element."""
        return unary(primitives.ABS, self)

    def __neg__(self, /) -> Array:
        """``-self``: see `negative`."""
        return unary(primitives.NEGATIVE, self)

    def __pos__(self, /) -> Array:
        """``+self``: see `positive`."""
        return unary(primitives.POSITIVE, self)

    def __invert__(self, /) -> Array:
        """``~self``: see `bitwise_invert`."""
        return unary(primitives.BITWISE_INVERT, self)

    def __matmul__(self, other: Array, /) -> Array:
        """``self @ other``: see `matmul`."""
        if type(other) is not Array and arithmetic.may_handle_operator(other):
            return NotImplemented
        return arithmetic.matrix_product(self, other)

    def __rmatmul__(self, other: Array, /) -> Array:
        """``other @ self``."""
        return arithmetic.matrix_product(other, self)

    def __imatmul__(self, other: Array, /) -> Array:
        """``self @= other``, which must keep the dtype and shape."""
        return arithmetic.overwrite("matmul", self, arithmetic.matrix_product(self, other))

    __eq__ = _operators(primitives.EQUAL, "eq", "==")[0]  # type: ignore[assignment]
    __ne__ = _operators(primitives.NOT_EQUAL, "ne", "!=")[0]  # type: ignore[assignment]
    __lt__ = _real_operators(primitives.LESS, "lt", "<")[0]
    __le__ = _real_operators(primitives.LESS_EQUAL, "le", "<=")[0]
    __gt__ = _real_operators(primitives.GREATER, "gt", ">")[0]
    __ge__ = _real_operators(primitives.GREATER_EQUAL, "ge", ">=")[0]
    __add__, __radd__, __iadd__ = _operators(primitives.ADD, "add", "+")
    __sub__, __rsub__, __isub__ = _operators(primitives.SUBTRACT, "sub", "-")
    __mul__, __rmul__, __imul__ = _operators(primitives.MULTIPLY, "mul", "*")
    __truediv__, __rtruediv__, __itruediv__ = _operators(primitives.DIVIDE, "truediv", "/")
    __pow__, __rpow__, __ipow__ = _operators(primitives.POW, "pow", "**")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _real_operators(primitives.FLOOR_DIVIDE, "floordiv", "//")
    __mod__, __rmod__, __imod__ = _real_operators(primitives.REMAINDER, "mod", "%")
    __and__, __rand__, __iand__ = _integer_operators(primitives.BITWISE_AND, "and", "&")
    __or__, __ror__, __ior__ = _integer_operators(primitives.BITWISE_OR, "or", "|")
    __xor__, __rxor__, __ixor__ = _integer_operators(primitives.BITWISE_XOR, "xor", "^")
    __lshift__, __rlshift__, __ilshift__ = _integer_operators(primitives.BITWISE_LEFT_SHIFT, "lshift", "<<")
    __rshift__, __rrshift__, __irshift__ = _integer_operators(primitives.BITWISE_RIGHT_SHIFT, "rshift", ">>")


Operand: TypeAlias = Array | bool | int | float | complex
RealOperand: TypeAlias = Array | int | float
IntegerOperand: TypeAlias = Array | int
Index: TypeAlias = SupportsIndex | slice | EllipsisType | Array | None

# These need `Array`, and its methods need them.
from . import arithmetic, decomposition, subscript, tracing, transfer, views  # noqa: E402
from .arithmetic import binary, unary  # noqa: E402
from .keys import native_key  # noqa: E402

NativeTable.decomposed = decomposition.decomposed
