"""The arrays of PyTorch, JAX and Dask in the testing helpers."""

from collections.abc import Callable
from typing import Any

from .._api.native import from_native
from .._array.array import Array
from .._array.transfer import to_native
from .._backends.compat import LIBRARIES, library_device
from .._core import tree


def _converted(arrays: Any, is_chosen: Callable[[Any], object], convert: Callable[[Any], Any]) -> Any:
    """A tree with the chosen leaves converted. One that appears twice is converted once."""
    made = {id(leaf): convert(leaf) for leaf in tree.leaves(arrays) if is_chosen(leaf)}
    return tree.map(lambda leaf: made.get(id(leaf), leaf), arrays) if made else arrays


def wrapped(arrays: Any) -> Any:
    """A tree with xparray arrays around those of the libraries."""
    return _converted(arrays, library_device, from_native)


def unwrapped(arrays: Any) -> Any:
    """A tree with the libraries' own arrays for those on their devices."""
    return _converted(arrays, lambda x: type(x) is Array and str(x.device).partition(":")[0] in LIBRARIES, to_native)
