"""Refuses a traced body that changes Python's own state, which a plain loop would change again at each step.

A tally that the traced code never reads, such as a count of traces, may change: it cannot affect a result.
"""

from __future__ import annotations

import dis
import functools
import itertools
import random
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from ..._array.array import Array
from ..._core.strictness import is_own_file
from ..._core.tree import Watched
from ..._core.values import this_thread
from ..._tracing.references import COLLECTIONS, attributes, cell_contents, held_by, hidden_state, is_library, names_in
from ..._tracing.stack import run_under

R = TypeVar("R")

_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic)
_MOST_ITEMS, _MOST_BYTES = 1000, 1 << 20  # of one collection or NumPy array that are compared
_INSTALLED = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")
_UNNAMED = "an object that it was given"
# What may stand between a tally's name and its update, as in ``counts["f"] += 1``.
_SELECTING = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_ATTR", "COPY", "BINARY_SUBSCR")


class _Snapshot:
    """`variables` has an outline of the value of each variable and attribute that can be reached from `roots`."""

    def __init__(self, roots: tuple[Any, ...]) -> None:
        self.variables: dict[tuple[int, str], list[Any]] = {}  # by the `id` of its holder, and its name
        self.code: list[types.CodeType] = []
        self.holders: dict[int, Any] = {}  # held, so that no `id` is used again
        self._pending: list[Any] = []
        self._searched: dict[int, Any] = {}
        self._note(None, _UNNAMED, roots)
        self._note(None, "the random module", random.getstate())
        if "numpy.random" in sys.modules:
            self._note(None, "numpy.random", np.random.get_state(legacy=False))
        while self._pending:
            self._open(self._pending.pop())

    def _note(self, holder: Any, name: str, value: Any) -> None:
        self.variables[id(holder), name] = list(self._outline(value, set()))

    def _outline(self, value: Any, seen: set[int]) -> Iterator[Any]:
        """What compares equal while `value` is unchanged. An object with variables of its own is left for later."""
        if isinstance(value, _PLAIN):
            yield value if value == value else "nan"
        elif isinstance(value, np.ndarray):
            yield value.shape, value.flat[: _MOST_BYTES // max(value.itemsize, 1)].tobytes()
        elif (parts := _parts(value)) is not None:
            yield type(value), len(parts)
            if id(value) not in seen:
                seen.add(id(value))
                for part in parts[:_MOST_ITEMS]:
                    yield from self._outline(part, seen)
        else:
            yield id(value)
            self._meet(value)

    def _meet(self, holder: Any) -> None:
        if id(holder) not in self.holders:
            self.holders[id(holder)] = holder
            self._pending += [holder] * (type(holder) is not Array)

    def _open(self, holder: Any) -> None:
        if isinstance(holder, types.FunctionType):
            if is_library(holder.__globals__.get("__name__")):
                self._search(holder)
            else:
                self._open_function(holder)
            return
        tables: list[Any]
        if isinstance(holder, type):
            tables = [vars(cls) for cls in holder.__mro__ if not is_library(cls.__module__)]
        elif isinstance(holder, types.ModuleType):
            is_own = not is_library(holder.__name__) and not str(vars(holder).get("__file__")).startswith(_INSTALLED)
            tables = [vars(holder)] * is_own
        elif isinstance(holder, Watched):
            watch, own = getattr(this_thread.trace, "watch", None), object.__getattribute__(holder, "__dict__")
            tables = [own if watch is None else watch.peek(holder)]
        elif isinstance(holder, types.SimpleNamespace) or not is_library(type(holder).__module__):
            state: Any = object.__getstate__(holder)
            tables = [table for table in (state if isinstance(state, tuple) else (state,)) if table]
        else:
            self._note(holder, _UNNAMED, held_by(holder))
            return
        self._note(holder, "__class__", type(holder))
        for name, value in itertools.chain.from_iterable(table.items() for table in tables):
            if name == "__call__" or not name.startswith("__"):
                self._note(holder, name, value)

    def _search(self, function: types.FunctionType) -> None:
        """Find the program's objects in a library's closure, such as a step of `odeint`, whose own state may change."""
        pending: list[Any] = [function]
        while pending:
            value = pending.pop()
            if id(value) in self._searched:
                continue
            self._searched[id(value)] = value
            if isinstance(value, types.FunctionType) and is_library(value.__globals__.get("__name__")):
                pending += [each for cell in value.__closure__ or () for each in cell_contents(cell)]
            elif isinstance(value, types.FunctionType | Watched) or not is_library(type(value).__module__):
                self._meet(value)
            else:
                is_routine = type(value).__module__.startswith("xparray.sci")
                pending += held_by(value)[:_MOST_ITEMS] + (attributes(value) if is_routine else [])

    def _open_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        self.code.append(code)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            self.holders[id(cell)] = cell
            self._note(cell, name, cell_contents(cell))
        for name, value in zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ())):
            self._note(function, name, value)
        if not code.co_filename.startswith(_INSTALLED):  # A library's globals are many, and what changes is a cache.
            for name in function.__globals__.keys() & names_in(code):
                self._note(function.__globals__, name, function.__globals__[name])


def _parts(value: Any) -> list[Any] | None:
    """The contents of a value that has no variables of its own."""
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, COLLECTIONS):
        return list(value)
    if isinstance(value, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
        return [getattr(value, "__func__", None), value.__self__]
    return hidden_state(value)


@functools.lru_cache(1024)
def _names_read(code: types.CodeType) -> frozenset[str]:
    """The variables and attributes whose values `code` uses for more than keeping a tally in them."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    read: set[Any] = set()
    for at, load in enumerate(instructions):
        is_load = "LOAD_" in load.opname and load.opname not in ("LOAD_CONST", "LOAD_CLOSURE")
        if is_load and not _is_tally(instructions[at + 1 : at + 12]):
            names = set(load.argval) if isinstance(load.argval, tuple) else {load.argval}
            # From Python 3.13, this is how a cell is handed to an inner function.
            read |= names - {*code.co_cellvars, *code.co_freevars} if "LOAD_FAST" in load.opname else names
    inner = [_names_read(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return frozenset(read).union(*inner)


def _is_tally(following: list[dis.Instruction]) -> bool:
    """Whether the value just loaded is appended to, or has a constant added to it."""
    is_constant = False
    for each in following:
        if each.opname in ("LOAD_METHOD", "LOAD_ATTR") and each.argval in ("append", "add"):
            return True
        if each.opname not in _SELECTING and each.argrepr != "[]":
            return is_constant and each.argrepr == "+="
        is_constant = each.opname in _SELECTING[:2]
    return False


def _traced_callers() -> list[types.CodeType]:
    """The user's code that is on the stack and inside a transform."""
    codes = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
    outermost = max((at for at, code in enumerate(codes) if code is run_under.__code__), default=0)
    return [code for code in codes[:outermost] if not is_own_file(code.co_filename)]


def leaving_python_alone(function: str, roots: tuple[Any, ...], trace: Callable[[], R]) -> R:
    """``trace()``, which calls the functions among `roots`, or an error if it changed what the program reads."""
    before = _Snapshot(roots)
    result = trace()
    after = _Snapshot(roots)
    # A holder that only one of the two has met shows as a change of the variable that held it.
    only_one = before.holders.keys() ^ after.holders.keys()
    known = [key for key in before.variables | after.variables if key[0] not in only_one]
    changed = sorted(key[1] for key in known if before.variables.get(key) != after.variables.get(key))
    if changed:
        read = frozenset[str]().union(*map(_names_read, [*before.code, *_traced_callers()]))
        for name in changed:
            if name in read or not name.isidentifier():
                raise ValueError(
                    f"{function}: a body or branch changed {f'`{name}`' if name.isidentifier() else name}, but it is "
                    "traced once, so a change to Python's own state would not happen as it does in plain Python.\n"
                    "Keep the state in the carry, or in an array made beforehand and written in place: x[...] = value. "
                    "Draw random numbers from xparray.random."
                )
    return result
