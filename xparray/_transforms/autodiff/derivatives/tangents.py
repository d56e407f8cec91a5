"""The rules of forward mode. Most come from the op's family, or from its row in the table of reverse mode."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...._api.creation import tril
from ...._api.decompositions import solve
from ...._api.elementwise import conj, real
from ...._api.searching import where
from ...._api.statistical import sum
from ...._array.array import Array
from ...._array.dispatch import cast
from ...._array.tracing import unwrap, wrap
from ...._array.views import broadcasted, reshaped
from ...._core import primitives as p
from ...._core.ops import Family, Op
from ...._core.shapes import reduced
from ...._core.values import Scalar, Value
from ..cotangents import Masked
from ..forward import TANGENTS, Application, Rule
from ..linear import Pullback, Vector, filled, is_floating, probes
from ..operations import only_where
from ..rules import OUT, RULES, Pointwise
from .decompositions import adjoint, on_diagonal


def _constant(step: Application) -> tuple[Any, Any]:
    result = step.on(step.primals)
    return result, [None] * len(result) if type(result) is tuple else None


def _linear(step: Application) -> tuple[Value, Value]:
    """For an op that is linear in its floating-point operands together, the same op on their tangents."""
    operands = [t or (filled(x) if is_floating(x) else x) for x, t in zip(step.primals, step.tangents)]
    return step.on(step.primals), step.on(operands)


def _pointwise(step: Application) -> tuple[Value, Value | None]:
    result, rule = step.on(step.primals), RULES.get(step.op)
    if not is_floating(result):
        return result, None
    if type(rule) is not Pointwise:
        raise NotImplementedError(f"{step.op.name}: this op has no derivative rule.")
    if result.dtype._kind not in rule.kinds:
        return result, None
    primals, tangents = step.primals, step.tangents
    if rule.repeated is not None and primals[0] is primals[1] and tangents[0] is tangents[1]:
        rule = rule.repeated

    def read(position: int) -> Any:
        value = (*primals, result)[position]
        if type(value) is Scalar and position != OUT and tangents[position] is None:
            return value.number.item()
        return wrap(value)

    parts = []
    with np.errstate(all="ignore"):
        for partial, tangent in zip(rule.partials, tangents):
            if partial is not None and tangent is not None:
                # A real function of a complex number has the slope Re(conj(tangent) * gradient).
                to_real = tangent.dtype._kind == "c" and result.dtype._kind == "f"
                part = partial.function(conj(wrap(tangent)) if to_real else wrap(tangent), *map(read, partial.reads))
                part = part.formed() if type(part) is Masked else part
                if partial.then is not None:
                    part = partial.then.function(part, *map(read, partial.then.reads))
                parts.append(real(part) if to_real else part)
        if not parts:
            return result, None
        return result, unwrap(broadcasted(cast(functools.reduce(operator.add, parts), result.dtype), result.shape))


def _transposed(step: Application) -> tuple[Any, Any]:
    """The transpose of the op's pullback, which thus keeps all its conventions."""
    is_single = False

    def applied(tracked: Vector) -> Vector:
        nonlocal is_single
        results = step.on([own or x for own, x in zip(tracked, step.primals)])
        is_single = isinstance(results, Value)
        return [results] if is_single else results

    pull = Pullback(applied, [t and x for x, t in zip(step.primals, step.tangents)])
    try:
        push = Pullback(pull, probes([None if at is None else y for y, at in zip(pull.results, pull.places)]))
    except (TypeError, ValueError) as error:
        error.add_note("Forward mode differentiates the bwd of a custom_vjp. If that cannot be, use xp.custom_jvp.")
        raise
    tangents = push(step.tangents)
    return (pull.results[0], tangents[0]) if is_single else (pull.results, tangents)


def _by_formula(formula: Callable[..., Array]) -> Rule:
    """The rule from ``formula(result, *operands, *tangents, *params)``, on arrays."""

    def rule(step: Application) -> tuple[Value, Value]:
        result = step.on(step.primals)
        arrays = [value and wrap(value) for value in (result, *step.primals, *step.tangents)]
        with np.errstate(all="ignore"):
            return result, unwrap(formula(*arrays, *step.params))

    return rule


def _matmul(out: Array, x: Array, y: Array, dx: Array | None, dy: Array | None) -> Array:
    parts = [left @ right for left, right in ((dx, y), (x, dy)) if left is not None and right is not None]
    return functools.reduce(operator.add, parts)


def _extreme(out: Array, x: Array, dx: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    hits = x == reshaped(out, reduced(x.shape, axes, True))
    total = sum(only_where(hits, dx), axis=axes, keepdims=keepdims)
    return total / sum(cast(hits, x._dtype), axis=axes, keepdims=keepdims)


def _solve(out: Array, a: Array, b: Array, da: Array | None, db: Array) -> Array:
    return solve(a, db if da is None else -(da @ out) if db is None else db - da @ out)


def _cholesky(out: Array, x: Array, dx: Array) -> Array:
    hermitian = tril(dx) + adjoint(tril(dx))
    hermitian = where(on_diagonal(x), 0.5 * hermitian, hermitian)
    middle = tril(solve(out, adjoint(solve(out, hermitian))))
    return out @ where(on_diagonal(x), 0.5 * middle, middle)


_MOVING = (
    Family.VIEW,
    Family.COMPONENT,
    Family.PIECEWISE,
    Family.WINDOW,
    Family.GATHER,
    Family.SCATTER,
    Family.TRANSFER,
)


def _each(rule: Rule, *keys: Op | Family) -> dict[Op | Family, Rule]:
    return dict.fromkeys(keys, rule)


TANGENTS |= {
    **_each(_linear, *_MOVING, Family.FOURIER, p.WHERE, p.SUM, p.CUMULATIVE_SUM),
    **_each(_constant, Family.SELECTION, Family.ORDERING, p.ALL, p.ANY, p.ARGMAX, p.ARGMIN),
    **_each(_transposed, Family.FACTORISATION, Family.CALL, p.PROD, p.CUMULATIVE_PROD),
    **_each(_transposed, p.SCATTER_MAX, p.SCATTER_MIN),
    **_each(_by_formula(_extreme), p.MAX, p.MIN),
    Family.ELEMENTWISE: _pointwise,
    p.MATMUL: _by_formula(_matmul),
    p.SOLVE: _by_formula(_solve),
    p.CHOLESKY: _by_formula(_cholesky),
    p.INV: _by_formula(lambda out, x, dx: -(out @ dx @ out)),
}
