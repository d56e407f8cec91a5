"""Lets each target reshape its kernels' loops."""

from ..runtime.program import Program
from ..target import Targets


def optimize(program: Program, targets: Targets) -> Program:
    for launch in program.launches():
        for kernel in launch.kernels:
            optimized = [targets[launch.device].optimize(nest) for nest in kernel.nests]
            kernel.nests = [nest for nests, _ in optimized for nest in nests]
            kernel.scratch += [buffer for _, scratch in optimized for buffer in scratch]
    return program
