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
from typing import Any

import numpy as np

from .._array.array import Array
from .._array.tracing import Slot, escaped
from .._array.views import put_back
from .._core import primitives, tree
from .._core.devices import Device
from .._core.nan_watch import WATCHERS, is_watching, muted
from .._core.ops import Composite, Op
from .._core.overlap import check_writes
from .._core.values import Concrete, Scalar, Value, bind
from .nans import check_op
from .versions import Versioned

_new = object.__new__
_KNOWN = (Concrete, Scalar, Versioned)

# For each written slot that is still in use, its value, `seen` and `clock` before the first write.
Savepoint = weakref.WeakKeyDictionary[Slot, tuple[Value, int, int]]


class Trace:
    """The slots of one outermost `jit` or `grad` call. `recorder` is that of `jit`, and says what outside arrays hold.

    With `snapshot`, outside arrays are copied when first read, for values that must outlive the call.
    """

    def __init__(self, recorder: Any = None, snapshot: bool = False) -> None:
        self.recorder, self.snapshot = recorder, snapshot
        self.watch: Any = None  # where `jit` keeps the attributes of `tree.Watched` objects
        self.scope: Any = None  # the body of a loop or branch that is being recorded; see `_tracing.scopes`
        self.batchers: tuple[Any, ...] = ()  # one for each `vmap` that is running, outermost first
        self.epoch = 0  # how many calls of `vmap` have begun, which tells the slots that are older than one
        self.outside: dict[int, tuple[Array, Slot]] = {}
        # By `id`, outside arrays that already have a slot because they are arguments.
        self.aliases: dict[int, Slot] = {}
        self._savepoints: list[Savepoint] = []
        self._noting_new: list[Savepoint] = []
        self._noting_met: list[dict[Slot, Value]] = []
        self._constants: list[weakref.ref[Array]] = []
        self._prune_at = 64

    def release_constants(self) -> None:
        """Let arrays that never depended on a gradient's input, such as a library's cached table, live on."""
        for reference in self._constants:
            array = reference()
            if array is not None and type(slot := array._data) is Slot:
                root = slot.root or slot
                if not root.clock and type(slot.value) in _KNOWN and not (root.outside and self.snapshot):
                    data = slot.value.read("grad", True)
                    array._data = array._device._ops["copy"](data) if slot.root is None else data
        self._constants.clear()

    def slot(self, array: Array) -> Slot:
        slot = array._data
        if type(slot) is not Slot or slot.trace is not self:
            slot = self._outside_slot(array)
        if slot.scope is not self.scope and self.scope is not None:
            self.scope.enter(slot)
        for met in self._noting_met:
            met.setdefault(slot, slot.value)
        return slot

    def _outside_slot(self, array: Array) -> Slot:
        data = array._data
        if type(data) is Slot:
            raise escaped()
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
        array._data.scope = self.scope
        for before in self._noting_new:
            before[array._data] = value, 0, 0
        if self.recorder is None and type(value) in _KNOWN:
            self._constants.append(weakref.ref(array))
            if len(self._constants) >= self._prune_at:
                self._constants = [reference for reference in self._constants if reference() is not None]
                self._prune_at = 2 * len(self._constants) + 64
        return array

    def stand_in(self, array: Array, value: Value) -> Array:
        """A second name for an outside array, which from now on holds `value` under both."""
        other = self.wrap(value)
        other._data.scope = None
        if id(array) in self.outside:
            other._data = self.slot(array)
        other._data.outside, self.aliases[id(array)] = True, other._data
        return other

    def view(self, base: Array, value: Value, op: Op | None, params: tuple[Any, ...] = ()) -> Array:
        """A new array that holds `value` and shares `base`'s memory, as `op` made it."""
        parent = self.slot(base)
        array = self.wrap(value)
        slot = array._data
        slot.root = parent.root or parent
        slot.parent, slot.op, slot.params, slot.seen = parent, op, params, slot.root.clock
        return array

    def bind(self, op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
        """`bind` for an op that array code asks for, which `debug_nans` checks."""
        if not (WATCHERS and is_watching()):
            return bind(op, args, params, device)
        with np.errstate(invalid="ignore"):
            result = bind(op, args, params, device)
        check_op(op, args, result if type(result) is tuple else [result])
        return result

    def apply(self, op: Op, arrays: Sequence[Array], device: Device, params: tuple[Any, ...]) -> Any:
        if isinstance(op, Composite):
            if op.shape is not None:
                op.result_shape(*[array.shape for array in arrays], *params)
            if WATCHERS and is_watching():
                result = muted(op.decompose, *arrays, *params)
                check_op(op, [*map(self.value, arrays), *params], [*map(self.value, tree.leaves(result))])
            else:
                result = op.decompose(*arrays, *params)
            if isinstance(result, tuple):
                return tuple(self.wrap(self.value(part)) for part in result)
            return self.wrap(self.value(result))
        value = self.bind(op, tuple([self.value(array) for array in arrays]), params, device)
        if op.is_view and device._backend.is_view(op, params):
            return self.view(arrays[0], value, op, params)
        return tuple(map(self.wrap, value)) if type(value) is tuple else self.wrap(value)

    def write(self, array: Array, value: Value) -> None:
        """Give `array` a new value, and so the arrays that it is a view of. Other views of them go stale."""
        slot = self.slot(array)
        slot.current()
        root = slot.root or slot
        updates = [(slot, value)]
        reached = True
        while slot.parent is not None:
            assert slot.op is not None
            if reached or slot.op is primitives.BROADCAST_TO:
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
        self.store(root, updates)

    def store(self, root: Slot, updates: Sequence[tuple[Slot, Value]]) -> None:
        """Give new values to slots that share the memory of `root`. The others that do go stale."""
        for before in self._savepoints:
            for slot in (root, *dict(updates)):
                before.setdefault(slot, (slot.value, slot.seen, slot.clock))
        root.clock += 1
        for slot, value in updates:
            slot.value, slot.seen = value, root.clock

    @contextmanager
    def savepoint(self, notes_new_slots: bool = False) -> Iterator[Savepoint]:
        """Note which slots the block writes to, or makes, and undo those writes if it fails."""
        before = Savepoint()
        outer = self._savepoints, self._noting_new
        self._savepoints = [*self._savepoints, before]
        self._noting_new = self._noting_new + [before] * notes_new_slots
        try:
            yield before
        except BaseException:
            for slot, state in before.items():
                slot.value, slot.seen, slot.clock = state
            raise
        finally:
            self._savepoints, self._noting_new = outer

    @contextmanager
    def meeting(self) -> Iterator[dict[Slot, Value]]:
        """Note each slot that the block uses, with the value that it first had there."""
        outer = self._noting_met
        self._noting_met = [*outer, {}]
        try:
            yield self._noting_met[-1]
        finally:
            self._noting_met = outer

    @contextmanager
    def pretending(self, values: dict[Slot, Value]) -> Iterator[None]:
        """Let slots hold other values for the span of a block, whose writes to them are then forgotten."""
        before = {slot: (slot.value, slot.seen, slot.clock, slot.scope) for slot in values}
        outer, self._savepoints = self._savepoints, []
        try:
            for slot, value in values.items():
                slot.value, slot.seen, slot.scope = value, (slot.root or slot).clock, self.scope
            yield
        finally:
            self._savepoints = outer
            for slot, state in before.items():
                slot.value, slot.seen, slot.clock, slot.scope = state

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
            array._data = array._device._ops["assign_into"](array._data, ..., data)
