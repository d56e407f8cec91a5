"""The one builder of LLVM IR, for kernels and vector math alike. It writes text, and does not load LLVM."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from ..._core.dtypes import BY_NAME, DType, bool_

# The attribute groups of a module: for routines, for their rarely called helpers, and for kernels.
ROUTINE, COLD, KERNEL = "#0", "#1", "#2"
_UNLIKELY = '!prof !{!"branch_weights", i32 1, i32 1000}'


class Register(NamedTuple):
    """An LLVM value, scalar if `lanes` is 1. Booleans are `i1`."""

    name: str
    dtype: DType
    lanes: int
    number: Any = None  # its value, where that is a constant

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Source(NamedTuple):
    """A kernel's text. Equal bodies are the same kernel."""

    arguments: str
    body: str
    definitions: dict[str, str]


@dataclass
class Loop:
    """The body reads `carried` and replaces it by the next iteration's values, and then sets `again`."""

    carried: list[Register]
    again: Register | None = None


@cache
def integer(bits: int) -> DType:
    """The signed integers of any width, as LLVM has them all."""
    dtype = BY_NAME.get(f"int{bits}")
    if dtype is None:
        dtype = object.__new__(DType)
        dtype._name, dtype._kind, dtype._bits = f"int{bits}", "i", bits
    return dtype


@cache
def type_of(dtype: DType, lanes: int = 1) -> str:
    if lanes > 1:
        return f"<{lanes} x {type_of(dtype)}>"
    if dtype._kind == "f":
        return "float" if dtype._bits == 32 else "double"
    return "i1" if dtype is bool_ else f"i{dtype._bits}"


def literal(number: Any, dtype: DType, lanes: int = 1) -> Register:
    if dtype._kind == "f":  # LLVM spells a float as the double of the same value
        text = "0x" + struct.pack(">d", dtype._numpy.type(number)).hex()
    elif dtype is bool_:
        text = "true" if number else "false"
    else:
        half = 1 << (dtype._bits - 1)
        text = str((int(number) + half) % (2 * half) - half)
    return Register(text if lanes == 1 else f"splat ({type_of(dtype)} {text})", dtype, lanes, number)


class Assembler:
    """One function as it is written, for a target that may have a fused multiply-add."""

    def __init__(self, has_fma: bool, definitions: dict[str, str] | None = None) -> None:
        self.has_fma = has_fma
        self.definitions = {} if definitions is None else definitions  # the module's other symbols
        self.entry: list[str] = []  # what is computed once, before everything else
        self.lines: list[str] = ["start:"]
        self.block = "start"
        self._count = 0

    def body(self, result: Register | None = None) -> str:
        return "\n".join(["entry:", *self.entry, "br label %start", *self.lines, f"ret {result or 'void'}"])

    def name(self, stem: str = "%r") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def raw(self, instruction: str, at_entry: bool = False) -> str:
        name = self.name()
        (self.entry if at_entry else self.lines).append(f"{name} = {instruction}")
        return name

    def put(self, instruction: str, dtype: DType, lanes: int) -> Register:
        return Register(self.raw(instruction), dtype, lanes)

    def unary(self, instruction: str, x: Register) -> Register:
        return self.put(f"{instruction} {x}", x.dtype, x.lanes)

    def binary(self, instruction: str, a: Register, b: Register | int | float) -> Register:
        b = b if isinstance(b, Register) else literal(b, a.dtype, a.lanes)
        return self.put(f"{instruction} {a}, {b.name}", bool_ if "cmp " in instruction else a.dtype, a.lanes)

    def select(self, condition: Register, a: Register, b: Register) -> Register:
        return self.put(f"select {condition}, {a}, {b}", a.dtype, a.lanes)

    def convert(self, instruction: str, x: Register, dtype: DType) -> Register:
        return self.put(f"{instruction} {x} to {type_of(dtype, x.lanes)}", dtype, x.lanes)

    def any_lane(self, mask: Register) -> Register:
        return self.binary("icmp ne", self.packed(mask), 0)

    def packed(self, mask: Register) -> Register:
        """An integer with a bit for each lane. Lane 0 is the lowest on little-endian targets, which all of ours are."""
        return self.put(f"bitcast {mask} to i{mask.lanes}", integer(mask.lanes), 1)

    # Control flow

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def enter(self, label: str) -> None:
        self.lines.append(f"br label %{label}")
        self.begin(label)

    @staticmethod
    def _phi(first: Register, first_block: str, second: Register, second_block: str) -> str:
        return f"phi {first.type} [{first.name}, %{first_block}], [{second.name}, %{second_block}]"

    @contextmanager
    def loop(self, initial: Sequence[Register]) -> Iterator[Loop]:
        """A loop that runs at least once. Afterwards, `carried` holds what the last iteration left."""
        before, head, after = self.block, self.name("loop"), self.name("done")
        self.enter(head)
        place = len(self.lines) - 1
        phis = [Register(self.name(), value.dtype, value.lanes) for value in initial]
        loop = Loop(phis[:])
        yield loop
        for phi, first, last in zip(phis, initial, loop.carried, strict=True):
            self.lines[place] += f"\n{phi.name} = {self._phi(first, before, last, self.block)}"
        self.lines.append(f"br {loop.again}, label %{head}, label %{after}")
        self.begin(after)

    @contextmanager
    def only_if(self, condition: Register, is_rare: bool = False) -> Iterator[None]:
        inside, after = self.name("if"), self.name("after")
        self.lines.append(f"br {condition}, label %{inside}, label %{after}{f', {_UNLIKELY}' * is_rare}")
        self.begin(inside)
        yield
        self.enter(after)

    def leave_for(self, label: str) -> None:
        self.lines.append(f"br label %{label}")
        self.begin(self.name("unreached"))

    def rarely(
        self, condition: Register, usual: Sequence[Register], unusual: Callable[[], Sequence[Register]]
    ) -> list[Register]:
        """``unusual()`` if `condition` holds, and otherwise `usual`, with no time spent on the former."""
        before, rare, after = self.block, self.name("rare"), self.name("after")
        self.lines.append(f"br {condition}, label %{rare}, label %{after}, {_UNLIKELY}")
        self.begin(rare)
        pairs = list(zip(usual, unusual(), strict=True))
        rare_end = self.block
        self.enter(after)
        return [self.put(self._phi(old, before, new, rare_end), old.dtype, old.lanes) for old, new in pairs]

    # Calls. Every function returns the type of its first argument.

    def define(self, symbol: str, body: Callable[..., Register], like: Sequence[Register], attributes: str) -> str:
        """Add ``body(assembler, *parameters)`` to the module, once. The parameters have the types of `like`."""
        if symbol not in self.definitions:
            inner = Assembler(self.has_fma, self.definitions)
            parameters = [Register(inner.name(), each.dtype, each.lanes) for each in like]
            header = f"define internal {like[0].type} @{symbol}({', '.join(map(str, parameters))}) {attributes}"
            self.definitions[symbol] = f"{header} {{\n{inner.body(body(inner, *parameters))}\n}}"
        return symbol

    def call(self, symbol: str, *args: Register, inline: bool = False) -> Register:
        text = f"call {args[0].type} @{symbol}({', '.join(map(str, args))})"
        return self.put(f"{text} alwaysinline" if inline else text, args[0].dtype, args[0].lanes)

    def intrinsic(self, name: str, *args: Register) -> Register:
        x = args[0]
        element = f"{'f' if x.dtype._kind == 'f' else 'i'}{x.dtype._bits}"
        symbol = f"llvm.{name}.{element}" if x.lanes == 1 else f"llvm.{name}.v{x.lanes}{element}"
        if symbol not in self.definitions:
            self.definitions[symbol] = f"declare {x.type} @{symbol}({', '.join(arg.type for arg in args)})"
        return self.call(symbol, *args)

    # Lanes

    def shuffle(self, a: Register, b: Register | None, picks: Iterable[int | None]) -> Register:
        mask = [f"i32 {'poison' if pick is None else pick}" for pick in picks]
        other = f"{a.type} poison" if b is None else str(b)
        return self.put(f"shufflevector {a}, {other}, <{len(mask)} x i32> <{', '.join(mask)}>", a.dtype, len(mask))

    def lane(self, x: Register, position: Register | int) -> Register:
        place = f"i32 {position}" if isinstance(position, int) else position
        return self.put(f"extractelement {x}, {place}", x.dtype, 1)

    def with_lane(self, x: Register, position: int, scalar: Register) -> Register:
        return self.put(f"insertelement {x}, {scalar}, i32 {position}", x.dtype, x.lanes)

    def from_lanes(self, scalars: list[Register]) -> Register:
        vector = Register("poison", scalars[0].dtype, len(scalars))
        for position, scalar in enumerate(scalars):
            vector = self.with_lane(vector, position, scalar)
        return vector

    def splat(self, x: Register, lanes: int) -> Register:
        if x.lanes == lanes:
            return x
        if not x.name.startswith("%"):
            return literal(x.number, x.dtype, lanes)
        first = self.with_lane(Register("poison", x.dtype, lanes), 0, x)
        name = self.raw(f"shufflevector {first}, {first.type} poison, <{lanes} x i32> zeroinitializer")
        return Register(name, x.dtype, lanes, x.number)

    def lane_numbers(self, dtype: DType, lanes: int) -> Register:
        return Register(f"<{', '.join(f'{type_of(dtype)} {lane}' for lane in range(lanes))}>", dtype, lanes)
