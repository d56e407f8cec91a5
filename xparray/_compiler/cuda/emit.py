"""Writes what one thread does for a section."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ..._core import primitives as p
from ..._core.dtypes import DType, int32, int64, uint32
from ..llvm.arithmetic import MATH_COST, Arithmetic
from ..llvm.assembly import Register, literal, type_of
from ..llvm.costs import cost_of
from ..llvm.emit import Emitter
from ..loops.expressions import Expr, Var, invariants, walk
from ..loops.nests import Store, iterations
from ..ops import identity_of
from .folds import Fold, rounds
from .layout import THREADS_PER_BLOCK, Section, in_memory_order
from .teams import Team

ARGUMENTS = "ptr %operands, ptr %params, i64 %block, i64 %thread"
# Up to this many iterations, a position times a reciprocal fits in 64 bits.
_MAX_SHORT_GRID = 2**31
# Beyond this many math routines a kernel calls them, as inlining each would make the driver's compiler slow.
_MAX_INLINED_MATH = 24
# A thread that adds more floats than this also sums their rounding errors.
_MAX_PLAIN_SUM = 128


def reciprocal(divisor: int) -> tuple[int, int]:
    """A factor and a shift for which ``n * factor >> shift == n // divisor`` whenever ``0 <= n < 2**31``."""
    shift = 31 + (divisor - 1).bit_length()
    return -(-(1 << shift) // divisor), shift


class _CudaArithmetic(Arithmetic):
    def cast(self, x: Register, dtype: DType) -> Register:
        """As in CUDA C++, a float saturates in at least 32 bits, of which a narrower integer keeps the lowest."""
        if x.dtype._kind != "f" or dtype._kind not in "iu":
            return super().cast(x, dtype)
        asm, wide = self.asm, dtype if dtype._bits >= 32 else int32 if dtype._kind == "i" else uint32
        symbol = f"llvm.fpto{'s' if wide._kind == 'i' else 'u'}i.sat.i{wide._bits}.f{x.dtype._bits}"
        asm.definitions[symbol] = f"declare {type_of(wide)} @{symbol}({x.type})"
        whole = asm.put(f"call {type_of(wide)} @{symbol}({x})", wide, 1)
        if 64 in (x.dtype._bits, wide._bits):  # PTX then takes NaN to the highest bit, and otherwise to 0
            whole = asm.select(self.isnan(x), literal(1 << (wide._bits - 1), wide), whole)
        return super().cast(whole, dtype)


class SectionEmitter(Emitter):
    """Writes a function of `ARGUMENTS`. `%block` counts from the section's first, and `%thread` within the block."""

    def __init__(self, section: Section) -> None:
        super().__init__(has_fma=True)
        self.section, asm = section, self.asm
        self.arithmetic = _CudaArithmetic(asm)
        routines = sum(cost_of(expr) == MATH_COST for expr in walk(section.values))
        self.arithmetic.inlines_math = routines <= _MAX_INLINED_MATH
        self.team = Team(self.arithmetic, Register("%thread", int64, 1), section.team, section.is_interleaved)
        self.is_in_loop = False
        first = asm.binary("mul", Register("%block", int64, 1), THREADS_PER_BLOCK // section.team)
        row, count = asm.binary("add", first, self.team.number), self.length(section.rows)
        is_inside = asm.binary("icmp ult", row, count)
        if section.team == 1:
            with asm.only_if(is_inside):
                self.row(row, is_inside)
        else:
            # The teams beyond the end must meet the others at barriers, so they repeat a row, and store nothing.
            self.row(asm.select(is_inside, row, literal(0, int64)), is_inside)

    def row(self, position: Register, is_inside: Register) -> None:
        asm, section, once = self.asm, self.section, self.section.row_stores
        self.unravel(position, section.rows)
        self.compute(section.row_values)
        with asm.only_if(asm.binary("and", is_inside, asm.binary("icmp eq", self.team.member, 0))):
            self.write(once)
        if each := [store for store in section.stores if store not in once]:
            with asm.only_if(is_inside), self.loop(section.within, section.team, section.part):
                self.compute([expr for store in each for expr in store.needs])
                self.write(each)

    def write(self, stores: Sequence[Store]) -> None:
        if not self.section.scatter:
            self.store(stores)
            return
        for target, (address,), value in stores:
            (place,), add = self.access.places(target, address, 1), "fadd" if value.dtype._kind == "f" else "add"
            self.asm.raw(f'atomicrmw {add} ptr {place}, {self.values[value]} syncscope("device") monotonic')

    # Loops

    def length(self, variables: Sequence[Var]) -> Register:
        return self.access.integer(iterations(variables), (frozenset(variables), "iterations"))

    def unravel(self, position: Register, variables: Sequence[Var]) -> None:
        """Give `variables` their values at a position in their loops, of which the last runs fastest."""
        asm, values = self.asm, []
        for var in reversed(variables[1:]):
            extent = self.length([var])
            is_short = iterations(variables) <= _MAX_SHORT_GRID
            outer = self.quotient(position, var) if is_short else asm.binary("udiv", position, extent)
            values.append(asm.binary("sub", position, asm.binary("mul", outer, extent)))
            position = outer
        for var, value in zip(variables, [position, *reversed(values)]):
            self.bind(var, value)

    def quotient(self, position: Register, var: Var) -> Register:
        """``position // var.extent`` without dividing, for which a GPU has no instruction."""
        factor, shift = reciprocal(var.extent)
        product = self.asm.binary("mul", position, self.access.integer(factor, (var, "reciprocal")))
        return self.asm.binary("lshr", product, self.access.integer(shift, (var, "shift")))

    @contextmanager
    def loop(self, variables: Sequence[Var], threads: int, part: Var | None) -> Iterator[None]:
        """This thread's turns of a loop that its team shares, if `threads` is not 1, with the teams of other parts."""
        asm, access = self.asm, self.access
        start, step = self.team.member if threads > 1 else literal(0, int64), literal(threads, int64)
        if part is not None:
            parts, which = self.length([part]), access.atoms[part]
            if self.section.is_interleaved:
                start = asm.binary("add", asm.binary("mul", start, parts), which)
            else:
                start = asm.binary("add", asm.binary("mul", which, step), start)
            step = asm.binary("mul", parts, step)
        saved, stop = (self.values, access.atoms, self.is_in_loop), self.length(variables)
        self.values = {expr: value for expr, value in self.values.items() if expr.free.isdisjoint(variables)}
        access.atoms, self.is_in_loop = dict(access.atoms), True
        with asm.only_if(asm.binary("icmp slt", start, stop)), asm.loop([start]) as loop:
            self.unravel(loop.carried[0], variables)
            yield
            loop.carried = [asm.binary("add nsw", loop.carried[0], step)]
            loop.again = asm.binary("icmp slt", loop.carried[0], stop)
        self.values, access.atoms, self.is_in_loop = saved

    # Reductions

    def compute(self, roots: Sequence[Expr]) -> None:
        """Compute `roots` here. Folds over the same variables that do not depend on each other share a loop."""
        partial = {store.value for store in self.section.stores if self.section.is_partial and not self.is_in_loop}
        for folds in rounds(roots, self.values):
            batches: dict[tuple[frozenset[Var], bool, bool], list[Fold]] = {}
            for fold in folds:
                is_shared = not self.is_in_loop and not fold.is_ordered
                batches.setdefault((frozenset(fold.variables), is_shared, fold.expr in partial), []).append(fold)
            for (_, is_shared, is_partial), batch in batches.items():
                self.reduce(batch, self.section.team if is_shared else 1, self.section.part if is_partial else None)
        super().compute(roots)

    def reduce(self, batch: Sequence[Fold], threads: int, part: Var | None) -> None:
        terms = [fold.term for fold in batch]
        variables = in_memory_order(batch[0].variables, terms)
        super().compute(invariants(terms, frozenset(variables)))
        is_long = batch[0].length > _MAX_PLAIN_SUM * threads * (part.extent if part else 1)
        totals = [_Total(self.arithmetic, fold.expr, is_long) for fold in batch]
        with self.loop(variables, threads, part):
            self.compute(terms)
            for total, term in zip(totals, terms):
                total.add(self.values[term])
        for fold, total in zip(batch, totals):
            own = total.value()
            self.define(fold.expr, own if threads == 1 else self.team.combined(fold.expr.param.combiner, own))


class _Total:
    """One thread's total of a reduction, in variables that LLVM turns into registers."""

    def __init__(self, arithmetic: Arithmetic, reduction: Expr, is_long: bool) -> None:
        self.arithmetic, self.asm, self.combiner = arithmetic, arithmetic.asm, reduction.param.combiner
        self.start = literal(identity_of(self.combiner, reduction.dtype), reduction.dtype)
        keeps_errors = is_long and self.combiner is p.ADD and reduction.dtype._kind == "f"
        self.slots = [self.asm.raw(f"alloca {self.start.type}", at_entry=True) for _ in range(1 + keeps_errors)]
        self.write([self.start] * len(self.slots))

    def read(self) -> list[Register]:
        return [self.asm.put(f"load {self.start.type}, ptr {slot}", self.start.dtype, 1) for slot in self.slots]

    def write(self, values: Sequence[Register]) -> None:
        self.asm.lines += [f"store {value}, ptr {slot}" for value, slot in zip(values, self.slots)]

    def add(self, term: Register) -> None:
        before, *errors = self.read()
        total = self.arithmetic.apply(self.combiner, before, term)
        self.write([total, *[self.arithmetic.with_error(lost, before, term, total) for lost in errors]])

    def value(self) -> Register:
        total, *errors = self.read()
        return self.arithmetic.corrected(total, *errors) if errors else total
