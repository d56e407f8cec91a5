"""Derivatives of the ops that rearrange, select and join."""

from __future__ import annotations

import itertools
import math

from ...._api.conversion import asarray
from ...._api.creation import zeros
from ...._api.indexing import take, take_along_axis
from ...._api.logic import isnan
from ...._api.searching import where
from ...._api.sorting import argsort
from ...._array.array import Array
from ...._array.dispatch import apply_many, cast
from ...._array.transfer import copy_of, to_device
from ...._array.views import Selection, along, iota, permuted, reshaped, sliced, whole
from ...._core import primitives
from ...._core.devices import Device
from ...._core.shapes import Shape, broadcast, inverse_permutation
from ..cotangents import Placed, Product, Scattered
from ..operations import only_where, scatter_into, write_slice
from ..rules import RULES, Step, Substitute, rule


def _zeros(shape: Shape, like: Array) -> Array:
    return zeros(shape, dtype=like._dtype, device=like._device)


@rule(primitives.RESHAPE, rearranges=True)
def _reshape(g: Array, step: Step, shape: Shape) -> list[Array]:
    return [reshaped(g, step.shapes[0])]


@rule(primitives.PERMUTE_DIMS, rearranges=True, passes_products=True)
def _permute_dims(g: Array | Product, step: Step, axes: tuple[int, ...]) -> list[Array | Product]:
    if isinstance(g, Product):
        # For `x @ w.T`, this lays the gradient out like `w` rather than transposed.
        return [Product(g.right.mT, g.left.mT) if axes == (1, 0) else g]
    return [permuted(g, inverse_permutation(axes))]


@rule(primitives.CONCAT, rearranges=True)
def _concat(g: Array, step: Step, axis: int) -> list[Array]:
    edges = itertools.accumulate((shape[axis] for shape in step.shapes), initial=0)
    return [along(g, axis, slice(start, stop)) for start, stop in itertools.pairwise(edges)]


@rule(primitives.TO_DEVICE, rearranges=True)
def _to_device(g: Array, step: Step, source: Device) -> list[Array]:
    return [to_device(g, source)]


@rule(primitives.SLICE, rearranges=True)
def _slice(g: Array, step: Step, selected: Selection) -> list[Array | Placed]:
    return [g if selected == whole(step.shapes[0]) else Placed(g, selected)]


@rule(primitives.SLICE_SET, rearranges=True, updates=True)
def _slice_set(g: Array, step: Step, selected: Selection) -> list[Array | None]:
    if not step.wants(0):
        return [None, sliced(g, selected)]
    to_value = copy_of(sliced(g, selected))
    write_slice(g, _zeros(step.shapes[1], g), selected)
    return [g, to_value]


@rule(primitives.GATHER, rearranges=True)
def _gather(g: Array, step: Step) -> list[Scattered]:
    return [Scattered(g, step.operands_from(1))]


@rule(primitives.SCATTER_ADD, updates=True)
def _scatter_add(g: Array, step: Step) -> list[Array | None]:
    return [g, apply_many(primitives.GATHER, (g, *step.operands_from(2))) if step.wants(1) else None]


@rule(primitives.SCATTER_SET, updates=True)
def _scatter_set(g: Array, step: Step) -> list[Array | None]:
    indices = step.operands_from(2)
    to_value = None
    if step.wants(1):
        # Of the values written to one place only one stays. Writing their numbers in the same way shows which.
        common = broadcast(*[index.shape for index in indices])
        numbers = reshaped(iota(math.prod(common), g._device), common)
        written = apply_many(primitives.SCATTER_SET, (_zeros(g.shape[: len(indices)], numbers), numbers, *indices))
        stayed = apply_many(primitives.GATHER, (written, *indices)) == numbers
        stayed = reshaped(stayed, common + (1,) * (g.ndim - len(indices)))
        to_value = only_where(stayed, apply_many(primitives.GATHER, (g, *indices)))
    if step.wants(0):
        scatter_into(primitives.SCATTER_SET, g, _zeros(step.shapes[1], g), indices)
    return [g, to_value]


@rule(primitives.SCATTER_MAX, primitives.SCATTER_MIN, operands=True, result=True)
def _scatter_extreme(g: Array, step: Step) -> list[Array]:
    # Values that tie for a place share its cotangent, as in `max`.
    (x, value, *indices), out = step.operands_from(0), step.result()
    reached = apply_many(primitives.GATHER, (out, *indices))
    stayed, won = (x == out) | isnan(out), (value == reached) | isnan(reached)
    winners = apply_many(primitives.SCATTER_ADD, (cast(stayed, g._dtype), cast(won, g._dtype), *indices))
    share = g / where(isnan(out), out, winners)
    return [only_where(stayed, share), only_where(won, apply_many(primitives.GATHER, (share, *indices)))]


@rule(primitives.DYNAMIC_SLICE, rearranges=True)
def _dynamic_slice(g: Array, step: Step, sizes: Shape) -> list[Array | Scattered]:
    # As a scatter it touches only the window, however large the array. Trailing axes that are whole need no index.
    count = max((axis + 1 for axis, whole in enumerate(step.shapes[0]) if sizes[axis] != whole), default=0)
    starts = step.operands_from(1)[:count]
    indices = [start + iota(sizes[axis], g._device, axis, count) for axis, start in enumerate(starts)]
    return [Scattered(g, indices) if indices else g]


@rule(primitives.DYNAMIC_UPDATE_SLICE, rearranges=True)
def _dynamic_update_slice(g: Array, step: Step) -> list[Array | None]:
    sizes, starts = step.shapes[1], step.operands_from(2)
    return [
        apply_many(primitives.DYNAMIC_UPDATE_SLICE, (g, _zeros(sizes, g), *starts)) if step.wants(0) else None,
        apply_many(primitives.DYNAMIC_SLICE, (g, *starts), sizes) if step.wants(1) else None,
    ]


def _sort(x: Array, axis: int, descending: bool, stable: bool) -> Array:
    return take_along_axis(x, argsort(x, axis=axis, descending=descending, stable=stable), axis=axis)


def _at_ranks(x: Array, axis: int, ranks: tuple[int, ...]) -> Array:
    return take_along_axis(x, take(argsort(x, axis=axis), asarray(ranks, device=x._device), axis=axis), axis=axis)


RULES[primitives.SORT] = Substitute(_sort)
RULES[primitives.AT_RANKS] = Substitute(_at_ranks)
