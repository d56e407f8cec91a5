"""Loop nests, the buffers that they address, and how often their expressions run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, NamedTuple

from ..._core.devices import Device
from ..._core.dtypes import REAL_OF, DType
from ..._core.ops import Op
from ..._core.shapes import Shape
from .expressions import Affine, Expr, Form, Index, Rewriter, Var, substitution, walk

# Loops up to this long are unrolled.
SHORT = 4


class Owner(Enum):
    """Whose memory a buffer is."""

    CALLER = "an input"
    PROGRAM = "a constant, which every run shares"
    RUN = "a temporary or a result, which each run makes anew"
    LOOP = "a row of another buffer, which a loop moves along it"


@dataclass(eq=False)
class Buffer:
    """Memory that kernels address. It is a native array of its own, or starts `offset` bytes into `arena`."""

    shape: Shape
    dtype: DType
    device: Device
    strides: tuple[int, ...]  # in scalars
    owner: Owner = Owner.RUN
    arena: Buffer | None = None
    offset: int = 0

    @classmethod
    def contiguous(cls, shape: Shape, dtype: DType, device: Device) -> Buffer:
        parts = 2 if dtype._kind == "c" else 1
        return cls(shape, dtype, device, tuple(parts * math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def scalar(self) -> DType:
        """What kernels load and store, and addresses count. A complex element is two of them."""
        return REAL_OF[self.dtype]

    @property
    def scalars(self) -> int:
        return 8 * self.nbytes // self.scalar._bits

    @property
    def holder(self) -> Buffer:
        """The buffer whose native array holds this one."""
        return self.arena or self

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype._bits // 8


class Store(NamedTuple):
    target: Any  # a graph node at first, a buffer once addresses are flat
    index: Index  # type: ignore[assignment]
    value: Expr

    @property
    def needs(self) -> list[Expr]:
        """Its value, and what is computed for its index."""
        return [self.value, *[atom for entry in self.index for atom, _ in entry.terms if type(atom) is Expr]]


@dataclass
class Nest:
    """Loops over `variables`, outermost first, around some stores. Every load of an iteration precedes its stores."""

    variables: tuple[Var, ...]
    stores: list[Store]
    in_place: bool = False  # a store overwrites what a load reads, so no element may be computed twice
    ordered: Var | None = None  # a loop whose iterations each read what the one before stored
    scatter: Op | None = None  # its stores may meet, and so set or add one after another along `ordered`
    lanes: dict[Var, int] | None = None  # the vector loops, once they are chosen
    is_product: bool = False  # its one store is a matrix product, which a target may sum in any fixed order, with FMA

    @property
    def values(self) -> list[Expr]:
        return [expr for store in self.stores for expr in store.needs]

    @property
    def reads(self) -> set[Any]:
        return {expr.param for expr in walk(self.values) if expr.op is Form.LOAD}

    @property
    def writes(self) -> set[Any]:
        return {store.target for store in self.stores}

    def rewritten(self, rewriter: Rewriter) -> list[Store]:
        return [Store(target, tuple(map(rewriter.affine, at)), rewriter(value)) for target, at, value in self.stores]

    def stores_at(self, *points: dict[Var, Affine]) -> list[Store]:
        """The distinct stores of one copy of the body for each way to replace variables."""
        copies = [self.rewritten(substitution(self.values, point)) for point in points]
        return list(dict.fromkeys(store for copy in copies for store in copy))

    def mapped(self, change: Callable[[Expr], Expr]) -> Nest:
        """Apply `change` to every expression, children first."""
        rewriter = Rewriter({})
        for expr in walk(self.values):
            touched = any(child in rewriter.exprs for child in expr.operands)
            rewriter.replace(expr, change(rewriter.rebuilt(expr) if touched else expr))
        return replace(self, stores=self.rewritten(rewriter))


@dataclass(kw_only=True)
class Factorisation(Nest):
    """Has no stores: the target has a routine that applies `op` to a stack of matrices, in place."""

    op: Op
    matrices: Buffer

    @property
    def reads(self) -> set[Any]:
        return {self.matrices}

    writes = reads


def iterations(loops: Iterable[Var]) -> int:
    return math.prod([var.extent for var in loops])


def enclosing_loops(nest: Nest) -> dict[Expr, tuple[Var, ...]]:
    """The loops around each expression once it is fully hoisted; the longest, if it has several places."""
    found: dict[Expr, tuple[Var, ...]] = {}
    pending = [(value, nest.variables) for value in nest.values]
    seen = set()
    while pending:
        expr, loops = pending.pop()
        while loops and loops[-1] not in expr.free:
            loops = loops[:-1]
        if (expr, loops) not in seen:
            seen.add((expr, loops))
            found[expr] = max(found[expr], loops, key=iterations) if expr in found else loops
            inner = (*loops, expr.param.var) if expr.op is Form.REDUCE else loops
            pending.extend([(child, inner) for child in expr.operands])
    return found


def evaluations(nest: Nest) -> dict[Expr, int]:
    """How many times each expression is computed."""
    return {expr: iterations(loops) for expr, loops in enclosing_loops(nest).items()}


def resolved_params(params: Sequence[int | tuple[Buffer, int]], holders: dict[Buffer, int]) -> list[int]:
    """A kernel's parameters as plain ints. `holders` gains the position of each operand that is new."""
    words = [0 if isinstance(param, tuple) else param for param in params]
    for position, param in enumerate(params):
        if isinstance(param, tuple):
            buffer, offset = param
            words[position : position + 2] = holders.setdefault(buffer.holder, len(holders)), buffer.offset + offset
    return words
