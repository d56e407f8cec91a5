"""Plans a program's memory: when each buffer is allocated and freed, or where in the arena it lies."""

from collections import defaultdict
from dataclasses import replace

from ..._core.dtypes import uint8
from ..loops.nests import Buffer, Owner
from ..target import Targets
from .program import Allocate, Control, Free, Instruction, Loop, Program, Swap, accesses, library_results


class _Arena:
    """Offsets for temporaries within one allocation. Memory that a dead one leaves goes to the next that fits."""

    def __init__(self) -> None:
        self.size = 0
        self.gaps: dict[int, list[int]] = defaultdict(list)
        self.sizes: dict[Buffer, int] = {}

    def take(self, buffer: Buffer) -> None:
        # The odd cache line keeps arrays of one size from competing for the same cache sets.
        needed = -(-buffer.nbytes // 64) * 64 | 64
        size = min([size for size, gaps in self.gaps.items() if gaps and needed <= size <= 4 * needed], default=0)
        buffer.offset = self.gaps[size].pop() if size else self.size
        self.sizes[buffer] = size or needed
        self.size += 0 if size else needed

    def give_back(self, buffer: Buffer) -> None:
        self.gaps[self.sizes[buffer]].append(buffer.offset)


class _Planner:
    def __init__(self, program: Program, targets: Targets) -> None:
        self.targets = targets
        self.arena = _Arena()
        self.outputs = {buffer for buffer, _ in program.outputs}
        swaps = [each for each in program.instructions() if isinstance(each, Swap)]
        self.own_arrays = self.outputs | {buffer for swap in swaps for buffer in (swap.first, swap.second)}
        self.from_library = library_results(program.body)
        self.live: set[Buffer] = set()

    def block(self, body: list[Instruction], kept: set[Buffer]) -> list[Instruction]:
        """`body` with its allocations. The buffers that it uses die within it, unless they are `kept`."""
        touched = [accesses(instruction) for instruction in body]
        last_use = {buffer: time for time, (reads, writes) in enumerate(touched) for buffer in reads + writes}
        planned: list[Instruction] = []
        for time, (instruction, (reads, writes)) in enumerate(zip(body, touched)):
            used = dict.fromkeys(reads + writes)
            if isinstance(instruction, Control):
                # What comes from before the loop, or is wanted after it, must last through every turn.
                lasting = {each for each in used if each in self.live or each in kept or last_use[each] > time}
                lasting.update(rows.whole for rows in (instruction.stacked if isinstance(instruction, Loop) else ()))
                planned += self.allocations([each for each in writes if each in lasting])
                for block in instruction.blocks:
                    block[:] = self.block(block, lasting)
                planned.append(replace(instruction, lasting=lasting))
            else:
                planned += [*self.allocations(writes), instruction]
            planned += self.frees([each for each in used if last_use[each] == time and each not in kept])
        return planned

    def allocations(self, buffers: list[Buffer]) -> list[Allocate]:
        made = []
        for buffer in buffers:
            if buffer.owner is not Owner.RUN or buffer in self.live:
                continue
            self.live.add(buffer)
            if buffer in self.from_library:
                continue
            if self.targets[buffer.device].uses_arena and buffer not in self.own_arrays:
                self.arena.take(buffer)
            else:
                made.append(Allocate(buffer))
        return made

    def frees(self, buffers: list[Buffer]) -> list[Free]:
        dead = [buffer for buffer in buffers if buffer in self.live]
        self.live.difference_update(dead)
        for buffer in dead:
            if buffer in self.arena.sizes:
                self.arena.give_back(buffer)
        return [Free(buffer) for buffer in dead if buffer not in self.arena.sizes]


def plan_memory(program: Program, targets: Targets) -> Program:
    planner = _Planner(program, targets)
    body = planner.block(program.body, planner.outputs)
    tenants = list(planner.arena.sizes)
    if not tenants:
        return replace(program, body=body)
    arena = Buffer.contiguous((planner.arena.size,), uint8, tenants[0].device)
    for buffer in tenants:
        buffer.arena = arena
    return replace(program, body=[Allocate(arena), *body], arena=arena)
