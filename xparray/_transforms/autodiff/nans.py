"""`debug_nans` in a backward pass. A rule may make NaNs that a mask then drops, so each is checked as a whole."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ..._array.array import Array
from ..._array.tracing import unwrap
from ..._core.sites import site_of
from ..._core.values import Value
from ..._tracing.nans import nan_flags, refuse_new_nans
from .cotangents import Masked, PartlyUsed, Product
from .rules import Step


def _flags(g: Any) -> list[Value]:
    g = g.part if type(g) is PartlyUsed else g
    g = g.formed() if type(g) is Masked or type(g) is Product else g
    return [] if g is None else nan_flags([unwrap(g if type(g) is Array else g.g)])


class CotangentWatch:
    def __init__(self) -> None:
        self._given: list[Value] | None = None  # whether what the current step's rule reads holds NaNs
        self._parts: defaultdict[int, list[Value]] = defaultdict(list)  # the same for the parts of each cotangent

    def begin(self, step: Step) -> None:
        self._given = nan_flags(x for each in step.saved for x in (each if type(each) is tuple else [each]))

    def taken(self, place: int, g: Any) -> None:
        parts, flags = self._parts.pop(place, []), _flags(g)
        if len(parts) > 1:
            site = site_of("an argument")
            refuse_new_nans(site._replace(op=f"adding the gradients of {site.op}", is_backward=False), parts, flags)
        if self._given is not None:
            self._given += flags

    def added(self, place: int, part: Any) -> None:
        flags = _flags(part)
        self._parts[place] += flags
        if self._given is not None:
            refuse_new_nans(site_of("a step"), self._given, flags)
