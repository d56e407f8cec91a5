"""A chain is a product, and the kernels before and after it that can run on the same blocks.

An axis is cut into blocks only if each stage then finds, in its own block, all that it reads of the stages before.
Otherwise it stays whole. Tasks share out the blocks of every axis but one, along which products sum in order.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from ...llvm.costs import cost_of
from ...loops.expressions import Affine, Expr, Form, Var, variable, walk
from ...loops.indices import reshaped_index
from ...loops.nests import Buffer, Nest, evaluations, iterations
from ...loops.restructure import coalesced
from .stages import Loops, Multiply, Stage, View, leading

# The axes of a contiguous buffer, outermost first.
Layout = tuple[Var, ...]


class Unfit(Exception):
    """The kernel cannot join the chain."""


def positions_in(layout: Layout, address: Affine) -> dict[Var, Affine]:
    shape = tuple(axis.extent for axis in layout)
    return dict(zip(layout, reshaped_index((address,), (math.prod(shape),), shape, refine=False)))


def _spanning(positions: list[Affine]) -> Affine:
    """One position for several that differ by constants, as those of a pooling window do."""
    offsets = [position.offset for position in positions]
    span = max(offsets) - min(offsets) + 1
    return Affine(positions[0].terms + ((Var(span, 0), 1),) * (span > 1), min(offsets))


def _size(buffer: Buffer) -> int:
    return math.prod(buffer.shape)


def _cycles(nest: Nest, vector_bits: int) -> float:
    """Roughly how long a nest takes on one core, from the nearest caches."""
    lanes = vector_bits // max(32, *[store.value.dtype._bits for store in nest.stores])
    row = nest.variables[-1].extent if nest.variables else lanes
    work = sum(count * cost_of(expr) for expr, count in evaluations(nest).items()) + iterations(nest.variables)
    return work / min(lanes, 1 << row.bit_length() - 1) / 2 + 4 * iterations(nest.variables[:-1])


@dataclass
class Chain:
    vector_bits: int
    stages: list[Stage] = field(default_factory=list)
    grains: dict[Var, int] = field(default_factory=dict)  # for each axis, what its cuts must be multiples of
    whole: set[Var] = field(default_factory=set)
    summed: Var | None = None
    layouts: dict[Buffer, Layout] = field(default_factory=dict)  # of what stages write, and later ones may read
    written: set[Buffer] = field(default_factory=set)

    @classmethod
    def of(cls, product: Multiply, vector_bits: int, cuts_terms: bool) -> "Chain":
        chain = cls(vector_bits, [product], dict.fromkeys(product.axes, 1), written={product.c.buffer})
        chain.layouts[product.c.buffer] = chain.layout_of(product.c)
        if cuts_terms:
            chain.summed = product.terms
        else:
            chain.whole.add(product.terms)
        return chain

    def copy(self) -> "Chain":
        parts: dict[str, Any] = {name: part.copy() for name, part in vars(self).items() if hasattr(part, "copy")}
        return replace(self, **parts)

    @property
    def single(self) -> set[Var]:
        """The axes whose blocks must have one position each."""
        return {axis for stage in self.stages if not isinstance(stage, Loops) for axis in stage.stack[:-1]}

    def check(self) -> None:
        if any(axis in self.whole or self.grains[axis] > 1 for axis in self.single):
            raise Unfit

    def new_axis(self, extent: int) -> Var:
        axis = variable(extent, self.grains)
        self.grains[axis] = 1
        self.whole.add(axis)
        return axis

    def layout_of(self, view: View, has_gaps: bool = False) -> Layout:
        """The axes of `view`, which must cover its buffer once. With `has_gaps`, new ones cover what they do not."""
        layout: list[Var] = []
        covered = 1
        for axis, stride in [*sorted(view.address.terms, key=lambda term: term[1]), (None, _size(view.buffer))]:
            if stride < covered or stride % covered or (stride > covered and not has_gaps):
                raise Unfit
            if stride > covered:
                layout.append(self.new_axis(stride // covered))
            if axis is not None:
                layout.append(axis)
                covered = stride * axis.extent
        if view.buffer.strides != Buffer.contiguous(view.buffer.shape, view.buffer.dtype, view.buffer.device).strides:
            raise Unfit
        return tuple(reversed(layout))

    def add_producer(self, operand: View, nests: Iterable[Nest]) -> None:
        """Compute each block of `operand` just before it is used."""
        self.layouts[operand.buffer] = self.layout_of(operand)
        self.written.add(operand.buffer)
        self.stages[:0] = [self.loops(nest, is_early=True) for nest in nests]
        self.check()

    def add_consumer(self, nests: Iterable[Nest], is_last: bool) -> None:
        stages = [self.loops(nest, is_early=False) for nest in nests]
        self.stages += stages
        targets = dict.fromkeys(store.target for stage in stages for store in stage.nest.stores)
        self.written.update(targets)
        for buffer in () if is_last else targets:
            self.layouts[buffer] = self.stored_layout(buffer, stages)
        self.check()

    def add_product(self, product: Multiply) -> None:
        names: dict[Var, Var] = {}
        operands = [view for view in (product.a, product.b) if view.buffer in self.written]
        for view in operands:
            for axis, position in positions_in(self.known_layout(view.buffer), view.address).items():
                var = position.as_var
                if var is None or var.extent != axis.extent or names.setdefault(var, axis) is not axis:
                    raise Unfit
        if len(set(names.values())) < len(names):
            raise Unfit
        for view in operands:
            self.follow(self.layouts[view.buffer], names.values())
        if (terms := names.get(product.terms)) is not None and terms not in self.whole:
            if self.summed in (None, terms):
                self.summed = terms
            else:
                self.whole.add(terms)
        product = product.renamed({var: names.get(var) or self.new_axis(var.extent) for var in product.axes})
        self.stages.append(product)
        self.written.add(product.c.buffer)
        self.layouts[product.c.buffer] = self.layout_of(product.c)
        self.check()

    def known_layout(self, buffer: Buffer) -> Layout:
        if buffer not in self.layouts:
            raise Unfit
        return self.layouts[buffer]

    def follow(self, layout: Layout, own: Iterable[Var]) -> None:
        """A stage that has the axes `own` reads a buffer. Only a finished sum may be read without its axis."""
        waits = self.summed not in set(own)
        self.whole.update(axis for axis in self.grains if axis not in layout and not (waits and axis is self.summed))

    def positions(self, nest: Nest) -> tuple[dict[Var, Affine], list[Layout]]:
        """Where `nest` is along each axis, from its accesses to the buffers of other stages, and their layouts."""
        accesses = [(expr.param, expr.index[0]) for expr in walk(nest.values) if expr.op is Form.LOAD]
        accesses += [(store.target, store.index[0]) for store in nest.stores]
        found: dict[Var, list[Affine]] = {}
        layouts = []
        for buffer, address in accesses:
            if buffer in self.written:
                layouts.append(self.known_layout(buffer))
                for axis, position in positions_in(layouts[-1], address).items():
                    if any(type(atom) is Expr and atom.op in (Form.DIV, Form.MOD) for atom, _ in position.terms):
                        raise Unfit
                    found.setdefault(axis, []).append(position)
        is_scatter = any(type(atom) is not Var for store in nest.stores for atom, _ in store.index[0].terms)
        if not layouts or nest.ordered or is_scatter:
            raise Unfit
        self.whole.update(axis for axis, places in found.items() if len({place.terms for place in places}) > 1)
        return {axis: _spanning(places) for axis, places in found.items()}, layouts

    def loops(self, nest: Nest, is_early: bool) -> Loops:
        positions, layouts = self.positions(nest)
        axes = {var: frozenset(axis for axis in positions if var in positions[axis].free) for var in nest.variables}
        if len(set(axes.values())) < len(axes):
            nest = coalesced(nest, axes)
            positions, _ = self.positions(nest)
        for layout in () if is_early else layouts:
            self.follow(layout, positions)
        free = set(nest.variables) - {expr.param.var for expr in walk(nest.values) if expr.op is Form.REDUCE}
        for axis, position in positions.items():
            if not position.terms:
                continue
            var, step = leading(position)
            rest = Affine(tuple(term for term in position.terms if term[0] is not var), position.offset)
            low, high = rest.bounds
            if var not in free or step < 0 or low // step != high // step:
                self.whole.add(axis)
            elif rest.terms:
                self.grains[axis] = math.lcm(self.grains[axis], step)
            free.discard(var)
        return Loops(nest, positions, is_early, _cycles(nest, self.vector_bits))

    def stored_layout(self, buffer: Buffer, stages: list[Loops]) -> Layout:
        """The layout of what `stages` store, with every axis that they all store in order."""
        stores = [(each, store.index[0]) for each in stages for store in each.nest.stores if store.target is buffer]
        terms = []
        first, address = stores[0]
        for axis, position in first.positions.items():
            var, step = leading(position) if position.terms else (None, 1)
            stride = (address.stride(var) or 0) // step if type(var) is Var else 0
            if stride > 0 and _size(buffer) % (stride * axis.extent) == 0:
                terms.append((axis, stride))
        layout = self.layout_of(View(buffer, Affine(tuple(terms))), has_gaps=True)
        for stage, address in stores:
            stored = positions_in(layout, address)
            if any(stored[axis] != stage.positions.get(axis) for axis, _ in terms):
                raise Unfit
        return layout
