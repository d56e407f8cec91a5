"""Whether the function that a transform is running was called with another library's arrays."""

from contextvars import ContextVar
from typing import Any, Protocol


class NativeCaller(Protocol):
    """Such a function may go on using that library's dtypes and arrays, as it would if it ran by itself."""

    def dtype(self, candidate: object) -> Any:
        """Our dtype for one of the library's, or None."""

    def operand(self, candidate: object) -> Any:
        """Our array for one of the library's, or else `candidate`."""


NATIVE_CALLER: ContextVar[NativeCaller | None] = ContextVar("xparray_native_caller", default=None)
