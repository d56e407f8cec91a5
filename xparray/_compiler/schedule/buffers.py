"""Gives each stored node a buffer, reusing an operand's where that is safe."""

from collections.abc import Sequence

from ..._core.dtypes import REAL_OF
from ..._tracing.graph import CONSTANT, Node
from ..graph.computation import Computation
from ..graph.fuse import Fusion
from ..loops.expressions import Expr, Form, Index, free_in, walk
from ..loops.nests import Buffer, Owner
from ..ops import LOOP, is_update, start_of, updated_operand
from .steps import Step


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
        bound = {expr.param.var for expr in exprs if expr.op is Form.REDUCE}
        reads = [expr.index for expr in exprs if expr.op is Form.LOAD and expr.param is old]
        elsewhere += [read for read in reads if read != index or not bound.isdisjoint(free_in(index))]
    return all(_disjoint(read, write) for read in elsewhere for write in written)


def _is_load(value: Expr, node: Node, index: Index) -> bool:
    return value.op is Form.LOAD and value.param is node and value.index == index


class _Allocator:
    def __init__(self, computation: Computation, steps: list[Step], fusion: Fusion, inputs: Sequence[Buffer]) -> None:
        self.fusion = fusion
        self.buffers: dict[Node, Buffer] = {}
        self.tenant: dict[Buffer, Node] = {}
        for node, buffer in zip(computation.inputs, inputs):
            self.place(node, buffer)
        self.outputs = set(computation.outputs)
        self.home = {node: self.buffers[computation.inputs[at]] for at, node in computation.writes.items()}
        self.borrowed = set(inputs) - set(self.home.values())
        self.last_read = {node: time for time, step in enumerate(steps) for node in step.reads}
        self.last_failure = max([time for time, step in enumerate(steps) if step.may_raise], default=-1)

    def place(self, node: Node, buffer: Buffer) -> None:
        self.buffers[node], self.tenant[buffer] = buffer, node

    def updated(self, node: Node) -> Node | None:
        """The array in memory of which `node` is a partly changed copy."""
        base = node
        while (earlier := updated_operand(base)) is not None:
            base = earlier
            if base in self.fusion.in_memory:
                break
        return None if base is node or base not in self.buffers or base.op is CONSTANT else base

    def is_vacant(self, buffer: Buffer, node: Node, time: int) -> bool:
        old = self.tenant[buffer]
        if old in self.outputs or old in self.home or self.last_read.get(old, -1) > time:
            return False
        if buffer in self.borrowed:
            return False
        if buffer.owner is not Owner.CALLER:
            return buffer.owner is Owner.RUN or self.home.get(node) is buffer
        # An input may change only if the function changed it, and only once nothing can fail any more.
        return time > self.last_failure and node not in self.outputs and self.home.get(node, buffer) is buffer

    def assign(self, step: Step, time: int) -> None:
        for node in step.reads - self.buffers.keys():
            strides = node.device._backend.strides(node.data) if node.op is CONSTANT else ()
            self.place(node, _strided(node, strides, Owner.PROGRAM))
        if step.is_control:
            self.assign_control(step, time)
            return
        for node in step.results:
            base = self.updated(node)
            candidates = [] if base is None else [self.buffers[base]]
            if node in self.home and step.group is not None and not is_update(node.op):
                candidates.insert(0, self.home[node])
            for buffer in candidates:
                old = self.tenant[buffer]
                if (
                    old not in step.results
                    and self.is_vacant(buffer, node, time)
                    and (
                        (buffer.owner is not Owner.CALLER and old not in step.reads) or self.overwrites(step, node, old)
                    )
                ):
                    self.place(node, buffer)
                    break
            else:
                self.place(node, Buffer.contiguous(node.shape, node.dtype, node.device))

    def assign_control(self, step: Step, time: int) -> None:
        """A result takes over the buffer of the operand that it starts as, if nothing else needs that."""
        control, *parts = step.results
        params = control.params
        for position, like in enumerate((params.body if control.op is LOOP else params.if_true).outputs):
            start = start_of(control, position)
            buffer = self.buffers[start] if start and control.args.count(start) == 1 else None
            if buffer is None or buffer.owner is not Owner.RUN or not self.is_vacant(buffer, control, time):
                shape = (params.length, *like.shape) if control.op is LOOP and not start else like.shape
                buffer = Buffer.contiguous(shape, like.dtype, like.device)
            self.tenant[buffer] = control
            step.buffers.append(buffer)
        for part in parts:
            self.place(part, step.buffers[part.params.position])

    def overwrites(self, step: Step, node: Node, old: Node) -> bool:
        """Make `step` write `node` over `old`, if it safely can."""
        if step.group is None:
            reads_old = old in map(self.fusion.viewed, node.args[1:])
            step.in_place = is_update(node.op) and not reads_old
            return step.in_place
        if is_update(node.op):
            step.in_place = old is node.args[0] and not any(old in nest.reads for nest in step.nests)
            return step.in_place
        if not _can_overwrite(step, node, old):
            return False
        for nest in step.nests:
            nest.in_place = True
            nest.stores = [
                each for each in nest.stores if each.target is not node or not _is_load(each.value, old, each.index)
            ]
        return True


def _strided(node: Node, strides: tuple[int, ...], owner: Owner) -> Buffer:
    scalars = tuple(stride // (REAL_OF[node.dtype]._bits // 8) for stride in strides)
    return Buffer(node.shape, node.dtype, node.device, scalars, owner)


def caller_buffers(computation: Computation) -> list[Buffer]:
    return [_strided(node, layout, Owner.CALLER) for node, layout in zip(computation.inputs, computation.strides)]


def assign_buffers(
    steps: list[Step], computation: Computation, fusion: Fusion, inputs: Sequence[Buffer]
) -> dict[Node, Buffer]:
    """Also marks the steps that work in place, and drops their stores of what is there already."""
    allocator = _Allocator(computation, steps, fusion, inputs)
    for time, step in enumerate(steps):
        allocator.assign(step, time)
    return allocator.buffers
