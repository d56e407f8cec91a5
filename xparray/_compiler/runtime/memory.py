"""Recycles large NumPy allocations, since a fresh one's page faults can cost more than the kernel that fills it."""

import math
import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._core.backend import Native
from ..._core.dtypes import DType
from ..._core.shapes import Shape

if sys.platform != "win32":
    import resource

_SMALLEST = 1 << 16
_CAPACITY = 1 << 29  # bytes remembered, whether in use or idle
_MAX_PER_SIZE = 32
_ALIGNMENT = 64


def _capacity() -> int:
    """Under a limit on the process's memory little is kept, as NumPy's own allocations cannot ask for it back."""
    if sys.platform == "win32":
        return _CAPACITY
    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min([_CAPACITY, *[limit // 64 for limit in limits if limit != resource.RLIM_INFINITY]])


class _Recycler:
    """Remembers the blocks that it handed out. One that no view and no export refers to is free again."""

    def __init__(self) -> None:
        self.blocks: dict[int, list[tuple[Native, int]]] = {}  # by size, oldest first: the block and its aligned offset
        self.total = 0
        self.lock = threading.Lock()
        probe = (np.empty(0), 0)
        self.unreferenced = sys.getrefcount(probe[0])

    def array(self, size: int, shape: Shape, dtype: np.dtype[np.generic]) -> Native:
        try:
            return self.take(size, shape, dtype)
        except MemoryError:
            self.forget()
            return self.take(size, shape, dtype)

    def forget(self) -> None:
        """Idle blocks are freed now, and the others with their last array."""
        with self.lock:
            self.blocks, self.total = {}, 0

    def take(self, size: int, shape: Shape, dtype: np.dtype[np.generic]) -> Native:
        with self.lock:
            known = self.blocks[size] = self.blocks.pop(size, [])
            for entry in reversed(known):
                if sys.getrefcount(entry[0]) == self.unreferenced:
                    break
            else:
                room = _capacity() - size
                if room < 0:
                    return np.empty(shape, dtype)
                self.make_room(size, known, room)
                block = np.empty(size + _ALIGNMENT, np.uint8)
                entry = block, -block.ctypes.data % _ALIGNMENT
                known.append(entry)
                self.total += size
            return np.ndarray(shape, dtype, *entry)

    def make_room(self, size: int, known: list[tuple[Native, int]], room: int) -> None:
        if len(known) == _MAX_PER_SIZE:
            del known[0]
            self.total -= size
        while self.total > room:
            oldest, entries = next(iter(self.blocks.items()))
            if entries:
                del entries[0]
                self.total -= oldest
            if not entries and entries is not known:
                del self.blocks[oldest]


_recycler = _Recycler()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recycler.__init__)  # type: ignore[misc]


def reclaiming(function: Callable[..., Native], size: int) -> Callable[..., Native]:
    """`function`, which allocates about `size` bytes, tried again without the idle blocks if memory runs out."""

    def call(*args: Any) -> Native:
        try:
            return function(*args)
        except MemoryError:
            _recycler.forget()
        return function(*args)

    return function if size < _SMALLEST else call


def allocator(shape: Shape, dtype: DType) -> Callable[[], Native]:
    size = math.prod(shape) * dtype._bits // 8
    if not _SMALLEST <= size <= _CAPACITY // 2:
        return partial(reclaiming(np.empty, size), shape, dtype._numpy)
    # Sizes are rounded up by at most a sixteenth, so that arrays of nearly one size share blocks.
    granule = 1 << (size.bit_length() - 5)
    return partial(_recycler.array, -(-size // granule) * granule, shape, dtype._numpy)
