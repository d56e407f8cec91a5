"""Derivatives of reductions and scans."""

from __future__ import annotations

import math

from ...._api.data_types import finfo
from ...._api.elementwise import abs
from ...._api.logic import isfinite, isnan
from ...._api.manipulation import concat, flip
from ...._api.searching import where
from ...._api.statistical import cumulative_prod, cumulative_sum, sum
from ...._array.array import Array
from ...._array.dispatch import cast
from ...._array.views import along, broadcasted, moved, reshaped
from ...._core import primitives
from ...._core.shapes import reduced
from ..operations import may_occur
from ..rules import Step, rule
from .products import conjugate

Axes = tuple[int, ...]


def _with_axes(x: Array, step: Step, axes: Axes) -> Array:
    """A reduction's result or its cotangent, with the reduced axes kept."""
    return reshaped(x, reduced(step.shapes[0], axes, True))


@rule(primitives.SUM, rearranges=True)
def _sum(g: Array, step: Step, axes: Axes, keepdims: bool) -> list[Array]:
    return [broadcasted(_with_axes(g, step, axes), step.shapes[0])]


@rule(primitives.MAX, primitives.MIN, operands=True, result=True)
def _extreme(g: Array, step: Step, axes: Axes, keepdims: bool) -> list[Array]:
    hits = cast(step.operand() == _with_axes(step.result(), step, axes), g._dtype)
    return [hits * (_with_axes(g, step, axes) / sum(hits, axis=axes, keepdims=True))]


def _is_normal(x: Array) -> Array:
    size, limits = abs(x), finfo(x._dtype)
    return (size >= limits.smallest_normal) & (size <= limits.max)


def _can_divide(products: Array) -> bool:
    """Whether dividing `products` by one factor is known to give the product of the others."""
    return not may_occur(~_is_normal(products))


def _nonzero(x: Array) -> Array:
    return where(x == 0.0, 1.0, x)


def _product_before(x: Array, axis: int) -> Array:
    return cumulative_prod(along(x, axis, slice(None, -1)), axis=axis, include_initial=True)


def product_of_others(x: Array, axes: Axes) -> Array:
    """For each element, the product over `axes` of all the others, with no division."""
    front = range(len(axes))
    lines = moved(x, axes, front)
    flat = reshaped(lines, (math.prod(lines.shape[: len(axes)]), *lines.shape[len(axes) :]))
    others = _product_before(flat, 0) * flip(_product_before(flip(flat, axis=0), 0), axis=0)
    return moved(reshaped(others, lines.shape), front, axes)


@rule(primitives.PROD, operands=True, result=True)
def _prod(g: Array, step: Step, axes: Axes, keepdims: bool) -> list[Array | None]:
    x, out = step.operand(), _with_axes(step.result(), step, axes)
    if not x.size:
        return [None]
    if _can_divide(out):
        return [_with_axes(g, step, axes) * conjugate(out / x)]
    others = product_of_others(x, axes)
    # Its partial products can leave the range of the dtype where the whole does not.
    overflowed = where(out == 0.0, isnan(others), _is_normal(out) & ~_is_normal(others))
    return [_with_axes(g, step, axes) * conjugate(where(overflowed, out / _nonzero(x), others))]


def _sum_from_here(g: Array, axis: int) -> Array:
    return flip(cumulative_sum(flip(g, axis=axis), axis=axis), axis=axis)


@rule(primitives.CUMULATIVE_SUM)
def _cumulative_sum(g: Array, step: Step, axis: int) -> list[Array]:
    return [_sum_from_here(g, axis)]


@rule(primitives.CUMULATIVE_PROD, operands=True, result=True)
def _cumulative_prod(g: Array, step: Step, axis: int) -> list[Array | None]:
    x, out = conjugate(step.operand()), conjugate(step.result())
    if not x.size:
        return [None]
    later = _sum_from_here(g * out, axis)
    if _can_divide(out):
        return [later / x]
    found = _by_doubling(g, x, out, axis)
    # As for `prod`. The quotient is right everywhere but at the first zero.
    overflowed = ~isfinite(found) & isfinite(later) & ((x != 0.0) | (_product_before(x, axis) == 0.0))
    return [where(overflowed, later / _nonzero(x), found)]


def _by_doubling(g: Array, x: Array, out: Array, axis: int) -> Array:
    # Solve s[i] = g[i] + x[i + 1] * s[i + 1]. With no division, every order is right at zeros.
    size, reach = x.shape[axis], 1
    links = along(x, axis, slice(1, None))  # links[i] is the product of x[i + 1] to x[i + reach]
    while reach < size:
        head = along(g, axis, slice(None, -reach)) + links * along(g, axis, slice(reach, None))
        g = concat([head, along(g, axis, slice(-reach, None))], axis=axis)
        links = along(links, axis, slice(None, -reach)) * along(links, axis, slice(reach, None))
        reach *= 2
    rest = along(g, axis, slice(1, None)) * along(out, axis, slice(None, -1))
    return concat([along(g, axis, slice(None, 1)), rest], axis=axis)
