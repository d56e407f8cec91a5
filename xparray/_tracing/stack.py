"""The calling thread's trace and recorder, which change only for the span of one function call.

These are functions and not context managers, since Ctrl-C can land in ``__enter__`` or ``__exit__``.
"""

from collections.abc import Callable
from typing import TypeVar

from .._core.values import TRACING, Interpreter, this_thread
from .trace import Trace

R = TypeVar("R")


def run_under(trace: Trace | None, recorder: Interpreter | None, body: Callable[[], R]) -> R:
    """``body()``, with arrays standing for slots of `trace`, and with `recorder` in place of native execution."""
    before = this_thread.trace, this_thread.recorder
    entry = object()

    def restore() -> None:
        this_thread.trace, this_thread.recorder = before
        if entry in TRACING:
            TRACING.remove(entry)

    try:
        try:
            TRACING.append(entry)
            this_thread.trace, this_thread.recorder = trace, recorder
            return body()
        finally:
            restore()
    finally:
        restore()  # Ctrl-C may have cut the first one short.
