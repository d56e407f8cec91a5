"""`histogram`."""

import math
from collections.abc import Sequence
from typing import Any

import xparray as xp

from .._api.extra.beyond import check, errstate
from .._api.extra.scatter import bincount
from .._array.array import Array
from .._array.dispatch import cast
from .._array.operands import accepted
from .._core.dtypes import NUMERIC, REAL
from .._core.shapes import as_int
from .._portable.compiling import compiled_from
from ._arguments import array_like, floating, widest_float
from ._bisection import stretch_of


def _ends(values: Array, limits: Any) -> tuple[Array, Array]:
    """The first and last edge, which no gradient reaches. Like NumPy's, given numbers keep all their precision."""
    device = values.device
    if limits is None and values.size:
        low, high = floating(xp.min(values)), floating(xp.max(values))
        check(xp.isfinite(low) & xp.isfinite(high), "histogram: a must be finite, unless range or the edges are given.")
    else:
        limits = (0, 1) if limits is None else limits
        if not (len(limits) == 2 if isinstance(limits, tuple | list) else getattr(limits, "shape", ()) == (2,)):
            raise ValueError(f"histogram: range must be a pair (lower, upper), got {limits!r}.")
        low, high = (cast(array_like("histogram", "range", end, device), widest_float(device)) for end in limits)
        if low.ndim or high.ndim:
            raise ValueError(f"histogram: range must hold two numbers, got shapes {low.shape} and {high.shape}.")
        check(xp.isfinite(low) & xp.isfinite(high) & (low <= high), "histogram: range must be finite and not fall.")
    margin = cast(low == high, low.dtype) / 2
    return xp.stop_gradient(low - margin), xp.stop_gradient(high + margin)


def _even_edges(values: Array, count: int, limits: Any) -> Array:
    if count < 1:
        raise ValueError(f"histogram: bins must be at least 1, got {count}.")
    low, high = _ends(values, limits)
    with errstate(all="ignore"):
        inner = xp.arange(count, dtype=low.dtype, device=low.device) * ((high - low) / count) + low
    edges = cast(xp.concat([inner, high[None]]), floating(values[:0]).dtype)
    check(edges[1:] > edges[:-1], f"histogram: the range is too narrow or too wide for bins={count} in {edges.dtype}.")
    return edges


def _given_edges(values: Array, bins: Any) -> Array:
    edges = xp.stop_gradient(array_like("histogram", "bins", bins, values.device))
    if edges.ndim != 1 or not edges.size:
        raise ValueError(f"histogram: bins must be a number of bins or a 1-D array of edges, got shape {edges.shape}.")
    check(edges[1:] >= edges[:-1], "histogram: bins must not decrease.")
    return xp.asarray(edges, copy=True)


def _bins_by_arithmetic(values: Array, edges: Array) -> Array:
    """The bin of each value among evenly spaced edges, or the one after the last for a value that is outside."""
    count, low, high = edges.size - 1, edges[0], edges[-1]
    inside = (values >= low) & (values <= high)
    x = xp.where(inside, values, low)
    guess = xp.clip(xp.astype((x - low) / (high - low) * count, xp.int64), 0, count - 1)
    # Rounding can put the guess one out.
    found = guess - cast(x < edges[guess], xp.int64) + cast(x >= edges[guess + 1], xp.int64)
    return xp.where(inside, xp.clip(found, 0, count - 1), count)


def _bins_by_search(values: Array, edges: Array) -> Array:
    return xp.where((values >= edges[0]) & (values <= edges[-1]), stretch_of(values, edges), edges.size - 1)


@compiled_from(1 << 18)
def _totals(values: Array, edges: Array, weights: Array | None, are_even: bool) -> Array:
    bins = (_bins_by_arithmetic if are_even else _bins_by_search)(values, edges)
    return bincount(bins, weights, length=edges.size)[:-1]


def histogram(
    a: Array,
    bins: int | Array | Sequence[float] = 10,
    range: Array | Sequence[float | Array] | None = None,
    density: bool | None = None,
    weights: Array | None = None,
) -> tuple[Array, Array]:
    """How many elements of `a` lie in each bin, and the bins' edges, as by `numpy.histogram`.

    A bin holds its lower edge, and the last its upper edge too. NaN and values outside the bins are not counted.

    Parameters
    ----------
    bins
        The number of equal bins, or the edges.
    range
        The ends of the equal bins; by default the least and the largest element, which must then be finite.
    density
        Scale the result so that its integral over the bins is 1.
    weights
        What each element adds to its bin, in place of 1. Gradients reach the weights alone.

    Examples
    --------
    >>> xp.extra.histogram(xp.asarray([0.5, 1.0, 1.5, 3.0]), 3, (0, 3))
    (Array([1, 2, 1], dtype=int64), Array([0., 1., 2., 3.], dtype=float64))
    """
    a = accepted("histogram", a, REAL, "a")
    if weights is not None:
        weights = array_like("histogram", "weights", weights, a.device, NUMERIC)
        if weights.shape != a.shape:
            raise ValueError(f"histogram: weights must have the shape of a, {a.shape}, got {weights.shape}.")
        weights = xp.reshape(weights, (a.size,))
    if isinstance(bins, str):
        raise TypeError(f"histogram: bins must be a number of bins or their edges, got {bins!r}.")
    values = xp.stop_gradient(xp.reshape(a, (a.size,)))
    if isinstance(bins, Sequence) or getattr(bins, "ndim", 0) > 0:
        edges = _given_edges(values, bins)
        is_exact = values.dtype._kind == edges.dtype._kind
        common = xp.result_type(values, edges) if is_exact else widest_float(a.device)
        totals = _totals(cast(values, common), cast(edges, common), weights, False)
    else:
        edges = _even_edges(values, as_int("histogram", "bins", bins), range)
        totals = _totals(cast(values, edges.dtype), edges, weights, True)
    if not density:
        return totals, edges
    totals = floating(totals)
    areas = cast(xp.diff(floating(edges)), totals.dtype) * xp.sum(totals)
    return totals / xp.where(areas == 0, math.nan, areas), edges
