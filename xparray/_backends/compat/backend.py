"""What the backends of PyTorch, JAX and Dask share: payloads, and the way from an op to a library's function.

A library's function is given operands whose shapes fit and whose dtypes are promoted, and its result is cast to the
op's dtype. So refusals and promotion are ours, and only values are the library's.
"""

import itertools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ..._core.backend import OWED_NATIVES, Backend, HostArray, Native, NativeFunction, NativeTable
from ..._core.dtypes import FROM_NUMPY, DType
from ..._core.ops import OPS, Elementwise, Op
from ..._core.shapes import Shape
from ..numpy import NumpyBackend
from .natives import Selection, StandardNatives

_HOST = NumpyBackend()


class Held:
    """A payload: a library's array, with its shape and dtype in our terms."""

    __slots__ = ("native", "shape", "ndim", "dtype", "__weakref__")

    def __init__(self, native: Any, dtype: DType) -> None:
        self.native, self.shape, self.ndim, self.dtype = native, tuple(map(int, native.shape)), native.ndim, dtype


def _selection(shape: Shape, key: Any) -> tuple[Selection, Any]:
    """The positions that a key takes along each axis, and what it takes from a NumPy array that has no memory."""
    part = np.broadcast_to(False, shape)[key]
    items = [item for item in (key if type(key) is tuple else (key,)) if item is not None]
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * (len(shape) - len(items) + (... in items))
    taken = [range(size)[item] for size, item in zip(shape, items)]
    return tuple(each if type(each) is range else range(each, each + 1) for each in taken), part


class CompatBackend(Backend):
    array_type = Held

    def __init__(self, name: str, natives: StandardNatives) -> None:
        self.name, self.natives = name, natives
        self.ops = NativeTable(name, self._find)

    def settings(self) -> AbstractContextManager[Any]:
        """A block in which the library is set up as the natives need it."""
        return nullcontext()

    def _find(self, name: str) -> NativeFunction | None:
        if name in OWED_NATIVES or name == "to_device":
            return getattr(self, name)  # type: ignore[no-any-return]
        op = OPS.get(name)
        function = None if op is None else self.natives.find(op)
        if op is None or function is None:
            return None
        apply = self._apply_elementwise if type(op) is Elementwise else self._apply
        return lambda *arguments: apply(op, function, arguments)

    def _apply(self, op: Op, function: NativeFunction, arguments: Sequence[Any]) -> Any:
        operands = [each for each in arguments if type(each) is Held]
        params = arguments[len(operands) :]
        shapes = [each.shape for each in operands]
        if op.shape is not None:
            op.result_shape(*shapes, *params)
        with self.settings():
            if op.family in self.natives.shuns_empty and shapes and all(0 in shape for shape in shapes):
                # No value is involved.
                result = _HOST.ops[op.name](*[np.empty(x.shape, x.dtype._numpy) for x in operands], *params)
                return tuple(map(self.adopt, result)) if isinstance(result, tuple) else self.adopt(result)
            result = function(*[each.native for each in operands], *params)
            dtype = op.result_dtype(operands, params) if operands else FROM_NUMPY[params[-1]]
            if isinstance(result, tuple):
                return tuple(map(self._typed, result, dtype if type(dtype) is tuple else itertools.repeat(dtype)))
            return self._typed(result, dtype)

    def _apply_elementwise(self, op: Op, function: NativeFunction, arguments: Sequence[Any]) -> Held:
        if len(arguments) - op.lead == 3:
            return self.update(op, *arguments[:2])
        op.result_shape(*[getattr(each, "shape", ()) for each in arguments])
        natives = self.natives
        conditions, operands = arguments[: op.lead], arguments[op.lead :]
        dtype = FROM_NUMPY[np.result_type(*[x.dtype._numpy if type(x) is Held else x for x in operands])]
        if op.name == "pow" and type(operands[1]) is not Held and operands[1] == 2:
            function, operands = natives.found(OPS["square"]), operands[:1]  # exact, where a power need not be
        with self.settings():
            given = [natives.cast(x.native, dtype) if type(x) is Held else natives.scalar(x, dtype) for x in operands]
            return self._typed(function(*[each.native for each in conditions], *given), op.results[dtype])

    def _typed(self, native: Any, dtype: DType) -> Held:
        return Held(self.natives.cast(native, dtype), dtype)

    # The owed natives, in terms of the ops

    def copy(self, x: Held) -> Held:
        with self.settings():
            return Held(self.natives.copy(x.native), x.dtype)

    def full(self, shape: Shape, number: Any, dtype: Any) -> Held:
        with self.settings():
            return Held(self.natives.full(shape, np.asarray(number, dtype)), FROM_NUMPY[dtype])

    def index(self, x: Held, key: Any) -> Held:
        selected, like = _selection(x.shape, key)
        part: Held = self.ops["reshape"](self.ops["slice"](x, selected), like.shape)
        return part if type(like) is np.ndarray else self.copy(part)

    def assign_into(self, x: Held, key: Any, value: Any) -> Held:
        selected, like = _selection(x.shape, key)
        value = self.ops["broadcast_to"](self._stored(x, value), like.shape)
        if not math.prod(like.shape):
            return x
        return self.write(x, self.ops["reshape"](value, tuple(map(len, selected))), selected)

    def _stored(self, x: Held, value: Any) -> Held:
        if type(value) is not Held:
            return self.full((), value, x.dtype._numpy)
        return value if value.dtype is x.dtype else self.ops["astype"](value, x.dtype._numpy)

    def where_into(self, x: Held, value: Held, mask: Held) -> Held:
        return self.assign_into(x, ..., self.ops["where"](mask, value, x))

    def scatter_set_into(self, x: Held, *operands: Held) -> Held:
        return self.assign_into(x, ..., self.ops["scatter_set"](x, *operands))

    def scatter_add_into(self, x: Held, *operands: Held) -> Held:
        return self.assign_into(x, ..., self.ops["scatter_add"](x, *operands))

    def write(self, x: Held, value: Held, selected: Selection) -> Held:
        """The updated `x`. `value` has exactly the selection's shape."""
        return self.ops["slice_set"](x, value, selected)  # type: ignore[no-any-return]

    def update(self, op: Op, x: Held, other: Any) -> Held:
        """The updated `x` of an in-place operator."""
        return self.assign_into(x, ..., self.ops[op.name](x, other))

    # Ways in and out

    def wrap(self, native: Any) -> Held:
        """A payload around one of the library's arrays, which a program has handed over."""
        dtype = self.natives.our_dtypes.get(native.dtype)
        if dtype is None:
            raise TypeError(
                f"from_native: the array API standard has no dtype for {native.dtype} data.\n"
                "Cast it first, for example to float32."
            )
        return Held(native, dtype)

    def unwrap(self, data: Held) -> Any:
        return data.native

    def adopt(self, data: Native) -> Held:
        if type(data) is Held:
            return data
        host = np.array(data, order="C")
        with self.settings():
            return Held(self.natives.from_host(host), FROM_NUMPY[host.dtype])

    def to_device(self, data: Native, source: Any) -> Held:
        return self.adopt(source._backend.departing(data))

    def to_host(self, data: Held) -> HostArray:
        return self.natives.to_host(data.native)

    def dtype_of(self, data: Held) -> DType:
        return data.dtype

    def dlpack_device(self) -> tuple[int, int]:
        return _HOST.dlpack_device()

    def to_dlpack(self, data: Held, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
        if self.dlpack_device() != _HOST.dlpack_device():
            return data.native.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)
        host = self.to_host(data)
        # Before DLPack 1.0, nothing could be marked as read-only.
        needs_copy = copy is None and not host.flags.writeable and (max_version or (0,))[0] < 1
        return _HOST.to_dlpack(host, stream, max_version, dl_device, needs_copy or copy)
