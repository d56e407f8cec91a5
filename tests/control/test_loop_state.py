"""A body may write to arrays from outside it, and a traced one may not change Python's own state."""

import random
from dataclasses import dataclass

import numpy as np
import pytest

import xparray as xp
from tests.control.support import Plain, assert_close, recorded
from xparray import extra, nn, optim

XS = xp.asarray([1.0, 2.0, 3.0])


@dataclass
class Settings:
    scale: int = 2


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        rng = xp.random.default_rng(0)
        self.settings = Settings()
        self.layers = nn.Sequential(nn.Linear(3, 4, rng=rng), nn.Dropout(0.3, rng=rng), nn.Linear(4, 1, rng=rng))
        self.mean = xp.zeros(3)

    def forward(self, x):
        self.mean[...] = xp.stop_gradient(0.9 * self.mean + 0.1 * xp.mean(x, axis=0))
        return self.settings.scale * self.layers(x - xp.stop_gradient(self.mean))


def trained(flow, run):
    model, rng = Model(), xp.random.default_rng(1)
    optimizer = optim.Adam(model, lr=0.01, eps=1e-3)

    @run
    def epoch(batches):
        def step(_, x):
            loss, gradient = xp.value_and_grad(lambda m: xp.mean((m(x) - rng.normal(size=(5, 1))) ** 2))(model)
            optimizer.step(model, gradient)
            return None, loss

        return flow.scan(step, None, batches)[1]

    batches = xp.asarray(np.random.default_rng(0).standard_normal((4, 5, 3)))
    losses = epoch(batches), epoch(batches)
    return losses, [leaf for leaf in xp.tree.leaves(model) if isinstance(leaf, xp.Array)], rng.random()


def test_an_epoch_is_one_call():
    assert_close(trained(xp, xp.jit), trained(Plain, lambda f: f), 1e-5)


def writes(flow, x):
    a = x * 1
    twin, view, untouched = xp.asarray(a, copy=True), a[1:], x * 2
    draws = xp.zeros((), dtype=xp.int64)

    def through_view(i, carry):
        view[...] *= twin[:2]
        return carry + a

    def test(carry):
        draws[...] += 1
        return draws < 4

    def clear():
        untouched[...] = 0

    def bump():
        twin[0] += 1

    first = flow.fori_loop(0, 3, through_view, x)
    second = flow.while_loop(test, lambda carry: carry * xp.astype(draws, xp.float64), x)
    flow.cond(x[0] > 5, clear, bump)
    return first, second, a, view, twin, untouched, xp.astype(draws, xp.float64)


def test_writes_through_views_in_tests_and_in_branches():
    def results(flow):
        return lambda x: (writes(flow, x), xp.grad(lambda x: sum(map(xp.sum, writes(flow, x))))(x))

    assert_close(recorded(results(xp))(XS), results(Plain)(XS))


def test_a_loop_may_write_to_what_is_differentiated():
    def slope(flow):
        def loss(x):
            flow.fori_loop(0, 2, lambda i, _: x.__setitem__(..., xp.sin(x)), None)
            return xp.sum(x)

        def f(x):
            x = x * 1
            return xp.grad(loss)(x), x

        return f

    assert_close(recorded(slope(xp))(XS), slope(Plain)(XS))


def test_a_failed_loop_leaves_outside_arrays_as_they_were():
    total = xp.zeros(3)

    def step(i, _):
        total[...] += 1
        extra.check(total[0] < 3, "too many")

    loop = xp.jit(lambda steps: xp.fori_loop(0, steps, step, None))
    with pytest.raises(ValueError, match="too many"):
        loop(xp.asarray(5))
    assert_close(total, np.zeros(3))
    loop(xp.asarray(2))
    assert_close(total, np.full(3, 2.0))


def test_a_failed_trace_can_be_caught():
    def f(x):
        state = x * 1

        def step(i, carry):
            state[...] = 0
            return carry[:1]

        with pytest.raises(TypeError):
            xp.fori_loop(0, 2, step, x)
        return state

    assert_close(recorded(f)(XS), XS)


def test_what_a_later_step_would_see_differently_is_refused():
    def stale_view(x):
        state = x * 1
        view = state[:1]
        return xp.fori_loop(0, 2, lambda i, c: (c + view, state.__setitem__(0, 5.0))[0], x)

    def written_xs(x):
        xs = x * 1
        return xp.scan(lambda c, row: (c + row, xs.__setitem__(2, 0.0)), 0.0, xs)[0]

    with pytest.raises(RuntimeError, match="through another view"):
        recorded(stale_view)(XS)
    with pytest.raises(ValueError, match="also scanned over"):
        recorded(written_xs)(XS)


class Clock:
    now = 0.0

    def tick(self):
        self.now += 0.5
        return self.now


def counter():
    count = 0

    def tick():
        nonlocal count
        count += 1
        return count

    return tick


def rebinding():
    held = {"x": xp.zeros(())}
    return lambda: held.update(x=held["x"] + 1) or held["x"]


def history():
    past = [1.0]
    return lambda: past.append(2 * past[-1]) or past[-1]


def numpy_array():
    state = np.zeros(1)
    return lambda: float(np.add(state, 1, out=state)[0])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = xp.zeros(())

    def forward(self):
        self.hidden = self.hidden + 1
        return self.hidden


@pytest.mark.parametrize(
    "make",
    [
        counter,
        rebinding,
        history,
        numpy_array,
        Recurrent,
        lambda: Clock().tick,
        lambda: iter([1.0, 2.0, 3.0]).__next__,
        lambda: (float(each) for each in range(9)).__next__,
        lambda: random.Random(0).random,
        lambda: np.random.default_rng(0).random,
        lambda: lambda: random.random(),
        lambda: lambda: np.random.rand(),
    ],
)
def test_python_state_is_refused_when_traced(make):
    source = make()
    assert float(xp.fori_loop(0, 2, lambda i, c: c + source(), 0.0)) > 0
    source = make()
    with pytest.raises(ValueError, match=r"fori_loop: .* changed .* traced once"):
        xp.jit(lambda x: xp.fori_loop(0, 2, lambda i, c: c + source(), x))(XS)
    source = make()
    with pytest.raises(ValueError, match=r"cond: .* changed .* traced once"):
        xp.jit(lambda x: xp.cond(x[0] > 0, lambda: x, lambda: x + source()))(XS)


def test_a_tally_is_refused_only_if_traced_code_reads_it():
    traces = {"body": 0}

    def f(x, divides):
        steps = 0

        def body(i, carry):
            traces["body"] += 1
            return carry + 1

        def counting(i, carry):
            nonlocal steps
            steps += 1
            return carry

        return xp.fori_loop(0, 3, counting, x) / steps if divides else xp.fori_loop(0, 3, body, x)

    assert_close(recorded(lambda x: f(x, False))(XS), XS + 3)
    assert traces == {"body": 1}
    with pytest.raises(ValueError, match="changed `steps`"):
        recorded(lambda x: f(x, True))(XS)


def test_a_routine_does_not_hide_the_state_of_a_function_that_it_was_given():
    seen = {"calls": 0}

    def slope(t, y):
        seen["calls"] = seen["calls"] + 1
        return xp.full_like(y, seen["calls"])

    ys = xp.jit(lambda y: xp.sci.integrate.odeint(slope, y, XS, method="rk4"))(XS[0])
    assert_close(xp.diff(ys, n=2), xp.asarray([4.0]))
