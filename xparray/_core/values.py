"""The immutable values that traces work on, and `bind`, which sends an op to the innermost interpreter that wants it.

An `Array` is a mutable name for a value; `_array.tracing` keeps that mapping. Below it nothing mutates.
"""

import itertools
import threading
from typing import Any

from .backend import Native
from .devices import Device
from .dtypes import DType
from .ops import Control, Elementwise, Family, Op
from .promotion import Number
from .shapes import Shape

_levels = itertools.count()


class Interpreter:
    """Gives the primitive ops a meaning. This one runs them natively, and each transform has a subclass.

    Of two that are at work together, the one made later is nested deeper and has the higher `level`.
    """

    def __init__(self) -> None:
        self.level = next(_levels)

    def process(self, op: Op, args: "tuple[Value, ...]", params: tuple[Any, ...], device: Device) -> Any:
        """The value of the op's result, or a tuple of them. No operand belongs to a higher level."""
        if op.family is Family.CALL:
            return params[0](*args)
        if type(op) is Control:
            return op.run(self.process, args, *params)
        if op.family is Family.HOST:
            results = params[0](*[arg.read(op.name, True) for arg in args])
            return tuple(Concrete(data, like.dtype, like.device) for data, like in zip(results, params[0].likes))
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
        dtype, adopt = op.result_dtype(args, params), device._backend.adopt
        if isinstance(result, tuple):
            dtypes = dtype if isinstance(dtype, tuple) else itertools.repeat(dtype)
            return tuple(Concrete(adopt(part), each, device) for part, each in zip(result, dtypes))
        return Concrete(result if type(result) is device._array_type else adopt(result), dtype, device)


EAGER = Interpreter()
# For ops that a better way of running natively is known for. `_tracing.versions` fills it.
IN_PLACE_OF_EAGER: dict[Op, Interpreter] = {}


class Value:
    """Array contents that never change. `interpreter` takes the ops on it, and `level` is that interpreter's."""

    __slots__ = ("shape", "dtype", "device")

    shape: Shape
    dtype: DType
    device: Device
    interpreter = EAGER
    level = EAGER.level

    def read(self, function: str, keeps_magnitude: bool) -> Native:
        """The contents, or an error naming `function`.

        `keeps_magnitude` is True where the reader could go on computing with the number, and so cut a gradient.
        """
        raise NotImplementedError


class Like(Value):
    """The shape, dtype and device of a value, with no contents."""

    __slots__ = ()

    def __init__(self, shape: Shape, dtype: DType, device: Device) -> None:
        self.shape, self.dtype, self.device = shape, dtype, device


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


class _ThreadState(threading.local):
    trace: Any = None
    recorder: Interpreter | None = None  # the innermost, which stands in for native execution


this_thread = _ThreadState()
# Empty unless some thread is tracing, so eager code learns that none is from one truth test.
TRACING: list[object] = []


def bind(op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
    """Apply a primitive op to values, for a result on `device`. Gives a value, or a tuple of them."""
    innermost = this_thread.recorder or IN_PLACE_OF_EAGER.get(op, EAGER)
    for arg in args:
        if arg.level > innermost.level:
            innermost = arg.interpreter
    return innermost.process(op, args, params, device)
