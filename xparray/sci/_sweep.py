"""Walks over the close pairs of tiles, in blocks, and hands the neighbours in them to a visitor."""

from abc import ABC, abstractmethod

import xparray as xp
from xparray import Array
from xparray._portable.checks import Progress
from xparray._portable.compiling import compiled_from, lengthened

from ._kernels import BLOCK_ELEMENTS, fuses_reductions
from ._tiles import Pair, Tiling

# The most pairs of points compared at once, and so the most new edges that one block can give.
_BLOCK_PAIRS = 1 << 21


class Visitor(ABC):
    """Has a key for each slot. Two points with the same key have nothing to tell it, and need not be compared."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys

    def digest(self, near: Array, left: Array, right: Array) -> Pair:
        """What to keep of a block until the next `merge`. By default its edges, as the slots at their two ends."""
        slots = near.shape[1]
        (found,) = xp.nonzero(xp.reshape(near, (-1,)))
        line = found // slots
        pair = line // slots
        a = line + (xp.take(left, pair) - pair) * slots
        b = found + (xp.take(right, pair) - line) * slots
        # A tile paired with itself gives each edge twice.
        once = a < b
        return a[once], b[once]

    def merge_cost(self) -> int:
        """Roughly how many elements `merge` goes through, however little is new."""
        return self.keys.size

    @abstractmethod
    def merge(self, new: Pair) -> bool:
        """Take in the digests since the last call, update the keys, and say whether to go on."""


@compiled_from(1 << 26)  # of rows x rows x columns
def _new_neighbours(coordinates: Array, keys: Array, left: Array, right: Array, squared_radius: Array) -> Array:
    """For pairs of tiles, which pairs of their points are neighbours with different keys."""
    offsets = xp.take(coordinates, left, axis=0)[:, :, :, None] - xp.take(coordinates, right, axis=0)[:, :, None, :]
    near = xp.sum(offsets * offsets, axis=1) <= squared_radius
    return near & (xp.take(keys, left, axis=0)[:, :, None] != xp.take(keys, right, axis=0)[:, None, :])


def _unsettled(keys: Array, present: Array, left: Array, right: Array) -> Pair:
    """The pairs of boxes, which are rows of `present`, in which points of the one and the other differ in key."""
    keys = xp.reshape(keys, present.shape)
    low, high = xp.min(xp.where(present, keys, keys.size), axis=1), xp.max(xp.where(present, keys, -1), axis=1)
    keep = (xp.take(low, left) < xp.take(high, right)) | (xp.take(low, right) < xp.take(high, left))
    return left[keep], right[keep]


class Sweep:
    def __init__(self, tiling: Tiling, count: int, squared_radius: Array, report: Progress) -> None:
        self.tiling, self.squared_radius, self.report = tiling, squared_radius, report
        _, dimensions, slots = tiling.coordinates.shape
        # Progress counts the pairs of tiles that a pair of boxes may hold.
        self.weight = 1 << 2 * len(tiling.finer)
        self.work = self.weight * tiling.left.size
        self.done, self.total = 0, self.work
        # Decided by the shape alone, so that a new radius never brings a compile.
        self.compiles = _new_neighbours.compiles(count * count * dimensions)
        fused = self.compiles and fuses_reductions(squared_radius.device)
        pairs = _BLOCK_PAIRS if fused else min(_BLOCK_PAIRS, BLOCK_ELEMENTS // (4 * dimensions))
        self.height = max(1, pairs // slots**2)

    def expect(self, runs: int) -> None:
        self.total = self.done + runs * self.work

    def _compare(self, coordinates: Array, keys: Array, left: Array, right: Array) -> Array:
        if not self.compiles:
            return _new_neighbours.eager(coordinates, keys, left, right, self.squared_radius)
        # A short block is filled up with its last pair: one shape is traced once.
        a, b = lengthened(left, self.height), lengthened(right, self.height)
        return _new_neighbours.compiled(coordinates, keys, a, b, self.squared_radius)[: left.size, ...]

    def run(self, visitor: Visitor, present: Array) -> bool:
        """Show `visitor` the neighbours among the slots that are `present`. False if it stopped before the end."""
        tiling, end = self.tiling, self.done + self.work
        present = xp.reshape(present, tiling.coordinates.shape[::2])
        by_box = xp.reshape(present, (present.shape[0] >> len(tiling.finer), -1))
        coordinates = xp.where(present[:, None, :], tiling.coordinates, xp.nan)
        # Only a batch of boxes is split into tiles at a time: dense points have too many pairs of tiles to list.
        batch = max(1, tiling.most_pairs // self.weight) if tiling.finer else tiling.left.size
        left, right = _unsettled(visitor.keys, by_box, tiling.left, tiling.right)
        while left.size:
            taken = min(batch, left.size)
            tiles, left, right = tiling.tiles_of(left[:taken], right[:taken]), left[taken:], right[taken:]
            if not self._visit(visitor, coordinates, present, tiles, end, self.weight * left.size):
                return False
            if left.size:
                left, right = _unsettled(visitor.keys, by_box, left, right)
        self.done = end
        self.report(end, self.total)
        return True

    def _visit(self, visitor: Visitor, coordinates: Array, present: Array, tiles: Pair, end: int, later: int) -> bool:
        """Go through some pairs of tiles, after which `later` more are left before progress reaches `end`."""
        left, right = _unsettled(visitor.keys, present, *tiles) if self.tiling.finer else tiles
        digests: list[Pair] = []
        while left.size:
            taken = min(self.height, left.shape[0])
            a, b, left, right = left[:taken], right[:taken], left[taken:], right[taken:]
            near = self._compare(coordinates, xp.reshape(visitor.keys, present.shape), a, b)
            digests.append(visitor.digest(near, a, b))
            # Wait for enough news to be worth a merge and a pass over the remaining pairs.
            if not left.size or sum(news.size for news, _ in digests) >= max(visitor.merge_cost(), left.size):
                first, second = (xp.concat(list(column)) for column in zip(*digests))
                if not visitor.merge((first, second)) and (left.size or later):
                    return False
                digests = []
                left, right = _unsettled(visitor.keys, present, left, right)
            if left.size or later:
                self.done = end - later - left.size
                self.report(self.done, self.total)
        return True
