"""`scan`, `while_loop`, `fori_loop` and `cond`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ..._api.conversion import asarray
from ..._array.array import Array
from ..._array.dispatch import cast
from ..._array.operands import accepted, operand_array, operand_pair
from ..._array.tracing import active, unwrap
from ..._array.transfer import copy_of
from ..._backends.compat import library_device
from ..._core import tree
from ..._core.dtypes import INTEGER
from ..._core.shapes import as_count, as_int
from ..._core.values import Like
from ..._tracing.control import Values
from ..._tracing.natives import with_natives
from ..._tracing.scopes import Scope
from ..._tracing.wrappers import require_function
from . import staged
from .carried import NUMBERS, Layout, as_arrays, like_of
from .loops import Loop, checked_flag, known_truth
from .staged import Arrays, arrays_of, scope_of, values_of

Carry = TypeVar("Carry")
R = TypeVar("R")


def _is_native_call(*data: Any) -> bool:
    """Whether the program itself gives PyTorch's, JAX's or Dask's arrays. NumPy's are data, as under a transform."""
    return active() is None and any(type(leaf) is not Array and library_device(leaf) for leaf in tree.leaves(data))


def _length(xs: Layout, stacks: list[Any], length: int | None) -> int:
    known = None if length is None else (as_count("scan", "length", length), "length is")
    for position, stack in enumerate(stacks):
        if not getattr(stack, "shape", ()):
            raise ValueError(
                f"scan: {xs.name(position)} has no axis to scan over.\n"
                "Stack the steps' inputs in an array. The body can close over what all steps share."
            )
        known = known or (stack.shape[0], f"{xs.name(position)} has")
        if stack.shape[0] != known[0]:
            raise ValueError(f"scan: {xs.name(position)} has {stack.shape[0]} steps, but {known[1]} {known[0]}.")
    if known is None:
        raise ValueError("scan: the number of steps is not known.\nGive xs with an array in it, or length.")
    return known[0]


def scan(
    f: Callable[[Carry, Any], tuple[Carry, Any]],
    init: Carry,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Carry, Any]:
    """Run ``carry, y = f(carry, x)`` for each `x` along the first axis of `xs`. Gives the last carry and stacked `y`.

    `init`, `xs` and `y` are trees, and the carry keeps its shapes and dtypes. `f` gets copies of the carry and of `x`,
    and may read and write any array that it closes over. Under `jit` it is traced once, whatever the number of steps.

    Parameters
    ----------
    length
        The number of steps, which is needed if `xs` holds no array.
    reverse
        Go from the last `x` to the first. Each `y` still stands at the position of its `x`.

    Examples
    --------
    >>> xp.scan(lambda total, x: (total + x, total), 0.0, xp.asarray([1.0, 2.0, 3.0]))
    (Array(6., dtype=float64), Array([0., 1., 3.], dtype=float64))
    """
    require_function("scan", f)
    if _is_native_call(init, xs):
        return with_natives(functools.partial(scan, f), (init, xs, length, reverse), {})  # type: ignore[no-any-return]
    if not isinstance(reverse, bool | np.bool_):
        raise TypeError(f"scan: reverse must be a bool, got {type(reverse).__name__}.")
    layout = Layout("scan", "xs", xs)
    data = layout.data(xs)
    steps, stacks = _length(layout, data, length), as_arrays(data, tree.leaves(init))

    def advance(_: None, carry: Carry, x: Any) -> Any:
        pair = f(carry, x)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            found = f"{len(pair)} values" if isinstance(pair, tuple | list) else type(pair).__name__
            raise TypeError(f"scan: f must return the pair (carry, y), got {found}.\nReturn (carry, None) for no y.")
        return pair

    return Loop("scan", advance, init, (f,), stacks).scan(layout, stacks, steps, bool(reverse))


def while_loop(cond: Callable[[Carry], Array | bool], body: Callable[[Carry], Carry], init: Carry) -> Carry:
    """Run ``carry = body(carry)`` for as long as ``cond(carry)`` holds. The carry and the body are as in `scan`.

    Examples
    --------
    >>> xp.while_loop(lambda x: x < 100, lambda x: 2 * x, xp.asarray(3))
    Array(192, dtype=int64)
    """
    require_function("while_loop", cond)
    require_function("while_loop", body)
    if _is_native_call(init):
        return with_natives(functools.partial(while_loop, cond, body), (init,), {})  # type: ignore[no-any-return]
    loop = Loop("while_loop", lambda _, carry, x: (body(carry), None), init, (cond, body))
    return loop.repeat(lambda _, carry: cond(carry))  # type: ignore[no-any-return]


def _bound(name: str, given: Array | int) -> Array | int:
    if not isinstance(given, Array):
        return as_int("fori_loop", name, given)
    if given.shape:
        raise ValueError(f"fori_loop: {name} must be an int or a 0-d array, got shape {given.shape}.")
    return copy_of(accepted("fori_loop", given, INTEGER, name))


def fori_loop(lower: Array | int, upper: Array | int, body: Callable[[Array, Carry], Carry], init: Carry) -> Carry:
    """Run ``carry = body(i, carry)`` for `i` from `lower` up to `upper`. The carry and the body are as in `scan`.

    The bounds are ints or 0-d integer arrays, and `i` is always an array.

    Examples
    --------
    >>> xp.fori_loop(1, 5, lambda i, product: product * i, 1)
    Array(24, dtype=int64)
    """
    require_function("fori_loop", body)
    if _is_native_call(lower, upper, init):
        return with_natives(fori_loop, (lower, upper, body, init), {})  # type: ignore[no-any-return]
    start, stop = _bound("lower", lower), _bound("upper", upper)

    def loop(first: Array) -> Loop:
        return Loop("fori_loop", lambda i, carry, x: (body(i, carry), None), init, (body,), [first], first)

    final: Carry
    if isinstance(start, int) and isinstance(stop, int) and start < stop:
        (first,) = as_arrays([start], tree.leaves(init))
        final = loop(first).scan(Layout("fori_loop", "xs", None), [], stop - start, False)[0]
    else:
        if isinstance(start, int) and isinstance(stop, int):
            (start,) = as_arrays([start], tree.leaves(init))
        start, stop, dtype, device = operand_pair("fori_loop", start, stop, INTEGER)
        final = loop(cast(operand_array(start, dtype, device), dtype)).repeat(lambda i, _: i < stop)
    return final


def _taken(result: Any, beside: list[Any]) -> Any:
    layout = Layout("cond", "result", result)
    return layout.built(map(copy_of, as_arrays(layout.data(result), beside)))


def _recorded_cond(
    flag: Array, branches: list[Callable[..., Any]], operands: tuple[Any, ...], beside: list[Any]
) -> Any:
    between = "from true_fn to false_fn"
    layouts: list[Layout] = []
    found: list[list[Any]] = []  # for each branch, the type of each array and the other data leaves as they are

    def run(branch: Callable[..., Any], _: Arrays) -> Arrays:
        result = branch(*operands)
        layouts.append(Layout("cond", "result", result))
        data = [asarray(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in layouts[0].data(result, between)]
        found.append([like_of(leaf) if type(leaf) is Array else leaf for leaf in data])
        return [leaf for leaf in data if type(leaf) is Array]

    def finish(scope: Scope, values: Values) -> Values:
        arrays = iter(arrays_of(values))
        data = [next(arrays) if type(leaf) is Like else leaf for leaf in found[scopes.index(scope)]]
        return values_of(layout.conformed(data, between))

    scopes = [scope_of("cond", (branch, operands), functools.partial(run, branch), ()) for branch in branches]
    layout = layouts[0]
    # A number takes its type from the other branch.
    layout.likes = [
        next((leaf for leaf in pair if type(leaf) is Like), None)
        or like_of(as_arrays([max(pair, key=_breadth)], beside)[0])
        for pair in zip(*found)
    ]
    return layout.built(staged.cond(unwrap(flag), scopes[0], scopes[1], finish))


def _breadth(number: Any) -> int:
    return NUMBERS.index(type(number)) if type(number) in NUMBERS else len(NUMBERS)


def cond(pred: Array | bool, true_fn: Callable[..., R], false_fn: Callable[..., R], *operands: Any) -> R:
    """``true_fn(*operands)`` if the one boolean `pred` holds, and otherwise ``false_fn(*operands)``.

    Only that branch runs, with its checks and its writes to arrays. Under `jit` both are traced, and their results must
    be trees with the same shapes and dtypes.

    Examples
    --------
    >>> x = xp.asarray(-4.0)
    >>> xp.cond(x > 0, xp.sqrt, xp.negative, x)
    Array(4., dtype=float64)
    """
    require_function("cond", true_fn)
    require_function("cond", false_fn)
    if _is_native_call(pred, operands):
        return with_natives(cond, (pred, true_fn, false_fn, *operands), {})  # type: ignore[no-any-return]
    flag = checked_flag("cond", "pred", pred)
    beside = [*tree.leaves(operands), pred]
    truth = known_truth("cond", flag) if type(pred) is Array else bool(pred)
    if truth is not None:
        return _taken((true_fn if truth else false_fn)(*operands), beside)  # type: ignore[no-any-return]
    return _recorded_cond(flag, [true_fn, false_fn], operands, beside)  # type: ignore[no-any-return]
