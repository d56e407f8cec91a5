"""Lets the successive values of a partly overwritten array share one buffer, so that an update costs only its part.

The buffer holds one version at a time, and each other version knows how it differs from a neighbour. Reading an older
one undoes the updates since, which is just the order in which a backward pass asks. No payload that is handed out
refers to a buffer that may change, so these values are as unchanging as any other.
"""

from __future__ import annotations

import math
import threading
import weakref
from typing import Any

from .._core.backend import Native
from .._core.devices import Device
from .._core.ops import Family, Op
from .._core.primitives import DYNAMIC_UPDATE_SLICE, SCATTER_ADD, SCATTER_SET, SLICE_SET
from .._core.shapes import Shape, as_slice, window
from .._core.values import EAGER, IN_PLACE_OF_EAGER, Concrete, Interpreter, Value

_UPDATES = (SLICE_SET, DYNAMIC_UPDATE_SLICE, SCATTER_SET, SCATTER_ADD)
_FEW_ELEMENTS = 256  # an array of up to this size is simply copied
_SMALL_PART = 16  # a view of at most this fraction is copied at once, and so keeps no buffer alive
_FAR = 16  # a version that is twice fetched across more updates than this keeps a copy


class _Version:
    """The buffer, once the updates are made that lead here from the version that it holds, which has no `neighbour`."""

    def __init__(self, buffer: Native, device: Device, peer: _Version | None = None) -> None:
        self.buffer, self.device = buffer, device
        self.lock: threading.Lock = threading.Lock() if peer is None else peer.lock
        self.peers: weakref.WeakSet[_Version] = weakref.WeakSet() if peer is None else peer.peers
        self.peers.add(self)
        self.neighbour: _Version | None = None
        self.difference: tuple[Any, Native] | None = None  # a key, and what this version has there
        self.was_far = False
        self.copy: Native = None

    def part(self, key: Any) -> Native:
        ops = self.device._ops
        return ops["gather"](self.buffer, *key) if type(key) is list else ops["copy"](ops["index"](self.buffer, key))

    def take_over(self, holder: _Version, key: Any) -> None:
        holder.difference, holder.neighbour, self.neighbour = (key, holder.part(key)), self, None

    def fetch(self) -> Native:
        """Make the buffer hold this version. An interrupt at any point leaves every version readable."""
        path, ops = [self], self.device._ops
        while path[-1].neighbour is not None:
            path.append(path[-1].neighbour)
        for version in reversed(path):
            if version.difference is not None:
                key, part = version.difference
                if version.neighbour is not None:
                    version.take_over(version.neighbour, key)
                if type(key) is list:
                    ops["scatter_set_into"](self.buffer, part, *key)
                else:
                    ops["assign_into"](self.buffer, key, part)
                version.difference = None
        if len(path) > _FAR:
            self.copy, self.was_far = ops["copy"](self.buffer) if self.was_far else None, True
        return self.buffer


class _Updater(Interpreter):
    """Takes every update of a concrete array, and every op on a version."""

    def process(self, op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
        if op.family is Family.CALL:
            return EAGER.process(op, args, params, device)
        first = args[0]
        if type(first) is Versioned:
            size = math.prod(first.version.buffer.shape)
            if op.family is Family.VIEW:
                shape = op.result_shape(first.shape, *params)
                if size < _SMALL_PART * math.prod(shape) <= _SMALL_PART * size:
                    return Versioned(first.version, (*first.views, (op.name, params)), shape, first)
            elif op in _UPDATES and first.is_whole and 2 * math.prod(args[1].shape) < size:
                return _updated(op, first, [arg.read(op.name, True) for arg in args[1:]], params)
        result = _on_contents(op, args, params, device)
        if op in _UPDATES and device._backend.mutable and math.prod(result.shape) > _FEW_ELEMENTS:
            return Versioned(_Version(result.data, device), (), result.shape, result)
        return result


def _on_contents(op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
    """Run an op natively. One version lends it the buffer, unless it runs other ops. The rest are copied first."""
    lender = next((arg.version for arg in args if type(arg) is Versioned and op.shape is not None), None)
    args = tuple([_settled(arg) if type(arg) is Versioned and arg.version is not lender else arg for arg in args])
    if lender is None:
        return EAGER.process(op, args, params, device)
    with lender.lock:
        args = tuple([_settled(arg, arg.borrowed()) if type(arg) is Versioned else arg for arg in args])
        result = EAGER.process(op, args, params, device)
        if op.is_view or op.family is Family.TRANSFER:
            result.data = device._ops["copy"](result.data)
    return result


class Versioned(Concrete):
    """A version, or a view of it that is taken anew for each use."""

    __slots__ = ("version", "views")

    interpreter = _Updater()
    level = interpreter.level

    def __init__(self, version: _Version, views: tuple[tuple[str, Any], ...], shape: Shape, like: Value) -> None:
        self.version, self.views = version, views
        self.shape, self.dtype, self.device = shape, like.dtype, like.device

    @property
    def is_whole(self) -> bool:
        return not self.views and self.version.copy is None

    def borrowed(self) -> Native:
        """The contents, for as long as the caller holds the version's lock."""
        data = self.version.fetch() if self.version.copy is None else self.version.copy
        for name, params in self.views:
            data = self.device._ops[name](data, *params)
        return data

    @property
    def data(self) -> Native:
        version = self.version
        with version.lock:
            if version.copy is None and len(version.peers) == 1:
                version.copy = version.fetch()  # no other version needs the buffer, so it stays as it is from now on
            data = self.borrowed()
            return self.device._ops["copy"](data) if version.copy is None else data


def _settled(value: Versioned, data: Native = None) -> Concrete:
    return Concrete(value.data if data is None else data, value.dtype, value.device)


def _updated(op: Op, x: Versioned, operands: list[Native], params: tuple[Any, ...]) -> Versioned:
    (part, *indices), old = operands, x.version
    if op is DYNAMIC_UPDATE_SLICE:
        op, params = SLICE_SET, (window(op.name, x.shape, indices, part.shape),)
    key = (*map(as_slice, *params), ...) if op is SLICE_SET else indices
    new = _Version(old.buffer, old.device, old)
    with old.lock:
        old.fetch()
        new.take_over(old, key)
        if op is SLICE_SET:
            x.device._ops["assign_into"](new.buffer, key, part)
        else:
            x.device._ops[f"{op.name}_into"](new.buffer, part, *indices)
    return Versioned(new, (), x.shape, x)


def compacted(view: Value, base: Value) -> Value:
    """`view` of `base`, as a copy if it is so small a part that it should not keep the whole alive."""
    if type(view) is not Concrete or math.prod(base.shape) <= max(_FEW_ELEMENTS, _SMALL_PART * math.prod(view.shape)):
        return view
    return Concrete(view.device._ops["copy"](view.data), view.dtype, view.device)


IN_PLACE_OF_EAGER.update(dict.fromkeys(_UPDATES, Versioned.interpreter))
