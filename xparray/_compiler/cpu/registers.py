"""Chooses which nests of a native loop are unrolled into it, and which of its buffers are registers."""

from collections.abc import Mapping
from itertools import accumulate
from typing import TypeVar

from ..loops.nests import Buffer, Nest, Owner, evaluations, iterations
from ..runtime.program import Control, Loop, Swap, accesses, flattened
from .scalars import scalar_work

T = TypeVar("T")

# Beyond this many instructions, or numbers in an array, a vector kernel repays its call.
_SMALL_NEST, _SMALL_BUFFER = 200, 36
# The same for a whole loop. LLVM's time grows faster than these, above all with stores.
_MAX_UNROLLED, _MAX_REGISTERS, _STORE = 8000, 400, 10


def _cheapest(costs: Mapping[T, int], budget: int) -> list[T]:
    ordered = sorted(costs, key=costs.__getitem__)
    return [each for each, total in zip(ordered, accumulate(map(costs.__getitem__, ordered))) if total <= budget]


def too_large_to_unroll(nests: list[Nest]) -> list[Nest]:
    """Those with no stores are routines, such as products."""
    costs = {}
    for at, nest in enumerate(nests):
        work, size = scalar_work(nest), iterations(nest.variables)
        has_loops = size > 1 or max(evaluations(nest).values(), default=0) > 1
        if nest.stores and (not has_loops or (work <= _SMALL_NEST and size <= _SMALL_BUFFER)):
            costs[at] = work + _STORE * size * len(nest.stores)
    unrolled = set(_cheapest(costs, _MAX_UNROLLED))
    return [nest for at, nest in enumerate(nests) if at not in unrolled]


def in_registers(control: Control, in_memory: set[Buffer]) -> list[Buffer]:
    """The small buffers that `control` writes, and that no kernel needs in memory."""
    within = list(flattened([control]))
    wholes = {rows.whole for each in within if isinstance(each, Loop) for rows in each.scanned + each.stacked}
    sizes = {
        buffer: buffer.scalars
        for buffer in accesses(control)[1]
        if buffer.owner is Owner.RUN and buffer not in in_memory and buffer not in wholes
        if buffer.scalars <= _SMALL_BUFFER
    }
    chosen = _cheapest(sizes, _MAX_REGISTERS)
    pairs = [(each.first, each.second) for each in within if isinstance(each, Swap)]
    while mixed := {buffer for a, b in pairs if (a in chosen) != (b in chosen) for buffer in (a, b)}:
        chosen = [buffer for buffer in chosen if buffer not in mixed]
    return chosen
