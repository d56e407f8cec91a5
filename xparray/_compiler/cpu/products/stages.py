"""What can run on a block: a multiplication, a copy that packs, or any nest. The axes that blocks cut are variables."""

from typing import Any, NamedTuple

from ...._core import primitives as p
from ...loops.expressions import Affine, Expr, Form, Rewriter, Var, affine, combine, variable
from ...loops.nests import Buffer, Nest
from ...loops.restructure import coalesced
from .routines import Tile


class View(NamedTuple):
    """Elements of a buffer, at an address that is affine in the axes."""

    buffer: Buffer
    address: Affine

    def stride(self, axis: Var) -> int:
        return self.address.stride(axis) or 0

    def renamed(self, names: dict[Var, Var]) -> "View":
        terms = [(affine(names[var]), stride) for var, stride in self.address.terms]
        return View(self.buffer, combine(terms, self.address.offset))


class Method(NamedTuple):
    """How a multiplication uses the registers."""

    tile: Tile
    by_dots: bool = False
    streams: bool = False  # `b` comes straight from memory, and few rows use it
    chunk: int = 1  # how many terms a tile of outer products sums before it moves on
    fetches: int = 0  # how many lines of `b` each turn of the inner loop asks memory for, ahead of their use


class Multiply(NamedTuple):
    """``c[stack, rows, columns]`` is the sum over `terms` of `a` times `b`. The columns of `c` are contiguous."""

    a: View
    b: View
    c: View
    stack: tuple[Var, ...]  # routines loop over the last of these, and blocks hold one position of the others
    rows: Var
    columns: Var
    terms: Var
    method: Method | None = None

    @property
    def axes(self) -> tuple[Var, ...]:
        return (*self.stack, self.rows, self.columns, self.terms)

    def renamed(self, names: dict[Var, Var]) -> "Multiply":
        a, b, c = (view.renamed(names) for view in (self.a, self.b, self.c))
        *stack, rows, columns, terms = (names[axis] for axis in self.axes)
        return Multiply(a, b, c, tuple(stack), rows, columns, terms)

    def as_stack(self, count: int) -> "Multiply":
        """With its rows dealt into `count` matrices."""
        outer, rows = variable(count, None), variable(self.rows.extent // count, None)
        position = Rewriter({self.rows: combine([(affine(outer), rows.extent), (affine(rows), 1)])})
        a, c = (View(view.buffer, position.affine(view.address)) for view in (self.a, self.c))
        return self._replace(a=a, c=c, stack=(*self.stack, outer), rows=rows)


class Pack(NamedTuple):
    """Copies `a` to `c`, whose columns are contiguous."""

    a: View
    c: View
    stack: tuple[Var, ...]
    rows: Var
    columns: Var
    is_early: bool  # it comes before the sum over the blocks of terms, and not after

    @property
    def axes(self) -> tuple[Var, ...]:
        return (*self.stack, self.rows, self.columns)


class Loops(NamedTuple):
    """A nest. `positions` says where along each axis an iteration is, in terms of the nest's own variables."""

    nest: Nest
    positions: dict[Var, Affine]
    is_early: bool
    cycles: float

    @property
    def axes(self) -> tuple[Var, ...]:
        return tuple(self.positions)


Stage = Multiply | Pack | Loops


def leading(position: Affine) -> tuple[Any, int]:
    """The term that moves a position furthest."""
    return max(position.terms, key=lambda term: abs(term[1]))


def is_strided(expr: Expr) -> bool:
    return expr.op is Form.LOAD and all(type(atom) is Var for atom, _ in expr.index[0].terms)


def factors(nest: Nest) -> tuple[Expr, ...]:
    """The two factors of a product's term, or nothing if views have made it something else."""
    (store,) = nest.stores
    is_product = store.value.op is Form.REDUCE and store.value.args[0].op is p.MULTIPLY
    return store.value.args[0].args if is_product else ()


def with_joined_rows(nest: Nest) -> Nest:
    """A stack of matrices times one matrix as a single product, if the strides allow it."""
    a, b = factors(nest)
    return coalesced(
        nest, {var: (var in a.free) if (var in a.free) != (var in b.free) else var for var in nest.variables}
    )


def multiplication(nest: Nest) -> Multiply | None:
    """The product that `nest` computes, whose factors are strided loads."""
    ((target, (address,), total),) = nest.stores
    if not nest.variables or address.stride(columns := nest.variables[-1]) != 1:
        return None
    a, b = sorted(factors(nest), key=lambda load: columns in load.free)
    if columns in a.free:
        return None
    candidates = [var for var in nest.variables[-2::-1] if var not in b.free]
    rows = max(candidates, key=lambda var: var.extent) if candidates else variable(1, ())
    stack = tuple(sorted([var for var in nest.variables[:-1] if var is not rows], key=lambda var: var.extent))
    views = View(a.param, a.index[0]), View(b.param, b.index[0]), View(target, address)
    return Multiply(*views, stack, rows, columns, total.param.var)
