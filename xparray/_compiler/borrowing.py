"""Data from outside that a jitted function converts, as with `asarray`, and that each call must convert afresh."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from .._array import tracing
from .._array.array import Array
from .._tracing.graph import CONSTANT, INPUT, Node
from .._tracing.natives import is_ndarray
from .._tracing.stack import run_under
from .._tracing.trace import Trace

_NUMBERS = frozenset({bool, int, float, complex})


def _references(holder: Any, position: int) -> int:
    return sys.getrefcount(holder[position])


_ONLY_THE_HOLDER = _references([[]], 0)


def _is_held_elsewhere(holder: Any, position: int) -> bool:
    """Whether the program can still reach ``holder[position]``, or the array of which that is a view."""
    if _references(holder, position) > _ONLY_THE_HOLDER:
        return True
    # PyTorch's name for it is `_base`.
    base = [getattr(holder[position], "base" if is_ndarray(holder[position]) else "_base", None)]
    return base[0] is not None and (not is_ndarray(base[0]) or _references(base, 0) > _ONLY_THE_HOLDER + 1)


def _may_change(holder: Any, position: int) -> bool:
    kind = type(holder[position])
    if kind is not list and kind is not tuple:
        return kind not in _NUMBERS and (not is_ndarray(holder[position]) or _is_held_elsewhere(holder, position))
    if kind is list and _references(holder, position) > _ONLY_THE_HOLDER:
        return True
    items = holder[position]
    return not _NUMBERS.issuperset(map(type, items)) and any(_may_change(items, at) for at in range(len(items)))


def contents_of(array: Array) -> bytes:
    return array._device._backend.to_host(array._data).tobytes()


class Borrowed:
    """One conversion. While the function runs, its result is a constant."""

    def __init__(self, trace: Trace, source: Any, convert: Callable[..., Array], must_last: bool) -> None:
        self._must_last = must_last
        first = run_under(None, None, partial(convert, source))
        device, data = first._device, first._data
        self._source, self._convert = [source], partial(convert, device=device)
        is_view = is_ndarray(data) and device._backend.memory_of(data) is not data
        self._is_shared = is_view or device._backend.unwrap(data) is source
        self._snapshot = tracing.from_native(device._ops["copy"](data), first._dtype, device)
        self.node: Node = trace.recorder.graph.constant(self._snapshot._data, first._dtype, device)
        self.array = trace.wrap(self.node)
        self.contents: bytes | None = None  # what it must still hold, if that was read into Python

    def settle(self) -> bool:
        """Make the node an input, unless the source is gone or the function has refilled it. Says whether it did."""
        node, snapshot, is_written = self.node, self._snapshot, self.array._data.clock
        del self.array, self._snapshot
        if self._must_last and not _is_held_elsewhere(self._source, 0):
            raise TypeError("an operand is another library's temporary array, which may differ next time.")
        if is_written and self._is_shared:
            if _is_held_elsewhere(self._source, 0):
                raise ValueError(
                    "jit: the function writes to another library's array from outside, which it passed to xp.asarray.\n"
                    "Convert it once, outside the function, or take a copy: xp.asarray(x, copy=True)."
                )
            return False
        now = self.converted() if _may_change(self._source, 0) else None
        if now is None or contents_of(now) != contents_of(snapshot):
            return False
        if node in node.graph.read_constants:
            self.contents = contents_of(snapshot)
        assert node.op is CONSTANT
        node.op, node.data = INPUT, None
        return True

    @property
    def lasting(self) -> Array | None:
        """An array that shows every later change of the source, if there is one."""
        is_lasting = self._is_shared and self.contents is None and is_ndarray(self._source[0])
        return self.converted() if is_lasting else None

    def converted(self) -> Array | None:
        """The source as it is now, or None if the recording does not hold for that."""
        array = self._convert(self._source[0])
        if (array.shape, array._dtype) != (self.node.shape, self.node.dtype):
            return None
        return array if self.contents is None or contents_of(array) == self.contents else None
