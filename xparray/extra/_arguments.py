"""Argument handling that the numerical routines share."""

from typing import Any

from .._array.array import Array
from .._array.dispatch import cast
from .._array.operands import accepted
from .._core.devices import Device, within_precision
from .._core.dtypes import REAL, Category, DType, float64
from .._portable import checks


def widest_float(device: Device) -> DType:
    return within_precision(float64, device)


def floating(x: Array) -> Array:
    """`x`, with integers made floating-point as NumPy makes them."""
    return x if x.dtype._kind in "fc" else cast(x, widest_float(x.device))


def array_like(function: str, name: str, given: Any, device: Device, category: Category = REAL) -> Array:
    """An array on `device`, which may be given as a number or as nested sequences of them."""
    given = checks.array_like(function, name, given, device)
    checks.on_device(function, name, given, device)
    return accepted(function, given, category, name)
