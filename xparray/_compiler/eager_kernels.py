"""Compiled code behind the eager CPU functions that NumPy lacks."""

import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from .._array import tracing
from .._array.array import Array
from .._core.backend import Native
from .._core.devices import Device
from .._core.dtypes import FROM_NUMPY
from .._tracing.stack import run_under
from .jit import jit

# Arrays go through in blocks of this many elements, so that one kernel serves every shape.
BLOCK = 1 << 14
# Smaller arrays are not worth the wait for a compiler.
_SMALLEST = 1 << 11


class _ThreadState(threading.local):
    in_kernel = False


def accelerate(function: Callable[[Array], Array]) -> None:
    """Make the host's native function for a unary primitive run a compiled kernel on large arrays."""
    cpu = Device("cpu")
    by_element = cpu._ops[function.__name__]
    kernel = jit(function)
    state = _ThreadState()

    def native(x: Native) -> Native:
        # A kernel that could not be compiled runs natively, and so comes back here.
        if x.size < _SMALLEST or state.in_kernel:
            return by_element(x)
        flat = np.require(x, requirements=["C", "A"]).reshape(-1)
        if flat.size < BLOCK:
            flat = np.concatenate([flat, np.zeros(BLOCK - flat.size, flat.dtype)])
        result, dtype = np.empty_like(flat), FROM_NUMPY[x.dtype]
        state.in_kernel = True
        try:
            for start in (*range(0, flat.size - BLOCK, BLOCK), flat.size - BLOCK):
                block = slice(start, start + BLOCK)
                call = partial(kernel, tracing.from_native(flat[block], dtype, cpu))
                result[block] = run_under(None, None, call)._data
        finally:
            state.in_kernel = False
        return (result[: x.size].copy() if x.size < BLOCK else result).reshape(x.shape)

    cpu._ops[function.__name__] = native
