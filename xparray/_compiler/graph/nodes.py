"""The graph that `jit` records: one node type, with common subexpressions merged as they are added."""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

from ..._array.tracing import escaped
from ..._core.backend import Native
from ..._core.devices import Device
from ..._core.dtypes import DType
from ..._core.ops import Family, Op
from ..._core.shapes import Shape
from ..._core.values import Value

INPUT = Op("input", Family.LEAF)
LITERAL = Op("literal", Family.LEAF, "number")
CONSTANT = Op("constant", Family.LEAF)  # the node's `data` holds the native array
PART = Op("part", Family.PART, "position")


class Node(Value):
    """The result of one op. `number` grows with time, so sorting by it is a topological order."""

    __slots__ = ("op", "args", "params", "number", "graph", "needs_input", "data")

    def __init__(
        self,
        graph: "Graph",
        op: Op,
        args: "tuple[Node, ...]",
        params: tuple[Any, ...],
        shape: Shape,
        dtype: DType,
        device: Device,
    ) -> None:
        self.graph, self.op, self.args, self.params = graph, op, args, op.named(params)
        self.shape, self.dtype, self.device = shape, dtype, device
        self.number = graph.count = graph.count + 1
        self.needs_input: bool = op is INPUT or any(map(attrgetter("needs_input"), args))
        self.data: Native = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.op.name} {self.dtype._name}{list(self.shape)}"

    def read(self, function: str, keeps_magnitude: bool) -> Native:
        if not self.graph.is_open:
            raise escaped()
        if self.needs_input:
            error = TypeError if function in ("numpy.asarray", "pickle") else ValueError
            raise error(
                f"{function}: xp.jit is tracing, so the values of this array (the result of {self!r}) are not known.\n"
                "Choose with xp.where instead of `if`, assert with xparray.extra.check, pass the value as a Python "
                "number, or do this outside the jitted function."
            )
        return evaluate(self)


class Graph:
    def __init__(self) -> None:
        self.count = 0
        self.is_open = True
        self.read_constants: set[Node] = set()
        self._nodes: dict[tuple[Any, ...], Node] = {}

    def add(
        self, op: Op, args: tuple[Node, ...], params: tuple[Any, ...], shape: Shape, dtype: DType, device: Device
    ) -> Node:
        # Without operands, parameters are numbers, and -0.0 must not be taken for 0.0.
        key = (op, args, params if args else repr(tuple(params)), dtype, device)
        node = self._nodes.get(key)
        if node is None:
            node = self._nodes[key] = Node(self, op, args, params, shape, dtype, device)
        return node

    def literal(self, number: Any, dtype: DType, device: Device) -> Node:
        scalar = dtype._numpy.type(number)
        key = (LITERAL, scalar.tobytes(), dtype, device)
        if key not in self._nodes:
            self._nodes[key] = Node(self, LITERAL, (), (scalar,), (), dtype, device)
        return self._nodes[key]

    def constant(self, data: Native, dtype: DType, device: Device) -> Node:
        key = (CONSTANT, id(data), device)
        if key not in self._nodes:
            self._nodes[key] = Node(self, CONSTANT, (), (), data.shape, dtype, device)
            self._nodes[key].data = data
        return self._nodes[key]

    def input(self, shape: Shape, dtype: DType, device: Device) -> Node:
        return Node(self, INPUT, (), (), shape, dtype, device)

    def close(self) -> None:
        self.is_open = False
        self._nodes.clear()


def ancestors(results: Iterable[Node], stop_at_data: bool = False) -> list[Node]:
    """`results` and all that they are computed from, operands first. What is left out is dead code."""
    seen = set(results)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if not stop_at_data or node.data is None:
            for arg in node.args:
                if arg not in seen:
                    seen.add(arg)
                    pending.append(arg)
    return sorted(seen, key=attrgetter("number"))


def run_natively(node: Node, operands: Sequence[Native]) -> Any:
    if node.op is LITERAL:
        return node.device._ops["full"]((), node.params[0], node.dtype._numpy)
    result = operands[0][node.params[0]] if node.op is PART else node.device._ops[node.op.name](*operands, *node.params)
    return result if isinstance(result, tuple) else node.device._backend.adopt(result)


def evaluate(result: Node) -> Native:
    """The contents of a node that depends on no input."""
    known: dict[Node, Native] = {}
    for node in ancestors([result], stop_at_data=True):
        if node.op is CONSTANT:
            node.graph.read_constants.add(node)
        known[node] = run_natively(node, [known[arg] for arg in node.args]) if node.data is None else node.data
    result.data = known[result]
    return result.data
