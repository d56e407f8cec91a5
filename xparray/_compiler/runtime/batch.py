"""Joins neighbouring launches, so that a run of kernels costs one call from Python."""

from dataclasses import replace

from ..target import Targets
from .program import Allocate, Control, Free, Instruction, Launch, Program


def _batched(body: list[Instruction], targets: Targets) -> list[Instruction]:
    done: list[Instruction] = []
    batch: Launch | None = None
    held: list[Instruction] = []  # the open batch, and the frees that wait for it
    for instruction in body:
        if isinstance(instruction, Allocate):
            done.append(instruction)
        elif isinstance(instruction, Launch):
            kernels = [kernel for kernel in instruction.kernels if kernel.nests]
            if batch is not None and batch.device is instruction.device:
                batch.kernels += kernels
            elif kernels:
                done += held
                batch = Launch(instruction.device, kernels)
                held = [batch]
        elif isinstance(instruction, Free) and batch is not None and targets[batch.device].uses_arena:
            # Without an arena it cannot wait, as the next kernel's result is to reuse this memory.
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
