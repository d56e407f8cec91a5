"""Products and factorisations of small matrices, written in ops that fuse, so that a loop need not call a library."""

import math
from collections.abc import Callable
from typing import Any

from ..._core import primitives as p
from ..._core.dtypes import DType, bool_, float64, int64
from ..._core.ops import Op
from ..._core.shapes import Shape, with_size
from ..._tracing.graph import Node
from ..ops import CHECK_MATRIX
from .scopes import Scope

# Multiplications for each matrix, up to which these are faster than a library, or nearly so.
_SMALL_PRODUCT = 1 << 11
_SMALL_FACTORISATION = 1 << 16
_MAX_UNROLLED = 3
_ROWS, _COLUMNS = -2, -1


class _Algebra:
    """Array code on the nodes of a scope. Python numbers take the dtype of the operand before them."""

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

    def line(self, x: Node, axis: int, k: Node | int) -> Node:
        """Row or column `k` of each matrix."""
        if isinstance(k, int):
            return self.part(x, axis, range(k, k + 1))
        axis %= len(x.shape)
        starts = [self.number(k if at == axis else 0, int64) for at in range(len(x.shape))]
        return self.scope.make(p.DYNAMIC_SLICE, [x, *starts], with_size(x.shape, axis, 1))

    def by_position(self, positions: Node, k: Node | int, before: Node, at: Node, after: Node) -> Node:
        return self.where(self(p.LESS, positions, k), before, self.where(self(p.EQUAL, positions, k), at, after))

    def repeat(self, step: Callable[..., list[Node]], count: int, *state: Node, reverse: bool = False) -> list[Node]:
        """``state = step(algebra, k, *state)`` for each `k` below `count`."""
        if count > _MAX_UNROLLED:
            return self.scope.loop(
                lambda body, carries, ks: step(_Algebra(body, state[0]), *ks, *carries),
                state,
                [self.positions(count)],
                count,
                reverse,
            )
        for k in range(count)[:: -1 if reverse else 1]:
            state = (*step(self, k, *state),)
        return list(state)

    def require(self, holds: Node, name: str) -> None:
        everywhere = self.scope.make(p.ALL, [holds], tuple(range(len(holds.shape))), False)
        self.scope.make(CHECK_MATRIX, [everywhere], name)


def _product(scope: Scope, a: Node, b: Node) -> Node:
    do = _Algebra(scope, a)
    if len(a.shape) > 1 and len(b.shape) > 1:
        a, b = do.view(p.RESHAPE, a, (*a.shape, 1)), do.view(p.RESHAPE, b, (*b.shape[:-2], 1, *b.shape[-2:]))
    elif len(b.shape) > 1:
        a = do.view(p.RESHAPE, a, (*a.shape, 1))
    terms = do(p.MULTIPLY, a, b)
    return scope.make(p.SUM, [terms], (len(terms.shape) - min(2, len(b.shape)),), False)


def _eliminate(do: _Algebra, k: Node | int, matrix: Node, sign: Node) -> list[Node]:
    """Clear column `k` below the diagonal, with its largest entry as the pivot. `sign` counts the swaps of rows."""
    rows = do.positions(matrix.shape[_ROWS], 1)
    column, row = do.line(matrix, _COLUMNS, k), do.line(matrix, _ROWS, k)
    scores = do.where(do(p.GREATER_EQUAL, rows, k), do(p.ABS, column), -1)
    best = do.scope.make(p.ARGMAX, [scores], len(scores.shape) + _ROWS, True)
    is_best = do(p.EQUAL, rows, best)
    pivot_row = do.reduce(p.SUM, do.where(is_best, matrix, 0), _ROWS)
    pivot = do.line(pivot_row, _COLUMNS, k)
    swapped_column = do.where(is_best, do.line(row, _COLUMNS, k), column)
    factors = do(p.DIVIDE, swapped_column, do.where(do(p.NOT_EQUAL, pivot, 0), pivot, 1))
    cleared = do(p.SUBTRACT, do.where(is_best, row, matrix), do(p.MULTIPLY, factors, pivot_row))
    sign = do.where(do(p.EQUAL, best, k), sign, do(p.NEGATIVE, sign))
    return [do.by_position(rows, k, matrix, pivot_row, cleared), sign]


def _triangular(do: _Algebra, matrix: Node) -> tuple[Node, Node, Node]:
    """The matrices after Gaussian elimination, their pivots, and the signs of their permutations."""
    *stack, size, width = matrix.shape
    ones = do.view(p.BROADCAST_TO, do.number(1, float64), (*stack, 1, 1))
    # NumPy factorises in double precision too.
    upper, sign = do.repeat(_eliminate, size, do.cast(matrix, float64), ones)
    flat = do.view(p.RESHAPE, upper, (*stack, size * width))
    return upper, do.part(flat, -1, range(0, size * width, width + 1)), do.view(p.RESHAPE, sign, (*stack, 1))


def _solve(scope: Scope, a: Node, b: Node, name: str = "solve") -> Node:
    do, size = _Algebra(scope, a), a.shape[-1]
    upper, pivots, _ = _triangular(do, scope.make(p.CONCAT, [a, b], len(a.shape) - 1))
    do.require(do(p.NOT_EQUAL, pivots, 0), name)

    def substitute(do: _Algebra, k: Node | int, sides: Node) -> list[Node]:
        column = do.line(upper, _COLUMNS, k)
        solved = do(p.DIVIDE, do.line(sides, _ROWS, k), do.line(column, _ROWS, k))
        rest = do(p.SUBTRACT, sides, do(p.MULTIPLY, column, solved))
        return [do.by_position(do.positions(size, 1), k, rest, solved, sides)]

    (solution,) = do.repeat(substitute, size, do.part(upper, _COLUMNS, range(size, upper.shape[-1])), reverse=True)
    return do.cast(solution, a.dtype)


def _inverse(scope: Scope, a: Node) -> Node:
    do, size = _Algebra(scope, a), a.shape[-1]
    identity = do.cast(do(p.EQUAL, do.positions(size, 1), do.positions(size)), a.dtype)
    return _solve(scope, a, do.view(p.BROADCAST_TO, identity, a.shape), "inv")


def _determinant(scope: Scope, a: Node) -> Node:
    do = _Algebra(scope, a)
    _, pivots, sign = _triangular(do, a)
    product = do(p.ADD, do(p.MULTIPLY, sign, do.reduce(p.PROD, pivots, -1)), 0)
    return do.view(p.RESHAPE, do.cast(product, a.dtype), a.shape[:-2])


def _log_determinant(scope: Scope, a: Node) -> list[Node]:
    do = _Algebra(scope, a)
    _, pivots, sign = _triangular(do, a)
    signs = do.where(do(p.ISNAN, pivots), do.number(1, float64), do(p.SIGN, pivots))
    sign = do(p.ADD, do(p.MULTIPLY, sign, do.reduce(p.PROD, signs, -1)), 0)
    logarithm = do.reduce(p.SUM, do(p.LOG, do(p.ABS, pivots)), -1)
    return [do.view(p.RESHAPE, do.cast(each, a.dtype), a.shape[:-2]) for each in (sign, logarithm)]


def _cholesky(scope: Scope, a: Node) -> Node:
    do, (*stack, size, _) = _Algebra(scope, a), a.shape

    def finish_column(do: _Algebra, k: Node | int, matrix: Node, failed: Node) -> list[Node]:
        rows, column = do.positions(size, 1), do.line(matrix, _COLUMNS, k)
        diagonal = do.line(column, _ROWS, k)
        root = do(p.SQRT, diagonal)
        finished = do.by_position(rows, k, do.number(0, float64), root, do(p.DIVIDE, column, root))
        rest = do(p.SUBTRACT, matrix, do(p.MULTIPLY, finished, do.view(p.RESHAPE, finished, (*stack, 1, size))))
        failed = do(p.LOGICAL_OR, failed, do(p.LESS_EQUAL, diagonal, 0))
        return [do.by_position(do.positions(size), k, matrix, finished, rest), failed]

    none = do.view(p.BROADCAST_TO, do.number(False, bool_), (*stack, 1, 1))
    lower, failed = do.repeat(finish_column, size, do.cast(a, float64), none)
    do.require(do(p.LOGICAL_NOT, failed), "cholesky")
    return do.cast(lower, a.dtype)


_FACTORISATIONS: dict[Op, Callable[..., Any]] = {
    p.SOLVE: _solve,
    p.INV: _inverse,
    p.DET: _determinant,
    p.SLOGDET: _log_determinant,
    p.CHOLESKY: _cholesky,
}


def expansion(node: Node) -> Callable[..., Any] | None:
    """A function of a scope and the operands that computes `node` in other ops, if it is small enough for that."""
    if any(arg.dtype._kind == "c" or not arg.size for arg in node.args):
        return None
    if node.op is p.MATMUL:
        a, b = node.args
        work = math.prod(a.shape[-2:]) * (b.shape[-1] if len(b.shape) > 1 else 1)
        is_dot = len(a.shape) == len(b.shape) == 1
        return _product if work <= _SMALL_PRODUCT or is_dot else None
    if node.op in _FACTORISATIONS:
        size = node.args[0].shape[-1]
        if size * size * (size + node.args[-1].shape[-1]) <= _SMALL_FACTORISATION:
            return _FACTORISATIONS[node.op]
    return None
