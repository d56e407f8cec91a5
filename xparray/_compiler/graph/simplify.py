"""Rewrites a computation into a smaller, more regular graph that gives the same values."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..._core.devices import Device
from ..._core.dtypes import DType, bool_, int32, int64
from ..._core.shapes import Shape, broadcast, reduced, with_size
from .computation import Computation
from .nodes import CONSTANT, INPUT, LITERAL, Graph, Node
from .placement import Placement
from .table import COMBINER, TABLE, Kind


def _literal_of(node: Node) -> Any:
    while TABLE.get(node.op) is TABLE["reshape"]:
        node = node.args[0]
    return node.params[0] if node.op == LITERAL else None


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
    """Builds the new graph. `make` applies the rule for an op, if it has one, before it adds a node."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.graph = Graph()
        self.checks: dict[Node, None] = {}
        self.footprint: dict[Node, int] = {}  # the size of the largest array in memory that a node is computed from

    def make(self, op: str, args: tuple[Node, ...], params: tuple[Any, ...], shape: Shape, dtype: DType) -> Node:
        return self.rewritten(self.graph.add(op, args, params, shape, dtype, args[0].device))

    def rewritten(self, node: Node) -> Node:
        kind = self.placement.kind(node)
        if kind in (Kind.LIBRARY, Kind.MEMORY, Kind.CUMULATIVE):
            self.footprint[node] = node.size
        else:
            self.footprint[node] = max([self.footprint.get(arg, 0) for arg in node.args], default=0)
        if node.op in ("gather", "scatter_set", "scatter_add"):
            self.check_indices(node)
        if node.op == "matmul":
            return self.matmul(node) or node
        if kind in (Kind.LIBRARY, Kind.MEMORY, Kind.GENERATED):
            return node
        if 0 in node.shape and node.args[0].op != LITERAL:
            return self.full(0, node)
        if kind is Kind.ELEMENTWISE and all(_literal_of(arg) is not None for arg in node.args):
            return self.folded(node)
        rule = _RULES.get(node.op)
        return (rule and rule(self, node)) or node

    def binary(self, op: str, left: Node, right: Node | float, dtype: DType | None = None) -> Node:
        right = right if isinstance(right, Node) else self.graph.literal(right, left.dtype, left.device)
        return self.make(op, (left, right), (), broadcast(left.shape, right.shape), dtype or left.dtype)

    def unary(self, op: str, x: Node, dtype: DType | None = None) -> Node:
        return self.make(op, (x,), (), x.shape, dtype or x.dtype)

    def where(self, condition: Node, chosen: Node, other: Node) -> Node:
        shape = broadcast(condition.shape, chosen.shape, other.shape)
        return self.make("where", (condition, chosen, other), (), shape, chosen.dtype)

    def cast(self, x: Node, dtype: DType) -> Node:
        return x if x.dtype is dtype else self.make("astype", (x,), (dtype._numpy,), x.shape, dtype)

    def view(self, op: str, x: Node, shape: Shape) -> Node:
        return x if x.shape == shape else self.make(op, (x,), (shape,), shape, x.dtype)

    def sliced(self, x: Node, selected: tuple[range, ...]) -> Node:
        return self.make("slice", (x,), (selected,), tuple(map(len, selected)), x.dtype)

    def reduce(self, op: str, x: Node, axes: tuple[int, ...], keepdims: bool = False) -> Node:
        return self.make(op, (x,), (axes, keepdims), reduced(x.shape, axes, keepdims), x.dtype)

    def full(self, number: Any, like: Node) -> Node:
        return self.view("broadcast_to", self.graph.literal(number, like.dtype, like.device), like.shape)

    def check(self, op: str, args: tuple[Node, ...], params: tuple[Any, ...]) -> None:
        self.checks[self.graph.add(op, args, params, (), bool_, args[0].device)] = None

    def check_indices(self, node: Node) -> None:
        """Test indices in a step of their own, so that no kernel, and no write in place, can fail halfway."""
        indices = node.args[1 if node.op == "gather" else 2 :]
        if 0 in broadcast(*[index.shape for index in indices]):
            return
        for index, size in zip(indices, node.args[0].shape):
            while index.op in ("reshape", "broadcast_to", "permute_dims"):
                index = index.args[0]
            if index.op != "iota" or index.size > size:
                axes = tuple(range(len(index.shape)))
                self.check("check_bounds", (self.reduce("min", index, axes), self.reduce("max", index, axes)), (size,))

    # Rules. Each gives a replacement, or None to keep the node.

    def folded(self, node: Node) -> Node:
        if node.op == "copy" or (node.op == "pow" and node.dtype._kind == "i" and self.power(node) is None):
            return node
        with np.errstate(all="ignore"):
            result = Device("cpu")._ops[node.op](*[np.asarray(_literal_of(arg)) for arg in node.args], *node.params)
        return self.full(np.asarray(result)[()], node)

    def unchanged(self, node: Node) -> Node | None:
        return node.args[0] if node.op in ("positive", "conj") or node.dtype._kind != "f" else None

    def astype(self, node: Node) -> Node | None:
        return node.args[0] if node.args[0].dtype is node.dtype else None

    def multiply(self, node: Node) -> Node | None:
        for x, other in (node.args, node.args[::-1]):
            if _literal_of(other) == 1:
                return self.view("broadcast_to", x, node.shape)
        return None

    def divide(self, node: Node) -> Node | None:
        divisor = _literal_of(node.args[1])
        # Only a power of two has an exact reciprocal.
        if divisor is not None and abs(math.frexp(divisor)[0]) == 0.5 and 2.0**-100 < abs(divisor) < 2.0**100:
            return self.view("broadcast_to", self.binary("multiply", node.args[0], 1 / float(divisor)), node.shape)
        return None

    def power(self, node: Node) -> Node | None:
        x, exponent = node.args[0], _literal_of(node.args[1])
        is_float = node.dtype._kind == "f"
        if exponent is None or (not is_float and exponent < 0):
            if node.dtype._kind == "i":
                signs = self.binary("greater_equal", node.args[1], 0, bool_)
                self.check("check", (signs,), ("pow: integers to negative integer powers are not allowed.",))
            return None
        if exponent == 0:
            return self.full(1, node)
        if not is_float or exponent in (1, 2, 3, 4):
            result = x
            for bit in bin(int(exponent))[3:]:
                result = self.binary("multiply", result, result)
                result = self.binary("multiply", result, x) if bit == "1" else result
        elif exponent == -1:
            result = self.unary("reciprocal", x)
        elif exponent in (0.5, -0.5):
            # Unlike `sqrt`, `pow` takes -0 to +0 and -inf to inf.
            infinity = self.graph.literal(math.inf, x.dtype, x.device)
            result = self.unary(
                "sqrt", self.where(self.binary("equal", x, -math.inf, bool_), infinity, self.binary("add", x, 0))
            )
            result = result if exponent > 0 else self.unary("reciprocal", result)
        else:
            return None
        return self.view("broadcast_to", result, node.shape)

    def reshape(self, node: Node) -> Node | None:
        (x,) = node.args
        if x.shape == node.shape or x.op == node.op:
            return self.view(node.op, x.args[0] if x.op == node.op else x, node.shape)
        return None

    def permute_dims(self, node: Node) -> Node | None:
        (x,), (axes,) = node.args, node.params
        if x.op == "permute_dims":
            return self.make(node.op, x.args, (tuple(x.params[0][axis] for axis in axes),), node.shape, node.dtype)
        return x if axes == tuple(range(len(axes))) else None

    def slice(self, node: Node) -> Node | None:
        (x,), (selected,) = node.args, node.params
        if selected == tuple(map(range, x.shape)):
            return x
        if x.op == "slice":
            starts = [(outer[inner[0]], outer.step * inner.step) for outer, inner in zip(x.params[0], selected)]
            return self.sliced(x.args[0], tuple(range(a, a + b * n, b) for (a, b), n in zip(starts, node.shape)))
        if x.op == "slice_set":
            inside = tuple(filter(None, map(_within, selected, x.params[0])))
            return self.sliced(x.args[1], inside) if len(inside) == len(selected) else None
        if x.op == "concat":
            axis, start = x.params[0], 0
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
        return None if parts == node.args else self.make(node.op, parts, node.params, node.shape, node.dtype)

    def slice_set(self, node: Node) -> Node | None:
        x, value = node.args
        if not value.size:
            return x
        if any(line[0] > line[-1] for line in node.params[0]):
            flips = tuple(range(len(line))[:: 1 if line.step > 0 else -1] for line in node.params[0])
            forwards = tuple(line if line.step > 0 else line[::-1] for line in node.params[0])
            return self.make(node.op, (x, self.sliced(value, flips)), (forwards,), node.shape, node.dtype)
        return value if value.shape == x.shape else None

    def gather(self, node: Node) -> Node | None:
        return None if node.args[0].size else self.full(0, node)

    def matmul(self, node: Node) -> Node | None:
        a, b = node.args
        if len(b.shape) < 2 or len(a.shape) < 2 or not a.size or self.placement.targets.get(node.device) is None:
            return None
        costs = self.placement.costs(node)
        if node.dtype._kind != "c" and costs.fuses_product(node.size, a.shape[-1]):
            rows = self.view("reshape", a, (*a.shape, 1))
            columns = self.view("reshape", b, (*b.shape[:-2], 1, *b.shape[-2:]))
            return self.reduce("sum", self.binary("multiply", rows, columns), (len(node.shape) - 1,))
        if len(a.shape) > 2 and len(b.shape) == 2 and costs.flattens_stack(node.size):
            rows = self.view("reshape", a, (math.prod(a.shape[:-1]), a.shape[-1]))
            product = self.make("matmul", (rows, b), (), (rows.shape[0], b.shape[1]), node.dtype)
            return self.view("reshape", product, node.shape)
        return None

    def position(self, node: Node) -> Node | None:
        (x,), (axis, keepdims) = node.args, node.params
        size = x.shape[axis]
        found = self.binary("equal", x, self.reduce(node.op.removeprefix("arg"), x, (axis,), True), bool_)
        if x.dtype._kind == "f":
            found = self.binary("logical_or", found, self.unary("isnan", x, bool_))
        positions = self.graph.add("iota", (), (size, int64._numpy), (size,), int64, x.device)
        positions = self.view("reshape", positions, with_size((1,) * len(x.shape), axis, size))
        positions = self.cast(positions, int32 if size < 2**31 else int64)
        last = self.graph.literal(size - 1, positions.dtype, x.device)
        return self.cast(self.reduce("min", self.where(found, positions, last), (axis,), keepdims), int64)

    def reduction(self, node: Node) -> Node | None:
        (x,), (axes, keepdims) = node.args, node.params
        if not x.size:
            return self.full(node.op in ("prod", "all"), node)
        if x.dtype is not node.dtype:
            return self.reduce(node.op, self.cast(x, node.dtype), axes, keepdims)
        if keepdims or list(axes) != sorted(axes):
            return self.view("reshape", self.reduce(node.op, x, tuple(sorted(axes))), node.shape)
        if not axes:
            # A sum starts from +0, so it is never -0.
            return self.binary("add", x, 0) if node.op == "sum" and x.dtype._kind == "f" else x
        block = self.placement.costs(node).reduction_block(x.shape, axes, self.footprint.get(x, 0))
        return None if block is None else self.in_two_stages(node, block)

    def in_two_stages(self, node: Node, wanted: int) -> Node:
        x, axes = node.args[0], node.params[0]
        first = len(axes) - 1
        while x.shape[axes[first]] <= wanted:
            wanted //= x.shape[axes[first]]
            first -= 1
        block = _block_near(x.shape[axes[first]], wanted)
        shape = with_size(reduced(x.shape, axes[first:], True), axes[first], -(-x.shape[axes[first]] // block))
        partial = self.graph.add("partial", (x,), (node.op, axes[first:], block), shape, node.dtype, node.device)
        self.footprint[partial] = partial.size
        return self.reduce(node.op, partial, axes)


_RULES: dict[str, Callable[[Simplifier, Node], Node | None]] = {
    **dict.fromkeys(("positive", "conj", "ceil", "floor", "trunc", "round"), Simplifier.unchanged),
    **dict.fromkeys(("reshape", "broadcast_to"), Simplifier.reshape),
    **dict.fromkeys(("argmax", "argmin"), Simplifier.position),
    **dict.fromkeys(COMBINER, Simplifier.reduction),
    "astype": Simplifier.astype,
    "multiply": Simplifier.multiply,
    "divide": Simplifier.divide,
    "pow": Simplifier.power,
    "permute_dims": Simplifier.permute_dims,
    "slice": Simplifier.slice,
    "concat": Simplifier.concat,
    "slice_set": Simplifier.slice_set,
    "gather": Simplifier.gather,
}


def simplify(computation: Computation, placement: Placement) -> Computation:
    """Afterwards outputs and writes are distinct nodes, none an input or a constant, and every effect is a check."""
    simplifier = Simplifier(placement)
    graph = simplifier.graph
    new = {node: simplifier.rewritten(graph.input(node.shape, node.dtype, node.device)) for node in computation.inputs}
    for node in computation.live_nodes():
        if node.op == CONSTANT:
            new[node] = simplifier.rewritten(graph.constant(node.data, node.dtype, node.device))
        elif node.op == LITERAL:
            new[node] = graph.literal(node.params[0], node.dtype, node.device)
        elif node.op == "check":
            (condition,) = node.args
            holds = simplifier.reduce("all", new[condition], tuple(range(len(condition.shape))))
            simplifier.check("check", (holds,), node.params)
            new[node] = graph.literal(True, bool_, node.device)
        elif node.op != INPUT:
            args = tuple([new[arg] for arg in node.args])
            new[node] = simplifier.rewritten(graph.add(node.op, args, node.params, node.shape, node.dtype, node.device))

    claimed: set[Node] = set()

    def with_own_memory(node: Node) -> Node:
        kind = placement.kind(node)
        is_native_view = kind is Kind.LIBRARY and TABLE.get(node.op) in (TABLE["reshape"], TABLE[LITERAL])
        if node in claimed or kind is Kind.MEMORY or node.op == LITERAL or is_native_view:
            node = Node(graph, "copy", (node,), (), node.shape, node.dtype, node.device)
        claimed.add(node)
        return node

    inputs = [new[node] for node in computation.inputs]
    writes = {at: with_own_memory(new[node]) for at, node in computation.writes.items() if new[node] is not inputs[at]}
    # The program reshapes an output for nothing, so a reshape at the end need not be computed.
    results = [new[node].args[0] if new[node].op == "reshape" else new[node] for node in computation.outputs]
    outputs = [with_own_memory(node) for node in results]
    return replace(computation, inputs=inputs, outputs=outputs, writes=writes, effects=list(simplifier.checks))
