"""`odeint(method="stiff")` against SciPy and closed forms."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import xparray as xp
from tests.sci.support import call, close, on_host
from xparray.sci import _steppers
from xparray.sci.integrate import odeint

RATES = np.array([0.04, 1e4, 3e7])


def robertson(t, y, rates, namespace=xp):
    slow, middle, fast = rates[0] * y[0], rates[1] * y[1] * y[2], rates[2] * y[1] ** 2
    return namespace.stack([middle - slow, slow - middle - fast, fast])


def van_der_pol(t, y, mu, namespace=xp):
    return namespace.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])


def reference(f, y0, t, parameter):
    return solve_ivp(f, (t[0], t[-1]), y0, "LSODA", t, args=(parameter, np), rtol=1e-10, atol=1e-16).y.T


def test_robertson_for_several_rates_at_once():
    t, rates = [0, 1e-3, 40, 1e7], RATES * [[1, 1, 1], [2, 0.5, 0.1]]
    solve = xp.vmap(lambda k: odeint(robertson, xp.asarray([1.0, 0, 0]), xp.asarray(t), (k,), "stiff", atol=1e-13))
    for found, each in zip(on_host(xp.jit(solve)(xp.asarray(rates))), rates):
        close(found, reference(robertson, [1, 0, 0], t, each), 1e-5, 1e-13)


def test_van_der_pol_and_its_gradient():
    def final(mu):
        return odeint(van_der_pol, xp.asarray([2.0, 0]), xp.asarray([0.0, 2000]), (mu,), "stiff")[-1, 0]

    value, slope = xp.jit(xp.value_and_grad(final))(xp.asarray(1000.0))
    below, at, above = (reference(van_der_pol, [2, 0], [0, 2000], mu)[-1, 0] for mu in (999, 1000, 1001))
    assert float(value) == pytest.approx(at, rel=1e-4)
    assert float(slope) == pytest.approx((above - below) / 2, rel=1e-3)


def test_it_is_of_fourth_order_with_time_in_the_equation():
    def error(h):
        def f(t, y):
            return [-2 * t * y[0] ** 2]

        y = [xp.asarray(0.8)]
        step = _steppers.ADAPTIVE["stiff"].step(f, _steppers.Span(0.5, h, 0.5 + h), y, f(0.5, y))
        return abs(float(step.y[0]) - 1 / (1 + (0.5 + h) ** 2))

    assert math.log2(error(0.02) / error(0.01)) == pytest.approx(5, abs=0.2)


def test_a_state_that_follows_its_forcing_is_right_at_every_time():
    t = np.linspace(0, 6, 13)
    y = call(odeint, lambda t, y: -1e8 * (y - xp.cos(t)) - xp.sin(t), np.array(1.0), t, method="stiff", max_steps=50)
    close(y, np.cos(t), 0, 1e-6)


def test_an_f_that_reads_the_time():
    y = call(odeint, lambda t, y: -float(t) * y, np.array(1.0), np.array([0.0, 1]), method="stiff")
    close(y, np.exp([0, -0.5]), 1e-5)


def test_a_conserved_sum_in_steps_far_longer_than_rounding_resolves():
    y = call(odeint, lambda t, y: 1e9 * (xp.flip(y) - y), np.array([1.0, 0]), np.array([0, 1e12]), method="stiff")
    close(y[-1], np.full(2, 0.5), 1e-6)


def test_trees_of_any_precision_backwards_and_not_holomorphic():
    y0, t = {"wave": np.array([[1 + 2j]]), "count": np.float32([1, 2])[:]}, np.array([0, -0.3])
    y = call(odeint, lambda t, y: {"wave": xp.conj(y["wave"]), "count": y["count"]}, y0, t, method="stiff", rtol=1e-5)
    close(y["wave"][:, 0, 0], np.exp(t) + 2j * np.exp(-t), 1e-4)
    close(y["count"], np.float32(np.exp(t)[:, None] * [1, 2]), 1e-4)


@pytest.mark.parametrize("adjoint", [False, True])
def test_the_gradient_at_an_equilibrium(adjoint):
    def final(y0):
        return odeint(lambda t, y: -y, y0, xp.asarray([0.0, 3]), method="stiff", rtol=1e-3, adjoint=adjoint)[-1]

    assert float(xp.grad(final)(xp.asarray(0.0))) == pytest.approx(math.exp(-3), rel=2e-3)


def test_it_says_why_it_stopped():
    solve = xp.jit(
        lambda y0, t: odeint(lambda t, y: 1 - xp.sqrt(1 - t) * y * xp.cos(t * y), y0, t, method="stiff", max_steps=300)
    )
    with pytest.raises(RuntimeError, match=r"stiff stopped at t = 1: .*\n.*NaN"):
        solve(xp.asarray(1.0), xp.asarray([0.0, 2, 3]))
    with pytest.raises(RuntimeError, match="max_steps=300 are used up"):
        solve(xp.asarray(1.0), xp.asarray([0.0, -1e3, -2e3]))
    with pytest.raises(ValueError, match="f gives NaN at y0"):
        solve(xp.asarray(1.0), xp.asarray([2.0, 3, 4]))
