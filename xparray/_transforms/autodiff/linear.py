"""Derivatives as linear maps between lists of values, in which None stands for zeros.

Reverse mode transposes a linear function. So a pullback gives forward mode, and a tangent rule gives reverse mode.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..._api.creation import full
from ..._array.tracing import unwrap, wrap
from ..._core.values import Value
from .backward import Backward
from .tape import Tape

Vector = Sequence[Value | None]

# Where a linear function is differentiated. A rule may take a zero for an unused result, and may clip a large number.
_PROBE = 2.0**-20


def is_floating(leaf: object) -> bool:
    return isinstance(leaf, Value) and leaf.dtype._kind in "fc"


def filled(like: Value, number: float = 0.0) -> Value:
    return unwrap(full(like.shape, number, dtype=like.dtype, device=like.device))


def probes(likes: Vector) -> list[Value | None]:
    """A point at which to transpose a linear function of the floating-point values among `likes`."""
    return [filled(like, _PROBE) if like is not None and is_floating(like) else None for like in likes]


class Pullback:
    """Calls ``function(point)`` under an open trace, and then takes cotangents of its `results` to those of `point`."""

    def __init__(self, function: Callable[[Vector], Vector], point: Vector) -> None:
        tape = Tape()
        try:
            tracked = [None if value is None else tape.track(value) for value in point]
            pairs = [(None, None) if value is None else tape.split(value) for value in function(tracked)]
        finally:
            self._steps = tape.close()
        self._inputs = [None if each is None else each.place for each in tracked]
        self.results, self.places = [value for value, _ in pairs], [place for _, place in pairs]

    def __call__(self, cotangents: Vector) -> list[Value | None]:
        seeds = [(place, wrap(g)) for place, g in zip(self.places, cotangents) if place is not None and g is not None]
        found = Backward(self._steps, consume=False).run(seeds, len(self._inputs) - self._inputs.count(None))
        return [None if place is None or (g := found[place]) is None else unwrap(g) for place in self._inputs]
