"""Ordinary differential equations, and a neural network layer that solves one."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import xparray as xp
from xparray import Array, Device, DType, extra, nn, random, tree
from xparray._portable import checks
from xparray._portable.checks import Progress

from ._runge_kutta import TABLEAUS, Options, State, in_precision, march, require_values

__all__ = ["ODEBlock", "odeint"]


class _Problem(NamedTuple):
    """All of a call that has no gradient. `call` holds the leaves of ``(f, args)``, with None at `places`."""

    state: Any
    call_structure: Any
    call: list[Any]
    places: list[int]
    options: Options
    report: Progress

    def slope(self, t: Array, y: State, parameters: State) -> State:
        leaves = list(self.call)
        for place, parameter in zip(self.places, parameters):
            leaves[place] = parameter
        f, args = tree.unflatten(self.call_structure, leaves)
        slopes, structure = tree.flatten(f(in_precision(t, y[0]), tree.unflatten(self.state, y), *args))
        if structure != self.state:
            raise ValueError(f"odeint: f must return a tree like y0, {self.state}, got {structure}.")
        return list(map(_checked_slope, slopes, y))


def _checked_slope(slope: object, y: Array) -> Array:
    if isinstance(slope, Array) and (slope.dtype, slope.shape, slope.device) == (y.dtype, y.shape, y.device):
        return slope
    kinds = checks.NUMBERS if xp.isdtype(y.dtype, "complex floating") else checks.REAL
    result = checks.array("odeint", "the result of f", slope, kinds=kinds)
    checks.has_shape("odeint", "the result of f", result, y.shape)
    checks.on_device("odeint", "the result of f", result, y.device, "y0")
    return xp.astype(result, y.dtype)


def _solve(problem: _Problem, y0: State, t: Array, parameters: State) -> State:
    later = march(lambda now, y: problem.slope(now, y, parameters), y0, t, problem.options, problem.report)
    return [xp.stack(list(column)) for column in zip(y0, *later)]


def _solve_and_keep(problem: _Problem, y0: State, t: Array, parameters: State) -> tuple[State, Any]:
    solution = _solve(problem, y0, t, parameters)
    return solution, (solution, t, parameters)


def _solve_backwards(problem: _Problem, kept: Any, cotangents: State) -> tuple[State, Array, State]:
    """Pontryagin's adjoint equations, solved from each output time back to the one before, along with y itself."""
    solution, t, parameters = kept
    n = len(solution)

    def augmented(now: Array, state: State) -> State:
        slopes, pull_back = xp.vjp(lambda y, p: problem.slope(now, y, p), state[:n], parameters)
        for_y, for_parameters = pull_back([-part for part in state[n : 2 * n]])
        return [*slopes, *for_y, *for_parameters]

    def at(index: int, arrays: State) -> State:
        return [part[index, ...] for part in arrays]

    def rate(index: int, sensitivity: State) -> Array:
        slopes = problem.slope(t[index], at(index, solution), parameters)
        parts = [xp.real(xp.sum(xp.conj(a) * slope)) for a, slope in zip(sensitivity, slopes)]
        return xp.sum(xp.stack([xp.astype(part, t.dtype) for part in parts]))

    adjoint, totals, for_times = list(map(xp.zeros_like, at(0, solution))), list(map(xp.zeros_like, parameters)), []
    for index in range(t.shape[0] - 1, 0, -1):
        for_times.append(rate(index, at(index, cotangents)))
        adjoint = list(map(xp.add, adjoint, at(index, cotangents)))
        # Starting again from the stored y keeps its backward error from building up across intervals.
        (state,) = march(
            augmented, at(index, solution) + adjoint + totals, xp.flip(t[index - 1 : index + 1]), problem.options
        )
        adjoint, totals = state[n : 2 * n], state[2 * n :]
    for_times.append(-rate(0, adjoint))
    return list(map(xp.add, adjoint, at(0, cotangents))), xp.stack(for_times[::-1]), totals


_solve_with_adjoint = xp.custom_vjp(_solve, nondiff_argnums=(0,))
_solve_with_adjoint.defvjp(_solve_and_keep, _solve_backwards)


def _options(function: str, method: str, substeps: int, rtol: float, atol: float, max_steps: int) -> Options:
    return Options(
        checks.choice(function, "method", method, TABLEAUS),
        checks.integer(function, "substeps", substeps, 1),
        checks.number(function, "rtol", rtol, "finite and not negative"),
        checks.number(function, "atol", atol, "finite and positive"),
        checks.integer(function, "max_steps", max_steps, 1),
    )


def _times(t: Array, y0: State) -> Array:
    checks.on_device("odeint", "t", checks.array("odeint", "t", t, ndim=1), y0[0].device, "y0")
    (t,) = checks.floats("odeint", t=t)
    t = xp.astype(t, xp.result_type(t.dtype, *[xp.finfo(part.dtype).dtype for part in y0]), copy=False)
    checks.within("odeint", "t", t, "finite")
    if t.shape[0] > 1:
        ordered = xp.all(t[1:] > t[:-1]) | xp.all(t[1:] < t[:-1])
        extra.check(ordered, "odeint: t must be strictly increasing or strictly decreasing.")
    return t


def odeint(
    f: Callable[..., Any],
    y0: Any,
    t: Array,
    args: tuple[Any, ...] = (),
    method: str = "dopri5",
    *,
    rtol: float = 1e-6,
    atol: float = 1e-9,
    max_steps: int = 100_000,
    substeps: int = 1,
    adjoint: bool = False,
    progress: Progress | None = None,
) -> Any:
    """Solve ``dy/dt = f(t, y, *args)`` from ``y(t[0]) = y0``, and return y at each of `t`, on a new first axis.

    Parameters
    ----------
    f
        Takes a 0-d time first, as for `scipy.integrate.solve_ivp`, and returns a new array like `y0`. It is called as
        it is; pass ``xp.jit(f)`` to compile it.
    y0
        A real or complex array, or a tree of them. It sets the precision.
    t
        The times, strictly increasing or decreasing.
    method
        ``"euler"`` and ``"rk4"`` take `substeps` equal steps between consecutive times, and let NaN spread.
        ``"dopri5"`` chooses its own steps and interpolates; it needs values, so it is refused under `jit`, and it
        raises if it cannot get past NaN or a singularity.
    rtol, atol, max_steps
        ``"dopri5"`` keeps each step's error under ``atol + rtol * abs(y)``, and tries at most `max_steps` steps.
    adjoint
        Find gradients by solving a second equation backwards, in memory that does not grow with the steps. They reach
        `y0`, `t`, `args`, and `f` if it is a module, but not arrays that `f` closes over.
    progress
        Called as ``progress(done, total)`` after each step. It counts steps, or for ``"dopri5"`` the time covered.

    Examples
    --------
    >>> from xparray.sci import integrate
    >>> y = integrate.odeint(lambda t, y, rate: -rate * y, xp.asarray(1.0), xp.asarray([0.0, 1.0, 2.0]), args=(0.5,))
    >>> xp.round(y * 1000)
    Array([1000.,  607.,  368.], dtype=float64)
    """
    if not callable(f):
        raise TypeError(f"odeint: f must be a function of (t, y, *args), got {type(f).__name__}.")
    if not isinstance(args, tuple):
        raise TypeError(f"odeint: args must be a tuple, got {type(args).__name__}.\nWrite args=(value,).")
    options = _options("odeint", method, substeps, rtol, atol, max_steps)
    report = checks.progress("odeint", progress)
    leaves, structure = tree.flatten(y0)
    if not leaves:
        raise ValueError("odeint: y0 must hold at least one array.")
    state = [checks.floats("odeint", y0=checks.array("odeint", "y0", leaf, kinds=checks.NUMBERS))[0] for leaf in leaves]
    t = _times(t, state)
    if t.shape[0] < 2:
        return tree.unflatten(structure, [xp.repeat(part[None, ...], t.shape[0], axis=0) for part in state])
    if method == "dopri5":
        if substeps != 1:
            raise ValueError("odeint: substeps applies only to 'euler' and 'rk4'.\nSteer 'dopri5' with rtol and atol.")
        require_values([*state, t])
        for part in state:
            extra.check(xp.isfinite(part), "odeint: y0 must be finite for method='dopri5'.")

    # Only the adjoint needs `f` and `args` taken apart; otherwise they are passed on untouched.
    call, call_structure = tree.flatten((f, args), is_leaf=lambda node: not adjoint)
    places = [at for at, leaf in enumerate(call) if isinstance(leaf, Array) and checks.is_floating(leaf.dtype)]
    constants = [None if at in places else leaf for at, leaf in enumerate(call)]
    problem = _Problem(structure, call_structure, constants, places, options, report)
    solve = _solve_with_adjoint if adjoint else _solve
    return tree.unflatten(structure, solve(problem, state, t, [call[at] for at in places]))


def _layer_slope(t: Array, y: Array, weight: Array, bias: Array, activation: Any, duration: float) -> Array:
    s = t * (2 / duration) - 1
    polynomials = [xp.ones_like(s), s]
    while len(polynomials) < weight.shape[0]:
        polynomials.append(2 * s * polynomials[-1] - polynomials[-2])
    basis = xp.stack(polynomials[: weight.shape[0]])
    matrix = xp.sum(basis[:, None, None] * weight, axis=0)
    slope: Array = activation(y @ matrix.mT + xp.sum(basis[:, None] * bias, axis=0))
    return slope


class ODEBlock(nn.Module):
    """A layer of continuous depth: it carries its input along ``dy/dt = activation(W(t) y + b(t))``.

    ``W(t)`` and ``b(t)`` are Chebyshev series over ``0 <= t <= duration``, whose coefficients are the parameters:
    `weight`, of shape ``(degree + 1, features, features)``, and `bias`, of shape ``(degree + 1, features)``.

    Parameters
    ----------
    features
        The length of the last axis, of the input and of the output.
    degree
        The degree of the series. With 0 the weights do not depend on time.
    method, steps, rtol, atol, adjoint
        As in `odeint`. `steps` is the number of steps of ``"euler"`` and ``"rk4"``.
    rng
        A seed or a generator for the first weights, which are uniform within ``(features * (degree + 1))**-0.5``.

    Examples
    --------
    >>> from xparray.sci import integrate
    >>> integrate.ODEBlock(3, rng=0)(xp.ones((5, 3))).shape
    (5, 3)
    """

    def __init__(
        self,
        features: int,
        *,
        degree: int = 2,
        activation: Callable[[Array], Array] = nn.tanh,
        duration: float = 1.0,
        method: str = "rk4",
        steps: int = 8,
        rtol: float = 1e-5,
        atol: float = 1e-7,
        adjoint: bool = False,
        rng: random.Generator | int | None = None,
        dtype: DType | None = None,
        device: Device | str | None = None,
    ) -> None:
        self.features = checks.integer("ODEBlock", "features", features, 1)
        self.degree = checks.integer("ODEBlock", "degree", degree, 0)
        if not callable(activation):
            raise TypeError(f"ODEBlock: activation must be a function, got {type(activation).__name__}.")
        self.activation = activation
        self.duration = checks.number("ODEBlock", "duration", duration, "finite and positive")
        options = _options("ODEBlock", method, checks.integer("ODEBlock", "steps", steps, 1), rtol, atol, 1)
        self.method, self.steps, self.rtol, self.atol, _ = options
        self.adjoint = bool(adjoint)

        device = xp.__array_namespace_info__().default_device() if device is None else Device(device)
        dtype = checks.default_float(device) if dtype is None else checks.float_dtype("ODEBlock", dtype)
        generator = rng if isinstance(rng, random.Generator) else random.default_rng(rng, device=device)
        terms = self.degree + 1
        bound = 1 / math.sqrt(self.features * terms)
        self.weight = generator.uniform(-bound, bound, (terms, features, features), dtype=dtype).to_device(device)
        self.bias = generator.uniform(-bound, bound, (terms, features), dtype=dtype).to_device(device)

    def trajectory(self, input: Array, t: Array) -> Array:
        """The state at each of the times `t`, from `input` at the first, with `steps` steps between them."""
        checks.array("ODEBlock", "input", input, min_ndim=1, kinds=("real floating",))
        checks.has_shape("ODEBlock", "input", input, (*input.shape[:-1], self.features))
        checks.on_device("ODEBlock", "input", input, self.weight.device, "the weights")
        states: Array = odeint(
            _layer_slope,
            input,
            t,
            (self.weight, self.bias, self.activation, self.duration),
            self.method,
            rtol=self.rtol,
            atol=self.atol,
            substeps=1 if self.method == "dopri5" else self.steps,
            adjoint=self.adjoint,
        )
        return states

    def forward(self, input: Array) -> Array:
        ends = xp.asarray([0.0, self.duration], dtype=self.weight.dtype, device=self.weight.device)
        return self.trajectory(input, ends)[-1, ...]
