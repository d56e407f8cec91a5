"""One step of each method of `odeint`, on a state that is a list of arrays."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import xparray as xp
from xparray import Array
from xparray._portable import checks
from xparray._portable.compiling import Kernel
from xparray._portable.loops import Scalar

State = list[Array]
Slope = Callable[[Scalar, State], State]
Row = tuple[float, ...]

_REAL = {xp.complex64: xp.float32, xp.complex128: xp.float64}


class Span(NamedTuple):
    """The times of a step. Rounding could carry ``start + h`` past `end`, to where `f` is undefined."""

    start: Scalar
    h: Scalar
    end: Scalar

    def time(self, fraction: float) -> Scalar:
        return self.end if fraction == 1 else self.start + fraction * self.h


class Step(NamedTuple):
    """A new state, and the slopes that give its error. The last is the slope at that state."""

    y: State
    slopes: list[State]


def in_precision(number: Scalar, like: Array) -> Array:
    dtype = _REAL.get(like.dtype, like.dtype)
    if type(number) is Array:
        return number if number.dtype is dtype else xp.astype(number, dtype)
    return xp.asarray(number, dtype=dtype, device=like.device)


def weighted_sum(weights: Row, terms: Sequence[Array]) -> Array:
    return functools.reduce(operator.add, [k if w == 1 else k * w for w, k in zip(weights, terms) if w])


@Kernel
def advanced(y: Array, h: Array, weights: Row, slopes: Sequence[Array]) -> Array:
    return y + h * weighted_sum(weights, slopes)


class Tableau(NamedTuple):
    """Butcher's coefficients: a time and a row for each stage after the first, and the weights of the step."""

    fractions: Row
    stages: tuple[Row, ...]
    weights: Row

    def step(self, f: Slope, span: Span, y: State, slope: State) -> tuple[State, list[State]]:
        """The new state, and the slopes of all stages. `slope` is that at the start."""
        parts, slopes = [(advanced.sized(part.size), part, in_precision(span.h, part)) for part in y], [slope]

        def moved(weights: Row) -> State:
            return [advance(part, h, weights, ks) for (advance, part, h), ks in zip(parts, zip(*slopes))]

        for fraction, row in zip(self.fractions, self.stages):
            slopes.append(f(span.time(fraction), moved(row)))
        return moved(self.weights), slopes


FIXED = {
    "euler": Tableau((), (), (1.0,)),
    "rk4": Tableau((1 / 2, 1 / 2, 1.0), ((1 / 2,), (0.0, 1 / 2), (0.0, 0.0, 1.0)), (1 / 6, 1 / 3, 1 / 3, 1 / 6)),
}

# Dormand and Prince (1980), and the quartic term of Shampine's interpolant.
_DOPRI5 = Tableau(
    (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1.0),
    (
        (1 / 5,),
        (3 / 40, 9 / 40),
        (44 / 45, -56 / 15, 32 / 9),
        (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
        (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    ),
    (35 / 384, 0.0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_DOPRI5_ERROR = (71 / 57600, 0.0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_DOPRI5_QUARTIC = (
    -12715105075 / 11282082432,
    0.0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)


def _dopri5(f: Slope, span: Span, y: State, slope: State) -> Step:
    new, slopes = _DOPRI5.step(f, span, y, slope)
    return Step(new, [*slopes, f(span.end, new)])


@Kernel
def interpolated(old: Array, new: Array, slopes: Sequence[Array], h: Array, s: Array) -> Array:
    """The state at the fraction `s` of a step of dopri5."""
    change = new - old
    quadratic = h * slopes[0] - change
    cubic = change - h * slopes[-1] - quadratic
    quartic = h * weighted_sum(_DOPRI5_QUARTIC, slopes)
    return new - (1 - s) * (change - s * (quadratic + s * (cubic + (1 - s) * quartic)))


# Rodas4, of Hairer and Wanner (Solving Ordinary Differential Equations II, section IV.7). For each stage after the
# first: its time, the weight of df/dt, and those of the earlier increments in its state and in its right-hand side.
_GAMMA = 0.25
_LAST_STATE = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
_RODAS4 = (
    (0.386, -0.1043, (1.544,), (-5.6688,)),
    (0.21, 0.1035, (0.9466785280815826, 0.2557011698983284), (-2.430093356833875, -0.2063599157091915)),
    (
        0.63,
        -0.0362,
        (3.314825187068521, 2.896124015972201, 0.9986419139977817),
        (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    ),
    (1.0, 0.0, _LAST_STATE, (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160)),
    (
        1.0,
        0.0,
        (*_LAST_STATE, 1.0),
        (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
    ),
)


def _packed(y: State) -> Array:
    """One real vector, so that `f` need not be holomorphic."""
    reals = [each for part in y for each in ((xp.real(part), xp.imag(part)) if checks.is_complex(part) else (part,))]
    return xp.concat(reals, axis=None)


def _unpacked(vector: Array, like: State) -> State:
    y = []
    for part in like:
        reals = []
        for _ in range(1 + checks.is_complex(part)):
            reals.append(xp.astype(xp.reshape(vector[: part.size], part.shape), part.dtype))
            vector = vector[part.size :] if part.size < vector.size else vector[:0]
        y.append(reals[0] + 1j * reals[1] if reals[1:] else reals[0])
    return y


def finite(x: Array) -> Array:
    return xp.where(xp.isfinite(x), x, 0.0)


def _rodas4(f: Slope, span: Span, y: State, slope: State) -> Step:
    """A Rosenbrock step: implicit, but with one linear system in place of Newton's iteration."""

    def g(t: Scalar, vector: Array) -> Array:
        return _packed(f(t, _unpacked(vector, y)))

    old, first = _packed(y), _packed(slope)
    h, now, eps = in_precision(span.h, old), in_precision(span.start, old), xp.finfo(old.dtype).eps
    try:
        drift = h * finite(xp.jvp(lambda t: g(t, old), (now,), (xp.ones_like(now),))[1])
    except (TypeError, ValueError):  # `f` reads the time, as to look up a forcing
        drift = (g(span.time(eps ** (1 / 3)), old) - first) / eps ** (1 / 3)
    # An infinite derivative, as of a root at zero, counts as none. The error estimate then keeps that step short.
    jacobian, eye = finite(xp.jacobian(g, 1)(now, old)), xp.eye(old.size, dtype=old.dtype, device=old.device)
    # A few ulps on the diagonal keep a conserved sum, or round numbers, from making the matrix exactly singular.
    inverse = xp.linalg.inv(eye / (_GAMMA * h) - jacobian * (1 + 4 * eps * eye))
    increments = [inverse @ (first + _GAMMA * drift)]
    for fraction, of_drift, in_state, in_side in _RODAS4:
        state = old + weighted_sum(in_state, increments)
        side = g(span.time(fraction), state) + weighted_sum(in_side, increments) / h
        increments.append(inverse @ (side + of_drift * drift if of_drift else side))
    new = _unpacked(state + increments[-1], y)
    return Step(new, [_unpacked(increments[-1] / h, y), f(span.end, new)])


class Adaptive(NamedTuple):
    """A method whose error, `h` times a weighted sum of a step's slopes, goes as ``h**order``."""

    step: Callable[[Slope, Span, State, State], Step]
    error_weights: Row
    order: int


ADAPTIVE = {"dopri5": Adaptive(_dopri5, _DOPRI5_ERROR, 5), "stiff": Adaptive(_rodas4, (1.0, 0.0), 4)}
