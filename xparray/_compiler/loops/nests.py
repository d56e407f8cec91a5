"""What the passes hand to a device, and what they need from it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._core.backend import Native
from ..._core.dtypes import DType
from ..._core.shapes import Shape
from .expressions import Expr, Index, Rewriter, Var


@dataclass(eq=False)
class Buffer:
    """Memory that kernels address. It starts `offset` bytes into the native array in the program variable `holder`."""

    shape: Shape
    dtype: DType
    strides: tuple[int, ...]  # in elements
    holder: str = ""
    offset: int = 0

    @classmethod
    def contiguous(cls, shape: Shape, dtype: DType) -> Buffer:
        return cls(shape, dtype, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype._bits // 8


class Store(NamedTuple):
    target: Any  # a graph node at first, a buffer once addresses are flat
    index: Index  # type: ignore[assignment]
    value: Expr


@dataclass
class Nest:
    """Loops over `variables`, outermost first, around some stores. Every load of an iteration precedes its stores."""

    variables: tuple[Var, ...]
    stores: list[Store]
    in_place: bool = False  # a store overwrites what a load reads, so no element may be computed twice
    ordered: Var | None = None  # a loop whose iterations each read what the one before stored
    lanes: dict[Var, int] | None = None  # the vector loops, once a pass depends on the choice

    @property
    def values(self) -> list[Expr]:
        return [store.value for store in self.stores]

    def rewritten(self, rewriter: Rewriter) -> list[Store]:
        return [Store(target, tuple(map(rewriter.affine, at)), rewriter(value)) for target, at, value in self.stores]


class Launch(NamedTuple):
    """Compiled nests. ``function(operands)`` runs them in order, given the tuple of arrays that `holders` names."""

    function: Callable[[tuple[Native, ...]], object]
    holders: list[str]
    descriptions: list[str]  # one for each nest, for `explain`


class Runner(ABC):
    """Compiles and launches nests on one kind of device."""

    fuses_reductions: bool
    uses_arena: bool  # temporaries share one NumPy allocation, rather than each having its own

    @abstractmethod
    def optimize(self, nest: Nest) -> tuple[list[Nest], list[Buffer]]:
        """Nests that do the work of one whose addresses are flat, and the scratch buffers that they need."""

    @abstractmethod
    def compile(self, batches: Sequence[Sequence[Nest]]) -> list[Launch]:
        """One launch for each run of consecutive nests. Their buffers have holders by now."""

    @abstractmethod
    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Native]:
        """A function that gives a new C-contiguous array on each call."""


def resolved_params(params: Sequence[int | tuple[Buffer, int]], holders: dict[str, int]) -> list[int]:
    """A kernel's parameters as plain ints. `holders` gains the position of each operand that is new."""
    words = [0 if isinstance(param, tuple) else param for param in params]
    for position, param in enumerate(params):
        if isinstance(param, tuple):
            words[position] = holders.setdefault(param[0].holder, len(holders))
            words[position + 1] = param[0].offset + param[1]
    return words
