"""Writes what one thread does for a section."""

from collections.abc import Callable, Sequence
from functools import partial

from ..._core import primitives as p
from ..._core.dtypes import DType, int32, int64, uint32
from ..llvm.arithmetic import MATH_COST, Arithmetic
from ..llvm.assembly import Assembler, Register, literal, type_of
from ..llvm.costs import cost_of
from ..llvm.emit import Emitter
from ..loops.expressions import Expr, Form, Var, dependents, invariants, walk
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
# A thread with one load in flight leaves memory idle, so terms of up to so much work are taken several at a time.
_MAX_UNROLLED, _LOADS_AT_ONCE = 32, 4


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
            with asm.only_if(is_inside):
                self.loop(section.within, *self.share(section.team, section.part), partial(self.write, each))

    def write(self, stores: Sequence[Store]) -> None:
        self.compute([expr for store in stores for expr in store.needs])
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

    def share(self, threads: int, part: Var | None) -> tuple[Register, Register]:
        """This thread's first position and its step, in a loop that it shares with its team and with other parts."""
        asm = self.asm
        start, step = self.team.member if threads > 1 else literal(0, int64), literal(threads, int64)
        if part is None:
            return start, step
        parts, which = self.length([part]), self.access.atoms[part]
        major, size, minor = (start, parts, which) if self.section.is_interleaved else (which, step, start)
        return asm.binary("add", asm.binary("mul", major, size), minor), asm.binary("mul", parts, step)

    def loop(
        self, variables: Sequence[Var], start: Register, step: Register, body: Callable[[], None], copies: int = 1
    ) -> Register:
        """Run `body` for as long as `copies` more turns remain, and give the position that comes next."""
        asm, access = self.asm, self.access
        values, atoms, was_in_loop = self.values, access.atoms, self.is_in_loop
        stop = asm.binary("sub", self.length(variables), asm.binary("mul", step, copies - 1))
        following = _Variable(asm, start)
        with asm.only_if(asm.binary("icmp slt", start, stop)), asm.loop([]) as loop:
            for _ in range(copies):
                self.values = {expr: value for expr, value in values.items() if expr.free.isdisjoint(variables)}
                access.atoms, self.is_in_loop = dict(atoms), True
                self.unravel(position := following.read(), variables)
                body()
                following.write(asm.binary("add nsw", position, step))
            loop.again = asm.binary("icmp slt", following.read(), stop)
        self.values, access.atoms, self.is_in_loop = values, atoms, was_in_loop
        return following.read()

    # Reductions

    def compute(self, roots: Sequence[Expr]) -> None:
        """Compute `roots` here. Folds over the same variables that do not depend on each other share a loop."""
        in_parts = {store.value for store in self.section.stores if self.section.is_partial and not self.is_in_loop}
        for folds in rounds(roots, self.values):
            batches: dict[tuple[frozenset[Var], bool, bool], list[Fold]] = {}
            for fold in folds:
                is_shared = not self.is_in_loop and not fold.is_ordered
                batches.setdefault((frozenset(fold.variables), is_shared, fold.expr in in_parts), []).append(fold)
            for (_, is_shared, is_partial), batch in batches.items():
                self.reduce(batch, self.section.team if is_shared else 1, self.section.part if is_partial else None)
        super().compute(roots)

    def reduce(self, batch: Sequence[Fold], threads: int, part: Var | None) -> None:
        terms = [fold.term for fold in batch]
        variables = in_memory_order(batch[0].variables, terms)
        super().compute(invariants(terms, frozenset(variables)))
        turns = batch[0].length // (threads * (part.extent if part else 1))
        totals = [_Total(self.arithmetic, fold.expr, turns > _MAX_PLAIN_SUM) for fold in batch]

        def add_terms() -> None:
            self.compute(terms)
            for total, term in zip(totals, terms):
                total.add(self.values[term])

        start, step = self.share(threads, part)
        varying = dependents(terms, frozenset(variables))
        is_light = sum(map(cost_of, varying)) <= _MAX_UNROLLED and all(each.op is not Form.REDUCE for each in varying)
        if is_light and turns >= _LOADS_AT_ONCE:
            start = self.loop(variables, start, step, add_terms, _LOADS_AT_ONCE)
        self.loop(variables, start, step, add_terms)
        for fold, total in zip(batch, totals):
            own = total.value()
            self.define(fold.expr, own if threads == 1 else self.team.combined(fold.expr.param.combiner, own))


class _Variable:
    """A place on the stack, which LLVM turns into a register."""

    def __init__(self, asm: Assembler, first: Register) -> None:
        self.asm, self.first, self.place = asm, first, asm.raw(f"alloca {first.type}", at_entry=True)
        self.write(first)

    def read(self) -> Register:
        return self.asm.put(f"load {self.first.type}, ptr {self.place}", self.first.dtype, 1)

    def write(self, value: Register) -> None:
        self.asm.lines.append(f"store {value}, ptr {self.place}")


class _Total:
    """One thread's total of a reduction."""

    def __init__(self, arithmetic: Arithmetic, reduction: Expr, is_long: bool) -> None:
        self.arithmetic, self.combiner = arithmetic, reduction.param.combiner
        start = literal(identity_of(self.combiner, reduction.dtype), reduction.dtype)
        keeps_errors = is_long and self.combiner is p.ADD and reduction.dtype._kind == "f"
        self.total = _Variable(arithmetic.asm, start)
        self.lost = _Variable(arithmetic.asm, start) if keeps_errors else None

    def add(self, term: Register) -> None:
        before = self.total.read()
        self.total.write(total := self.arithmetic.apply(self.combiner, before, term))
        if self.lost:
            self.lost.write(self.arithmetic.with_error(self.lost.read(), before, term, total))

    def value(self) -> Register:
        return self.arithmetic.corrected(self.total.read(), self.lost.read()) if self.lost else self.total.read()
