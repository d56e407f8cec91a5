"""Lets a compiled kernel stand in for a native function that is slow on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._array import tracing
from .._array.arithmetic import unary
from .._array.array import Array
from .._core.backend import Native
from .._core.devices import Device
from .._core.ops import Elementwise, Op
from .._core.values import EAGER, Concrete, Interpreter, Value, bind, this_thread
from .._tracing.stack import run_under


class HostKernel(Interpreter):
    """Applies a unary op, by ``kernel(vector)`` for large arrays in host memory.

    It takes the place of native execution, beneath every transform, so that `grad` records the op as it always does.
    """

    def __init__(self, op: Elementwise, kernel: Callable[[Native], Native], smallest: float) -> None:
        self.op, self.kernel, self.smallest, self.level = op, kernel, smallest, EAGER.level

    def __call__(self, x: Array) -> Array:
        is_large = type(x) is Array and x.size >= self.smallest and x._dtype in self.op.results
        if not is_large or x._device._array_type is not np.ndarray or this_thread.recorder is not None:
            return unary(self.op, x)
        if tracing.active() is None:
            return tracing.from_native(self._native(tracing.read(x, self.op.name)), x._dtype, x._device)
        value = tracing.unwrap(x)
        return tracing.wrap(run_under(tracing.active(), self, lambda: bind(self.op, (value,), (), x._device)))

    def process(self, op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
        if op is not self.op or type(x := args[0]) is not Concrete:
            return super().process(op, args, params, device)
        return Concrete(run_under(None, None, lambda: self._native(x.data)), x.dtype, device)

    def _native(self, data: Native) -> Native:
        return self.kernel(np.require(data, requirements=["C", "A"]).reshape(-1)).reshape(data.shape)
