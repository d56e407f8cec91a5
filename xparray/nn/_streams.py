"""Gives layers that are copies of one another their own random streams, when a module takes them in."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

import xparray as xp
from xparray import extra, tree
from xparray.random import Generator
from xparray.random._generator import COPIES


def _held(values: Iterable[Any], holder: type) -> list[Any]:
    """The generators and `holder`s among `values` and in their containers."""
    found: list[Any] = []
    for value in values:
        with contextlib.suppress(ValueError):  # a container that holds itself is no tree
            found += tree.leaves(value, is_leaf=lambda node: isinstance(node, (holder, Generator)))
    return [leaf for leaf in found if isinstance(leaf, (holder, Generator))]


def _generators(part: Any, holder: type, seen: set[int]) -> list[Generator]:
    if id(part) in seen:
        return []
    seen.add(id(part))
    if isinstance(part, Generator):
        return [part]
    return [each for inner in _held(vars(part).values(), holder) for each in _generators(inner, holder, seen)]


def _key(rng: Generator) -> bytes:
    return xp.to_numpy(rng.key).tobytes()


def separate(module: Any, holder: type, new: Iterable[Any]) -> None:
    """If the `new` values hold a generator, give a new key to each copy that shares one with another part of `module`.

    Nothing is compared within a part, so a copy of a whole model repeats its original.
    """
    if not COPIES or extra.is_tracing():
        return
    if not any(_generators(part, holder, {id(module)}) for part in _held(new, holder)):
        return
    seen = {id(module)}
    parts = [_generators(part, holder, seen) for part in _held(vars(module).values(), holder)]
    taken = {_key(rng) for part in parts for rng in part if rng not in COPIES}
    for part in parts:
        for at, rng in enumerate(part):
            # The far half of a stream is never drawn from, and the position differs for every layer.
            position = xp.asarray(2**63 + len(taken) + at, dtype=xp.uint64, device=rng.device)
            while rng in COPIES and _key(rng) in taken:
                rng.key = Generator(rng.key, position).spawn(1)[0].key
        taken.update(map(_key, part))


def separating(init: Callable[..., None], holder: type) -> Callable[..., None]:
    """`init`, followed by `separate`, which sees what was appended to a list after it became an attribute."""

    @functools.wraps(init)
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        separate(self, holder, vars(self).values())

    return wrapper
