"""When eager code compiles itself, and how arrays of any size share a few compiled programs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Generic, ParamSpec, TypeVar

import xparray as xp
from xparray import Array, Device

P = ParamSpec("P")
R = TypeVar("R")


class Kernel(Generic[P, R]):
    """A function that is compiled when it has enough to do.

    A call measures that by its largest array argument. ``kernel.sized(elements)(*args)`` takes any other measure.
    """

    # Below this many elements an eager call takes milliseconds, and a compile would take longer than dozens of them.
    compile_from: float = 1 << 20

    def __init__(self, function: Callable[P, R]) -> None:
        self.eager = function
        self.compiled = xp.jit(function)

    def compiles(self, elements: int) -> bool:
        """False inside `jit` and `grad`, which take the function's ops into their own trace."""
        return elements >= self.compile_from and not xp.extra.is_tracing()

    def sized(self, elements: int) -> Callable[P, R]:
        return self.compiled if self.compiles(elements) else self.eager

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.sized(max([each.size for each in args if isinstance(each, Array)]))(*args, **kwargs)


def compiled_from(elements: int) -> Callable[[Callable[P, R]], Kernel[P, R]]:
    """Make a `Kernel` whose compile pays from another number of elements on."""

    def decorate(function: Callable[P, R]) -> Kernel[P, R]:
        kernel = Kernel(function)
        kernel.compile_from = elements
        return kernel

    return decorate


def is_gpu(device: Device) -> bool:
    """Whether `jit` makes CUDA kernels there. A launch then costs more than a small op, so one kernel beats many."""
    return str(device).startswith("cuda:")


def pieces(count: int, sizes: Sequence[int]) -> Iterator[slice]:
    """Cover ``range(count)`` with slices of the falling `sizes`. The last may overlap the one before."""
    done = 0
    while done < count:
        size = sizes[0] if count - done >= sizes[0] else next(each for each in (*sizes[1:], sizes[0]) if each <= count)
        done = min(done + size, count)
        yield slice(done - size, done)


def flattened(x: Array, shape: tuple[int, ...]) -> Array:
    """A vector with an element for each of `shape`. A 0-d array stays as it is."""
    return xp.reshape(xp.broadcast_to(x, shape), (-1,)) if x.ndim else x


def lengthened(x: Array, rows: int) -> Array:
    """`x` with its last row repeated, up to `rows` rows."""
    return xp.take(x, xp.minimum(xp.arange(rows, device=x.device), x.shape[0] - 1), axis=0)
