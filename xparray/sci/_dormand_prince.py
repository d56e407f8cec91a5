"""Steps whose lengths follow an estimate of their error, and the solution between them."""

import itertools
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import xparray as xp
from xparray import Array, extra
from xparray._portable import checks
from xparray._portable.compiling import Kernel

from ._runge_kutta import (
    TABLEAUS,
    Options,
    Row,
    Slope,
    Stage,
    State,
    advanced,
    in_precision,
    size_of,
    take_step,
    weighted_sum,
)

ERROR_WEIGHTS = (71 / 57600, 0.0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
# The quartic term of Shampine's interpolant.
_DENSE_WEIGHTS = (
    -12715105075 / 11282082432,
    0.0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)


def require_values(arrays: State) -> None:
    for part in arrays:
        checks.require_values("odeint with method='dopri5'", part, "Call it outside, or use method='rk4'.")


class Clock:
    """Times as distances from the first, in Python floats: they keep double precision, and have no gradient.

    The gradient by an output time comes from moving only the steps that begin or end there.
    """

    def __init__(self, t: Array, has_gradient: bool) -> None:
        self.dtype, self.device = t.dtype, t.device
        constant = xp.stop_gradient(t)
        times: list[float] = xp.to_numpy(constant).tolist()
        self.first, self.direction = times[0], math.copysign(1.0, times[-1] - times[0])
        self.low, self.high = min(times), max(times)
        self.outputs = [0.0]
        for time in times[1:]:  # times far from the first may differ by less than the distance can hold
            self.outputs.append(max(abs(time - self.first), math.nextafter(self.outputs[-1], math.inf)))
        self.total = self.outputs[-1]
        self._exact = dict(zip(self.outputs, times))
        # Zeros that carry the gradient of each output time.
        self._nudges = dict(zip(self.outputs, xp.unstack(t - constant))) if has_gradient else {}

    def number(self, value: float) -> Array:
        return xp.asarray(value, dtype=self.dtype, device=self.device)

    def _nudged(self, value: float, *shares: tuple[float, float]) -> Array:
        number = self.number(value)
        for distance, share in shares:
            if distance in self._nudges:
                number = number + share * self._nudges[distance]
        return number

    def span(self, start: float, end: float) -> Array:
        """The signed time from one distance to another."""
        return self._nudged(self.direction * (end - start), (start, -1.0), (end, 1.0))

    def time(self, start: float, end: float, fraction: float) -> Array:
        """The time at a `fraction` of the way between two distances. Rounding never takes it out of the interval."""
        distance = end if fraction == 1 else start + fraction * (end - start)
        time = self._exact.get(distance, self.first + self.direction * distance)
        return self._nudged(min(max(time, self.low), self.high), (start, 1 - fraction), (end, fraction))

    def shortest_step(self, distance: float) -> float:
        return 4 * sys.float_info.epsilon * max(distance, 1e-9 * self.total)

    def stuck(self, distance: float, cause: str) -> RuntimeError:
        return RuntimeError(f"odeint: dopri5 stopped at t = {self.first + self.direction * distance:.6g}: {cause}")

    def out_of_steps(self, distance: float, options: Options, purpose: str = "") -> RuntimeError:
        remedy = "Raise it, or rtol; the problem may be stiff."
        return self.stuck(distance, f"max_steps={options.max_steps} are used up{purpose}.\n{remedy}")


@Kernel
def _scaled_squares(
    old: Array, new: Array, h: Array, weights: Row, terms: list[Array], rtol: Array, atol: Array, skip_nan: bool
) -> Array:
    scale = in_precision(atol, old) + in_precision(rtol, old) * xp.maximum(xp.abs(old), xp.abs(new))
    size = xp.abs(in_precision(h, old) * weighted_sum(weights, terms))
    # Far beyond any error that is accepted, and its square cannot overflow in float32.
    squares = xp.square(xp.clip(size / scale, max=1e14))
    return xp.sum(xp.where(xp.isnan(squares), 0.0, squares) if skip_nan else squares)


class Tolerance:
    def __init__(self, clock: Clock, rtol: float, atol: float, skip_nan: bool = False) -> None:
        self._number, self._settings = clock.number, (clock.number(rtol), clock.number(atol), skip_nan)

    def norm(self, old: State, new: State, factor: float, weights: Row, terms: list[State]) -> float:
        """The root mean square of `factor` times a sum of `terms`, in units of the tolerance."""
        old, new, terms = xp.stop_gradient((old, new, terms)) if extra.is_tracing() else (old, new, terms)
        squares = (
            float(_scaled_squares.sized(a.size)(a, b, self._number(factor), weights, list(ks), *self._settings))
            for a, b, ks in zip(old, new, zip(*terms))
        )
        return math.sqrt(sum(squares) / max(1, size_of(old)))


def length_factor(error: float, most: float) -> float:
    """By how much to lengthen the step after one with this error."""
    return 0.2 if math.isnan(error) else min(most, max(0.2, 0.9 * math.pow(error + 1e-30, -0.2)))


@Kernel
def _interpolated(old: State, new: State, slopes: list[State], h: Array, fraction: Array) -> State:
    def part(y0: Array, y1: Array, ks: Sequence[Array]) -> Array:
        step, s = in_precision(h, y0), in_precision(fraction, y0)
        change = y1 - y0
        quadratic = step * ks[0] - change
        cubic = change - step * ks[-1] - quadratic
        quartic = step * weighted_sum(_DENSE_WEIGHTS, ks)
        return y0 + s * (change + (1 - s) * (quadratic + s * (cubic + (1 - s) * quartic)))

    return list(map(part, old, new, zip(*slopes)))


def seven_stages(f: Stage, y: State, h: Array, first: State) -> tuple[State, list[State]]:
    new, slopes = take_step(f, TABLEAUS["dopri5"], y, h, first)
    return new, [*slopes, f(1.0, new)]


class Step(NamedTuple):
    """A step between two distances."""

    start: float
    end: float
    h: Array
    old: State
    new: State
    slopes: list[State]

    def state_after(self, time: Array) -> State:
        return _interpolated.sized(size_of(self.old))(self.old, self.new, self.slopes, self.h, time / self.h)


def step_between(f: Slope, clock: Clock, start: float, end: float, y: State, slope: State) -> Step:
    h = clock.span(start, end)
    new, slopes = seven_stages(lambda fraction, y: f(clock.time(start, end, fraction), y), y, h, slope)
    return Step(start, end, h, y, new, slopes)


def first_slope(f: Slope, clock: Clock, y: State) -> State:
    return f(clock.time(0.0, clock.total, 0.0), y)


def _first_length(f: Slope, clock: Clock, tolerance: Tolerance, y: State, slope: State) -> float:
    """The starting step of Hairer, Norsett and Wanner: from the sizes of y, y' and an estimate of y''."""
    size, speed = tolerance.norm(y, y, 1.0, (1.0,), [y]), tolerance.norm(y, y, 1.0, (1.0,), [slope])
    if math.isnan(speed):
        raise ValueError("odeint: f gives NaN at y0, so dopri5 cannot choose a step.")
    trial = min(0.01 * size / speed if min(size, speed) > 1e-5 else 1e-6, clock.total)
    ahead = f(clock.time(0.0, trial, 1.0), advanced.sized(size_of(y))(y, clock.span(0.0, trial), (1.0,), [slope]))
    rate = max(speed, tolerance.norm(y, y, 1.0, (1.0, -1.0), [ahead, slope]) / trial)
    return min(100 * trial, math.pow(0.01 / rate, 0.2) if rate > 1e-15 else math.inf)


def chosen_steps(f: Slope, clock: Clock, y: State, options: Options) -> Iterator[Step]:
    """Steps to the last time, as long as the tolerances allow for the solution."""
    tolerance, slope = Tolerance(clock, options.rtol, options.atol), first_slope(f, clock, y)
    require_values(slope)
    covered, growth, length = 0.0, 10.0, _first_length(f, clock, tolerance, y, slope)
    for _ in range(options.max_steps):
        step = step_between(f, clock, covered, min(covered + length, clock.total), y, slope)
        length = step.end - step.start
        error = tolerance.norm(y, step.new, length, ERROR_WEIGHTS, step.slopes)
        if error <= 1:
            yield step
            if step.end == clock.total:
                return
            y, slope, covered = step.new, step.slopes[-1], step.end
        length *= length_factor(error, growth)
        growth = 10.0 if error <= 1 else 1.0
        if length < clock.shortest_step(covered):
            raise clock.stuck(covered, "the step shrank to nothing.\nThe solution blows up there, or f gives NaN.")
    raise clock.out_of_steps(covered, options)


def given_steps(f: Slope, clock: Clock, y: State, grid: Sequence[float]) -> Iterator[Step]:
    """Steps between the distances in `grid`."""
    slope = first_slope(f, clock, y)
    for start, end in itertools.pairwise(grid):
        step = step_between(f, clock, start, end, y, slope)
        yield step
        y, slope = step.new, step.slopes[-1]


def outputs(clock: Clock, steps: Iterable[Step]) -> Iterator[State]:
    """The state at each of the times after the first."""
    upcoming = 1
    for step in steps:
        while upcoming < len(clock.outputs) and (distance := clock.outputs[upcoming]) <= step.end:
            yield step.new if distance == step.end else step.state_after(clock.span(step.start, distance))
            upcoming += 1
