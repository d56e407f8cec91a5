"""`map_coordinates`."""

import itertools
import math
from typing import Any

import xparray as xp
from xparray import Array, DType
from xparray._portable import checks
from xparray._portable.checks import Parameter
from xparray._portable.compiling import compiled_from

from ._arguments import PAD_MODES, Output, array_like, delivered, number_dtypes, working_fill
from ._windows import converted

Tap = tuple[Array, Array | None, Array | None]  # indices along one axis, their weights, and which are inside


def _modulo(x: Array, period: int) -> Array:
    """Unlike ``%`` this has vector code. It is exact for coordinates that are not astronomical."""
    return xp.clip(x - period * xp.floor(x / period), 0.0, float(period))


def _folded(at: Array, length: int, mode: str) -> Array:
    """Coordinates brought to within a pixel of the axis. Which way a tie then rounds follows SciPy."""
    last = length - 1.0
    if mode == "grid-constant":
        return xp.clip(at, -2.0, last + 2)
    if mode == "constant":
        return at
    if mode == "nearest" or length == 1:
        return xp.clip(at, 0.0, last)
    if mode == "grid-wrap":
        return _modulo(at, length)
    if mode == "wrap":
        return xp.where(at < 0, last - _modulo(-at, length - 1), xp.where(at > last, _modulo(at, length - 1), at))
    if mode == "mirror":
        place = _modulo(xp.where(at < 0, -at, at), 2 * length - 2)
        return xp.where(xp.where(at < 0, place > last, place >= length), 2 * last - place, place)
    place = _modulo(at, 2 * length)
    return xp.where((place > length) | ((place == length) & (at > 0)), 2 * last + 1 - place, place)


def _taps(at: Array, length: int, order: int, mode: str) -> list[Tap]:
    at = _folded(at, length, mode)
    first = xp.floor(at if order else at + 0.5)
    if order and mode in ("constant", "wrap"):
        first = xp.minimum(first, max(length - 2.0, 0.0))  # so that the slope at the last pixel is from the inside
    weights = [1 - (at - first), at - first] if order else [None]
    taps = []
    for step, weight in enumerate(weights):
        index = xp.astype(first, xp.int32 if length < 1 << 30 else xp.int64) + step
        inside = (index >= 0) & (index < length) if mode == "grid-constant" else None
        if mode == "grid-wrap":
            index = xp.where(index >= length, index - length, index)
        elif mode == "mirror":
            index = xp.where(index >= length, 2 * length - 2 - index, index)
        taps.append((xp.clip(index, 0, length - 1), weight, inside))
    return taps


def _rounded(x: Array, dtype: DType) -> Array:
    """SciPy rounds halves away from zero here, and keeps within the range of `dtype`."""
    if checks.is_floating(dtype) or dtype == xp.bool:
        return converted(x, dtype)
    limits, whole = xp.iinfo(dtype), xp.trunc(xp.where(x > 0, x + 0.5, x - 0.5))
    overflows = whole >= float(limits.max)
    fitting = xp.where(overflows | xp.isnan(whole), 0.0, xp.clip(whole, float(limits.min)))
    return xp.where(overflows, limits.max, xp.astype(fitting, dtype))


@compiled_from(1 << 18)
def _sampled(x: Array, coordinates: Array, fill: Array, order: int, mode: str, dtype: DType) -> Array:
    is_valid = xp.ones(coordinates.shape[1:], dtype=xp.bool, device=x.device)
    otherwise = fill if mode == "constant" else xp.full_like(fill, math.nan)
    by_axis = []
    for at, length in zip(xp.unstack(coordinates), x.shape):
        if mode == "constant":
            usable = (at >= 0) & (at <= length - 1)
        else:
            usable = ~xp.isnan(at) if mode in ("nearest", "grid-constant") else xp.isfinite(at)
        is_valid = is_valid & usable
        by_axis.append(_taps(xp.where(usable, at, 0.0), length, order, mode))
    terms = []
    for corner in itertools.product(*by_axis):
        term = xp.astype(x[tuple(index for index, _, _ in corner)], fill.dtype, copy=False)
        for _, _, inside in corner:
            term = term if inside is None else xp.where(inside, term, fill)
        for _, weight, _ in corner:
            term = term if weight is None else term * xp.astype(weight, xp.finfo(fill.dtype).dtype, copy=False)
        terms.append(term)
    return _rounded(xp.where(is_valid, sum(terms[1:], terms[0]), otherwise), dtype)


def map_coordinates(
    input: Array,
    coordinates: Any,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: Parameter = 0.0,
    prefilter: bool = True,
) -> Array:
    """`input` sampled between its pixels. The result has a gradient by the coordinates too.

    Parameters
    ----------
    coordinates
        Holds along its first axis the positions along each axis of `input`, which may be given as a list of arrays.
        The result has the shape of one of them. A NaN gives NaN, or `cval` in mode ``"constant"``.
    order
        0 for the nearest pixel, or 1 for linear interpolation. It must be given: SciPy's default is a cubic spline.
    mode
        As for `grey_erosion`, except that ``"constant"`` gives `cval` anywhere beyond the outer pixels, and ``"wrap"``
        lays the last pixel on the first. ``"grid-constant"`` and ``"grid-wrap"`` continue the grid as the filters do.
    prefilter
        Has no effect at these orders.

    Examples
    --------
    >>> from xparray.sci import ndimage
    >>> ndimage.map_coordinates(xp.asarray([[0.0, 1.0], [2.0, 3.0]]), [[0.5, 1.0], [0.5, 0.25]], order=1)
    Array([1.5 , 2.25], dtype=float64)
    """
    function = "map_coordinates"
    x = checks.array(function, "input", input, checks.NUMBERS, min_ndim=1)
    if checks.integer(function, "order", order) not in (0, 1):
        raise ValueError(f"{function}: order must be 0 or 1, got {order}.\nSplines are not provided: pass order=1.")
    mode = checks.choice(function, "mode", mode, PAD_MODES)
    if isinstance(coordinates, list | tuple) and any(isinstance(each, Array) for each in coordinates):
        parts = {f"coordinates[{at}]": array_like(function, "coordinates", c, x) for at, c in enumerate(coordinates)}
        checks.broadcast(function, **parts)
        coordinates = xp.stack(xp.broadcast_arrays(*checks.floats(function, **parts)))
    places = array_like(function, "coordinates", coordinates, x)
    if places.shape[:1] != (x.ndim,):
        raise ValueError(f"{function}: coordinates must have shape ({x.ndim}, ...), got {places.shape}.")
    shape = places.shape[1:]
    dtype, working = number_dtypes(function, output, x, shape)
    fill = working_fill(function, cval, x, working)
    if x.size and math.prod(shape):
        places = xp.astype(places, checks.default_float(x.device), copy=False)
        return delivered(_sampled.sized(math.prod(shape))(x, places, fill, int(order), mode, dtype), output)
    if math.prod(shape) and not mode.endswith("constant"):
        raise ValueError(f"{function}: input is empty, so mode {mode!r} has nothing to repeat.")
    return delivered(_rounded(xp.zeros(shape, dtype=working, device=x.device) + fill, dtype), output)
