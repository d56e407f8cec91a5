"""Carries gradients backwards along the solution of a differential equation.

The solution itself is only ever computed forwards, from checkpoints: backwards, a dissipative equation is unstable.
"""

import array
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import xparray as xp
from xparray import Array

from ._dormand_prince import (
    ERROR_WEIGHTS,
    Clock,
    Step,
    Tolerance,
    first_slope,
    given_steps,
    length_factor,
    seven_stages,
    step_between,
)
from ._kernels import largest
from ._runge_kutta import EqualSteps, Options, Slope, State

T = TypeVar("T")
# The equation for given values of its parameters.
Field = Callable[[State], Slope]

# With this many, 1,000 steps are taken again 4 times at most, and 100,000 steps 10 times.
_CHECKPOINTS = 10


def row(index: int, arrays: State) -> State:
    return [part[index, ...] for part in arrays]


def _stride(count: int, slots: int) -> int:
    """How far into `count` states to put the next checkpoint, with `slots` for it, later ones and the first state."""
    sweeps = next(sweeps for sweeps in itertools.count(1) if math.comb(slots + sweeps, slots) >= count)
    return max(count - math.comb(slots - 1 + sweeps, sweeps), math.comb(slots + sweeps - 2, slots), 1)


def in_reverse(advance: Callable[[int, T], T], first: T, count: int) -> Iterator[tuple[int, T]]:
    """The `count` states that `advance` leads through, numbered and last first, by Griewank's binomial checkpoints."""
    kept = [(0, first)]
    while kept:
        index, state = kept[-1]
        if index == count - 1:
            yield kept.pop()
            count -= 1
            continue
        stop = index + _stride(count - index, _CHECKPOINTS + 1 - len(kept))
        for number in range(index, stop):
            state = advance(number, state)
        kept.append((stop, state))


def checkpointed_steps(f: Slope, clock: Clock, y0: State, grid: Sequence[float]) -> Iterator[Step]:
    """The steps between the distances in `grid`, last first."""

    def advance(index: int, start: tuple[State, State]) -> tuple[State, State]:
        step = step_between(f, clock, grid[index], grid[index + 1], *start)
        return step.new, step.slopes[-1]

    for index, start in in_reverse(advance, (y0, first_slope(f, clock, y0)), len(grid) - 1):
        yield step_between(f, clock, grid[index], grid[index + 1], *start)


class FixedAdjoint:
    """Differentiates one step at a time, which gives the same gradients as differentiating all at once."""

    def __init__(self, field: Field, parameters: State, t: Array, solution: State, options: Options) -> None:
        self.field, self.parameters, self.t, self.solution, self.options = field, parameters, t, solution, options

    def back_from(self, index: int, adjoint: State, totals: State) -> tuple[State, State]:
        """The gradients by the state and the parameters, carried from output `index` to the one before."""
        steps = EqualSteps(self.t[index - 1], self.t[index], self.options)

        def advance(substep: int, parameters: State, y: State) -> State:
            return steps.take(self.field(parameters), substep, y)

        first = row(index - 1, self.solution)
        for substep, y in in_reverse(functools.partial(steps.take, self.field(self.parameters)), first, steps.count):
            for_parameters, adjoint = xp.vjp(functools.partial(advance, substep), self.parameters, y)[1](adjoint)
            totals = list(map(xp.add, totals, for_parameters))
        return adjoint, totals


class AdaptiveAdjoint:
    """Solves Pontryagin's adjoint equations along `steps`, last first, dividing them as its own error demands.

    `grid` collects the distances that it stops at. A NaN in a gradient is left to spread: no step would avoid it.
    """

    def __init__(self, field: Field, parameters: State, clock: Clock, steps: Iterator[Step], options: Options) -> None:
        self.field, self.parameters, self.clock, self.options = field, parameters, clock, options
        self.grid = array.array("d", [clock.total])
        self._steps, self._step = steps, next(steps)
        # Where the solution is at rest its steps are so long that they could pass over all that the gradient feels.
        self._length = clock.total / 100
        self._spare_steps = options.max_steps
        self._scale = 1e-20

    def slopes(self, now: Array, y: State, adjoint: State) -> State:
        _, pull_back = xp.vjp(lambda y, parameters: self.field(parameters)(now, y), y, self.parameters)
        for_y, for_parameters = pull_back([-part for part in adjoint])
        return [*for_y, *for_parameters]

    def _tolerance(self, adjoint: State) -> Tolerance:
        """The equations are linear, so `atol` shrinks with the gradient that comes in: a small loss is as accurate."""
        sizes = [float(largest(xp.abs(part), None)) for part in xp.stop_gradient(adjoint)]
        self._scale = min(1.0, max(self._scale, *sizes))
        return Tolerance(self.clock, self.options.rtol, self.options.atol * self._scale, skip_nan=True)

    def _attempt(self, here: float, there: float, state: State, slope: State | None) -> tuple[State, list[State]]:
        clock, step = self.clock, self._step
        offset, h = clock.span(step.start, here), clock.span(here, there)

        def stage(fraction: float, state: State) -> State:
            y = step.old if (there, fraction) == (step.start, 1) else step.state_after(offset + fraction * h)
            return self.slopes(clock.time(here, there, fraction), y, state[: len(y)])

        return seven_stages(stage, state, h, slope or stage(0.0, state))

    def back_from(self, index: int, adjoint: State, totals: State) -> tuple[State, State]:
        """The gradients by the state and the parameters, carried from output `index` to the one before."""
        stop, here = self.clock.outputs[index - 1 : index + 1]
        tolerance, state, slope, growth = self._tolerance(adjoint), adjoint + totals, None, 10.0
        # Each is measured alone, so that a large array cannot hide the error of a small one.
        groups = [slice(at, at + 1) for at in range(len(state))]
        while here > stop:
            if here == self._step.start:
                self._step = next(self._steps)
            goal, shortest = max(stop, self._step.start), self.clock.shortest_step(here)
            pieces = math.ceil((here - goal) / max(self._length, shortest))
            there = goal if pieces == 1 else here - (here - goal) / pieces
            new, slopes = self._attempt(here, there, state, slope)
            length = here - there
            error = max(
                tolerance.norm(state[group], new[group], length, ERROR_WEIGHTS, [each[group] for each in slopes])
                for group in groups
            )
            is_accepted = error <= 1 or self._length <= shortest
            factor = length_factor(error, growth)
            # A step that was cut short at the goal says nothing against a longer one.
            self._length = max(length * factor, self._length if factor >= 1 else 0.0)
            slope, growth = slopes[0], 1.0
            if is_accepted:
                here, state, slope, growth = there, new, slopes[-1], 10.0
                self.grid.append(here)
            if here != goal:
                self._spare_steps -= 1
                if self._spare_steps < 0:
                    raise self.clock.out_of_steps(here, self.options, " for the gradient")
        return state[: len(adjoint)], state[len(adjoint) :]


class _Rehearsal(AdaptiveAdjoint):
    """Wanted only for its grid. So a derivative that is not finite, which may never be asked for, counts as zero."""

    def slopes(self, now: Array, y: State, adjoint: State) -> State:
        return [xp.where(xp.isfinite(part), part, 0.0) for part in xp.stop_gradient(super().slopes(now, y, adjoint))]


def _arbitrary(like: State) -> State:
    """Fixed values without a pattern, so that no mode of an equation is likely to be at right angles to them."""
    found, start = [], 1
    for part in like:
        count = xp.arange(start, start + part.size, device=part.device) % 4093
        values = xp.astype(xp.sin(xp.square(xp.astype(count, xp.finfo(part.dtype).dtype))), part.dtype)
        turn = 0.6 + 0.8j if xp.isdtype(part.dtype, "complex floating") else 1.0
        found.append(xp.reshape(turn * values, part.shape))
        start += part.size
    return found


def refined(
    field: Field, parameters: State, clock: Clock, y0: State, grid: Sequence[float], options: Options
) -> Sequence[float]:
    """`grid` with the output times, divided until the gradient of an arbitrary sum of outputs meets the tolerances."""
    y0, parameters = xp.stop_gradient((y0, parameters))
    f = field(parameters)
    steps = list(given_steps(lambda now, y: xp.stop_gradient(f(now, y)), clock, y0, grid))
    rehearsal, weights = _Rehearsal(field, parameters, clock, reversed(steps), options), _arbitrary(y0)
    adjoint, totals = list(map(xp.zeros_like, y0)), list(map(xp.zeros_like, parameters))
    for index in range(len(clock.outputs) - 1, 0, -1):
        # Equal weights would cancel at times that are half a period apart.
        share = 2 + math.sin(index * index)
        adjoint = [part + share * weight for part, weight in zip(adjoint, weights)]
        adjoint, totals = rehearsal.back_from(index, adjoint, totals)
    return rehearsal.grid[::-1]
