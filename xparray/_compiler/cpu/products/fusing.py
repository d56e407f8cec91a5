"""Finds a program's products, and joins to each the kernels that gain from running on its blocks."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

from ...._core import primitives as p
from ...llvm.machine import Machine
from ...loops.expressions import Expr, Form, Var, affine, combine, expression, walk
from ...loops.nests import Buffer, Nest, Owner, Store, iterations
from ...runtime.program import Instruction, Kernel, Launch, Surroundings, accesses
from .blocked import Blocked, blocked, with_sizes
from .chains import Chain, Unfit
from .methods import pack_cycles
from .stages import Loops, Multiply, Pack, View, factors, is_strided, multiplication, with_joined_rows

_MAX_CHAIN = 8
_STEPS = 16  # a loop is taken to run at least so often
LARGE = 1 << 17  # bytes of an array that is worth keeping out of memory
_HUGE = 1 << 28  # and of one for which that is worth a slower kernel


def _size(buffer: Buffer) -> int:
    return math.prod(buffer.shape)


def _round_trip(buffer: Buffer) -> float:
    """The cycles that it takes to store an array and read it back, beyond those in the nearest caches.

    A huge one also needs fresh pages, which the machine may not have.
    """
    return buffer.nbytes / 64 * (200 if buffer.nbytes > 1 << 26 else 16 if buffer.nbytes > 1 << 23 else 6)


def _expands(kernel: Kernel) -> bool:
    """Whether it only spreads out what it reads, as a convolution's patches do."""
    return bool(kernel.nests[0].variables) and _size(kernel.results[0]) >= 2 * sum(map(_size, kernel.reads))


def _staged(variables: Iterable[Var], value: Expr, like: Buffer) -> tuple[Nest, Expr]:
    """A nest that stores `value` in a new buffer, and the load of it from there."""
    variables = tuple(variables)
    buffer = Buffer.contiguous(tuple(var.extent for var in variables), value.dtype, like.device)
    index = (combine(zip(map(affine, variables), buffer.strides)),)
    return Nest(variables, [Store(buffer, index, value)]), expression(Form.LOAD, (), value.dtype, buffer, index)


def _regular(kernel: Kernel) -> list[Kernel]:
    """Kernels that do the same, with a product that reads strided memory and writes memory of its own."""
    if len(kernel.nests) != 1 or not (nest := kernel.nests[0]).is_product or not factors(nest):
        return [kernel]
    ((target, index, total),) = nest.stores
    if all(map(is_strided, factors(nest))) and target.owner is Owner.RUN and not nest.in_place:
        return [kernel]
    nests, loads = [], list(factors(nest))
    for at, factor in enumerate(loads):
        if not is_strided(factor):
            copy, loads[at] = _staged(
                [var for var in (*nest.variables, total.param.var) if var in factor.free], factor, target
            )
            nests.append(copy)
    total = expression(Form.REDUCE, (expression(p.MULTIPLY, tuple(loads), total.dtype),), total.dtype, total.param)
    product, result = _staged(nest.variables, total, target)
    nests += [replace(product, is_product=True), Nest(nest.variables, [Store(target, index, result)], nest.in_place)]
    kernels = [
        Kernel([each], [load.param for load in walk(each.values) if load.op is Form.LOAD], [*each.writes])
        for each in nests
    ]
    kernels[-2].ops, kernels[-1].reason = kernel.ops, kernel.reason
    return kernels


def _product(kernel: Kernel | None, joins_rows: bool = True) -> Multiply | None:
    if kernel is None or len(kernel.nests) != 1 or not (nest := kernel.nests[0]).is_product or not factors(nest):
        return None
    return multiplication(with_joined_rows(nest) if joins_rows and len(nest.variables) > 2 else nest)


@dataclass
class _Option:
    """A chain and its plan. The kernels at `members` move into it, and it repeats the work of those at `producers`."""

    chain: Chain
    members: tuple[int, ...]
    producers: tuple[int, ...]
    leftovers: list[Nest]  # the members' nests that have nothing to do with the product
    planner: Callable[[], Blocked]

    @cached_property
    def plan(self) -> Blocked:
        return self.planner()


class _Fuser:
    """Works on one block of instructions, in which each launch has one kernel. Instructions go by their position."""

    def __init__(self, body: list[Instruction], around: Surroundings, host: Machine) -> None:
        self.body: list[Instruction | None] = list(body)
        self.around, self.host = around, host
        self.readers: dict[Buffer, set[int]] = defaultdict(set)
        self.writers: dict[Buffer, set[int]] = defaultdict(set)
        self.products = {at: product for at in range(len(body)) if (product := _product(self.kernel(at)))}
        self.uses = Counter(view for product in self.products.values() for view in (product.a, product.b))
        self.uses.update({view: _STEPS for view in self.uses if self.is_invariant(view.buffer)})
        self.shared: dict[tuple[View, Var], tuple[int, View]] = {}
        for at, instruction in enumerate(body):
            self.put(at, instruction)

    def is_invariant(self, buffer: Buffer) -> bool:
        return self.around.changing is not None and buffer not in self.around.changing

    def put(self, at: int, instruction: Instruction | None) -> None:
        for each, change in ((self.body[at], set.discard), (instruction, set.add)):
            for buffers, table in zip(accesses(each) if each else (), (self.readers, self.writers)):
                for buffer in buffers:
                    change(table[buffer], at)
        self.body[at] = instruction

    def kernel(self, at: int) -> Kernel | None:
        """The kernel at this position, if there is one that could be in a chain and is in none yet."""
        launch = self.body[at]
        if not isinstance(launch, Launch) or any(isinstance(nest, Blocked) for nest in launch.kernels[0].nests):
            return None
        (kernel,) = launch.kernels
        is_plain = all(buffer.dtype is buffer.scalar for buffer in (*kernel.reads, *kernel.results))
        return kernel if kernel.nests and is_plain and not kernel.nests[0].scatter else None

    def known(self, at: int) -> Kernel:
        if (kernel := self.kernel(at)) is None:
            raise Unfit
        return kernel

    def is_private(self, buffer: Buffer, members: Iterable[int]) -> bool:
        is_local = buffer.owner is Owner.RUN and buffer not in self.around.needed and len(self.writers[buffer]) == 1
        return is_local and self.readers[buffer].issubset(members)

    def check_order(self, members: tuple[int, ...], producers: tuple[int, ...]) -> None:
        """They all run together where the last member stood, so nothing may depend on their old order."""
        last = max(members)
        for at in (*members, *producers):
            kernel = self.known(at)
            if any(at < other <= last for buffer in kernel.reads for other in self.writers[buffer]):
                raise Unfit
            for buffer in kernel.results if at in members else ():
                if any(at < other < last and other not in members for other in self.readers[buffer]):
                    raise Unfit
                if any(other != at and min(members) <= other <= last for other in self.writers[buffer]):
                    raise Unfit

    def option(
        self, chain: Chain, members: tuple[int, ...], producers: tuple[int, ...], leftovers: list[Nest]
    ) -> _Option:
        self.check_order(members, producers)
        made = [buffer for at in producers for buffer in self.known(at).results]
        private = [buffer for buffer in chain.layouts if buffer in made or self.is_private(buffer, members)]
        planner = partial(blocked, chain, private, lambda view: max(1, self.uses[view]), self.host)
        return _Option(chain, members, producers, leftovers, planner)

    def long_chain(self, first: int, product: Multiply) -> _Option:
        """For a product far larger than its operands: with all that reads it, until what they make is small again."""
        size = _size(product.c.buffer)
        operands = sum(iterations(view.address.free) for view in (product.a, product.b))
        if product.c.buffer.nbytes < LARGE or size < operands or (product.terms.extent > 128 and size < 8 * operands):
            raise Unfit
        chain, members, large = Chain.of(product, self.host.vector_bits, cuts_terms=False), [first], [product.c.buffer]
        while waiting := {at for buffer in large for at in self.readers[buffer]}.difference(members):
            # What a later member needs of a member's small results may come by way of another kernel.
            between = {at for buffer in chain.written for at in self.readers[buffer] if members[-1] < at < min(waiting)}
            members.append(at := min(waiting | between))
            kernel = self.known(at)
            if len(members) > _MAX_CHAIN or at < members[-2]:
                raise Unfit
            chain = self.with_product(chain, kernel) if at in self.products else self.with_consumer(chain, kernel)
            large += [buffer for buffer in kernel.results if 2 * _size(buffer) > size]
        if len(members) == 1 or not all(self.is_private(buffer, members) for buffer in large):
            raise Unfit
        option = self.option(chain, tuple(members), (), [])
        plan = option.plan
        is_slow = plan.is_cramped or (not plan.sizes.is_threaded and plan.sizes.cycles > 1 << 17)
        if not plan.fits or (is_slow and product.c.buffer.nbytes < _HUGE):
            raise Unfit
        return option

    def with_consumer(self, chain: Chain, kernel: Kernel) -> Chain:
        with suppress(Unfit):
            (longer := chain.copy()).add_consumer(kernel.nests, is_last=False)
            return longer
        chain.add_consumer(kernel.nests, is_last=True)
        return chain

    def with_product(self, chain: Chain, kernel: Kernel) -> Chain:
        for joins_rows in (False, True):
            with suppress(Unfit):
                if product := _product(kernel, joins_rows):
                    (longer := chain.copy()).add_product(product)
                    return longer
        raise Unfit

    def with_epilogue(self, option: _Option) -> _Option:
        """With the first kernel that reads the last product's result, if that is faster."""
        last = option.members[-1]
        if last not in self.products:
            raise Unfit
        result = self.products[last].c.buffer
        at = min([at for at in self.readers[result] if at > last], default=last)
        kernel, chain = self.known(at), option.chain.copy()
        nests = [nest for nest in kernel.nests if not nest.reads.isdisjoint(chain.written)]
        if at in self.products or sum(iterations(nest.variables) for nest in nests) > 4 * _size(result):
            raise Unfit
        chain.add_consumer(nests, is_last=True)
        leftovers = [nest for nest in kernel.nests if not any(nest is each for each in nests)]
        longer = self.option(chain, (*option.members, at), option.producers, leftovers)
        if (chain.grains, chain.whole) == (option.chain.grains, option.chain.whole) and longer.plan.fits:
            return longer  # Blocks are as free as before, so it can only gain.
        return self.faster(option, longer, chain.stages[-len(nests) :], _round_trip(result))

    def with_producer(self, option: _Option, operand: View) -> _Option:
        """With the kernel that makes an operand, if only products read that, and it is faster never to store it."""
        buffer = operand.buffer
        readers = [at for at in self.readers[buffer] if at in self.products]
        if buffer.nbytes < LARGE or buffer in option.chain.written or not self.is_private(buffer, readers):
            raise Unfit
        (at,) = self.writers[buffer]
        kernel, chain = self.known(at), option.chain.copy()
        views = [view for stage in chain.stages if isinstance(stage, Multiply) for view in (stage.a, stage.b)]
        if (
            len(kernel.results) > 1
            or at in self.products
            or at > option.members[0]
            or not (len(readers) == 1 or _expands(kernel))
        ):
            raise Unfit
        if (
            any(view.buffer is buffer and view != operand for view in views)
            or any(isinstance(stage, Loops) and buffer in stage.nest.reads for stage in chain.stages)
            or any(buffer in nest.reads for nest in option.leftovers)
        ):
            raise Unfit
        chain.add_producer(operand, kernel.nests)
        longer = self.option(chain, option.members, (*option.producers, at), option.leftovers)
        return self.faster(option, longer, chain.stages[: len(kernel.nests)], _round_trip(buffer))

    def faster(self, option: _Option, longer: _Option, added: Iterable[object], saved: float) -> _Option:
        apart = sum(stage.cycles for stage in added if isinstance(stage, Loops)) + saved
        gains = longer.plan.sizes.time <= option.plan.sizes.time + min(apart, apart / 2 + 4000)
        return longer if gains and longer.plan.fits else option

    def best(self, at: int, product: Multiply) -> _Option:
        try:
            option = self.long_chain(at, product)
        except Unfit:
            option = self.option(Chain.of(product, self.host.vector_bits, cuts_terms=True), (at,), (), [])
        with suppress(Unfit):
            option = self.with_epilogue(option)
        for operand in (product.b, product.a) if len(self.products.keys() & option.members) == 1 else ():
            with suppress(Unfit):
                option = self.with_producer(option, operand)
        return option

    def best_of_stacks(self, at: int, product: Multiply) -> _Option:
        """Blocks follow only the outermost loop of a producer. So that loop, over images, may need to be a stack's."""
        option, operand = self.best(at, product), product.a.buffer
        for maker in self.writers[operand].difference(option.producers) if operand.nbytes >= LARGE else ():
            kernel = self.kernel(maker)
            count = kernel.nests[0].variables[0].extent if kernel and _expands(kernel) else 0
            if 1 < count < product.rows.extent and product.rows.extent % count == 0:
                other = self.best(at, product.as_stack(count))
                option = other if maker in other.producers else option
        return option

    def with_shared_packs(self, option: _Option, at: int) -> Iterator[Blocked]:
        """The option's plan, after plans that pack whole operands which it, or other products, would pack often."""
        plan, moved = option.plan, {}

        def is_repeated(pack: Pack) -> bool:
            repeats = plan.repeats(pack) * (pack.is_early and pack.a.buffer not in option.chain.written)
            return repeats * self.uses[pack.a] > 2 and repeats * pack_cycles(pack, self.host) > 0.08 * plan.sizes.cycles

        for pack in [*plan.apart, *[each for each in plan.stages if isinstance(each, Pack) and is_repeated(each)]]:
            since, view = self.shared.get((pack.a, pack.columns), (None, pack.c))
            # An earlier product may have moved past this one, to join what reads it.
            if since is None or since > at or any(since <= other <= at for other in self.writers[pack.a.buffer]):
                axes = (*pack.stack, pack.rows, pack.columns)
                row = -(-pack.columns.extent // 16) * 16 | 16 * (pack.columns.extent > 64)
                buffer = Buffer.contiguous(
                    (*[axis.extent for axis in axes[:-1]], row), pack.a.buffer.dtype, pack.a.buffer.device
                )
                view = View(buffer, combine(zip(map(affine, axes), buffer.strides)))
                self.shared[pack.a, pack.columns] = at, view
                chain = Chain(self.host.vector_bits, [pack._replace(c=view)], dict.fromkeys(axes, 1))
                whole = with_sizes(chain, chain.stages, {}, self.host)
                if self.is_invariant(pack.a.buffer):
                    kernel = Kernel(
                        [whole], [pack.a.buffer], [buffer], reason="every step of the loop multiplies by it"
                    )
                    self.around.before.append(Launch(buffer.device, [kernel]))
                else:
                    yield whole
            moved[pack.c] = view
        if not moved:
            yield plan
            return
        stages = [
            stage._replace(a=moved.get(stage.a, stage.a), b=moved.get(stage.b, stage.b))
            if isinstance(stage, Multiply)
            else stage
            for stage in plan.stages
            if not (isinstance(stage, Pack) and stage.c in moved)
        ]
        gone = {view.buffer for view in moved}
        scratch = {buffer: layout for buffer, layout in plan.scratch.items() if buffer not in gone}
        yield with_sizes(option.chain, stages, scratch, self.host)

    def install(self, option: _Option) -> None:
        last = option.members[-1]
        kernels = [self.known(at) for at in (*option.producers, *option.members)]
        *packs, plan = self.with_shared_packs(option, last)
        nests = [*packs, plan, *option.leftovers]
        scratch = [buffer for pack in packs for buffer in pack.writes]
        results = [buffer for kernel in kernels for buffer in kernel.results if buffer not in plan.scratch]
        reads = list(set().union(*[nest.reads for nest in nests]))
        ops = sum([kernel.ops for kernel in reversed(kernels)], Counter())
        for at in option.members:
            self.put(at, None)
            self.products.pop(at, None)
        self.put(last, Launch(results[0].device, [Kernel(nests, reads, results, scratch, ops, kernels[-1].reason)]))
        for at, kernel in zip(option.producers, kernels):
            if not self.readers[kernel.results[0]]:
                self.put(at, None)

    def run(self) -> list[Instruction]:
        for at in list(self.products):
            if at in self.products:
                self.install(self.best_of_stacks(at, self.products[at]))
        return [instruction for instruction in self.body if instruction is not None]


def with_blocked_products(body: list[Instruction], around: Surroundings, host: Machine) -> list[Instruction]:
    regular: list[Instruction] = []
    for instruction in body:
        if isinstance(instruction, Launch):
            regular += [
                Launch(instruction.device, [each]) for kernel in instruction.kernels for each in _regular(kernel)
            ]
        else:
            regular.append(instruction)
    return _Fuser(regular, around, host).run()
