"""The forward rules of the ops that hold regions. Each applies the same op again, with tangents beside the values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..._core.values import Value
from ..._tracing.control import COND, REMAT, SCAN, WHILE, Values, bind_cond, bind_regions, bind_scan, bind_while
from ..._tracing.graph import Region
from ..._tracing.recorder import record
from ..autodiff.forward import TANGENTS, Application, pushed
from ..autodiff.linear import Vector, filled

Pushed = tuple[Values, Vector]


def _present(tangents: Vector) -> list[int]:
    return [at for at, tangent in enumerate(tangents) if tangent is not None]


def _packed(values: Values, tangents: Vector, varying: Iterable[int]) -> list[Value]:
    """`values`, and then the tangents of those at the positions `varying`."""
    return [*values, *[tangents[at] or filled(values[at]) for at in varying]]


def _unpacked(packed: Values, varying: Sequence[int]) -> Pushed:
    count = len(packed) - len(varying)
    tangents = dict(zip(varying, packed[count:]))
    return packed[:count], [tangents.get(at) for at in range(count)]


def _varying_outputs(region: Region, varying: Sequence[int]) -> list[int]:
    """The outputs that have a tangent if the inputs at the positions `varying` do."""
    found: list[int] = []

    def trial(*inputs: Value) -> Values:
        found.extend(_present(pushed(region, *_unpacked(inputs, varying))[1]))
        return ()

    record(trial, [*region.inputs, *[region.inputs[at] for at in varying]])
    return found


def _varying_in_loop(body: Region, tangents: Vector, carries: int) -> tuple[list[int], list[int]]:
    """The carries that have a tangent at some step, and the body's other outputs that have one then.

    Giving every carry a tangent would be simpler, but one of zeros turns an infinite slope into NaN.
    """
    inputs = set(_present(tangents))
    while True:
        outputs = _varying_outputs(body, sorted(inputs))
        carried = {at for at in outputs if at < carries}
        if carried <= inputs:
            return sorted(at for at in inputs if at < carries), [at - carries for at in outputs if at >= carries]
        inputs |= carried


def _scan(step: Application) -> Pushed:
    body, length, carries, scanned, reverse = step.params
    primals, tangents, end = step.primals, step.tangents, carries + scanned
    in_carry, in_ys = _varying_in_loop(body, tangents, carries)
    in_xs = _present(tangents[carries:end])

    def advance(packed_carry: Values, packed_x: Values) -> tuple[Values, Values]:
        (carry, of_carry), (x, of_x) = _unpacked(packed_carry, in_carry), _unpacked(packed_x, in_xs)
        results, slopes = pushed(body, [*carry, *x, *primals[end:]], [*of_carry, *of_x, *tangents[end:]])
        return _packed(results[:carries], slopes, in_carry), _packed(results[carries:], slopes[carries:], in_ys)

    init, xs = _packed(primals[:carries], tangents, in_carry), _packed(primals[carries:end], tangents[carries:], in_xs)
    packed_final, packed_ys = bind_scan(advance, init, xs, length, reverse)
    (final, of_final), (ys, of_ys) = _unpacked(packed_final, in_carry), _unpacked(packed_ys, in_ys)
    return [*final, *ys], [*of_final, *of_ys]


def _while(step: Application) -> Pushed:
    test, body, carries = step.params
    captures, of_captures = step.primals[carries:], step.tangents[carries:]
    varying = _varying_in_loop(body, step.tangents, carries)[0]

    def advance(packed: Values) -> Values:
        carry, of_carry = _unpacked(packed, varying)
        return _packed(*pushed(body, [*carry, *captures], [*of_carry, *of_captures]), varying)

    init = _packed(step.primals[:carries], step.tangents, varying)
    return _unpacked(bind_while(lambda packed: test(*packed[:carries], *captures)[0], advance, init), varying)


def _cond(step: Application) -> Pushed:
    (flag, *operands), tangents, (if_true, if_false) = step.primals, step.tangents[1:], step.params
    varying = sorted({at for region in step.params for at in _varying_outputs(region, _present(tangents))})

    def branch(region: Region) -> Values:
        return _packed(*pushed(region, operands, tangents), varying)

    return _unpacked(bind_cond(flag, lambda: branch(if_true), lambda: branch(if_false)), varying)


def _remat(step: Application) -> Pushed:
    varying: list[int] = []

    def both() -> Values:
        results, slopes = pushed(step.params[0], step.primals, step.tangents)
        varying.extend(_present(slopes))
        return _packed(results, slopes, varying)

    region, captures = record(both, ())
    return _unpacked(bind_regions(REMAT, captures, region), varying)


TANGENTS.update({SCAN: _scan, WHILE: _while, COND: _cond, REMAT: _remat})
