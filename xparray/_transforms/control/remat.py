"""`remat`: a function whose intermediate values a backward pass computes again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

from ..._array import tracing
from ..._array.transfer import copy_of
from ..._core.devices import current_device
from ..._core.values import Value
from ..._tracing.control import REMAT
from ..._tracing.recorder import call_as_region
from ..._tracing.wrappers import Wrapper
from ..autodiff.taping import ValueTree, refuse_hidden_arrays

P = ParamSpec("P")
R = TypeVar("R")


class Remat(Wrapper, Generic[P, R]):
    """A function wrapped by `remat`."""

    def __init__(self, f: Callable[P, R]) -> None:
        super().__init__("remat", f)

    def _recipe(self) -> tuple[Any, ...]:
        return remat, (self._f,)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        results: list[ValueTree] = []

        def run() -> list[Value]:
            results.append(ValueTree.of(self._f(*args, **kwargs)))
            return results[0].values

        if tracing.active() is None:
            arrays = (copy_of(tracing.wrap(value)) for value in run())
        else:
            arrays = (tracing.wrap(value) for value in call_as_region(REMAT, (), (run,), current_device()))
        refuse_hidden_arrays("remat", "the function's result", results[0].leaves)
        return results[0].rebuilt(arrays)  # type: ignore[no-any-return]


def remat(f: Callable[P, R]) -> Remat[P, R]:
    """Wrap `f` so that a gradient keeps only what goes into it, and computes the rest again in the backward pass.

    A scan inside `f`, or one whose body calls `f`, keeps about twice the root of its number of carries. Under a
    transform `f` is traced, so it cannot branch on values. Its writes to arrays happen once, and its random draws are
    the same both times.

    Examples
    --------
    >>> @xp.remat
    ... def simulate(x):
    ...     return xp.fori_loop(0, 100, lambda i, x: xp.sin(x), x)
    >>> xp.grad(simulate)(xp.asarray(0.0))
    Array(1., dtype=float64)
    """
    return Remat(f)
