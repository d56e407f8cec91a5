"""What the special functions share: their arguments, their ``out``, and when they are compiled."""

import math
from collections.abc import Callable
from typing import Any

import xparray as xp
from xparray._portable import checks, loops
from xparray._portable.compiling import compiled_from, flattened, pieces

# From this many elements on, fusion saves more than a few calls spend on compiling.
LARGE = 1 << 16
_LONG_BLOCK = LARGE // 4
fused_when_large = compiled_from(LARGE)


def formula(function: Callable[..., xp.Array], block: int = LARGE) -> Callable[..., xp.Array]:
    """Run an elementwise function of arrays that `floating` gave, in double precision where the device has it.

    The function may compute all its branches for every element, and so overflow in some: nothing warns. It is
    compiled from `block` elements on. The CPU takes that many at a time, so one program serves every size, and what it
    stores on the way stays in the cache.
    """

    def widened(*operands: xp.Array) -> xp.Array:
        dtype = operands[0].dtype
        wide = xp.result_type(dtype, checks.widest_float(operands[0].device))
        with xp.extra.errstate(all="ignore"):
            result = function(*xp.broadcast_arrays(*[xp.astype(each, wide, copy=False) for each in operands]))
            return xp.astype(result, dtype, copy=False)

    kernel = compiled_from(block)(widened)

    def run(*operands: xp.Array) -> xp.Array:
        shape = xp.broadcast_shapes(*[x.shape for x in operands])
        count, device = math.prod(shape), operands[0].device
        if not kernel.compiles(count) or device != xp.Device("cpu"):
            return kernel.sized(count)(*operands)
        flat, out = [flattened(x, shape) for x in operands], xp.empty(count, dtype=operands[0].dtype, device=device)
        for piece in pieces(count, [block]):
            out[piece] = kernel.compiled(*[x[piece] if x.ndim else x for x in flat])
        return xp.reshape(out, shape)

    return xp.extra.as_one_op(run, "a special function")


def long_formula(function: Callable[..., xp.Array]) -> Callable[..., xp.Array]:
    """A `formula` of about a thousand ops, which stores dozens of arrays on the way."""
    return formula(function, _LONG_BLOCK)


def in_blocks(function: Callable[..., xp.Array]) -> Callable[..., xp.Array]:
    """A long elementwise function of arrays of one shape, which stores only a block at a time under a transform too."""

    def run(*operands: xp.Array) -> xp.Array:
        x = operands[0]
        size = _LONG_BLOCK if x.device == xp.Device("cpu") else 64 * _LONG_BLOCK
        if x.size <= size:
            return function(*operands)
        count = -(-x.size // size)
        flat, places = [xp.reshape(each, (-1,)) for each in operands], xp.arange(-(-x.size // count), device=x.device)

        def step(done: loops.Scalar, _: None) -> tuple[None, list[xp.Array]]:
            at = xp.minimum(places + done * places.size, x.size - 1)
            return None, [function(*[xp.take(each, at) for each in flat])]

        return xp.reshape(xp.reshape(loops.scan(step, None, count)[1][0], (-1,))[: x.size], x.shape)

    return run


def floating(function: str, *operands: Any, real: bool = True) -> tuple[xp.Array, ...]:
    """The operands as arrays of one floating-point dtype and one device. Python scalars take those of the arrays."""
    devices = {operand.device for operand in operands if isinstance(operand, xp.Array)}
    if len(devices) > 1:
        raise ValueError(
            f"{function}: the arrays are on different devices, {' and '.join(sorted(map(str, devices)))}.\n"
            "Move one first: y.to_device(x.device)."
        )
    device = devices.pop() if devices else None
    default = checks.default_float(device)
    parts = [_float_operand(function, operand, default, device) for operand in operands]
    dtype = xp.result_type(*parts, *([] if any(isinstance(part, xp.Array) for part in parts) else [default]))
    arrays = tuple(xp.asarray(part, dtype=dtype, device=device) for part in parts)
    if real and checks.is_complex(arrays[0]):
        raise TypeError(f"{function}: expected real numbers, got {dtype!r}.\nTake xp.real(x) or xp.abs(x) first.")
    if len(arrays) > 1:
        try:
            xp.broadcast_shapes(*[array.shape for array in arrays])
        except ValueError as error:
            raise ValueError(f"{function}: {str(error).partition(': ')[2]}") from None
    return arrays


def _float_operand(
    function: str, operand: Any, default: xp.DType, device: xp.Device | None
) -> xp.Array | float | complex:
    if isinstance(operand, int | float):
        return float(operand)
    if isinstance(operand, complex):
        return complex(operand)
    array = checks.array_like(function, "each argument", operand, device)
    return array if checks.is_floating(array.dtype) else xp.astype(array, default)


def stored(function: str, result: xp.Array, out: xp.Array | None) -> xp.Array:
    if out is None:
        return result
    checks.stands_for(function, "out", checks.array(function, "out", out, checks.NUMBERS), result)
    out[...] = result
    return out
