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
from ..._core.sites import Site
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
    site: Site | None = None  # if it may raise


@dataclass(eq=False)
class WriteBack:
    """Copies a new value into the buffer where it belongs: an input that was written, or a loop's."""

    source: Buffer
    destination: Buffer


@dataclass(eq=False)
class Swap:
    """Exchanges the contents of two buffers of one type, which are `Owner.RUN`'s, without copying them."""

    first: Buffer
    second: Buffer


class Rows(NamedTuple):
    """On each step of a loop, `row` is that step's part of `whole`."""

    whole: Buffer
    row: Buffer


@dataclass(eq=False)
class Loop:
    """Runs `body` `count` times, or while that buffer is true.

    What one step leaves for the next is in buffers that were filled before the loop.
    """

    count: int | Buffer
    body: "list[Instruction]"
    scanned: list[Rows] = field(default_factory=list)
    stacked: list[Rows] = field(default_factory=list)
    reverse: bool = False
    lasting: set[Buffer] = field(default_factory=set)  # what is live before or after it, once memory is planned

    @property
    def blocks(self) -> "tuple[list[Instruction], ...]":
        return (self.body,)


@dataclass(eq=False)
class Branch:
    condition: Buffer
    if_true: "list[Instruction]"
    if_false: "list[Instruction]"
    lasting: set[Buffer] = field(default_factory=set)

    @property
    def blocks(self) -> "tuple[list[Instruction], ...]":
        return self.if_true, self.if_false


Control = Loop | Branch
Instruction = Allocate | Free | Launch | Call | WriteBack | Swap | Control


class Surroundings(NamedTuple):
    """What a pass over one block of instructions must know of the rest."""

    needed: set[Buffer]  # what is used outside the block
    changing: set[Buffer] | None  # if the block is a loop's body, what the loop writes
    before: list[Instruction]  # takes what is to run once, before that loop


def flattened(body: Iterable[Instruction]) -> Iterator[Instruction]:
    """Every instruction, with those within a loop or a branch after it."""
    for instruction in body:
        yield instruction
        for block in instruction.blocks if isinstance(instruction, Control) else ():
            yield from flattened(block)


def accesses(instruction: Instruction) -> tuple[list[Buffer], list[Buffer]]:
    """The buffers that an instruction reads, and those that it writes."""
    reads: list[Buffer] = []
    writes: list[Buffer] = []
    for each in flattened([instruction]):
        match each:
            case Launch(_, kernels):
                for kernel in kernels:
                    reads += kernel.reads
                    writes += kernel.results + kernel.scratch
            case Call():
                reads += [operand.buffer for operand in each.operands]
                writes += [each.result] * (each.delivery is not Delivery.NOTHING)
            case WriteBack(source, destination):
                reads.append(source)
                writes.append(destination)
            case Swap(first, second):
                writes += first, second
            case Loop(count, _, scanned, stacked):
                reads += [rows.whole for rows in scanned] + ([] if isinstance(count, int) else [count])
                writes += [buffer for rows in stacked for buffer in rows] + [rows.row for rows in scanned]
            case Branch(condition):
                reads.append(condition)
    return reads, writes


def library_results(body: Iterable[Instruction]) -> set[Buffer]:
    """The buffers whose memory a library allocates."""
    calls = [each for each in flattened(body) if isinstance(each, Call)]
    return {call.result for call in calls if call.delivery in (Delivery.ARRAY, Delivery.TUPLE)}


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
