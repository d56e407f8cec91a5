"""Creation functions, other than those that take existing data (see `conversion`)."""

from __future__ import annotations

import cmath
import math
from typing import Any, Literal

from .._array.array import Array
from .._array.dispatch import apply, cast, create, scalar_array
from .._array.operands import accepted, as_operand, not_an_array, require_array, same_device
from .._array.transfer import copy_of, to_device
from .._array.views import broadcasted, iota, reshaped
from .._core import primitives
from .._core.devices import Device, as_device, dtype_on
from .._core.dtypes import FLOATING, FROM_NUMPY, NUMERIC, DType, bool_, complex128, float64, int64
from .._core.ops import Composite, Op
from .._core.promotion import WITH_SCALAR, Number, fit_scalar
from .._core.restrictions import WATCHED, as_returned, uses
from .._core.shapes import Shape, as_count, as_int, as_shape, is_integer_sequence, with_size
from .._core.strictness import non_portable
from .._core.values import TRACING
from .lenient import python_number
from .searching import where

DeviceLike = Device | str | None
_REAL = (int, float)
_new = object.__new__


def _full(device: Device, shape: Shape, value: Number, native: Any) -> Array:
    return broadcasted(scalar_array(value, FROM_NUMPY[native], device), shape)


FULL = Composite("full", _full)
ZEROS = Composite("zeros", lambda device, shape, native: _full(device, shape, 0, native))
ONES = Composite("ones", lambda device, shape, native: _full(device, shape, 1, native))
EMPTY = Composite("empty", ZEROS.decompose)


def _new_shape(function: str, shape: Any) -> Shape:
    if type(shape) is int and shape >= 0:
        return (shape,)
    return as_shape(function, shape if is_integer_sequence(shape) else (as_int(function, "shape", shape),))


def _filled(op: Op, shape: Any, dtype: DType | None, device: DeviceLike) -> Array:
    if type(device) is not Device:
        device = as_device(device)
    if dtype is None:
        dtype = device._backend.default_real
    elif type(dtype) is not DType or dtype not in device._backend.supported or (WATCHED and dtype._kind == "c"):
        dtype = dtype_on(op.name, dtype, device)
    # The quick path. NumPy makes a small array in less time than we take to check its shape, and refuses the same.
    if type(shape) is int:
        shape = (shape,)
    if type(shape) is tuple and device._is_cpu and not TRACING:
        result = _new(Array)
        try:
            result._data = device._ops[op.name](shape, dtype._numpy)
        except (TypeError, ValueError):
            pass
        else:
            result._dtype = dtype
            result._device = device
            return result
    return create(op, device, _new_shape(op.name, shape), dtype._numpy)


def _like(function: str, x: Array, dtype: DType | None, device: DeviceLike) -> tuple[Shape, DType, Device]:
    if type(x) is not Array:
        raise not_an_array(function, x)
    if dtype is None and device is None:
        return x._data.shape, x._dtype, x._device
    device = x._device if device is None else as_device(device)
    return x._data.shape, dtype_on(function, x._dtype if dtype is None else dtype, device), device


def empty(shape: int | tuple[int, ...], *, dtype: DType | None = None, device: DeviceLike = None) -> Array:
    """A new array whose elements are not set. The dtype defaults to the device's real floating-point one."""
    return _filled(EMPTY, shape, dtype, device)


def empty_like(x: Array, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Array:
    """A new array whose elements are not set, with the shape of `x`, and by default its dtype and device."""
    return _filled(EMPTY, *_like("empty_like", x, dtype, device))


def zeros(shape: int | tuple[int, ...], *, dtype: DType | None = None, device: DeviceLike = None) -> Array:
    """A new array of zeros. The dtype defaults to the device's real floating-point one."""
    return _filled(ZEROS, shape, dtype, device)


def zeros_like(x: Array, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Array:
    """A new array of zeros with the shape of `x`, and by default its dtype and device."""
    return _filled(ZEROS, *_like("zeros_like", x, dtype, device))


def ones(shape: int | tuple[int, ...], *, dtype: DType | None = None, device: DeviceLike = None) -> Array:
    """A new array of ones. The dtype defaults to the device's real floating-point one."""
    return _filled(ONES, shape, dtype, device)


def ones_like(x: Array, /, *, dtype: DType | None = None, device: DeviceLike = None) -> Array:
    """A new array of ones with the shape of `x`, and by default its dtype and device."""
    return _filled(ONES, *_like("ones_like", x, dtype, device))


def _default_dtype(kind: type, device: Device) -> DType:
    if kind is complex:
        uses("complex")
        return device._backend.default_complex
    return device._backend.default_real if kind is float else int64 if kind is int else bool_


def _is_exact(value: Number, dtype: DType) -> bool:
    """Whether a real number of another kind than `dtype` keeps its value in it, if it is in range."""
    if isinstance(value, complex):
        return False
    return value in (0, 1) if dtype is bool_ else float(value).is_integer()


def _full_of(function: str, shape: Shape, fill_value: Any, dtype: DType | None, device: Device) -> Array:
    if type(fill_value) is Array:
        if fill_value.ndim:
            raise TypeError(
                f"{function}: fill_value must be a Python scalar, got an array of shape {fill_value.shape}.\n"
                "Use xp.asarray(xp.broadcast_to(value, shape), copy=True)."
            )
        problem = "fill_value must be a Python scalar in the array API standard, got a 0-d array."
        non_portable(TypeError, function, problem, "Use xp.asarray(xp.broadcast_to(value, shape), copy=True).")
        fill_value = to_device(fill_value, device)
    elif not isinstance(fill_value, (float, int, complex)) and getattr(fill_value, "ndim", None) != 0:
        raise TypeError(
            f"{function}: fill_value must be a Python scalar, got {type(fill_value).__name__}.\n"
            "To repeat several values, use xp.asarray(xp.broadcast_to(xp.asarray(values), shape), copy=True)."
        )
    value = as_operand(function, fill_value, device)
    if isinstance(value, Array):
        return copy_of(broadcasted(cast(value, dtype or value._dtype), shape))
    dtype = dtype or _default_dtype(type(value), device)
    # The standard leaves a fill value of another kind open in `full_like`. In `full` it need only be kept exactly.
    if WITH_SCALAR[dtype].get(type(value)) is not dtype and not (function == "full" and _is_exact(value, dtype)):
        problem = f"a Python {type(value).__name__} is not a fill value for {dtype._name} in the array API standard."
        remedy = "Convert it first, with bool(), int() or float(), or choose a dtype of its kind."
        if type(value) is complex:
            raise TypeError(f"{function}: {problem}\n{remedy}")
        non_portable(TypeError, function, problem, remedy)
    return create(FULL, device, shape, fit_scalar(function, value, dtype), dtype._numpy)


def full(
    shape: int | tuple[int, ...], fill_value: Number, *, dtype: DType | None = None, device: DeviceLike = None
) -> Array:
    """A new array filled with a Python scalar, whose type gives the default dtype.

    Examples
    --------
    >>> xp.full(2, 7)
    Array([7, 7], dtype=int64)
    """
    device = fill_value._device if device is None and isinstance(fill_value, Array) else as_device(device)
    dtype = None if dtype is None else dtype_on("full", dtype, device)
    return _full_of("full", _new_shape("full", shape), fill_value, dtype, device)


def full_like(x: Array, /, fill_value: Number, *, dtype: DType | None = None, device: DeviceLike = None) -> Array:
    """A new array filled with a Python scalar, with the shape of `x`, and by default its dtype and device."""
    shape, dtype, device = _like("full_like", x, dtype, device)
    return _full_of("full_like", shape, fill_value, dtype, device)


def _number(function: str, name: str, value: Any, kinds: tuple[type, ...]) -> Any:
    if not isinstance(value, Array) and hasattr(value, "item") and not getattr(value, "ndim", 0):
        value = value.item()
    number = python_number(function, name, value)
    if type(number) not in kinds:
        names = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(
            f"{function}: {name} must be a Python {names}, got {value!r}.\nConvert it with int() or float()."
        )
    return number


def _integer_range(device: Device, start: int, step: int, size: int, native: Any) -> Array:
    def wrapped(number: int) -> int:
        return (number + 2**63) % 2**64 - 2**63

    positions = iota(size, device)
    return cast(
        positions if (start, step) == (0, 1) else positions * wrapped(step) + wrapped(start), FROM_NUMPY[native]
    )


INTEGER_RANGE = Composite("integer_range", _integer_range)


def _float_range(device: Device, start: float, step: float, size: int, native: Any) -> Array:
    positions = cast(iota(size, device), float64)
    return cast(
        scalar_array(start, float64, device) + scalar_array(step, float64, device) * positions, FROM_NUMPY[native]
    )


ARANGE = Composite("arange", _float_range)


def arange(
    start: int | float,
    /,
    stop: int | float | None = None,
    step: int | float = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
) -> Array:
    """The values from `start` up to, but not including, `stop`, `step` apart. One argument is `stop`, from 0.

    The dtype defaults to int64 if all three are ints, and otherwise to the device's real floating-point one.

    Examples
    --------
    >>> xp.arange(1, 7, 2)
    Array([1, 3, 5], dtype=int64)
    """
    first, end, stride = (0, start, step) if stop is None else (start, stop, step)
    if type(first) not in _REAL or type(end) not in _REAL or type(stride) not in _REAL:
        named = zip(("start", "stop", "step"), (first, end, stride))
        first, end, stride = (_number("arange", name, value, _REAL) for name, value in named)
    exact = type(first) is type(end) is type(stride) is int
    if not stride or not (exact or (math.isfinite(first) and math.isfinite(end) and math.isfinite(stride))):
        raise ValueError(f"arange: needs finite bounds and a step other than 0, got {first}, {end} and {stride}.")
    device = as_device(device)
    dtype = (int64 if exact else device._backend.default_real) if dtype is None else dtype_on("arange", dtype, device)
    if dtype is bool_:
        raise TypeError("arange: expected a numeric dtype, got bool.")
    size = -((first - end) // stride) if exact else math.ceil((end - first) / stride)
    size = size if size > 0 else 0
    if dtype._kind in "fc":
        return create(ARANGE, device, float(first), float(stride), size, dtype._numpy)
    if not exact:
        problem = f"float arguments with dtype {dtype._name} are unspecified in the array API standard."
        non_portable(TypeError, "arange", problem, "Convert them first, with int().")
        first, stride = int(first), int(first + stride) - int(first)
    for bound in (first, first + (size - 1) * stride) if size else ():
        if not dtype._min <= bound <= dtype._max:
            fit_scalar("arange", bound, dtype)
    return create(INTEGER_RANGE, device, first, stride, size, dtype._numpy)


def _has_axes(bound: object) -> bool:
    return type(bound) is Array and bound.ndim > 0


def _between_arrays(start: Any, stop: Any, num: int, dtype: DType | None, device: DeviceLike, endpoint: bool) -> Array:
    problem = "start and stop must be Python scalars in the array API standard, got an array."
    non_portable(TypeError, "linspace", problem, "Scale xp.linspace(0, 1, num) yourself.")
    distance = stop - start
    shares = linspace(0, 1, num, device=distance._device, endpoint=endpoint)
    shares = reshaped(shares, shares.shape + (1,) * distance.ndim)
    values = to_device(start * (1 - shares) + stop * shares, distance._device if device is None else as_device(device))
    dtype = values._dtype if dtype is None else dtype_on("linspace", dtype, values._device)
    return cast(values // 1 if dtype._kind in "iu" else values, dtype)


def linspace(
    start: int | float | complex,
    stop: int | float | complex,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced floating-point values from `start` to `stop`, which is left out if `endpoint` is False.

    Examples
    --------
    >>> xp.linspace(0, 1, 3)
    Array([0. , 0.5, 1. ], dtype=float64)
    """
    if _has_axes(start) or _has_axes(stop):
        return _between_arrays(start, stop, num, dtype, device, endpoint)
    first = _number("linspace", "start", start, (int, float, complex))
    last = _number("linspace", "stop", stop, (int, float, complex))
    kind, wide = (complex, complex128) if complex in (type(first), type(last)) else (float, float64)
    device = as_device(device)
    dtype = _default_dtype(kind, device) if dtype is None else dtype_on("linspace", dtype, device)
    if dtype not in FLOATING.members or (kind is complex and dtype._kind != "c"):
        problem = f"{kind.__name__} values cannot be given as {dtype._name}."
        remedy = "Use a floating-point dtype of their kind, and xp.astype afterwards."
        if kind is complex:
            raise TypeError(f"linspace: {problem}\n{remedy}")
        non_portable(TypeError, "linspace", problem, remedy)
        values = linspace(first, last, num, device=device, endpoint=endpoint)
        return cast(values if dtype is bool_ else values // 1, dtype)
    count = as_count("linspace", "num", num)
    first, last = fit_scalar("linspace", first, wide), fit_scalar("linspace", last, wide)
    if cmath.isinf(last - first) and cmath.isfinite(first) and cmath.isfinite(last):
        # Only the distance overflows, and halving is exact.
        halves = linspace(first / 2, last / 2, count, dtype=dtype, device=device, endpoint=endpoint)
        return halves + halves
    return create(primitives.LINSPACE, device, first, last, count, bool(endpoint), dtype._numpy)


def _diagonal_offsets(rows: int, columns: int, device: Device) -> Array:
    return iota(columns, device, 1, 2) - iota(rows, device, 0, 2)


def diagonal_number(function: str, name: str, k: int, rows: int, columns: int) -> int:
    """Check the number of a diagonal. All that lie beyond a corner are the first that does."""
    k = as_int(function, name, k)
    return k if -rows <= k <= columns else columns if k > 0 else -rows


EYE = Composite(
    "eye",
    lambda device, rows, columns, k, native: cast(_diagonal_offsets(rows, columns, device) == k, FROM_NUMPY[native]),
)


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: DType | None = None, device: DeviceLike = None
) -> Array:
    """A matrix of zeros with ones on diagonal `k`, counted upwards from the main one. It is square by default."""
    rows = as_count("eye", "n_rows", n_rows)
    columns = rows if n_cols is None else as_count("eye", "n_cols", n_cols)
    device = as_device(device)
    dtype = device._backend.default_real if dtype is None else dtype_on("eye", dtype, device)
    return create(EYE, device, rows, columns, diagonal_number("eye", "k", k, rows, columns), dtype._numpy)


def _kept(x: Array, keep: Array) -> Array:
    return where(keep, x, scalar_array(0, x._dtype, x._device))


def _triangle(op: Op, x: Array, k: int) -> Array:
    require_array(op.name, x)
    shape = x._data.shape
    if len(shape) < 2:
        raise ValueError(f"{op.name}: expected a matrix or a stack of them, got shape {shape}.")
    return apply(op, x, diagonal_number(op.name, "k", k, shape[-2], shape[-1]))


TRIL = Composite("tril", lambda x, k: _kept(x, _diagonal_offsets(x.shape[-2], x.shape[-1], x._device) <= k))


def tril(x: Array, /, *, k: int = 0) -> Array:
    """A copy of each matrix in `x` with zeros above diagonal `k`, counted upwards from the main one."""
    return _triangle(TRIL, x, k)


TRIU = Composite("triu", lambda x, k: _kept(x, _diagonal_offsets(x.shape[-2], x.shape[-1], x._device) >= k))


def triu(x: Array, /, *, k: int = 0) -> Array:
    """A copy of each matrix in `x` with zeros below diagonal `k`, counted upwards from the main one."""
    return _triangle(TRIU, x, k)


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """Coordinate grids from 1-D arrays of one numeric dtype. ``"xy"`` swaps the first two axes of ``"ij"``.

    Examples
    --------
    >>> [grid.shape for grid in xp.meshgrid(xp.arange(2), xp.arange(3))]
    [(3, 2), (3, 2)]
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}.")
    lines = [accepted("meshgrid", array, NUMERIC) for array in arrays]
    for line in lines:
        same_device("meshgrid", (lines[0], line))
        if line.ndim != 1:
            problem = f"each array must be 1-D, got shape {line.shape}."
            non_portable(ValueError, "meshgrid", problem, "Flatten it first: xp.reshape(x, (-1,)).")
        if line._dtype is not lines[0]._dtype:
            raise TypeError(
                f"meshgrid: the arrays must have one dtype, got {lines[0]._dtype._name} and {line._dtype._name}.\n"
                "Cast them first, with xp.astype."
            )
    axes = list(range(len(lines)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = tuple(lines[axis].size for axis in axes)
    grids = (reshaped(line, with_size((1,) * len(lines), axis, line.size)) for line, axis in zip(lines, axes))
    return as_returned(tuple([copy_of(broadcasted(grid, shape)) for grid in grids]))
