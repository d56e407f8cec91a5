"""The part of the linear algebra extension that factors matrices. `xparray.linalg` publishes it.

Every op here takes a stack of matrices in its last two axes.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from .._array.array import Array
from .._array.dispatch import apply, apply_many, apply_multi, cast, scalar_array
from .._array.operands import accepted, promoted, same_device
from .._array.views import broadcasted, reshaped
from .._core import primitives
from .._core.dtypes import FLOATING, REAL_FLOATING, REAL_OF, Category
from .._core.restrictions import WATCHED, uses
from .._core.shapes import broadcast, broadcasts_to
from .data_types import finfo
from .lenient import python_number
from .searching import count_nonzero


class EigResult(NamedTuple):
    """What `eig` returns."""

    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    """What `eigh` returns."""

    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    """What `qr` returns."""

    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    """What `slogdet` returns."""

    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    """What `svd` returns."""

    U: Array
    S: Array
    Vh: Array


def matrices(function: str, x: Array, category: Category = FLOATING, name: str = "x") -> Array:
    """Check a matrix or a stack of them. Use the result, as with `accepted`."""
    if WATCHED:
        uses("linalg")
    x = accepted(function, x, category, name)
    if x._data.ndim < 2:
        raise ValueError(f"{function}: {name} must be a matrix or a stack of them, got shape {x.shape}.")
    return x


def square_matrices(function: str, x: Array, name: str = "x") -> Array:
    x = matrices(function, x, FLOATING, name)
    if x._data.shape[-1] != x._data.shape[-2]:
        raise ValueError(f"{function}: {name} must be a square matrix or a stack of them, got shape {x.shape}.")
    return x


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """The lower triangular ``L`` with ``L @ L^H == x``, for Hermitian positive-definite `x`; with `upper`, ``L^H``.

    Only the matching triangle of `x` is read. ValueError is raised if it is not positive definite.

    Examples
    --------
    >>> xp.linalg.cholesky(xp.asarray([[4.0, 2.0], [2.0, 10.0]]))
    Array([[2., 0.],
           [1., 3.]], dtype=float64)
    """
    x = square_matrices("cholesky", x)
    # The transpose of x is its conjugate, whose lower factor is the transpose of the upper factor of x.
    return apply(primitives.CHOLESKY, x.mT).mT if upper else apply(primitives.CHOLESKY, x)


def det(x: Array, /) -> Array:
    """The determinant of each square matrix. See `slogdet` for those that would overflow."""
    return apply(primitives.DET, square_matrices("det", x))


def slogdet(x: Array, /) -> SlogdetResult:
    """The `sign` of each determinant and `logabsdet`, the logarithm of its magnitude: 0 and -inf where it is 0."""
    x = square_matrices("slogdet", x)
    return SlogdetResult(*apply_multi(primitives.SLOGDET, (x,)))


def eig(x: Array, /) -> EigResult:
    """The `eigenvalues` of each square matrix, in no set order, and unit `eigenvectors` as columns, all complex."""
    if WATCHED:
        uses("eig")
    x = square_matrices("eig", x)
    return EigResult(*apply_multi(primitives.EIG, (x,)))


def eigvals(x: Array, /) -> Array:
    """The eigenvalues of each square matrix, in no set order. They have a complex dtype whatever their values."""
    if WATCHED:
        uses("eigvals")
    return apply(primitives.EIGVALS, square_matrices("eigvals", x))


def eigh(x: Array, /) -> EighResult:
    """The real, ascending `eigenvalues` of each Hermitian matrix, and orthonormal `eigenvectors` as columns.

    Only the lower triangle is read.
    """
    x = square_matrices("eigh", x)
    return EighResult(*apply_multi(primitives.EIGH, (x,)))


def eigvalsh(x: Array, /) -> Array:
    """The real, ascending eigenvalues of each Hermitian matrix. Only the lower triangle is read."""
    return apply(primitives.EIGVALSH, square_matrices("eigvalsh", x))


def inv(x: Array, /) -> Array:
    """The inverse of each square matrix. An exactly singular one raises ValueError. To apply it, prefer `solve`."""
    return apply(primitives.INV, square_matrices("inv", x))


def solve(x1: Array, x2: Array, /) -> Array:
    """The ``y`` with ``x1 @ y == x2``. A 1-D `x2` is one vector; otherwise it holds matrices, and stacks broadcast.

    An exactly singular matrix raises ValueError.

    Examples
    --------
    >>> xp.linalg.solve(xp.asarray([[2.0, 0.0], [0.0, 4.0]]), xp.asarray([1.0, 1.0]))
    Array([0.5 , 0.25], dtype=float64)
    """
    a, b = promoted("solve", x1, x2, FLOATING)
    size, shape = square_matrices("solve", a, "x1")._data.shape[-1], b._data.shape
    is_vector = len(shape) == 1
    if not shape or shape[-1 if is_vector else -2] != size:
        raise ValueError(
            f"solve: for x1 of shape {a.shape}, x2 must have shape ({size},) or (..., {size}, K), got {b.shape}.\n"
            "Give a stack of vectors as columns: x2[..., None]."
        )
    columns = reshaped(b, (size, 1)) if is_vector else b
    try:
        stack = broadcast(a._data.shape[:-2], shape[:-2])
    except ValueError as error:
        raise ValueError(f"solve: the stacks' {error}") from None
    solution = apply_many(primitives.SOLVE, [broadcasted(each, stack + each._data.shape[-2:]) for each in (a, columns)])
    return reshaped(solution, (*stack, size)) if is_vector else solution


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Factor each M by N matrix into `Q`, with orthonormal columns, times the upper triangular `R`.

    `Q` has ``min(M, N)`` columns, or all M if `mode` is ``"complete"``.
    """
    x = matrices("qr", x)
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', got {mode!r}.")
    return QRResult(*apply_multi(primitives.QR, (x,), mode))


def svd(x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """Factor each M by N matrix into `U`, the descending singular values `S`, and `Vh`.

    `U` and `Vh` are square, unless `full_matrices` is False: then ``(U * S[..., None, :]) @ Vh == x``.
    """
    x = matrices("svd", x)
    return SVDResult(*apply_multi(primitives.SVD, (x,), bool(full_matrices)))


def svdvals(x: Array, /) -> Array:
    """The singular values of each matrix, in descending order."""
    return apply(primitives.SVDVALS, matrices("svdvals", x))


def _tolerances(function: str, x: Array, rtol: float | Array | None) -> Array:
    """Check `rtol`, and give one for each matrix, in the real dtype of `x`."""
    dtype, stack = REAL_OF[x._dtype], x.shape[:-2]
    if isinstance(rtol, Array):
        same_device(function, (x, rtol))
        if not broadcasts_to(rtol.shape, stack):
            raise ValueError(f"{function}: rtol of shape {rtol.shape} does not broadcast to the stack's, {stack}.")
        return broadcasted(cast(accepted(function, rtol, REAL_FLOATING, "rtol"), dtype), stack)
    number = max(x.shape[-2:]) * finfo(dtype).eps if rtol is None else python_number(function, "rtol", rtol)
    if not isinstance(number, int | float):
        raise TypeError(f"{function}: rtol must be a Python float, an array or None, got {rtol!r}.")
    return broadcasted(scalar_array(number, dtype, x._device), stack)


def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """The Moore-Penrose pseudo-inverse of each M by N matrix.

    Singular values up to `rtol` times the largest count as zero. `rtol` may hold one value per matrix, and defaults to
    ``max(M, N)`` times the dtype's epsilon.
    """
    x = matrices("pinv", x)
    return apply_many(primitives.PINV, (x, _tolerances("pinv", x, rtol)))


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """The number of each matrix's singular values that exceed `rtol` times the largest. `rtol` is as for `pinv`."""
    x = matrices("matrix_rank", x)
    tolerances, values = _tolerances("matrix_rank", x, rtol), svdvals(x)
    return count_nonzero(values > tolerances[..., None] * values[..., : min(1, values.shape[-1])], axis=-1)
