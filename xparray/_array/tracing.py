"""An array under a trace: its slot, and the ways between arrays and values. `_tracing.trace` has the rest."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from .._core.backend import Native
from .._core.devices import Device
from .._core.dtypes import DType
from .._core.ops import Op
from .._core.values import TRACING, Concrete, Value, this_thread
from .array import Array

if TYPE_CHECKING:
    from .._tracing.trace import Trace

_new = object.__new__


def escaped() -> RuntimeError:
    return RuntimeError(
        "An array made under xp.jit or xp.grad was used after that call ended, or from another thread.\n"
        "Return it from the function, or write it into an existing array: state[...] = value."
    )


class Slot:
    """The current value of one array under a trace.

    A view has a `parent`, and shares the `root` of its memory. Each write advances the root's `clock`; a slot that
    was last brought up to date (`seen`) before that is stale.
    """

    __slots__ = (
        "value", "shape", "ndim", "trace", "root", "clock", "seen", "parent", "op", "params", "outside", "scope",
        "epoch", "__weakref__",
    )  # fmt: skip

    def __init__(self, value: Value, trace: Trace) -> None:
        self.value, self.shape, self.ndim, self.trace = value, value.shape, len(value.shape), trace
        self.clock = self.seen = 0
        self.root: Slot | None = None
        self.parent: Slot | None = None
        self.op: Op | None = None
        self.params: tuple[Any, ...] = ()
        self.outside, self.epoch = False, trace.epoch
        self.scope: object = None  # the innermost body of a loop or branch that has made or met it

    def current(self) -> Value:
        if self.seen != (self.root or self).clock:
            raise RuntimeError(
                f"An array of shape {self.shape} was read after its memory was written through another view, which "
                "xp.jit and xp.grad cannot follow.\n"
                "Take the view again after the write, or copy it before: xp.asarray(view, copy=True)."
            )
        return self.value

    def _escaped(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise escaped()

    # Eager code hands payloads to the native library unexamined, so an escaped slot must object by itself.
    __array__ = __array_ufunc__ = __array_function__ = __getitem__ = __setitem__ = _escaped


# A `__getattr__` would do the same, but would slow every read of a slot's own attributes.
for _name in dir(np.ndarray):
    if not _name.startswith("_") and not hasattr(Slot, _name):
        setattr(Slot, _name, property(Slot._escaped))


def read_only(function: str) -> ValueError:
    return ValueError(
        f"{function}: the array is read-only, as broadcast arrays and read-only buffers are.\n"
        "Copy it first: xp.asarray(x, copy=True)."
    )


def active() -> Trace | None:
    """The calling thread's trace."""
    return this_thread.trace if TRACING else None


def from_native(data: Native, dtype: DType, device: Device) -> Array:
    array = _new(Array)
    array._data, array._dtype, array._device = data, dtype, device
    return array


def wrap(value: Value) -> Array:
    """`value` as an array, traced or not. Outside a trace it shares a concrete value's memory."""
    trace = active()
    if trace is not None:
        return trace.wrap(value)
    return from_native(value.read("wrap", True), value.dtype, value.device)


def unwrap(array: Array) -> Value:
    """The current value of `array`, traced or not."""
    trace = active()
    if trace is not None:
        return trace.value(array)
    if type(array._data) is Slot:
        raise escaped()
    return Concrete(array._data, array._dtype, array._device)


def read(array: Array, function: str, keeps_magnitude: bool = True) -> Native:
    """The contents of `array` as a native array, or an error that says why a trace cannot give them."""
    trace = active()
    if trace is None:
        if type(array._data) is Slot:
            raise escaped()
        return array._data
    # A write through the result would change what the trace has recorded.
    return array._device._backend.frozen(trace.value(array).read(function, keeps_magnitude))
