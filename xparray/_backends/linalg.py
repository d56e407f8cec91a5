"""Native linear algebra, in the spelling that NumPy and CuPy share."""

from functools import partialmethod
from typing import Any

import numpy as np

from .._core.backend import Native

_SINGULAR = "a matrix is singular.\nUse xp.linalg.pinv for a least-squares answer."
_FAILURES = {
    "cholesky": "a matrix is not positive definite.\nIf rounding is the cause, add a small multiple of the identity.",
    "inv": _SINGULAR,
    "solve": _SINGULAR,
}
_NO_CONVERGENCE = "the iteration did not converge.\nCheck that the input is finite: xp.all(xp.isfinite(x))."


def failure(name: str) -> np.linalg.LinAlgError:
    # LinAlgError is a ValueError, and is what SciPy and scikit-learn catch.
    return np.linalg.LinAlgError(f"{name}: {_FAILURES.get(name, _NO_CONVERGENCE)}")


class LinalgNatives:
    lib: Any

    def factor(self, name: str, *arguments: Any) -> Any:
        """Call the library's `linalg` function of that name. Every factorisation passes through here."""
        try:
            return getattr(self.lib.linalg, name)(*arguments)
        except np.linalg.LinAlgError:
            raise failure(name) from None

    def _factor(self, name: str, *arguments: Any) -> Any:
        return self.factor(name, *arguments)

    cholesky = partialmethod(_factor, "cholesky")
    det = partialmethod(_factor, "det")
    eigh = partialmethod(_factor, "eigh")
    eigvalsh = partialmethod(_factor, "eigvalsh")
    inv = partialmethod(_factor, "inv")
    qr = partialmethod(_factor, "qr")
    slogdet = partialmethod(_factor, "slogdet")
    solve = partialmethod(_factor, "solve")
    svd = partialmethod(_factor, "svd")

    def svdvals(self, x: Native) -> Native:
        return self.factor("svd", x, False, False)

    # The libraries give real results where the values happen to be real.

    def eig(self, x: Native) -> tuple[Native, ...]:
        return tuple(part.astype(np.promote_types(x.dtype, np.complex64), copy=False) for part in self.factor("eig", x))

    def eigvals(self, x: Native) -> Native:
        return self.factor("eigvals", x).astype(np.promote_types(x.dtype, np.complex64), copy=False)

    def pinv(self, x: Native, rtol: Native) -> Native:
        u, values, vh = self.factor("svd", x, False)
        kept = values > rtol[..., None] * values[..., :1]
        # Dropped values become infinite, so that they divide to zero without a warning.
        scaled = u * (1 / self.lib.where(kept, values, np.inf))[..., None, :]
        return vh.conj().swapaxes(-1, -2) @ scaled.conj().swapaxes(-1, -2)

    def lstsq(self, a: Native, b: Native, rtol: float) -> tuple[Native, Native]:
        u, values, vh = self.factor("svd", a, False)
        divisors = self.lib.where(values > rtol * values[..., :1], values, np.inf)[..., None]
        return vh.conj().swapaxes(-1, -2) @ (u.conj().swapaxes(-1, -2) @ b / divisors), values

    def diagonal(self, x: Native, offset: int) -> Native:
        return x.diagonal(offset, x.ndim - 2, x.ndim - 1).copy()

    def euclidean_norm(self, x: Native, axes: tuple[int, ...], keepdims: bool) -> Native:
        squares = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
        return self.lib.sqrt(squares.sum(axis=axes, keepdims=keepdims))

    def norm_root(self, x: Native) -> Native:
        return self.lib.sqrt(x)
