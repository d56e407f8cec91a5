"""When `jit` calls the plain function, so that a library can decorate what its users give any kind of array."""

import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from .._array.array import Array
from .._core import tree
from .._core.overlap import OverlapError
from .._tracing.natives import is_foreign, is_native, is_ndarray
from .._tracing.references import held_by
from .signature import Signature

if TYPE_CHECKING:
    from .recording import Recording

R = TypeVar("R")


class Untraceable(Exception):
    """Carries why tracing failed, or None if it has failed before, and the call's key if it has one."""


def may_call_plainly(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """A caller who gives xparray's arrays, alone or beside ndarrays, knows of `jit` and gets its errors."""
    leaves = tree.leaves((args, kwargs))
    foreign = list(filter(is_foreign, leaves))
    if Array in map(type, leaves):
        return not all(is_native(leaf) and is_ndarray(leaf) for leaf in foreign)
    # A sparse matrix, say, or the `self` of a method.
    return bool(foreign) or any(is_foreign(part) for leaf in leaves if not callable(leaf) for part in held_by(leaf))


def check_callers(signature: Signature, recording: "Recording") -> None:
    """Refuse a recording that would treat a library's arrays otherwise than the plain function does."""
    devices = {str(array._device).partition(":")[0] for array in signature.natives.values()}
    if len(signature.natives) < len(signature.arrays) and not devices <= {"cpu", "cuda"}:
        raise TypeError("it was given both xparray's arrays and another library's.")
    if "dask" in devices and recording.writes:
        raise TypeError("it writes to a Dask array.")
    if devices == {"torch"} and any(node.device._is_cpu for node in recording.outputs):
        raise TypeError("it names the device 'cpu', which is NumPy's to xparray.")
    if "weak" in signature.key and _has_mixed_precisions(signature):
        raise TypeError("JAX has a weakly typed argument take the precision of the others.")


def _has_mixed_precisions(signature: Signature) -> bool:
    dtypes = {array._dtype for array in signature.arrays}
    return len({dtype._kind for dtype in dtypes}) < len(dtypes)


def may_succeed_plainly(error: ValueError, recording: "Recording") -> bool:
    """Whether a compiled call failed where the plain function may catch the error, or not meet it."""
    if isinstance(error, np.linalg.LinAlgError):
        return not recording.writes
    return isinstance(error, OverlapError)


def call_plainly(function: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any], why: Exception | None) -> R:
    try:
        return function(*args, **kwargs)
    except Exception as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if why is None or not frame.f_globals.get("__name__", "").startswith("xparray."):
            raise
    raise why  # The function is written for xparray alone, so the first error is the one that helps.
