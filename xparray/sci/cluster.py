"""Clustering by density."""

from typing import Literal, overload

import xparray as xp
from xparray import Array, extra
from xparray._portable import checks
from xparray._portable.checks import Parameter, Progress

from ._sweep import Sweep, Visitor
from ._tiles import Pair, tile

__all__ = ["dbscan"]

_TILE_SLOTS = 64
# One sweep is enough while no more edges wait than this, or than 8 for each point.
_MOST_WAITING = 1 << 21


def _lowered(target: Array, indices: Array, values: Array) -> Array:
    """`target` with the least of the `values` for each of `indices`. All of these are below its length."""
    if not indices.size:
        return target
    bits = target.shape[0].bit_length()
    keys = xp.sort((indices << bits) | values, stable=False)
    indices = keys >> bits
    keys = xp.concat([keys[:1], keys[1:][indices[1:] != indices[:-1]]])
    return extra.index_set(target, keys >> bits, keys & ((1 << bits) - 1))


def _united(roots: Array, a: Array, b: Array) -> Array:
    """Each point's root, the lowest point of its component, once the edges from `a` to `b` are added."""
    while True:
        a, b = xp.take(roots, a), xp.take(roots, b)
        apart = a != b
        a, b = a[apart], b[apart]
        if not a.size:
            return roots
        roots = _lowered(roots, xp.maximum(a, b), xp.minimum(a, b))
        while not xp.all((above := xp.take(roots, roots)) == roots):
            roots = above


class _Graph(Visitor):
    """The neighbour graph, never held whole. A point's key is its root, the lowest point of its component.

    An edge between two core points is merged into the roots and forgotten. Any other edge waits; it touches a point
    with fewer than `min_samples` neighbours so far. The sweep is given up if too many wait.
    """

    def __init__(self, slots: Array, min_samples: int) -> None:
        super().__init__(slots)
        self.min_samples = min_samples
        self.counts = xp.ones_like(slots)
        self.waiting = slots[:0], slots[:0]

    def core(self) -> Array:
        return self.counts >= self.min_samples

    def merge_cost(self) -> int:
        return max(self.keys.size, self.waiting[0].size // 2)

    def merge(self, new: Pair) -> bool:
        for ends in new:
            self.counts += extra.bincount(ends, length=self.counts.shape[0])
        a, b = map(xp.concat, zip(self.waiting, new))
        core = self.core()
        linked = xp.take(core, a) & xp.take(core, b)
        self.keys = _united(self.keys, a[linked], b[linked])
        self.waiting = a[~linked], b[~linked]
        return self.waiting[0].size <= max(_MOST_WAITING, 8 * self.keys.size)


class _Census(Visitor):
    """Counts each point's neighbours until it is a core point. Those share the key -1, and so are compared no more."""

    def __init__(self, slots: Array, min_samples: int) -> None:
        super().__init__(slots)
        self.min_samples = min_samples
        self.counts = xp.ones_like(slots)

    def digest(self, near: Array, left: Array, right: Array) -> Pair:
        ones, width = xp.astype(near, xp.uint8), near.shape[1]
        # A tile paired with itself has its counts from the first sum alone.
        sums = xp.sum(ones, axis=2, dtype=xp.uint8), xp.sum(ones, axis=1, dtype=xp.uint8)
        found = xp.concat([sums[0], xp.where((left == right)[:, None], 0, sums[1])])
        places = xp.concat([left, right])[:, None] * width + xp.arange(width, device=near.device)
        return xp.reshape(places, (-1,)), xp.reshape(found, (-1,))

    def merge(self, new: Pair) -> bool:
        places, found = new
        self.counts = extra.index_add(self.counts, places, xp.astype(found, self.counts.dtype))
        self.keys = xp.where(self.counts >= self.min_samples, -1, self.keys)
        return True


class _Borders(Visitor):
    """Gives each point that is not `core` the lowest key among its core neighbours."""

    def __init__(self, keys: Array, core: Array) -> None:
        super().__init__(keys)
        self.core = core

    def merge(self, new: Pair) -> bool:
        self.keys = _with_borders(self.keys, self.core, new)
        return True


def _with_borders(first: Array, core: Array, edges: Pair) -> Array:
    """A border point joins the first cluster that reaches it."""
    inner, outer = xp.concat(edges), xp.concat(edges[::-1])
    reaches = xp.take(core, inner) & (xp.take(first, inner) < xp.take(first, outer))
    return _lowered(first, outer[reaches], xp.take(first, inner[reaches]))


def _clusters(sweep: Sweep, rows: Array, count: int, min_samples: int) -> Pair:
    """By slot, the core mask and the row of the first core point of the cluster, which is `count` for noise."""
    slots, real = xp.arange(rows.size, device=rows.device), rows < count

    def first_rows(roots: Array, core: Array) -> Array:
        return xp.take(_lowered(xp.full_like(roots, count), roots[core], rows[core]), roots)

    graph = _Graph(slots, min_samples)
    if sweep.run(graph, real):
        core = graph.core() & real
        return core, _with_borders(first_rows(graph.keys, core), core, graph.waiting)

    # A large `min_samples` leaves many edges undecided. Three more sweeps keep none: count, link, attach.
    sweep.expect(3)
    census, graph = _Census(slots, min_samples), _Graph(slots, 1)
    sweep.run(census, real)
    core = census.keys < 0
    sweep.run(graph, core)
    borders = _Borders(first_rows(graph.keys, core), core)
    sweep.run(borders, real)
    return core, borders.keys


@overload
def dbscan(
    x: Array,
    eps: Parameter = ...,
    min_samples: int = ...,
    *,
    return_core: Literal[False] = ...,
    progress: Progress | None = ...,
) -> Array: ...
@overload
def dbscan(
    x: Array,
    eps: Parameter = ...,
    min_samples: int = ...,
    *,
    return_core: Literal[True],
    progress: Progress | None = ...,
) -> tuple[Array, Array]: ...
def dbscan(
    x: Array, eps: Parameter = 0.5, min_samples: int = 5, *, return_core: bool = False, progress: Progress | None = None
) -> Array | tuple[Array, Array]:
    """Label each row of `x` with its cluster, or with -1 for noise, as scikit-learn's `DBSCAN` does.

    Points are compared in small blocks, and blocks that cannot hold new neighbours are skipped. The neighbour lists
    are never stored, so memory grows only with the points, whatever `eps` and `min_samples` are. This loops on values,
    so it is refused under `jit` and on lazy devices.

    Parameters
    ----------
    x
        Shape ``(N, d)``, and finite.
    eps
        Points at a Euclidean distance of at most this are neighbours.
    min_samples
        A core point has at least this many neighbours, itself included.
    return_core
        Also return the boolean mask of the core points.
    progress
        Called as ``progress(done, total)``, in pairs of blocks. A large `min_samples` can make `total` grow once.

    Examples
    --------
    >>> from xparray.sci import cluster
    >>> cluster.dbscan(xp.asarray([[0.0], [0.3], [9.0], [5.0], [5.2]]), eps=0.5, min_samples=2)
    Array([ 0,  0, -1,  1,  1], dtype=int64)
    """
    (x,) = checks.floats("dbscan", x=checks.array("dbscan", "x", x, ndim=2))
    eps = checks.parameter("dbscan", "eps", eps, x, "finite and positive")
    min_samples = checks.integer("dbscan", "min_samples", min_samples, 1)
    report = checks.progress("dbscan", progress)
    count = x.shape[0]
    if not count:
        labels = xp.zeros(0, dtype=xp.int64, device=x.device)
        return (labels, labels > 0) if return_core else labels
    if not x.shape[1]:
        raise ValueError(f"dbscan: x must have at least one column, got shape {x.shape}.")
    checks.require_values("dbscan", x, "Call it outside, on an ordinary device.")
    extra.check(xp.isfinite(x), "dbscan: x must be finite.\nDrop the rows that hold NaN or infinity, or fill them in.")
    x, eps = xp.stop_gradient((x, eps)) if extra.is_tracing() else (x, eps)

    tiling = tile(x, eps * eps, _TILE_SLOTS)
    by_slot = _clusters(Sweep(tiling, count, eps * eps, report), tiling.rows, count, min_samples)
    core, first = (extra.index_set(each, tiling.rows, each)[:count] for each in by_slot)
    # Like scikit-learn, number the clusters by their first core points.
    (founders,) = xp.nonzero(first == xp.arange(count, device=x.device))
    labels = xp.where(first == count, -1, xp.searchsorted(founders, first))
    return (labels, core) if return_core else labels
