"""The batching rules of the ops that compute or rearrange."""

from __future__ import annotations

import math
from typing import Any, NoReturn

from ..._core import primitives as p
from ..._core.ops import Family
from ..._core.sites import unreadable
from ..._core.values import Value, bind
from .lanes import Application, rule
from .stacks import applied, broadcasted, moved, reshaped, widened


def _shifted(name: str, param: Any, size: int) -> Any:
    """A parameter of an op on one lane, for the same op on a stack."""
    if name == "axis":
        return param + 1
    if name == "axes":
        return tuple(axis + 1 for axis in param)
    return (range(size), *param) if name == "selected" else param


@rule(p.SLICE, p.SORT, p.ARGSORT, p.ARG_TOP, p.AT_RANKS, Family.COMPONENT, Family.PIECEWISE, Family.TRANSFER)
@rule(Family.REDUCTION, Family.CUMULATIVE, Family.FOURIER, Family.FACTORISATION)
def _on_stacks(step: Application) -> Any:
    step.result_shape()
    params = [_shifted(name, param, step.size) for name, param in zip(step.op.params.split(), step.params)]
    return step.on([*map(step.stacked, range(len(step.operands)))], *params)


@rule(Family.ELEMENTWISE)
def _elementwise(step: Application) -> Any:
    ndim = len(step.result_shape())
    operands = [widened(x, ndim) if is_mapped else x for x, is_mapped in zip(step.operands, step.mapped)]
    return step.on(operands, *step.params)


@rule(p.RESHAPE)
def _reshape(step: Application) -> Any:
    return step.on(step.operands, (step.size, *step.result_shape()))


@rule(p.BROADCAST_TO)
def _broadcast_to(step: Application) -> Any:
    shape = step.result_shape()
    return step.on([widened(step.operands[0], len(shape))], (step.size, *shape))


@rule(p.PERMUTE_DIMS)
def _permute_dims(step: Application) -> Any:
    return step.on(step.operands, (0, *_shifted("axes", step.params[0], step.size)))


@rule(Family.CHECK)
def _check(step: Application) -> Any:
    return bind(step.op, tuple(step.operands), step.params, step.device)


@rule(Family.SELECTION)
def _refuse(step: Application) -> NoReturn:
    raise unreadable(
        step.op.name,
        "under xp.vmap every lane's result has one shape, but this one's depends on values, as for x[mask].",
        "Keep the shape fixed, for example with xp.where(mask, x, fill), or do this outside the function.",
    )


def _as_rows(stack: Value) -> Value:
    return reshaped(stack, (math.prod(stack.shape[:-1]), stack.shape[-1]))


@rule(p.MATMUL)
def _matmul(step: Application) -> Value:
    shape, (x, y) = step.result_shape(), step.operands
    left, right = step.shape(0), step.shape(1)
    x = x if len(left) > 1 else reshaped(x, (*x.shape[:-1], 1, *left))
    y = y if len(right) > 1 else reshaped(y, (*y.shape, 1))
    # A shared matrix meets all the lanes in one product.
    if len(y.shape) == 2:
        product = applied(p.MATMUL, _as_rows(x), y)
    elif len(x.shape) == 2 and y.shape[-1] == 1:
        product = applied(p.MATMUL, _as_rows(reshaped(y, y.shape[:-1])), moved(x, 0, 1))
    else:
        ndim = max(len(left), len(right), 2)
        x, y = (widened(each, ndim) if is_mapped else each for each, is_mapped in zip((x, y), step.mapped))
        product = applied(p.MULTIPLY if left[-1] == 1 else p.MATMUL, x, y)
    return step.batcher.lift(reshaped(product, (step.size, *shape)))


@rule(p.SOLVE)
def _solve(step: Application) -> Any:
    if step.mapped[0] or not step.size:
        return _on_stacks(step)
    # A shared matrix is factorised once, with the lanes as further columns.
    a, b = step.operands
    columns = moved(b, 0, len(b.shape) - 2)
    solved = applied(p.SOLVE, a, reshaped(columns, (*b.shape[1:-1], step.size * b.shape[-1])))
    return step.batcher.lift(moved(reshaped(solved, columns.shape), len(b.shape) - 2, 0))


@rule(p.PINV)
def _pinv(step: Application) -> Any:
    x = step.stacked(0)
    return step.on([x, broadcasted(widened(step.stacked(1), len(x.shape) - 3), x.shape[:-2])])
