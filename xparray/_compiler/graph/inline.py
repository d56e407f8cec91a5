"""Replaces each call by the ops of its region, and each loop and branch by a leaner one in the compiler's own form.

What no result needs is dropped, carries included. What is the same on every step is computed before its loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..._core import primitives as p
from ..._core.ops import Family, Op
from ..._tracing.control import COND, SCAN, WHILE
from ..._tracing.graph import CONSTANT, LITERAL, PART, Node, Region, at_their_sites
from ..ops import BETWEEN, CHECK_BOUNDS
from .computation import Computation
from .liveness import Liveness, Positions
from .placement import Placement
from .scopes import Runs, Scope
from .small_matrices import matrix_expansion
from .small_orderings import ordering_expansion

# By position, with None for what is not needed.
Values = Sequence[Any]

# The effects that are only an error, which once is enough to raise.
_ONLY_RAISE = (Family.ELEMENTWISE, Family.GATHER, Family.SCATTER, Family.WINDOW, Family.FACTORISATION)


def _replaced(values: Values, positions: Sequence[int], new: Sequence[Node]) -> list[Any]:
    replacements = dict(zip(positions, new))
    return [replacements.get(at, value) for at, value in enumerate(values)]


def _changing(body: Region, carries: int, wanted: Positions) -> list[int]:
    return [at for at in range(carries) if at in wanted and body.outputs[at] is not body.inputs[at]]


def _with_known_ends(scope: Scope, args: Values, first: int) -> Values:
    """The operands of an op whose indices start at `first`. The ends of those that no step changes are found once."""
    indices = list(args[first:])
    for at, (index, size) in enumerate(zip(indices, args[0].shape)):
        if index.size > 1 and not scope.owns(index) and all(each.size for each in indices):
            ends = [scope.make(op, [index], tuple(range(len(index.shape))), False) for op in (p.MIN, p.MAX)]
            scope.graph.apply(CHECK_BOUNDS, tuple(map(scope.local, ends)), (size,), index.device)
            indices[at] = scope.graph.apply(BETWEEN, (scope.local(index),), (-size, size - 1), index.device)
    return [*args[:first], *indices]


class _Inliner:
    def __init__(self, placement: Placement) -> None:
        self.placement, self.liveness = placement, Liveness()
        self.rules: dict[Op, Callable[..., list[Any]]] = {SCAN: self.scan, WHILE: self.while_loop, COND: self.cond}

    def replay(self, scope: Scope, region: Region, operands: Values, wanted: Positions) -> list[Any]:
        known: dict[Node, Any] = dict(zip(region.inputs, operands, strict=True))
        effects = set(region.effects)
        live = self.liveness.nodes(region, wanted)
        for node in at_their_sites(live):
            if node not in known:
                known[node] = self.node(scope, node, [known.get(arg) for arg in node.args], live[node], node in effects)
        return [known[node] if at in wanted else None for at, node in enumerate(region.outputs)]

    def node(self, scope: Scope, node: Node, args: Values, wanted: Positions, is_effect: bool) -> Any:
        op = node.op
        if op is LITERAL:
            return scope.literal(node.params.number, node.dtype, node.device)
        if op is CONSTANT:
            return scope.root.graph.constant(node.data, node.dtype, node.device)
        if op is PART and type(args[0]) is list:
            return args[0][node.params.position]
        if op is PART:
            return args[0].graph.add(PART, (args[0],), node.params, node.shape, node.dtype, node.device)
        if op is p.STOP_GRADIENT:
            return args[0]
        if op.family is Family.CALL:
            return self.replay(scope, node.params[0], args, wanted)
        if not is_effect or op.family in _ONLY_RAISE or op is p.CHECK:
            scope = scope.home([arg for arg in args if arg is not None], is_effect or op is WHILE)
        if op in self.rules:
            return self.rules[op](scope, node.params, args, wanted)
        is_native = scope.in_loop and self.placement.has_native_loops(node)
        if is_native and (expand := matrix_expansion(node) or ordering_expansion(node)):
            return expand(scope, *args)
        if op.family in (Family.GATHER, Family.SCATTER) and scope.runs is not Runs.AT_MOST_ONCE:
            args = _with_known_ends(scope, args, first=1 + (op.family is Family.SCATTER))
        return scope.copy(node, args, is_effect)

    def scan(self, scope: Scope, params: Any, args: Values, wanted: Positions) -> list[Any]:
        body, count = params.body, params.carries
        changing, stacked = _changing(body, count, wanted), [at for at in sorted(wanted) if at >= count]
        scanned = [at for at in sorted(self.liveness.inputs(body, wanted)) if count <= at < count + params.scanned]
        results = [*args[:count], *[None] * (len(body.outputs) - count)]

        def step(inner: Scope, carries: list[Node], rows: list[Node]) -> list[Node]:
            outputs = self.replay(inner, body, _replaced(args, changing + scanned, carries + rows), wanted)
            return [outputs[at] for at in changing + stacked]

        init, xs = [args[at] for at in changing], [args[at] for at in scanned]
        return _replaced(results, changing + stacked, scope.loop(step, init, xs, params.length, params.reverse))

    def while_loop(self, scope: Scope, params: Any, args: Values, wanted: Positions) -> list[Any]:
        """The test runs once before the loop and then at the end of each step, where it fuses with the body."""
        changing = _changing(params.body, params.carries, wanted) or sorted(wanted)  # it may still be endless

        def tested(where: Scope, carries: list[Node]) -> list[Node]:
            return self.replay(where, params.test, _replaced(args, changing, carries), frozenset([0])) + carries

        def step(inner: Scope, carries: list[Node], _: list[Node]) -> list[Node]:
            outputs = self.replay(inner, params.body, _replaced(args, changing, carries[1:]), wanted)
            return tested(inner, [outputs[at] for at in changing])

        _, *finals = scope.loop(step, tested(scope, [args[at] for at in changing]), [], None)
        return _replaced(args[: params.carries], changing, finals)

    def cond(self, scope: Scope, params: Any, args: Values, wanted: Positions) -> list[Any]:
        positions = sorted(wanted)

        def side(region: Region, inner: Scope) -> list[Node]:
            outputs = self.replay(inner, region, args[1:], wanted)
            return [outputs[at] for at in positions]

        results = scope.branch(args[0], partial(side, params.if_true), partial(side, params.if_false))
        return _replaced([None] * len(params.if_true.outputs), positions, results)


def inline(computation: Computation, placement: Placement) -> Computation:
    if all(node.op.family not in (Family.CALL, Family.CONTROL) for node in computation.live_nodes()):
        return computation
    scope, count = Scope(), len(computation.outputs)
    inputs = [scope.graph.input(node.shape, node.dtype, node.device) for node in computation.inputs]
    whole = Region(computation.inputs, [*computation.outputs, *computation.writes.values()], computation.effects)
    results = _Inliner(placement).replay(scope, whole, inputs, frozenset(range(len(whole.outputs))))
    writes = dict(zip(computation.writes, results[count:]))
    return replace(computation, inputs=inputs, outputs=results[:count], writes=writes, effects=scope.graph.effects)
