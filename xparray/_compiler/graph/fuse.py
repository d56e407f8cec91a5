"""Decides which nodes get memory, and which of those are computed by one kernel.

The graph is walked from the results backwards. By the time a node is reached, every use of it is known as a demand: a
group, and the index at which that group's loops read it. The node is inlined if that repeats little work. Otherwise it
gets memory, written by a group that is already computing it if there is one, and by an earlier group if not.

Stages count backwards from the end: a step reads only what steps of higher stages wrote. The indices here guide the
choices; `lower` works them out afresh, so a poor estimate costs time and never correctness.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._core import primitives as p
from ..._core.ops import Family
from ..._core.shapes import Shape
from ..._tracing.graph import LITERAL, Node, ancestors, calls_host
from ..loops.expressions import ZERO, Affine, Form, Index, Var, affine, bounded, combine, free_in, index_value, variable
from ..loops.indices import broadcast_index, loop_variables
from ..loops.nests import SHORT, iterations
from ..ops import PARTIAL, PRODUCT, is_update
from .computation import Computation
from .estimates import MAX_PARTS, Estimates
from .indexing import (
    gathered_part,
    reduction_operand_index,
    unstrided_reshape,
    update_indices,
    update_shape,
    view_index,
)
from .placement import INDEXING, Placement

_MAX_STORES = 8
_MAX_PATCH = 49
_MAX_DEMANDS = 8


@dataclass(eq=False)
class Group:
    """Nodes that one set of loops over `shape` stores. `stores` maps each axis of a node to the loops' or None."""

    shape: Shape
    stage: int
    loops: tuple[Var, ...]
    index: Index
    pattern: int
    stores: dict[Node, tuple[int | None, ...]] = field(default_factory=dict)
    ops: Counter[str] = field(default_factory=Counter)
    reason: str = ""  # why its first node is not part of a later kernel
    size: int = 0
    is_full: bool = False


class Demand(NamedTuple):
    group: Group
    index: Index  # type: ignore[assignment]
    branch: Any  # tells apart the pieces of a concatenation, which are separate loops


class Fusion(NamedTuple):
    groups: list[Group]
    calls: list[Node]  # library calls
    views: set[Node]  # views that library calls take natively
    in_memory: set[Node]

    def viewed(self, node: Node) -> Node:
        """The node whose memory a library call reads for the operand `node`."""
        while node in self.views:
            node = node.args[0]
        return node


def _evaluations(loops: tuple[Var, ...], free: frozenset[Var]) -> int:
    """How often something is computed, once hoisted out of the inner loops that it does not depend on."""
    count = skipped = 1
    for var in loops:
        if var in free:
            count, skipped = count * skipped * var.extent, 1
        elif var.extent > SHORT:
            skipped *= var.extent
    return count


class _Fuser:
    def __init__(self, computation: Computation, placement: Placement) -> None:
        self.placement, self.costs = placement, placement.costs
        self.results = {*computation.outputs, *computation.writes.values()}
        self.strides = dict(zip(computation.inputs, computation.strides))
        self.nodes = computation.live_nodes()
        self.estimates = Estimates(self.nodes, self.results, placement)
        self.families = self.estimates.families
        self.demands: dict[Node, dict[Demand, tuple[Var, ...]]] = defaultdict(dict)
        self.read_by_call: dict[Node, int] = {}  # the highest stage of a library call or a product that reads it
        self.readers: dict[Node, Node] = {}  # what needs each of those in memory
        self.whole_operands: set[Node] = set()
        self.open_groups: dict[Any, Group] = {}
        self.fusion = Fusion([], [], set(), set())
        # A callback can see the order of effects, so none may be of an earlier stage than one before it.
        self.in_order = set(computation.effects) if any(map(calls_host, computation.effects)) else set()
        self.effect_stage = 0

    def run(self) -> Fusion:
        for node in reversed(self.nodes):
            family = self.families[node]
            demands = self.demands.pop(node, {})
            if self.is_native_view(node):
                self.fusion.views.add(node)
                self.call_reads(node.args[0], self.read_by_call.pop(node), self.readers[node])
            if node.op is LITERAL:
                continue
            if family is Family.LEAF:
                self.fusion.in_memory.add(node)
            elif self.placement.is_fused_update(node):
                self.add_update(node, demands)
            elif family is None:
                if node not in self.fusion.views:
                    self.add_call(node, demands)
            elif family is Family.CUMULATIVE:
                self.add_cumulative(node, demands)
            elif node.op is PRODUCT:
                self.add_product(node, demands)
            elif node not in self.results and node not in self.read_by_call and self.should_inline(node, demands):
                for demand, loops in demands.items():
                    self.inline(node, demand, loops)
            else:
                self.give_memory(node, demands)
            if node.op is p.SLICE_SET and (reads := self.estimates.small_reads.get(node.args[0])):
                stage = self.first_reader(node.args[0], self.demands[node.args[0]])
                every = self.estimates.is_often_updated(node.args[0])
                self.store_before(node, stage, [read for read in reads if every or read.op.family in INDEXING])
        return self.fusion

    def is_native_view(self, node: Node) -> bool:
        if node not in self.read_by_call or node.op.family is not Family.VIEW or node in self.results:
            return False
        # BLAS cannot read a broadcast operand, and a scatter can reuse the memory of one that has its own.
        return node not in self.whole_operands and (self.families[node] is None or node.args[0].size >= node.size)

    def call_reads(self, node: Node, stage: int, reader: Node) -> None:
        self.readers[node] = reader
        self.read_by_call[node] = max(stage, self.read_by_call.get(node, 0))

    def first_reader(self, node: Node, demands: dict[Demand, Any]) -> int:
        return max([self.read_by_call.get(node, -1), *[demand.group.stage for demand in demands]])

    def add_call(self, node: Node, demands: dict[Demand, Any]) -> None:
        self.fusion.calls.append(node)
        self.fusion.in_memory.add(node)
        stage = self.first_reader(node, demands) + 1
        if node in self.in_order:
            stage = self.effect_stage = max(stage, self.effect_stage)
        for arg in node.args:
            self.call_reads(arg, stage, node)
        self.whole_operands.update(self.placement.whole_operands(node))
        for arg in node.args if node.op.family is Family.CONTROL else node.args[: is_update(node.op)]:
            self.store_before(node, stage, self.estimates.small_reads[arg])

    def add_update(self, node: Node, demands: dict[Demand, Any]) -> None:
        """A scatter or a window's update changes an array in memory, and computes its other operands as it goes."""
        self.fusion.in_memory.add(node)
        base, *operands = node.args
        group = self.new_group(node, self.first_reader(node, demands) + 1, update_shape(node))
        group.stores[node] = ()
        group.ops[node.op.name] += 1
        self.store_before(node, group.stage, self.estimates.small_reads[base])
        places = update_indices(node, group.index) if operands[0].size else []
        for arg, index in zip(operands, places):
            self.demands[arg][Demand(group, index, node)] = group.loops
        # An operand that read the array as it changes would cost a copy of that.
        for arg in (base, *[arg for arg in operands if self.reads(arg, base)]):
            self.call_reads(arg, group.stage, node)
            self.whole_operands.add(arg)
        if node.op.family is Family.SCATTER:
            costs = self.costs(node)
            group.is_full = any(costs.precomputes_scattered(arg.size, self.estimates.weight[arg]) for arg in operands)

    def reads(self, node: Node, source: Node) -> bool:
        """Whether a kernel that computes `node` may load from `source`."""
        return source in ancestors([node], lambda each: each.number <= source.number or not self.families[each])

    def store_before(self, update: Node, stage: int, reads: list[Node]) -> None:
        """Store what was read from an array before it is updated, so that the update can be in place."""
        for read in reads:
            if read.number < update.number:
                self.call_reads(read, stage, update)
                self.whole_operands.add(read)

    def add_product(self, node: Node, demands: dict[Demand, Any]) -> None:
        """It reads strided memory, as a library call does. The target may yet run its neighbours on its blocks."""
        self.fusion.in_memory.add(node)
        group = self.new_group(node, self.first_reader(node, demands) + 1, node.shape)
        group.stores[node] = tuple(range(len(node.shape)))
        group.ops[p.MATMUL.name] += 1
        for arg in node.args:
            self.call_reads(arg, group.stage, node)
            if reshape := unstrided_reshape(arg, self.strides):
                self.whole_operands.add(reshape)

    def add_cumulative(self, node: Node, demands: dict[Demand, Any]) -> None:
        self.fusion.in_memory.add(node)
        group = self.new_group(node, self.first_reader(node, demands) + 1, node.shape)
        group.reason = "" if node in self.results else "a cumulative op is a kernel of its own"
        group.stores[node] = tuple(range(len(node.shape)))
        group.ops[node.op.name] += 1
        (operand,) = node.args
        self.demands[operand][Demand(group, group.index, node)] = group.loops
        if self.costs(node).precomputes_terms(node.shape, node.params.axis, self.estimates.weight[operand]):
            group.is_full = True

    def new_group(self, node: Node, stage: int, shape: Shape) -> Group:
        index, loops = loop_variables(shape, frozenset())
        self.fusion.groups.append(Group(shape, stage, loops, index, self.estimates.pattern[node][-1]))
        return self.fusion.groups[-1]

    def evaluations(self, node: Node, loops: tuple[Var, ...], free: frozenset[Var]) -> int:
        return iterations(free) if self.costs(node).hoists_in_any_order else _evaluations(loops, free)

    def should_inline(self, node: Node, demands: dict[Demand, tuple[Var, ...]]) -> bool:
        family = self.families[node]
        if not demands or family is Family.VIEW or family is Family.CREATION:
            return True
        if node.op is PARTIAL or any(self.ends_before(demand.group, node) for demand in demands):
            return False
        if family is Family.PIECEWISE:
            # A product can make its operand block by block, if one kernel does it all.
            stored = next(iter(demands)).group.stores if len(demands) == 1 else ()
            is_operand = any(self.readers.get(each, each).op is PRODUCT for each in stored)
            most = _MAX_PATCH if is_operand else MAX_PARTS
            few_parts = len(node.args) <= most and self.estimates.chain.get(node) != MAX_PARTS
            return few_parts and len(demands) <= 5
        size, weight, costs = node.size, self.estimates.weight[node], self.costs(node)
        evaluations = sum([self.evaluations(node, loops, free_in(demand.index)) for demand, loops in demands.items()])
        if self.estimates.is_loop(node):
            (demand, *others) = demands
            return not others and evaluations <= size and not costs.starves_threads(size, math.prod(demand.group.shape))
        if len(demands) == 1 and evaluations <= max(size, costs.small_loop):
            return True
        if len(demands) > _MAX_DEMANDS and weight > 2 and evaluations > size:
            return False
        repeats = min(evaluations / size - 1, 4 if len(demands) == 1 else math.inf)
        return weight * repeats <= costs.of_memory(size, self.estimates.footprint[node])

    def ends_before(self, group: Group, node: Node) -> bool:
        costs, footprint = self.costs(node), self.estimates.footprint[node]
        is_small = max(math.prod(group.shape), footprint) <= costs.small_loop
        soft, hard = costs.small_kernel_sizes if is_small else costs.kernel_sizes
        if group.size >= hard or (group.size >= soft and self.estimates.pattern[node][-1] == group.pattern):
            group.is_full = True
        # Storing an outer product only to end a group would cost more memory than the whole program needs.
        return group.is_full and not (costs.is_expanded(node.size, footprint) and group.size < 4 * hard)

    def give_memory(self, node: Node, demands: dict[Demand, tuple[Var, ...]]) -> None:
        self.fusion.in_memory.add(node)
        stage = self.first_reader(node, demands)
        earliest = [demand for demand in demands if demand.group.stage == stage]
        if len(earliest) == 1 and self.read_by_call.get(node, -1) < stage:
            axes = self.storable_axes(node, earliest[0], demands[earliest[0]])
            if axes is not None:
                earliest[0].group.stores[node] = axes
                self.inline(node, earliest[0], demands[earliest[0]])
                return
        key = stage + 1, node.shape, node.device, node if self.is_piecewise(node) else self.estimates.head(node)
        group = self.open_groups.get(key)
        longest = self.costs(node).kernel_sizes[0]
        if group is None or group.is_full or len(group.stores) >= _MAX_STORES or group.size >= longest:
            group = self.open_groups[key] = self.new_group(node, stage + 1, node.shape)
            group.reason = self.reason_for_memory(node, demands)
        group.stores[node] = tuple(range(len(node.shape)))
        if node.size:
            self.inline(node, Demand(group, group.index, None), group.loops)

    def reason_for_memory(self, node: Node, demands: dict[Demand, Any]) -> str:
        if node in self.results:
            return ""
        if node in self.read_by_call:
            return f"{self.placement.noun(self.readers[node])} reads it"
        if node.op is PARTIAL:
            return "the reduction is long, and runs in blocks"
        if any(demand.group.is_full for demand in demands):
            return "the next kernel is as long as a kernel may be"
        return "it has many parts" if self.is_piecewise(node) else "its elements would be computed many times"

    def is_piecewise(self, node: Node) -> bool:
        return self.families[node] is Family.PIECEWISE

    def storable_axes(self, node: Node, demand: Demand, loops: tuple[Var, ...]) -> tuple[int | None, ...] | None:
        """The loop axes along which a group that computes `node` anyway could store it, if its loops cover it once."""
        group = demand.group
        if demand.branch is not None or len(group.stores) >= _MAX_STORES or self.ends_before(group, node):
            return None
        if node.op is PARTIAL or self.is_piecewise(node):
            return None
        axes: list[int | None] = []
        for entry, size in zip(demand.index, node.shape):
            var = entry.as_var
            if size != 1 and (var is None or var.extent != size or var not in group.loops):
                return None
            axes.append(None if size == 1 else group.index.index(entry))
        free = free_in(demand.index)
        if len(free) != len(axes) - axes.count(None) or self.evaluations(node, loops, free) > node.size:
            return None
        if self.estimates.is_loop(node) and not self.should_inline(node, {demand: loops}):
            return None
        return tuple(axes)

    def inline(self, node: Node, demand: Demand, loops: tuple[Var, ...]) -> None:
        """Pass a demand on to the operands of `node`."""
        group, index, branch = demand
        family = self.families[node]
        if family is not Family.VIEW and family is not Family.CREATION:
            group.size += 3 if node.dtype._kind == "c" else 1
            group.ops[f"partial {node.params.reduction.name}" if node.op is PARTIAL else node.op.name] += 1

        def need(arg: Node, at: Index, within: tuple[Var, ...] = loops, piece: Any = branch) -> None:
            if arg.op is not LITERAL:
                known = self.demands[arg].setdefault(Demand(group, at, piece), within)
                if known is not within and _evaluations(within, free_in(at)) > _evaluations(known, free_in(at)):
                    self.demands[arg][Demand(group, at, piece)] = within

        if family is Family.ELEMENTWISE:
            for arg in node.args:
                need(arg, broadcast_index(index, arg.shape))
        elif family is Family.VIEW:
            need(node.args[0], view_index(node, index, refine=False))
        elif family is Family.REDUCTION:
            extents = [node.args[0].shape[axis] for axis in node.params.axes]
            if node.op is PARTIAL:
                extents[0] = node.params.block
            free = free_in(index)
            inner, variables = loop_variables(tuple(extents), free)
            while loops and loops[-1] not in free:
                loops = loops[:-1]
            outer = tuple(variable(var.extent, None) if var in variables else var for var in loops)
            need(node.args[0], reduction_operand_index(node, index, inner), outer + variables)
        elif family is Family.GATHER:
            source, *indices = node.args
            picked = gathered_part(node, index)
            for each in indices:
                need(each, broadcast_index(picked, each.shape))
            somewhere = index_value(combine((entry, 1) for entry in picked))
            found = [bounded(Form.WRAP, somewhere, (node, axis), 0, size - 1) for axis, size in enumerate(source.shape)]
            need(source, (*found[: len(indices)], *index[len(picked) :]))
        elif family is Family.WINDOW:
            for start in node.args[1:]:
                need(start, ())
            shifts = [bounded(Form.CLAMP, index_value(ZERO), (node, axis), 0, 1) for axis in range(len(index))]
            need(node.args[0], tuple(combine([(entry, 1), (shift, 1)]) for entry, shift in zip(index, shifts)))
        elif family is Family.PIECEWISE:
            # A few parts of one shape share their loops; see `restructure.merged`.
            share = node.op is p.CONCAT and len(node.args) <= SHORT and len({arg.shape for arg in node.args}) == 1
            for position, part in enumerate(node.args):
                at, within = _index_in_part(node, part, index, loops)
                is_shared = share or (node.op is p.SLICE_SET and not position)
                need(part, at, within, branch if is_shared else (node, position, branch))


def _index_in_part(node: Node, part: Node, index: Index, loops: tuple[Var, ...]) -> tuple[Index, tuple[Var, ...]]:
    """Roughly how a part of `node` is read: loops over the whole shrink to the part."""
    entries: list[Affine] = []
    for entry, size, whole in zip(index, part.shape, node.shape):
        if size != whole:
            var = entry.terms[0][0] if len(entry.terms) == 1 else None
            if type(var) is Var:
                shrunk = variable(min(size, var.extent), (*free_in(index), *loops, *free_in(tuple(entries))))
                loops = tuple(shrunk if each is var else each for each in loops)
                entry = affine(shrunk).scaled(1, entry.offset if size > 1 else 0)
        entries.append(entry if size > 1 else ZERO)
    return tuple(entries), loops


def fuse(computation: Computation, placement: Placement) -> Fusion:
    return _Fuser(computation, placement).run()
