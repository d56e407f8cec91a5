"""Convolutions, as one matrix product of the weight and the input's patches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import ClassVar

import xparray as xp
from xparray import Array, Device, DType
from xparray._portable import checks

from ._arguments import Initializer, Rng, along_channels
from ._module import Module
from ._windows import Sizes, Window, count_stops, padded, patches, sizes, summed_patches

_PAD_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class _Convolution(Module):
    """The settings and parameters that a convolution shares with its transpose."""

    _lengths: ClassVar[tuple[str, ...]]
    weight: Array

    def _set_sizes(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes, dilation: Sizes, groups: int
    ) -> None:
        name, axes = type(self).__name__, len(self._lengths)
        self.in_channels = checks.integer(name, "in_channels", in_channels, 1)
        self.out_channels = checks.integer(name, "out_channels", out_channels, 1)
        self.kernel_size = sizes(name, "kernel_size", kernel_size, axes)
        self.stride = sizes(name, "stride", stride, axes)
        self.dilation = sizes(name, "dilation", dilation, axes)
        self.groups = checks.integer(name, "groups", groups, 1)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups={groups} must divide in_channels={in_channels} and out_channels={out_channels}."
            )

    def _add_weights(self, make: Initializer, rows: int, columns: int, bias: bool) -> None:
        shape = (rows, columns // self.groups, *self.kernel_size)
        fan_in, bias = math.prod(shape[1:]), checks.flag(type(self).__name__, "bias", bias)
        self.weight = make.uniform(shape, fan_in)
        self.bias = make.uniform((self.out_channels,), fan_in) if bias else None

    def _batch_shape(self, x: Array) -> tuple[int, ...]:
        """Check the input. Gives (N,), or () for one sample."""
        name, rank = type(self).__name__, len(self._lengths) + 1
        if checks.real(name, "input", x).ndim not in (rank, rank + 1) or x.shape[-rank] != self.in_channels:
            sample = ", ".join((str(self.in_channels), *self._lengths))
            raise ValueError(
                f"{name}: a weight of shape {self.weight.shape} needs an input of shape (N, {sample}) or ({sample}), "
                f"got {x.shape}."
            )
        return x.shape[:-rank]

    def _matrices(self) -> Array:
        """The weight as a matrix, or as a stack of one for each group."""
        return xp.reshape(self.weight, (self.groups,) * (self.groups > 1) + (self.weight.shape[0] // self.groups, -1))

    def _plus_bias(self, y: Array) -> Array:
        return y if self.bias is None else y + along_channels(self.bias, len(self._lengths))


class _Conv(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device | str | None = None,
        dtype: DType | None = None,
        *,
        rng: Rng = None,
    ) -> None:
        name = type(self).__name__
        self._set_sizes(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = (
            checks.choice(name, "padding", padding, ("same", "valid"))
            if isinstance(padding, str)
            else sizes(name, "padding", padding, len(self._lengths), 0)
        )
        if self.padding == "same" and max(self.stride) > 1:
            raise ValueError(f"{name}: padding='same' needs a stride of 1, got {stride}.")
        self.padding_mode = checks.choice(name, "padding_mode", padding_mode, _PAD_MODES)
        self._add_weights(Initializer(name, rng, dtype, device), self.out_channels, self.in_channels, bias)

    def _window(self, axis: int) -> Window:
        size, dilation = self.kernel_size[axis], self.dilation[axis]
        if isinstance(self.padding, str):
            total = dilation * (size - 1) if self.padding == "same" else 0
        else:
            total = 2 * self.padding[axis]
        return Window(size, self.stride[axis], total // 2, total - total // 2, dilation)

    def forward(self, input: Array) -> Array:
        batch, matrices = self._batch_shape(input), self._matrices()
        windows = [self._window(axis) for axis in range(len(self._lengths))]
        stops = count_stops(type(self).__name__, input, windows)
        columns = patches(padded(input, windows, _PAD_MODES[self.padding_mode]), windows, stops)
        y = matrices @ xp.reshape(columns, (*batch, *matrices.shape[:-2], matrices.shape[-1], math.prod(stops)))
        return self._plus_bias(xp.reshape(y, (*batch, self.out_channels, *stops)))


class Conv1d(_Conv):
    """`Conv2d` along one axis, for inputs of shape (N, in_channels, L) or (in_channels, L)."""

    _lengths = ("L",)


class Conv2d(_Conv):
    """Cross-correlates (N, in_channels, H, W) or (in_channels, H, W) with `weight`, and adds `bias`.

    `weight` has shape (out_channels, in_channels // groups, *kernel_size). A size is one integer, or one for each axis.
    `padding` may also be ``"same"`` or ``"valid"``. `padding_mode` is ``"zeros"``, ``"reflect"``, ``"replicate"`` or
    ``"circular"``.

    Examples
    --------
    >>> xp.nn.Conv2d(3, 8, 3, stride=2, padding=1, rng=0)(xp.ones((5, 3, 32, 32))).shape
    (5, 8, 16, 16)
    """

    _lengths = ("H", "W")


class ConvTranspose2d(_Convolution):
    """The transpose of the linear map of a `Conv2d`, plus `bias`.

    `weight` has shape (in_channels, out_channels // groups, *kernel_size). With a stride, a `Conv2d` maps several sizes
    to one. `output_padding`, or `output_size` in a call, says which of them to give.

    Examples
    --------
    >>> xp.nn.ConvTranspose2d(8, 3, 4, stride=2, padding=1, rng=0)(xp.ones((5, 8, 16, 16))).shape
    (5, 3, 32, 32)
    """

    _lengths = ("H", "W")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device | str | None = None,
        dtype: DType | None = None,
        *,
        rng: Rng = None,
    ) -> None:
        name = type(self).__name__
        self._set_sizes(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = sizes(name, "padding", padding, 2, 0)
        self.output_padding = sizes(name, "output_padding", output_padding, 2, 0)
        if any(added >= max(steps) for added, *steps in zip(self.output_padding, self.stride, self.dilation)):
            raise ValueError(f"{name}: output_padding={output_padding} must be less than the stride or the dilation.")
        self.padding_mode = checks.choice(name, "padding_mode", padding_mode, ("zeros",))
        self._add_weights(Initializer(name, rng, dtype, device), self.in_channels, self.out_channels, bias)

    def _output_lengths(self, x: Array, windows: list[Window], wanted: Sequence[int] | None) -> tuple[int, ...]:
        name = type(self).__name__
        least = tuple((n - 1) * each.stride + each.span - 2 * each.before for n, each in zip(x.shape[-2:], windows))
        lengths = tuple(low + added for low, added in zip(least, self.output_padding))
        if wanted is not None:
            is_whole_shape = isinstance(wanted, Sequence) and len(wanted) == x.ndim
            lengths = sizes(name, "output_size", wanted[-2:] if is_whole_shape else wanted, 2)
            most = tuple(low + stride - 1 for low, stride in zip(least, self.stride))
            if not all(low <= length <= high for low, length, high in zip(least, lengths, most)):
                raise ValueError(f"{name}: an input of shape {x.shape} gives sizes {least} to {most}, not {lengths}.")
        if min(*lengths, *x.shape[-2:]) < 1:
            raise ValueError(f"{name}: an input of shape {x.shape} is too small: it would give the sizes {lengths}.")
        return lengths

    def forward(self, input: Array, output_size: Sequence[int] | None = None) -> Array:
        batch, matrices, stops = self._batch_shape(input), self._matrices(), input.shape[-2:]
        windows = list(map(Window, self.kernel_size, self.stride, self.padding, self.padding, self.dilation))
        (height, width), (top, left) = self._output_lengths(input, windows, output_size), self.padding
        columns = matrices.mT @ xp.reshape(input, (*batch, *matrices.shape[:-1], math.prod(stops)))
        columns = xp.reshape(columns, (*batch, self.out_channels, math.prod(self.kernel_size), *stops))
        y = summed_patches(columns, tuple(windows), stops, (height + 2 * top, width + 2 * left))
        return self._plus_bias(y[..., top : top + height, left : left + width])
