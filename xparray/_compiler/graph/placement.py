"""Which nodes can be fused, given their dtypes and what their device's runner can do."""

from functools import cache

from ..._core.devices import Device
from ..loops.nests import Runner
from .nodes import Node
from .table import SHORT, TABLE, Entry, Kind

_UNKNOWN = Entry(Kind.LIBRARY, reason="it has no lowering", may_fail=True)
_COMPLEX = Entry(Kind.LIBRARY, reason="complex numbers run natively")
_SEQUENTIAL = Entry(Kind.LIBRARY, reason="a scan is sequential")
_NO_RUNNER = Entry(Kind.LIBRARY, reason="this device has no code generator")
_NO_REDUCTIONS = Entry(Kind.LIBRARY, reason="reductions are library calls on this device")


@cache
def runner_for(device: Device) -> Runner | None:
    if device._backend.in_host_memory:
        from ..cpu.target import CpuRunner

        return CpuRunner()
    from ..._backends.cupy.backend import CupyBackend
    from ..cuda.target import CudaRunner

    return CudaRunner(device._backend) if isinstance(device._backend, CupyBackend) else None


def entry_for(node: Node) -> Entry:
    entry = TABLE.get(node.op, _UNKNOWN)
    if entry.kind is Kind.LIBRARY or entry.kind is Kind.MEMORY:
        return entry
    if node.dtype._kind == "c" or (node.args and node.args[0].dtype._kind == "c"):
        return _COMPLEX
    runner = runner_for(node.device)
    if runner is None:
        return _NO_RUNNER
    if entry.kind is Kind.SCAN:
        length = node.shape[node.params[0]]
        return entry if runner.fuses_reductions and length > SHORT and node.size >= SHORT * length else _SEQUENTIAL
    return _NO_REDUCTIONS if entry.kind is Kind.REDUCTION and not runner.fuses_reductions else entry
