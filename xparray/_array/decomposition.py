"""Stands in for the native function of a composite op, on a backend that has none."""

from typing import Any

from .._core.backend import NativeFunction
from .._core.devices import Device
from .._core.ops import Composite
from .tracing import from_native


def decomposed(op: Composite, device_name: str) -> NativeFunction:
    device = Device(device_name)
    backend, copy = device._backend, device._ops["copy"]

    def wrapped(argument: Any) -> Any:
        is_payload = isinstance(argument, backend.array_type)
        return from_native(argument, backend.dtype_of(argument), device) if is_payload else argument

    def native(*arguments: Any) -> Any:
        has_operands = isinstance(arguments[0], backend.array_type)
        result = op.decompose(*map(wrapped, arguments)) if has_operands else op.decompose(device, *arguments)
        # It may be a view, even of an operand.
        return tuple(copy(part._data) for part in result) if isinstance(result, tuple) else copy(result._data)

    return native
