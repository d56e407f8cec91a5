"""Ordinary differential equations, and a neural network layer that solves one."""

import functools
import math
from collections.abc import Callable
from typing import Any

import xparray as xp
from xparray import Array, Device, DType, extra, nn, random, tree
from xparray._portable import checks, loops
from xparray._portable.checks import Progress

from ._solving import Problem, in_chosen_steps, in_fixed_steps
from ._step_control import Options
from ._steppers import ADAPTIVE, FIXED, State, in_precision

__all__ = ["ODEBlock", "odeint"]


def _slope(structure: Any, limits: tuple[Array, Array] | None, call: Any, t: loops.Scalar, y: State) -> State:
    """`structure` is that of the user's state, or None for one array."""
    f, args = call
    t = in_precision(t, y[0]) if limits is None else _within(in_precision(t, y[0]), *limits)
    if structure is None:
        return [_checked_slope(f(t, y[0], *args), y[0])]
    slopes, found = tree.flatten(f(t, tree.unflatten(structure, y), *args))
    if found != structure:
        raise ValueError(f"odeint: f must return a tree like y0, {structure}, got {found}.")
    return list(map(_checked_slope, slopes, y))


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


def _options(function: str, method: str, substeps: int, rtol: float, atol: float, max_steps: int) -> Options:
    return Options(
        checks.choice(function, "method", method, [*FIXED, *ADAPTIVE]),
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
        Takes a 0-d time first, as for `scipy.integrate.solve_ivp`, and returns a new array like `y0`. It is called at
        times from the first to the last. Under `jit` the whole solution is one compiled loop.
    y0
        A real or complex array, or a tree of them. It sets the precision.
    t
        The times, strictly increasing or decreasing.
    method
        ``"euler"`` and ``"rk4"`` take `substeps` equal steps between consecutive times, and let NaN spread.
        ``"dopri5"`` and ``"stiff"`` choose their own steps, and raise if they cannot get past NaN or a singularity.
        ``"stiff"`` is implicit: at each step it differentiates `f` and inverts a dense matrix.
    rtol, atol, max_steps
        A method that chooses its steps keeps the error of each under ``atol + rtol * abs(y)``, and tries at most
        `max_steps`. A gradient takes steps of its own, which meet the tolerances for it too.
    adjoint
        Keep few states for a gradient, and compute the others again. Outside `jit` the gradient then reaches `y0`,
        `t`, `args`, and `f` if it is a module, but not arrays that `f` closes over.
    progress
        Called as ``progress(done, total)`` after each step. It counts fixed steps, or else the time covered.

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
    report = None if progress is None else loops.reporter("odeint", progress)
    leaves, structure = tree.flatten(y0)
    if not leaves:
        raise ValueError("odeint: y0 must hold at least one array.")
    state = [checks.floats("odeint", y0=checks.array("odeint", "y0", leaf, kinds=checks.NUMBERS))[0] for leaf in leaves]
    t = _times(t, state)
    if t.shape[0] < 2:
        return tree.unflatten(structure, [xp.repeat(part[None, ...], t.shape[0], axis=0) for part in state])
    if method in ADAPTIVE:
        if substeps != 1:
            raise ValueError(
                f"odeint: substeps applies only to 'euler' and 'rk4'.\nSteer {method!r} with rtol and atol."
            )
        for part in state:
            extra.check(xp.isfinite(part), f"odeint: y0 must be finite for method={method!r}.")
    slope = functools.partial(_slope, None if isinstance(y0, Array) else structure, _limits(t, state[0]))
    problem = Problem((f, args), functools.partial(functools.partial, slope), state, t, options, adjoint, report)
    return tree.unflatten(structure, (in_chosen_steps if method in ADAPTIVE else in_fixed_steps)(problem))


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
            substeps=1 if self.method in ADAPTIVE else self.steps,
            adjoint=self.adjoint,
        )
        return states

    def forward(self, input: Array) -> Array:
        ends = xp.asarray([0.0, self.duration], dtype=self.weight.dtype, device=self.weight.device)
        return self.trajectory(input, ends)[-1, ...]
