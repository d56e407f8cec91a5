"""Array code on the nodes of a scope."""

import math
from typing import Any

from ..._core import primitives as p
from ..._core.dtypes import DType, int64
from ..._core.ops import Op
from ..._core.shapes import Shape
from ..._tracing.graph import Node
from .scopes import Scope


class Algebra:
    """Python numbers take the dtype of the operand before them."""

    def __init__(self, scope: Scope, like: Node) -> None:
        self.scope, self.device = scope, like.device

    def number(self, value: Any, dtype: DType) -> Node:
        return value if isinstance(value, Node) else self.scope.literal(value, dtype, self.device)

    def __call__(self, op: Op, x: Node, *others: Any) -> Node:
        return self.scope.make(op, [x, *[self.number(other, x.dtype) for other in others]])

    def where(self, mask: Node, x: Node, other: Any) -> Node:
        return self(p.WHERE, mask, x, self.number(other, x.dtype))

    def cast(self, x: Node, dtype: DType) -> Node:
        return self.scope.make(p.ASTYPE, [x], dtype._numpy)

    def view(self, op: Op, x: Node, shape: Shape) -> Node:
        return self.scope.make(op, [x], shape)

    def reduce(self, op: Op, x: Node, *axes: int) -> Node:
        return self.scope.make(op, [x], tuple(axis % len(x.shape) for axis in axes), True)

    def positions(self, *shape: int) -> Node:
        iota = self.scope.root.graph.apply(p.IOTA, (), (math.prod(shape), int64._numpy), self.device)
        return self.view(p.RESHAPE, iota, shape)

    def part(self, x: Node, axis: int, selected: range) -> Node:
        axis %= len(x.shape)
        return self.scope.make(
            p.SLICE, [x], tuple(selected if at == axis else range(n) for at, n in enumerate(x.shape))
        )

    def line(self, x: Node, axis: int, k: int) -> Node:
        """Row or column `k` of each matrix."""
        return self.part(x, axis, range(k, k + 1))
