"""Finds the differentiated arrays that a function can reach, and makes copies of it that use other values for them."""

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import xparray as xp
from xparray import Array, extra, tree

# Makes an object from values for the arrays, or from its parts.
Builder = Callable[[list[Any]], Any]

_DEEPEST = 24
_CODE = (type, types.ModuleType, types.FunctionType)
_JITTED = type(xp.jit(lambda: None))


def _global_names(code: types.CodeType) -> set[str]:
    inner = (_global_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _function_parts(f: types.FunctionType) -> tuple[list[Any], Builder]:
    cells, scope = f.__closure__ or (), f.__globals__
    # Global functions are not followed, or every library would be searched.
    named = {name: scope[name] for name in sorted(_global_names(f.__code__) & scope.keys())}
    named = {name: value for name, value in named.items() if not isinstance(value, _CODE)}
    enclosed = list(map(_contents, cells))

    def build(parts: list[Any]) -> Any:
        new_named, defaults, keyword_defaults, *values = parts
        closure = tuple(cell if new is old else types.CellType(new) for cell, old, new in zip(cells, enclosed, values))
        new_scope = scope if new_named is named else scope | new_named
        copy = types.FunctionType(f.__code__, new_scope, f.__name__, defaults, closure)
        copy.__kwdefaults__ = keyword_defaults
        vars(copy).update(vars(f))
        return copy

    return [named, f.__defaults__, f.__kwdefaults__, *enclosed], build


def _is_plain_object(node: object) -> bool:
    """Whether its attributes are all that there is to it."""
    kind: Any = type(node)
    is_special = any(vars(base).get("__slots__") or "__del__" in vars(base) for base in kind.__mro__)
    is_made_plainly = kind.__new__ in (object.__new__, types.SimpleNamespace.__new__)
    return is_made_plainly and not is_special and hasattr(node, "__dict__")


def _with_attributes(kind: Any, names: list[str], values: list[Any]) -> Any:
    copy = kind.__new__(kind)
    vars(copy).update(zip(names, values))
    return copy


def _parts(node: Any) -> tuple[list[Any], Builder]:
    """What `node` holds, and how to make the like from other parts."""
    if isinstance(node, types.FunctionType):
        return _function_parts(node)
    if isinstance(node, types.MethodType):
        return [node.__func__, node.__self__], lambda parts: types.MethodType(*parts)
    if isinstance(node, functools.partial):
        return [node.func, node.args, node.keywords], lambda parts: functools.partial(parts[0], *parts[1], **parts[2])
    if isinstance(node, _JITTED):
        return [vars(node)["__wrapped__"]], operator.itemgetter(0)
    if _is_plain_object(node):
        return list(vars(node).values()), functools.partial(_with_attributes, type(node), list(vars(node)))
    children, structure = tree.flatten(node, is_leaf=lambda child: child is not node)
    return [child for child in children if child is not node], functools.partial(tree.unflatten, structure)


class Captured:
    """The differentiated arrays in `root`, its closures, defaults, globals, attributes and containers."""

    def __init__(self, root: Any) -> None:
        self.arrays: list[Array] = []
        # Each object is held, so that its `id` is not used again.
        self._seen: dict[int, tuple[Any, Builder | None]] = {}
        self._root, self._build = root, self._builder(root, 0)

    def rebuilt(self, arrays: list[Array]) -> Any:
        """`root` with these arrays for those that were found. Only what leads to one is copied; nothing is changed."""
        return self._root if self._build is None else self._build(arrays)

    def _builder(self, node: Any, depth: int) -> Builder | None:
        if depth > _DEEPEST or isinstance(node, int | float | str | type | types.ModuleType | None):
            return None
        if id(node) not in self._seen:
            self._seen[id(node)] = node, None  # a cycle leads back to the original
            self._seen[id(node)] = node, self._new_builder(node, depth)
        return self._seen[id(node)][1]

    def _new_builder(self, node: Any, depth: int) -> Builder | None:
        if isinstance(node, Array):
            if not extra.is_differentiated(node):
                return None
            self.arrays.append(node)
            return operator.itemgetter(len(self.arrays) - 1)
        parts, build = _parts(node)
        builders = [self._builder(part, depth + 1) for part in parts]
        if not any(builders):
            return None
        return lambda arrays: build([part if each is None else each(arrays) for part, each in zip(parts, builders)])
