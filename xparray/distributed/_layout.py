"""Which rank owns which entries of each array, and how arrays are packed into vectors. The same on every rank.

Sharded checkpoints depend on what `divide` gives.
"""

import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

import xparray as xp
from xparray import Array

# An array of this many entries is worth a message of its own, if it also gives each rank a few blocks.
_LARGE, _BLOCKS_PER_RANK = 2**16, 16


class Span(NamedTuple):
    """A run of the entries of a flattened array."""

    name: str
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start


# The spans that each rank owns of some arrays that travel together.
Bucket = list[list[Span]]


def flat(x: Array) -> Array:
    return xp.reshape(x, (x.size,))


def even_bounds(size: int, ranks: int, unit: int = 1) -> list[int]:
    """Cuts of ``range(size)`` at multiples of `unit`, as even as can be. The first ranks get what is left over."""
    each, extra = divmod(-(-size // unit), ranks)
    return [min(size, unit * (rank * each + min(rank, extra))) for rank in range(ranks + 1)]


def divide(vectors: Mapping[str, Array], ranks: int, unit: int) -> list[Bucket]:
    """Join the small vectors of each dtype and device, and share out the results and the large vectors in units."""
    groups: dict[object, list[str]] = {}
    for name in sorted(vectors):
        vector = vectors[name]
        is_large = vector.size >= max(_LARGE, _BLOCKS_PER_RANK * ranks * unit)
        groups.setdefault(name if is_large else (vector.dtype, vector.device), []).append(name)
    buckets = []
    for names in groups.values():
        edges = [0, *itertools.accumulate(vectors[name].size for name in names)]
        bucket = []
        for low, high in itertools.pairwise(even_bounds(edges[-1], ranks, unit)):
            spans = [
                Span(name, max(low, start) - start, min(high, stop) - start)
                for name, start, stop in zip(names, edges, edges[1:])
            ]
            bucket.append([span for span in spans if span.size > 0])
        buckets.append(bucket)
    return buckets


def owned_by(buckets: list[Bucket], rank: int) -> dict[str, Span]:
    return {span.name: span for bucket in buckets for span in bucket[rank]}


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else xp.concat(parts)


class Stream:
    """A vector made of spans, of which each rank owns one stretch."""

    def __init__(self, parts: Bucket) -> None:
        self.parts = parts
        self.bounds = [0, *itertools.accumulate(sum(span.size for span in part) for part in parts)]
        self.spans: list[Span] = []
        for name, group in itertools.groupby(itertools.chain(*parts), lambda span: span.name):
            run = list(group)
            self.spans.append(Span(name, run[0].start, run[-1].stop))

    def pack(self, vectors: Mapping[str, Array]) -> Array:
        return _joined([vectors[name][start:stop] for name, start, stop in self.spans])

    def stretch(self, rank: int) -> slice:
        return slice(self.bounds[rank], self.bounds[rank + 1])


def streams_of(buckets: list[Bucket], names: Collection[str], unit: int) -> list[Stream]:
    """The vectors that carry these arrays, and nothing of the others. Each stretch starts at a multiple of `unit`."""
    found = []
    for bucket in buckets:
        parts: Bucket = [[] for _ in bucket]
        for rank, spans in enumerate(bucket):
            parts[rank] = [span for span in spans if span.name in names]
            # Only a vector's last block can be short, so a stretch that ends within a block ends the vector.
            if sum(span.size for span in parts[rank]) % unit or rank == len(bucket) - 1:
                found.append(Stream(parts))
                parts = [[] for _ in bucket]
    return [stream for stream in found if stream.spans]


def unpack(layouts: list[list[Span]], vectors: list[Array]) -> dict[str, Array]:
    """Cut each vector into its spans, and join those of each array."""
    found: dict[str, list[Array]] = {}
    for spans, vector in zip(layouts, vectors):
        for span, stop in zip(spans, itertools.accumulate(span.size for span in spans)):
            found.setdefault(span.name, []).append(vector[stop - span.size : stop])
    return {name: _joined(parts) for name, parts in found.items()}
