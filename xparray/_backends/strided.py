"""What backends share whose arrays are NumPy's kind: strided windows on memory that can be written."""

from abc import abstractmethod
from operator import attrgetter
from typing import Any

import numpy as np

from .._core.backend import Backend, Native
from .._core.dtypes import FROM_NUMPY, DType

_OVERLAP_EFFORT: Any = 10_000


def may_share_memory(a: Any, b: Any) -> bool:
    return np.may_share_memory(a, b, _OVERLAP_EFFORT)


class StridedBackend(Backend):
    mutable = True
    strides: Any = staticmethod(attrgetter("strides"))

    def dtype_of(self, data: Native) -> DType:
        return FROM_NUMPY[data.dtype]

    def alias(self, data: Native) -> Native:
        return data.view()

    def memory_of(self, data: Native) -> object:
        while isinstance(data.base, type(data)):
            data = data.base
        return data

    def fills_own_memory(self, data: Native) -> bool:
        owner: Native = self.memory_of(data)
        if owner is not data and any(step < 0 or (n > 1 and not step) for n, step in zip(data.shape, data.strides)):
            return False
        return owner.base is None and owner.nbytes == data.nbytes and self.is_writable(data)

    @abstractmethod
    def addresses(self, data: Native) -> Any:
        """Something that shows NumPy the addresses of `data`, which need not be readable from the host."""

    def share_memory(self, a: Native, b: Native) -> bool:
        return may_share_memory(self.addresses(a), self.addresses(b))
