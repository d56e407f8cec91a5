"""Decides which matrix products kernels compute, and which are left to BLAS.

BLAS is a little faster on large, plain matrices. But nothing joins it, and its threads go on spinning after a call,
while ours want the cores. So a computation gives it all the products that it is good at, or none.
"""

from ..._core import primitives as p
from ..._core.ops import Family
from ..._tracing.graph import Node
from .computation import Computation
from .placement import Placement

_SLOWDOWN = 2  # what calls of BLAS add to the work around them, as a multiple of it


def _can_generate(node: Node, placement: Placement) -> bool:
    is_plain = node.op is p.MATMUL and all(each.dtype is node.dtype and each.size for each in node.args)
    has_target = placement.targets.get(node.device) is not None
    return is_plain and node.dtype._kind == "f" and has_target and placement.costs(node).generates_products


def _untransposed(x: Node) -> Node:
    return x.args[0] if x.op is p.PERMUTE_DIMS and x.params.axes[-2] == len(x.shape) - 1 else x


def _is_dense(x: Node, strides: dict[Node, tuple[int, ...]]) -> bool:
    """Whether BLAS can read `x` as it is, and a kernel would not rather read through it."""
    while x.op is p.RESHAPE:
        (x,) = x.args
    if x in strides:
        return x.dtype._bits // 8 in strides[x][-2:] and min(strides[x]) > 0
    return x.op.family not in (Family.VIEW, Family.PIECEWISE)


def _work(node: Node, placement: Placement) -> int:
    if node.op is p.MATMUL:
        return node.size * node.args[0].shape[-1]
    if placement.family(node) in (None, Family.LEAF, Family.VIEW, Family.CREATION):
        return 0
    costs = placement.costs(node)
    each = costs.of_op(node.op, node.args[-1].dtype) if placement.family(node) is Family.ELEMENTWISE else 1
    return (each + 2) * max(node.size, node.args[0].size)


def generated_products(nodes: list[Node], computation: Computation, placement: Placement) -> set[Node]:
    products = {node for node in nodes if _can_generate(node, placement)}
    strides = dict(zip(computation.inputs, computation.strides))
    # A larger array may be part of a chain, which kernels keep out of memory.
    most = 4 * max([node.size for node in nodes if node.op.family is Family.LEAF], default=0)
    results = {*computation.outputs, *computation.writes.values()}

    def saving(node: Node) -> float:
        a, b = map(_untransposed, node.args)
        if not all(len(x.shape) > 1 and x.size <= most and _is_dense(x, strides) for x in (a, b)):
            return 0
        if node.size > most and node not in results:
            return 0
        is_symmetric = a is b and node.args[0] is not node.args[1]
        (rows, columns), terms = node.shape[-2:], node.args[0].shape[-1]
        return placement.costs(node).library_saving(rows, columns, terms, is_symmetric) * _work(node, placement)

    savings = {node: saved for node in products if (saved := saving(node))}
    rest = sum(_work(node, placement) for node in nodes if node not in savings) if savings else 0
    return products - savings.keys() if sum(savings.values()) > _SLOWDOWN * rest else products
