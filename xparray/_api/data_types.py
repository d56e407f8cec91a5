"""Data type functions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from .._array.array import Array
from .._array.dispatch import apply
from .._array.operands import not_an_array
from .._core import primitives
from .._core.devices import Device, as_device, dtype_on, mixed_devices, within_precision
from .._core.dtypes import KINDS, REAL_OF, DType, as_dtype
from .._core.promotion import PROMOTED, Number, fit_scalar, plain_number, promote, promote_scalar
from .._core.restrictions import WATCHED, uses
from .conversion import from_array


def astype(x: Array, dtype: DType, /, *, copy: bool = True, device: Device | str | None = None) -> Array:
    """`x` converted to `dtype`, whatever the promotion rules say. Only complex to real is refused.

    With ``copy=False``, `x` itself is returned if it already has that dtype and device.

    Examples
    --------
    >>> xp.astype(xp.asarray([1.9, -1.9]), xp.int8)
    Array([ 1, -1], dtype=int8)
    """
    if type(x) is not Array:
        raise not_an_array("astype", x)
    if WATCHED and device is not None:
        uses("device of astype")
    target = x._device if device is None else as_device(device)
    if type(dtype) is not DType or dtype not in target._backend.supported or (WATCHED and dtype._kind == "c"):
        dtype = dtype_on("astype", dtype, target)
    if x._dtype._kind == "c" and dtype._kind in "iuf":
        raise TypeError(
            f"astype: casting {x._dtype._name} to {dtype._name} would drop the imaginary part.\n"
            f"Choose a part first: xp.astype(xp.real(x), xp.{dtype._name})."
        )
    if target is x._device and dtype is not x._dtype:
        return apply(primitives.ASTYPE, x, dtype._numpy)
    return from_array("astype", x, dtype, target, True if copy else None)


def _dtype_of(function: str, holder: DType | Array) -> DType:
    return holder._dtype if type(holder) is Array else as_dtype(function, holder)


def can_cast(from_: DType | Array, to: DType, /) -> bool:
    """Whether type promotion leads from `from_` to `to`; for an array, on its device."""
    to = as_dtype("can_cast", to)
    if isinstance(from_, Array) and to not in from_._device._backend.supported:
        return False
    return PROMOTED[_dtype_of("can_cast", from_)].get(to) is to


class _Limits:
    _dtype: DType

    @property
    def dtype(self) -> DType:
        """The dtype that has these limits."""
        if WATCHED:
            uses("dtype of limits")
        return self._dtype

    def __repr__(self) -> str:
        fields = ", ".join(f"{name.lstrip('_')}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def __reduce__(self) -> tuple[Any, ...]:
        return finfo if self._dtype._kind == "f" else iinfo, (self._dtype,)


@dataclass(frozen=True, repr=False)
class FloatInfo(_Limits):
    """The limits of a real floating-point dtype."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    _dtype: DType


@dataclass(frozen=True, repr=False)
class IntegerInfo(_Limits):
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    _dtype: DType


@cache
def _float_info(dtype: DType) -> FloatInfo:
    info = np.finfo(dtype._numpy)
    return FloatInfo(info.bits, float(info.eps), float(info.max), float(info.min), float(info.smallest_normal), dtype)


def finfo(type: DType | Array, /) -> FloatInfo:
    """The limits of a floating-point dtype, as Python numbers. For a complex dtype, those of its parts.

    Examples
    --------
    >>> xp.finfo(xp.float32).eps
    1.1920928955078125e-07
    """
    dtype = _dtype_of("finfo", type)
    if dtype._kind not in "fc":
        raise ValueError(f"finfo: expected a floating-point dtype, got {dtype._name}.\nUse xp.iinfo for integers.")
    return _float_info(REAL_OF[dtype])


@cache
def _integer_info(dtype: DType) -> IntegerInfo:
    return IntegerInfo(dtype._bits, dtype._max, dtype._min, dtype)


def iinfo(type: DType | Array, /) -> IntegerInfo:
    """The limits of an integer dtype, as Python ints."""
    dtype = _dtype_of("iinfo", type)
    if dtype._kind not in "iu":
        raise ValueError(f"iinfo: expected an integer dtype, got {dtype._name}.\nUse xp.finfo for floating point.")
    return _integer_info(dtype)


def is_of_kind(function: str, dtype: DType, kind: object) -> bool:
    if not isinstance(kind, str):
        return dtype is as_dtype(function, kind)
    if kind not in KINDS:
        raise ValueError(f"{function}: there is no kind {kind!r}.\nUse one of {', '.join(map(repr, KINDS))}.")
    return dtype._kind in KINDS[kind]


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether `dtype` is of `kind`: a dtype, a kind's name, or a tuple of them of which one must match.

    The names are "bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating" and
    "numeric".
    """
    if WATCHED:
        uses("isdtype")
    dtype = as_dtype("isdtype", dtype)
    if not isinstance(kind, tuple):
        return is_of_kind("isdtype", dtype, kind)
    return True in [is_of_kind("isdtype", dtype, each) for each in kind]


def result_type(*arrays_and_dtypes: Array | Number | DType) -> DType:
    """The dtype that type promotion gives for arrays, dtypes and Python scalars. One must not be a scalar.

    Examples
    --------
    >>> xp.result_type(xp.int8, xp.uint8, 1)
    xparray.int16
    """
    dtype, device, scalars = None, None, []
    for each in arrays_and_dtypes:
        if type(each) is Array:
            if device is not None and each._device is not device:
                raise mixed_devices("result_type", device, each._device)
            device, own = each._device, each._dtype
        elif type(each) is DType:
            own = each
        elif (number := plain_number(each)) is not None:
            if WATCHED:
                uses("scalars in result_type")
            scalars.append(number)
            continue
        else:
            own = as_dtype("result_type", each)
        dtype = own if dtype is None or dtype is own else promote("result_type", dtype, own)
    if dtype is None:
        raise ValueError("result_type: at least one argument must be an array or a dtype.")
    for scalar in scalars:
        dtype = promote_scalar("result_type", dtype, scalar)
        fit_scalar("result_type", scalar, dtype)
    return dtype if device is None or dtype in device._backend.supported else within_precision(dtype, device)
