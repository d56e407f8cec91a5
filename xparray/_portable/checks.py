"""Argument checks whose errors name the routine and the argument."""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Collection
from typing import Any

import xparray as xp
from xparray import Array, Device, DType

REAL = ("bool", "integral", "real floating")
NUMBERS = (*REAL, "complex floating")
Parameter = float | Array
Progress = Callable[[Any, Any], object]
Kinds = str | tuple[str, ...]
# An interval, such as "[0, 1)", or one of the names in `_NAMED_RANGES`.
Range = str

_NAMED_RANGES = {"finite": "(-inf, inf)", "finite and not negative": "[0, inf)", "finite and positive": "(0, inf)"}
_is_of_kind = functools.cache(xp.isdtype)


def is_any_array(x: object) -> bool:
    """Whether `x` is an array of some library. From NumPy 2.6 on, its scalars have ``__dlpack__`` too."""
    return hasattr(x, "__dlpack__") and all(kind.__name__ != "generic" for kind in type(x).__mro__)


def array(
    function: str, name: str, x: object, kinds: Kinds = REAL, *, ndim: int | None = None, min_ndim: int = 0
) -> Array:
    if not isinstance(x, Array):
        raise TypeError(
            f"{function}: {name} must be an xparray array, got {type(x).__name__}.\nConvert it: xp.asarray({name})."
        )
    if not _is_of_kind(x.dtype, kinds):
        wanted = kinds if isinstance(kinds, str) else " or ".join(kinds)
        raise TypeError(f"{function}: {name} must be {wanted}, got {x.dtype}.\nCast it first with xp.astype.")
    if (min_ndim and x.ndim < min_ndim) or (ndim is not None and x.ndim != ndim):
        wanted = f"at least {min_ndim}" if ndim is None else str(ndim)
        raise ValueError(f"{function}: {name} must be an array of {wanted} dimensions, got shape {x.shape}.")
    return x


def array_like(function: str, name: str, value: Any, device: Device | None) -> Array:
    """An array as it is, or numbers or a NumPy array put on `device`, in single precision if it has no other."""
    if isinstance(value, Array):
        return value
    is_double = str(getattr(value, "dtype", None)) == "float64"
    try:
        return xp.asarray(value, dtype=widest_float(device) if device and is_double else None, device=device)
    except (TypeError, ValueError, OverflowError) as error:
        raise type(error)(f"{function}: {name} must be an array or numbers.\n{error}") from None


def real(function: str, name: str, x: object) -> Array:
    return array(function, name, x, "real floating")


def stands_for(function: str, name: str, x: Array, other: Array, remedy: str = "") -> None:
    """Require the shape, dtype and device of `other`."""
    if (x.shape, x.dtype, x.device) != (other.shape, other.dtype, other.device):
        raise ValueError(
            f"{function}: {name} must have shape {other.shape}, dtype {other.dtype!r} and device '{other.device}', "
            f"got {x.shape}, {x.dtype!r} and '{x.device}'.{remedy}"
        )


def indices_below(function: str, name: str, indices: Any, limit: int) -> Array:
    """Check integers that must be in ``range(limit)``, under `jit` too. Gives them as int64."""
    wide = xp.astype(array(function, name, indices, "integral"), xp.int64, copy=False)
    xp.extra.check(xp.all((wide >= 0) & (wide < limit)), f"{function}: {name} must be from 0 to {limit - 1}.")
    return wide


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


def default_float(device: Device | str | None) -> DType:
    return xp.__array_namespace_info__().default_dtypes(device=device)["real floating"]


def widest_float(device: Device) -> DType:
    return xp.__array_namespace_info__().dtypes(device=device).get("float64", xp.float32)


def is_floating(dtype: DType) -> bool:
    return _is_of_kind(dtype, ("real floating", "complex floating"))


def is_complex(x: Array) -> bool:
    return x.dtype in (xp.complex64, xp.complex128)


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


def integer(function: str, name: str, value: Any, least: int | None = None) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, numbers.Integral)):
        raise TypeError(f"{function}: {name} must be an integer, got {value!r}.")
    if least is not None and int(value) < least:
        raise ValueError(f"{function}: {name} must be at least {least}, got {value}.")
    return operator.index(value)


def flag(function: str, name: str, value: Any) -> bool:
    if isinstance(value, Array) or math.prod(getattr(value, "shape", ())) != 1 or value not in (True, False):
        raise TypeError(f"{function}: {name} must be True or False, got {value!r}.")
    return bool(value)


@functools.cache
def _limits(allowed: Range) -> tuple[float, float, bool, bool]:
    """The two ends, and whether each is included."""
    interval = _NAMED_RANGES.get(allowed, allowed)
    low, high = map(float, interval[1:-1].split(","))
    return low, high, interval[0] == "[", interval[-1] == "]"


def _is_within(value: Any, allowed: Range) -> Any:
    low, high, has_low, has_high = _limits(allowed)
    return (value >= low if has_low else value > low) & (value <= high if has_high else value < high)


def _must_be(function: str, name: str, allowed: Range) -> str:
    return f"{function}: {name} must be {allowed if allowed in _NAMED_RANGES else f'in {allowed}'}"


def number(function: str, name: str, value: object, allowed: Range | None = "finite") -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{function}: {name} must be a real number, got {type(value).__name__}.")
    if allowed is not None and not _is_within(value, allowed):
        raise ValueError(f"{_must_be(function, name, allowed)}, got {value}.")
    return float(value)


def setting(function: str, name: str, value: object, allowed: Range = "[0, inf)") -> float:
    """A `number` of a layer or an optimizer, where a boolean is more likely a misplaced flag."""
    if isinstance(value, bool):
        raise TypeError(f"{function}: {name} must be a real number, got {value}.")
    return number(function, name, value, allowed)


def fitting(function: str, name: str, value: object, dtype: DType, sign: Range | None) -> float:
    """A `number` that keeps its sign, and stays finite, in `dtype`."""
    checked, limits = number(function, name, value, sign), xp.finfo(dtype)
    if (sign == "finite and positive" and checked < limits.smallest_normal) or limits.max < abs(checked) < math.inf:
        raise ValueError(f"{function}: {name}={checked} does not fit in {dtype}.\nUse float64 data, or rescale.")
    return checked


def within(function: str, name: str, values: Array, allowed: Range) -> None:
    """Check the range of an array's values, under `jit` too."""
    xp.extra.check(xp.all(_is_within(values, allowed)), f"{_must_be(function, name, allowed)}.")


def parameter(function: str, name: str, value: object, like: Array, sign: Range | None = "finite") -> Array:
    """A number or 0-d array as a 0-d array of `like`'s precision, so that a new value compiles nothing."""
    dtype = xp.finfo(like.dtype).dtype
    if not isinstance(value, Array):
        return xp.asarray(fitting(function, name, value, dtype, sign), dtype=dtype, device=like.device)
    on_device(function, name, array(function, name, value, ndim=0), like.device)
    value = xp.astype(value, dtype, copy=False)
    if sign is not None:
        within(function, name, value, sign)
    return value


def weights(function: str, name: str, value: object, shape: tuple[int, ...], like: Array) -> Array:
    given = array(function, name, value)
    has_shape(function, name, given, shape)
    on_device(function, name, given, like.device)
    given = xp.astype(given, xp.finfo(like.dtype).dtype, copy=False)
    within(function, name, given, "finite and not negative")
    return given


def per_axis(function: str, name: str, value: Any, count: int) -> list[Any]:
    if isinstance(value, str) or not isinstance(value, Collection) or getattr(value, "ndim", 1) == 0:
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
        raise ValueError(f"{function}: {name} {value} is out of range for {ndim} dimensions.")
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


def has_shape(function: str, name: str, x: Array, shape: tuple[int, ...], why: str = "") -> None:
    if x.shape != shape:
        raise ValueError(f"{function}: {name} must have shape {shape}{why}, got {x.shape}.")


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
