"""The boundary of a transformed call: how arguments get in, and how results and writes get out."""

from __future__ import annotations

import inspect
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from .._array import tracing
from .._array.array import Array
from .._core import tree
from .._core.shapes import is_any_array
from .._core.values import Value, this_thread
from .stack import run_under
from .trace import Trace

R = TypeVar("R")

_current: ContextVar[Boundary] = ContextVar("xparray_boundary")
current_boundary = _current.get


class Boundary:
    """One call of `transform`. It joins the thread's trace, or else opens `trace`. Use it as a context manager.

    If the block fails, its writes to arrays are undone. The trace is open only inside `run` and `call`, so that the
    rest, such as a backward pass, has eager speed.
    """

    def __init__(self, transform: str, trace: Trace | None = None) -> None:
        self.transform = transform
        outer = tracing.active()
        self.is_outermost = outer is None
        enclosing = None if outer is None else current_boundary(None)  # Ctrl-C can leave one behind.
        self.is_in_derivative: bool = transform not in ("jit", "vmap") or bool(enclosing and enclosing.is_in_derivative)
        self.is_in_jit: bool = transform == "jit" or bool(enclosing and enclosing.is_in_jit)
        self.trace = outer or trace or Trace()
        self._savepoint = self.trace.savepoint()

    def __enter__(self) -> Boundary:
        self._token = _current.set(self)
        self.written = self._savepoint.__enter__()
        return self

    def __exit__(self, *failure: Any) -> None:
        _current.reset(self._token)
        self._savepoint.__exit__(*failure)

    def run(self, body: Callable[[], R]) -> R:
        """``body()`` with the trace open, as any of the caller's own code needs."""
        if this_thread.trace is self.trace:
            return body()
        try:
            return run_under(self.trace, self.trace.recorder, body)
        finally:
            self.trace.release_constants()

    def call(self, function: Callable[..., R], args: Sequence[Any], kwargs: dict[str, Any]) -> R:
        """Call `function` on arguments that are `Copies`, and so must not change."""
        leaves, structure = tree.flatten((args, kwargs))
        result = function(*args, **kwargs)
        leaves_now, structure_now = tree.flatten((args, kwargs))
        if not is_same(structure.nodes, structure_now.nodes):
            changed = "the structure of an argument"
        elif all(map(is_same, leaves, leaves_now)):
            return result
        else:
            position = [*map(is_same, leaves, leaves_now)].index(False)
            changed = f"its argument {leaf_names(function, structure)[position]}"
        raise ValueError(
            f"{self.transform}: the function changed {changed}, but it is given copies of the containers, so the "
            "change would be lost.\nWrite into the array that is there, as in state.x[...] = value, or return the new "
            "value."
        )

    def finish(self, values: Sequence[Value], still_used: Iterable[Value] = ()) -> list[Array]:
        """Carry out the call's writes, and give `values` as arrays that share no memory with any other."""
        if not self.is_outermost:
            return [self.trace.wrap(value) for value in values]
        taken = [array for array, _ in self.trace.outside.values()] + [tracing.wrap(value) for value in still_used]
        arrays = independent([tracing.wrap(value) for value in values], taken)
        self.trace.write_back(self.transform)
        return arrays


def is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple):
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(is_same, a, b)))
    if isinstance(a, numbers.Number):
        return repr(a) == repr(b)
    return not is_any_array(a) and (a == b) is True


def leaf_names(function: Callable[..., Any], structure: tree.Structure) -> list[str]:
    """Names such as ``params.w`` for the leaves of ``(args, kwargs)``."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        parameters = {}.values()
    positional = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    names = []
    for group, first, *rest in tree.leaf_paths(structure):
        head = first if group else positional[first] if first < len(positional) else f"args[{first}]"
        names.append(".".join(map(str, (head, *rest))))
    return names


def independent(arrays: Sequence[Array], taken: Iterable[Array]) -> list[Array]:
    """Eager `arrays`, with a copy for each that is not the only user of all its memory."""
    claimed = {id(array._device._backend.memory_of(array._data)) for array in taken}
    results = []
    for array in arrays:
        backend, data = array._device._backend, array._data
        if id(backend.memory_of(data)) in claimed or not backend.fills_own_memory(data):
            data = backend.ops["copy"](data)
        claimed.add(id(backend.memory_of(data)))
        results.append(tracing.from_native(data, array._dtype, array._device))
    return results
