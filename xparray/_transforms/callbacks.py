"""`callback` and `debug_print`: Python code that runs on every call of a traced function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._array.array import Array
from .._array.tracing import unwrap, wrap
from .._core import tree
from .._core.backend import HostArray
from .._core.devices import Device, current_device, dtype_on
from .._core.dtypes import FROM_NUMPY, DType
from .._core.values import Like, Value
from .._tracing.host import CALLBACK, HostCall, call_host
from .._tracing.natives import our_dtype
from .._tracing.wrappers import require_function
from .autodiff.forward import TANGENTS, Application
from .autodiff.linear import Vector, is_floating
from .autodiff.rules import ON_TAPE
from .autodiff.tape import Tape
from .autodiff.taping import ValueTree, describe, leaves_like, refuse_hidden_arrays

# The kinds of number that a result may be given as, by the kind of its dtype.
_TAKES = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}


def _like(leaf: Any, device: Device) -> Like | None:
    if leaf is None:
        return None
    if type(leaf) is Array:
        return Like(leaf.shape, leaf._dtype, leaf._device)
    given = getattr(leaf, "dtype", None)
    dtype = given if type(given) is DType else our_dtype(given)
    if dtype is None or not hasattr(leaf, "shape"):
        raise TypeError(
            f"callback: like must be a tree of arrays, but holds {describe(leaf)}.\n"
            "Give an array with each result's shape and dtype, such as xp.empty(()), or None if f returns nothing."
        )
    return Like(tuple(leaf.shape), dtype_on("callback", dtype, device), device)


def _checked_result(label: str, result: Any, like: Like) -> HostArray:
    host = result._device._backend.to_host(unwrap(result).read(label, True)) if type(result) is Array else result
    host = np.asarray(host)
    if host.dtype.kind not in _TAKES[like.dtype._kind]:
        found = f"an array of dtype {host.dtype}" if host.dtype in FROM_NUMPY else describe(result)
        raise TypeError(f"{label} returned {found}, where like has dtype {like.dtype._name}.")
    if host.shape != like.shape:
        raise ValueError(f"{label} returned shape {host.shape}, where like has shape {like.shape}.")
    converted = np.array(host, like.dtype._numpy, order="C")
    if like.dtype._kind in "iu" and np.any(converted != host):
        raise OverflowError(f"{label} returned an integer that does not fit like's dtype, {like.dtype._name}.")
    return converted


def callback(f: Callable[..., Any], like: Any, /, *args: Any) -> Any:
    """Call ``f(*args)`` with NumPy arrays in the place of ours, on every call of a traced function, in program order.

    Under `vmap`, `f` is called for each lane. It has no derivative, unless `custom_vjp` or `custom_jvp` gives it one.
    A backward pass may call it again for results that were not kept.

    Parameters
    ----------
    like
        A tree of arrays with the shapes, dtypes and devices of the results, or None to ignore what `f` returns.
    args
        Trees. `f` gets copies of their arrays, and their other leaves as they are.

    Examples
    --------
    >>> import numpy as np
    >>> xp.jit(lambda x: xp.extra.callback(np.cbrt, x, x))(xp.asarray([8.0, 27.0]))
    Array([2., 3.], dtype=float64)
    """
    require_function("callback", f)
    label, given = f"callback: {getattr(f, '__name__', 'f')}", ValueTree.of(args)
    refuse_hidden_arrays("callback", "an argument", given.leaves)
    device = given.values[0].device if given.values else current_device()
    leaves, structure = tree.flatten(like)
    wanted = ValueTree(structure, [_like(leaf, device) for leaf in leaves])
    likes: list[Like] = [each for each in wanted.leaves if each is not None]

    def on_host(*arrays: Any) -> list[HostArray]:
        returned = f(*given.rebuilt(iter(arrays)))
        if not likes:
            return []
        if isinstance(like, tuple | list) and isinstance(returned, tuple | list) and type(returned) is not type(like):
            returned = like._make(returned) if hasattr(like, "_make") else type(like)(returned)
        is_single = structure.nodes == (None,)
        found = [returned] if is_single else leaves_like("callback", "the result of f", structure, returned)
        return [_checked_result(label, result, each) for result, each in zip(found, wanted.leaves) if each is not None]

    return wanted.rebuilt(map(wrap, call_host(on_host, given.values, likes)))


def debug_print(template: str, /, *arrays: Any, **named: Any) -> None:
    """Print ``template.format(*arrays, **named)`` with the arrays' values, on every call and in program order.

    It works under every transform, and in loops. Under `vmap` it prints a line for each lane that is running.

    Examples
    --------
    >>> _ = xp.jit(lambda x: xp.extra.debug_print("{} has mean {:.1f}", x, xp.mean(x)))(xp.asarray([1.0, 2.0]))
    [1. 2.] has mean 1.5
    """
    if not isinstance(template, str):
        raise TypeError(
            f'debug_print: template must be a str, got {describe(template)}.\nWrite debug_print("{{}}", x).'
        )

    def show(arrays: tuple[Any, ...], named: dict[str, Any]) -> None:
        try:
            text = template.format(*arrays, **named)
        except (IndexError, KeyError) as error:
            raise ValueError(f"debug_print: the template {template!r} has a field without a value: {error}.") from None
        print(text, flush=True)

    callback(show, None, arrays, named)


def _without_derivative(operands: list[Value], call: HostCall) -> tuple[Value, ...]:
    if any(map(is_floating, call.likes)):
        raise TypeError(
            "callback: an argument is being differentiated, and a function on NumPy arrays has no derivative.\n"
            "Give it one with xp.custom_vjp or xp.custom_jvp, or cut the argument's gradient with xp.stop_gradient."
        )
    return call_host(call.function, operands, call.likes)


def _on_tape(tape: Tape, args: tuple[Value, ...], call: HostCall) -> tuple[Value, ...]:
    return _without_derivative([tape.split(arg)[0] for arg in args], call)


def _forward(step: Application) -> tuple[tuple[Value, ...], Vector]:
    results = _without_derivative([*step.primals], *step.params)
    return results, [None] * len(results)


ON_TAPE[CALLBACK], TANGENTS[CALLBACK] = _on_tape, _forward
