"""The kernels that no group of nodes gives: copies, and factorisations in place."""

from collections import Counter

from ..._core.ops import Op
from ..graph.placement import Placement
from ..loops.complex.split import in_real_parts
from ..loops.expressions import Form, expression
from ..loops.indices import flat_address, loop_variables
from ..loops.nests import Buffer, Factorisation, Nest, Store
from ..runtime.program import Instruction, Kernel, Launch, WriteBack


def _copy_nest(source: Buffer, target: Buffer) -> Nest:
    index, variables = loop_variables(source.shape, frozenset())
    value = expression(Form.LOAD, (), source.dtype, source, (flat_address(index, source.strides),))
    return in_real_parts(Nest(variables, [Store(target, (flat_address(index, target.strides),), value)]))


def copy(source: Buffer, target: Buffer, placement: Placement) -> Instruction:
    if not placement.moves_in_kernel(target):
        return WriteBack(source, target)
    nests = [_copy_nest(source, target)] if target.nbytes else []
    return Launch(target.device, [Kernel(nests, [source], [target])])


def factorise(op: Op, matrices: Buffer) -> Launch:
    nests: list[Nest] = [Factorisation((), [], in_place=True, op=op, matrices=matrices)]
    return Launch(matrices.device, [Kernel(nests, [matrices], [matrices], ops=Counter([op.name]))])
