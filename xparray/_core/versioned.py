"""What ``__array_namespace__`` gives for an older revision: the same functions, which warn of what is newer."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from .restrictions import Watch, asked_revision, current_restriction
from .revisions import EXTENSIONS, FEATURES, LATEST, as_revision, newer_than


def _warning(function: Callable[..., Any], revision: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        token = asked_revision.set(revision)
        try:
            return function(*args, **kwargs)
        finally:
            asked_revision.reset(token)

    return call


class _Versioned(ModuleType):
    def __init__(self, name: str, revision: str) -> None:
        super().__init__(name, sys.modules[name].__doc__)
        self.__array_api_version__ = revision
        newer = newer_than(revision)
        self._watch = Watch(newer)
        self._changed = {function for key in newer for function in FEATURES[key].functions}
        self._all_changed = "complex" in newer

    def __getattr__(self, name: str) -> Any:
        module, revision = sys.modules[self.__name__], self.__array_api_version__
        member = getattr(module, name)
        if name in EXTENSIONS and isinstance(member, ModuleType):
            return _versioned(member.__name__, revision)
        if isinstance(member, FunctionType) and (name in self._changed or self._all_changed):
            member = _warning(member, revision)
        setattr(self, name, member)
        return member

    def __dir__(self) -> list[str]:
        return dir(sys.modules[self.__name__])

    def __repr__(self) -> str:
        return f"<module {self.__name__!r} for revision {self.__array_api_version__}>"


_versioned = functools.cache(_Versioned)


def namespace_of(api_version: str) -> ModuleType:
    revision, newest = as_revision("__array_namespace__", api_version), current_restriction().api_version
    if revision > newest:
        raise ValueError(f"__array_namespace__: asked for {revision}, but the namespace is restricted to {newest}.")
    return sys.modules["xparray"] if revision == LATEST else _versioned("xparray", revision)
