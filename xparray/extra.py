"""What the array API standard lacks and programs need. It works on every device, and under `jit` and `grad`."""

from ._api.beyond import check, erf, erfc, is_tracing
from ._api.einsum import einsum
from ._api.padding import pad
from ._api.scatter import bincount, index_add, index_set
from ._compiler.eager_kernels import accelerate as _accelerate

__all__ = ["bincount", "check", "einsum", "erf", "erfc", "index_add", "index_set", "is_tracing", "pad"]

_accelerate(erf)
_accelerate(erfc)
