"""The standard's linear algebra extension. A function of matrices takes a stack of them in the last two axes."""

from ._api.decompositions import (
    EighResult,
    EigResult,
    QRResult,
    SlogdetResult,
    SVDResult,
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from ._api.linear_algebra import matmul, matrix_transpose, tensordot, vecdot
from ._api.matrices import cross, diagonal, matrix_power, outer, trace
from ._api.norms import matrix_norm, vector_norm
from ._core.names import publish as _publish

__all__ = [
    "EigResult",
    "EighResult",
    "QRResult",
    "SVDResult",
    "SlogdetResult",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

# These four belong to the main namespace.
_publish(globals(), but=("matmul", "matrix_transpose", "tensordot", "vecdot"))
