"""The minimum or maximum over a sliding window: the one filter under all of the morphology."""

import functools
import itertools
import math
from collections.abc import Callable

import xparray as xp
from xparray import Array, Device, DType
from xparray._portable import checks
from xparray._portable.compiling import Kernel

from .._kernels import along
from ._windows import Position, Span, Window, converted, extended, fill_value, saturated, shifted

Pick = Callable[[Array, Array], Array]


def picker(dtype: DType, largest: bool) -> Pick:
    if dtype == xp.bool:
        return xp.logical_or if largest else xp.logical_and
    return xp.maximum if largest else xp.minimum


def _running(x: Array, axis: int, covered: int, size: int, pick: Pick) -> Array:
    """From the extreme of each `covered` neighbours to that of each `size`, doubling the window at every step."""
    while covered < size:
        shift = min(covered, size - covered)
        length = x.shape[axis] - shift
        x = pick(along(x, axis, 0, length), along(x, axis, shift, length))
        covered += shift
    return x


@Kernel
def _along_one_axis(x: Array, span: Span, fill: Array, largest: bool) -> Array:
    return _running(extended(x, [span], fill), span.axis, 1, span.size, picker(x.dtype, largest))


def _runs(positions: tuple[Position, ...]) -> dict[int, list[Position]]:
    """Where the unbroken stretches of a footprint along its last axis start, by their length."""
    runs: dict[int, list[Position]] = {}
    for _, group in itertools.groupby(enumerate(positions), lambda each: (each[1][:-1], each[1][-1] - each[0])):
        members = [position for _, position in group]
        runs.setdefault(len(members), []).append(members[0])
    return runs


def _flat(padded: Array, window: Window, shape: tuple[int, ...], pick: Pick) -> Array:
    assert window.positions is not None
    axis, covered, result = window.spans[-1].axis, 1, None
    for length, starts in sorted(_runs(window.positions).items()):
        padded = _running(padded, axis, covered, length, pick)
        covered = length
        for start in starts:
            part = shifted(padded, window.spans, start, shape)
            result = part if result is None else pick(result, part)
    assert result is not None
    return xp.asarray(result, copy=True)


def _tap_dtype(dtype: DType, structure: Array, device: Device) -> DType:
    """SciPy adds the first height in float64, and all the others in the image's dtype."""
    if checks.is_floating(dtype):
        return checks.default_float(device)
    if checks.is_floating(structure.dtype) and checks.default_float(device) == xp.float64:
        return xp.float64
    return xp.uint64 if dtype == xp.uint64 else xp.int64


def _tap_by_tap(padded: Array, window: Window, shape: tuple[int, ...], largest: bool) -> Array:
    """The general case: heights to add, or a footprint that is known only when the program runs."""
    assert window.positions is not None
    structure, mask = window.structure, window.mask
    if structure is not None and padded.dtype == xp.bool:
        padded = xp.astype(padded, xp.uint8)
    pick = picker(padded.dtype, largest)
    add = xp.add if largest else xp.subtract

    def tap(position: Position, dtype: DType) -> Array:
        part = xp.astype(shifted(padded, window.spans, position, shape), dtype, copy=False)
        return part if structure is None else add(part, converted(structure[position], dtype))

    def extreme(positions: tuple[Position, ...], dtype: DType, chosen: Array | None) -> Array:
        neutral = saturated(-math.inf if largest else math.inf, dtype)
        taps = (
            tap(position, dtype) if chosen is None else xp.where(chosen[position], tap(position, dtype), neutral)
            for position in positions
        )
        return functools.reduce(pick, taps)

    if structure is None:
        return extreme(window.positions, padded.dtype, mask)
    wide = _tap_dtype(padded.dtype, structure, padded.device)
    if mask is None:
        first = tap(window.positions[0], wide)
        if len(window.positions) == 1:
            return first
        return pick(first, xp.astype(extreme(window.positions[1:], padded.dtype, None), wide))
    rank = xp.reshape(xp.cumulative_sum(xp.reshape(xp.astype(mask, xp.int64), (-1,))), mask.shape)
    first = extreme(window.positions, wide, mask & (rank == 1))
    others = xp.astype(extreme(window.positions, padded.dtype, mask & (rank > 1)), wide)
    return xp.where(xp.any(rank > 1), pick(first, others), first)


@Kernel
def _under_footprint(x: Array, window: Window, fill: Array, largest: bool, dtype: DType) -> Array:
    padded = extended(x, window.spans, fill)
    if window.structure is None and window.mask is None:
        return converted(_flat(padded, window, x.shape, picker(x.dtype, largest)), dtype)
    return converted(_tap_by_tap(padded, window, x.shape, largest), dtype)


def extreme_filter(x: Array, window: Window, largest: bool, dtype: DType) -> Array:
    """The largest or smallest value under the window at each element, as a new array of `dtype`."""
    spans = [span for span in window.spans if span.size > 1 or not window.is_box]
    if not x.size or not spans:
        return xp.asarray(converted(x, dtype), copy=True)
    if not window.is_box:
        return _under_footprint.sized(x.size)(x, window._replace(cval=0.0), fill_value(window.cval, x), largest, dtype)
    if checks.is_floating(dtype) or xp.can_cast(x.dtype, dtype) or x.dtype == xp.bool:
        # The conversion keeps the order, and `cval` may fit only the new dtype.
        x = converted(x, dtype)
    for span in spans:
        x = converted(_along_one_axis.sized(x.size)(x, span, fill_value(window.cval, x), largest), dtype)
    return x
