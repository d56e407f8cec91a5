"""Order statistics."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import xparray as xp

from .._api.extra.beyond import check, errstate
from .._array.array import Array
from .._array.dispatch import apply, cast
from .._array.operands import accepted
from .._array.views import moved
from .._core import primitives
from .._core.devices import Device
from .._core.dtypes import REAL
from .._core.shapes import as_axes, as_axis, as_count, reduced, with_size
from ._arguments import array_like, floating, widest_float

Axis = int | Sequence[int] | None


class TopKResult(NamedTuple):
    """What `top_k` returns."""

    values: Array
    indices: Array


def top_k(x: Array, k: int, /, *, axis: int = -1, mode: Literal["largest", "smallest"] = "largest") -> TopKResult:
    """The `k` largest or smallest `values` along `axis`, the most extreme first, and their `indices`.

    They are the first `k` of a stable sort: NaN counts as largest, and of equal values the earlier comes first.

    Examples
    --------
    >>> xp.extra.top_k(xp.asarray([3, 9, 1, 9, 4]), 3)
    TopKResult(values=Array([9, 9, 4], dtype=int64), indices=Array([1, 3, 4], dtype=int64))
    """
    x = accepted("top_k", x, REAL)
    axis, k = as_axis("top_k", axis, x.ndim), as_count("top_k", "k", k)
    if mode not in ("largest", "smallest"):
        raise ValueError(f"top_k: mode must be 'largest' or 'smallest', got {mode!r}.")
    if k > x.shape[axis]:
        raise ValueError(f"top_k: k must be at most {x.shape[axis]}, the length of axis {axis}, got {k}.")
    if k and x.size:
        indices = apply(primitives.ARG_TOP, x, axis, k, mode == "largest")
    else:
        indices = xp.zeros(with_size(x.shape, axis, k), dtype=xp.int64, device=x.device)
    return TopKResult(xp.take_along_axis(x, indices, axis=axis), indices)


def _plotting_position(a: float) -> Callable[[int, Array], Array]:
    return lambda n, q: n * q + (a + q * (1 - 2 * a)) - 1


# Where a quantile lies among `n` sorted values, counting from 0. These methods always pick one of the values.
_PICKING: dict[str, Callable[[int, Array], Array]] = {
    "lower": lambda n, q: xp.floor((n - 1) * q),
    "higher": lambda n, q: xp.ceil((n - 1) * q),
    "nearest": lambda n, q: xp.round((n - 1) * q),
    "inverted_cdf": lambda n, q: xp.ceil(n * q - 1),
    "closest_observation": lambda n, q: xp.round(n * q) - 1,
}
_POSITIONS: dict[str, Callable[[int, Array], Array]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (xp.floor((n - 1) * q) + xp.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (xp.ceil(n * q - 1) + xp.floor(n * q)) / 2,
    "interpolated_inverted_cdf": lambda n, q: n * q - 1,
    "hazen": _plotting_position(1 / 2),
    "weibull": _plotting_position(0),
    "median_unbiased": _plotting_position(1 / 3),
    "normal_unbiased": _plotting_position(3 / 8),
    **_PICKING,
}


def _at_ranks(lines: Array, ranks: Array) -> Array:
    """The elements of each sorted line at these ranks. If the ranks are at hand, no full sort is needed."""
    known = None
    if ranks.device._backend.in_host_memory:
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            known = tuple(xp.to_numpy(ranks).tolist())
    if known and lines.size:
        return apply(primitives.AT_RANKS, lines, lines.ndim - 1, known)
    return xp.take(xp.sort(lines), ranks.to_device(lines.device), axis=-1)


def _between(low: Array, high: Array, fraction: Array) -> Array:
    """Exact at both ends and for equal values, and with no overflow or NaN from an end that is huge or infinite."""
    with errstate(all="ignore"):
        gap = high - low
        near = xp.where(fraction < 0.5, low + gap * fraction, high - gap * (1 - fraction))
        far = xp.where(fraction == 0, low, xp.where(fraction == 1, high, low * (1 - fraction) + high * fraction))
    return xp.where(xp.isfinite(gap), near, far)


def _of_lines(lines: Array, q: Array, method: str) -> Array:
    """The quantiles of each line along the last axis, for a 1-D `q`."""
    count = lines.shape[-1]
    if not count:
        return xp.full((*lines.shape[:-1], q.size), math.nan, dtype=floating(lines).dtype, device=lines.device)
    position = _POSITIONS[method](count, q)
    position = xp.where(position >= 0, xp.where(position > count - 1, count - 1.0, position), 0.0)
    # The last value ends a stretch, whose slope is the gradient by q there.
    below = xp.minimum(xp.astype(position, xp.int64), count - 1 if method in _PICKING else max(count - 2, 0))
    if method in _PICKING:
        result = _at_ranks(lines, below)
    else:
        ends = floating(_at_ranks(lines, xp.concat([below, xp.minimum(below + 1, count - 1)])))
        fraction = cast(position - cast(below, position.dtype), ends.dtype).to_device(lines.device)
        result = _between(ends[..., : q.size], ends[..., q.size :], fraction)
    if lines.dtype._kind != "f":
        return result
    return result * xp.where(xp.any(xp.isnan(lines), axis=-1, keepdims=True), math.nan, xp.ones_like(result))


def _quantile(function: str, a: Array, q: Array, axis: Axis, method: str, keepdims: bool) -> Array:
    axes = as_axes(function, axis, a.ndim)
    kept = reduced(a.shape, axes, False)
    lines = xp.reshape(moved(a, axes, range(len(kept), a.ndim)), (*kept, math.prod(a.shape[each] for each in axes)))
    result = xp.moveaxis(_of_lines(lines, xp.reshape(q, (q.size,)), method), -1, 0)
    return xp.reshape(result, (*q.shape, *reduced(a.shape, axes, bool(keepdims))))


def quantile(
    a: Array, q: Array | float | Sequence[float], axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> Array:
    """The values below which the fractions `q` of `a` lie, as by `numpy.quantile`. The axes of `q` come first.

    The result is NaN where there is a NaN or no data. Integers give floating-point results, unless `method` picks one.

    Parameters
    ----------
    q
        From 0 to 1. If it is an array, the result has a gradient by it.
    method
        Any of NumPy's thirteen, such as ``"linear"``, ``"lower"``, ``"higher"``, ``"nearest"`` or ``"midpoint"``.

    Examples
    --------
    >>> xp.extra.quantile(xp.asarray([4.0, 1.0, 3.0, 2.0, 5.0]), [0.25, 0.9])
    Array([2. , 4.6], dtype=float64)
    """
    a = accepted("quantile", a, REAL, "a")
    if not isinstance(method, str) or method not in _POSITIONS:
        raise ValueError(f"quantile: method must be one of {', '.join(map(repr, _POSITIONS))}, got {method!r}.")
    # Numbers stay on the host, whose double precision places them exactly however long the lines are.
    q = array_like("quantile", "q", q, a.device if isinstance(q, Array) else Device("cpu"))
    q = cast(q, widest_float(q.device))
    check((q >= 0) & (q <= 1), "quantile: q must be from 0 to 1.")
    return _quantile("quantile", a, q, axis, method, keepdims)


def median(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """The middle value, or the mean of the two middle values. It is NaN where there is a NaN or no data.

    Examples
    --------
    >>> xp.extra.median(xp.asarray([[7, 1, 4, 2], [0, 9, 9, 9]]), axis=1)
    Array([3., 9.], dtype=float64)
    """
    a = accepted("median", a, REAL, "a")
    return _quantile("median", a, xp.asarray(0.5, device="cpu"), axis, "linear", keepdims)
