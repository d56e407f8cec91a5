"""The sliding windows of convolution and pooling, over the last axes of an array."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import xparray as xp
from xparray import Array, extra
from xparray._portable import checks

Sizes: TypeAlias = int | Sequence[int]


def sizes(function: str, name: str, value: Any, count: int, least: int = 1) -> tuple[int, ...]:
    """A constructor's argument, as an integer for each of `count` axes."""
    return tuple(checks.integer(function, name, each, least) for each in checks.per_axis(function, name, value, count))


class Window(NamedTuple):
    """How a window moves along one axis, which is padded by `before` and `after`."""

    size: int
    stride: int
    before: int
    after: int
    dilation: int = 1

    @property
    def span(self) -> int:
        return self.dilation * (self.size - 1) + 1

    def stops(self, length: int) -> int:
        """The number of places at which it fits."""
        return (self.before + length + self.after - self.span) // self.stride + 1

    def taps(self, stops: int) -> list[slice]:
        """For each element of the window, where it is on the padded axis at each stop."""
        reach = (stops - 1) * self.stride + 1
        return [slice(start, start + reach, self.stride) for start in range(0, self.span, self.dilation)]


def count_stops(function: str, x: Array, windows: Sequence[Window]) -> tuple[int, ...]:
    """The sizes of the output's last axes. A window that fits nowhere is refused."""
    lengths = x.shape[-len(windows) :]
    stops = tuple(window.stops(length) for window, length in zip(windows, lengths))
    if min(*stops, *lengths) < 1:
        raise ValueError(
            f"{function}: an input of shape {x.shape} is too small for a window of shape "
            f"{tuple(window.span for window in windows)}, with padding {tuple(window.before for window in windows)}."
        )
    return stops


def padded(x: Array, windows: Sequence[Window], mode: Any = "constant", fill: float = 0) -> Array:
    widths = {axis: (window.before, window.after) for axis, window in enumerate(windows, -len(windows))}
    return extra.pad(x, widths, mode, constant_values=fill) if any(map(any, widths.values())) else x


def patches(x: Array, windows: Sequence[Window], stops: Sequence[int]) -> Array:
    """From a padded (..., *lengths) to (..., elements of a window, *stops). `jit` reads them in place."""
    first = x.ndim - len(windows)
    if any(window.stride != window.size or window.dilation > 1 for window in windows):
        taps = itertools.product(*map(Window.taps, windows, stops))
        return xp.stack([x[(..., *tap)] for tap in taps], axis=first)
    # Windows that lie edge to edge are a reshape, however large they are.
    split = [(count, window.size) for count, window in zip(stops, windows)]
    covered = x[(..., *[slice(count * size) for count, size in split])]
    tiles = xp.reshape(covered, (*x.shape[:first], *itertools.chain(*split)))
    tiles = xp.permute_dims(tiles, (*range(first), *range(first + 1, tiles.ndim, 2), *range(first, tiles.ndim, 2)))
    return xp.reshape(tiles, (*x.shape[:first], math.prod(size for _, size in split), *stops))


def _summed(columns: Array, windows: Sequence[Window], stops: Sequence[int], lengths: Sequence[int]) -> Array:
    first = columns.ndim - len(windows) - 1
    total = xp.zeros((*columns.shape[:first], *lengths), dtype=columns.dtype, device=columns.device)
    for tap, part in zip(itertools.product(*map(Window.taps, windows, stops)), xp.unstack(columns, axis=first)):
        total[(..., *tap)] += part
    return total


# The transpose of `patches`: adds each back in its place on padded axes of `lengths`. Followed update by update, its
# gradient would copy the whole array for each element of a window.
summed_patches = xp.custom_vjp(_summed, nondiff_argnums=(1, 2, 3))
summed_patches.defvjp(
    lambda *arguments: (summed_patches(*arguments), None),
    lambda windows, stops, lengths, _, gradient: (patches(gradient, windows, stops),),
)
