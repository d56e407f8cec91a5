import numpy as np
import pytest
from sklearn.metrics import mean_squared_error
from sklearn.preprocessing import StandardScaler

import xparray as xp
from tests.sci.support import call, close, normal
from xparray.sci import stats


def test_standardize_equals_scikit_learn():
    x = normal(30, 5) * [1, 100, 0, 1e-9, 0] + [0, 5, 0.1, 0, 0.3]
    x[::2, 4] = 0.1 + 0.2
    x[[3, 7], [0, 2]] = np.nan
    close(call(stats.standardize, x), StandardScaler().fit_transform(x))


def test_standardize_over_other_axes():
    x = normal(3, 4, 5)
    expected = (x - x.mean((0, 2), keepdims=True)) / x.std((0, 2), keepdims=True, ddof=1)
    close(call(stats.standardize, x, axis=(0, -1), correction=1), expected)


def test_standardize_in_float32_far_from_zero():
    x = (normal(20_000, 3) * [1, 0, np.nan] + 1e4 + 0.1).astype(np.float32)
    result = call(stats.standardize, x)
    close(result[:, :1], StandardScaler().fit_transform(x[:, :1].astype(float)).astype(np.float32), 1e-4, 1e-5)
    assert not result[:, 1].any() and np.isnan(result[:, 2]).all()


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_standardize_in_float32_in_any_unit(unit):
    x = normal(9, 2)
    close(call(stats.standardize, (unit * x).astype(np.float32)), np.float32((x - x.mean(0)) / x.std(0)), 1e-5, 1e-6)


def test_standardize_has_a_finite_gradient_on_constant_columns_and_gaps():
    x = xp.asarray([[1.0, 2.0], [1.0, xp.nan], [1.0, 5.0]])
    assert xp.all(xp.isfinite(xp.grad(lambda x: xp.sum(stats.standardize(x)[0, :]))(x)))


def test_mse_equals_scikit_learn():
    a, b, weights = normal(9, 3), normal(9, 3, seed=1), normal(9) ** 2
    close(call(stats.mse, a, b), mean_squared_error(a, b))
    close(call(stats.mse, a, b, sample_weight=weights), mean_squared_error(a, b, sample_weight=weights))
    close(call(stats.mse, a, b, axis=0), mean_squared_error(a, b, multioutput="raw_values"))
    assert call(stats.mse, np.array([0], np.uint8), np.array([200], np.uint8)) == 40_000
    assert np.isnan(call(stats.mse, np.zeros(0), np.zeros(0)))


def test_jitter_scales_with_each_columns_finite_range():
    x = np.linspace(0, 1, 5000)[:, None] * [1, 50, 0]
    x[5:7, 1] = np.nan, np.inf
    moved = call(stats.jitter, x, 0.1, rng=0)
    close(moved[5:7, 1], x[5:7, 1])
    noise = moved[7:] - x[7:]
    assert noise.std(axis=0) == pytest.approx([0.1, 5, 0], rel=0.05)
    assert noise.mean(axis=0) / [0.1, 5, 1] == pytest.approx([0, 0, 0], abs=0.05)


def test_jitter_repeats_for_a_seed_and_advances_a_generator():
    x, rng = xp.arange(5.0), xp.random.default_rng(3)
    assert xp.all(stats.jitter(x, rng=3) == stats.jitter(x, rng=rng))
    assert xp.all(stats.jitter(x, rng=3) != stats.jitter(x, rng=rng))
    assert xp.all(stats.jitter(x) != stats.jitter(x))
