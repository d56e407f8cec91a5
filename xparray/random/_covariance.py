"""The matrix that gives independent normal numbers a covariance."""

import warnings
from typing import Any

import xparray as xp
from xparray import Array, extra
from xparray._portable.slopes import root

_INVALID = "multivariate_normal: cov must be symmetric and positive semidefinite."


def _spectrum(matrix: Array) -> tuple[Array, Array]:
    """Its eigenvalues, with 0 for those that are negative or mere rounding, and its eigenvectors."""
    values, vectors = xp.linalg.eigh(matrix)
    noise = values[..., -1:] * (matrix.shape[-1] * xp.finfo(matrix.dtype).eps)
    return xp.where(values > noise, values, 0.0), vectors


# The derivatives of `eigh` are infinite where eigenvalues repeat, as in the identity. Those of these two are not.
@xp.custom_vjp
def _square_root(matrix: Array) -> Array:
    values, vectors = _spectrum(matrix)
    return (vectors * xp.sqrt(values)[..., None, :]) @ vectors.mT


@xp.custom_vjp
def _sylvester(s: Array, b: Array) -> Array:
    """The least `x` with ``s @ x + x @ s == b``, for a symmetric `s`."""
    values, vectors = _spectrum(s)
    sums = values[..., None] + values[..., None, :]
    return vectors @ (vectors.mT @ b @ vectors / xp.where(sums > 0.0, sums, xp.inf)) @ vectors.mT


def _sylvester_backward(saved: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    s, x = saved
    y = _sylvester(s, g)
    return -(y @ x.mT + x.mT @ y), y


_square_root.defvjp(lambda matrix: (_square_root(matrix),) * 2, lambda s, g: (_sylvester(s, g),))
_sylvester.defvjp(lambda s, b: ((x := _sylvester(s, b)), (s, x)), _sylvester_backward)


def _warn(is_valid: Any) -> None:
    if not is_valid:
        warnings.warn(_INVALID, RuntimeWarning, stacklevel=2)


def factor(cov: Array, method: str, check_valid: str, tol: float) -> Array:
    """A matrix `f` with ``f @ f.mT == cov``. It is made of a root that is unique, and so the same on every device."""
    if not cov.size:
        return cov
    # By way of the correlations, so that a tiny variance is not lost beside a huge one.
    deviations = root(xp.abs(xp.linalg.diagonal(cov)))[..., None]
    units = xp.where(deviations > 0.0, deviations, 1.0)
    scaled = cov / units / units.mT
    symmetric = 0.5 * (scaled + scaled.mT)
    found = xp.linalg.cholesky(symmetric) if method == "cholesky" else _square_root(symmetric)
    if check_valid != "ignore":
        slack = tol + 32 * cov.shape[-1] * xp.finfo(cov.dtype).eps
        is_valid = xp.all(xp.abs(found @ found.mT - scaled) <= slack + tol / units / units.mT)
        if check_valid == "raise":
            extra.check(is_valid, _INVALID)
        else:
            extra.callback(_warn, None, is_valid)
    return deviations * found
