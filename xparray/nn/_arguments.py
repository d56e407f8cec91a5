"""Argument checks and parameter creation, shared by the layers and the optimizers."""

import math
import numbers
import operator
from typing import Any, TypeAlias

import xparray as xp
from xparray import Array, Device, DType, extra
from xparray.random import Generator, default_rng

Rng: TypeAlias = Generator | int | None


def count(function: str, name: str, value: Any, least: int | None = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{function}: {name} must be an integer, got {value!r}.")
    if least is not None and int(value) < least:
        raise ValueError(f"{function}: {name} must be at least {least}, got {value}.")
    return operator.index(value)


def number(function: str, name: str, value: Any, interval: str = "[0, inf)") -> float:
    """Check a Python number against an interval, such as ``"[0, 1)"``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{function}: {name} must be a real number, got {value!r}.")
    low, high = map(float, interval[1:-1].split(","))
    real = float(value)
    if not (low < real < high or (real == low and interval[0] == "[") or (real == high and interval[-1] == "]")):
        raise ValueError(f"{function}: {name} must be in {interval}, got {value}.")
    return real


def flag(function: str, name: str, value: Any) -> bool:
    if isinstance(value, Array) or value not in (True, False):
        raise TypeError(f"{function}: {name} must be True or False, got {value!r}.")
    return bool(value)


def array(function: str, name: str, value: Any, kind: str = "real floating") -> Array:
    if not isinstance(value, Array):
        raise TypeError(
            f"{function}: {name} must be an xparray array, got {type(value).__name__}.\n"
            f"Convert it first: xp.asarray({name})."
        )
    if not xp.isdtype(value.dtype, kind):
        raise TypeError(
            f"{function}: {name} must have a dtype that is {kind}, got {value.dtype}.\nCast it first with xp.astype."
        )
    return value


def features(function: str, x: Any, size: int) -> Array:
    """Check an input whose last axis must have `size` entries."""
    checked = array(function, "input", x)
    if checked.shape[-1:] != (size,):
        raise ValueError(f"{function}: the input's last axis must have size {size}, got shape {checked.shape}.")
    return checked


def indices_below(function: str, name: str, indices: Any, limit: int) -> Array:
    """Check integers that must be in ``range(limit)``, under `jit` too. Gives them as int64."""
    wide = xp.astype(array(function, name, indices, "integral"), xp.int64, copy=False)
    extra.check(xp.all((wide >= 0) & (wide < limit)), f"{function}: {name} must be from 0 to {limit - 1}.")
    return wide


def default_real(device: Device | str | None) -> DType:
    return xp.__array_namespace_info__().default_dtypes(device=device)["real floating"]


class Initializer:
    """Makes parameters from a constructor's `rng`, `dtype` and `device`."""

    def __init__(self, function: str, rng: Rng, dtype: DType | None, device: Device | str | None) -> None:
        self.device = xp.__array_namespace_info__().default_device() if device is None else Device(device)
        self.dtype = default_real(self.device) if dtype is None else dtype
        if not isinstance(self.dtype, DType) or not xp.isdtype(self.dtype, "real floating"):
            raise TypeError(f"{function}: dtype must be xp.float32 or xp.float64, got {dtype!r}.")
        if rng is not None and not isinstance(rng, Generator | numbers.Integral):
            raise TypeError(f"{function}: rng must be a seed or from xparray.random.default_rng, got {rng!r}.")
        self.rng = rng if isinstance(rng, Generator) else default_rng(rng, device=self.device)

    def uniform(self, shape: tuple[int, ...], fan_in: int) -> Array:
        """PyTorch's default for linear maps: uniform within ``1 / sqrt(fan_in)`` of zero."""
        bound = 1 / math.sqrt(fan_in)
        return self.rng.uniform(-bound, bound, shape, dtype=self.dtype).to_device(self.device)

    def normal(self, shape: tuple[int, ...]) -> Array:
        return self.rng.standard_normal(shape, self.dtype).to_device(self.device)

    def full(self, shape: tuple[int, ...], value: float) -> Array:
        return xp.full(shape, value, dtype=self.dtype, device=self.device)

    def generator(self) -> Generator:
        return self.rng.spawn(1)[0].to_device(self.device)
