"""Gradients of SciPy's own code, unchanged."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xparray as xp

scipy = pytest.importorskip("scipy")

FUNCTIONS = {
    "logsumexp": lambda x: scipy.special.logsumexp(x, axis=1),
    "logsumexp, weighted": lambda x: scipy.special.logsumexp(x[0, :], b=x[1, :] ** 2),
    "softmax": lambda x: scipy.special.softmax(x, axis=1),
    "zscore": lambda x: scipy.stats.zscore(x, axis=1),
    "skew": lambda x: scipy.stats.skew(x, axis=1),
    "trapezoid": lambda x: scipy.integrate.trapezoid(x[0, :], x[1, :]),
    "fftconvolve": lambda x: scipy.signal.fftconvolve(x[0, :], x[1, :3]),
    "rosen": lambda x: scipy.optimize.rosen(x[0, :]),
}
plain_and_jitted = pytest.mark.parametrize("wrap", [lambda f: f, xp.jit], ids=["plain", "jit"])


@plain_and_jitted
@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradient_matches_differences_of_scipy_on_numpy(name, wrap):
    f, rng = FUNCTIONS[name], np.random.default_rng(0)
    x = rng.normal(size=(2, 5))
    weights = np.asarray(rng.normal(size=np.shape(f(x))))
    steps = 1e-6 * np.eye(x.size).reshape(x.size, *x.shape)
    expected = [np.sum(weights * (f(x + step) - f(x - step))) / 2e-6 for step in steps]
    gradient = wrap(xp.grad(lambda a, w: xp.sum(w * f(a))))(xp.asarray(x), xp.asarray(weights))
    assert_allclose(np.asarray(gradient).ravel(), expected, rtol=1e-6, atol=1e-7)


@plain_and_jitted
def test_logsumexp_with_tied_largest_values(wrap):
    x = np.array([1.0, 3.0, 3.0])
    assert_allclose(wrap(xp.grad(scipy.special.logsumexp))(xp.asarray(x)), scipy.special.softmax(x))


@plain_and_jitted
def test_rosen_matches_rosen_der(wrap):
    x = np.linspace(-1.0, 2.0, 7)
    assert_allclose(wrap(xp.grad(scipy.optimize.rosen))(xp.asarray(x)), scipy.optimize.rosen_der(x), rtol=1e-13)


def test_the_fitting_example_finds_the_true_parameters(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "fit_with_scipy.py"), run_name="__main__")
    found = [float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[1:]]
    assert_allclose(found, list(example["TRUTH"].values()), atol=0.02)
