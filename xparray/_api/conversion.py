"""`asarray` and `from_dlpack`: arrays from existing data."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.backend import Native
from .._core.devices import Device, as_device, dtype_on, within_precision
from .._core.dtypes import FROM_NUMPY, DType
from .._core.values import Concrete, Scalar
from . import tracing
from .array import Array
from .dispatch import cast
from .transfer import copy_of, to_device


def _needs_copy(function: str, reason: str) -> ValueError:
    return ValueError(f"{function}: copy=False, but {reason} needs a copy.\nLeave copy=None.")


def adopted(data: Native, dtype: DType, device: Device, shared: bool) -> Array:
    """An array around `data`, which is on `device`. `shared` says that the caller can still reach its memory."""
    trace = tracing.active()
    if trace is None:
        return tracing.from_native(data, dtype, device)
    if not shared:
        is_number = type(data) is np.ndarray and not data.ndim
        return trace.wrap(Scalar(data.item(), dtype, device) if is_number else Concrete(data, dtype, device))
    if trace.recorder is not None:
        return trace.recorder.borrow(data, dtype, device)  # type: ignore[no-any-return]
    # The copy keeps a later write through NumPy out of the tape; the outside array takes the trace's own writes.
    array = tracing.from_native(data, dtype, device)
    trace.slot(array).value = Concrete(device._ops["copy"](data), dtype, device)
    return array


def _from_array(function: str, x: Array, dtype: DType | None, device: Device | str | None, copy: bool | None) -> Array:
    device = x._device if device is None else as_device(device)
    dtype = dtype_on(function, x._dtype if dtype is None else dtype, device)
    if dtype is x._dtype and device is x._device:
        return copy_of(x) if copy else x
    if copy is False:
        raise _needs_copy(function, "a change of dtype or device")
    if dtype in x._device._backend.supported:
        return to_device(cast(x, dtype), device)
    return cast(to_device(x, device), dtype)


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: Device | str | None = None, copy: bool | None = None
) -> Array:
    """Convert an array, a buffer, a Python scalar or nested sequences of scalars."""
    if type(obj) is Array:
        return _from_array("asarray", obj, dtype, device, copy)
    device = as_device(device)
    dtype = None if dtype is None else dtype_on("asarray", dtype, device)
    is_python = isinstance(obj, bool | int | float | complex | list | tuple | range)
    host = np.array(obj, dtype=dtype and dtype._numpy, copy=copy)
    dtype = FROM_NUMPY[host.dtype]
    if is_python:
        dtype = within_precision(dtype, device)
        host = host.astype(dtype._numpy, copy=False)
    dtype_on("asarray", dtype, device)
    return adopted(device._backend.adopt(host), dtype, device, shared=not is_python and not copy)


def from_dlpack(x: object, /, *, device: Device | str | None = None, copy: bool | None = None) -> Array:
    """An array from any object that has ``__dlpack__``, sharing its memory where it can."""
    if type(x) is Array:
        return _from_array("from_dlpack", x, None, device, copy)
    return asarray(np.from_dlpack(x), device=device or "cpu", copy=copy)  # type: ignore[arg-type]
