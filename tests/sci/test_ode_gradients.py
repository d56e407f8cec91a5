"""Gradients of `odeint` against closed forms and SciPy, above all where the solution alone needs no small steps."""

import functools
import math
import tracemalloc
import types

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import xparray as xp
from tests.sci.support import close, on_host
from xparray.sci import _adjoint
from xparray.sci.integrate import odeint

both_ways = pytest.mark.parametrize("adjoint", [False, True])


def number(value):
    return xp.asarray(float(value))


def times(*values):
    return xp.asarray(values, dtype=xp.float64)


@both_ways
@pytest.mark.parametrize(("rest", "sign"), [(0, 1), (1e-12, 1), (3, 1), (0, -1)])
def test_by_the_start_at_an_equilibrium(adjoint, rest, sign):
    def final(y0):
        return odeint(lambda t, y: sign * (round(rest) - y), y0, times(0, 10 * sign), adjoint=adjoint)[-1]

    value, gradient = xp.value_and_grad(final)(number(rest))
    assert float(gradient) == pytest.approx(math.exp(-10), rel=1e-4)
    assert value == final(number(rest))


@both_ways
@pytest.mark.parametrize("t", [(0, 30), (0, 7, 14)])
def test_a_dissipative_problem(adjoint, t):
    gradient = xp.grad(lambda k: odeint(lambda t, y, k: 1 - k * y * y, number(0), times(*t), (k,), adjoint=adjoint)[-1])
    assert float(gradient(number(1))) == pytest.approx(-0.5, rel=1e-5)


def test_a_second_derivative_where_the_first_vanishes():
    second = xp.grad(xp.grad(lambda k: odeint(lambda t, y: k * k - y, number(0), times(0, 10))[-1]))
    assert float(second(number(0))) == pytest.approx(2 - 2 * math.exp(-10), rel=1e-3)


@pytest.mark.parametrize("method", ["euler", "rk4"])
def test_the_adjoint_of_fixed_steps_is_the_direct_gradient(method):
    def loss(k, adjoint):
        y = odeint(lambda t, y, k: 1 - k * y * y, 0.1 * k, times(0, 1, 9), (k,), method, substeps=23, adjoint=adjoint)
        return xp.sum(y)

    close(*(on_host(xp.grad(loss)(number(1), flag)) for flag in (True, False)), 1e-12)


@both_ways
@pytest.mark.parametrize(
    ("matrix", "start", "end"),
    [
        ([[0, 1], [-4, 0]], [0, 0], math.pi),
        ([[0, 1], [-4, -0.5]], [1, 0], 2),
        ([[-60, 59], [0, -1]], [2, 1], 1),
    ],
)
def test_oscillating_and_stiff_linear_systems(adjoint, matrix, start, end):
    matrix, start, weights = np.array(matrix, float), np.array(start, float), np.array([1.0, 0.3])

    def loss(y0, t, a):
        return odeint(lambda t, y, a: a @ y, y0, t, (a,), adjoint=adjoint)[-1, :] @ xp.asarray(weights)

    found = on_host(xp.grad(loss, (0, 1, 2))(xp.asarray(start), times(0, end / 2, end), xp.asarray(matrix)))
    flow = expm(end * matrix)
    rate = weights @ matrix @ flow @ start
    # The corner of this exponential is the derivative of the exponential of its diagonal block.
    by_matrix = expm(end * np.block([[matrix.T, np.outer(weights, start)], [0 * matrix, matrix.T]]))[:2, 2:]
    for actual, expected in zip(found, [weights @ flow, np.array([-rate, 0, rate]), by_matrix]):
        close(actual, expected, 2e-5, 2e-5)


@both_ways
def test_van_der_pol_equals_scipys_sensitivities(adjoint):
    def with_sensitivity(t, state):
        y, v, dy, dv = state
        return [v, 3 * (1 - y * y) * v - y, dv, (1 - y * y) * (v + 3 * dv) - (6 * y * v + 1) * dy]

    def f(t, y, mu):
        return xp.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])

    expected = solve_ivp(with_sensitivity, (0, 3), [2, 0, 0, 0], "DOP853", rtol=1e-11, atol=1e-12).y[2, -1]
    found = xp.grad(lambda mu: odeint(f, times(2, 0), times(0, 3), (mu,), adjoint=adjoint)[-1, 0])(number(3))
    assert float(found) == pytest.approx(expected, rel=2e-5)


def forced(t, y, amplitude):
    return amplitude * xp.cos(12 * t)


class Forced(xp.nn.Module):
    def __init__(self, amplitude):
        self.amplitude = amplitude

    def forward(self, t, y):
        return forced(t, y, self.amplitude)


def through_an_object(amplitude):
    holder = types.SimpleNamespace(values={"amplitude": [amplitude]})
    holder.itself = holder
    return lambda t, y: forced(t, y, holder.values["amplitude"][0])


WAYS_IN = {
    "args": lambda a: {"f": forced, "args": (a,)},
    "args, adjoint": lambda a: {"f": forced, "args": (a,), "adjoint": True},
    "closure": lambda a: {"f": lambda t, y: forced(t, y, a)},
    "default": lambda a: {"f": lambda t, y, a=a: forced(t, y, a)},
    "jitted closure": lambda a: {"f": xp.jit(lambda t, y: forced(t, y, a))},
    "partial": lambda a: {"f": functools.partial(forced, amplitude=a)},
    "method": lambda a: {"f": Forced(a).forward},
    "object": lambda a: {"f": through_an_object(a)},
    "gradient": lambda a: {"f": xp.grad(lambda t, y: y * forced(t, y, a), 1)},
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_forcing_that_is_switched_off(way):
    found = xp.grad(lambda a: odeint(y0=number(0), t=times(0, 1), **WAYS_IN[way](a))[-1])(number(0))
    assert float(found) == pytest.approx(math.sin(12) / 12, rel=1e-5)


def test_a_parameter_that_cannot_be_found_still_gets_its_gradient():
    def final(level):
        class Settings:
            target = level

        return odeint(lambda t, y: Settings.target - y, number(0), times(0, 8))[-1]

    assert float(xp.grad(final)(number(0))) == pytest.approx(1 - math.exp(-8), rel=1e-5)


@both_ways
@pytest.mark.parametrize(("dtype", "scale"), [(xp.float64, 1e-15), (xp.float32, 1.0), (xp.complex128, 1e8)])
def test_any_precision_and_size_of_loss(adjoint, dtype, scale):
    def loss(y0):
        return scale * xp.real(odeint(lambda t, y: -y, y0, times(0.1, 5.1), adjoint=adjoint)[-1])

    assert complex(xp.grad(loss)(xp.zeros((), dtype=dtype))) / scale == pytest.approx(math.exp(-5), rel=2e-5)


@both_ways
def test_second_derivatives(adjoint):
    def final(y0, t):
        return odeint(lambda t, y: y * y - y, y0, t, rtol=1e-5, adjoint=adjoint)[-1]

    decay = math.exp(-2)
    curvature = xp.grad(xp.grad(lambda y0: final(y0, times(0, 2)) + final(y0, times(0, 2)) ** 2))(number(0))
    assert float(curvature) == pytest.approx(2 * decay * (1 - decay) + 2 * decay**2, rel=1e-3)
    # From 1/2 the solution is 1 / (1 + exp(t)).
    y = 1 / (1 + math.e)
    by_times = on_host(xp.jacobian(xp.grad(final, 1), 1)(number(0.5), times(0, 1)))
    close(by_times, (2 * y - 1) * (y * y - y) * np.array([[1.0, -1], [-1, 1]]), 2e-3)


@both_ways
def test_a_pullback_is_differentiated_at_a_zero_cotangent(adjoint):
    def pulled_back(cotangent):
        return xp.vjp(lambda y0: odeint(lambda t, y: -y, y0, times(0, 4), adjoint=adjoint)[-1], number(0))[1](cotangent)

    assert float(xp.grad(lambda g: pulled_back(g)[0])(number(0))) == pytest.approx(math.exp(-4), rel=1e-5)


@both_ways
def test_times_that_differ_by_less_than_their_distance_from_the_first(adjoint):
    found = xp.grad(lambda t: odeint(lambda t, y: y, number(1), t, adjoint=adjoint)[1])(times(1, 1e-20, 0))
    close(on_host(found), np.array([-1, 1, 0]) / math.e, 1e-4, 1e-9)


def test_a_gradient_that_needs_too_many_steps_says_so():
    with pytest.raises(RuntimeError, match="max_steps=20 are used up for the gradient"):
        xp.grad(lambda y0: odeint(lambda t, y: -1e4 * y, y0, times(0, 1), max_steps=20)[-1])(number(0))


def test_a_nan_from_the_loss_spreads_through_the_adjoint():
    gradient = xp.grad(lambda y0: xp.nan * odeint(lambda t, y: -y, y0, times(0, 1), adjoint=True)[-1])
    assert xp.isnan(gradient(number(1)))


@pytest.mark.parametrize("count", [1, 2, 10, 11, 12, 67, 1000])
def test_checkpoints_give_every_state_in_few_sweeps(count):
    taken = []
    states = _adjoint.in_reverse(lambda index, state: taken.append(index) or state + index, 0, count)
    assert list(states) == [(index, index * (index - 1) // 2) for index in reversed(range(count))]
    assert len(taken) <= 4 * count


def test_adaptive_adjoint_memory_does_not_grow_with_the_steps(monkeypatch):
    def loss(y0, end):
        return xp.sum(odeint(lambda t, y: y, y0, times(0, end), rtol=1e-3, adjoint=True))

    def peak(end):
        tracemalloc.start()
        xp.grad(loss)(xp.ones(5000), end)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    monkeypatch.setattr(_adjoint, "_CHECKPOINTS", 3)
    xp.grad(loss)(xp.ones(5000), 0.1)
    assert peak(16) < 1.15 * peak(4)


@pytest.mark.parametrize("options", [{"method": "rk4", "substeps": 10}, {"method": "euler", "substeps": 7}, {}])
@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("f4", "f4"), ("f4", "f8")])
def test_f_is_called_only_within_the_interval(options, dtypes):
    y0, seen = xp.asarray(np.ones((), dtypes[0])), []

    def f(t, y):
        seen.append(float(t))
        return 1e-3 * y

    def final(y0, ends, adjoint=False):
        return odeint(f, y0, xp.asarray(ends), adjoint=adjoint, **options)[-1]

    intervals = [(0.3, 0), (0.1, 0.7), (0.7, 0.1), (-0.3, 1e-9), *np.random.default_rng(0).normal(size=(8, 2))]
    for index, ends in enumerate(np.array(intervals, dtypes[1])):
        final(y0, ends)
        if index < 2:
            xp.grad(final)(y0, ends, adjoint=bool(index))
        assert float(ends.min()) <= min(seen) and max(seen) <= float(ends.max())
        seen.clear()


def test_a_root_of_the_time_down_to_zero():
    y = odeint(lambda t, y: xp.sqrt(t), number(0), times(0.3, 0), method="rk4", substeps=10)
    assert float(y[-1]) == pytest.approx(-(0.3**1.5) / 1.5, rel=2e-3)


@both_ways
def test_an_f_without_a_forward_derivative_warns(adjoint):
    negated = xp.custom_vjp(lambda y: number(-float(y)))
    negated.defvjp(lambda y: (negated(y), None), lambda _, g: (number(-float(g)),))
    with pytest.warns(UserWarning, match="only the solution's error"):
        found = xp.grad(lambda y0: odeint(lambda t, y: negated(y), y0, times(0, 1), adjoint=adjoint)[-1])(number(1))
    assert float(found) == pytest.approx(1 / math.e, rel=1e-5)


@pytest.mark.parametrize("way", ["closure", "method"])
def test_a_forcing_that_is_switched_off_under_jit(way):
    found = xp.jit(xp.grad(lambda a: odeint(y0=number(0), t=times(0, 1), **WAYS_IN[way](a))[-1]))(number(0))
    assert float(found) == pytest.approx(math.sin(12) / 12, rel=1e-5)
