"""`sim:immutable` has JAX's rules."""

import operator

import pytest

import xparray as xp

DEVICE = "sim:immutable"
TRANSFORMS = [lambda f: f, xp.jit, lambda f: lambda x: xp.value_and_grad(f)(x)[0]]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("key", [lambda x: 0, lambda x: ..., lambda x: slice(1, None), lambda x: x > 0])
def test_item_assignment_raises(transform, key):
    def f(x):
        x[key(x)] = 2.0

    x = xp.ones(3, device=DEVICE)
    with xp.strictness("allow"), pytest.raises(TypeError, match="immutable"):
        transform(f)(x)
    assert float(xp.sum(x)) == 3.0


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("update", [operator.iadd, operator.imul, operator.imatmul])
def test_an_in_place_operator_makes_a_new_array(transform, update):
    def f(x):
        return xp.sum(update(x, x) - x)

    x = xp.full((1, 1), 2.0, device=DEVICE)
    assert float(transform(f)(x)) == 2.0
    assert float(x[0, 0]) == 2.0


def test_a_write_through_a_view_is_not_portable():
    def f(x):
        y = x * 0
        v = y[0, ...]
        v += 1.0
        return y

    xp.testing.check_portable(f, xp.ones((2, 2)))
    with pytest.raises(AssertionError, match=DEVICE):
        xp.testing.check_portable(f, xp.ones((2, 2)), devices=[DEVICE])


def test_our_own_routines_still_update_their_state():
    def train(device):
        with xp.default_device(device):
            model = xp.nn.Linear(2, 1, rng=xp.random.default_rng(0))
            optimizer = xp.optim.Adam(model, lr=0.1)
            for _ in range(2):
                optimizer.step(model, xp.grad(lambda model: xp.sum(model(xp.ones((1, 2))) ** 2))(model))
            return model.weight.to_device("cpu")

    xp.testing.assert_close(train(DEVICE), train("cpu"))
