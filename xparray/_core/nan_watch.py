"""Whether `debug_nans` is looking at what the calling thread computes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

R = TypeVar("R")


class Watch(IntEnum):
    OFF = 0
    MUTED = 1  # within something that is checked as a whole, or may make NaNs that it then drops
    ON = 2


watch = ContextVar("xparray_nan_watch", default=Watch.OFF)
# Empty unless some thread is in a block, so that other programs pay one truth test.
WATCHERS: list[None] = []


def is_watching() -> bool:
    return watch.get() is Watch.ON


@contextmanager
def muting() -> Iterator[None]:
    token = watch.set(min(watch.get(), Watch.MUTED))
    try:
        yield
    finally:
        watch.reset(token)


def muted(function: Callable[..., R], /, *args: Any) -> R:
    """``function(*args)``, with neither checks nor NumPy's own warning of a NaN."""
    with muting(), np.errstate(invalid="ignore"):
        return function(*args)
