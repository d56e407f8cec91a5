"""Cotangents that are cheaper left unformed, and how the many that reach one value are added up."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from ..._api.creation import ones, zeros
from ..._api.manipulation import concat
from ..._api.searching import where
from ..._array import tracing
from ..._array.array import Array
from ..._array.dispatch import apply, apply_many
from ..._array.transfer import copy_of
from ..._array.views import Selection, broadcasted, iota, reshaped, sliced, with_slice
from ..._core import primitives
from ..._core.shapes import Shape, broadcast, with_size
from ..._core.values import this_thread
from .rules import Step

# From this many elements, clearing bits beats `where`, whose branches NumPy mispredicts.
_MANY_ELEMENTS = 2048
# NumPy's sums pay a call for each row, so up to this length a product with ones is several times faster.
_SHORT_ROW = 16
# Up to this many overlapping slices, as in a stencil, are padded and added, which fuses into one loop.
_FEW_SLICES = 9


class Masked(NamedTuple):
    """`g` where `mask` holds and exactly zero elsewhere, whatever `g` has there.

    Elementwise rules work on `g` and pass the mask on, so a NaN from a branch that was not selected is dropped.
    """

    g: Array
    mask: Array

    def formed(self) -> Array:
        return only_where(self.mask, self.g)


class Placed(NamedTuple):
    """`g` in the selected part, and zero elsewhere."""

    g: Array
    selected: Selection


class Scattered(NamedTuple):
    """The sum of `g`'s entries at the positions `indices`."""

    g: Array
    indices: Sequence[Array]


class PartlyUsed(NamedTuple):
    """A masked cotangent of a slice or gather: `part` has its zeros, and `used` is 1 where the mask held, else 0."""

    part: Placed | Scattered
    used: Placed | Scattered


class Product(NamedTuple):
    """The product of two matrices."""

    left: Array
    right: Array

    def formed(self) -> Array:
        return self.left * self.right if self.left.shape[1] == 1 else self.left @ self.right


Cotangent = Array | Masked | Placed | Scattered | PartlyUsed | Product


def only_where(mask: Array, g: Array) -> Array:
    """``where(mask, g, 0)``."""
    if _is_large_on_host(g):
        if mask._data.all():  # as under a `clip` that is only a guard
            return g
        bits = g._data.view(f"i{g._dtype._numpy.itemsize}") * mask._data
        return tracing.from_native(bits.view(g._dtype._numpy), g._dtype, g._device)
    return where(mask, g, 0.0)


def summed(g: Array, axes: tuple[int, ...]) -> Array:
    """The sum over `axes`, which are kept."""
    if len(axes) == 1 and _is_large_on_host(g) and g.shape[-1] <= _SHORT_ROW and g._data.flags.c_contiguous:
        (axis,) = axes
        before, count, after = math.prod(g.shape[:axis]), g.shape[axis], math.prod(g.shape[axis + 1 :])
        unit = ones(count, dtype=g._dtype, device=g._device)
        if after > 1:
            return reshaped(unit @ reshaped(g, (before, count, after)), with_size(g.shape, axis, 1))
        if count <= _SHORT_ROW:  # a longer row needs NumPy's pairwise sum
            return reshaped(reshaped(g, (before, count)) @ unit, with_size(g.shape, axis, 1))
    return apply(primitives.SUM, g, axes, True)


def _is_large_on_host(g: Array) -> bool:
    return g._dtype._kind == "f" and g.size >= _MANY_ELEMENTS and is_eager_on_host(g)


def is_eager_on_host(x: Array) -> bool:
    """Whether a rule may look at values to choose a shorter way, without waiting for a device or leaving a trace."""
    backend = x._device._backend
    return backend.in_host_memory and not backend.lazy and tracing.active() is None


class Total:
    """The sum of the cotangents of one step.

    Eagerly they are added in place to one buffer. Under a trace nothing is in place, so parts wait to be joined.
    """

    __slots__ = ("step", "eager", "dense", "owns_dense", "pending", "masks", "uses", "slices", "scatters", "products")

    def __init__(self, step: Step, eager: bool) -> None:
        self.step, self.eager = step, eager
        self.dense: Array | None = None
        self.owns_dense = False
        self.pending: Masked | None = None
        # Outside these masks the sum is zero. None once a cotangent without one has arrived.
        self.masks: list[Array] | None = []
        self.uses: Total | None = None  # one more mask, as the sum of every `PartlyUsed.used`
        self.slices: dict[Selection, Array] = {}
        self.scatters: list[Scattered] = []
        self.products: list[Product] = []

    def add(self, part: Cotangent) -> None:
        if type(part) is Masked:
            self._add_masked(part)
            return
        if type(part) is PartlyUsed:
            self.uses = self.uses or Total(self.step, self.eager)
            self.uses.add(part.used)
            part = part.part
        else:
            self.masks = None
        if type(part) is Array:
            self._add_dense(part)
        elif type(part) is Placed:
            self._add_placed(part)
        elif type(part) is Scattered:
            self._add_scattered(part)
        elif type(part) is Product:
            self.products.append(part)

    def masked(self) -> Masked:
        """The sum, with the mask outside which it is zero. Every part must have had one."""
        assert self.masks is not None
        if self.uses is not None:
            self.masks.append(self.uses.formed() != 0.0)
        elif self.pending is not None and self.dense is None:
            return self.pending
        return Masked(self.formed(), functools.reduce(operator.or_, self.masks))

    def formed(self) -> Array:
        if self.pending is not None:
            self._add_dense(self.pending.formed())
        if self.products:
            # In forward order, the compiler can share this join with that of a sequence's slices.
            lefts, rights = zip(*reversed(self.products))
            self._add_dense(Product(_joined(lefts, 1), _joined(rights, 0)).formed())
        if self.slices:
            self._add_slices()
        if self.scatters:
            self._add_scatters()
        assert self.dense is not None
        return self.dense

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
        if self.eager:
            view = sliced(self._buffer(), part.selected)
            view += part.g
        else:
            earlier = self.slices.get(part.selected)
            self.slices[part.selected] = part.g if earlier is None else earlier + part.g

    def _add_scattered(self, part: Scattered) -> None:
        if self.eager:
            total = self._buffer()
            total._device._ops["scatter_add_into"](total._data, part.g._data, *[each._data for each in part.indices])
        else:
            self.scatters.append(part)

    def _add_scatters(self) -> None:
        total = self._buffer()
        for g, indices in self.scatters if _updates_in_place() else _merged(self.scatters):
            total = apply_many(primitives.SCATTER_ADD, (total, g, *indices))
        self.dense = total

    def _add_slices(self) -> None:
        shape = self.step.shape
        pieces = [Placed(g, selected) for selected, g in self.slices.items() if g.size]
        tiled = self._tiled(pieces, shape, 0)
        if tiled is not None:
            self._add_dense(tiled)
        elif len(pieces) <= _FEW_SLICES:
            for g, selected in pieces:
                self._add_dense(with_slice(self._zeros(shape), g, selected))
        elif _updates_in_place():
            total = self._buffer()
            for g, selected in pieces:
                total = with_slice(total, sliced(total, selected) + g, selected)
            self.dense = total
        else:
            self.scatters += map(_as_scattered, pieces)

    def _tiled(self, pieces: list[Placed], shape: Shape, axis: int) -> Array | None:
        """The pieces joined with zeros between them, if they do not overlap or interleave. They agree before `axis`."""
        if not pieces:
            return self._zeros(shape)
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


def _joined(parts: Sequence[Array], axis: int) -> Array:
    return parts[0] if len(parts) == 1 else concat(list(parts), axis=axis)


def _updates_in_place() -> bool:
    """Whether a traced chain of updates to one array is cheap. The compiler makes it so; an outer `grad` copies."""
    return this_thread.recorder is not None


def _as_scattered(piece: Placed) -> Scattered:
    g, selected = piece
    lines = [iota(len(line), g._device, axis, g.ndim) * line.step + line.start for axis, line in enumerate(selected)]
    return Scattered(g, lines)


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
