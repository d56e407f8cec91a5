"""The distributions beyond the uniform and the normal. XPARRAY_DRAWS sets the size of the goodness-of-fit tests."""

import math
import os

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import xparray as xp
from tests.training.support import DEVICES, host
from xparray.random import _counting, default_rng

DRAWS = int(os.environ.get("XPARRAY_DRAWS", 8000))
INF, NAN = math.inf, math.nan
PRECISIONS = pytest.mark.parametrize("device", ["cpu", "sim:float32"])


def assert_fits(sample, cdf):
    """Pearson's test, in bins that a pilot part of the sample chooses, with narrow ones in the tails."""
    pilot, sample = np.sort(sample[: sample.size // 4]), sample[sample.size // 4 :]
    tails = np.geomspace(10, pilot.size / 20, 4).astype(int)
    edges = np.unique([*pilot[tails], *pilot[-tails], *pilot[pilot.size // 20 :: pilot.size // 20]])
    if sample.dtype == np.float32:  # whose rounding piles numbers up at 0, and just below 1
        edges = edges[(np.abs(edges) > 1e-37) & (np.abs(edges - 1) > 1e-5)]
    expected = sample.size * np.diff([0, *cdf(edges), 1])
    found = np.bincount(np.searchsorted(edges, sample), minlength=expected.size)
    assert not found[expected == 0].any()
    statistic = np.sum((found - expected)[expected > 0] ** 2 / expected[expected > 0])
    assert stats.chi2.sf(statistic, edges.size) > 1e-4


@PRECISIONS
@pytest.mark.parametrize(
    ("name", "parameters", "law"),
    [
        ("exponential", [3.0], stats.expon(scale=3)),
        *[("gamma", [a, 2.0], stats.gamma(a, scale=2)) for a in (0.1, 0.9, 1, 2.5, 300, 1e5)],
        ("gamma", [1e8], stats.norm(1e8, 1e4)),
        *[("beta", ab, stats.beta(*ab)) for ab in [(1, 1), (0.5, 0.5), (2, 7), (0.1, 1e6), (1e5, 3e5)]],
        *[("poisson", [lam], stats.poisson(lam)) for lam in (0.02, 1, 9.99, 10, 14.5, 300, 1e5)],
        ("poisson", [2.0**36], stats.norm(2**36, 2**18)),
        *[("binomial", each, stats.binom(*each)) for each in [(1, 0.3), (19, 0.5), (20, 0.5), (40, 0.99), (90, 0.8)]],
        ("binomial", [10**12, 3e-12], stats.poisson(3)),
        ("binomial", [10**15, 3e-14], stats.poisson(30)),
        ("binomial", [2**36, 0.5], stats.norm(2**35, 2**17)),
    ],
)
def test_goodness_of_fit(name, parameters, law, device):
    assert_fits(host(getattr(default_rng(1, device=device), name)(*parameters, size=DRAWS)), law.cdf)


@PRECISIONS
def test_extreme_parameters(device):
    rng = default_rng(2, device=device)
    coins = host(rng.beta(1e-37, 3e-37, DRAWS))
    assert set(coins) == {0, 1} and stats.binomtest(int(coins.sum()), DRAWS, 0.25).pvalue > 1e-3
    underflows = int((host(rng.gamma(1e-3, size=DRAWS)) < 1e-30).sum())
    assert stats.binomtest(underflows, DRAWS, special.gammainc(1e-3, 1e-30)).pvalue > 1e-3
    assert_allclose(host(rng.gamma([0, 1e-37, 1e37, 2], [1, 1, 1, 0])), [0, 0, 1e37, 0], rtol=1e-6)
    assert_allclose(host(rng.beta([3e38, 1e-37], 3e38)), [0.5, 0])
    assert host(rng.poisson([0, 1e-30])).tolist() == [0, 0]
    assert host(rng.binomial([0, 7, 7, 2**63 - 1], [0.5, 0, 1, 1])).tolist() == [0, 0, 7, 2**63 - 1]
    assert float(rng.exponential(0)) == 0
    assert host(rng.beta(1e-50, np.ones(2), dtype=xp.float32)).tolist() == [0, 0]


def test_huge_counts_keep_their_last_digits():
    rng = default_rng(3)
    for counts, mean in ((rng.poisson(2.0**62, DRAWS), 2**62), (rng.binomial(2**62, 0.5, DRAWS), 2**61)):
        assert_fits(host(counts - mean), stats.norm(0, 2**31 if mean == 2**62 else 2**30).cdf)
        assert_fits(host(counts % 16), stats.randint(0, 16).cdf)


@pytest.mark.parametrize("p", [0, 0.01, 0.1, 0.3, 0.41, 0.5])
def test_the_hat_covers_the_counts(p):
    """Rejection is exact only if it does."""
    u = np.linspace(-0.499, 0.499, 1001)[:, None]
    mean = np.concatenate([np.linspace(_counting.SMALL_MEAN, 30, 101), np.geomspace(30, 1e7, 30)])
    n = np.ceil(mean / p) if p else INF
    chance, variance = mean / n, mean * (1 - mean / n)
    distance, bound = map(host, _counting.hat(*map(xp.asarray, (u, variance, chance))))
    law = stats.binom(n, chance) if p else stats.poisson(mean)
    assert np.all(law.pmf(np.floor(mean + distance)) * np.sqrt(math.tau * variance) <= bound)


def test_array_parameters_that_need_different_methods():
    rng, size = default_rng(4), (DRAWS // 2, 3)
    for draws, laws in [
        (rng.poisson([3, 50, 1e4], size), map(stats.poisson, [3, 50, 1e4])),
        (rng.binomial([5, 500, 50], np.array([0.5, 0.9, 0.9]), size), map(stats.binom, [5, 500, 50], [0.5, 0.9, 0.9])),
        (rng.gamma(xp.asarray([0.3, 1, 40]), size=size), map(stats.gamma, [0.3, 1, 40])),
    ]:
        for column, law in zip(host(draws).T, laws):
            assert_fits(column, law.cdf)


COV = np.array([[4.0, 1, -1], [1, 1, 0], [-1, 0, 3]])


def draws(rng, size=5):
    def given(values):
        return xp.asarray(values, dtype=xp.float32, device=rng.device)

    return [
        rng.exponential(given(2), size),
        rng.gamma(given(0.7), size=size),
        rng.beta(given(2), 3, size),
        rng.poisson(given([3, 12]), (size, 2)),
        rng.binomial(40, given(0.375), size),
        rng.multivariate_normal(given([0, 1, 2]), given(COV), size),
        rng.categorical(given([0, 1, -1]), size),
    ]


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(host(ours), host(theirs), rtol=1e-4, atol=1e-5, strict=True)


def test_seeds_keep_their_streams():
    last = [host(each).ravel()[-1] for each in draws(default_rng(0))]
    assert_allclose(last, [5.404423, 0.720458, 0.727816, 9, 17, 7.376625, 1], rtol=1e-5)


@pytest.mark.parametrize("device", DEVICES[1:])
def test_same_stream_on_every_device(device):
    assert_same(draws(default_rng(5, device=device)), draws(default_rng(5)))


def test_same_stream_under_jit():
    rng, reference, compiled = default_rng(5), default_rng(5), xp.jit(draws)
    for _ in range(2):
        assert_same(compiled(rng), draws(reference))


def test_the_way_of_retrying_does_not_show():
    whole, parts = default_rng(6), default_rng(6)
    assert_array_equal(host(whole.poisson(10, 20_000)[:1200]), host(xp.concat([parts.poisson(10, 400) for _ in "abc"])))


def test_lanes_draw_as_they_would_alone():
    def draw(rng, a):
        return rng.gamma(a, size=600), rng.binomial(30, 1 / a, 600), rng.categorical(xp.stack([a, -a]))

    parameters = xp.asarray([2.0, 9.0])
    stacked = xp.tree.map(lambda *each: xp.stack(each), default_rng(0), default_rng(1))
    alone = [draw(default_rng(seed), parameters[seed]) for seed in (0, 1)]
    assert_same(xp.vmap(draw)(stacked, parameters), map(xp.stack, zip(*alone)))
    rng = default_rng(7)
    assert_fits(host(xp.vmap(rng.poisson)(xp.full(DRAWS, 11.0))), stats.poisson(11).cdf)


@mpmath.workdps(25)
def quantile_slopes(a, x):
    """The first two derivatives by the shape of the gamma quantile that is `x` at `a`."""

    def moved(shape):
        def mismatch(log):
            return mpmath.gammainc(shape, 0, mpmath.exp(log), True) - mpmath.gammainc(a, 0, x, True)

        return mpmath.exp(mpmath.findroot(mismatch, (mpmath.log(x), mpmath.log(x) + 1e-6)))

    return np.array([mpmath.diff(moved, a, order, h=1e-12) for order in (1, 2)], float)


def test_a_gamma_draw_moves_with_its_quantile():
    shapes = xp.asarray([1e-3, 0.02, 0.5, 1, 4, 500])

    def draw(shape):
        return default_rng(8).gamma(shape, 2.0)

    first = xp.grad(lambda shape: xp.sum(draw(shape)))
    found = np.array([host(first(shapes)), host(xp.grad(lambda shape: xp.sum(first(shape)))(shapes))])
    for a, x, slopes in zip(host(shapes).tolist(), host(draw(shapes) / 2).tolist(), found.T):
        assert_allclose(slopes, 2 * quantile_slopes(a, x) if x else 0, rtol=1e-8)


def test_gradients_of_means():
    def means(a, b):
        rng = default_rng(9)
        return xp.mean(xp.stack([rng.beta(a, b, DRAWS), rng.gamma(a, b, DRAWS), rng.exponential(b, DRAWS)]), axis=1)

    a, b = xp.asarray(0.5), xp.asarray(2.0)
    assert_allclose(host(xp.jvp(lambda a: means(a, b), (a,), (xp.asarray(1.0),))[1]), [2 / 2.5**2, 2, 0], rtol=0.05)
    assert_allclose(host(xp.jvp(lambda b: means(a, b), (b,), (xp.asarray(1.0),))[1]), [-0.08, 0.5, 1], rtol=0.05)
    assert float(xp.grad(lambda a: default_rng(0).gamma(a))(0.0)) == 0
    assert float(xp.grad(lambda lam: lam + xp.astype(default_rng(0).poisson(lam), lam.dtype))(30.0)) == 1


@pytest.mark.parametrize("method", ["svd", "eigh", "cholesky"])
def test_multivariate_normal(method):
    scales = np.array([1e-12, 1, 1e12])
    x = host(default_rng(10).multivariate_normal([0, 5, 0], COV * np.outer(scales, scales), DRAWS, method=method))
    for direction in np.array([[1, 0, 0], [1, -2, 0], [1, 1, 1]]):
        assert_fits(x / scales @ direction, stats.norm(5 * direction[1], math.sqrt(direction @ COV @ direction)).cdf)

    def draw(mean, cov):
        return default_rng(0).multivariate_normal(mean, cov + cov.mT, (2, 2), method=method)

    xp.testing.check_grads(draw, xp.zeros(3), xp.asarray([COV, np.eye(3)]), order=2)


def test_singular_and_stacked_covariances():
    rng = default_rng(11)
    x = host(rng.multivariate_normal([0, 0, 7], [[1, 3, 0], [3, 9, 0], [0, 0, 0]], 50))
    assert_allclose(x[:, 1], 3 * x[:, 0], rtol=1e-12)
    assert set(x[:, 2]) == {7}
    x = host(rng.multivariate_normal(xp.zeros(3), np.stack([COV, np.eye(3)]), (DRAWS, 2)))
    assert_allclose([np.cov(x[:, 0].T), np.cov(x[:, 1].T)], [COV, np.eye(3)], atol=0.2)
    assert rng.multivariate_normal(xp.zeros((4, 3)), COV).shape == (4, 3)
    with pytest.warns(RuntimeWarning, match="cov must be symmetric"):
        xp.jit(lambda: rng.multivariate_normal([0, 0], [[1, 2], [2, 1]], check_valid="warn"))()
    assert np.isfinite(host(rng.multivariate_normal([0, 0], [[1, 2], [2, 1]], check_valid="ignore"))).all()


@PRECISIONS
def test_categorical(device):
    logits = np.array([[0, 1, -INF, 2, 0.5], [-INF, 1e4, 1e4 + 1, -1e30, -INF], [-1e30] * 5], np.float32)
    picks = host(default_rng(12, device=device).categorical(logits, (DRAWS, 3)))
    for column, chances in zip(picks.T, special.softmax(logits.astype(float), axis=1)):
        assert chances[column].all()
        assert_fits(column, np.cumsum(chances).round(12).take)
    assert_array_equal(host(default_rng(12, device=device).categorical(logits.T, (DRAWS, 3), axis=0)), picks)


def test_shapes_and_dtypes():
    rng = default_rng(0)
    assert [each.shape for each in draws(rng, 0)] == [(0,), (0,), (0,), (0, 2), (0,), (0, 3), (0,)]
    scalars = [
        rng.exponential(),
        rng.gamma(1),
        rng.beta(1, 1),
        rng.poisson(),
        rng.binomial(3.0, 1),
        rng.categorical([0]),
    ]
    assert [(each.shape, each.dtype) for each in scalars] == [((), xp.float64)] * 3 + [((), xp.int64)] * 3


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("exponential", [-1], "scale must be finite and not negative"),
        ("gamma", [[1, NAN]], "shape must be finite"),
        ("gamma", [1, [INF]], "scale must be finite"),
        ("gamma", [[1, 2], [1, 2, 3]], "do not broadcast"),
        ("beta", [1, 0], "b must be finite and positive"),
        ("poisson", [1e19], "lam must be in"),
        ("binomial", [-1, 0.5], "n must be a whole number"),
        ("binomial", [2**63, 0.5], "n must be a whole number"),
        ("binomial", [[2.5], 0.5], "n must be a whole number"),
        ("binomial", [2, NAN], "p must be in"),
        ("multivariate_normal", [0, 1], "mean must be an array of at least 1"),
        ("multivariate_normal", [[0, 0], COV], r"cov must have shape \(2, 2\)"),
        ("multivariate_normal", [[0, 0], [[1, 2], [2, 1]]], "cov must be symmetric"),
        ("multivariate_normal", [[0, 0], [[1, 0.5], [0, 1]]], "cov must be symmetric"),
        ("multivariate_normal", [[0], [[-1]]], "cov must be symmetric"),
        ("multivariate_normal", [[0], [[NAN]]], "cov must be finite"),
        ("categorical", [[0, NAN]], "logits must be finite"),
        ("categorical", [[[0, 0], [-INF, -INF]]], "not all -inf"),
        ("categorical", [np.zeros((2, 0))], "no categories"),
        ("categorical", [np.zeros((2, 3)), 3], "do not broadcast"),
        ("categorical", [[0, 0], None, 1], "axis 1"),
    ],
)
def test_refusals_leave_the_stream_alone(name, arguments, message):
    rng = default_rng(0)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        getattr(rng, name)(*arguments)
    assert int(rng.counter) == 0


def test_a_compiled_draw_refuses_nan_and_ends():
    rng = default_rng(0)
    with pytest.raises(ValueError, match="shape must be finite"):
        xp.jit(rng.gamma)(xp.asarray(NAN))
    assert int(rng.counter) == 0
