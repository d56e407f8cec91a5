"""The backward pass: one loop over a tape, from its last step to its first."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..._api.elementwise import conj, real
from ..._array import tracing
from ..._array.array import Array
from ..._array.dispatch import apply, cast
from ..._array.transfer import copy_of, to_device
from ..._array.views import broadcasted, reshaped
from ..._core import primitives
from ..._core.nan_watch import muted, watch
from ..._core.shapes import Shape, broadcasts_to
from ..._core.sites import at_site
from ..._core.values import Scalar
from .cotangents import Cotangent, Guarded, Masked, Owned, PartlyUsed, Placed, Product, Scattered, only_if
from .nans import CotangentWatch
from .operations import summed
from .rules import General, Pointwise, Step
from .totals import Total, union

# A matrix that enters this many products gets its cotangent from one product of joined operands.
_MANY_PRODUCTS = 5


def _any(mask: Array, axes: tuple[int, ...]) -> Array:
    return apply(primitives.ANY, mask, axes, True)


def _reduced_to(reduce: Callable[[Array, tuple[int, ...]], Array], x: Array, shape: Shape) -> Array:
    """Undo a broadcast from `shape`."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(x.shape) if padded[axis] != size)
    return reshaped(reduce(x, axes) if axes else x, shape)


def _fitted(g: Array, step: Step) -> Array:
    if g._data.shape != step.shape:
        g = _reduced_to(summed, g, step.shape)
    if g._dtype is not step.dtype:
        g = cast(g if step.dtype._kind == "c" else real(g), step.dtype)
    return g


def _can_spoil_zero(step: Step) -> bool:
    """Whether an elementwise rule multiplies by something that may be infinite or NaN."""
    return any(
        value is not None and not (type(value) is Scalar and 0 < abs(value.number) < math.inf) for value in step.saved
    )


def _keeps_zero(step: Step) -> bool:
    rule = step.rule
    return rule.rearranges or rule.updates if type(rule) is General else not _can_spoil_zero(step)


class Backward:
    """One pass. With `consume`, each step's saved values are freed once it has been used.

    The inputs at the places `masked` have a use for a mask, beyond this tape.
    """

    def __init__(self, steps: list[Step], consume: bool, masked: Container[int] = ()) -> None:
        self.steps, self.consume, self._masked = steps, consume, masked
        self.eager = tracing.active() is None
        self.cotangents: list[Array | Total | None] = [None] * len(steps)
        self._watch = CotangentWatch() if watch.get() else None
        # Whether an eager pass would take the current step at all, if that is not known until the program runs.
        self._flag: Array | None = None

    def run(self, seeds: Iterable[tuple[int, Array]], inputs: int) -> list[Array | None]:
        """From cotangents at some places, those of the first `inputs` steps, with None for zero."""
        return self._watched(seeds, inputs, lambda place: self._take(place, False))

    def run_guarded(self, seeds: Iterable[tuple[int, Guarded]], inputs: int) -> list[Guarded | None]:
        return self._watched(seeds, inputs, self._take_guarded)

    def _watched(self, *args: Any) -> list[Any]:
        return self._run(*args) if self._watch is None else muted(self._run, *args)

    def _run(self, seeds: Iterable[tuple[int, Array | Guarded]], inputs: int, take: Callable[[int], Any]) -> list[Any]:
        # Rules also run on elements that a mask then drops, where a warning would be a false alarm.
        with np.errstate(all="ignore"):
            for place, g in seeds:
                if isinstance(g, Guarded):
                    self._add_guarded(place, g)
                else:
                    self._add(place, g)
            for place in range(len(self.steps) - 1, inputs - 1, -1):
                step = self.steps[place]
                if step.site is None:
                    self._pull(step, place)
                else:
                    at_site(step.site._replace(is_backward=True), self._pull, step, place)
                if self.consume:
                    step.saved, step.params = [], ()
            return [take(place) for place in range(inputs)]

    def _pull(self, step: Step, place: int) -> None:
        rule = step.rule
        if self._watch is not None and rule is not None:
            self._watch.begin(step)
        if type(rule) is Pointwise:
            if self.cotangents[place] is not None:
                self._flag = self._flag_at(place)
                self._pull_pointwise(step, rule, self._take(place, True))
        elif type(rule) is General and rule.holds_regions:
            self._pull_regions(step, rule, place)
        elif type(rule) is General:
            self._pull_general(step, rule, place)

    @cached_property
    def _needs_mask(self) -> list[bool]:
        """By place, whether a mask passed on from there can reach a rule that would turn a zero into NaN."""
        needs: list[bool] = []
        for place, step in enumerate(self.steps):
            if place < len(needs):
                continue
            if type(step.rule) is General and step.rule.holds_regions:
                needs += [True] * (step.count or 1)
            elif type(step.rule) is Pointwise and _can_spoil_zero(step):
                needs.append(True)
            elif type(step.rule) is Pointwise or (type(step.rule) is General and step.rule.rearranges):
                needs.append(any(source is not None and needs[source] for source in step.sources))
            else:
                needs.append(place in self._masked)
        return needs

    @cached_property
    def _uses(self) -> Counter[tuple[object, int | None]]:
        """How many steps of each rule have the value at each place as an operand."""
        return Counter(
            (step.rule, source) for step in self.steps if type(step.rule) is General for source in step.sources
        )

    def _take(self, place: int, may_be_masked: bool) -> Any:
        g: Any
        g, self.cotangents[place] = self.cotangents[place], None
        if type(g) is Total:
            g = g.masked() if may_be_masked and g.is_masked and self._needs_mask[place] else g.formed()
        if self._watch is not None:
            self._watch.taken(place, g)
        return g

    def _flag_at(self, place: int, count: int = 1) -> Array | None:
        """Whether any of `count` places has a cotangent, or None if that is known already."""
        flags: list[Array] = []
        for total in self.cotangents[place : place + count]:
            if type(total) is Total and total.flags is not None:
                flags += total.flags
            elif total is not None:
                return None
        return union(flags) if flags else None

    def _take_guarded(self, place: int) -> Guarded | None:
        total, flag = self.cotangents[place], self._flag_at(place)
        if total is None:
            return None
        uses = total.counted() if type(total) is Total and total.is_masked and self._needs_mask[place] else None
        guards = [None if each is None else tracing.unwrap(each) for each in (uses, flag)]
        return Guarded(tracing.unwrap(self._take(place, False)), *guards)

    def _add_guarded(self, place: int, part: Guarded) -> None:
        g, self._flag = tracing.wrap(part.g), None if part.is_used is None else tracing.wrap(part.is_used)
        self._add(place, g if part.uses is None else PartlyUsed(g, tracing.wrap(part.uses)))

    def _spared(self, part: Any, step: Step, place: int) -> Any:
        """What the rule of `step` gave for `place`, as exactly zero if an eager pass would not have run it."""
        if self._flag is None or (type(part) is not Masked and _keeps_zero(step)):
            return part
        return only_if(to_device(self._flag, self.steps[place].device), part)

    def _add(self, place: int, part: Cotangent) -> None:
        if self._watch is not None:
            self._watch.added(place, part)
        total = self.cotangents[place]
        if type(total) is not Total:
            if total is None and type(part) is Array and self._flag is None:
                self.cotangents[place] = part
                return
            earlier = total
            total = self.cotangents[place] = Total(self.steps[place], self.eager)
            if type(earlier) is Array:
                total.add(earlier)
        total.add(part, self._flag)

    def _fitted_masked(self, part: Masked, place: int, keep_mask: bool) -> Array | Masked:
        step = self.steps[place]
        if broadcasts_to(part.mask.shape, step.shape):
            return Masked(_fitted(part.g, step), part.mask)
        g = _fitted(part.formed(), step)
        if keep_mask or self._needs_mask[place]:
            return Masked(g, _reduced_to(_any, broadcasted(part.mask, part.g.shape), step.shape))
        return g

    def _pull_pointwise(self, step: Step, rule: Pointwise, g: Array | Masked) -> None:
        mask = None
        if isinstance(g, Masked):
            g, mask = g
        known = _arguments(step, rule)
        for partial, source in zip(rule.partials, step.sources):
            if source is None or partial is None:
                continue
            part, then = partial.function(g, *[known[position] for position in partial.reads]), partial.then
            if mask is not None:
                part = Masked(part, mask) if type(part) is Array else Masked(part.g, part.mask & mask)
            if type(part) is Array:
                part = _fitted(part, self.steps[source])
            else:
                part = self._fitted_masked(part, source, then is not None and bool(then.reads))
            if then is not None:
                rest = [known[position] for position in then.reads]
                if type(part) is Array:
                    part = then.function(part, *rest)
                else:
                    part = Masked(then.function(part.g, *rest), part.mask)
            self._add(source, self._spared(part, step, source))

    def _pull_regions(self, step: Step, rule: General, place: int) -> None:
        several = [self._take_guarded(place + offset) for offset in range(step.count or 1)]
        if any(g is not None for g in several):
            masked = {at for at, source in enumerate(step.sources) if source is not None and self._needs_mask[source]}
            for source, part in zip(step.sources, rule.function(several, masked, *step.params)):
                if source is not None and part is not None:
                    self._add_guarded(source, part)

    def _pull_general(self, step: Step, rule: General, place: int) -> None:
        parts: Sequence[Any]
        total, writes = self.cotangents[place], rule.updates and step.wants(0)
        self._flag = self._flag_at(place, step.count or 1)
        if step.count is not None:
            several = [self._take(place + offset, False) for offset in range(step.count)]
            if all(g is None for g in several):
                return
            parts = rule.function(several, step, *step.params)
        elif rule.rearranges and type(total) is Total and self._moves_uses(total, place):
            # Unlike a mask, these counts are never read as a whole, so a write in a loop costs only what it changes.
            pair = total.counted(), self._take(place, False)
            uses, moved = (rule.function(copy_of(each) if writes else each, step, *step.params) for each in pair)
            parts = [None if part is None else PartlyUsed(part, used) for part, used in zip(moved, uses)]
        elif (g := self._take(place, rule.rearranges)) is None:
            return
        elif type(g) is Masked:
            parts = _rearranged(g, step, rule, copy_of if writes else lambda x: x)
        elif writes:
            g = g if type(total) is Total and total.owns_dense else copy_of(g)
            parts = [Owned(g), *rule.function(g, step, *step.params)[1:]]
        else:
            parts = rule.function(g, step, *step.params)
        for source, part in zip(step.sources, parts):
            if source is None or part is None:
                continue
            part = self._spared(part, step, source)
            if type(part) is Product:
                self._add_product(source, part, self._uses[rule, source] >= _MANY_PRODUCTS)
            else:
                self._add(source, _fitted(part, self.steps[source]) if type(part) is Array else part)

    def _moves_uses(self, total: Total, place: int) -> bool:
        return not self.eager and total.uses is not None and total.is_masked and self._needs_mask[place]

    def _add_product(self, place: int, product: Product, is_one_of_many: bool) -> None:
        step = self.steps[place]
        if type(step.rule) is General and step.rule.passes_products and step.sources[0] is not None:
            place, (product,) = step.sources[0], step.rule.function(product, step, *step.params)
        self._add(place, product if is_one_of_many else product.formed())


def _rearranged(
    g: Masked, step: Step, rule: General, writable: Callable[[Array], Array]
) -> list[Masked | PartlyUsed | None]:
    """Apply a rule that only moves elements to a cotangent, and likewise to its mask."""
    masks = rule.function(writable(broadcasted(g.mask, step.shape)), step, *step.params)
    if isinstance(masks[0], Placed | Scattered):
        (part,), (used,) = rule.function(g.formed(), step, *step.params), masks
        return [PartlyUsed(part, used._replace(g=cast(used.g, step.dtype)))]
    parts = rule.function(writable(g.g), step, *step.params)
    return [None if part is None else Masked(part, mask) for part, mask in zip(parts, masks)]


def _arguments(step: Step, rule: Pointwise) -> list[Any]:
    """What an elementwise step saved, as its partials take it."""
    known: list[Any] = []
    conjugate = rule.holomorphic and step.dtype._kind == "c"
    for position, value in enumerate(step.saved):
        if value is None:
            known.append(None)
        elif type(value) is Scalar and value.dtype._kind != "b" and step.sources[position : position + 1] == [None]:
            known.append(value.number.item().conjugate() if conjugate else value.number.item())
        else:
            array = tracing.wrap(value)
            known.append(conj(array) if conjugate and array._dtype._kind == "c" else array)
    return known
