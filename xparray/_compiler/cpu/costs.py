"""What is worth doing on a CPU, given its threads, its caches and its vectors."""

import math

from ..._core.shapes import Shape
from ..loops.nests import SHORT
from ..target import Costs

MIRROR_FROM = 1 << 15
# BLAS is called once for each matrix of a stack, which is slow if they are many or tiny.
REWRITE_MATMUL_FROM = 1 << 14
# A reduction of this many elements is split in two stages if it has too few results to share among threads, or if it
# walks down the columns of an array in memory. The blocks depend on shapes alone, so the thread count changes no bit.
_SPLIT_FROM = 1 << 17
_FEW_RESULTS = 32
_BLOCK_ELEMENTS = 1 << 14
_BLOCK_ROWS = 32
# So is a product, if it has few results and many terms.
_SPLIT_PRODUCT_FROM = 1 << 19
_FEW_PRODUCT_RESULTS = 1 << 14
_BLOCK_TERMS = 1 << 10
_WIDE = 256
_BANDS, _BANDS_FROM = 8, 1 << 18
# BLAS has the better kernel for a product of so many multiplications, if no side is shorter than this.
_BLAS_FROM, _BLAS_SIDE = 1 << 26, 256


class CpuCosts(Costs):
    generates_products = True

    def mirrors(self, size: int) -> bool:
        return size >= MIRROR_FROM

    def reduction_block(self, shape: Shape, axes: tuple[int, ...], footprint: int) -> int | None:
        size, terms = math.prod(shape), math.prod(shape[axis] for axis in axes)
        if size < _SPLIT_FROM:
            return None
        row = math.prod(shape[axes[-1] + 1 :])
        if row > 1 and 2 * footprint >= size:
            block = max(_BLOCK_ROWS, _BLOCK_ELEMENTS // 8 // row)
        elif size // terms < _FEW_RESULTS:
            block = _BLOCK_ELEMENTS
        else:
            return None
        return block if terms >= 4 * block else None

    def starves_threads(self, results: int, loop_size: int) -> bool:
        # Threads share out the outer loops, so each would repeat a reduction that stands before them.
        return results < 8 and loop_size > self.small_loop

    def fuses_cumulative(self, shape: Shape, axis: int) -> bool:
        return shape[axis] > SHORT and math.prod(shape) >= SHORT * shape[axis]

    def precomputes_terms(self, shape: Shape, axis: int, work: int) -> bool:
        # Along the last axis there are no vectors.
        return work > self.cheap and axis == len(shape) - 1

    def precomputes_scattered(self, size: int, work: int) -> bool:
        # Threads cannot share a scatter's indices.
        return work > 6 * self.cheap and size > 4 * self.small_loop

    def fuses_product(self, size: int, terms: int, expanded: int) -> bool:
        return size >= REWRITE_MATMUL_FROM and terms <= SHORT

    def library_saving(self, rows: int, columns: int, terms: int, is_symmetric: bool) -> float:
        if rows * columns * terms < _BLAS_FROM:
            return 0
        if is_symmetric and rows >= _BLAS_SIDE // 2 and terms >= _BLAS_SIDE // 2:
            return 0.4  # It computes one triangle.
        return 0.1 if min(rows, columns, terms) >= _BLAS_SIDE else 0

    def product_block(self, size: int, terms: int, computed: int) -> int | None:
        if computed >= _WIDE * terms:
            return None  # Threads can share its other axes, and in one piece it can end a chain.
        is_narrow = size <= _FEW_PRODUCT_RESULTS and terms >= 4 * _BLOCK_TERMS and size * terms >= _SPLIT_PRODUCT_FROM
        return max(_BLOCK_TERMS, terms // 32) if is_narrow and terms >= 2 * size else None

    def band_of_rows(self, rows: int, columns: int) -> int | None:
        # Threads that shared the columns would each read a part of every row, and the processor would fetch the rest.
        return -(-rows // _BANDS) if rows >= _BANDS * _BLOCK_ROWS and rows * columns >= _BANDS_FROM else None

    def flattens_stack(self, size: int) -> bool:
        return size >= REWRITE_MATMUL_FROM
