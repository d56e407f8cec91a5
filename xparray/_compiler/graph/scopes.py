"""Builds nested graphs, in which each op goes to the outermost one that has its operands: out of every loop it can."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

from ..._core import primitives as p
from ..._core.devices import Device
from ..._core.dtypes import DType, bool_
from ..._core.ops import Family, Op
from ..._core.shapes import Shape
from ..._tracing.graph import CONSTANT, LITERAL, PART, Graph, Node, Region, ancestors
from ..ops import BRANCH, LOOP, updated_operand

# Takes the body's scope, the carries and a row of each scanned array. Gives the next carries, then the rows to stack.
Step = Callable[["Scope", list[Node], list[Node]], Sequence[Node]]
Type = tuple[Shape, DType, Device]


class Runs(Enum):
    """How often a scope runs, each time that the one around it does."""

    AT_MOST_ONCE = "a branch, which nothing leaves"
    ANY_NUMBER = "a while loop, which only what cannot fail leaves"
    AT_LEAST_ONCE = "a scan"


def _is_free(node: Node) -> bool:
    """Whether computing `node` where it is read costs nothing, so that it need not be stored for a region."""
    if node.op is p.RESHAPE:
        return node.args[0].op not in (p.PERMUTE_DIMS, p.SLICE)
    return node.op.family is Family.VIEW or node.op in (p.IOTA, LITERAL)


def _type(node: Node) -> Type:
    return node.shape, node.dtype, node.device


class Scope:
    """One graph. Its methods take the nodes of the scopes around it as well as its own."""

    def __init__(self, outer: Scope | None = None, runs: Runs = Runs.AT_MOST_ONCE) -> None:
        self.graph, self.outer, self.runs = Graph(), outer, runs
        self.root: Scope = outer.root if outer else self
        self.in_loop: bool = outer is not None and (outer.in_loop or runs is not Runs.AT_MOST_ONCE)
        self._locals: dict[Node, Node] = {}
        self._captures: dict[Node, Node] = {}  # from an outer node to the input that stands for it

    def owns(self, node: Node) -> bool:
        return node.graph is self.graph

    def local(self, node: Node) -> Node:
        """`node` in this scope's graph."""
        chain = [node]
        while not self.owns(last := chain[-1]) and last not in self._locals and _is_free(last) and last.args:
            chain.append(last.args[0])
        for each in reversed(chain):
            if self.owns(each) or each in self._locals:
                continue
            if each.op is CONSTANT:
                self._locals[each] = self.graph.constant(each.data, each.dtype, each.device)
            elif _is_free(each):
                args = tuple(self._locals.get(arg, arg) for arg in each.args)
                self._locals[each] = self.graph.add(each.op, args, each.params, *_type(each))
            else:
                self._locals[each] = self._captures[each] = self.graph.input(*_type(each))
        return self._locals.get(node, node)

    def home(self, args: Sequence[Node], may_fail: bool) -> Scope:
        """The scope for an op on `args`."""
        scope = self
        while scope.outer and not any(map(scope.owns, args)):
            if scope.runs is Runs.AT_MOST_ONCE or (may_fail and scope.runs is Runs.ANY_NUMBER):
                break
            scope = scope.outer
        return scope

    def literal(self, number: Any, dtype: DType, device: Device) -> Node:
        return self.root.graph.literal(number, dtype, device)

    def make(self, op: Op, args: Sequence[Node], *params: Any) -> Node:
        scope = self.home(args, op.may_raise(args))
        made: Node = scope.graph.apply(op, tuple(map(scope.local, args)), params, args[0].device)
        return made

    def copy(self, node: Node, args: Sequence[Node], is_effect: bool) -> Node:
        """Add the op of `node` to this very scope, with other operands."""
        made = self.graph.add(node.op, tuple(map(self.local, args)), node.params, *_type(node))
        self.graph.effects += [made] * is_effect
        return made

    def _used_captures(self, outputs: Sequence[Node]) -> list[Node]:
        live = set(ancestors([*outputs, *self.graph.effects]))
        return [outer for outer, inner in self._captures.items() if inner in live]

    def _region(self, inputs: list[Node], captures: list[Node], outputs: list[Node]) -> Region:
        return Region([*inputs, *map(self.local, captures)], outputs, self.graph.effects)

    def _control(self, op: Op, args: list[Node], params: tuple[Any, ...], types: list[Type]) -> list[Node]:
        has_effects = any(each.effects for each in params if type(each) is Region)
        if not types and not has_effects:
            return []
        device = next(node.device for node in (*args, *params[0].outputs, *params[0].effects))
        joint = Node(self.graph, op, tuple(map(self.local, args)), params, (), bool_, device)
        self.graph.effects += [joint] * has_effects
        return [self.graph.add(PART, (joint,), (at,), *each) for at, each in enumerate(types)]

    def loop(
        self, step: Step, init: Sequence[Node], xs: Sequence[Node], length: int | None, reverse: bool = False
    ) -> list[Node]:
        """The last carries and the stacked rows. With no `length`, it runs while the first carry is true."""
        body = Scope(self, Runs.ANY_NUMBER if length is None else Runs.AT_LEAST_ONCE)
        carries = [body.graph.input(*_type(node)) for node in init]
        # A broadcast array has the same row for every step.
        is_repeated = {x: x.op is p.BROADCAST_TO and len(x.args[0].shape) < len(x.shape) for x in xs}
        scanned = {x: body.graph.input(x.shape[1:], x.dtype, x.device) for x in xs if not is_repeated[x]}
        rows = [scanned.get(x) or self.make(p.BROADCAST_TO, x.args, x.shape[1:]) for x in xs]
        results = step(body, carries, rows)
        ys = results[len(init) :]
        stacks = {row: x for x, row in scanned.items()}
        stacks |= {y: self.make(p.BROADCAST_TO, [y], (length, *y.shape)) for y in ys if not body.owns(y)}
        stacked = [y for y in dict.fromkeys(ys) if y not in stacks]
        outputs = [body.local(node) for node in (*results[: len(init)], *stacked)]
        captures = body._used_captures(outputs)
        region = body._region([*carries, *scanned.values()], captures, outputs)
        types = [*map(_type, init), *[((length or 0, *y.shape), y.dtype, y.device) for y in stacked]]
        params = region, length, len(init), len(scanned), reverse
        parts = self._control(LOOP, [*init, *scanned, *captures], params, types)
        stacks.update(zip(stacked, parts[len(init) :]))
        return [*parts[: len(init)], *[stacks[y] for y in ys]]

    def branch(self, condition: Node, *sides: Callable[[Scope], Sequence[Node]]) -> list[Node]:
        """The results of the first of two `sides` if `condition` holds, and else those of the second."""
        scopes = [Scope(self) for _ in sides]
        outputs = [list(map(scope.local, side(scope))) for scope, side in zip(scopes, sides)]
        captures = list(dict.fromkeys(x for scope, each in zip(scopes, outputs) for x in scope._used_captures(each)))
        regions = [scope._region([], captures, each) for scope, each in zip(scopes, outputs)]
        starts: list[int | None] = []
        for pair in zip(*outputs):
            origins = [(region.inputs, _origin(node)) for region, node in zip(regions, pair)]
            found = [1 + inputs.index(origin) for inputs, origin in origins if origin in inputs]
            starts.append(next((at for at in found if at not in starts), None))
        return self._control(BRANCH, [condition, *captures], (*regions, tuple(starts)), [*map(_type, outputs[0])])


def _origin(node: Node) -> Node:
    """What `node` is a changed copy of."""
    while (earlier := updated_operand(node)) is not None:
        node = earlier
    return node
