"""NumPy's and CuPy's arrays and namespaces as arguments of a jitted function."""

import sys
import types
from typing import Any

import numpy as np

from .._api.conversion import asarray
from .._array.array import Array
from .._array.tracing import from_native
from .._core.backend import Native
from .._core.devices import Device
from .._core.dtypes import FROM_NUMPY
from .._core.values import TRACING

_CPU = Device("cpu")
_NATIVE_NAMESPACES = ("numpy", "cupy", "array_api_compat.numpy", "array_api_compat.cupy")


def is_native(leaf: object) -> bool:
    cupy = sys.modules.get("cupy")
    return isinstance(leaf, np.ndarray) or (cupy is not None and isinstance(leaf, cupy.ndarray))


def wrapped(data: Native) -> Array:
    if not isinstance(data, np.ndarray):
        return asarray(data)
    if type(data) is np.ndarray and data.dtype in FROM_NUMPY and data.flags.aligned and not TRACING:
        return from_native(data, FROM_NUMPY[data.dtype], _CPU)
    array = asarray(data, device=_CPU)
    if type(array._data) is np.ndarray and data.size and not np.may_share_memory(array._data, data):
        # It had to be copied, and a write to the copy would be lost.
        array._data.flags.writeable = False
    return array


def for_tracing(leaf: Any) -> Any:
    """A static argument as the traced function sees it: NumPy's and CuPy's namespaces become ours."""
    if isinstance(leaf, types.ModuleType) and leaf.__name__ in _NATIVE_NAMESPACES:
        return sys.modules["xparray"]
    return leaf
