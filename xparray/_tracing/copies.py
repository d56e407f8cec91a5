"""The copies of its arguments that a traced function is given."""

import types
from collections.abc import Callable, Iterable
from typing import Any

from .._array.array import Array
from .._core.tree import Watched, rule_for
from .references import attributes, cell_contents, held_by
from .wrappers import Wrapper

_INERT = frozenset({type(None), bool, int, float, str, Array})


class Copies:
    """Copies trees, with ``replace(leaf)`` for each leaf. A container that is reached twice is copied once."""

    def __init__(self, replace: Callable[[Any], Any]) -> None:
        self.replace = replace
        self.made: dict[int, Any] = {}  # by the `id` of the original
        self._originals: list[Any] = []  # held, so that no `id` is used again

    def split(self, rule: Any, node: Any) -> Any:
        return rule.split(node)

    def of(self, node: Any, stops_at_watched: bool = False) -> Any:
        rule = rule_for(type(node))
        if rule is None or (stops_at_watched and isinstance(node, Watched)):
            return self.replace(node)
        if id(node) not in self.made:
            children, static = self.split(rule, node)
            if isinstance(children, dict):
                children = {key: self.of(child, stops_at_watched) for key, child in children.items()}
            else:
                children = [self.of(child, stops_at_watched) for child in children]
            self.made[id(node)] = rule.join(static, children)
            self._originals.append(node)
        return self.made[id(node)]

    def relink(self, arrays: dict[int, Array]) -> None:
        """Point what the copies hold besides their children, such as a bound method, at the copies and at `arrays`."""
        new = self.made | arrays
        known = {id(each) for each in new.values()}
        places = [
            (table, key, value)
            for table in map(_table, self.made.values())
            for key, value in (table.items() if isinstance(table, dict) else enumerate(table))
            if type(value) not in _INERT
            and (not _INERT.issuperset(map(type, value)) if type(value) is tuple else id(value) not in known)
        ]
        stale, others = _reaching([value for _, _, value in places], new, known)
        if not stale:
            return
        rebuilt = _Rebuilder(stale, others | new)
        for table, key, value in places:
            if id(value) in stale:
                table[key] = rebuilt(value)


class _Rebuilder:
    """Copies the `stale` objects, around what is `settled`. `deepcopy` would leave functions as they are."""

    def __init__(self, stale: dict[int, Any], settled: dict[int, Any]) -> None:
        self.stale, self.settled = stale, settled

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self.settled:
            return self.settled[id(value)]
        if kind is tuple:
            return tuple(map(self, value))
        if id(value) not in self.stale and kind not in (list, dict):  # These two may be made by `__reduce_ex__`.
            return value
        if kind is types.MethodType:
            return kind(self(value.__func__), self(value.__self__))
        self.stale[id(value)] = value  # held, so that its `id` is not used again
        return self._function(value) if kind is types.FunctionType else self._object(value)

    def _function(self, old: types.FunctionType) -> types.FunctionType:
        cells = tuple(types.CellType() for _ in old.__closure__ or ())
        new = self.settled[id(old)] = types.FunctionType(old.__code__, old.__globals__, old.__name__, None, cells)
        for source, cell in zip(old.__closure__ or (), cells):
            for value in cell_contents(source):
                cell.cell_contents = self(value)
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            setattr(new, name, self(getattr(old, name)))
        return new

    def _object(self, old: Any) -> Any:
        recipe: Any = old._recipe() if isinstance(old, Wrapper) else old.__reduce_ex__(4)
        state, items, pairs = (*recipe[2:], None, None, None)[:3]
        new = self.settled[id(old)] = recipe[0](*self(recipe[1]))
        if state is not None and hasattr(new, "__setstate__"):
            new.__setstate__(self(state))
        elif state is not None:
            for table in state if type(state) is tuple else (state,):
                for name, value in (table or {}).items():
                    object.__setattr__(new, name, self(value))
        for item in items or ():
            new.append(self(item))
        for key, value in pairs or ():
            new[self(key)] = self(value)
        return new


def _table(container: Any) -> Any:
    """The list or dict through which a container's entries can be replaced."""
    return container if isinstance(container, list | dict) else getattr(container, "__dict__", [])


def _reaching(roots: Iterable[Any], goals: dict[int, Any], known: set[int]) -> tuple[dict[int, Any], dict[int, Any]]:
    """By `id`, the objects under `roots` that lead to one of `goals`, and those that do not."""
    found: dict[int, Any] = {}
    holders: dict[int, list[int]] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if id(value) not in found:
            found[id(value)] = value
            if id(value) not in goals and (id(value) not in known or type(value) is tuple):
                for part in attributes(value) if isinstance(value, Watched) else held_by(value):
                    holders.setdefault(id(part), []).append(id(value))
                    pending.append(part)
    stale = {}
    reached = [key for key in found if key in goals]
    while reached:
        for holder in holders.pop(reached.pop(), ()):
            if holder in found:
                stale[holder] = found.pop(holder)
                reached.append(holder)
    return stale, found
