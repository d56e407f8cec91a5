"""Ordinary differential equations, and a neural network layer that solves one."""

import array
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import xparray as xp
from xparray import Array, Device, DType, extra, nn, random, tree
from xparray._portable import checks
from xparray._portable.checks import Progress

from ._adjoint import AdaptiveAdjoint, Field, FixedAdjoint, checkpointed_steps, refined, row
from ._captured import Captured, is_differentiated
from ._dormand_prince import Clock, Step, chosen_steps, given_steps, outputs, require_values
from ._runge_kutta import TABLEAUS, Options, State, fixed_steps, in_precision

__all__ = ["ODEBlock", "odeint"]


class _Problem(NamedTuple):
    """All of a call that has no gradient. `call` holds the leaves of ``(f, args)``, with None at `places`."""

    state: Any
    call_structure: Any
    call: list[Any]
    places: list[int]
    limits: tuple[Array, Array] | None
    options: Options
    report: Progress

    def call_with(self, parameters: State) -> Any:
        leaves = list(self.call)
        for place, parameter in zip(self.places, parameters):
            leaves[place] = parameter
        return tree.unflatten(self.call_structure, leaves)

    def slope(self, call: Any, t: Array, y: State) -> State:
        f, args = call
        t = t if self.limits is None else _within(in_precision(t, y[0]), *self.limits)
        slopes, structure = tree.flatten(f(t, tree.unflatten(self.state, y), *args))
        if structure != self.state:
            raise ValueError(f"odeint: f must return a tree like y0, {self.state}, got {structure}.")
        return list(map(_checked_slope, slopes, y))

    def field(self, call_with: Callable[[State], Any]) -> Field:
        return lambda parameters: functools.partial(self.slope, call_with(parameters))


def _limits(t: Array, y: Array) -> tuple[Array, Array] | None:
    """The ends of the interval, rounded inwards to the precision of `y`. None if the times have that precision."""
    if xp.finfo(y.dtype).dtype == t.dtype:
        return None

    def rounded_up(time: Array) -> Array:
        near = in_precision(time, y)
        return xp.where(near < time, xp.nextafter(near, xp.full_like(near, xp.inf)), near)

    t = xp.stop_gradient(t)
    return rounded_up(xp.min(t)), -rounded_up(-xp.max(t))


def _within(t: Array, low: Array, high: Array) -> Array:
    if not extra.is_tracing():
        return xp.minimum(xp.maximum(t, low), high)
    constant = xp.stop_gradient(t)  # a time on the limit keeps its gradient
    return xp.minimum(xp.maximum(constant, low), high) + (t - constant)


def _checked_slope(slope: object, y: Array) -> Array:
    if isinstance(slope, Array) and (slope.dtype, slope.shape, slope.device) == (y.dtype, y.shape, y.device):
        return slope
    kinds = checks.NUMBERS if xp.isdtype(y.dtype, "complex floating") else checks.REAL
    result = checks.array("odeint", "the result of f", slope, kinds=kinds)
    checks.has_shape("odeint", "the result of f", result, y.shape)
    checks.on_device("odeint", "the result of f", result, y.device, "y0")
    return xp.astype(result, y.dtype)


def _stacked(y0: State, later: Iterable[State]) -> State:
    return [xp.stack(list(column)) for column in zip(y0, *later)]


def _solve_adaptively(problem: _Problem, call: Any, y0: State, t: Array) -> tuple[State, Sequence[float]]:
    """The solution, and the distances between which its steps were taken.

    Steps that suit the solution may not suit its gradient: at an equilibrium any would do. So if a gradient is wanted,
    the steps are first divided until they suit that too, and then taken again for it.
    """
    f, clock, grid = functools.partial(problem.slope, call), Clock(t, False), array.array("d", [0.0])
    is_tracing, has_gradient = extra.is_tracing(), any(map(is_differentiated, [t, *y0]))

    def constant_slope(now: Array, y: State) -> State:
        nonlocal has_gradient
        slopes = f(now, y)
        has_gradient = has_gradient or any(map(is_differentiated, slopes))
        return xp.stop_gradient(slopes)

    start = xp.stop_gradient(y0) if is_tracing else y0

    def steps() -> Iterator[Step]:
        for step in chosen_steps(constant_slope if is_tracing else f, clock, start, problem.options):
            grid.append(step.end)
            problem.report(step.end, clock.total)
            yield step

    solution = _stacked(start, outputs(clock, steps()))
    if not has_gradient:
        return solution, grid
    captured = Captured(call)
    finer = refined(problem.field(captured.rebuilt), captured.arrays, clock, y0, grid, problem.options)
    clock = Clock(t, is_differentiated(t))
    recorded = _stacked(y0, outputs(clock, given_steps(f, clock, y0, finer)))
    # The value stays the one that is found without a gradient.
    return [value - (xp.stop_gradient(part) - part) for value, part in zip(solution, recorded)], finer


def _solve_and_keep(problem: _Problem, y0: State, t: Array, parameters: State) -> tuple[State, Any]:
    call, grid = problem.call_with(parameters), None
    if problem.options.method == "dopri5":
        solution, grid = _solve_adaptively(problem, call, y0, t)
    else:
        f = functools.partial(problem.slope, call)
        solution = _stacked(y0, fixed_steps(f, y0, t, problem.options, problem.report))
    return solution, (solution, t, parameters, grid)


def _solve(problem: _Problem, y0: State, t: Array, parameters: State) -> State:
    return _solve_and_keep(problem, y0, t, parameters)[0]


def _solve_backwards(problem: _Problem, kept: Any, cotangents: State) -> tuple[State, Array, State]:
    """The gradients by `y0`, the times and the parameters, carried back from each output time to the one before."""
    solution, t, parameters, grid = kept
    field, options = problem.field(problem.call_with), problem.options

    def rate(index: int, sensitivity: State) -> Array:
        slopes = field(parameters)(t[index], row(index, solution))
        parts = [xp.real(xp.sum(xp.conj(a) * slope)) for a, slope in zip(sensitivity, slopes)]
        return xp.sum(xp.stack([xp.astype(part, t.dtype) for part in parts]))

    carrier: FixedAdjoint | AdaptiveAdjoint
    if grid is None:
        carrier = FixedAdjoint(field, parameters, t, solution, options)
    else:
        y0 = row(0, solution)
        # The gradient is itself being differentiated, and its own size may say nothing about the steps that this needs.
        if any(map(is_differentiated, cotangents)):
            grid = refined(field, parameters, Clock(t, False), y0, grid, options)
        clock = Clock(t, is_differentiated(t))
        steps = checkpointed_steps(field(parameters), clock, y0, grid)
        carrier = AdaptiveAdjoint(field, parameters, clock, steps, options)

    adjoint, totals, for_times = list(map(xp.zeros_like, row(0, solution))), list(map(xp.zeros_like, parameters)), []
    for index in range(t.shape[0] - 1, 0, -1):
        for_times.append(rate(index, row(index, cotangents)))
        adjoint, totals = carrier.back_from(index, list(map(xp.add, adjoint, row(index, cotangents))), totals)
    for_times.append(-rate(0, adjoint))
    return list(map(xp.add, adjoint, row(0, cotangents))), xp.stack(for_times[::-1]), totals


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
        it is, at times from the first to the last; pass ``xp.jit(f)`` to compile it.
    y0
        A real or complex array, or a tree of them. It sets the precision.
    t
        The times, strictly increasing or decreasing.
    method
        ``"euler"`` and ``"rk4"`` take `substeps` equal steps between consecutive times, and let NaN spread.
        ``"dopri5"`` chooses its own steps and interpolates; it needs values, so it is refused under `jit`, and it
        raises if it cannot get past NaN or a singularity.
    rtol, atol, max_steps
        ``"dopri5"`` keeps each step's error under ``atol + rtol * abs(y)``, and tries at most `max_steps` steps. For
        a gradient it divides the steps until that meets the tolerances too, with at most `max_steps` more.
    adjoint
        Find gradients by going backwards over the solution, which is computed again from ten checkpoints however many
        steps there are. They reach `y0`, `t`, `args`, and `f` if it is a module, but not arrays that `f` closes over.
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
    problem = _Problem(structure, call_structure, constants, places, _limits(t, state[0]), options, report)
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
