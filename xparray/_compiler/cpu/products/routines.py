"""The inner routines of a product, which work on one block: two register-tiled multiplications, and packing.

They take every size and stride at run time, so a process compiles each once. None uses a masked access, which NEON
lacks, or touches memory beyond its operands: a tile's last vector steps back to end at the edge, and rows past the
edge repeat the last row. Each element is summed in one order, wherever in a tile it falls.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from ...._core.dtypes import DType, int32, int64
from ...llvm.assembly import Assembler, Register, Source, literal, type_of
from ...runtime.launcher import KERNEL_ARGUMENTS

# The words at `%bounds`. `a`, `b` and `c` are addresses, and strides such as `a_row` are in elements.
MULTIPLY_WORDS = (
    *("a", "a_matrix", "a_row", "a_term", "b", "b_matrix", "b_term", "b_column", "c", "c_matrix", "c_row"),
    *("matrices", "rows", "first_column", "columns", "terms", "chunk", "adds"),
)
PACK_WORDS = ("a", "a_matrix", "a_row", "a_column", "c", "c_matrix", "c_row", "matrices", "rows", "columns")
_ZERO = literal(0, int64)
_LINE_BITS = 512


class Tile(NamedTuple):
    """The sums that a routine keeps in registers."""

    rows: int
    columns: int  # in vectors for `outer_products`, in elements for `dot_products`
    lanes: int

    def fetches(self, rows: int, dtype: DType) -> int:
        """The cache lines that each pass over `rows` must fetch, for all of them to cover the width of a panel."""
        return -(-self.columns * self.lanes * dtype._bits // (_LINE_BITS * -(-rows // self.rows)))


class _Writer:
    def __init__(self, words: Sequence[str], dtype: DType, has_fma: bool) -> None:
        self.asm, self.dtype, self.words = Assembler(has_fma), dtype, words

    def word(self, name: str, kind: str = "i64") -> str:
        address = self.asm.raw(f"getelementptr i64, ptr %bounds, i64 {self.words.index(name)}")
        return self.asm.raw(f"load {kind}, ptr {address}")

    def __getitem__(self, name: str) -> Register:
        return Register(self.word(name), int64, 1)

    def at(self, pointer: str, position: Register | int, stride: Register | None = None) -> str:
        position = position if isinstance(position, Register) else literal(position, int64)
        position = position if stride is None else self.asm.binary("mul", position, stride)
        return self.asm.raw(f"getelementptr {type_of(self.dtype)}, ptr {pointer}, {position}")

    def load(self, pointer: str, lanes: int) -> Register:
        text = f"load {type_of(self.dtype, lanes)}, ptr {pointer}, align {self.dtype._bits // 8}"
        return self.asm.put(text, self.dtype, lanes)

    def store(self, pointer: str, value: Register) -> None:
        self.asm.lines.append(f"store {value}, ptr {pointer}, align {self.dtype._bits // 8}")

    def prefetch(self, pointer: str) -> None:
        self.asm.definitions["llvm.prefetch.p0"] = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
        self.asm.lines.append(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 2, i32 1)")

    def multiply_add(self, a: Register, b: Register, total: Register) -> Register:
        asm = self.asm
        return asm.intrinsic("fma", a, b, total) if asm.has_fma else asm.binary("fadd", asm.binary("fmul", a, b), total)

    @contextmanager
    def over(self, stop: Register, step: Register | int, start: Register = _ZERO) -> Iterator[Register]:
        with self.asm.loop([start]) as loop:
            yield loop.carried[0]
            loop.carried = [self.asm.binary("add nsw", loop.carried[0], step)]
            loop.again = self.asm.binary("icmp slt", loop.carried[0], stop)

    @contextmanager
    def matrices(self, *names: str) -> Iterator[list[str]]:
        """A loop over a stack, which gives the address of each operand's matrix."""
        with self.over(self["matrices"], 1) as position:
            yield [self.at(self.word(name, "ptr"), position, self[f"{name}_matrix"]) for name in names]

    def fitted(self, start: Register, shift: int, length: int, stop: Register) -> tuple[Register, Register]:
        """Where `length` elements from ``start + shift`` must begin to end by `stop`, and how far back that is."""
        wanted = self.asm.binary("add", start, shift)
        position = self.asm.intrinsic("smin", wanted, self.asm.binary("sub", stop, length))
        return position, self.asm.binary("sub", wanted, position)

    def rows(self, pointer: str, stride: str, first: Register, count: int) -> list[str]:
        rows, step = self["rows"], self[stride]
        return [self.at(pointer, self.fitted(first, row, 1, rows)[0], step) for row in range(count)]

    def unless_repeated(self, repeated: Register, new: Register, old: Register) -> Register:
        """`new`, with `old` in the first `repeated` lanes."""
        asm = self.asm
        if new.lanes == 1:
            return new
        count = asm.splat(asm.convert("trunc", repeated, int32), new.lanes)
        return asm.select(asm.binary("icmp sge", asm.lane_numbers(int32, new.lanes), count), new, old)

    def deliver(self, sums: list[Register], places: list[str], adds: Register, repeated: Register, edge: int) -> None:
        """Store `sums`, or add them to what is there. The first `edge` of them have stepped back over other results."""

        def added() -> list[Register]:
            olds = [self.load(place, sums[0].lanes) for place in places]
            news = [self.asm.binary("fadd", old, each) for old, each in zip(olds, sums)]
            return [self.unless_repeated(repeated, *pair) for pair in zip(news[:edge], olds)] + news[edge:]

        for place, total in zip(places, self.asm.rarely(self.asm.binary("icmp ne", adds, 0), sums, added)):
            self.store(place, total)

    def summed(self, terms: Register, step: int, tile: Tile, add: Callable[..., list[Register]]) -> list[Register]:
        """The sums after ``add(position, sums)`` for each `step` of `terms`."""
        with self.asm.loop([_ZERO, *[literal(0, self.dtype, tile.lanes)] * (tile.rows * tile.columns)]) as loop:
            position, *sums = loop.carried
            loop.carried = [self.asm.binary("add nsw", position, step), *add(position, sums)]
            loop.again = self.asm.binary("icmp slt", loop.carried[0], terms)
        return loop.carried[1:]

    def source(self) -> Source:
        return Source(KERNEL_ARGUMENTS, self.asm.body(), self.asm.definitions)


@cache
def outer_products(tile: Tile, fetches: int, streams: bool, dtype: DType, has_fma: bool) -> Source:
    """Each term adds single elements of `a`, which may have any strides, times vectors along a row of `b`.

    Each term `fetches` some cache lines of `b`: of the next panel, or if it `streams`, of the next chunk of this one.
    """
    w, lanes, line = _Writer(MULTIPLY_WORDS, dtype, has_fma), tile.lanes, _LINE_BITS // dtype._bits
    asm, width = w.asm, tile.columns * tile.lanes
    with w.matrices("a", "b", "c") as (a, b, c), w.over(w["terms"], w["chunk"]) as done:
        a_term, b_term = w["a_term"], w["b_term"]
        terms = asm.intrinsic("smin", w["chunk"], asm.binary("sub", w["terms"], done))
        a, b = w.at(a, done, a_term), w.at(b, done, b_term)
        with w.over(w["columns"], width, w["first_column"]) as column:
            edge, repeated = w.fitted(column, width - lanes, lanes, w["columns"])
            panel, panel_edge = w.at(b, column), w.at(b, edge)
            below, beside = asm.binary("mul", w["chunk"], b_term), asm.binary("add", column, width)
            following = asm.select(asm.binary("icmp slt", beside, w["columns"]), beside, below)
            later = w.at(panel, below) if streams else w.at(b, following)
            with w.over(w["rows"], tile.rows) as row:
                rows = w.rows(a, "a_row", row, tile.rows)
                # Each pass over the panel fetches its own share.
                share = asm.binary("mul", asm.binary("udiv", row, tile.rows), fetches * line)
                ahead = w.at(later, asm.binary("urem", share, width))

                def add(term: Register, sums: list[Register]) -> list[Register]:
                    places = [w.at(w.at(panel, term, b_term), at) for at in range(0, width - lanes, lanes)]
                    vectors = [w.load(place, lanes) for place in [w.at(panel_edge, term, b_term), *places]]
                    for at in range(fetches):
                        w.prefetch(w.at(w.at(ahead, term, b_term), at * line))
                    sums = sums[:]
                    for at, pointer in enumerate(rows):
                        factor = asm.splat(w.load(w.at(pointer, term, a_term), 1), lanes)
                        mine = slice(at, None, tile.rows)
                        sums[mine] = [w.multiply_add(factor, *pair) for pair in zip(vectors, sums[mine])]
                    return sums

                results = w.rows(c, "c_row", row, tile.rows)
                sums = w.summed(terms, 1, tile, add)
                places = [w.at(each, edge) for each in results]
                places += [w.at(w.at(each, column), at) for at in range(0, width - lanes, lanes) for each in results]
                w.deliver(sums, places, asm.binary("or", done, w["adds"]), repeated, tile.rows)
    return w.source()


def _across_lanes(asm: Assembler, vectors: list[Register]) -> list[Register]:
    """The sum of each vector's lanes. Neighbouring lanes of two vectors are added at once."""
    count, lanes = len(vectors), vectors[0].lanes
    for _ in range(lanes.bit_length() - 1):
        vectors = [
            asm.binary("fadd", *[asm.shuffle(a, b, range(start, 2 * lanes, 2)) for start in (0, 1)])
            for a, b in zip(vectors[::2], [*vectors[1::2], None])
        ]
    return [asm.lane(vectors[at // lanes], at % lanes) for at in range(count)]


@cache
def dot_products(tile: Tile, fetches: int, dtype: DType, has_fma: bool) -> Source:
    """For operands that are both contiguous along their terms. Each column of `b` is read from memory once."""
    w, lanes = _Writer(MULTIPLY_WORDS, dtype, has_fma), tile.lanes
    asm = w.asm
    with w.matrices("a", "b", "c") as (a, b, c), w.over(w["columns"], tile.columns) as wanted:
        column, repeated = w.fitted(wanted, 0, tile.columns, w["columns"])
        terms, b_column = w["terms"], w["b_column"]
        whole = asm.binary("and", terms, -lanes)
        columns = [w.at(b, asm.binary("add", column, at), b_column) for at in range(tile.columns)]
        with w.over(w["rows"], tile.rows) as row:
            rows = w.rows(a, "a_row", row, tile.rows)
            # Each pass over these columns fetches a share of later ones.
            share = asm.binary("urem", asm.binary("mul", asm.binary("udiv", row, tile.rows), fetches), tile.columns)
            later = asm.binary("add", share, tile.columns)
            ahead = [w.at(pointer, later, b_column) for pointer in columns[:fetches]]

            def add(term: Register, sums: list[Register]) -> list[Register]:
                vectors = [w.load(w.at(each, term), lanes) for each in columns]
                for pointer in ahead:
                    w.prefetch(w.at(pointer, term))
                olds, news = iter(sums), []
                for pointer in rows:
                    factor = w.load(w.at(pointer, term), lanes)
                    news += [w.multiply_add(factor, vector, next(olds)) for vector in vectors]
                return news

            sums = w.summed(whole, lanes, tile, add)

            def with_rest() -> list[Register]:
                term, back = w.fitted(whole, 0, lanes, terms)
                return [w.unless_repeated(back, *pair) for pair in zip(add(term, sums), sums)]

            totals = _across_lanes(asm, asm.rarely(asm.binary("icmp ne", whole, terms), sums, with_rest))
            if tile.columns > 1:
                totals = [asm.from_lanes(totals[at : at + tile.columns]) for at in range(0, len(totals), tile.columns)]
            places = [w.at(each, column) for each in w.rows(c, "c_row", row, tile.rows)]
            w.deliver(totals, places, w["adds"], repeated, tile.rows)
    return w.source()


@cache
def copy(lanes: int, dtype: DType) -> Source:
    """Copies `a` into rows of `c`. With one lane, `a` may have any strides."""
    w = _Writer(PACK_WORDS, dtype, False)
    with w.matrices("a", "c") as (a, c), w.over(w["rows"], 1) as row:
        source, target, columns, step = w.at(a, row, w["a_row"]), w.at(c, row, w["c_row"]), w["columns"], w["a_column"]
        ahead = w.at(source, 8, w["a_row"])
        with w.over(columns, lanes) as wanted:
            column, _ = w.fitted(wanted, 0, lanes, columns)
            if lanes > 1:
                w.prefetch(w.at(ahead, column))
            w.store(w.at(target, column), w.load(w.at(source, column, step if lanes == 1 else None), lanes))
    return w.source()


@cache
def transpose(lanes: int, dtype: DType) -> Source:
    """Copies `a`, whose columns are contiguous, into rows of `c`, by squares of `lanes`."""
    w = _Writer(PACK_WORDS, dtype, False)
    asm, half = w.asm, lanes // 2
    with w.matrices("a", "c") as (a, c), w.over(w["columns"], lanes) as wanted_column:
        column, _ = w.fitted(wanted_column, 0, lanes, w["columns"])
        rows, a_column, c_row = w["rows"], w["a_column"], w["c_row"]
        with w.over(rows, lanes) as wanted_row:
            row, _ = w.fitted(wanted_row, 0, lanes, rows)
            source, target = w.at(w.at(a, row), column, a_column), w.at(w.at(c, column), row, c_row)
            vectors = [w.load(w.at(source, at, a_column), lanes) for at in range(lanes)]
            for at in range(lanes):
                w.prefetch(w.at(source, lanes + at, a_column))
            for _ in range(lanes.bit_length() - 1):
                vectors = [
                    asm.shuffle(x, y, [start + at // 2 + at % 2 * lanes for at in range(lanes)])
                    for x, y in zip(vectors, vectors[half:])
                    for start in (0, half)
                ]
            for at, vector in enumerate(vectors):
                w.store(w.at(target, at, c_row), vector)
    return w.source()
