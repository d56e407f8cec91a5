"""Runs a function once on symbolic arrays, and keeps what it did."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._api.conversion import asarray
from .._array.array import Array
from .._array.tracing import Slot
from .._core import tree
from .._core.devices import Device
from .._core.native_caller import NATIVE_CALLER
from .._core.ops import Op
from .._core.values import Value
from .._tracing.boundary import Boundary
from .._tracing.copies import Copies
from .._tracing.graph import Node, ancestors
from .._tracing.natives import for_tracing, is_foreign, is_native, is_ndarray
from .._tracing.recorder import Recorder
from .._tracing.references import held_by
from .._tracing.stack import run_under
from .._tracing.trace import Trace
from .borrowing import Borrowed
from .fallback import Untraceable
from .signature import Signature, is_static, not_static
from .unrolling import Unrolling
from .watching import Change, Read, Watch

_FEW_NODES = 300  # a trace this short is not searched for unrolled loops


@dataclass(slots=True)
class Place:
    """Stands for an array in a `Template`."""

    is_output: bool
    position: int


class Template(NamedTuple):
    structure: tree.Structure
    leaves: list[Any]

    def filled(self, inputs: Sequence[Array], outputs: Sequence[Any]) -> Any:
        arrays = inputs, outputs
        leaves = [arrays[leaf.is_output][leaf.position] if type(leaf) is Place else leaf for leaf in self.leaves]
        return tree.unflatten(self.structure, leaves)


@dataclass
class Recording:
    """A traced call. Its inputs are the arrays of its signature, then `captured`, then `borrowed`."""

    effects: list[Node]
    inputs: list[Node] = field(default_factory=list)
    outputs: list[Node] = field(default_factory=list)
    writes: dict[int, Node] = field(default_factory=dict)  # by input position
    result: Template = field(init=False)
    captured: list[Array] = field(default_factory=list)
    borrowed: list[Borrowed] = field(default_factory=list)
    # Arrays of the signature that the function also reached as themselves, by position.
    shared: dict[int, Array] = field(default_factory=dict)
    # What it read from watched objects, the key that this gave, and what it changed in them.
    reads: list[Read] = field(default_factory=list)
    read_key: list[Any] = field(default_factory=list)
    changes: dict[Change, Template] = field(default_factory=dict)
    unrolled_at: str | None = None  # a line of the user's code that ran very many times

    @property
    def always_fits(self) -> bool:
        return not (self.reads or self.shared or self.borrowed or (self.writes and self.captured))

    def extended(self, signature: Signature) -> Signature | None:
        """The signature of a call, with what this read from watched objects, if that is as it was."""
        if not self.reads:
            return signature
        signature = signature.continued()
        for read in self.reads:
            owner = read.owner()
            if owner is None:
                return None
            read.add_to(signature, owner)
        return signature if signature.key == self.read_key else None

    def inputs_for(self, signature: Signature) -> list[Array] | None:
        """All the inputs of a call with this extended signature, if it stands to outside data as the traced one did."""
        arrays = signature.arrays
        if any(arrays[position] is not array for position, array in self.shared.items()):
            return None
        if self.writes and not signature.positions.keys().isdisjoint(map(id, self.captured)):
            return None
        converted: list[Any] = [each.converted() for each in self.borrowed]
        return None if any(each is None for each in converted) else arrays + self.captured + converted


class _Outermost(Recorder):
    """The recorder of a `jit` call, for which every array from outside is an input."""

    def __init__(self, signature: Signature) -> None:
        super().__init__()
        self.signature, self.trace = signature.continued(), Trace(self)
        self.natives = signature.natives
        self._takes_lists = any(type(each) is list for _, each in signature.containers.values())
        self.recording = Recording(self.graph.effects)
        self._inputs: dict[int, Node] = {}  # by the `id` of an outside array
        self.stand_ins: dict[int, Array] = {}
        self._borrowed: list[Borrowed] = []
        self._unrolling = Unrolling()

    def process(self, op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
        if self.graph.count > _FEW_NODES and self._unrolling.place is None:
            self._unrolling.note_op()
        if caller := NATIVE_CALLER.get():
            caller.check_modes()
        return super().process(op, args, params, device)

    def capture(self, array: Array) -> Node:
        if id(array) not in self._inputs:
            self._inputs[id(array)] = self.graph.input(array.shape, array._dtype, array._device)
        return self._inputs[id(array)]

    def borrow(self, source: Any, convert: Callable[..., Array], must_last: bool = False) -> Array:
        self._borrowed.append(Borrowed(self.trace, source, convert, must_last))
        return self._borrowed[-1].array

    def comes_from_natives(self, value: Value) -> bool:
        """Whether `value` would be NumPy's, CuPy's or Dask's own array, if the function ran eagerly."""
        natives = {id(x) for x in self.natives.values() if is_ndarray(x._data) or str(x._device) == "dask"}
        others = {node for key, node in self._inputs.items() if key not in natives}
        if not natives or not others:
            return bool(natives)
        while hasattr(value, "inner"):
            value = value.inner
        sources = ancestors([value]) if type(value) is Node else []
        return others.isdisjoint(node.graph.captures.get(node, node) for node in sources)

    def stand_in(self, leaf: Any) -> Any:
        """What the function gets for an array, so that we can tell if it also reaches that array by another way."""
        if type(leaf) is not Array:
            return leaf
        if id(leaf) not in self.stand_ins:
            self.stand_ins[id(leaf)] = self.trace.stand_in(leaf, self.capture(leaf))
        return self.stand_ins[id(leaf)]

    def for_argument(self, leaf: Any) -> Any:
        return self.stand_in(self.natives.get(id(leaf)) if is_native(leaf) else for_tracing(leaf))

    def output(self, array: Array) -> Place:
        self.recording.outputs.append(self.node(self.trace.value(array)))
        return Place(True, len(self.recording.outputs) - 1)

    def note_result(self, result: Any) -> None:
        self.recording.unrolled_at = self._unrolling.finish()
        leaves, structure = tree.flatten(result)
        if caller := NATIVE_CALLER.get():
            leaves = [caller.operand(caller.result(leaf)) for leaf in leaves]
            if any(type(part) is Array for leaf in leaves if callable(leaf) for part in held_by(leaf)):
                raise TypeError("jit: the function returns a function that holds its arrays.")
        elif self._takes_lists and not self._inputs and any(map(is_foreign, leaves)):
            raise Untraceable(TypeError("it takes lists for arrays, and returns another library's."), None)
        leaves = [asarray(leaf, copy=True) if is_ndarray(leaf) else leaf for leaf in leaves]
        for leaf in leaves:
            if type(leaf) is not Array and not is_static(leaf):
                raise not_static(leaf, "the function's result")
        self.recording.result = Template(structure, [self.output(x) if type(x) is Array else x for x in leaves])

    def note_changes(self, watch: Watch) -> None:
        positions = self.signature.positions
        places = {key: Place(False, position) for key, position in positions.items()}
        places |= {id(array): places[key] for key, array in self.stand_ins.items()}
        for change, (leaves, structure) in watch.changes().items():
            for leaf in leaves:
                if type(leaf) is Array and type(leaf._data) is Slot and id(leaf) not in places:
                    places[id(leaf)] = self.output(leaf)
            self.recording.changes[change] = Template(structure, [places.get(id(leaf), leaf) for leaf in leaves])
        self.recording.reads, self.recording.read_key = watch.still_needed()

    def note_inputs(self) -> None:
        recording, trace, positions = self.recording, self.trace, self.signature.positions
        reached = [array for array, _ in trace.outside.values()]
        recording.shared = {positions[id(array)]: array for array in reached if id(array) in positions}
        recording.captured = [array for array in reached if id(array) not in positions]
        arrays = self.signature.arrays + recording.captured
        recording.inputs = [self.capture(array) for array in arrays]
        slots = [trace.slot(array) for array in arrays]
        recording.writes = {at: self.node(slot.current()) for at, slot in enumerate(slots) if slot.clock}

    def settle_borrowed(self) -> None:
        settled = [(each, each.lasting) for each in self._borrowed if each.settle()]
        for each, array in sorted(settled, key=lambda pair: pair[1] is None):
            self.recording.inputs.append(each.node)
            if array is None:
                self.recording.borrowed.append(each)
            else:
                self.recording.captured.append(array)


class _ArgumentCopies(Copies):
    def split(self, rule: Any, node: Any) -> Any:
        """Outside the trace, as for the signature, since a container may ask whether it is being traced."""
        return run_under(None, None, lambda: rule.split(node))


def record(
    function: Callable[..., Any], arguments: tuple[Any, Any], signature: Signature, expects_rebinding: bool
) -> tuple[Recording, Signature]:
    """Trace ``function(*args, **kwargs)``. Also gives the signature of ``(args, kwargs)``, extended.

    The arrays of watched objects are themselves, and so must be the same ones in a later call. But if
    `expects_rebinding`, the function gets stand-ins for them too.
    """
    recorder = _Outermost(signature)

    def call() -> None:
        copies = _ArgumentCopies(recorder.for_argument)
        args, kwargs = copies.of(arguments)
        copies.relink(recorder.stand_ins)
        copies.replace = recorder.stand_in if expects_rebinding else lambda leaf: leaf
        watch = Watch(recorder.signature, copies)

        def watched() -> None:
            recorder.note_result(boundary.call(function, args, kwargs))
            recorder.note_changes(watch)

        watch.during(watched)
        recorder.note_inputs()

    try:
        with Boundary("jit", recorder.trace) as boundary:
            boundary.run(call)
        recorder.settle_borrowed()
    finally:
        recorder.graph.close()
    return recorder.recording, recorder.signature
