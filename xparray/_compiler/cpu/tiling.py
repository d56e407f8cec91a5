"""Runs several iterations of an outer loop side by side, where one load can then serve them all."""

from dataclasses import replace

from ..llvm.arithmetic import MATH_COST
from ..llvm.costs import cost_of
from ..loops.expressions import Expr, Form, Var, affine, dependents, variable
from ..loops.nests import SHORT, Nest, evaluations

TILE_FROM = 1 << 18  # evaluations of the inner loop, below which the longer code does not repay its compile time
_ROWS = 4
_MAX_EXPRESSIONS = 32


def _is_transposed(load: Expr, outer: Var, inner: Var) -> bool:
    """Whether `load` is contiguous along `outer`, and far from it along `inner`."""
    address = load.index[0]
    return address.stride(outer) == 1 and abs(address.stride(inner) or 0) > SHORT


def _jammed(nest: Nest, var: Var) -> list[Nest]:
    def with_loop(extent: int, first: int, rows: int) -> Nest:
        loop = variable(extent, None)
        stores = nest.stores_at(*[{var: affine(loop).scaled(rows, first + row)} for row in range(rows)])
        variables = tuple(loop if each is var else each for each in nest.variables if each is not var or extent > 1)
        return replace(nest, variables=variables, stores=stores)

    blocks, rest = divmod(var.extent, _ROWS)
    whole = with_loop(blocks, 0, _ROWS)
    return [whole, with_loop(rest, blocks * _ROWS, 1)] if rest else [whole]


def _shares_operand(reduction: Expr, outer: Var, inner: Var) -> bool:
    """Whether this is a short step over all pairs, which waits on loads that `outer` does not change."""
    body = dependents(reduction.args, reduction.param.var.free)
    return (
        {outer, inner} <= reduction.free
        and sum(map(cost_of, body)) < MATH_COST // 2
        and any(expr.op is Form.LOAD and inner in expr.free and outer not in expr.free for expr in body)
        and not any(expr.op is Form.REDUCE for expr in body)
    )


def tiled(nest: Nest, lanes: dict[Var, int], vector_bits: int) -> list[Nest]:
    """Nests that do the work of `nest`. Each element is computed as before, to the bit."""
    vectors = [var for var in nest.variables if var in lanes]
    outers = [var for var in nest.variables if var not in lanes and var is not nest.ordered and var.extent >= 4 * _ROWS]
    if not outers or len(vectors) != len(lanes):
        return [nest]
    counts = evaluations(nest)
    if max(counts.values()) < TILE_FROM or len(dependents(nest.values, outers[-1].free)) > _MAX_EXPRESSIONS:
        return [nest]
    reductions = [expr for expr in counts if expr.op is Form.REDUCE]
    if not vectors:
        # Each step of a cumulative op waits for the one before, but those of other rows need not.
        return _jammed(nest, outers[-1]) if nest.ordered and not reductions else [nest]
    (inner,) = vectors
    for outer in reversed(outers):
        if len(reductions) == 1 and _shares_operand(reductions[0], outer, inner):
            width = min(lanes[inner], 2 * vector_bits // reductions[0].dtype._bits)
            return _jammed(replace(nest, lanes={inner: width}), outer)
        if not reductions and any(expr.op is Form.LOAD and _is_transposed(expr, outer, inner) for expr in counts):
            return _jammed(nest, outer)
    return [nest]
