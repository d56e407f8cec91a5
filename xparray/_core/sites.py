"""Where in a program an op was asked for, so that an error that comes later, from a compiled program or a backward
pass, can say so."""

from __future__ import annotations

import linecache
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from .callers import is_own_file

R = TypeVar("R")

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


class Line(NamedTuple):
    path: str
    number: int
    function: str

    def __str__(self) -> str:
        text = linecache.getline(self.path, self.number).strip()
        return f'  File "{self.path}", line {self.number}, in {self.function}' + (text and f"\n    {text}")


class Site(NamedTuple):
    """`lines` has the call into xparray, after the program's own line if a library made that call."""

    op: str
    function: str  # of xparray's, which was called
    lines: tuple[Line, ...]
    is_backward: bool = False

    def __str__(self) -> str:
        is_telling = self.function != self.op and all(part[0].isalpha() for part in self.function.split("."))
        within = f", in {self.function}," if is_telling else ""
        header = f"{'the backward pass of ' * self.is_backward}{self.op}{within} at"
        return "\n".join([header, *map(str, self.lines)])


class NanReport(str):
    """The message of a check that `debug_nans` made. It names its site."""


def check_failure(message: str) -> Exception:
    return (FloatingPointError if type(message) is NanReport else ValueError)(message)


class _Current(threading.local):
    site: Site | None = None  # of the op that is being applied again, transformed or compiled


current = _Current()


def _is_library(path: str) -> bool:
    return is_own_file(path) or "-packages" + os.sep in path or path.startswith((_STANDARD_LIBRARY, "<frozen"))


def _calling_frames() -> tuple[FrameType, FrameType]:
    """The outermost of xparray's frames in the running call, and the frame that made that call."""
    entry = frame = sys._getframe(2)
    while frame.f_back is not None and is_own_file(frame.f_code.co_filename):
        entry, frame = frame, frame.f_back
    return entry, frame


def site_of(op: str) -> Site:
    if current.site is not None:
        return current.site
    entry, caller = _calling_frames()
    own: FrameType | None = caller
    while own is not None and _is_library(own.f_code.co_filename):
        own = own.f_back
    frames = [caller] if own is caller or own is None else [own, caller]
    lines = [Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) for frame in frames]
    return Site(op, entry.f_code.co_qualname, tuple(lines))


def at_site(site: Site | None, function: Callable[..., R], /, *args: Any) -> R:
    """``function(*args)`` on behalf of the op at `site`, which an error then names."""
    before = current.site
    try:
        current.site = site
        return function(*args)
    except Exception as error:
        is_placed = NanReport in map(type, error.args) or any(type(each) is _Note for each in _notes(error))
        if site is not None and not is_placed:
            error.add_note(_Note(f"Raised by {site}"))
        raise
    finally:
        current.site = before


class _Note(str):
    """Only the innermost site is noted."""


def _notes(error: Exception) -> list[str]:
    return getattr(error, "__notes__", [])


def unreadable(function: str, problem: str, remedy: str) -> Exception:
    """The error for taking the values out of a traced array. `remedy` is for code that the program can change."""
    _, caller = _calling_frames()
    is_by_numpy = function.startswith(("numpy.asarray", "ufunc"))
    is_conversion = is_by_numpy or function == "to_numpy"
    by_callback = "through xparray.extra.callback, with xp.custom_vjp for a gradient, or outside the traced function."
    if _is_library(caller.f_code.co_filename):
        name = f"{caller.f_globals.get('__name__')} at line {caller.f_lineno}"
        deed = "left the array API for NumPy" if is_conversion else "needs the values"
        remedy = f"It is a library's code, in {name}, that {deed}. Call the library's function {by_callback}"
    elif is_conversion:
        remedy += f" Call NumPy code {by_callback}"
    elif function == "operator.index":
        remedy += " For a slice use xparray.extra.dynamic_slice, for a range xp.fori_loop, and for a list an array."
    return (TypeError if is_by_numpy or function == "pickle" else ValueError)(f"{function}: {problem}\n{remedy}")
