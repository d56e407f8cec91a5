"""What the callables that transforms return have in common."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any


def require_function(transform: str, f: object) -> None:
    if not callable(f):
        raise TypeError(f"{transform}: expected a function, got {type(f).__name__}.")


class Wrapper:
    """Stands for the function `f`: it has its name and docstring, binds as a method, and pickles."""

    def __init__(self, transform: str, f: Callable[..., Any]) -> None:
        require_function(transform, f)
        functools.update_wrapper(self, f, updated=())  # type: ignore[arg-type]
        self._name, self._f = transform, f

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return f"xparray.{self._name}({self._f!r})"

    def _recipe(self) -> tuple[Any, ...]:
        """How to make it again, as ``__reduce__`` gives it."""
        raise NotImplementedError

    def __reduce__(self) -> Any:
        # One that was used as a decorator stands under the name of the function that it wraps.
        found, name = sys.modules.get(self.__module__), getattr(self, "__qualname__", "")
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else self._recipe()  # type: ignore[comparison-overlap]
