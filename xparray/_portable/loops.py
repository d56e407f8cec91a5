"""Loops and branches for routines that call the user's functions.

Where values are known they are Python's own, on Python numbers, without the copies and checks of `xp.scan`. Elsewhere
they are traced. A step must not write to its carry.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import xparray as xp
from xparray import Array, extra, tree

from . import checks

T = TypeVar("T")
Scalar = Any  # a Python number or bool where its value is known, and otherwise a 0-d array
Report = Callable[[Scalar, Scalar], object]

# What reading a value raises under `jit`, under `vmap` and on a lazy device.
_UNKNOWN = (TypeError, ValueError, RuntimeError)


def truth(flag: Scalar) -> bool | None:
    try:
        return bool(flag)
    except _UNKNOWN:
        return None


def scalar(x: Array) -> Scalar:
    """A real 0-d constant as a float, or else as an array in its device's default precision."""
    try:
        if not extra.is_compiling():
            return float(x)
    except _UNKNOWN:
        pass
    return xp.astype(x, checks.default_float(x.device))


def chosen(flag: Scalar, if_true: T, if_false: T) -> T:
    """One of two trees of arrays or floats."""
    if type(flag) is bool:
        return if_true if flag else if_false

    def where(a: Scalar, b: Scalar) -> Array:
        return xp.where(flag, a if isinstance(b, Array) else xp.asarray(a, device=flag.device), b)

    return tree.map(where, if_true, if_false)  # type: ignore[no-any-return]


def smaller(a: Scalar, b: Scalar) -> Scalar:
    """`b`, unless `a` is smaller. So NaN in `a` is passed over."""
    return chosen(a < b, a, b)


def larger(a: Scalar, b: Scalar) -> Scalar:
    return chosen(a > b, a, b)


def repeat(goes_on: Callable[[T], Scalar], step: Callable[[T], T], carry: T) -> T:
    """`xp.while_loop`, from the first test whose answer is not known."""
    while known := truth(goes_on(carry)):
        carry = step(carry)
    return carry if known is False else xp.while_loop(goes_on, step, carry)


def scan(
    step: Callable[..., tuple[T, Sequence[Array]]],
    carry: T,
    length: int,
    xs: Sequence[Array] = (),
    reverse: bool = False,
) -> tuple[T, list[Array]]:
    """Run ``carry, ys = step(done, carry, *rows of xs)``, where `done` counts the earlier steps. Each y is stacked.

    A step that cannot be traced just once, as when the user's function reads the time, is unrolled.
    """

    def counted(state: tuple[Array, T], rows: Sequence[Array]) -> tuple[tuple[Array, T], list[Array]]:
        after, ys = step(*state, *rows)
        return (state[0] + 1, after), list(ys)

    if length > 1 and extra.is_compiling():
        with contextlib.suppress(*_UNKNOWN):
            (_, final), stacks = xp.scan(counted, (0, carry), xs, length, reverse)  # type: ignore[arg-type]
            return final, stacks
    order, outputs = slice(None, None, -1 if reverse else 1), []
    columns = [xp.unstack(x)[order] for x in xs]
    for done, *rows in zip(range(length), *columns):
        carry, ys = step(done, carry, *rows)
        if ys:
            outputs.append(ys)
    return carry, [xp.stack(column) for column in zip(*outputs[order])]


def count(step: Callable[[Scalar, T], T], carry: T, length: int) -> T:
    """Run ``carry = step(done, carry)``, `length` times."""
    return scan(lambda done, carry: (step(done, carry), ()), carry, length)[0]


def when(flag: Scalar, action: Callable[[], object]) -> None:
    if flag is True:
        action()
    elif flag is not False:
        xp.cond(flag, action, lambda: None)


def on_host(f: Callable[..., object], *scalars: Scalar) -> None:
    """Call `f` with Python numbers: at once, or whenever the compiled program gets here."""
    if extra.is_compiling() or Array in map(type, scalars):
        extra.callback(lambda *given: f(*[x.item() if hasattr(x, "item") else x for x in given]), None, *scalars)
    else:
        f(*scalars)


def reporter(function: str, progress: checks.Progress | None) -> Report:
    """A routine's checked `progress`, for calling in these loops."""
    report = checks.progress(function, progress)
    return report if progress is None else lambda done, total: on_host(report, done, total)
