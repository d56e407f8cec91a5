"""The shape rules of the primitive ops: each takes the operands' shapes, then the op's parameters."""

import math
from typing import Any

from .shapes import Shape, broadcast, broadcasts_to, reduced, with_size


def same(shape: Shape, *_: Any) -> Shape:
    return shape


def reshape(source: Shape, shape: Shape) -> Shape:
    if math.prod(source) != math.prod(shape):
        raise ValueError(f"shape {source} has {math.prod(source)} elements, and cannot become {shape}.")
    return shape


def broadcast_to(source: Shape, shape: Shape) -> Shape:
    if not broadcasts_to(source, shape):
        raise ValueError(f"shape {source} does not broadcast to {shape}.")
    return shape


def concat(*arguments: Any) -> Shape:
    *shapes, axis = arguments
    first: Shape = shapes[0]
    for shape in shapes:
        if len(shape) != len(first) or with_size(shape, axis, 0) != with_size(first, axis, 0):
            raise ValueError(f"shapes {first} and {shape} differ in more than axis {axis}.")
    return with_size(first, axis, sum(shape[axis] for shape in shapes))


def gather(shape: Shape, *index_shapes: Shape) -> Shape:
    return broadcast(*index_shapes) + shape[len(index_shapes) :]


def position(shape: Shape, axis: int, keepdims: bool) -> Shape:
    return reduced(shape, (axis,), keepdims)


def arg_top(shape: Shape, axis: int, count: int, descending: bool) -> Shape:
    return with_size(shape, axis, count)


def at_ranks(shape: Shape, axis: int, ranks: tuple[int, ...]) -> Shape:
    return with_size(shape, axis, len(ranks))


def matmul(left: Shape, right: Shape) -> Shape:
    if not left or not right:
        raise ValueError(f"the operands need at least one dimension, got shapes {left} and {right}.\nUse x1 * x2.")
    if left[-1] != right[-min(2, len(right))]:
        raise ValueError(f"the inner sizes of shapes {left} and {right} differ.")
    return broadcast(left[:-2], right[:-2]) + left[-2:-1] + (right[-1:] if len(right) > 1 else ())


def qr(shape: Shape, mode: str) -> tuple[Shape, Shape]:
    *stack, rows, columns = shape
    inner = rows if mode == "complete" else min(rows, columns)
    return (*stack, rows, inner), (*stack, inner, columns)


def svd(shape: Shape, full_matrices: bool) -> tuple[Shape, Shape, Shape]:
    *stack, rows, columns = shape
    count = min(rows, columns)
    left, right = (rows, columns) if full_matrices else (count, count)
    return (*stack, rows, left), (*stack, count), (*stack, right, columns)


def lstsq(a: Shape, b: Shape, rtol: float) -> tuple[Shape, Shape]:
    return (*a[:-2], a[-1], b[-1]), svd(a, False)[1]


def half_spectrum(shape: Shape, sizes: Shape, axes: tuple[int, ...], norm: str) -> Shape:
    return with_size(shape, axes[-1], sizes[-1] // 2 + 1)


def real_signal(shape: Shape, sizes: Shape, axes: tuple[int, ...], norm: str) -> Shape:
    return with_size(shape, axes[-1], sizes[-1])
