"""Chooses how to multiply: the register tile, and which operands to pack first. Times are in cycles of one core."""

import math
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import NamedTuple

from ...llvm.machine import Machine
from ...loops.expressions import Var, affine, combine
from ...loops.nests import Buffer, iterations
from .routines import Tile
from .stages import Method, Multiply, Pack, View

_FEW_ROWS = 32  # so few rows use each element of the other operand that packing it does not pay
_NEAREST_CACHE = 1 << 15
# For each vector, out of the last cache.
_COPY, _TRANSPOSE = 3.0, 6.0


def lanes_within(extent: int, lanes: int) -> int:
    return min(lanes, 1 << extent.bit_length() - 1)


def vector_lanes(view: View, host: Machine) -> int:
    return host.vector_bits // view.buffer.dtype._bits


def _padded(extent: int, unit: int) -> int:
    return -(-extent // unit) * unit


def _outer_tile(rows: int, columns: int, lanes: int, host: Machine) -> Tile:
    lanes = lanes_within(columns, lanes)
    shapes = [(6, 4), (8, 3), (4, 4), (8, 2)] if host.vector_registers == 32 else [(6, 2), (4, 3), (4, 2)]
    if rows <= 2:
        shapes = [(rows, host.vector_registers // 4 // rows)]
    vectors = -(-columns // lanes)

    def cycles(shape: tuple[int, int]) -> float:
        height, width = min(shape[0], rows), shape[1]
        whole, rest = divmod(vectors, width)
        return -(-rows // height) * (whole * _term_cycles(height, width) + (rest > 0) * _term_cycles(height, rest))

    height, width = min(shapes, key=cycles)
    return Tile(min(height, rows), min(width, vectors), lanes)


def _term_cycles(height: int, width: int) -> float:
    """Two multiply-adds or two loads start in a cycle, and a sum waits four cycles for the one before."""
    return max(height * width / 2, (height + width) / 2, 4) + 0.25


def multiply_cycles(product: Multiply) -> float:
    assert product.method is not None
    (height, width, lanes), terms = product.method.tile, product.terms.extent
    tiles = iterations(product.stack) * _padded(product.rows.extent, height) / height
    if product.method.by_dots:
        tiles *= _padded(product.columns.extent, width) / width
        return tiles * (_padded(terms, lanes) / lanes * 1.3 * _term_cycles(height, width) + 2 * height * width + 10)
    whole, rest = divmod(_padded(product.columns.extent, lanes) // lanes, width)
    cycles = whole * _term_cycles(height, width) + (rest > 0) * _term_cycles(height, rest)
    return tiles * (terms * cycles + (whole + (rest > 0)) * (height * width + 10))


def pack_lanes(pack: Pack, rows: int, columns: int, host: Machine) -> int:
    """The lanes with which to pack blocks of at least this size."""
    if pack.a.stride(pack.columns) == 1:
        return lanes_within(columns, vector_lanes(pack.a, host))
    return lanes_within(min(rows, columns), vector_lanes(pack.a, host)) if pack.a.stride(pack.rows) == 1 else 1


def pack_cycles(pack: Pack, host: Machine) -> float:
    lanes = pack_lanes(pack, pack.rows.extent, pack.columns.extent, host)
    each = _COPY if pack.a.stride(pack.columns) == 1 else _TRANSPOSE
    return iterations(pack.axes) / lanes * each * math.sqrt(lanes / vector_lanes(pack.a, host))


def _scratch(like: View, axes: tuple[Var, ...]) -> View:
    buffer = Buffer.contiguous(tuple(axis.extent for axis in axes), like.buffer.dtype, like.buffer.device)
    return View(buffer, combine(zip(map(affine, axes), buffer.strides)))


class Arrangement(NamedTuple):
    before: list[Pack]
    product: Multiply
    after: list[Pack]


def _packed(product: Multiply, a_order: tuple[Var, Var] | None, b_order: tuple[Var, Var] | None) -> Arrangement:
    """With each operand that is given an order of axes copied into that order."""
    packs, views = [], []
    for view, order in ((product.a, a_order), (product.b, b_order)):
        if order is not None:
            stack = tuple(axis for axis in product.stack if view.stride(axis))
            packs.append(Pack(view, _scratch(view, (*stack, *order)), stack, *order, is_early=True))
        views.append(view if order is None else packs[-1].c)
    return Arrangement(packs, product._replace(a=views[0], b=views[1]), [])


def _by_outer_products(product: Multiply, is_near: Callable[[View], bool], host: Machine) -> Arrangement:
    a, b, _, _, rows, columns, terms, _ = product
    size = a.buffer.dtype._bits // 8

    def stays(view: View) -> bool:
        return is_near(view) or terms.extent * min(abs(view.stride(terms)) * size, 4096) <= _NEAREST_CACHE

    row = abs(b.stride(terms)) * size
    is_aliased = row % 4096 == 0  # all rows of `b` then fall on one set of the cache, so few passes can share them
    streams = rows.extent <= (_FEW_ROWS // 4 if is_aliased else _FEW_ROWS) and b.stride(columns) == 1 and not stays(b)
    packs_b = b.stride(columns) != 1 or not (streams or stays(b))
    # Terms that lie far apart would fall on few sets of the cache.
    packs_a = abs(a.stride(terms)) * size >= 256 and rows.extent > _FEW_ROWS and not stays(a)
    tile = _outer_tile(rows.extent, columns.extent, vector_lanes(a, host), host)
    panel, passes = max(64, tile.columns * tile.lanes * size), -(-rows.extent // tile.rows)
    if not streams:
        method = Method(tile, chunk=max(128, _NEAREST_CACHE * 3 // 4 // panel))
    elif (passes == 1 and row >= 2048) or is_aliased:
        # The processor follows so few long rows by itself.
        method = Method(tile, streams=True, chunk=8)
    else:
        fetches = tile.fetches(rows.extent, a.buffer.dtype)
        method = Method(tile, streams=True, chunk=16 if passes < 4 else 32, fetches=fetches)
    product = product._replace(method=method)
    return _packed(product, (terms, rows) if packs_a else None, (terms, columns) if packs_b else None)


def _arrangements(product: Multiply, is_near: Callable[[View], bool], host: Machine) -> Iterator[Arrangement]:
    a, b, c, stack, rows, columns, terms, _ = product
    lanes = vector_lanes(a, host)
    yield _by_outer_products(product, is_near, host)
    if terms.extent >= lanes:
        most = host.vector_registers // 2
        width = lanes_within(columns.extent, max(most // 4, 8 // rows.extent))
        tile = Tile(min(rows.extent, most // width, 8), width, lanes)
        orders = [None if view.stride(terms) == 1 else (axis, terms) for view, axis in ((a, rows), (b, columns))]
        fetches = 0 if rows.extent == 1 else -(-width // -(-rows.extent // tile.rows))
        yield _packed(product._replace(method=Method(tile, by_dots=True, streams=True, fetches=fetches)), *orders)
    if rows.extent > columns.extent and columns.extent < 2 * lanes:
        turned = _scratch(c, (*stack, columns, rows))
        transposed = _by_outer_products(Multiply(b, a, turned, stack, columns, rows, terms), is_near, host)
        yield transposed._replace(after=[Pack(turned, c, stack, rows, columns, is_early=False)])


def arrangements(
    product: Multiply, is_near: Callable[[View], bool], uses: Callable[[View], int], host: Machine
) -> list[Arrangement]:
    """The fastest way, and then any that may be faster in blocks, as its packing is not repeated for each.

    An operand `is_near` if a stage has just made it, and its `uses` share one packing.
    """

    def cycles(way: Arrangement) -> float:
        packing = sum(pack_cycles(pack, host) / uses(pack.a) for pack in way.before + way.after)
        return multiply_cycles(way.product) + packing

    ways = sorted([(cycles(way), way) for way in _arrangements(product, is_near, host)], key=itemgetter(0))
    least, fastest = ways[0]
    return [way for time, way in ways if time <= least * (1.25 if fastest.before else 1)]
