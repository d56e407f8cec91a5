"""Steps whose lengths follow an estimate of their error. They are chosen on constants, and have no gradient."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import xparray as xp
from xparray import Array, extra
from xparray._portable import checks, loops
from xparray._portable.compiling import Kernel
from xparray._portable.loops import Scalar, chosen, larger, scalar, smaller

from ._steppers import ADAPTIVE, Row, Slope, Span, State, Step, advanced, in_precision, interpolated, weighted_sum

# A state with its slope: that of the solution, and then those of any tangents that the steps must suit too.
Points = list[tuple[State, State]]
# Applies ``function(f, *point)`` to the solution's point, and its derivative to the others.
Lift = Callable[[Callable[..., Any], list[Any]], list[Any]]


class Options(NamedTuple):
    method: str
    substeps: int
    rtol: float
    atol: float
    max_steps: int


class Clock:
    """Measures an interval by the distance from its start, which keeps short steps exact at large times."""

    def __init__(self, first: Array, last: Array) -> None:
        self.first, self.last = scalar(first), scalar(last)
        self.total, self.direction = abs(self.last - self.first), chosen(self.last > self.first, 1.0, -1.0)

    def time(self, distance: Scalar) -> Scalar:
        time = self.first + self.direction * distance
        return chosen((distance < self.total) & (self.direction * (self.last - time) > 0), time, self.last)


class Walk(NamedTuple):
    """The last attempt at a step, from `points` at the distance `start`, and where it leaves the solution."""

    points: Points
    steps: list[Step]
    start: Scalar
    is_accepted: Scalar
    covered: Scalar
    time: Scalar
    length: Scalar  # of the next attempt, and 0 if there can be none
    tries: Scalar

    def state_at(self, clock: Clock, distance: Scalar) -> State:
        length, step = self.covered - self.start, self.steps[0]
        numbers = clock.direction * length, (distance - self.start) / length
        return [
            interpolated.sized(old.size)(old, new, slopes, *[in_precision(number, old) for number in numbers])
            for old, new, slopes in zip(self.points[0][0], step.y, zip(*step.slopes))
        ]


@Kernel
def _scaled_squares(
    old: Array, new: Array, weights: Row, terms: list[Array], factor: Array, rtol: Array, atol: Array
) -> Array:
    size = xp.abs(factor * weighted_sum(weights, terms)) / (atol + rtol * xp.maximum(xp.abs(old), xp.abs(new)))
    # Far beyond any error that is accepted, and its square cannot overflow in float32.
    return xp.sum(xp.square(xp.minimum(size, 1e14)))


class Controller:
    """Chooses the steps of one solution. `spare` is a number of steps that do not count towards `max_steps`.

    `report` is told each time that is reached.
    """

    def __init__(
        self, lift: Lift, y: State, options: Options, spare: int, report: Callable[[Scalar], object] | None = None
    ) -> None:
        self._lift, self._options, self._report = lift, options, report
        self._method, self._most_tries = ADAPTIVE[options.method], options.max_steps + spare
        self._tolerances = [[in_precision(each, part) for each in (options.rtol, options.atol)] for part in y]
        self._size = max(1, sum(part.size for part in y))
        self._epsilon = xp.finfo(checks.default_float(y[0].device)).eps

    def _norm(self, old: State, new: State, factor: Scalar, weights: Row, terms: list[State]) -> Scalar:
        """The root mean square of `factor` times a sum of `terms`, in units of the tolerance."""
        squares = [
            scalar(_scaled_squares.sized(a.size)(a, b, weights, list(ks), in_precision(factor, a), *tolerances))
            for a, b, ks, tolerances in zip(old, new, zip(*terms), self._tolerances)
        ]
        return (sum(squares[1:], squares[0]) / self._size) ** 0.5

    def _tangent_size(self, old: Array, new: Array, y: Array) -> Array:
        """What `rtol` is relative to. A tangent that dwarfs the solution, as in the jump of a relaxation oscillator,
        may shrink again and leave its errors behind. So it is held up to a thousand times tighter.
        """
        size = xp.maximum(xp.abs(old), xp.abs(new))
        least = max(1e-3, 1 / max(1.0, self._options.rtol / (100 * xp.finfo(y.dtype).eps)))
        return xp.minimum(size, xp.maximum(least * size, 1e2 * xp.maximum(xp.abs(y), 1.0)))

    def first(self, clock: Clock, states: list[State]) -> Walk:
        """The starting step is that of Hairer, Norsett and Wanner: from the sizes of y, y' and an estimate of y''."""

        def slopes_at(distance: Scalar, states: list[State]) -> list[State]:
            return self._lift(lambda f, y: f(clock.time(distance), y), [(y,) for y in states])

        slopes = slopes_at(0.0, states)
        y, slope = states[0], slopes[0]
        size, speed = self._norm(y, y, 1.0, (1.0,), [y]), self._norm(y, y, 1.0, (1.0,), [slope])
        extra.check(speed == speed, f"odeint: f gives NaN at y0, so {self._options.method} cannot choose a step.")
        trial = smaller(chosen(smaller(size, speed) > 1e-5, 0.01 * size / larger(speed, 1e-5), 1e-6), clock.total)
        moved = [advanced(part, in_precision(clock.direction * trial, part), (1.0,), [k]) for part, k in zip(y, slope)]
        ahead = slopes_at(trial, [moved, *states[1:]])[0]
        rate = larger(self._norm(y, y, 1.0, (1.0, -1.0), [ahead, slope]) / trial, larger(speed, 1e-30))
        length = smaller((0.01 / rate) ** (1 / self._method.order), 100 * trial)
        steps = [Step(y, [slope] * len(self._method.error_weights)) for y, slope in zip(states, slopes)]
        return Walk(list(zip(states, slopes)), steps, 0.0, True, 0.0, clock.first, length, 0)

    def _attempt(self, clock: Clock, walk: Walk) -> Walk:
        points = chosen(walk.is_accepted, [(step.y, step.slopes[-1]) for step in walk.steps], walk.points)
        start, end = walk.covered, smaller(walk.covered + walk.length, clock.total)
        span, taken = Span(walk.time, clock.direction * (end - start), clock.time(end)), end - start

        def step(f: Slope, y: State, slope: State) -> Step:
            return self._method.step(f, span, y, slope)

        steps, weights = self._lift(step, points), self._method.error_weights
        error = self._norm(points[0][0], steps[0].y, taken, weights, steps[0].slopes)
        for (old, _), (new, slopes) in zip(points[1:], steps[1:]):
            sizes = list(map(self._tangent_size, old, new, steps[0].y))
            error = error + self._norm(sizes, sizes, taken, weights, slopes)
        is_accepted = error <= 1
        factor = larger(0.9 * (error + 1e-30) ** (-1 / self._method.order), 0.2)
        length = taken * smaller(factor, chosen(walk.is_accepted, 10.0, 1.0))
        # A step that was cut short at the end of the interval says nothing against a longer one.
        length = chosen(is_accepted & (end == clock.total), larger(length, walk.length), length)
        covered, time = chosen(is_accepted, (end, span.end), (start, walk.time))
        if self._report:
            loops.when(is_accepted, functools.partial(self._report, time))
        can_go_on = (length >= 4 * self._epsilon * covered) & (length > 1e-30 * clock.total)
        return Walk(points, steps, start, is_accepted, covered, time, chosen(can_go_on, length, 0.0), walk.tries + 1)

    def can_try(self, walk: Walk) -> Scalar:
        return (walk.length > 0) & (walk.tries < self._most_tries)

    def past(self, clock: Clock, is_short: Callable[[Scalar], Scalar], walk: Walk) -> Walk:
        """Step until the distance covered is no longer short."""
        attempt = functools.partial(self._attempt, clock)
        walk = loops.repeat(lambda walk: is_short(walk.covered) & self.can_try(walk), attempt, walk)
        if is_short(walk.covered) is True:
            self.require_arrival(clock, walk)
        return walk

    def require_arrival(self, clock: Clock, walk: Walk) -> None:
        stop = functools.partial(_stop, self._options, " for the gradient" * (len(walk.points) > 1))
        loops.when(walk.covered < clock.total, lambda: loops.on_host(stop, walk.time, walk.length))


def _stop(options: Options, purpose: str, time: float, length: float) -> None:
    cause = f"the step{purpose} shrank to nothing.\nThe solution blows up there, or f gives NaN."
    if length:
        hint = "" if options.method == "stiff" else " If the problem is stiff, use method='stiff'."
        cause = f"max_steps={options.max_steps} are used up{purpose}.\nRaise it, or rtol.{hint}"
    raise RuntimeError(f"odeint: {options.method} stopped at t = {time:.6g}: {cause}")
