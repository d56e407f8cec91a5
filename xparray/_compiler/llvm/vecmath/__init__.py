"""Vectorised math routines, as formulas that write LLVM IR for any machine. docs/vector-math.md gives the methods."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

from ...._core.dtypes import DType
from ..assembly import ROUTINE, Assembler, Register
from .ir import Float, define

Formula = Callable[..., Float]


class Routine(NamedTuple):
    """A function's symbol, and the text of every global that it needs, by symbol.

    Equal keys have equal text in all routines, so a module is the joined values of the merged mappings.
    """

    symbol: str
    definitions: Mapping[str, str]


@lru_cache(maxsize=512)
def routine(formula: Formula, dtype: DType, lanes: int, has_fma: bool) -> Routine:
    """`formula` as a function of vectors, or of scalars if `lanes` is 1. `lanes` has no effect on any lane's result."""
    asm = Assembler(has_fma)
    symbol = define(asm, formula, [Register("poison", dtype, lanes)] * formula.__code__.co_argcount, ROUTINE)
    return Routine(symbol, MappingProxyType(asm.definitions))
