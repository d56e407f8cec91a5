"""Argument checks whose errors name the routine and the argument."""

import math
import numbers
from collections.abc import Callable, Collection
from typing import Any, Literal

import xparray as xp
from xparray import Array, Device, DType, extra
from xparray.nn import _arguments

REAL = ("bool", "integral", "real floating")
NUMBERS = (*REAL, "complex floating")
Parameter = float | Array
Progress = Callable[[Any, Any], object]
Sign = Literal["finite", "finite and not negative", "finite and positive"]


def array(
    function: str,
    name: str,
    x: object,
    *,
    ndim: int | None = None,
    min_ndim: int = 0,
    kinds: tuple[str, ...] = REAL,
) -> Array:
    if not isinstance(x, Array):
        raise TypeError(
            f"{function}: {name} must be an xparray array, got {type(x).__name__}.\nConvert it: xp.asarray({name})."
        )
    if not xp.isdtype(x.dtype, kinds):
        raise TypeError(
            f"{function}: {name} must be {' or '.join(kinds)}, got {x.dtype}.\nCast it first with xp.astype."
        )
    if x.ndim < min_ndim or ndim not in (None, x.ndim):
        wanted = f"at least {min_ndim}" if ndim is None else ndim
        raise ValueError(f"{function}: {name} must have {wanted} dimensions, got shape {x.shape}.")
    return x


def same_device(function: str, **arrays: Array) -> Device:
    (first, reference), *others = arrays.items()
    for name, x in others:
        on_device(function, name, x, reference.device, first)
    return reference.device


def on_device(function: str, name: str, x: Array, device: Device, other: str = "the data") -> None:
    if x.device != device:
        raise ValueError(
            f"{function}: {name} is on '{x.device}' and {other} on '{device}'.\nMove it: {name}.to_device('{device}')."
        )


def default_float(device: Device) -> DType:
    return xp.__array_namespace_info__().default_dtypes(device=device)["real floating"]


def is_floating(dtype: DType) -> bool:
    return xp.isdtype(dtype, ("real floating", "complex floating"))


def common_float(function: str, dtype: DType | None, /, **arrays: Array) -> DType:
    """`dtype` if given, else that of the floating ones among the arrays, else their device's default."""
    device = same_device(function, **arrays)
    if dtype is not None:
        return float_dtype(function, dtype)
    floating = [x.dtype for x in arrays.values() if is_floating(x.dtype)]
    return xp.result_type(*floating) if floating else default_float(device)


def floats(function: str, /, **arrays: Array) -> list[Array]:
    """The arrays in their `common_float`. Those that have it already are not copied."""
    dtype = common_float(function, None, **arrays)
    return [xp.astype(x, dtype, copy=False) for x in arrays.values()]


def float_dtype(function: str, dtype: object) -> DType:
    if not isinstance(dtype, DType) or not xp.isdtype(dtype, "real floating"):
        raise TypeError(f"{function}: dtype must be xp.float32 or xp.float64, got {dtype!r}.")
    return dtype


def integer(function: str, name: str, value: Any, minimum: int | None = None) -> int:
    return _arguments.count(function, name, value, minimum)


def _has_sign(value: Any, sign: Sign) -> Any:
    lower = value > -math.inf if sign == "finite" else value > 0 if sign == "finite and positive" else value >= 0
    return lower & (value < math.inf)


def number(function: str, name: str, value: object, sign: Sign | None = "finite") -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{function}: {name} must be a real number, got {type(value).__name__}.")
    if sign is not None and not _has_sign(value, sign):
        raise ValueError(f"{function}: {name} must be {sign}, got {value}.")
    return float(value)


def fitting(function: str, name: str, value: object, dtype: DType, sign: Sign | None) -> float:
    """A `number` that keeps its sign, and stays finite, in `dtype`."""
    checked, limits = number(function, name, value, sign), xp.finfo(dtype)
    if (sign == "finite and positive" and checked < limits.smallest_normal) or limits.max < abs(checked) < math.inf:
        raise ValueError(f"{function}: {name}={checked} does not fit in {dtype}.\nUse float64 data, or rescale.")
    return checked


def require_sign(function: str, name: str, values: Array, sign: Sign) -> None:
    extra.check(xp.all(_has_sign(values, sign)), f"{function}: {name} must be {sign}.")


def parameter(function: str, name: str, value: object, like: Array, sign: Sign | None = "finite") -> Array:
    """A number or 0-d array as a 0-d array of `like`'s precision, so that a new value compiles nothing."""
    dtype = xp.finfo(like.dtype).dtype
    if not isinstance(value, Array):
        return xp.asarray(fitting(function, name, value, dtype, sign), dtype=dtype, device=like.device)
    on_device(function, name, array(function, name, value, ndim=0), like.device)
    value = xp.astype(value, dtype, copy=False)
    if sign is not None:
        require_sign(function, name, value, sign)
    return value


def weights(function: str, name: str, value: object, shape: tuple[int, ...], like: Array) -> Array:
    given = array(function, name, value)
    has_shape(function, name, given, shape)
    on_device(function, name, given, like.device)
    given = xp.astype(given, xp.finfo(like.dtype).dtype, copy=False)
    require_sign(function, name, given, "finite and not negative")
    return given


def per_axis(function: str, name: str, value: Any, count: int) -> list[Any]:
    if isinstance(value, str) or not isinstance(value, Collection):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{function}: {name} must be one value, or one for each of {count} axes, got {value!r}.")
    return list(value)


def choice(function: str, name: str, value: object, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{function}: {name} must be one of {', '.join(map(repr, allowed))}, got {value!r}.")
    return value


def axes(function: str, name: str, value: Any, ndim: int) -> tuple[int, ...]:
    """An axis, several, or None for all, as distinct non-negative axes in the order given."""
    if value is None:
        return tuple(range(ndim))
    given = [integer(function, name, each) for each in (value if isinstance(value, Collection) else (value,))]
    if not all(-ndim <= axis < ndim for axis in given):
        raise ValueError(f"{function}: {name}={value} is out of range for {ndim} dimensions.")
    if len({axis % ndim for axis in given}) != len(given):
        raise ValueError(f"{function}: {name}={value} names an axis twice.")
    return tuple(axis % ndim for axis in given)


def broadcast(function: str, **arrays: Array) -> tuple[int, ...]:
    try:
        return xp.broadcast_shapes(*[x.shape for x in arrays.values()])
    except ValueError:
        shapes = ", ".join(f"{name} {x.shape}" for name, x in arrays.items())
        raise ValueError(f"{function}: the shapes do not broadcast together: {shapes}.") from None


def broadcasts_to(function: str, name: str, x: Array, shape: tuple[int, ...]) -> None:
    if x.ndim > len(shape) or any(size not in (1, full) for size, full in zip(x.shape[::-1], shape[::-1])):
        raise ValueError(f"{function}: {name} must broadcast to shape {shape}, got shape {x.shape}.")


def has_shape(function: str, name: str, x: Array, shape: tuple[int, ...]) -> None:
    if x.shape != shape:
        raise ValueError(f"{function}: {name} must have shape {shape}, got {x.shape}.")


def progress(function: str, callback: Progress | None) -> Progress:
    if callback is not None and not callable(callback):
        raise TypeError(f"{function}: progress must be a function of (done, total), got {type(callback).__name__}.")
    return callback or (lambda done, total: None)


def require_values(function: str, x: Array, remedy: str) -> None:
    """Refuse, in the routine's own name, an array whose values cannot steer a Python loop."""
    try:
        bool(xp.any(x != 0))
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"{function} loops on values, which are not known under xp.jit or on a lazy device.\n{remedy}"
        ) from error
