"""The loop-level IR: loop variables, affine indices, and scalar expressions over them.

Variables and expressions are interned, so equal ones are one object and common subexpressions merge by themselves.
A reduction binds its variable, which may shadow an outer loop's. That is what lets the `exp` inside a softmax's sum
be the very expression that is divided afterwards.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from ..._core.dtypes import DType, int64
from ..._core.ops import Op

T = TypeVar("T")
_NO_VARS: frozenset[Var] = frozenset()
_ORDER = attrgetter("order")


class _Interned(threading.local):
    table: dict[Any, Any]


_interned = _Interned()


@contextmanager
def interning() -> Iterator[None]:
    """The span of one compilation, within which variables and expressions may be made."""
    _interned.table = {}
    try:
        yield
    finally:
        del _interned.table


class Var:
    """A loop variable that runs from 0 up to `extent`."""

    __slots__ = ("extent", "order", "free", "bounds")

    def __init__(self, extent: int, order: int) -> None:
        self.extent, self.order, self.bounds = extent, order, (0, extent - 1)
        self.free = frozenset((self,))

    def __repr__(self) -> str:
        return f"v{self.order}<{self.extent}"


def variable(extent: int, taken: Iterable[Var] | None) -> Var:
    """The first variable of this extent that is not `taken`; with None, a brand-new one."""
    table = _interned.table
    serial = -len(table) - 1 if taken is None else 0
    while (found := table.get((extent, serial))) is not None and found in (taken or ()):
        serial += 1
    if found is None:
        found = table[extent, serial] = Var(extent, len(table))
    return found


class Affine(NamedTuple):
    """``sum(coefficient * atom) + offset``. An atom is a variable, or an int64 expression with known bounds."""

    terms: tuple[tuple[Any, int], ...] = ()
    offset: int = 0

    @property
    def free(self) -> frozenset[Var]:
        return _NO_VARS.union(*[atom.free for atom, _ in self.terms])

    @property
    def bounds(self) -> tuple[int, int]:
        low = high = self.offset
        for atom, coefficient in self.terms:
            low += coefficient * atom.bounds[coefficient < 0]
            high += coefficient * atom.bounds[coefficient > 0]
        return low, high

    @property
    def as_var(self) -> Var | None:
        if len(self.terms) == 1 and not self.offset and self.terms[0][1] == 1 and type(self.terms[0][0]) is Var:
            return self.terms[0][0]
        return None

    def stride(self, var: Var) -> int | None:
        """How far one step of `var` moves this index, or None if that is not constant."""
        found = 0
        for atom, coefficient in self.terms:
            if atom is var:
                found = coefficient
            elif var in atom.free:
                return None
        return found

    def scaled(self, factor: int, shift: int = 0) -> Affine:
        if factor == 1:
            return Affine(self.terms, self.offset + shift) if shift else self
        return combine([(self, factor)], shift)


ZERO = Affine()
Index = tuple[Affine, ...]


def affine(atom: Var | Expr) -> Affine:
    low, high = atom.bounds
    return Affine((), low) if low == high else Affine(((atom, 1),))


def combine(parts: Iterable[tuple[Affine, int]], offset: int = 0) -> Affine:
    """The sum of scaled indices."""
    terms: dict[Any, int] = {}
    for part, factor in parts:
        offset += part.offset * factor
        for atom, coefficient in part.terms:
            terms[atom] = terms.get(atom, 0) + coefficient * factor
    return Affine(tuple([(atom, terms[atom]) for atom in sorted(terms, key=_ORDER) if terms[atom]]), offset)


def free_in(index: Index) -> frozenset[Var]:
    return _NO_VARS.union(*[atom.free for entry in index for atom, _ in entry.terms])


class Form(Enum):
    """The expressions that are not an elementwise op."""

    CONST = "`param` is a NumPy scalar"
    INDEX = "the value of `index[0]`"
    LOAD = "the element of `param` at `index`: of a graph node at first, of a buffer once addresses are flat"
    REDUCE = "`param` is a `Reduction`, and `args[0]` its term"
    PAIR = "a complex number with the parts `args`, while a nest is being split"
    # These are atoms of indices.
    DIV = "the quotient by `param`"
    MOD = "the remainder by `param`"
    CLAMP = "the nearest position in an axis of size `param`"
    WRAP = "a position in an axis of size `param`, counted from the end if negative"

    __hash__ = object.__hash__  # Enum's own is slow, and every expression is hashed


class Reduction(NamedTuple):
    combiner: Op
    var: Var


class Expr:
    """A scalar: an elementwise op on `args`, or one of the other forms."""

    __slots__ = ("op", "args", "dtype", "param", "index", "operands", "free", "order", "bounds")
    op: Op | Form
    args: tuple[Expr, ...]
    dtype: DType
    param: Any
    index: Index
    operands: tuple[Expr, ...]  # `args`, and the expressions within `index`
    free: frozenset[Var]
    order: int
    bounds: tuple[int, int]

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.dtype._name} #{self.order}>"


def expression(op: Op | Form, args: tuple[Expr, ...], dtype: DType, param: Any = None, index: Index = ()) -> Expr:
    table = _interned.table
    key = (op, args, dtype, param.tobytes() if op is Form.CONST else param, index)
    made: Expr | None = table.get(key)
    if made is None:
        made = table[key] = Expr()
        made.op, made.args, made.dtype, made.param, made.index, made.order = op, args, dtype, param, index, len(table)
        made.operands = args + tuple([atom for entry in index for atom, _ in entry.terms if type(atom) is Expr])
        free = free_in(index) if index else _NO_VARS
        for arg in args:
            if not arg.free <= free:
                free = free | arg.free if free else arg.free
        made.free = free - param.var.free if op is Form.REDUCE else free
    return made


def constant(number: Any, dtype: DType) -> Expr:
    return expression(Form.CONST, (), dtype, dtype._numpy.type(number))


def index_value(value: Affine, dtype: DType = int64) -> Expr:
    return expression(Form.INDEX, (), dtype, None, (value,)) if value.terms else constant(value.offset, dtype)


def bounded(op: Form, operand: Expr, param: Any, low: int, high: int) -> Affine:
    """An atom whose value is known to lie from `low` to `high`."""
    atom = expression(op, (operand,), int64, param)
    atom.bounds = low, high
    return affine(atom)


def walk(roots: Iterable[T], children: Callable[[T], Sequence[T]] = attrgetter("operands")) -> list[T]:
    """`roots` and all beneath them, each once and after its children."""
    done: list[T] = []
    entered: set[T] = set()
    above: list[tuple[T, Iterator[T]]] = []
    pending = iter(roots)
    while True:
        for child in pending:
            if child not in entered:
                entered.add(child)
                if below := children(child):
                    above.append((child, pending))
                    pending = iter(below)
                    break
                done.append(child)
        else:
            if not above:
                return done
            parent, pending = above.pop()
            done.append(parent)


def dependents(roots: Iterable[Expr], variables: frozenset[Var]) -> list[Expr]:
    """The expressions beneath `roots` in which one of `variables` is free, children first."""

    def children(expr: Expr) -> list[Expr]:
        return [child for child in expr.operands if not variables.isdisjoint(child.free)]

    return walk([root for root in roots if not variables.isdisjoint(root.free)], children)


def invariants(roots: Sequence[Expr], loops: frozenset[Var]) -> list[Expr]:
    """The largest expressions beneath `roots` that can be computed before `loops` are entered."""
    found: dict[Expr, None] = {}
    pending = [(root, loops) for root in reversed(roots)]
    seen = set()
    while pending:
        item = expr, bound = pending.pop()
        if item in seen:
            continue
        seen.add(item)
        if bound.isdisjoint(expr.free):
            found[expr] = None
        else:
            bound = bound | expr.param.var.free if expr.op is Form.REDUCE else bound
            pending.extend([(child, bound) for child in reversed(expr.operands)])
    return list(found)


class Rewriter:
    """Rebuilds expressions, children first, with some of them or a variable replaced."""

    def __init__(self, atoms: dict[Any, Affine]) -> None:
        self.atoms = dict(atoms)
        self.exprs: dict[Expr, Expr] = {}

    def affine(self, entry: Affine) -> Affine:
        if not any(atom in self.atoms for atom, _ in entry.terms):
            return entry
        return combine([(self.atoms.get(atom, affine(atom)), factor) for atom, factor in entry.terms], entry.offset)

    def rebuilt(self, expr: Expr) -> Expr:
        if expr.op is Form.INDEX:
            return index_value(self.affine(expr.index[0]), expr.dtype)
        args = tuple([self.exprs.get(arg, arg) for arg in expr.args])
        return expression(expr.op, args, expr.dtype, expr.param, tuple(map(self.affine, expr.index)))

    def replace(self, old: Expr, new: Expr) -> None:
        if new is not old:
            self.exprs[old] = new
            if hasattr(old, "bounds"):
                if not hasattr(new, "bounds"):
                    new.bounds = old.bounds
                self.atoms[old] = affine(new)

    def __call__(self, expr: Expr) -> Expr:
        return self.exprs.get(expr, expr)


def substitution(roots: Iterable[Expr], values: dict[Var, Affine]) -> Rewriter:
    """Replace variables beneath `roots`. No reduction there may bind a variable of the new values, or only some old."""
    rewriter = Rewriter(values)
    for expr in dependents(roots, frozenset(values)):
        rewriter.replace(expr, rewriter.rebuilt(expr))
    return rewriter
