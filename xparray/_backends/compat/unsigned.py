"""uint16, uint32 and uint64 on PyTorch, which can store them and little else. They are computed in int64.

That holds the first two. For uint64 it has the same bits, so only ops that depend on magnitude need more.
"""

from typing import Any

import torch

from ..._core.backend import NativeFunction
from ..._core.ops import Op

SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_TOP = -(2**63)  # flipping this bit gives signed integers in the same order
_GIVE_AN_OPERAND = ("maximum", "minimum", "max", "min", "sort", "at_ranks", "scatter_max", "scatter_min")
_COMPARE = ("less", "less_equal", "greater", "greater_equal", "argmax", "argmin", "argsort", "arg_top", "searchsorted")
_TAKE_ANY = ("astype", "stop_gradient", "unique", "repeat_each")


def _shifted_right(x: Any, count: Any) -> Any:
    halved = (x >> 1) & ~_TOP
    return torch.where(count == 0, x, torch.where(count > 0, halved >> (count - 1).clamp(0, 63), 0))


def _quotient(x1: Any, x2: Any) -> Any:
    # Half the dividend is not negative, and twice its quotient is short by one at most.
    most = torch.where(x2 > 0, ((x1 >> 1) & ~_TOP) // x2.clamp(min=1) << 1, 0)
    return torch.where(x2 == 0, 0, most + ((x1 - most * x2) ^ _TOP >= x2 ^ _TOP))


_FOR_UINT64: dict[str, NativeFunction] = {
    "abs": torch.clone,
    "sign": lambda x: x != 0,
    "bitwise_right_shift": _shifted_right,
    "floor_divide": _quotient,
    "remainder": lambda x1, x2: torch.where(x2 == 0, 0, x1 - _quotient(x1, x2) * x2),
    # Modulo 2**64, the powers of an odd number repeat after 2**62, and those of an even one are zero by then.
    "pow": lambda x1, x2: x1 ** torch.where(x2 < 0, x2 & ~_TOP | 2**62, x2),
}


def with_unsigned(op: Op, function: NativeFunction) -> NativeFunction:
    """`function`, for the wide unsigned dtypes too. Its result is then for the caller to cast back."""
    name = op.name
    if op.is_view or name in _TAKE_ANY:
        return function

    def native(*arguments: Any) -> Any:
        dtype = getattr(arguments[op.lead], "dtype", None)
        if dtype not in SIGNED:
            return function(*arguments)
        given = [each.long() if getattr(each, "dtype", None) is dtype else each for each in arguments]
        if dtype is not torch.uint64:
            return function(*given)
        if name not in _GIVE_AN_OPERAND + _COMPARE:
            return _FOR_UINT64.get(name, function)(*given)
        result = function(*[each if each is own else each ^ _TOP for each, own in zip(given, arguments)])
        return result ^ _TOP if name in _GIVE_AN_OPERAND else result

    return native
