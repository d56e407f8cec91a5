"""What operators and elementwise functions share."""

from __future__ import annotations

from typing import Any

from .._core import primitives
from .._core.devices import Device
from .._core.dtypes import NUMERIC, DType
from .._core.ops import Elementwise
from .._core.promotion import NOT_PLAIN, PLAIN_SCALARS, Number
from .._core.restrictions import WATCHED, uses
from .._core.shapes import broadcasts_to
from .._core.strictness import is_pedantic, non_portable
from .._core.values import TRACING, Scalar, Value, this_thread
from .array import Array
from .dispatch import apply_many, cast, explain, native_result
from .operands import (
    accepted,
    for_promotion,
    is_rebound,
    is_typed_scalar,
    operand_pair,
    promoted,
    require_writable,
)

_new = object.__new__


def may_handle_operator(other: object) -> bool:
    """Whether `other` is of a class that deserves its turn at an operator, rather than our refusal."""
    return not (
        type(other).__module__ == "builtins"
        or isinstance(other, int | float | complex)
        or hasattr(other, "__dlpack__")
        or hasattr(other, "__array__")
    )


def operand_value(operand: Array | Number, dtype: DType, device: Device) -> Value:
    """A checked operand as a traced value of `dtype`."""
    if isinstance(operand, Array):
        return this_thread.trace.value(cast(operand, dtype))  # type: ignore[no-any-return]
    return Scalar(operand, dtype, device)


def unary(op: Elementwise, x: Array) -> Array:
    if type(x) is not Array or (dtype := op.results.get(x._dtype)) is None:
        return unary(op, accepted(op.name, x, op.accepts))
    if WATCHED and x._dtype._kind == "c":
        uses("complex")
    device = x._device
    if TRACING and (trace := this_thread.trace) is not None:
        return trace.wrap(trace.bind(op, (trace.value(x),), (), device))  # type: ignore[no-any-return]
    try:
        data = device._ops[op.name](x._data)
    except Exception as error:
        explain(op, (x,), (), error)
    result = _new(Array)
    result._data = data if type(data) is device._array_type else device._backend.adopt(data)
    result._dtype = dtype
    result._device = device
    return result


def _note_features(x1: Any, x2: Any, is_operator: bool) -> None:
    if not is_operator and type(x1) is not type(x2):
        uses("scalar arguments")
    if (type(x1) is Array and x1._dtype._kind == "c") or (type(x2) is Array and x2._dtype._kind == "c"):
        uses("complex")


def binary(op: Elementwise, x1: Any, x2: Any, is_operator: bool = False, in_place: bool = False) -> Array:
    """Apply an op as a function or an operator does. This is the quick path, for operands that need no cast."""
    if WATCHED and ("complex" in WATCHED or not (is_operator or type(x1) is type(x2))):
        _note_features(x1, x2, is_operator)
    try:
        if TRACING:
            dtype = None
        elif type(x1) is Array:
            left, device = x1._data, x1._device
            if type(x2) is Array:
                right, dtype = x2._data, op.pairs[x1._dtype][x2._dtype] if x2._device is device else None
            else:
                right, dtype = PLAIN_SCALARS[x1._dtype][type(x2)](x2), op.results[x1._dtype]
                if op.check_scalar is not None:
                    op.check_scalar(op.name, right)
        elif type(x2) is Array:
            left, right = PLAIN_SCALARS[x2._dtype][type(x1)](x1), x2._data
            dtype, device = op.results[x2._dtype], x2._device
        else:
            dtype = None
        if in_place:
            backend = x1._device._backend
            if dtype is x1._dtype and (backend.guards_read_only or (backend.mutable and backend.is_writable(left))):
                x1._data = device._ops[op.name](left, right, left)
                return x1  # type: ignore[no-any-return]
        elif dtype is not None:
            data = device._ops[op.name](left, right)
            result = _new(Array)
            result._data = data if type(data) is device._array_type else device._backend.adopt(data)
            result._dtype = dtype
            result._device = device
            return result
    except NOT_PLAIN:
        pass
    if in_place:
        return _update(op, x1, x2)
    if is_operator and type(x2) not in (Array, int, float) and may_handle_operator(x2):
        if type(x2) is DType and is_pedantic(op.name):
            non_portable(TypeError, op.name, "an array is compared with a dtype.", "Compare x.dtype.")
        return NotImplemented  # type: ignore[no-any-return]
    return _combine(op, *_checked_pair(op, x1, x2))


def _native_operand(operand: Any, other: Any, dtype: DType) -> Any:
    if type(operand) is not Array:
        return operand
    return (for_promotion if type(other) is complex else cast)(operand, dtype)._data


def _checked_pair(op: Elementwise, x1: Any, x2: Any) -> tuple[Any, Any, DType, Device]:
    x1, x2, dtype, device = operand_pair(op.name, x1, x2, op.accepts)
    if op.check_scalar is not None and type(x2) is not Array:
        op.check_scalar(op.name, x2)
    return x1, x2, dtype, device


def _combine(op: Elementwise, x1: Any, x2: Any, dtype: DType, device: Device) -> Array:
    if TRACING and (trace := this_thread.trace) is not None:
        values = operand_value(x1, dtype, device), operand_value(x2, dtype, device)
        return trace.wrap(trace.bind(op, values, (), device))  # type: ignore[no-any-return]
    try:
        data = device._ops[op.name](_native_operand(x1, x2, dtype), _native_operand(x2, x1, dtype))
    except Exception as error:
        explain(op, (x1, x2), (), error)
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


def _update(op: Elementwise, x: Array, other: Any) -> Array:
    narrows = is_typed_scalar(other, x)
    _, other, dtype, device = _checked_pair(op, x, other)
    if narrows and dtype._kind == x._dtype._kind:
        return overwrite(op.name, x, cast(_combine(op, x, other, dtype, device), x._dtype))
    _check_in_place(op.name, x, dtype, other._data.shape if type(other) is Array else ())
    if (TRACING and this_thread.trace is not None) or not device._backend.mutable:
        return overwrite(op.name, x, _combine(op, x, other, dtype, device))
    require_writable(op.name, x)
    try:
        x._data = device._ops[op.name](x._data, other._data if type(other) is Array else other, x._data)
    except Exception as error:
        explain(op, (x, other), (), error)
    return x


def overwrite(function: str, x: Array, new: Array) -> Array:
    """Finish an in-place operator by storing `new` in `x`. Gives the array to which Python then binds the name."""
    _check_in_place(function, x, new._dtype, new.shape)
    if new.shape != x.shape:
        raise ValueError(f"{function}: an in-place operator would change the shape from {x.shape} to {new.shape}.")
    if is_rebound(x):
        return new
    if TRACING and (trace := this_thread.trace) is not None:
        trace.write(x, trace.value(new))
    else:
        require_writable(function, x)
        x._data = x._device._ops["assign_into"](x._data, ..., new._data)
    return x


def matrix_product(x1: Array, x2: Array) -> Array:
    if type(x1) is not Array or type(x2) is not Array or x1._dtype is not x2._dtype or x1._dtype._kind == "b":
        x1, x2 = promoted("matmul", x1, x2, NUMERIC)
    return apply_many(primitives.MATMUL, (x1, x2))
