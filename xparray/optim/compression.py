"""Lossy codecs that shrink gradients for a slow link: `OneBit` and `EightBit`."""

import dataclasses
import math
from typing import ClassVar, Literal

import xparray as xp
from xparray import Array, DType
from xparray._portable import checks

__all__ = ["Compressed", "EightBit", "OneBit"]


@dataclasses.dataclass(frozen=True, eq=False)
class Compressed:
    """What a codec makes of an array of this `shape`: a vector of one-byte `codes`, and `scales` for each block."""

    codes: Array
    scales: Array
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        """The bytes in `codes` and `scales`."""
        return self.codes.size + self.scales.size * xp.finfo(self.scales.dtype).bits // 8


def _flat(*parts: Array) -> Array:
    return xp.concat([xp.reshape(part, (part.size,)) for part in parts])


def _runs(vector: Array, width: int) -> list[Array]:
    """Matrices that hold `vector`: one with rows of `width`, and one with a single row if entries are left over."""
    whole = vector.size // width * width
    rows = xp.reshape(vector[:whole], (whole // width, width))
    return [rows] if whole == vector.size else [rows, vector[None, whole:]]


@dataclasses.dataclass(frozen=True)
class _Codec:
    """Cuts an array into blocks and carries the error. A subclass says how a block is rounded."""

    block: int | Literal["column"]

    _codes_per_byte: ClassVar[int]
    _scales_per_block: ClassVar[int]
    _code_dtype: ClassVar[DType]

    def __post_init__(self) -> None:
        if not isinstance(self.block, str):
            object.__setattr__(self, "block", checks.integer(type(self).__name__, "block", self.block, 1))
        elif self.block != "column":
            raise ValueError(f"{type(self).__name__}: block must be a length or 'column', got {self.block!r}.")

    def encode(self, x: Array, error: Array | None = None) -> Compressed:
        """Compress a real floating array. A block that holds a NaN or an infinity will decode as NaN throughout.

        `error` is an array like `x`, zero at first. It is added to `x`, and then overwritten with what the rounding
        lost, so that over many calls nothing is. Blocks that are not finite keep the error that they had.
        """
        function = f"{type(self).__name__}.encode"
        checks.real(function, "x", x)
        if error is not None:
            checks.stands_for(function, "error", checks.real(function, "error", error), x, "\nUse xp.zeros_like(x).")
        return Compressed(*_encode(self, x, error), x.shape)

    def decode(self, compressed: Compressed) -> Array:
        """The array that `compressed` stands for, in its original shape and dtype."""
        function = f"{type(self).__name__}.decode"
        if not isinstance(compressed, Compressed):
            raise TypeError(f"{function}: expected the result of encode, got {type(compressed).__name__}.")
        shape = tuple(compressed.shape)
        codes = checks.array(function, "codes", compressed.codes, "integral")
        scales = checks.real(function, "scales", compressed.scales)
        size = math.prod(shape)
        code_count, block_count = -(-size // self._codes_per_byte), -(-size // self._width(shape))
        expected = (self._code_dtype, (code_count,), (block_count, self._scales_per_block))
        if (codes.dtype, codes.shape, scales.shape) != expected:
            raise ValueError(
                f"{function}: {codes.shape} codes and {scales.shape} scales are not what {self} makes of shape {shape}."
                "\nDecode with the codec that encoded."
            )
        return _decode(self, codes, scales, shape)

    def _width(self, shape: tuple[int, ...]) -> int:
        return max(1, math.prod(shape[:1]) if self.block == "column" else min(self.block, math.prod(shape)))

    def _in_block_order(self, x: Array) -> Array:
        return _flat(xp.moveaxis(x, 0, -1) if self.block == "column" and x.ndim else x)

    def _in_shape(self, vector: Array, shape: tuple[int, ...]) -> Array:
        if self.block == "column" and shape:
            return xp.moveaxis(xp.reshape(vector, shape[1:] + shape[:1]), -1, 0)
        return xp.reshape(vector, shape)

    def _round(self, blocks: Array) -> tuple[Array, Array]:
        """For a matrix whose rows are blocks, the level of each entry and the scales of each row."""
        raise NotImplementedError

    def _values(self, levels: Array, scales: Array) -> Array:
        raise NotImplementedError

    def _pack(self, levels: Array) -> Array:
        return levels

    def _unpack(self, codes: Array) -> Array:
        return codes


@xp.jit
def _encode(codec: _Codec, x: Array, error: Array | None) -> tuple[Array, Array]:
    total = x if error is None else x + error
    levels, scales = zip(*map(codec._round, _runs(codec._in_block_order(total), codec._width(x.shape))))
    if error is not None:
        lost = total - codec._in_shape(_flat(*map(codec._values, levels, scales)), x.shape)
        error[...] = xp.where(xp.isfinite(lost), lost, error)
    return codec._pack(_flat(*levels)), xp.concat(scales)


@xp.jit
def _decode(codec: _Codec, codes: Array, scales: Array, shape: tuple[int, ...]) -> Array:
    levels = _runs(codec._unpack(codes)[: math.prod(shape)], codec._width(shape))
    whole = levels[0].shape[0]
    return codec._in_shape(_flat(*map(codec._values, levels, [scales[:whole, :], scales[whole:, :]])), shape)


def _mean_where(chosen: Array, blocks: Array) -> Array:
    """For each row, the mean of the chosen entries: 0 if there are none, and NaN if one is not finite."""
    # Dividing by a power of two first keeps the sums of huge entries finite.
    headroom = float(1 << blocks.shape[1].bit_length())
    total = xp.sum(xp.where(chosen, blocks * (1.0 / headroom), 0.0), axis=1, keepdims=True)
    count = xp.sum(xp.astype(chosen, blocks.dtype), axis=1, keepdims=True)
    limit = xp.finfo(blocks.dtype).max / headroom  # which a mean can pass by rounding
    return xp.where(xp.isfinite(total), xp.clip(total / xp.maximum(count, 1.0), -limit, limit) * headroom, xp.nan)


@dataclasses.dataclass(frozen=True)
class OneBit(_Codec):
    """Keeps each entry's sign, and for each block the mean of its negative and of its positive entries.

    A block is `block` entries in a row-major run, or with ``block="column"`` those that differ only in the first
    index. Zeros count for the side whose mean is nearer to zero. Signs are packed eight to a byte, lowest bit first.
    One bit is too coarse for training unless the error is carried: give `encode` the same `error` in each step.

    With `centered`, signs are taken about the middle of the block's range instead of zero. A few large entries then
    get a mean of their own, rather than trickling out of the error over many steps, which momentum makes unstable.

    Examples
    --------
    >>> codec, error = xp.optim.compression.OneBit(), xp.zeros(4)
    >>> codec.decode(codec.encode(xp.asarray([1.0, -2.0, 3.0, -6.0]), error))
    Array([ 2., -4.,  2., -4.], dtype=float64)
    >>> error
    Array([-1.,  2.,  1., -2.], dtype=float64)
    """

    block: int | Literal["column"] = 256
    centered: bool = False

    _codes_per_byte = 8
    _scales_per_block = 2
    _code_dtype = xp.uint8

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "centered", checks.flag("OneBit", "centered", self.centered))

    def _round(self, blocks: Array) -> tuple[Array, Array]:
        if self.centered:
            upper = blocks > 0.5 * xp.max(blocks, axis=1, keepdims=True) + 0.5 * xp.min(blocks, axis=1, keepdims=True)
        else:
            positive, negative = blocks > 0.0, blocks < 0.0
            upper = positive | (~negative & (_mean_where(positive, blocks) < -_mean_where(negative, blocks)))
        low, high = _mean_where(~upper, blocks), _mean_where(upper, blocks)
        return upper, xp.where(xp.isnan(low) | xp.isnan(high), xp.nan, xp.concat([low, high], axis=1))

    def _values(self, levels: Array, scales: Array) -> Array:
        return xp.where(levels, scales[:, 1:], scales[:, :1])

    def _pack(self, levels: Array) -> Array:
        places = xp.arange(8, dtype=xp.uint8, device=levels.device)
        runs = _runs(xp.astype(levels, xp.uint8), 8)
        return _flat(*[xp.sum(bits << places[: bits.shape[1]], axis=1, dtype=xp.uint8) for bits in runs])

    def _unpack(self, codes: Array) -> Array:
        bits = (codes[:, None] >> xp.arange(8, dtype=xp.uint8, device=codes.device)) & 1
        return _flat(bits) != 0


@dataclasses.dataclass(frozen=True)
class EightBit(_Codec):
    """Rounds each entry to a whole number of 127ths of the largest magnitude in its block. Zeros stay zeros.

    Blocks are those of `OneBit`.

    Examples
    --------
    >>> compressed = xp.optim.compression.EightBit().encode(xp.asarray([0.5, -2.0, 0.0]))
    >>> compressed.codes
    Array([  32, -127,    0], dtype=int8)
    """

    block: int | Literal["column"] = 256

    _codes_per_byte = 1
    _scales_per_block = 1
    _code_dtype = xp.int8

    def _round(self, blocks: Array) -> tuple[Array, Array]:
        largest = xp.max(xp.abs(blocks), axis=1, keepdims=True)
        finite = xp.isfinite(largest)
        # The inverse of a subnormal number overflows, so each entry is divided.
        ratios = xp.where(finite, blocks, 0.0) / xp.where(finite & (largest > 0.0), largest, 1.0)
        return xp.astype(xp.round(ratios * 127.0), xp.int8), xp.where(finite, largest, xp.nan)

    def _values(self, levels: Array, scales: Array) -> Array:
        return xp.astype(levels, scales.dtype) * (1.0 / 127.0) * scales
