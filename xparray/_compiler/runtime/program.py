"""A program as data: instructions over buffers. Other modules plan its memory, link it and explain it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from ..._core.backend import Native
from ..._core.devices import Device
from ..._core.ops import Op
from ..._core.shapes import Shape
from ..loops.nests import Buffer, Nest


@dataclass(eq=False)
class Allocate:
    buffer: Buffer


@dataclass(eq=False)
class Free:
    buffer: Buffer


@dataclass(eq=False)
class Kernel:
    """The nests that compute one fused group."""

    nests: list[Nest]
    reads: list[Buffer]
    results: list[Buffer]
    scratch: list[Buffer] = field(default_factory=list)
    ops: Counter[str] = field(default_factory=Counter)  # for `explain`, as is `reason`
    reason: str = ""


@dataclass(eq=False)
class Launch:
    """Runs kernels in order, with no Python between them."""

    device: Device
    kernels: list[Kernel]


class Operand(NamedTuple):
    """A buffer, seen through view ops with their parameters."""

    buffer: Buffer
    views: tuple[tuple[Op, Any], ...] = ()


class Delivery(Enum):
    """How a library call gives its result."""

    NOTHING = "it only checks"
    ARRAY = "it returns a new array"
    TUPLE = "it returns several, which later calls pick out"
    ARGUMENT = "it fills an array that it is given"
    IN_PLACE = "it writes to its first operand"


@dataclass(eq=False)
class Call:
    """Runs an op in the device's library."""

    op: Op
    operands: list[Operand]
    params: Any
    result: Buffer
    delivery: Delivery
    reason: str  # why it is not fused


@dataclass(eq=False)
class WriteBack:
    """Copies a new value into the buffer where it belongs: an input that was written, or a loop's state."""

    source: Buffer
    destination: Buffer


@dataclass(eq=False)
class Loop:
    """Runs `body` `count` times. What one turn leaves for the next is in buffers that were filled before the loop."""

    count: int
    body: "list[Instruction]"


Instruction = Allocate | Free | Launch | Call | WriteBack | Loop


def flattened(body: Iterable[Instruction]) -> Iterator[Instruction]:
    """Every instruction, with those of a loop's body after the loop."""
    for instruction in body:
        yield instruction
        if isinstance(instruction, Loop):
            yield from flattened(instruction.body)


@dataclass
class Program:
    inputs: list[Buffer]
    constants: dict[Buffer, Native]
    body: list[Instruction]
    outputs: list[tuple[Buffer, Shape]]  # each with the shape that the caller sees
    is_mirrored: bool = False  # it works on the transposes of its inputs and outputs
    arena: Buffer | None = None  # the memory that temporaries share, once that is planned

    def instructions(self) -> Iterator[Instruction]:
        return flattened(self.body)

    def launches(self) -> list[Launch]:
        return [each for each in self.instructions() if isinstance(each, Launch)]
