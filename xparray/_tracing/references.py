"""What can be read from an object that is no tree: a closure, a bound method, an instance of any class."""

import array
import functools
import gc
import operator
import pickle
import random
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

from .wrappers import Wrapper

CODE = (types.FunctionType, types.BuiltinFunctionType, types.ModuleType, type)
COLLECTIONS = (list, tuple, set, frozenset, deque)
# Their own state, such as a logger's or a cache's, is not the program's.
_LIBRARIES = sys.stdlib_module_names | {"xparray", "numpy", "cupy", "array_api_compat"}
_MODULES_OF_HOLDERS = ("types", "argparse", "collections")


def is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def cell_contents(cell: types.CellType) -> list[Any]:
    """What `cell` holds, if it is filled."""
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def held_by(value: Any) -> list[Any]:
    """The objects that `value` itself holds."""
    if isinstance(value, types.FunctionType):
        if is_library(value.__module__):
            return []
        cells = [each for cell in value.__closure__ or () for each in cell_contents(cell)]
        return [*cells, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values(), *vars(value).values()]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.BuiltinFunctionType):
        return [value.__self__]
    if isinstance(value, CODE):
        return []
    if isinstance(value, Wrapper):
        return list(value._recipe()[1:])
    found: list[Any] = []
    if isinstance(value, functools.partial):
        found += value.func, value.args, value.keywords
    elif isinstance(value, dict | types.MappingProxyType):
        found += [*value, *value.values()]
    elif isinstance(value, COLLECTIONS):
        found += value
    module = type(value).__module__
    if not is_library(module) or module in _MODULES_OF_HOLDERS:
        return found + attributes(value)
    return [*found, value.__wrapped__] if hasattr(value, "__wrapped__") else found


def hidden_state(value: Any) -> list[Any] | None:
    """What changes as a random generator, an iterator or a buffer is used, which no attribute shows."""
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return [pickle.dumps(value.getstate())]
    if str(type(value).__module__).startswith("numpy.random"):
        return [pickle.dumps(value)]
    if isinstance(value, array.array | bytearray | memoryview):
        return [bytes(value)]
    if isinstance(value, Iterator) and is_library(type(value).__module__):
        return [operator.length_hint(value), repr(value), *gc.get_referents(value)]
    return None


def attributes(value: object) -> list[Any]:
    """The names and values in the ``__dict__`` and the slots of an instance."""
    state = object.__getstate__(value)
    tables: Any = state if isinstance(state, tuple) else (state,)
    return [each for table in tables if table for pair in table.items() for each in pair]


@functools.lru_cache(1024)
def names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = [name for constant in code.co_consts if isinstance(constant, types.CodeType) for name in names_in(constant)]
    return (*code.co_names, *inner)


def named_by(value: Any) -> list[Any]:
    """The globals that a function names, or the variables of a class or of a Python module."""
    if isinstance(value, types.FunctionType):
        space = {} if is_library(value.__module__) else value.__globals__
        return [space[name] for name in names_in(value.__code__) if name in space]
    if isinstance(value, types.ModuleType):
        spaces = [] if is_library(value.__name__) or "__array_api_version__" in vars(value) else [vars(value)]
    else:
        spaces = [vars(cls) for cls in getattr(value, "__mro__", ()) if not is_library(cls.__module__)]
    return [each for space in spaces for name, each in space.items() if not name.startswith("__")]
