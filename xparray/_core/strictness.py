"""How non-portable code is met: refused, warned about, let through, or recorded by an audit."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from .callers import caller_stacklevel as caller_stacklevel, is_own_file as is_own_file, program_call

LEVELS = ("pedantic", "raise", "warn", "allow")
REFUSING = ("pedantic", "raise")
_level: ContextVar[str | None] = ContextVar("xparray_strictness", default=None)
_process_level = os.environ.get("XPARRAY_STRICTNESS") or "raise"
if _process_level not in LEVELS:
    raise ValueError(f"XPARRAY_STRICTNESS must be 'raise', 'warn', 'allow' or 'pedantic', got {_process_level!r}.")

# A "revision" event is a use of something that a revision added, which it gives in place of a remedy.
Kind = Literal["non-portable", "transfer", "sync", "revision"]
# Takes the kind, the function, the problem, the remedy and the device, if one is concerned.
Auditor = Callable[[Kind, str, str, str, object], None]
# Empty unless an audit runs. Callers of `report` test it first, so that other programs pay one truth test.
AUDITS: list[Auditor] = []
# For each audit, whether the program's current line is a probe that is ready for an error of this type.
_probe_tests: list[Callable[[type[Exception]], bool]] = []


class PortabilityWarning(UserWarning):
    """Code relies on behaviour that the array API standard does not promise."""

    __module__ = "xparray"


def current_level() -> str:
    return _level.get() or _process_level


@contextmanager
def strictness(level: Literal["pedantic", "raise", "warn", "allow"]) -> Iterator[None]:
    """Set how non-portable code is met inside a ``with`` block, in this thread or task only.

    Parameters
    ----------
    level
        ``"raise"`` refuses it. ``"warn"`` and ``"allow"`` give NumPy's answer for a short list of common uses,
        with and without a `PortabilityWarning`. ``"pedantic"`` also refuses what xparray accepts only for convenience,
        such as a list for a shape. The process default is ``XPARRAY_STRICTNESS``, else ``"raise"``.

    Examples
    --------
    >>> with xp.strictness("allow"):
    ...     xp.arange(3) * 0.5
    Array([0. , 0.5, 1. ], dtype=float64)
    """
    if level not in LEVELS:
        raise ValueError(f"strictness: level must be 'raise', 'warn', 'allow' or 'pedantic', got {level!r}.")
    token = _level.set(level)
    try:
        yield
    finally:
        _level.reset(token)


@contextmanager
def auditing(auditor: Auditor, is_probe: Callable[[type[Exception]], bool] = lambda error: False) -> Iterator[None]:
    """Tell `auditor` of events in every thread. Outside `strictness` blocks, what can be let through is."""
    global _process_level
    before, _process_level = _process_level, "audit"
    token = _level.set(None)
    AUDITS.append(auditor)
    _probe_tests.append(is_probe)
    try:
        yield
    finally:
        AUDITS.pop()
        _probe_tests.pop()
        _level.reset(token)
        _process_level = before


def report(kind: Kind, function: str, problem: str, remedy: str = "", device: object = None) -> None:
    for auditor in AUDITS:
        auditor(kind, function, problem, remedy, device)


def non_portable(error: type[Exception], function: str, problem: str, remedy: str) -> None:
    """Refuse a use that NumPy has an answer for. Returns only if the level lets it through."""
    level = current_level()
    message = f"{function}: {problem}\n{remedy}"
    if level in REFUSING:
        raise error(message) from None
    if level != "allow":
        report("non-portable", function, problem, remedy)
    if level == "warn":
        warnings.warn(message, PortabilityWarning, stacklevel=caller_stacklevel())


def is_pedantic(function: str) -> bool:
    """Whether what is accepted only for convenience counts as `non_portable` in this call of `function`."""
    level = _level.get() or _process_level
    return (level == "pedantic" or level == "audit") and program_call() in (function, "operator")


def is_expected(error: type[Exception]) -> bool:
    """Whether an audited program's current line is ready for `error`."""
    return any(is_probe(error) for is_probe in _probe_tests)


def device_refuses(error: type[Exception], function: str, problem: str, remedy: str) -> None:
    """Refuse what a device or a restricted namespace cannot do, at every level. Returns only to let an audit go on."""
    if current_level() != "audit" or is_expected(error):
        raise error(f"{function}: {problem}\n{remedy}")
    report("non-portable", function, problem, remedy)
