"""`vmap`: its arguments, writes and draws, and how it nests with the other transforms."""

import itertools
import pickle

import numpy as np
import pytest

import xparray as xp
from tests.batching.support import looped
from tests.control.support import assert_close
from xparray import extra, nn

plain_and_jitted = pytest.mark.parametrize("wrap", [lambda f: f, xp.jit], ids=["plain", "jit"])
X = xp.reshape(xp.linspace(0.1, 1.2, 12), (4, 3))
STEPS = xp.asarray([0, 3, 1, 2])


def distinct(x):
    return len(np.unique(xp.to_numpy(x))) == x.size


@plain_and_jitted
def test_axes_are_trees(wrap):
    def f(p, scale, *, shift):
        return {"y": p["a"] * p["b"] * scale + shift, "same": p["b"], "one": 1.0}

    mapped = xp.vmap(f, ({"a": -1, "b": None}, None), {"y": 1, "same": None, "one": 0})
    result = wrap(mapped)({"a": X.T, "b": X[0, :]}, 2.0, shift=X)
    assert_close(result, {"y": (X * X[0, :] * 2 + X).T, "same": X[0, :], "one": xp.ones(4)})


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: xp.vmap(lambda a, b: a)(X, X.T), ValueError, "b has 3 lanes along axis 0, but a has 4"),
        (lambda: xp.vmap(lambda a: a, 2)(X), ValueError, "no axis 2"),
        (lambda: xp.vmap(xp.add)(X, 1.0), ValueError, "axis None"),
        (lambda: xp.vmap(xp.sin, None)(X), ValueError, "no array is mapped"),
        (lambda: xp.vmap(xp.sin, (0, 0))(X), ValueError, "2 entries"),
        (lambda: xp.vmap(xp.sin, ([0],))(X), ValueError, "stands for a"),
        (lambda: xp.vmap(xp.sin, 0, None)(X), ValueError, "differs between lanes"),
        (lambda: xp.vmap(xp.sin, 0, 2)(X), ValueError, "cannot be axis 2"),
        (lambda: xp.vmap(xp.sin, "0"), TypeError, "in_axes"),
        (lambda: xp.vmap(3), TypeError, "expected a function"),
        (lambda: xp.vmap(lambda x: x if x[0] > 0 else -x)(X), ValueError, "xp.cond"),
    ],
)
def test_bad_calls(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_it_pickles_and_results_have_their_own_memory():
    x = xp.asarray(X, copy=True)
    assert_close(pickle.loads(pickle.dumps(xp.vmap(xp.sum, 1)))(x), xp.sum(X, axis=0))
    for result in xp.vmap(lambda row: (row, x[0, :]))(x):
        result += 1
    assert_close(x, X)


@plain_and_jitted
def test_writes(wrap):
    x, calls = xp.asarray(X, copy=True), xp.zeros(())

    def f(column):
        local = xp.zeros(2)
        local[1] = column[0]
        column[1:] *= 2
        calls[...] += 1
        return local

    assert_close(wrap(xp.vmap(f, 1))(x), xp.stack([xp.zeros(3), X[0, :]], axis=1))
    assert_close((x, calls), (xp.concat([X[:1, :], 2 * X[1:, :]]), 1.0))


@plain_and_jitted
def test_lanes_cannot_write_to_what_they_share(wrap):
    x, total = xp.asarray(X, copy=True), xp.zeros(3)

    def f(row):
        row += 1
        total[...] += row

    with pytest.raises(ValueError, match="that they all share"):
        wrap(xp.vmap(f))(x)
    assert_close((x, total), (X, xp.zeros(3)))


def halved(x, steps):
    return xp.while_loop(lambda c: c[0] < steps, lambda c: (c[0] + 1, xp.sin(c[1]) * x), (0, x))[1]


@plain_and_jitted
def test_a_lane_that_has_stopped_raises_nothing(wrap):
    table = xp.asarray([1.0, 2.0, 4.0])

    def tail_sum(start):
        def step(carry):
            extra.check(carry[0] < 3, "past the end")
            return carry[0] + 1, carry[1] + table[carry[0]]

        total = xp.while_loop(lambda carry: carry[0] < 3, step, (start, 0.0))[1]
        return total, xp.cond(start < 3, lambda: table[start], lambda: -1.0)

    assert_close(
        wrap(xp.vmap(tail_sum))(xp.asarray([0, 9, 2])), (xp.asarray([7.0, 0.0, 4.0]), xp.asarray([1.0, -1.0, 4.0]))
    )
    with pytest.raises(IndexError):
        wrap(xp.vmap(tail_sum))(xp.asarray([0, -9, 2]))


def test_a_branch_that_is_not_taken_leaves_no_nan_in_the_gradient():
    def f(x):
        return xp.cond(x > 0, xp.sqrt, xp.negative, x)

    x, expected = xp.asarray([4.0, 0.0, -1.0]), xp.asarray([0.25, -1.0, -1.0])
    assert_close(xp.grad(lambda x: xp.sum(xp.vmap(f)(x)))(x), expected)
    assert_close(xp.vmap(xp.grad(f))(x), expected)


@xp.custom_vjp
def with_vjp(x, w):
    return xp.sin(x) * w


with_vjp.defvjp(lambda x, w: (with_vjp(x, w), (x, w)), lambda kept, g: (3 * g * kept[1], xp.sum(g * kept[0])))


@xp.custom_jvp
def with_jvp(x, w):
    return xp.sin(x) * w


with_jvp.defjvp(lambda p, t: (with_jvp(*p), 3 * t[0] * p[1] + t[1] * p[0]))


def closing_over(x, w):
    scale = xp.stop_gradient(xp.cos(x))
    f = xp.custom_vjp(lambda y: y * scale)
    f.defvjp(lambda y: (f(y), 2 * scale), lambda kept, g: (g * kept,))
    return f(x * w)


FUNCTIONS = {
    "custom_vjp": with_vjp,
    "custom_jvp": with_jvp,
    "a rule with a closure": closing_over,
    "that in a loop": lambda x, w: xp.scan(lambda c, v: (closing_over(c + v, w), c), w, x)[1],
    "remat": xp.remat(lambda x, w: xp.tanh(x * w)),
    "while_loop": lambda x, w: halved(x * w, xp.astype(3 * x[0], xp.int64)),
    "scan": lambda x, w: xp.scan(lambda c, v: (with_vjp(c + v, w), c), w, x)[1],
    "cond": lambda x, w: xp.cond(x[0] > 0.5, with_jvp, xp.multiply, x, w),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_composes_in_any_order(name):
    def slope(f):
        return xp.grad(lambda x, w: xp.sum(xp.sin(f(x, w))), (0, 1))

    def tangent(f):
        return lambda x, w: xp.jvp(f, (x, w), (xp.cos(x), w))[1]

    f, w = FUNCTIONS[name], xp.asarray(0.7)
    for derivative, is_outside in itertools.product([slope, tangent], [True, False]):
        got, expected = (
            derivative(over(f, (0, None))) if is_outside else over(derivative(f), (0, None))
            for over in (xp.vmap, looped)
        )
        assert_close(got(X, w), expected(X, w))
    got, expected = (slope(over(over(f, (None, 0)), (0, None))) for over in (xp.vmap, looped))
    assert_close(got(X, X[0, :]), expected(X, X[0, :]))
    assert_close(xp.jit(got)(X, X[0, :]), expected(X, X[0, :]))


@plain_and_jitted
def test_per_sample_gradients_of_a_module(wrap):
    model = nn.Linear(3, 2, rng=xp.random.default_rng(0), dtype=xp.float64)
    slope = xp.grad(lambda model, x: xp.sum(model(x) ** 2))
    found = wrap(xp.vmap(slope, (None, 0)))(model, X)
    assert_close(found.weight, xp.stack([slope(model, row).weight for row in xp.unstack(X)]))


def test_an_ensemble_is_a_module_with_stacked_arrays():
    rng = xp.random.default_rng(0)
    ensemble = xp.vmap(lambda _: nn.Linear(3, 2, rng=rng, dtype=xp.float64))(STEPS)
    assert ensemble.weight.shape == (4, 2, 3) and distinct(ensemble.weight)
    outputs = xp.vmap(lambda model, x: model(x))(ensemble, X)
    assert_close(outputs, (ensemble.weight @ X[..., None])[..., 0] + ensemble.bias)


def walk(rng, steps):
    def step(i, carry):
        rng, path = carry
        path[i] = xp.cond(i == 1, lambda: rng.random(), lambda: rng.normal())
        return rng, path

    return xp.fori_loop(0, steps, step, (rng, xp.zeros(3)))[1]


def test_draws_differ_between_lanes_and_calls():
    def draws(wrap):
        rng = xp.random.default_rng(0)

        def lane(steps):
            path = xp.fori_loop(0, steps, lambda i, path: extra.index_set(path, i[None], rng.random()), xp.zeros(3))
            return xp.concat([path, rng.random(2), xp.vmap(lambda _: rng.random())(X), rng.spawn(1)[0].random(1)])

        mapped = wrap(xp.vmap(lane))
        return xp.concat([mapped(STEPS), mapped(STEPS), rng.random(9)], axis=None)

    found = draws(lambda f: f)
    assert distinct(found[found != 0]) and xp.count_nonzero(found) == 2 * (6 + 4 * 7) + 9
    assert_close(draws(xp.jit), found)
    carried = xp.vmap(walk, (None, 0))(xp.random.default_rng(0), STEPS)
    assert distinct(carried[carried != 0])


def test_a_lane_with_its_own_generator_draws_what_that_one_does():
    stacked = xp.tree.map(lambda *parts: xp.stack(parts), *xp.random.default_rng(0).spawn(4))
    expected = [walk(rng, steps) for rng, steps in zip(xp.random.default_rng(0).spawn(4), STEPS)]
    assert_close(xp.vmap(walk)(stacked, STEPS), xp.stack(expected))
    seeded = xp.vmap(lambda _: xp.random.default_rng(5).random())(STEPS)
    assert xp.all(seeded == xp.random.default_rng(5).random())


def test_a_backward_pass_sees_the_draws_of_the_forward_pass():
    def product(x, steps):
        return xp.fori_loop(0, steps, lambda i, c: (c[0], c[1] * c[0].random()), (xp.random.default_rng(rng), x))[1]

    rng = xp.random.default_rng(0)
    values, slopes = xp.vmap(xp.value_and_grad(product))(xp.ones(4), STEPS)
    assert_close(slopes, values)


@pytest.mark.parametrize("device", ["sim:gpu", "sim:lazy", "sim:immutable"])
def test_other_devices(device):
    found = xp.vmap(halved)(X.to_device(device), STEPS.to_device(device))
    assert_close(found.to_device("cpu"), looped(halved)(X, STEPS))
