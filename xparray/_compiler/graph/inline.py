"""Replaces each call by the ops of its region."""

from dataclasses import replace

from ..._core.ops import Family
from ..._tracing.graph import Region, flattening
from ..._tracing.recorder import Recorder
from .computation import Computation


def inline(computation: Computation) -> Computation:
    if all(node.op.family is not Family.CALL for node in computation.live_nodes()):
        return computation
    recorder, count = Recorder(), len(computation.outputs)
    inputs = [recorder.graph.input(node.shape, node.dtype, node.device) for node in computation.inputs]
    whole = Region(computation.inputs, [*computation.outputs, *computation.writes.values()], computation.effects)
    results = [recorder.node(value) for value in whole(*inputs, apply=flattening(recorder.process))]
    writes = dict(zip(computation.writes, results[count:]))
    return replace(computation, inputs=inputs, outputs=results[:count], writes=writes, effects=recorder.graph.effects)
