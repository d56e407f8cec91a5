"""The double's memory pool, which knows its peak, and a way to count what huge arrays would cost."""

import contextlib
import math
import mmap
import weakref

import numpy as np

_UNIT = 512  # CuPy rounds every allocation up to this
_MAP_NORESERVE = 0x4000


class Pool:
    def __init__(self):
        self.used = self.peak = 0
        self.computes = True

    def used_bytes(self):
        return self.used

    def charge(self, array):
        size = -(-array.nbytes // _UNIT) * _UNIT
        self.used += size
        self.peak = max(self.peak, self.used)
        weakref.finalize(array, self._refund, size)

    def _refund(self, size):
        self.used -= size


pool = Pool()


def uninitialized(shape, dtype):
    if pool.computes:
        result = np.empty(shape, dtype)
        result.reshape(-1).view(np.uint8).fill(0xA5)  # so that reading it shows
        return result
    size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | _MAP_NORESERVE))


@contextlib.contextmanager
def without_computing():
    """`empty` and `copy` only reserve addresses, which read as zeros, and jitted kernels are queued but not run."""
    pool.computes = False
    try:
        yield
    finally:
        pool.computes = True
