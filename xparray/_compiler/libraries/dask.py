"""Makes each group of elementwise ops, with a reduction that follows it, one compiled task for each block."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from ..._array import tracing
from ..._array.array import Array
from ..._backends.compat.backend import Held
from ..._core import primitives as p
from ..._core.backend import HostArray
from ..._core.devices import Device
from ..._core.dtypes import DType
from ..._core.ops import OPS, Family, Op
from ..._core.values import EAGER, Concrete, Scalar, Value, bind
from ..._tracing.graph import LITERAL, Node, Region, ancestors, flattening, repeated
from ..._tracing.recorder import Recorder
from . import Jit

# Their results for blocks are combined by the same op. A product of floats must keep its order.
_REDUCTIONS = (p.SUM, p.MAX, p.MIN, p.ALL, p.ANY)


class _Step(NamedTuple):
    """One op of a group, in a form that pickles. `args` count through the blocks, and then through the steps."""

    name: str
    args: tuple[int, ...]
    params: tuple[Any, ...]
    dtype: DType


def _run_steps(steps: Sequence[_Step], *blocks: Array) -> Array:
    values, device = [tracing.unwrap(block) for block in blocks], blocks[0].device
    for name, args, params, dtype in steps:
        if name == LITERAL.name:
            values.append(Scalar(np.frombuffer(params[0], dtype._numpy)[0], dtype, device))
        else:
            values.append(bind(OPS[name], tuple(values[at] for at in args), params, device))
    return tracing.wrap(values[-1])


@functools.lru_cache(256)
def _kernel(jit: Jit, steps: tuple[_Step, ...]) -> Any:
    @jit
    def kernel(*blocks: Array) -> Array:
        return _run_steps(steps, *blocks)

    return kernel


def _fused(jit: Jit, steps: tuple[_Step, ...], *blocks: Any) -> HostArray:
    """The task. Each worker compiles its kernel once."""
    result: HostArray = _kernel(jit, steps)(*map(np.asarray, blocks))
    return result


def _is_inside(node: Node) -> bool:
    """Whether the groups that read `node` compute it themselves. That is cheaper than keeping its blocks."""
    return node.op is LITERAL or (node.op.family is Family.ELEMENTWISE and not node.op.may_raise(node.args))


class _Group:
    def __init__(self, root: Node) -> None:
        nodes = ancestors([root], lambda node: node is not root and not _is_inside(node))
        self.root, self.operands = root, [node for node in nodes if node is not root and not _is_inside(node)]
        self.members = [node for node in nodes if node is root or _is_inside(node)]

    def steps(self) -> tuple[_Step, ...]:
        places = {node: at for at, node in enumerate([*self.operands, *self.members])}

        def params(node: Node) -> tuple[Any, ...]:
            if node.op is LITERAL:
                return (node.params.number.tobytes(),)  # As numbers, -0.0 and 0.0 would be equal.
            return (node.params.axes, True) if node.op in _REDUCTIONS else tuple(node.params)

        return tuple(_Step(x.op.name, tuple(map(places.__getitem__, x.args)), params(x), x.dtype) for x in self.members)

    def run(self, jit: Jit, arrays: Sequence[Any]) -> Value:
        root, ndim = self.root, max(x.ndim for x in arrays)
        axes = root.params.axes if root.op in _REDUCTIONS else ()
        pairs = [each for x in arrays for each in (x, range(ndim - x.ndim, ndim))]
        task, meta = functools.partial(_fused, jit, self.steps()), np.empty((0,) * ndim, root.dtype._numpy)
        blocks = da.blockwise(task, range(ndim), *pairs, meta=meta, adjust_chunks=dict.fromkeys(axes, 1), token="jit")
        value = Concrete(Held(blocks, root.dtype), root.dtype, root.device)
        return EAGER.process(root.op, (value,), root.params, root.device) if root.op in _REDUCTIONS else value


def _groups(region: Region) -> dict[Node, _Group]:
    roots = {*region.outputs}
    for node in region.nodes:
        if node.op in _REDUCTIONS and _is_inside(node.args[0]):
            roots.add(node)
        elif not _is_inside(node):
            roots.update(node.args)
    groups = [_Group(x) for x in roots if _is_inside(x) or (x.op in _REDUCTIONS and _is_inside(x.args[0]))]
    return {group.root: group for group in groups if group.operands and all(x.size for x in group.operands)}


def _without_fills(values: tuple[Value, ...]) -> tuple[Value, ...]:
    """Elementwise operands, with a number for each filled array, whose blocks would split those of the others."""
    is_fill = [type(x) is Node and x.op is p.BROADCAST_TO and x.args[0].op is LITERAL for x in values]
    shape = np.broadcast_shapes(*[x.shape for x in values])
    if shape != np.broadcast_shapes(*[x.shape for x, fill in zip(values, is_fill) if not fill]):
        return values
    return tuple(x.args[0] if fill else x for x, fill in zip(values, is_fill))  # type: ignore[attr-defined]


def program(region: Region, written: list[int], op_by_op: Any, jit: Jit) -> Any:
    if written:
        return op_by_op
    recorder = Recorder()

    def apply(op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
        return recorder.process(op, _without_fills(args) if op.family is Family.ELEMENTWISE else args, params, device)

    inputs = [recorder.graph.input(node.shape, node.dtype, node.device) for node in region.inputs]
    outputs = [recorder.node(value) for value in region(*inputs, apply=flattening(apply))]
    groups = _groups(Region(inputs, outputs, recorder.graph.effects))
    needed, pending = set(), [*outputs, *recorder.graph.effects]
    while pending:
        if (node := pending.pop()) not in needed:
            needed.add(node)
            pending += groups[node].operands if node in groups else node.args

    def run(*payloads: Held) -> list[Held]:
        known: dict[Node, Any] = {x: Concrete(data, x.dtype, x.device) for x, data in zip(inputs, payloads)}
        for node in sorted(needed - known.keys(), key=lambda node: node.number):
            if node in groups:
                known[node] = groups[node].run(jit, [known[x].read("jit", True).native for x in groups[node].operands])
            else:
                known[node] = repeated(node, known, EAGER.process)
        return [known[node].read("jit", True) for node in outputs]

    used = [group for root, group in groups.items() if root in needed]
    lines = [", ".join(x.op.name for x in group.members if x.op is not LITERAL) for group in used]
    explanation = "\n".join([f"{len(lines)} compiled tasks for each block; Dask does the rest", *sorted(lines)])
    return op_by_op._replace(run=run, explanation=explanation)
