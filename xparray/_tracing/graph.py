"""A recorded computation: one node type, with common subexpressions merged as they are added."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

from .._array.tracing import escaped
from .._core.backend import Native
from .._core.devices import Device
from .._core.dtypes import DType, bool_
from .._core.ops import Control, Family, Op
from .._core.shapes import Shape
from .._core.sites import at_site, current, unreadable
from .._core.values import EAGER, Concrete, Scalar, Value, bind

INPUT = Op("input", Family.LEAF)
LITERAL = Op("literal", Family.LEAF, "number")
CONSTANT = Op("constant", Family.LEAF)  # the node's `data` holds the native array
PART = Op("part", Family.PART, "position")
_HOLD_REGIONS = (Family.CALL, Family.CONTROL)
_WITH_OBJECTS = (*_HOLD_REGIONS, Family.HOST)  # as parameters

# Like `bind`: takes an op, its operands, its parameters and the result's device.
Apply = Callable[[Op, tuple[Any, ...], tuple[Any, ...], Device], Any]


class Node(Value):
    """The result of one op. `number` grows with time, so sorting by it is a topological order.

    An op with several results is one node with no value of its own, which a `PART` node reads for each.
    """

    __slots__ = ("op", "args", "params", "number", "graph", "needs_input", "data", "site")

    def __init__(
        self, graph: Graph, op: Op, args: tuple[Node, ...], params: Any, shape: Shape, dtype: DType, device: Device
    ) -> None:
        self.graph, self.op, self.args, self.params = graph, op, args, op.named(params)
        self.shape, self.dtype, self.device = shape, dtype, device
        self.number = graph.count = graph.count + 1
        self.needs_input: bool = op is INPUT or any(map(attrgetter("needs_input"), args))
        self.data: Native = None
        self.site = current.site

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.op.name} {self.dtype._name}{list(self.shape)}"

    def read(self, function: str, keeps_magnitude: bool) -> Native:
        if not self.graph.is_open:
            raise escaped()
        if self.needs_input:
            unknown = f"so the values of this array (the result of {self!r}) are not known."
            if self.graph.is_nested:
                raise unreadable(
                    function,
                    f"under xp.jit, xp.vmap or xp.remat a body or branch is traced once, {unknown}",
                    "Choose with xp.cond or xp.where instead of `if`, or assert with xparray.extra.check.",
                )
            raise unreadable(
                function,
                f"xp.jit is tracing, {unknown}",
                "Choose with xp.where instead of `if`, assert with xparray.extra.check, pass the value as a Python "
                "number, or do this outside the jitted function.",
            )
        if self.data is None:
            self.data = _evaluated(self).read(function, keeps_magnitude)
        if self.op is CONSTANT:
            self.graph.read_constants.add(self)
        return self.data


class Graph:
    def __init__(self, is_nested: bool = False) -> None:
        self.count, self.is_nested = 0, is_nested
        self.is_open = True
        self.effects: list[Node] = []  # what must run, because it may raise, even if its result is not used
        self.captures: dict[Node, Value] = {}  # the inputs that stand for values of an enclosing trace
        self.read_constants: set[Node] = set()
        self._nodes: dict[tuple[Any, ...], Node] = {}

    def add(self, op: Op, args: tuple[Node, ...], params: Any, shape: Shape, dtype: DType, device: Device) -> Node:
        # Without operands, parameters are numbers, and -0.0 must not be taken for 0.0.
        key = (op, args, params if args or op.family in _WITH_OBJECTS else repr(tuple(params)), dtype, device)
        node = self._nodes.get(key)
        if node is None:
            node = self._nodes[key] = Node(self, op, args, params, shape, dtype, device)
        return node

    def apply(self, op: Op, args: tuple[Node, ...], params: tuple[Any, ...], device: Device) -> Any:
        """Add a node whose type the op's rule gives. Gives it, or a tuple of its parts."""
        if op.family in _HOLD_REGIONS:
            likes = op.likes(*params) if type(op) is Control else params[0].outputs
            types = [(each.shape, each.dtype, each.device) for each in likes]
            may_raise = any(each.effects for each in params if isinstance(each, Region))
        elif op.family is Family.HOST:
            types, may_raise = [(each.shape, each.dtype, each.device) for each in params[0].likes], True
        else:
            shape, dtype = op.result_shape(*[arg.shape for arg in args], *params), op.result_dtype(args, params)
            may_raise = op.may_raise(args)
            if type(dtype) is DType:
                node = self.add(op, args, params, shape, dtype, device)
                self.effects += [node] * may_raise
                return node
            types = [(*each, device) for each in zip(shape, dtype)]
        joint = self.add(op, args, params, (), bool_, device)
        joint.needs_input |= calls_host(joint)
        self.effects += [joint] * may_raise
        return tuple(self.add(PART, (joint,), (position,), *each) for position, each in enumerate(types))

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
        self.captures.clear()


@dataclass(eq=False)
class Region:
    """A function as a graph that refers to nothing outside itself. Calls, loops and branches hold them."""

    inputs: list[Node]
    outputs: list[Node]
    effects: list[Node]

    @cached_property
    def nodes(self) -> list[Node]:
        """Its live nodes, operands first. An input may be any node, and then stands in for what it is computed from."""
        return ancestors([*self.outputs, *self.effects], set(self.inputs).__contains__)

    @cached_property
    def calls_host(self) -> bool:
        return any(map(calls_host, self.effects))

    def __call__(self, *operands: Value, apply: Apply = bind) -> tuple[Value, ...]:
        """Apply its ops again, to `operands`."""
        known: dict[Node, Any] = dict(zip(self.inputs, operands, strict=True))
        for node in self.nodes:
            if node not in known:
                known[node] = repeated(node, known, apply)
        return tuple(known[node] for node in self.outputs)


def calls_host(node: Node) -> bool:
    """Whether running `node` runs a callback, which can tell when and how often that is."""
    return node.op.family is Family.HOST or any(each.calls_host for each in node.params if isinstance(each, Region))


def ancestors(results: Iterable[Node], stops_at: Callable[[Node], bool] | None = None) -> list[Node]:
    """`results` and all that they are computed from, operands first. What is left out is dead code."""
    seen = set(results)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if stops_at is None or not stops_at(node):
            for arg in node.args:
                if arg not in seen:
                    seen.add(arg)
                    pending.append(arg)
    return sorted(seen, key=attrgetter("number"))


def repeated(node: Node, known: dict[Node, Any], apply: Apply) -> Any:
    if node.op is LITERAL:
        return Scalar(node.params.number, node.dtype, node.device)
    if node.op is CONSTANT:
        return Concrete(node.data, node.dtype, node.device)
    if node.op is PART:
        return known[node.args[0]][node.params.position]
    arguments = node.op, tuple([known[arg] for arg in node.args]), node.params, node.device
    return apply(*arguments) if node.site is None else at_site(node.site, apply, *arguments)


def at_their_sites(nodes: Iterable[Node]) -> Iterator[Node]:
    """`nodes`, for a pass under `at_site`. What it makes of each one inherits that one's site."""
    outer = current.site
    for node in nodes:
        current.site = node.site
        yield node
    current.site = outer


def flattening(apply: Apply) -> Apply:
    """`apply`, except that a call gives it the ops of its region."""

    def flat(op: Op, args: tuple[Any, ...], params: tuple[Any, ...], device: Device) -> Any:
        return params[0](*args, apply=flat) if op.family is Family.CALL else apply(op, args, params, device)

    return flat


def _evaluated(result: Node) -> Value:
    """The value of a node that depends on no input."""
    known: dict[Node, Any] = {}
    for node in ancestors([result], lambda node: node.data is not None):
        if node.data is not None or node.op is INPUT:
            source = node.graph.captures.get(node, node)
            if source is not node:
                node.graph.read_constants.add(node)
            known[node] = Concrete(source.read(node.op.name, True), node.dtype, node.device)
        else:
            known[node] = repeated(node, known, flattening(EAGER.process))
    return known[result]  # type: ignore[no-any-return]
