"""Turns a group into loop nests, by asking each stored node for its element at the loops' index."""

from bisect import bisect_right
from collections.abc import Generator
from functools import partial, reduce
from itertools import accumulate
from typing import Any

from ..._core import primitives as p
from ..._core.dtypes import DType, bool_, int32, int64
from ..._core.ops import Family, Op
from ..._core.shapes import Shape, with_size
from ..._tracing.graph import LITERAL, Node
from ..graph.fuse import Fusion, Group
from ..graph.indexing import gathered_part, reduction_operand_index, update_indices, view_index
from ..loops.expressions import (
    ZERO,
    Affine,
    Expr,
    Form,
    Index,
    Reduction,
    Var,
    bounded,
    combine,
    constant,
    expression,
    free_in,
    index_value,
    substitution,
    walk,
)
from ..loops.indices import Refine, broadcast_index, clamped, cut, divide, loop_variables, window_start
from ..loops.nests import SHORT, Nest, Store
from ..ops import COMBINER, COPY, PARTIAL, PRODUCT, is_update
from .boxes import Box
from .steps import Step

# Loops are cut until every index is affine, but into no more boxes than this. The rest is chosen element by element.
_MAX_BOXES = 96
_MAX_REDUCTION_BOXES = 12

# Yields the operand elements that it needs and is sent each one, so that deep graphs need no deep Python stack.
Lowering = Generator[tuple[Node, Index, bool], Expr, Any]


def _cast(value: Expr, dtype: DType) -> Expr:
    if value.op is p.ASTYPE and value.dtype is int64 and value.args[0].dtype is int32:
        value = value.args[0]
    return value if value.dtype is dtype else expression(p.ASTYPE, (value,), dtype)


def _below(value: Affine, boundary: int) -> Expr:
    return expression(p.LESS, (index_value(value.scaled(1, -boundary)), constant(0, int64)), bool_)


def _position(value: Expr, size: int) -> Affine:
    """Where an index points. One out of range is clamped here, and reported by its `check_bounds` step."""
    position = value.args[0] if value.op is p.ASTYPE else value
    if position.op is Form.INDEX and 0 <= position.index[0].bounds[0] <= position.index[0].bounds[1] < size:
        return position.index[0]
    return bounded(Form.WRAP, value, size, 0, size - 1)


def _reduced(combiner: Op, var: Var, body: Expr) -> Expr:
    if var.extent > SHORT:
        return expression(Form.REDUCE, (body,), body.dtype, Reduction(combiner, var))
    terms = (substitution([body], {var: Affine((), position)})(body) for position in range(var.extent))
    return reduce(lambda total, term: expression(combiner, (total, term), body.dtype), terms)


class _Lowerer:
    def __init__(self, group: Group, in_memory: set[Node]) -> None:
        self.group, self.in_memory = group, in_memory
        self.known: dict[tuple[Node, Index], Expr] = {}
        self.starts: dict[Node, list[int]] = {}

    def drive(self, lowering: Lowering) -> Any:
        """Run `lowering`, lowering each element that it asks for."""
        stack: list[tuple[Lowering, Any]] = [(lowering, None)]
        answer: Any = None
        while stack:
            top, _ = stack[-1]
            try:
                node, index, refine = top.throw(answer) if type(answer) is Refine else top.send(answer)
            except StopIteration as stop:
                answer = self.known[stack.pop()[1]] = stop.value
            except Refine as request:
                stack.pop()
                answer = request
            else:
                answer = self.known.get((node, index))
                if answer is None:
                    stack.append((self.element(node, index, refine), (node, index)))
        return answer

    def over_boxes(self, shape: Shape, taken: frozenset[Var], limit: int, refine: bool, visit: Any) -> Lowering:
        """Cover `shape` with boxes, cutting as `visit(index, refine)` asks. Gives each box's variables and result."""
        pending = [Box.whole(shape)]
        done: list[tuple[tuple[Var, ...], Any]] = []
        while pending:
            box = pending.pop()
            index, variables = box.indexed(taken)
            try:
                done.append((variables, (yield from visit(index, refine and len(pending) + len(done) < limit))))
            except Refine as request:
                if request.var not in variables:
                    raise
                pending.extend(reversed(box.refined(variables.index(request.var), request)))
        return done

    def stores(self, index: Index, refine: bool) -> Lowering:
        stores = []
        for node, axes in self.group.stores.items():
            at = tuple([ZERO if axis is None else index[axis] for axis in axes])
            stores.append(Store(node, at, (yield node, at, refine)))
        return stores

    def element(self, node: Node, index: Index, refine: bool) -> Lowering:
        if node.op is LITERAL:
            return constant(node.params.number, node.dtype)
        if node in self.in_memory and node not in self.group.stores:
            return expression(Form.LOAD, (), node.dtype, node, index)
        family = node.op.family
        if family in (Family.ELEMENTWISE, Family.COMPONENT):
            args = []
            for arg in node.args:
                args.append((yield arg, broadcast_index(index, arg.shape), refine))
            if node.op in (p.ASTYPE, COPY):
                return _cast(args[0], node.dtype)
            return expression(node.op, tuple(args), node.dtype)
        if family is Family.VIEW:
            return (yield node.args[0], view_index(node, index, refine), refine)
        if node.op is p.IOTA:
            # Vectors of 32-bit positions are half the work, and the only ones that AVX2 converts to floats.
            is_narrow = index[0].terms and node.size < 2**31
            return _cast(index_value(index[0], int32 if is_narrow else int64), int64)
        if family is Family.REDUCTION:
            return (yield from self.reduction(node, index, refine))
        rules = {
            p.GATHER: self.gather,
            p.DYNAMIC_SLICE: self.window,
            p.CONCAT: self.concat,
            p.SLICE_SET: self.slice_set,
        }
        return (yield from rules[node.op](node, index, refine))

    def reduction(self, node: Node, index: Index, refine: bool) -> Lowering:
        (source,), axes = node.args, node.params.axes
        extents = [source.shape[axis] for axis in axes]
        combiner = COMBINER[node.params.reduction if node.op is PARTIAL else node.op]
        if node.op is PARTIAL:
            whole_blocks, rest = divmod(extents[0], node.params.block)
            low, high = index[axes[0]].bounds
            if low < whole_blocks <= high:
                cut(index[axes[0]], whole_blocks)
            extents[0] = rest if low == whole_blocks else node.params.block

        def term(inner: Index, refine: bool) -> Lowering:
            return (yield source, reduction_operand_index(node, index, inner), refine)

        # Each box is reduced by itself, which would regroup the factors.
        limit = 0 if node.op is p.PROD and node.dtype._kind == "f" else _MAX_REDUCTION_BOXES
        boxes = yield from self.over_boxes(tuple(extents), free_in(index), limit, refine, term)
        total = None
        for variables, body in boxes:
            is_square = body.op is p.SQUARE or (body.op is p.MULTIPLY and body.args[0] is body.args[1])
            for var in reversed(variables):
                body = _reduced(combiner, var, body)
            total = body if total is None else expression(combiner, (total, body), node.dtype)
        assert total is not None
        if combiner is p.ADD and node.dtype._kind in ("c" if is_square else "fc") and total.op is not Form.REDUCE:
            # A sum starts from +0, so it is never -0.
            return expression(p.ADD, (total, constant(0, node.dtype)), node.dtype)
        return total

    def cumulative(self, node: Node) -> Lowering:
        """A nest for the first element of each line, and one that runs along the rest in order."""
        axis, nests = node.params.axis, []
        for start, length in ((0, 1), (1, node.shape[axis] - 1)):
            index, variables = loop_variables(with_size(node.shape, axis, length), frozenset())
            before, index = index, (*index[:axis], index[axis].scaled(1, start), *index[axis + 1 :])
            value = yield node.args[0], index, False
            if start:
                total = expression(Form.LOAD, (), node.dtype, node, before)
                value = expression(COMBINER[node.op], (total, value), node.dtype)
            nests.append(Nest(variables, [Store(node, index, value)], ordered=before[axis].as_var))
        return nests

    def product(self, node: Node) -> Lowering:
        index, variables = loop_variables(node.shape, frozenset())
        (term,), (var,) = loop_variables(node.args[0].shape[-1:], free_in(index))
        factors = []
        for arg, at in zip(node.args, ((*index[:-1], term), (*index[:-2], term, index[-1]))):
            factors.append((yield arg, broadcast_index(at, arg.shape), False))
        total = _reduced(p.ADD, var, expression(p.MULTIPLY, tuple(factors), node.dtype))
        return [Nest(variables, [Store(node, index, total)], is_product=True)]

    def update(self, node: Node, index: Index, refine: bool) -> Lowering:
        """The store of a scatter or of a window's update."""
        operands = []
        try:
            for arg, at in zip(node.args[1:], update_indices(node, index)):
                operands.append((yield arg, at, refine))
        except Refine as request:
            if node.op.family is Family.SCATTER and request.into_two_loops and request.var in index[0].free:
                # Cuts of the inner loop would change the order.
                return (yield from self.update(node, index, False))
            raise
        value, *positions = operands
        if node.op.family is Family.SCATTER:
            place = [*map(_position, positions, node.shape), *index[1:]]
        else:
            firsts = [window_start(at, n - size) for at, n, size in zip(positions, node.shape, node.args[1].shape)]
            place = [combine([(entry, 1), (first, 1)]) for entry, first in zip(index, firsts)]
        return index, Store(node, tuple(place), value)

    def updates(self, node: Node) -> Lowering:
        boxes = yield from self.over_boxes(self.group.shape, frozenset(), _MAX_BOXES, True, partial(self.update, node))
        if node.op.family is not Family.SCATTER:
            return [Nest(variables, [store], in_place=True) for variables, (_, store) in boxes]
        return [
            Nest(variables, [store], in_place=True, ordered=next(iter(index[0].free), None), scatter=node.op)
            for variables, (index, store) in boxes
        ]

    def gather(self, node: Node, index: Index, refine: bool) -> Lowering:
        source, *indices = node.args
        picked = gathered_part(node, index)
        found = []
        for each, size in zip(indices, source.shape):
            value = yield each, broadcast_index(picked, each.shape), refine
            found.append(_position(value, size))
        return (yield source, (*found, *index[len(picked) :]), refine)

    def window(self, node: Node, index: Index, refine: bool) -> Lowering:
        source, *starts = node.args
        shifted = []
        for entry, start, size, whole in zip(index, starts, node.shape, source.shape):
            first = window_start((yield start, (), refine), whole - size)
            shifted.append(combine([(entry, 1), (first, 1)]))
        return (yield source, tuple(shifted), refine)

    def concat(self, node: Node, index: Index, refine: bool) -> Lowering:
        axis = node.params.axis
        if node not in self.starts:
            self.starts[node] = list(accumulate([part.shape[axis] for part in node.args[:-1]], initial=0))
        starts, entry = self.starts[node], index[axis]
        first, last = (max(0, bisect_right(starts, bound) - 1) for bound in entry.bounds)
        for position in range(first + 1, last + 1) if refine else ():
            cut(entry, starts[position])
        result = None
        for position in range(last, first - 1, -1):
            part = node.args[position]
            inside = clamped(entry.scaled(1, -starts[position]), part.shape[axis])
            value = yield part, (*index[:axis], inside, *index[axis + 1 :]), refine
            if result is not None:
                value = expression(p.WHERE, (_below(entry, starts[position + 1]), value, result), node.dtype)
            result = value
        return result

    def slice_set(self, node: Node, index: Index, refine: bool) -> Lowering:
        base, value = node.args
        selected: tuple[range, ...] = node.params.selected
        if any(entry.bounds[1] < line[0] or entry.bounds[0] > line[-1] for entry, line in zip(index, selected)):
            return (yield base, index, refine)
        misses, inside = [], []
        for entry, line in zip(index, selected):
            low, high = entry.bounds
            # Less than a step from either end, positions are missed just as those between the steps are.
            step = line.step if len(line) > 1 else 1
            for boundary, beyond in ((line[0], low <= line[0] - step), (line[-1] + 1, high >= line[-1] + step)):
                if beyond:
                    if refine:
                        cut(entry, boundary)
                    miss = _below(entry, boundary)
                    misses.append(miss if boundary == line[0] else expression(p.LOGICAL_NOT, (miss,), bool_))
            position = entry.scaled(1, -line[0])
            if len(line) > 1 and line.step > 1:
                position, between = _strided_position(position, line.step, refine)
                if not between.terms and between.offset:
                    return (yield base, index, refine)
                if between.terms:
                    misses.append(expression(p.NOT_EQUAL, (index_value(between), constant(0, int64)), bool_))
            inside.append(clamped(position, len(line)))
        result = yield value, tuple(inside), refine
        for miss in misses:
            result = expression(p.WHERE, (miss, (yield base, index, refine), result), node.dtype)
        return result


def _strided_position(position: Affine, step: int, refine: bool) -> tuple[Affine, Affine]:
    """Which element of a strided selection `position` is, and how far past it. Loops are cut to make that constant."""
    which, between = divide(position, step, refine)
    if refine and between.terms:
        var = position.terms[0][0]
        if len(position.terms) == 1 and type(var) is Var and var.extent > step and var.extent % step:
            raise Refine(var, var.extent - var.extent % step, into_two_loops=False)
        cut(between, 1)
    return which, between


def _nests(group: Group, in_memory: set[Node]) -> list[Nest]:
    """One nest for each box of the group's index space."""
    if 0 in group.shape:
        return []
    lowerer = _Lowerer(group, in_memory)
    if (first := next(iter(group.stores))).op.family is Family.CUMULATIVE:
        return lowerer.drive(lowerer.cumulative(first))  # type: ignore[no-any-return]
    if first.op is PRODUCT:
        return lowerer.drive(lowerer.product(first))  # type: ignore[no-any-return]
    if is_update(first.op):
        return lowerer.drive(lowerer.updates(first)) if first.size else []
    limit = _MAX_BOXES + 2 * max(len(node.args) for node in group.stores)
    boxes = lowerer.drive(lowerer.over_boxes(group.shape, frozenset(), limit, True, lowerer.stores))
    return [Nest(variables, stores) for variables, stores in boxes]


def lower(fusion: Fusion) -> list[Step]:
    """A step for each group and each library call, in no order."""
    steps = []
    for group in fusion.groups:
        nests = _nests(group, fusion.in_memory)
        loads = {expr.param for nest in nests for expr in walk(nest.values) if expr.op is Form.LOAD}
        loads.update(node.args[0] for node in group.stores if is_update(node.op))
        steps.append(Step(list(group.stores), loads - group.stores.keys(), group, nests))
    return steps + [Step([call], set(map(fusion.viewed, call.args))) for call in fusion.calls]
