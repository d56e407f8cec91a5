"""The median over a sliding window: by comparisons where the window is small, and by sorting where it is large."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import xparray as xp
from xparray import Array
from xparray._portable import checks
from xparray._portable.checks import Parameter
from xparray._portable.compiling import Kernel

from .._kernels import along
from ._arguments import Integers, Layout, Modes, Output, checked_window, delivered, output_dtype
from ._extremes import extreme_filter
from ._windows import Span, Window, converted, everywhere, extended, fill_value, saturated, shifted

_LARGEST_NETWORK = 32
_SMALLEST_GROUP = 8
_LEAST_BLOCK = 1 << 16  # elements that are sorted in one call


@functools.cache
def _network(count: int) -> list[tuple[int, int, bool, bool]]:
    """The steps of Batcher's merge sort that lead to the middle value: two places, and whether each is needed after."""
    pairs = [
        (low, low + gap)
        for run in (1 << bit for bit in range(count.bit_length()))
        for gap in (run >> bit for bit in range(run.bit_length()))
        for start in range(gap % run, count - gap, 2 * gap)
        for low in range(start, min(start + gap, count - gap))
        if low // (2 * run) == (low + gap) // (2 * run)
    ]
    needed, steps = {count // 2}, []
    for low, high in reversed(pairs):
        if low in needed or high in needed:
            steps.append((low, high, low in needed, high in needed))
            needed |= {low, high}
    return steps[::-1]


def _middle(parts: Sequence[Array]) -> Array:
    values = list(parts)
    for low, high, needs_low, needs_high in _network(len(values)):
        a, b = values[low], values[high]
        values[low], values[high] = xp.minimum(a, b) if needs_low else a, xp.maximum(a, b) if needs_high else b
    return values[len(values) // 2]


@Kernel
def _by_network(x: Array, window: Window, fill: Array) -> Array:
    padded = extended(x, window.spans, fill)
    parts = [shifted(padded, window.spans, position, x.shape) for position in window.positions or ()]
    return _middle(parts) if len(parts) > 1 else xp.asarray(parts[0], copy=True)


@Kernel
def _by_sorting(x: Array, window: Window, fill: Array) -> Array:
    """Sorts every window, in blocks that are together no larger than the image."""
    padded, device = extended(x, window.spans, fill), x.device
    strides = [math.prod(padded.shape[axis + 1 :]) for axis in range(x.ndim)]
    steps = [sum(strides[span.axis] * at for span, at in zip(window.spans, each)) for each in window.positions or ()]
    offsets, flat = xp.asarray(steps, device=device), xp.reshape(padded, (-1,))
    corners = xp.reshape(xp.arange(padded.size, device=device), padded.shape)[tuple(map(slice, x.shape))]
    rows = min(x.size, max(_LEAST_BLOCK, x.size // 4) // len(steps) + 1)
    blocks = xp.reshape(xp.extra.pad(xp.reshape(corners, (-1,)), (0, -x.size % rows)), (-1, rows))
    mask = None if window.mask is None else xp.reshape(window.mask, (-1,))
    rank = (len(steps) if mask is None else xp.count_nonzero(mask)) // 2

    def medians(_: None, block: Array) -> tuple[None, Array]:
        values = flat[block[:, None] + offsets]
        if mask is not None:
            values = xp.where(mask, values, saturated(math.inf, x.dtype))
        ordered = xp.sort(values, stable=False)
        return None, xp.where(xp.isnan(ordered[:, -1]), ordered[:, -1], ordered[:, rank])

    return xp.reshape(xp.reshape(xp.scan(medians, None, blocks)[1], (-1,))[: x.size], x.shape)


@Kernel
def _by_halving(x: Array, span: Span, fill: Array) -> Array:
    """For a window along one axis, in time that grows as the logarithm of its size.

    The windows of `group` neighbours share all but ``group - 1`` of their elements, so only `group` of the shared ones
    can be a median. Half of that group shares more, which leaves it half as many candidates.
    """
    line, size = xp.moveaxis(extended(x, [span], fill), span.axis, -1), span.size
    lead, length, group = line.shape[:-1], x.shape[span.axis], 1 << (size // 2).bit_length() - 1
    total = length + -length % group
    line = xp.extra.pad(line, {-1: (0, total - length + 2 * group)})

    def runs(start: int, width: int) -> Array:
        """For each group, `width` elements from `start` places after the first of its windows."""
        return xp.reshape(along(line, len(lead), start, total), (*lead, -1, group))[..., :width]

    shared = [runs(start, min(group, size - start)) for start in range(group - 1, size, group)]
    candidates = xp.sort(xp.concat(shared, axis=-1), stable=False)[..., size // 2 - group + 1 : size // 2 + 1]
    while group > _SMALLEST_GROUP:
        half = group // 2
        halves = [xp.concat([candidates, runs(start, half)], axis=-1) for start in (half - 1, size)]
        candidates = xp.reshape(xp.sort(xp.stack(halves, axis=-2), stable=False)[..., half:group], (*lead, -1, half))
        group = half
    own = xp.concat([runs(0, group - 1), runs(size, group - 1)], axis=-1)
    parts = [candidates[..., at, None] for at in range(group)] + [own[..., at : at + group] for at in range(group - 1)]
    return xp.moveaxis(xp.reshape(_middle(parts), (*lead, total))[..., :length], -1, span.axis)


def _median(x: Array, window: Window) -> Array:
    fill, long = fill_value(window.cval, x), [span for span in window.spans if span.size > 1]
    positions = window.positions or everywhere([span.size for span in window.spans])
    listed, work = window._replace(cval=0.0, positions=positions), x.size * min(len(positions), 4)
    if window.mask is None and len(positions) <= _LARGEST_NETWORK:
        return _by_network.sized(work)(x, listed, fill)
    if not checks.is_floating(x.dtype) and xp.iinfo(x.dtype).bits < 32:
        # Libraries sort narrow integers more slowly.
        x, fill = xp.astype(x, xp.int32), xp.astype(fill, xp.int32)
    if not window.is_box or len(long) > 1:
        return _by_sorting.sized(work)(x, listed, fill)
    result = _by_halving.sized(work)(x, long[0], fill)
    if not checks.is_floating(x.dtype):
        return result
    spoiled = extreme_filter(xp.isnan(x), window._replace(cval=xp.isnan(fill)), True, xp.bool)
    return xp.where(spoiled, math.nan, result)


def median_filter(
    input: Array,
    size: Integers | None = None,
    footprint: Any = None,
    output: Output = None,
    mode: Modes = "reflect",
    cval: Parameter = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Array:
    """The median under a window at each element. Of two middle values it is the larger, as in SciPy.

    NaN spreads to every element whose window holds it. The arguments are those of `grey_erosion`.

    Examples
    --------
    >>> from xparray.sci import ndimage
    >>> ndimage.median_filter(xp.asarray([1, 2, 90, 4, 5]), size=3)
    Array([1, 2, 4, 5, 5], dtype=int64)
    """
    function = "median_filter"
    x = checks.array(function, "input", input)
    dtype = output_dtype(function, output, x, x.shape, x.dtype)
    if size is None and footprint is None:
        raise ValueError(f"{function}: one of size and footprint must be given.")
    x = xp.astype(x, xp.uint8) if x.dtype == xp.bool else x
    window = checked_window(Layout.of(function, x, axes, origin, mode), x, size, footprint, None, cval)
    return delivered(converted(_median(x, window), dtype) if x.size else xp.empty_like(x, dtype=dtype), output)
