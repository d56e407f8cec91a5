"""Compiles nests for one GPU, and launches them through CuPy on the caller's current stream."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np

from ..._backends.cupy.backend import CupyBackend
from ..._backends.cupy.natives import UncheckedNatives
from ..._core.backend import Native, NativeTable
from ..._core.devices import Device
from ..._core.dtypes import DType
from ..._core.ops import Op
from ..._core.primitives import SCATTER_ADD
from ..._core.shapes import Shape
from ..loops.nests import SHORT, Buffer, Nest
from ..target import Costs, Launcher, Target
from . import ptx as cuda_ptx
from .kernels import ENTRY, Kernel, kernels_for
from .layout import THREADS_PER_BLOCK, Section
from .stages import sections_for

_CACHE_SIZE = 1024
_BLOCK = (THREADS_PER_BLOCK,)

Operands = tuple[Native, ...]


class CudaCosts(Costs):
    """The defaults have not been tuned on a GPU. `stages` splits long reductions, once their strides are known."""

    hoists_in_any_order = waits_for_values = True
    small_kernel_sizes = Costs.kernel_sizes  # a launch takes as long as any small kernel

    def fuses_scatter(self, op: Op, dtype: DType) -> bool:
        # Threads have no order, and CUDA adds atomically in 32 and 64 bits only.
        return op is SCATTER_ADD and dtype._bits >= 32

    def fuses_product(self, size: int, terms: int, expanded: int) -> bool:
        # cuBLAS gains by reusing what it has loaded. With little to reuse, storing its operands is the greater cost.
        return terms <= SHORT or size * terms <= SHORT * expanded


def _description(section: Section) -> str:
    rows = " x ".join(str(var.extent) for var in section.rows if var is not section.part) or "1"
    if section.team == 1 and section.part is None:
        return f"threads {rows}"
    teams = f"{section.part.extent} teams" if section.part else "a team"
    direction = "across" if section.is_interleaved else "along"
    return f"rows {rows}, each for {teams} of {section.team} threads, reading {direction} them"


class CudaTarget(Target):
    costs = CudaCosts()
    uses_arena = False  # CuPy's pool reuses memory, in the order of the stream

    def __init__(self, backend: CupyBackend) -> None:
        self._backend, self._cupy = backend, backend.cupy
        with backend.entered() as gpu:
            self._target = cuda_ptx.target_for(int(gpu.compute_capability))
        self._library = backend.table_of(UncheckedNatives(backend.cupy))
        self._function = lru_cache(_CACHE_SIZE)(self._load)

    def library(self, device: Device) -> NativeTable:
        return self._library

    def regrouped(self, nests: list[Nest]) -> list[Nest]:
        return [*sections_for(nests, self.costs)]

    def optimize(self, nest: Nest) -> tuple[list[Nest], list[Buffer]]:
        return [nest], cast(Section, nest).scratch

    def compile(self, batches: Sequence[Sequence[Nest]]) -> list[Launcher]:
        with self._backend.entered():
            launches = [self._launch(cast(Sequence[Section], batch)) for batch in batches]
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
        words = (np.array(kernel.words, np.int64).view(f"V{8 * len(kernel.words)}"),) if kernel.words else ()

        def with_arguments(operands: Operands) -> None:
            function(grid, _BLOCK, (*[operands[at] for at in positions], *words))

        def with_table(operands: Operands) -> None:
            table = np.array([operands[at].data.ptr for at in positions], np.int64)
            function(grid, _BLOCK, (self._cupy.array(table),))

        return with_table if kernel.takes_table else with_arguments

    def _launch(self, sections: Sequence[Section]) -> Launcher:
        holders: dict[Buffer, int] = {}
        starters, grids = [], {}
        for kernel, members in kernels_for(sections):
            starters.append(self._starter(kernel, [holders.setdefault(each, len(holders)) for each in kernel.holders]))
            for section in members:
                shares = f", in one launch with {len(members) - 1} more" * (len(members) > 1)
                grids[id(section)] = f"{section.blocks} x {THREADS_PER_BLOCK} on {self._target.name}{shares}"
        descriptions = [f"{_description(section)}, {grids[id(section)]}" for section in sections]

        def in_order(operands: Operands) -> None:
            for start in starters:
                start(operands)

        function = self._backend.on_this_gpu(starters[0] if len(starters) == 1 else in_order)
        return Launcher(function, list(holders), descriptions)
