"""Adds up the many cotangents that reach one value."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from ..._api.creation import zeros
from ..._api.manipulation import concat
from ..._array.array import Array
from ..._array.dispatch import apply_many, cast
from ..._array.transfer import copy_of, to_device
from ..._array.views import Selection, broadcasted, reshaped, sliced, with_slice
from ..._core import primitives
from ..._core.shapes import Shape, broadcast, with_size
from .cotangents import Cotangent, Masked, Owned, PartlyUsed, Placed, Product, Scattered
from .operations import scatter_into, write_slice
from .rules import Step

_SMALL_PART = 8  # slices of up to this fraction update a sum, rather than being padded to its size


class Total:
    """The sum of the cotangents of one step.

    Eagerly they are added in place to one buffer. Traced values never change, so there parts wait to be joined.
    """

    __slots__ = (
        "step", "eager", "dense", "owns_dense", "pending", "masks", "uses", "flags", "unmasked", "slices", "scatters",
        "products",
    )  # fmt: skip

    def __init__(self, step: Step, eager: bool) -> None:
        self.step, self.eager = step, eager
        self.dense: Array | None = None
        self.owns_dense = False
        self.pending: Masked | None = None
        # Outside these masks the sum is zero. None once a cotangent without one has arrived.
        self.masks: list[Array] | None = []
        self.uses: Total | None = None  # one more mask, as the sum of every `PartlyUsed.used`
        # If none of these 0-d flags holds, nothing has arrived. None once a cotangent without one has.
        self.flags: list[Array] | None = []
        self.unmasked: list[Array] = []  # the flags of the parts without a mask, which stand in for one
        self.slices: dict[Selection, Array] = {}
        self.scatters: list[Scattered] = []
        self.products: list[Product] = []

    def add(self, part: Cotangent, flag: Array | None = None) -> None:
        """`part` and its mask must be zero where the 0-d `flag` is false."""
        if flag is None:
            self.flags = None
        elif self.flags is not None:
            self.flags.append(flag)
        if type(part) is Masked:
            self._add_masked(part)
            return
        if type(part) is PartlyUsed:
            self.uses = self.uses or Total(self.step, self.eager)
            self.uses.add(part.used)
            part = part.part
        elif flag is None:
            self.masks = None
        else:
            self.unmasked.append(flag)
        if type(part) is Array:
            self._add_dense(part)
        elif type(part) is Owned:
            earlier, self.dense, self.owns_dense = self.dense, part.g, self.eager
            if earlier is not None:
                self._add_dense(earlier)
        elif type(part) is Placed:
            self._add_placed(part)
        elif type(part) is Scattered:
            self._add_scattered(part)
        elif type(part) is Product:
            self.products.append(part)

    @property
    def is_masked(self) -> bool:
        return self.masks is not None and (bool(self.masks) or self.uses is not None)

    def _all_masks(self) -> list[Array]:
        assert self.masks is not None
        return [*self.masks, *[to_device(flag, self.step.device) for flag in self.unmasked]]

    def masked(self) -> Masked:
        """The sum, with the mask outside which it is zero, if it `is_masked`."""
        masks = self._all_masks()
        if self.uses is not None:
            masks.append(self.uses.formed() != 0.0)
        elif self.pending is not None and self.dense is None and not self.unmasked:
            return self.pending
        return Masked(self.formed(), union(masks))

    def counted(self) -> Array:
        """That mask as `PartlyUsed.used`."""
        uses = self.uses or Total(self.step, self.eager)
        if masks := self._all_masks():
            uses.add(broadcasted(cast(union(masks), self.step.dtype), self.step.shape))
        return uses.formed()

    def formed(self) -> Array:
        if self.pending is not None:
            self._add_dense(self.pending.formed())
        if self.products:
            lefts, rights = zip(*reversed(self.products))  # in the order of the forward pass
            self._add_dense(Product(_joined(lefts, 1), _joined(rights, 0)).formed())
        if self.slices:
            self._add_slices()
        for g, indices in _merged(self.scatters):
            self.dense = apply_many(primitives.SCATTER_ADD, (self._buffer(), g, *indices))
        return self._zeros(self.step.shape) if self.dense is None else self.dense

    def _zeros(self, shape: Shape) -> Array:
        return zeros(shape, dtype=self.step.dtype, device=self.step.device)

    def _add_dense(self, g: Array) -> None:
        if self.dense is None:
            self.dense = g
        elif self.owns_dense:
            self.dense += g
        else:
            self.dense, self.owns_dense = self.dense + g, self.eager

    def _add_masked(self, part: Masked) -> None:
        if self.pending is not None and self.pending.mask is part.mask:
            self.pending = Masked(self.pending.g + part.g, part.mask)
            return
        if self.pending is not None:
            self._add_dense(self.pending.formed())
        self.pending = part
        if self.masks is not None:
            self.masks.append(part.mask)

    def _buffer(self) -> Array:
        if self.dense is None:
            self.dense = self._zeros(self.step.shape)
        elif not self.owns_dense:
            self.dense = copy_of(self.dense)
        self.owns_dense = self.eager
        return self.dense

    def _add_placed(self, part: Placed) -> None:
        g, selected = part
        if self.eager:
            view = sliced(self._buffer(), selected)
            view += g
            if not view._device._backend.is_view(primitives.SLICE, (selected,)):
                write_slice(self._buffer(), view, selected)
        elif g.size:
            earlier = self.slices.get(selected)
            self.slices[selected] = g if earlier is None else earlier + g

    def _add_scattered(self, part: Scattered) -> None:
        if self.eager:
            scatter_into(primitives.SCATTER_ADD, self._buffer(), *part)
        else:
            self.scatters.append(part)

    def _add_slices(self) -> None:
        pieces = [Placed(g, selected) for selected, g in self.slices.items()]
        if self.dense is None or _SMALL_PART * sum(g.size for g, _ in pieces) > self.dense.size:
            total = self._tiled(pieces, self.step.shape, 0)
            if total is None:
                total = _updated(with_slice(self._zeros(self.step.shape), *pieces[0]), pieces[1:])
            self._add_dense(total)
        else:
            self.dense = _updated(self.dense, pieces)

    def _tiled(self, pieces: list[Placed], shape: Shape, axis: int) -> Array | None:
        """The pieces joined with zeros between them, if they do not overlap or interleave. They agree before `axis`."""
        if axis == len(shape):
            return pieces[0].g
        rows: dict[range, list[Placed]] = {}
        for piece in pieces:
            rows.setdefault(piece.selected[axis], []).append(piece)
        lines = sorted(rows, key=lambda line: line[0])
        if any(len(line) > 1 and line.step != 1 for line in lines) or any(
            before[-1] >= after[0] for before, after in itertools.pairwise(lines)
        ):
            return None
        parts, reached = [], 0
        for line in lines:
            row = self._tiled(rows[line], with_size(shape, axis, len(line)), axis + 1)
            if row is None:
                return None
            if line[0] > reached:
                parts.append(self._zeros(with_size(shape, axis, line[0] - reached)))
            parts.append(row)
            reached = line[-1] + 1
        if reached < shape[axis]:
            parts.append(self._zeros(with_size(shape, axis, shape[axis] - reached)))
        return _joined(parts, axis)


def union(masks: Sequence[Array]) -> Array:
    first, *others = {id(mask): mask for mask in masks}.values()
    return functools.reduce(operator.or_, [to_device(mask, first._device) for mask in others], first)


def _updated(total: Array, pieces: Sequence[Placed]) -> Array:
    for g, selected in pieces:
        total = with_slice(total, sliced(total, selected) + g, selected)
    return total


def _joined(parts: Sequence[Array], axis: int) -> Array:
    return parts[0] if len(parts) == 1 else concat(list(parts), axis=axis)


def _merged(parts: list[Scattered]) -> list[Scattered]:
    """The same sum, as one scatter for each number of indexed axes."""
    if len(parts) == 1:
        return parts
    groups: dict[int, list[list[Array]]] = {}
    for g, indices in parts:
        common = broadcast(*[index.shape for index in indices])
        count = math.prod(common)
        flat = [reshaped(broadcasted(index, common), (count,)) for index in indices]
        groups.setdefault(len(indices), []).append([reshaped(g, (count, *g.shape[len(common) :])), *flat])
    columns = [[_joined(column, 0) for column in zip(*group)] for group in groups.values()]
    return [Scattered(g, indices) for g, *indices in columns]
