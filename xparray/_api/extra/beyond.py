"""Primitive ops that the standard lacks. `xparray.extra` publishes them."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from ..._array import tracing
from ..._array.array import Array
from ..._array.dispatch import apply
from ..._array.operands import accepted
from ..._core import primitives
from ..._core.dtypes import BOOLEAN
from ..._core.nan_watch import WATCHERS, muting
from ..._core.strictness import AUDITS, report


def check(cond: Array | bool, message: str) -> None:
    """Raise ``ValueError(message)`` unless every element of the boolean `cond` is True.

    Unlike ``if``, this works on lazy devices and under `jit`, where it is tested on every call, before any array is
    written to. A GPU must finish its queued work first.

    Examples
    --------
    >>> xp.extra.check(xp.asarray([1.0, -1.0]) > 0, "rates must be positive")
    Traceback (most recent call last):
    ValueError: rates must be positive
    """
    if not isinstance(message, str):
        raise TypeError(f"check: message must be a str, got {type(message).__name__}.")
    if cond is False:
        raise ValueError(message)
    if cond is not True:
        cond = accepted("check", cond, BOOLEAN, "cond")
        if AUDITS:
            report("sync", "check", "waits for the condition.", "", cond._device)
        apply(primitives.CHECK, cond, message)


@contextmanager
def errstate(**settings: Any) -> Iterator[None]:
    """NumPy's ``errstate``: whether eager arithmetic warns of overflow, division by zero and NaN, in a ``with`` block.

    Compiled code and GPUs never warn. Where invalid results are ignored, `debug_nans` ignores them too.

    Examples
    --------
    >>> with xp.extra.errstate(divide="ignore"):
    ...     xp.log(xp.zeros(1))
    Array([-inf], dtype=float64)
    """
    expects_nans = settings.get("invalid", settings.get("all")) == "ignore"
    with np.errstate(**settings), muting() if WATCHERS and expects_nans else nullcontext():
        yield


def is_tracing() -> bool:
    """Whether the calling thread is inside a function that `jit` or `grad` is tracing.

    Examples
    --------
    >>> xp.extra.is_tracing(), xp.jit(xp.extra.is_tracing)()
    (False, True)
    """
    return tracing.active() is not None
