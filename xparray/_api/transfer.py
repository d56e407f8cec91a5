"""Copies, moves between devices, and the ways out to NumPy and Python."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core.backend import HostArray, Native
from .._core.devices import Device, dtype_on
from .._core.ops import Op, same_shape
from .._core.values import bind
from . import tracing
from .array import Array
from .dispatch import require_array

# Its parameter is the source device. It runs from the target's native table.
TO_DEVICE = Op("to_device", same_shape)


def copy_of(x: Array) -> Array:
    trace = tracing.active()
    if trace is not None:
        return trace.wrap(trace.value(x))
    return tracing.from_native(x._device._ops["copy"](tracing.read(x, "copy")), x._dtype, x._device)


def fresh(view: Array) -> Array:
    """A view of a temporary as a result, which a trace then knows to share memory with nothing."""
    return view if tracing.active() is None else copy_of(view)


def to_device(x: Array, device: Device, stream: Any = None) -> Array:
    if stream is not None and x._device._backend.in_host_memory and device._backend.in_host_memory:
        raise ValueError(f"to_device: device '{device}' has no streams, got stream={stream!r}.\nLeave stream out.")
    if device is x._device:
        return x
    dtype_on("to_device", x._dtype, device)
    return tracing.wrap(bind(TO_DEVICE, (tracing.unwrap(x),), (x._device,), x._dtype, device))


def to_numpy(x: Array, /) -> HostArray:
    """The contents of `x` as a NumPy array, from any device. It shares memory with an array in host memory.

    Examples
    --------
    >>> xp.to_numpy(xp.arange(3))
    array([0, 1, 2])
    """
    require_array("to_numpy", x)
    return x._device._backend.to_host(_own_view(tracing.read(x, "to_numpy")))


def to_native(x: Array, /) -> Native:
    """The NumPy or CuPy array behind `x`, sharing its memory."""
    require_array("to_native", x)
    return _own_view(tracing.read(x, "to_native"))


def _own_view(data: Native) -> Native:
    # The caller may assign to the result's `shape` or `dtype`, which must not reach the payload.
    return data.view()


def element(x: Array, function: str, kinds: str, keeps_magnitude: bool) -> Any:
    """The Python number in a 0-d array whose dtype is of one of `kinds`."""
    if x._data.shape:
        remedy = "Use xp.any(x) or xp.all(x)." if function == "bool" else "Index or reduce it to 0-d first."
        raise TypeError(f"{function}: expected a 0-d array, got shape {x.shape}.\n{remedy}")
    if x._dtype._kind not in kinds:
        remedy = "Take xp.real(x) or xp.abs(x) first." if "f" in kinds else "Cast it first: xp.astype(x, xp.int64)."
        raise TypeError(f"{function}: an array of dtype {x._dtype._name} does not convert.\n{remedy}")
    if x._device._backend.lazy:
        raise ValueError(
            f"{function}: values on device '{x._device}' cannot be read into Python.\n"
            "Choose with xp.where instead of `if`, or transfer explicitly with xp.to_numpy(x)."
        )
    return x._device._backend.to_host(tracing.read(x, function, keeps_magnitude)).item()


def describe(x: Array) -> str:
    details = f"dtype={x._dtype._name}" + ("" if str(x._device) == "cpu" else f", device='{x._device}'")
    try:
        host = x._device._backend.to_host(tracing.read(x, "repr", keeps_magnitude=False))
    except (RuntimeError, ValueError):
        if type(x._data) is not tracing.Slot and tracing.active() is None:
            raise
        return f"Array(<traced>, shape={x.shape}, {details})"
    if host.size > np.get_printoptions()["threshold"] or (not host.size and host.ndim > 1):
        details = f"shape={x.shape}, {details}"
    return f"Array({np.array2string(host, separator=', ', prefix='Array(')}, {details})"
