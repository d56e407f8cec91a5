"""Sums over labelled regions."""

import math
from collections.abc import Callable
from typing import Any

import xparray as xp
from xparray import Array, DType, extra
from xparray._portable import checks
from xparray._portable.compiling import Kernel

from ._arguments import array_like

Totals = Callable[[Array], Array]
_SPARE_BINS = 1 << 12


@Kernel
def _own_bins(labels: Array, count: int) -> Array:
    wide = xp.astype(labels, xp.int64, copy=False)
    return xp.where((wide >= 0) & (wide < count), wide, count)


def _comparable(labels: Array, index: Array) -> DType:
    is_whole = not (checks.is_floating(labels.dtype) or checks.is_floating(index.dtype))
    return xp.int64 if is_whole else checks.default_float(labels.device)


def _by_index(labels: Array, index: Array) -> Totals:
    """Labels are their own bins if those asked for are small, as `label` makes them. Any others are looked up."""
    shape, count, common = index.shape, 2 * index.size + _SPARE_BINS, _comparable(labels, index)
    labels, index = xp.reshape(labels, (-1,)), xp.reshape(xp.astype(index, common), (-1,))
    if not index.size:
        return lambda weights: xp.zeros(shape, dtype=weights.dtype, device=weights.device)

    def direct() -> tuple[Array, Array]:
        return _own_bins(labels, count), index

    def searched() -> tuple[Array, Array]:
        ordered, wide = xp.sort(index), xp.astype(labels, common)
        found = xp.minimum(xp.searchsorted(ordered, wide), index.size - 1)
        return xp.where(ordered[found] == wide, found, count), xp.searchsorted(ordered, index)

    def totals(weights: Array) -> Array:
        return xp.reshape(extra.bincount(bins, xp.reshape(weights, (-1,)), length=count + 1)[wanted], shape)

    is_small = xp.all((index >= 0) & (index < count))
    bins, wanted = xp.cond(is_small, direct, searched) if common == xp.int64 else searched()
    return totals


def _regions(function: str, x: Array, labels: Any, index: Any) -> tuple[Array, Totals]:
    """The input, ready to be summed, and the function that sums an array of its shape over each region."""
    x = xp.astype(x, xp.int64) if x.dtype == xp.bool else x
    if labels is None:
        return x, xp.sum
    labels = array_like(function, "labels", labels, x)
    checks.broadcast(function, input=x, labels=labels)
    x, labels = xp.broadcast_arrays(x, labels)
    if index is None:
        inside = labels if labels.dtype == xp.bool else labels > 0
    else:
        wanted = array_like(function, "index", list(index) if type(index) is range else index, x)
        if wanted.ndim:
            return checks.floats(function, input=x)[0], _by_index(labels, wanted)
        common = _comparable(labels, wanted)
        inside = xp.astype(labels, common) == xp.astype(wanted, common)
    return x, lambda weights: xp.sum(xp.where(inside, weights, 0))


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
    x, totals = _regions("sum_labels", checks.array("sum_labels", "input", input, checks.NUMBERS), labels, index)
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
    x, totals = _regions(function, checks.array(function, "input", input, min_ndim=1), labels, index)
    (x,) = checks.floats(function, input=x)
    grid = xp.meshgrid(*[xp.arange(size, dtype=x.dtype, device=x.device) for size in x.shape], indexing="ij")
    mass, moments = totals(x)[..., None], xp.stack([totals(x * position) for position in grid], axis=-1)
    return xp.where(mass == 0, math.nan, moments / xp.where(mass == 0, 1.0, mass))
