"""What `_core/backend.py` lists is all that a backend owes."""

import inspect

import pytest

import xparray as xp
from conformance.extension_cases import CASES
from tests.backends.opaque import OWED, OpaqueBackend
from tests.backends.support import GRADIENT_ROWS, check_gradient, check_values
from xparray._core.backend import Backend


@pytest.mark.parametrize("device", ["cpu", "sim:immutable", "opaque"])
def test_a_backend_has_every_owed_native(device):
    assert [name for name in OWED if xp.Device(device)._ops.find(name) is None] == []


def test_the_opaque_backend_has_nothing_but_what_is_owed():
    assert {
        name for name, each in vars(OpaqueBackend).items() if inspect.isfunction(each)
    } == Backend.__abstractmethods__


def test_every_function_has_its_values():
    for name in CASES:
        check_values("opaque", name, examples=3)


def test_every_function_has_its_gradient():
    for name, kind in GRADIENT_ROWS:
        check_gradient("opaque", name, kind)


def scribble(x):
    y = alias = x * 1.0
    y[0, ...] = x[1, ...]
    y[::-1, 1] += 2.0
    y[y > 6.5] = 0.0
    y[xp.asarray(True, device=x.device)] *= y
    y[xp.asarray(1, device=x.device), 1:] = 3.0
    y -= x
    return xp.sum(alias * x)


def test_writes_work_eagerly_and_under_grad():
    x = xp.reshape(xp.arange(6.0), (2, 3))
    for f in (scribble, xp.grad(scribble)):
        xp.testing.assert_close(f(x.to_device("opaque")).to_device("cpu"), f(x))
