"""What a routine may ask about the transforms around it, to choose how it computes."""

from .._array import tracing
from .._array.array import Array
from .._core.values import this_thread
from .._tracing.boundary import current_boundary
from .._tracing.graph import Node
from .autodiff.tape import Differentiated


def is_compiling() -> bool:
    """Whether ops are being recorded to run later, as under `jit` and `remat`. Plain `grad` runs them at once.

    Examples
    --------
    >>> xp.extra.is_compiling(), xp.jit(xp.extra.is_compiling)()
    (False, True)
    """
    return this_thread.recorder is not None


def is_mapping() -> bool:
    """Whether the calling thread is inside a function that `vmap` is mapping.

    Examples
    --------
    >>> xp.extra.is_mapping(), xp.vmap(lambda x: x * float(xp.extra.is_mapping()))(xp.ones(1))
    (False, Array([1.], dtype=float64))
    """
    trace = tracing.active()
    return trace is not None and bool(trace.batchers)


def is_differentiated(x: Array, /) -> bool:
    """Whether an enclosing `grad`, `jvp` or the like may follow `x`.

    A traced loop body is differentiated after it has run. So under a derivative, all that varies in one may be.

    Examples
    --------
    >>> xp.grad(lambda x: x * float(xp.extra.is_differentiated(x)))(xp.asarray(3.0))
    Array(1., dtype=float64)
    """
    if type(x) is not Array:
        raise TypeError(f"is_differentiated: x must be an xparray array, got {type(x).__name__}.")
    if tracing.active() is None or x._dtype._kind not in "fc":
        return False
    value = tracing.unwrap(x)
    while not isinstance(value, Differentiated) and hasattr(value, "inner"):
        value = value.inner
    if type(value) is Node and value.graph.is_nested and value.needs_input:
        boundary = current_boundary(None)
        return boundary is not None and boundary.is_in_derivative
    return isinstance(value, Differentiated)
