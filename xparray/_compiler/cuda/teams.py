"""How the threads of a team combine their totals: by shuffles within a warp, and through shared memory between warps.

Every thread of the block must reach these instructions, so they stand in no loop and under no condition.
"""

from functools import reduce

from ..._core import primitives as p
from ..._core.dtypes import int32, int64
from ..._core.ops import Op
from ..llvm.arithmetic import Arithmetic
from ..llvm.assembly import Register, integer
from .layout import THREADS_PER_BLOCK

_WARP = 32
_SHUFFLE, _BARRIER, _EXCHANGE = "llvm.nvvm.shfl.sync.idx.i32", "llvm.nvvm.barrier0", "exchange"


class Team:
    """The threads of a block whose numbers differ only in the bits of `mask`."""

    def __init__(self, arithmetic: Arithmetic, thread: Register, size: int, is_interleaved: bool) -> None:
        self.arithmetic, self.asm, self.thread = arithmetic, arithmetic.asm, thread
        teams, asm = THREADS_PER_BLOCK // size, self.asm
        lowest = teams if is_interleaved else 1
        self.mask = (size - 1) * lowest
        low, high = (asm.binary(op, thread, teams if is_interleaved else size) for op in ("urem", "udiv"))
        # Which team of the block this thread is in, and which member of it.
        self.number, self.member = (low, high) if is_interleaved else (high, low)

    def combined(self, combiner: Op, total: Register) -> Register:
        """The team's total, with the same bits in every member."""
        asm, apply = self.asm, self.arithmetic.apply
        for bit in (16, 8, 4, 2, 1):
            if bit & self.mask:
                total = apply(combiner, total, self._from_thread(total, asm.binary("xor", self.thread, bit)))
        first = asm.binary("and", self.thread, ~self.mask)
        if self.mask >= _WARP:
            warps = [at for at in range(0, THREADS_PER_BLOCK, _WARP) if at & self.mask == at]
            totals = self._from_warps(total, [asm.binary("or", first, at) for at in warps])
            return reduce(lambda a, b: apply(combiner, a, b), totals)
        # Which of two zeros is the greater depends on their order, and that differs among the members.
        depends_on_order = self.mask and total.dtype._kind == "f" and combiner in (p.MAXIMUM, p.MINIMUM)
        return self._from_thread(total, first) if depends_on_order else total

    def _to_word(self, x: Register) -> Register:
        bits = self.asm.convert("bitcast", x, integer(x.dtype._bits)) if x.dtype._kind == "f" else x
        return self.arithmetic.cast(bits, int64)

    def _from_word(self, word: Register, like: Register) -> Register:
        if like.dtype._kind != "f":
            return self.arithmetic.cast(word, like.dtype)
        return self.asm.convert("bitcast", self.arithmetic.cast(word, integer(like.dtype._bits)), like.dtype)

    def _from_thread(self, x: Register, thread: Register) -> Register:
        """What another thread of this warp has in `x`. A shuffle moves 32 bits."""
        asm, word = self.asm, self._to_word(x)
        asm.definitions[_SHUFFLE] = f"declare i32 @{_SHUFFLE}(i32, i32, i32, i32)"
        lane = asm.convert("trunc", asm.binary("and", thread, _WARP - 1), int32)
        halves = []
        for shift in range(0, x.dtype._bits, 32):
            half = asm.convert("trunc", asm.binary("lshr", word, shift), int32)
            moved = asm.put(f"call i32 @{_SHUFFLE}(i32 -1, {half}, {lane}, i32 {_WARP - 1})", int32, 1)
            halves.append(asm.binary("shl", asm.convert("zext", moved, int64), shift))
        return self._from_word(reduce(lambda a, b: asm.binary("or", a, b), halves), x)

    def _from_warps(self, x: Register, threads: list[Register]) -> list[Register]:
        """What some threads of this block have in `x`."""
        asm = self.asm
        asm.definitions[_BARRIER] = f"declare void @{_BARRIER}()"
        asm.definitions[_EXCHANGE] = (
            f"@{_EXCHANGE} = internal addrspace(3) global [{THREADS_PER_BLOCK} x i64] undef, align 8"
        )

        def slot(thread: Register) -> str:
            return f"ptr addrspace(3) {asm.raw(f'getelementptr i64, ptr addrspace(3) @{_EXCHANGE}, {thread}')}, align 8"

        store = f"store {self._to_word(x)}, {slot(self.thread)}"
        asm.lines += [store, f"call void @{_BARRIER}()"]
        words = [asm.put(f"load i64, {slot(thread)}", int64, 1) for thread in threads]
        asm.lines.append(f"call void @{_BARRIER}()")  # before the next exchange overwrites these
        return [self._from_word(word, x) for word in words]
