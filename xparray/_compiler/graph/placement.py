"""Which nodes can be fused, given their dtypes and what their device's target can do."""

from ..target import Costs, Targets
from .nodes import Node
from .table import TABLE, Kind


class Placement:
    def __init__(self, targets: Targets) -> None:
        self.targets = targets

    def costs(self, node: Node) -> Costs:
        return self.targets[node.device].costs

    def kind(self, node: Node) -> Kind:
        return Kind.LIBRARY if self.reason(node) else TABLE[node.op].kind

    def reason(self, node: Node) -> str:
        """Why `node` is a library call. It is empty if it is not one."""
        entry = TABLE.get(node.op)
        if entry is None:
            return "it has no lowering"
        if entry.kind is Kind.LIBRARY or entry.kind is Kind.MEMORY:
            return entry.reason
        if node.dtype._kind == "c" or (node.args and node.args[0].dtype._kind == "c"):
            return "complex numbers run natively"
        target = self.targets.get(node.device)
        if target is None:
            return "this device has no code generator"
        if entry.kind is Kind.CUMULATIVE and not target.costs.fuses_cumulative(node.shape, node.params[0]):
            return "each element waits for the one before"
        if entry.kind is Kind.REDUCTION and not target.costs.fuses_reductions:
            return "reductions are library calls on this device"
        return ""
