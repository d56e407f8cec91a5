"""Joins neighbouring launches, so that a run of kernels costs one call from Python."""

from dataclasses import replace

from ..target import Targets
from .program import Allocate, Control, Free, Instruction, Launch, Program

# Without an arena, a kernel's result is to reuse what earlier ones freed. Only so many bytes may wait for their batch.
_MAX_HELD = 1 << 22


def _bytes_freed(held: list[Instruction]) -> int:
    return sum(each.buffer.nbytes for each in held if isinstance(each, Free))


def _batched(body: list[Instruction], targets: Targets) -> list[Instruction]:
    done: list[Instruction] = []
    batch: Launch | None = None
    held: list[Instruction] = []  # the open batch, and the frees that wait for it
    for instruction in body:
        if isinstance(instruction, Allocate):
            if batch is not None and not targets[batch.device].uses_arena and _bytes_freed(held) > _MAX_HELD:
                done += held
                batch, held = None, []
            done.append(instruction)
        elif isinstance(instruction, Launch):
            kernels = [kernel for kernel in instruction.kernels if kernel.nests]
            if batch is not None and batch.device is instruction.device:
                batch.kernels += kernels
            elif kernels:
                done += held
                batch = Launch(instruction.device, kernels)
                held = [batch]
        elif isinstance(instruction, Free) and batch is not None:
            held.append(instruction)
        else:
            done += held
            batch, held = None, []
            for block in instruction.blocks if isinstance(instruction, Control) else ():
                block[:] = _batched(block, targets)
            done.append(instruction)
    return done + held


def batch_launches(program: Program, targets: Targets) -> Program:
    return replace(program, body=_batched(program.body, targets))
