"""The steps of a computation, and their order."""

from collections import defaultdict
from dataclasses import dataclass, field

from ..._core.ops import Family
from ..._tracing.graph import PART, Node, calls_host
from ..graph.computation import Computation
from ..graph.fuse import Group
from ..graph.placement import raises_when_called
from ..loops.expressions import walk
from ..loops.nests import Buffer, Nest
from ..ops import updated_operand


@dataclass(eq=False)
class Step:
    """A group's nests, or one library call."""

    results: list[Node]
    reads: set[Node]
    group: Group | None = None
    nests: list[Nest] = field(default_factory=list)
    in_place: bool = False  # for an update; any other nest says so itself
    buffers: list[Buffer] = field(default_factory=list)  # for a loop or a branch: those of all its results

    @property
    def is_control(self) -> bool:
        return self.results[0].op.family is Family.CONTROL

    @property
    def may_raise(self) -> bool:
        # Any loop may be interrupted.
        return self.is_control or (self.group is None and raises_when_called(self.results[0]))


def _with_parts(steps: list[Step]) -> list[Step]:
    """A loop or a branch makes its results itself, so they need no steps of their own."""
    controls = {step.results[0]: step for step in steps if step.is_control}
    kept = []
    for step in steps:
        node = step.results[0]
        if node.op is PART and node.args[0] in controls:
            controls[node.args[0]].results.append(node)
        else:
            kept.append(step)
    return kept


def _readers_first(steps: list[Step], before: dict[Step, list[Step]]) -> None:
    """Make each update wait for the other readers of its array, where it can, so that it may work in place."""
    readers = defaultdict(list)
    for step in steps:
        for node in step.reads:
            readers[node].append(step)
    for step in steps:
        for node in step.results:
            base = updated_operand(node)
            while base is not None and base not in step.reads:
                base = updated_operand(base)
            for reader in readers[base] if base else ():
                earlier = [] if reader.may_raise else walk([reader], before.__getitem__)
                if earlier and step not in earlier and not any(calls_host(each.results[0]) for each in earlier):
                    before[step].append(reader)


def order(steps: list[Step], computation: Computation, in_region: bool) -> list[Step]:
    """The steps that are needed, in the order traced, except that all that can raise come before any write."""
    maker = {node: step for step in _with_parts(steps) for node in step.results}

    def time(step: Step) -> int:
        return max(node.number for node in step.results)

    def makers(step: Step) -> list[Step]:
        return sorted({maker[node] for node in step.reads if node in maker}, key=time)

    results = [*computation.effects, *computation.outputs, *computation.writes.values()]
    needed = sorted(walk([maker[node] for node in results if node in maker], makers), key=time)
    before = {step: makers(step) for step in needed}
    if in_region:
        _readers_first(needed, before)
    is_seen = (computation.writes and not in_region) or any(map(calls_host, computation.effects))
    first = [step for step in needed if step.may_raise] if is_seen else []
    return walk([*first, *needed], before.__getitem__)
