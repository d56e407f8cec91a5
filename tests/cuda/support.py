import contextlib
import importlib
import os
import re
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import xparray as xp
from xparray._compiler.cuda import layout, stages
from xparray._compiler.cuda.kernels import ENTRY

ON_GPU = os.environ.get("XPARRAY_TEST_GPU", "") not in ("", "0")
REPOSITORY = Path(__file__).parents[2]


def require_cupy():
    return pytest.importorskip("cupy", reason="CuPy is not installed; these tests need its wheel, but no GPU")


def require_double():
    require_cupy()
    if not shutil.which("g++"):
        pytest.skip("CuPy's test double needs g++")
    return importlib.import_module("tests.cuda.double")


def assemble(ptx, folder):
    """Gives the report of ptxas, for the architecture that the PTX names."""
    architecture = re.search(r"\.target (sm_\d+)", ptx)[1]
    (folder / "kernel.ptx").write_text(ptx)
    command = ["ptxas", "-v"] if shutil.which("ptxas") else ["nvcc", "-cubin", "-Xptxas=-v"]
    if not shutil.which(command[0]):
        pytest.skip("neither ptxas nor nvcc is installed")
    command += [f"-arch={architecture}", "kernel.ptx", "-o", "kernel.cubin"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    assert f"'{ENTRY}' for '{architecture}'" in done.stderr + done.stdout
    # Each of these would round otherwise than the CPU, or need a library that is not linked.
    assert not re.search(r"\.ftz|\.approx|\.full|\.extern|\s(add|sub|mul)\.f(32|64)", ptx)
    return done.stderr + done.stdout


def against_eager(function, *inputs, **tolerance):
    """Check `function` under jit on the GPU against its eager self on the CPU."""
    jitted = xp.jit(function)
    compare(lambda *args: (function if str(args[0].device) == "cpu" else jitted)(*args), *inputs, **tolerance)
    return jitted


def on_gpu(values, dtype=None, device="cuda"):
    return xp.asarray(np.array(values, dtype), device=device)


def assert_same(actual, expected, rtol=0.0, atol=0.0):
    """Compare the leaves of a result from a GPU with the CPU's, signs of zeros included if no tolerance is given."""
    for got, wanted in zip(xp.tree.leaves(actual), xp.tree.leaves(expected), strict=True):
        if not isinstance(wanted, xp.Array):
            assert got == pytest.approx(wanted)
            continue
        assert str(got.device).startswith("cuda:")
        assert str(got.device) == f"cuda:{xp.to_native(got).device.id}"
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


@contextlib.contextmanager
def small_gpu():
    """Let small arrays through the layouts and stages that are meant for large ones."""
    with (
        mock.patch.multiple(layout, ENOUGH_THREADS=4096, _TERMS=1, _MIN_PARTS=2),
        mock.patch.multiple(stages, _LAUNCH_WORK=0, _LAUNCH_TERMS=1, _FEW_TERMS=5, _FEW_IN_ALL=16, _OFTEN=4),
    ):
        yield


def shrunk(x):
    """A corner of a workload's input. Axes that were a quarter of another still are."""
    return x[tuple(slice({256: 8, 1024: 32}.get(size, 19)) for size in x.shape)].copy()


def address(x):
    return xp.to_native(x).data.ptr


class Exporter:
    """Another library's array, which has just the named protocols."""

    def __init__(self, array, *names):
        self.array, self.names = array, names

    def __getattr__(self, name):
        if name not in self.names:
            raise AttributeError(name)
        return getattr(self.array, name)
