import importlib
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import xparray as xp

ON_GPU = os.environ.get("XPARRAY_TEST_GPU", "") not in ("", "0")
REPOSITORY = Path(__file__).parents[2]


def require_cupy():
    return pytest.importorskip("cupy", reason="CuPy is not installed; these tests need its wheel, but no GPU")


def require_double():
    require_cupy()
    if not shutil.which("g++"):
        pytest.skip("CuPy's test double needs g++")
    return importlib.import_module("tests.cuda.double")


def on_gpu(values, dtype=None, device="cuda"):
    return xp.asarray(np.array(values, dtype), device=device)


def assert_same(actual, expected, rtol=0.0, atol=0.0):
    """Compare the leaves of a result from a GPU with the CPU's, signs of zeros included if no tolerance is given."""
    for got, wanted in zip(xp.tree.leaves(actual), xp.tree.leaves(expected), strict=True):
        if not isinstance(wanted, xp.Array):
            assert got == pytest.approx(wanted)
            continue
        assert str(got.device).startswith("cuda:")
        got, wanted = xp.to_numpy(got), xp.to_numpy(wanted)
        if wanted.dtype.kind in "fc" and (rtol or atol):
            np.testing.assert_allclose(got, wanted, rtol, atol, strict=True)
            continue
        np.testing.assert_array_equal(got, wanted, strict=True)
        if wanted.dtype.kind == "f":
            np.testing.assert_array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


def compare(function, *inputs, device="cuda", **tolerance):
    """Check that `function` gives and writes on a GPU what it does on the CPU. `inputs` are NumPy arrays."""
    outcomes = []
    for place in (device, "cpu"):
        arrays = [xp.asarray(x, device=place, copy=True) for x in inputs]
        with np.errstate(all="ignore"):
            outcomes.append((function(*arrays), arrays))
    assert_same(*outcomes, **tolerance)


def shrunk(x):
    """A corner of a workload's input. Axes that were a quarter of another still are."""
    return x[tuple(slice({256: 8, 1024: 32}.get(size, 19)) for size in x.shape)].copy()
