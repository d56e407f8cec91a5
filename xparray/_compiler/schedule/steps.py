"""The steps of a computation, and their order."""

from dataclasses import dataclass, field

from ..._tracing.graph import Node
from ..graph.computation import Computation
from ..graph.fuse import Group
from ..graph.placement import raises_when_called
from ..loops.expressions import walk
from ..loops.nests import Nest


@dataclass(eq=False)
class Step:
    """A group's nests, or one library call."""

    results: list[Node]
    reads: set[Node]
    group: Group | None = None
    nests: list[Nest] = field(default_factory=list)
    in_place: bool = False  # for a library call; a nest says so itself

    @property
    def may_raise(self) -> bool:
        return self.group is None and raises_when_called(self.results[0])


def order(steps: list[Step], computation: Computation) -> list[Step]:
    """The steps that are needed, in the order traced, except that all that can raise come before any write."""
    maker = {node: step for step in steps for node in step.results}

    def time(step: Step) -> int:
        return max(node.number for node in step.results)

    def makers(step: Step) -> list[Step]:
        return sorted({maker[node] for node in step.reads if node in maker}, key=time)

    results = [*computation.effects, *computation.outputs, *computation.writes.values()]
    needed = sorted(walk([maker[node] for node in results], makers), key=time)
    first = [step for step in needed if step.may_raise] if computation.writes else []
    return walk([*first, *needed], makers)
