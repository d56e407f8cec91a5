"""Vectorised math routines, written as target-independent LLVM IR text. docs/vector-math.md gives the methods."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import MappingProxyType

from ...._core.dtypes import BY_NAME
from ..assembly import ROUTINE, Assembler, Register
from . import error_function, exact, exponential, logaddexp, logarithm, power, trigonometric
from .ir import Float, define

__all__ = ["NAMES", "Routine", "routine"]

_LANE_COUNTS = (1, 2, 4, 8, 16, 32)
_BODIES: dict[str, Callable[..., Float]] = {
    body.__name__: body
    for body in (
        exponential.exp,
        exponential.expm1,
        exponential.sinh,
        exponential.cosh,
        exponential.tanh,
        logarithm.log,
        logarithm.log1p,
        logarithm.log2,
        logarithm.log10,
        logarithm.asinh,
        logarithm.acosh,
        logarithm.atanh,
        trigonometric.sin,
        trigonometric.cos,
        trigonometric.tan,
        trigonometric.asin,
        trigonometric.acos,
        trigonometric.atan,
        trigonometric.atan2,
        power.pow,
        power.hypot,
        logaddexp.logaddexp,
        error_function.erf,
        error_function.erfc,
        exact.nextafter,
        exact.remainder,
        exact.floor_divide,
    )
}
NAMES: frozenset[str] = frozenset(_BODIES)


@dataclass(frozen=True)
class Routine:
    """A function's symbol, and the IR text of every global it needs, keyed by symbol.

    Equal keys have equal text in all routines, so a module is the joined values of the merged mappings. It must also
    define `attributes #0`, for the routines, and `attributes #1`, for their rarely called helpers.
    """

    symbol: str
    definitions: Mapping[str, str]


@lru_cache(maxsize=512)
def routine(name: str, bits: int, lanes: int, fma: bool) -> Routine:
    """Generate one routine.

    Parameters
    ----------
    name
        One of `NAMES`.
    bits
        32 or 64, the width of a float.
    lanes
        1 for scalars, or a vector length: 2, 4, 8, 16 or 32. It has no effect on any lane's result.
    fma
        Whether the target has a fused multiply-add instruction.
    """
    if name not in NAMES:
        raise ValueError(f"routine: there is no routine {name!r}. Use one of {', '.join(sorted(NAMES))}.")
    if bits not in (32, 64) or lanes not in _LANE_COUNTS:
        raise ValueError(f"routine: got {lanes} lanes of {bits} bits. Use lanes in {_LANE_COUNTS} of 32 or 64 bits.")
    body, asm = _BODIES[name], Assembler(fma)
    symbol = define(
        asm, body, [Register("poison", BY_NAME[f"float{bits}"], lanes)] * body.__code__.co_argcount, ROUTINE
    )
    return Routine(symbol, MappingProxyType(asm.definitions))
