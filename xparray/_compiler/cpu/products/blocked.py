"""Turns a chain into one job: a plan of stages and blocks, and then the table from which the stepper runs them."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from ...llvm.assembly import Source
from ...llvm.machine import Machine
from ...loops.expressions import Affine, Expr, Form, Var, combine, expression
from ...loops.nests import Buffer, Nest, Store
from ...runtime.launcher import KERNEL_ARGUMENTS
from ..emit import LoopEmitter
from ..vectorize import choose_lanes
from . import routines
from .chains import Chain, Layout, positions_in
from .methods import arrangements, lanes_within, pack_lanes
from .sizes import MAX_SCRATCH, Sizes, sizes
from .stages import Loops, Multiply, Pack, Stage, View, leading
from .stepper import SKIP, Param, Table, Word

_LINE = 64
_MAX_WAYS = 4
_MAX_PACKED = 1 << 18
_FAR = 1 << 19  # bytes of an operand that will not be in a core's own caches
_MAX_TASKS = 1024


@dataclass(kw_only=True)
class Blocked(Nest):
    """Stages that run block by block. A buffer in `scratch` exists only as the one block that each task is at."""

    stages: list[Stage]
    scratch: dict[Buffer, Layout]
    summed: Var | None
    sizes: Sizes
    apart: Sequence[Pack] = ()  # too large for scratch, these must be done for whole operands first

    @property
    def reads(self) -> set[Buffer]:
        found: set[Buffer] = set()
        for stage in self.stages:
            found |= stage.nest.reads if isinstance(stage, Loops) else {stage.a.buffer}
            found |= {stage.b.buffer} if isinstance(stage, Multiply) else set()
        return found - self.scratch.keys()

    @property
    def writes(self) -> set[Buffer]:
        parts = [stage.nest.writes if isinstance(stage, Loops) else {stage.c.buffer} for stage in self.stages]
        return set().union(*parts) - self.scratch.keys()

    def lengths(self, axis: Var) -> list[int]:
        return self.sizes.lengths[axis]

    def repeats(self, stage: Stage) -> int:
        """How many times each element of a stage is computed."""
        cuts = self.sizes.cuts
        return math.prod(len(cuts[axis]) - 1 for axis in cuts if axis not in stage.axes and axis is not self.summed)

    def strides(self, buffer: Buffer) -> tuple[dict[Var, int], int]:
        """The strides of a scratch buffer, and its bytes. Long rows start a line, but never all the same few."""
        size, strides = buffer.dtype._bits // 8, {}
        total = size
        for axis in reversed(self.scratch[buffer]):
            strides[axis] = total // size
            total *= max(self.lengths(axis))
            if total > _LINE:
                total = -(-total // _LINE) * _LINE
                total += _LINE * (total % (8 * _LINE) == 0)
        return strides, -(-total // _LINE) * _LINE

    @property
    def fits(self) -> bool:
        return sum(self.strides(buffer)[1] for buffer in self.scratch) <= MAX_SCRATCH

    @property
    def is_cramped(self) -> bool:
        """Whether its blocks have room for only a part of a tile."""
        products = [stage for stage in self.stages if isinstance(stage, Multiply)]
        return any(each.method and max(self.lengths(each.rows)) < each.method.tile.rows for each in products)


def _layout(view: View) -> Layout:
    return tuple(axis for axis, _ in sorted(view.address.terms, key=lambda term: -term[1]))


def blocked(chain: Chain, private: Sequence[Buffer], uses: Callable[[View], int], host: Machine) -> Blocked:
    """`private` are the buffers of the chain that nothing else needs."""

    def ways(stage: Stage) -> list[list[Stage]]:
        if not isinstance(stage, Multiply):
            return [[stage]]
        found = arrangements(stage, lambda view: view.buffer in chain.written, uses, host)
        return [[*before, product, *after] for before, product, after in found]

    def is_apart(pack: Pack) -> bool:
        block = math.prod(axis.extent if axis in chain.whole else chain.grains[axis] for axis in pack.axes)
        least = block * pack.a.buffer.dtype._bits // 8
        return least > _MAX_PACKED and pack.a.buffer not in chain.written and pack.is_early

    def planned(stages: list[Stage]) -> Blocked:
        apart = [stage for stage in stages if isinstance(stage, Pack) and is_apart(stage)]
        stages = [stage for stage in stages if stage not in apart]
        packed = [stage.c if stage.is_early else stage.a for stage in stages if isinstance(stage, Pack)]
        scratch = {buffer: chain.layouts[buffer] for buffer in private} | {
            view.buffer: _layout(view) for view in packed
        }
        return replace(with_sizes(chain, stages, scratch, host), apart=apart)

    choices = itertools.islice(itertools.product(*map(ways, chain.stages)), _MAX_WAYS)
    return min(
        (planned([*itertools.chain(*parts)]) for parts in choices), key=lambda plan: (not plan.fits, plan.sizes.time)
    )


def with_sizes(chain: Chain, stages: list[Stage], scratch: dict[Buffer, Layout], host: Machine) -> Blocked:
    in_place = any(isinstance(stage, Loops) and stage.nest.in_place for stage in stages)
    chosen = sizes(chain, stages, scratch, host)
    return Blocked((), [], in_place, stages=stages, scratch=scratch, summed=chain.summed, sizes=chosen)


class Job(NamedTuple):
    params: list[Param]
    table: list[int]
    tasks: list[tuple[int, ...]]
    description: str


class _Writer:
    def __init__(self, plan: Blocked, host: Machine) -> None:
        self.plan, self.host, self.cuts = plan, host, plan.sizes.cuts
        self.strides: dict[Buffer, dict[Var, int]] = {}
        offsets, total = {}, 0
        for buffer in plan.scratch:
            self.strides[buffer], size = plan.strides(buffer)
            offsets[buffer], total = total, total + size
        order = sorted(self.cuts, key=lambda axis: axis is plan.summed)[::-1]
        self.blocks = {axis: len(self.cuts[axis]) - 1 for axis in order if len(self.cuts[axis]) > 2}
        self.table = Table(self.blocks, offsets, total)

    def moved(self, buffer: Buffer, strides: Iterable[tuple[Var, int]], offset: int = 0) -> Word:
        """The address of an element that moves by `strides` from block to block."""
        size = buffer.dtype._bits // 8
        moves = {axis: [start * step * size for start in self.cuts[axis][:-1]] for axis, step in strides}
        return Word(offset * size, moves, buffer)

    def operand(self, view: View, *axes: Var | None) -> list[Word]:
        """The address of a block of `view`, and its strides."""
        strides = self.strides.get(view.buffer)
        if strides is None:
            strides, start = dict(view.address.terms), self.moved(view.buffer, view.address.terms, view.address.offset)
        else:
            start = Word(buffer=view.buffer)
        return [start, *[Word(strides.get(axis, 0) if axis else 0) for axis in axes]]

    def length(self, axis: Var | None) -> Word:
        return Word(1) if axis is None else Word(0, {axis: self.plan.lengths(axis)})

    def matrices(self, stack: Sequence[Var]) -> Var | None:
        """The one axis of a stack that a routine loops over."""
        assert all(max(self.plan.lengths(axis)) == 1 for axis in stack[:-1])
        return stack[-1] if stack else None

    def skips(self, stage: Stage, is_early: bool) -> dict[Var, Sequence[int]]:
        """A stage that is no part of the sum over blocks runs once: with its first block, or its last."""
        axis = self.plan.summed
        if axis not in self.blocks or axis in stage.axes:
            return {}
        rest = [SKIP] * (self.blocks[axis] - 1)
        return {axis: [0, *rest] if is_early else [*rest, 0]}

    def multiply(self, stage: Multiply) -> None:
        a, b, c, stack, rows, columns, terms, method = stage
        assert method is not None
        matrices, dtype, tile = self.matrices(stack), a.buffer.dtype, method.tile
        widths = self.plan.lengths(columns)
        adds = Word(0, {terms: [min(start, 1) for start in self.cuts[terms][:-1]]})
        chunks = Word(0, {terms: [-(-length // -(-length // method.chunk)) for length in self.plan.lengths(terms)]})
        shared = [*self.operand(a, matrices, rows, terms), *self.operand(b, matrices, terms, columns)]
        shared += [*self.operand(c, matrices, rows), self.length(matrices), self.length(rows)]

        def call(source: Source, firsts: list[int], stops: list[int]) -> None:
            skips = {columns: [SKIP * (first == stop) for first, stop in zip(firsts, stops)]}
            words = [*shared, Word(0, {columns: firsts}), Word(0, {columns: stops}), self.length(terms), chunks, adds]
            self.table.call(source, (), self.skips(stage, False) | skips, words)

        if method.by_dots:
            call(routines.dot_products(tile, method.fetches, dtype, self.host.has_fma), [0] * len(widths), widths)
            return
        is_far = not method.streams and b.buffer not in self.plan.scratch and b.buffer.nbytes > _FAR
        fetches = tile.fetches(max(self.plan.lengths(rows)), dtype) if is_far else method.fetches
        # What is left of a block after its whole panels takes a narrower tile. That may step back over the
        # last panel and leave a partial sum there, so it goes first.
        rests = [-(-width // tile.lanes) % tile.columns for width in widths]
        ends = [(-(-width // tile.lanes) - rest) * tile.lanes if rest else width for width, rest in zip(widths, rests)]
        for vectors in sorted(set(rests) - {0}) + [tile.columns] * any(ends):
            narrower = tile._replace(columns=vectors)
            source = routines.outer_products(narrower, fetches, method.streams, dtype, self.host.has_fma)
            if vectors == tile.columns:
                call(source, [0] * len(ends), ends)
            else:
                call(source, ends, [width if rest == vectors else end for width, rest, end in zip(widths, rests, ends)])

    def pack(self, stage: Pack) -> None:
        a, c, stack, rows, columns, is_early = stage
        matrices = self.matrices(stack)
        lanes = pack_lanes(stage, min(self.plan.lengths(rows)), min(self.plan.lengths(columns)), self.host)
        routine = routines.copy if lanes == 1 or a.stride(columns) == 1 else routines.transpose
        words = [*self.operand(a, matrices, rows, columns), *self.operand(c, matrices, rows)]
        words += map(self.length, (matrices, rows, columns))
        self.table.call(routine(lanes, a.buffer.dtype), (), self.skips(stage, is_early), words)

    def in_scratch(self, nest: Nest) -> Nest:
        """`nest` with the strides that its scratch buffers have."""

        def address(buffer: Buffer, old: Affine) -> Affine:
            if buffer not in self.strides:
                return old
            positions = positions_in(self.plan.scratch[buffer], old)
            return combine((position, self.strides[buffer][axis]) for axis, position in positions.items())

        def load(expr: Expr) -> Expr:
            if expr.op is not Form.LOAD or expr.param not in self.strides:
                return expr
            return expression(Form.LOAD, (), expr.dtype, expr.param, (address(expr.param, expr.index[0]),))

        stores = [Store(target, (address(target, at),), value) for target, (at,), value in nest.mapped(load).stores]
        return replace(nest, stores=stores)

    def loops(self, stage: Loops) -> None:
        nest, skips = self.in_scratch(stage.nest), self.skips(stage, stage.is_early)
        bounds = {var: [Word(0), Word(var.extent)] for var in nest.variables}
        lanes = choose_lanes(nest, self.host.vector_bits)
        for axis in self.blocks.keys() & stage.positions.keys():
            position = stage.positions[axis]
            var, step = leading(position) if position.terms else (None, 1)
            extent = 1 if var is None else var.extent
            cuts = [min(max(-((position.offset - cut) // step), 0), extent) for cut in self.cuts[axis]]
            skips[axis] = [SKIP * (start == stop) for start, stop in pairwise(cuts)]
            if var is not None:
                bounds[var] = [Word(0, {axis: cuts[:-1]}), Word(0, {axis: cuts[1:]})]
            if var in lanes:
                lanes[var] = lanes_within(
                    min(stop - start for start, stop in pairwise(cuts) if stop > start), lanes[var]
                )
        emitter = LoopEmitter(nest, {var: count for var, count in lanes.items() if count > 1}, self.host.has_fma, False)
        source, given = emitter.source(KERNEL_ARGUMENTS), emitter.access.params
        params = [0 if isinstance(param, tuple) else param for param in given]
        slots: dict[Buffer, int] = {}
        for at, param in enumerate(given):
            if isinstance(param, tuple):
                buffer, params[at + 1] = param
                if buffer not in slots:
                    # A scratch buffer's origin moves, so that the block at hand falls within its memory.
                    backwards = [(axis, -stride) for axis, stride in self.strides.get(buffer, {}).items()]
                    slots[buffer] = self.table.add(self.moved(buffer, backwards))
                params[at] = slots[buffer]
        self.table.call(source, params, skips, [word for pair in bounds.values() for word in pair])

    def description(self) -> str:
        parts = []
        for stage in self.plan.stages:
            if isinstance(stage, Multiply) and stage.method is not None:
                axes, (height, width, lanes) = (stage.rows, stage.columns, stage.terms), stage.method.tile
                size = " x ".join(str(axis.extent) for axis in axes)
                block = " x ".join(str(max(self.plan.lengths(axis))) for axis in axes)
                tile = f"{height} x {width} dot products" if stage.method.by_dots else f"{height} x {width * lanes}"
                parts.append(f"product {size} in blocks of {block} and tiles of {tile}")
            elif (name := "packing" if isinstance(stage, Pack) else "loops") not in parts[-1:]:
                parts.append(name)
        return ", then ".join(parts)


def job_for(plan: Blocked, host: Machine) -> Job:
    assert plan.fits
    writer = _Writer(plan, host)
    for stage in plan.stages:
        if isinstance(stage, Multiply):
            writer.multiply(stage)
        elif isinstance(stage, Pack):
            writer.pack(stage)
        else:
            writer.loops(stage)
    steps = writer.blocks.get(plan.summed, 1) if plan.summed else 1
    blocks = math.prod(writer.blocks.values()) // steps
    count = min(blocks, _MAX_TASKS) if plan.sizes.is_threaded else 1
    tasks: list[tuple[int, ...]] = list(pairwise(blocks * task // count * steps for task in range(count + 1)))
    return Job(*writer.table.params(), tasks, writer.description() + f", {count} tasks" * (count > 1))
