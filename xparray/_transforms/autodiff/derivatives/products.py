"""The derivative of the matrix product."""

from __future__ import annotations

import math

from ...._api.elementwise import conj
from ...._api.manipulation import moveaxis
from ...._array.array import Array
from ...._array.views import reshaped
from ...._core import primitives
from ..cotangents import Product
from ..rules import Step, rule


def conjugate(x: Array) -> Array:
    """Like `conj`, but a real array is not copied."""
    return conj(x) if x._dtype._kind == "c" else x


def _rows(x: Array) -> Array:
    """A stack of matrices as one tall matrix."""
    return reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))


def _columns(x: Array) -> Array:
    """A stack of matrices as one wide matrix."""
    return reshaped(moveaxis(x, -2, 0), (x.shape[-2], math.prod(x.shape[:-2]) * x.shape[-1]))


def _shaped(product: Product, like: Array) -> Array | Product:
    return product if like.ndim == 2 else reshaped(product.formed(), like.shape)


@rule(primitives.MATMUL, operands=True)
def _matmul(g: Array, step: Step) -> list[Array | Product | None]:
    x, y = conjugate(step.operand(0)), conjugate(step.operand(1))
    left = x if x.ndim > 1 else reshaped(x, (1, *x.shape))
    right = y if y.ndim > 1 else reshaped(y, (*y.shape, 1))
    batch = g.shape[: max(left.ndim, right.ndim) - 2]
    g = reshaped(g, (*batch, left.shape[-2], right.shape[-1]))
    to_x: Array | Product | None = None
    to_y: Array | Product | None = None
    if right.ndim == 2:
        g = _rows(g)
        if step.wants(0):
            to_x = _shaped(Product(g, right.mT), x)
        if step.wants(1):
            to_y = _shaped(Product(_rows(left).mT, g), y)
        return [to_x, to_y]
    if step.wants(0):
        # One long product needs copies of both stacks. Many short ones give a stack, which is then summed.
        is_joined = left.ndim == 2 and (x.ndim == 1 or left.size > right.shape[-1] * sum(left.shape))
        to_x = _shaped(Product(_columns(g), _columns(right).mT), x) if is_joined else g @ right.mT
    if step.wants(1):
        to_y = left.mT @ g
    return [to_x, to_y]
