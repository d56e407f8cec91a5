"""Sums of `RowGrad` over the ranks. How many rows there are depends on values, so this works on the host."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

import xparray as xp
from xparray import Array, Device

from .._core.backend import HostArray
from ..nn import RowGrad
from ._layout import Span, even_bounds
from ._link import Link


class Rows(NamedTuple):
    """Distinct indices in rising order, and a row of values for each."""

    indices: HostArray
    values: HostArray

    def between(self, start: int, stop: int) -> "Rows":
        first, last = np.searchsorted(self.indices, (start, stop))
        return Rows(self.indices[first:last], self.values[first:last])

    def to_device(self, device: Device) -> RowGrad:
        return RowGrad(xp.asarray(self.indices, device=device), xp.asarray(self.values, device=device))

    def padded(self) -> "Rows":
        """With zeros added to the last row up to a power of two, so that all counts share a few compiled updates."""
        count = self.indices.size
        missing = max(64, 1 << (count - 1).bit_length()) - count if count else 0
        zeros = np.zeros((missing, *self.values.shape[1:]), self.values.dtype)
        indices = np.concat([self.indices, np.repeat(self.indices[-1:], missing)])
        return Rows(indices, np.concat([self.values, zeros]))


def _joined(parts: Iterable[Sequence[HostArray]]) -> Rows:
    return Rows(*map(np.concat, zip(*parts)))


def _added_up(indices: HostArray, values: HostArray) -> Rows:
    order = np.argsort(indices, stable=True)
    distinct, starts = np.unique(indices[order], return_index=True)
    with np.errstate(all="ignore"):
        return Rows(distinct, np.add.reduceat(values[order], starts) if starts.size < order.size else values[order])


def weighted(grad: RowGrad | None, like: Array, weight: float) -> Rows:
    """This rank's term of the mean, with rows of the shape and dtype that `like` has."""
    if grad is None or not weight:
        return Rows(np.zeros(0, np.int64), xp.to_numpy(like[:0, ...]))
    with np.errstate(all="ignore"):
        return _added_up(xp.to_numpy(grad.indices).astype(np.int64), xp.to_numpy(grad.values) * weight)


def push(link: Link, tables: Mapping[str, Rows], ranges: Mapping[str, Sequence[tuple[int, int]]]) -> dict[str, Rows]:
    """For each table, the sum over all ranks of the rows in this rank's range."""
    if not tables:
        return {}
    outgoing = []
    for rank in range(link.size):
        parts = {name: rows.between(*ranges[name][rank]) for name, rows in tables.items()}
        outgoing.append({name: tuple(part) for name, part in parts.items() if part.indices.size or rank == link.rank})
    incoming = link.scatter(outgoing)
    return {name: _added_up(*_joined(each[name] for each in incoming if name in each)) for name in tables}


def pull(link: Link, tables: Mapping[str, tuple[HostArray, HostArray]]) -> dict[str, Rows]:
    """For each table, the indices and the values of all ranks, in the order of the ranks."""
    if not tables:
        return {}
    incoming = link.gather({name: tuple(pair) for name, pair in tables.items() if pair[1].size or pair[0].size})
    return {
        name: _joined([(indices[:0], values[:0]), *[each[name] for each in incoming if name in each]])
        for name, (indices, values) in tables.items()
    }


def summed(link: Link, tables: Mapping[str, Rows], heights: Mapping[str, int]) -> dict[str, Rows]:
    """For each table, the sum over all ranks. Every rank gets the same bits."""
    ranges = {name: list(itertools.pairwise(even_bounds(heights[name], link.size))) for name in tables}
    return pull(link, push(link, tables, ranges))


class SlicedTable:
    """A table whose real entries are shared out in spans, which may begin or end within a row."""

    def __init__(self, table: Array, spans: list[Span], rank: int) -> None:
        self._row_shape, self._dtype = table.shape[1:], xp.to_numpy(table[:0, ...]).dtype
        self._width = max(1, math.prod(self._row_shape) * (2 if self._dtype.kind == "c" else 1))
        self._own = spans[rank]
        self.ranges = [(span.start // self._width, -(-span.stop // self._width)) for span in spans]

    def entries(self, rows: Rows) -> Rows:
        """The entries of `rows` that this rank owns, indexed within its span."""
        places = (rows.indices[:, None] * self._width + np.arange(self._width) - self._own.start).reshape(-1)
        return Rows(places, rows.values.reshape(-1).view(rows.values.real.dtype)).between(0, self._own.size)

    def beginning_here(self, rows: Rows) -> HostArray:
        """The indices of those rows whose first entry this rank owns."""
        return rows.between(-(-self._own.start // self._width), -(-self._own.stop // self._width)).indices

    def whole_rows(self, indices: HostArray, entries: HostArray) -> Rows:
        return Rows(indices, entries.view(self._dtype).reshape(indices.size, *self._row_shape))
