"""`debug_nans`: a check after each op that computes. Under a trace the checks are ops too, and so run compiled."""

from __future__ import annotations

import functools
import numbers
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

from .._array.array import Array
from .._array.tracing import unwrap
from .._core import primitives as p, tree
from .._core.backend import NativeFunction, NativeTable
from .._core.devices import Device, use_natives
from .._core.nan_watch import WATCHERS, Watch, is_watching, muted, watch
from .._core.ops import OPS, Elementwise, Family, Op
from .._core.sites import NanReport, Site, site_of
from .._core.values import Concrete, Value, bind, this_thread
from .wrappers import require_function

P = ParamSpec("P")
R = TypeVar("R")

_COMPUTING = (
    Family.ELEMENTWISE,
    Family.SCATTER,
    Family.REDUCTION,
    Family.CUMULATIVE,
    Family.CONTRACTION,
    Family.FACTORISATION,
    Family.FOURIER,
    Family.COMPOSITE,
)
_MAY_FAIL = (Family.FACTORISATION, Family.CALL, Family.CONTROL, Family.HOST)
_counting = threading.Lock()


def site_for(op: Op) -> Site | None:
    """The op's site, if it or its backward pass may have an error to report. Most ops are spared the search."""
    return site_of(op.name) if WATCHERS or op.raises is not None or op.family in _MAY_FAIL else None


def _on(op: Op, *operands: Value, params: tuple[Any, ...] = ()) -> Value:
    return bind(op, operands, params, operands[0].device)  # type: ignore[no-any-return]


def nan_flags(values: Iterable[object], by_element: bool = False) -> list[Value]:
    """For each floating-point value, whether it holds a NaN, or where."""
    flags = [_on(p.ISNAN, x) for x in values if isinstance(x, Value) and x.dtype._kind in "fc"]
    return flags if by_element else [_on(p.ANY, x, params=(tuple(range(len(x.shape))), False)) for x in flags]


def refuse_new_nans(site: Site, before: Sequence[Value], after: Sequence[Value]) -> None:
    """Check that one of the flags `before` holds wherever one of those `after` does."""
    for flag in after:
        known = [x if x.device is flag.device else bind(p.TO_DEVICE, (x,), (x.device,), flag.device) for x in before]
        is_fine = functools.reduce(functools.partial(_on, p.LOGICAL_OR), known, _on(p.LOGICAL_NOT, flag))
        _on(p.CHECK, is_fine, params=(NanReport(f"debug_nans: a NaN was made by {site}"),))


def check_op(op: Op, operands: Sequence[Any], results: Sequence[Value]) -> None:
    """`operands` include the op's parameters. An op that has none but those only makes what it was asked to."""
    is_given_nan = any(isinstance(x, numbers.Number) and x != x for x in tree.leaves(operands))
    if op.family in _COMPUTING and op is not p.WHERE and not is_given_nan:
        by_element = op.family is Family.ELEMENTWISE
        if before := nan_flags(operands, by_element):
            refuse_new_nans(site_of(op.name), before, nan_flags(results, by_element))


def _watched(device: Device, name: str) -> NativeFunction:
    backend, op = device._backend, OPS.get(name)
    native = backend.ops[name]
    if op is None or op.family not in _COMPUTING:
        return native

    def value(data: Any) -> Any:
        return Concrete(data, backend.dtype_of(data), device) if isinstance(data, backend.array_type) else data

    def checked(*arguments: Any) -> Any:
        if type(op) is Elementwise and op is not p.WHERE and len(arguments) == 3:  # the last takes the result
            checked(*arguments[:2])
            return native(*arguments)
        result = native(*arguments)
        parts = result if isinstance(result, tuple) else [result]
        check_op(op, [*map(value, arguments)], [value(backend.adopt(part)) for part in parts])
        return result

    def run(*arguments: Any) -> Any:
        return muted(checked, *arguments) if is_watching() and this_thread.trace is None else native(*arguments)

    return run


def _watched_natives(device: Device) -> NativeTable:
    return NativeTable(str(device), functools.partial(_watched, device))


def _count(change: Callable[[None], None]) -> None:
    with _counting:
        change(None)
        use_natives(_watched_natives if WATCHERS else None)


@contextmanager
def debug_nans() -> Iterator[None]:
    """In a ``with`` block, raise `FloatingPointError` at the op that first makes a NaN, and name its line.

    It works eagerly, under every transform and in backward passes, for this thread or task only. A jitted function is
    compiled again, with the checks in it. An op that only passes on a NaN that it was given raises nothing.

    Examples
    --------
    >>> with xp.debug_nans():
    ...     xp.jit(xp.log)(xp.asarray([1.0, -1.0]))
    Traceback (most recent call last):
    FloatingPointError: debug_nans: a NaN was made by log at
    ...
    """
    _count(WATCHERS.append)
    token = watch.set(Watch.ON)
    try:
        yield
    finally:
        watch.reset(token)
        _count(WATCHERS.remove)


def as_one_op(f: Callable[P, R], name: str | None = None) -> Callable[P, R]:
    """Wrap `f` so that `debug_nans` looks only at its arguments and results, and reports a new NaN under `name`.

    Examples
    --------
    >>> sinc = xp.extra.as_one_op(lambda x: xp.where(x == 0, 1.0, xp.sin(x) / x), "sinc")
    >>> with xp.debug_nans():
    ...     sinc(xp.zeros(1))
    Array([1.], dtype=float64)
    """
    require_function("as_one_op", f)

    @functools.wraps(f, updated=())
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        if not (WATCHERS and is_watching()):
            return f(*args, **kwargs)
        before = _flags_in((args, kwargs))
        result = muted(lambda: f(*args, **kwargs))
        muted(refuse_new_nans, site_of(name or getattr(f, "__name__", "f").lstrip("_")), before, _flags_in(result))
        return result

    return checked


def _flags_in(held: Any) -> list[Value]:
    return nan_flags(unwrap(leaf) for leaf in tree.leaves(held) if type(leaf) is Array)
