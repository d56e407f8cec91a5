"""Where PyTorch departs from the CPU. Tensors share memory and change in place, as PyTorch's own do."""

import warnings
from functools import partial
from types import SimpleNamespace
from typing import Any

import array_api_compat.torch
import numpy as np
import torch
from numpy.lib.array_utils import byte_bounds

from ..._core import dtypes, primitives
from ..._core.backend import Backend, HostArray, Native, NativeFunction
from ..._core.devices import unknown_device
from ..._core.native_caller import NATIVE_CALLER
from ..._core.ops import Op
from ..._core.strictness import caller_stacklevel
from ..linalg import failure
from ..strided import may_share_memory
from .backend import CompatBackend, Held
from .natives import Selection, StandardNatives, forwards
from .unsigned import SIGNED, with_unsigned


class TorchNatives(StandardNatives):
    erf, erfc = staticmethod(torch.erf), staticmethod(torch.erfc)
    from_parts: Any = staticmethod(torch.complex)
    stop_gradient: Any = staticmethod(torch.detach)
    copy: Any = staticmethod(torch.clone)

    def __init__(self, device: Any) -> None:
        super().__init__(array_api_compat.torch)
        self.device = device

    def find(self, op: Op) -> NativeFunction | None:
        function = super().find(op)
        return function and with_unsigned(op, function)

    def library_dtype(self, name: str) -> Any:
        return getattr(torch, name)

    def from_host(self, host: HostArray) -> Any:
        return torch.from_numpy(host).to(self.device)

    def to_host(self, x: Any) -> HostArray:
        host: HostArray = x.numpy(force=True)
        if x.requires_grad:
            host.flags.writeable = False  # a write that PyTorch did not see would corrupt its gradients
        return host

    def may_be_true(self, x: Any) -> bool:
        return self.device.type != "cpu" or bool(x.any())

    def iota(self, size: int, dtype: Any) -> Any:
        return torch.arange(size, device=self.device)

    def flipped(self, x: Any, axes: tuple[int, ...]) -> Any:
        return (
            x.view(SIGNED[x.dtype]).flip(axes).view(x.dtype) if x.dtype in SIGNED and axes else super().flipped(x, axes)
        )

    def combined_at(self, how: str, x: Any, rows: Any, value: Any) -> Any:
        if how == "add":
            return x.index_add(0, rows, value)
        return x.scatter_reduce(0, rows.reshape(-1, *[1] * (x.ndim - 1)).expand(value.shape), value, f"a{how}")

    # PyTorch multiplies the second operand by one, which makes NaNs of complex infinities.

    def add(self, x1: Any, x2: Any) -> Any:
        return self._by_parts(torch.add, x1, x2)

    def subtract(self, x1: Any, x2: Any) -> Any:
        return self._by_parts(torch.subtract, x1, x2)

    def negative(self, x: Any) -> Any:
        return self._by_parts(torch.negative, x)

    def conj(self, x: Any) -> Any:
        return x.conj_physical() if x.is_complex() else x.clone()

    def remainder(self, x1: Any, x2: Any) -> Any:
        # Its vector code gives NaN where the quotient overflows, so large multiples of the divisor go first.
        if x1.is_floating_point() and self.may_be_true((x1 / x2).isinf()):
            factor = 2.0 ** (900 if x1.dtype is torch.float64 else 100)
            x1 = x1.fmod(x2 * factor * factor).fmod(x2 * factor)
        return super().remainder(x1, x2)

    def searchsorted(self, haystack: Any, needles: Any, side: str) -> Any:
        search = partial(torch.searchsorted, side=side)
        if not haystack.is_floating_point():
            return search(haystack.contiguous(), needles.contiguous())
        # PyTorch's bisection goes astray at NaN, which sorts last.
        numbers = (~haystack.isnan()).sum()
        found = search(torch.where(haystack.isnan(), torch.inf, haystack).contiguous(), needles.contiguous())
        return torch.where(needles.isnan(), numbers if side == "left" else len(haystack), found.minimum(numbers))

    def factor(self, name: str, *operands: Any, **options: Any) -> Any:
        try:
            return super().factor(name, *operands, **options)
        except torch.linalg.LinAlgError:
            raise failure(name) from None


class TorchBackend(CompatBackend):
    mutable = True
    unsigned_total = dtypes.int64

    def __init__(self, device: Any) -> None:
        super().__init__("torch:mps" if device.type == "mps" else f"torch:{device}", TorchNatives(device))
        self.device = device
        if device.type == "mps":
            self.supported = dtypes.ANY.members - {dtypes.float64, dtypes.complex128}

    def native_modes(self) -> object:
        return torch.get_default_dtype(), torch.is_grad_enabled()

    @property
    def default_real(self) -> dtypes.DType:  # type: ignore[override]
        if dtypes.float64 not in self.supported:
            return dtypes.float32
        is_single = NATIVE_CALLER.get() and torch.get_default_dtype() is not torch.float64
        return dtypes.float32 if is_single else dtypes.float64

    @property
    def default_complex(self) -> dtypes.DType:  # type: ignore[override]
        return dtypes.COMPLEX_OF[self.default_real]

    def wrap(self, native: Any) -> Held:
        if native.layout is not torch.strided or native.is_nested:
            raise TypeError("from_native: this tensor is sparse or nested.\nMake it a plain one first: x.to_dense().")
        return super().wrap(native)

    def to_device(self, data: Native, source: Any) -> Held:
        if isinstance(source._backend, TorchBackend):
            return Held(data.native.to(self.device), data.dtype)
        return super().to_device(data, source)

    def departing(self, data: Held) -> HostArray:
        if data.native.requires_grad and torch.is_grad_enabled():
            warnings.warn(
                "to_device: the tensor requires gradients, and none will flow back to it from another library's "
                "device.\nIf that is meant, wrap tensor.detach().",
                stacklevel=caller_stacklevel(),
            )
        return self.to_host(data)

    def write(self, x: Held, value: Held, selected: Selection) -> Held:
        key, axes = forwards(selected)
        # The value may be a view of `x`.
        x.native[key] = self.natives.flipped(value.native, axes) if axes else value.native.clone()
        return x

    def update(self, op: Op, x: Held, other: Any) -> Held:
        # PyTorch may keep the operands for its backward pass.
        if torch.is_grad_enabled() and any(type(each) is Held and each.native.requires_grad for each in (x, other)):
            old = self.copy(x)
            return self.assign_into(x, ..., self.ops[op.name](old, old if other is x else other))
        return super().update(op, x, other)

    def is_view(self, op: Op, params: tuple[Any, ...]) -> bool:
        return op is not primitives.SLICE or not forwards(*params)[1]

    def is_writable(self, data: Held) -> bool:
        return 0 in data.shape or all(step or size == 1 for step, size in zip(data.native.stride(), data.shape))

    def memory_of(self, data: Held) -> Any:
        return torch.func.debug_unwrap(data.native).untyped_storage()  # What `torch.func` hands out has none.

    def fills_own_memory(self, data: Held) -> bool:
        return self.memory_of(data).nbytes() == data.native.nbytes and self.is_writable(data)

    def _addresses(self, data: Held) -> HostArray:
        x = data.native
        strides = tuple(step * x.itemsize for step in x.stride())
        interface = {"version": 3, "shape": data.shape, "strides": strides, "typestr": data.dtype._numpy.str}
        return np.asarray(SimpleNamespace(__array_interface__=interface | {"data": (x.data_ptr(), True)}))

    def byte_bounds(self, data: Held) -> tuple[int, int]:
        return byte_bounds(self._addresses(data))

    def share_memory(self, a: Held, b: Held) -> bool:
        return may_share_memory(self._addresses(a), self._addresses(b))

    def dlpack_device(self) -> tuple[int, int]:
        kind, index = torch.empty(0, device=self.device).__dlpack_device__()
        return int(kind), index

    def synchronize(self) -> None:
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)


def open_device(name: str) -> Backend:
    kind = name.split(":")[1:2]
    if kind not in (["cpu"], ["cuda"], ["mps"]):
        raise unknown_device(name)
    try:
        return TorchBackend(torch.empty(0, device=name.removeprefix("torch:")).device)
    except (AssertionError, RuntimeError) as error:
        raise RuntimeError(f"device: PyTorch cannot use '{name}' here: {str(error).splitlines()[0]}") from None
