"""The text of one LLVM function as it is written: names, blocks, types, constants and shuffles."""

import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..._core.dtypes import DType, bool_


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


def type_of(dtype: DType, lanes: int = 1) -> str:
    scalar = (
        "i1"
        if dtype is bool_
        else f"i{dtype._bits}"
        if dtype._kind != "f"
        else "float"
        if dtype._bits == 32
        else "double"
    )
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def literal(number: Any, dtype: DType, lanes: int = 1) -> Register:
    if dtype._kind == "f":
        text = f"0x{struct.unpack('<Q', struct.pack('<d', dtype._numpy.type(number)))[0]:016X}"
    elif dtype is bool_:
        text = "true" if number else "false"
    else:
        half = 1 << (dtype._bits - 1)
        text = str((int(number) + half) % (2 * half) - half)
    return Register(text if lanes == 1 else f"splat ({type_of(dtype)} {text})", dtype, lanes, number)


class Assembler:
    def __init__(self) -> None:
        self.entry: list[str] = []  # what is computed once, before everything else
        self.lines: list[str] = ["start:"]
        self.block = "start"
        self.definitions: dict[str, str] = {}  # the module's other symbols
        self._count = 0

    def name(self, stem: str = "%r") -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def raw(self, instruction: str, at_entry: bool = False) -> str:
        name = self.name()
        (self.entry if at_entry else self.lines).append(f"{name} = {instruction}")
        return name

    def put(self, instruction: str, dtype: DType, lanes: int) -> Register:
        return Register(self.raw(instruction), dtype, lanes)

    def begin(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def binary(self, instruction: str, a: Register, b: Register | int | float) -> Register:
        b = b if isinstance(b, Register) else literal(b, a.dtype, a.lanes)
        return self.put(f"{instruction} {a}, {b.name}", bool_ if "cmp " in instruction else a.dtype, a.lanes)

    def select(self, condition: Register, a: Register, b: Register) -> Register:
        return self.put(f"select {condition}, {a}, {b}", a.dtype, a.lanes)

    def convert(self, instruction: str, x: Register, dtype: DType) -> Register:
        return self.put(f"{instruction} {x} to {type_of(dtype, x.lanes)}", dtype, x.lanes)

    def call(self, symbol: str, *args: Register, inline: bool = False) -> Register:
        text = f"call {args[0].type} @{symbol}({', '.join(map(str, args))})"
        return self.put(f"{text} alwaysinline" if inline else text, args[0].dtype, args[0].lanes)

    def intrinsic(self, name: str, *args: Register) -> Register:
        x = args[0]
        symbol = (
            f"llvm.{name}.{f'v{x.lanes}' if x.lanes > 1 else ''}{'f' if x.dtype._kind == 'f' else 'i'}{x.dtype._bits}"
        )
        self.definitions[symbol] = f"declare {x.type} @{symbol}({', '.join(arg.type for arg in args)})"
        return self.call(symbol, *args)

    def shuffle(self, a: Register, b: Register | None, picks: Iterable[int | None]) -> Register:
        mask = [f"i32 {'poison' if pick is None else pick}" for pick in picks]
        other = f"{a.type} poison" if b is None else str(b)
        return self.put(f"shufflevector {a}, {other}, <{len(mask)} x i32> <{', '.join(mask)}>", a.dtype, len(mask))

    def lane(self, x: Register, position: int) -> Register:
        return self.put(f"extractelement {x}, i32 {position}", x.dtype, 1)

    def from_lanes(self, scalars: list[Register]) -> Register:
        vector = Register("poison", scalars[0].dtype, len(scalars))
        for position, scalar in enumerate(scalars):
            vector = self.put(f"insertelement {vector}, {scalar}, i32 {position}", vector.dtype, vector.lanes)
        return vector

    def splat(self, x: Register, lanes: int) -> Register:
        if x.lanes == lanes:
            return x
        if not x.name.startswith("%"):
            return literal(x.number, x.dtype, lanes)
        first = self.put(f"insertelement {type_of(x.dtype, lanes)} poison, {x}, i32 0", x.dtype, lanes)
        name = self.raw(f"shufflevector {first}, {first.type} poison, <{lanes} x i32> zeroinitializer")
        return Register(name, x.dtype, lanes, x.number)

    def lane_numbers(self, dtype: DType, lanes: int) -> Register:
        return Register(f"<{', '.join(f'{type_of(dtype)} {lane}' for lane in range(lanes))}>", dtype, lanes)
