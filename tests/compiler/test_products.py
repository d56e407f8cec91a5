"""Matrix products in kernels: their results, what joins them, and their memory."""

import pytest

import xparray as xp
from tests.compiler.random_products import check_program
from tests.compiler.support import assert_same, normal, run_both


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    check_program(seed)


@pytest.mark.parametrize("batch", [1, 8, 40])
def test_a_loop_with_products_is_native_and_packs_its_weights_on_each_call(batch):
    def recur(h, weight, xs):
        def step(h, x):
            h = xp.tanh(h @ weight.T + x) @ weight
            return h, h @ weight

        return xp.scan(step, h, xs)

    h, weight, xs = normal(batch, 96), normal(96, 96, seed=1) / 10, normal(5, batch, 96, seed=2)
    jitted = run_both(recur, h, weight, xs, rtol=1e-11)
    assert "in native code" in jitted.explain(h, weight, xs)
    jitted(h, weight, xs)
    weight *= -0.5
    assert_same(jitted(h, weight, xs), recur(h, weight, xs), rtol=1e-11)
