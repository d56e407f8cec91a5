"""The batching rules of calls. A function with a derivative of its own keeps it, applied in each lane."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._array.tracing import unwrap, wrap
from ..._core import primitives, tree
from ..._core.backend import HostArray
from ..._core.ops import Family
from ..._core.values import Concrete, Like, Scalar, Value, bind, this_thread
from ..._tracing.control import REMAT
from ..._tracing.graph import Region
from ..._tracing.host import CALLBACK, call_host
from ..._tracing.recorder import call_as_region, record
from ..autodiff.custom import Arguments, Call, CustomDerivative
from ..autodiff.custom_jvp import CUSTOM_JVP, CustomJvp
from ..autodiff.custom_vjp import CustomVjp
from ..autodiff.linear import Vector
from ..autodiff.taping import ValueTree
from .control import lifted, on_lanes
from .lanes import Application, Batched, Batcher, rule
from .reach import Flags, mapped_results
from .stacks import applied, positions


def _flags(held: ValueTree, batcher: Batcher) -> list[bool]:
    return [isinstance(leaf, Value) and batcher.split(leaf)[1] for leaf in held.leaves]


def _changed(held: ValueTree, change: Callable[[Value], Value]) -> ValueTree:
    return ValueTree(held.structure, [change(leaf) if isinstance(leaf, Value) else leaf for leaf in held.leaves])


def _thawed(held: ValueTree) -> Any:
    return held.rebuilt(map(wrap, held.values))


def _in_lanes(held: ValueTree, flags: Flags, batcher: Batcher) -> ValueTree:
    return ValueTree(held.structure, [*map(batcher.lift, held.leaves, flags)])


class _InLanes(CustomDerivative[Any, Any]):
    """What the stacked forms of both kinds of function share. `mapped` is a flag for each array of the `call`."""

    def __init__(self, call: Call, mapped: Flags, batcher: Batcher) -> None:
        super().__init__(call.function._f, call.function._nondiff)
        self._original: Any = call.function
        self._outline, self._mapped = _changed(call.arguments, _like), mapped
        self._axis, self._models = batcher.axis, batcher.models

    def _batcher(self) -> Batcher:
        return Batcher(self._axis, self._models)

    def _flags(self) -> Arguments:
        """The arguments by position, with `Batched` for each leaf that is mapped."""
        marks: Any = (Batched if flag else None for flag in self._mapped)
        args, kwargs = self._outline.rebuilt(marks)
        return self._sorted(args, kwargs, {})

    def _lane_arguments(self, arguments: Arguments, batcher: Batcher) -> Arguments:
        (leaves, structure), marks = tree.flatten(arguments.every), arguments.marks
        flags = _are_mapped(self._flags().every)
        arrays = [wrap(batcher.lift(unwrap(leaf))) if flag else leaf for leaf, flag in zip(leaves, flags)]
        marks = {id(new): marks[id(old)] for old, new in zip(leaves, arrays) if id(old) in marks}
        return self._sorted(tree.unflatten(structure, arrays), {}, marks)


def _like(value: Value, skip: int = 0) -> Like:
    return Like(value.shape[skip:], value.dtype, value.device)


def _are_mapped(marked: Any) -> list[bool]:
    return [leaf is Batched for leaf in tree.leaves(marked)]


class _JvpInLanes(_InLanes, CustomJvp[Any, Any]):
    def _push(self, arguments: Arguments, tangents: Vector) -> tuple[ValueTree, Vector]:
        batcher = self._batcher()

        def push() -> tuple[ValueTree, Vector]:
            given = [t and batcher.lift(t, flag) for t, flag in zip(tangents, _are_mapped(self._flags().others))]
            output, slopes = self._original._push(self._lane_arguments(arguments, batcher), given)
            return _changed(output, batcher.stacked), [slope and batcher.stacked(slope) for slope in slopes]

        return batcher.run(push)


class _VjpInLanes(_InLanes, CustomVjp[Any, Any]):
    def __init__(self, call: Call, mapped: Flags, batcher: Batcher) -> None:
        super().__init__(call, mapped, batcher)
        self._passes = self._original._passes

    def _run_forward(self, arguments: Arguments) -> tuple[ValueTree, Any]:
        batcher = self._batcher()

        def forward() -> tuple[ValueTree, Any]:
            output, kept = self._original._run_forward(self._lane_arguments(arguments, batcher))
            residuals = ValueTree.of(kept)
            stacks = _changed(residuals, lambda value: batcher.split(value)[0])
            return _changed(output, batcher.stacked), (_thawed(stacks), _flags(residuals, batcher))

        return batcher.run(forward)

    def _run_backward(
        self,
        bwd: Callable[..., Any],
        options: ValueTree,
        residuals: ValueTree,
        output: ValueTree,
        arguments: list[ValueTree],
        cotangents: list[Value | None],
    ) -> list[Value | None]:
        batcher, marked = self._batcher(), self._flags()
        kept, flags = _thawed(residuals)

        def outline(held: ValueTree, marks: Any) -> ValueTree:
            pairs = zip(held.leaves, _are_mapped(marks))
            return ValueTree(held.structure, [_like(leaf, 1) if flag else leaf for leaf, flag in pairs])

        def gathered(g: Value, is_mapped: bool) -> Value:
            stack = batcher.stacked(g)
            return stack if is_mapped else applied(primitives.SUM, stack, params=((0,), False))

        def backward() -> list[Value | None]:
            found = self._original._run_backward(
                bwd,
                _in_lanes(options, _are_mapped(marked.options), batcher),
                _in_lanes(ValueTree.of(kept), flags, batcher),
                _changed(output, lambda like: _like(like, 1)),
                [*map(outline, arguments, marked.others)],
                [g and batcher.lift(g) for g in cotangents],
            )
            return [g and gathered(g, flag) for g, flag in zip(found, _are_mapped(marked.others))]

        return batcher.run(backward)


def _is_known(value: Value) -> bool:
    """Whether no transform but `vmap` follows it."""
    return _is_known(value.inner) if type(value) is Batched else isinstance(value, Concrete | Scalar)


@rule(Family.CALL)
def _call(step: Application) -> Any:
    body, args = step.params[0], lifted(step, step.operands, step.mapped)
    if this_thread.recorder is None and all(map(_is_known, step.operands)) and step.op is not REMAT:
        return body(*args)
    if type(body) is not Region:
        return call_as_region(step.op, args, step.params, step.device)
    wanted = mapped_results(step.op, step.mapped, step.params)
    region, captures = record(lambda *inputs: on_lanes(step, body, inputs, step.mapped, wanted), step.operands)
    params = (region,) if step.op is REMAT else (region, _StackedCall(step, region))
    return lifted(step, bind(step.op, (*step.operands, *captures), params, step.device), wanted)


class _StackedCall(Call):
    """The call of `step`, for all its lanes. `region` computes that."""

    def __init__(self, step: Application, region: Region) -> None:
        (self._body, self._call), self._mapped, self._lift = step.params, step.mapped, step.batcher.lift
        call: Call = self._call
        kind = _JvpInLanes if step.op is CUSTOM_JVP else _VjpInLanes
        function = kind(call, step.mapped[: len(call.arguments.values)], step.batcher)
        super().__init__(function, *call.arguments.rebuilt(map(wrap, step.operands)))
        outputs = iter(region.outputs)
        self.result = _changed(call.result, lambda _: next(outputs))

    def as_recorded(self, body: Callable[..., Any], operands: Sequence[Value | None]) -> Any:
        return self._call.as_recorded(
            self._body, [x and self._lift(x, flag) for x, flag in zip(operands, self._mapped)]
        )


@rule(CALLBACK)
def _callback(step: Application) -> Any:
    """One call on the host, which loops over the lanes that are running."""
    (call,), mapped, size = step.params, step.mapped, step.size
    likes = [Like((size, *like.shape), like.dtype, like.device) for like in call.likes]

    def over_lanes(models: HostArray, *operands: HostArray) -> list[HostArray]:
        stacks = [np.empty(like.shape, like.dtype._numpy) for like in likes]
        for lane in np.flatnonzero(models == np.arange(size)):
            results = call.function(*[x[lane, ...] if flag else x.copy() for x, flag in zip(operands, mapped)])
            for stack, result in zip(stacks, results):
                stack[lane] = result
        return [stack[models] for stack in stacks]

    models = step.batcher.models or positions(size, step.device)
    return tuple(map(step.batcher.lift, call_host(over_lanes, [models, *step.operands], likes)))
