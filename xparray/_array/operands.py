"""Checks of array and scalar operands, and their common dtype."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.devices import Device, mixed_devices, within_precision
from .._core.dtypes import FROM_NUMPY, Category, DType, float32
from .._core.native_caller import NATIVE_CALLER
from .._core.ops import Op
from .._core.promotion import PROMOTED, Number, admit, fit_scalar, plain_number, promote, promote_scalar
from .._core.restrictions import WATCHED, uses
from .._core.strictness import (
    AUDITS,
    device_refuses,
    is_own_file,
    is_pedantic,
    non_portable,
    report,
)
from .._core.values import TRACING, this_thread
from .array import Array
from .dispatch import apply_many, cast, scalar_array
from .tracing import Slot, escaped, read_only

_PASSING_ON_WRITES = ("xparray._array.", "xparray.testing._stand_ins")
# Python ints that plainly fit each dtype. Small bounds keep the test quick.
_PLAIN_INTS = {
    dtype: range(max(dtype._min, -(2**24)), min(dtype._max, 2**24)) if dtype._kind in "biu" else range(-(2**24), 2**24)
    for dtype in FROM_NUMPY.values()
}


def not_an_array(function: str, x: object, name: str = "x") -> TypeError:
    kind = type(x)
    label = kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
    return TypeError(
        f"{function}: {name} must be an xparray array, got {label}.\nConvert it first: xp.asarray({name})."
    )


def require_array(function: str, x: object, name: str = "x") -> None:
    if type(x) is not Array:
        raise not_an_array(function, x, name)


def accepted(function: str, x: Array, category: Category, name: str = "x") -> Array:
    """Check that `x` is an array of an accepted dtype. Use the result: a lenient strictness level may cast it."""
    if type(x) is not Array:
        raise not_an_array(function, x, name)
    if x._dtype in category.members:
        return x
    return cast(x, within_precision(admit(function, x._dtype, category, name), x._device))


def same_device(function: str, arrays: Sequence[Array]) -> Device:
    device = arrays[0]._device
    for array in arrays:
        if array._device is not device:
            raise mixed_devices(function, device, array._device)
    return device


def promoted(function: str, x1: Array, x2: Array, category: Category) -> tuple[Array, Array]:
    """Check two arrays that must share a device and an accepted dtype, and cast them to it."""
    if type(x1) is not Array or type(x2) is not Array:
        if caller := NATIVE_CALLER.get():
            x1, x2 = caller.operand(x1), caller.operand(x2)
        require_array(function, x1, "x1")
        require_array(function, x2, "x2")
    dtype = operand_pair(function, x1, x2, category)[2]
    return (x1, x2) if x1._dtype is dtype is x2._dtype else (cast(x1, dtype), cast(x2, dtype))


def as_operand(function: str, operand: object, device: Device) -> Array | Number:
    """Check something that may be an array on `device` or a Python scalar."""
    if type(operand) is Array:
        if operand._device is not device:
            raise mixed_devices(function, device, operand._device)
        return operand
    number = plain_number(operand)
    if number is not None:
        if type(operand) is not type(number) and is_pedantic(function):
            problem = f"a {type(operand).__name__} is not a Python {type(number).__name__} in every library."
            non_portable(TypeError, function, problem, f"Convert it first: {type(number).__name__}(value).")
        return number
    if isinstance(operand, np.bool_ | np.number) and operand.dtype.kind != "m":
        problem = f"a NumPy scalar ({operand.dtype}) is not an operand in the array API standard."
        non_portable(TypeError, function, problem, f"Convert it first: {type(operand.item()).__name__}(value).")
        return scalar_array(operand.item(), within_precision(FROM_NUMPY.get(operand.dtype, float32), device), device)
    if (caller := NATIVE_CALLER.get()) and type(converted := caller.operand(operand)) is Array:
        return as_operand(function, converted, device)
    raise not_an_array(function, operand, "operand")


def is_typed_scalar(operand: object, x: Array) -> bool:
    """Whether `operand` is a NumPy scalar and `x` stands under `jit` for an ndarray, with which it keeps its dtype."""
    if not (TRACING and isinstance(operand, np.generic) and operand.dtype in FROM_NUMPY):
        return False
    trace = this_thread.trace
    return trace is not None and trace.recorder is not None and trace.recorder.comes_from_natives(trace.value(x))


def plain_operand(operand: object, dtype: DType) -> int | float | None:
    """`operand` ready for a native function, if it is a Python scalar that plainly suits `dtype`; else None."""
    if type(operand) is float:
        return operand if dtype._kind == "f" else None
    if type(operand) is int and operand in _PLAIN_INTS[dtype]:
        return operand if dtype._kind in "iu" else float(operand) if dtype._kind == "f" else None
    return None


def operand_array(operand: Array | Number, dtype: DType, device: Device) -> Array:
    return cast(operand, dtype) if isinstance(operand, Array) else scalar_array(operand, dtype, device)


def _common_dtype(function: str, x1: Array | Number, x2: Array | Number, category: Category) -> DType:
    """The dtype in which two checked operands, one of them an array, are combined."""
    if isinstance(x1, Array) and isinstance(x2, Array):
        device = x1._device
        dtype = promote(function, x1._dtype, x2._dtype)
    else:
        array: Any = x1 if isinstance(x1, Array) else x2
        scalar: Any = x2 if isinstance(x1, Array) else x1
        device = array._device
        dtype = promote_scalar(function, array._dtype, scalar)
    if dtype not in category.members:
        dtype = admit(function, dtype, category, "x1" if isinstance(x1, Array) else "x2")
    return within_precision(dtype, device)


def operand_pair(function: str, x1: Any, x2: Any, category: Category) -> tuple[Any, Any, DType, Device]:
    """Check two operands of which one may be a scalar. Gives them, their common dtype and their device."""
    array, other = (x1, x2) if type(x1) is Array else (x2, x1)
    if type(array) is not Array:
        raise not_an_array(function, x1, "x1")
    dtype, device = array._dtype, array._device
    if dtype in category.members:
        if type(other) is Array:
            if other._dtype is dtype and other._device is device:
                return x1, x2, dtype, device
        elif (number := plain_operand(other, dtype)) is not None:
            return (x1, number, dtype, device) if array is x1 else (number, x2, dtype, device)
    if is_typed_scalar(other, array):
        other = scalar_array(other.item(), FROM_NUMPY[other.dtype], device)
        x1, x2 = (x1, other) if array is x1 else (other, x2)
    x1, x2 = as_operand(function, x1, device), as_operand(function, x2, device)
    dtype = _common_dtype(function, x1, x2, category)
    if type(x1) is not Array:
        x1 = fit_scalar(function, x1, dtype)
    elif type(x2) is not Array:
        x2 = fit_scalar(function, x2, dtype)
    return x1, x2, dtype, device


def require_values(
    function: str, x: Array, remedy: str = "Keep the shape fixed, for example with xp.where(mask, x, fill)."
) -> None:
    """Refuse a value-dependent shape on a lazy device."""
    if WATCHED:
        uses("data-dependent shapes")
    if x._device._backend.lazy:
        problem = f"the result's shape depends on values, which device '{x._device}' does not know."
        device_refuses(ValueError, function, problem, remedy)
    elif AUDITS:
        report("sync", function, "waits for the values that decide a shape.", remedy, x._device)


def for_promotion(x: Array, dtype: DType) -> Array:
    """`x` ready to be combined with operands whose common dtype is `dtype`.

    NumPy makes the standard's promotions as it goes, which saves a copy. Traces and other backends need the cast.
    """
    if x._dtype is dtype or (x._device._is_cpu and not TRACING and dtype in PROMOTED[x._dtype]):
        return x
    return cast(x, dtype)


def apply_promoting(op: Op, arrays: Sequence[Array], dtype: DType, *params: Any) -> Array:
    """Apply an op that chooses among operands that `for_promotion` has made ready for `dtype`."""
    result = apply_many(op, arrays, *params)
    result._dtype = dtype
    return result


def is_refused_write(x: Array) -> bool:
    """Whether the code that called an operator or assigned to an item may not change `x`. Our own routines may."""
    return x._device._backend.refuses_writes and _is_programs_write()


def is_rebound(x: Array) -> bool:
    """Whether an in-place operator makes a new array, as it does for a caller who gave JAX's or Dask's arrays."""
    stands_for_immutable = type(x._data) is Slot and not x._device._backend.mutable and NATIVE_CALLER.get() is not None
    return _is_programs_write() if stands_for_immutable else is_refused_write(x)


def _is_programs_write() -> bool:
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith(_PASSING_ON_WRITES):
        frame = frame.f_back
    return not is_own_file(frame.f_code.co_filename)


def require_writable(function: str, x: Array) -> None:
    if type(x._data) is Slot:
        raise escaped()
    if not x._device._backend.is_writable(x._data):
        raise read_only(function)
