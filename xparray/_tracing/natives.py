"""Other libraries' arrays, dtypes and namespaces as arguments of a transformed function."""

import sys
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from .._api.conversion import asarray
from .._api.native import from_native
from .._array import tracing
from .._array.array import Array
from .._backends.compat import library_device
from .._backends.cupy import is_cupy_array
from .._core import tree
from .._core.devices import Device, current_device, default_device
from .._core.dtypes import BY_NAME, FROM_NUMPY, DType, bool_
from .._core.native_caller import NATIVE_CALLER
from .._core.values import TRACING, this_thread
from .copies import Copies

R = TypeVar("R")

_CPU = Device("cpu")
_NAMESPACES = {"numpy", "cupy", "torch", "jax.numpy", "dask.array"}
_ARRAY_PROTOCOLS = ("__array__", "__array_namespace__", "__array_function__", "__array_interface__", "__dlpack__")


def is_ndarray(leaf: object) -> bool:
    """Whether `leaf` is a NumPy or CuPy array."""
    return isinstance(leaf, np.ndarray) or is_cupy_array(leaf)


def is_native(leaf: object) -> bool:
    """Whether one of our devices computes on `leaf` as it is. A subclass, such as a masked array, means more."""
    if isinstance(leaf, np.ndarray):
        return type(leaf) in (np.ndarray, np.memmap)
    return hasattr(type(leaf), "__array__") and (is_cupy_array(leaf) or library_device(leaf) is not None)


def is_foreign(leaf: object) -> bool:
    """Whether `leaf` is an array of any other library."""
    return not isinstance(leaf, Array | np.generic) and any(hasattr(type(leaf), name) for name in _ARRAY_PROTOCOLS)


def wrapped(data: Any) -> Array:
    if not isinstance(data, np.ndarray):
        return from_native(data)
    if type(data) is np.ndarray and data.dtype in FROM_NUMPY and data.flags.aligned and not TRACING:
        return tracing.from_native(data, FROM_NUMPY[data.dtype], _CPU)
    array = asarray(data, device=_CPU)
    if type(array._data) is np.ndarray and data.size and not np.may_share_memory(array._data, data):
        # It had to be copied, and a write to the copy would be lost.
        array._data.flags.writeable = False
    return array


def our_dtype(candidate: Any) -> DType | None:
    """The dtype that one of NumPy's, JAX's or PyTorch's stands for."""
    if type(candidate).__module__ == "torch":
        return BY_NAME.get(str(candidate).removeprefix("torch."))
    is_scalar_type = isinstance(candidate, type) and candidate.__module__.partition(".")[0] in ("numpy", "jax")
    if is_scalar_type:
        return BY_NAME.get(candidate.__name__)
    return FROM_NUMPY.get(candidate) if isinstance(candidate, np.dtype) else None


def for_tracing(leaf: Any) -> Any:
    """A static argument as the traced function sees it: the libraries' namespaces become ours."""
    if isinstance(leaf, types.ModuleType) and leaf.__name__.removeprefix("array_api_compat.") in _NAMESPACES:
        return sys.modules["xparray"]
    return leaf


class Caller:
    """A caller whose arrays are all native ones on `device`."""

    def __init__(self, device: Device) -> None:
        self.device, self._modes = device, device._backend.native_modes()

    def dtype(self, candidate: Any) -> DType | None:
        is_name = type(candidate) is str or any(candidate is kind for kind in (bool, int, float, complex))
        if is_name and not str(self.device).startswith("torch"):
            with suppress(TypeError, ValueError):
                return FROM_NUMPY.get(np.dtype(candidate))
        return our_dtype(candidate)

    def owns(self, candidate: object) -> bool:
        return library_device(candidate) == str(self.device)

    def check_modes(self) -> None:
        if self.device._backend.native_modes() != self._modes:
            raise TypeError("jit: the function changes a setting of its caller's library, such as torch.no_grad().")

    def result(self, leaf: Any) -> Any:
        if type(leaf) is not DType and leaf is not self.device:
            return leaf
        dtype = leaf if type(leaf) is DType else bool_
        example = self.device._backend.for_caller(self.device._ops["full"]((0,), 0, dtype._numpy))
        return example.dtype if type(leaf) is DType else getattr(example, "device", "cpu")

    def operand(self, candidate: Any) -> Any:
        if not is_native(candidate):
            return candidate
        if this_thread.recorder is not None and this_thread.trace.recorder is not None and self._may_change(candidate):
            return this_thread.trace.recorder.borrow(candidate, self._converted, must_last=True)
        return self._converted(candidate)

    def _may_change(self, native: Any) -> bool:
        return library_device(native) not in ("jax", "dask")

    def _converted(self, native: Any, device: Device | None = None) -> Array:
        return asarray(native, device=self.device) if isinstance(native, np.ndarray) else from_native(native)

    def during(self, body: Callable[[], R]) -> R:
        token = NATIVE_CALLER.set(self)
        try:
            with default_device(self.device):
                return body()
        finally:
            NATIVE_CALLER.reset(token)


def holds_natives(*trees: Any) -> bool:
    return any(type(leaf) is not Array and is_native(leaf) for leaf in tree.leaves(trees))


def with_natives(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call `function` on arrays of ours in the place of native ones. If it was given no others, it returns natives."""
    leaves = tree.leaves((args, kwargs))
    natives = {id(leaf): wrapped(leaf) for leaf in {id(each): each for each in leaves}.values() if is_native(leaf)}
    if natives or any(for_tracing(leaf) is not leaf for leaf in leaves):
        args, kwargs = Copies(lambda leaf: natives.get(id(leaf), for_tracing(leaf))).of((args, kwargs))
    if not natives or Array in map(type, leaves):
        return function(*args, **kwargs)
    devices = {array._device for array in natives.values()}
    caller = Caller(devices.pop() if len(devices) == 1 else current_device())
    return tree.map(_as_native, caller.during(lambda: function(*args, **kwargs)))


def _as_native(leaf: Any) -> Any:
    if type(leaf) is not Array:
        return leaf
    try:
        data = tracing.read(leaf, "to_native")
    except (TypeError, ValueError):
        return leaf  # It depends on a traced array that the function closed over.
    return leaf._device._backend.for_caller(data if tracing.active() is None else leaf._device._ops["copy"](data))
