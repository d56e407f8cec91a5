"""Kernels that move data between buffers: copies, and updates in place."""

import math
from collections import Counter

from ..._core import primitives as p
from ..._core.ops import Op
from ..._core.shapes import broadcast
from ..graph.placement import Placement
from ..loops.expressions import Affine, Expr, Form, Index, bounded, combine, expression, index_value
from ..loops.indices import broadcast_index, flat_address, loop_variables, reshaped_index, window_start
from ..loops.nests import Buffer, Factorisation, Nest, Store
from ..ops import COMBINER, FACTORISED_IN_PLACE
from ..runtime.program import Instruction, Kernel, Launch, WriteBack


def _address(buffer: Buffer, index: Index) -> Index:
    return (flat_address(index, buffer.strides),)


def _load(buffer: Buffer, index: Index = ()) -> Expr:
    return expression(Form.LOAD, (), buffer.dtype, buffer, _address(buffer, index))


def _copy_nest(source: Buffer, target: Buffer) -> Nest:
    index, variables = loop_variables(source.shape, frozenset())
    return Nest(variables, [Store(target, _address(target, index), _load(source, index))])


def _window_nest(target: Buffer, update: Buffer, *starts: Buffer) -> Nest:
    index, variables = loop_variables(update.shape, frozenset())
    firsts = [window_start(_load(at), whole - size) for at, whole, size in zip(starts, target.shape, update.shape)]
    shifted = tuple(combine([(entry, 1), (first, 1)]) for entry, first in zip(index, firsts))
    return Nest(variables, [Store(target, _address(target, shifted), _load(update, index))], in_place=True)


def _scatter_nest(combiner: Op | None, target: Buffer, update: Buffer, *indices: Buffer) -> Nest:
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
    if combiner is not None:
        value = expression(combiner, (_load(target, place), value), value.dtype)
    return Nest(variables, [Store(target, _address(target, place), value)], in_place=True, ordered=turn.as_var)


def copy(source: Buffer, target: Buffer, placement: Placement) -> Instruction:
    if not placement.moves_in_kernel(target):
        return WriteBack(source, target)
    nests = [_copy_nest(source, target)] if target.nbytes else []
    return Launch(target.device, [Kernel(nests, [source], [target])])


def update(op: Op, target: Buffer, *operands: Buffer) -> Launch:
    """Does an update in place. Another step checks its positions, which are clamped here."""
    if not all(buffer.nbytes for buffer in (target, *operands)):
        nests: list[Nest] = []
    elif op in FACTORISED_IN_PLACE:
        nests = [Factorisation((), [], in_place=True, op=op, matrices=target)]
    elif op is p.DYNAMIC_UPDATE_SLICE:
        nests = [_window_nest(target, *operands)]
    else:
        nests = [_scatter_nest(COMBINER.get(op), target, *operands)]
    return Launch(target.device, [Kernel(nests, [target, *operands], [target], ops=Counter([op.name]))])
