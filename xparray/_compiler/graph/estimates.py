"""Estimates for `fuse`, from the inputs forwards, of what each node costs to compute from memory."""

from collections import defaultdict

from ..._core import primitives as p
from ..._core.ops import Family
from ..._tracing.graph import LITERAL, Node
from ..loops.nests import SHORT
from ..ops import PRODUCT, is_update
from .placement import Placement

_GATHER_WORK = 3
_MAX_WORK_LISTED = 48
MAX_PARTS = 8
_CHEAP_TO_COPY = 64
_MANY_UPDATES = 12


class Estimates:
    def __init__(self, nodes: list[Node], results: set[Node], placement: Placement) -> None:
        self.placement = placement
        self.families = {node: placement.family(node) for node in nodes}
        self.small_reads: dict[Node, list[Node]] = defaultdict(list)  # what takes a few elements from each node
        self.weight: dict[Node, int] = {}
        self.work: dict[Node, dict[Node, int]] = {}
        self.footprint: dict[Node, int] = {}
        self.pattern: dict[Node, tuple[int, ...]] = {}
        self.chain: dict[Node, int] = {}
        self.updates: dict[Node, int] = {}  # how many, one after another, each node is the result of
        self.kin: dict[Node, Node] = {}  # leads to each node's `head`
        self.survey(nodes, set(results))

    def survey(self, nodes: list[Node], stored: set[Node]) -> None:
        for node in nodes:
            if self.placement.is_fused_update(node):
                stored.add(node.args[0])
            elif self.families[node] is None or node.op is PRODUCT:
                stored.update(node.args)
        for node in nodes:
            family = self.families[node]
            size = node.size
            if node.op is p.SLICE_SET or is_update(node.op):
                self.updates[node] = self.updates.get(node.args[0], 0) + 1
            is_small_read = family and node.args and node.args[0].size > max(4 * size, _CHEAP_TO_COPY)
            if is_small_read and (self.placement.in_region or self.is_often_updated(node.args[0])):
                self.small_reads[node.args[0]].append(node)
            below = [self.pattern[arg] for arg in node.args[:3]]
            self.pattern[node] = hash(node.op), *map(hash, zip([node.op] * 3, *below))
            if family in (Family.LEAF, None, Family.CUMULATIVE, Family.CONTRACTION):
                self.weight[node], self.footprint[node] = 0, size
                stored.add(node)
                continue
            parts = [self.work_for(arg, size, arg in stored) for arg in node.args]
            if family is Family.REDUCTION:
                work = {node: (1 + sum(parts[0].values())) * (node.args[0].size // max(size, 1))}
            elif family is Family.PIECEWISE:
                work = {node: max(sum(part.values()) for part in parts)}
            else:
                work = {node: self.own_work(node)}
                for part in parts:
                    work.update(part)
            self.weight[node] = min(1000, sum(work.values()))
            self.work[node] = work if len(work) < _MAX_WORK_LISTED else {node: self.weight[node]}
            sources = [arg.size if arg in stored else self.footprint[arg] for arg in node.args]
            self.footprint[node] = max(sources, default=0)
            if node.op is p.SLICE_SET:
                self.chain[node] = self.chain.get(node.args[0], 0) % MAX_PARTS + 1
            for arg in node.args:
                if arg.size >= size and arg.op is not LITERAL:
                    self.kin[self.head(arg)] = self.head(node)

    def is_often_updated(self, node: Node) -> bool:
        """Whether reading `node` late, as a backward pass does, would keep one of many versions of an array alive."""
        return self.updates.get(node, 0) > _MANY_UPDATES

    def own_work(self, node: Node) -> int:
        if self.families[node] is Family.ELEMENTWISE:
            return self.placement.costs(node).of_op(node.op, node.args[-1].dtype)
        return _GATHER_WORK if node.op.family is Family.GATHER else 0

    def work_for(self, operand: Node, size: int, is_stored: bool) -> dict[Node, int]:
        """What `operand` adds to each of `size` elements, by node, so that what two operands share counts once."""
        if is_stored or self.is_loop(operand):
            return {operand: size <= operand.size}
        if operand.size * SHORT < size:
            # A broadcast operand is hoisted out of the loop or stored, if it is costly.
            return {operand: min(2, self.weight[operand])}
        return self.work[operand]

    def is_loop(self, node: Node) -> bool:
        return self.families[node] is Family.REDUCTION and node.args[0].size > SHORT * node.size

    def head(self, node: Node) -> Node:
        """The representative of the nodes that share operands with this one, and so gain from sharing a kernel."""
        while (parent := self.kin.get(node, node)) is not node:
            self.kin[node] = self.kin.get(parent, parent)
            node = parent
        return node
