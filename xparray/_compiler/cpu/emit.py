"""Writes a nest as loops for a CPU: hoisting, vector loops, and reductions.

A vector loop has no scalar tail. Its last iteration steps back to end at the bound, so it repeats some elements of
the one before; wherever that would show, in a sum or a store in place, those lanes are masked.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..._core import primitives as p
from ..._core.dtypes import bool_, int32, int64
from ..._core.ops import Op
from ..llvm.arithmetic import MATH_COST
from ..llvm.assembly import Register, literal, type_of
from ..llvm.costs import cost_of
from ..llvm.emit import Emitter
from ..loops.expressions import Expr, Form, Var, dependents, invariants, walk
from ..loops.nests import SHORT, Nest, Store
from ..ops import identity_of

# A float sum adds this many terms per lane in plain arithmetic, then adds that to a compensated total.
_SUM_BLOCK = 32
_MAX_ACCUMULATORS = 8
# With more math routines than this, a kernel calls them: inlining each would make the first call slow.
_MAX_INLINED_MATH = 5
# What is costly and needed by two loops over a row this short is kept on the stack between them.
_MAX_ROW = 8192
_MAX_ROWS_KEPT = 4
# A kernel that polls for Ctrl-C does so after about this many instructions.
_POLL_EVERY = 1 << 15


class _Loop(NamedTuple):
    position: Register
    repeated: Register | None  # how many of this iteration's first lanes the previous one already did
    carried: list[Register]  # holds the values from the last iteration; the body replaces them


class LoopEmitter(Emitter):
    """Writes ``void kernel(ptr %operands, ptr %params, ptr %bounds, ptr %watch)``.

    `%bounds` has each loop's start and stop. `%watch` starts with a function of itself that says whether to give up.
    """

    def __init__(self, nest: Nest, vector_lanes: dict[Var, int], has_fma: bool, polls: bool) -> None:
        super().__init__(has_fma)
        self.nest, self.vector_lanes, self.polls = nest, vector_lanes, polls
        self.repeats = 0  # how many more instructions than those written the finished loops run
        self.rows: dict[Expr, tuple[Var, str]] = {}
        self.rows_made = 0
        self.splats: dict[Expr, Register] = {}
        exprs = walk(nest.values)
        self.loads = {(expr.param, expr.index[0]): expr for expr in exprs if expr.op is Form.LOAD}
        self.arithmetic.inlines_math = sum(cost_of(expr) == MATH_COST for expr in exprs) <= _MAX_INLINED_MATH
        self.level(0, nest.stores, None)

    def widened(self, expr: Expr, lanes: int) -> Register:
        hoisted = self.splats.get(expr)
        return hoisted if hoisted is not None and hoisted.lanes == lanes else super().widened(expr, lanes)

    def instruction(self, expr: Expr) -> Register:
        tile = self.tile_from(expr) if expr.op is Form.LOAD and self.lanes_of(expr) > 1 else []
        if len(tile) < 2:
            return super().instruction(expr)
        self.values.update(zip(tile, self.access.load_columns(expr.param, expr.index[0], self.lanes, len(tile))))
        return self.values[expr]

    def tile_from(self, load: Expr) -> list[Expr]:
        """`load` and those of the next elements, if the nest has them all and would gather each lane by lane."""
        (address,), count = load.index, min(128 // load.dtype._bits, SHORT, self.lanes)
        is_plain = load.dtype is not bool_ and all(type(atom) is Var for atom, _ in address.terms)
        if not is_plain or abs(address.stride(self.access.vector_var) or 0) <= SHORT:
            return []
        tile = [self.loads.get((load.param, address.scaled(1, shift))) for shift in range(count)]
        return [] if None in tile else [each for each in tile if each]

    # Loops

    @contextmanager
    def counted(
        self, start: Register, stop: Register, step: int, span: int, initial: Sequence[Register]
    ) -> Iterator[_Loop]:
        """A loop that runs at least once. `stop` is at most `span` beyond `start`."""
        asm = self.asm
        before = len(asm.lines) + self.repeats
        with asm.loop([start, *initial]) as loop:
            position, *carried = loop.carried
            yield _Loop(position, None, carried)
            following = asm.binary("add nsw", position, step)
            instructions, turns = len(asm.lines) + self.repeats - before, -(-span // step)
            self.repeats += instructions * (turns - 1)
            if self.polls and instructions * turns > _POLL_EVERY:
                following = self.polled(following, stop, step, _POLL_EVERY // instructions)
            loop.carried, loop.again = [following, *carried], asm.binary("icmp slt", following, stop)

    def polled(self, position: Register, stop: Register, step: int, turns: int) -> Register:
        """`position`, or `stop` if the launch has been stopped. It asks once in about so many `turns`."""
        asm = self.asm
        mask = self.access.integer((1 << (step * turns).bit_length()) - 1, (position, "poll"))

        def asked() -> list[Register]:
            poll = asm.raw("load ptr, ptr %watch")
            return [asm.select(asm.put(f"call i1 {poll}(ptr %watch)", bool_, 1), stop, position)]

        return asm.rarely(asm.binary("icmp ult", asm.binary("and", position, mask), step), [position], asked)[0]

    @contextmanager
    def over(
        self, var: Var, start: Register, stop: Register, end: Register, span: int, initial: Sequence[Register]
    ) -> Iterator[_Loop]:
        """A loop over `var`, with a scope of its own. No vector reaches beyond `end`."""
        asm, access, lanes = self.asm, self.access, self.vector_lanes.get(var, 1)
        saved = self.values, self.splats, self.rows, access.atoms, access.vector_var, self.lanes
        self.values = {expr: value for expr, value in self.values.items() if var not in expr.free}
        self.splats = {expr: value for expr, value in self.splats.items() if var not in expr.free}
        self.rows = {expr: row for expr, row in self.rows.items() if row[0] is var or var not in expr.free}
        access.atoms = dict(access.atoms)
        last = asm.binary("sub", end, lanes)
        with self.counted(start, stop, lanes, span, initial) as loop:
            position, repeated = loop.position, None
            if lanes > 1:
                access.vector_var, self.lanes = var, lanes
                position = asm.intrinsic("smin", position, last)
                repeated = asm.binary("sub", loop.position, position)
            self.bind(var, position)
            yield _Loop(position, repeated, loop.carried)
        self.values, self.splats, self.rows, access.atoms, access.vector_var, self.lanes = saved

    def masked(self, repeated: Register, values: Sequence[Register], fallbacks: Any) -> list[Register]:
        """`values`, with ``fallbacks()`` in the lanes that are repeated. All but the last iteration skip the work."""
        asm, lanes = self.asm, self.lanes

        def patched() -> list[Register]:
            count = asm.splat(asm.convert("trunc", repeated, int32), lanes)
            is_new = asm.binary("icmp sge", asm.lane_numbers(int32, lanes), count)
            return [asm.select(is_new, value, other) for value, other in zip(values, fallbacks())]

        return asm.rarely(asm.binary("icmp ne", repeated, 0), values, patched)

    def level(self, depth: int, stores: list[Store], repeated: Register | None) -> None:
        """Write what belongs between the first `depth` loops and the rest."""
        inner = frozenset(self.nest.variables[depth:])
        here = [store for store in stores if inner.isdisjoint(store.index[0].free | store.value.free)]
        here = [] if self.nest.scatter and inner else here
        stores = [store for store in stores if store not in here]
        hoisted = invariants([expr for store in stores for expr in store.needs], inner)
        self.compute([*[expr for store in here for expr in store.needs], *hoisted])
        if here:
            self.write(here, repeated)
        if stores:
            var = self.nest.variables[depth]
            self.hoist_splats(invariants([store.value for store in stores], inner), var)
            start, stop = (self.bound(2 * depth + side) for side in range(2))
            with self.over(var, start, stop, stop, var.extent, ()) as loop:
                self.level(depth + 1, stores, loop.repeated or repeated)

    def write(self, stores: list[Store], repeated: Register | None) -> None:
        scatter = self.nest.scatter
        values = [self.widened(each.value, self.lanes if scatter else self.lanes_of(each.index[0])) for each in stores]
        if scatter:
            if scatter is p.SCATTER_ADD and repeated is not None:
                nothing = [literal(-0.0, value.dtype, value.lanes) for value in values]
                values = self.masked(repeated, values, lambda: nothing)
            self.scatter(scatter, stores, values)
            return
        if self.nest.in_place and repeated is not None:
            vectors = [at for at, value in enumerate(values) if value.lanes > 1]

            def stored() -> list[Register]:
                return [self.access.load(stores[at].target, stores[at].index[0], self.lanes) for at in vectors]

            for at, value in zip(vectors, self.masked(repeated, [values[at] for at in vectors], stored)):
                values[at] = value
        self.store(stores, values)

    def bound(self, position: int) -> Register:
        address = self.asm.raw(f"getelementptr i64, ptr %bounds, i64 {position}", at_entry=True)
        return Register(self.asm.raw(f"load i64, ptr {address}", at_entry=True), int64, 1)

    # Expressions

    def hoist_splats(self, exprs: Sequence[Expr], var: Var) -> None:
        lanes = self.vector_lanes.get(var, self.lanes)
        for expr in exprs:
            if lanes > 1 and self.values[expr].lanes == 1 and not hasattr(expr, "bounds"):
                self.splats[expr] = self.widened(expr, lanes)

    def is_kept(self, expr: Expr) -> bool:
        return expr in self.rows and self.rows[expr][0] in self.access.atoms

    def compute(self, roots: Sequence[Expr]) -> None:
        """Compute `roots` here. Reductions over one variable that do not depend on each other share a loop."""
        needs: dict[Expr, Sequence[Expr]] = {}

        def children(expr: Expr) -> Sequence[Expr]:
            if expr in self.values or self.is_kept(expr):
                needs[expr] = ()
            else:
                needs[expr] = invariants(expr.args, expr.param.var.free) if expr.op is Form.REDUCE else expr.operands
            return needs[expr]

        rank: dict[Expr, int] = {}
        for expr in walk(roots, children):
            is_loop = expr.op is Form.REDUCE and expr not in self.values and not self.is_kept(expr)
            # Odd ranks are loops, and the even rank above holds what is computed from them.
            highest = max([rank[child] + (rank[child] & 1) for child in needs[expr]], default=0)
            rank[expr] = highest + is_loop
        batches: dict[Any, list[Expr]] = {}
        for expr in sorted(rank, key=rank.__getitem__):
            if expr not in self.values:
                batches.setdefault((rank[expr], rank[expr] & 1 and expr.param.var), []).append(expr)
        for (_, var), batch in batches.items():
            if var:
                for start in range(0, len(batch), _MAX_ACCUMULATORS):
                    self.reduce(var, batch[start : start + _MAX_ACCUMULATORS])
                continue
            for expr in batch:
                if expr in self.values:  # it came with a tile
                    continue
                kept = self.is_kept(expr)
                self.define(
                    expr,
                    self.access.read(self.row_pointer(expr), expr.dtype, self.lanes_of(expr))
                    if kept
                    else self.instruction(expr),
                )

    # Reductions

    def row_pointer(self, expr: Expr) -> str:
        var, row = self.rows[expr]
        return self.asm.raw(f"getelementptr {type_of(expr.dtype)}, ptr {row}, {self.access.atoms[var]}")

    def worth_keeping(self, var: Var, batch: Sequence[Expr]) -> list[Expr]:
        """The costly expressions in these reductions that a later loop over `var` would compute again."""
        if var.extent > _MAX_ROW or self.lanes > 1 or var in self.access.atoms:
            return []
        mine = dependents([expr.args[0] for expr in batch], var.free)
        shared = set(mine)

        def children(expr: Expr) -> Sequence[Expr]:
            is_done = expr in self.values or expr in batch or expr in shared
            return () if is_done else expr.operands

        wanted = set(walk(self.nest.values, children))
        available = {var, *self.access.atoms}
        return [
            expr
            for expr in mine
            if expr in wanted
            and expr not in self.rows
            and expr.dtype is not bool_
            and expr.free <= available
            and sum(MATH_COST if each.op is Form.REDUCE else cost_of(each) for each in dependents([expr], var.free))
            >= MATH_COST
        ][: _MAX_ROWS_KEPT - self.rows_made]

    def reduce(self, var: Var, batch: Sequence[Expr]) -> None:
        asm, apply = self.asm, self.arithmetic.apply
        step = self.vector_lanes.get(var, 1)
        bodies = [expr.args[0] for expr in batch]
        widths = [step if step > 1 else self.lanes_of(expr) for expr in batch]
        identities = [
            literal(identity_of(expr.param.combiner, expr.dtype), expr.dtype, n) for expr, n in zip(batch, widths)
        ]
        extent = self.access.integer(var.extent, (var, "extent"))
        self.hoist_splats(invariants(bodies, var.free), var)
        kept = self.worth_keeping(var, batch)
        self.rows_made += len(kept)
        rows = {
            expr: (var, asm.raw(f"alloca [{_MAX_ROW} x {type_of(expr.dtype)}], align 64", at_entry=True))
            for expr in kept
        }

        def accumulate(start: Register, stop: Register, span: int, initial: Sequence[Register]) -> list[Register]:
            with self.over(var, start, stop, extent, span, initial) as loop:
                self.compute([*bodies, *kept])
                self.rows.update(rows)
                for expr in kept:
                    self.access.write(self.row_pointer(expr), self.values[expr])
                terms = [self.widened(body, width) for body, width in zip(bodies, widths)]
                if loop.repeated is not None and any(expr.param.combiner in (p.ADD, p.MULTIPLY) for expr in batch):
                    terms = self.masked(loop.repeated, terms, lambda: identities)
                loop.carried[:] = [apply(expr.param.combiner, *pair) for expr, *pair in zip(batch, loop.carried, terms)]
            return loop.carried

        sums = [at for at, expr in enumerate(batch) if expr.param.combiner is p.ADD and expr.dtype._kind == "f"]
        if sums and var.extent > _SUM_BLOCK * step:
            totals = self.in_blocks(accumulate, extent, var.extent, _SUM_BLOCK * step, identities, sums)
        else:
            totals = accumulate(literal(0, int64), extent, var.extent, identities)
        for expr, total in zip(batch, totals):
            self.define(expr, self.across_lanes(expr.param.combiner, total) if step > 1 else total)
        self.rows = self.rows | rows

    def in_blocks(
        self, accumulate: Any, extent: Register, span: int, block: int, identities: list[Register], sums: list[int]
    ) -> list[Register]:
        """Accumulate block by block. The rounding error of adding each block to a sum is kept, and added at the end."""
        asm, count = self.asm, len(identities)
        zeros = [identities[at] for at in sums]
        with self.counted(literal(0, int64), extent, block, span, [*identities, *zeros]) as loop:
            stop = asm.intrinsic("smin", asm.binary("add", loop.position, block), extent)
            before = loop.carried[:]
            initial = [identities[at] if at in sums else before[at] for at in range(count)]
            loop.carried[:count] = parts = accumulate(loop.position, stop, block, initial)
            for slot, at in enumerate(sums, count):
                total = loop.carried[at] = asm.binary("fadd", before[at], parts[at])
                loop.carried[slot] = self.arithmetic.with_error(before[slot], before[at], parts[at], total)
        totals = loop.carried[:count]
        for lost, at in zip(loop.carried[count:], sums):
            totals[at] = self.arithmetic.corrected(totals[at], lost)
        return totals

    def across_lanes(self, combiner: Op, total: Register) -> Register:
        asm = self.asm
        while total.lanes > 2:
            half = total.lanes // 2
            total = self.arithmetic.apply(
                combiner, *[asm.shuffle(total, None, range(at, at + half)) for at in (0, half)]
            )
        return self.arithmetic.apply(combiner, asm.lane(total, 0), asm.lane(total, 1))
