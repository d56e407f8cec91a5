"""Linear filters.

SciPy truncates a result to an integer dtype, which turns the last bit of a sum into a whole unit. So for integers the
terms are added in its order and in its precision.
"""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import xparray as xp
from xparray import Array, DType, extra
from xparray._portable import checks
from xparray._portable.checks import Parameter
from xparray._portable.compiling import Kernel

from .._kernels import along
from ._arguments import (
    Integers,
    Layout,
    Modes,
    Output,
    delivered,
    element_array,
    known_values,
    number_dtypes,
    working_fill,
)
from ._windows import Span, Window, converted, everywhere, extended, shifted

# Rows that lie far apart compete for the cache, so a longer window than this is first turned to the last axis.
_MOST_ROWS = 32
_RADIX = 8


def _extended_along(x: Array, span: Span, fill: Array) -> Array:
    """In the dtype of `fill`, which may not fit that of `x`."""
    if span.pad_mode == "constant":
        x = xp.astype(x, fill.dtype, copy=False)
    return xp.astype(extended(x, [span], fill), fill.dtype, copy=False)


def _symmetric_sum(weights: Array, is_odd: bool, padded: Array, span: Span) -> Array:
    """`weights` are those up to the middle. The rest mirror them, with the other sign if the kernel `is_odd`."""
    radius, length = span.before, padded.shape[span.axis] - span.size + 1
    total = along(padded, span.axis, radius, length) * weights[radius]
    for at in range(radius):
        left, right = (along(padded, span.axis, start, length) for start in (at, 2 * radius - at))
        total = total + (left - right if is_odd else left + right) * weights[at]
    return total


def _window_sums(padded: Array, axis: int, size: int) -> Array:
    """From the sums of 1, 8, 64, ... neighbours. Unlike a running sum, they keep a NaN to its window."""
    length, width, covered, parts = padded.shape[axis] - size + 1, 1, 0, []
    while True:
        left = (size - covered) // width
        taken = left if left < 2 * _RADIX else left % _RADIX
        parts += [along(padded, axis, covered + at * width, length) for at in range(taken)]
        if taken == left:
            return functools.reduce(operator.add, parts)
        count = padded.shape[axis] - (_RADIX - 1) * width
        padded = functools.reduce(operator.add, [along(padded, axis, at * width, count) for at in range(_RADIX)])
        width, covered = width * _RADIX, covered + taken * width


@Kernel
def _gaussian(x: Array, spans: list[Span], fill: Array, dtype: DType, weights: list[Array], odd: list[bool]) -> Array:
    for span, half, is_odd in zip(spans, weights, odd):
        turned = span._replace(axis=x.ndim - 1) if span.size > _MOST_ROWS else span
        padded = _extended_along(xp.moveaxis(x, span.axis, turned.axis), turned, fill)
        x = xp.moveaxis(converted(_symmetric_sum(half, is_odd, padded, turned), dtype), turned.axis, span.axis)
    return x


@Kernel
def _uniform(x: Array, spans: list[Span], fill: Array, dtype: DType) -> Array:
    for span in spans:
        x = converted(_window_sums(_extended_along(x, span, fill), span.axis, span.size) / span.size, dtype)
    return x


def _gaussian_weights(sigma: Array, order: int, radius: int) -> Array:
    """The weights of a correlation, up to the middle one."""
    x = xp.arange(-radius, radius + 1, dtype=sigma.dtype, device=sigma.device)
    variance = sigma * sigma
    bell = xp.exp(-0.5 / variance * (x * x))
    weights, before = bell / xp.sum(bell), xp.zeros_like(x)
    for n in range(order):  # Hermite's recurrence
        weights, before = (x * weights - n * before) / variance, weights
    return weights[: radius + 1]


def _gaussian_kernel(sigma: Any, order: int, radius: Any, truncate: float, fill: Array) -> Array | None:
    function = "gaussian_filter"
    radius = None if radius is None else checks.integer(function, "radius", radius, 0)
    if isinstance(sigma, Array):
        known = known_values(xp.stop_gradient(checks.array(function, "sigma", sigma, ndim=0)))
        if known and not extra.is_differentiated(sigma):
            return _gaussian_kernel(known[0], order, radius, truncate, fill)
        sigma = checks.parameter(function, "sigma", sigma, fill, "finite and positive")
        if radius is None:
            if not known:
                raise ValueError(f"{function}: radius must be given if the value of sigma is hidden, as under jit.")
            radius = int(truncate * known[0] + 0.5)
        return _gaussian_weights(sigma, order, radius)
    sigma = checks.number(function, "sigma", sigma, "finite and not negative")
    if sigma <= 1e-15:
        return None
    radius = int(truncate * sigma + 0.5) if radius is None else radius
    # Read back as numbers, the weights have the same bits on every device, compiled or not.
    weights = known_values(_gaussian_weights(xp.asarray(sigma, device="cpu"), order, radius))
    return xp.asarray(weights, dtype=xp.finfo(fill.dtype).dtype, device=fill.device)


def gaussian_filter(
    input: Array,
    sigma: Parameter | Sequence[Parameter],
    order: Integers = 0,
    output: Output = None,
    mode: Modes = "reflect",
    cval: Parameter = 0.0,
    truncate: float = 4.0,
    *,
    radius: Integers | None = None,
    axes: Integers | None = None,
) -> Array:
    """`input` smoothed by a Gaussian, or a derivative of that.

    An integer result is truncated after each axis, as SciPy's is. `output`, `mode`, `cval` and `axes` are as for
    `grey_erosion`. Each of `sigma`, `order` and `radius` is one value, or one for each filtered axis.

    Parameters
    ----------
    sigma
        The standard deviation in pixels; 0 leaves an axis alone. As an array it has a gradient, and needs `radius`
        under `jit`.
    order
        Which derivative to take.
    truncate, radius
        How far the kernel reaches: in standard deviations, or else in pixels.

    Examples
    --------
    >>> from xparray.sci import ndimage
    >>> xp.round(ndimage.gaussian_filter(xp.asarray([0.0, 0.0, 100.0, 0.0, 0.0]), 1))
    Array([ 6., 24., 40., 24.,  6.], dtype=float64)
    """
    function = "gaussian_filter"
    x = checks.array(function, "input", input, checks.NUMBERS)
    dtype, working = number_dtypes(function, output, x, x.shape)
    layout, fill = Layout.of(function, x, axes, 0, mode), working_fill(function, cval, x, working)
    truncate = checks.number(function, "truncate", truncate, "finite and not negative")
    orders = layout.integers("order", order, 0)
    sigma = xp.unstack(sigma) if isinstance(sigma, Array) and sigma.ndim else sigma
    sigmas = checks.per_axis(function, "sigma", sigma, len(orders))
    radii = checks.per_axis(function, "radius", radius, len(orders))
    spans, weights, odd = [], [], []
    for axis, pad_mode, width, derivative, reach in zip(layout.axes, layout.modes, sigmas, orders, radii):
        if (half := _gaussian_kernel(width, derivative, reach, truncate, fill)) is not None:
            spans.append(Span(axis, 2 * half.size - 1, half.size - 1, pad_mode))
            weights.append(half)
            odd.append(derivative % 2 == 1)
    if not x.size or not spans:
        return delivered(xp.asarray(converted(x, dtype), copy=True), output)
    return delivered(_gaussian.sized(_work(x, spans))(x, spans, fill, dtype, weights, odd), output)


def _work(x: Array, spans: Sequence[Span]) -> int:
    """A long window makes a smaller image worth compiling for."""
    return x.size * max(1, sum(span.size for span in spans) // 8)


def uniform_filter(
    input: Array,
    size: Integers = 3,
    output: Output = None,
    mode: Modes = "reflect",
    cval: Parameter = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Array:
    """The mean of a box at each element.

    An integer result is truncated after each axis, as SciPy's is. The arguments are those of `grey_erosion`.

    Examples
    --------
    >>> from xparray.sci import ndimage
    >>> ndimage.uniform_filter(xp.asarray([0.0, 3.0, 6.0, 0.0]), 3)
    Array([1., 3., 3., 2.], dtype=float64)
    """
    function = "uniform_filter"
    x = checks.array(function, "input", input, checks.NUMBERS)
    dtype, working = number_dtypes(function, output, x, x.shape)
    layout, fill = Layout.of(function, x, axes, origin, mode), working_fill(function, cval, x, working)
    spans = [span for span in layout.box(layout.integers("size", size, 1)) if span.size > 1]
    if not x.size or not spans:
        return delivered(xp.asarray(converted(x, dtype), copy=True), output)
    return delivered(_uniform(x, spans, fill, dtype), output)


@Kernel
def _weighted_sum(x: Array, window: Window, fill: Array, dtype: DType) -> Array:
    weights = window.structure
    assert weights is not None and window.positions is not None
    padded = extended(xp.astype(x, fill.dtype, copy=False), window.spans, fill)
    total = xp.zeros(x.shape, dtype=fill.dtype, device=x.device)
    # A weight of 0 takes nothing from a NaN, and yet has a gradient from any other value.
    tame = padded if window.mask is None else xp.where(xp.isfinite(padded), padded, 0.0)
    for position in window.positions:
        part = shifted(padded, window.spans, position, x.shape)
        if window.mask is not None:
            part = xp.where(window.mask[position], part, shifted(tame, window.spans, position, x.shape))
        total = total + part * weights[position]
    return converted(total, dtype)


def _correlated(
    function: str, x: Any, weights: Any, output: Output, mode: Modes, cval: Any, origin: Any, axes: Any
) -> Array:
    x = checks.array(function, "input", x, checks.NUMBERS)
    layout = Layout.of(function, x, axes, origin, mode)
    weights = element_array(function, "weights", weights, x, len(layout.axes), checks.NUMBERS)
    dtype, working = number_dtypes(function, output, x, x.shape, checks.is_complex(weights))
    positions, mask = everywhere(weights.shape), weights != xp.zeros_like(weights)
    flags = None if extra.is_differentiated(weights) else known_values(mask)
    if flags is not None:
        positions = tuple(itertools.compress(positions, flags))
    needs_mask = flags is None and checks.is_floating(x.dtype)
    weights = xp.astype(weights, working, copy=False)
    window = Window(layout.under_array(weights.shape), 0.0, positions, mask if needs_mask else None, weights)
    window = window.mirrored() if function == "convolve" else window._replace(structure=xp.conj(weights))
    fill = working_fill(function, cval, x, working)
    if not x.size:
        return delivered(xp.empty_like(x, dtype=dtype), output)
    return delivered(_weighted_sum.sized(x.size * max(1, len(positions) // 8))(x, window, fill, dtype), output)


def correlate(
    input: Array,
    weights: Any,
    output: Output = None,
    mode: Modes = "reflect",
    cval: Parameter = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Array:
    """The sum of `input` times `weights` under a window at each element.

    `weights` is an array or nested lists, with one dimension for each filtered axis, and is conjugated if complex. A
    weight of 0 takes nothing from a NaN. The other arguments are those of `grey_erosion`.

    Examples
    --------
    >>> from xparray.sci import ndimage
    >>> ndimage.correlate(xp.asarray([1, 4, 9, 16]), [-1, 0, 1], mode="nearest")
    Array([ 3,  8, 12,  7], dtype=int64)
    """
    return _correlated("correlate", input, weights, output, mode, cval, origin, axes)


def convolve(
    input: Array,
    weights: Any,
    output: Output = None,
    mode: Modes = "reflect",
    cval: Parameter = 0.0,
    origin: Integers = 0,
    *,
    axes: Integers | None = None,
) -> Array:
    """`correlate` with the mirror image of `weights`, which are not conjugated."""
    return _correlated("convolve", input, weights, output, mode, cval, origin, axes)
