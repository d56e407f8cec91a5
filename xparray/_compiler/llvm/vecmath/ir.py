"""A small typed expression language that writes LLVM IR as text.

Operators on `Float`, `Int` and `Mask` append one instruction to the `Function` the value belongs to. Every value in
a function has that function's number of lanes; Python numbers become constants of the other operand's type.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

_UNLIKELY = '!prof !{!"branch_weights", i32 1, i32 1000}'
V = TypeVar("V", bound="Value")


@dataclass(frozen=True)
class Format:
    """An IEEE 754 binary format."""

    llvm_name: str
    fraction_bits: int
    bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def integer_threshold(self) -> float:
        """Every float from here up is an integer."""
        return 2.0**self.fraction_bits


FORMATS = {32: Format("float", 23, 127), 64: Format("double", 52, 1023)}


class Function:
    """The body of one function being written, and the globals it needs."""

    def __init__(self, lanes: int, fma: bool, definitions: dict[str, str]) -> None:
        self.lanes = lanes
        self.fma = fma
        self.definitions = definitions
        self.lines: list[str] = []
        self.block = ""
        self.start_block("entry")

    def type_of(self, element: str) -> str:
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def fresh_name(self, prefix: str) -> str:
        return f"{prefix}{len(self.lines)}"

    def emit(self, instruction: str) -> str:
        name = self.fresh_name("%v")
        self.lines.append(f"  {name} = {instruction}")
        return name

    def start_block(self, label: str) -> None:
        self.block = label
        self.lines.append(f"{label}:")

    def finish(self, symbol: str, parameters: Sequence[str], result: Value, attributes: str) -> None:
        header = f"define internal {result.type} @{symbol}({', '.join(parameters)}) {attributes} {{"
        self.definitions[symbol] = "\n".join([header, *self.lines, f"  ret {result}", "}\n"])


class Value:
    """An SSA value or a constant; `str` gives it with its type, as an operand list needs it."""

    __slots__ = ("bits", "function", "name", "type")

    def __init__(self, function: Function, bits: int, name: str) -> None:
        self.function = function
        self.bits = bits
        self.name = name
        self.type = function.type_of(self.element())

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("an IR value has no truth value while the IR is being written; use select or rarely")

    def element(self) -> str:
        return f"i{self.bits}"

    def literal(self, number: float) -> str:
        return str(int(number) % (1 << self.bits))

    def named(self: V, name: str) -> V:
        return type(self)(self.function, self.bits, name)

    def like(self: V, other: V | float) -> V:
        """`other` as a value of this type."""
        if isinstance(other, Value):
            assert other.type == self.type and other.function is self.function
            return other
        text = self.literal(other)
        return self.named(text if self.function.lanes == 1 else f"splat ({self.element()} {text})")

    def binary(self: V, opcode: str, other: V | float) -> V:
        return self.named(self.function.emit(f"{opcode} {self}, {self.like(other).name}"))

    def compare(self: V, predicate: str, other: V | float) -> Mask:
        return Mask(self.function, 1, self.binary(predicate, other).name)

    def cast(self, opcode: str, kind: type[V], bits: int) -> V:
        target = kind(self.function, bits, "")
        return target.named(self.function.emit(f"{opcode} {self} to {target.type}"))

    def intrinsic(self: V, name: str, *others: Value) -> V:
        lanes = self.function.lanes
        element = f"f{self.bits}" if isinstance(self, Float) else self.element()
        symbol = f"llvm.{name}.{f'v{lanes}' if lanes > 1 else ''}{element}"
        operands: list[Value] = [self, *others]
        if symbol not in self.function.definitions:
            self.function.definitions[symbol] = f"declare {self.type} @{symbol}({', '.join(v.type for v in operands)})"
        return self.named(self.function.emit(f"call {self.type} @{symbol}({', '.join(map(str, operands))})"))


class Mask(Value):
    """One truth value per lane."""

    __slots__ = ()

    def __and__(self, other: Mask) -> Mask:
        return self.binary("and", other)

    def __or__(self, other: Mask) -> Mask:
        return self.binary("or", other)

    def __xor__(self, other: Mask) -> Mask:
        return self.binary("xor", other)

    def __invert__(self) -> Mask:
        return self.binary("xor", 1)

    def packed(self) -> str:
        """An operand holding one bit per lane."""
        lanes = self.function.lanes
        return f"i{lanes} {self.function.emit(f'bitcast {self} to i{lanes}')}"


class Int(Value):
    """Wrapping integers. `>>` is logical; `<` and `>` are signed."""

    __slots__ = ()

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
        return self.intrinsic("ctlz", Mask(self.function, 1, "false"))

    def as_float(self) -> Float:
        """The float with these bits."""
        return self.cast("bitcast", Float, self.bits)


class Float(Value):
    """Floats with IEEE arithmetic. Comparisons are false for NaN."""

    __slots__ = ()

    @property
    def format(self) -> Format:
        return FORMATS[self.bits]

    def element(self) -> str:
        return FORMATS[self.bits].llvm_name

    def literal(self, number: float) -> str:
        if self.bits == 32:  # LLVM spells a float as the double of the same value
            (number,) = struct.unpack("f", struct.pack("f", number))
        return "0x" + struct.pack(">d", number).hex()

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
        return self.named(self.function.emit(f"fneg {self}"))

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
    return if_true.named(mask.function.emit(f"select {mask}, {if_true}, {if_true.like(if_false)}"))


def override(value: V, mask: Mask, replacement: V | float) -> V:
    """`value`, with `replacement` in the lanes of `mask`."""
    return select(mask, value.like(replacement), value)


def sqrt(x: Float) -> Float:
    return x.intrinsic("sqrt")


def copysign(magnitude: Float, sign: Float) -> Float:
    return magnitude.intrinsic("copysign", sign)


def mul_add(a: Float, b: Float | float, c: Float | float) -> Float:
    """a b + c, rounded once where the target has the instruction and twice elsewhere."""
    return a.intrinsic("fma", a.like(b), a.like(c)) if a.function.fma else a * b + c


def load_word(table: str, words: Sequence[int], index: Int) -> Int:
    """`words[index]` from a constant table of 64-bit words. Scalar functions only."""
    function = index.function
    if table not in function.definitions:
        entries = ", ".join(f"i64 {word}" for word in words)
        function.definitions[table] = f"@{table} = internal constant [{len(words)} x i64] [{entries}]"
    address = function.emit(f"getelementptr i64, ptr @{table}, {index}")
    return Int(function, 64, function.emit(f"load i64, ptr {address}"))


def rarely(mask: Mask, usual: Sequence[Float], unusual: Callable[[], Sequence[Float]]) -> list[Float]:
    """`unusual()` if any lane of `mask` is set, else `usual`. It must leave the other lanes as they are."""
    function = mask.function
    taken = function.emit(f"icmp ne {mask.packed()}, 0")
    before, rare, after = function.block, function.fresh_name("rare"), function.fresh_name("after")
    function.lines.append(f"  br i1 {taken}, label %{rare}, label %{after}, {_UNLIKELY}")
    function.start_block(rare)
    replacements = unusual()
    rare_end = function.block
    function.lines.append(f"  br label %{after}")
    function.start_block(after)
    return [
        old.named(function.emit(f"phi {old.type} [{old.name}, %{before}], [{new.name}, %{rare_end}]"))
        for old, new in zip(usual, replacements, strict=True)
    ]


def patch(value: Float, mask: Mask, replacement: Callable[[], Float]) -> Float:
    """Like `override`, but `replacement()` runs only when some lane needs it."""
    return rarely(mask, [value], lambda: [select(mask, replacement(), value)])[0]


def do_while(initial: Sequence[V], step: Callable[..., tuple[Sequence[V], Mask]]) -> Sequence[V]:
    """Repeat `state, again = step(*state)` until `again` is false. Scalar functions only."""
    function = initial[0].function
    before, loop, after = function.block, function.fresh_name("loop"), function.fresh_name("after")
    function.lines.append(f"  br label %{loop}")
    function.start_block(loop)
    first_phi = len(function.lines)
    state = [value.named(function.emit(f"phi {value.type} [{value.name}, %{before}]")) for value in initial]
    updated, again = step(*state)
    for line, value in enumerate(updated, first_phi):
        function.lines[line] += f", [{value.name}, %{function.block}]"
    function.lines.append(f"  br {again}, label %{loop}, label %{after}")
    function.start_block(after)
    return updated


def symbol_for(name: str, bits: int, lanes: int, fma: bool) -> str:
    return f"xp_{name}_f{bits}x{lanes}{'_fma' if fma else ''}"


def define(body: Callable[..., Float], bits: int, arity: int, function: Function, attributes: str) -> str:
    """Write `body` into the empty `function`, unless it is already defined, and return its symbol."""
    symbol = symbol_for(body.__name__.strip("_"), bits, function.lanes, function.fma)
    if symbol not in function.definitions:
        parameters = [Float(function, bits, f"%x{i}") for i in range(arity)]
        function.finish(symbol, [str(p) for p in parameters], body(*parameters), attributes)
    return symbol


def call_cold(body: Callable[..., Float], *arguments: Float) -> Float:
    """`body(*arguments)`, compiled once out of line."""
    first = arguments[0]
    caller = first.function
    symbol = define(body, first.bits, len(arguments), Function(caller.lanes, caller.fma, caller.definitions), "#1")
    return first.named(caller.emit(f"call {first.type} @{symbol}({', '.join(map(str, arguments))})"))


def patch_each_lane(value: Float, mask: Mask, body: Callable[..., Float], *arguments: Float) -> Float:
    """`value`, with the lanes of `mask` replaced one at a time by the scalar `body(*arguments)`, out of line."""
    caller = value.function
    if caller.lanes == 1:
        return rarely(mask, [value], lambda: [call_cold(body, *arguments)])[0]
    scalar = define(body, value.bits, len(arguments), Function(1, caller.fma, caller.definitions), "#1")
    symbol = f"{scalar}_each{caller.lanes}"
    caller.definitions[symbol] = _lane_loop(symbol, scalar, value, len(arguments))
    caller.definitions["llvm.cttz.i64"] = "declare i64 @llvm.cttz.i64(i64, i1)"

    def call() -> list[Float]:
        operands = ", ".join([mask.packed(), *map(str, (value, *arguments))])
        return [value.named(caller.emit(f"call {value.type} @{symbol}({operands})"))]

    return rarely(mask, [value], call)[0]


def _lane_loop(symbol: str, scalar: str, value: Float, arity: int) -> str:
    vector, element, lanes = value.type, value.element(), value.function.lanes
    parameters = ", ".join(f"{vector} %x{i}" for i in range(arity))
    spills = "\n".join(f"  %m{i} = alloca {vector}\n  store {vector} %x{i}, ptr %m{i}" for i in range(arity))
    loads = "\n".join(
        f"  %p{i} = getelementptr {element}, ptr %m{i}, i64 %lane\n  %a{i} = load {element}, ptr %p{i}"
        for i in range(arity)
    )
    # Lane 0 is the lowest bit of a packed mask on little-endian targets, which all of ours are.
    return f"""define internal {vector} @{symbol}(i{lanes} %mask, {vector} %usual, {parameters}) #1 {{
entry:
{spills}
  %values = alloca {vector}
  store {vector} %usual, ptr %values
  %all = zext i{lanes} %mask to i64
  br label %loop
loop:
  %left = phi i64 [%all, %entry], [%rest, %loop]
  %lane = call i64 @llvm.cttz.i64(i64 %left, i1 true)
{loads}
  %result = call {element} @{scalar}({", ".join(f"{element} %a{i}" for i in range(arity))})
  %slot = getelementptr {element}, ptr %values, i64 %lane
  store {element} %result, ptr %slot
  %below = sub i64 %left, 1
  %rest = and i64 %left, %below
  %again = icmp ne i64 %rest, 0
  br i1 %again, label %loop, label %done
done:
  %patched = load {vector}, ptr %values
  ret {vector} %patched
}}
"""
