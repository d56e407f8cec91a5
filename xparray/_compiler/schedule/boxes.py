"""The parts into which loops are cut so that their indices are affine."""

from typing import NamedTuple

from ..._core.shapes import Shape
from ..loops.expressions import (
    Index,
    Var,
    combine,
)
from ..loops.indices import Refine, loop_variables


class Box(NamedTuple):
    """A part of an index space: where it starts, and for each of its loops the axis, the step and the extent."""

    origin: tuple[int, ...]
    loops: tuple[tuple[int, int, int], ...]

    @classmethod
    def whole(cls, shape: Shape) -> "Box":
        return cls((0,) * len(shape), tuple((axis, 1, size) for axis, size in enumerate(shape) if size > 1))

    def indexed(self, taken: frozenset[Var]) -> tuple[Index, tuple[Var, ...]]:
        entries, variables = loop_variables(tuple(extent for _, _, extent in self.loops), taken)
        return tuple(
            combine([(entry, step) for entry, (axis, step, _) in zip(entries, self.loops) if axis == at], start)
            for at, start in enumerate(self.origin)
        ), variables

    def refined(self, position: int, request: Refine) -> "list[Box]":
        axis, step, extent = self.loops[position]

        def with_loops(shift: int, *loops: tuple[int, int, int]) -> Box:
            origin = tuple(start + shift * step * (at == axis) for at, start in enumerate(self.origin))
            kept = tuple(loop for loop in loops if loop[2] > 1)
            return Box(origin, self.loops[:position] + kept + self.loops[position + 1 :])

        if request.into_two_loops:
            return [with_loops(0, (axis, step * request.at, extent // request.at), (axis, step, request.at))]
        return [with_loops(0, (axis, step, request.at)), with_loops(request.at, (axis, step, extent - request.at))]
