"""Recorders nest, and a region behaves as the function that it was recorded from."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xparray as xp
from xparray._array import tracing
from xparray._compiler.recording import record
from xparray._compiler.signature import Signature
from xparray._core import primitives
from xparray._core.ops import Family
from xparray._tracing.graph import Region, ancestors


def with_slope(f, slope):
    """`f`, whose derivative is said to be `slope`."""
    wrapped = xp.custom_vjp(f)
    wrapped.defvjp(lambda x: (wrapped(x), None), lambda _, g: (slope * g,))
    return wrapped


def recorded(f, *arrays):
    signature = Signature()
    signature.add(arrays)
    recording, _ = record(f, (arrays, {}), signature, False)
    return Region(recording.inputs, recording.outputs, recording.effects)


def calls(region):
    return [node for node in ancestors(region.outputs) if node.op.family is Family.CALL]


def as_function(region):
    return lambda *arrays: tracing.wrap(region(*map(tracing.unwrap, arrays))[0])


def test_a_region_takes_what_it_captures_as_operands():
    def f(x, y):
        scale = xp.exp(y)
        return with_slope(lambda a: with_slope(lambda b: b * scale, 1.0)(xp.sin(a)), 1.0)(x)

    (outer,) = calls(recorded(f, xp.ones(2), xp.ones(2)))
    (inner,) = calls(outer.params.body)
    assert primitives.EXP in [arg.op for arg in outer.args]
    for call in (outer, inner):
        body = call.params.body
        assert len(body.inputs) == len(call.args)
        assert len({node.graph for node in ancestors(body.outputs)}) == 1
    assert_allclose(xp.jit(f)(xp.ones(2), xp.ones(2)), np.sin(1) * np.e)


@pytest.mark.parametrize("wrap", [lambda f: f, xp.jit])
def test_a_tape_that_comes_after_the_recording_still_sees_custom_and_stopped_gradients(wrap):
    region = recorded(lambda x: with_slope(xp.round, 5.0)(x) + x * xp.stop_gradient(x), xp.asarray(1.0))
    value, slope = wrap(xp.value_and_grad(as_function(region)))(xp.asarray(2.75))
    assert (float(value), float(slope)) == (3 + 2.75**2, 5 + 2.75)


def test_a_region_captures_values_that_are_being_differentiated():
    def f(w, x):
        return xp.sum(xp.custom_vjp(lambda a: a * w * with_slope(xp.sin, 7.0)(w))(x))

    w, x = xp.asarray([1.0, 2.0]), xp.asarray([3.0, 4.0])
    assert_allclose(xp.grad(f)(w, x), x * (xp.sin(w) + 7 * w))
    assert_allclose(xp.jit(xp.grad(f))(w, x), xp.grad(f)(w, x))


def test_writes_and_arrays_that_outlive_a_region_get_its_results():
    def f(x, total):
        kept = []

        def body(a):
            total[1:] += a[1:]
            kept.append((a * 2)[::-1])
            return a + 1

        y = xp.custom_vjp(body)(x)
        kept[0][0] = 9.0
        return y + kept[0] + total

    totals = xp.ones(3), xp.ones(3)
    assert_array_equal(xp.jit(f)(xp.arange(3.0), totals[0]), f(xp.arange(3.0), totals[1]))
    assert_array_equal(*totals)


def test_a_failed_region_undoes_its_writes():
    def body(a):
        a += 1
        raise KeyError

    def f(x):
        with pytest.raises(KeyError):
            xp.custom_vjp(body)(x)
        return x * 1

    assert_array_equal(xp.jit(f)(xp.zeros(2)), [0, 0])


def test_an_unused_region_still_raises():
    check = xp.custom_vjp(lambda a: xp.extra.check(a > 0, "not positive"))
    with pytest.raises(ValueError, match="not positive"):
        xp.jit(lambda x: check(x) or x)(xp.zeros(2))


def test_constants_can_be_read_inside_and_after_a_region():
    def f(x):
        steps = xp.arange(3) + 1
        doubled = xp.custom_vjp(lambda a: a * int(steps[1]))
        return doubled(x) * int(doubled(steps)[2])

    assert_array_equal(xp.jit(f)(xp.ones(2)), [12, 12])
