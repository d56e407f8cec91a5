"""Describes a program for `explain`: its kernels, what was not fused, and why."""

from collections.abc import Iterator, Mapping
from itertools import islice

from ..._core.ops import Family
from ..loops.nests import Buffer
from ..target import Launcher
from .calls import TESTED_INLINE
from .program import Allocate, Branch, Call, Control, Delivery, Free, Instruction, Kernel, Launch, Program, flattened

_NESTS_SHOWN = 4


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _is_shown(call: Call) -> bool:
    return call.op.family is not Family.PART


def _kernel_lines(kernel: Kernel, nests: list[str]) -> Iterator[str]:
    ops = ", ".join(name if count == 1 else f"{name} x{count}" for name, count in kernel.ops.items())
    stored = ", ".join(f"{buffer.dtype._name}{list(buffer.shape)}" for buffer in kernel.results)
    yield f"kernel -> {stored}{', in place' * any(nest.in_place for nest in kernel.nests)}: {ops or 'copy'}"
    yield from [f"    {line}" for line in nests[:_NESTS_SHOWN]]
    if len(nests) > _NESTS_SHOWN:
        yield f"    and {len(nests) - _NESTS_SHOWN} more sets of loops"
    if kernel.reason:
        yield f"    stored because {kernel.reason}"


def _headers(control: Control) -> list[str]:
    if isinstance(control, Branch):
        return ["branch if true", "branch if false"]
    return [f"loop of {_counted(control.count, 'step')}" if isinstance(control.count, int) else "while loop"]


def _lines(
    body: list[Instruction], launchers: Mapping[Instruction, Launcher], native: Iterator[str] | None = None
) -> Iterator[str]:
    """`native` describes the nests of the native loop or branch that `body` is in."""
    for instruction in body:
        descriptions = iter(launchers[instruction].descriptions) if instruction in launchers else native
        if isinstance(instruction, Launch):
            assert descriptions is not None
            for kernel in instruction.kernels:
                yield from _kernel_lines(kernel, list(islice(descriptions, len(kernel.nests))))
        elif isinstance(instruction, Call) and native and instruction.op in TESTED_INLINE:
            yield f"inline {instruction.op.name}"
        elif isinstance(instruction, Call) and _is_shown(instruction):
            in_place = ", in place" * (instruction.delivery is Delivery.IN_PLACE)
            yield f"library call {instruction.op.name}{in_place}: not fused, as {instruction.reason}"
        elif isinstance(instruction, Control):
            for header, block in zip(_headers(instruction), instruction.blocks):
                yield f"{header}, {'in native code' if descriptions else 'run from Python'}:"
                yield from [f"    {line}" for line in _lines(block, launchers, descriptions)]


def _temporaries(program: Program) -> int:
    """The most bytes that kernels' temporaries take at once on a device that allocates each by itself."""
    outputs, most = {buffer for buffer, _ in program.outputs}, 0
    live: set[Buffer] = set()
    for each in program.instructions():
        if isinstance(each, Allocate) and each.buffer not in outputs and not each.buffer.device._backend.in_host_memory:
            live.add(each.buffer)
            most = max(most, sum(buffer.nbytes for buffer in live))
        elif isinstance(each, Free):
            live.discard(each.buffer)
    return most


def explain(program: Program, launchers: Mapping[Instruction, Launcher]) -> str:
    kernels = sum(len(launch.kernels) for launch in program.launches())
    inline = {each for each in flattened(launchers) if isinstance(each, Call) and each.op in TESTED_INLINE}
    calls = sum(isinstance(each, Call) and _is_shown(each) and each not in inline for each in program.instructions())
    temporaries = _temporaries(program) if program.arena is None else program.arena.nbytes
    lines = [f"{_counted(kernels, 'kernel')}, {_counted(calls, 'library call')}, {temporaries} bytes of temporaries"]
    if program.is_mirrored:
        lines.append("all axes are reversed, as the inputs are in Fortran order")
    return "\n".join([*lines, *_lines(program.body, launchers)])
