"""Explicit Runge-Kutta methods on a state that is a list of arrays."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import xparray as xp
from xparray import Array
from xparray._portable.checks import Progress
from xparray._portable.compiling import Kernel

State = list[Array]
Slope = Callable[[Array, State], State]
# Takes the fraction of a step that has passed, in place of the time.
Stage = Callable[[float, State], State]
Row = tuple[float, ...]


class Tableau(NamedTuple):
    """Butcher's coefficients: a time and a row for each stage after the first, and the weights of the step."""

    fractions: Row
    stages: tuple[Row, ...]
    weights: Row


class Options(NamedTuple):
    method: str
    substeps: int
    rtol: float
    atol: float
    max_steps: int


# Dormand and Prince (1980). The seventh stage is the slope at the new point, and the first of the next step.
TABLEAUS = {
    "euler": Tableau((), (), (1.0,)),
    "rk4": Tableau((1 / 2, 1 / 2, 1.0), ((1 / 2,), (0.0, 1 / 2), (0.0, 0.0, 1.0)), (1 / 6, 1 / 3, 1 / 3, 1 / 6)),
    "dopri5": Tableau(
        (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1.0),
        (
            (1 / 5,),
            (3 / 40, 9 / 40),
            (44 / 45, -56 / 15, 32 / 9),
            (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
            (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
        ),
        (35 / 384, 0.0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
    ),
}


def size_of(y: State) -> int:
    return sum(part.size for part in y)


def in_precision(number: Array, like: Array) -> Array:
    return number if number.dtype == like.dtype else xp.astype(number, xp.finfo(like.dtype).dtype, copy=False)


def weighted_sum(weights: Row, slopes: Sequence[Array]) -> Array:
    first, *rest = (k if weight == 1 else weight * k for weight, k in zip(weights, slopes) if weight)
    return sum(rest, first)


@Kernel
def advanced(y: State, h: Array, weights: Row, slopes: list[State]) -> State:
    return [part + in_precision(h, part) * weighted_sum(weights, ks) for part, ks in zip(y, zip(*slopes))]


def take_step(f: Stage, tableau: Tableau, y: State, h: Array, first: State) -> tuple[State, list[State]]:
    """The state after a step of `h` from `y`, whose slope is `first`, and the slopes of all stages."""
    advance, slopes = advanced.sized(size_of(y)), [first]
    for fraction, row in zip(tableau.fractions, tableau.stages):
        slopes.append(f(fraction, advance(y, h, row, slopes)))
    return advance(y, h, tableau.weights, slopes), slopes


class EqualSteps:
    """The substeps of a fixed-step method from one output time to the next."""

    def __init__(self, start: Array, end: Array, options: Options) -> None:
        self.start, self.end, self.count = start, end, options.substeps
        self.tableau, self.h = TABLEAUS[options.method], (end - start) / options.substeps

    def take(self, f: Slope, substep: int, y: State) -> State:
        now = self.start + substep * self.h

        def stage(fraction: float, y: State) -> State:
            # Rounding could carry the sum past the end, where `f` may be undefined.
            is_end = fraction == 1 and substep == self.count - 1
            return f(self.end if is_end else now + fraction * self.h, y)

        return take_step(stage, self.tableau, y, self.h, f(now, y))[0]


def fixed_steps(f: Slope, y: State, t: Array, options: Options, report: Progress) -> Iterator[State]:
    """The state at each of the times after the first."""
    intervals = t.shape[0] - 1
    for index in range(intervals):
        steps = EqualSteps(t[index], t[index + 1], options)
        for substep in range(steps.count):
            y = steps.take(f, substep, y)
            report(index * steps.count + substep + 1, intervals * steps.count)
        yield y
