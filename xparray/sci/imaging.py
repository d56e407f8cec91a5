"""Image correction, normalisation and training targets."""

import math
from collections.abc import Sequence
from typing import Any

import xparray as xp
from xparray import Array, DType, extra
from xparray._portable import checks
from xparray._portable.checks import Parameter
from xparray._portable.compiling import Kernel
from xparray._portable.slopes import root

from ._kernels import along, by_rows, ratio

__all__ = ["flat_field", "gaussian_heatmap", "image_gradient", "normalize", "offset_map"]


@Kernel
def _flat_field(frames: Array, dark: Array, flat: Array, low: Array, high: Array, dead: Array) -> Array:
    alive = xp.isfinite(dark) & xp.isfinite(flat) & (flat > dark)
    offset = xp.where(alive, dark, 0.0)
    gain = xp.where(alive, flat, 1.0) - offset
    return xp.where(alive, xp.clip((xp.astype(frames, dark.dtype, copy=False) - offset) / gain, low, high), dead)


def flat_field(
    frames: Array,
    dark: Array,
    flat: Array,
    *,
    min: Parameter = 0.0,
    max: Parameter = 2.0,
    dead: Parameter = 1.0,
    dtype: DType | None = None,
) -> Array:
    """Correct a stack of frames for the detector's offset and gain: ``(frames - dark) / (flat - dark)``, clipped.

    Parameters
    ----------
    frames
        One frame or a stack, of any real dtype. NaN in a frame stays NaN.
    dark, flat
        Frames taken with no light and with no sample. They broadcast against `frames`.
    min, max
        The limits of the result; either may be infinite.
    dead
        The result at dead pixels: those where `flat` is not above `dark`, or either is not finite.
    dtype
        The precision of the result. By default that of the floating inputs, else the device's default.

    Examples
    --------
    >>> from xparray.sci import imaging
    >>> imaging.flat_field(xp.asarray([[15, 90, 7]]), xp.asarray([10, 10, 7]), xp.asarray([30, 30, 7]))
    Array([[0.25, 2.  , 1.  ]], dtype=float64)
    """
    given = {"frames": frames, "dark": dark, "flat": flat}
    for name, x in given.items():
        checks.broadcasts_to("flat_field", name, checks.array("flat_field", name, x), frames.shape)
    dtype = checks.common_float("flat_field", dtype, **given)
    dark, flat = xp.astype(dark, dtype, copy=False), xp.astype(flat, dtype, copy=False)
    low, high, dead = (
        checks.parameter("flat_field", name, value, dark, None)
        for name, value in (("min", min), ("max", max), ("dead", dead))
    )
    extra.check(low <= high, "flat_field: min must not be above max, and neither may be NaN.")
    return _flat_field.sized(frames.size)(frames, dark, flat, low, high, dead)


def _normalized(images: Array, mean: Array, std: Array, scale: Array, reverse_channels: bool) -> Array:
    channels_first = xp.moveaxis(xp.flip(images, axis=-1) if reverse_channels else images, -1, -3)
    # Through one dimension and back, so that the result lies channel by channel in memory too.
    channels_first = xp.reshape(xp.reshape(channels_first, (-1,)), channels_first.shape)
    return (xp.astype(channels_first, mean.dtype) / scale - mean[:, None, None]) / std[:, None, None]


_normalize = Kernel(_normalized)


@Kernel
def _normalize_into(out: Array, *args: Any) -> None:
    out[...] = _normalized(*args)


def _per_channel(name: str, value: Any, like: Array, channels: int, sign: checks.Range) -> Array:
    if isinstance(value, Array):
        checks.on_device("normalize", name, checks.array("normalize", name, value), like.device, "images")
        values = xp.astype(value, like.dtype)
        checks.within("normalize", name, values, sign)
    else:
        listed = value if isinstance(value, (list, tuple)) or getattr(value, "ndim", 0) > 0 else [value]
        numbers = [checks.fitting("normalize", name, each, like.dtype, sign) for each in listed]
        values = xp.asarray(numbers, dtype=like.dtype, device=like.device)
    checks.broadcasts_to("normalize", name, values, (channels,))
    return xp.broadcast_to(values, (channels,))


def normalize(
    images: Array,
    mean: Parameter | Sequence[float] = 0.0,
    std: Parameter | Sequence[float] = 1.0,
    *,
    scale: Parameter = 255.0,
    reverse_channels: bool = False,
    dtype: DType | None = None,
    out: Array | None = None,
) -> Array:
    """Turn NHWC images into a network's NCHW input: ``(images / scale - mean) / std``.

    Parameters
    ----------
    images
        Shape ``(..., H, W, C)``, usually uint8. NaN stays NaN.
    mean, std
        One value, or one for each channel in the order of the result.
    scale
        The value of white.
    reverse_channels
        Turn BGR into RGB, or the other way.
    dtype
        The precision of the result. By default that of `out`, else of floating `images`, else float32.
    out
        An array of shape ``(..., C, H, W)`` to write to and return.

    Examples
    --------
    >>> from xparray.sci import imaging
    >>> pixel = xp.asarray([[[[0, 51, 255]]]], dtype=xp.uint8)
    >>> imaging.normalize(pixel, 0.5, 0.5, reverse_channels=True)[0, :, 0, 0]
    Array([ 1. , -0.6, -1. ], dtype=float32)
    """
    *batch, height, width, channels = checks.array("normalize", "images", images, min_ndim=3).shape
    if out is not None:
        checks.array("normalize", "out", out, kinds=("real floating",))
        checks.has_shape("normalize", "out", out, (*batch, channels, height, width))
        checks.same_device("normalize", images=images, out=out)
        if dtype not in (None, out.dtype):
            raise TypeError(f"normalize: dtype is {dtype} but out is {out.dtype}.\nLeave dtype out.")
        dtype = out.dtype
    elif dtype is None:
        dtype = images.dtype if checks.is_floating(images.dtype) else xp.float32
    like = xp.zeros((), dtype=checks.float_dtype("normalize", dtype), device=images.device)
    args = (
        images,
        _per_channel("mean", mean, like, channels, "finite"),
        _per_channel("std", std, like, channels, "finite and positive"),
        checks.parameter("normalize", "scale", scale, like, "finite and positive"),
        bool(reverse_channels),
    )
    if out is None:
        return _normalize.sized(images.size)(*args)
    if checks.is_floating(images.dtype):
        # These two may share memory, which a compiled write would refuse.
        out[...] = _normalize.sized(images.size)(*args)
    else:
        _normalize_into.sized(images.size)(out, *args)
    return out


@Kernel
def _central_differences(image: Array, axes: tuple[int, ...], spacings: list[Array]) -> tuple[Array, ...]:
    x = xp.astype(image, spacings[0].dtype, copy=False)

    def slope(axis: int, spacing: Array) -> Array:
        n = x.shape[axis]
        if n < 2:
            return xp.zeros_like(x)
        first, last = ((along(x, axis, start + 1, 1) - along(x, axis, start, 1)) / spacing for start in (0, n - 2))
        inner = (along(x, axis, 2, n - 2) - along(x, axis, 0, n - 2)) / (2 * spacing)
        return xp.concat([first, inner, last], axis=axis)

    return tuple(map(slope, axes, spacings))


def image_gradient(
    image: Array,
    *,
    axes: int | Sequence[int] | None = (-2, -1),
    spacing: Parameter | Sequence[Parameter] = 1.0,
    dtype: DType | None = None,
) -> tuple[Array, ...]:
    """The slope along each of `axes` by central differences, one-sided at the ends, as `numpy.gradient` gives it.

    Each result has the image's shape. `spacing` is the distance between samples: one, or one for each axis. The slope
    along an axis of length 1 is 0, and NaN spreads to its neighbours. `dtype` is as in `flat_field`.

    Examples
    --------
    >>> from xparray.sci import imaging
    >>> down, across = imaging.image_gradient(xp.asarray([[0, 1, 4], [2, 3, 6]]))
    >>> across[0, :]
    Array([1., 2., 3.], dtype=float64)
    """
    checks.array("image_gradient", "image", image)
    chosen = checks.axes("image_gradient", "axes", axes, image.ndim)
    like = xp.zeros((), dtype=checks.common_float("image_gradient", dtype, image=image), device=image.device)
    spacings = [
        checks.parameter("image_gradient", "spacing", each, like, "finite and positive")
        for each in checks.per_axis("image_gradient", "spacing", spacing, len(chosen))
    ]
    return _central_differences.sized(image.size)(image, chosen, spacings) if chosen else ()


def _points_and_shape(function: str, name: str, points: Array, min_ndim: int, shape: Any) -> tuple[Array, int, int]:
    if checks.array(function, name, points, min_ndim=min_ndim).shape[-1] != 2:
        raise ValueError(f"{function}: {name} must hold (row, column) on its last axis, got shape {points.shape}.")
    height, width = (checks.integer(function, "shape", n, 0) for n in checks.per_axis(function, "shape", shape, 2))
    return checks.floats(function, **{name: points})[0], height, width


def _grid(size: int, like: Array) -> Array:
    return xp.astype(xp.arange(size, device=like.device), like.dtype)


def _known(points: Array) -> tuple[Array, Array]:
    """Which points are finite, and the points with zeros for the others, which keeps NaN out of gradients."""
    known = xp.all(xp.isfinite(points), axis=-1, keepdims=True)
    return known, xp.where(known, points, 0.0)


@Kernel
def _heatmap_rows(rows: Array, width: int, keypoints: Array, sigma: Array, cutoff: Array) -> Array:
    """Shape (rows, images, width), from keypoints of shape (images, K, 2)."""
    known, keypoints = _known(keypoints)
    down = xp.where(known[..., 0], xp.square(rows[:, None, None] - keypoints[..., 0]), xp.inf)
    across = xp.square(_grid(width, rows) - keypoints[..., 1:])
    # The highest Gaussian is that of the nearest keypoint, so one exponential per pixel is enough.
    nearest = xp.min(down[..., None] + across, axis=2)
    reached = nearest < xp.inf
    heat = xp.exp(xp.where(reached, nearest, 0.0) / (-2 * sigma * sigma))
    return xp.where(reached & (heat >= cutoff), heat, 0.0)


def gaussian_heatmap(keypoints: Array, shape: Sequence[int], sigma: Parameter, *, cutoff: Parameter = 0.01) -> Array:
    """A map of Gaussians ``exp(-distance**2 / (2 * sigma**2))`` around keypoints, merged by their maximum.

    Parameters
    ----------
    keypoints
        Shape ``(..., K, 2)``: (row, column) in pixels, inside the map or not. One that holds NaN is left out.
    shape
        ``(H, W)``. The result has shape ``(..., H, W)``.
    sigma
        The width of each Gaussian, in pixels.
    cutoff
        Values below this become 0.

    Examples
    --------
    >>> from xparray.sci import imaging
    >>> imaging.gaussian_heatmap(xp.asarray([[0.0, 1.0]]), (1, 6), sigma=1.0)
    Array([[0.60653066, 1.        , 0.60653066, 0.13533528, 0.011109  ,
            0.        ]], dtype=float64)
    """
    keypoints, height, width = _points_and_shape("gaussian_heatmap", "keypoints", keypoints, 2, shape)
    sigma = checks.parameter("gaussian_heatmap", "sigma", sigma, keypoints, "finite and positive")
    cutoff = checks.parameter("gaussian_heatmap", "cutoff", cutoff, keypoints, "finite and not negative")
    extra.check(cutoff <= 1, "gaussian_heatmap: cutoff must be at most 1, the height of a peak.")
    *batch, count, _ = keypoints.shape
    if not count:
        return xp.zeros((*batch, height, width), dtype=keypoints.dtype, device=keypoints.device)
    images = math.prod(batch)
    flat = xp.reshape(keypoints, (images, count, 2))
    maps = by_rows(_heatmap_rows, images * count * width, _grid(height, keypoints), width, flat, sigma, cutoff)
    return xp.reshape(xp.moveaxis(maps, 0, 1), (*batch, height, width))


@Kernel
def _offsets(keypoint: Array, height: int, width: int, region: Array | None, radius: Array | None) -> Array:
    known, keypoint = _known(keypoint)
    down = _grid(height, keypoint)[:, None] - keypoint[..., 0, None, None]
    across = _grid(width, keypoint) - keypoint[..., 1, None, None]
    length = root(down * down + across * across)
    inside = known[..., None] if region is None else known[..., None] & region
    if radius is not None:
        inside = inside & (length <= radius)
    return xp.stack([xp.where(inside, ratio(part, length, 0.0), 0.0) for part in (down, across)], axis=-3)


def offset_map(
    keypoint: Array, shape: Sequence[int], *, region: Array | None = None, radius: Parameter | None = None
) -> Array:
    """Unit vectors that point from a keypoint to each pixel of a region; zero at the keypoint and elsewhere.

    Parameters
    ----------
    keypoint
        Shape ``(..., 2)``: (row, column) in pixels. One that holds NaN gives a map of zeros.
    shape
        ``(H, W)``. The result has shape ``(..., 2, H, W)``, the row component first.
    region
        A boolean mask that broadcasts to ``(..., H, W)``. By default the whole map.
    radius
        Also leave out pixels farther than this from the keypoint.

    Examples
    --------
    >>> from xparray.sci import imaging
    >>> imaging.offset_map(xp.asarray([0.0, 0.0]), (4, 5))[:, 3, 4]
    Array([0.6, 0.8], dtype=float64)
    """
    keypoint, height, width = _points_and_shape("offset_map", "keypoint", keypoint, 1, shape)
    if region is not None:
        checks.array("offset_map", "region", region, kinds=("bool",))
        checks.same_device("offset_map", keypoint=keypoint, region=region)
        checks.broadcasts_to("offset_map", "region", region, (*keypoint.shape[:-1], height, width))
    if radius is not None:
        radius = checks.parameter("offset_map", "radius", radius, keypoint, "finite and not negative")
    return _offsets.sized(keypoint.size * height * width)(keypoint, height, width, region, radius)
