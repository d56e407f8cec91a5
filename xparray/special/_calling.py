"""What the special functions share: their arguments, their ``out``, and when they are compiled."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import xparray as xp

R = TypeVar("R")

# From this many elements on, fusion saves more than a few calls spend on compiling.
LARGE = 1 << 16


def is_complex(x: xp.Array) -> bool:
    return x.dtype in (xp.complex64, xp.complex128)


def floating(function: str, *operands: Any, real: bool = True) -> tuple[xp.Array, ...]:
    """The operands as arrays of one floating-point dtype and one device. Python scalars take those of the arrays."""
    devices = {operand.device for operand in operands if isinstance(operand, xp.Array)}
    if len(devices) > 1:
        raise ValueError(
            f"{function}: the arrays are on different devices, {' and '.join(sorted(map(str, devices)))}.\n"
            "Move one first: y.to_device(x.device)."
        )
    device = devices.pop() if devices else None
    default = xp.__array_namespace_info__().default_dtypes(device=device)["real floating"]
    parts = [_float_operand(operand, default, device) for operand in operands]
    dtype = xp.result_type(*parts, *([] if any(isinstance(part, xp.Array) for part in parts) else [default]))
    arrays = tuple(xp.asarray(part, dtype=dtype, device=device) for part in parts)
    if real and is_complex(arrays[0]):
        raise TypeError(f"{function}: expected real numbers, got {dtype!r}.\nTake xp.real(x) or xp.abs(x) first.")
    if len(arrays) > 1:
        try:
            xp.broadcast_shapes(*[array.shape for array in arrays])
        except ValueError as error:
            raise ValueError(f"{function}: {str(error).partition(': ')[2]}") from None
    return arrays


def _float_operand(operand: Any, default: xp.DType, device: xp.Device | None) -> xp.Array | float | complex:
    if isinstance(operand, int | float):
        return float(operand)
    if isinstance(operand, complex):
        return complex(operand)
    array = xp.asarray(operand, device=device)
    return array if array.dtype in (xp.float64, xp.float32) or is_complex(array) else xp.astype(array, default)


def fused_when_large(formula: Callable[..., R]) -> Callable[..., R]:
    """`formula`, compiled if one of its positional arguments, all arrays, is large."""
    compiled = xp.jit(formula)

    @functools.wraps(formula)
    def run(*arrays: xp.Array, **options: Any) -> R:
        return (compiled if max(array.size for array in arrays) >= LARGE else formula)(*arrays, **options)

    return run


def stored(function: str, result: xp.Array, out: xp.Array | None) -> xp.Array:
    if out is None:
        return result
    if not isinstance(out, xp.Array):
        raise TypeError(f"{function}: out must be an xparray array or None, got {type(out).__name__}.")
    if (out.shape, out.dtype, out.device) != (result.shape, result.dtype, result.device):
        raise ValueError(
            f"{function}: out must have shape {result.shape}, dtype {result.dtype!r} and device '{result.device}', "
            f"got {out.shape}, {out.dtype!r} and '{out.device}'."
        )
    out[...] = result
    return out
