"""Regularised solutions of ill-posed linear problems."""

from collections.abc import Callable
from typing import NamedTuple

import xparray as xp
from xparray import Array, extra
from xparray._portable import checks, loops
from xparray._portable.checks import Parameter, Progress
from xparray._portable.compiling import Kernel
from xparray._portable.slopes import root, squared_size

from ._kernels import ratio, unit_of

__all__ = ["LandweberResult", "landweber"]

Map = Callable[[Array], Array]

# The step may be up to twice too long before the iteration diverges, so a rough norm is enough.
_POWER_ITERATIONS = 20


class LandweberResult(NamedTuple):
    """The result of `landweber`. `converged`, `residual_norm` and `step` are 0-d arrays.

    So is `iterations`, where `noise_level` decides it under `jit` or `vmap`, or on a lazy device.
    """

    x: Array
    converged: Array
    iterations: int
    residual_norm: Array
    step: Array


def _weighted(x: Array, weights: Array | None) -> Array:
    return x if weights is None else x * weights


@Kernel
def _norm(x: Array, weights: Array | None) -> Array:
    unit = unit_of(xp.abs(x), None)
    return unit * root(xp.sum(_weighted(squared_size(x / unit), weights)))


@Kernel
def _advance(x: Array, step: Array, direction: Array) -> Array:
    return x + step * direction


def _operator_pair(operator: object, y: Array) -> tuple[Map, Map, Array]:
    if isinstance(operator, Array):
        checks.array("landweber", "operator", operator, ndim=2, kinds=checks.NUMBERS)
        checks.has_shape("landweber", "y", y, operator.shape[:1])
        matrix, y = checks.floats("landweber", operator=operator, y=y)
        if checks.is_complex(matrix):
            return matrix.__matmul__, (lambda r: xp.conj(xp.conj(r) @ matrix)), y
        return matrix.__matmul__, matrix.__rmatmul__, y
    if not isinstance(operator, (tuple, list)) or len(operator) != 2 or not all(map(callable, operator)):
        raise TypeError(
            "landweber: operator must be an xparray matrix or a pair of functions (forward, adjoint), "
            f"got {type(operator).__name__}."
        )
    (y,) = checks.floats("landweber", y=y)

    def forward(x: Array) -> Array:
        name = "the result of operator's forward function"
        result = checks.array("landweber", name, operator[0](x), kinds=checks.NUMBERS)
        checks.has_shape("landweber", name, result, y.shape)
        return result

    def adjoint(r: Array) -> Array:
        return checks.array(
            "landweber", "the result of operator's adjoint function", operator[1](r), kinds=checks.NUMBERS
        )

    return forward, adjoint, y


def _squared_operator_norm(normal: Map, like: Array, weights: Array | None) -> Array:
    """The largest eigenvalue of `normal`, from below, by power iteration."""
    # A fixed, irregular start: the data, or a constant, could miss the leading direction altogether.
    index = xp.arange(like.size, device=like.device) % 1_000_003
    scattered = xp.astype((index * index * 7919 + index * 104_729 + 654_321) % 1_000_003, xp.finfo(like.dtype).dtype)
    v = xp.astype(xp.reshape(scattered / 1_000_003 - 0.4, like.shape), like.dtype)

    def multiply(_: loops.Scalar, v: Array) -> Array:
        length = _norm(v, weights)
        return normal(v * ratio(xp.ones_like(length), length, 0.0))

    return _norm(loops.count(multiply, v, _POWER_ITERATIONS), weights)


def landweber(
    operator: Array | tuple[Map, Map],
    y: Array,
    *,
    iterations: int = 1000,
    noise_level: Parameter | None = None,
    tau: Parameter = 1.1,
    rtol: Parameter = 1e-5,
    step: Parameter | None = None,
    x0: Array | None = None,
    weights: Array | None = None,
    data_weights: Array | None = None,
    progress: Progress | None = None,
) -> LandweberResult:
    """Solve ``A x = y`` by Landweber's iteration, ``x += step * A* (y - A x)``, where stopping early regularises.

    Parameters
    ----------
    operator
        A real or complex matrix, or functions ``(forward, adjoint)`` on arrays of any shape.
    y
        The data. NaN spreads to the whole solution, which is then not converged.
    iterations
        The number of iterations; with `noise_level`, the most that are run.
    noise_level, tau
        The norm of the error in `y`. The iteration stops, converged, as soon as the residual's norm is at most
        ``tau * noise_level`` (the discrepancy principle).
    rtol
        Without `noise_level`, the result is converged if ``A* (y - A x)`` has at most `rtol` times the norm of
        ``A* y``.
    step
        By default ``1 / norm(A)**2``, estimated by power iteration. One of twice that or more is refused.
    x0
        The first guess; zero by default.
    weights, data_weights
        Quadrature weights at the points of `x` and of `y`, for an operator that holds the kernel of an integral
        equation. Then ``A x = K (weights * x)`` and ``A* r = K* (data_weights * r)``, and norms are weighted.
    progress
        Called as ``progress(done, iterations)`` after each iteration.

    Examples
    --------
    >>> from xparray.sci import inverse
    >>> result = inverse.landweber(xp.asarray([[2.0, 0.0], [0.0, 1.0]]), xp.asarray([2.0, 3.0]), noise_level=1e-3)
    >>> xp.round(result.x), bool(result.converged), result.iterations
    (Array([1., 3.], dtype=float64), True, 28)
    """
    forward, adjoint, y = _operator_pair(operator, checks.array("landweber", "y", y, kinds=checks.NUMBERS))
    iterations = checks.integer("landweber", "iterations", iterations, 0)
    tau = checks.parameter("landweber", "tau", tau, y, "finite and positive")
    rtol = checks.parameter("landweber", "rtol", rtol, y, "finite and not negative")
    report = loops.reporter("landweber", progress)
    target = None
    if noise_level is not None:
        target = tau * checks.parameter("landweber", "noise_level", noise_level, y, "finite and not negative")
    if data_weights is not None:
        data_weights = checks.weights("landweber", "data_weights", data_weights, y.shape, y)

    def pull_back(residual: Array) -> Array:
        return adjoint(_weighted(residual, data_weights))

    back_projection = pull_back(y)
    x = xp.zeros_like(back_projection)
    if weights is not None:
        weights = checks.weights("landweber", "weights", weights, x.shape, y)
    if x0 is not None:
        kinds = checks.NUMBERS if checks.is_complex(x) else checks.REAL
        checks.has_shape("landweber", "x0", checks.array("landweber", "x0", x0, kinds=kinds), x.shape)
        checks.same_device("landweber", y=y, x0=x0)
        x = xp.astype(x0, x.dtype)

    largest = _squared_operator_norm(lambda v: pull_back(forward(_weighted(v, weights))), x, weights)
    if step is None:
        step = ratio(xp.ones_like(largest), largest, 0.0)
    else:
        step = checks.parameter("landweber", "step", step, y, "finite and positive")
        too_long = step * largest >= 2
        extra.check(~too_long, "landweber: step must be below 2 / norm(operator)**2, or x diverges.\nLeave step out.")

    advance = _advance.sized(x.size)

    def with_residual(x: Array) -> tuple[Array, Array]:
        return x, y - forward(_weighted(x, weights))

    def iterate(done: loops.Scalar, state: tuple[Array, Array]) -> tuple[Array, Array]:
        state = with_residual(advance(state[0], step, pull_back(state[1])))
        report(done + 1, iterations)
        return state

    if target is None:
        done, (x, residual) = iterations, loops.count(iterate, with_residual(x), iterations)
    else:
        done, (x, residual) = loops.repeat(
            lambda now: (now[0] < iterations) & (_norm(now[1][1], data_weights) > target),
            lambda now: (now[0] + 1, iterate(*now)),
            (0, with_residual(x)),
        )
    residual_norm = _norm(residual, data_weights)
    if target is None:
        converged = _norm(pull_back(residual), weights) <= rtol * _norm(back_projection, weights)
    else:
        converged = residual_norm <= target
    return LandweberResult(x, converged, done, residual_norm, step)
