"""What the array API standard lacks and programs need. It works on every device, and under `jit` and `grad`."""

from ._api.extra.beyond import check, erf, erfc, is_tracing
from ._api.extra.einsum import einsum
from ._api.extra.padding import pad
from ._api.extra.scatter import bincount, index_add, index_set
from ._compiler.eager_kernels import accelerate as _accelerate
from ._core.names import publish as _publish

__all__ = ["bincount", "check", "einsum", "erf", "erfc", "index_add", "index_set", "is_tracing", "pad"]

_publish(globals())

_accelerate(erf)
_accelerate(erfc)
