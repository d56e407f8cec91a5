"""Explicit Runge-Kutta methods on a state that is a list of arrays."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import xparray as xp
from xparray import Array
from xparray._portable import checks
from xparray._portable.checks import Progress
from xparray._portable.compiling import Kernel

State = list[Array]
Slope = Callable[[Array, State], State]
Row = tuple[float, ...]


class Tableau(NamedTuple):
    """Butcher's coefficients: one row for each stage after the first, and the weights of the step."""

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
    "euler": Tableau((), (1.0,)),
    "rk4": Tableau(((1 / 2,), (0.0, 1 / 2), (0.0, 0.0, 1.0)), (1 / 6, 1 / 3, 1 / 3, 1 / 6)),
    "dopri5": Tableau(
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
_ERROR_WEIGHTS = (71 / 57600, 0.0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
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


def _size(y: State) -> int:
    return sum(part.size for part in y)


def in_precision(number: Array, like: Array) -> Array:
    return number if number.dtype == like.dtype else xp.astype(number, xp.finfo(like.dtype).dtype, copy=False)


def _weighted_sum(weights: Row, slopes: Sequence[Array]) -> Array:
    first, *rest = (k if weight == 1 else weight * k for weight, k in zip(weights, slopes) if weight)
    return sum(rest, first)


@Kernel
def _advanced(y: State, h: Array, weights: Row, slopes: list[State]) -> State:
    return [part + in_precision(h, part) * _weighted_sum(weights, ks) for part, ks in zip(y, zip(*slopes))]


def _step(f: Slope, tableau: Tableau, t: Array, y: State, h: Array, first: State) -> tuple[State, list[State]]:
    advanced, slopes = _advanced.sized(_size(y)), [first]
    for row in tableau.stages:
        slopes.append(f(t + math.fsum(row) * h, advanced(y, h, row, slopes)))
    return advanced(y, h, tableau.weights, slopes), slopes


def _fixed_steps(f: Slope, y: State, t: Array, options: Options, report: Progress) -> Iterator[State]:
    intervals = t.shape[0] - 1
    for index in range(intervals):
        start = t[index]
        h = (t[index + 1] - start) / options.substeps
        for substep in range(options.substeps):
            now = start + substep * h
            y, _ = _step(f, TABLEAUS[options.method], now, y, h, f(now, y))
            report(index * options.substeps + substep + 1, intervals * options.substeps)
        yield y


@Kernel
def _scaled_squares(
    old: Array, new: Array, h: Array, weights: Row, terms: list[Array], rtol: Array, atol: Array
) -> Array:
    scale = in_precision(atol, old) + in_precision(rtol, old) * xp.maximum(xp.abs(old), xp.abs(new))
    size = xp.abs(in_precision(h, old) * _weighted_sum(weights, terms))
    # Far beyond any error that is accepted, and its square cannot overflow in float32.
    return xp.sum(xp.square(xp.clip(size / scale, max=1e14)))


@Kernel
def _interpolated(old: State, new: State, slopes: list[State], h: Array, fraction: Array) -> State:
    def part(y0: Array, y1: Array, ks: Sequence[Array]) -> Array:
        step, s = in_precision(h, y0), in_precision(fraction, y0)
        change = y1 - y0
        quadratic = step * ks[0] - change
        cubic = change - step * ks[-1] - quadratic
        quartic = step * _weighted_sum(_DENSE_WEIGHTS, ks)
        return y0 + s * (change + (1 - s) * (quadratic + s * (cubic + (1 - s) * quartic)))

    return list(map(part, old, new, zip(*slopes)))


def require_values(arrays: State) -> None:
    for part in arrays:
        checks.require_values("odeint with method='dopri5'", part, "Call it outside, or use method='rk4'.")


class _Adaptive:
    """Dormand-Prince steps. Their sizes are Python numbers, so a gradient treats them as constants."""

    def __init__(self, f: Slope, t: Array, options: Options) -> None:
        self.f, self.t, self.options = f, t, options
        self.start = t[0]
        times: list[float] = xp.to_numpy(xp.stop_gradient(t)).tolist()
        self.distances = [abs(time - times[0]) for time in times]
        self.direction = math.copysign(1.0, times[-1] - times[0])
        # Zeros that carry the gradient of each distance, which itself is best kept in double precision.
        self.nudges = (t - t[0]) - xp.stop_gradient(t - t[0])
        self.tolerances = self._number(options.rtol), self._number(options.atol)

    def _number(self, value: float) -> Array:
        return xp.asarray(value, dtype=self.t.dtype, device=self.t.device)

    def _norm(self, old: State, new: State, factor: float, weights: Row, terms: list[State]) -> float:
        """The root mean square of `factor` times a sum of `terms`, in units of the tolerance."""
        old, new, terms = xp.stop_gradient((old, new, terms)) if xp.extra.is_tracing() else (old, new, terms)
        squares = (
            float(_scaled_squares.sized(a.size)(a, b, self._number(factor), weights, list(ks), *self.tolerances))
            for a, b, ks in zip(old, new, zip(*terms))
        )
        return math.sqrt(sum(squares) / max(1, _size(old)))

    def _first_length(self, y: State, slope: State) -> float:
        """The starting step of Hairer, Norsett and Wanner: from the sizes of y, y' and an estimate of y''."""
        size, speed = self._norm(y, y, 1.0, (1.0,), [y]), self._norm(y, y, 1.0, (1.0,), [slope])
        if math.isnan(speed):
            raise ValueError("odeint: f gives NaN at y0, so dopri5 cannot choose a step.")
        trial = min(0.01 * size / speed if min(size, speed) > 1e-5 else 1e-6, self.distances[-1])
        h = self._number(self.direction * trial)
        ahead = self.f(self.start + h, _advanced.sized(_size(y))(y, h, (1.0,), [slope]))
        rate = max(speed, self._norm(y, y, 1.0, (1.0, -1.0), [ahead, slope]) / trial)
        return min(100 * trial, math.pow(0.01 / rate, 0.2) if rate > 1e-15 else math.inf)

    def _stuck(self, covered: float, cause: str) -> RuntimeError:
        now = float(xp.stop_gradient(self.start)) + self.direction * covered
        return RuntimeError(f"odeint: dopri5 stopped at t = {now:.6g}: {cause}")

    def states(self, y: State, report: Progress) -> Iterator[State]:
        slope = self.f(self.start, y)
        require_values(slope)
        length, total = self._first_length(y, slope), self.distances[-1]
        covered, upcoming, growth = 0.0, 1, 10.0
        for _ in range(self.options.max_steps):
            is_last = length >= total - covered
            length = min(length, total - covered)
            h = self._number(self.direction * length)
            now = self.start + self.direction * covered
            new, slopes = _step(self.f, TABLEAUS["dopri5"], now, y, h, slope)
            slopes.append(self.f(now + h, new))
            error = self._norm(y, new, length, _ERROR_WEIGHTS, slopes)
            if error <= 1:
                reached = total if is_last else covered + length
                report(reached, total)
                while upcoming < len(self.distances) and self.distances[upcoming] <= reached:
                    fraction = (self.distances[upcoming] - covered) / length + self.nudges[upcoming] / h
                    yield _interpolated.sized(_size(y))(y, new, slopes, h, fraction)
                    upcoming += 1
                if upcoming == len(self.distances):
                    return
                y, slope, covered = new, slopes[-1], reached
            length *= 0.2 if math.isnan(error) else min(growth, max(0.2, 0.9 * (error + 1e-30) ** -0.2))
            growth = 10.0 if error <= 1 else 1.0
            if length < 4 * sys.float_info.epsilon * max(covered, 1e-9 * total):
                raise self._stuck(covered, "the step shrank to nothing.\nThe solution blows up there, or f gives NaN.")
        cause = f"max_steps={self.options.max_steps} are used up.\nRaise it, or rtol; the problem may be stiff."
        raise self._stuck(covered, cause)


def march(
    f: Slope, y: State, t: Array, options: Options, report: Progress = lambda done, total: None
) -> Iterator[State]:
    """The state at each of the times after the first, of which there is at least one."""
    if options.method == "dopri5":
        return _Adaptive(f, t, options).states(y, report)
    return _fixed_steps(f, y, t, options, report)
