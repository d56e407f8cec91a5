"""Records a body that may run any number of times, and may read and write arrays from outside it.

An outer array that the body meets is given an input of its own, since it may hold something else at the next step.
Recording changes no array. Whoever applies the op threads the written ones through it, as `State`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._array.tracing import Slot
from .._core.values import Value
from .graph import Node, Region
from .recorder import Recorder
from .stack import run_under
from .trace import Trace


class Scope:
    """The finished recording of ``function(*inputs)``, for inputs like `likes`."""

    def __init__(self, trace: Trace, function: Callable[..., Sequence[Value]], likes: Sequence[Value]) -> None:
        self._outer: Scope | None = trace.scope
        self._recorder = recorder = Recorder(is_nested=True)
        self._before: dict[Slot, tuple[Value, int, int, object]] = {}
        self._slots: dict[Node, Slot] = {}
        graph = recorder.graph
        inputs = [graph.input(like.shape, like.dtype, like.device) for like in likes]
        outer = trace.scope, trace._savepoints, trace._noting_new
        try:
            trace.scope, trace._savepoints, trace._noting_new = self, [], []
            outputs = [recorder.node(value) for value in run_under(trace, recorder, lambda: function(*inputs))]
            # The memory that it wrote, by its root slot, and the slots of that memory that it left up to date.
            self.roots = [slot for slot, (_, _, clock, _) in self._before.items() if slot.clock != clock]
            self.written = [slot for slot in self._before if _root(slot) in self.roots and _is_fresh(slot)]
            self.read_in_python = [self._slots[node] for node in graph.read_constants if node in self._slots]
            finals = [recorder.node(slot.value) for slot in self.written]
            self._captures = dict(graph.captures)
        finally:
            trace.scope, trace._savepoints, trace._noting_new = outer
            for slot, state in self._before.items():
                slot.value, slot.seen, slot.clock, slot.scope = state
            graph.close()
        self.trace, self.outputs, self.met = trace, outputs, list(self._before)
        self.region = Region([*inputs, *self._captures], [*outputs, *finals], graph.effects)

    def enter(self, slot: Slot) -> None:
        """Give a slot from outside, and those that it is a view of, inputs to hold."""
        if slot.parent is not None and slot.parent.scope is not self:
            self.enter(slot.parent)
        if self._outer is not None and slot.scope is not self._outer:
            self._outer.enter(slot)
        self._before[slot] = slot.value, slot.seen, slot.clock, slot.scope
        node = self._recorder.new_capture(slot.value)
        self._slots[node], slot.value, slot.scope = slot, node, self

    def __call__(self, operands: Sequence[Value], state: dict[Slot, Value]) -> Sequence[Value]:
        """Apply its ops again, with the outer arrays of `state` holding those values, and update `state`."""
        held = {node: state[slot] for node, slot in self._slots.items() if slot in state}
        results = self.region(*operands, *(self._captures | held).values())
        count = len(self.outputs)
        state.update((slot, value) for slot, value in zip(self.written, results[count:]) if slot in state)
        return results[:count]


def _root(slot: Slot) -> Slot:
    return slot.root or slot


def _is_fresh(slot: Slot) -> bool:
    return slot.seen == _root(slot).clock


class State:
    """The outer arrays that some scopes write, which one op takes in and gives back."""

    def __init__(self, *scopes: Scope) -> None:
        self._trace = scopes[0].trace
        self.roots = list(dict.fromkeys(root for scope in scopes for root in scope.roots))
        self.slots = [
            slot
            for slot in dict.fromkeys(slot for scope in scopes for slot in scope.written)
            if all(slot in scope.written or _root(slot) not in scope.roots for scope in scopes)
        ]
        self.initial = [slot.value for slot in self.slots]

    def holding(self, values: Sequence[Value]) -> dict[Slot, Value]:
        return dict(zip(self.slots, values, strict=True))

    def store(self, values: Sequence[Value]) -> None:
        updates = self.holding(values).items()
        for root in self.roots:
            self._trace.store(root, [(slot, value) for slot, value in updates if _root(slot) is root])
