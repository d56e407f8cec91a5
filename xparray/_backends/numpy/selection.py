"""Order statistics on the CPU, by partitioning where that is quicker than a sort."""

import numpy as np

from ..._core.backend import Native
from ..ordering import OrderingNatives

_SHORT_LINE = 256
_FEW_RANKS = 32


def _place(lines: Native, ranks: list[int]) -> None:
    """Put in its place the element of each of the ascending ranks. NumPy has vector code for one rank at a time."""
    if ranks:
        half = len(ranks) // 2
        rank = ranks[half]
        lines.partition(rank)
        _place(lines[..., :rank], ranks[:half])
        _place(lines[..., rank + 1 :], [each - rank - 1 for each in ranks[half + 1 :]])


def _top_of_rows(rows: Native, count: int, descending: bool) -> Native:
    """The flat positions of the `count` elements of each row that a stable sort puts first, in rising order."""
    length = rows.shape[1]
    rank = length - count if descending else count - 1
    limit = np.partition(rows, rank)[:, rank, None]
    has_number = limit == limit
    if has_number.all():
        found = np.flatnonzero(~(rows < limit) if descending else rows <= limit)
    else:
        found = np.flatnonzero(
            np.where(has_number, ~(rows < limit), rows != rows) if descending else (rows <= limit) | ~has_number
        )
    if found.size == len(rows) * count:
        return found
    # Too many equal the limit, so the last of them in each row go.
    ends = found.searchsorted(np.arange(1, len(rows) + 1) * length)
    sizes = np.diff(ends, prepend=0)
    values, limits = rows.take(found), limit.repeat(sizes)
    ties = (values == limits) | ((values != values) & (limits != limits))
    seen = ties.cumsum()
    return found[~ties | (seen <= (seen[ends - 1] - (sizes - count)).repeat(sizes))]


class SelectionNatives(OrderingNatives):
    def arg_top(self, x: Native, axis: int, count: int, descending: bool) -> Native:
        length = x.shape[axis]
        if x.size <= _SHORT_LINE or 2 * count > length:
            return super().arg_top(x, axis, count, descending)
        lines = np.ascontiguousarray(x.swapaxes(axis, -1))
        found = _top_of_rows(lines.reshape(-1, length), count, descending).reshape(*lines.shape[:-1], count)
        order = self.argsort(lines.take(found), x.ndim - 1, descending, True)
        return (np.take_along_axis(found, order, -1) % length).swapaxes(axis, -1)

    def at_ranks(self, x: Native, axis: int, ranks: tuple[int, ...]) -> Native:
        lines, wanted = x.swapaxes(axis, -1).copy(), sorted(set(ranks))
        if x.shape[axis] > _SHORT_LINE and len(wanted) <= _FEW_RANKS and x.itemsize > 2:
            _place(lines, wanted)
        else:
            # The stable sort of small integers goes by radix, in linear time.
            lines.sort(kind="stable" if x.itemsize <= 2 else None)
        return lines.take(ranks, -1).swapaxes(axis, -1)
