"""Linear systems that `linalg` has no function for: triangular ones, and least squares."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import xparray as xp

from .._api.decompositions import matrices, square_matrices
from .._api.extra.beyond import check
from .._api.extra.windows import dynamic_update_slice
from .._array.array import Array
from .._array.dispatch import apply_multi, cast
from .._array.operands import accepted, same_device
from .._array.views import broadcasted
from .._core import primitives
from .._core.dtypes import NUMERIC, REAL_OF
from .._core.promotion import plain_number
from .._core.shapes import broadcast
from .._portable.compiling import Kernel
from .._transforms.inquiries import is_compiling, is_mapping
from ._arguments import floating

_BLOCK = 64  # triangles are halved down to this size
_MOST_LOOPS = 32  # each takes time to compile
_FEW_COLUMNS, _MANY_COLUMNS = 4, 256


def _system(function: str, a: Array, b: Array) -> tuple[Array, Array]:
    """Checked stacks of matrices with one floating-point dtype and the same leading axes. A 1-D `b` is one column."""
    a, b = matrices(function, a, NUMERIC, "a"), accepted(function, b, NUMERIC, "b")
    same_device(function, (a, b))
    rows = a.shape[-2]
    if not b.ndim or b.shape[-min(2, b.ndim)] != rows:
        raise ValueError(
            f"{function}: for a of shape {a.shape}, b must have shape ({rows},) or (..., {rows}, K), got {b.shape}."
        )
    try:
        stack = broadcast(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(f"{function}: the stacks of a {a.shape} and b {b.shape} do not broadcast.") from None
    a, b = floating(a), floating(b[:, None] if b.ndim == 1 else b)
    dtype = xp.result_type(a, b)
    a, b = (broadcasted(cast(each, dtype), stack + each.shape[-2:]) for each in (a, b))
    return a, b


def _by_solver(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    """A general solver finds nothing to pivot on in an upper triangle, and so does a plain back substitution."""
    if lower:
        return xp.flip(_by_solver(xp.flip(a, axis=(-2, -1)), xp.flip(b, axis=-2), False, unit), axis=-2)
    a = xp.triu(a, k=1) + xp.eye(a.shape[-1], dtype=a.dtype, device=a.device) if unit else xp.triu(a)
    if b.shape[-1] < _MANY_COLUMNS:
        return xp.linalg.solve(a, b)
    # Products are far quicker than the solver, and one correction wins back the accuracy that the inverse loses.
    inverse = xp.linalg.inv(a)
    x = inverse @ b
    return x + inverse @ (b - a @ x)


def _by_rows(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    """Substitution for one real matrix, in a loop that `jit` makes native code."""
    positions = xp.arange(a.shape[0], device=a.device)

    def solve_row(columns: Array, at: Array) -> tuple[Array, None]:
        is_solved = positions < at if lower else positions > at
        rest = b[at, :] - xp.sum(xp.where(is_solved, a[at, :] * columns, 0.0), axis=1)
        return dynamic_update_slice(columns, (rest if unit else rest / a[at, at])[:, None], (0, at)), None

    return xp.scan(solve_row, xp.zeros_like(b.mT), positions, reverse=not lower)[0].mT


def _by_halves(a: Array, b: Array, lower: bool, block: int, solve: Callable[[Array, Array], Array]) -> list[Array]:
    """The rows of the solution, in parts."""
    if a.shape[-1] <= block:
        return [solve(a, b)]
    middle = -(-a.shape[-1] // (2 * block)) * block
    halves = slice(middle), slice(middle, None)
    first, second = halves if lower else halves[::-1]
    known = xp.concat(_by_halves(a[..., first, first], b[..., first, :], lower, block, solve), axis=-2)
    rest = _by_halves(a[..., second, second], b[..., second, :] - a[..., second, first] @ known, lower, block, solve)
    return [known, *rest] if lower else [*rest, known]


def _suits_kernels(a: Array) -> bool:
    return a.ndim == 2 and a.dtype._kind == "f" and a.device._backend.in_host_memory


@Kernel
def _substituted(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    if not unit:
        check(xp.linalg.diagonal(a) != 0, "solve_triangular: a is singular, with a zero on its diagonal.")
    if is_compiling() and _suits_kernels(a) and b.shape[-1] <= _FEW_COLUMNS and not is_mapping():
        solve, block = _by_rows, max(_BLOCK, a.shape[0] // _MOST_LOOPS)
    else:
        solve, block = _by_solver, _BLOCK
    return xp.concat(_by_halves(a, b, lower, block, partial(solve, lower=lower, unit=unit)), axis=-2)


def _solution(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    return _substituted.sized(a.size if _suits_kernels(a) else 0)(a, b, lower, unit)


def _forward(a: Array, b: Array, lower: bool, unit: bool) -> tuple[Array, tuple[Array, Array]]:
    x = _solve(a, b, lower, unit)
    return x, (a, x)


def _backward(lower: bool, unit: bool, saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    a, x = saved
    to_b = _solve(xp.conj(a).mT, g, not lower, unit)
    to_a = -to_b @ xp.conj(x).mT
    return xp.tril(to_a, k=-int(unit)) if lower else xp.triu(to_a, k=int(unit)), to_b


_solve = xp.custom_vjp(_solution, nondiff_argnums=(2, 3))
_solve.defvjp(_forward, _backward)


def solve_triangular(
    a: Array,
    b: Array,
    trans: Literal[0, 1, 2, "N", "T", "C"] = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = False,
) -> Array:
    """The ``x`` with ``a @ x == b`` for a triangular `a`, as by `scipy.linalg.solve_triangular`.

    Only one triangle of `a` is read, and a zero on its diagonal raises ValueError. Stacks are as for `linalg.solve`.

    Parameters
    ----------
    trans
        Solve with `a` itself (0 or ``"N"``), its transpose (1 or ``"T"``) or its conjugate transpose (2 or ``"C"``).
    lower
        Read the lower triangle, and not the upper.
    unit_diagonal
        Take the diagonal for ones, without reading it.
    overwrite_b
        Has no effect.
    check_finite
        Raise ValueError for an infinity or NaN anywhere in `a` or `b`. Unlike SciPy's, it is off by default.

    Examples
    --------
    >>> xp.extra.solve_triangular(xp.asarray([[2.0, 0.0], [1.0, 4.0]]), xp.asarray([2.0, 9.0]), lower=True)
    Array([1., 2.], dtype=float64)
    """
    matrix, columns = _system("solve_triangular", a, b)
    square_matrices("solve_triangular", matrix, "a")
    if isinstance(trans, Array) or trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"solve_triangular: trans must be 0, 1, 2, 'N', 'T' or 'C', got {trans!r}.")
    if check_finite:
        check(xp.isfinite(matrix), "solve_triangular: a must be finite.")
        check(xp.isfinite(columns), "solve_triangular: b must be finite.")
    if trans in (2, "C") and matrix.dtype._kind == "c":
        matrix = xp.conj(matrix)
    if trans not in (0, "N"):
        matrix, lower = matrix.mT, not lower
    x = _solve(matrix, columns, bool(lower), bool(unit_diagonal)) if columns.size else xp.zeros_like(columns)
    return x[..., 0] if b.ndim == 1 else x


class LstsqResult(NamedTuple):
    """What `lstsq` returns."""

    x: Array
    residuals: Array
    rank: Array
    s: Array


def lstsq(a: Array, b: Array, rcond: float | None = None) -> LstsqResult:
    """The shortest `x` that brings ``a @ x`` nearest to `b`, as by `numpy.linalg.lstsq`.

    It comes with the `residuals`, and the `rank` and the singular values `s` of `a`. Stacks are as for `linalg.solve`.
    The residuals are each column's sum of squared errors. They are empty unless `a` has more rows than columns; unlike
    NumPy's they are given at any rank, so that no shape depends on values.

    Parameters
    ----------
    rcond
        Singular values up to this times the largest count as zero. By default it is ``max(M, N)`` times the dtype's
        epsilon, and if negative the epsilon itself.

    Examples
    --------
    >>> xp.extra.lstsq(xp.asarray([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]]), xp.asarray([1.0, 3.0, 5.0])).x
    Array([1., 2.], dtype=float64)
    """
    matrix, columns = _system("lstsq", a, b)
    *stack, rows, unknowns = matrix.shape
    epsilon = xp.finfo(matrix.dtype).eps
    rtol = max(rows, unknowns) * epsilon if rcond is None else plain_number(rcond)
    if not isinstance(rtol, int | float) or rtol != rtol:
        raise TypeError(f"lstsq: rcond must be a real number or None, got {rcond!r}.")
    rtol = epsilon if rtol < 0 else float(rtol)
    check(xp.isfinite(matrix), "lstsq: a must be finite.")
    if matrix.size and columns.size:
        x, values = apply_multi(primitives.LSTSQ, (matrix, columns), rtol)
    else:
        x = xp.zeros((*stack, unknowns, columns.shape[-1]), dtype=matrix.dtype, device=matrix.device)
        values = xp.linalg.svdvals(matrix)
    if rows > unknowns:
        errors = columns - matrix @ x
        residuals = xp.sum(xp.real(errors * xp.conj(errors)), axis=-2)
    else:
        residuals = xp.zeros((*stack, 0), dtype=REAL_OF[matrix.dtype], device=matrix.device)
    rank = xp.count_nonzero(values > rtol * values[..., : min(1, rows, unknowns)], axis=-1)
    return LstsqResult(x[..., 0] if b.ndim == 1 else x, residuals, rank, values)
