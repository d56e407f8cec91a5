"""What the passes need from a kind of device: its costs, and a way to compile and launch loops."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from .._core.backend import Native, NativeTable
from .._core.devices import Device
from .._core.dtypes import DType
from .._core.ops import Op
from .._core.primitives import ABS
from .._core.shapes import Shape
from .llvm.arithmetic import LOWERINGS, MATH_COST
from .loops.nests import Buffer, Nest

if TYPE_CHECKING:
    from .runtime.program import Control, Instruction, Surroundings


class Costs:
    """What is worth doing on a target. Work is counted in instructions for each element, and sizes in elements.

    The defaults here are those of a target that has no special need.
    """

    generates_products = False
    hoists_in_any_order = False  # it computes what is costly once, whichever loops that depends on
    waits_for_values = False  # the host must wait for the device to read one
    cheap = 8  # recomputing this much beats a round trip through the nearest memory
    small_loop = 1 << 12  # a loop up to this long costs less than its launch
    large = 1 << 20  # an array from this size on is slow to store
    far = 1 << 16  # and one from this size on has left the caches by the time of a much later kernel
    # Past the first number of ops a kernel ends where the graph repeats itself, so that an unrolled loop gives
    # identical kernels. Past the second it ends anyway, which keeps compile time linear.
    kernel_sizes = (256, 512)
    small_kernel_sizes = (48, 160)  # the same, for small loops

    def of_op(self, op: Op, dtype: DType) -> int:
        """The work of an elementwise op, given the dtype of its last operand."""
        if dtype._kind != "c":
            return LOWERINGS[op].cost
        return 0 if op.is_view else MATH_COST if op is ABS else 3 * LOWERINGS[op].cost

    def is_expanded(self, size: int, footprint: int) -> bool:
        """Whether an array is large, and computed from far smaller ones, the largest of size `footprint`."""
        return size >= self.large and size >= 16 * footprint

    def of_memory(self, size: int, footprint: int) -> int:
        """How much recomputing for each element beats storing the array."""
        if self.is_expanded(size, footprint):
            return 8 * self.cheap * min(size, 8 * self.large) // self.large
        return self.cheap * (5 if size >= 2 * self.large else 3 if size >= self.large else 1)

    def of_carrying(self, size: int) -> int:
        """How much recomputing for each element beats keeping the array for a much later kernel."""
        return 5 * self.cheap if size >= self.far else 0

    def fuses_scatter(self, op: Op, dtype: DType) -> bool:
        return True

    def mirrors(self, size: int) -> bool:
        """Whether inputs of this size in Fortran order are worth reversing every axis for."""
        return False

    def reduction_block(self, shape: Shape, axes: tuple[int, ...], footprint: int) -> int | None:
        """About how many terms a first stage should reduce, or None for one stage. It depends on shapes alone."""
        return None

    def starves_threads(self, results: int, loop_size: int) -> bool:
        """Whether a reduction with so few results must be stored before a loop that reads them."""
        return False

    def fuses_cumulative(self, shape: Shape, axis: int) -> bool:
        return False

    def precomputes_terms(self, shape: Shape, axis: int, work: int) -> bool:
        """Whether the terms of a cumulative op are better computed by an earlier kernel."""
        return False

    def precomputes_scattered(self, size: int, work: int) -> bool:
        """Whether what a scatter writes is better computed by an earlier kernel."""
        return False

    def fuses_product(self, size: int, terms: int, expanded: int) -> bool:
        """Whether a matrix product with `size` results of `terms` terms each is faster as a sum in a kernel.

        `expanded` is the size of its largest operand that `is_expanded`, or 0.
        """
        return False

    def library_saving(self, rows: int, columns: int, terms: int, is_symmetric: bool) -> float:
        """The share of a generated product's time that the library would save, if nothing else were to be done."""
        return 0

    def product_block(self, size: int, terms: int, computed: int) -> int | None:
        """About how many terms a first stage of a generated product should sum, or None for one stage.

        `computed` is the size of its largest operand that is not in memory from the start.
        """
        return None

    def band_of_rows(self, rows: int, columns: int) -> int | None:
        """The same, for a vector times a matrix whose rows are contiguous."""
        return None

    def flattens_stack(self, size: int) -> bool:
        """Whether a stack of matrices times one matrix, with `size` results, is faster as one product."""
        return size >= 1 << 14


class Launcher(NamedTuple):
    """Compiled nests. ``function(arrays)`` runs them in order, given a tuple with the array of each of `holders`."""

    function: Callable[..., object]
    holders: list[Buffer]
    descriptions: list[str]  # one for each nest, for `explain`
    swapped: Sequence[Buffer] = ()  # `function` gives the array that each of these has afterwards


class Target(ABC):
    """Compiles and launches nests on one kind of device."""

    costs: Costs
    uses_arena: bool  # temporaries share one NumPy allocation, rather than each having its own
    has_native_loops = False  # it has `compile_control`
    # Library functions that take the array for their result as a last argument.
    writers: Mapping[Op, Callable[..., object]] = MappingProxyType({})

    def library(self, device: Device) -> NativeTable:
        """The functions for library calls. They need not check indices, for which a program has steps."""
        return device._ops

    def joined(self, body: "list[Instruction]", around: "Surroundings") -> "list[Instruction]":
        """`body`, with those of this target's kernels merged that are faster together. It holds a product."""
        return body

    def regrouped(self, nests: list[Nest]) -> list[Nest]:
        """The nests of one kernel, with those merged that are faster together."""
        return nests

    @abstractmethod
    def optimize(self, nest: Nest) -> tuple[list[Nest], list[Buffer]]:
        """Nests that do the work of one whose addresses are flat, and the scratch buffers that they need."""

    @abstractmethod
    def compile(self, batches: Sequence[Sequence[Nest]]) -> list[Launcher]:
        """One launcher for each run of consecutive nests. Their memory is planned by now."""

    def compile_control(self, control: "Control") -> Launcher:
        """One launcher for a whole loop or branch. After the arrays, it takes a function for each of `library_calls`.

        That is given a sequence: for each of `swapped`, the position in that list of the one whose array it has, and
        then the step that each loop is at.
        """
        raise NotImplementedError

    @abstractmethod
    def allocator(self, shape: Shape, dtype: DType) -> Callable[[], Native]:
        """A function that gives a new C-contiguous array on each call."""


class Targets:
    """The target of each device, made on first use. A device without one runs every op as a library call."""

    def __init__(self, make: Callable[[Device], Target | None]) -> None:
        self._make = make
        self._made: dict[Device, Target | None] = {}

    def get(self, device: Device) -> Target | None:
        if device not in self._made:
            self._made[device] = self._make(device)
        return self._made[device]

    def __getitem__(self, device: Device) -> Target:
        target = self.get(device)
        assert target is not None, f"{device} has no target"
        return target
