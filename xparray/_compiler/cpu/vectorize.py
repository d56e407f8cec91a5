"""Chooses the loops of a nest that run as vectors, and transposes operands that would be gathered again and again."""

import math
from collections.abc import Iterable

from ..llvm.arithmetic import MATH_COST
from ..llvm.costs import cost_of, is_integer_division
from ..loops.expressions import Affine, Expr, Form, Var, affine, combine, expression, walk
from ..loops.nests import SHORT, Buffer, Nest, Store, enclosing_loops, evaluations, iterations
from ..ops import keeps_order

_REUSE_FOR_PACKING = 8
_MAX_LANES = 32
_MAX_BY_LANE = 160
_MAX_VECTOR_WORK = 1 << 13


def _is_worth_packing(load: Expr, var: Var, count: int) -> bool:
    terms = load.index[0].terms
    if abs(load.index[0].stride(var) or 0) <= 1 or any(type(atom) is not Var for atom, _ in terms):
        return False
    return count >= max(1 << 14, _REUSE_FOR_PACKING * math.prod(atom.extent for atom, _ in terms))


def _access_cost(address: Affine, var: Var, lanes: int) -> float:
    stride = address.stride(var)
    if stride is not None and abs(stride) <= SHORT:
        return 1 if stride == 1 else 2 * abs(stride)
    return 2 * lanes


def _is_by_lane(expr: Expr) -> bool:
    if is_integer_division(expr):
        divisor = expr.args[1]
        return divisor.op is not Form.CONST or (expr.dtype._bits == 64 and int(divisor.param).bit_count() != 1)
    return expr.op in (Form.DIV, Form.MOD)


def _lanes(var: Var, exprs: Iterable[Expr], stores: list[Store], vector_bits: int) -> int:
    """Enough lanes for a register of the widest type, or several where the body is short and would wait on itself."""
    varying = [expr for expr in exprs if var in expr.free or (expr.op is Form.REDUCE and expr.param.var is var)]
    data = [expr.dtype._bits for expr in varying if expr.dtype._kind == "f" or expr.op is Form.LOAD]
    bits = max(data + [store.value.dtype._bits for store in stores if store.index[0].stride(var)] or [32])
    work = sum(map(cost_of, varying))
    addresses = [*[expr.index[0] for expr in varying if expr.op is Form.LOAD], *[store.index[0] for store in stores]]
    by_lane = sum(_access_cost(address, var, 64) > 64 for address in addresses) + sum(map(_is_by_lane, varying))
    accumulators = sum(expr.op is Form.REDUCE for expr in varying)
    registers = 1 if by_lane or work > 8 * MATH_COST or accumulators > 2 else 4 if accumulators and work < 8 else 2
    if not by_lane and work >= 2 * MATH_COST and sum(expr.dtype._bits < bits for expr in varying) > len(varying) // 2:
        # Most of the work is on narrower values, which would fill only part of those registers.
        registers *= 2 if registers > 1 else 4
    lanes = min(_MAX_LANES if work >= MATH_COST else 2 * _MAX_LANES, registers * vector_bits // bits)
    # What no instruction does for a whole vector is written out once per lane, and is slow to compile.
    while by_lane and lanes > 2 and (lanes > 8 or lanes * by_lane > _MAX_BY_LANE):
        lanes //= 2
    while lanes > 4 and lanes * work > _MAX_VECTOR_WORK:
        lanes //= 2
    # A vector must fit its loop, and the last one, which overlaps the one before, must not repeat too much.
    while lanes > var.extent or (lanes * bits > vector_bits and -var.extent % lanes > var.extent // 4):
        lanes //= 2
    return lanes


def choose_lanes(nest: Nest, vector_bits: int) -> dict[Var, int]:
    """The vector loops and their lanes. No expression depends on two of them."""
    exprs = walk(nest.values)
    reductions = [(expr.param.combiner, expr.dtype, expr.param.var) for expr in exprs if expr.op is Form.REDUCE]
    ordered = {var for combiner, dtype, var in reductions if keeps_order(combiner, dtype, var.extent)}
    ordered |= set() if nest.scatter else {nest.ordered}  # A scatter stores its lanes in turn.
    variables = dict.fromkeys([*nest.variables[::-1], *[var for _, _, var in reductions]])
    candidates = [var for var in variables if var not in ordered]
    lanes = {var: _lanes(var, exprs, nest.stores, vector_bits) for var in candidates}
    if len(candidates) == len(variables) == 1:
        return lanes
    places = enclosing_loops(nest)
    bits = max([32, *[expr.dtype._bits for expr in exprs if expr.op is Form.LOAD and expr.dtype._kind == "f"]])

    def gain(var: Var) -> float:
        width = min(lanes[var], vector_bits // bits)
        saved = 0.0
        for expr in exprs:
            count = iterations(places[expr])
            if expr.op is Form.REDUCE and expr.param.var is var:
                saved += count * (2 * var.extent * (1 - 1 / width) - 3 * math.log2(lanes[var]))
            elif var in expr.free and expr.op is Form.LOAD and not _is_worth_packing(expr, var, count):
                saved += count * (1 - _access_cost(expr.index[0], var, width) / width)
            elif var in places[expr]:
                work = 2 * expr.param.var.extent if expr.op is Form.REDUCE else cost_of(expr)
                saved += count * work * (1 - 1 / width)
        for store in nest.stores:
            if store.index[0].stride(var) and var in nest.variables:
                count = math.prod(each.extent for each in store.index[0].free)
                saved += count * (1 - _access_cost(store.index[0], var, width) / width)
        return saved

    scopes = {expr.free | expr.param.var.free if expr.op is Form.REDUCE else expr.free for expr in exprs}
    scopes.add(frozenset(nest.variables))
    gains = {var: gain(var) for var in candidates}
    chosen: dict[Var, int] = {}
    for var in sorted(candidates, key=lambda var: -gains[var]):
        if gains[var] > 0 and not any(var in scope and not scope.isdisjoint(chosen) for scope in scopes):
            chosen[var] = lanes[var]
    return chosen


def packed(nest: Nest, lanes: dict[Var, int]) -> tuple[list[Nest], list[Buffer]]:
    """Nests that copy reused, strided operands into contiguous scratch, followed by `nest` reading the copies."""
    counts = evaluations(nest)
    copies, buffers, replacements = [], [], {}
    for load in walk(nest.values):
        var = next((var for var in lanes if var in load.free), None)
        if load.op is not Form.LOAD or var is None or not _is_worth_packing(load, var, counts[load]):
            continue
        others = sorted(load.index[0].terms, key=lambda term: -abs(term[1]))
        variables = (*[atom for atom, _ in others if atom is not var], var)
        # Rows are padded, or those of a power-of-two length would all compete for one set of the cache.
        row = (var.extent + 15) // 16 * 16 | 16
        buffer = Buffer.contiguous((*[each.extent for each in variables[:-1]], row), load.dtype, load.param.device)
        address = combine(zip(map(affine, variables), buffer.strides))
        copies.append(Nest(variables, [Store(buffer, (address,), load)]))
        buffers.append(buffer)
        replacements[load] = expression(Form.LOAD, (), load.dtype, buffer, (address,))
    if replacements:
        nest = nest.mapped(lambda expr: replacements.get(expr, expr))
    return [*copies, nest], buffers
