"""Takes guarded cotangents across the edge of a region, which has room only for a fixed list of values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..._api.creation import zeros
from ..._array.dispatch import cast, scalar_array
from ..._array.tracing import unwrap, wrap
from ..._array.transfer import to_device
from ..._array.views import broadcasted
from ..._core.dtypes import bool_
from ..._core.values import Like, Value
from ..autodiff.cotangents import Guarded

Cotangents = dict[int, Guarded]  # by position; what is missing has no cotangent


def zeros_like(like: Value) -> Value:
    return unwrap(zeros(like.shape, dtype=like.dtype, device=like.device))


class _Room(NamedTuple):
    like: Value
    has_uses: bool = False
    has_flag: bool = False

    def widened(self, g: Guarded | None) -> _Room:
        has_uses, has_flag = (False, True) if g is None else (g.uses is not None, g.is_used is not None)
        return _Room(self.like, self.has_uses or has_uses, self.has_flag or has_flag)

    def flat(self, g: Guarded | None) -> list[Value]:
        like = self.like
        values = [zeros_like(like) if g is None else g.g]
        if not (self.has_uses or self.has_flag):
            return values
        flag = scalar_array(g is not None, bool_, like.device) if g is None or g.is_used is None else wrap(g.is_used)
        flag = to_device(flag, like.device)
        if self.has_uses:
            uses = None if g is None else g.uses
            values.append(unwrap(broadcasted(cast(flag, like.dtype), like.shape)) if uses is None else uses)
        return values + [unwrap(flag)] * self.has_flag


class Layout(NamedTuple):
    """Which positions have a cotangent, and which of its guards each has room for."""

    rooms: dict[int, _Room]

    @staticmethod
    def of(likes: Mapping[int, Value], *cotangents: Cotangents) -> Layout:
        """With room for any of `cotangents` at the positions of `likes`."""
        layout = Layout({at: _Room(Like(like.shape, like.dtype, like.device)) for at, like in likes.items()})
        for each in cotangents:
            layout = layout.widened(each)
        return layout

    @staticmethod
    def fitting(cotangents: Cotangents) -> Layout:
        return Layout.of({at: each.g for at, each in cotangents.items()}, cotangents)

    def widened(self, cotangents: Cotangents) -> Layout:
        return Layout({at: room.widened(cotangents.get(at)) for at, room in self.rooms.items()})

    def flat(self, cotangents: Cotangents) -> list[Value]:
        return [value for at, room in self.rooms.items() for value in room.flat(cotangents.get(at))]

    def rebuilt(self, values: Iterable[Value]) -> Cotangents:
        """Undo `flat`. Of an iterator, it takes no more than its own values."""
        rest = iter(values)
        return {
            at: Guarded(next(rest), next(rest) if room.has_uses else None, next(rest) if room.has_flag else None)
            for at, room in self.rooms.items()
        }
