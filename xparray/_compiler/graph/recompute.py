"""Computes elementwise nodes a second time where they are read late, if that spares storing many large arrays.

A backward pass reads most of the steps of an activation, all of which follow from one array. `fuse` decides node by
node, and so would store each step.
"""

from collections import defaultdict

from ..._core.ops import Family
from ..._tracing.graph import Node, at_their_sites
from .computation import Computation
from .placement import Placement

_MAX_REPEATED = 64
_ENDS_KERNEL = (None, Family.CONTRACTION, Family.CUMULATIVE)


class _Survey:
    """Stages count backwards from the end, one for each step that needs its operands in memory."""

    def __init__(self, nodes: list[Node], results: set[Node], placement: Placement) -> None:
        self.placement, self.stored = placement, set(results)
        self.stages = dict.fromkeys(nodes, 0)
        self.readers: dict[Node, list[Node]] = defaultdict(list)
        for node in reversed(nodes):
            family = placement.family(node)
            if is_barrier := family in _ENDS_KERNEL or (family is Family.VIEW and node in self.stored):
                self.stored.update(node.args)
            for arg in node.args:
                self.stages[arg] = max(self.stages[arg], self.stages[node] + is_barrier)
                self.readers[arg].append(node)

    def is_repeatable(self, node: Node) -> bool:
        is_plain = node.op.family is Family.ELEMENTWISE and not node.op.may_raise(node.args)
        return is_plain and node not in self.stored and self.placement.family(node) is not None

    def carried(self) -> dict[tuple[int, int, int], list[Node]]:
        """The nodes that one later stage reads, by their stage, that stage and their size."""
        found = defaultdict(list)
        for node, stage in self.stages.items():
            later = {self.stages[reader] for reader in self.readers[node]} - {stage}
            if len(later) == 1 and self.is_repeatable(node):
                found[stage, later.pop(), node.size].append(node)
        return found

    def to_repeat(self, carried: list[Node]) -> list[Node]:
        """All that it takes to compute `carried` again, or nothing if they are better stored."""
        size, stage, costs = carried[0].size, self.stages[carried[0]], self.placement.costs(carried[0])
        repeated, sources = list(carried), set()
        for node in repeated:
            if len(repeated) > _MAX_REPEATED:
                return []
            for arg in node.args:
                if arg.size == size and self.stages[arg] == stage and self.is_repeatable(arg):
                    repeated += [arg] * (arg not in repeated)
                elif arg.size == size:
                    sources.add(arg)
        work = sum(costs.of_op(node.op, node.args[-1].dtype) for node in repeated)
        spared = sum(node.dtype._bits for node in carried) - sum(node.dtype._bits for node in sources)
        gains = spared * costs.of_carrying(size) > work * max(node.dtype._bits for node in repeated)
        return repeated if gains else []


def recompute(computation: Computation, placement: Placement) -> Computation:
    nodes = computation.live_nodes()
    if not any(node.op.family is Family.ELEMENTWISE and placement.costs(node).of_carrying(node.size) for node in nodes):
        return computation
    survey = _Survey(nodes, {*computation.outputs, *computation.writes.values()}, placement)
    repeated = {(late, node) for (_, late, _), each in survey.carried().items() for node in survey.to_repeat(each)}
    if not repeated:
        return computation
    new = {node: node for node in computation.inputs}
    twins: dict[tuple[int, Node], Node] = {}

    def operand(arg: Node, reader: Node, stage: int) -> Node:
        if (stage, arg) not in repeated or survey.stages[reader] not in (stage, survey.stages[arg]):
            return new[arg]
        if (stage, arg) not in twins:
            twins[stage, arg] = remade(arg, stage)
        return twins[stage, arg]

    def remade(node: Node, stage: int) -> Node:
        args = tuple([operand(arg, node, stage) for arg in node.args])
        # The graph's own `add` would merge a twin with its original.
        return Node(node.graph, node.op, args, node.params, node.shape, node.dtype, node.device)

    for node in at_their_sites(nodes):
        new[node] = node if node.op.family is Family.LEAF else remade(node, survey.stages[node])
    return computation.rebuilt(new)
