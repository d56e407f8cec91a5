"""Mutable arrays over immutable values: the part of tracing that `jit` and `grad` share.

The outermost `jit` or `grad` of a thread opens one `Trace`. While it is open, each `Array` stands for a `Slot`, which
holds its current value, and a write gives the slot a new one. Arrays made inside carry their slot as their payload.
Arrays from outside are looked up in the trace and left untouched, so a failed trace changes nothing and other threads
can keep using them; whoever opened the trace writes their final values back.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from .._core.backend import Native
from .._core.devices import Device
from .._core.dtypes import DType
from .._core.ops import Composite, Op
from .._core.overlap import check_writes
from .._core.values import TRACING, Concrete, DTypes, Recorder, Scalar, Value, bind, this_thread
from .array import Array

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
        "value", "shape", "ndim", "trace", "root", "clock", "seen", "parent", "op", "params", "outside", "__weakref__"
    )  # fmt: skip

    def __init__(self, value: Value, trace: Trace) -> None:
        self.value, self.shape, self.ndim, self.trace = value, value.shape, len(value.shape), trace
        self.clock = self.seen = 0
        self.root: Slot | None = None
        self.parent: Slot | None = None
        self.op: Op | None = None
        self.params: tuple[Any, ...] = ()
        self.outside = False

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


# For each written slot that is still in use, its value, `seen` and `clock` before the first write.
Savepoint = weakref.WeakKeyDictionary[Slot, tuple[Value, int, int]]


class Trace:
    """The slots of one outermost `jit` or `grad` call. Use it as a context manager.

    With `snapshot`, outside arrays are copied when first read, for values that must outlive the call.
    """

    def __init__(self, recorder: Recorder | None = None, snapshot: bool = False) -> None:
        self.recorder, self.snapshot = recorder, snapshot
        self.outside: dict[int, tuple[Array, Slot]] = {}
        # By `id`, outside arrays that already have a slot because they are arguments.
        self.aliases: dict[int, Slot] = {}
        self._savepoints: list[Savepoint] = []
        self._constants: list[weakref.ref[Array]] = []
        self._prune_at = 64

    def __enter__(self) -> Trace:
        assert this_thread.trace is None
        this_thread.trace, this_thread.recorder = self, self.recorder
        TRACING.append(None)
        return self

    def __exit__(self, *exception: object) -> None:
        TRACING.pop()
        this_thread.trace = this_thread.recorder = None
        self._release_constants()

    def _release_constants(self) -> None:
        """Let arrays that never depended on a gradient's input, such as a library's cached table, live on."""
        for reference in self._constants:
            array = reference()
            if array is not None and type(slot := array._data) is Slot:
                root = slot.root or slot
                if not root.clock and type(slot.value) in (Concrete, Scalar) and not (root.outside and self.snapshot):
                    data = slot.value.read("grad", True)
                    array._data = data.copy() if slot.root is None else data
        self._constants.clear()

    def slot(self, array: Array) -> Slot:
        data = array._data
        if type(data) is Slot:
            if data.trace is not self:
                raise escaped()
            return data
        known = self.outside.get(id(array))
        if known is not None:
            return known[1]
        if id(array) in self.aliases:
            slot = self.aliases[id(array)]
        elif self.recorder is not None:
            slot = Slot(self.recorder.capture(array), self)
        else:
            data = array._device._ops["copy"](data) if self.snapshot else data
            slot = Slot(Concrete(data, array._dtype, array._device), self)
        slot.outside = True
        self.outside[id(array)] = array, slot
        return slot

    def value(self, array: Array) -> Value:
        return self.slot(array).current()

    def wrap(self, value: Value) -> Array:
        """A new array, with memory of its own, that holds `value`."""
        array = _new(Array)
        array._data, array._dtype, array._device = Slot(value, self), value.dtype, value.device
        if self.recorder is None and not value.level:
            self._constants.append(weakref.ref(array))
            if len(self._constants) >= self._prune_at:
                self._constants = [reference for reference in self._constants if reference() is not None]
                self._prune_at = 2 * len(self._constants) + 64
        return array

    def view(self, base: Array, value: Value, op: Op | None, params: tuple[Any, ...] = ()) -> Array:
        """A new array that holds `value` and shares `base`'s memory, as `op` made it."""
        parent = self.slot(base)
        array = self.wrap(value)
        slot = array._data
        slot.root = parent.root or parent
        slot.parent, slot.op, slot.params, slot.seen = parent, op, params, slot.root.clock
        return array

    def apply(self, op: Op, arrays: Sequence[Array], dtype: DTypes, device: Device, params: tuple[Any, ...]) -> Any:
        if isinstance(op, Composite):
            if op.shape is not None:
                op.result_shape(*[array.shape for array in arrays], *params)
            result = op.decompose(*arrays, *params)
            if isinstance(dtype, tuple):
                return tuple(self.wrap(self.value(part)) for part in result)
            return self.wrap(self.value(result))
        value = bind(op, tuple([self.value(array) for array in arrays]), params, dtype, device)
        if op.is_view:
            return self.view(arrays[0], value, op, params)
        return tuple(map(self.wrap, value)) if isinstance(dtype, tuple) else self.wrap(value)

    def write(self, array: Array, value: Value) -> None:
        """Give `array` a new value, and so the arrays that it is a view of. Other views of them go stale."""
        slot = self.slot(array)
        slot.current()
        root = slot.root or slot
        updates = [(slot, value)]
        reached = True
        while slot.parent is not None:
            assert slot.op is not None
            from .views import put_back

            if reached or slot.op.name == "broadcast_to":
                base = put_back(slot.op, self.wrap(slot.parent.value), self.wrap(value), slot.params)
                reached = base is not None
                if base is not None:
                    value = self.value(base)
                    updates.append((slot.parent, value))
            if not reached and root.outside:
                raise RuntimeError(
                    f"Under xp.jit or xp.grad, a write to the result of {slot.op.name} cannot be carried back to the "
                    "input that it may be a view of.\n"
                    "Write to the input itself, or copy first: xp.asarray(x, copy=True)."
                )
            slot = slot.parent
        for before in self._savepoints:
            for slot in (root, *dict(updates)):
                before.setdefault(slot, (slot.value, slot.seen, slot.clock))
        root.clock += 1
        for slot, value in updates:
            slot.value, slot.seen = value, root.clock

    @contextmanager
    def savepoint(self) -> Iterator[Savepoint]:
        """Note which slots the block writes to, and undo those writes if it fails."""
        before = Savepoint()
        self._savepoints.append(before)
        try:
            yield before
        except BaseException:
            for slot, state in before.items():
                slot.value, slot.seen, slot.clock = state
            raise
        finally:
            self._savepoints.pop()

    def write_back(self, function: str) -> None:
        """Store the final values of written outside arrays, which must be concrete by now."""
        entries = list(self.outside.values())
        written = {position for position, (_, slot) in enumerate(entries) if slot.clock}
        if not written:
            return
        check_writes(function, [array._data for array, _ in entries], [array._device for array, _ in entries], written)
        # Copy first: one input's final value may be another's memory.
        finals = [
            (array, array._device._ops["copy"](slot.current().read(function, True)))
            for array, slot in map(entries.__getitem__, written)
        ]
        for array, data in finals:
            array._device._ops["assign_into"](array._data, ..., data)


def read_only(function: str) -> ValueError:
    return ValueError(
        f"{function}: the array is read-only, as broadcast arrays and read-only buffers are.\n"
        "Copy it first: xp.asarray(x, copy=True)."
    )


def active() -> Trace | None:
    """The calling thread's trace."""
    return this_thread.trace if TRACING else None


@contextmanager
def suspended() -> Iterator[None]:
    """Run eagerly for a while, whatever trace is open."""
    saved = this_thread.trace, this_thread.recorder
    this_thread.trace = this_thread.recorder = None
    try:
        yield
    finally:
        this_thread.trace, this_thread.recorder = saved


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
    data = trace.value(array).read(function, keeps_magnitude)
    # A write through the result would change what the trace has recorded.
    if type(data) is not np.ndarray:
        return array._device._ops["copy"](data)
    data = data.view()
    data.flags.writeable = False
    return data
