"""Pooling. Each layer reduces along the rows and then along the columns."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

import xparray as xp
from xparray import Array, extra
from xparray._portable import checks

from ._arguments import unsupported
from ._module import Module
from ._windows import Sizes, Window, count_stops, padded, sizes


def _images(function: str, x: Array) -> Array:
    if checks.real(function, "input", x).ndim not in (3, 4) or 0 in x.shape[-2:]:
        raise ValueError(f"{function}: the input must be images of shape (N, C, H, W) or (C, H, W), got {x.shape}.")
    return x


class _Pool(Module):
    def __init__(self, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool) -> None:
        name = type(self).__name__
        self.kernel_size = sizes(name, "kernel_size", kernel_size, 2)
        self.stride = self.kernel_size if stride is None else sizes(name, "stride", stride, 2)
        self.padding = sizes(name, "padding", padding, 2, 0)
        if any(2 * width > size for width, size in zip(self.padding, self.kernel_size)):
            raise ValueError(f"{name}: padding={padding} must be at most half of kernel_size={kernel_size}.")
        self.ceil_mode = checks.flag(name, "ceil_mode", ceil_mode)

    def _windows(self, x: Array, dilation: Sequence[int] = (1, 1)) -> list[Window]:
        lengths = _images(type(self).__name__, x).shape[-2:]
        windows = list(map(Window, self.kernel_size, self.stride, self.padding, self.padding, dilation))
        return list(map(_overhanging, windows, lengths)) if self.ceil_mode else windows

    def _pooled(self, x: Array, windows: list[Window], combine: Callable[[Array, Array], Array], fill: float) -> Array:
        rows, columns = map(Window.taps, windows, count_stops(type(self).__name__, x, windows))
        x = padded(x, windows, fill=fill)
        x = functools.reduce(combine, [x[..., tap] for tap in columns])
        return functools.reduce(combine, [x[..., tap, :] for tap in rows])


def _overhanging(window: Window, length: int) -> Window:
    """Pad for a last window that does not fit whole, unless it would start in the padding."""
    longer = window._replace(after=window.after + (window.span - length - 2 * window.before) % window.stride)
    return longer if (longer.stops(length) - 1) * window.stride < window.before + length else window


def _first_largest(best: Array, other: Array) -> Array:
    """Unlike `xp.maximum`, it gives the whole gradient of a tie to `best`."""
    return xp.where((other > best) | xp.isnan(other), other, best)


class MaxPool2d(_Pool):
    """The largest value in each window of (N, C, H, W) or (C, H, W). Of equal ones, the first gets the gradient.

    `stride` is `kernel_size` by default. `ceil_mode` keeps a last window that does not fit whole.

    Examples
    --------
    >>> xp.nn.MaxPool2d(2)(xp.reshape(xp.arange(8.0), (1, 2, 4)))
    Array([[[5., 7.]]], dtype=float64)
    """

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        unsupported("MaxPool2d", return_indices=return_indices)
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = sizes("MaxPool2d", "dilation", dilation, 2)

    def forward(self, input: Array) -> Array:
        windows = self._windows(input, self.dilation)
        return self._pooled(input, windows, _first_largest if extra.is_differentiated(input) else xp.maximum, -math.inf)


class AvgPool2d(_Pool):
    """The mean of each window, with the windows of `MaxPool2d`.

    The zeros of `padding` count towards it if `count_include_pad`. `divisor_override` replaces the count.
    """

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = checks.flag("AvgPool2d", "count_include_pad", count_include_pad)
        if divisor_override is not None:
            divisor_override = checks.integer("AvgPool2d", "divisor_override", divisor_override, 1)
        self.divisor_override = divisor_override

    def _counts(self, x: Array, window: Window, length: int) -> Array:
        margin = window.before if self.count_include_pad else 0
        starts = xp.arange(window.stops(length), device=x.device) * window.stride - window.before
        return xp.astype(xp.minimum(starts + window.size, length + margin) - xp.maximum(starts, -margin), x.dtype)

    def forward(self, input: Array) -> Array:
        windows = self._windows(input)
        sums = self._pooled(input, windows, operator.add, 0.0)
        if self.divisor_override is not None:
            return sums / self.divisor_override
        rows, columns = (self._counts(input, window, length) for window, length in zip(windows, input.shape[-2:]))
        return sums / (rows[:, None] * columns)


def _bin_means(x: Array, bins: int | None) -> Array:
    """Means over `bins` equal parts of the last axis, each widened to whole elements."""
    length = x.shape[-1]
    bins = bins or length
    if length % bins == 0:
        return xp.mean(xp.reshape(x, (*x.shape[:-1], bins, length // bins)), axis=-1)
    edges = xp.arange(bins + 1, device=x.device) * length
    starts, ends = edges[:-1] // bins, -(-edges[1:] // bins)
    places = starts[:, None] + xp.arange(length // bins + 2, device=x.device)
    taken = xp.take(x, xp.reshape(xp.minimum(places, length - 1), (-1,)), axis=-1)
    inside = xp.where(places < ends[:, None], xp.reshape(taken, x.shape[:-1] + places.shape), 0.0)
    return xp.sum(inside, axis=-1) / xp.astype(ends - starts, x.dtype)


class AdaptiveAvgPool2d(Module):
    """Averages (N, C, H, W) or (C, H, W) to the height and width `output_size`. None keeps that of the input.

    Examples
    --------
    >>> xp.nn.AdaptiveAvgPool2d(1)(xp.ones((5, 3, 7, 9))).shape
    (5, 3, 1, 1)
    """

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        self.output_size = tuple(
            None if size is None else checks.integer("AdaptiveAvgPool2d", "output_size", size, 1)
            for size in checks.per_axis("AdaptiveAvgPool2d", "output_size", output_size, 2)
        )

    def forward(self, input: Array) -> Array:
        height, width = self.output_size
        return _bin_means(_bin_means(_images("AdaptiveAvgPool2d", input), width).mT, height).mT
