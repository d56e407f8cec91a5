"""Sums over labelled regions."""

import math
from collections.abc import Callable
from typing import Any

import xparray as xp
from xparray import Array, extra
from xparray._portable import checks
from xparray._portable.compiling import Kernel

from ._arguments import array_like

Totals = Callable[[Array], Array]
_SPARE_BINS = 1 << 12


@Kernel
def _own_bins(labels: Array, count: int) -> Array:
    wide = xp.astype(labels, xp.int64, copy=False)
    return xp.where((wide >= 0) & (wide < count), wide, count)


def _searched_bins(labels: Array, index: Array, count: int) -> tuple[Array, Array]:
    ordered = xp.sort(index)
    found = xp.minimum(xp.searchsorted(ordered, labels), index.size - 1)
    return xp.where(ordered[found] == labels, found, count), xp.searchsorted(ordered, index)


def _by_index(labels: Array, index: Array) -> Totals:
    """Labels are their own bins if those asked for are small, as `label` makes them. Any others are looked up."""
    shape, count = index.shape, 2 * index.size + _SPARE_BINS
    is_whole = not (checks.is_floating(labels.dtype) or checks.is_floating(index.dtype))
    common = xp.int64 if is_whole else checks.default_float(labels.device)
    labels, index = xp.reshape(labels, (-1,)), xp.reshape(xp.astype(index, common), (-1,))

    def searched() -> tuple[Array, Array]:
        return _searched_bins(xp.astype(labels, common), index, count)

    if not index.size:
        return lambda weights: xp.zeros(shape, dtype=weights.dtype, device=weights.device)
    if is_whole:
        bins, wanted = xp.cond(
            xp.all((index >= 0) & (index < count)), lambda: (_own_bins(labels, count), index), searched
        )
    else:
        bins, wanted = searched()
    return lambda weights: xp.reshape(extra.bincount(bins, xp.reshape(weights, (-1,)), length=count + 1)[wanted], shape)


def _regions(function: str, input: Any, labels: Any, index: Any, kinds: checks.Kinds) -> tuple[Array, Totals]:
    """The checked input, and the function that sums an array of its shape over each region."""
    x = checks.array(function, "input", input, kinds)
    if labels is None:
        return xp.astype(x, xp.int64) if x.dtype == xp.bool else x, xp.sum
    labels = array_like(function, "labels", labels, x)
    checks.broadcast(function, input=x, labels=labels)
    x, labels = xp.broadcast_arrays(x, labels)
    wanted = None if index is None else array_like(function, "index", list(index) if type(index) is range else index, x)
    if wanted is not None and wanted.ndim:
        return checks.floats(function, input=x)[0], _by_index(labels, wanted)
    labels = xp.astype(labels, xp.uint8) if labels.dtype == xp.bool else labels
    if wanted is None:
        inside = labels > 0
    else:
        is_whole = not (checks.is_floating(labels.dtype) or checks.is_floating(wanted.dtype))
        common = xp.int64 if is_whole else checks.default_float(x.device)
        inside = xp.astype(labels, common) == xp.astype(wanted, common)
    return xp.astype(x, xp.int64) if x.dtype == xp.bool else x, lambda weights: xp.sum(xp.where(inside, weights, 0))


def sum_labels(input: Array, labels: Any = None, index: Any = None) -> Array:
    """The sum of `input` over each region of `labels` that `index` names, in the shape of `index`.

    Parameters
    ----------
    labels
        The region of each element. Without them, the whole of `input` is one region.
    index
        A label, or an array or sequence of them, for which integer input gives floating-point sums, as in SciPy.
        Without it, all the positive labels are one region.

    Examples
    --------
    >>> from xparray.sci import ndimage
    >>> ndimage.sum_labels(xp.asarray([1.0, 2.0, 4.0, 8.0]), xp.asarray([1, 0, 2, 1]), [1, 2, 3])
    Array([9., 4., 0.], dtype=float64)
    """
    x, totals = _regions("sum_labels", input, labels, index, checks.NUMBERS)
    return totals(x)


def center_of_mass(input: Array, labels: Any = None, index: Any = None) -> Array:
    """The mean position in each region, weighted by `input`, with the arguments of `sum_labels`.

    Where SciPy gives a list of tuples, this gives one array of shape ``(*index.shape, input.ndim)``. A region with no
    mass has NaN.

    Examples
    --------
    >>> from xparray.sci import ndimage
    >>> ndimage.center_of_mass(xp.asarray([[1, 0, 0], [0, 0, 3]]))
    Array([0.75, 1.5 ], dtype=float64)
    """
    function = "center_of_mass"
    x, totals = _regions(function, checks.array(function, "input", input, min_ndim=1), labels, index, checks.REAL)
    (x,) = checks.floats(function, input=x)
    grid = xp.meshgrid(*[xp.arange(size, dtype=x.dtype, device=x.device) for size in x.shape], indexing="ij")
    mass, moments = totals(x)[..., None], xp.stack([totals(x * position) for position in grid], axis=-1)
    return xp.where(mass == 0, math.nan, moments / xp.where(mass == 0, 1.0, mass))
