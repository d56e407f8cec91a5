"""Whose call is running. Restrictions and pedantry bind the program, and not xparray's use of its own namespace."""

import dis
import os
import sys
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NAMESPACE = ("xparray._api.", "xparray._array.")
_PASSING_ON = ("xparray._core.", "xparray.testing._stand_ins")
_TAKING_FUNCTIONS = ("xparray._tracing.", "xparray._transforms.", "xparray._compiler.", "xparray.testing.")


def is_own_file(path: str) -> bool:
    return path.startswith(_PACKAGE)


def caller_stacklevel() -> int:
    """The `warnings.warn` stack level, for our caller, of the nearest frame outside xparray."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and is_own_file(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    return level


def instruction(frame: FrameType) -> str:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]]


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def program_frame(frame: FrameType) -> FrameType | None:
    """`frame`, or the one that it only passes a request on for, unless that is xparray's own."""
    while _module(frame).startswith(_PASSING_ON) and frame.f_back is not None:
        frame = frame.f_back
    return None if is_own_file(frame.f_code.co_filename) else frame


def program_call() -> str | None:
    """The name of the running function or method of the namespace, unless xparray itself called it."""
    entry, caller = None, sys._getframe(1)
    while (module := _module(caller)).startswith(_NAMESPACE + _PASSING_ON) and caller.f_back is not None:
        if not module.startswith(_PASSING_ON):
            entry = caller
        caller = caller.f_back
    if entry is None or _module(entry).startswith("xparray._api.extra"):
        return None
    name = entry.f_code.co_name
    if is_own_file(caller.f_code.co_filename):
        # In `jit(xp.clip)` the call is the program's still: ours passes arguments on to a function that it was handed.
        is_handed = instruction(caller) == "CALL_FUNCTION_EX" and name not in caller.f_code.co_names
        return name if is_handed and module.startswith(_TAKING_FUNCTIONS) and name[0].isalpha() else None
    return "operator" if "_operators.<locals>" in entry.f_code.co_qualname else name
