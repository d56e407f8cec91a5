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
from .._core.values import Value
from .._tracing.boundary import Boundary
from .._tracing.graph import INPUT, Node
from .._tracing.recorder import Recorder
from .._tracing.trace import Trace
from .arguments import NotStatic, for_tracing, is_native, not_static, static_key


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

    def fits(self, arguments: list[Array]) -> bool:
        """Whether closed-over data stands to `arguments` as it did when this was recorded."""
        if any(arguments[position] is not array for position, array in self.shared.items()):
            return False
        if self.writes and self.captured and not set(map(id, arguments)).isdisjoint(map(id, self.captured)):
            return False
        return all(_same_contents(*pair) for pair in self.snapshots)


def _same_contents(a: Native, b: Native) -> bool:
    return bool(a.tobytes() == b.tobytes())


class _Outermost(Recorder):
    """The recorder of a `jit` call, for which every array from outside is an input."""

    def __init__(self) -> None:
        super().__init__()
        self.trace = Trace(self)
        self.recording = Recording(effects=self.graph.effects)
        self._borrowed: list[tuple[Native, Node, tracing.Slot]] = []

    def new_input(self, array: Array) -> Node:
        self.recording.inputs.append(self.graph.input(array.shape, array._dtype, array._device))
        return self.recording.inputs[-1]

    def capture(self, array: Array) -> Value:
        self.recording.captured.append(array)
        return self.new_input(array)

    def borrow(self, source: Native, dtype: DType, device: Device) -> Array:
        node = self.graph.constant(device._ops["copy"](source), dtype, device)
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
                written.append(weakref.ref(node.device._backend.memory_of(source)))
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


def _result_leaf(recorder: _Outermost, leaf: Any) -> Any:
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
    recorder = _Outermost()
    recording, trace = recorder.recording, recorder.trace
    originals = {id(leaf): leaf for leaf in leaves if type(leaf) is Array}

    def call() -> None:
        # The function gets stand-ins, so that we can tell if it also reaches an argument by closure.
        stand_ins = {key: trace.stand_in(array, recorder.new_input(array)) for key, array in originals.items()}
        given = [stand_ins[id(leaf)] if type(leaf) is Array else for_tracing(leaf) for leaf in leaves]
        result_leaves, result_structure = tree.flatten(boundary.call(function, structure, given))
        recording.result = result_structure, [_result_leaf(recorder, leaf) for leaf in result_leaves]
        recording.shared = {at: array for at, array in enumerate(originals.values()) if id(array) in trace.outside}
        slots = [*trace.aliases.values(), *[trace.slot(array) for array in recording.captured]]
        recording.writes = {at: recorder.node(slot.current()) for at, slot in enumerate(slots) if slot.clock}

    try:
        with Boundary("jit", trace) as boundary:
            boundary.run(call)
        recorder.settle_borrowed()
    finally:
        recorder.graph.close()
    return recording
