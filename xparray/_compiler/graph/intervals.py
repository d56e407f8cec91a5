"""The values that an integer array can hold, so that indices which are in range by construction need no test."""

from ..._core import primitives as p
from ..._core.ops import Family
from ..._tracing.graph import LITERAL, Node
from ..ops import COPY

Interval = tuple[int, int]  # both ends are included


def _of_dtype(node: Node) -> Interval:
    return (0, 1) if node.dtype._kind == "b" else (node.dtype._min, node.dtype._max)


class Intervals:
    """Learns of nodes in the order in which they are made."""

    def __init__(self) -> None:
        self.known: dict[Node, Interval] = {}

    def __getitem__(self, node: Node) -> Interval:
        if node.op is LITERAL:
            return int(node.params.number), int(node.params.number)
        if node.op is p.IOTA and node.size <= node.dtype._max:
            return 0, node.size - 1
        return self.known.get(node) or _of_dtype(node)

    def learn(self, node: Node) -> None:
        if node.dtype._kind in "iu" and (found := self._from_operands(node)):
            least, most = _of_dtype(node)
            if least <= found[0] and found[1] <= most:  # or else it may wrap around
                self.known[node] = found

    def _from_operands(self, node: Node) -> Interval | None:
        op = node.op
        if op is p.SEARCHSORTED:
            return 0, node.args[0].size
        if op in (p.ARGSORT, p.ARG_TOP):
            return 0, node.args[0].shape[node.params.axis] - 1
        if not node.args or any(arg.dtype._kind not in "biu" for arg in node.args):
            return None
        if op.family in (Family.VIEW, Family.GATHER) or op in (COPY, p.ASTYPE, p.MIN, p.MAX):
            return self[node.args[0]]
        if op is p.REMAINDER and self[node.args[1]][0] > 0:
            return 0, self[node.args[1]][1] - 1
        if op not in (p.ADD, p.SUBTRACT, p.MINIMUM, p.MAXIMUM, p.WHERE):
            return None
        (a, b), (c, d) = self[node.args[-2]], self[node.args[-1]]
        return {
            p.ADD: (a + c, b + d),
            p.SUBTRACT: (a - d, b - c),
            p.MINIMUM: (min(a, c), min(b, d)),
            p.MAXIMUM: (max(a, c), max(b, d)),
            p.WHERE: (min(a, c), max(b, d)),
        }[op]
