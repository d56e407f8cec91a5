"""Operators over the builder's registers, so that the routines read as formulas.

Each operator on a `Float`, `Int` or `Mask` writes one instruction. A Python number becomes a constant of the other
operand's type.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ...._core.dtypes import bool_, float32, float64, int64
from ..assembly import COLD, Assembler, Register, integer, literal

V = TypeVar("V", bound="Value")


@dataclass(frozen=True)
class Format:
    """An IEEE 754 binary format."""

    fraction_bits: int
    bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def integer_threshold(self) -> float:
        """Every float from here up is an integer."""
        return 2.0**self.fraction_bits


_FORMATS = {32: Format(23, 127), 64: Format(52, 1023)}
_FLOATS = {32: float32, 64: float64}


class Value:
    """A register, and the function that it belongs to."""

    def __init__(self, asm: Assembler, register: Register) -> None:
        self.asm, self.register, self.bits = asm, register, register.dtype._bits

    def __bool__(self) -> bool:
        raise TypeError("an IR value has no truth value while the IR is being written; use select or rarely")

    def holding(self: V, register: Register) -> V:
        return type(self)(self.asm, register)

    def like(self: V, other: V | float) -> V:
        """`other` as a value of this type."""
        if isinstance(other, Value):
            assert other.register.dtype is self.register.dtype and other.asm is self.asm
            return other
        return self.holding(literal(other, self.register.dtype, self.register.lanes))

    def binary(self: V, instruction: str, other: V | float) -> V:
        return self.holding(self.asm.binary(instruction, self.register, self.like(other).register))

    def compare(self: V, predicate: str, other: V | float) -> Mask:
        return Mask(self.asm, self.binary(predicate, other).register)

    def cast(self, instruction: str, kind: type[V], bits: int) -> V:
        dtype = _FLOATS[bits] if kind is Float else integer(bits)
        return kind(self.asm, self.asm.convert(instruction, self.register, dtype))

    def intrinsic(self: V, name: str, *others: Value) -> V:
        return self.holding(self.asm.intrinsic(name, self.register, *_registers(others)))


def _registers(values: Sequence[Value]) -> list[Register]:
    return [value.register for value in values]


class Mask(Value):
    """One truth value per lane."""

    def __and__(self, other: Mask) -> Mask:
        return self.binary("and", other)

    def __or__(self, other: Mask) -> Mask:
        return self.binary("or", other)

    def __xor__(self, other: Mask) -> Mask:
        return self.binary("xor", other)

    def __invert__(self) -> Mask:
        return self.binary("xor", 1)


class Int(Value):
    """Wrapping integers. `>>` is logical; `<` and `>` are signed."""

    def __add__(self, other: Int | int) -> Int:
        return self.binary("add", other)

    def __sub__(self, other: Int | int) -> Int:
        return self.binary("sub", other)

    def __rsub__(self, other: int) -> Int:
        return self.like(other) - self

    def __mul__(self, other: Int | int) -> Int:
        return self.binary("mul", other)

    def __mod__(self, other: Int | int) -> Int:
        return self.binary("urem", other)

    def __and__(self, other: Int | int) -> Int:
        return self.binary("and", other)

    def __or__(self, other: Int | int) -> Int:
        return self.binary("or", other)

    def __xor__(self, other: Int | int) -> Int:
        return self.binary("xor", other)

    def __lshift__(self, other: Int | int) -> Int:
        return self.binary("shl", other)

    def __rshift__(self, other: Int | int) -> Int:
        return self.binary("lshr", other)

    def __lt__(self, other: Int | int) -> Mask:
        return self.compare("icmp slt", other)

    def __gt__(self, other: Int | int) -> Mask:
        return self.compare("icmp sgt", other)

    def resized(self, bits: int, signed: bool = False) -> Int:
        return self.cast("trunc" if bits < self.bits else "sext" if signed else "zext", Int, bits)

    def leading_zeros(self) -> Int:
        return self.intrinsic("ctlz", Mask(self.asm, literal(False, bool_)))

    def as_float(self) -> Float:
        """The float with these bits."""
        return self.cast("bitcast", Float, self.bits)


class Float(Value):
    """Floats with IEEE arithmetic. Comparisons are false for NaN."""

    @property
    def format(self) -> Format:
        return _FORMATS[self.bits]

    def bits_of(self, number: float) -> int:
        """The encoding of `number` in this value's format."""
        return int.from_bytes(struct.pack(">f" if self.bits == 32 else ">d", number), "big")

    def __add__(self, other: Float | float) -> Float:
        return self.binary("fadd", other)

    def __sub__(self, other: Float | float) -> Float:
        return self.binary("fsub", other)

    def __mul__(self, other: Float | float) -> Float:
        return self.binary("fmul", other)

    def __truediv__(self, other: Float | float) -> Float:
        return self.binary("fdiv", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Float:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Float:
        return self.like(other) / self

    def __neg__(self) -> Float:
        return self.holding(self.asm.unary("fneg", self.register))

    def __abs__(self) -> Float:
        return self.intrinsic("fabs")

    def __lt__(self, other: Float | float) -> Mask:
        return self.compare("fcmp olt", other)

    def __gt__(self, other: Float | float) -> Mask:
        return self.compare("fcmp ogt", other)

    def __ge__(self, other: Float | float) -> Mask:
        return self.compare("fcmp oge", other)

    def equals(self, other: Float | float) -> Mask:
        return self.compare("fcmp oeq", other)

    def is_nan(self) -> Mask:
        return self.compare("fcmp uno", self)

    def sign_bit(self) -> Mask:
        return self.as_int() < 0

    def as_int(self) -> Int:
        """The bits of this float."""
        return self.cast("bitcast", Int, self.bits)

    def resized(self, bits: int) -> Float:
        return self if bits == self.bits else self.cast("fpext" if bits > self.bits else "fptrunc", Float, bits)


def select(mask: Mask, if_true: V, if_false: V | float) -> V:
    return if_true.holding(mask.asm.select(mask.register, if_true.register, if_true.like(if_false).register))


def override(value: V, mask: Mask, replacement: V | float) -> V:
    """`value`, with `replacement` in the lanes of `mask`."""
    return select(mask, value.like(replacement), value)


def sqrt(x: Float) -> Float:
    return x.intrinsic("sqrt")


def copysign(magnitude: Float, sign: Float) -> Float:
    return magnitude.intrinsic("copysign", sign)


def mul_add(a: Float, b: Float | float, c: Float | float) -> Float:
    """a b + c, rounded once where the target has the instruction and twice elsewhere."""
    return a.intrinsic("fma", a.like(b), a.like(c)) if a.asm.has_fma else a * b + c


def load_word(table: str, words: Sequence[int], index: Int) -> Int:
    """`words[index]` from a constant table of 64-bit words. Scalar functions only."""
    asm = index.asm
    if table not in asm.definitions:
        entries = ", ".join(f"i64 {word}" for word in words)
        asm.definitions[table] = f"@{table} = internal constant [{len(words)} x i64] [{entries}]"
    address = asm.raw(f"getelementptr i64, ptr @{table}, {index.register}")
    return Int(asm, asm.put(f"load i64, ptr {address}", int64, 1))


def rarely(mask: Mask, usual: Sequence[Float], unusual: Callable[[], Sequence[Float]]) -> list[Float]:
    """`unusual()` if any lane of `mask` is set, else `usual`. It must leave the other lanes as they are."""
    asm = mask.asm
    merged = asm.rarely(asm.any_lane(mask.register), _registers(usual), lambda: _registers(unusual()))
    return [Float(asm, register) for register in merged]


def patch(value: Float, mask: Mask, replacement: Callable[[], Float]) -> Float:
    """Like `override`, but `replacement()` runs only when some lane needs it."""
    return rarely(mask, [value], lambda: [select(mask, replacement(), value)])[0]


def do_while(initial: Sequence[Int], step: Callable[..., tuple[Sequence[Int], Mask]]) -> Sequence[Int]:
    """Repeat `state, again = step(*state)` until `again` is false. Scalar functions only."""
    asm = initial[0].asm
    with asm.loop(_registers(initial)) as loop:
        state, again = step(*[Int(asm, register) for register in loop.carried])
        loop.carried, loop.again = _registers(state), again.register
    return state


def define(asm: Assembler, formula: Callable[..., Float], like: Sequence[Register], attributes: str) -> str:
    """Add `formula`, for arguments of the types of `like`, to the module of `asm`, and return its symbol."""

    def body(inner: Assembler, *parameters: Register) -> Register:
        return formula(*[Float(inner, parameter) for parameter in parameters]).register

    symbol = f"xp_{formula.__name__.strip('_')}_f{like[0].dtype._bits}x{like[0].lanes}{'_fma' if asm.has_fma else ''}"
    return asm.define(symbol, body, like, attributes)


def call_cold(formula: Callable[..., Float], *arguments: Float) -> Float:
    """`formula(*arguments)`, compiled once out of line."""
    asm, registers = arguments[0].asm, _registers(arguments)
    return Float(asm, asm.call(define(asm, formula, registers, COLD), *registers))


def patch_each_lane(value: Float, mask: Mask, formula: Callable[..., Float], *arguments: Float) -> Float:
    """`value`, with the lanes of `mask` replaced one at a time by the scalar `formula(*arguments)`, out of line."""
    caller, lanes = value.asm, value.register.lanes
    if lanes == 1:
        return rarely(mask, [value], lambda: [call_cold(formula, *arguments)])[0]
    scalar = define(caller, formula, [each.register._replace(lanes=1) for each in arguments], COLD)

    def each_lane(asm: Assembler, usual: Register, chosen: Register, *vectors: Register) -> Register:
        with asm.loop([usual, asm.convert("zext", chosen, int64)]) as loop:
            result, left = loop.carried
            lane = asm.intrinsic("cttz", left, literal(True, bool_))
            found = asm.call(scalar, *[asm.lane(vector, lane) for vector in vectors])
            is_lane = asm.binary("icmp eq", asm.lane_numbers(int64, lanes), asm.splat(lane, lanes))
            result = asm.select(is_lane, asm.splat(found, lanes), result)
            left = asm.binary("and", left, asm.binary("sub", left, 1))
            loop.carried, loop.again = [result, left], asm.binary("icmp ne", left, 0)
        return result

    def patched() -> list[Float]:
        operands = [value.register, caller.packed(mask.register), *_registers(arguments)]
        return [
            value.holding(caller.call(caller.define(f"{scalar}_each{lanes}", each_lane, operands, COLD), *operands))
        ]

    return rarely(mask, [value], patched)[0]
