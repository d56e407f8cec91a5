"""The batching rules of the ops that look up or write at positions that values decide."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from ..._core import primitives as p
from ..._core.dtypes import bool_
from ..._core.ops import Family
from ..._core.shapes import Shape
from ..._core.values import Scalar, Value
from .lanes import Application, rule
from .stacks import applied, broadcasted, first_true, index, positions, reshaped, widened


def _indices(step: Application, first: int) -> list[Value]:
    """The index operands, ready to broadcast with a leading axis of lanes."""
    ndim = max(len(step.shape(at)) for at in range(first, len(step.operands)))
    return [widened(x, ndim) if mapped else x for x, mapped in zip(step.operands[first:], step.mapped[first:])]


def _with_lanes(step: Application, first: int) -> list[Value]:
    """The indices into a stack, whose first axis is one more to index."""
    ndim = max(len(step.shape(at)) for at in range(first, len(step.operands)))
    return [positions(step.size, step.device, 0, ndim + 1), *_indices(step, first)]


@rule(Family.GATHER)
def _gather(step: Application) -> Any:
    step.result_shape()
    return step.on([step.operands[0], *(_with_lanes if step.mapped[0] else _indices)(step, 1)])


@rule(Family.SCATTER)
def _scatter(step: Application) -> Any:
    return step.on([step.stacked(0), step.stacked(1), *_with_lanes(step, 2)])


def _window(step: Application, first: int, sizes: Shape) -> list[Value]:
    """Indices for each lane's own window, once its place is checked. Whole axes at the end need none."""
    shape, device = step.shape(), step.device
    starts = [step.stacked(at) for at in range(first, len(step.operands))]
    if step.size:
        outside = [applied(p.LESS, start, index(0, device)) for start in starts]
        outside += [applied(p.GREATER, start, index(n - size, device)) for start, n, size in zip(starts, shape, sizes)]
        lane = first_true(functools.reduce(functools.partial(applied, p.LOGICAL_OR), outside))
        # If a lane is at fault, this raises its own error.
        nothing = broadcasted(Scalar(False, bool_, device), shape)
        applied(p.DYNAMIC_SLICE, nothing, *[applied(p.GATHER, start, lane) for start in starts], params=(sizes,))
    count = max((axis + 1 for axis, size in enumerate(sizes) if size != shape[axis]), default=1)
    return [
        applied(p.ADD, widened(start, count), positions(sizes[axis], device, axis, count))
        for axis, start in enumerate(starts[:count])
    ]


def _in_own_lane(step: Application, indices: Sequence[Value]) -> list[Value]:
    return [positions(step.size, step.device, 0, len(indices) + 1), *indices]


@rule(p.DYNAMIC_SLICE)
def _dynamic_slice(step: Application) -> Any:
    (x, *starts), (sizes,) = step.operands, step.params
    if not any(step.mapped[1:]):
        return step.on([x, index(0, step.device), *starts], (step.size, *sizes))
    indices = _window(step, 1, sizes)
    return step.batcher.lift(applied(p.GATHER, x, *(_in_own_lane(step, indices) if step.mapped[0] else indices)))


@rule(p.DYNAMIC_UPDATE_SLICE)
def _dynamic_update_slice(step: Application) -> Any:
    x, update = step.stacked(0), step.stacked(1)
    if not any(step.mapped[2:]):
        return step.on([x, update, index(0, step.device), *step.operands[2:]])
    return step.batcher.lift(applied(p.SCATTER_SET, x, update, *_in_own_lane(step, _window(step, 2, step.shape(1)))))


def _sorts_before(a: Value, b: Value) -> Value:
    less = applied(p.LESS, a, b)
    if a.dtype._kind != "f":
        return less
    only_b_is_nan = applied(p.LOGICAL_AND, applied(p.ISNAN, b), applied(p.EQUAL, a, a))
    return applied(p.LOGICAL_OR, less, only_b_is_nan)


def _picked(rows: Value, at: Value) -> Value:
    return applied(p.GATHER, rows, positions(rows.shape[0], rows.device, 0, len(at.shape)), at)


def _bisected(rows: Value, needles: Value, side: str) -> Value:
    """`searchsorted` of each lane's needles in its own sorted row."""
    length, device = rows.shape[1], rows.device
    found = broadcasted(index(0, device), needles.shape)
    for bit in reversed(range(length.bit_length())):
        further = applied(p.MINIMUM, applied(p.ADD, found, index(1 << bit, device)), index(length, device))
        last = _picked(rows, applied(p.SUBTRACT, further, index(1, device)))
        if side == "left":
            found = applied(p.WHERE, _sorts_before(last, needles), further, found)
        else:
            found = applied(p.WHERE, _sorts_before(needles, last), found, further)
    return found


@rule(p.SEARCHSORTED)
def _searchsorted(step: Application) -> Any:
    if not step.mapped[0]:
        return step.on(step.operands, *step.params)
    return step.batcher.lift(_bisected(step.operands[0], step.stacked(1), *step.params))


@rule(p.ISIN)
def _isin(step: Application) -> Any:
    if not step.mapped[1]:
        return step.on(step.operands)
    needles, length = step.stacked(0), math.prod(step.shape(1))
    if not length:
        return step.batcher.lift(broadcasted(Scalar(False, bool_, step.device), needles.shape))
    rows = applied(p.SORT, reshaped(step.operands[1], (step.size, length)), params=(1, False, False))
    at = applied(p.MINIMUM, _bisected(rows, needles, "left"), index(length - 1, step.device))
    return step.batcher.lift(applied(p.EQUAL, _picked(rows, at), needles))
