"""The testing helpers on the devices that run only when asked for."""

import array_api_compat
import array_api_extra as xpx
import numpy as np
import pytest

import xparray as xp
from xparray.testing import assert_close, check_grads, check_portable


@pytest.fixture(params=["torch:cpu", "jax", "dask"])
def library(request):
    pytest.importorskip(request.param.partition(":")[0])
    return request.param


def writes_through_a_view(x):
    y = x * 0
    row = y[0, ...]
    row += 1.0
    return y


def centered(x):
    return x - array_api_compat.array_namespace(x).mean(x, axis=0)


def sample(device="cpu"):
    return xp.asarray([[1.0, 2.0], [4.0, 8.0]], dtype=xp.float32, device=device)


def test_the_immutable_device_shows_a_write_through_a_view():
    check_portable(centered, sample(), devices=["sim:immutable"])
    with pytest.raises(AssertionError, match="on sim:immutable, sim:immutable under jit:\n.*do not agree"):
        check_portable(writes_through_a_view, sample(), devices=["sim:immutable"])


@pytest.mark.parametrize("native", [False, True])
def test_check_portable_runs_on_a_library(library, native):
    kinds = set()
    check_portable(lambda x: kinds.add(type(x)) or centered(x), sample(), devices=[library], jit=False, native=native)
    assert kinds == {xp.Array, type(xp.to_native(sample(library))) if native else xp.Array}
    if library != "torch:cpu":
        with pytest.raises(AssertionError, match="do not agree"):
            check_portable(writes_through_a_view, sample(), devices=[library], jit=False, native=native)


def test_a_library_s_default_dtypes_pass_unless_an_argument_is_wider(library):
    def defaults(x):
        namespace = array_api_compat.array_namespace(x)
        return namespace.argmax(x), namespace.ones(2)

    check_portable(defaults, sample(), devices=[library], native=True)
    if library == "torch:cpu":
        with pytest.raises(AssertionError, match="float32, expected float64"):
            check_portable(defaults, xp.ones(2), devices=[library], native=True)


def test_the_helpers_take_a_librarys_arrays(library):
    x = xp.to_native(sample(library))
    for expected in (x, sample(), xp.to_numpy(sample()), [[1, 2], [4, 8]]):
        assert_close({"x": x}, {"x": expected})
    assert_close(sample(), x)
    with pytest.raises(AssertionError, match="4 of 4 values"):
        assert_close(x + 1, x)
    with pytest.raises(AssertionError, match="dtype is float32, expected float64"):
        assert_close(x, np.ones((2, 2)))
    check_portable(centered, x, devices=["sim:gpu"], jit=False)
    check_grads(lambda x: centered(x) ** 2, x)


def test_correct_code_passes_on_each_device_of_the_fixture(xp_device):
    x = xp.asarray([-1.0, 4.0], device=xp_device)
    assert_close(xpx.apply_where(x > 0, x, xp.sqrt, fill_value=0.0), [0, 2])
