"""`check_grads`: gradients against central differences, along random directions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import xparray as xp

from .._core import tree
from .._core.backend import HostArray
from .._core.shapes import as_count
from .._tracing.wrappers import require_function
from ._closeness import require_tolerances
from ._libraries import wrapped

_SAFETY = 20  # roundings allowed in each value of the function
_SHRINK = 30


def _is_floating(leaf: Any) -> bool:
    return isinstance(leaf, xp.Array) and xp.isdtype(leaf.dtype, ("real floating", "complex floating"))


def _copy(leaf: Any) -> Any:
    return xp.asarray(leaf, copy=True) if isinstance(leaf, xp.Array) else leaf


def _widened(x: xp.Array) -> xp.Array:
    kind = "real floating" if xp.isdtype(x.dtype, "real floating") else "complex floating"
    return xp.astype(x, xp.__array_namespace_info__().default_dtypes(device=x.device)[kind])


def _random_like(x: xp.Array, rng: np.random.Generator) -> HostArray:
    """Numbers of magnitude 1/2 to 1, so that no element goes untested."""
    size, turn = rng.uniform(0.5, 1, x.shape), rng.uniform(0, 1, x.shape)
    is_real = xp.isdtype(x.dtype, "real floating")
    return np.asarray(size * (np.where(turn < 0.5, -1, 1) if is_real else np.exp(2j * np.pi * turn)))


def _like(values: HostArray, x: xp.Array) -> xp.Array:
    return xp.asarray(values, dtype=x.dtype, device=x.device)


class _Projection:
    """A function of a list of arrays, and the real number that is its results' dot product with random weights."""

    def __init__(self, function: Callable[[list[xp.Array]], Any], point: list[xp.Array], rng: np.random.Generator):
        self.function = function
        outputs = self.outputs(point)
        if not outputs:
            raise TypeError("check_grads: the function returns no floating-point array.")
        self.weights = [_like(_random_like(output, rng), output) for output in outputs]
        self.eps = max(xp.finfo(each.dtype).eps for each in (*outputs, *point))
        self.magnitude = sum(float(np.sum(np.abs(xp.to_numpy(output)))) for output in outputs)

    def outputs(self, point: list[xp.Array]) -> list[xp.Array]:
        return [leaf for leaf in tree.leaves(self.function(list(map(_copy, point)))) if _is_floating(leaf)]

    def __call__(self, point: list[xp.Array]) -> xp.Array:
        pairs = zip(self.outputs(point), self.weights)
        first, *others = [xp.sum(xp.real(output * weights)) for output, weights in pairs]
        return sum(others, first)

    def change(self, before: list[xp.Array], after: list[xp.Array]) -> float:
        rows = zip(*[map(xp.to_numpy, each) for each in (self.outputs(before), self.outputs(after), self.weights)])
        return sum(float(np.sum((new - old) * weights).real) for old, new, weights in rows)


def _disagreement(
    projection: _Projection, point: list[xp.Array], at: int, gradient: xp.Array, rtol: float | None, rng: Any
) -> str | None:
    x = xp.to_numpy(point[at])
    size = float(np.max(np.abs(x), initial=0)) or 1.0
    length = projection.eps ** (1 / 3) * size
    tolerance = 10 * projection.eps ** (1 / 2) if rtol is None else rtol
    noise = _SAFETY * projection.eps * projection.magnitude / np.sqrt(max(1, projection.weights[0].size))
    direction = _random_like(point[at], rng)
    # The first step suits the largest element. Shorter ones follow, for a function that bends on a finer scale.
    attempts: list[tuple[bool, str]] = []
    while length > _SAFETY * projection.eps * size:
        low, high = (_like(x + side * length * direction, point[at]) for side in (-1, 1))
        with np.errstate(all="ignore"):
            measured = projection.change(*[[*point[:at], moved, *point[at + 1 :]] for moved in (low, high)])
            parts = (np.conj(xp.to_numpy(gradient)) * (xp.to_numpy(high) - xp.to_numpy(low))).real
        predicted = float(np.sum(parts))
        allowed = tolerance * max(abs(measured), float(np.linalg.norm(parts))) + (0.0 if attempts else noise)
        if abs(predicted - measured) <= allowed < np.inf:
            return None
        slopes = f"grad gives {predicted / (2 * length):.9g}, finite differences {measured / (2 * length):.9g}"
        attempts.append((math.isfinite(measured), slopes))
        if abs(measured) < _SHRINK * noise:
            break  # The next change would be lost in rounding, and so agree with a gradient of zero.
        length /= _SHRINK
    return next((slopes for finite, slopes in attempts if finite), attempts[0][1])


def check_grads(f: Callable[..., Any], /, *args: Any, order: int = 1, rtol: float | None = None, seed: int = 0) -> None:
    """Raise AssertionError unless the gradients of ``f(*args)`` agree with finite differences.

    Each floating-point array in `args` is moved along a random direction, in double precision if its device has that.
    `f` must be smooth there. It gets copies, and may return any tree of real or complex arrays.

    Parameters
    ----------
    args
        The arguments, which may be trees. A lone tuple is taken as the list of arguments, as in JAX. PyTorch, JAX
        and Dask arrays reach `f` through `from_native`.
    order
        Derivatives up to this order are checked.
    rtol
        By default ten times the square root of the precision's epsilon.
    seed
        Chooses the directions.

    Examples
    --------
    >>> xp.testing.check_grads(lambda x, y: xp.tanh(x) * y, xp.asarray([0.5, 2.0]), xp.asarray(3.0), order=2)
    """
    __tracebackhide__ = True
    require_function("check_grads", f)
    require_tolerances("check_grads", rtol, None)
    if not as_count("check_grads", "order", order):
        raise ValueError("check_grads: order must be at least 1.")
    arguments = wrapped(args[0] if len(args) == 1 and type(args[0]) is tuple else args)
    leaves, structure = tree.flatten(arguments)
    # An array that appears twice, as tied weights do, is one variable.
    variables = {id(leaf): (leaf, path) for leaf, path in zip(leaves, tree.paths(arguments)) if _is_floating(leaf)}
    if not variables:
        raise TypeError("check_grads: no argument is a floating-point array.\nConvert one first: xp.asarray(x).")

    def flat(point: list[xp.Array]) -> Any:
        given = dict(zip(variables, point))
        return f(*tree.unflatten(structure, [given[id(leaf)] if id(leaf) in given else _copy(leaf) for leaf in leaves]))

    rng = np.random.default_rng(seed)
    point = [_widened(leaf) for leaf, _ in variables.values()]
    function: Callable[[list[xp.Array]], Any] = flat
    for derivative in range(1, order + 1):
        projection = _Projection(function, point, rng)
        function = xp.grad(projection)
        for at, (gradient, (_, path)) in enumerate(zip(function(point), variables.values())):
            problem = _disagreement(projection, point, at, gradient, rtol, rng)
            if problem:
                name = "args" + "".join(f"[{key!r}]" for key in path)
                raise AssertionError(
                    f"check_grads: the derivative of order {derivative} for {name} is wrong. "
                    f"Along a random direction, {problem}."
                )
