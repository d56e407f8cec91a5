"""The kernel that runs every set of blocks, and the table that tells it how.

A step works on one block of each axis, and calls some kernels and routines. All that they need for it, addresses and
bounds alike, is one row of words. That row is the sum of a base row and a row for the block along each axis, so the
table grows with the sum of the numbers of blocks, and not with their product. Scratch memory is on the task's stack.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...llvm.assembly import Source
from ...loops.expressions import Var
from ...loops.nests import Buffer
from ...runtime.launcher import KERNEL_ARGUMENTS

Param = int | tuple[Buffer, int] | Source
# Added to the word that picks a call's function, it leaves the call out of that step.
SKIP = -(1 << 32)

# `%params` holds the sizes below; the addresses; the axes; the calls; the base row; and whatever those point to.
# `%bounds` holds the first step and the one after the last.
_BODY = """
entry:
  %header = load [5 x i64], ptr %params
  %width = extractvalue [5 x i64] %header, 0
  %bytes = extractvalue [5 x i64] %header, 1
  %addresses = extractvalue [5 x i64] %header, 2
  %axes = extractvalue [5 x i64] %header, 3
  %calls = extractvalue [5 x i64] %header, 4
  %address.list = getelementptr i64, ptr %params, i64 5
  %axis.list = getelementptr [3 x i64], ptr %address.list, i64 %addresses
  %call.list = getelementptr [2 x i64], ptr %axis.list, i64 %axes
  %given = getelementptr [2 x i64], ptr %call.list, i64 %calls
  %base = alloca i64, i64 %width, align 64
  %words = alloca i64, i64 %width, align 64
  %scratch = alloca i8, i64 %bytes, align 64
  %range = load [2 x i64], ptr %bounds
  %first = extractvalue [2 x i64] %range, 0
  %stop = extractvalue [2 x i64] %range, 1
  br label %copy
copy:
  %copied = phi i64 [0, %entry], [%copied.next, %copy]
  %copy.from = getelementptr i64, ptr %given, i64 %copied
  %copy.to = getelementptr i64, ptr %base, i64 %copied
  %copy.words = load <8 x i64>, ptr %copy.from, align 8
  store <8 x i64> %copy.words, ptr %copy.to, align 64
  %copied.next = add i64 %copied, 8
  %copy.more = icmp slt i64 %copied.next, %width
  br i1 %copy.more, label %copy, label %locate
locate:
  %located = phi i64 [0, %copy], [%located.next, %locate]
  %address.at = getelementptr [3 x i64], ptr %address.list, i64 %located
  %address = load [3 x i64], ptr %address.at
  %word = extractvalue [3 x i64] %address, 0
  %holder = extractvalue [3 x i64] %address, 1
  %offset = extractvalue [3 x i64] %address, 2
  %is.local = icmp slt i64 %holder, 0
  %operand = select i1 %is.local, i64 0, i64 %holder
  %operand.at = getelementptr ptr, ptr %operands, i64 %operand
  %array = load ptr, ptr %operand.at
  %start = select i1 %is.local, ptr %scratch, ptr %array
  %pointer = getelementptr i8, ptr %start, i64 %offset
  %pointer.at = getelementptr i64, ptr %base, i64 %word
  store ptr %pointer, ptr %pointer.at
  %located.next = add i64 %located, 1
  %locate.more = icmp slt i64 %located.next, %addresses
  br i1 %locate.more, label %locate, label %step
step:
  %number = phi i64 [%first, %locate], [%number.next, %poll]
  br label %axis
axis:
  %which = phi i64 [0, %step], [%which.next, %added]
  %rest = phi i64 [%number, %step], [%rest.next, %added]
  %so.far = phi ptr [%base, %step], [%words, %added]
  %axis.at = getelementptr [2 x i64], ptr %axis.list, i64 %which
  %axis.entry = load [2 x i64], ptr %axis.at
  %blocks = extractvalue [2 x i64] %axis.entry, 0
  %rows = extractvalue [2 x i64] %axis.entry, 1
  %block = urem i64 %rest, %blocks
  %rest.next = udiv i64 %rest, %blocks
  %before = mul i64 %block, %width
  %row.start = add i64 %rows, %before
  %row = getelementptr i64, ptr %params, i64 %row.start
  br label %add
add:
  %at = phi i64 [0, %axis], [%at.next, %add]
  %left.at = getelementptr i64, ptr %so.far, i64 %at
  %right.at = getelementptr i64, ptr %row, i64 %at
  %sum.at = getelementptr i64, ptr %words, i64 %at
  %left = load <8 x i64>, ptr %left.at, align 64
  %right = load <8 x i64>, ptr %right.at, align 8
  %sum = add <8 x i64> %left, %right
  store <8 x i64> %sum, ptr %sum.at, align 64
  %at.next = add i64 %at, 8
  %add.more = icmp slt i64 %at.next, %width
  br i1 %add.more, label %add, label %added
added:
  %which.next = add i64 %which, 1
  %axis.more = icmp slt i64 %which.next, %axes
  br i1 %axis.more, label %axis, label %consider
consider:
  %call = phi i64 [0, %added], [%call.next, %called]
  %call.at = getelementptr [2 x i64], ptr %call.list, i64 %call
  %call.entry = load [2 x i64], ptr %call.at
  %call.word = extractvalue [2 x i64] %call.entry, 0
  %call.params = extractvalue [2 x i64] %call.entry, 1
  %choice.at = getelementptr i64, ptr %words, i64 %call.word
  %choice = load i64, ptr %choice.at
  %skipped = icmp slt i64 %choice, 0
  br i1 %skipped, label %called, label %run
run:
  %function.at = getelementptr i64, ptr %params, i64 %call.params
  %function = load ptr, ptr %function.at
  %its.params = getelementptr i64, ptr %function.at, i64 1
  %its.bounds = getelementptr i64, ptr %choice.at, i64 1
  call void %function(ptr %words, ptr %its.params, ptr %its.bounds, ptr %watch)
  br label %called
called:
  %call.next = add i64 %call, 1
  %call.more = icmp slt i64 %call.next, %calls
  br i1 %call.more, label %consider, label %stepped
stepped:
  %number.next = add i64 %number, 1
  %step.more = icmp slt i64 %number.next, %stop
  br i1 %step.more, label %poll, label %end
poll:
  %ask = load ptr, ptr %watch
  %stopped = call i1 %ask(ptr %watch)
  br i1 %stopped, label %end, label %step
end:
  ret void
"""
STEPPER = Source(KERNEL_ARGUMENTS, _BODY, {})


class Word(NamedTuple):
    """A number, plus one more for the block along each of some axes. With a `buffer`, it counts bytes from there."""

    base: int = 0
    by_block: Mapping[Var, Sequence[int]] = {}
    buffer: Buffer | None = None


class Table:
    """Collects the calls of a step. `blocks` has the number along each axis, the one that changes fastest first."""

    def __init__(self, blocks: Mapping[Var, int], scratch: Mapping[Buffer, int], scratch_bytes: int) -> None:
        self.blocks, self.scratch, self.scratch_bytes = blocks, scratch, scratch_bytes
        self.words: list[Word] = []
        self.calls: list[tuple[int, list[Param]]] = []

    def add(self, word: Word) -> int:
        """Gives its position, by which a kernel finds it among its operands."""
        self.words.append(word)
        return len(self.words) - 1

    def call(
        self, source: Source, params: Sequence[int], skips: Mapping[Var, Sequence[int]], words: list[Word]
    ) -> None:
        self.calls.append((self.add(Word(0, skips)), [source, *params]))
        self.words += words

    def params(self) -> tuple[list[Param], list[int]]:
        """Those that name buffers and functions, and the plain numbers that follow them."""
        width = -(-len(self.words) // 8) * 8
        base = [0] * width
        rows = {axis: [0] * (width * count) for axis, count in self.blocks.items()}
        addresses: list[Param] = []
        for at, (number, by_block, buffer) in enumerate(self.words):
            for axis, numbers in by_block.items():
                if axis in rows:
                    rows[axis][at::width] = numbers
                else:
                    number += numbers[0]
            if buffer is None:
                base[at] = number
            else:
                addresses += (
                    [at, -1, self.scratch[buffer] + number] if buffer in self.scratch else [at, (buffer, number), 0]
                )
        tables = list(rows.values()) or [[0] * width]
        header: list[Param] = [width, self.scratch_bytes, len(addresses) // 3, len(tables), len(self.calls), *addresses]
        own = [params for _, params in self.calls]
        lengths = [*map(len, own), *map(len, tables)]
        starts = list(itertools.accumulate(lengths, initial=len(header) + 2 * len(lengths) + width))
        axes = zip([len(table) // width for table in tables], starts[len(own) :])
        calls = zip([word for word, _ in self.calls], starts)
        return [*header, *itertools.chain(*axes, *calls, base, *own)], [*itertools.chain(*tables)]
