"""The routines that loop, under `jit` and `vmap`."""

import math

import numpy as np
import pytest

import xparray as xp
from tests.control.support import recorded, region_of
from tests.sci.support import close, normal, on_host
from xparray.sci import inverse, nbody
from xparray.sci.integrate import odeint

X = xp.asarray(normal(2, 2))
LOOPS = {
    "rk4": lambda x, n, **o: odeint(lambda t, y: -y, x, xp.linspace(0, 1, n), method="rk4", substeps=n, **o),
    "dopri5": lambda x, n, **o: odeint(lambda t, y: -y, x, xp.linspace(0, 1, n), **o),
    "leapfrog": lambda x, n, **o: nbody.leapfrog(x, x, xp.ones(2), 0.1, n * n, record_every=n, **o),
    "landweber": lambda x, n, **o: inverse.landweber(x, x[0, :], iterations=n, **o).x,
    "discrepancy": lambda x, n, **o: inverse.landweber(x, x[0, :], iterations=n, noise_level=1e-9, **o).x,
}
LAYERS = {"LSTM": lambda x, n: xp.nn.LSTM(2, 3, bidirectional=True, rng=0)(xp.tile(x, (n, 1, 1)), lengths=[1, 2])}


@pytest.mark.parametrize("name", LOOPS | LAYERS)
def test_the_graph_does_not_grow_with_the_steps(name):
    few, many = (len(region_of(lambda x, n=n: (LOOPS | LAYERS)[name](x, n), X).nodes) for n in (3, 50))
    assert few == many


@pytest.mark.parametrize("name", LOOPS)
def test_progress_is_reported_by_every_call_of_a_compiled_loop(name):
    expected, seen = [], []
    LOOPS[name](X, 3, progress=lambda *report: expected.append(report))
    compiled = xp.jit(lambda x: LOOPS[name](x, 3, progress=lambda *report: seen.append(report)))
    compiled(X), compiled(X)
    np.testing.assert_allclose(seen, 2 * expected, 1e-6)
    assert list(map(type, seen[0])) == list(map(type, expected[0]))


@pytest.mark.parametrize("adjoint", [False, True])
@pytest.mark.parametrize("options", [{"method": "euler", "substeps": 3}, {}])
def test_a_gradient_reports_each_step_once(options, adjoint):
    def solve(x, seen):
        y = odeint(
            lambda t, y: -y, x, xp.arange(3.0) / 9, adjoint=adjoint, progress=lambda *r: seen.append(r), **options
        )
        return xp.sum(y)

    solve(X, expected := [])
    for run in (lambda f: f, recorded):
        run(xp.grad(lambda x, seen=(seen := []): solve(x, seen)))(X)
        np.testing.assert_allclose(seen, expected, 1e-6)


def test_an_f_that_reads_the_time_is_unrolled():
    def solve(x):
        return odeint(lambda t, y: y if t < 1 else -float(t) * y, x, xp.arange(3.0), method="rk4", substeps=2)

    close(on_host(xp.jit(solve)(X)), on_host(solve(X)), 1e-12)


def at_rest(y0, adjoint=False):
    return odeint(lambda t, y: -y, y0, xp.asarray([0.0, 10]), adjoint=adjoint)[-1]


@pytest.mark.parametrize(
    "slope",
    [
        xp.jit(xp.grad(at_rest)),
        recorded(xp.grad(lambda y0: at_rest(y0, True))),
        recorded(xp.grad(lambda y0: xp.scan(lambda _, y: (None, at_rest(y)), None, xp.stack([y0, y0]))[1][0])),
        lambda y0: xp.jvp(at_rest, (y0,), (xp.asarray(1.0),))[1],
        lambda y0: xp.vmap(xp.grad(at_rest))(xp.stack([y0, y0 + 1]))[0],
    ],
)
def test_every_way_to_a_gradient_chooses_steps_for_it(slope):
    (found,) = xp.tree.leaves(slope(xp.asarray(0.0)))
    assert float(found) == pytest.approx(math.exp(-10), rel=1e-4)


def test_each_lane_stops_by_itself():
    def solve(level):
        return inverse.landweber(X, X[0, :], noise_level=level, iterations=9).iterations

    levels = xp.asarray([1.0, 0.03, 0.0])
    assert on_host(xp.vmap(solve)(levels)).tolist() == [solve(level) for level in xp.unstack(levels)]


def test_only_what_a_derivative_follows_is_differentiated():
    def flags(x):
        seen.extend(map(xp.extra.is_differentiated, (x, xp.stop_gradient(x), X)))
        return xp.sum(x)

    for transform, expected in [
        (xp.jit, False),
        (xp.vmap, False),
        (xp.grad, True),
        (lambda f: xp.jit(xp.grad(f)), True),
    ]:
        seen = []
        transform(flags)(X + 0)
        assert seen == [expected, False, False]
