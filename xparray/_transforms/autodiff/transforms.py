"""`grad`, `value_and_grad`, `vjp` and `stop_gradient`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, TypeVarTuple

from ..._api.conversion import asarray
from ..._array import tracing
from ..._array.array import Array
from ..._array.dispatch import scalar_array
from ..._array.transfer import copy_of
from ..._core import primitives, tree
from ..._core.values import bind
from ..._tracing.boundary import Boundary
from ..._tracing.natives import holds_natives, with_natives
from ..._tracing.trace import Trace
from ..._tracing.wrappers import Wrapper, require_function
from .taping import TapedCall, deliver, describe, matching_vectors, refuse_hidden_arrays

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")
ArgNums = int | Sequence[int]


def checked_argnums(function: str, name: str, argnums: ArgNums) -> tuple[int, ...]:
    given: Any = argnums if isinstance(argnums, tuple | list | range) else (argnums,)
    if any(isinstance(each, bool) or not hasattr(each, "__index__") for each in given):
        raise TypeError(f"{function}: {name} must be an int or a tuple of ints, got {argnums!r}.")
    return tuple(map(operator.index, given))


def positions_among(function: str, name: str, numbers: tuple[int, ...], count: int) -> list[int]:
    for number in numbers:
        if not -count <= number < count:
            raise TypeError(
                f"{function}: {name} names argument {number}, but the call has {count} positional arguments.\n"
                "Pass that argument by position."
            )
    positions = [number % count for number in numbers]
    if len(set(positions)) != len(positions):
        raise ValueError(f"{function}: {name} names an argument twice: {numbers}.")
    return positions


class Transformed(Wrapper):
    """A function wrapped by `grad` or `value_and_grad`."""

    def __init__(self, name: str, f: Callable[..., Any], argnums: ArgNums, has_aux: bool) -> None:
        super().__init__(name, f)
        self._has_aux = bool(has_aux)
        self._numbers = checked_argnums(name, "argnums", argnums)
        self._gives_tuple = isinstance(argnums, tuple | list | range)

    def _recipe(self) -> tuple[Any, ...]:
        transform = grad if self._name == "grad" else value_and_grad
        return transform, (self._f, self._numbers if self._gives_tuple else self._numbers[0], self._has_aux)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        positions = positions_among(self._name, "argnums", self._numbers, len(args))
        if holds_natives(*map(args.__getitem__, positions)):
            return with_natives(self, args, kwargs)
        with Boundary(self._name) as boundary:
            call = TapedCall(boundary, self._f, args, kwargs, positions, self._has_aux, self._checked_output)
            return self._derivative(boundary, call)

    def _checked_output(self, output: Any) -> Any:
        return _scalar_output(self._name, output)

    def _chosen(self, per_argument: list[Any]) -> Any:
        return tuple(per_argument) if self._gives_tuple else per_argument[0]

    def _derivative(self, boundary: Boundary, forward: TapedCall) -> Any:
        (output,) = forward.output.values
        seed = forward.output_places[0], scalar_array(1, output.dtype, output.device)
        gradients = forward.as_arguments(forward.pull_back([seed], consume=True))
        value, aux, *found = deliver(boundary, [forward.output, forward.aux, *gradients])
        if self._name == "grad":
            return (self._chosen(found), aux) if self._has_aux else self._chosen(found)
        return (value, aux) if self._has_aux else value, self._chosen(found)


def _scalar_output(function: str, output: Any) -> Array:
    if type(output) is float:
        return asarray(output)
    if type(output) is not Array:
        is_pair = isinstance(output, tuple | list)
        remedy = "Return (result, aux) with has_aux=True." if is_pair else "Compute the result with xparray."
    elif output.ndim:
        remedy = "Reduce it, as with xp.sum, or use xp.jacobian or xp.vjp."
    elif output._dtype._kind == "c":
        remedy = "Take xp.real or xp.abs of it, or use xp.vjp."
    elif output._dtype._kind != "f":
        remedy = "Compute it in floating point: integers and booleans have no gradient."
    else:
        return output
    raise TypeError(
        f"{function}: the function must return a real floating-point scalar (a 0-d array), got {describe(output)}.\n"
        + remedy
    )


def grad(f: Callable[P, Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The function that gives the gradient of `f`, by reverse mode.

    A gradient has the tree structure, shape, dtype and device of its argument, with None for leaves that are not
    floating-point arrays. An array that occurs twice among the differentiated arguments gets the summed gradient in
    both places. For complex ``z`` the gradient is ``df/dRe(z) + 1j * df/dIm(z)``, so ``z - rate * gradient`` descends.

    Parameters
    ----------
    f
        Returns a real 0-d array. It may branch on values and write to arrays.
    argnums
        The position of the argument to differentiate by, or a tuple of them for a tuple of gradients.
    has_aux
        If True, `f` returns ``(result, aux)``, and the new function ``(gradient, aux)``.

    Examples
    --------
    >>> xp.grad(lambda x: xp.sum(x**2))(xp.asarray([1.0, 3.0]))
    Array([2., 6.], dtype=float64)
    """
    return Transformed("grad", f, argnums, has_aux)


def value_and_grad(f: Callable[P, Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[P, tuple[Any, Any]]:
    """Like `grad`, but the new function gives ``(value, gradient)``, or ``((value, aux), gradient)`` with `has_aux`.

    Examples
    --------
    >>> xp.value_and_grad(lambda x: x**3)(xp.asarray(2.0))
    (Array(8., dtype=float64), Array(12., dtype=float64))
    """
    return Transformed("value_and_grad", f, argnums, has_aux)


def vjp(f: Callable[[*Ts], Any], *primals: *Ts, has_aux: bool = False) -> tuple[Any, ...]:
    """Call ``f(*primals)``, and give its result with a function that multiplies a vector by its Jacobian.

    Returns
    -------
    result
        Any tree of arrays, real or complex.
    pullback
        Takes a cotangent like `result`, in which None stands for zeros, to a tuple with a gradient for each primal.
        It can be called many times, and later writes to arrays do not change it.
    aux
        Only with `has_aux`, when `f` returns ``(result, aux)``.

    Examples
    --------
    >>> y, pullback = xp.vjp(lambda x: x * x, xp.asarray([1.0, 2.0]))
    >>> pullback(xp.asarray([1.0, 10.0]))
    (Array([ 2., 40.], dtype=float64),)
    """
    require_function("vjp", f)
    if holds_natives(primals):
        result, pull, *rest = with_natives(lambda *given: vjp(f, *given, has_aux=has_aux), primals, {})
        return result, lambda cotangent, /: with_natives(pull, (cotangent,), {}), *rest
    with Boundary("vjp", Trace(snapshot=True)) as boundary:
        forward = TapedCall(boundary, f, primals, {}, range(len(primals)), has_aux)
        kept = [*forward.output.values, *forward.aux.values]
        output, aux = deliver(boundary, [forward.output, forward.aux], still_used=kept)
    made_under = None if boundary.is_outermost else boundary.trace

    def pullback(cotangent: Any, /) -> tuple[Any, ...]:
        if made_under is not None and made_under is not tracing.active():
            raise tracing.escaped()
        given = matching_vectors("vjp", "the cotangent", forward.output, cotangent)
        seeds = [(place, g) for place, g in zip(forward.output_places, given) if g is not None]
        with Boundary("vjp", Trace(snapshot=True)) as boundary:
            gradients = forward.as_arguments(forward.pull_back(seeds, consume=False))
            return tuple(deliver(boundary, gradients, still_used=[tracing.unwrap(g) for _, g in seeds]))

    return (output, pullback, aux) if has_aux else (output, pullback)


def stop_gradient(x: T, /) -> T:
    """A copy of the array or tree `x` that every enclosing derivative treats as a constant.

    Examples
    --------
    >>> xp.grad(lambda x: x * xp.stop_gradient(x))(xp.asarray(3.0))
    Array(3., dtype=float64)
    """

    def stopped(leaf: Any) -> Any:
        if type(leaf) is not Array:
            return leaf
        if tracing.active() is None:
            return copy_of(leaf)
        return tracing.wrap(bind(primitives.STOP_GRADIENT, (tracing.unwrap(leaf),), (), leaf._device))

    leaves, structure = tree.flatten(x)
    refuse_hidden_arrays("stop_gradient", "x", leaves)
    result: T = tree.unflatten(structure, map(stopped, leaves))
    return result
