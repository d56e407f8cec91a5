"""Rewrites a computation into a smaller, more regular graph that gives the same values."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ..._core import primitives as p
from ..._core.devices import Device
from ..._core.dtypes import DType, bool_, int32, int64
from ..._core.ops import Family, Op
from ..._core.shapes import Shape, broadcast, inverse_permutation, with_size
from ..._tracing.graph import CONSTANT, INPUT, LITERAL, Graph, Node, at_their_sites
from ..loops.nests import SHORT
from ..ops import BETWEEN, CHECK_BOUNDS, CHECK_WINDOW, COMBINER, COPY, PARTIAL, PRODUCT
from .computation import Computation
from .intervals import Intervals
from .placement import INDEXING, Placement, raises_when_called
from .products import generated_products

_MAX_STACKED = 32


def _viewed(node: Node) -> Node:
    while node.op.family is Family.VIEW:
        node = node.args[0]
    return node


def _literal_of(node: Node) -> Any:
    node = _viewed(node)
    return node.params.number if node.op is LITERAL else None


def _within(inner: range, outer: range) -> range | None:
    """Where the positions `inner` stand in `outer`, if all are there."""
    if inner[0] not in outer or inner[-1] not in outer or (len(inner) > 1 and inner.step % outer.step):
        return None
    step = inner.step // outer.step if len(inner) > 1 else 1
    return range(outer.index(inner[0]), outer.index(inner[0]) + step * len(inner), step)


def _block_near(size: int, wanted: int) -> int:
    """A block length that divides `size` if one is near, since a ragged last block needs a kernel of its own."""
    return next((block for block in range(wanted, wanted // 2, -1) if size % block == 0), wanted)


class Simplifier:
    """Builds the new graph. `make` adds a node, and then applies the rule for its op if there is one."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.graph = Graph()
        self.effects: dict[Node, None] = {}
        self.footprint: dict[Node, int] = {}  # the size of the largest array in memory that a node is computed from
        self.intervals = Intervals()
        self.by_rows: set[Node] = set()  # the inputs whose rows are contiguous

    def make(self, op: Op, args: tuple[Node, ...], *params: Any) -> Node:
        return self.rewritten(self.graph.apply(op, args, params, args[0].device))

    def rewritten(self, node: Node) -> Node:
        if node.op is p.STOP_GRADIENT:
            return node.args[0]
        if node.op is BETWEEN:
            self.intervals.known[node.args[0]] = node.params
            return node.args[0]
        family = self.placement.family(node)
        self.intervals.learn(node)
        if family in (None, Family.LEAF, Family.CUMULATIVE, Family.CONTRACTION):
            self.footprint[node] = node.size
        else:
            self.footprint[node] = max([self.footprint.get(arg, 0) for arg in node.args], default=0)
        if node.op.family in INDEXING:
            self.check_indices(node)
        if node.op.family is Family.CONTRACTION:
            return self.matmul(node) or node
        if family is None and raises_when_called(node):
            self.effects[node] = None
        if family in (None, Family.LEAF, Family.CREATION):
            return node
        if 0 in node.shape and node.args[0].op is not LITERAL:
            return self.full(0, node)
        if family is Family.ELEMENTWISE and all(_literal_of(arg) is not None for arg in node.args):
            return self.folded(node)
        if node.op is p.POW and node.dtype._kind == "c" and _literal_of(node.args[1]) == 2:
            return self.view(p.BROADCAST_TO, self.make(p.SQUARE, node.args[:1]), node.shape)
        if family is Family.ELEMENTWISE and node.dtype._kind == "c" and node.op is not p.ASTYPE:
            return node  # Even a product with 1 changes an infinity.
        rule = _RULES.get(node.op) or _RULES.get(family)
        return (rule and rule(self, node)) or node

    def binary(self, op: Op, left: Node, right: Node | float) -> Node:
        right = right if isinstance(right, Node) else self.graph.literal(right, left.dtype, left.device)
        return self.make(op, (left, right))

    def cast(self, x: Node, dtype: DType) -> Node:
        return x if x.dtype is dtype else self.make(p.ASTYPE, (x,), dtype._numpy)

    def view(self, op: Op, x: Node, shape: Shape) -> Node:
        return x if x.shape == shape else self.make(op, (x,), shape)

    def sliced(self, x: Node, selected: tuple[range, ...]) -> Node:
        return self.make(p.SLICE, (x,), selected)

    def reduce(self, op: Op, x: Node, axes: tuple[int, ...], keepdims: bool = False) -> Node:
        return self.make(op, (x,), axes, keepdims)

    def full(self, number: Any, like: Node) -> Node:
        return self.view(p.BROADCAST_TO, self.graph.literal(number, like.dtype, like.device), like.shape)

    def check_indices(self, node: Node) -> None:
        """Test indices in a step of their own, so that no kernel, and no write in place, can fail halfway."""
        indices = node.args[1 if node.op in (p.GATHER, p.DYNAMIC_SLICE) else 2 :]
        if node.op.family is Family.WINDOW:
            sizes = node.shape if node.op is p.DYNAMIC_SLICE else node.args[1].shape
            if indices:
                self.make(CHECK_WINDOW, indices, node.op.name, node.args[0].shape, sizes)
            return
        if 0 in broadcast(*[index.shape for index in indices]):
            return
        for index, size in zip(indices, node.args[0].shape):
            while index.op in (p.RESHAPE, p.BROADCAST_TO, p.PERMUTE_DIMS):
                index = index.args[0]
            least, most = self.intervals[index]
            if least < -size or most >= size:
                axes = tuple(range(len(index.shape)))
                self.make(CHECK_BOUNDS, (self.reduce(p.MIN, index, axes), self.reduce(p.MAX, index, axes)), size)

    # Rules. Each gives a replacement, or None to keep the node.

    def folded(self, node: Node) -> Node:
        if node.op is COPY or (node.op is p.POW and node.dtype._kind == "i" and self.power(node) is None):
            return node
        truncates = node.op is p.ASTYPE and node.dtype._kind in "iu" and node.args[0].dtype._kind == "f"
        if truncates and not node.device._backend.in_host_memory:
            return node  # Out of range, each kind of device has its own answer.
        operands = [np.asarray(_literal_of(arg)) for arg in node.args]
        with np.errstate(all="ignore"):
            result = Device("cpu")._ops[node.op.name](*operands, *node.params)
        return self.full(np.asarray(result)[()], node)

    def unchanged(self, node: Node) -> Node | None:
        return node.args[0] if node.op in (p.POSITIVE, p.CONJ) or node.dtype._kind != "f" else None

    def astype(self, node: Node) -> Node | None:
        return node.args[0] if node.args[0].dtype is node.dtype else None

    def multiply(self, node: Node) -> Node | None:
        for x, other in (node.args, node.args[::-1]):
            if _literal_of(other) == 1:
                return self.view(p.BROADCAST_TO, x, node.shape)
        return None

    def divide(self, node: Node) -> Node | None:
        divisor = _literal_of(node.args[1])
        # Only a power of two has an exact reciprocal.
        if divisor is not None and abs(math.frexp(divisor)[0]) == 0.5 and 2.0**-100 < abs(divisor) < 2.0**100:
            return self.view(p.BROADCAST_TO, self.binary(p.MULTIPLY, node.args[0], 1 / float(divisor)), node.shape)
        return None

    def power(self, node: Node) -> Node | None:
        x, exponent = node.args[0], _literal_of(node.args[1])
        is_float = node.dtype._kind == "f"
        if exponent is None or (not is_float and exponent < 0):
            if node.dtype._kind == "i":
                signs = self.binary(p.GREATER_EQUAL, node.args[1], 0)
                self.make(p.CHECK, (signs,), "pow: integers to negative integer powers are not allowed.")
            return None
        if exponent == 0:
            return self.full(1, node)
        if not is_float or exponent in (1, 2, 3, 4):
            result = x
            for bit in bin(int(exponent))[3:]:
                result = self.binary(p.MULTIPLY, result, result)
                result = self.binary(p.MULTIPLY, result, x) if bit == "1" else result
        elif exponent == -1:
            result = self.make(p.RECIPROCAL, (x,))
        elif exponent in (0.5, -0.5):
            # Unlike `sqrt`, `pow` takes -0 to +0 and -inf to inf.
            infinity = self.graph.literal(math.inf, x.dtype, x.device)
            operand = self.make(p.WHERE, (self.binary(p.EQUAL, x, -math.inf), infinity, self.binary(p.ADD, x, 0)))
            result = self.make(p.SQRT, (operand,))
            result = result if exponent > 0 else self.make(p.RECIPROCAL, (result,))
        else:
            return None
        return self.view(p.BROADCAST_TO, result, node.shape)

    def reshape(self, node: Node) -> Node | None:
        (x,) = node.args
        if x.shape == node.shape or x.op is node.op:
            return self.view(node.op, x.args[0] if x.op is node.op else x, node.shape)
        return None

    def permute_dims(self, node: Node) -> Node | None:
        (x,), axes = node.args, node.params.axes
        if x.op is p.PERMUTE_DIMS:
            return self.make(node.op, x.args, tuple(x.params.axes[axis] for axis in axes))
        if x.op.family is Family.SCATTER and x.args[0].op is p.PERMUTE_DIMS and self.placement.updates_in_kernel(x):
            return self.unmoved_scatter(x, axes)
        if x.op is p.SLICE_SET and x.args[0].op is p.PERMUTE_DIMS:  # a write through a transpose, which can be in place
            operands = tuple(self.make(node.op, (arg,), axes) for arg in x.args)
            return self.make(x.op, operands, tuple(x.params.selected[axis] for axis in axes))
        return x if axes == tuple(range(len(axes))) else None

    def unmoved_scatter(self, scatter: Node, back: tuple[int, ...]) -> Node | None:
        """A small scatter along later axes as one along the first, so that it can be in place on the unmoved array."""
        moved, value, *indices = scatter.args
        axes, count = moved.params.axes, len(indices)
        is_undone = all(axes[axis] == at for at, axis in enumerate(back))
        if not is_undone or list(axes[count:]) != sorted(axes[count:]) or 4 * value.size > moved.size:
            return None
        (x,), before = moved.args, [axis for axis in axes[count:] if axis < max(axes[:count])]
        ones = (1,) * len(before)
        by_axis = {axis: self.view(p.RESHAPE, index, index.shape + ones) for axis, index in zip(axes, indices)}
        for at, axis in enumerate(before):
            every = self.graph.apply(p.IOTA, (), (x.shape[axis], int64._numpy), x.device)
            by_axis[axis] = self.view(p.RESHAPE, every, with_size(ones, at, x.shape[axis]))
        return self.make(scatter.op, (x, value, *[by_axis[axis] for axis in sorted(by_axis)]))

    def slice(self, node: Node) -> Node | None:
        (x,), selected = node.args, node.params.selected
        if selected == tuple(map(range, x.shape)):
            return x
        if x.op is p.SLICE:
            starts = [(outer[inner[0]], outer.step * inner.step) for outer, inner in zip(x.params.selected, selected)]
            return self.sliced(x.args[0], tuple(range(a, a + b * n, b) for (a, b), n in zip(starts, node.shape)))
        if x.op is p.PERMUTE_DIMS and x.args[0].op is p.SLICE_SET:
            part = self.sliced(x.args[0], tuple(selected[axis] for axis in inverse_permutation(x.params.axes)))
            return self.make(x.op, (part,), x.params.axes)
        if x.op is p.SLICE_SET:
            inside = tuple(filter(None, map(_within, selected, x.params.selected)))
            return self.sliced(x.args[1], inside) if len(inside) == len(selected) else None
        if x.op is p.CONCAT:
            axis, start = x.params.axis, 0
            for part in x.args:
                line = _within(selected[axis], range(start, start + part.shape[axis]))
                if line is not None:
                    return self.sliced(part, (*selected[:axis], line, *selected[axis + 1 :]))
                start += part.shape[axis]
        return None

    def concat(self, node: Node) -> Node | None:
        parts = tuple(part for part in node.args if part.size)
        if len(parts) == 1:
            return parts[0]
        return None if parts == node.args else self.make(node.op, parts, node.params.axis)

    def slice_set(self, node: Node) -> Node | None:
        x, value = node.args
        if not value.size:
            return x
        if any(line[0] > line[-1] for line in node.params.selected):
            flips = tuple(range(len(line))[:: 1 if line.step > 0 else -1] for line in node.params.selected)
            forwards = tuple(line if line.step > 0 else line[::-1] for line in node.params.selected)
            return self.make(node.op, (x, self.sliced(value, flips)), forwards)
        return value if value.shape == x.shape else None

    def gather(self, node: Node) -> Node | None:
        return None if node.args[0].size else self.full(0, node)

    def matmul(self, node: Node) -> Node | None:
        a, b = node.args
        if not a.size or not b.size or self.placement.targets.get(node.device) is None:
            return None
        costs, is_generated = self.placement.costs(node), node.op is PRODUCT
        terms = a.shape[-1]
        expanded = [x.size for x in map(_viewed, node.args) if costs.is_expanded(x.size, self.footprint.get(x, x.size))]
        is_fused = costs.fuses_product(node.size, terms, max(expanded, default=0))
        if len(a.shape) < 2 or len(b.shape) < 2:
            if not is_generated and not (is_fused and expanded):
                return None
            a, b = (
                self.view(p.RESHAPE, a, (1, *a.shape)[len(a.shape) > 1 :]),
                self.view(p.RESHAPE, b, (*b.shape, 1)[: max(2, len(b.shape))]),
            )
            return self.view(p.RESHAPE, self.make(node.op, (a, b)), node.shape)
        is_simple = is_generated and (terms <= SHORT or node.shape[-2:] == (1, 1))
        if is_simple or is_fused:
            rows = self.view(p.RESHAPE, a, (*a.shape, 1))
            columns = self.view(p.RESHAPE, b, (*b.shape[:-2], 1, *b.shape[-2:]))
            return self.reduce(p.SUM, self.binary(p.MULTIPLY, rows, columns), (len(node.shape) - 1,))
        if is_generated:
            computed = [x.size for x in map(_viewed, node.args) if x.op.family is not Family.LEAF]
            block = costs.product_block(node.size, terms, max(computed, default=0))
            if block is None and self.adds_up_rows(a, b):
                block = costs.band_of_rows(terms, node.size)
            return None if block is None else self.in_parts(a, b, _block_near(terms, block))
        if len(a.shape) > 2 and len(b.shape) == 2 and costs.flattens_stack(node.size):
            rows = self.view(p.RESHAPE, a, (math.prod(a.shape[:-1]), terms))
            return self.view(p.RESHAPE, self.make(p.MATMUL, (rows, b)), node.shape)
        return None

    def adds_up_rows(self, a: Node, b: Node) -> bool:
        """Whether the product is a weighted sum of rows that are contiguous in memory."""
        if a.size == a.shape[-1]:
            return len(b.shape) == 2 and b in self.by_rows
        return b.shape[1:] == (1,) and len(a.shape) == 2 and a.op is p.PERMUTE_DIMS and a.args[0] in self.by_rows

    def in_parts(self, a: Node, b: Node, block: int) -> Node:
        """A product as the sum of a stack of products, each over `block` of its terms, which threads can share."""
        parts, rest = divmod(a.shape[-1], block)

        def operands(terms: range) -> tuple[Node, Node]:
            left = self.sliced(a, (*map(range, a.shape[:-1]), terms))
            return left, self.sliced(b, (*map(range, b.shape[:-2]), terms, range(b.shape[-1])))

        left, right = operands(range(parts * block))
        last = len(a.shape)
        left = self.view(p.RESHAPE, left, (*a.shape[:-1], parts, block))
        left = self.make(p.PERMUTE_DIMS, (left,), (*range(last - 2), last - 1, last - 2, last))
        stack = self.make(PRODUCT, (left, self.view(p.RESHAPE, right, (*b.shape[:-2], parts, block, b.shape[-1]))))
        total = self.reduce(p.SUM, stack, (len(stack.shape) - 3,))
        return self.binary(p.ADD, total, self.make(PRODUCT, operands(range(a.shape[-1])[-rest:]))) if rest else total

    def position(self, node: Node) -> Node | None:
        (x,), axis, keepdims = node.args, node.params.axis, node.params.keepdims
        size = x.shape[axis]
        extreme = self.reduce(p.MAX if node.op is p.ARGMAX else p.MIN, x, (axis,), True)
        found = self.binary(p.EQUAL, x, extreme)
        if x.dtype._kind == "f":
            found = self.binary(p.LOGICAL_OR, found, self.make(p.ISNAN, (x,)))
        positions = self.graph.add(p.IOTA, (), (size, int64._numpy), (size,), int64, x.device)
        positions = self.view(p.RESHAPE, positions, with_size((1,) * len(x.shape), axis, size))
        positions = self.cast(positions, int32 if size < 2**31 else int64)
        last = self.graph.literal(size - 1, positions.dtype, x.device)
        return self.cast(self.reduce(p.MIN, self.make(p.WHERE, (found, positions, last)), (axis,), keepdims), int64)

    def reduction(self, node: Node) -> Node | None:
        (x,), axes, keepdims = node.args, node.params.axes, node.params.keepdims
        if not x.size:
            return self.full(node.op in (p.PROD, p.ALL), node)
        if x.dtype is not node.dtype:
            return self.reduce(node.op, self.cast(x, node.dtype), axes, keepdims)
        if keepdims or list(axes) != sorted(axes):
            return self.view(p.RESHAPE, self.reduce(node.op, x, tuple(sorted(axes))), node.shape)
        if not axes:
            # A sum starts from +0, so it is never -0.
            return self.binary(p.ADD, x, 0) if node.op is p.SUM and x.dtype._kind in "fc" else x
        if node.op is p.PROD and node.dtype._kind == "f":
            return None  # Its factors keep their order.
        if (parts := self.stacked_parts(x, axes)) and node.op is not p.PROD:
            total = reduce(partial(self.binary, COMBINER[node.op]), parts)
            return self.reduce(node.op, total, axes)
        block = self.placement.costs(node).reduction_block(x.shape, axes, self.footprint.get(x, 0))
        return None if block is None else self.in_two_stages(node, block)

    def stacked_parts(self, x: Node, axes: tuple[int, ...]) -> tuple[Node, ...]:
        """The arrays that `x` stacks along one of `axes`, as pooling does. Combined in turn, they need no memory."""
        is_stack = x.op is p.CONCAT and x.params.axis in axes and len(x.args) == x.shape[x.params.axis]
        return (
            x.args if is_stack and len(x.args) <= _MAX_STACKED and x.size > self.placement.costs(x).small_loop else ()
        )

    def in_two_stages(self, node: Node, wanted: int) -> Node:
        x, axes = node.args[0], node.params.axes
        first = len(axes) - 1
        while x.shape[axes[first]] <= wanted:
            wanted //= x.shape[axes[first]]
            first -= 1
        block = _block_near(x.shape[axes[first]], wanted)
        blocks = self.graph.apply(PARTIAL, (x,), (node.op, axes[first:], block), x.device)
        self.footprint[blocks] = blocks.size
        return self.reduce(node.op, blocks, axes)


# An op's own rule comes before its family's.
_RULES: dict[Op | Family, Callable[[Simplifier, Node], Node | None]] = {
    **dict.fromkeys((p.POSITIVE, p.CONJ, p.CEIL, p.FLOOR, p.TRUNC, p.ROUND), Simplifier.unchanged),
    **dict.fromkeys((p.RESHAPE, p.BROADCAST_TO), Simplifier.reshape),
    **dict.fromkeys((p.ARGMAX, p.ARGMIN), Simplifier.position),
    Family.REDUCTION: Simplifier.reduction,
    p.ASTYPE: Simplifier.astype,
    p.MULTIPLY: Simplifier.multiply,
    p.DIVIDE: Simplifier.divide,
    p.POW: Simplifier.power,
    p.PERMUTE_DIMS: Simplifier.permute_dims,
    p.SLICE: Simplifier.slice,
    p.CONCAT: Simplifier.concat,
    p.SLICE_SET: Simplifier.slice_set,
    p.GATHER: Simplifier.gather,
}


def simplify(computation: Computation, placement: Placement) -> Computation:
    """Afterwards outputs and writes are distinct nodes, none an input or a constant, and effects are library calls."""
    simplifier = Simplifier(placement)
    graph = simplifier.graph
    new = {node: simplifier.rewritten(graph.input(node.shape, node.dtype, node.device)) for node in computation.inputs}
    for node, strides in zip(computation.inputs, computation.strides):
        if strides[-1:] == (node.dtype._bits // 8,):
            simplifier.by_rows.add(new[node])
    nodes = computation.live_nodes()
    generated = generated_products(nodes, computation, placement)
    for node in at_their_sites(nodes):
        if node.op is CONSTANT:
            new[node] = simplifier.rewritten(graph.constant(node.data, node.dtype, node.device))
        elif node.op is LITERAL:
            new[node] = graph.literal(node.params.number, node.dtype, node.device)
        elif node.op is p.CHECK:
            (condition,) = node.args
            holds = simplifier.reduce(p.ALL, new[condition], tuple(range(len(condition.shape))))
            simplifier.make(p.CHECK, (holds,), node.params.message)
            new[node] = graph.literal(True, bool_, node.device)
        elif node.op is not INPUT:
            op, args = PRODUCT if node in generated else node.op, tuple([new[arg] for arg in node.args])
            new[node] = simplifier.rewritten(graph.add(op, args, node.params, node.shape, node.dtype, node.device))

    claimed: set[Node] = set()

    def with_own_memory(node: Node) -> Node:
        is_native_view = node.op.family is Family.VIEW and placement.family(node) is None
        if node in claimed or node.op.family is Family.LEAF or is_native_view:
            node = Node(graph, COPY, (node,), (), node.shape, node.dtype, node.device)
        claimed.add(node)
        return node

    inputs = [new[node] for node in computation.inputs]
    writes = {at: with_own_memory(new[node]) for at, node in computation.writes.items() if new[node] is not inputs[at]}
    # The program reshapes an output for nothing, so a reshape at the end need not be computed.
    results = [new[node].args[0] if new[node].op is p.RESHAPE else new[node] for node in computation.outputs]
    outputs = [with_own_memory(node) for node in results]
    return replace(computation, inputs=inputs, outputs=outputs, writes=writes, effects=list(simplifier.effects))
