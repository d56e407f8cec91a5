"""Regroups iterations that read the same memory: several rows side by side, and a row with its ends."""

from dataclasses import replace

from ..llvm.arithmetic import MATH_COST
from ..llvm.costs import cost_of
from ..loops.expressions import Expr, Form, Var, affine, dependents, variable, walk
from ..loops.nests import SHORT, Nest, evaluations

TILE_FROM = 1 << 18  # evaluations of the inner loop, below which the longer code does not repay its compile time
_ROWS = 4
_MAX_EXPRESSIONS = 32
_LONG_ROW = 48
_MAX_ROW_ENDS = 8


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


def _ends_rows(edge: Nest, rows: Nest) -> bool:
    """Whether `edge` stores one more element in each row that the innermost loop of `rows` runs along."""

    def outer_strides(nest: Nest) -> set[tuple[object, ...]]:
        return {(store.target, *map(store.index[0].stride, edge.variables)) for store in nest.stores}

    return edge.variables == rows.variables[:-1] and outer_strides(edge) == outer_strides(rows)


def with_row_ends(nests: list[Nest]) -> list[Nest]:
    """Do the first and last columns of a stencil along with each row, which is then in the cache of that thread.

    Tasks that divide a row each repeat its ends, so this is not for nests that work in place.
    """
    if len(nests) < 2 or any(nest.in_place or nest.ordered or not nest.stores for nest in nests):
        return nests
    if any(expr.op is Form.REDUCE for nest in nests for expr in walk(nest.values)):
        return nests
    for rows in [nest for nest in nests if len(nest.variables) > 1 and nest.variables[-1].extent >= _LONG_ROW]:
        ends = [nest for nest in nests if _ends_rows(nest, rows)]
        if 0 < len(ends) <= _MAX_ROW_ENDS and any(nest is rows for nest in nests):
            whole = replace(rows, stores=[store for nest in (rows, *ends) for store in nest.stores])
            nests = [whole if nest is rows else nest for nest in nests if not any(nest is end for end in ends)]
    return nests
