"""Lets each target join its products with their neighbours, and reshape its kernels' loops."""

from ..loops.nests import Buffer
from ..runtime.program import Control, Instruction, Launch, Loop, Program, Surroundings, accesses, flattened
from ..target import Targets


def _product_launches(body: list[Instruction]) -> list[Launch]:
    launches = [each for each in flattened(body) if isinstance(each, Launch)]
    return [each for each in launches if any(nest.is_product for kernel in each.kernels for nest in kernel.nests)]


def _used(body: list[Instruction]) -> set[Buffer]:
    return {buffer for instruction in body for buffers in accesses(instruction) for buffer in buffers}


def _join(body: list[Instruction], around: Surroundings, targets: Targets) -> None:
    done: list[Instruction] = []
    for instruction in body:
        if isinstance(instruction, Control) and _product_launches([instruction]):
            needed = around.needed | _used([each for each in body if each is not instruction])
            changing = set(accesses(instruction)[1]) if isinstance(instruction, Loop) else None
            for block in instruction.blocks:
                _join(block, Surroundings(needed, changing, done), targets)
        done.append(instruction)
    for target in {targets[launch.device] for launch in _product_launches(done)}:
        done = target.joined(done, around)
    body[:] = done


def optimize(program: Program, targets: Targets) -> Program:
    _join(program.body, Surroundings({buffer for buffer, _ in program.outputs}, None, []), targets)
    for launch in program.launches():
        for kernel in launch.kernels:
            target = targets[launch.device]
            optimized = [target.optimize(nest) for nest in target.regrouped(kernel.nests)]
            kernel.nests = [nest for nests, _ in optimized for nest in nests]
            kernel.scratch += [buffer for _, scratch in optimized for buffer in scratch]
    return program
