"""The arrays of PyTorch, JAX and Dask in the testing helpers."""

from collections.abc import Callable
from typing import Any

from .._api.native import from_native
from .._array.array import Array
from .._array.dispatch import cast
from .._backends.compat import LIBRARIES, library_device
from .._core import tree
from .._core.devices import Device
from .._core.dtypes import complex64, complex128, float32, float64, int32, int64, uint32, uint64

_OTHER_DEFAULTS = {float64: (float32,), complex128: (complex64,), int64: (int32,), uint64: (uint32, int64)}


def _converted(arrays: Any, is_chosen: Callable[[Any], object], convert: Callable[[Any], Any]) -> Any:
    """A tree with the chosen leaves converted. One that appears twice is converted once."""
    made = {id(leaf): convert(leaf) for leaf in tree.leaves(arrays) if is_chosen(leaf)}
    return tree.map(lambda leaf: made.get(id(leaf), leaf), arrays) if made else arrays


def wrapped(arrays: Any) -> Any:
    """A tree with xparray arrays around those of the libraries."""
    return _converted(arrays, library_device, from_native)


def unwrapped(arrays: Any) -> Any:
    """A tree with the libraries' own arrays for those on their devices."""
    return _converted(arrays, lambda x: type(x) is Array and is_library(x.device), _bare)


def is_library(device: Device) -> bool:
    return str(device).partition(":")[0] in LIBRARIES


def _bare(x: Array) -> Any:
    return x._device._backend.for_caller(x._data)


def in_default_dtypes(expected: Any, actual: Any, args: Any) -> Any:
    """`expected`, narrowed where `actual` has a library's own default dtype and no argument asks for the CPU's."""
    given = {leaf.dtype for leaf in tree.leaves(args) if type(leaf) is Array}
    leaves, structure = tree.flatten(expected)
    for at, (ours, theirs) in enumerate(zip(leaves, tree.leaves(actual))):
        is_default = type(ours) is type(theirs) is Array and ours.dtype not in given
        if is_default and theirs.dtype in _OTHER_DEFAULTS.get(ours.dtype, ()):
            leaves[at] = cast(ours, theirs.dtype)
    return tree.unflatten(structure, leaves)
