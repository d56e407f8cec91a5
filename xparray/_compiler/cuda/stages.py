"""Splits a kernel into sections, of which the earlier store what the threads of the last should not compute."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..._core.devices import Device
from ..loops.expressions import (
    Affine,
    Expr,
    Form,
    Reduction,
    Rewriter,
    Var,
    affine,
    combine,
    dependents,
    expression,
    variable,
    walk,
)
from ..loops.nests import SHORT, Buffer, Nest, Store, enclosing_loops, iterations
from ..loops.restructure import coalesced, unrolled
from ..target import Costs
from .folds import Fold, rounds, work_of
from .layout import ENOUGH_THREADS, SECTOR, Section, accesses_of, form_teams, in_rows, shared_folds, traffic, work_in

# A launch takes about as long as this many instructions of all threads, or this many terms of one thread.
_LAUNCH_WORK, _LAUNCH_TERMS = 1 << 24, 32
# So many instructions take no longer than the load that would replace them.
_FREE_WORK = 64
# One thread may reduce this many terms by itself, whatever their layout, or any number if so few are reduced in all.
_FEW_TERMS, _FEW_IN_ALL = 16, 1 << 15
# What is far larger than the kernel's operands is computed up to this many times rather than stored.
_MAX_REPEATS = 32
# An operand that is read this often is first copied to the order in which threads read it.
_OFTEN = 1024


def _replaced(nest: Nest, new: Mapping[Expr, Expr]) -> list[Store]:
    rewriter = Rewriter({})
    for expr in walk(nest.values, lambda expr: () if expr in new else expr.operands):
        if expr in new:
            rewriter.replace(expr, new[expr])
        elif any(child in rewriter.exprs for child in expr.operands):
            rewriter.replace(expr, rewriter.rebuilt(expr))
    return nest.rewritten(rewriter)


def _step(address: Affine, var: Var) -> float:
    stride = address.stride(var)
    return math.inf if stride is None else abs(stride)


def _repeats_terms(nest: Nest) -> bool:
    """Whether the iterations of a short loop have folds whose terms have work in common."""
    short = {var for var in nest.variables if var.extent <= SHORT}
    return any(
        expr.args and short & (fold.expr.free - expr.free)
        for fold in (shared_folds(nest.values) if short and not nest.scatter else ())
        for expr in dependents([fold.term], frozenset(fold.variables))
    )


def _wants_a_team(fold: Fold) -> bool:
    """Whether a fold within a loop, where one thread takes all of its terms, should be a section of its own."""
    results = iterations(fold.expr.free)
    if fold.is_ordered or fold.length < _FEW_TERMS:
        return False
    if results * fold.length < _FEW_IN_ALL:
        return fold.length > 4 * _LAUNCH_TERMS
    loads = [expr for expr in dependents([fold.term], frozenset(fold.variables)) if expr.op is Form.LOAD]
    streamed = accesses_of([load for load in loads if iterations(load.free) >= results * fold.length])
    is_contiguous = any(0 < traffic(var, [each]) < SECTOR for var in fold.variables for each in streamed)
    return results < ENOUGH_THREADS or is_contiguous


def _misplaced(section: Section, costs: Costs) -> Iterator[Expr]:
    """The costly expressions that many threads would repeat, and the folds that too few threads would do."""
    footprint = max(buffer.scalars for buffer in section.reads | section.writes)
    pending: list[tuple[Expr, tuple[tuple[Var, ...], ...]]] = [
        (value, (section.rows, section.within)) for value in section.values
    ]
    seen = set()
    while pending:
        expr, loops = pending.pop()
        while len(loops) > 1 and expr.free.isdisjoint(loops[-1]):
            loops = loops[:-1]
        if (expr, loops) in seen or not expr.operands:
            continue
        seen.add((expr, loops))
        size, count = iterations(expr.free), iterations(var for loop in loops for var in loop)
        fold = Fold.of(expr) if expr.op is Form.REDUCE else None
        limit = _MAX_REPEATS if costs.is_expanded(size, footprint) else SHORT
        if count > limit * size and (work := work_of(expr)) >= _FREE_WORK and count * work >= _LAUNCH_WORK:
            yield expr
        elif fold is None:
            pending += [(child, loops) for child in expr.operands]
        elif len(loops) > 1 and limit == SHORT and _wants_a_team(fold):
            yield expr
        else:
            pending.append((fold.term, (*loops, fold.variables)))


def _strided_loads(nest: Nest) -> Iterator[tuple[Expr, Var]]:
    """The much used operands that neighbouring threads read far apart, each with the variable of those threads."""
    for expr, loops in enclosing_loops(nest).items():
        if expr.op is not Form.REDUCE or not loops or (fold := Fold.of(expr)).length * iterations(loops) < _LAUNCH_WORK:
            continue
        for load in dependents([fold.term], frozenset(fold.variables)):
            if load.op is Form.LOAD and load.free <= {*loops, *fold.variables} and not load.operands:
                size = iterations(load.free)
                is_often_read = size <= load.param.scalars and _OFTEN * size <= fold.length * iterations(loops)
                if is_often_read and abs(load.index[0].stride(loops[-1]) or 0) > SHORT:
                    yield load, loops[-1]


class _Stager:
    def __init__(self, device: Device, costs: Costs) -> None:
        self.device, self.costs = device, costs
        self.sections: list[Section] = []

    def place_for(self, expr: Expr, variables: Sequence[Var]) -> Store:
        """A store of `expr` to new memory, in which the last of `variables` has a stride of 1."""
        buffer = Buffer.contiguous(tuple(var.extent for var in variables), expr.dtype, self.device)
        return Store(buffer, (combine(zip(map(affine, variables), buffer.strides)),), expr)

    def stored(self, exprs: Iterable[Expr], last: Sequence[Var]) -> dict[Expr, Expr]:
        """Add sections that store `exprs`, and give a load of each. Its memory ends with the variables of `last`."""
        alike: dict[frozenset[Var], list[Expr]] = {}
        for expr in dict.fromkeys(exprs):
            alike.setdefault(expr.free, []).append(expr)
        loads: dict[Expr, Expr] = {}
        for free, group in alike.items():
            others = sorted(free.difference(last), key=lambda var: var.order)
            variables = (*others, *[var for var in last if var in free])
            stores = [self.place_for(expr, variables) for expr in group]
            section = self.section(Nest(variables, stores))
            self.sections.append(replace(section, scratch=[store.target for store in stores]))
            loads |= {expr: expression(Form.LOAD, (), expr.dtype, buffer, at) for buffer, at, expr in stores}
        return loads

    def section(self, nest: Nest) -> Section:
        """`nest` laid out, after the sections that this adds for it."""
        # Threads have no order, so the loops can follow the memory that is written, whatever its layout.
        address = max((store.index[0] for store in nest.stores), key=lambda each: len(each.free))
        variables = sorted(nest.variables, key=lambda var: -_step(address, var))
        nest = coalesced(replace(nest, variables=tuple(variables)))
        section = in_rows(unrolled(nest) if _repeats_terms(nest) else nest)
        section.stores = _replaced(section, self.stored(_misplaced(section, self.costs), section.variables))
        for load, var in dict(_strided_loads(section)).items():
            section.stores = _replaced(section, self.stored([load], [var]))
        parts = form_teams(section)
        return section if parts == 1 else self.in_parts(section, parts)

    def in_parts(self, section: Section, count: int) -> Section:
        """Give each row `count` teams. They store their totals of a long fold, and a later section combines those."""
        rows, part = section.rows, variable(count, None)
        which, turns = variable(count, None), _LAUNCH_TERMS * section.team
        layout = (part, *rows) if section.is_interleaved else (*rows, part)

        def is_long(fold: Fold) -> bool:
            return work_in(fold) > turns and not fold.is_ordered and fold.variables != (which,)

        while long := next(filter(None, [[*filter(is_long, folds)] for folds in rounds(section.row_values)]), None):
            stores = [self.place_for(fold.expr, layout) for fold in long]
            stage = Section((part, *rows), stores, scratch=[store.target for store in stores], is_partial=True)
            self.sections.append(replace(stage, team=section.team, is_interleaved=section.is_interleaved, part=part))
            totals = {}
            for buffer, (address,), expr in stores:
                index = (Rewriter({part: affine(which)}).affine(address),)
                term = expression(Form.LOAD, (), expr.dtype, buffer, index)
                totals[expr] = expression(Form.REDUCE, (term,), expr.dtype, Reduction(expr.param.combiner, which))
            section.stores = _replaced(section, totals)
        if section.within:
            return replace(section, variables=(part, *section.variables), part=part)
        form_teams(section)
        return section


def sections_for(nests: Sequence[Nest], costs: Costs) -> list[Section]:
    """The sections that do the work of the nests of one kernel, in an order in which they may run."""
    if not nests:
        return []
    stager, peers = _Stager(nests[0].stores[0].target.device, costs), object()
    folds = Counter(fold.expr for nest in nests for fold in shared_folds(nest.values))
    common = [expr for expr, count in folds.items() if count > 1 and Fold.of(expr).length > _FEW_IN_ALL]
    loads = stager.stored(common, ())
    last = [replace(stager.section(replace(nest, stores=_replaced(nest, loads))), peers=peers) for nest in nests]
    return stager.sections + last
