"""Derivatives of `special`, `nn`, `optim` and `sci` at the points that their formulas treat apart."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xparray as xp
from benchmarks.special_cases import TRUTH
from xparray import nn, optim, special
from xparray.sci import spatial, stats

INF, NAN = np.inf, np.nan


def slope(function):
    return xp.grad(lambda x: xp.sum(function(x)))


def at(function, x):
    with np.errstate(all="ignore"):
        return xp.to_numpy(function(xp.asarray(x, dtype=xp.float64)))


def second(function, x):
    return np.array([at(xp.grad(lambda x, k=k: slope(function)(x)[k]), x) for k in range(len(x))])


TAILS = {
    "expit": [-300, -40, 0, 1e-3, 40],
    "log_expit": [-300, -40, 0, 40, 300],
    "logit": [1e-100, 0.25, 0.5, 1 - 1e-12],
    "entr": [1e-100, 1, 1e30],
    "erf": [-20, 0, 6],
    "erfc": [-6, 0, 20],
    "ndtr": [-30, -1e-9, 0, 8],
    "log_ndtr": [-1e5, -30, -10.1, 0, 20],
}


@pytest.mark.parametrize("name", TAILS)
def test_two_derivatives_in_the_tails(name):
    function = getattr(special, name)
    for order in (1, 2):
        function = slope(function)
        with mpmath.workdps(250):
            expected = [float(mpmath.diff(TRUTH[name], x, order)) for x in TAILS[name]]
        assert_allclose(at(function, TAILS[name]), expected, rtol=1e-12, atol=1e-240)


def pair(function):
    return lambda x: function(x[0], x[1])


def from_origin(metric, **options):
    return lambda x: spatial.cdist(x[None, :], xp.zeros((1, x.size)), metric, **options)


POINTS = {
    "entr": (special.entr, [0, -0.0, -1, NAN], [INF, INF, NAN, NAN]),
    "logit": (special.logit, [0, 1, 2, NAN], [INF, INF, NAN, NAN]),
    "expit": (special.expit, [-INF, INF, NAN], [0, 0, NAN]),
    "xlogy at its pole": (pair(special.xlogy), [2, 0], [-INF, INF]),
    "xlogy outside": (pair(special.xlogy), [2, -1], [NAN, NAN]),
    "xlogy of NaN": (pair(special.xlogy), [0, NAN], [NAN, NAN]),
    "rel_entr at 0": (pair(special.rel_entr), [0, 2], [-INF, 0]),
    "rel_entr at its pole": (pair(special.rel_entr), [2, 0], [INF, -INF]),
    "rel_entr, far apart": (pair(special.rel_entr), [1e-300, 1e300], [1 - 600 * np.log(10), 0]),
    "a discarded pole": (lambda x: xp.where(x > 0, special.entr(x), 0.0), [0, -1, NAN, 1], [0, 0, 0, -1]),
    "logsumexp of NaN": (special.logsumexp, [NAN, 1], [NAN, NAN]),
    "logsumexp of infinity": (special.logsumexp, [INF, 1], [NAN, 0]),
    "weighted, of NaN": (lambda x: special.logsumexp(x, b=2.0), [NAN, 1], [NAN, NAN]),
    "weighted, negative": (lambda x: special.logsumexp(x, b=-2.0), [0, 1], [NAN, NAN]),
    "softmax of NaN": (lambda x: special.softmax(x)[1], [NAN, 1], [NAN, NAN]),
    "log_softmax of NaN": (lambda x: special.log_softmax(x)[1], [NAN, 1], [NAN, NAN]),
    "log_softmax of -inf": (lambda x: special.log_softmax(x)[1], [-INF, 1], [0, 0]),
    "sigmoid": (nn.sigmoid, [0, INF, NAN], [0.25, 0, NAN]),
    "cross_entropy of NaN": (lambda x: nn.cross_entropy(x, xp.asarray(1)), [NAN, 1], [NAN, NAN]),
    "all ignored": (lambda x: nn.cross_entropy(x, xp.asarray(-100)), [0, 1], [0, 0]),
    "no weight": (lambda x: nn.cross_entropy(x, xp.asarray(1), xp.zeros(2)), [0, 1], [NAN, NAN]),
    "normalize of 0": (lambda x: nn.normalize(x, dim=0), [0, 0], [1e12, 1e12]),
    "normalize of NaN": (lambda x: nn.normalize(x, dim=0), [NAN, 1], [NAN, NAN]),
    "global_norm of 0": (optim.global_norm, [0, 0], [0, 0]),
    "clipping 0": (lambda x: optim.clip_by_global_norm(x, 1.0), [0, 0], [1, 1]),
    "cosine of 0": (lambda x: spatial.cdist(x[None, :], xp.ones((1, 2)), "cosine"), [0, 0], [NAN, NAN]),
    "minkowski of NaN": (from_origin("minkowski", p=3), [NAN, 1], [NAN, NAN]),
    "mse of no weight": (lambda x: stats.mse(x, x + 1 - x, sample_weight=xp.zeros(2)), [0, 2], [NAN, NAN]),
    "standardize with a gap": (lambda x: xp.where(xp.isnan(x), 0.0, stats.standardize(x)), [NAN, 1, 2], [0, 0, 0]),
}


@pytest.mark.parametrize("name", POINTS)
def test_gradients_at_special_points(name):
    function, x, expected = POINTS[name]
    assert_allclose(at(slope(function), x), expected, rtol=1e-14)


@pytest.mark.parametrize(
    "length",
    [optim.global_norm, from_origin("minkowski", p=2), lambda x: 1 / nn.normalize(x, dim=0)[0] * x[0]],
    ids=["global_norm", "minkowski", "normalize"],
)
def test_a_length_curves_along_an_entry_that_is_zero(length):
    assert_allclose(second(length, [2.0, 0.0]), [[0, 0], [0, 0.5]], atol=1e-15)


def test_second_derivatives_at_zero():
    assert_array_equal(second(pair(special.xlogy), [0.0, 2.0]), [[0, 0.5], [0.5, 0]])
    assert_array_equal(second(special.entr, [0.0]), [[-INF]])
    assert_array_equal(second(special.logsumexp, [3.0, 3.0]), [[0.25, -0.25], [-0.25, 0.25]])


def test_a_nan_loss_is_skipped():
    x = xp.asarray([NAN, 1.0])
    grads = xp.jit(xp.grad(special.logsumexp))(x)
    assert not optim.SGD(x, 0.1, skip_nonfinite=True).step(x, grads)


def test_a_step_is_differentiable_at_a_zero_gradient():
    def stepped(grad):
        x = xp.zeros(1)
        optim.SGD(x, 0.5, momentum=0.9).step(x, grad)
        return x

    assert_array_equal(at(slope(stepped), [0.0]), [-0.5])


@pytest.mark.parametrize("run", [lambda f: f, xp.jit], ids=["eager", "jit"])
def test_layer_norm_of_a_large_offset(run):
    rows = np.float32([[54321.7] * 7, [1e30] * 7, 54321.7 + np.arange(7) / 64])
    centred = rows - rows.mean(1, np.float64, keepdims=True)
    found = run(nn.LayerNorm(7, dtype=xp.float32))(xp.asarray(rows))
    assert_allclose(xp.to_numpy(found), centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5), rtol=1e-6)
