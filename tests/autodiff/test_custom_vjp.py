import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xparray as xp


def with_passes(f, fwd, bwd, **options):
    wrapped = xp.custom_vjp(f, **options)
    wrapped.defvjp(fwd, bwd)
    return wrapped


@xp.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (xp.clip(g, -1.0, 1.0),))


@pytest.mark.parametrize("wrap", [lambda f: f, xp.jit])
def test_the_given_passes_are_used(wrap):
    gradient = xp.grad(lambda x: xp.sum(xp.jit(clipped)(x) ** 2))
    assert_array_equal(wrap(gradient)(xp.asarray([0.25, 3.0])), [0.5, 1])


def test_without_grad_it_is_the_function_with_results_of_its_own():
    x = xp.asarray([1.0, 2.0])
    assert_array_equal(clipped(x), x)
    assert not np.shares_memory(clipped(x), x)
    assert pickle.loads(pickle.dumps(clipped)) is clipped


def test_higher_orders_differentiate_the_passes():
    sine = with_passes(xp.sin, lambda x: (sine(x), xp.cos(x)), lambda slope, g: (2 * slope * g,))
    x = xp.asarray(0.5)
    assert float(xp.grad(xp.grad(sine))(x)) == pytest.approx(-2 * np.sin(0.5))
    assert float(xp.grad(lambda a: xp.value_and_grad(sine)(a)[0])(x)) == pytest.approx(2 * np.cos(0.5))


def test_trees_options_keywords_and_unused_results():
    def f(p, power, shift=1.0):
        return {"y": p["w"] ** power + shift, "unused": p["w"], "n": p["n"]}

    def bwd(power, w, g):
        assert_array_equal(g["unused"], [0, 0])
        return {"n": None, "w": g["y"] * power * w ** (power - 1)}, None

    wrapped = with_passes(f, lambda p, power, shift: (f(p, power, shift), p["w"]), bwd, nondiff_argnums=(1,))
    gradient = xp.grad(lambda p: xp.sum(wrapped(p, power=3)["y"]))({"w": xp.asarray([1.0, 2.0]), "n": xp.asarray(1)})
    assert_array_equal(gradient["w"], [3, 12])


def test_numbers_in_an_argument_may_be_passed_along():
    doubled = with_passes(lambda p: p, lambda p: (p, None), lambda _, g: ({"w": 2 * g["w"], "rate": None},))
    assert float(xp.grad(lambda w: (p := doubled({"w": w, "rate": 0.25}))["w"] * p["rate"])(1.0)) == 0.5


def test_passes_may_leave_for_numpy():
    def through_numpy(function, x):
        return xp.asarray(function(np.asarray(x)))

    root = with_passes(
        lambda x: through_numpy(np.cbrt, x),
        lambda x: (through_numpy(np.cbrt, x), x),
        lambda x, g: (g / 3 / x * through_numpy(np.cbrt, x),),
    )
    assert_allclose(xp.grad(lambda x: xp.sum(root(x)))(xp.asarray([8.0])), [1 / 12])


def test_bwd_may_write_to_what_it_is_given_and_to_outside_arrays():
    scale = xp.asarray([2.0, 3.0])

    def bwd(_, g):
        g *= 5.0
        scale[...] = g
        return (g,)

    tap = with_passes(xp.positive, lambda x: (x, None), bwd)
    assert_array_equal(xp.grad(lambda x: xp.sum(tap(x * scale) + x))(xp.ones(2)), [11, 16])
    assert_array_equal(scale, [5, 5])


@pytest.mark.parametrize("device", ["cpu", "sim:gpu", "sim:lazy", "sim:float32"])
def test_under_jit_residuals_are_read_afresh_and_bwd_writes_on_every_call(device):
    x, w, seen = xp.ones(2, device=device), xp.asarray([2.0, 3.0], device=device), xp.zeros(2, device=device)

    def bwd(w, g):
        seen[...] += g
        return g * w, None

    product = with_passes(xp.multiply, lambda x, w: (x * w, w), bwd)
    gradient = xp.jit(xp.grad(lambda a: xp.sum(product(a, w) ** 2)))
    first = gradient(x)
    w *= 2.0
    assert_array_equal([*map(xp.to_numpy, (first, gradient(x), seen))], [[8, 18], [32, 72], [12, 18]])


def test_a_residual_returned_as_the_gradient_is_copied():
    f = with_passes(xp.sum, lambda x: (xp.sum(x), x), lambda x, g: (x,))
    x = xp.asarray([1.0, 2.0])
    assert not np.shares_memory(xp.grad(f)(x), x)
    pullback = xp.vjp(f, x)[1]
    pullback(xp.asarray(1.0))[0][...] = 0.0
    assert_array_equal(pullback(xp.asarray(1.0))[0], [1, 2])


def closing_over(x):
    return with_passes(lambda a: a * x, lambda a: (a * x, None), lambda _, g: (g,))(x)


def writes(x):
    x += 1.0
    return x, None


def identity_with(fwd=lambda x: (x, None), bwd=lambda _, g: (g,), **options):
    return with_passes(xp.positive, fwd, bwd, **options)


@pytest.mark.parametrize(
    ("f", "error", "words"),
    [
        (xp.custom_vjp(xp.sin), TypeError, "defvjp"),
        (identity_with(fwd=lambda x: x), TypeError, "pair"),
        (identity_with(fwd=lambda x: (math.sin(x), None)), TypeError, "type float, which would cut"),
        (identity_with(fwd=lambda x: (np.asarray(x), None)), TypeError, "type ndarray, which would cut"),
        (identity_with(fwd=lambda x: (SimpleNamespace(y=x), None)), TypeError, "tree.register"),
        (identity_with(fwd=writes), ValueError, "wrote to an argument"),
        (identity_with(bwd=lambda _, g: g), TypeError, "tuple of 1"),
        (identity_with(bwd=lambda _, g: (xp.ones(3),)), ValueError, "must have shape"),
        (identity_with(bwd=lambda _, g: (np.ones(()),)), TypeError, "dtype float64"),
        (identity_with(nondiff_argnums=(0,)), ValueError, "nondiff_argnums depends"),
        (closing_over, ValueError, "ordinary argument"),
        (lambda x: with_passes(lambda *, a: a, abs, abs)(a=x), TypeError, "keyword-only"),
    ],
)
def test_refusals(f, error, words):
    with pytest.raises(error, match=words):
        xp.grad(f)(xp.asarray(1.0))
