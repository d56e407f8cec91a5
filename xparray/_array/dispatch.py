"""How a call reaches an op: operand checks, then the native function or the thread's trace.

Each function here is the last step of many calls, so it builds its result inline. A quick path, of which each family of
ops has one, refuses nothing: whatever it does not recognise goes the general way, with its rules and messages.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from typing import Any, NoReturn

from .._core import primitives
from .._core.devices import Device, mixed_devices
from .._core.dtypes import FROM_NUMPY, DType
from .._core.ops import Composite, Op
from .._core.promotion import Number
from .._core.restrictions import WATCHED, uses
from .._core.values import TRACING, Scalar, this_thread
from .array import Array
from .tracing import Slot, escaped, from_native, unwrap, wrap

_new = object.__new__


def cast(x: Array, dtype: DType) -> Array:
    """`x` itself if it has `dtype`, else a converted copy."""
    return x if x._dtype is dtype else apply(primitives.ASTYPE, x, dtype._numpy)


def scalar_array(number: Number, dtype: DType, device: Device) -> Array:
    if TRACING:
        return wrap(Scalar(number, dtype, device))
    return from_native(device._ops["full"]((), dtype._numpy.type(number), dtype._numpy), dtype, device)


def explain(op: Op, operands: Sequence[Any], params: tuple[Any, ...], error: Exception) -> NoReturn:
    """Restate a native failure in our words, where we know its cause. Valid calls skip these checks."""
    if any(type(operand) is Array and type(operand._data) is Slot for operand in operands):
        raise escaped() from None
    if op.shape is not None and isinstance(error, ValueError):
        op.result_shape(*[getattr(operand, "shape", ()) for operand in operands], *params)
    raise error


def native_result(data: Any, dtype: DType, device: Device) -> Array:
    """An array around what a native function returned, which may be a NumPy scalar."""
    result = _new(Array)
    result._data = data if type(data) is device._array_type else device._backend.adopt(data)
    result._dtype = dtype
    result._device = device
    return result


def apply(op: Op, x: Array, *params: Any) -> Array:
    """Apply a one-operand op whose arguments have been checked."""
    if WATCHED and x._dtype._kind == "c":
        uses("complex")
    device = x._device
    if TRACING and this_thread.trace is not None:
        return this_thread.trace.apply(op, (x,), device, params)  # type: ignore[no-any-return]
    try:
        data = device._ops[op.name](x._data, *params)
    except Exception as error:
        explain(op, (x,), params, error)
    result = _new(Array)
    result._data = data if type(data) is device._array_type else device._backend.adopt(data)
    result._dtype = FROM_NUMPY[params[-1]] if op.casts else op.results[x._dtype]
    result._device = device
    return result


def apply_many(op: Op, arrays: Sequence[Array], *params: Any) -> Array:
    """Apply an op to several checked arrays. Their devices are checked here."""
    if WATCHED and arrays[-1]._dtype._kind == "c":
        uses("complex")
    device = arrays[0]._device
    natives = []
    for array in arrays:
        if array._device is not device:
            raise mixed_devices(op.name, device, array._device)
        natives.append(array._data)
    if TRACING and this_thread.trace is not None:
        return this_thread.trace.apply(op, arrays, device, params)  # type: ignore[no-any-return]
    natives += params
    try:
        data = device._ops[op.name](*natives)
    except Exception as error:
        explain(op, arrays, params, error)
    result = _new(Array)
    result._data = data if type(data) is device._array_type else device._backend.adopt(data)
    result._dtype = op.results[arrays[op.lead]._dtype]
    result._device = device
    return result


def apply_multi(op: Op, arrays: Sequence[Array], *params: Any) -> tuple[Array, ...]:
    """Apply an op that has several results."""
    if WATCHED and arrays[-1]._dtype._kind == "c":
        uses("complex")
    device = arrays[0]._device
    if TRACING and this_thread.trace is not None:
        return this_thread.trace.apply(op, arrays, device, params)  # type: ignore[no-any-return]
    try:
        parts = device._ops[op.name](*[array._data for array in arrays], *params)
    except Exception as error:
        explain(op, arrays, params, error)
    dtypes = op.results[arrays[0]._dtype]
    dtypes = dtypes if type(dtypes) is tuple else repeat(dtypes)
    return tuple(map(native_result, parts, dtypes, repeat(device)))


def create(op: Op, device: Device, *params: Any) -> Array:
    """Apply an op that has no operands, and whose last parameter is a NumPy dtype.

    If it is composite, its decomposition takes the device first.
    """
    if TRACING and (trace := this_thread.trace) is not None:
        if isinstance(op, Composite):
            return wrap(unwrap(op.decompose(device, *params)))
        return trace.apply(op, (), device, params)  # type: ignore[no-any-return]
    result = _new(Array)
    result._data = device._ops[op.name](*params)
    result._dtype = FROM_NUMPY[params[-1]]
    result._device = device
    return result
