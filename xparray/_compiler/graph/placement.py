"""Which nodes can be fused, given their dtypes and what their device's target can do."""

from ..._core import primitives as p
from ..._core.ops import Family, Op
from ..._tracing.graph import LITERAL, Node, Region
from ..llvm.arithmetic import LOWERINGS
from ..loops.complex.formulas import FORMULAS
from ..loops.nests import Buffer
from ..ops import BRANCH, COPY, LOOP, PRODUCT, is_update
from ..target import Costs, Targets

# Why ops of these families are never fused.
_LIBRARY_FAMILIES = {
    Family.SCATTER: "values decide where it writes",
    Family.CONTRACTION: "BLAS is faster",
    Family.FACTORISATION: "decompositions are library calls",
    Family.FOURIER: "FFTs are library calls",
    Family.ORDERING: "sorts and searches are library calls",
    Family.SELECTION: "values decide its shape",
    Family.TRANSFER: "it moves data between devices",
    Family.CHECK: "it may raise",
    Family.CONTROL: "it runs a region",
    Family.HOST: "it runs Python",
    Family.PART: "it is one result of a library call",
}
_NOUNS: dict[Op | Family, str] = {PRODUCT: "a product", LOOP: "a loop", BRANCH: "a branch", Family.CHECK: "a check"}
# The compiler tests the indices of these in a step of its own.
INDEXING = (Family.GATHER, Family.SCATTER, Family.WINDOW)


def raises_when_called(node: Node) -> bool:
    """Whether the library call for `node` may raise."""
    if node.op.family is Family.CONTROL:
        return any(each.effects for each in node.params if type(each) is Region)
    return node.op.family is Family.HOST or (node.op.may_raise(node.args) and node.op.family not in INDEXING)


def _is_one_loop(product: Node, costs: Costs) -> bool:
    """Whether a product runs along one axis, and is small or has enough results to fill vectors."""
    (x,) = product.args
    is_quick = x.size <= costs.small_loop or product.size >= 8
    return is_quick and sum(x.shape[axis] > 1 for axis in product.params.axes) <= 1


def _has_complex_form(node: Node) -> bool:
    if node.op.family is Family.ELEMENTWISE:
        return node.op in FORMULAS or node.op in (p.ASTYPE, COPY)
    return node.op is not p.PROD


class Placement:
    def __init__(self, targets: Targets, in_region: bool = False) -> None:
        self.targets, self.in_region = targets, in_region

    def has_native_loops(self, node: Node) -> bool:
        target = self.targets.get(node.device)
        return target is not None and target.has_native_loops

    def in_loop(self, node: Node) -> bool:
        """Whether `node` is in a loop or a branch that is native code, unless it holds a library call."""
        return self.in_region and self.has_native_loops(node)

    def moves_in_kernel(self, array: Node | Buffer) -> bool:
        """Whether a kernel can copy the elements of `array`."""
        return self.targets.get(array.device) is not None

    def updates_in_kernel(self, node: Node) -> bool:
        """Whether `node` is an update that a kernel does, in place of the library."""
        if not is_update(node.op) or not self.moves_in_kernel(node):
            return False
        return node.op.family is not Family.SCATTER or self.costs(node).fuses_scatter(node.op, node.dtype)

    def checks_in_kernel(self, check: Node) -> bool:
        return self.in_loop(check) or self.costs(check).waits_for_values

    def is_fused_update(self, node: Node) -> bool:
        """Whether that kernel also computes what it writes."""
        return is_update(node.op) and node.op.family in INDEXING and self.updates_in_kernel(node)

    def whole_operands(self, node: Node) -> tuple[Node, ...]:
        """The operands of a call that must be in memory as they are, and not as views."""
        family = node.op.family
        if family is Family.CONTROL or (family is Family.CHECK and self.checks_in_kernel(node)):
            return node.args
        return node.args[:1] if is_update(node.op) else ()

    def noun(self, reader: Node) -> str:
        """What `explain` calls a step that needs an operand in memory."""
        if reader.op is p.SLICE_SET or self.updates_in_kernel(reader):
            return "an update"
        return _NOUNS.get(reader.op) or _NOUNS.get(reader.op.family, "a library call")

    def costs(self, node: Node) -> Costs:
        return self.targets[node.device].costs

    def family(self, node: Node) -> Family | None:
        """The family by whose rules kernels get the elements of `node`, or None if a library call makes them."""
        if self.reason(node):
            return None
        if node.op.family is Family.COMPONENT:
            return Family.ELEMENTWISE
        # Unlike the other leaves, a literal is not in memory.
        return Family.CREATION if node.op is LITERAL else node.op.family

    def reason(self, node: Node) -> str:
        """Why `node` is a library call. It is empty if it is not one."""
        family = node.op.family
        if family is Family.LEAF or node.op is PRODUCT:
            return ""
        if family in _LIBRARY_FAMILIES:
            return _LIBRARY_FAMILIES[family]
        if node.op is p.DYNAMIC_UPDATE_SLICE:
            return _LIBRARY_FAMILIES[Family.SCATTER]
        if node.op is p.LINSPACE:
            return "it keeps the library's rounding"
        if node.dtype._kind == "c" and not _has_complex_form(node):
            return "its complex form is the library's"
        target = self.targets.get(node.device)
        if target is None:
            return "this device has no code generator"
        if family is Family.ELEMENTWISE and node.op not in LOWERINGS:
            return "it has no lowering"
        if family is Family.CUMULATIVE and self.in_loop(node) and node.shape[node.params.axis] > 1:
            return ""
        if family is Family.CUMULATIVE and not target.costs.fuses_cumulative(node.shape, node.params.axis):
            return "each element waits for the one before"
        if node.op is p.PROD and node.dtype._kind == "f" and not _is_one_loop(node, target.costs):
            return "its factors are taken in the library's order"
        return ""
