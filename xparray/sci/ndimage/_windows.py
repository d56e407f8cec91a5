"""Sliding windows, and the borders and conversions that all the filters share."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import xparray as xp
from xparray import Array, DType, extra
from xparray._portable import checks

PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
Position = tuple[int, ...]


class Span(NamedTuple):
    """A window along one axis. `before` of its `size` elements precede the one that gets the result."""

    axis: int
    size: int
    before: int
    pad_mode: PadMode


class Window(NamedTuple):
    """A box, or the part of it under a footprint, with or without the heights of `structure`.

    A footprint whose values are known is the list of `positions`; one that `jit` is tracing is the `mask`.
    """

    spans: tuple[Span, ...]
    cval: float | Array
    positions: tuple[Position, ...] | None = None
    mask: Array | None = None
    structure: Array | None = None

    @property
    def is_box(self) -> bool:
        return self.positions is None

    def mirrored(self) -> "Window":
        spans = tuple(span._replace(before=span.size - 1 - span.before) for span in self.spans)
        positions = self.positions and tuple(
            tuple(span.size - 1 - index for span, index in zip(spans, position)) for position in self.positions[::-1]
        )
        mask, structure = (None if each is None else xp.flip(each) for each in (self.mask, self.structure))
        return Window(spans, self.cval, positions, mask, structure)


def everywhere(sizes: Sequence[int]) -> tuple[Position, ...]:
    return tuple(itertools.product(*map(range, sizes)))


def saturated(value: float, dtype: DType) -> bool | int | float:
    if dtype == xp.bool:
        return value >= 1
    if checks.is_floating(dtype):
        return value if abs(value) <= xp.finfo(dtype).max else value * math.inf
    return int(min(max(value, xp.iinfo(dtype).min), xp.iinfo(dtype).max))


def converted(x: Array, dtype: DType) -> Array:
    """`x` in `dtype` by C's rules, which SciPy follows: fractions are dropped, integers wrap, a boolean is a byte."""
    if checks.is_floating(x.dtype) and not checks.is_floating(dtype) and dtype != xp.uint64:
        x = xp.astype(x, xp.int32 if xp.can_cast(dtype, xp.int32) else xp.int64)
    if dtype == xp.bool and x.dtype != xp.bool:
        x = xp.astype(x, xp.uint8)
    return xp.astype(x, dtype, copy=False)


def extended(x: Array, spans: Sequence[Span], fill: Array) -> Array:
    """`x` with the margins that the window reaches into."""
    for span in spans:
        widths = {span.axis: (span.before, span.size - 1 - span.before)}
        x = extra.pad(x, widths, span.pad_mode, constant_values=fill if span.pad_mode == "constant" else 0)
    return x


def shifted(padded: Array, spans: tuple[Span, ...], position: Position, shape: tuple[int, ...]) -> Array:
    key = [slice(None)] * padded.ndim
    for span, start in zip(spans, position):
        key[span.axis] = slice(start, start + shape[span.axis])
    return padded[tuple(key)]


def fill_value(cval: float | Array, x: Array) -> Array:
    if isinstance(cval, Array):
        return converted(cval, x.dtype)
    return xp.asarray(saturated(cval, x.dtype), dtype=x.dtype, device=x.device)
