"""The Threefry-2x32-20 block cipher (Salmon, Moraes, Dror and Shaw, 2011), and what is made of its blocks.

Sample number `i` of a stream depends on the key and `i` alone, so any part of it can be computed in any order.
"""

import math
from typing import TypeAlias

import xparray as xp
from xparray import Array, DType

# Two uint32 words. The second may differ from one element to the next.
Key: TypeAlias = Array | tuple[Array, Array]

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_LOW_WORD = 2**32 - 1
# Streams never get this far, so the blocks from here on can serve samples that need a second one.
_SPARE_BLOCKS = 2**63


def threefry(key: Key, x0: Array, x1: Array) -> tuple[Array, Array]:
    """Encrypt the uint32 words `x0` and `x1` with a key of two."""
    keys = key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY
    x0, x1 = x0 + keys[0], x1 + keys[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x0 = x0 + x1
            x1 = ((x1 << bits) | (x1 >> (32 - bits))) ^ x0
        x0, x1 = x0 + keys[group % 3], x1 + (keys[(group + 1) % 3] + group)
    return x0, x1


def variant(key: Key, purpose: int, turn: Array | int = 0) -> Key:
    """The key of further blocks for the same positions. Keys that differ in any way give unrelated blocks."""
    return key[0] + purpose, key[1] + turn


def words(key: Key, positions: Array) -> tuple[Array, Array]:
    """The high and low words of the blocks at the uint64 `positions`."""
    return threefry(key, xp.astype(positions >> 32, xp.uint32), xp.astype(positions & _LOW_WORD, xp.uint32))


def bits(key: Array, positions: Array) -> Array:
    """The blocks as uint64. Distinct positions give distinct values."""
    high, low = words(key, positions)
    return (xp.astype(high, xp.uint64) << 32) | xp.astype(low, xp.uint64)


def _as_float(word: Array, dtype: DType) -> Array:
    # Processors convert signed integers directly, and unsigned ones by a detour.
    return xp.astype(xp.astype(word, xp.int32), dtype)


def unit(key: Array, positions: Array, dtype: DType) -> Array:
    """Uniform on [0, 1): the leading 24 or 53 bits of each block."""
    high, low = words(key, positions)
    if dtype == xp.float32:
        return _as_float(high >> 8, dtype) * 2.0**-24
    return _as_float(high >> 1, dtype) * 2.0**-31 + _as_float(((high & 1) << 21) | (low >> 11), dtype) * 2.0**-53


def positive_unit(key: Key, positions: Array, dtype: DType) -> Array:
    """Uniform on (0, 1]. Small values keep their digits, down to 2**-63."""
    high, low = words(key, positions)
    return _as_float(high >> 1, dtype) * 2.0**-31 + (_as_float(low >> 1, dtype) + 0.5) * 2.0**-62


def _split(key: Key, positions: Array, dtype: DType) -> tuple[Array, Array]:
    """The first 40 bits of each block as a positive fraction, and the other 24 as a whole number."""
    high, low = words(key, positions)
    coarse, fine = _as_float(high >> 8, dtype), _as_float(((high & 0xFF) << 8) | (low >> 24), dtype)
    return coarse * 2.0**-24 + (fine + 0.5) * 2.0**-40, _as_float(low & 0xFFFFFF, dtype)


def positive_units(key: Key, positions: Array, dtype: DType) -> tuple[Array, Array]:
    """Two from each block, of 40 bits and of 24."""
    fraction, whole = _split(key, positions, dtype)
    return fraction, (whole + 0.5) * 2.0**-24


def uniform(key: Array, positions: Array, dtype: DType, low: Array, high: Array) -> Array:
    values = low + (high - low) * unit(key, positions, dtype)
    return xp.where(values < high, values, low)  # rounding can reach the open end


def standard_normal(key: Key, positions: Array, dtype: DType) -> Array:
    """Box and Muller's transform, with 40 bits of each block for the radius and 24 for the angle."""
    fraction, whole = _split(key, positions, dtype)
    return xp.sqrt(-2.0 * xp.log(fraction)) * xp.sin((whole - (2.0**23 - 0.5)) * (math.pi * 2.0**-24))


def normal(key: Array, positions: Array, dtype: DType, loc: Array, scale: Array) -> Array:
    return loc + scale * standard_normal(key, positions, dtype)


def standard_exponential(key: Key, positions: Array, dtype: DType) -> Array:
    return 0.0 - xp.log(positive_unit(key, positions, dtype))


def exponential(key: Array, positions: Array, dtype: DType, scale: Array) -> Array:
    return scale * standard_exponential(key, positions, dtype)


def _offset(low: Array, distance: Array, dtype: DType) -> Array:
    """`low`, a uint64 in two's complement, plus `distance`."""
    return xp.astype(low + distance, dtype)


def narrow_integers(key: Array, positions: Array, dtype: DType, low: Array, span: Array) -> Array:
    """``low + floor(block * span / 2**64)`` for a uint32 `span`."""
    upper, lower = (xp.astype(word, xp.uint64) * xp.astype(span, xp.uint64) for word in words(key, positions))
    return _offset(low, (upper + (lower >> 32)) >> 32, dtype)


def binary_integers(key: Array, positions: Array, dtype: DType, low: Array, unused_bits: Array) -> Array:
    """The same where the span is a power of two."""
    return _offset(low, bits(key, positions) >> unused_bits, dtype)


def _product_high(a: Array, b: Array) -> Array:
    """The upper half of a 128-bit product."""
    a1, a0, b1, b0 = a >> 32, a & _LOW_WORD, b >> 32, b & _LOW_WORD
    middle = a1 * b0 + ((a0 * b0) >> 32)
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (middle & _LOW_WORD)) >> 32)


def scaled_blocks(key: Array, positions: Array, dtype: DType, span: Array) -> Array:
    """``floor(block * span / 2**64)``, which falls in any interval with its due chance to within 2**-64."""
    return xp.astype(_product_high(bits(key, positions), span), dtype)


def wide_integers(key: Array, positions: Array, dtype: DType, low: Array, span: Array) -> Array:
    """`narrow_integers` for a uint64 `span`, in which 0 stands for 2**64. 128 bits keep the bias negligible."""
    first, second = bits(key, positions), bits(key, positions ^ _SPARE_BLOCKS)
    fraction = first * span
    carry = xp.astype(fraction + _product_high(second, span) < fraction, xp.uint64)
    return _offset(low, xp.where(span == 0, first, _product_high(first, span) + carry), dtype)
