"""`from_native`: an array that computes with the library whose array it is given."""

from typing import Any

import numpy as np

from .._array import tracing
from .._array.array import Array
from .._backends.compat import library_device
from .._backends.cupy import is_cupy_array
from .._core.devices import Device, dtype_on
from .._core.values import this_thread
from .conversion import adopted, asarray


def from_native(x: Any, /) -> Array:
    """Wrap a NumPy, CuPy, PyTorch, JAX or Dask array, and compute with that library. `to_native` undoes it.

    Nothing is copied or computed. A tensor stays in PyTorch's graph, and a JAX array may be a tracer. An xparray array
    is returned as it is. Unlike `asarray`, this ignores the default device.

    Examples
    --------
    >>> import numpy as np
    >>> xp.to_native(xp.from_native(np.arange(3)) + 1)
    array([1, 2, 3])
    """
    if type(x) is Array or is_cupy_array(x):
        return asarray(x)
    if isinstance(x, np.ndarray | np.generic):
        return asarray(x, device="cpu")
    name = library_device(x)
    if name is None:
        raise TypeError(
            f"from_native: expected a NumPy, CuPy, PyTorch, JAX or Dask array, got {type(x).__name__}.\n"
            "Convert it instead: xp.asarray(x)."
        )
    device = Device(name)
    data = device._backend.wrap(x)
    dtype = dtype_on("from_native", data.dtype, device)
    if this_thread.recorder is not None:
        return tracing.from_native(data, dtype, device)  # an array from outside, which each call of `jit` reads afresh
    return adopted(data, dtype, device, shared=device._backend.mutable)
