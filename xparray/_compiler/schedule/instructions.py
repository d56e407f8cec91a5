"""Writes ordered steps and their buffers as a program, which no longer refers to the graph."""

from collections.abc import Mapping

from ..._core.ops import Family
from ..._tracing.graph import CONSTANT, LITERAL, PART, Node
from ..graph.computation import Computation
from ..graph.fuse import Fusion
from ..graph.placement import Placement, raises_when_called
from ..loops.complex.split import in_real_parts
from ..loops.nests import Buffer
from ..loops.restructure import merged, with_flat_addresses
from ..ops import is_update
from ..runtime.program import Call, Delivery, Instruction, Kernel, Launch, Operand, Program
from .control import Schedule, control, deliver
from .steps import Step
from .updates import copy, factorise


def _launch(step: Step, buffers: Mapping[Node, Buffer]) -> Launch:
    assert step.group is not None
    nests = merged([nest for nest in step.nests if nest.stores])
    nests = [in_real_parts(with_flat_addresses(nest, buffers)) for nest in nests]
    reads = [buffers[node] for node in sorted(step.reads, key=lambda node: node.number)]
    if is_update(step.results[0].op):
        reads.append(buffers[step.results[0]])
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
    if node.op.family is Family.CHECK or (node.op.family is Family.HOST and node not in tuples):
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
    schedule: Schedule,
) -> Program:
    """`schedule` does the same for the regions of loops and branches."""
    tuples = {node.args[0] for node in fusion.calls if node.op is PART}
    constants = {
        buffer: node.data
        if node.op is CONSTANT
        else node.device._ops["full"]((), node.params.number, node.dtype._numpy)
        for node, buffer in buffers.items()
        if node.op in (CONSTANT, LITERAL)
    }
    body: list[Instruction] = []
    for step in steps:
        node = step.results[0]
        if placement.updates_in_kernel(node) and not step.in_place:
            body.append(copy(buffers[node.args[0]], buffers[node], placement))
        if step.group is not None:
            body.append(_launch(step, buffers))
        elif step.is_control:
            body += control(node, [buffers[arg] for arg in node.args], step.buffers, constants, placement, schedule)
        elif placement.updates_in_kernel(node):
            body.append(factorise(node.op, buffers[node]))
        else:
            operands = [_operand(arg, fusion, buffers) for arg in node.args]
            delivery = _delivery(step, tuples, placement)
            site = node.site if raises_when_called(node) else None
            body.append(Call(node.op, operands, node.params, buffers[node], delivery, placement.reason(node), site))
    inputs = [buffers[node] for node in computation.inputs]
    body += deliver({inputs[at]: buffers[node] for at, node in computation.writes.items()}, placement)
    outputs = [(buffers[node], shape) for node, shape in zip(computation.outputs, computation.shapes)]
    return Program(inputs, constants, body, outputs, computation.is_mirrored)
