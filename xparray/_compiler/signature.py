"""What `jit` makes of a call: arrays become inputs, and all else that the function can read becomes the cache key."""

from __future__ import annotations

import enum
import functools
import numbers
import os
import types
from typing import Any

import numpy as np

from .._array.array import Array
from .._core.devices import Device
from .._core.dtypes import DType
from .._core.tree import Watched, rule_for
from .._tracing.natives import is_native, our_dtype, wrapped
from .._tracing.references import CODE, COLLECTIONS, attributes, held_by, hidden_state, is_library, named_by

_PLAIN = frozenset({type(None), bool, int, str, bytes, type(...), DType, Device})
_BY_REPR = (float, complex, range, np.number, np.bool_)
_MODULES_BY_REPR = ("datetime", "decimal", "uuid")
_BY_EQUALITY = (enum.Enum, str, bytes, int, np.dtype, np.ufunc, numbers.Rational, os.PathLike)
_CALLABLES = (*CODE, types.MethodType, functools.partial)


class NotStatic(Exception):
    """Carries an argument that is neither an array, a container, an immutable value nor code."""


def not_static(value: object, role: str) -> TypeError:
    return TypeError(
        f"jit: {role} holds a {type(value).__name__}, which is neither an array nor an immutable value, a function or "
        "a module, so a change to it would go unnoticed.\n"
        "Make it a container with xparray.tree.register, or pass its fields."
    )


def _is_frozen(kind: type) -> bool:
    return getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)


def is_static(value: Any) -> bool:
    """Whether `value` may be an argument or a result although it is no array."""
    kind = type(value)
    if kind in _PLAIN or isinstance(value, _BY_REPR + _BY_EQUALITY + _CALLABLES) or kind.__module__ in _MODULES_BY_REPR:
        return True
    if our_dtype(value) is not None:
        return True
    if isinstance(value, tuple | frozenset):
        return all(map(is_static, value))
    if kind is slice:
        return is_static((value.start, value.stop, value.step))
    if _is_frozen(kind):
        return all(is_static(getattr(value, name)) for name in value.__dataclass_fields__)
    # `__wrapped__` marks the results of `jit`, `grad`, `functools.cache` and their like.
    return callable(value) and hasattr(value, "__wrapped__")


class Signature:
    """Two calls have equal keys only if no program could tell them apart, but for the contents of `arrays`.

    The key names an object by its `id`, so that it keeps nothing alive. It is void once one of `named` has died.
    """

    __slots__ = ("key", "arrays", "positions", "containers", "natives", "named", "_seen")

    def __init__(self) -> None:
        self.key: list[Any] = []
        self.arrays: list[Array] = []
        self.positions: dict[int, int] = {}  # in `arrays`, by `id`
        self.containers: dict[int, tuple[int, Any]] = {}  # by `id`, the number of each that can change, and itself
        self.natives: dict[int, Array] = {}  # by `id`, what stands for each array of another library
        self.named: list[Any] = []
        self._seen: dict[int, tuple[int, Any]] = {}

    def continued(self) -> Signature:
        """A signature that starts with an empty key, but knows what this one has met."""
        other = Signature()
        other.arrays, other.positions = self.arrays.copy(), self.positions.copy()
        other.containers = self.containers.copy()
        return other

    def add(self, node: Any, is_argument: bool = True) -> None:
        """Take in a tree. In one that is no argument anything may stand, and a `Watched` object is a leaf."""
        kind, key = type(node), self.key
        if kind is Array:
            position = self.positions.setdefault(id(node), len(self.arrays))
            if position == len(self.arrays):
                self.arrays.append(node)
                key.append((node._dtype, node._device, node._data.shape))
            else:
                key.append(position)
        elif (rule := rule_for(kind)) is not None and (is_argument or not isinstance(node, Watched)):
            if kind is not tuple:
                if id(node) in self.containers:
                    key.append(("the container", self.containers[id(node)][0]))
                    return
                self.containers[id(node)] = len(self.containers), node
            children, static = rule.split(node)
            if static is not None:
                static = self._static(static, is_argument)
            if isinstance(children, dict):
                names: Any = tuple(children)
                if kind.__module__ in ("builtins", "collections") and set(map(type, names)) != {str}:
                    names = self._static(names, is_argument)
                key.append((kind, names, static))
                children = children.values()
            else:
                key.append((kind, len(children), static))
            for child in children:
                self.add(child, is_argument)
        elif is_argument and is_native(node):
            if id(node) not in self.natives:
                self.natives[id(node)] = wrapped(node)
                self._seen[id(node)] = len(self._seen), node
            key.append("weak" if getattr(node, "weak_type", False) else "native")
            self.add(self.natives[id(node)])
        else:
            key.append(self._static(node, is_argument))

    def _static(self, value: Any, is_argument: bool) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return kind, value
        if kind is float:
            return repr(value)
        if kind is tuple:
            # The commonest settings need no call.
            return kind, *[each if type(each) is str else self._static(each, is_argument) for each in value]
        if is_argument and not is_static(value):
            raise NotStatic(value)
        return self._contents(value)

    def _identity(self, value: Any) -> Any:
        self.named.append(value)
        return "the object", id(value)

    def _contents(self, value: Any) -> Any:
        """A key for `value` and for all that can be read from it."""
        kind = type(value)
        if kind in _PLAIN:
            return kind, value
        if isinstance(value, Array | Watched):
            return self._identity(value)  # What these hold is seen when the function reads it.
        if kind is slice:
            return kind, self._contents((value.start, value.stop, value.step))
        if isinstance(value, _BY_REPR) or kind.__module__ in _MODULES_BY_REPR:
            head: Any = repr(value)
        elif isinstance(value, enum.Enum):
            return value, self._contents(value.value)
        elif isinstance(value, _BY_EQUALITY + (types.BuiltinFunctionType,)) and kind.__hash__ is not None:
            head = value
        elif isinstance(value, np.ndarray):
            return self._identity(value), value.shape, value.dtype, hash(value.tobytes())
        elif kind is tuple or kind is types.MethodType:
            head = None
        elif id(value) in self._seen:
            return "the value", self._seen[id(value)][0]
        else:
            self._seen[id(value)] = len(self._seen), value
            is_value = isinstance(value, (*COLLECTIONS, dict)) or _is_frozen(kind)
            head = None if is_value else self._identity(value)
        parts = [self._contents(part) for part in (attributes(value) if _is_frozen(kind) else held_by(value))]
        parts += map(self._contents, hidden_state(value) or ())
        if isinstance(value, CODE):
            # Beyond this lies the rest of the program, so the code that it names is known by identity alone.
            parts += [self._identity(part) if is_code(part) else self._contents(part) for part in named_by(value)]
        elif not is_library(kind.__module__):
            parts.append(self._contents(kind))
        return kind, head, *parts


def is_code(value: object) -> bool:
    return isinstance(value, CODE) or hasattr(type(value), "__get__")
