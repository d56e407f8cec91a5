import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import xparray as xp
from tests.sci.support import call, close, normal, on_host
from xparray.sci.integrate import ODEBlock, odeint


def forced_oscillator(t, y, mu, namespace=xp):
    return namespace.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0] + namespace.sin(t)])


def reference(t):
    return solve_ivp(forced_oscillator, t[[0, -1]], [2, 0], "DOP853", t, args=(0.5, np), rtol=1e-13, atol=1e-13).y.T


@pytest.mark.parametrize("t", [np.linspace(0, 6, 40), np.array([1.0, 0.9, -0.5])])
def test_dopri5_equals_solve_ivp(t):
    close(call(odeint, forced_oscillator, np.array([2.0, 0]), t, (0.5,), rtol=1e-9, atol=1e-11), reference(t), 0, 1e-7)


def test_dopri5_takes_as_many_steps_as_rk45_however_many_times_are_asked_for():
    calls = []
    t = np.linspace(0, 6, 200)
    call(odeint, lambda t, y: calls.append(t) or forced_oscillator(t, y, 0.5), np.array([2.0, 0]), t)
    assert len(calls) == solve_ivp(forced_oscillator, (0, 6), [2, 0], args=(0.5, np), rtol=1e-6, atol=1e-9).nfev


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("rk4", 4)])
def test_fixed_steps_converge_at_their_order(method, order):
    t = np.array([0, 0.4, 1.0])
    coarse, fine = (
        np.abs(call(odeint, forced_oscillator, np.array([2.0, 0]), t, (0.5,), method, substeps=n) - reference(t)).max()
        for n in (16, 32)
    )
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.2)


def test_progress_counts_steps_or_the_time_covered():
    def reports(**options):
        seen = []
        call(odeint, lambda t, y: -y, np.ones(1), np.array([5.0, 4, 2]), progress=lambda *r: seen.append(r), **options)
        return seen

    assert reports(method="euler", substeps=2) == [(1, 4), (2, 4), (3, 4), (4, 4)]
    adaptive = reports()
    assert len(adaptive) > 5 and adaptive == sorted(adaptive) and adaptive[-1] == (3, 3)


@pytest.mark.parametrize("unit", [1e-18, 1e12])
def test_dopri5_is_as_accurate_in_any_unit_of_time(unit):
    y = call(odeint, lambda t, y: -y / unit, np.ones(1), unit * np.arange(6.0))
    close(y[:, 0], np.exp(-np.arange(6.0)), 1e-5)


def test_complex_trees():
    t = np.linspace(0, 2, 4)
    y0 = {"wave": np.array([1 + 0j]), "count": np.array(1)}
    y = call(odeint, lambda t, y: {"wave": 1j * y["wave"], "count": t}, y0, t)
    close(y["wave"][:, 0], np.exp(1j * t), 1e-5)
    close(y["count"], 1 + t**2 / 2)


def test_a_float32_state_stays_float32_with_distant_float64_times():
    y = call(odeint, lambda t, y: -y, np.ones(2, np.float32), np.array([1e9, 1e9 + 1]))
    close(y[-1], np.full(2, np.exp(-1), np.float32), 1e-5)


def test_dopri5_says_why_it_stopped():
    y0, t = xp.asarray(1.0), xp.asarray([0.0, 2.0])
    with pytest.raises(RuntimeError, match=r"t = (0.999|1.000).*\n.*blows up"):
        odeint(lambda t, y: y * y, y0, t, rtol=1e-3)
    with pytest.raises(RuntimeError, match=r"t = 0.5: .*\n.*NaN"):
        odeint(lambda t, y: xp.where(t > 0.5, xp.nan, y), y0, t)
    with pytest.raises(RuntimeError, match="max_steps=20 .*\n.*stiff"):
        odeint(lambda t, y: -1e4 * y, y0, t, max_steps=20)


@pytest.mark.parametrize("options", [{"method": "rk4", "substeps": 12}, {"method": "dopri5", "rtol": 1e-8}])
@pytest.mark.parametrize("unit", [1.0, 0.6 + 0.8j])
def test_adjoint_gradients_equal_direct_ones(options, unit):
    def loss(y0, t, parameters, adjoint):
        def f(t, y, parameters, power):
            return xp.sin(parameters["matrix"] @ y) * t**power - parameters["decay"] * y

        y = odeint(f, y0, t, (parameters, 2), adjoint=adjoint, **options)
        return xp.sum(xp.abs(y - 1) ** 2)

    parameters = {"matrix": xp.asarray(unit * normal(2, 2)), "decay": xp.asarray(0.3)}
    args = xp.asarray(unit * normal(2, seed=1)), xp.asarray([0.2, 0.5, 0.9]), parameters
    direct, adjoint = (xp.tree.leaves(on_host(xp.grad(loss, (0, 1, 2))(*args, flag))) for flag in (False, True))
    for actual, expected in zip(adjoint, direct, strict=True):
        close(actual, expected, 1e-4, 1e-6)


def test_the_adjoint_reaches_a_module_passed_as_f_and_refuses_a_closure():
    class Decay(xp.nn.Module):
        def __init__(self):
            self.rate = xp.asarray(0.5)

        def forward(self, t, y):
            return -self.rate * y

    y0, t = xp.asarray(1.0), xp.asarray([0.0, 2.0])
    close(float(xp.grad(lambda f: odeint(f, y0, t, adjoint=True)[-1])(Decay()).rate), -2 * np.exp(-1), 1e-5)
    with pytest.raises(ValueError, match="as an ordinary argument"):
        xp.grad(lambda rate: odeint(lambda t, y: -rate * y, rate, t, adjoint=True)[-1])(y0)


def test_adjoint_memory_does_not_grow_with_the_steps():
    def peak(steps, adjoint):
        def loss(y0):
            y = odeint(lambda t, y: xp.sin(y), y0, xp.asarray([0.0, 1.0]), (), "euler", substeps=steps, adjoint=adjoint)
            return xp.sum(y)

        tracemalloc.start()
        xp.grad(loss)(xp.ones(2000))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1, True)
    assert peak(200, True) < 1.2 * peak(10, True)
    assert peak(200, False) > 5 * peak(10, False)


@pytest.mark.parametrize("options", [{"steps": 30}, {"method": "dopri5", "rtol": 1e-8, "atol": 1e-10}])
def test_ode_block_follows_its_equation(options):
    block, x = ODEBlock(3, degree=3, duration=2.0, rng=0, **options), normal(3)
    weight, bias = on_host((block.weight, block.bias))

    def slope(t, y):
        return np.tanh(np.polynomial.chebyshev.chebval(t - 1, weight @ y + bias))

    close(call(block, x[None])[0], solve_ivp(slope, (0, 2), x, rtol=1e-10, atol=1e-12).y[:, -1], 0, 1e-5)


def test_ode_block_gradients_with_and_without_the_adjoint():
    x = xp.asarray(normal(4, 3))
    direct, adjoint = (xp.grad(lambda b: xp.sum(b(x) ** 2))(ODEBlock(3, rng=0, adjoint=flag)) for flag in (False, True))
    assert xp.all(xp.any(direct.weight != 0, axis=(1, 2)))
    xp.testing.assert_close(adjoint.state_dict(), direct.state_dict(), rtol=0, atol=2e-3)


def test_ode_block_pickles():
    block, x = ODEBlock(2, degree=0, rng=0), xp.ones((1, 2))
    assert xp.all(pickle.loads(pickle.dumps(block))(x) == block(x))
