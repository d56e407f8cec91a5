"""Runs a function once on symbolic arrays, and keeps what it did."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._api.conversion import asarray
from .._array import tracing
from .._array.array import Array
from .._core import tree
from .._core.backend import Native
from .._core.devices import Device
from .._core.dtypes import DType
from .._core.ops import Op
from .._core.values import Concrete, DTypes, Scalar, Value, execute
from .arguments import NotStatic, for_tracing, is_native, leaf_names, not_static, static_key, structure_key
from .graph.nodes import INPUT, PART, Graph, Node, ancestors


@dataclass
class Recording:
    """A traced call. Its inputs are the distinct argument arrays, followed by `captured`."""

    inputs: list[Node] = field(default_factory=list)
    captured: list[Array] = field(default_factory=list)
    outputs: list[Node] = field(default_factory=list)
    writes: dict[int, Node] = field(default_factory=dict)  # by input position
    effects: list[Node] = field(default_factory=list)
    # The result's structure and its leaves, with `Array` standing for each output.
    result: tuple[tree.Structure, list[Any]] = (tree.Structure((None,)), [None])
    # Arguments that the function also reached by closure, by position.
    shared: dict[int, Array] = field(default_factory=dict)
    # NumPy arrays that were read into Python while tracing, with what they held.
    snapshots: list[tuple[Native, Native]] = field(default_factory=list)

    def live_nodes(self) -> list[Node]:
        return ancestors([*self.outputs, *self.writes.values(), *self.effects])

    def fits(self, arguments: list[Array]) -> bool:
        """Whether closed-over data stands to `arguments` as it did when this was recorded."""
        if any(arguments[position] is not array for position, array in self.shared.items()):
            return False
        if self.writes and self.captured and not set(map(id, arguments)).isdisjoint(map(id, self.captured)):
            return False
        return all(_same_contents(*pair) for pair in self.snapshots)


def _same_contents(a: Native, b: Native) -> bool:
    return bool(a.tobytes() == b.tobytes())


class Recorder:
    """Takes the ops of one trace into a graph."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.trace = tracing.Trace(self)
        self.recording = Recording()
        self._borrowed: list[tuple[Native, Node, tracing.Slot]] = []

    def node(self, value: Value) -> Node:
        if type(value) is Node and value.graph is self.graph:
            return value
        if type(value) is Scalar:
            return self.graph.literal(value.number, value.dtype, value.device)
        if type(value) is Concrete:
            return self.graph.constant(value.data, value.dtype, value.device)
        raise tracing.escaped()

    def record(self, op: Op, args: tuple[Value, ...], params: tuple[Any, ...], dtype: DTypes, device: Device) -> Any:
        nodes = tuple([self.node(arg) for arg in args])
        if op.shape is None:
            if any(node.needs_input for node in nodes):
                raise ValueError(
                    f"{op.name}: xp.jit is tracing, and this result's shape depends on values, as for x[mask].\n"
                    "Keep the shape fixed, for example with xp.where(mask, x, fill), or do this outside the function."
                )
            return execute(op, nodes, params, dtype, device)
        shape = op.result_shape(*[node.shape for node in nodes], *params)
        if isinstance(dtype, tuple):
            joint = self.graph.add(op, nodes, params, (), dtype[0], device)
            return tuple(
                self.graph.add(PART, (joint,), (at,), shape[at], each, device) for at, each in enumerate(dtype)
            )
        node = self.graph.add(op, nodes, params, shape, dtype, device)
        if op.may_raise(nodes):
            self.recording.effects.append(node)
        return node

    def capture(self, array: Array) -> Value:
        self.recording.captured.append(array)
        self.recording.inputs.append(self.graph.input(array.shape, array._dtype, array._device))
        return self.recording.inputs[-1]

    def borrow(self, source: Native, dtype: DType, device: Device) -> Array:
        node = self.graph.constant(source.copy(), dtype, device)
        array = self.trace.wrap(node)
        self._borrowed.append((source, node, array._data))
        return array

    def settle_borrowed(self) -> None:
        """Make the native arrays that went through `asarray` inputs, so that each call reads them afresh.

        One that the function refilled after use stays the constant it was, and so does a temporary that was written.
        """
        written = []
        while self._borrowed:
            source, node, slot = self._borrowed.pop()
            if slot.clock:
                written.append(_owner_reference(source))
            elif _same_contents(source, node.data):
                if node in self.graph.read_constants:
                    self.recording.snapshots.append((source, node.data))
                node.op, node.data = INPUT, None
                self.recording.inputs.append(node)
                self.recording.captured.append(tracing.from_native(source, node.dtype, node.device))
            del source
        if any(owner() is not None for owner in written):
            raise ValueError(
                "jit: the function writes to a NumPy or CuPy array from outside, which it passed to xp.asarray.\n"
                "Convert it once, outside the function, or take a copy: xp.asarray(x, copy=True)."
            )


def _owner_reference(data: Native) -> Callable[[], object]:
    while isinstance(data.base, type(data)):
        data = data.base
    return weakref.ref(data)


def _check_unchanged(
    function: Callable[..., Any], arguments: Any, leaves: list[Any], structure: tree.Structure
) -> None:
    now, structure_now = tree.flatten(arguments)
    if structure_key(structure_now) != structure_key(structure):
        changed = "the structure of an argument"
    else:
        moved = [at for at, (a, b) in enumerate(zip(leaves, now)) if a is not b and not _same_static(a, b)]
        if not moved:
            return
        changed = f"its argument {leaf_names(function, structure)[moved[0]]}"
    raise ValueError(
        f"jit: the function changed {changed}, which later calls would not repeat.\n"
        "Write into the array that is there, as in state.x[...] = value, or return the new value."
    )


def _same_static(a: Any, b: Any) -> bool:
    try:
        return bool(static_key(a) == static_key(b))
    except NotStatic:
        return False


def _result_leaf(recorder: Recorder, leaf: Any) -> Any:
    if is_native(leaf):
        leaf = asarray(leaf, copy=True)
    if type(leaf) is Array:
        recorder.recording.outputs.append(recorder.node(recorder.trace.value(leaf)))
        return Array
    try:
        static_key(leaf)
    except NotStatic:
        raise not_static(leaf, "the function's result") from None
    return leaf


def record(function: Callable[..., Any], leaves: list[Any], structure: tree.Structure) -> Recording:
    """Trace ``function(*args, **kwargs)``, where `leaves` and `structure` are those of ``(args, kwargs)``."""
    recorder = Recorder()
    recording, trace = recorder.recording, recorder.trace
    originals = list({id(leaf): leaf for leaf in leaves if type(leaf) is Array}.values())
    try:
        with trace:
            # The function gets stand-ins, so that we can tell if it also reaches an argument by closure.
            stand_ins = {}
            for array in originals:
                recording.inputs.append(recorder.graph.input(array.shape, array._dtype, array._device))
                stand_ins[id(array)] = trace.wrap(recording.inputs[-1])
                stand_ins[id(array)]._data.outside = True
            trace.aliases = {key: stand_in._data for key, stand_in in stand_ins.items()}
            given = [stand_ins[id(leaf)] if type(leaf) is Array else for_tracing(leaf) for leaf in leaves]
            args, kwargs = tree.unflatten(structure, given)
            result_leaves, result_structure = tree.flatten(function(*args, **kwargs))
            _check_unchanged(function, (args, kwargs), given, structure)
            recording.result = result_structure, [_result_leaf(recorder, leaf) for leaf in result_leaves]
            recording.shared = {at: array for at, array in enumerate(originals) if id(array) in trace.outside}
            slots = [*trace.aliases.values(), *[trace.slot(array) for array in recording.captured]]
            recording.writes = {at: recorder.node(slot.current()) for at, slot in enumerate(slots) if slot.clock}
        recorder.settle_borrowed()
    finally:
        recorder.graph.close()
    return recording
