"""Index arithmetic: dividing, cutting, broadcasting and reshaping affine indices."""

from bisect import bisect_left
from collections.abc import Sequence

from ..._core.shapes import Shape
from .expressions import ZERO, Affine, Expr, Form, Index, Var, affine, bounded, combine, index_value, variable


class Refine(Exception):
    """Asks the loop over `var` to change so that an index becomes affine."""

    def __init__(self, var: Var, at: int, into_two_loops: bool) -> None:
        # Either the range is cut at `at`, or the loop becomes two nested ones, the inner of extent `at`.
        self.var, self.at, self.into_two_loops = var, at, into_two_loops


def loop_variables(extents: Shape, taken: frozenset[Var]) -> tuple[Index, tuple[Var, ...]]:
    variables: list[Var] = []
    index = []
    for extent in extents:
        if extent > 1:
            variables.append(variable(extent, (*taken, *variables)))
        index.append(affine(variables[-1]) if extent > 1 else ZERO)
    return tuple(index), tuple(variables)


def divide(value: Affine, divisor: int, refine: bool) -> tuple[Affine, Affine]:
    """The floor quotient and the remainder."""
    whole = [(atom, factor // divisor if factor > 0 else -(-factor // divisor)) for atom, factor in value.terms]
    quotient = Affine(tuple(term for term in whole if term[1]))
    rest = combine([(value, 1), (quotient, -divisor)])
    carry = rest.bounds[0] // divisor
    quotient, rest = quotient.scaled(1, carry), rest.scaled(1, -carry * divisor)
    if rest.bounds[1] < divisor:
        return quotient, rest
    for atom, factor in rest.terms if refine else ():
        inner = divisor // abs(factor)
        if type(atom) is Var and divisor % factor == 0 and 1 < inner < atom.extent and atom.extent % inner == 0:
            raise Refine(atom, inner, into_two_loops=True)
    operand = index_value(rest)
    high = bounded(Form.DIV, operand, divisor, 0, rest.bounds[1] // divisor)
    return combine([(quotient, 1), (high, 1)]), bounded(Form.MOD, operand, divisor, 0, divisor - 1)


def flat_address(index: Index, strides: Sequence[int]) -> Affine:
    """An index times strides, with each quotient and remainder that add up to their dividend put back together."""
    address = combine(zip(index, strides))
    for atom, factor in address.terms:
        if type(atom) is Expr and atom.op is Form.MOD and atom.args[0].op is Form.INDEX:
            for other, other_factor in address.terms:
                is_quotient = type(other) is Expr and other.op is Form.DIV and other.args == atom.args
                if is_quotient and other.param == atom.param and other_factor == factor * atom.param:
                    rest = Affine(tuple(term for term in address.terms if term[0] not in (atom, other)), address.offset)
                    return flat_address((rest, atom.args[0].index[0]), (1, factor))
    return address


def cut(value: Affine, boundary: int) -> None:
    """Ask for a cut that leaves `value` on one side of `boundary` in a part of a loop. Returns if there is none."""
    loops = [term for term in value.terms if type(term[0]) is Var]
    if not loops:
        return
    var, factor = max(loops, key=lambda term: abs(term[1]))
    low, high = Affine(tuple(term for term in value.terms if term[0] is not var), value.offset).bounds

    def side(position: int) -> int:
        return (factor * position + low >= boundary) - (factor * position + high < boundary)

    at = bisect_left(range(var.extent), True, key=lambda position: side(position) != side(0))
    if at < var.extent:
        raise Refine(var, at, into_two_loops=False)


def clamped(value: Affine, size: int) -> Affine:
    low, high = value.bounds
    if low >= 0 and high < size:
        return value
    return bounded(Form.CLAMP, index_value(value), size, min(max(low, 0), size - 1), max(min(high, size - 1), 0))


def window_start(start: Expr, greatest: int) -> Affine:
    """Where a window begins. A start out of range is clamped here, and reported by its `check_window` step."""
    return bounded(Form.CLAMP, start, greatest + 1, 0, greatest)


def broadcast_index(index: Index, shape: Shape) -> Index:
    if len(shape) == len(index) and 1 not in shape:
        return index
    return tuple([ZERO if size == 1 else entry for entry, size in zip(index[len(index) - len(shape) :], shape)])


def reshaped_index(index: Index, shape: Shape, source: Shape, refine: bool) -> Index:
    """Matches runs of axes that hold as many elements, from the last, and unravels within each run."""
    result = [ZERO] * len(source)
    given = [(entry, size) for entry, size in zip(index, shape) if size != 1]
    wanted = [axis for axis, size in enumerate(source) if size != 1]
    while wanted:
        run = [wanted.pop()]
        parts, have, need = [], 1, source[run[0]]
        while have != need:
            if have < need:
                entry, size = given.pop()
                parts.append((entry, have))
                have *= size
            else:
                run.append(wanted.pop())
                need *= source[run[-1]]
        flat = parts[0][0] if len(parts) == 1 else combine(parts)
        for axis in run[:-1]:
            flat, result[axis] = divide(flat, source[axis], refine)
        result[run[-1]] = flat
    return tuple(result)
