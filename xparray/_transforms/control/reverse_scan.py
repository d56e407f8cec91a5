"""Reverse mode through a scan: the forward scan stacks residuals, and a scan the other way uses them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from ..._api.manipulation import concat
from ..._api.utility import any as any_of
from ..._array.array import Array
from ..._array.tracing import unwrap, wrap
from ..._array.views import along, reshaped, transposed
from ..._core import primitives
from ..._core.ops import Family
from ..._core.shapes import without_ones
from ..._core.values import Like, Value, bind
from ..._tracing.control import REMAT, SCAN, WHILE, Values, bind_regions, bind_scan, row_like
from ..._tracing.graph import Node, Region, ancestors
from ..._tracing.recorder import record
from ..autodiff.cotangents import Guarded, Product
from ..autodiff.tape import Tape
from .guards import Cotangents, Layout
from .residuals import to_stack
from .taped import FrugalTape, Taped, across_steps, active_outputs, add_step, split, without_effects

_FEWEST_STEPS_TO_CHUNK = 16
_SMALLEST_JOINED_PRODUCT = 256  # elements of the result


def scan_on_tape(
    tape: Tape, args: Values, body: Region, length: int, carries: int, scanned: int, reverse: bool
) -> tuple[Value, ...]:
    if _wants_chunks(tape, body, length):
        return _in_chunks(args, body, length, carries, scanned, reverse)
    args, body = _with_views_hoisted(tape, args, body, carries + scanned)
    operands, given = split(tape, args)
    active = across_steps(given, carries, lambda found: active_outputs(body, found))
    varying = sorted({*active_outputs(body, active), *[at for at in active if at < carries]})
    if not varying:
        return tuple(bind_regions(SCAN, operands, body, length, carries, scanned, reverse))
    forward = _Forward(tape, operands, active, body, length, carries, scanned, reverse)
    return add_step(tape, args, forward.results, varying, forward.pull)


def _with_views_hoisted(tape: Tape, args: Values, body: Region, first: int) -> tuple[Values, Region]:
    """Take views of differentiated captures, such as ``w.T``, before the loop, so that cotangents gather in them."""
    known = {node: arg for node, arg in zip(body.inputs[first:], args[first:]) if arg.level == tape.level}
    views = {}
    for node in body.nodes:
        if node.op.family is Family.VIEW and node.op is not primitives.BROADCAST_TO and node.args[0] in known:
            views[node] = known[node] = bind(node.op, (known[node.args[0]],), node.params, node.device)
    return [*args, *views.values()], Region([*body.inputs, *views], body.outputs, body.effects)


class _Forward:
    """A scan that has run with its residuals as further outputs. Positions are those of the scan's own operands."""

    def __init__(
        self,
        tape: Tape,
        operands: Values,
        active: list[int],
        body: Region,
        length: int,
        carries: int,
        scanned: int,
        reverse: bool,
    ) -> None:
        self._length, self._carries, self._rows, self._reverse = length, carries, carries + scanned, reverse
        self._likes = [Like(node.shape, node.dtype, node.device) for node in body.inputs]
        own = len(body.outputs)

        def step(*inputs: Node) -> Values:
            self._taped = taped = Taped(type(tape), body, inputs, active)
            self._graph = inputs[0].graph
            # A trial with every cotangent shows what the backward pass can need.
            floating = {at: value for at, value in enumerate(taped.outputs) if value.dtype._kind in "fc"}
            layout = Layout.of(floating)
            _, needed = record(lambda *g: [x.g for x in taped.pull(layout.rebuilt(g)).values()], [*floating.values()])
            stacked = {*inputs[carries : self._rows], *self._own_nodes(taped.outputs[carries:])}
            return *taped.outputs, *to_stack(self._own_nodes(needed), inputs[:carries], stacked)

        region, captures = record(step, self._likes)
        _refuse_closures(tape, captures)
        results = bind_regions(SCAN, (*operands, *captures), region, length, carries, scanned, reverse)
        self.results = results[:own]
        self._constants = dict(zip(region.inputs[self._rows :], [*operands[self._rows :], *captures]))
        self._stacks = dict(zip(region.outputs[carries:], results[carries:]))
        self._stacks |= zip(region.inputs[carries : self._rows], operands[carries : self._rows])

    def _own_nodes(self, values: Values) -> list[Node]:
        return [value for value in values if type(value) is Node and value.graph is self._graph]

    def pull(self, given: Cotangents, masked: set[int]) -> Cotangents:
        taped, carries = self._taped, self._carries
        by_step = {at: g._replace(is_used=None) for at, g in given.items() if at >= carries}
        seeded = across_steps(given, carries, taped.reached)
        carried, reached = [at for at in seeded if at < carries], taped.reached(seeded)
        rows = [at for at in reached if carries <= at < self._rows]
        summed = [at for at in reached if at >= self._rows]

        # One step backward, as a region that takes the cotangents and then what it reads of the forward step.
        products: list[tuple[int, Product]] = []

        def sets_aside(at: int, product: Product) -> bool:
            if is_aside := at in summed and _is_worth_joining(product):
                products.append((at, product))
            return is_aside

        layout, ys_layout = Layout.of({at: self._likes[at] for at in (*summed, *carried)}), Layout.fitting(by_step)
        last = {at: g for at, g in given.items() if at < carries}
        stepped: Cotangents = {}
        by_row: Cotangents = {}

        def pulled(*values: Value) -> Values:
            nonlocal stepped, by_row
            products.clear()
            rest = iter(values)
            g = layout.rebuilt(rest)
            seeds = {at: g[at] for at in carried}
            seeds |= {at: y._replace(is_used=given[at].is_used) for at, y in ys_layout.rebuilt(rest).items()}
            stepped = taped.pull(seeds, {*carried, *masked}, {at: g[at] for at in summed}, sets_aside)
            by_row = {at: stepped[at] for at in rows if at in stepped}
            factors = [unwrap(each) for _, (left, right) in products for each in (transposed(left), right)]
            return *layout.flat(stepped), *Layout.fitting(by_row).flat(by_row), *factors

        layout, cotangents = layout.widened(last), ys_layout.flat(by_step)
        while True:  # until a step gives no guard that the carries have no room for
            init = layout.flat(last)
            backward, needed = record(pulled, [*init, *map(row_like, cotangents)])
            if layout == (layout := layout.widened(stepped)):
                break
        first_factor = len(backward.outputs) - 2 * len(products)
        nodes = self._own_nodes(needed)
        sources = _sources(nodes, {*self._stacks, *self._constants})
        stacked = [node for node in sources if node in self._stacks]
        factors: list[Value] = []
        whole: dict[Value, Value] = {}  # for a value of one step, its stack
        emitted: list[Value] = []

        def step(carry: Values, x: Values) -> tuple[Values, Values]:
            known = self._constants | dict(zip(stacked, x[len(cotangents) :]))
            again: dict[Value, Value] = dict(zip(nodes, _computed(nodes, {node: known[node] for node in sources})))
            results = backward(*carry, *x[: len(cotangents)], *[again.get(value, value) for value in needed])
            whole.update(zip(x, xs))
            factors.extend(map(_same_elements, results[first_factor:]))
            emitted.extend(value for value in dict.fromkeys(factors) if value not in whole)
            return results[: len(init)], [*results[len(init) : first_factor], *emitted]

        xs = [*cotangents, *[self._stacks[node] for node in stacked]]
        final, ys = bind_scan(step, init, xs, self._length, not self._reverse)
        # There is at least one step, so a guard that no step gives is not needed beyond the loop.
        ends = {at: g for at, g in layout.rebuilt(final).items() if at in stepped}
        found = {at: _guarded_like(g, stepped[at]) for at, g in ends.items()}
        rest = iter(ys)
        for at, g in Layout.fitting(by_row).rebuilt(rest).items():
            found[at] = g if g.is_used is None else g._replace(is_used=unwrap(any_of(wrap(g.is_used))))
        whole.update(zip(emitted, rest))
        totals: dict[int, list[Array]] = {}
        for (at, _), left, right in zip(products, factors[::2], factors[1::2]):
            m, n = self._likes[at].shape
            count = self._length * math.prod(left.shape) // m
            joined = transposed(reshaped(wrap(whole[left]), (count, m))) @ reshaped(wrap(whole[right]), (count, n))
            totals.setdefault(at, [wrap(found[at].g)]).append(joined)
        return found | {at: Guarded(unwrap(functools.reduce(operator.add, parts))) for at, parts in totals.items()}


def _guarded_like(g: Guarded, like: Guarded) -> Guarded:
    return Guarded(g.g, None if like.uses is None else g.uses, None if like.is_used is None else g.is_used)


def _refuse_closures(tape: Tape, captures: Values) -> None:
    if any(value.level >= tape.level for value in captures):
        raise ValueError(
            "scan: a custom_vjp in the body closes over a differentiated array, for which bwd gives no gradient.\n"
            "Pass that array as an ordinary argument, or cut its gradient on purpose with xp.stop_gradient."
        )


def _sources(nodes: Sequence[Node], available: set[Node]) -> list[Node]:
    """Those of `available` from which `nodes` are computed."""
    return [node for node in ancestors(nodes, available.__contains__) if node in available]


def _computed(nodes: list[Node], known: dict[Node, Value]) -> Values:
    return without_effects(Region(list(known), nodes, []))(*known.values())


def _is_worth_joining(product: Product) -> bool:
    """Whether one product over all steps beats one for each, and its stacked factors take no undue memory."""
    (m, k), n = product.left.shape, product.right.shape[1]
    return m * n >= _SMALLEST_JOINED_PRODUCT and 0 < k * (m + n) <= 2 * m * n


def _same_elements(value: Value) -> Value:
    """The earliest value of which `value` is only a reshape."""
    while type(value) is Node and value.op.family is Family.VIEW:
        (base,) = value.args
        if value.op is primitives.RESHAPE:
            value = base
        elif value.op is not primitives.PERMUTE_DIMS:
            break
        elif len(without_ones(value.shape)) < 2:
            value = base
        elif base.op is value.op and value.params.axes == base.params.axes == (1, 0):
            value = base.args[0]
        else:
            break
    return value


class _Chunk(Region):
    """The body of a scan that comes from splitting one, and is not split again."""


def _wants_chunks(tape: Tape, body: Region, length: int) -> bool:
    if type(body) is _Chunk or length < _FEWEST_STEPS_TO_CHUNK:
        return False
    if type(tape) is FrugalTape:
        return True
    # Around a `remat` that holds a long loop itself, the steps have been put in chunks by hand.
    inside = [inner for node in body.nodes if node.op is REMAT for inner in node.params.body.nodes]
    return bool(inside) and not any(
        node.op is WHILE or (node.op is SCAN and node.params.length**2 >= length) for node in inside
    )


def _in_chunks(args: Values, body: Region, length: int, carries: int, scanned: int, reverse: bool) -> tuple[Value, ...]:
    """The same scan, as one over chunks of steps. Each keeps only the carry that it starts from."""
    size = math.isqrt(length)
    count, rest = divmod(length, size)
    carry, xs, captures = args[:carries], args[carries : carries + scanned], args[carries + scanned :]
    step = _Chunk(body.inputs, body.outputs, body.effects)
    inputs = [*carry, *[Like((size, *x.shape[1:]), x.dtype, x.device) for x in xs], *captures]
    chunk, _ = record(lambda *each: bind_regions(SCAN, each, step, size, carries, scanned, reverse), inputs)
    outer, _ = record(lambda *each: bind_regions(REMAT, each, chunk), inputs)
    first, last = slice(rest, None) if reverse else slice(length - rest), slice(rest) if reverse else slice(-rest, None)
    chunks = [unwrap(reshaped(along(wrap(x), 0, first), (count, size, *x.shape[1:]))) for x in xs]
    outer = _Chunk(outer.inputs, outer.outputs, outer.effects)
    results = bind_regions(SCAN, (*carry, *chunks, *captures), outer, count, carries, scanned, reverse)
    ys = [reshaped(wrap(y), (count * size, *y.shape[2:])) for y in results[carries:]]
    if rest:
        others = [unwrap(along(wrap(x), 0, last)) for x in xs]
        results = bind_regions(SCAN, (*results[:carries], *others, *captures), step, rest, carries, scanned, reverse)
        ys = [concat([wrap(b), a] if reverse else [a, wrap(b)]) for a, b in zip(ys, results[carries:])]
    return *results[:carries], *map(unwrap, ys)
