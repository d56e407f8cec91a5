"""Chooses the blocks of a chain. They follow from shapes and strides alone, so the number of threads changes no bit."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from ...._core.process import STACK_BYTES
from ...llvm.machine import Machine
from ...loops.expressions import Var
from ...loops.nests import Buffer, iterations
from .chains import Chain, Layout
from .methods import multiply_cycles, pack_cycles, vector_lanes
from .stages import Loops, Multiply, Pack, Stage

MAX_SCRATCH = STACK_BYTES // 2
_PADDING = MAX_SCRATCH // 64  # left for starting rows at cache lines
# In cycles: a call within a step, handing tasks to other threads, and a vector that is read once more from a far cache.
_CALL, _SHARING, _REREAD = 60, 4000, 1.0
# Each run of streamed memory starts with a wait that no prefetch hides. A block of dot products has so many runs.
_RUN, _DOT_RUNS = 150, 8
_KEPT_FROM = 64  # an operand whose elements are used more often than this is meant to stay in the cache

Axes = tuple[int, ...]


class _Problem(NamedTuple):
    """A chain in plain numbers, with axes given by position."""

    extents: Axes
    units: Axes  # blocks are multiples of these
    least: Axes  # how many blocks there must be
    summed: int | None
    work: tuple[tuple[float, Axes], ...]  # cycles, and the axes for each of whose blocks they are spent again
    memory: tuple[tuple[int, Axes, bool], ...]  # bytes of an element, the axes, and whether it is scratch
    calls: int
    cache_bytes: int  # what a step may use of a core's second cache


class Sizes(NamedTuple):
    cuts: dict[Var, list[int]]  # for each axis, where its blocks start, and its extent
    lengths: dict[Var, list[int]]  # and how long they are
    cycles: float  # of all tasks together
    time: float  # the cycles that pass, or infinity if the scratch does not fit
    is_threaded: bool


def _units_in(extent: int, unit: int) -> int:
    """A short remainder joins the block before, so that no block is narrower than a vector."""
    return max(1, extent // unit + (extent % unit >= min(unit, 16)))


def _cuts(extent: int, unit: int, count: int) -> list[int]:
    units = _units_in(extent, unit)
    return [*[units * at // count * unit for at in range(count)], extent]


def _estimate(problem: _Problem, counts: Sequence[int]) -> tuple[float, float, bool]:
    lengths = [
        extent if count == 1 else min(extent, -(-_units_in(extent, unit) // count) * unit)
        for extent, unit, count in zip(problem.extents, problem.units, counts)
    ]
    cycles = _CALL * problem.calls * math.prod(counts) + sum(
        each * math.prod([counts[axis] for axis in axes]) for each, axes in problem.work
    )
    blocks = [(size * math.prod([lengths[axis] for axis in axes]), kind) for size, axes, kind in problem.memory]
    cycles *= 1 + 0.15 * math.log2(max(1, sum(size for size, _ in blocks) / problem.cache_bytes))
    cycles *= max(1, 1.5 * sum(size for size, is_scratch in blocks if is_scratch) / MAX_SCRATCH) ** 8
    # The last task to end leaves the other threads idle for a part of its time.
    share = math.prod([lengths[axis] / problem.extents[axis] for axis in range(len(counts)) if axis != problem.summed])
    shared = cycles * max(share, 0.5 + 0.35 * share) + _SHARING
    return min(cycles, shared), cycles, shared < cycles


@lru_cache(1024)
def _counts(problem: _Problem) -> tuple[tuple[float, float, bool], Axes]:
    """Halves the blocks of one axis after another, always of the axis that gives the least time."""
    most = [_units_in(extent, unit) for extent, unit in zip(problem.extents, problem.units)]
    best = latest = _estimate(problem, problem.least), problem.least
    while latest[0][0] < 1.2 * best[0][0]:
        counts = latest[1]
        halved = [(*counts[:at], min(2 * counts[at], most[at]), *counts[at + 1 :]) for at in range(len(counts))]
        options = [(_estimate(problem, option), option) for option in halved if option != counts]
        if not options:
            break
        latest = min(options)
        best = min(best, latest)
    return best


def stage_cycles(stage: Stage, host: Machine) -> float:
    if isinstance(stage, Loops):
        return stage.cycles
    return pack_cycles(stage, host) if isinstance(stage, Pack) else multiply_cycles(stage)


def _rounded(extent: int, unit: int, wanted: int, vector: int) -> int:
    """A multiple of `unit` that is best a multiple of `wanted` too, and else leaves few lanes of a `vector` idle."""
    joint = math.lcm(unit, wanted)
    if unit >= 8 * wanted:
        return unit
    if unit == 1 or 2 * joint <= extent:
        return joint

    def lanes(length: int) -> int:
        whole, rest = divmod(extent, length)
        return (whole * (-(-length // vector) * 4 + 1) + -(-rest // vector) * 4) * vector

    least = -(-vector // unit) * unit
    return min(range(least, max(least, extent * 3 // 5) + 1, unit)[:16], key=lanes)


def _unit(axis: Var, grain: int, stages: Iterable[Stage], host: Machine) -> int:
    """Blocks that hold whole tiles waste no part of one."""
    unit = grain
    for stage in stages:
        if isinstance(stage, Multiply) and stage.method is not None:
            (height, width, lanes), full = stage.method.tile, vector_lanes(stage.a, host)
            columns = max(full, width) if stage.method.by_dots else full
            if axis is stage.rows:
                unit = _rounded(axis.extent, unit, height, height)
            elif axis is stage.columns:
                panel = max(columns, width * lanes) if unit == 1 and not stage.method.by_dots else columns
                unit = _rounded(axis.extent, unit, panel, columns)
            elif axis is stage.terms:
                unit = _rounded(axis.extent, unit, 2 * full, full)
    return unit


def sizes(chain: Chain, stages: Sequence[Stage], scratch: dict[Buffer, Layout], host: Machine) -> Sizes:
    axes, single = list(chain.grains), chain.single

    def among(chosen: Iterable[Var]) -> Axes:
        return tuple(map(axes.index, chosen))

    def others(chosen: Iterable[Var], *more: Var | None) -> Axes:
        return among(axis for axis in axes if axis not in (*chosen, *more))

    work = [(stage_cycles(stage, host), others(stage.axes, chain.summed)) for stage in stages]
    memory = [(buffer.dtype._bits // 8, among(layout), True) for buffer, layout in scratch.items()]
    for stage in stages:
        if isinstance(stage, Multiply):
            assert stage.method is not None
            if stage.method.streams:
                runs = iterations(stage.stack) * (_DOT_RUNS if stage.method.by_dots else stage.terms.extent)
                work.append((runs * _RUN, among([stage.columns])))
            for view, reuse in ((stage.a, stage.columns), (stage.b, stage.rows), (stage.c, stage.terms)):
                own = [axis for axis in stage.axes if view.stride(axis)]
                size = iterations(stage.axes) // reuse.extent
                is_far = view is stage.b and stage.method.streams
                work.append((size / vector_lanes(view, host) * _REREAD * (4 if is_far else 1), among([reuse])))
                if view.buffer not in scratch and reuse.extent > _KEPT_FROM:
                    memory.append((view.buffer.dtype._bits // 8, among(set(own) - set(stage.stack)), False))
    units = [
        axis.extent if axis in chain.whole else 1 if axis in single else _unit(axis, chain.grains[axis], stages, host)
        for axis in axes
    ]
    longest = [max(unit, axis.extent - (_units_in(axis.extent, unit) - 1) * unit) for axis, unit in zip(axes, units)]
    least = sum(size * math.prod(longest[at] for at in own) for size, own, is_scratch in memory if is_scratch)
    if least > MAX_SCRATCH - _PADDING:
        # Rows are so long that there is no room for a whole tile of them.
        products = [stage for stage in stages if isinstance(stage, Multiply)]
        for axis in set(axes).intersection(*[{product.rows} for product in products]) - chain.whole:
            units[axes.index(axis)] = chain.grains[axis]
    problem = _Problem(
        extents=tuple(axis.extent for axis in axes),
        units=tuple(units),
        least=tuple(axis.extent if axis in single else 1 for axis in axes),
        summed=None if chain.summed is None else axes.index(chain.summed),
        work=tuple(work),
        memory=tuple((size, tuple(sorted(own)), kind) for size, own, kind in memory),
        calls=len(stages),
        cache_bytes=1 << 19 if host.vector_bits == 512 else 1 << 18,
    )
    (time, cycles, is_threaded), counts = _counts(problem)
    cuts = {axis: _cuts(axis.extent, unit, count) for axis, unit, count in zip(axes, units, counts)}
    lengths = {axis: [stop - start for start, stop in pairwise(own)] for axis, own in cuts.items()}
    return Sizes(cuts, lengths, cycles, time, is_threaded)
