"""Writes a nest as a CUDA kernel in which each thread does one iteration."""

from typing import NamedTuple

from ..._core.dtypes import int64
from ..llvm.arithmetic import MATH_COST
from ..llvm.assembly import Register, Source
from ..llvm.costs import cost_of
from ..llvm.emit import Emitter
from ..loops.expressions import Var, walk
from ..loops.nests import Buffer, Nest, iterations, resolved_params

ENTRY, BODY = "xparray_kernel", "body"
THREADS_PER_BLOCK = 256
# Every GPU takes 4 KiB of arguments. A kernel that needs more reads them from a table in its memory.
_MAX_ARGUMENT_WORDS = 512
# Up to this many iterations, a position times a reciprocal fits in 64 bits.
_MAX_SHORT_GRID = 2**31
# Beyond this many math routines a kernel calls them, as inlining each would make the driver's compiler slow.
_MAX_INLINED_MATH = 24


class Kernel(NamedTuple):
    """Its arguments are an array for each of `holders` and then `words` by value, or else one table of both."""

    body: Source
    entry: str  # the text of the function that is launched, which calls the body
    holders: list[Buffer]
    words: list[int]
    takes_table: bool
    blocks: int


class _ThreadEmitter(Emitter):
    """Writes ``void body(ptr %operands, ptr %params, i64 %thread)``."""

    def __init__(self, nest: Nest) -> None:
        super().__init__(has_fma=True)
        asm, size = self.asm, iterations(nest.variables)
        self.arithmetic.inlines_math = (
            sum(cost_of(expr) == MATH_COST for expr in walk(nest.values)) <= _MAX_INLINED_MATH
        )
        rest = Register("%thread", int64, 1)
        is_inside = asm.binary("icmp ult", rest, self.access.integer(size, "iterations"))
        asm.lines += [f"br {is_inside}, label %inside, label %outside", "outside:", "ret void"]
        asm.begin("inside")
        # Neighbouring threads differ in the innermost variable, so that their accesses coalesce.
        positions = []
        for var in reversed(nest.variables[1:]):
            extent = self.access.integer(var.extent, (var, "extent"))
            outer = self.quotient(rest, var) if size <= _MAX_SHORT_GRID else asm.binary("udiv", rest, extent)
            positions.append(asm.binary("sub", rest, asm.binary("mul", outer, extent)))
            rest = outer
        for var, position in zip(nest.variables, [rest, *reversed(positions)]):
            self.bind(var, position)
        self.compute(nest.values)
        self.store(nest.stores)

    def quotient(self, position: Register, var: Var) -> Register:
        """``position // var.extent`` without dividing, for which a GPU has no instruction."""
        factor, shift = reciprocal(var.extent)
        product = self.asm.binary("mul", position, self.access.integer(factor, (var, "reciprocal")))
        return self.asm.binary("lshr", product, self.access.integer(shift, (var, "shift")))


def reciprocal(divisor: int) -> tuple[int, int]:
    """A factor and a shift for which ``n * factor >> shift == n // divisor`` whenever ``0 <= n < 2**31``."""
    shift = 31 + (divisor - 1).bit_length()
    return -(-(1 << shift) // divisor), shift


def _entry(arguments: str, setup: list[str]) -> str:
    lines = [
        *setup,
        "%block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()",
        "%lane = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()",
        "%wide_block = zext i32 %block to i64",
        "%wide_lane = zext i32 %lane to i64",
        f"%first = mul i64 %wide_block, {THREADS_PER_BLOCK}",
        "%thread = add i64 %first, %wide_lane",
        f"call void @{BODY}(ptr %operands, ptr %params, i64 %thread) alwaysinline",
        "ret void",
    ]
    return "\n".join(
        [
            "declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()",
            "declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()",
            f'define ptx_kernel void @{ENTRY}({arguments}) nounwind "nvvm.maxntid"="{THREADS_PER_BLOCK}" {{',
            *lines,
            "}",
        ]
    )


def _entry_by_value(params: list[int | tuple[Buffer, int]], words: list[int], operands: int) -> str:
    """Lays the arguments out in the two arrays that a body reads.

    Which operand an access uses is written as a constant, so that LLVM turns both arrays back into registers.
    """
    packed = f"[{len(words)} x i64]"
    setup = [f"%operands = alloca [{operands} x ptr]", f"%params = alloca {packed}"]
    for at in range(operands):
        setup += [
            f"%operand{at} = getelementptr ptr, ptr %operands, i64 {at}",
            f"store ptr %array{at}, ptr %operand{at}",
        ]
    for at, param in enumerate(params):
        setup += [
            f"%word{at} = extractvalue {packed} %words, {at}",
            f"%param{at} = getelementptr i64, ptr %params, i64 {at}",
            f"store i64 {words[at] if isinstance(param, tuple) else f'%word{at}'}, ptr %param{at}",
        ]
    return _entry(", ".join([*[f"ptr %array{at}" for at in range(operands)], f"{packed} %words"]), setup)


def kernel_for(nest: Nest) -> Kernel:
    emitter = _ThreadEmitter(nest)
    holders: dict[Buffer, int] = {}
    words = resolved_params(emitter.access.params, holders)
    takes_table = len(holders) + len(words) > _MAX_ARGUMENT_WORDS
    if takes_table:
        entry = _entry("ptr %operands", [f"%params = getelementptr ptr, ptr %operands, i64 {len(holders)}"])
    else:
        entry = _entry_by_value(emitter.access.params, words, len(holders))
    body = emitter.source("ptr %operands, ptr %params, i64 %thread")
    return Kernel(body, entry, list(holders), words, takes_table, -(-iterations(nest.variables) // THREADS_PER_BLOCK))
