"""`restrict`: an older revision of the standard, or a library that leaves out its optional parts.

Code that reaches a row of `revisions.FEATURES` says so with ``if WATCHED: uses(key)``. `WATCHED` is empty unless some
thread minds, so that other programs pay one truth test, and a restricted one pays only where it meets such a row.
"""

import os
import sys
import warnings
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from .callers import caller_stacklevel, instruction, program_call, program_frame
from .process import fork_safe_lock
from .revisions import EXTENSIONS, FEATURES, LATEST, TOLERATED, NotInNamespace, as_revision, newer_than
from .strictness import AUDITS, PortabilityWarning, current_level, device_refuses, is_expected, report

T = TypeVar("T")

WATCHED: set[str] = set()
_watchers: Counter[str] = Counter()
# Attributes that some thread must not see leave their module, whose `__getattr__` then asks `hidden_attribute`.
_hiders: Counter[str] = Counter()
_hidden: dict[str, Any] = {}
_lock = fork_safe_lock()
_VERSION = "__array_api_version__"
_FEATURE_OF = {name: key for key, feature in FEATURES.items() for name in feature.names}
_IMPORTING = ("IMPORT_FROM", "IMPORT_STAR", "CALL_INTRINSIC_1")


class Restriction(NamedTuple):
    api_version: str = LATEST
    switched_off: frozenset[str] = frozenset()


@cache
def _lacking(restriction: Restriction) -> frozenset[str]:
    return newer_than(restriction.api_version) | restriction.switched_off


def _count(keys: Iterable[str], names: Iterable[str], step: int) -> None:
    with _lock:
        for key in keys:
            _watchers[key] += step
            (WATCHED.add if _watchers[key] else WATCHED.discard)(key)
        for name in names:
            _hiders[name] += step
            module, _, attribute = f"xparray.{name}".rpartition(".")
            members = vars(sys.modules[module])
            if not _hiders[name]:
                members[attribute] = _hidden[name]
            elif attribute in members:
                _hidden[name] = members[attribute]
                del members[attribute]


class Watch:
    """Keeps features watched, and attributes hidden, for as long as it lives.

    That may be longer than the ``with`` block that made it, as a task that is started there inherits its context.
    """

    def __init__(self, keys: Iterable[str], names: Iterable[str] = ()) -> None:
        _count(keys, names, 1)
        weakref.finalize(self, _count, keys, names, -1).atexit = False


class _Scope(Watch):
    def __init__(self, restriction: Restriction) -> None:
        self.restriction, self.lacking = restriction, _lacking(restriction)
        names = [name for key in self.lacking for name in FEATURES[key].names]
        super().__init__(self.lacking, names + [_VERSION] * (restriction.api_version != LATEST))


_scope: ContextVar[_Scope | None] = ContextVar("xparray_restriction", default=None)
_process_scope = _Scope(Restriction())
# The revision that the running call's namespace was asked for, in ``__array_namespace__``.
asked_revision: ContextVar[str] = ContextVar("xparray_asked_revision", default=LATEST)


def current_restriction() -> Restriction:
    return (_scope.get() or _process_scope).restriction


def current_rules() -> object:
    """All that decides which programs are accepted here and now, as a key for caches of traces."""
    scope = _scope.get() or _process_scope
    return (current_level(), scope.restriction) if scope.lacking else current_level()


def _as_extensions(extensions: Any) -> list[str]:
    if not isinstance(extensions, Iterable):
        raise TypeError(f"restrict: extensions must be a tuple of names, such as ('linalg',), got {extensions!r}.")
    names = [extensions] if isinstance(extensions, str) else list(extensions)
    for name in names:
        if name not in EXTENSIONS:
            raise ValueError(f"restrict: there is no extension {name!r}.\nName those to keep, out of {EXTENSIONS}.")
    return names


def narrowed(
    api_version: str | None = None,
    extensions: Iterable[str] | None = None,
    boolean_indexing: bool | None = None,
    data_dependent_shapes: bool | None = None,
) -> Restriction:
    """The current restriction with these arguments of `restrict`."""
    switches = {"boolean indexing": boolean_indexing, "data-dependent shapes": data_dependent_shapes}
    for name, value in zip(("boolean_indexing", "data_dependent_shapes"), switches.values()):
        if value is not None and not isinstance(value, bool):
            raise TypeError(f"restrict: {name} must be True, False or None, got {value!r}.")
    kept = None if extensions is None else _as_extensions(extensions)
    switches |= {name: None if kept is None else name in kept for name in EXTENSIONS}
    revision, off = current_restriction()
    off = frozenset(key for key, is_on in switches.items() if (key in off if is_on is None else not is_on))
    return Restriction(revision if api_version is None else as_revision("restrict", api_version), off)


@contextmanager
def restricted(restriction: Restriction) -> Iterator[None]:
    token = _scope.set(_Scope(restriction))
    try:
        yield
    finally:
        _scope.reset(token)


@contextmanager
def restrict(
    api_version: str | None = None,
    extensions: Iterable[str] | None = None,
    boolean_indexing: bool | None = None,
    data_dependent_shapes: bool | None = None,
) -> Iterator[None]:
    """Narrow the namespace inside a ``with`` block, on every device, in this thread or task only.

    None leaves a setting as it is. What is left out is refused at every `strictness` level.

    Parameters
    ----------
    api_version
        A revision of the standard, from ``"2021.12"`` to ``"2025.12"``. The process default is
        ``XPARRAY_API_VERSION``, else the latest.
    extensions
        Those to keep, out of ``("linalg", "fft")``.
    boolean_indexing
        Whether ``x[mask]`` may be read and written.
    data_dependent_shapes
        Whether ``nonzero``, ``unique_*`` and ``repeat`` by an array may be used.

    Examples
    --------
    >>> x = xp.asarray([-1.0, 2.0])
    >>> with xp.restrict(api_version="2023.12"):
    ...     xp.where(x > 0, x, 0.0)
    Traceback (most recent call last):
    TypeError: where: a Python scalar as an argument was added in revision 2024.12...
    """
    with restricted(narrowed(api_version, extensions, boolean_indexing, data_dependent_shapes)):
        yield


def restrict_by_environment() -> None:
    global _process_scope
    revision = as_revision("XPARRAY_API_VERSION", os.environ.get("XPARRAY_API_VERSION") or LATEST)
    _process_scope = _Scope(Restriction(revision))


@contextmanager
def process_restriction(restriction: Restriction) -> Iterator[None]:
    """Make `restriction` the default of every thread for a while."""
    global _process_scope
    before, _process_scope = _process_scope, _Scope(restriction)
    try:
        with restricted(restriction):
            yield
    finally:
        _process_scope = before


@contextmanager
def watching_all() -> Iterator[None]:
    """Have every use of a feature reported to the audits."""
    _count(FEATURES, (), 1)
    try:
        yield
    finally:
        _count(FEATURES, (), -1)


def _caller_of(key: str) -> str | None:
    """The function in which the program itself meets a feature, if it does."""
    function, functions = program_call(), FEATURES[key].functions
    return function if function in functions or not functions else None


def _problem(key: str, revision: str) -> str:
    feature = FEATURES[key]
    if feature.revision <= revision:
        return f"{feature.what} is optional in the array API standard, and is switched off."
    return f"{feature.what} was added in revision {feature.revision} of the array API standard, after {revision}."


def _remedy(key: str) -> str:
    return FEATURES[key].remedy or "Do without it, or ask for a namespace that has it."


def uses(key: str) -> None:
    """Refuse a feature that is left out, or warn of one that is newer than the namespace was asked to be."""
    if key not in WATCHED:
        return
    scope, feature, asked = _scope.get() or _process_scope, FEATURES[key], asked_revision.get()
    if not (key in scope.lacking or feature.revision > asked or AUDITS) or not (function := _caller_of(key)):
        return
    pinned, level = scope.restriction.api_version, current_level()
    if key in scope.lacking and (key not in TOLERATED or level == "pedantic"):
        device_refuses(feature.error, function, _problem(key, pinned), _remedy(key))
    elif feature.revision > (revision := min(asked, pinned)):
        if level == "audit":
            report("non-portable", function, _problem(key, revision), _remedy(key))
        else:
            message = f"{function}: {_problem(key, revision)}\n{_remedy(key)}"
            warnings.warn(message, PortabilityWarning, stacklevel=caller_stacklevel())
    report("revision", function, feature.what, feature.revision)


def lacks(key: str) -> bool:
    """Whether the running call must behave as in a library without this feature."""
    return key in (_scope.get() or _process_scope).lacking and _caller_of(key) is not None


def as_returned(items: tuple[T, ...]) -> tuple[T, ...]:
    """The result of a function that older revisions have return a list."""
    return list(items) if WATCHED and lacks("tuples") else items  # type: ignore[return-value]


def capability(key: str) -> bool:
    return key not in current_restriction().switched_off or program_call() is None


def _is_excused(frame: FrameType) -> bool:
    """Whether `frame` may have a hidden name, as the refusal can wait for its use."""
    if instruction(frame) in _IMPORTING:
        return True
    return current_level() == "audit" and instruction(frame).startswith("LOAD_") and not is_expected(NotInNamespace)


def hidden_attribute(name: str, otherwise: AttributeError) -> Any:
    """For a module's ``__getattr__``: `name`, counted from `xparray`, unless it is hidden from the caller."""
    if name not in _hidden:
        raise otherwise
    scope = _scope.get() or _process_scope
    if name == _VERSION:
        return scope.restriction.api_version
    key = _FEATURE_OF[name]
    if key in scope.lacking and (frame := program_frame(sys._getframe(2))) and not _is_excused(frame):
        raise NotInNamespace(f"{name}: {_problem(key, scope.restriction.api_version)}\n{_remedy(key)}")
    return _hidden[name]
