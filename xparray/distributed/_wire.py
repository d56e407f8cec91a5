"""`Wire`: streams as they travel, compressed or not."""

from typing import TypeAlias

import xparray as xp
from xparray import Array

from ..optim.compression import Compressed, EightBit, OneBit
from ._layout import Stream, flat
from ._link import Link, Parcel

Codec: TypeAlias = OneBit | EightBit
# The vectors that stand for one stream, or for a stretch of it: the entries themselves, or codes and scales.
Packet: TypeAlias = list[Array]


class Wire:
    """Blocks never straddle two ranks' stretches, so a packet can be cut and joined without being decoded."""

    def __init__(self, link: Link, codec: Codec | None) -> None:
        self.link, self.codec = link, codec
        self.unit = 1 if codec is None else int(codec.block)

    def encode(self, vector: Array, error: Array | None = None) -> Packet:
        if self.codec is None:
            return [vector]
        compressed = self.codec.encode(vector, error)
        return [compressed.codes, flat(compressed.scales)]

    def decode(self, packet: Packet, size: int) -> Array:
        if self.codec is None:
            return packet[0]
        scales = xp.reshape(packet[1], (-(-size // self.unit), self.codec._scales_per_block))
        return self.codec.decode(Compressed(packet[0], scales, (size,)))

    def total(self, own: Array, pushed: Packet) -> Array:
        """This rank's stretch, which was never rounded, plus what `push` brought of it."""
        if not own.size:
            return own
        shape = (self.link.size - 1, self._in_whole_blocks(own.size))
        terms = xp.reshape(self.decode([flat(rows) for rows in pushed], shape[0] * shape[1]), shape)
        return own + xp.sum(terms, axis=0)[: own.size]

    def push(self, streams: list[Stream], packets: list[Packet]) -> list[Packet]:
        """Send each owner its stretch. The rows that come in are padded, so that all can be decoded at once."""
        own = [stream.stretch(self.link.rank) for stream in streams]
        widths = [width for each in own for width in self._lengths(self._in_whole_blocks(each.stop - each.start))]
        return self._packets(self.link.push(self._parcels(streams, packets), widths))

    def pull(self, streams: list[Stream], packets: list[Packet]) -> list[Packet]:
        """Whole packets, from each owner's stretch."""
        return self._packets(self.link.pull(self._parcels(streams, packets)))

    def _in_whole_blocks(self, size: int) -> int:
        return -(-size // self.unit) * self.unit

    def _lengths(self, size: int) -> list[int]:
        """The sizes of the vectors in a packet of `size` entries."""
        if self.codec is None:
            return [size]
        return [-(-size // self.codec._codes_per_byte), -(-size // self.unit) * self.codec._scales_per_block]

    def _parcels(self, streams: list[Stream], packets: list[Packet]) -> list[Parcel]:
        return [
            Parcel(vector, bounds)
            for stream, packet in zip(streams, packets)
            for vector, bounds in zip(packet, zip(*map(self._lengths, stream.bounds)))
        ]

    def _packets(self, vectors: list[Array]) -> list[Packet]:
        each = len(self._lengths(0))
        return [vectors[at : at + each] for at in range(0, len(vectors), each)]
