"""Updates through integer arrays, which the standard lacks. Each gives a new array."""

from __future__ import annotations

from typing import Any

from ..._array import tracing
from ..._array.array import Array
from ..._array.dispatch import apply, apply_many, cast, scalar_array
from ..._array.operands import accepted, require_values, same_device
from ..._array.subscript import scattered_value, stored_value
from ..._array.transfer import fresh
from ..._array.views import as_indices, broadcasted, moved
from ..._core import primitives
from ..._core.devices import within_precision
from ..._core.dtypes import ANY, INTEGER, NUMERIC, REAL, complex128, float64, int64, uint64
from ..._core.ops import Composite, Op
from ..._core.shapes import as_axis, as_count, broadcast
from ..._core.values import this_thread
from ..statistical import max as largest, min as smallest

Indices = Array | tuple[Array, ...]


def _needs_no_layout(x: Array, indices: Array, values: Any, axis: int) -> bool:
    """The quick path's check: the arguments are already as the op takes them."""
    if type(values) is not Array or type(axis) is not int or axis:
        return False
    shape, fit = x._data.shape, indices._dtype is int64 and values._dtype is x._dtype
    fit = fit and x._device is indices._device is values._device
    return fit and shape != () and values._data.shape == indices._data.shape + shape[1:]


def _updated(function: str, op: Op, x: Array, indices: Indices, values: Any, axis: int) -> Array:
    if type(indices) is Array and _needs_no_layout(x, indices, values, axis):
        try:
            return apply_many(op, (x, values, indices))
        except IndexError:
            pass  # The general way has the message.
    given = indices if isinstance(indices, tuple) else (indices,)
    positions = [as_indices(accepted(function, index, INTEGER, "indices")) for index in given]
    same_device(function, (x, *positions))
    first = as_axis(function, axis, x.ndim)
    if not 0 < len(given) <= x.ndim - first:
        raise IndexError(f"{function}: {len(given)} index arrays do not fit shape {x.shape} from axis {first} on.")
    try:
        broadcast(*[index.shape for index in positions])
    except ValueError as error:
        raise IndexError(f"{function}: the index arrays' {error}") from None
    axes, front = range(first, first + len(given)), range(len(given))
    view = moved(x, axes, front)
    value = scattered_value(function, view, stored_value(function, x, values), positions, first)
    try:
        return fresh(moved(apply_many(op, (view, value, *positions)), front, axes))
    except IndexError:
        raise IndexError(
            f"{function}: an index is out of bounds for shape {x.shape}, indexed from axis {first}."
        ) from None


def index_add(x: Array, indices: Indices, values: Array | complex, /, *, axis: int = 0) -> Array:
    """A copy of `x` with `values` added at `indices`. Values for the same position accumulate.

    Parameters
    ----------
    indices
        An integer array of positions along `axis`, or a tuple of such arrays, which broadcast together, for `axis` and
        the axes after it. Negative ones count from the end, and one that is out of range raises IndexError.
    values
        A scalar, or an array that broadcasts to the shape of `x` with the indexed axes replaced by the indices' shape.

    Examples
    --------
    >>> xp.extra.index_add(xp.zeros(3), xp.asarray([0, 2, 0]), xp.asarray([1.0, 2.0, 4.0]))
    Array([5., 0., 2.], dtype=float64)
    """
    return _updated("index_add", primitives.SCATTER_ADD, accepted("index_add", x, NUMERIC), indices, values, axis)


def index_set(x: Array, indices: Indices, values: Array | complex, /, *, axis: int = 0) -> Array:
    """A copy of `x` with `values` stored at `indices`. The arguments are those of `index_add`.

    Of several values for one position, the last in row-major order is kept.

    Examples
    --------
    >>> xp.extra.index_set(xp.zeros((2, 2)), (xp.arange(2), xp.arange(2)), 7.0)
    Array([[7., 0.],
           [0., 7.]], dtype=float64)
    """
    return _updated("index_set", primitives.SCATTER_SET, accepted("index_set", x, ANY), indices, values, axis)


def index_max(x: Array, indices: Indices, values: Array | float, /, *, axis: int = 0) -> Array:
    """A copy of `x` in which each element is the largest of itself and the `values` meant for it. NaN spreads.

    This is `numpy.maximum.at`, with the arguments of `index_add`. Values that tie share the gradient equally.

    Examples
    --------
    >>> xp.extra.index_max(xp.zeros(3), xp.asarray([0, 2, 0]), xp.asarray([4.0, -2.0, 1.0]))
    Array([4., 0., 0.], dtype=float64)
    """
    return _updated("index_max", primitives.SCATTER_MAX, accepted("index_max", x, REAL), indices, values, axis)


def index_min(x: Array, indices: Indices, values: Array | float, /, *, axis: int = 0) -> Array:
    """A copy of `x` in which each element is the least of itself and the `values` meant for it. See `index_max`."""
    return _updated("index_min", primitives.SCATTER_MIN, accepted("index_min", x, REAL), indices, values, axis)


def _needed_length(x: Array) -> int:
    if not x.size:
        return 0
    try:
        return int(tracing.read(largest(x), "bincount", keeps_magnitude=False)) + 1
    except (TypeError, ValueError):
        if this_thread.recorder is None:
            raise
    raise ValueError(
        "bincount: xp.jit is tracing, and the result's shape depends on values.\n"
        "Give the number of bins: bincount(x, length=n)."
    )


def _bincount(*arguments: Any) -> Array:
    """Takes the weights if there are any, the values, the least number of bins, and whether that number is exact."""
    *given, x, bins, is_exact = arguments
    weights = given[0] if given else broadcasted(scalar_array(1, int64, x._device), x.shape)
    if not is_exact:
        bins = max(bins, _needed_length(x))
    if x.size:
        apply(primitives.CHECK, smallest(x) >= 0, "bincount: x must not be negative.")
    empty = broadcasted(scalar_array(0, weights._dtype, x._device), (bins,))
    return apply_many(primitives.SCATTER_ADD, (empty, weights, x))


BINCOUNT = Composite("bincount", _bincount)


def bincount(x: Array, /, weights: Array | None = None, minlength: int = 0, *, length: int | None = None) -> Array:
    """How often each of 0, 1, 2, ... occurs in a 1-D array of non-negative integers.

    Parameters
    ----------
    weights
        What each element adds to its bin, in place of 1. The result has the dtype of ``xp.sum(weights)``.
    minlength
        The least number of bins.
    length
        The exact number of bins, which `jit` and lazy devices need. A value beyond them raises ValueError.

    Examples
    --------
    >>> xp.extra.bincount(xp.asarray([1, 3, 1]), length=5)
    Array([0, 2, 0, 1, 0], dtype=int64)
    """
    x = cast(accepted("bincount", x, INTEGER), int64)
    if x._data.ndim != 1:
        raise ValueError(f"bincount: x must be 1-D, got shape {x.shape}.\nFlatten it: xp.reshape(x, (-1,)).")
    bins = minlength = as_count("bincount", "minlength", minlength)
    if weights is not None:
        weights = accepted("bincount", weights, NUMERIC, "weights")
        same_device("bincount", (x, weights))
        if weights.shape != x.shape:
            raise ValueError(f"bincount: weights must have the shape of x, {x.shape}, got {weights.shape}.")
    if length is not None:
        bins = as_count("bincount", "length", length)
        if bins < minlength:
            raise ValueError(f"bincount: length={bins} is less than minlength={minlength}.\nGive only one of them.")
        if x.size:
            message = f"bincount: x must be less than length={bins}.\nClip it, or give more bins."
            apply(primitives.CHECK, largest(x) < bins, message)
    elif x._data.shape[0]:
        require_values("bincount", x, "Give the number of bins: bincount(x, length=n).")
    if weights is None:
        return apply(BINCOUNT, x, bins, length is not None)
    # Bins are filled one element at a time, and a single-precision one would stop growing at 2**24 times the weight.
    kind = weights._dtype._kind
    wide = within_precision({"i": int64, "u": uint64, "f": float64, "c": complex128}[kind], x._device)
    totals = apply_many(BINCOUNT, (cast(weights, wide), x), bins, length is not None)
    return cast(totals, weights._dtype if kind in "fc" else wide)
