"""How a recording runs when all of it is on one of PyTorch's, JAX's or Dask's devices."""

from collections.abc import Callable, Iterator
from typing import Any

from ..._core.process import load
from ..._tracing.graph import Node, Region

Jit = Callable[..., Any]
_FILES = {"torch:cpu": "torch", "jax": "jax", "dask": "dask"}


def every_node(region: Region) -> Iterator[Node]:
    yield from region.inputs
    for node in region.nodes:
        yield node
        for each in node.params:
            if type(each) is Region:
                yield from every_node(each)


def library_program(recording: Any, op_by_op: Any, jit: Jit) -> Any:
    """A faster program than `op_by_op` for `recording`, which may still hand calls over to that, or else `op_by_op`."""
    region = Region(recording.inputs, [*recording.outputs, *recording.writes.values()], recording.effects)
    devices = {str(node.device) for node in every_node(region)}
    file = _FILES.get(devices.pop()) if len(devices) == 1 else None
    if file is None or not recording.inputs or region.calls_host:
        return op_by_op
    return load(f"{__name__}.{file}").program(region, list(recording.writes), op_by_op, jit)
