"""A backward pass repeats the steps of an activation, in place of keeping each."""

import random
from unittest import mock

import pytest

import xparray as xp
from benchmarks import networks
from tests.compiler.support import counts, every_pass, normal, run_both
from xparray._compiler import pipeline


@pytest.mark.parametrize("activation", [networks.gelu, networks.gelu_tanh])
def test_a_layer_keeps_two_arrays_for_its_gradient(activation):
    def loss(weights, x):
        for w in weights:
            x = activation(xp, x @ w)
        return xp.sum(x)

    def temporaries(layers):
        weights = [normal(64, 64, seed=seed) / 8 for seed in range(layers)]
        return counts(run_both(lambda x, *weights: xp.grad(loss)(weights, x), x, *weights, rtol=1e-9), x, *weights)[2]

    x = normal(1024, 64)
    assert temporaries(5) - temporaries(3) <= 2 * 2.1 * x.size * 8


def training_step(seed):
    """Layers with random activations and skips, whose input and weights are then overwritten."""

    def loss(weights, x):
        draw, pool = random.Random(seed), [x]
        for w in weights:
            pool.append(draw.choice([pool[-1] @ w, xp.cumulative_sum(pool[-1] @ w, axis=0) / 9]))
            for _ in range(draw.randint(3, 12)):
                a, b = pool[-1], draw.choice(pool[-3:] if draw.random() < 0.8 else pool)
                steps = [a * b, xp.tanh(a + b), a / (2 + b * b), xp.where(b > 0, a, 0.3 * b), xp.sin(a) * w[0, :]]
                pool.append(draw.choice([*steps, a - xp.mean(b, axis=-1, keepdims=True), xp.flip(a) + b]))
        return xp.sum(pool[-1] * draw.choice(pool))

    def step(x, *weights):
        value, (by_weight, by_input) = xp.value_and_grad(loss, (0, 1))(weights, x)
        for target, gradient in zip((x, *weights), (by_input, *by_weight)):
            target -= 0.1 * gradient
        return value

    return step


def test_random_networks_agree_with_eager_ones():
    changed = []

    def recompute(computation, placement, original=pipeline.recompute):
        result = original(computation, placement)
        changed.append(result is not computation)
        return result

    weights = [normal(12, 12, seed=seed) / 4 for seed in range(1, 4)]
    with every_pass(), mock.patch.object(pipeline, "recompute", recompute):
        for seed in range(8):
            run_both(training_step(seed), normal(20, 12), *weights, rtol=1e-9)
    assert sum(changed) >= 4
