"""Kernels that move data between buffers: copies, and writes at positions that values decide."""

import math
from collections import Counter
from collections.abc import Sequence

from ..._core import primitives as p
from ..._core.ops import Op
from ..._core.shapes import broadcast
from ..graph.placement import Placement
from ..loops.expressions import Affine, Expr, Form, Index, bounded, combine, expression, index_value
from ..loops.indices import broadcast_index, flat_address, loop_variables, reshaped_index, window_start
from ..loops.nests import Buffer, Nest, Store
from ..runtime.program import Instruction, Kernel, Launch, WriteBack


def _address(buffer: Buffer, index: Index) -> Index:
    return (flat_address(index, buffer.strides),)


def _load(buffer: Buffer, index: Index = ()) -> Expr:
    return expression(Form.LOAD, (), buffer.dtype, buffer, _address(buffer, index))


def _copy_nest(source: Buffer, target: Buffer) -> Nest:
    index, variables = loop_variables(source.shape, frozenset())
    return Nest(variables, [Store(target, _address(target, index), _load(source, index))])


def _window_nest(target: Buffer, update: Buffer, starts: Sequence[Buffer]) -> Nest:
    index, variables = loop_variables(update.shape, frozenset())
    firsts = [window_start(_load(at), whole - size) for at, whole, size in zip(starts, target.shape, update.shape)]
    shifted = tuple(combine([(entry, 1), (first, 1)]) for entry, first in zip(index, firsts))
    return Nest(variables, [Store(target, _address(target, shifted), _load(update, index))], in_place=True)


def _scatter_nest(adds: bool, target: Buffer, update: Buffer, indices: Sequence[Buffer]) -> Nest:
    """One loop takes the indices in order, as some may be equal."""
    shape = broadcast(*[index.shape for index in indices])
    count = math.prod(shape)
    (turn, *trailing), variables = loop_variables((count, *target.shape[len(indices) :]), frozenset())
    picked = reshaped_index((turn,), (count,), shape, refine=False)
    positions = [_load(index, broadcast_index(picked, index.shape)) for index in indices]
    if turn.as_var and not any(position.free for position in positions):
        # Indices with a stride of 0 must still seem to vary, or the old value would be loaded once for all of them.
        positions[0] = expression(p.ADD, (positions[0], index_value(Affine(((turn.as_var, 0),)))), positions[0].dtype)
    place = (*[bounded(Form.WRAP, at, size, 0, size - 1) for at, size in zip(positions, target.shape)], *trailing)
    value = _load(update, (*picked, *trailing))
    if adds:
        value = expression(p.ADD, (_load(target, place), value), value.dtype)
    return Nest(variables, [Store(target, _address(target, place), value)], in_place=True, ordered=turn.as_var)


def copy(source: Buffer, target: Buffer, placement: Placement) -> Instruction:
    if not placement.moves_in_kernel(target):
        return WriteBack(source, target)
    nests = [_copy_nest(source, target)] if target.nbytes else []
    return Launch(target.device, [Kernel(nests, [source], [target])])


def update(op: Op, target: Buffer, values: Buffer, *positions: Buffer) -> Launch:
    """Does a scatter or a `dynamic_update_slice` in place. An earlier step has checked the positions."""
    if not values.nbytes or not target.nbytes:
        nests = []
    elif op is p.DYNAMIC_UPDATE_SLICE:
        nests = [_window_nest(target, values, positions)]
    else:
        nests = [_scatter_nest(op is p.SCATTER_ADD, target, values, positions)]
    return Launch(target.device, [Kernel(nests, [target, values, *positions], [target], ops=Counter([op.name]))])
