"""Finds what a region must compute for some of its outputs, looking into the calls, loops and branches in it."""

from ..._core.ops import Family
from ..._tracing.control import COND, SCAN, WHILE
from ..._tracing.graph import PART, Node, Region, ancestors

Positions = frozenset[int]


class Liveness:
    def __init__(self) -> None:
        self._known: dict[tuple[Region, Positions], dict[Node, Positions]] = {}

    def nodes(self, region: Region, wanted: Positions) -> dict[Node, Positions]:
        """The nodes that the `wanted` outputs and the effects need, in order, each with its needed results."""
        if (region, wanted) not in self._known:
            roots = [*[region.outputs[at] for at in wanted], *region.effects]
            live: dict[Node, Positions] = dict.fromkeys(roots, frozenset())
            ordered = ancestors(roots)
            for node in reversed(ordered):
                if node in live and node.op is PART:
                    live[node.args[0]] = live.get(node.args[0], frozenset()) | {node.params.position}
                elif node in live:
                    live[node], operands = self._needs(node, live[node])
                    for at in operands:
                        live.setdefault(node.args[at], frozenset())
            self._known[region, wanted] = {node: live[node] for node in ordered if node in live}
        return self._known[region, wanted]

    def inputs(self, region: Region, wanted: Positions) -> Positions:
        live = self.nodes(region, wanted)
        return frozenset(at for at, node in enumerate(region.inputs) if node in live)

    def _needs(self, node: Node, wanted: Positions) -> tuple[Positions, Positions]:
        """The results that `node` must compute so as to give the `wanted` ones, and the operands that those need."""
        params = node.params
        if node.op.family is Family.CALL:
            return wanted, self.inputs(params[0], wanted)
        if node.op is COND:
            used = self.inputs(params.if_true, wanted) | self.inputs(params.if_false, wanted)
            return wanted, frozenset([0, *[at + 1 for at in used]])
        if node.op not in (SCAN, WHILE):
            return wanted, frozenset(range(len(node.args)))
        carries = frozenset(range(params.carries))
        tested = self.inputs(params.test, frozenset([0])) if node.op is WHILE else frozenset()
        while True:
            used = tested | self.inputs(params.body, wanted)
            if used & carries <= wanted:
                return wanted, used | (wanted & carries)
            wanted |= used & carries
