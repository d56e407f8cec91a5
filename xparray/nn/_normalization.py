"""Layers that normalise. Their weights start at 1 and their biases at 0, so they have no use for `rng`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

import xparray as xp
from xparray import Array, Device, DType
from xparray._portable import checks

from ._arguments import Initializer, Rng, along_channels
from ._module import Module


def _moments(x: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """`x` less its mean, the mean and the variance. The last two keep the `axes`."""
    # The mean of values with a large common offset is rounded by more than they differ, so that goes first.
    offset = xp.stop_gradient(x[tuple(slice(1) if axis in axes else slice(None) for axis in range(x.ndim))])
    shifted = x - offset
    mean = xp.mean(shifted, axis=axes, keepdims=True)
    centered = shifted - mean
    return centered, offset + mean, xp.mean(xp.square(centered), axis=axes, keepdims=True)


def _scaled(x: Array, variance: Array, eps: float) -> Array:
    return x * (1.0 / xp.sqrt(variance + eps))


class _Norm(Module):
    def _add_weights(self, make: Initializer, shape: tuple[int, ...], affine: bool, bias: bool) -> None:
        bias = checks.flag(type(self).__name__, "bias", bias)
        self.weight = make.full(shape, 1.0) if affine else None
        self.bias = make.full(shape, 0.0) if affine and bias else None

    def _initializer(self, rng: Rng, dtype: DType | None, device: Device | str | None) -> Initializer:
        return Initializer(type(self).__name__, 0 if rng is None else rng, dtype, device)

    def _affine(self, y: Array, trailing: int = 0) -> Array:
        if self.weight is not None:
            y = y * along_channels(self.weight, trailing)
        return y if self.bias is None else y + along_channels(self.bias, trailing)


class _LastAxesNorm(_Norm):
    def _set_shape(self, normalized_shape: int | Sequence[int]) -> None:
        name = type(self).__name__
        sizes = normalized_shape if isinstance(normalized_shape, Sequence) else (normalized_shape,)
        if not sizes:
            raise ValueError(f"{name}: normalized_shape must have at least one axis.")
        self.normalized_shape = tuple(checks.integer(name, "normalized_shape", size, 1) for size in sizes)

    def _axes(self, x: Array) -> tuple[int, ...]:
        name, count = type(self).__name__, len(self.normalized_shape)
        if checks.real(name, "input", x).shape[-count:] != self.normalized_shape:
            raise ValueError(f"{name}: the input's shape must end in {self.normalized_shape}, got {x.shape}.")
        return tuple(range(x.ndim - count, x.ndim))


class LayerNorm(_LastAxesNorm):
    """Standardises the last axes, which have `normalized_shape`, then applies `weight` and `bias`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device | str | None = None,
        dtype: DType | None = None,
        *,
        rng: Rng = None,
    ) -> None:
        self._set_shape(normalized_shape)
        self.eps = checks.setting("LayerNorm", "eps", eps)
        affine = checks.flag("LayerNorm", "elementwise_affine", elementwise_affine)
        self._add_weights(self._initializer(rng, dtype, device), self.normalized_shape, affine, bias)

    def forward(self, input: Array) -> Array:
        centered, _, variance = _moments(input, self._axes(input))
        return self._affine(_scaled(centered, variance, self.eps))


class RMSNorm(_LastAxesNorm):
    """Divides by the root mean square over the last axes, which have `normalized_shape`, then applies `weight`.

    `eps` is by default that of the input's dtype.
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device | str | None = None,
        dtype: DType | None = None,
        *,
        rng: Rng = None,
    ) -> None:
        self._set_shape(normalized_shape)
        self.eps = None if eps is None else checks.setting("RMSNorm", "eps", eps)
        affine = checks.flag("RMSNorm", "elementwise_affine", elementwise_affine)
        self._add_weights(self._initializer(rng, dtype, device), self.normalized_shape, affine, False)

    def forward(self, x: Array) -> Array:
        axes = self._axes(x)
        eps = xp.finfo(x.dtype).eps if self.eps is None else self.eps
        return self._affine(_scaled(x, xp.mean(xp.square(x), axis=axes, keepdims=True), eps))


class GroupNorm(_Norm):
    """Standardises each of `num_groups` runs of channels in each sample of (N, num_channels, ...).

    `weight` and `bias` then apply to each channel.
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Device | str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
        rng: Rng = None,
    ) -> None:
        self.num_groups = checks.integer("GroupNorm", "num_groups", num_groups, 1)
        self.num_channels = checks.integer("GroupNorm", "num_channels", num_channels, 1)
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: num_groups={num_groups} must divide num_channels={num_channels}.")
        self.eps = checks.setting("GroupNorm", "eps", eps)
        affine = checks.flag("GroupNorm", "affine", affine)
        self._add_weights(self._initializer(rng, dtype, device), (self.num_channels,), affine, bias)

    def forward(self, input: Array) -> Array:
        shape = checks.real("GroupNorm", "input", input).shape
        if shape[1:2] != (self.num_channels,):
            raise ValueError(f"GroupNorm: the input must have shape (N, {self.num_channels}, ...), got {shape}.")
        if not input.size:
            return self._affine(input, input.ndim - 2)
        centered, _, variance = _moments(xp.reshape(input, (shape[0], self.num_groups, -1)), (2,))
        return self._affine(xp.reshape(_scaled(centered, variance, self.eps), shape), input.ndim - 2)


class _BatchNorm(_Norm):
    _layouts: ClassVar[dict[int, str]]
    running_mean: Array
    running_var: Array
    num_batches_tracked: Array

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device | str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
        rng: Rng = None,
    ) -> None:
        name, make = type(self).__name__, self._initializer(rng, dtype, device)
        self.num_features = checks.integer(name, "num_features", num_features, 1)
        self.eps = checks.setting(name, "eps", eps)
        self.momentum = None if momentum is None else checks.setting(name, "momentum", momentum, "[0, 1]")
        self.track_running_stats = checks.flag(name, "track_running_stats", track_running_stats)
        self._add_weights(make, (self.num_features,), checks.flag(name, "affine", affine), bias)
        if self.track_running_stats:
            self.register_buffer("running_mean", make.full((self.num_features,), 0.0))
            self.register_buffer("running_var", make.full((self.num_features,), 1.0))
            self.register_buffer("num_batches_tracked", xp.asarray(0, device=make.device))

    def _track(self, mean: Array, variance: Array) -> None:
        batches = self.num_batches_tracked + 1
        for running, seen in ((self.running_mean, mean), (self.running_var, variance)):
            share = 1.0 / xp.astype(batches, running.dtype) if self.momentum is None else self.momentum
            seen = xp.astype(xp.reshape(xp.stop_gradient(seen), running.shape), running.dtype, copy=False)
            running[...] = (1.0 - share) * running + share * seen
        self.num_batches_tracked[...] = batches

    def forward(self, input: Array) -> Array:
        name, trailing = type(self).__name__, checks.real(type(self).__name__, "input", input).ndim - 2
        if input.ndim not in self._layouts or input.shape[1] != self.num_features:
            wanted = " or ".join(self._layouts.values()).replace("C", str(self.num_features))
            raise ValueError(f"{name}: the input must have shape {wanted}, got {input.shape}.")
        count = input.shape[0] * math.prod(input.shape[2:])
        if self.track_running_stats and not self.training:
            centered = input - along_channels(self.running_mean, trailing)
            variance = along_channels(self.running_var, trailing)
        elif count == 0:
            return self._affine(input, trailing)
        elif count == 1:
            raise ValueError(
                f"{name}: a batch's statistics need more than one value for each channel, got shape {input.shape}.\n"
                "Use a larger batch, or model.eval()."
            )
        else:
            centered, mean, variance = _moments(input, (0, *range(2, input.ndim)))
            if self.track_running_stats:
                self._track(mean, variance * (count / (count - 1)))
        return self._affine(_scaled(centered, variance, self.eps), trailing)


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for inputs of shape (N, num_features) or (N, num_features, L)."""

    _layouts: ClassVar = {2: "(N, C)", 3: "(N, C, L)"}


class BatchNorm2d(_BatchNorm):
    """Standardises each channel of (N, num_features, H, W), then applies `weight` and `bias`.

    In training it uses the batch's mean and variance, and moves the buffers `running_mean` and `running_var` towards
    them by `momentum`, in place. With ``momentum=None`` these average all batches. In evaluation it uses the buffers.
    Without `track_running_stats` there are none, and it always uses the batch.

    Examples
    --------
    >>> layer = xp.nn.BatchNorm2d(1)
    >>> _ = layer(xp.full((2, 1, 3, 3), 5.0))
    >>> layer.running_mean
    Array([0.5], dtype=float64)
    """

    _layouts: ClassVar = {4: "(N, C, H, W)"}
