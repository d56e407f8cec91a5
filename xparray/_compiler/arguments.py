"""What `jit` makes of its arguments: arrays become inputs, and the rest becomes part of the cache key."""

import enum
import functools
import numbers
import os
import sys
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._api.conversion import asarray
from .._array.array import Array
from .._array.tracing import from_native
from .._core.backend import Native
from .._core.devices import Device
from .._core.dtypes import FROM_NUMPY, DType
from .._core.tree import Structure
from .._core.values import TRACING

_CPU = Device("cpu")
_PLAIN = frozenset({type(None), bool, int, str, bytes, type(...), DType, Device, types.ModuleType, types.FunctionType})
COMMON_LEAVES = _PLAIN | {Array, np.ndarray, float}
_BY_EQUALITY = (enum.Enum, str, bytes, int, type, types.ModuleType, np.dtype, np.ufunc, numbers.Rational, os.PathLike)
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, types.MethodType, functools.partial)
_VALUE_MODULES = ("datetime", "decimal", "uuid")
_NATIVE_NAMESPACES = ("numpy", "cupy", "array_api_compat.numpy", "array_api_compat.cupy")


class NotStatic(Exception):
    """Carries a value that could change without `jit` noticing."""


def static_key(value: Any) -> Any:
    """A key that is equal for two values only if no program could tell them apart."""
    kind = type(value)
    if kind in _PLAIN:
        return kind, value
    if isinstance(value, (float, complex, range, np.number, np.bool_)) or kind.__module__ in _VALUE_MODULES:
        return kind, repr(value)
    if isinstance(value, tuple):
        return kind, *map(static_key, value)
    if kind is frozenset:
        return kind, frozenset(map(static_key, value))
    if kind is slice:
        return kind, static_key((value.start, value.stop, value.step))
    # `__wrapped__` marks the results of `jit`, `grad`, `functools.cache` and their like.
    if isinstance(value, _BY_EQUALITY + _FUNCTIONS) or (callable(value) and hasattr(value, "__wrapped__")):
        return kind, value
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        return kind, *[static_key(getattr(value, name)) for name in kind.__dataclass_fields__]
    raise NotStatic(value)


def structure_key(structure: Structure) -> Any:
    """`structure`, with static data and dict keys compared by type as well as by value."""
    exact = []
    for node in structure.nodes:
        if node is not None:
            if node[2] is not None:
                exact.append(static_key(node[2]))
            if node[1] and node[0].__module__ in ("builtins", "collections") and set(map(type, node[1])) != {str}:
                exact.append(static_key(node[1]))
    return structure.nodes, tuple(exact)


def not_static(value: object, role: str) -> TypeError:
    return TypeError(
        f"jit: {role} holds a {type(value).__name__}, which is neither an array nor an immutable value, a function or "
        "a module, so a change to it would go unnoticed.\n"
        "Make it a container with xparray.tree.register, or pass its fields."
    )


def is_native(leaf: object) -> bool:
    cupy = sys.modules.get("cupy")
    return isinstance(leaf, np.ndarray) or (cupy is not None and isinstance(leaf, cupy.ndarray))


def _wrapped(data: Native) -> Array:
    if not isinstance(data, np.ndarray):
        return asarray(data)
    if type(data) is np.ndarray and data.dtype in FROM_NUMPY and data.flags.aligned and not TRACING:
        return from_native(data, FROM_NUMPY[data.dtype], _CPU)
    array = asarray(data, device=_CPU)
    if type(array._data) is np.ndarray and data.size and not np.may_share_memory(array._data, data):
        # It had to be copied, and a write to the copy would be lost.
        array._data.flags.writeable = False
    return array


def wrap_natives(leaves: Sequence[Any]) -> tuple[list[Any], bool]:
    """Turn NumPy and CuPy arrays into ours. Also says whether they were the only arrays, so that results go back."""
    wrapped: dict[int, Array] = {}
    for leaf in leaves:
        if id(leaf) not in wrapped and is_native(leaf):
            wrapped[id(leaf)] = _wrapped(leaf)
    only_native = bool(wrapped) and Array not in map(type, leaves)
    return [wrapped.get(id(leaf), leaf) for leaf in leaves], only_native


def for_tracing(leaf: Any) -> Any:
    """A static argument as the traced function sees it: NumPy's and CuPy's namespaces become ours."""
    if isinstance(leaf, types.ModuleType) and leaf.__name__ in _NATIVE_NAMESPACES:
        return sys.modules["xparray"]
    return leaf
