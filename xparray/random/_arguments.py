"""The checks of a generator's arguments."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import xparray as xp
from xparray import Array, Device, DType, extra
from xparray._portable import checks

Size: TypeAlias = int | Sequence[int] | None
Shape: TypeAlias = tuple[int, ...]
Reals: TypeAlias = Array | float | Sequence[Any]


def integer(function: str, name: str, value: Any) -> int:
    """As in NumPy, anything that can index will do, such as a 0-d array."""
    is_index = not isinstance(value, int) and hasattr(value, "__index__") and getattr(value, "ndim", 0) == 0
    return checks.integer(function, name, operator.index(value) if is_index else value)


def counts(function: str, name: str, value: Any) -> Shape:
    """Check a non-negative integer, or a sequence of them."""
    found = tuple(integer(function, name, each) for each in (value if isinstance(value, tuple | list) else (value,)))
    if any(count < 0 for count in found):
        raise ValueError(f"{function}: {name} must not be negative, got {value!r}.")
    return found


def result_shape(function: str, size: Size, *shapes: Shape) -> Shape:
    wanted = () if size is None else counts(function, "size", size)
    try:
        shape = xp.broadcast_shapes(wanted, *shapes)
    except ValueError:
        shape = None
    if shape is None or (size is not None and shape != wanted):
        raise ValueError(f"{function}: parameters of shapes {list(shapes)} do not broadcast to size={size}.")
    return shape


def require(condition: Array | bool, message: str) -> None:
    extra.check(xp.all(condition) if isinstance(condition, Array) else bool(condition), message)


def on_device(function: str, name: str, value: Any, kind: checks.Kinds, device: Device) -> Array:
    """An array that is there already, or one made of a sequence or a NumPy array."""
    if isinstance(value, list | tuple | range) or checks.is_any_array(value):
        value = checks.array_like(function, name, value, device)
    array = checks.array(function, name, value, kind)
    if array.device != device:
        raise ValueError(
            f"{function}: {name} is on '{array.device}' and the generator on '{device}'.\n"
            "Make the generator there: default_rng(seed, device=x.device)."
        )
    return array


def real_dtype(function: str, dtype: DType | None, device: Device, *parameters: object) -> DType:
    if dtype is None:
        given = [each for each in parameters if isinstance(each, Array) and xp.isdtype(each.dtype, "real floating")]
        return xp.result_type(*given) if given else checks.default_float(device)
    if checks.float_dtype(function, dtype) not in xp.__array_namespace_info__().dtypes(device=device).values():
        raise ValueError(f"{function}: device '{device}' has no {dtype}.\nLeave dtype out.")
    return dtype


def real(
    function: str, name: str, value: Any, dtype: DType, device: Device, allowed: checks.Range | None = None
) -> Array:
    """A parameter of a distribution. A number must be finite, and an array's values only `allowed`."""
    if isinstance(value, Array | list | tuple) or getattr(value, "ndim", 0) > 0:
        array = xp.astype(on_device(function, name, value, ("real floating", "integral"), device), dtype, copy=False)
        if allowed is not None:
            checks.within(function, name, array, allowed)
        return array
    number = checks.number(function, name, value, allowed)
    require(abs(number) <= xp.finfo(dtype).max, f"{function}: {name} must be finite, got {value}.")
    return xp.asarray(number, dtype=dtype, device=device)


def reals(
    function: str, size: Size, dtype: DType | None, device: Device, allowed: checks.Range, /, **parameters: Reals
) -> tuple[Any, ...]:
    """The shape and dtype of a draw, and then its parameters."""
    dtype = real_dtype(function, dtype, device, *parameters.values())
    arrays = [real(function, name, value, dtype, device, allowed) for name, value in parameters.items()]
    return result_shape(function, size, *[each.shape for each in arrays]), dtype, *arrays


def trials(n: Any, device: Device) -> Array:
    """The `n` of `binomial`, as int64. As in NumPy, a whole float will do."""
    message = "binomial: n must be a whole number from 0 to 2**63 - 1"
    if isinstance(n, numbers.Real):
        require(float(n) >= 0 and n < 2**63 and n == math.floor(n), f"{message}, got {n}.")
        return xp.asarray(math.floor(n), dtype=xp.int64, device=device)
    given = on_device("binomial", "n", n, ("real floating", "integral"), device)
    if xp.isdtype(given.dtype, "real floating"):
        require((given == xp.floor(given)) & (xp.abs(given) < 2.0**63), f"{message}.")
    whole = xp.astype(given, xp.int64, copy=False)
    require(whole >= 0, f"{message}.")
    return whole


def integer_range(is_ordered: Array | bool, first: Any, last: Any, dtype: DType) -> None:
    limits = xp.iinfo(dtype)
    require(is_ordered, "integers: low must be less than high, or equal to it with endpoint=True.")
    largest = min(limits.max, xp.iinfo(xp.int64).max) if isinstance(last, Array) else limits.max
    require((first >= limits.min) & (last <= largest), f"integers: the bounds do not fit {dtype}.\nUse a wider dtype.")


def population(function: str, items: Any, axis: int, device: Device) -> tuple[Array | None, int, int]:
    """Check a number of items or an array of them. Gives the array, if any, their number and the axis."""
    if isinstance(items, numbers.Integral):
        return None, counts(function, "the number of items", items)[0], 0
    if not isinstance(items, Array | list | tuple | range):
        raise TypeError(f"{function}: expected an integer or an xparray array, got {type(items).__name__}.")
    array = on_device(function, "the array", items, ("bool", "numeric"), device)
    (axis,) = checks.axes(function, "axis", integer(function, "axis", axis), array.ndim)
    return array, array.shape[axis], axis


def probabilities(p: Array | Sequence[float], count: int, device: Device) -> Array:
    if not isinstance(p, Array):
        # A NumPy array keeps its dtype, which sets the tolerance below.
        p = xp.asarray(p if getattr(p, "itemsize", 0) == 4 else [float(each) for each in p], device=device)
    checks.has_shape(
        "choice", "p", on_device("choice", "p", p, "real floating", device), (count,), ", one for each item"
    )
    require(p >= 0, "choice: p must not be negative or NaN.")
    tolerance = math.sqrt(xp.finfo(p.dtype).eps)
    require(xp.abs(xp.sum(p) - 1) <= tolerance, "choice: p must sum to 1.\nDivide it by xp.sum(p).")
    return xp.stop_gradient(p)
