"""Copies, moves between devices, and the ways out to NumPy and Python."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._core import primitives
from .._core.backend import HostArray, Native
from .._core.callers import program_call
from .._core.devices import Device, dtype_on
from .._core.restrictions import WATCHED, uses
from .._core.strictness import AUDITS, device_refuses, report
from .._core.values import TRACING, bind
from . import tracing
from .array import Array
from .dispatch import cast
from .operands import require_array

_KINDS_IN_2021 = {"bool": "b", "int": "iu", "float": "f"}


def copy_of(x: Array) -> Array:
    if TRACING and (trace := tracing.active()) is not None:
        return trace.wrap(trace.value(x))
    return tracing.from_native(x._device._ops["copy"](x._data), x._dtype, x._device)


def fresh(view: Array) -> Array:
    """A view of a temporary as a result, which a trace then knows to share memory with nothing."""
    return view if tracing.active() is None else copy_of(view)


def to_device(x: Array, device: Device, stream: Any = None) -> Array:
    if stream is not None:
        owner = x._device if device._backend.in_host_memory and not x._device._backend.in_host_memory else device
        x = cast(x, dtype_on("to_device", x._dtype, device))  # on the current stream, which has computed `x`
        with owner._backend.using_stream(stream):
            return to_device(x, device)
    if device is x._device:
        return x
    x = cast(x, dtype_on("to_device", x._dtype, device))
    if AUDITS:
        report("transfer", "to_device", f"copies an array from '{x._device}' to '{device}'.")
    return tracing.wrap(bind(primitives.TO_DEVICE, (tracing.unwrap(x),), (x._device,), device))


def to_numpy(x: Array, /) -> HostArray:
    """The contents of `x` as a NumPy array, from any device. It shares memory with an array in host memory.

    Examples
    --------
    >>> xp.to_numpy(xp.arange(3))
    array([0, 1, 2])
    """
    require_array("to_numpy", x)
    return on_host(x, "to_numpy")


def on_host(x: Array, function: str, keeps_magnitude: bool = True) -> HostArray:
    if x._device._is_cpu and not (TRACING or AUDITS):
        return x._data.view()  # type: ignore[no-any-return]
    data = x._device._backend.alias(tracing.read(x, function, keeps_magnitude))
    if AUDITS:
        report_download(function, x)
    return x._device._backend.to_host(data)


def report_download(function: str, x: Array) -> None:
    # An array that one of our own messages shows is no transfer of the program's.
    if function != "repr" or program_call() in ("__repr__", "__format__"):
        report("transfer", function, "copies an array to the host.", "", x._device)


def implicitly_on_host(x: Array) -> HostArray:
    """What ``numpy.asarray`` gets from a device that does not expose its buffers, if the strictness level lets it."""
    problem = f"an array on '{x._device}' is not converted to NumPy implicitly."
    device_refuses(TypeError, "numpy.asarray", problem, "Use xp.to_numpy(x).")
    return x._device._backend.to_host(tracing.read(x, "numpy.asarray"))


def to_native(x: Array, /) -> Native:
    """The NumPy, CuPy, PyTorch, JAX or Dask array behind `x`, sharing its memory. It undoes `from_native`."""
    require_array("to_native", x)
    return x._device._backend.unwrap(tracing.read(x, "to_native"))


def element(x: Array, function: str, kinds: str, keeps_magnitude: bool) -> Any:
    """The Python number in a 0-d array whose dtype is of one of `kinds`."""
    if x._data.ndim:
        remedy = "Use xp.any(x) or xp.all(x)." if function == "bool" else "Index or reduce it to 0-d first."
        raise TypeError(f"{function}: expected a 0-d array, got shape {x.shape}.\n{remedy}")
    if x._dtype._kind not in kinds:
        remedy = "Take xp.real(x) or xp.abs(x) first." if "f" in kinds else "Cast it first: xp.astype(x, xp.int64)."
        raise TypeError(f"{function}: an array of dtype {x._dtype._name} does not convert.\n{remedy}")
    if WATCHED and x._dtype._kind not in _KINDS_IN_2021.get(function, kinds):
        uses("conversion across kinds")
    if x._device._is_cpu and not (TRACING or AUDITS):
        return x._data.item()
    if x._device._backend.lazy:
        remedy = "Choose with xp.where instead of `if`, or transfer explicitly with xp.to_numpy(x)."
        device_refuses(ValueError, function, f"values on device '{x._device}' cannot be read into Python.", remedy)
    elif AUDITS:
        report("sync", function, "waits for a value to read it into Python.", "", x._device)
    return x._device._backend.to_host(tracing.read(x, function, keeps_magnitude)).item()


def describe(x: Array) -> str:
    details = f"dtype={x._dtype._name}" + ("" if str(x._device) == "cpu" else f", device='{x._device}'")
    try:
        if not x._device._backend.has_values(tracing.read(x, "repr", keeps_magnitude=False)):
            return f"Array(<not computed>, shape={x.shape}, {details})"
        host = on_host(x, "repr", keeps_magnitude=False)
    except (RuntimeError, ValueError):
        if type(x._data) is not tracing.Slot and tracing.active() is None:
            raise
        return f"Array(<traced>, shape={x.shape}, {details})"
    if host.size > np.get_printoptions()["threshold"] or (not host.size and host.ndim > 1):
        details = f"shape={x.shape}, {details}"
    return f"Array({np.array2string(host, separator=', ', prefix='Array(')}, {details})"
