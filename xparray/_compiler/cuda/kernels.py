"""Joins sections that can run at once into one kernel, in which each has a range of the blocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from ..llvm.assembly import Source
from ..loops.nests import Buffer, resolved_params
from .emit import ARGUMENTS, SectionEmitter
from .layout import MAX_BLOCKS, THREADS_PER_BLOCK, Section

ENTRY, BODY = "xparray_kernel", "body"
# Every GPU takes 4 KiB of arguments.
_MAX_ARGUMENT_WORDS = 512
# Sections are joined up to this many instructions, which bounds the time of one compile.
_MAX_LINES = 40_000


class Kernel(NamedTuple):
    """Its arguments are an array for each of `holders`, or one table of them all, and then any `words` by value."""

    bodies: dict[str, Source]
    entry: str  # the text of the function that is launched, which calls the bodies
    holders: list[Buffer]
    words: list[int]
    takes_table: bool
    blocks: int


class _Written(NamedTuple):
    section: Section
    source: Source
    params: list[int | tuple[Buffer, int]]


def _waves(sections: Sequence[Section]) -> list[list[Section]]:
    """Each section is in the first wave after those that write what it uses, or read what it writes."""
    waves: dict[int, list[Section]] = defaultdict(list)
    written: dict[Buffer, int] = defaultdict(int)
    used: dict[Buffer, int] = defaultdict(int)
    for _, group in groupby(sections, lambda section: section.peers):
        peers = list(group)
        reads, writes = set().union(*[each.reads for each in peers]), set().union(*[each.writes for each in peers])
        wave = 1 + max([*[written[each] for each in reads], *[used[each] for each in writes]])
        waves[wave] += peers
        written.update(dict.fromkeys(writes, wave))
        used.update({each: max(used[each], wave) for each in reads | writes})
    return [waves[wave] for wave in sorted(waves)]


def _launches(wave: Sequence[Section]) -> Iterator[list[_Written]]:
    """The sections of a wave, in runs that one launch can take."""
    run: list[_Written] = []
    buffers: set[Buffer] = set()
    lines = blocks = 0
    for section in wave:
        emitter, own = SectionEmitter(section), section.reads | section.writes
        lines, blocks, buffers = lines + len(emitter.asm.lines), blocks + section.blocks, buffers | own
        if run and (lines > _MAX_LINES or blocks > MAX_BLOCKS or len(buffers) > _MAX_ARGUMENT_WORDS):
            yield run
            run, lines, blocks, buffers = [], len(emitter.asm.lines), section.blocks, own
        run.append(_Written(section, emitter.source(ARGUMENTS), emitter.access.params))
    yield run


class _Entry:
    """Writes the function that is launched. It lays its arguments out in the two arrays that a body reads.

    Which operand an access uses is written as a constant, so that LLVM turns both arrays back into registers. Sizes
    and strides are arguments, so that other lengths can use the same kernel, unless there are too many to pass.
    """

    def __init__(self, run: Sequence[_Written]) -> None:
        self.run = run
        self.holders: dict[Buffer, int] = {}
        self.resolved = [resolved_params(each.params, self.holders) for each in run]
        self.starts = list(accumulate([each.section.blocks for each in run], initial=0))
        self.names = {body: f"{BODY}{at}" for at, body in enumerate(dict.fromkeys(each.source.body for each in run))}
        count = len(run) - 1 + sum(not isinstance(param, tuple) for each in run for param in each.params)
        self.packed = f"[{count} x i64]" if len(self.holders) + count <= _MAX_ARGUMENT_WORDS else None
        self.words: list[int] = []
        self.lines: list[str] = []

    def word(self, value: int) -> str:
        if self.packed is None:
            return str(value)
        self.lines.append(f"%word{len(self.words)} = extractvalue {self.packed} %words, {len(self.words)}")
        self.words.append(value)
        return f"%word{len(self.words) - 1}"

    def put(self, array: str, position: int, value: str) -> None:
        place = f"%place{len(self.lines)}"
        self.lines += [f"{place} = getelementptr i64, ptr {array}, i64 {position}", f"store {value}, ptr {place}"]

    def choose(self, low: int, high: int, first_block: str) -> None:
        """Find by bisection which of the sections from `low` to `high` this block is in, and run it."""
        if high - low > 1:
            middle = (low + high) // 2
            boundary = self.word(self.starts[middle])
            self.lines += [
                f"%is_before{middle} = icmp ult i64 %block, {boundary}",
                f"br i1 %is_before{middle}, label %before{middle}, label %from{middle}",
                f"before{middle}:",
            ]
            self.choose(low, middle, first_block)
            self.lines.append(f"from{middle}:")
            self.choose(middle, high, boundary)
            return
        _, source, params = self.run[low]
        for at, (param, value) in enumerate(zip(params, self.resolved[low])):
            self.put(f"%params{low}", at, f"i64 {value if isinstance(param, tuple) else self.word(value)}")
        self.lines += [
            f"%own_block{low} = sub i64 %block, {first_block}",
            f"call void @{self.names[source.body]}(ptr %operands, ptr %params{low}, i64 %own_block{low}, i64 %thread)"
            " alwaysinline",
            "ret void",
        ]

    def kernel(self) -> Kernel:
        takes_table = len(self.holders) > _MAX_ARGUMENT_WORDS
        arguments = ["ptr %operands"] if takes_table else [f"ptr %array{at}" for at in range(len(self.holders))]
        self.lines += [f"%params{at} = alloca [{len(each.params)} x i64]" for at, each in enumerate(self.run)]
        if not takes_table:
            self.lines.append(f"%operands = alloca [{len(arguments)} x ptr]")
            for at, argument in enumerate(arguments):
                self.put("%operands", at, argument)
        for name, register in (("block", "ctaid"), ("thread", "tid")):
            self.lines += [
                f"%{register} = call i32 @llvm.nvvm.read.ptx.sreg.{register}.x()",
                f"%{name} = zext i32 %{register} to i64",
            ]
        self.choose(0, len(self.run), "0")
        arguments += [f"{self.packed} %words"] if self.packed else []
        lines = [
            "declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()",
            "declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()",
            f'define ptx_kernel void @{ENTRY}({", ".join(arguments)}) nounwind "nvvm.maxntid"="{THREADS_PER_BLOCK}" {{',
            *self.lines,
            "}",
        ]
        bodies = {self.names[each.source.body]: each.source for each in self.run}
        return Kernel(bodies, "\n".join(lines), list(self.holders), self.words, takes_table, self.starts[-1])


def kernels_for(sections: Sequence[Section]) -> Iterator[tuple[Kernel, list[Section]]]:
    """Kernels that have the effect of running `sections` in order, each with the sections that it holds."""
    for wave in _waves(sections):
        for run in _launches(wave):
            yield _Entry(run).kernel(), [each.section for each in run]
