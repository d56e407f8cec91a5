"""Whether the function that a transform is running was called with another library's arrays."""

from contextvars import ContextVar
from typing import Any, Protocol


class NativeCaller(Protocol):
    """Such a function may go on using that library's dtypes and arrays, as it would if it ran by itself."""

    def dtype(self, candidate: object) -> Any:
        """Our dtype for one of the library's, or None."""

    def owns(self, candidate: object) -> bool:
        """Whether `candidate` is a PyTorch, JAX or Dask array on the caller's device."""

    def check_modes(self) -> None:
        """Refuse to record an op if the function has changed the library's settings, as with ``torch.no_grad``."""

    def result(self, leaf: object) -> Any:
        """The library's dtype or device for one of ours that the function returns, or else `leaf`."""

    def operand(self, candidate: object) -> Any:
        """Our array for one of the library's, or else `candidate`."""


NATIVE_CALLER: ContextVar[NativeCaller | None] = ContextVar("xparray_native_caller", default=None)
