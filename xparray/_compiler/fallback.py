"""When `jit` calls the plain function, so that a library can decorate what its users give any kind of array."""

import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from .._array.array import Array
from .._core import tree
from .._tracing.natives import is_foreign, is_native, is_ndarray
from .recording import Recording
from .signature import Signature

R = TypeVar("R")


class Untraceable(Exception):
    """Carries why tracing failed, or None if it has failed before, and the call's key if it has one."""


def may_call_plainly(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """A caller who gives xparray's arrays, alone or beside ndarrays, knows of `jit` and gets its errors."""
    leaves = tree.leaves((args, kwargs))
    foreign = list(filter(is_foreign, leaves))
    if Array in map(type, leaves):
        return not all(is_native(leaf) and is_ndarray(leaf) for leaf in foreign)
    return bool(foreign)


def check_callers(signature: Signature, recording: Recording) -> None:
    """Refuse a recording that would treat a library's arrays otherwise than the plain function does."""
    devices = {str(array._device).partition(":")[0] for array in signature.natives.values()}
    if len(signature.natives) < len(signature.arrays) and not devices <= {"cpu", "cuda"}:
        raise TypeError("it was given both xparray's arrays and another library's.")
    if "dask" in devices and recording.writes:
        raise TypeError("it writes to a Dask array.")


def call_plainly(function: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any], why: Exception | None) -> R:
    try:
        return function(*args, **kwargs)
    except Exception as error:
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if why is None or not frame.f_globals.get("__name__", "").startswith("xparray."):
            raise
    raise why  # The function is written for xparray alone, so the first error is the one that helps.
