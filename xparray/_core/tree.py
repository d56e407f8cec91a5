"""Nested containers of arrays, taken apart and rebuilt. Published as `xparray.tree`."""

import builtins
import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from types import MemberDescriptorType
from typing import Any, NamedTuple

Keys = tuple[Any, ...] | None  # the names of a node's children, or None where they go by position
# The type, its children's keys, its static data and its number of children; None stands for a leaf.
Node = tuple[type, Keys, Any, int] | None


class _Rule(NamedTuple):
    split: Callable[[Any], tuple[Any, Any]]
    join: Callable[[Any, Any], Any]


class Watched:
    """A base class for objects with state, such as modules, that `jit` must see however a function reaches them.

    Each attribute that the function reads is treated as an argument, and each that it sets is set after every call.

    Examples
    --------
    >>> class Settings(xp.tree.Watched):
    ...     scale = 2.0
    >>> settings = Settings()
    >>> scaled = xp.jit(lambda x: settings.scale * x)
    >>> before, settings.scale = scaled(xp.ones(1)), 3.0
    >>> before, scaled(xp.ones(1))
    (Array([2.], dtype=float64), Array([3.], dtype=float64))
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A slot would keep its value out of the instance's dict, which is what is watched.
        for name in [name for name, each in vars(cls).items() if type(each) is MemberDescriptorType]:
            delattr(cls, name)


class Structure(NamedTuple):
    """The shape of a tree without its leaves. Structures compare equal and hash."""

    nodes: tuple[Node, ...]

    @property
    def num_leaves(self) -> int:
        return self.nodes.count(None)

    def __repr__(self) -> str:
        return f"Structure({_describe(iter(self.nodes))})"


_rules: dict[type, _Rule] = {
    tuple: _Rule(lambda node: (node, None), lambda _, children: tuple(children)),
    list: _Rule(lambda node: (node, None), lambda _, children: children),
    dict: _Rule(lambda node: (node, None), lambda _, children: children),
    OrderedDict: _Rule(lambda node: (node, None), lambda _, children: OrderedDict(children)),
    defaultdict: _Rule(lambda node: (node, node.default_factory), defaultdict),
}
# Remembers, for the types met lately, the rule or that they are leaves.
_known: dict[type, _Rule | None] = {}


def _dataclass_rule(cls: type) -> _Rule:
    names = [field.name for field in dataclasses.fields(cls)]

    def split(node: Any) -> tuple[dict[str, Any], None]:
        return {name: getattr(node, name) for name in names if hasattr(node, name)} | getattr(
            node, "__dict__", {}
        ), None

    def join(_: None, children: dict[str, Any]) -> Any:
        # `__init__` is skipped: it may validate or convert, and a gradient's leaves can be None.
        node: Any = object.__new__(cls)
        for name, child in children.items():
            object.__setattr__(node, name, child)
        return node

    return _Rule(split, join)


def rule_for(cls: Any) -> _Rule | None:
    try:
        return _known[cls]
    except KeyError:
        pass
    rule = _rules.get(cls)
    if rule is None and issubclass(cls, tuple) and hasattr(cls, "_fields"):
        rule = _Rule(lambda node: (node._asdict(), None), lambda _, children: cls._make(children.values()))
    elif rule is None and hasattr(cls, "__dataclass_fields__"):
        rule = _dataclass_rule(cls)
    if len(_known) > 1024:
        _known.clear()
    _known[cls] = rule
    return rule


def register(
    cls: type,
    flatten: Callable[[Any], tuple[Iterable[Any] | Mapping[Any, Any], Hashable]],
    unflatten: Callable[[Any, Any], Any],
) -> None:
    """Make instances of `cls` (not of its subclasses) containers, so `jit`, `grad` and `map` look inside them.

    Parameters
    ----------
    flatten
        Takes an instance to ``(children, static)``. The children are a sequence, or a dict if they have names.
        ``static`` is immutable data that is not a child.
    unflatten
        Takes ``(static, children)`` back to an instance.

    Examples
    --------
    >>> class Pair:
    ...     def __init__(self, a, b):
    ...         self.a, self.b = a, b
    >>> xp.tree.register(Pair, lambda p: ((p.a, p.b), None), lambda _, children: Pair(*children))
    >>> xp.tree.leaves(Pair(1, [2, 3]))
    [1, 2, 3]
    """
    if not isinstance(cls, type) or not callable(flatten) or not callable(unflatten):
        raise TypeError("tree.register: expected a class, a flatten function and an unflatten function.")
    if cls in _rules:
        raise ValueError(f"tree.register: {cls.__name__} is already registered.")

    def split(node: Any) -> tuple[Any, Any]:
        children, static = flatten(node)
        if type(children) not in (dict, tuple, list):
            children = dict(children) if isinstance(children, Mapping) else tuple(children)
        return children, static

    _rules[cls] = _known[cls] = _Rule(split, unflatten)


def _walk(node: Any, found: list[Any], nodes: list[Node], is_leaf: Callable[[Any], bool] | None) -> None:
    rule = rule_for(type(node))
    if rule is None or (is_leaf is not None and is_leaf(node)):
        found.append(node)
        nodes.append(None)
        return
    children, static = rule.split(node)
    if isinstance(children, dict):
        nodes.append((type(node), tuple(children), static, len(children)))
        children = children.values()
    else:
        nodes.append((type(node), None, static, len(children)))
    for child in children:
        if _known.get(type(child), True) is None:
            found.append(child)
            nodes.append(None)
        else:
            _walk(child, found, nodes, is_leaf)


def flatten(tree: Any, *, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    """Take a tree apart into its leaves and its structure.

    Tuples, lists, dicts (in insertion order), named tuples, dataclasses and registered classes are containers.
    Anything else, None included, is a leaf, and so is a container for which `is_leaf` returns True.

    Examples
    --------
    >>> xp.tree.flatten({"w": 1, "b": (2, None)})
    ([1, 2, None], Structure(dict(w=*, b=tuple(*, *))))
    """
    found: list[Any] = []
    nodes: list[Node] = []
    try:
        _walk(tree, found, nodes, is_leaf)
    except RecursionError:
        raise ValueError("tree.flatten: the tree contains itself, or is nested too deeply.") from None
    return found, Structure(tuple(nodes))


def _build(nodes: Iterator[Node], supply: Iterator[Any]) -> Any:
    node = next(nodes)
    if node is None:
        return next(supply)
    cls, keys, static, count = node
    children = [_build(nodes, supply) for _ in range(count)]
    rule = rule_for(cls)
    assert rule is not None
    return rule.join(static, children if keys is None else dict(zip(keys, children)))


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Build a tree of `structure` from `leaves`: the inverse of `flatten`."""
    if not isinstance(structure, Structure):
        raise TypeError(
            f"tree.unflatten: expected a structure from tree.flatten first, got {type(structure).__name__}."
        )
    supplied = list(leaves)
    if len(supplied) != structure.num_leaves:
        raise ValueError(f"tree.unflatten: the structure has {structure.num_leaves} leaves, got {len(supplied)}.")
    return _build(iter(structure.nodes), iter(supplied))


def leaves(tree: Any, *, is_leaf: Callable[[Any], bool] | None = None) -> list[Any]:
    """The leaves of `tree`, in the order of `flatten`."""
    return flatten(tree, is_leaf=is_leaf)[0]


def leaf_paths(structure: Structure) -> list[tuple[Any, ...]]:
    found: list[tuple[Any, ...]] = []
    pending: list[tuple[Any, ...]] = [()]
    for node in structure.nodes:
        path = pending.pop()
        if node is None:
            found.append(path)
        else:
            pending.extend((*path, key) for key in reversed(node[1] or range(node[3])))
    return found


def paths(tree: Any, *, is_leaf: Callable[[Any], bool] | None = None) -> list[tuple[Any, ...]]:
    """For each leaf, the keys, attribute names and positions that lead to it.

    Examples
    --------
    >>> xp.tree.paths({"w": 1, "b": (2, 3)})
    [('w',), ('b', 0), ('b', 1)]
    """
    return leaf_paths(flatten(tree, is_leaf=is_leaf)[1])


def _align(nodes: Iterator[Node], other: Any, path: tuple[Any, ...], found: list[Any]) -> None:
    """Collect what `other` holds where a structure has its leaves. Named children are matched by name."""
    node = next(nodes)
    if node is None:
        found.append(other)
        return
    cls, keys, _, count = node
    where = ".".join(builtins.map(str, path)) or "the root"
    rule = rule_for(cls)
    if type(other) is not cls or rule is None:
        raise ValueError(f"tree.map: the trees differ at {where}: {cls.__name__} against {type(other).__name__}.")
    children = rule.split(other)[0]
    if keys is not None and set(keys) != set(children):
        raise ValueError(f"tree.map: the trees differ at {where}: keys {list(keys)} against {list(children)}.")
    if len(children) != count:
        raise ValueError(f"tree.map: the trees differ at {where}: {count} children against {len(children)}.")
    for key in keys or range(count):
        _align(nodes, children[key], (*path, key), found)


def map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: Callable[[Any], bool] | None = None) -> Any:
    """Apply `f` to each leaf of `tree`, and to what the other trees hold in the same place.

    Examples
    --------
    >>> xp.tree.map(lambda a, b: a + b, {"x": 1, "y": [2]}, {"y": [20], "x": 10})
    {'x': 11, 'y': [22]}
    """
    first, structure = flatten(tree, is_leaf=is_leaf)
    columns = [first]
    for other in rest:
        columns.append([])
        _align(iter(structure.nodes), other, (), columns[-1])
    return unflatten(structure, [f(*row) for row in zip(*columns)])


def _describe(nodes: Iterator[Node]) -> str:
    node = next(nodes)
    if node is None:
        return "*"
    cls, keys, _, count = node
    labels = [""] * count if keys is None else [f"{key}=" for key in keys]
    return f"{cls.__name__}({', '.join(label + _describe(nodes) for label in labels)})"
