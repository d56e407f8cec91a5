"""The stages from a recording to a function that runs, in order."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

from .._core.backend import Native
from .._core.devices import Device
from .._core.process import load
from .._tracing.graph import CONSTANT, Node
from .cpu.target import CpuTarget
from .graph.computation import Computation
from .graph.fuse import fuse
from .graph.inline import inline
from .graph.mirror import mirror
from .graph.pad import pad
from .graph.placement import Placement
from .graph.recompute import recompute
from .graph.simplify import simplify
from .loops.expressions import interning
from .loops.nests import Buffer
from .replay import replay
from .runtime.batch import batch_launches
from .runtime.explain import explain
from .runtime.link import compile_launches, link
from .runtime.plan import plan_memory
from .runtime.program import Program
from .schedule.buffers import assign_buffers, caller_buffers
from .schedule.checks import defer_checks
from .schedule.control import pass_carries
from .schedule.instructions import write_program
from .schedule.lower import lower
from .schedule.optimize import optimize
from .schedule.steps import order
from .target import Target, Targets


class Recording(Protocol):
    inputs: list[Node]
    outputs: list[Node]
    writes: dict[int, Node]
    effects: list[Node]


class Executable(NamedTuple):
    """``run(*input_arrays)`` gives the list of output arrays, and updates the inputs that were written."""

    run: Callable[..., list[Native]]
    explanation: str
    rebinds: tuple[int, ...] = ()  # the inputs whose new payloads follow the outputs, last first


def _make_target(device: Device) -> Target | None:
    if device._backend.in_host_memory:
        return CpuTarget()
    if not isinstance(device._backend, load("xparray._backends.cupy.backend").CupyBackend):
        return None
    target: Target = load("xparray._compiler.cuda.target").CudaTarget(device._backend)
    return target


_TARGETS = Targets(_make_target)
_PLACEMENT, _IN_REGION = Placement(_TARGETS), Placement(_TARGETS, in_region=True)


def compile_recording(recording: Recording, strides: list[tuple[int, ...]]) -> Executable:
    """Compile for inputs that have the given strides, in bytes."""
    shapes = [node.shape for node in recording.outputs]
    computation = Computation(recording.inputs, strides, recording.outputs, shapes, recording.writes, recording.effects)
    nodes = computation.live_nodes()
    if lacking := [node.device for node in (*computation.inputs, *nodes) if _TARGETS.get(node.device) is None]:
        run = partial(replay, computation, [node for node in nodes if node.op is CONSTANT])
        explanation = f"Every op is a library call, as device '{lacking[0]}' has no code generator."
        return Executable(run, explanation, tuple(reversed(computation.writes)))
    computation = inline(computation, _PLACEMENT)
    computation = pad(computation)
    computation = mirror(computation, _PLACEMENT)
    computation = simplify(computation, _PLACEMENT)
    computation = recompute(computation, _PLACEMENT)
    with interning():
        return compile_program(_schedule(computation, caller_buffers(computation), _PLACEMENT))


def _schedule(computation: Computation, inputs: list[Buffer], placement: Placement) -> Program:
    fusion = fuse(computation, placement)
    steps = lower(fusion)
    steps = order(steps, computation, placement.in_region)
    buffers = assign_buffers(steps, computation, fusion, inputs)
    return write_program(computation, fusion, steps, buffers, placement, _schedule_region)


def _schedule_region(computation: Computation, inputs: list[Buffer]) -> Program:
    """The body of a loop or a side of a branch, which gives its results by writing to its inputs."""
    computation = pad(computation)
    computation = simplify(computation, _IN_REGION)
    computation = pass_carries(computation, inputs)
    return _schedule(computation, inputs, _IN_REGION)


def compile_program(program: Program) -> Executable:
    program = defer_checks(program, _TARGETS)
    program = optimize(program, _TARGETS)
    program = plan_memory(program, _TARGETS)
    program = batch_launches(program, _TARGETS)
    launchers = compile_launches(program, _TARGETS)
    return Executable(link(program, launchers, _TARGETS), explain(program, launchers))
