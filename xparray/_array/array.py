"""The one array class."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from functools import wraps
from types import EllipsisType, ModuleType
from typing import Any, ClassVar, SupportsIndex, TypeAlias, TypeVar, cast, final

import numpy as np

from .._backends.numpy import NumpyBackend
from .._core import primitives
from .._core.backend import HostArray, HostType, NativeTable
from .._core.devices import Device
from .._core.dtypes import DType
from .._core.ops import OPS, Elementwise
from .._core.shapes import Shape
from .._core.strictness import AUDITS
from .._core.values import TRACING

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_PICKLE_FORMAT = 1
_new = object.__new__
_DLPACK_HOST = 1


_Method = TypeVar("_Method", bound=Callable[..., Any])
# By op name, the result dtypes that shortcuts look up. They are filled in below, once the ops exist.
_RESULTS: dict[str, dict[DType, DType]] = {}


def _with_shortcut(name: str, reflected: bool = False) -> Callable[[_Method], _Method]:
    """Give an operator a way to NumPy within one Python call, which saves a fifth of its time on small arrays.

    It is taken on the CPU, for two arrays of one dtype or a real floating-point array and a Python number.
    """
    native, results = NumpyBackend.ops[name], _RESULTS.setdefault(name, {})

    def decorate(method: Any) -> Any:
        @wraps(method)
        def operator(self: Array, other: Any, /) -> Any:
            dtype, device = self._dtype, self._device
            if TRACING or not device._is_cpu:
                return method(self, other)
            if type(other) is Array:
                if other._dtype is not dtype or other._device is not device:
                    return method(self, other)
                operand = other._data
            elif (type(other) is float or type(other) is int) and dtype._kind == "f":
                operand = other
            else:
                return method(self, other)
            result = _new(Array)
            try:
                result._dtype = results[dtype]
                data = native(operand, self._data) if reflected else native(self._data, operand)
            except (KeyError, OverflowError, TypeError, ValueError):
                pass  # the general way words the refusal
            else:
                result._data = data if type(data) is HostType else np.asarray(data)
                result._device = device
                return result
            return method(self, other)

        return operator

    return decorate


@final
class Array:
    """An n-dimensional array with the attributes, methods and operators of the standard, and no others.

    Make one with `asarray` or another creation function.
    """

    __module__ = "xparray"
    __slots__ = ("_data", "_dtype", "_device", "__weakref__")
    _data: Any  # a NumPy array, a CuPy array, or a tracing.Slot
    _dtype: DType
    _device: Device

    # Without this, `np.float64(2) * x` would be an ndarray.
    __array_ufunc__: ClassVar[None] = None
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
        return views.transposed(self)

    @property
    def mT(self) -> Array:
        """The array with its last two axes swapped, as a view."""
        return views.transposed(self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        """The `xparray` module, for any published revision of the standard."""
        if api_version is not None and api_version not in API_VERSIONS:
            raise ValueError(f"__array_namespace__: unknown api_version {api_version!r}. Use one of {API_VERSIONS}.")
        return sys.modules["xparray"]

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
        if self._device._backend.in_host_memory:
            raise AttributeError(f"An array on '{self._device}' has no __cuda_array_interface__.")
        return self._device._backend.cuda_array_interface(tracing.read(self, "__cuda_array_interface__"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        """The contents as a NumPy array, on the CPU only. Elsewhere, use `to_numpy`."""
        return np.array(transfer.implicitly_on_host(self), dtype=dtype, copy=copy)

    def __bool__(self, /) -> bool:
        """Whether a 0-d array is nonzero. NaN is."""
        return bool(transfer.element(self, "bool", "biufc", keeps_magnitude=False))

    def __int__(self, /) -> int:
        """The integer part of a real or boolean 0-d array."""
        return int(transfer.element(self, "int", "biuf", keeps_magnitude=False))

    def __index__(self, /) -> int:
        """The value of a 0-d integer array, for use as an index or a size."""
        return int(transfer.element(self, "operator.index", "iu", keeps_magnitude=False))

    def __float__(self, /) -> float:
        """The value of a real or boolean 0-d array."""
        return float(transfer.element(self, "float", "biuf", keeps_magnitude=True))

    def __complex__(self, /) -> complex:
        """The value of a 0-d array."""
        number = transfer.element(self, "complex", "biufc", keeps_magnitude=True)
        # The standard takes a real NaN to NaN + NaN j.
        return complex(number, number) if type(number) is float and math.isnan(number) else complex(number)

    def __repr__(self) -> str:
        return transfer.describe(self)

    def __format__(self, spec: str) -> str:
        return format(transfer.element(self, "format", "biufc", keeps_magnitude=False), spec) if spec else repr(self)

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
        # NumPy slices a vector in about the time of two Python calls, so this shortcut makes none.
        data = self._data
        if type(key) is slice and not TRACING and key.step is None and data.ndim == 1:
            start, stop, size = key.start, key.stop, data.size
            if (start is None or (type(start) is int and -size <= start <= size)) and (
                stop is None or (type(stop) is int and -size <= stop <= size)
            ):
                result = _new(Array)
                result._data = data[key]
                result._dtype = self._dtype
                result._device = self._device
                return result
        return subscript.get(self, key)

    def __setitem__(self, key: Index | tuple[Index, ...], value: Operand, /) -> None:
        """Write `value`, which must promote to this dtype and broadcast to the selection. See `__getitem__`.

        Integer arrays are not portable here: use `xparray.extra.index_set`.
        """
        subscript.assign(self, key, value)

    def __iter__(self) -> Iterator[Array]:
        """The elements of a 1-D array, as 0-d arrays. For more dimensions, use `unstack`."""
        return subscript.iterate(self)

    # Operators

    def __abs__(self, /) -> Array:
        """``abs(self)``: the magnitude of each element."""
        return arithmetic.unary(primitives.ABS, self)

    def __neg__(self, /) -> Array:
        """``-self``: see `negative`."""
        return arithmetic.unary(primitives.NEGATIVE, self)

    def __pos__(self, /) -> Array:
        """``+self``: see `positive`."""
        return arithmetic.unary(primitives.POSITIVE, self)

    def __invert__(self, /) -> Array:
        """``~self``: see `bitwise_invert`."""
        return arithmetic.unary(primitives.BITWISE_INVERT, self)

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

    @_with_shortcut("equal")
    def __eq__(self, other: Operand, /) -> Array:  # type: ignore[override]
        """``self == other``, elementwise: see `equal`."""
        return arithmetic.binary(primitives.EQUAL, self, other, True)

    @_with_shortcut("not_equal")
    def __ne__(self, other: Operand, /) -> Array:  # type: ignore[override]
        """``self != other``, elementwise: see `not_equal`."""
        return arithmetic.binary(primitives.NOT_EQUAL, self, other, True)

    @_with_shortcut("less")
    def __lt__(self, other: RealOperand, /) -> Array:
        """``self < other``, elementwise: see `less`."""
        return arithmetic.binary(primitives.LESS, self, other, True)

    @_with_shortcut("less_equal")
    def __le__(self, other: RealOperand, /) -> Array:
        """``self <= other``, elementwise: see `less_equal`."""
        return arithmetic.binary(primitives.LESS_EQUAL, self, other, True)

    @_with_shortcut("greater")
    def __gt__(self, other: RealOperand, /) -> Array:
        """``self > other``, elementwise: see `greater`."""
        return arithmetic.binary(primitives.GREATER, self, other, True)

    @_with_shortcut("greater_equal")
    def __ge__(self, other: RealOperand, /) -> Array:
        """``self >= other``, elementwise: see `greater_equal`."""
        return arithmetic.binary(primitives.GREATER_EQUAL, self, other, True)

    @_with_shortcut("add")
    def __add__(self, other: Operand, /) -> Array:
        """``self + other``: see `add`."""
        return arithmetic.binary(primitives.ADD, self, other, True)

    @_with_shortcut("add", reflected=True)
    def __radd__(self, other: Operand, /) -> Array:
        """``other + self``."""
        return arithmetic.binary(primitives.ADD, other, self)

    def __iadd__(self, other: Operand, /) -> Array:
        """``self += other``, which must keep the dtype and shape."""
        return arithmetic.in_place(primitives.ADD, self, other)

    @_with_shortcut("subtract")
    def __sub__(self, other: Operand, /) -> Array:
        """``self - other``: see `subtract`."""
        return arithmetic.binary(primitives.SUBTRACT, self, other, True)

    @_with_shortcut("subtract", reflected=True)
    def __rsub__(self, other: Operand, /) -> Array:
        """``other - self``."""
        return arithmetic.binary(primitives.SUBTRACT, other, self)

    def __isub__(self, other: Operand, /) -> Array:
        """``self -= other``, which must keep the dtype and shape."""
        return arithmetic.in_place(primitives.SUBTRACT, self, other)

    @_with_shortcut("multiply")
    def __mul__(self, other: Operand, /) -> Array:
        """``self * other``: see `multiply`."""
        return arithmetic.binary(primitives.MULTIPLY, self, other, True)

    @_with_shortcut("multiply", reflected=True)
    def __rmul__(self, other: Operand, /) -> Array:
        """``other * self``."""
        return arithmetic.binary(primitives.MULTIPLY, other, self)

    def __imul__(self, other: Operand, /) -> Array:
        """``self *= other``, which must keep the dtype and shape."""
        return arithmetic.in_place(primitives.MULTIPLY, self, other)

    @_with_shortcut("divide")
    def __truediv__(self, other: Operand, /) -> Array:
        """``self / other``: see `divide`."""
        return arithmetic.binary(primitives.DIVIDE, self, other, True)

    @_with_shortcut("divide", reflected=True)
    def __rtruediv__(self, other: Operand, /) -> Array:
        """``other / self``."""
        return arithmetic.binary(primitives.DIVIDE, other, self)

    def __itruediv__(self, other: Operand, /) -> Array:
        """``self /= other``, which must keep the dtype and shape."""
        return arithmetic.in_place(primitives.DIVIDE, self, other)

    def __floordiv__(self, other: RealOperand, /) -> Array:
        """``self // other``: see `floor_divide`."""
        return arithmetic.binary(primitives.FLOOR_DIVIDE, self, other, True)

    def __rfloordiv__(self, other: RealOperand, /) -> Array:
        """``other // self``."""
        return arithmetic.binary(primitives.FLOOR_DIVIDE, other, self)

    def __ifloordiv__(self, other: RealOperand, /) -> Array:
        """``self //= other``, which must keep the dtype and shape."""
        return arithmetic.in_place(primitives.FLOOR_DIVIDE, self, other)

    def __mod__(self, other: RealOperand, /) -> Array:
        """``self % other``: see `remainder`."""
        return arithmetic.binary(primitives.REMAINDER, self, other, True)

    def __rmod__(self, other: RealOperand, /) -> Array:
        """``other % self``."""
        return arithmetic.binary(primitives.REMAINDER, other, self)

    def __imod__(self, other: RealOperand, /) -> Array:
        """``self %= other``, which must keep the dtype and shape."""
        return arithmetic.in_place(primitives.REMAINDER, self, other)

    @_with_shortcut("pow")
    def __pow__(self, other: Operand, /) -> Array:
        """``self ** other``: see `pow`."""
        return arithmetic.binary(primitives.POW, self, other, True)

    def __rpow__(self, other: Operand, /) -> Array:
        """``other ** self``."""
        return arithmetic.binary(primitives.POW, other, self)

    def __ipow__(self, other: Operand, /) -> Array:
        """``self **= other``, which must keep the dtype and shape."""
        return arithmetic.in_place(primitives.POW, self, other)

    def __and__(self, other: IntegerOperand, /) -> Array:
        """``self & other``: see `bitwise_and`."""
        return arithmetic.binary(primitives.BITWISE_AND, self, other, True)

    def __rand__(self, other: IntegerOperand, /) -> Array:
        """``other & self``."""
        return arithmetic.binary(primitives.BITWISE_AND, other, self)

    def __iand__(self, other: IntegerOperand, /) -> Array:
        """``self &= other``, which must keep the dtype and shape."""
        return arithmetic.in_place(primitives.BITWISE_AND, self, other)

    def __or__(self, other: IntegerOperand, /) -> Array:
        """``self | other``: see `bitwise_or`."""
        return arithmetic.binary(primitives.BITWISE_OR, self, other, True)

    def __ror__(self, other: IntegerOperand, /) -> Array:
        """``other | self``."""
        return arithmetic.binary(primitives.BITWISE_OR, other, self)

    def __ior__(self, other: IntegerOperand, /) -> Array:
        """``self |= other``, which must keep the dtype and shape."""
        return arithmetic.in_place(primitives.BITWISE_OR, self, other)

    def __xor__(self, other: IntegerOperand, /) -> Array:
        """``self ^ other``: see `bitwise_xor`."""
        return arithmetic.binary(primitives.BITWISE_XOR, self, other, True)

    def __rxor__(self, other: IntegerOperand, /) -> Array:
        """``other ^ self``."""
        return arithmetic.binary(primitives.BITWISE_XOR, other, self)

    def __ixor__(self, other: IntegerOperand, /) -> Array:
        """``self ^= other``, which must keep the dtype and shape."""
        return arithmetic.in_place(primitives.BITWISE_XOR, self, other)

    def __lshift__(self, other: IntegerOperand, /) -> Array:
        """``self << other``: see `bitwise_left_shift`."""
        return arithmetic.binary(primitives.BITWISE_LEFT_SHIFT, self, other, True)

    def __rlshift__(self, other: IntegerOperand, /) -> Array:
        """``other << self``."""
        return arithmetic.binary(primitives.BITWISE_LEFT_SHIFT, other, self)

    def __ilshift__(self, other: IntegerOperand, /) -> Array:
        """``self <<= other``, which must keep the dtype and shape."""
        return arithmetic.in_place(primitives.BITWISE_LEFT_SHIFT, self, other)

    def __rshift__(self, other: IntegerOperand, /) -> Array:
        """``self >> other``: see `bitwise_right_shift`."""
        return arithmetic.binary(primitives.BITWISE_RIGHT_SHIFT, self, other, True)

    def __rrshift__(self, other: IntegerOperand, /) -> Array:
        """``other >> self``."""
        return arithmetic.binary(primitives.BITWISE_RIGHT_SHIFT, other, self)

    def __irshift__(self, other: IntegerOperand, /) -> Array:
        """``self >>= other``, which must keep the dtype and shape."""
        return arithmetic.in_place(primitives.BITWISE_RIGHT_SHIFT, self, other)


Operand: TypeAlias = Array | bool | int | float | complex
RealOperand: TypeAlias = Array | int | float
IntegerOperand: TypeAlias = Array | int
Index: TypeAlias = SupportsIndex | slice | EllipsisType | Array | None

# These need `Array`, and its methods need them.
from . import arithmetic, decomposition, subscript, tracing, transfer, views  # noqa: E402

NativeTable.decomposed = decomposition.decomposed

for _name, _results in _RESULTS.items():
    _results.update(cast(Elementwise, OPS[_name]).results)
