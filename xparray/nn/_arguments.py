"""What the layers share: the check of their input, and the making of their parameters."""

import math
import numbers
from typing import Any, TypeAlias

import xparray as xp
from xparray import Array, Device, DType
from xparray._portable import checks
from xparray.random import Generator, default_rng

Rng: TypeAlias = Generator | int | None


def features(function: str, x: Any, size: int) -> Array:
    """Check an input whose last axis must have `size` entries."""
    checked = checks.real(function, "input", x)
    if checked.shape[-1:] != (size,):
        raise ValueError(f"{function}: the input's last axis must have size {size}, got shape {checked.shape}.")
    return checked


def unsupported(function: str, **flags: object) -> None:
    """Refuse options of PyTorch's that are here only to keep the later arguments in their places."""
    for name, value in flags.items():
        if checks.flag(function, name, value):
            raise ValueError(f"{function}: {name}=True is not supported.")


def along_channels(values: Array, trailing: int) -> Array:
    """A value for each channel, shaped to broadcast over the `trailing` axes after the channels."""
    return xp.reshape(values, values.shape + (1,) * trailing)


class Initializer:
    """Makes parameters from a constructor's `rng`, `dtype` and `device`."""

    def __init__(self, function: str, rng: Rng, dtype: DType | None, device: Device | str | None) -> None:
        self.device = xp.__array_namespace_info__().default_device() if device is None else Device(device)
        self.dtype = checks.default_float(self.device) if dtype is None else checks.float_dtype(function, dtype)
        if rng is not None and not isinstance(rng, Generator | numbers.Integral):
            raise TypeError(f"{function}: rng must be a seed or from xparray.random.default_rng, got {rng!r}.")
        self.rng = rng if isinstance(rng, Generator) else default_rng(rng, device=self.device)

    def uniform(self, shape: tuple[int, ...], fan_in: int) -> Array:
        """PyTorch's default for linear maps: uniform within ``1 / sqrt(fan_in)`` of zero."""
        return self._within(1 / math.sqrt(fan_in), shape)

    def xavier(self, rows: int, columns: int) -> Array:
        return self._within(math.sqrt(6 / (rows + columns)), (rows, columns))

    def _within(self, bound: float, shape: tuple[int, ...]) -> Array:
        return self.rng.uniform(-bound, bound, shape, dtype=self.dtype).to_device(self.device)

    def normal(self, shape: tuple[int, ...]) -> Array:
        return self.rng.standard_normal(shape, self.dtype).to_device(self.device)

    def full(self, shape: tuple[int, ...], value: float) -> Array:
        return xp.full(shape, value, dtype=self.dtype, device=self.device)

    def generator(self) -> Generator:
        return self.rng.spawn(1)[0].to_device(self.device)
