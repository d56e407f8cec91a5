"""Deals a nest's work out to threads.

A nest's rows are the points at which its costliest reduction is needed. A team of threads in one block takes each row,
and shares out the terms of its reductions and then its elements. Without a reduction, every element is a row, and a
team is one thread. The layout depends on shapes and strides alone, so the order of a sum is the same on every GPU.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..loops.expressions import Affine, Expr, Form, Var, dependents, invariants, walk
from ..loops.nests import Buffer, Nest, Store, iterations
from .folds import Fold, rounds, work_of

THREADS_PER_BLOCK = 256
ENOUGH_THREADS = 1 << 18  # about what the largest GPUs run at once
MAX_BLOCKS = 2**31 - 1
SECTOR = 32  # memory is read in aligned runs of so many bytes
# The fewest neighbouring threads that read neighbouring elements: members of one team, or else of different teams.
_ALONG, _ACROSS = 8, 16
# A thread should take about this many terms, over which the cost of combining its total with others' is spread.
_TERMS = 8
_MIN_PARTS = 4


@dataclass(kw_only=True)
class Section(Nest):
    """A nest with its layout. `variables` are those of the rows, and then `within`."""

    within: tuple[Var, ...] = ()  # the loops over the elements of one row
    team: int = 1
    is_interleaved: bool = False  # neighbouring threads have neighbouring rows, rather than terms of one row
    part: Var | None = None  # a variable of the rows, which tells apart the teams that share one
    is_partial: bool = False  # it stores reductions, each over only its team's part of the terms
    scratch: list[Buffer] = field(default_factory=list)  # the buffers that exist only for it to fill
    peers: object = field(default_factory=object)  # sections with the same one touch no element that another writes

    @property
    def rows(self) -> tuple[Var, ...]:
        return self.variables[: len(self.variables) - len(self.within)]

    @property
    def blocks(self) -> int:
        return -(-iterations(self.rows) * self.team // THREADS_PER_BLOCK)

    @property
    def row_stores(self) -> list[Store]:
        """The stores that are made once for each row."""
        if self.scatter and self.within:
            return []
        return [each for each in self.stores if (each.index[0].free | each.value.free).isdisjoint(self.within)]

    @property
    def row_values(self) -> list[Expr]:
        """What is computed once for each row."""
        return invariants(self.values, frozenset(self.within))


class _Loop(NamedTuple):
    """A loop that a team shares."""

    variables: tuple[Var, ...]
    accesses: list[tuple[Buffer, Affine]]
    work: int  # in terms, counting those of the reductions within it


def accesses_of(exprs: Iterable[Expr], stores: Iterable[Store] = ()) -> list[tuple[Buffer, Affine]]:
    loads = [(expr.param, expr.index[0]) for expr in exprs if expr.op is Form.LOAD]
    return loads + [(store.target, store.index[0]) for store in stores]


def traffic(var: Var, accesses: Iterable[tuple[Buffer, Affine]]) -> int:
    """The bytes that these accesses move for each thread, if neighbouring threads differ in `var`."""
    steps = [(buffer.scalar._bits // 8, address.stride(var)) for buffer, address in accesses]
    return sum(SECTOR if stride is None else min(SECTOR, size * abs(stride)) for size, stride in steps)


def in_memory_order(variables: Sequence[Var], exprs: Sequence[Expr], stores: Sequence[Store] = ()) -> tuple[Var, ...]:
    """`variables`, ending with the one in which neighbouring threads should differ."""
    accesses = accesses_of(dependents(exprs, frozenset(variables)), stores)
    return tuple(sorted(variables, key=lambda var: -traffic(var, accesses)))


def _loop(variables: Sequence[Var], exprs: Sequence[Expr], stores: Sequence[Store] = ()) -> _Loop:
    inner = [expr.param.var for expr in dependents(exprs, frozenset(variables)) if expr.op is Form.REDUCE]
    accesses = accesses_of(dependents(exprs, frozenset((*variables, *inner))), stores)
    work = iterations(variables) * max(1, sum(var.extent for var in inner))
    return _Loop(in_memory_order(variables, exprs, stores), accesses, work)


def work_in(fold: Fold) -> int:
    """Its terms, counting those of the reductions within them."""
    return _loop(fold.variables, [fold.term]).work


def shared_folds(values: Sequence[Expr]) -> list[Fold]:
    return [fold for folds in rounds(values) for fold in folds if not fold.is_ordered]


def in_rows(nest: Nest) -> Section:
    """`nest` with its rows chosen, and a thread for each."""
    folds = [fold.expr for fold in shared_folds(nest.values)]
    costliest = max(folds, key=lambda expr: iterations(expr.free) * work_of(expr), default=None)
    within = tuple(var for var in nest.variables if costliest and var not in costliest.free)
    rows = tuple(var for var in nest.variables if var not in within)
    return Section((*rows, *within), nest.stores, nest.in_place, scatter=nest.scatter, within=within)


def _team(rows: int, length: int, is_interleaved: bool) -> int:
    if is_interleaved:
        team, most = 1, min(THREADS_PER_BLOCK // min(_ACROSS, rows), length // 2)
    else:
        team, most = 1, min(THREADS_PER_BLOCK, 2 * length - 1, MAX_BLOCKS * THREADS_PER_BLOCK // rows)
    while 2 * team <= most and (
        rows * team < ENOUGH_THREADS or (not is_interleaved and (team < _ALONG or length > _TERMS * team))
    ):
        team *= 2
    return team


def form_teams(section: Section) -> int:
    """Order the loops of `section` and size its teams. Gives how many teams each row could keep busy."""
    loops = [_loop(fold.variables, [fold.term]) for fold in shared_folds(section.row_values)]
    if not loops:
        return 1
    rows = section.rows
    if section.within:
        loops.append(_loop(section.within, section.values, section.stores))
        section.within = loops[-1].variables
    once = accesses_of([expr for expr in walk(section.values) if expr.free <= set(rows)], section.row_stores)

    def across(var: Var) -> int:
        return sum(loop.work * traffic(var, loop.accesses) for loop in loops)

    rows = tuple(sorted(rows, key=lambda var: -across(var) - traffic(var, once)))
    along = sum(loop.work * traffic(loop.variables[-1], loop.accesses) for loop in loops)
    length, work = max(iterations(loop.variables) for loop in loops), max(loop.work for loop in loops)
    section.variables, section.is_interleaved = (*rows, *section.within), bool(rows) and across(rows[-1]) <= along
    section.team = team = _team(iterations(rows), length, section.is_interleaved)
    # Each team reads the totals of all the parts, which the root keeps below its own work.
    parts = min(ENOUGH_THREADS // (iterations(rows) * team), length // team, work // (_TERMS * team), math.isqrt(work))
    return parts if parts >= _MIN_PARTS else 1
