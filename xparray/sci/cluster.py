"""Clustering by density."""

from typing import Literal, overload

import xparray as xp
from xparray import Array, extra

from . import _checks as checks
from ._checks import Parameter, Progress
from ._kernels import BLOCK_ELEMENTS, Kernel, fuses_reductions
from ._tiles import Tiling, tile

__all__ = ["dbscan"]

_TILE_SLOTS = 64
# The most pairs of points compared at once, and so the most new edges that one block can give.
_BLOCK_PAIRS = 1 << 21
# Smaller problems take less time than compiling their kernel would.
_COMPILE_FROM_WORK = 1 << 25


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


class _Graph:
    """The neighbour graph, taken in as a stream of edges and never held whole.

    An edge between two core points is merged into `roots` and forgotten. Any other edge waits; it touches a point
    with fewer than `min_samples` neighbours so far, which bounds the number waiting.
    """

    def __init__(self, size: int, min_samples: int, like: Array) -> None:
        self.min_samples = min_samples
        self.roots = xp.arange(size, device=like.device)
        self.counts = xp.ones_like(self.roots)
        self.waiting = self.roots[:0], self.roots[:0]

    def core(self) -> Array:
        return self.counts >= self.min_samples

    def add(self, edges: list[tuple[Array, Array]]) -> None:
        a, b = (xp.concat([old, *new]) for old, new in zip(self.waiting, zip(*edges)))
        seen = self.waiting[0].shape[0]
        for ends in (a, b):
            self.counts += extra.bincount(ends[seen:], length=self.counts.shape[0])
        core = self.core()
        linked = xp.take(core, a) & xp.take(core, b)
        self.roots = _united(self.roots, a[linked], b[linked])
        self.waiting = a[~linked], b[~linked]

    def labels(self, rows: Array, count: int) -> tuple[Array, Array]:
        """By slot, the labels and the core mask. Like scikit-learn, number clusters by their first core point."""
        core = self.core() & (rows < count)
        noise = xp.full_like(self.roots, count)
        first = xp.take(_lowered(noise, self.roots[core], rows[core]), self.roots)
        # A border point joins the first cluster that reaches it.
        inner, outer = xp.concat(self.waiting), xp.concat(self.waiting[::-1])
        reaches = xp.take(core, inner)
        first = _lowered(first, outer[reaches], xp.take(first, inner[reaches]))
        labels = xp.searchsorted(xp.sort(rows[first == rows]), first)
        return xp.where(first == count, -1, labels), core


@Kernel
def _new_neighbours(coordinates: Array, roots: Array, left: Array, right: Array, squared_radius: Array) -> Array:
    """For pairs of tiles, which pairs of their points are neighbours that are not yet known to be connected."""
    offsets = xp.take(coordinates, left, axis=0)[:, :, :, None] - xp.take(coordinates, right, axis=0)[:, :, None, :]
    near = xp.sum(offsets * offsets, axis=1) <= squared_radius
    return near & (xp.take(roots, left, axis=0)[:, :, None] != xp.take(roots, right, axis=0)[:, None, :])


def _edges(near: Array, left: Array, right: Array) -> tuple[Array, Array]:
    slots = near.shape[1]
    (found,) = xp.nonzero(xp.reshape(near, (-1,)))
    line = found // slots
    pair = line // slots
    a = line + (xp.take(left, pair) - pair) * slots
    b = found + (xp.take(right, pair) - line) * slots
    # A tile paired with itself gives each edge twice.
    once = a < b
    return a[once], b[once]


def _unsettled(roots: Array, real: Array, left: Array, right: Array) -> Array:
    """Which pairs of tiles are not yet wholly inside one cluster."""
    low, high = xp.min(xp.where(real, roots, roots.size), axis=1), xp.max(xp.where(real, roots, -1), axis=1)
    return (xp.take(low, left) != xp.take(high, right)) | (xp.take(high, left) != xp.take(low, right))


def _explore(tiling: Tiling, count: int, squared_radius: Array, min_samples: int, report: Progress) -> _Graph:
    tiles, dimensions, slots = tiling.coordinates.shape
    graph = _Graph(tiles * slots, min_samples, tiling.rows)
    real = xp.reshape(tiling.rows < count, (tiles, slots))
    # Tiles that are close in the tree come first, so that clusters form early and later pairs can be skipped.
    order = xp.argsort(tiling.left ^ tiling.right)
    left, right = xp.take(tiling.left, order), xp.take(tiling.right, order)
    total = left.shape[0]
    compiles = total * slots * slots * dimensions >= _COMPILE_FROM_WORK
    compare = _new_neighbours.compiled if compiles else _new_neighbours.eager
    fused = compiles and fuses_reductions(left.device)
    height = max(1, min(_BLOCK_PAIRS, _BLOCK_PAIRS if fused else BLOCK_ELEMENTS // (4 * dimensions)) // slots**2)

    edges: list[tuple[Array, Array]] = []
    while left.size:
        taken = min(height, left.shape[0])
        # A short block is filled up with its last pair: one shape is traced once.
        a, b = (extra.pad(x[:taken], (0, height - taken if compiles else 0), "edge") for x in (left, right))
        near = compare(tiling.coordinates, xp.reshape(graph.roots, (tiles, slots)), a, b, squared_radius)
        edges.append(_edges(near[:taken, ...], a, b))
        left, right = left[taken:], right[taken:]
        # Merging costs time in proportion to the points and pairs, so wait for as many edges.
        if not left.size or sum(ends.size for ends, _ in edges) >= max(count, left.size, graph.waiting[0].size // 2):
            graph.add(edges)
            edges = []
            keep = _unsettled(xp.reshape(graph.roots, (tiles, slots)), real, left, right)
            left, right = left[keep], right[keep]
        report(total - left.shape[0], total)
    return graph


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
    are never stored, so memory does not grow with `eps` as it does in scikit-learn. This loops on values, so it is
    refused under `jit` and on lazy devices.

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
        Called as ``progress(done, total)``, in pairs of blocks.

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
    by_slot = _explore(tiling, count, eps * eps, min_samples, report).labels(tiling.rows, count)
    labels, core = (extra.index_set(each, tiling.rows, each)[:count] for each in by_slot)
    return (labels, core) if return_core else labels
