"""Points grouped into small boxes, and the pairs of boxes that are close enough to hold neighbours."""

from typing import NamedTuple

import xparray as xp
from xparray import Array, extra

from ._kernels import row_blocks

# The most box coordinates compared at once.
_GAP_BLOCK = 1 << 16
# Pairs of boxes are split no further once there are more than this, and than one for every two points.
_MOST_PAIRS = 1 << 17

Pair = tuple[Array, Array]


class Tiling(NamedTuple):
    """Tiles of equal size. Slots without a point hold NaN, which is near nothing.

    `coordinates` has shape (tiles, d, slots), and `rows`, of shape (tiles * slots,), gives each slot's row of the
    input, or the number of rows for an empty slot. `left` and `right` list the pairs of boxes within `reach`, with
    ``left <= right``. A box is a tile, unless that would make too many pairs: then it is a run of tiles, and `finer`
    has the bounds of its halves, its quarters and so on.
    """

    coordinates: Array
    rows: Array
    left: Array
    right: Array
    finer: list[Pair]
    reach: Array
    most_pairs: int

    def tiles_of(self, left: Array, right: Array) -> Pair:
        """The close pairs of tiles in some pairs of boxes."""
        for low, high in self.finer:
            left, right = _close_children(left, right, low, high, self.reach)
        return _nearest_first(left, right) if self.finer else (left, right)


def _nearest_first(left: Array, right: Array) -> Pair:
    """Boxes that are close in the tree come first, so that clusters form early and later pairs can be skipped."""
    order = xp.argsort(left ^ right)
    return xp.take(left, order), xp.take(right, order)


def _bounds(coordinates: Array) -> Pair:
    empty = xp.isnan(coordinates)
    return xp.min(xp.where(empty, xp.inf, coordinates), axis=2), xp.max(xp.where(empty, -xp.inf, coordinates), axis=2)


def _within_reach(low: Array, high: Array, left: Array, right: Array, reach: Array) -> Array:
    def gap(a: Array, b: Array) -> Array:
        return xp.take(low, a, axis=0) - xp.take(high, b, axis=0)

    gaps = xp.maximum(xp.maximum(gap(left, right), gap(right, left)), 0.0)
    return xp.sum(gaps * gaps, axis=1) <= reach


def _close_children(left: Array, right: Array, low: Array, high: Array, reach: Array) -> Pair:
    """After every box was split in two, the pairs of halves that are still close."""
    sides = xp.asarray([[0, 0, 1, 1], [0, 1, 0, 1]], device=left.device)
    lefts, rights = [], []
    for block in row_blocks(left.shape[0], _GAP_BLOCK // (4 * low.shape[1])):
        a, b = (xp.reshape(2 * x[block, None] + sides[side, :], (-1,)) for side, x in enumerate((left, right)))
        keep = (a <= b) & _within_reach(low, high, a, b, reach)
        lefts.append(a[keep])
        rights.append(b[keep])
    return xp.concat(lefts), xp.concat(rights)


def tile(x: Array, squared_radius: Array, most_slots: int) -> Tiling:
    """Halve the points again and again along each box's longest side, as a k-d tree does, all boxes at once."""
    count, dimensions = x.shape
    levels = (count // most_slots).bit_length()
    # At least one slot stays empty, so that `count` itself is a valid index of a slot.
    slots = -(-(count + 1) // (8 << levels)) * 8
    padding = (slots << levels) - count
    columns = extra.pad(x.mT, ((0, 0), (0, padding)), constant_values=xp.nan)
    rows = xp.clip(xp.arange(count + padding, device=x.device), max=count)
    # A box's gap and its points' distances are summed in different orders, so leave room for rounding.
    reach = squared_radius * (1 + 4 * dimensions * xp.finfo(x.dtype).eps)
    left = right = xp.zeros(1, dtype=xp.int64, device=x.device)

    def boxes(level: int) -> Array:
        return xp.permute_dims(xp.reshape(columns, (dimensions, 1 << level, -1)), (1, 0, 2))

    low, high = _bounds(boxes(0))
    finer: list[Pair] = []
    most_pairs = max(_MOST_PAIRS, count // 2)
    for level in range(levels):
        each = xp.arange(1 << level, device=x.device)
        sides = xp.argmax(high - low, axis=1) * (1 << level) + each
        keys = xp.take(xp.reshape(columns, (dimensions << level, -1)), sides, axis=0)
        order = xp.argsort(xp.where(xp.isnan(keys), xp.inf, keys), axis=1, stable=False)
        order = xp.reshape(order + each[:, None] * keys.shape[1], (-1,))
        columns, rows = xp.take(columns, order, axis=1), xp.take(rows, order)
        low, high = _bounds(boxes(level + 1))
        if left.size > most_pairs:
            finer.append((low, high))
        else:
            left, right = _close_children(left, right, low, high, reach)
    coordinates = xp.reshape(xp.reshape(boxes(levels), (-1,)), (1 << levels, dimensions, slots))
    return Tiling(coordinates, rows, *_nearest_first(left, right), finer, reach, most_pairs)
