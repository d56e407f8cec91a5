"""Derivatives at the special points of a formula. A `where` that sets a value there also sets its gradient to zero."""

import math
from collections.abc import Callable

import xparray as xp
from xparray import Array, extra


def nan_where(undefined: Array, result: Array, *operands: Array, axis: int | tuple[int, ...] | None = ()) -> Array:
    """`result` with NaN where `undefined`, and NaN derivatives there by the `operands`, which it reduces over `axis`.

    A NaN loss with a finite gradient would pass an optimizer's `skip_nonfinite`.
    """
    if not extra.is_tracing():
        return xp.where(undefined, math.nan, result)
    for operand in operands:
        chosen = only(undefined, operand)
        poisoned = chosen * math.nan * chosen
        if axis != ():
            poisoned = xp.sum(poisoned, axis=axis, keepdims=True)
        result = xp.where(undefined, poisoned + result, result)
    return result


def only(chosen: Array, x: Array, harmless: float = 0.5) -> Array:
    """`x` for a branch that is taken where `chosen`. PyTorch and JAX would make NaN of an infinite slope elsewhere."""
    return xp.where(chosen, x, harmless)


def with_slopes(value: Callable[..., Array], *slopes: Callable[..., Array] | None) -> Callable[..., Array]:
    """The real elementwise function `value`. Each slope takes all the operands, and None stands for zero."""

    def forward(_: tuple[bool, ...], *operands: Array) -> tuple[Array, tuple[Array, ...]]:
        return with_derivatives(*operands), operands

    def backward(varying: tuple[bool, ...], operands: tuple[Array, ...], g: Array) -> list[Array | None]:
        found = [slope(*operands) if slope and varies else None for slope, varies in zip(slopes, varying)]
        # An element that the caller discards adds nothing, however steep it is.
        return [each if each is None else g * xp.where((g == 0.0) & ~xp.isfinite(each), 0.0, each) for each in found]

    differentiable = xp.custom_vjp(lambda _, *operands: value(*operands), nondiff_argnums=(0,))
    differentiable.defvjp(forward, backward)

    def with_derivatives(*operands: Array) -> Array:
        varying = tuple(map(extra.is_differentiated, operands))
        if not any(varying):
            return value(*operands)
        operands = tuple(xp.broadcast_arrays(*operands))
        result = differentiable(varying, *operands)
        return nan_where(xp.isnan(result), result, *operands)

    return extra.as_one_op(with_derivatives, "a special function")


def squared_size(x: Array) -> Array:
    """``abs(x) ** 2``, whose second derivative is right at 0 too."""
    if xp.isdtype(x.dtype, "complex floating"):
        return xp.square(xp.real(x)) + xp.square(xp.imag(x))
    return xp.square(x)


def root(squares: Array) -> Array:
    """The square root, with gradient 0 rather than NaN at 0."""
    zero = squares == 0
    return xp.where(zero, 0.0, xp.sqrt(xp.where(zero, 1.0, squares)))
