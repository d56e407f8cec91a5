"""How non-portable code is met: refused, warned about or let through."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

LEVELS = ("raise", "warn", "allow")
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_level: ContextVar[str | None] = ContextVar("xparray_strictness", default=None)
_PROCESS_LEVEL = os.environ.get("XPARRAY_STRICTNESS") or "raise"
if _PROCESS_LEVEL not in LEVELS:
    raise ValueError(f"XPARRAY_STRICTNESS must be 'raise', 'warn' or 'allow', got {_PROCESS_LEVEL!r}.")


class PortabilityWarning(UserWarning):
    """Code relies on behaviour that the array API standard does not promise."""

    __module__ = "xparray"


def current_level() -> str:
    return _level.get() or _PROCESS_LEVEL


@contextmanager
def strictness(level: Literal["raise", "warn", "allow"]) -> Iterator[None]:
    """Set how non-portable code is met inside a ``with`` block, in this thread or task only.

    Parameters
    ----------
    level
        ``"raise"`` refuses it. ``"warn"`` and ``"allow"`` give NumPy's answer for a short list of common uses,
        with and without a `PortabilityWarning`. The process default is ``XPARRAY_STRICTNESS``, else ``"raise"``.

    Examples
    --------
    >>> with xp.strictness("allow"):
    ...     xp.arange(3) * 0.5
    Array([0. , 0.5, 1. ], dtype=float64)
    """
    if level not in LEVELS:
        raise ValueError(f"strictness: level must be 'raise', 'warn' or 'allow', got {level!r}.")
    token = _level.set(level)
    try:
        yield
    finally:
        _level.reset(token)


def caller_stacklevel() -> int:
    """The `warnings.warn` stack level, for our caller, of the nearest frame outside xparray."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return level


def non_portable(error: type[Exception], function: str, problem: str, remedy: str) -> None:
    """Refuse a use that NumPy has an answer for. Returns only if the level lets it through."""
    level = current_level()
    message = f"{function}: {problem}\n{remedy}"
    if level == "raise":
        raise error(message) from None
    if level == "warn":
        warnings.warn(message, PortabilityWarning, stacklevel=caller_stacklevel())
