"""Runs a recording op by op, for devices that have no code generator. Their libraries see each call."""

import numpy as np

from .._array import tracing
from .._core.backend import Native
from .._core.values import Concrete
from .._tracing.boundary import independent
from .._tracing.graph import Node, Region
from .graph.computation import Computation


def replay(computation: Computation, constants: list[Node], *payloads: Native) -> list[Native]:
    """The outputs, followed by the updated payload of each input that is written."""
    inputs, writes, count = computation.inputs, computation.writes, len(computation.outputs)
    given = [Concrete(data, node.dtype, node.device) for node, data in zip(inputs, payloads)]
    taken = [tracing.wrap(value) for value in given]
    # A library may keep an operand for its own gradients, and must not see it change.
    for at in writes:
        given[at].data = inputs[at].device._ops["copy"](payloads[at])
    with np.errstate(all="ignore"):
        values = Region(inputs, [*computation.outputs, *writes.values()], computation.effects)(*given)
    # Any result may be a view of a constant, which later calls need as it is.
    taken += [tracing.from_native(node.data, node.dtype, node.device) for node in constants]
    results = [array._data for array in independent([tracing.wrap(value) for value in values], taken)]
    for position, at in enumerate(writes, count):
        results[position] = inputs[at].device._ops["assign_into"](payloads[at], ..., results[position])
    return results
