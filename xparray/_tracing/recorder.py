"""The interpreter that takes ops into a graph. Recorders nest, and an inner one's graph becomes a region."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .._array.tracing import escaped
from .._core.devices import Device
from .._core.ops import Family, Op
from .._core.sites import current, unreadable
from .._core.values import EAGER, Concrete, Interpreter, Scalar, Value, bind, this_thread
from .boundary import current_boundary
from .graph import Graph, Node, Region, ancestors
from .nans import site_for
from .stack import run_under
from .trace import Trace


class Recorder(Interpreter):
    """While it is the thread's recorder it takes every op that no later interpreter does, even one on constants."""

    def __init__(self, is_nested: bool = False) -> None:
        super().__init__()
        self.graph = Graph(is_nested)
        self._captured: dict[Value, Node] = {}

    def node(self, value: Value) -> Node:
        if type(value) is Node and value.graph is self.graph:
            return value
        if type(value) is Scalar:
            return self.graph.literal(value.number, value.dtype, value.device)
        if isinstance(value, Concrete):
            return self.graph.constant(value.data, value.dtype, value.device)
        if not self.graph.is_nested:
            raise escaped()
        if value not in self._captured:
            self._captured[value] = self.new_capture(value)
        return self._captured[value]

    def new_capture(self, value: Value) -> Node:
        """A new input that stands for a value from outside the graph."""
        node = self.graph.input(value.shape, value.dtype, value.device)
        node.needs_input = value.needs_input if type(value) is Node else not isinstance(value, Concrete | Scalar)
        self.graph.captures[node] = value
        return node

    def process(self, op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
        if op.family is Family.CALL and type(params[0]) is not Region:
            return call_as_region(op, args, params, device)
        nodes = tuple([self.node(arg) for arg in args])
        if op.family is not Family.SELECTION:
            before, current.site = current.site, current.site or site_for(op)
            try:
                return self.graph.apply(op, nodes, params, device)
            finally:
                current.site = before
        if any(node.needs_input for node in nodes):
            raise unreadable(
                op.name,
                "xp.jit is tracing, and this result's shape depends on values, as for x[mask].",
                "Keep the shape fixed, for example with xp.where(mask, x, fill), or do this outside the function.",
            )
        return EAGER.process(op, nodes, params, device)


def record(function: Callable[..., Sequence[Value]], likes: Sequence[Value]) -> tuple[Region, list[Value]]:
    """A pure function of values as a region, and the outer values that it used, which are the region's last inputs.

    The function is called once, on values like `likes`, with a trace open so that it can use arrays. An interpreter
    that is to see its ops must be made inside it, since older ones are below its recorder.
    """
    boundary = current_boundary(None)
    trace = this_thread.trace or (Trace() if boundary is None else boundary.trace)
    recorder = Recorder(is_nested=True)
    graph = recorder.graph
    inputs = [graph.input(like.shape, like.dtype, like.device) for like in likes]
    try:
        outputs = [recorder.node(value) for value in run_under(trace, recorder, lambda: function(*inputs))]
        live = set(ancestors([*outputs, *graph.effects]))
        captures = {node: value for node, value in graph.captures.items() if node in live}
    finally:
        graph.close()
    return Region([*inputs, *captures], outputs, graph.effects), list(captures.values())


def call_as_region(op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> tuple[Value, ...]:
    """Record the function of a call op, and apply the op again with the region in its place.

    Outer values that the function used become further operands. What it left in arrays that outlive it, by a write or
    otherwise, become further results, which those arrays then hold.
    """
    trace: Trace = this_thread.trace
    function: Callable[..., Sequence[Value]] = params[0]
    recorder = Recorder(is_nested=True)
    graph = recorder.graph
    inputs = [graph.input(arg.shape, arg.dtype, arg.device) for arg in args]
    with trace.savepoint(notes_new_slots=True) as touched:
        try:
            outputs = [recorder.node(value) for value in run_under(trace, recorder, lambda: function(*inputs))]
            captures = dict(graph.captures)
        finally:
            graph.close()
        left = {slot: slot.value for slot in touched if type(slot.value) is Node and slot.value.graph is graph}
        region = Region([*inputs, *captures], [*outputs, *left.values()], graph.effects)
        results: tuple[Value, ...] = bind(op, (*args, *captures.values()), (region, *params[1:]), device)
    for slot, value in zip(left, results[len(outputs) :]):
        slot.value = value
    return results[: len(outputs)]
