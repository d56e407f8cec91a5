"""Products and factorisations of small matrices, in ops that a native loop runs itself."""

import math
from collections.abc import Callable
from typing import Any

from ..._core import primitives as p
from ..._core.dtypes import float64
from ..._core.ops import Op
from ..._tracing.graph import Node
from ..ops import CHECK_MATRIX, ELIMINATE, ROW_LANES, UPPER_CHOLESKY
from .algebra import Algebra
from .scopes import Scope

# Multiplications for each matrix, up to which these are faster than a library, or nearly so.
_SMALL_PRODUCT = 1 << 11
_SMALL_FACTORISATION = 1 << 19
_MAX_UNROLLED = 3
_ROWS, _COLUMNS = -2, -1


class _Matrices(Algebra):
    def diagonal(self, x: Node) -> Node:
        *stack, size, width = x.shape
        return self.part(self.view(p.RESHAPE, x, (*stack, size * width)), -1, range(0, size * width, width + 1))

    def transposed(self, x: Node) -> Node:
        *stack, rows, columns = range(len(x.shape))
        return self.view(p.PERMUTE_DIMS, x, (*stack, columns, rows))

    def beside(self, *parts: Node) -> Node:
        return self.scope.make(p.CONCAT, parts, len(parts[0].shape) - 1)

    def padded(self, x: Node) -> Node:
        return self.beside(
            x, self.view(p.BROADCAST_TO, self.number(0, x.dtype), (*x.shape[:-1], -x.shape[-1] % ROW_LANES))
        )

    def by_position(self, positions: Node, k: int, before: Node, at: Node, after: Node) -> Node:
        return self.where(self(p.LESS, positions, k), before, self.where(self(p.EQUAL, positions, k), at, after))

    def require(self, holds: Node, name: str) -> None:
        everywhere = self.scope.make(p.ALL, [holds], tuple(range(len(holds.shape))), False)
        self.scope.make(CHECK_MATRIX, [everywhere], name)


def _product(scope: Scope, a: Node, b: Node) -> Node:
    do = _Matrices(scope, a)
    if len(a.shape) > 1 and len(b.shape) > 1:
        a, b = do.view(p.RESHAPE, a, (*a.shape, 1)), do.view(p.RESHAPE, b, (*b.shape[:-2], 1, *b.shape[-2:]))
    elif len(b.shape) > 1:
        a = do.view(p.RESHAPE, a, (*a.shape, 1))
    terms = do(p.MULTIPLY, a, b)
    return scope.make(p.SUM, [terms], (len(terms.shape) - min(2, len(b.shape)),), False)


def _cleared(do: _Matrices, matrix: Node, k: int) -> Node:
    """Clear column `k` below the diagonal, with its largest entry as the pivot."""
    rows = do.positions(matrix.shape[_ROWS], 1)
    # A row that is swapped down is negated, which keeps the determinant.
    column, row = do.line(matrix, _COLUMNS, k), do(p.NEGATIVE, do.line(matrix, _ROWS, k))
    scores = do.where(do(p.GREATER_EQUAL, rows, k), do(p.ABS, column), -1)
    is_best = do(p.EQUAL, rows, do.scope.make(p.ARGMAX, [scores], len(scores.shape) + _ROWS, True))
    pivot_row = do.reduce(p.SUM, do.where(is_best, matrix, 0), _ROWS)
    pivot, swapped = do.line(pivot_row, _COLUMNS, k), do.where(is_best, row, matrix)
    factors = do(p.DIVIDE, do.line(swapped, _COLUMNS, k), do.where(do(p.NOT_EQUAL, pivot, 0), pivot, 1))
    return do.by_position(rows, k, matrix, pivot_row, do(p.SUBTRACT, swapped, do(p.MULTIPLY, factors, pivot_row)))


def _eliminated(do: _Matrices, a: Node, b: Node) -> tuple[Node, Node]:
    """The pivots of `a`, whose product is its determinant, and the solutions for the columns of `b`."""
    size, a, b = a.shape[-1], do.cast(a, float64), do.cast(b, float64)  # NumPy factorises in double precision too
    if size > _MAX_UNROLLED:
        a = do.padded(a)
        matrix = do(ELIMINATE, do.beside(a, do.padded(b)))
        return do.diagonal(matrix), do.part(matrix, _COLUMNS, range(a.shape[-1], a.shape[-1] + b.shape[-1]))
    matrix = do.beside(a, b)
    for k in range(size - 1):
        matrix = _cleared(do, matrix, k)
    sides = do.part(matrix, _COLUMNS, range(size, matrix.shape[-1]))
    for k in reversed(range(size)):
        column = do.line(matrix, _COLUMNS, k)
        solved = do(p.DIVIDE, do.line(sides, _ROWS, k), do.line(column, _ROWS, k))
        rest = do(p.SUBTRACT, sides, do(p.MULTIPLY, column, solved))
        sides = do.by_position(do.positions(size, 1), k, rest, solved, sides)
    return do.diagonal(matrix), sides


def _solve(scope: Scope, a: Node, b: Node, name: str = "solve") -> Node:
    do = _Matrices(scope, a)
    pivots, solutions = _eliminated(do, a, b)
    do.require(do(p.NOT_EQUAL, pivots, 0), name)
    return do.cast(solutions, a.dtype)


def _inverse(scope: Scope, a: Node) -> Node:
    do, size = _Matrices(scope, a), a.shape[-1]
    identity = do.cast(do(p.EQUAL, do.positions(size, 1), do.positions(size)), a.dtype)
    return _solve(scope, a, do.view(p.BROADCAST_TO, identity, a.shape), "inv")


def _pivots(do: _Matrices, a: Node) -> Node:
    return _eliminated(do, a, do.part(a, _COLUMNS, range(0)))[0]


def _determinant(scope: Scope, a: Node) -> Node:
    do = _Matrices(scope, a)
    product = do(p.ADD, do.reduce(p.PROD, _pivots(do, a), -1), 0)
    return do.view(p.RESHAPE, do.cast(product, a.dtype), a.shape[:-2])


def _log_determinant(scope: Scope, a: Node) -> list[Node]:
    do = _Matrices(scope, a)
    pivots = _pivots(do, a)
    signs = do.where(do(p.ISNAN, pivots), do.number(1, float64), do(p.SIGN, pivots))
    sign = do(p.ADD, do.reduce(p.PROD, signs, -1), 0)
    logarithm = do.reduce(p.SUM, do(p.LOG, do(p.ABS, pivots)), -1)
    return [do.view(p.RESHAPE, do.cast(each, a.dtype), a.shape[:-2]) for each in (sign, logarithm)]


def _cholesky(scope: Scope, a: Node) -> Node:
    do, size = _Matrices(scope, a), a.shape[-1]
    matrix, rows, columns = do.cast(a, float64), do.positions(size, 1), do.positions(size)
    if size > _MAX_UNROLLED + 1:
        upper = do(UPPER_CHOLESKY, do.padded(do.transposed(matrix)))
        matrix = do.transposed(do.part(upper, _COLUMNS, range(size)))
    else:
        for k in range(size):
            column = do.line(matrix, _COLUMNS, k)
            diagonal = do.line(column, _ROWS, k)
            root = do.where(do(p.LESS_EQUAL, diagonal, 0), do.number(-1, float64), do(p.SQRT, diagonal))
            finished = do.where(do(p.EQUAL, rows, k), root, do(p.DIVIDE, column, root))
            rest = do(p.SUBTRACT, matrix, do(p.MULTIPLY, finished, do.transposed(finished)))
            matrix = do.by_position(columns, k, matrix, finished, rest)
    do.require(do(p.NOT_EQUAL, do.diagonal(matrix), -1), "cholesky")
    return do.cast(do.where(do(p.GREATER_EQUAL, rows, columns), matrix, 0), a.dtype)


_FACTORISATIONS: dict[Op, Callable[..., Any]] = {
    p.SOLVE: _solve,
    p.INV: _inverse,
    p.DET: _determinant,
    p.SLOGDET: _log_determinant,
    p.CHOLESKY: _cholesky,
}


def matrix_expansion(node: Node) -> Callable[..., Any] | None:
    """A function of a scope and the operands that computes `node` in other ops, if it is small enough for that."""
    if not all(arg.size for arg in node.args):
        return None
    if node.op is p.MATMUL:
        a, b = node.args
        work = math.prod(a.shape[-2:]) * (b.shape[-1] if len(b.shape) > 1 else 1)
        is_dot = len(a.shape) == len(b.shape) == 1
        return _product if work <= _SMALL_PRODUCT or is_dot else None
    if node.op in _FACTORISATIONS and node.args[0].dtype._kind == "f":
        size = node.args[0].shape[-1]
        if size * size * (size + node.args[-1].shape[-1]) <= _SMALL_FACTORISATION:
            return _FACTORISATIONS[node.op]
    return None
