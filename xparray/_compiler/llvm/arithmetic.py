"""Each elementwise op as LLVM instructions, with NumPy's results. No operand value can trap or be undefined."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..._core.dtypes import BY_NAME, DType, bool_, int32, int64, uint64
from ..._core.ops import OPS, Family, Op
from ..ops import COPY
from . import vecmath
from .assembly import ROUTINE, Assembler, Register, literal

# For each op, the instruction for floats, signed integers, and unsigned integers or booleans.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "", ""),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "greater": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    "greater_equal": ("fcmp oge", "icmp sge", "icmp uge"),
    **{f"{family}_{name}": ("", name, name) for family in ("logical", "bitwise") for name in ("and", "or", "xor")},
}
_FLOAT_INTRINSICS = {
    "sqrt": "sqrt",
    "norm_root": "sqrt",
    "abs": "fabs",
    "copysign": "copysign",
    "ceil": "ceil",
    "floor": "floor",
    "trunc": "trunc",
    "round": "rint",
}


class Lowering(NamedTuple):
    cost: int


MATH_COST = 20
_COSTS = dict.fromkeys(vecmath.NAMES, MATH_COST) | dict.fromkeys(("divide", "reciprocal", "sqrt", "norm_root"), 5)
LOWERINGS = {op: Lowering(_COSTS.get(op.name, 1)) for op in (*OPS.values(), COPY) if op.family is Family.ELEMENTWISE}


def _integer_power(asm: Assembler, x: Register, y: Register) -> Register:
    with asm.loop([literal(1, x.dtype, x.lanes), x, y]) as loop:
        product, base, rest = loop.carried
        product = asm.select(asm.convert("trunc", rest, bool_), asm.binary("mul", product, base), product)
        loop.carried = [product, asm.binary("mul", base, base), asm.binary("lshr", rest, 1)]
        loop.again = asm.any_lane(asm.binary("icmp ne", loop.carried[2], 0))
    return product


class Arithmetic:
    def __init__(self, assembler: Assembler) -> None:
        self.asm = assembler
        self.inlines_math = True

    def apply(self, op: Op | str, *args: Register) -> Register:
        """`op` on registers that have one number of lanes."""
        x, op = args[0], op if isinstance(op, str) else op.name
        kind = x.dtype._kind
        if op in _INSTRUCTIONS:
            return self.asm.binary(_INSTRUCTIONS[op]["fi".index(kind) if kind in "fi" else 2], *args)
        if kind == "f" and op in _FLOAT_INTRINSICS:
            return self.asm.intrinsic(_FLOAT_INTRINSICS[op], *args)
        if kind == "f" and op in vecmath.NAMES:
            routine = vecmath.routine(op, x.dtype._bits, x.lanes, self.asm.has_fma)
            self.asm.definitions.update(routine.definitions)
            return self.asm.call(routine.symbol, *args, inline=self.inlines_math)
        method: Callable[..., Register] = getattr(self, op)
        return method(*args)

    def like(self, number: float, x: Register) -> Register:
        return literal(number, x.dtype, x.lanes)

    def cast(self, x: Register, dtype: DType) -> Register:
        asm, source = self.asm, x.dtype
        if dtype is bool_:
            return self.apply("not_equal", x, self.like(0, x))
        if source._kind == "f" and dtype._kind == "f":
            return asm.convert("fpext" if dtype._bits > source._bits else "fptrunc", x, dtype)
        if source._kind == "f":
            # Out of range, the conversion is undefined; `freeze` makes that some number.
            wide = dtype if dtype in (int64, uint64) else int32 if dtype._bits < 32 or dtype is int32 else int64
            converted = asm.convert("fptoui" if wide is uint64 else "fptosi", x, wide)
            return self.cast(asm.put(f"freeze {converted}", wide, x.lanes), dtype)
        if source is bool_ and dtype._kind == "f":
            return asm.select(x, literal(1, dtype, x.lanes), literal(0, dtype, x.lanes))
        if dtype._kind == "f":
            x = self.cast(x, int32) if source._bits < 32 else x
            return asm.convert("sitofp" if x.dtype._kind == "i" else "uitofp", x, dtype)
        if source is bool_ or dtype._bits > source._bits:
            return asm.convert("sext" if source._kind == "i" else "zext", x, dtype)
        return asm.convert("trunc", x, dtype) if dtype._bits < source._bits else Register(x.name, dtype, x.lanes)

    def where(self, condition: Register, a: Register, b: Register) -> Register:
        return self.asm.select(condition, a, b)

    def negative(self, x: Register) -> Register:
        if x.dtype._kind == "f":
            return self.asm.put(f"fneg {x}", x.dtype, x.lanes)
        return self.asm.binary("sub", self.like(0, x), x)

    def abs(self, x: Register) -> Register:
        return x if x.dtype._kind == "u" else self.asm.intrinsic("smax", x, self.negative(x))

    def sign(self, x: Register) -> Register:
        zero = self.like(0, x)
        rest = self.asm.select(self.apply("equal", x, zero), zero, x)
        rest = self.asm.select(self.apply("less", x, zero), self.like(-1, x), rest)
        return self.asm.select(self.apply("greater", x, zero), self.like(1, x), rest)

    def square(self, x: Register) -> Register:
        return self.apply("multiply", x, x)

    def reciprocal(self, x: Register) -> Register:
        return self.asm.binary("fdiv", self.like(1, x), x)

    def _extreme(self, a: Register, b: Register, name: str, order: str) -> Register:
        asm = self.asm
        if a.dtype._kind != "f":
            return asm.intrinsic(("s" if a.dtype._kind == "i" else "u") + name, a, b)
        if b.number is not None and not math.isnan(b.number):
            return asm.select(asm.binary(f"fcmp u{order}", a, b), a, b)
        return asm.select(self.isnan(a), a, asm.select(asm.binary(f"fcmp o{order}", a, b), a, b))

    def maximum(self, a: Register, b: Register) -> Register:
        return self._extreme(a, b, "max", "gt")

    def minimum(self, a: Register, b: Register) -> Register:
        return self._extreme(a, b, "min", "lt")

    def isnan(self, x: Register) -> Register:
        return self.asm.binary("fcmp uno", x, x) if x.dtype._kind == "f" else literal(False, bool_, x.lanes)

    def isinf(self, x: Register) -> Register:
        if x.dtype._kind != "f":
            return literal(False, bool_, x.lanes)
        return self.asm.binary("fcmp oeq", self.apply("abs", x), math.inf)

    def isfinite(self, x: Register) -> Register:
        if x.dtype._kind != "f":
            return literal(True, bool_, x.lanes)
        return self.asm.binary("fcmp olt", self.apply("abs", x), math.inf)

    def signbit(self, x: Register) -> Register:
        return self.asm.binary("icmp slt", self.asm.convert("bitcast", x, BY_NAME[f"int{x.dtype._bits}"]), 0)

    def bitwise_invert(self, x: Register) -> Register:
        return self.asm.binary("xor", x, -1)

    logical_not = bitwise_invert

    def _shift(self, instruction: str, x: Register, count: Register) -> Register:
        asm, bits = self.asm, x.dtype._bits
        if count.number is not None and 0 <= count.number < bits:
            return asm.binary(instruction, x, count)
        shifted = asm.binary(instruction, x, asm.intrinsic("umin", count, self.like(bits - 1, x)))
        if instruction == "ashr":
            return shifted
        return asm.select(asm.binary("icmp ult", count, bits), shifted, self.like(0, x))

    def bitwise_left_shift(self, x: Register, count: Register) -> Register:
        return self._shift("shl", x, count)

    def bitwise_right_shift(self, x: Register, count: Register) -> Register:
        return self._shift("ashr" if x.dtype._kind == "i" else "lshr", x, count)

    def _divided(self, x: Register, y: Register, want_quotient: bool) -> Register:
        """Python's ``//`` or ``%``. As in NumPy, both are 0 for a divisor of 0, and the least integer // -1 wraps."""
        asm, zero, one = self.asm, self.like(0, x), self.like(1, x)
        if y.number is not None and y.number > 0 and int(y.number).bit_count() == 1:
            if want_quotient:
                return self.bitwise_right_shift(x, self.like(int(y.number).bit_length() - 1, x))
            return asm.binary("and", x, int(y.number) - 1)
        is_signed, is_safe = x.dtype._kind == "i", y.number is not None and y.number > 0
        # A divisor of 0 or -1 could trap, so 1 stands in for it, and the quotient is then x * y.
        is_trivial = asm.binary("icmp ule", asm.binary("add", y, int(is_signed)), int(is_signed))
        divisor = y if is_safe else asm.select(is_trivial, one, y)
        quotient = asm.binary("sdiv" if is_signed else "udiv", x, divisor)
        rest = asm.binary("sub", x, asm.binary("mul", quotient, divisor))
        if is_signed:
            signs_differ = asm.binary("icmp slt", asm.binary("xor", rest, divisor), 0)
            overshot = asm.binary("and", asm.binary("icmp ne", rest, 0), signs_differ)
            quotient = asm.binary("sub", quotient, asm.select(overshot, one, zero))
            rest = asm.binary("add", rest, asm.select(overshot, divisor, zero))
        if not want_quotient:
            return rest
        return quotient if is_safe else asm.select(is_trivial, asm.binary("mul", x, y), quotient)

    def floor_divide(self, x: Register, y: Register) -> Register:
        return self._divided(x, y, want_quotient=True)

    def remainder(self, x: Register, y: Register) -> Register:
        return self._divided(x, y, want_quotient=False)

    def pow(self, x: Register, y: Register) -> Register:
        symbol = f"integer_power_{x.dtype._bits}_{x.lanes}"
        return self.asm.call(self.asm.define(symbol, _integer_power, (x, y), ROUTINE), x, y)
