"""Orders the steps of a program and gives each stored node a buffer, reusing an operand's where that is safe."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..graph.fuse import Fusion, Group
from ..graph.nodes import CONSTANT, Node
from ..graph.placement import entry_for, runner_for
from ..graph.simplify import Simplified
from ..loops.expressions import Expr, Index, free_in, walk
from ..loops.nests import Buffer, Nest
from ..loops.restructure import with_flat_addresses
from .lower import lower, merged


@dataclass(eq=False)
class Step:
    """A group's nests, or one library call."""

    results: list[Node]
    reads: set[Node]
    group: Group | None = None
    nests: list[Nest] = field(default_factory=list)
    scratch: list[Buffer] = field(default_factory=list)
    in_place: bool = False


@dataclass
class Schedule:
    steps: list[Step]
    buffers: dict[Node, Buffer]
    views: set[Node]


def viewed(node: Node, views: set[Node]) -> Node:
    """The node whose memory a library call reads for the operand `node`."""
    while node in views:
        node = node.args[0]
    return node


def _steps(fusion: Fusion) -> Iterator[Step]:
    for group in fusion.groups:
        nests = lower(group, fusion.in_memory)
        loads = {expr.param for nest in nests for expr in walk(nest.values) if expr.op == "load"}
        yield Step(list(group.stores), loads - group.stores.keys(), group, nests)
    for call in fusion.calls:
        yield Step([call], {viewed(arg, fusion.views) for arg in call.args})


def _may_fail(step: Step) -> bool:
    return step.group is None and entry_for(step.results[0]).may_fail


def _ordered(steps: list[Step], simplified: Simplified) -> list[Step]:
    """The steps that are needed, in the order traced, except that all that can fail come before any other result."""
    maker = {node: step for step in steps for node in step.results}

    def time(step: Step) -> int:
        return max(node.number for node in step.results)

    def makers(step: Step) -> list[Step]:
        return sorted({maker[node] for node in step.reads if node in maker}, key=time)

    results = [*simplified.checks, *simplified.outputs, *simplified.writes.values()]
    needed = sorted(walk([maker[node] for node in results], makers), key=time)
    if not simplified.writes:
        return walk(needed, makers)
    return walk([*filter(_may_fail, needed), *needed], makers)


def _disjoint(a: Index, b: Index) -> bool:
    return any(x.bounds[1] < y.bounds[0] or y.bounds[1] < x.bounds[0] for x, y in zip(a, b))


def _can_overwrite(step: Step, node: Node, old: Node) -> bool:
    """Whether each element of `old` that the step overwrites with `node` is read only by the iteration that does."""
    assert step.group is not None
    if node.shape != step.group.shape or step.group.stores[node] != tuple(range(len(node.shape))):
        return False
    written, elsewhere = [], []
    for nest in step.nests:
        _, index, value = next(store for store in nest.stores if store.target is node)
        if not _is_load(value, old, index):
            written.append(index)
        exprs = walk(nest.values)
        bound = {expr.param[1] for expr in exprs if expr.op == "reduce"}
        for expr in exprs:
            if (
                expr.op == "load"
                and expr.param is old
                and (expr.index != index or not bound.isdisjoint(free_in(index)))
            ):
                elsewhere.append(expr.index)
    return all(_disjoint(read, write) for read in elsewhere for write in written)


def _is_load(value: Expr, node: Node, index: Index) -> bool:
    return value.op == "load" and value.param is node and value.index == index


class _Allocator:
    def __init__(
        self, simplified: Simplified, strides: list[tuple[int, ...]], steps: list[Step], in_memory: set[Node]
    ) -> None:
        self.in_memory = in_memory
        self.buffers: dict[Node, Buffer] = {}
        self.tenant: dict[Buffer, Node] = {}
        for node, layout in zip(simplified.inputs, strides):
            self.place(node, _strided(node, layout))
        self.inputs = set(self.buffers.values())
        self.outputs = set(simplified.outputs)
        self.home = {node: self.buffers[simplified.inputs[at]] for at, node in simplified.writes.items()}
        self.last_read = {node: time for time, step in enumerate(steps) for node in step.reads}
        self.last_failure = max([time for time, step in enumerate(steps) if _may_fail(step)], default=-1)

    def place(self, node: Node, buffer: Buffer) -> None:
        self.buffers[node], self.tenant[buffer] = buffer, node

    def updated(self, node: Node) -> Node | None:
        """The array in memory of which `node` is a partly changed copy."""
        base = node
        while base.op in ("slice_set", "scatter_set", "scatter_add") and (base is node or base not in self.in_memory):
            base = base.args[0]
        return None if base is node or base not in self.buffers or base.op == CONSTANT else base

    def is_vacant(self, buffer: Buffer, node: Node, time: int) -> bool:
        old = self.tenant[buffer]
        if old in self.outputs or old in self.home or self.last_read.get(old, -1) > time:
            return False
        if buffer not in self.inputs:
            return True
        # An input may change only if the function changed it, and only once nothing can fail any more.
        return (
            buffer in self.home.values()
            and time > self.last_failure
            and node not in self.outputs
            and self.home.get(node, buffer) is buffer
        )

    def assign(self, step: Step, time: int) -> None:
        for node in step.reads - self.buffers.keys():
            self.place(
                node, _strided(node, node.data.strides) if node.op == CONSTANT else Buffer.contiguous((), node.dtype)
            )
        for node in step.results:
            base = self.updated(node)
            candidates = [] if base is None else [self.buffers[base]]
            if node in self.home and step.group is not None:
                candidates.insert(0, self.home[node])
            for buffer in candidates:
                old = self.tenant[buffer]
                if old not in step.results and self.is_vacant(buffer, node, time) and self.overwrites(step, node, old):
                    self.place(node, buffer)
                    break
            else:
                self.place(node, Buffer.contiguous(node.shape, node.dtype))

    def overwrites(self, step: Step, node: Node, old: Node) -> bool:
        """Make `step` write `node` over `old`, if it safely can."""
        if step.group is None:
            others = step.results[0].args[1:]
            step.in_place = node.op != "slice_set" and not any(_is_view_of(arg, old, self.in_memory) for arg in others)
            return step.in_place
        if not _can_overwrite(step, node, old):
            return False
        step.in_place = True
        for nest in step.nests:
            nest.stores = [
                each for each in nest.stores if each.target is not node or not _is_load(each.value, old, each.index)
            ]
        return True


def _is_view_of(node: Node, base: Node, in_memory: set[Node]) -> bool:
    while node not in in_memory and node.args:
        node = node.args[0]
    return node is base


def _strided(node: Node, strides: tuple[int, ...]) -> Buffer:
    return Buffer(node.shape, node.dtype, tuple(stride // (node.dtype._bits // 8) for stride in strides))


def schedule(simplified: Simplified, fusion: Fusion, strides: list[tuple[int, ...]]) -> Schedule:
    steps = _ordered(list(_steps(fusion)), simplified)
    allocator = _Allocator(simplified, strides, steps, fusion.in_memory)
    for time, step in enumerate(steps):
        allocator.assign(step, time)
        nests, step.nests = merged([nest for nest in step.nests if nest.stores]), []
        for nest in nests:
            runner = runner_for(step.results[0].device)
            assert runner is not None
            nest.in_place = step.in_place
            optimized, scratch = runner.optimize(with_flat_addresses(nest, allocator.buffers))
            step.nests += optimized
            step.scratch += scratch
    return Schedule(steps, allocator.buffers, fusion.views)
