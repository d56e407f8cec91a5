"""Each elementwise op as LLVM instructions, with NumPy's results. No operand value can trap or be undefined."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ..._core import primitives
from ..._core.dtypes import DType, bool_, int32, int64, uint64
from ..._core.ops import Op
from ..ops import COPY, MULTIPLY_ADD
from .assembly import ROUTINE, Assembler, Register, integer, literal
from .vecmath import Formula, error_function, exact, exponential, logaddexp, logarithm, power, routine, trigonometric

MATH_COST = 20

# An instruction of two operands, an intrinsic such as "llvm.sqrt", or a function of an `Arithmetic` and the operands.
Rule = str | Callable[..., Register]


class Lowering(NamedTuple):
    """How one op is computed, for each kind of operand that it takes."""

    floats: Rule | None = None
    integers: Rule | None = None
    unsigned: Rule | None = None  # for unsigned integers and booleans, if it is not `integers`
    cost: int = 1  # in vector instructions, roughly
    formula: Formula | None = None  # the vector math routine that takes the place of `floats`


def _like(number: float, x: Register) -> Register:
    return literal(number, x.dtype, x.lanes)


def _power_by_squaring(asm: Assembler, x: Register, y: Register) -> Register:
    with asm.loop([_like(1, x), x, y]) as loop:
        product, base, rest = loop.carried
        product = asm.select(asm.convert("trunc", rest, bool_), asm.binary("mul", product, base), product)
        loop.carried = [product, asm.binary("mul", base, base), asm.binary("lshr", rest, 1)]
        loop.again = asm.any_lane(asm.binary("icmp ne", loop.carried[2], 0))
    return product


class Arithmetic:
    def __init__(self, assembler: Assembler) -> None:
        self.asm = assembler
        self.inlines_math = True

    def apply(self, op: Op, *args: Register) -> Register:
        """`op` on registers that have one number of lanes."""
        asm, row, x = self.asm, LOWERINGS[op], args[-1]
        kind = x.dtype._kind
        if kind == "f" and row.formula:
            symbol, definitions = routine(row.formula, x.dtype, x.lanes, asm.has_fma)
            asm.definitions.update(definitions)
            return asm.call(symbol, *args, inline=self.inlines_math)
        rule = row.floats if kind == "f" else row.integers if kind == "i" else row.unsigned or row.integers
        assert rule is not None, (op, x.dtype)
        if callable(rule):
            return rule(self, *args)
        return asm.intrinsic(rule.removeprefix("llvm."), *args) if rule.startswith("llvm.") else asm.binary(rule, *args)

    def cast(self, x: Register, dtype: DType) -> Register:
        asm, source = self.asm, x.dtype
        if dtype is bool_:
            return self.apply(primitives.NOT_EQUAL, x, _like(0, x))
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

    def with_error(self, lost: Register, a: Register, b: Register, total: Register) -> Register:
        """`lost`, plus what rounding took from `total`, the sum of the floats `a` and `b`."""
        asm = self.asm
        added = asm.binary("fsub", total, a)
        error = asm.binary("fsub", a, asm.binary("fsub", total, added))
        return asm.binary("fadd", lost, asm.binary("fadd", error, asm.binary("fsub", b, added)))

    def corrected(self, total: Register, lost: Register) -> Register:
        # After an overflow the error is NaN, and the total is right as it is.
        return self.asm.select(self.isfinite(lost), self.asm.binary("fadd", total, lost), total)

    def unchanged(self, x: Register) -> Register:
        return x

    def where(self, condition: Register, a: Register, b: Register) -> Register:
        return self.asm.select(condition, a, b)

    def negative(self, x: Register) -> Register:
        return self.asm.unary("fneg", x) if x.dtype._kind == "f" else self.asm.binary("sub", _like(0, x), x)

    def signed_abs(self, x: Register) -> Register:
        return self.asm.intrinsic("smax", x, self.negative(x))

    def sign(self, x: Register) -> Register:
        zero = _like(0, x)
        rest = self.asm.select(self.apply(primitives.EQUAL, x, zero), zero, x)
        rest = self.asm.select(self.apply(primitives.LESS, x, zero), _like(-1, x), rest)
        return self.asm.select(self.apply(primitives.GREATER, x, zero), _like(1, x), rest)

    def square(self, x: Register) -> Register:
        return self.apply(primitives.MULTIPLY, x, x)

    def multiply_add(self, a: Register, b: Register, c: Register) -> Register:
        asm = self.asm
        return asm.intrinsic("fma", a, b, c) if asm.has_fma else asm.binary("fadd", asm.binary("fmul", a, b), c)

    def reciprocal(self, x: Register) -> Register:
        return self.asm.binary("fdiv", _like(1, x), x)

    def extreme(self, a: Register, b: Register, order: str) -> Register:
        """The float that is first in `order`, or NaN if either is."""
        asm = self.asm
        if b.number is not None and not math.isnan(b.number):
            return asm.select(asm.binary(f"fcmp u{order}", a, b), a, b)
        return asm.select(self.isnan(a), a, asm.select(asm.binary(f"fcmp o{order}", a, b), a, b))

    def isnan(self, x: Register) -> Register:
        return self.asm.binary("fcmp uno", x, x)

    def isinf(self, x: Register) -> Register:
        return self.asm.binary("fcmp oeq", self.apply(primitives.ABS, x), math.inf)

    def isfinite(self, x: Register) -> Register:
        return self.asm.binary("fcmp olt", self.apply(primitives.ABS, x), math.inf)

    def never(self, x: Register) -> Register:
        return literal(False, bool_, x.lanes)

    def always(self, x: Register) -> Register:
        return literal(True, bool_, x.lanes)

    def signbit(self, x: Register) -> Register:
        return self.asm.binary("icmp slt", self.asm.convert("bitcast", x, integer(x.dtype._bits)), 0)

    def invert(self, x: Register) -> Register:
        return self.asm.binary("xor", x, -1)

    def shift(self, x: Register, count: Register, instruction: str) -> Register:
        asm, bits = self.asm, x.dtype._bits
        if count.number is not None and 0 <= count.number < bits:
            return asm.binary(instruction, x, count)
        shifted = asm.binary(instruction, x, asm.intrinsic("umin", count, _like(bits - 1, x)))
        if instruction == "ashr":
            return shifted
        return asm.select(asm.binary("icmp ult", count, bits), shifted, _like(0, x))

    def divided(self, x: Register, y: Register, want_quotient: bool) -> Register:
        """Python's ``//`` or ``%``. As in NumPy, both are 0 for a divisor of 0, and the least integer // -1 wraps."""
        asm, zero, one = self.asm, _like(0, x), _like(1, x)
        if y.number is not None and y.number > 0 and int(y.number).bit_count() == 1:
            if want_quotient:
                return self.apply(primitives.BITWISE_RIGHT_SHIFT, x, _like(int(y.number).bit_length() - 1, x))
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

    def integer_power(self, x: Register, y: Register) -> Register:
        symbol = f"integer_power_{x.dtype._bits}_{x.lanes}"
        return self.asm.call(self.asm.define(symbol, _power_by_squaring, (x, y), ROUTINE), x, y)


def _any_kind(rule: Rule) -> Lowering:
    return Lowering(rule, rule)


def _math(formula: Formula, integers: Rule | None = None) -> Lowering:
    return Lowering(None, integers, cost=MATH_COST, formula=formula)


LOWERINGS: dict[Op, Lowering] = {
    primitives.ADD: Lowering("fadd", "add"),
    primitives.SUBTRACT: Lowering("fsub", "sub"),
    primitives.MULTIPLY: Lowering("fmul", "mul"),
    MULTIPLY_ADD: Lowering(Arithmetic.multiply_add),
    primitives.DIVIDE: Lowering("fdiv", cost=5),
    primitives.RECIPROCAL: Lowering(Arithmetic.reciprocal, cost=5),
    primitives.SQRT: Lowering("llvm.sqrt", cost=5),
    primitives.NORM_ROOT: Lowering("llvm.sqrt", cost=5),
    primitives.SQUARE: _any_kind(Arithmetic.square),
    primitives.NEGATIVE: _any_kind(Arithmetic.negative),
    primitives.SIGN: _any_kind(Arithmetic.sign),
    primitives.ABS: Lowering("llvm.fabs", Arithmetic.signed_abs, Arithmetic.unchanged),
    primitives.COPYSIGN: Lowering("llvm.copysign"),
    primitives.MAXIMUM: Lowering(partial(Arithmetic.extreme, order="gt"), "llvm.smax", "llvm.umax"),
    primitives.MINIMUM: Lowering(partial(Arithmetic.extreme, order="lt"), "llvm.smin", "llvm.umin"),
    primitives.CEIL: Lowering("llvm.ceil", Arithmetic.unchanged),
    primitives.FLOOR: Lowering("llvm.floor", Arithmetic.unchanged),
    primitives.TRUNC: Lowering("llvm.trunc", Arithmetic.unchanged),
    primitives.ROUND: Lowering("llvm.rint", Arithmetic.unchanged),
    primitives.POSITIVE: _any_kind(Arithmetic.unchanged),
    primitives.CONJ: _any_kind(Arithmetic.unchanged),
    COPY: _any_kind(Arithmetic.unchanged),
    primitives.ASTYPE: Lowering(),  # `Arithmetic.cast`, since it needs the result's dtype
    primitives.WHERE: _any_kind(Arithmetic.where),
    # Comparisons and tests
    primitives.EQUAL: Lowering("fcmp oeq", "icmp eq"),
    primitives.NOT_EQUAL: Lowering("fcmp une", "icmp ne"),
    primitives.LESS: Lowering("fcmp olt", "icmp slt", "icmp ult"),
    primitives.LESS_EQUAL: Lowering("fcmp ole", "icmp sle", "icmp ule"),
    primitives.GREATER: Lowering("fcmp ogt", "icmp sgt", "icmp ugt"),
    primitives.GREATER_EQUAL: Lowering("fcmp oge", "icmp sge", "icmp uge"),
    primitives.ISNAN: Lowering(Arithmetic.isnan, Arithmetic.never),
    primitives.ISINF: Lowering(Arithmetic.isinf, Arithmetic.never),
    primitives.ISFINITE: Lowering(Arithmetic.isfinite, Arithmetic.always),
    primitives.SIGNBIT: Lowering(Arithmetic.signbit),
    # Bits
    primitives.LOGICAL_AND: Lowering(None, "and"),
    primitives.LOGICAL_OR: Lowering(None, "or"),
    primitives.LOGICAL_XOR: Lowering(None, "xor"),
    primitives.LOGICAL_NOT: Lowering(None, Arithmetic.invert),
    primitives.BITWISE_AND: Lowering(None, "and"),
    primitives.BITWISE_OR: Lowering(None, "or"),
    primitives.BITWISE_XOR: Lowering(None, "xor"),
    primitives.BITWISE_INVERT: Lowering(None, Arithmetic.invert),
    primitives.BITWISE_LEFT_SHIFT: Lowering(None, partial(Arithmetic.shift, instruction="shl")),
    primitives.BITWISE_RIGHT_SHIFT: Lowering(
        None, partial(Arithmetic.shift, instruction="ashr"), partial(Arithmetic.shift, instruction="lshr")
    ),
    # Vector math
    primitives.EXP: _math(exponential.exp),
    primitives.EXPM1: _math(exponential.expm1),
    primitives.SINH: _math(exponential.sinh),
    primitives.COSH: _math(exponential.cosh),
    primitives.TANH: _math(exponential.tanh),
    primitives.LOG: _math(logarithm.log),
    primitives.LOG1P: _math(logarithm.log1p),
    primitives.LOG2: _math(logarithm.log2),
    primitives.LOG10: _math(logarithm.log10),
    primitives.ASINH: _math(logarithm.asinh),
    primitives.ACOSH: _math(logarithm.acosh),
    primitives.ATANH: _math(logarithm.atanh),
    primitives.SIN: _math(trigonometric.sin),
    primitives.COS: _math(trigonometric.cos),
    primitives.TAN: _math(trigonometric.tan),
    primitives.ASIN: _math(trigonometric.asin),
    primitives.ACOS: _math(trigonometric.acos),
    primitives.ATAN: _math(trigonometric.atan),
    primitives.ATAN2: _math(trigonometric.atan2),
    primitives.ERF: _math(error_function.erf),
    primitives.ERFC: _math(error_function.erfc),
    primitives.LOGADDEXP: _math(logaddexp.logaddexp),
    primitives.HYPOT: _math(power.hypot),
    primitives.NEXTAFTER: _math(exact.nextafter),
    primitives.POW: _math(power.pow, Arithmetic.integer_power),
    primitives.REMAINDER: _math(exact.remainder, partial(Arithmetic.divided, want_quotient=False)),
    primitives.FLOOR_DIVIDE: _math(exact.floor_divide, partial(Arithmetic.divided, want_quotient=True)),
}
