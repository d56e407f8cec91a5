"""Native sorting and set functions, in the spelling that NumPy and CuPy share."""

from typing import Any

import numpy as np

from .._core.backend import Native


class OrderingNatives:
    lib: Any

    def sort(self, x: Native, axis: int, descending: bool, stable: bool) -> Native:
        # Only floating-point values can be equal and yet be told apart.
        kind = "stable" if stable and x.dtype.kind in "fc" else None
        if not descending:
            return self.lib.sort(x, axis, kind=kind)
        # Reversing twice keeps equal values in their order.
        return self.lib.flip(self.lib.sort(self.lib.flip(x, axis), axis, kind=kind), axis).copy()

    def argsort(self, x: Native, axis: int, descending: bool, stable: bool) -> Native:
        kind = "stable" if stable else None
        if not descending:
            return self.lib.argsort(x, axis, kind=kind)
        return x.shape[axis] - 1 - self.lib.flip(self.lib.argsort(self.lib.flip(x, axis), axis, kind=kind), axis)

    def arg_top(self, x: Native, axis: int, count: int, descending: bool) -> Native:
        return self.argsort(x, axis, descending, True)[(slice(None),) * axis + (slice(count),)].copy()

    def at_ranks(self, x: Native, axis: int, ranks: tuple[int, ...]) -> Native:
        return self.sort(x, axis, False, False).take(self.lib.asarray(np.array(ranks, np.int64)), axis)

    def _run_starts(self, ordered: Native) -> Native:
        """Whether each element of a sorted 1-D array differs from the one before, as every NaN does."""
        starts = self.lib.empty(ordered.shape, np.bool_)
        starts[:1] = True
        starts[1:] = ordered[1:] != ordered[:-1]
        return starts

    def _run_lengths(self, starts: Native) -> Native:
        ends = self.lib.concatenate([starts, self.lib.ones(1, np.bool_)]).nonzero()[0]
        return ends[1:] - ends[:-1]

    def unique(self, x: Native) -> tuple[Native, Native, Native]:
        flat = x.ravel()
        order = self.argsort(flat, 0, False, True)
        starts = self._run_starts(flat[order])
        inverse = self.lib.empty(flat.shape, np.int64)
        inverse[order] = starts.cumsum(dtype=np.int64) - 1
        return order[starts], inverse.reshape(x.shape), self._run_lengths(starts)

    def unique_counts(self, x: Native) -> tuple[Native, Native]:
        ordered = self.sort(x.ravel(), 0, False, True)
        starts = self._run_starts(ordered)
        return ordered[starts], self._run_lengths(starts)

    def unique_values(self, x: Native) -> Native:
        ordered = self.sort(x.ravel(), 0, False, True)
        return ordered[self._run_starts(ordered)]
