"""Writes ordered steps and their buffers as a program, which no longer refers to the graph."""

from collections.abc import Mapping

from ..._core.ops import Family
from ..._tracing.graph import CONSTANT, PART, Node
from ..graph.computation import Computation
from ..graph.fuse import Fusion
from ..graph.placement import Placement
from ..loops.nests import Buffer, Owner
from ..loops.restructure import merged, with_flat_addresses
from ..runtime.program import Call, Delivery, Instruction, Kernel, Launch, Operand, Program, WriteBack
from .steps import Step


def _launch(step: Step, buffers: Mapping[Node, Buffer]) -> Launch:
    assert step.group is not None
    nests = [with_flat_addresses(nest, buffers) for nest in merged([nest for nest in step.nests if nest.stores])]
    reads = [buffers[node] for node in sorted(step.reads, key=lambda node: node.number)]
    kernel = Kernel(nests, reads, [buffers[node] for node in step.results], [], step.group.ops, step.group.reason)
    return Launch(step.results[0].device, [kernel])


def _operand(node: Node, fusion: Fusion, buffers: Mapping[Node, Buffer]) -> Operand:
    views = []
    while node in fusion.views:
        views.append((node.op, node.params))
        node = node.args[0]
    return Operand(buffers[node], tuple(reversed(views)))


def _delivery(step: Step, tuples: set[Node], placement: Placement) -> Delivery:
    (node,) = step.results
    if node.op.family is Family.CHECK:
        return Delivery.NOTHING
    if step.in_place:
        return Delivery.IN_PLACE
    target = placement.targets.get(node.device)
    if target is not None and node.op in target.writers:
        return Delivery.ARGUMENT
    return Delivery.TUPLE if node in tuples else Delivery.ARRAY


def write_program(
    computation: Computation,
    fusion: Fusion,
    steps: list[Step],
    buffers: Mapping[Node, Buffer],
    placement: Placement,
) -> Program:
    tuples = {node.args[0] for node in fusion.calls if node.op is PART}
    body: list[Instruction] = []
    for step in steps:
        if step.group is not None:
            body.append(_launch(step, buffers))
        else:
            (node,) = step.results
            operands = [_operand(arg, fusion, buffers) for arg in node.args]
            delivery = _delivery(step, tuples, placement)
            body.append(Call(node.op, operands, node.params, buffers[node], delivery, placement.reason(node)))
    inputs = [buffers[node] for node in computation.inputs]
    for at, node in computation.writes.items():
        if buffers[node] is not inputs[at]:
            body.append(WriteBack(buffers[node], inputs[at]))
    constants = {
        buffer: node.data
        if node.op is CONSTANT
        else node.device._ops["full"]((), node.params.number, node.dtype._numpy)
        for node, buffer in buffers.items()
        if buffer.owner is Owner.PROGRAM
    }
    outputs = [(buffers[node], shape) for node, shape in zip(computation.outputs, computation.shapes)]
    return Program(inputs, constants, body, outputs, computation.is_mirrored)
