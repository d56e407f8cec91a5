"""Kernels that factorise a stack of small matrices in place, for loops. One kernel serves every size.

The rows are whole vectors. A row operation starts with the vector that holds its first element, so it leaves rubbish
below the diagonal, which nothing reads.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ..._core.dtypes import float64, int64
from ..llvm.access import Access
from ..llvm.assembly import Assembler, Register, Source, literal
from ..loops.expressions import Affine
from ..loops.nests import Buffer, Factorisation
from ..ops import ELIMINATE, ROW_LANES
from ..runtime.launcher import KERNEL_ARGUMENTS


class _Writer:
    def __init__(self, buffer: Buffer) -> None:
        self.asm = asm = Assembler(has_fma=False)
        self.access = Access(asm)
        self.buffer, self.zero = buffer, literal(0, int64)
        self.size, self.width = (self.access.integer(buffer.shape[axis], axis) for axis in (-2, -1))
        self.first_row = self.zero

    @contextmanager
    def each(self, start: Register, stop: Register, step: int = 1) -> Iterator[Register]:
        asm = self.asm
        with asm.only_if(asm.binary("icmp slt", start, stop)), asm.loop([start]) as loop:
            yield loop.carried[0]
            loop.carried = [asm.binary("add", loop.carried[0], step)]
            loop.again = asm.binary("icmp slt", loop.carried[0], stop)

    def at(self, row: Register, column: Register) -> str:
        asm = self.asm
        position = asm.binary("add", asm.binary("mul", asm.binary("add", self.first_row, row), self.width), column)
        return asm.raw(f"getelementptr double, ptr {self.access.base(self.buffer, Affine())[0]}, {position}")

    def read(self, row: Register, column: Register, lanes: int = 1) -> Register:
        return self.access.read(self.at(row, column), float64, lanes)

    def columns_from(self, first: Register) -> AbstractContextManager[Register]:
        return self.each(self.asm.binary("and", first, -ROW_LANES), self.width, ROW_LANES)

    def divide(self, row: Register, divisor: Register, first: Register) -> None:
        divisors = self.asm.splat(divisor, ROW_LANES)
        with self.columns_from(first) as column:
            self.access.write(
                self.at(row, column), self.asm.binary("fdiv", self.read(row, column, ROW_LANES), divisors)
            )

    def subtract(self, row: Register, factor: Register, other: Register, first: Register) -> None:
        """Take a multiple of the `other` row from `row`."""
        asm = self.asm
        factors = asm.splat(factor, ROW_LANES)
        with self.columns_from(first) as column:
            product = asm.binary("fmul", factors, self.read(other, column, ROW_LANES))
            self.access.write(self.at(row, column), asm.binary("fsub", self.read(row, column, ROW_LANES), product))

    def pivot_row(self, k: Register) -> Register:
        asm = self.asm
        with asm.loop([k, k, literal(-1, float64)]) as loop:
            row, best, largest = loop.carried
            magnitude = asm.intrinsic("fabs", self.read(row, k))
            is_better = asm.binary("fcmp ogt", magnitude, largest)
            following = asm.binary("add", row, 1)
            loop.carried = [following, asm.select(is_better, row, best), asm.select(is_better, magnitude, largest)]
            loop.again = asm.binary("icmp slt", following, self.size)
        return loop.carried[1]

    def eliminate(self) -> None:
        asm = self.asm
        with self.each(self.zero, self.size) as k:
            best, following = self.pivot_row(k), asm.binary("add", k, 1)
            with asm.only_if(asm.binary("icmp ne", best, k)), self.columns_from(k) as column:
                upper, lower = (self.read(row, column, ROW_LANES) for row in (k, best))
                self.access.write(self.at(k, column), lower)
                self.access.write(self.at(best, column), asm.unary("fneg", upper))
            pivot = self.read(k, k)
            with asm.only_if(asm.binary("fcmp une", pivot, 0)), self.each(following, self.size) as row:
                self.subtract(row, asm.binary("fdiv", self.read(row, k), pivot), k, following)
        sides = asm.binary("add", self.size, ROW_LANES - 1)
        with self.each(self.zero, self.size) as done:
            k = asm.binary("sub", asm.binary("sub", self.size, 1), done)
            self.divide(k, self.read(k, k), sides)
            with self.each(self.zero, k) as row:
                self.subtract(row, self.read(row, k), k, sides)

    def cholesky(self) -> None:
        asm = self.asm
        with self.each(self.zero, self.size) as k:
            diagonal = self.read(k, k)
            root = asm.select(
                asm.binary("fcmp ole", diagonal, 0), literal(-1, float64), asm.intrinsic("sqrt", diagonal)
            )
            self.divide(k, root, k)
            with self.each(asm.binary("add", k, 1), self.size) as row:
                self.subtract(row, self.read(k, row), k, row)
            self.access.write(self.at(k, k), root)


def factorising(nest: Factorisation) -> tuple[Source, list[int | tuple[Buffer, int]]]:
    """A kernel and its parameters. Its bounds are those of the stack."""
    writer = _Writer(nest.matrices)
    start, stop = (writer.access.read("%bounds", int64, 1, side) for side in range(2))
    with writer.each(start, stop) as matrix:
        writer.first_row = writer.asm.binary("mul", matrix, writer.size)
        if nest.op is ELIMINATE:
            writer.eliminate()
        else:
            writer.cholesky()
    return Source(KERNEL_ARGUMENTS, writer.asm.body(), writer.asm.definitions), writer.access.params
