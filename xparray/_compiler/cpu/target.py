"""Compiles nests for this machine's cores, and divides each into tasks."""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from ..._core import primitives as p
from ..._core.backend import Native
from ..._core.devices import Device
from ..._core.dtypes import DType
from ..._core.shapes import Shape
from ..llvm import machine
from ..llvm.assembly import Source
from ..llvm.costs import cost_of
from ..loops.expressions import Form, Var, walk
from ..loops.likeness import likeness
from ..loops.nests import SHORT, Buffer, Factorisation, Nest, Owner, evaluations, resolved_params
from ..loops.restructure import coalesced, unrolled
from ..runtime import memory
from ..runtime.calls import native_of
from ..runtime.launcher import JOB_WORDS, KERNEL_ARGUMENTS
from ..runtime.program import Control, Instruction, Surroundings
from ..runtime.threads import pool, thread_count
from ..target import Launcher, Target
from .costs import CpuCosts
from .driver import PLACES, Driver, Job, nests_in
from .emit import LoopEmitter
from .factorisations import factorising
from .products.blocked import Blocked, job_for
from .products.fusing import with_blocked_products
from .products.stepper import STEPPER
from .registers import too_large_to_unroll
from .tiling import tiled, with_row_ends
from .vectorize import choose_lanes, packed

# The least work, in operations on 32-bit elements, that is worth a task of its own.
_GRAIN = 1 << 16
_TASKS_PER_THREAD = 8
# Ctrl-C is seen between tasks, so one should be no more work than this. One that is twice that polls for it itself.
_LONG = 1 << 22
_MAX_TASKS = 1024
_CACHE_BYTES = 1 << 17
_STRIP = 256


class Kernel(NamedTuple):
    source: Source
    params: list[Any]  # as `resolved_params` takes them, but `_compiled` must first put addresses for any sources
    tasks: list[tuple[int, ...]]  # each loop's start and stop
    is_threaded: bool
    work: int
    writes_input: bool
    description: str
    table: Sequence[int] = ()  # plain numbers that follow `params`


def _pieces(var: Var, count: int, lanes: int) -> list[tuple[int, int]]:
    """`var`'s range in at most `count` pieces of whole vectors. The last takes the remainder."""
    unit = max(lanes, 16) if lanes > 1 and var.extent >= 16 * count else lanes
    units = var.extent // unit
    count = max(1, min(count, units))
    return list(itertools.pairwise([*[units * piece // count * unit for piece in range(count)], var.extent]))


def _tasks(nest: Nest, lanes: dict[Var, int]) -> tuple[list[tuple[int, ...]], bool, int]:
    """The tasks, whether threads should share them, and the work of them all."""
    counts = evaluations(nest)
    size = math.prod(var.extent for var in nest.variables)
    work = size * len(nest.stores) + sum(
        count * cost_of(expr) * max(8, expr.dtype._bits) // 32 for expr, count in counts.items()
    )
    threads = thread_count()
    wanted = min(work // _GRAIN, _TASKS_PER_THREAD * threads) if threads > 1 else 1
    # With as many tasks each, threads get the same part of an array in every kernel.
    wanted -= wanted % threads * (wanted > threads)

    def divisible_loops(ratio: int) -> int:
        """Dividing a loop inside a reduction's level repeats the reduction, which must be 1 / `ratio` of the work."""
        reductions = [expr for expr in counts if expr.op is Form.REDUCE]
        costly = [expr for expr in reductions if expr.param.var.extent * counts[expr] * ratio > work]
        return min([len(expr.free.intersection(nest.variables)) for expr in costly], default=len(nest.variables))

    divisible = divisible_loops(16)
    ranges = [[(0, var.extent)] for var in nest.variables]
    if len(nest.variables) > 1 and divisible == len(nest.variables) and nest.variables[-1] is not nest.ordered:
        # Strips of the innermost loop keep in cache what the next row will read again.
        inner, strips = nest.variables[-1], 1
        for load in counts:
            if load.op is Form.LOAD and inner in load.free:
                footprint = math.prod(var.extent for var in load.free) * load.dtype._bits // 8
                if abs(load.index[0].stride(inner) or 0) > 4 * SHORT and any(
                    abs(factor) <= 2 * SHORT for var, factor in load.index[0].terms if var in nest.variables
                ):
                    strips = max(strips, inner.extent // _STRIP)
                elif counts[load] * load.dtype._bits >= 64 * footprint and not load.free <= set(nest.variables):
                    strips = max(strips, -(-footprint // _CACHE_BYTES))
        ranges[-1] = _pieces(inner, min(strips, 1024), lanes.get(inner, 1))
    for depth, var in enumerate(nest.variables[:divisible]):
        have = math.prod(map(len, ranges))
        if have < wanted and len(ranges[depth]) == 1 and var is not nest.ordered:
            ranges[depth] = _pieces(var, -(-wanted // have), lanes.get(var, 1))
    short = min(work // _LONG, _MAX_TASKS)
    for depth, var in enumerate(nest.variables[: divisible_loops(16 * short)]):
        have = math.prod(map(len, ranges))
        if have < short and var is not nest.ordered:
            ranges[depth] = _pieces(var, -(-short * len(ranges[depth]) // have), lanes.get(var, 1))
    tasks = [tuple(itertools.chain.from_iterable(box)) for box in itertools.product(*ranges)]
    return tasks, wanted > 1 and len(tasks) > 1, work


def _factorisation_kernel(nest: Factorisation) -> Kernel:
    *stack, size, width = nest.matrices.shape
    count, work = math.prod(stack), math.prod(stack) * size * size * width
    pieces = _pieces(Var(count, 0), min(work // _GRAIN, _MAX_TASKS), 1)
    tasks: list[tuple[int, ...]] = list(pieces)
    return Kernel(*factorising(nest), tasks, len(tasks) > 1, work, False, "row operations")


def kernel_for(nest: Nest, host: machine.Machine) -> Kernel:
    writes_input = any(buffer.owner is Owner.CALLER for buffer in nest.writes)
    if isinstance(nest, Blocked):
        params, table, tasks, description = job_for(nest, host)
        return Kernel(STEPPER, params, tasks, len(tasks) > 1, int(nest.sizes.cycles), writes_input, description, table)
    if isinstance(nest, Factorisation):
        return _factorisation_kernel(nest)
    lanes = choose_lanes(nest, host.vector_bits) if nest.lanes is None else nest.lanes
    tasks, is_threaded, work = _tasks(nest, lanes)
    emitter = LoopEmitter(nest, lanes, host.has_fma, polls=work > 2 * _LONG * len(tasks))
    loops = " x ".join(str(var.extent) for var in nest.variables) or "1"
    vectors = " and ".join(f"{count} lanes along {var.extent}" for var, count in lanes.items()) or "scalar"
    description = f"loops {loops}, {vectors}" + (f", {len(tasks)} tasks" if is_threaded else "")
    source = emitter.source(KERNEL_ARGUMENTS)
    return Kernel(source, emitter.access.params, tasks, is_threaded, work, writes_input, description)


def _kernel_like(nest: Nest, known: dict[Hashable, tuple[Kernel, list[Buffer]]]) -> Kernel:
    """The kernel of `nest`, from that of an earlier one if the two are alike."""
    key, buffers = likeness(nest)
    kernel, others = known.get(key) or known.setdefault(key, (kernel_for(nest, machine.host()), buffers))
    own = dict(zip(others, buffers))
    return kernel._replace(params=[(own[each[0]], each[1]) if type(each) is tuple else each for each in kernel.params])


def _compiled(kernels: Sequence[Kernel]) -> list[machine.Code]:
    """The code of each kernel. The sources among its parameters are compiled too, and replaced by their addresses."""
    places = [[at for at, param in enumerate(kernel.params) if type(param) is Source] for kernel in kernels]
    called = [kernel.params[at] for kernel, own in zip(kernels, places) for at in own]
    codes = iter(machine.compiled([*called, *[kernel.source for kernel in kernels]]))
    callees = [tuple(itertools.islice(codes, len(own))) for own in places]
    for kernel, own, routines in zip(kernels, places, callees):
        for at, routine in zip(own, routines):
            kernel.params[at] = routine.address
    return [code._replace(callees=routines) for code, routines in zip(codes, callees)]


class CpuTarget(Target):
    costs = CpuCosts()
    uses_arena = has_native_loops = True
    writers = MappingProxyType(
        {p.MATMUL: np.matmul} | {op: Device("cpu")._ops[op.name] for op in (p.FFTN, p.IFFTN, p.RFFTN, p.IRFFTN)}
    )

    def joined(self, body: list[Instruction], around: Surroundings) -> list[Instruction]:
        return with_blocked_products(body, around, machine.host())

    def regrouped(self, nests: list[Nest]) -> list[Nest]:
        return with_row_ends(nests)

    def optimize(self, nest: Nest) -> tuple[list[Nest], list[Buffer]]:
        if not nest.stores:
            return [nest], []
        nest = unrolled(nest) if nest.scatter else nest if nest.ordered else unrolled(coalesced(nest))
        if len(nest.variables) < 2 and not any(expr.op is Form.REDUCE for expr in walk(nest.values)):
            return [nest], []
        bits = machine.host().vector_bits
        lanes = choose_lanes(nest, bits)
        (*copies, nest), scratch = packed(nest, lanes)
        nest.lanes = choose_lanes(nest, bits) if copies else lanes
        return [*copies, *tiled(nest, nest.lanes, bits)], scratch

    def compile(self, batches: Sequence[Sequence[Nest]]) -> list[Launcher]:
        known: dict[Hashable, tuple[Kernel, list[Buffer]]] = {}
        kernels = [[_kernel_like(nest, known) for nest in batch] for batch in batches]
        codes = iter(_compiled([kernel for batch in kernels for kernel in batch]))
        return [_launch(batch, [next(codes) for _ in batch]) for batch in kernels]

    def compile_control(self, control: Control) -> Launcher:
        return _launch_control(control)

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Native]:
        return memory.allocator(shape, dtype)


def _jobs(
    kernels: Sequence[Kernel], codes: Sequence[machine.Code], holders: dict[Buffer, int], may_stop: Sequence[bool]
) -> tuple[list[int], Native]:
    """The words of the kernels' jobs, and the array that they point into. `holders` gains each new operand."""
    params = [[*resolved_params(kernel.params, holders), *kernel.table] for kernel in kernels]
    words = [itertools.chain(own, *kernel.tasks) for own, kernel in zip(params, kernels)]
    data = np.fromiter(itertools.chain.from_iterable(words), np.int64)
    jobs, address = [], data.ctypes.data
    for kernel, code, own, stops in zip(kernels, codes, params, may_stop):
        bounds, per_task, tasks = address + 8 * len(own), len(kernel.tasks[0]), len(kernel.tasks)
        jobs += [code.address, address, bounds, per_task, tasks, kernel.is_threaded, stops]
        address = bounds + 8 * per_task * tasks
    return jobs, data


def _starter(operands: int, jobs: list[int], kernels: Sequence[Kernel], *kept: object) -> Callable[..., None]:
    """A function of the operands' arrays that runs `jobs`. They hold only addresses, so `kept` must live as long."""
    table = np.array([operands, len(jobs) // JOB_WORDS, *jobs], np.int64)
    threads, is_threaded = pool(), any(kernel.is_threaded for kernel in kernels)
    function = partial(threads.launch_with_workers if is_threaded else threads.launch, table.ctypes.data)
    function.__dict__["keep"] = table, kept
    return function


def _launch(kernels: list[Kernel], codes: list[machine.Code]) -> Launcher:
    holders: dict[Buffer, int] = {}
    is_long = sum(kernel.work for kernel in kernels) > _LONG
    writers = [at for at, kernel in enumerate(kernels) if kernel.writes_input]
    # Once the first write to an input has begun, nothing stops before the last has ended.
    unstoppable = range(writers[0], writers[-1] + 1) if writers else ()
    jobs, data = _jobs(kernels, codes, holders, [is_long and at not in unstoppable for at in range(len(kernels))])
    function = _starter(len(holders), jobs, kernels, data, codes)
    return Launcher(function, list(holders), [kernel.description for kernel in kernels])


def _launch_control(control: Control) -> Launcher:
    host, nests = machine.host(), nests_in(control)
    large = {id(nest): kernel_for(nest, host) for nest in too_large_to_unroll(nests)}
    kernels = list(large.values())
    codes = _compiled(kernels)
    slots: dict[Buffer, int] = {}
    jobs, data = _jobs(kernels, codes, slots, [kernel.work > _LONG for kernel in kernels])
    called = {
        key: Job(at, len(kernel.tasks) == 1, kernel.is_threaded, kernel.work)
        for at, (key, kernel) in enumerate(large.items())
    }
    in_memory = {param[0] for kernel in kernels for param in kernel.params if isinstance(param, tuple)}
    driver = Driver(control, called, in_memory, slots, host.has_fma)
    (code,) = machine.compiled([driver.source])
    params = np.array([*[each.address for each in pool().for_loops], *jobs, *[0] * driver.pace_words], np.int64)
    job = [code.address, params.ctypes.data, 0, 0, 1, False, True]
    start = _starter(len(driver.holders) + 1, job, kernels, data, codes, code, params)
    positions = [driver.holders.index(buffer) for buffer in driver.swapped]
    status_words, evidence = driver.status_words, driver.evidence
    checks = [(native_of(check), len(check.operands), check.params) for check in driver.checks]

    def run(arrays: tuple[Native, ...], *detours: Callable[[Sequence[int]], None]) -> list[Native]:
        status = np.zeros(status_words, np.int64)
        words = status.data
        places = words[PLACES:]

        def detour() -> None:
            detours[-1 - words[0]](places)

        words[1] = id(detour)
        start((*arrays, status))
        if (failed := words[0]) > 0:
            check, operands, parameters = checks[failed - 1]
            check(*status[evidence:][:operands], *parameters)
        return [arrays[positions[origin]] for origin in places[: len(positions)]]

    descriptions = [large[id(nest)].description if id(nest) in large else "unrolled" for nest in nests]
    return Launcher(run, driver.holders, descriptions, driver.swapped)
