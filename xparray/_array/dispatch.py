"""How a call reaches an op: operand checks, then the native function or the thread's trace.

`unary`, `binary` and `apply` are the hot paths, so each builds its result inline. The commonest functions begin with a
shortcut past `apply`: when nothing traces and the arguments are plainly valid, they call the native table themselves.
A shortcut refuses nothing, so every rule and message stays on the general way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from .._core.devices import Device, mixed_devices, within_precision
from .._core.dtypes import FROM_NUMPY, Category, DType, float32
from .._core.ops import Elementwise, Op, same_shape
from .._core.promotion import PROMOTED, Number, admit, fit_scalar, plain_number, promote, promote_scalar
from .._core.shapes import Shape, broadcasts_to
from .._core.strictness import AUDITS, device_refuses, non_portable, report
from .._core.values import TRACING, Scalar, Value, bind, this_thread
from .array import Array
from .tracing import Slot, escaped, from_native, read_only, unwrap, wrap

_new = object.__new__

# Python ints that plainly fit each dtype. Small bounds keep the test quick.
_PLAIN_INTS = {
    dtype: range(max(dtype._min, -(2**24)), min(dtype._max, 2**24)) if dtype._kind in "biu" else range(-(2**24), 2**24)
    for dtype in FROM_NUMPY.values()
}

# Its parameter is the NumPy dtype.
ASTYPE = Op("astype", same_shape)


def not_an_array(function: str, x: object, name: str = "x") -> TypeError:
    kind = type(x)
    label = kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__.partition('.')[0]}.{kind.__name__}"
    return TypeError(
        f"{function}: {name} must be an xparray array, got {label}.\nConvert it first: xp.asarray({name})."
    )


def require_array(function: str, x: object, name: str = "x") -> None:
    if type(x) is not Array:
        raise not_an_array(function, x, name)


def cast(x: Array, dtype: DType) -> Array:
    """`x` itself if it has `dtype`, else a converted copy."""
    return x if x._dtype is dtype else apply(ASTYPE, x, dtype, dtype._numpy)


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
    require_array(function, x1, "x1")
    require_array(function, x2, "x2")
    dtype = common_dtype(function, x1, x2, category)
    return cast(x1, dtype), cast(x2, dtype)


def as_operand(function: str, operand: object, device: Device) -> Array | Number:
    """Check something that may be an array on `device` or a Python scalar."""
    if type(operand) is Array:
        if operand._device is not device:
            raise mixed_devices(function, device, operand._device)
        return operand
    number = plain_number(operand)
    if number is not None:
        return number
    if isinstance(operand, np.bool_ | np.number) and operand.dtype.kind != "m":
        problem = f"a NumPy scalar ({operand.dtype}) is not an operand in the array API standard."
        non_portable(TypeError, function, problem, f"Convert it first: {type(operand.item()).__name__}(value).")
        return scalar_array(operand.item(), within_precision(FROM_NUMPY.get(operand.dtype, float32), device), device)
    raise not_an_array(function, operand, "operand")


def may_handle_operator(other: object) -> bool:
    """Whether `other` is of a class that deserves its turn at an operator, rather than our refusal."""
    return not (
        type(other).__module__ == "builtins"
        or isinstance(other, int | float | complex)
        or hasattr(other, "__dlpack__")
        or hasattr(other, "__array__")
    )


def scalar_array(number: Number, dtype: DType, device: Device) -> Array:
    if TRACING:
        return wrap(Scalar(number, dtype, device))
    return from_native(device._ops["full"]((), dtype._numpy.type(number), dtype._numpy), dtype, device)


def plain_operand(operand: object, dtype: DType) -> int | float | None:
    """`operand` ready for a native function, if it is a Python scalar that plainly suits `dtype`; else None."""
    if type(operand) is float:
        return operand if dtype._kind == "f" else None
    if type(operand) is int and operand in _PLAIN_INTS[dtype]:
        return operand if dtype._kind in "iu" else float(operand) if dtype._kind == "f" else None
    return None


def operand_array(operand: Array | Number, dtype: DType, device: Device) -> Array:
    return cast(operand, dtype) if isinstance(operand, Array) else scalar_array(operand, dtype, device)


def common_dtype(function: str, x1: Array | Number, x2: Array | Number, category: Category) -> DType:
    """The dtype in which two checked operands, one of them an array, are combined."""
    if isinstance(x1, Array) and isinstance(x2, Array):
        device = same_device(function, (x1, x2))
        if x1._dtype is x2._dtype and x1._dtype in category.members:
            return x1._dtype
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
    if type(x1) is Array:
        device = x1._device
        x2 = as_operand(function, x2, device)
    elif type(x2) is Array:
        device = x2._device
        x1 = as_operand(function, x1, device)
    else:
        raise not_an_array(function, x1, "x1")
    dtype = common_dtype(function, x1, x2, category)
    if type(x1) is not Array:
        x1 = fit_scalar(function, x1, dtype)
    elif type(x2) is not Array:
        x2 = fit_scalar(function, x2, dtype)
    return x1, x2, dtype, device


def _explain(op: Op, operands: Sequence[Any], params: tuple[Any, ...], error: Exception) -> NoReturn:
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


def apply(op: Op, x: Array, dtype: DType, *params: Any) -> Array:
    """Apply a one-operand op whose arguments have been checked."""
    device = x._device
    if TRACING and this_thread.trace is not None:
        return this_thread.trace.apply(op, (x,), dtype, device, params)  # type: ignore[no-any-return]
    try:
        data = device._ops[op.name](x._data, *params)
    except Exception as error:
        _explain(op, (x,), params, error)
    result = _new(Array)
    result._data = data if type(data) is device._array_type else device._backend.adopt(data)
    result._dtype = dtype
    result._device = device
    return result


def apply_many(op: Op, arrays: Sequence[Array], dtype: DType, *params: Any) -> Array:
    """Apply an op to several checked arrays. Their devices are checked here."""
    device = arrays[0]._device
    natives = []
    for array in arrays:
        if array._device is not device:
            raise mixed_devices(op.name, device, array._device)
        natives.append(array._data)
    if TRACING and this_thread.trace is not None:
        return this_thread.trace.apply(op, arrays, dtype, device, params)  # type: ignore[no-any-return]
    natives += params
    try:
        data = device._ops[op.name](*natives)
    except Exception as error:
        _explain(op, arrays, params, error)
    return native_result(data, dtype, device)


def apply_multi(op: Op, arrays: Sequence[Array], dtypes: tuple[DType, ...], *params: Any) -> tuple[Array, ...]:
    """Apply an op that has one result for each of `dtypes`."""
    device = same_device(op.name, arrays)
    if TRACING and this_thread.trace is not None:
        return this_thread.trace.apply(op, arrays, dtypes, device, params)  # type: ignore[no-any-return]
    try:
        parts = device._ops[op.name](*[array._data for array in arrays], *params)
    except Exception as error:
        _explain(op, arrays, params, error)
    return tuple(from_native(device._backend.adopt(part), dtype, device) for part, dtype in zip(parts, dtypes))


def create(op: Op, dtype: DType, device: Device, *params: Any) -> Array:
    """Apply an op that has no operands. If it is composite, its decomposition takes the device first."""
    if TRACING and (trace := this_thread.trace) is not None:
        if op.decompose is not None:
            return wrap(unwrap(op.decompose(device, *params)))
        return trace.apply(op, (), dtype, device, params)  # type: ignore[no-any-return]
    result = _new(Array)
    result._data = device._ops[op.name](*params)
    result._dtype = dtype
    result._device = device
    return result


def require_values(
    function: str, x: Array, remedy: str = "Keep the shape fixed, for example with xp.where(mask, x, fill)."
) -> None:
    """Refuse a value-dependent shape on a lazy device."""
    if x._device._backend.lazy:
        problem = f"the result's shape depends on values, which device '{x._device}' does not know."
        device_refuses(ValueError, function, problem, remedy)
    elif AUDITS:
        report("sync", function, "waits for the values that decide a shape.", remedy, x._device)


def operand_value(operand: Array | Number, dtype: DType, device: Device) -> Value:
    """A checked operand as a traced value of `dtype`."""
    if isinstance(operand, Array):
        return this_thread.trace.value(cast(operand, dtype))  # type: ignore[no-any-return]
    return Scalar(operand, dtype, device)


def unary(op: Elementwise, x: Array) -> Array:
    if type(x) is not Array or (dtype := op.results.get(x._dtype)) is None:
        return unary(op, accepted(op.name, x, op.accepts))
    device = x._device
    if TRACING and (trace := this_thread.trace) is not None:
        return trace.wrap(bind(op, (trace.value(x),), (), dtype, device))  # type: ignore[no-any-return]
    try:
        data = device._ops[op.name](x._data)
    except Exception as error:
        _explain(op, (x,), (), error)
    result = _new(Array)
    result._data = data if type(data) is device._array_type else device._backend.adopt(data)
    result._dtype = dtype
    result._device = device
    return result


def binary(op: Elementwise, x1: Any, x2: Any, is_operator: bool = False) -> Array:
    """Apply an elementwise op. The commonest operands are recognised here; all others go the general way."""
    if TRACING:
        return _binary_in_general(op, x1, x2, is_operator)
    try:
        if type(x1) is Array:
            left, dtype, device = x1._data, x1._dtype, x1._device
            if type(x2) is Array:
                right = x2._data if x2._device is device else None
                dtype = op.results[dtype] if x2._dtype is dtype else op.pairs[dtype][x2._dtype]
            elif type(x2) is float:
                right = x2 if dtype._kind == "f" else None
                dtype = op.results[dtype]
            else:
                right, dtype = plain_operand(x2, dtype), op.results[dtype]
                if type(right) is int and op.check_scalar is not None:
                    op.check_scalar(op.name, right)
        elif type(x2) is Array:
            dtype, device = op.results[x2._dtype], x2._device
            left = x1 if type(x1) is float and x2._dtype._kind == "f" else plain_operand(x1, x2._dtype)
            right = None if left is None else x2._data
        else:
            right = None
    except KeyError:
        right = None
    if right is None:
        return _binary_in_general(op, x1, x2, is_operator)
    try:
        data = device._ops[op.name](left, right)
    except Exception as error:
        _explain(op, (x1, x2), (), error)
    result = _new(Array)
    result._data = data if type(data) is device._array_type else device._backend.adopt(data)
    result._dtype = dtype
    result._device = device
    return result


def for_promotion(x: Array, dtype: DType) -> Array:
    """`x` ready to be combined with operands whose common dtype is `dtype`.

    NumPy makes the standard's promotions as it goes, which saves a copy. Traces and other backends need the cast.
    """
    if x._dtype is dtype or (x._device._is_cpu and not TRACING and dtype in PROMOTED[x._dtype]):
        return x
    return cast(x, dtype)


def _native_operand(operand: Any, other: Any, dtype: DType) -> Any:
    if type(operand) is not Array:
        return operand
    return (for_promotion if type(other) is complex else cast)(operand, dtype)._data


def _checked_pair(op: Elementwise, x1: Any, x2: Any) -> tuple[Any, Any, DType, Device]:
    x1, x2, dtype, device = operand_pair(op.name, x1, x2, op.accepts)
    if op.check_scalar is not None and type(x2) is not Array:
        op.check_scalar(op.name, x2)
    return x1, x2, dtype, device


def _binary_in_general(op: Elementwise, x1: Any, x2: Any, is_operator: bool) -> Array:
    if is_operator and type(x2) not in (Array, int, float) and may_handle_operator(x2):
        return NotImplemented  # type: ignore[no-any-return]
    return _combine(op, *_checked_pair(op, x1, x2))


def _combine(op: Elementwise, x1: Any, x2: Any, dtype: DType, device: Device) -> Array:
    if TRACING and (trace := this_thread.trace) is not None:
        values = operand_value(x1, dtype, device), operand_value(x2, dtype, device)
        return trace.wrap(bind(op, values, (), op.results[dtype], device))  # type: ignore[no-any-return]
    try:
        data = device._ops[op.name](_native_operand(x1, x2, dtype), _native_operand(x2, x1, dtype))
    except Exception as error:
        _explain(op, (x1, x2), (), error)
    return native_result(data, op.results[dtype], device)


def _check_in_place(function: str, x: Array, dtype: DType, shape: tuple[int, ...]) -> None:
    if dtype is not x._dtype:
        raise TypeError(
            f"{function}: an in-place operator would change the dtype from {x._dtype._name} to {dtype._name}.\n"
            "Cast the right operand, xp.astype(x2, x1.dtype), or use the operator that makes a new array."
        )
    if not broadcasts_to(shape, x.shape):
        raise ValueError(
            f"{function}: shape {shape} does not broadcast to {x.shape}, which an in-place operator must keep.\n"
            "Use the operator that makes a new array."
        )


def require_writable(function: str, x: Array) -> None:
    if type(x._data) is Slot:
        raise escaped()
    if not x._device._backend.is_writable(x._data):
        raise read_only(function)


def matching_operand(operand: Any, x: Array, shape: Shape) -> Any:
    """`operand` ready for a native function, if it can plainly be written to a `shape` of `x`; else None."""
    if type(operand) is not Array:
        return plain_operand(operand, x._dtype)
    if operand._dtype is x._dtype and operand._device is x._device and operand._data.shape in (shape, ()):
        return operand._data
    return None


def in_place(op: Elementwise, x: Array, other: Any) -> Array:
    right = None if TRACING or x._dtype not in op.results else matching_operand(other, x, x._data.shape)
    if right is None:
        _, other, dtype, device = _checked_pair(op, x, other)
        _check_in_place(op.name, x, dtype, other._data.shape if type(other) is Array else ())
        if TRACING and this_thread.trace is not None:
            return overwrite(op.name, x, _combine(op, x, other, dtype, device))
        right = other._data if type(other) is Array else other
    elif type(right) is int and op.check_scalar is not None:
        op.check_scalar(op.name, right)
    require_writable(op.name, x)
    try:
        x._device._ops[op.name](x._data, right, x._data)
    except Exception as error:
        _explain(op, (x, other), (), error)
    return x


def overwrite(function: str, x: Array, new: Array) -> Array:
    """Finish an in-place operator by storing `new` in `x`."""
    _check_in_place(function, x, new._dtype, new.shape)
    if new.shape != x.shape:
        raise ValueError(f"{function}: an in-place operator would change the shape from {x.shape} to {new.shape}.")
    if TRACING and (trace := this_thread.trace) is not None:
        trace.write(x, trace.value(new))
    else:
        require_writable(function, x)
        x._device._ops["assign_into"](x._data, ..., new._data)
    return x
