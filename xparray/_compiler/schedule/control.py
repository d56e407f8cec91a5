"""Writes loops and branches as instructions. A region gives its results by writing to buffers that it is handed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ..._core.backend import Native
from ..._tracing.graph import Graph, Node, Region
from ..graph.computation import Computation
from ..graph.placement import Placement
from ..loops.nests import Buffer, Owner
from ..ops import COPY, LOOP, start_of
from ..runtime.program import Branch, Instruction, Loop, Program, Rows, Swap, WriteBack
from .updates import copy

Schedule = Callable[[Computation, list[Buffer]], Program]


def pass_carries(computation: Computation, inputs: Sequence[Buffer]) -> Computation:
    """Let a carry that becomes another, as in ``before, now = now, new``, change places instead of being copied."""
    writes = dict(computation.writes)
    leaving = {computation.inputs[at] for at in writes if inputs[at].owner is Owner.RUN}
    for at, node in writes.items():
        if node.op is COPY and node.args[0] in leaving and inputs[at].owner is Owner.RUN:
            writes[at] = node.args[0]
            leaving.remove(node.args[0])
    return replace(computation, writes=writes)


def deliver(sources: Mapping[Buffer, Buffer], placement: Placement) -> list[Instruction]:
    """Give each key of `sources` what its value holds now. The values are distinct."""
    moves = {target: source for target, source in sources.items() if source is not target}
    body: list[Instruction] = []
    for target in [each for each in moves if each.owner is not Owner.RUN]:
        source = moves.pop(target)
        body.append(WriteBack(source, target) if target.owner is Owner.CALLER else copy(source, target, placement))
    for target in moves:
        source = moves[target]
        if source is not target:
            body.append(Swap(source, target))
            moves.update({other: source for other, place in moves.items() if place is target})
    return body


def _rows(whole: Buffer) -> Rows:
    return Rows(whole, Buffer(whole.shape[1:], whole.dtype, whole.device, whole.strides[1:], Owner.LOOP))


def control(
    node: Node,
    operands: list[Buffer],
    results: list[Buffer],
    constants: dict[Buffer, Native],
    placement: Placement,
    schedule: Schedule,
) -> list[Instruction]:
    """The instructions for a loop or a branch. `constants` gains those of its regions."""

    def block(region: Region, given: list[Buffer], targets: list[Buffer]) -> list[Instruction]:
        graph, extra = Graph(), [buffer for buffer in targets if buffer not in given]
        inputs = [*region.inputs, *[graph.input(buffer.shape, buffer.dtype, buffer.device) for buffer in extra]]
        buffers = [*given, *extra]
        writes = {buffers.index(target): output for target, output in zip(targets, region.outputs)}
        program = schedule(Computation(inputs, [], [], [], writes, region.effects), buffers)
        constants.update(program.constants)
        return program.body

    params, body = node.params, []
    for position, result in enumerate(results):
        start = start_of(node, position)
        if start is not None and (source := operands[node.args.index(start)]) is not result:
            body.append(copy(source, result, placement))
    if node.op is not LOOP:
        started = dict(zip(params.starts, results))
        given = [started.get(at, buffer) for at, buffer in enumerate(operands)][1:]
        return [
            *body,
            Branch(operands[0], block(params.if_true, given, results), block(params.if_false, given, results)),
        ]
    carries, captured = results[: params.carries], params.carries + params.scanned
    scanned, stacked = [*map(_rows, operands[params.carries : captured])], [*map(_rows, results[params.carries :])]
    given = [*carries, *[rows.row for rows in scanned], *operands[captured:]]
    step = block(params.body, given, [*carries, *[rows.row for rows in stacked]])
    return [*body, Loop(carries[0] if params.length is None else params.length, step, scanned, stacked, params.reverse)]
