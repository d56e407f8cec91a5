"""Small operations on values, most of which stack lanes along their first axis."""

from __future__ import annotations

from typing import Any

from ..._core import primitives as p
from ..._core.devices import Device
from ..._core.dtypes import int64
from ..._core.ops import Op
from ..._core.shapes import Shape
from ..._core.values import Scalar, Value, bind


def applied(op: Op, *operands: Value, params: tuple[Any, ...] = ()) -> Value:
    return bind(op, operands, params, operands[0].device)  # type: ignore[no-any-return]


def reshaped(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else applied(p.RESHAPE, x, params=(shape,))


def broadcasted(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else applied(p.BROADCAST_TO, x, params=(shape,))


def repeated(x: Value, size: int) -> Value:
    """`x` in each of `size` lanes."""
    return broadcasted(x, (size, *x.shape))


def moved(x: Value, source: int, destination: int) -> Value:
    if source == destination:
        return x
    order = [axis for axis in range(len(x.shape)) if axis != source]
    order.insert(destination, source)
    return applied(p.PERMUTE_DIMS, x, params=(tuple(order),))


def widened(stack: Value, ndim: int) -> Value:
    """`stack` with `ndim` axes in each lane, as broadcasting would add them."""
    return reshaped(stack, (stack.shape[0], *(1,) * (ndim + 1 - len(stack.shape)), *stack.shape[1:]))


def positions(size: int, device: Device, axis: int = 0, ndim: int = 1) -> Value:
    """``0..size-1``, laid along `axis` of `ndim` axes."""
    line = bind(p.IOTA, (), (size, int64._numpy), device)
    return reshaped(line, tuple(size if each == axis else 1 for each in range(ndim)))


def index(number: int, device: Device) -> Value:
    return Scalar(number, int64, device)


def on_device(x: Value, device: Device) -> Value:
    return x if x.device is device else bind(p.TO_DEVICE, (x,), (x.device,), device)


def first_true(flags: Value) -> Value:
    return applied(p.ARGMAX, applied(p.ASTYPE, flags, params=(int64._numpy,)), params=(0, False))


def chosen(flags: Value, if_true: Value, if_false: Value) -> Value:
    """`where`, with one flag for each lane of the stack `if_true`."""
    return applied(p.WHERE, widened(on_device(flags, if_true.device), len(if_true.shape) - 1), if_true, if_false)
