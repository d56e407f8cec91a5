"""Makes the modules and optimizers that a jitted function reaches, by any way, into further arguments.

While `jit` traces, attribute access on `Watched` objects goes to a copy of their attributes, which is this thread's
own. What is read becomes part of the cache key, and what is changed is changed again after each call.
"""

from __future__ import annotations

import gc
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from .._core import tree
from .._core.tree import Watched
from .._core.values import this_thread
from .._tracing.boundary import is_same
from .._tracing.copies import Copies
from .._tracing.references import is_library
from .signature import Signature, is_code, is_static

R = TypeVar("R")

ABSENT = ...  # stands for the value of an attribute that an object lacks
# In place of an attribute's name: the names of them all, and the object's class and place among the arguments.
_ALL, _PLACE = "__dict__", ""


class Read(NamedTuple):
    owner: Callable[[], Watched | type | None]
    name: str

    def add_to(self, signature: Signature, owner: Watched | type) -> None:
        if not isinstance(owner, Watched):
            signature.add(getattr(owner, self.name, ABSENT), is_argument=False)
        elif self.name == _PLACE:
            signature.key.append((type(owner), signature.containers.get(id(owner), (None,))[0]))
        elif self.name == _ALL:
            signature.key.append(tuple(_state_of(owner)))
        else:
            signature.add(_state_of(owner).get(self.name, ABSENT), is_argument=False)


class Change(NamedTuple):
    """An attribute's new value. If `in_place`, the list or dict that it held was changed, not replaced."""

    owner: Callable[[], Watched | None]
    name: str
    in_place: bool

    def make(self, value: Any) -> None:
        owner = self.owner()
        state = {} if owner is None else _state_of(owner)
        if value is ABSENT:
            state.pop(self.name, None)
        elif self.in_place and self.name in state:
            state[self.name].clear()
            (state[self.name].extend if type(value) is list else state[self.name].update)(value)
        else:
            state[self.name] = value


def _state_of(owner: Watched) -> dict[str, Any]:
    return object.__getattribute__(owner, "__dict__")  # type: ignore[no-any-return]


class _Overlay:
    """The attributes of one object, as the traced function sees them."""

    def __init__(self, owner: Callable[[], Watched | None], state: dict[str, Any], is_own: bool = False) -> None:
        self.owner, self.state, self.is_own = owner, state, is_own
        self.given: dict[str, tuple[Any, Any]] = {}  # what each attribute was when first touched, whole and flattened
        self.held: Watched | None = None
        self.reads_all = False


class Watch:
    """The watched objects of one trace. `copies` has already made the function's arguments."""

    def __init__(self, signature: Signature, copies: Copies) -> None:
        self.signature, self.reads = signature, list[Read]()
        self._copies = copies
        self._ends: list[int] = []  # where each read's part of the key ends
        self._defaults: set[tuple[type, str]] = set()
        own = [each for each in copies.made.values() if isinstance(each, Watched)]
        self._overlays = {id(each): _Overlay(weakref.ref(each), _state_of(each), is_own=True) for each in own}

    def during(self, body: Callable[[], R]) -> R:
        try:
            _set_hooks(self, True)
            this_thread.trace.watch = self
            return body()
        finally:
            this_thread.trace.watch = None
            _set_hooks(self, False)
            self._overlays.clear()

    def state(self, owner: Watched, name: str) -> dict[str, Any]:
        """The attributes of `owner`, of which the one called `name` is about to be used."""
        overlay = self._overlays.get(id(owner)) or self._first_touch(owner, name)
        if not overlay.is_own and name not in overlay.given and not overlay.reads_all:
            this_thread.trace.watch = None  # A container's own code may read other objects.
            try:
                for each in _state_of(owner) if name == _ALL else (name,):
                    self._open(overlay, owner, each)
                if name == _ALL:
                    overlay.reads_all = True
                    self._note(overlay.owner, owner, _ALL)
            finally:
                this_thread.trace.watch = self
        return overlay.state

    def note_default(self, kind: type, name: str) -> None:
        """An instance falls back on its class for `name`. If that holds a setting of the user's, it counts as read."""
        if (kind, name) in self._defaults:
            return
        self._defaults.add((kind, name))
        holder = next((each for each in kind.__mro__ if name in vars(each)), object)
        if not is_library(holder.__module__) and is_static(value := vars(holder)[name]) and not is_code(value):
            self._note(weakref.ref(kind), kind, name)

    def peek(self, owner: Watched) -> dict[str, Any]:
        """The attributes of `owner` as the function has left them, without counting that as a use."""
        overlay, state = self._overlays.get(id(owner)), _state_of(owner)
        if overlay is None:
            return state
        untouched = [name for name in overlay.given if name in state and self._changed(overlay, name) is None]
        return overlay.state | {name: state[name] for name in untouched}

    def _first_touch(self, owner: Watched, name: str) -> _Overlay:
        state, key, overlays = _state_of(owner), id(owner), self._overlays
        reference = weakref.ref(owner, lambda _: overlays.pop(key, None))
        copy = self._copies.made.get(key)
        if copy is not None:  # It is an argument too.
            overlay = _Overlay(reference, _state_of(copy), is_own=True)
        elif not state and name in (_ALL, "__setstate__"):  # It is being rebuilt from its parts.
            overlay = overlays[key] = _Overlay(reference, state, is_own=True)
            return overlay
        else:
            overlay = _Overlay(reference, dict(state))
        # One with no attributes may be under construction, which shows in that it dies with the call.
        overlay.held = owner if state else None
        overlays[key] = overlay
        self._note(overlay.owner, owner, _PLACE)
        return overlay

    def _note(self, reference: Callable[[], Any], owner: Watched | type, name: str) -> None:
        self.reads.append(Read(reference, name))
        self.reads[-1].add_to(self.signature, owner)
        self._ends.append(len(self.signature.key))

    def _open(self, overlay: _Overlay, owner: Watched, name: str) -> None:
        if name not in overlay.given:
            self._note(overlay.owner, owner, name)
            if name in overlay.state:
                overlay.state[name] = self._copies.of(overlay.state[name], stops_at_watched=True)
            value = overlay.state.get(name, ABSENT)
            overlay.given[name] = value, self.flattened(value)

    def flattened(self, value: Any) -> tuple[list[Any], tree.Structure]:
        """`value` in parts. An object from outside stays whole, and one that the function made does not."""
        return tree.flatten(value, is_leaf=self._is_from_outside)

    def _is_from_outside(self, value: Any) -> bool:
        if not isinstance(value, Watched):
            return False
        overlay = self._overlays.get(id(value))
        return overlay is None or overlay.held is not None or not overlay.state

    def changes(self) -> dict[Change, tuple[list[Any], tree.Structure]]:
        """What the function did to objects that outlive it. Its result must have been let go."""
        found = self._changes([overlay for overlay in self._overlays.values() if overlay.held is not None])
        if any(overlay.state for overlay in self._overlays.values() if not overlay.is_own):
            self._collect_cycles()
        return found | self._changes(list(self._overlays.values()))

    def _collect_cycles(self) -> None:
        """Let objects die that only their own attributes lead to. For that span, each holds its overlay itself."""
        owners = {key: overlay.owner for key, overlay in self._overlays.items() if not overlay.is_own}
        for key, owner in owners.items():
            _state_of(owner())[_PLACE] = self._overlays.pop(key)  # type: ignore[arg-type]
        try:
            gc.collect()
        finally:
            for key, owner in owners.items():
                if (survivor := owner()) is not None:
                    self._overlays[key] = _state_of(survivor).pop(_PLACE)

    def still_needed(self) -> tuple[list[Read], list[Any]]:
        """The reads from objects that outlive the call, and their key. The others had nothing to read."""
        spans = zip(self.reads, [0, *self._ends], self._ends)
        kept = [span for span in spans if span[0].owner() is not None]
        return [read for read, _, _ in kept], [each for _, start, end in kept for each in self.signature.key[start:end]]

    def _changed(self, overlay: _Overlay, name: str) -> tuple[list[Any], tree.Structure] | None:
        """An attribute in parts, unless it is as it was when first touched."""
        leaves, structure = overlay.given.get(name, (ABSENT, self.flattened(ABSENT)))[1]
        now = self.flattened(overlay.state.get(name, ABSENT))
        return None if is_same((structure.nodes, *leaves), (now[1].nodes, *now[0])) else now

    def _changes(self, overlays: list[_Overlay]) -> dict[Change, tuple[list[Any], tree.Structure]]:
        found = {}
        overlays = [overlay for overlay in overlays if not overlay.is_own]
        for overlay in overlays:
            for name in dict.fromkeys([*overlay.given, *(overlay.state if overlay.reads_all else ())]):
                if (now := self._changed(overlay, name)) is not None:
                    value, before = overlay.state.get(name, ABSENT), overlay.given.get(name, (ABSENT,))[0]
                    found[Change(overlay.owner, name, value is before and type(value) in (list, dict))] = now
        for overlay in overlays:
            overlay.is_own, overlay.given, overlay.state = True, {}, {}
        return found


def _overlaid(owner: Watched, name: str) -> dict[str, Any] | None:
    """Where this thread keeps the attribute, unless that is in the object as usual, or is up to a property."""
    watch = this_thread.trace and this_thread.trace.watch
    if watch is None or (name != _ALL and hasattr(getattr(type(owner), name, None), "__set__")):
        return None
    return watch.state(owner, name)  # type: ignore[no-any-return]


def _get(self: Watched, name: str) -> Any:
    # Copying and pickling would read the object's own attributes from C.
    wants_all = name == "__getstate__" and type(self).__getstate__ is object.__getstate__
    state = _overlaid(self, _ALL if wants_all else name)
    if state is not None:
        if wants_all:
            return state.copy
        if name == _ALL:
            return state
        if name in state:
            return state[name]
        this_thread.trace.watch.note_default(type(self), name)
        if name in _state_of(self):
            return getattr(type(self), name)  # The function has deleted it.
    return object.__getattribute__(self, name)


def _set(self: Watched, name: str, value: Any) -> None:
    state = _overlaid(self, name)
    if state is None:
        object.__setattr__(self, name, value)
    else:
        state[name] = value


def _delete(self: Watched, name: str) -> None:
    state = _overlaid(self, name)
    if state is None:
        object.__delattr__(self, name)
    elif name in state:
        del state[name]
    else:
        raise AttributeError(name)


_HOOKS = {"__getattribute__": _get, "__setattr__": _set, "__delattr__": _delete}
_watches: set[Watch] = set()
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _set_hooks(watch: Watch, is_wanted: bool) -> None:
    """The hooks are in place only while some thread traces, so that eager code keeps plain attribute access."""
    with _lock:
        (_watches.add if is_wanted else _watches.discard)(watch)
        for name, hook in _HOOKS.items():
            if _watches:
                setattr(Watched, name, hook)
            elif name in vars(Watched):
                delattr(Watched, name)
