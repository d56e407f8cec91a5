"""The immutable values that traces work on, and `bind`, which sends an op to whoever owns its operands.

An `Array` is a mutable name for a value; `_api.tracing` keeps that mapping. Below it nothing mutates.
"""

import threading
from typing import Any, Protocol

from .backend import Native
from .devices import Device
from .dtypes import DType
from .ops import Elementwise, Op
from .promotion import Number
from .shapes import Shape

DTypes = DType | tuple[DType, ...]  # a tuple for an op with several results


class Value:
    """Array contents that never change."""

    __slots__ = ("shape", "dtype", "device")
    shape: Shape
    dtype: DType
    device: Device

    # Each `grad` owns a positive level, and the innermost has the highest.
    level = 0

    def process(self, op: Op, args: "tuple[Value, ...]", params: tuple[Any, ...], dtype: DTypes, device: Device) -> Any:
        """Take an op in which this is the operand of the highest positive level."""
        raise NotImplementedError

    def read(self, function: str, keeps_magnitude: bool) -> Native:
        """The contents, or an error naming `function`.

        `keeps_magnitude` is True where the reader could go on computing with the number, and so cut a gradient.
        """
        raise NotImplementedError


class Concrete(Value):
    __slots__ = ("data",)

    def __init__(self, data: Native, dtype: DType, device: Device) -> None:
        self.data, self.shape, self.dtype, self.device = data, data.shape, dtype, device

    def read(self, function: str, keeps_magnitude: bool) -> Native:
        return self.data


class Scalar(Value):
    """A 0-d value that has no memory on its device. `number` is a NumPy scalar."""

    __slots__ = ("number",)

    def __init__(self, number: Number, dtype: DType, device: Device) -> None:
        self.number, self.shape, self.dtype, self.device = dtype._numpy.type(number), (), dtype, device

    def read(self, function: str, keeps_magnitude: bool) -> Native:
        return self.device._ops["full"]((), self.number, self.dtype._numpy)


class Recorder(Protocol):
    """What `jit` puts beneath all gradient levels, in place of native execution."""

    def record(
        self, op: Op, args: tuple[Value, ...], params: tuple[Any, ...], dtype: DTypes, device: Device
    ) -> Any: ...

    def capture(self, array: Any) -> Value:
        """The value of an `Array` from outside the trace."""

    def borrow(self, source: Native, dtype: DType, device: Device) -> Any:
        """An `Array` for a native array that the traced function passed to `asarray`."""


class _ThreadState(threading.local):
    recorder: Recorder | None = None
    trace: Any = None


this_thread = _ThreadState()
# One entry per thread that is tracing, so eager code learns that none is from one truth test.
TRACING: list[object] = []


def bind(op: Op, args: tuple[Value, ...], params: tuple[Any, ...], dtype: DTypes, device: Device) -> Any:
    """Apply a primitive op to values. Gives a value, or a tuple of them if `dtype` is a tuple."""
    owner, level = None, 0
    for arg in args:
        if arg.level > level:
            owner, level = arg, arg.level
    if owner is not None:
        return owner.process(op, args, params, dtype, device)
    recorder = this_thread.recorder
    if recorder is not None:
        return recorder.record(op, args, params, dtype, device)
    return execute(op, args, params, dtype, device)


def execute(op: Op, args: tuple[Value, ...], params: tuple[Any, ...], dtype: DTypes, device: Device) -> Any:
    """Run a primitive op natively on concrete values."""
    if type(op) is Elementwise and len(args) > 1 and any(type(arg) is Concrete for arg in args):
        natives = [arg.number if type(arg) is Scalar else arg.read(op.name, True) for arg in args]
    else:
        natives = [arg.read(op.name, True) for arg in args]
    try:
        result = device._ops[op.name](*natives, *params)
    except ValueError:
        if op.shape is not None:
            op.result_shape(*[arg.shape for arg in args], *params)
        raise
    adopt = device._backend.adopt
    if isinstance(dtype, tuple):
        return tuple(Concrete(adopt(part), each, device) for part, each in zip(result, dtype))
    return Concrete(result if type(result) is device._array_type else adopt(result), dtype, device)
