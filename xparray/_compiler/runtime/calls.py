"""The Python function that runs each library call, with those for the compiler's own ops."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from ..._backends.linalg import failure
from ..._core import primitives as p
from ..._core.backend import Native, NativeTable
from ..._core.devices import Device
from ..._core.ops import Op
from ..._core.shapes import as_slice, window
from ..._core.sites import at_site
from ..._tracing.graph import PART
from ..._tracing.host import CALLBACK
from ..ops import CHECK_BOUNDS, CHECK_MATRIX, CHECK_STATUS, CHECK_WINDOW
from .program import Call, Delivery, Instruction, flattened

# The checks that a native loop tests itself. It calls their functions only to raise the error.
TESTED_INLINE = (p.CHECK, CHECK_BOUNDS, CHECK_WINDOW, CHECK_MATRIX)


def _check_bounds(low: Native, high: Native, size: int) -> None:
    for index in (int(low), int(high)):
        if not -size <= index < size:
            raise IndexError(f"index {index} is out of bounds for an axis with size {size}")


def _check_window(*arguments: Any) -> None:
    *starts, name, shape, sizes = arguments
    window(name, shape, starts, sizes)


def _check_matrix(holds: Native, name: str) -> None:
    if not holds:
        raise failure(name)


def _check_status(status: Native, device: Device, checks: Sequence[Call]) -> None:
    failed, *operands = device._backend.to_host(status)
    if failed:
        check = checks[failed - 1]
        native_of(check)(*operands[: len(check.operands)], *check.params)


def _update_window(ops: NativeTable, x: Native, update: Native, *starts: Native) -> None:
    selected = window(p.DYNAMIC_UPDATE_SLICE.name, x.shape, starts, update.shape)
    ops["assign_into"](x, (*map(as_slice, selected), ...), update)


_OWN: dict[Op, Callable[..., Any]] = {
    CHECK_BOUNDS: _check_bounds,
    CHECK_WINDOW: _check_window,
    CHECK_MATRIX: _check_matrix,
    CHECK_STATUS: _check_status,
    CALLBACK: lambda *arguments: arguments[-1](*arguments[:-1]),
    PART: operator.getitem,
}


def library_calls(body: Iterable[Instruction]) -> list[Call]:
    """The calls for which a native loop goes back to Python."""
    return [each for each in flattened(body) if isinstance(each, Call) and each.op not in TESTED_INLINE]


def native_of(call: Call, library: NativeTable | None = None) -> Callable[..., Any]:
    """It takes the call's operands, and then its parameters."""
    ops = call.result.device._ops if library is None else library
    if call.delivery is Delivery.IN_PLACE:
        return partial(_update_window, ops) if call.op is p.DYNAMIC_UPDATE_SLICE else ops[call.op.name + "_into"]
    function = _OWN.get(call.op) or ops[call.op.name]
    return function if call.site is None else partial(at_site, call.site, function)
