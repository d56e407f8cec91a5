"""Decides which matrix products kernels compute, and which are left to BLAS."""

from ..._core import primitives as p
from ..._tracing.graph import Node
from .placement import Placement


def generated_products(nodes: list[Node], placement: Placement) -> set[Node]:
    return {
        node
        for node in nodes
        if node.op is p.MATMUL
        and all(each.dtype is node.dtype and each.size for each in node.args)
        and node.dtype._kind == "f"
        and placement.targets.get(node.device)
        and placement.costs(node).generates_products
    }
