"""`in_axes` and `out_axes`: trees of axes, each of whose leaves stands for a whole part of another tree."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core import tree

Path = tuple[Any, ...]


def checked_axes(name: str, axes: Any) -> Any:
    for leaf in tree.leaves(axes):
        if leaf is not None and (isinstance(leaf, bool) or not hasattr(leaf, "__index__")):
            raise TypeError(f"vmap: {name} must be an int, None or a tree of them, got {leaf!r}.")
    return tree.map(lambda leaf: None if leaf is None else leaf.__index__(), axes)


def along_axes(name: str, visit: Callable[[int | None, Any, Path], Any], axes: Any, node: Any, path: Path = ()) -> Any:
    """`node`, with ``visit(axis, part, path)`` for each part of it that a leaf of `axes` stands for."""
    rule = tree.rule_for(type(axes))
    if rule is None:
        return visit(axes, node, path)
    where = "".join(f"[{key!r}]" for key in path)
    if type(node) is not type(axes):
        raise ValueError(f"vmap: {name}{where} is a {type(axes).__name__}, but stands for a {type(node).__name__}.")
    given, (children, static) = rule.split(axes)[0], rule.split(node)
    if isinstance(children, dict) and children.keys() != given.keys():
        raise ValueError(f"vmap: {name}{where} has the keys {list(given)}, but stands for {list(children)}.")
    if len(children) != len(given):
        raise ValueError(f"vmap: {name}{where} has {len(given)} entries, but stands for {len(children)} values.")
    keys = children if isinstance(children, dict) else range(len(children))
    parts = {key: along_axes(name, visit, given[key], children[key], (*path, key)) for key in keys}
    return rule.join(static, parts if isinstance(children, dict) else list(parts.values()))
