"""Rewrites of nests that any target may use: flat addresses, merged and coalesced loops, and unrolling."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from types import MappingProxyType
from typing import Any

from .expressions import ZERO, Affine, Expr, Form, Var, affine, dependents, expression, substitution, variable, walk
from .indices import flat_address
from .nests import SHORT, Buffer, Nest, Store

_MAX_UNROLLED = 600


def with_flat_addresses(nest: Nest, buffers: Mapping[Any, Buffer]) -> Nest:
    """Replace nodes and their indices by buffers and element addresses."""

    def flatten(expr: Expr) -> Expr:
        if expr.op is not Form.LOAD:
            return expr
        buffer = buffers[expr.param]
        return expression(Form.LOAD, (), expr.dtype, buffer, (flat_address(expr.index, buffer.strides),))

    stores = [
        Store(buffers[node], (flat_address(index, buffers[node].strides),), value)
        for node, index, value in nest.mapped(flatten).stores
    ]
    return replace(nest, stores=stores)


def merged(nests: list[Nest]) -> list[Nest]:
    """Join the few boxes that have the same loops, such as those of a short `stack`, so that they share their work."""
    # A scatter or a cumulative op reads what its earlier nests stored.
    if any(nest.scatter or nest.reads & nest.writes for nest in nests):
        return nests
    alike: dict[tuple[Var, ...], list[Nest]] = {}
    for nest in nests:
        alike.setdefault(nest.variables, []).append(nest)
    result = []
    for group in alike.values():
        if len(group) > SHORT or len(nests) > 2 * SHORT:
            result.extend(group)
        else:
            stores = list(dict.fromkeys(store for nest in group for store in nest.stores))
            result.append(replace(group[0], stores=stores))
    return result


def _run_as_one(outer: Var, inner: Var, values: list[Expr], addresses: Iterable[Affine]) -> bool:
    """Whether nothing can tell two nested loops from one long one."""
    both = frozenset((outer, inner))
    affected = dependents(values, both)
    if not all(both <= expr.free for expr in affected):
        return False
    for address in (*addresses, *[expr.index[0] for expr in affected if expr.index]):
        factors = dict(address.terms)
        if factors.get(outer, 0) != factors.get(inner, 0) * inner.extent:
            return False
    return True


def _coalesced_reduction(expr: Expr) -> Expr:
    inner = expr.args[0] if expr.op is Form.REDUCE else expr
    if inner is expr or inner.op is not Form.REDUCE or inner.param.combiner is not expr.param.combiner:
        return expr
    outer_var, inner_var, (body,) = expr.param.var, inner.param.var, inner.args
    if outer_var is inner_var or not _run_as_one(outer_var, inner_var, [body], ()):
        return expr
    joint = variable(outer_var.extent * inner_var.extent, None)
    body = substitution([body], {outer_var: ZERO, inner_var: affine(joint)})(body)
    return expression(Form.REDUCE, (body,), expr.dtype, expr.param._replace(var=joint))


def coalesced(nest: Nest, kinds: Mapping[Var, object] = MappingProxyType({})) -> Nest:
    """Merge neighbouring loops wherever every access is contiguous across them, unless their `kinds` differ."""
    kinds = dict(kinds)
    if any(expr.op is Form.REDUCE and expr.args[0].op is Form.REDUCE for expr in walk(nest.values)):
        nest = nest.mapped(_coalesced_reduction)
    while True:
        addresses = [store.index[0] for store in nest.stores]
        pairs = [(outer, inner) for outer, inner in pairwise(nest.variables) if kinds.get(outer) == kinds.get(inner)]
        pair = next((pair for pair in pairs if _run_as_one(*pair, nest.values, addresses)), None)
        if pair is None:
            return nest
        outer, inner = pair
        joint = variable(outer.extent * inner.extent, None)
        kinds[joint] = kinds.get(inner)
        variables = tuple(joint if var is inner else var for var in nest.variables if var is not outer)
        nest = replace(nest, variables=variables, stores=nest.stores_at({outer: ZERO, inner: affine(joint)}))


def unrolled(nest: Nest) -> Nest:
    """Unroll short loops beside a long one, if they are innermost or their iterations have work in common."""
    for var in reversed(nest.variables):
        if var.extent > SHORT or var is nest.ordered or all(other.extent <= SHORT for other in nest.variables):
            continue
        varying = dependents(nest.values, var.free)
        inside = set(nest.variables[nest.variables.index(var) + 1 :])
        shares_work = any(
            (var not in expr.free and not inside.isdisjoint(expr.free) and expr.op is not Form.LOAD)
            or (expr.op is Form.LOAD and abs(expr.index[0].stride(var) or 0) == 1)
            or (expr.op is Form.REDUCE and var in expr.free)
            for expr in walk(nest.values)
        )
        if (shares_work or not inside) and (len(varying) + len(nest.stores)) * var.extent <= _MAX_UNROLLED:
            stores = nest.stores_at(*[{var: Affine((), at)} for at in range(var.extent)])
            nest = replace(nest, variables=tuple(other for other in nest.variables if other is not var), stores=stores)
    return nest
