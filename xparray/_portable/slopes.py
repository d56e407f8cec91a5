"""Derivatives at the special points of a formula. A `where` that sets a value there also sets its gradient to zero."""

import math
from collections.abc import Callable, Sequence

import xparray as xp
from xparray import Array, extra


def nan_where(undefined: Array, result: Array, *operands: Array, axis: int | tuple[int, ...] | None = ()) -> Array:
    """`result` with NaN where `undefined`, and NaN derivatives there by the `operands`, which it reduces over `axis`.

    A NaN loss with a finite gradient would pass an optimizer's `skip_nonfinite`.
    """
    if not extra.is_tracing():
        return xp.where(undefined, math.nan, result)
    for operand in operands:
        poisoned = operand * math.nan * operand
        if axis != ():
            poisoned = xp.sum(poisoned, axis=axis, keepdims=True)
        result = xp.where(undefined, poisoned + result, result)
    return result


def with_slopes(value: Callable[..., Array], slopes: Callable[..., Sequence[Array]]) -> Callable[..., Array]:
    """The real elementwise function `value`, whose derivatives by its operands are `slopes` of them."""

    def backward(operands: tuple[Array, ...], g: Array) -> tuple[Array, ...]:
        # An element that the caller discards adds nothing, however steep it is.
        return tuple(g * xp.where((g == 0.0) & ~xp.isfinite(slope), 0.0, slope) for slope in slopes(*operands))

    differentiable = xp.custom_vjp(lambda *operands: value(*operands))
    differentiable.defvjp(lambda *operands: (differentiable(*operands), operands), backward)

    def function(*operands: Array) -> Array:
        if not extra.is_tracing():
            return value(*operands)
        operands = tuple(xp.broadcast_arrays(*operands))
        result = differentiable(*operands)
        return nan_where(xp.isnan(result), result, *operands)

    return function


def squared_size(x: Array) -> Array:
    """``abs(x) ** 2``, whose second derivative is right at 0 too."""
    if xp.isdtype(x.dtype, "complex floating"):
        return xp.square(xp.real(x)) + xp.square(xp.imag(x))
    return xp.square(x)


def root(squares: Array) -> Array:
    """The square root, with gradient 0 rather than NaN at 0."""
    zero = squares == 0
    return xp.where(zero, 0.0, xp.sqrt(xp.where(zero, 1.0, squares)))
