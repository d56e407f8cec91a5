"""The standard's linear algebra extension. A function of matrices takes a stack of them in the last two axes."""

import typing as _typing

from ._api.decompositions import (
    EighResult as EighResult,
    EigResult as EigResult,
    QRResult as QRResult,
    SlogdetResult as SlogdetResult,
    SVDResult as SVDResult,
    cholesky as cholesky,
    det as det,
    eig as eig,
    eigh as eigh,
    eigvals as eigvals,
    eigvalsh as eigvalsh,
    inv as inv,
    matrix_rank as matrix_rank,
    pinv as pinv,
    qr as qr,
    slogdet as slogdet,
    solve as solve,
    svd as svd,
    svdvals as svdvals,
)
from ._api.linear_algebra import (
    matmul as matmul,
    matrix_transpose as matrix_transpose,
    tensordot as tensordot,
    vecdot as vecdot,
)
from ._api.matrices import (
    cross as cross,
    diagonal as diagonal,
    matrix_power as matrix_power,
    outer as outer,
    trace as trace,
)
from ._api.norms import matrix_norm as matrix_norm, vector_norm as vector_norm
from ._core.names import publish as _publish
from ._core.restrictions import hidden_attribute as _hidden_attribute

# These four belong to the main namespace.
_publish(globals(), but=("matmul", "matrix_transpose", "tensordot", "vecdot"))

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any:
        return _hidden_attribute(f"linalg.{name}", AttributeError(f"module {__name__!r} has no attribute {name!r}"))
