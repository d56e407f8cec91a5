"""Scaling, errors and noise for tables of data."""

import math
import sys
from collections.abc import Sequence

import xparray as xp
from xparray import Array, random
from xparray._portable import checks
from xparray._portable.checks import Parameter
from xparray._portable.compiling import Kernel
from xparray._portable.slopes import root

from ._kernels import ratio

__all__ = ["jitter", "mse", "standardize"]

Axes = int | Sequence[int] | None


def _limits(x: Array, valid: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """The least and greatest valid values, or 0 and 0 where there is none."""
    low = xp.min(xp.where(valid, x, xp.inf), axis=axes, keepdims=True)
    high = xp.max(xp.where(valid, x, -xp.inf), axis=axes, keepdims=True)
    return xp.where(low <= high, low, 0.0), xp.where(low <= high, high, 0.0)


@Kernel
def _standardize(x: Array, axes: tuple[int, ...], correction: Array) -> Array:
    valid = ~xp.isnan(x)

    def total(values: Array) -> Array:
        return xp.sum(xp.where(valid, values, 0.0), axis=axes, keepdims=True)

    count = total(xp.ones_like(x))
    # A rough mean first, and then the mean of what is left. The clip makes a constant column exactly 0.
    low, high = xp.stop_gradient(_limits(x, valid, axes))
    rough = xp.stop_gradient(xp.clip(ratio(total(x), count, 0.0), low, high))
    shifted = xp.where(valid, x, 0.0) - rough
    centred = shifted - ratio(total(shifted), count, 0.0)
    # In units of the range, the squares can neither overflow nor vanish.
    unit = xp.where(high > low, high - low, 1.0)
    deviation = unit * root(ratio(total(xp.square(centred / unit)), xp.clip(count - correction, min=0.0), 0.0))
    constant = deviation <= count * sys.float_info.epsilon * xp.abs(rough)
    return xp.where(valid, centred / xp.where(constant, 1.0, deviation), xp.nan)


def standardize(x: Array, *, axis: Axes = 0, correction: Parameter = 0) -> Array:
    """Give each column mean 0 and standard deviation 1, as scikit-learn's `StandardScaler` does.

    A column that is constant, up to the rounding of float64, is only centred. NaN is left out of the statistics and
    stays NaN. `axis` names the samples' axes, and the variance divides by their number less `correction`.

    Examples
    --------
    >>> from xparray.sci import stats
    >>> stats.standardize(xp.asarray([[1.0, 7.0], [5.0, 7.0]]))
    Array([[-1.,  0.],
           [ 1.,  0.]], dtype=float64)
    """
    (x,) = checks.floats("standardize", x=checks.array("standardize", "x", x, min_ndim=1))
    axes = checks.axes("standardize", "axis", axis, x.ndim)
    correction = checks.parameter("standardize", "correction", correction, x, "finite and not negative")
    return _standardize.sized(x.size)(x, axes, correction) if x.size else xp.asarray(x, copy=True)


@Kernel
def _mse(y_true: Array, y_pred: Array, weights: Array | None, axes: tuple[int, ...]) -> Array:
    errors = xp.square(y_true - y_pred)
    if weights is None:
        return xp.sum(errors, axis=axes) / (math.prod(errors.shape[axis] for axis in axes) or math.nan)
    total = xp.sum(xp.broadcast_to(weights, errors.shape), axis=axes)
    return xp.sum(weights * errors, axis=axes) / xp.where(total == 0, xp.nan, total)


def mse(y_true: Array, y_pred: Array, *, sample_weight: Array | None = None, axis: Axes = None) -> Array:
    """The mean squared error between two arrays of the same shape, over `axis` or everything.

    `sample_weight` has one weight for each index of the first axis. NaN spreads, and the mean of nothing is NaN.

    Examples
    --------
    >>> from xparray.sci import stats
    >>> stats.mse(xp.asarray([1.0, 2.0]), xp.asarray([1.0, 5.0]))
    Array(4.5, dtype=float64)
    """
    checks.array("mse", "y_true", y_true)
    # Broadcasting (n,) against (n, 1) is the classic silent mistake here.
    checks.has_shape("mse", "y_pred", checks.array("mse", "y_pred", y_pred), y_true.shape)
    y_true, y_pred = checks.floats("mse", y_true=y_true, y_pred=y_pred)
    weights = None
    if sample_weight is not None:
        weights = checks.weights("mse", "sample_weight", sample_weight, y_true.shape[:1], y_true)
        weights = xp.reshape(weights, weights.shape + (1,) * (y_true.ndim - 1))
    return _mse.sized(y_true.size)(y_true, y_pred, weights, checks.axes("mse", "axis", axis, y_true.ndim))


@Kernel
def _jitter(x: Array, noise: Array, amount: Array, axes: tuple[int, ...]) -> Array:
    low, high = _limits(x, xp.isfinite(x), axes)
    return x + amount * (high - low) * noise


def jitter(x: Array, amount: Parameter = 0.01, *, rng: random.Generator | int | None = None, axis: Axes = 0) -> Array:
    """Add normal noise whose standard deviation is `amount` times each column's range, as for a scatter plot.

    `rng` is an `xparray.random` generator on the device of `x`, a seed, or None for a new seed. The range is taken over
    `axis` and over finite values only; NaN, infinities and constant columns stay as they are.

    Examples
    --------
    >>> from xparray.sci import stats
    >>> xp.round(stats.jitter(xp.asarray([1.0, 1.0, 5.0]), rng=0))
    Array([1., 1., 5.], dtype=float64)
    """
    (x,) = checks.floats("jitter", x=checks.array("jitter", "x", x, min_ndim=1))
    axes = checks.axes("jitter", "axis", axis, x.ndim)
    amount = checks.parameter("jitter", "amount", amount, x, "finite and not negative")
    if not isinstance(rng, random.Generator):
        seed = None if rng is None else checks.integer("jitter", "rng, if not a generator,", rng, 0)
        rng = random.default_rng(seed, device=x.device)
    noise = rng.standard_normal(x.shape, dtype=x.dtype)
    checks.on_device("jitter", "rng", noise, x.device, "x")
    return _jitter.sized(x.size)(x, noise, amount, axes) if x.size else noise
