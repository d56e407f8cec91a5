"""`jacobian` in lanes gives what one backward pass for each row gives."""

import numpy as np
import pytest

import xparray as xp
from tests.control.support import assert_close, recorded
from xparray._transforms.autodiff import jacobians
from xparray._transforms.autodiff.backward import Backward

T = xp.linspace(-1.0, 1.0, 70)
P = xp.asarray([[0.5, 2.0], [1.0, -1.0]])


def row_by_row(f, x):
    y, pull = xp.vjp(f, x)
    return xp.reshape(
        xp.stack([pull(xp.reshape(unit, y.shape))[0] for unit in xp.unstack(xp.eye(y.size))]), y.shape + x.shape
    )


@xp.custom_vjp
def in_numpy(x):
    return xp.asarray(np.sin(xp.to_numpy(x)))


in_numpy.defvjp(lambda x: (in_numpy(x), x), lambda x, g: (xp.asarray(xp.to_numpy(g) * np.cos(xp.to_numpy(x))),))
clipped = xp.custom_vjp(lambda x: x)
clipped.defvjp(lambda x: (x, None), lambda _, g: (xp.clip(g, -0.5, 0.5),))

FUNCTIONS = {
    "square": lambda p: xp.linalg.inv(p) @ xp.sin(p),
    "tall": lambda p: xp.reshape(p[0, 0] * xp.exp(p[0, 1] * T) + p[1, 0], (7, 10)),
    "tall, at a special point": lambda p: xp.sqrt(xp.maximum(p[0, 0] * T, 0.0)),
    "reads values": lambda p: (p[0, :, None] * T)[1, :][T > 0] if p[0, 0] > 0 else p,
    "bwd reads values": lambda p: in_numpy(p) @ p,
    "bwd is not linear": lambda p: clipped(p[0, 0] * T),
    "loops": lambda p: xp.remat(lambda: xp.scan(lambda c, t: (xp.sin(c @ p + t), c), p, T[:3])[1])(),
}


@pytest.mark.parametrize("most_elements", [1 << 22, 210])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_rows(name, most_elements, monkeypatch):
    monkeypatch.setattr(jacobians, "_MOST_ELEMENTS", most_elements)
    f = FUNCTIONS[name]
    assert_close(xp.jacobian(f)(P), row_by_row(f, P))
    if "reads values" not in name:
        assert_close(recorded(xp.jacobian(f))(P), row_by_row(f, P))


@pytest.mark.parametrize(("name", "passes"), [("square", 1), ("tall", 2), ("bwd is not linear", 1)])
def test_the_passes_are_few(name, passes, monkeypatch):
    made, init = [], Backward.__init__
    monkeypatch.setattr(Backward, "__init__", lambda *given, **named: made.append(init(*given, **named)))
    xp.jacobian(FUNCTIONS[name])(P)
    assert len(made) == passes


def test_a_bwd_that_writes_runs_for_each_row():
    total = xp.zeros((2, 2))
    logged = xp.custom_vjp(lambda x: x)
    logged.defvjp(lambda x: (x, None), lambda _, g: (total.__iadd__(g) * 0 + g,))
    xp.jacobian(logged)(P)
    assert_close(total, xp.ones((2, 2)))


def test_it_nests_with_vmap():
    f, stack = FUNCTIONS["square"], xp.stack([P, P.T + 3])
    assert_close(xp.vmap(xp.hessian(f))(stack)[0, ...], row_by_row(xp.jacobian(f), P))
    assert_close(xp.jacobian(xp.vmap(f))(stack)[0, :, :, 0, ...], row_by_row(f, P))
