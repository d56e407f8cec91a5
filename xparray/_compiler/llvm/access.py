"""Run-time parameters, addresses, loads and stores of one kernel.

Sizes, strides, offsets and most constants are parameters rather than text, so the same program at another
length, or on another slice, is the same kernel.
"""

import math
from typing import Any

import numpy as np

from ..._core.dtypes import DType, bool_, int64, uint8
from ..loops.expressions import Affine
from ..loops.nests import SHORT, Buffer
from .assembly import Assembler, Register, literal, type_of

# An access this close to an earlier one of the same pattern, as in a stencil, is addressed from it.
_NEAR = 16


class Access:
    """Writes memory instructions for a function with the arguments ``%operands`` and ``%params``.

    `params` holds ints, and a buffer wherever the launcher must put the position of its holder in ``%operands``,
    followed by the holder's byte offset.
    """

    def __init__(self, assembler: Assembler) -> None:
        self.asm = assembler
        self.params: list[int | tuple[Buffer, int]] = []
        self.atoms: dict[Any, Register] = {}  # the scalar or vector value of each variable and atom now in scope
        self.vector_var: Any = None
        self._known: dict[Any, Any] = {}

    def _load_param(self, position: int, dtype: DType = int64) -> str:
        address = self.asm.raw(f"getelementptr i64, ptr %params, i64 {position}", at_entry=True)
        return self.asm.raw(f"load {type_of(dtype)}, ptr {address}", at_entry=True)

    def integer(self, value: int, meaning: Any) -> Register:
        """A run-time int64. Parameters are shared by `meaning`, never by value, which would vary with the length."""
        if meaning not in self._known:
            self.params.append(value)
            self._known[meaning] = Register(self._load_param(len(self.params) - 1), int64, 1)
        return self._known[meaning]  # type: ignore[no-any-return]

    def constant(self, number: Any, dtype: DType) -> Register:
        is_extreme = not math.isfinite(number) if dtype._kind in "fb" else number == dtype._max
        if is_extreme or number in (0, 1, -1):
            return literal(number, dtype)
        if (number, dtype) not in self._known:
            self.params.append(int(np.full(64 // dtype._bits, number, dtype._numpy).view(np.int64)[0]))
            self._known[number, dtype] = Register(self._load_param(len(self.params) - 1, dtype), dtype, 1, number)
        return self._known[number, dtype]  # type: ignore[no-any-return]

    def base(self, buffer: Buffer, address: Affine) -> tuple[str, int]:
        """A pointer that stands for the constant part of `address`, and how many elements it falls short."""
        bases = self._known.setdefault((buffer, address.terms), [])
        for name, offset in bases[-8:]:
            if abs(address.offset - offset) <= _NEAR:
                return name, address.offset - offset
        raw, position = self.asm.raw, len(self.params)
        self.params += [(buffer, address.offset * buffer.scalar._bits // 8), 0]
        slot = raw(f"getelementptr ptr, ptr %operands, i64 {self._load_param(position)}", at_entry=True)
        start = raw(f"load ptr, ptr {slot}", at_entry=True)
        bases.append(
            (raw(f"getelementptr i8, ptr {start}, i64 {self._load_param(position + 1)}", at_entry=True), address.offset)
        )
        return bases[-1][0], 0

    def factor(self, atom: Any, value: int) -> Register:
        if abs(value) <= (SHORT if atom is self.vector_var else 1):
            return literal(value, int64)
        return self.integer(value, (atom, "times", value))

    def ordered(self, value: Affine) -> list[tuple[Any, int]]:
        """Its terms, outer loops first, so that a prefix of the sum can be hoisted."""
        rank = {atom: position for position, atom in enumerate(self.atoms)}
        return sorted(value.terms, key=lambda term: rank[term[0]])

    def _advance(self, pointer: str, dtype: DType, elements: str | int) -> str:
        return self.asm.raw(f"getelementptr {type_of(dtype)}, ptr {pointer}, i64 {elements}") if elements else pointer

    def _pointer(self, buffer: Buffer, address: Affine, dtype: DType) -> tuple[str, Register | None]:
        """The pointer for the first lane, and any offsets that differ from lane to lane and are not a stride."""
        pointer, short = self.base(buffer, address)
        offsets = None
        for atom, factor in self.ordered(address):
            value = self.atoms[atom]
            if factor != 1:
                value = self.asm.binary("mul", value, self.asm.splat(self.factor(atom, factor), value.lanes))
            if value.lanes == 1:
                pointer = self._advance(pointer, dtype, value.name)
            else:
                offsets = value if offsets is None else self.asm.binary("add", offsets, value)
        return self._advance(pointer, dtype, short), offsets

    def _lane_pointers(
        self, pointer: str, offsets: Register | None, stride: int, dtype: DType, lanes: int
    ) -> list[str]:
        step = self.factor(self.vector_var, stride).name if stride else 0
        pointers = []
        for lane in range(lanes):
            pointers.append(
                pointer if offsets is None else self._advance(pointer, dtype, self.asm.lane(offsets, lane).name)
            )
            pointer = self._advance(pointer, dtype, step)
        return pointers

    def read(self, pointer: str, dtype: DType, lanes: int, at: int = 0) -> Register:
        pointer = self._advance(pointer, dtype, at)
        return self.asm.put(f"load {type_of(dtype, lanes)}, ptr {pointer}, align {dtype._bits // 8}", dtype, lanes)

    def write(self, pointer: str, value: Register, at: int = 0) -> None:
        pointer = self._advance(pointer, value.dtype, at)
        self.asm.lines.append(f"store {value}, ptr {pointer}, align {value.dtype._bits // 8}")

    def load(self, buffer: Buffer, address: Affine, lanes: int) -> Register:
        asm, dtype = self.asm, uint8 if buffer.scalar is bool_ else buffer.scalar
        pointer, offsets = self._pointer(buffer, address, dtype)
        stride = dict(address.terms).get(self.vector_var, 0)
        if lanes == 1 or (stride == 1 and offsets is None):
            value = self.read(pointer, dtype, lanes)
        elif offsets is None and abs(stride) <= SHORT:
            value = self._deinterleaved(pointer, stride, dtype, lanes)
        else:
            pointers = self._lane_pointers(pointer, offsets, stride, dtype, lanes)
            value = asm.from_lanes([self.read(each, dtype, 1) for each in pointers])
        return asm.binary("icmp ne", value, 0) if buffer.scalar is bool_ else value

    def load_columns(self, buffer: Buffer, address: Affine, lanes: int, count: int) -> list[Register]:
        """The vectors at `address` and the `count - 1` elements after it, from one short load for each lane."""
        asm, dtype = self.asm, buffer.scalar
        pointer, _ = self._pointer(buffer, address, dtype)
        pointers = self._lane_pointers(pointer, None, dict(address.terms)[self.vector_var], dtype, lanes)
        rows = [self.read(each, dtype, count) for each in pointers]
        while len(rows) > count:
            blocks = [rows[at : at + count] for at in range(0, len(rows), count)]
            pairs = [pair for left, right in zip(blocks[::2], blocks[1::2]) for pair in zip(left, right)]
            rows = [asm.shuffle(a, b, range(2 * a.lanes)) for a, b in pairs]
        # Each square of `count` lanes is transposed by interleaving, which stays within 128 bits.
        for _ in range(count.bit_length() - 1):
            rows = [
                asm.shuffle(a, b, [at % 2 * lanes + at - at % count + half + at % count // 2 for at in range(lanes)])
                for a, b in zip(rows, rows[count // 2 :])
                for half in (0, count // 2)
            ]
        return rows

    def _deinterleaved(self, pointer: str, stride: int, dtype: DType, lanes: int) -> Register:
        """Every few elements, from whole vectors that stay between the first and the last one wanted."""
        wanted = [lane * stride for lane in range(lanes)]
        low, high = min(wanted), max(wanted)
        result = None
        for first in range(low, high + 1, lanes):
            start = min(first, high + 1 - lanes)
            part = self.read(pointer, dtype, lanes, start)
            mine = [at - start if first <= at < first + lanes else None for at in wanted]
            if result is None:
                result = self.asm.shuffle(part, None, mine)
            else:
                result = self.asm.shuffle(
                    result, part, [lane if at is None else lanes + at for lane, at in enumerate(mine)]
                )
        assert result is not None
        return result

    def places(self, buffer: Buffer, address: Affine, lanes: int) -> list[str]:
        """A pointer for each lane, or only the first if they are consecutive."""
        dtype = uint8 if buffer.dtype is bool_ else buffer.scalar
        pointer, offsets = self._pointer(buffer, address, dtype)
        stride = dict(address.terms).get(self.vector_var, 0)
        if stride == 1 and offsets is None:
            return [pointer]
        return self._lane_pointers(pointer, offsets, stride, dtype, lanes)

    def store(self, buffer: Buffer, address: Affine, values: list[Register]) -> None:
        """Store at `address`. Several values go to consecutive elements, and fill the address's stride between them."""
        asm, lanes = self.asm, values[0].lanes
        if buffer.scalar is bool_:
            values = [asm.convert("zext", value, uint8) for value in values]
        dtype = values[0].dtype
        pointer, _ = self._pointer(buffer, address, dtype)
        stride = dict(address.terms).get(self.vector_var, 0)
        if len(values) > 1:
            halves = [asm.shuffle(a, b, range(2 * lanes)) for a, b in zip(values[::2], [*values[1::2], None])]
            picks = [which * lanes + lane for lane in range(lanes) for which in range(len(values))]
            self.write(pointer, asm.shuffle(halves[0], halves[1] if len(halves) > 1 else None, picks))
        elif lanes == 1 or stride == 1:
            self.write(pointer, values[0])
        elif stride == -1:
            self.write(pointer, asm.shuffle(values[0], None, range(lanes)[::-1]), 1 - lanes)
        else:
            for lane, each in enumerate(self._lane_pointers(pointer, None, stride, dtype, lanes)):
                self.write(each, asm.lane(values[0], lane))
