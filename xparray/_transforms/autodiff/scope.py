"""How a differentiated call stands to the thread's trace, and how its results leave it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ..._array import tracing
from ..._array.array import Array
from ..._core.backend import Native
from ..._core.values import Value

_current: ContextVar[Scope] = ContextVar("xparray_gradient_scope")


class Scope:
    """Joins the thread's trace, or has one of its own. Use it as a context manager, and end with `finish`.

    Its own trace is open only inside `traced`, so the backward pass runs at eager speed. A call that `keeps_tape`
    leaves saved values behind for later calls, so they must not be memory that the caller can write to.
    """

    def __init__(self, function: str, keeps_tape: bool = False) -> None:
        self.function, self.keeps_tape = function, keeps_tape
        outer = tracing.active()
        self.is_outermost = outer is None
        self.trace = tracing.Trace(snapshot=keeps_tape) if outer is None else outer
        self._savepoint = self.trace.savepoint()

    def __enter__(self) -> Scope:
        self._token = _current.set(self)
        self.written = self._savepoint.__enter__()
        return self

    def __exit__(self, *failure: Any) -> None:
        _current.reset(self._token)
        self._savepoint.__exit__(*failure)

    @contextmanager
    def traced(self) -> Iterator[tracing.Trace]:
        """Open the trace, as any of the caller's own code needs: it may write to arrays that the tape has saved."""
        if self.is_outermost:
            with self.trace:
                yield self.trace
        else:
            yield self.trace

    def finish(self, values: Sequence[Value], still_used: Iterable[Value] = ()) -> list[Array]:
        """Carry out the call's writes, and give `values` as arrays that share no memory with any other."""
        if not self.is_outermost:
            return [self.trace.wrap(value) for value in values]
        taken = [array._data for array, _ in self.trace.outside.values()]
        taken += [value.read(self.function, True) for value in still_used]
        arrays = independent([tracing.wrap(value) for value in values], taken)
        self.trace.write_back(self.function)
        return arrays


def current_scope() -> Scope:
    return _current.get()


def _owner(data: Native) -> Native:
    while isinstance(data.base, type(data)):
        data = data.base
    return data


def independent(arrays: Sequence[Array], taken: Iterable[Native]) -> list[Array]:
    """Eager `arrays`, with a copy for each that is not the only user of all its memory."""
    claimed = {id(_owner(data)) for data in taken}
    results = []
    for array in arrays:
        data = array._data
        owner = _owner(data)
        if (
            id(owner) in claimed
            or owner.base is not None
            or owner.nbytes != data.nbytes
            or (owner is not data and any(size > 1 and not stride for size, stride in zip(data.shape, data.strides)))
            or not array._device._backend.is_writable(data)
        ):
            array = tracing.from_native(array._device._ops["copy"](data), array._dtype, array._device)
        else:
            claimed.add(id(owner))
        results.append(array)
    return results
