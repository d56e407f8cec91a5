"""Derivatives of matrix factorizations, inverses and determinants.

Eigenvectors and singular vectors are fixed only up to a phase, and the extra columns of a full ``U``, ``V`` or ``Q``
up to a rotation. The rules hold for results that do not depend on those choices.
"""

from __future__ import annotations

import math

from ...._api.creation import eye, ones, tril, zeros_like
from ...._api.decompositions import det, eig, eigh, inv, pinv, solve, svd, svdvals
from ...._api.elementwise import imag, minimum, real
from ...._api.manipulation import concat, roll
from ...._api.matrices import diagonal
from ...._api.searching import where
from ...._api.utility import any
from ...._array.array import Array
from ...._array.dispatch import cast, scalar_array
from ...._array.views import iota
from ...._core import primitives
from ...._core.dtypes import bool_
from ..operations import may_occur, only_where
from ..rules import RULES, Step, Substitute, rule
from .products import conjugate
from .reductions import product_of_others

Several = list[Array | None]


def adjoint(x: Array) -> Array:
    return conjugate(x).mT


def on_diagonal(x: Array) -> Array:
    """A mask of the diagonal of square matrices like `x`."""
    return iota(x.shape[-1], x._device, 0, 2) == iota(x.shape[-1], x._device, 1, 2)


def _identity(x: Array) -> Array:
    return eye(x.shape[-1], dtype=x._dtype, device=x._device)


def _per_matrix(x: Array) -> Array:
    return x[..., None, None]


def _times_i(x: Array, like: Array) -> Array:
    return cast(x, like._dtype) * 1j


def _spoiled(g: Array, case: Array) -> Array:
    """`g` with NaN where `case` holds. As a product, it is NaN in forward mode and at higher orders too."""
    return g * where(case, scalar_array(math.nan, g._dtype, g._device), 1.0)


def _unused(values: Array, to_values: Array | None) -> Array:
    """Which eigenvalues or singular values have no cotangent."""
    return ones(values.shape, dtype=bool_, device=values._device) if to_values is None else to_values == 0.0


def _quotient(numerator: Array, divisor: Array, unused: Array) -> Array:
    """A quotient in which 0 / 0 is 0 for `unused` values, so that a repeated or zero one does no harm by being there.

    For a value that is used, as in ``V log(values) V^H`` at the identity, the limit is not 0 and cannot be known here.
    """
    return numerator / where((divisor == 0.0) & (numerator == 0.0) & unused, 1.0, divisor)


def _over_pairs(x: Array, divisor: Array, unused: Array) -> Array:
    """`_quotient` for each pair of values, and 0 on the diagonal."""
    same = on_diagonal(x)
    return _quotient(only_where(~same, x), divisor, same | (unused[..., None, :] & unused[..., :, None]))


def _over_gaps(x: Array, values: Array, unused: Array) -> Array:
    """``x[i, j] / (values[j] - values[i])``, and 0 on the diagonal."""
    return _over_pairs(x, values[..., None, :] - values[..., :, None], unused)


def _plus_diagonal(x: Array, values: Array) -> Array:
    return x + only_where(on_diagonal(x), cast(values[..., None, :], x._dtype))


def _through_lower_triangle(g: Array) -> Array:
    """From the cotangent of a Hermitian matrix, that of the lower triangle from which it was read."""
    folded = tril(g + adjoint(g))
    return where(on_diagonal(g), 0.5 * folded, folded)


def _leading_columns(basis: Array, g: Array, count: int) -> tuple[Array, Array]:
    """The first `count` columns of a unitary matrix and their cotangent. The others turn to stay orthogonal to them."""
    if basis.shape[-1] == count:
        return basis, g
    leading = basis[..., :count]
    return leading, g[..., :count] - basis[..., count:] @ (adjoint(g[..., count:]) @ leading)


@rule(primitives.INV, result=True)
def _inv(g: Array, step: Step) -> list[Array]:
    inverse = adjoint(step.result())
    return [-(inverse @ g @ inverse)]


@rule(primitives.SOLVE, operands=True, result=True)
def _solve(g: Array, step: Step) -> Several:
    to_right_side = solve(adjoint(step.operand()), g)
    return [-to_right_side @ adjoint(step.result()) if step.wants(0) else None, to_right_side]


@rule(primitives.CHOLESKY, result=True)
def _cholesky(g: Array, step: Step) -> list[Array]:
    upper = adjoint(step.result())
    middle = tril(upper @ g)
    middle = where(on_diagonal(g), 0.5 * middle, middle)
    return [_through_lower_triangle(solve(upper, adjoint(solve(upper, middle))))]


def _small_cofactors(x: Array) -> Array:
    def shifted(rows: int, columns: int) -> Array:
        return roll(x, (-rows, -columns), axis=(-2, -1))

    if x.shape[-1] == 3:
        return shifted(1, 1) * shifted(2, 2) - shifted(1, 2) * shifted(2, 1)
    if x.shape[-1] == 2:
        return where(on_diagonal(x), shifted(1, 1), -shifted(1, 1))
    return zeros_like(x) + 1.0


@rule(primitives.DET, operands=True, result=True)
def _det(g: Array, step: Step) -> list[Array]:
    x, determinant = step.operand(), _per_matrix(step.result())
    if x.shape[-1] <= 3:
        return [_per_matrix(g) * conjugate(_small_cofactors(x))]
    singular = determinant == 0.0
    cofactors = conjugate(determinant) * adjoint(inv(where(singular, _identity(x), x)))
    if may_occur(singular):
        # The other matrices are replaced by one whose singular values are distinct and quickly found.
        harmless = _identity(x) * cast(iota(x.shape[-1], x._device) + 1, x._dtype)
        u, values, vh = svd(where(singular, x, harmless))
        phase = conjugate(_per_matrix(det(u @ vh)))
        others = product_of_others(values, (values.ndim - 1,))
        cofactors = where(singular, phase * ((u * others[..., None, :]) @ vh), cofactors)
    return [_per_matrix(g) * cofactors]


@rule(primitives.SLOGDET, operands=True, result=True)
def _slogdet(g: Several, step: Step) -> Several:
    x, (sign, _), (to_sign, to_log) = step.operand(), step.results(), g
    if to_sign is not None and x._dtype._kind == "c":
        turn = _times_i(imag(to_sign * conjugate(sign)), x)
        to_log = turn if to_log is None else to_log + turn
    if to_log is None:
        return [None]
    singular = sign == 0.0
    weight = _spoiled(to_log, singular & (to_log != 0.0))
    return [_per_matrix(weight) * adjoint(inv(where(_per_matrix(singular), _identity(x), x)))]


@rule(primitives.EIGH, result=True)
def _eigh(g: Several, step: Step) -> list[Array]:
    (values, vectors), (to_values, to_vectors) = step.results(), g
    terms = []
    if to_values is not None:
        terms.append(vectors * to_values[..., None, :])
    if to_vectors is not None:
        terms.append(vectors @ _over_gaps(adjoint(vectors) @ to_vectors, values, _unused(values, to_values)))
    return [_through_lower_triangle(sum(terms[1:], terms[0]) @ adjoint(vectors))]


@rule(primitives.EIG, result=True)
def _eig(g: Several, step: Step) -> list[Array]:
    (values, vectors), (to_values, to_vectors) = step.results(), g
    starred = adjoint(vectors)
    middle = zeros_like(vectors)
    if to_vectors is not None:
        overlaps = starred @ to_vectors
        # The vectors keep unit length, so the part of the cotangent that would stretch them has no effect.
        stretch = (starred @ vectors) * real(diagonal(overlaps))[..., None, :]
        middle = _over_gaps(overlaps - stretch, conjugate(values), _unused(values, to_values))
    if to_values is not None:
        middle = _plus_diagonal(middle, to_values)
    return [solve(starred, middle @ starred)]


def _through_singular_vectors(own: Array, g: Array, values: Array, unused: Array) -> Array:
    """For the cotangent `g` of ``own = U``, what the cotangent of the matrix is before its last factor, ``V^H``."""
    own, g = _leading_columns(own, g, values.shape[-1])
    overlaps = adjoint(own) @ g
    # Dividing by the sum and the difference in turn keeps the squares of the values from overflowing.
    turn = _over_pairs(_over_gaps(overlaps, values, unused), values[..., None, :] + values[..., :, None], unused)
    middle = (turn + adjoint(turn)) * values[..., None, :]
    if own._dtype._kind == "c":
        middle = _plus_diagonal(middle, _times_i(_quotient(imag(diagonal(overlaps)), 2.0 * values, unused), own))
    if own.shape[-2] == own.shape[-1]:
        return own @ middle
    return own @ middle + _quotient(g - own @ overlaps, values[..., None, :], unused[..., None, :])


@rule(primitives.SVD, result=True)
def _svd(g: Several, step: Step, full_matrices: bool) -> list[Array]:
    (u, values, vh), (to_u, to_values, to_vh) = step.results(), g
    thin_u, thin_vh = u[..., : values.shape[-1]], vh[..., : values.shape[-1], :]
    terms, unused = [], _unused(values, to_values)
    if to_values is not None:
        terms.append((thin_u * to_values[..., None, :]) @ thin_vh)
    if to_u is not None:
        terms.append(_through_singular_vectors(u, to_u, values, unused) @ thin_vh)
    if to_vh is not None:
        terms.append(thin_u @ adjoint(_through_singular_vectors(adjoint(vh), adjoint(to_vh), values, unused)))
    return [sum(terms[1:], terms[0])]


def _through_square_r(q: Array, r: Array, to_q: Array, to_r: Array) -> Array:
    lower = tril(r @ adjoint(to_r) - adjoint(to_q) @ q)
    hermitian = lower + adjoint(lower)
    hermitian = where(on_diagonal(r), 0.5 * hermitian, hermitian)
    # One matrix without a derivative must not make `solve` refuse the whole stack.
    singular = _per_matrix(any(diagonal(r) == 0.0, axis=-1))
    used = _per_matrix(any(to_q != 0.0, axis=(-2, -1)) | any(to_r != 0.0, axis=(-2, -1)))
    solved = solve(where(singular, _identity(r), r), adjoint(to_q + q @ hermitian))
    return _spoiled(adjoint(solved), singular & used)


@rule(primitives.QR, result=True)
def _qr(g: Several, step: Step, mode: str) -> list[Array]:
    q, r = step.results()
    to_q, to_r = (zeros_like(factor) if each is None else each for factor, each in zip((q, r), g))
    rows, columns = step.shapes[0][-2:]
    if rows >= columns:
        q, to_q = _leading_columns(q, to_q, columns)
        return [_through_square_r(q, r[..., :columns, :], to_q, to_r[..., :columns, :])]
    # The columns beyond the leading square play no part in Q, and enter R as Q^H times them.
    to_q = to_q + q @ r[..., rows:] @ adjoint(to_r[..., rows:])
    return [concat([_through_square_r(q, r[..., :rows], to_q, to_r[..., :rows]), q @ to_r[..., rows:]], axis=-1)]


def _through_truncation(g: Array, x: Array, rtol: Array) -> Array:
    """What the cotangent `g` of `x` without its small singular values gains where those are not exactly zero."""
    u, values, vh = svd(x, full_matrices=False)
    kept = values > rtol[..., None] * values[..., :1]
    mixed = kept[..., None, :] != kept[..., :, None]
    row, column = values[..., None, :], values[..., :, None]
    ratio = only_where(mixed, minimum(row, column) / where(mixed, row + column - minimum(row, column), 1.0))
    inner = adjoint(u) @ g @ adjoint(vh)
    return u @ ((ratio * inner + adjoint(inner)) * (ratio / (1.0 - ratio * ratio))) @ vh


@rule(primitives.PINV, operands=True, result=True)
def _pinv(g: Array, step: Step) -> Several:
    x, inverse = step.operand(), step.result()
    if not x.size:
        return [None]
    starred, flipped = adjoint(inverse), adjoint(g)
    left, right = flipped @ inverse @ starred, starred @ inverse @ flipped
    at_fixed_rank = left - x @ (inverse @ left) + right - right @ inverse @ x - starred @ g @ starred
    return [at_fixed_rank + _through_truncation(at_fixed_rank, x, step.operand(1))]


RULES[primitives.LSTSQ] = Substitute(lambda a, b, rtol: (pinv(a, rtol=rtol) @ b, svdvals(a)))
# The derivative of the values needs the vectors, so both come from one factorization.
RULES[primitives.EIGVALS] = Substitute(lambda x: eig(x).eigenvalues)
RULES[primitives.EIGVALSH] = Substitute(lambda x: eigh(x).eigenvalues)
RULES[primitives.SVDVALS] = Substitute(lambda x: svd(x, full_matrices=False).S)
