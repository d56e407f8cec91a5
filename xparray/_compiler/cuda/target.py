"""Compiles nests for one GPU, and launches them through CuPy on the caller's current stream."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..._backends.cupy.backend import CupyBackend
from ..._core.backend import Native
from ..._core.dtypes import DType
from ..._core.shapes import Shape
from ..loops.nests import Buffer, Nest
from ..loops.restructure import coalesced
from ..target import Costs, Launcher, Target
from . import ptx as cuda_ptx
from .emit import ENTRY, THREADS_PER_BLOCK, Kernel, kernel_for

_CACHE_SIZE = 1024
_BLOCK = (THREADS_PER_BLOCK,)

Operands = tuple[Native, ...]


class CudaTarget(Target):
    costs = Costs()  # the defaults, which have not been tuned on a GPU
    uses_arena = False  # CuPy's pool reuses memory, in the order of the stream

    def __init__(self, backend: CupyBackend) -> None:
        self._backend, self._cupy = backend, backend.cupy
        self._target = cuda_ptx.target_for(int(backend.gpu.compute_capability))
        self._function = lru_cache(_CACHE_SIZE)(self._load)

    def optimize(self, nest: Nest) -> tuple[list[Nest], list[Buffer]]:
        # Threads have no order, so the loops can follow the memory that is written, whatever its layout.
        address = max((store.index[0] for store in nest.stores), key=lambda each: len(each.free))
        variables = sorted(nest.variables, key=lambda var: -abs(address.stride(var) or 0))
        return [coalesced(replace(nest, variables=tuple(variables)))], []

    def compile(self, batches: Sequence[Sequence[Nest]]) -> list[Launcher]:
        with self._backend.gpu:
            launches = [self._launch(batch) for batch in batches]
            # The program's constants were queued on this stream, and its next call may come on another.
            self._cupy.cuda.get_current_stream().synchronize()
        return launches

    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Native]:
        return self._backend.on_this_gpu(partial(self._cupy.empty, shape, dtype._numpy))

    def _load(self, text: str) -> Any:
        # `RawModule` takes PTX only from a file, and never unloads it. A function keeps its module loaded.
        module = self._cupy.cuda.Module()
        module.load(cuda_ptx.ptx_for(text, self._target).encode())
        return module.get_function(ENTRY)

    def _starter(self, kernel: Kernel, positions: list[int]) -> Callable[[Operands], None]:
        """A function that queues `kernel` on the operands at `positions`."""
        function, grid = self._function(cuda_ptx.module_text(kernel, self._target)), (kernel.blocks,)
        # CuPy passes a NumPy array by value if it has one element, and a CuPy array as its first element's address.
        words = np.array(kernel.words, np.int64).view(f"V{8 * len(kernel.words)}")

        def with_arguments(operands: Operands) -> None:
            function(grid, _BLOCK, (*[operands[at] for at in positions], words))

        def with_table(operands: Operands) -> None:
            table = np.array([operands[at].data.ptr for at in positions] + kernel.words, np.int64)
            function(grid, _BLOCK, (self._cupy.array(table),))

        return with_table if kernel.takes_table else with_arguments

    def _launch(self, nests: Sequence[Nest]) -> Launcher:
        holders: dict[Buffer, int] = {}
        starters, descriptions = [], []
        for nest in nests:
            kernel = kernel_for(nest)
            starters.append(self._starter(kernel, [holders.setdefault(each, len(holders)) for each in kernel.holders]))
            loops = " x ".join(str(var.extent) for var in nest.variables) or "1"
            descriptions.append(f"threads {loops}, {kernel.blocks} x {THREADS_PER_BLOCK} on {self._target.name}")

        def in_order(operands: Operands) -> None:
            for start in starters:
                start(operands)

        function = self._backend.on_this_gpu(starters[0] if len(starters) == 1 else in_order)
        return Launcher(function, list(holders), descriptions)
