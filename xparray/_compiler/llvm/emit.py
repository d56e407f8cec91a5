"""Writes the straight-line part of a kernel: expressions, once their loop variables have values."""

from collections.abc import Sequence
from typing import Any

from ..._core import primitives as p
from ..._core.dtypes import DType, bool_, int64, uint8
from ..._core.ops import Op
from ..loops.expressions import Affine, Expr, Form, Var, walk
from ..loops.nests import Store
from ..ops import COMBINER
from .access import Access
from .arithmetic import Arithmetic
from .assembly import Assembler, Register, Source, literal

# LLVM has cheaper instructions for these if it sees an integer operand's bits. Elsewhere a constant is a parameter.
_QUICKER_WITH_LITERALS = frozenset(
    (p.MULTIPLY, p.FLOOR_DIVIDE, p.REMAINDER, p.BITWISE_AND, p.BITWISE_LEFT_SHIFT, p.BITWISE_RIGHT_SHIFT)
)


class Emitter:
    """The part of code generation that every target shares. It knows no loops: see `bind`."""

    def __init__(self, has_fma: bool) -> None:
        self.asm = Assembler(has_fma)
        self.access = Access(self.asm)
        self.arithmetic = Arithmetic(self.asm)
        self.values: dict[Expr, Register] = {}
        self.lanes = 1  # of the vector loop that is open

    def bind(self, var: Var, position: Register) -> None:
        """Give a loop variable its int64 value; in a vector loop, that of the first lane."""
        self.access.atoms.pop(var, None)
        self.access.atoms[var] = position

    def lanes_of(self, item: Expr | Affine) -> int:
        return self.lanes if self.access.vector_var in item.free else 1

    def compute(self, roots: Sequence[Expr]) -> None:
        """Make sure that each of `roots`, which hold no reduction, is in `values`."""
        for expr in walk(roots, lambda expr: () if expr in self.values else expr.operands):
            if expr not in self.values:
                self.define(expr, self.instruction(expr))

    def define(self, expr: Expr, value: Register) -> None:
        self.values[expr] = value
        if hasattr(expr, "bounds"):
            self.access.atoms[expr] = value

    def widened(self, expr: Expr, lanes: int) -> Register:
        return self.asm.splat(self.values[expr], lanes)

    def instruction(self, expr: Expr) -> Register:
        asm, lanes = self.asm, self.lanes_of(expr)
        if expr.op is Form.CONST:
            return self.access.constant(expr.param, expr.dtype)
        if expr.op is Form.LOAD:
            return self.access.load(expr.param, expr.index[0], lanes)
        if expr.op is Form.INDEX:
            return self.index(expr.index[0], expr.dtype, lanes)
        args = [self.widened(arg, lanes) for arg in expr.args]
        if expr.op in _QUICKER_WITH_LITERALS and expr.dtype._kind != "f":
            args = [arg if arg.number is None else literal(arg.number, arg.dtype, lanes) for arg in args]
        if expr.op is p.ASTYPE:
            return self.arithmetic.cast(args[0], expr.dtype)
        if expr.op in (Form.DIV, Form.MOD):
            return asm.binary("udiv" if expr.op is Form.DIV else "urem", args[0], expr.param)
        if expr.op in (Form.CLAMP, Form.WRAP):
            position = args[0]
            last = asm.splat(self.access.integer(expr.param - 1, (expr, "last")), lanes)
            if expr.op is Form.WRAP:
                from_end = asm.binary("add", asm.binary("add", position, last), 1)
                position = asm.select(asm.binary("icmp slt", position, 0), from_end, position)
            else:
                position = asm.intrinsic("smax", position, literal(0, int64, lanes))
            return asm.intrinsic("umin", position, last)
        assert isinstance(expr.op, Op)
        return self.arithmetic.apply(expr.op, *args)

    def index(self, value: Affine, dtype: DType, lanes: int) -> Register:
        asm, access = self.asm, self.access

        def narrowed(x: Register, width: int) -> Register:
            return asm.splat(x if dtype is int64 else asm.convert("trunc", x, dtype), width)

        total = access.integer(value.offset, (value, "offset")) if value.offset else literal(0, int64)
        by_lane = []
        for atom, factor in access.ordered(value):
            term, scale = access.atoms[atom], access.factor(atom, factor)
            if term.lanes > 1:
                by_lane.append(asm.binary("mul", narrowed(term, lanes), narrowed(scale, lanes)))
                continue
            total = asm.binary("add", total, asm.binary("mul", term, scale))
            if atom is access.vector_var and lanes > 1:
                by_lane.append(asm.binary("mul", asm.lane_numbers(dtype, lanes), narrowed(scale, lanes)))
        total = narrowed(total, lanes)
        for term in by_lane:
            total = asm.binary("add", total, term)
        return total

    def store(self, stores: Sequence[Store], values: Sequence[Register] | None = None) -> None:
        """Write `stores`, whose values are computed. Those that interleave to fill a row go out as one vector."""
        if values is None:
            values = [self.widened(store.value, self.lanes_of(store.index[0])) for store in stores]
        left: dict[Any, Register] = {(store.target, store.index[0]): value for store, value in zip(stores, values)}
        for target, address in list(left):
            stride = dict(address.terms).get(self.access.vector_var, 0)
            row = [(target, address.scaled(1, shift)) for shift in range(stride if 1 < stride <= 4 else 1)]
            if (target, address) in left:
                row = row if all(place in left for place in row) else row[:1]
                self.access.store(target, address, [left.pop(place) for place in row])

    def scatter(self, op: Op, stores: Sequence[Store], values: Sequence[Register]) -> None:
        """Store or accumulate `values` one lane after another, as several may go to one place."""
        asm, access = self.asm, self.access
        for (target, (address,), _), value in zip(stores, values):
            value = asm.convert("zext", value, uint8) if value.dtype is bool_ else value
            places = access.places(target, address, value.lanes)
            for lane, place in enumerate(places):
                new = asm.lane(value, lane) if len(places) > 1 else value
                if op is not p.SCATTER_SET:
                    new = self.arithmetic.apply(COMBINER[op], access.read(place, new.dtype, new.lanes), new)
                access.write(place, new)

    def source(self, arguments: str) -> Source:
        return Source(arguments, self.asm.body(), self.asm.definitions)
