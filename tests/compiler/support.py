import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import xparray as xp
from xparray._compiler.cpu import costs, tiling

ROOT = Path(__file__).parents[2]


def run_python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    return done.returncode, done.stdout + done.stderr


@contextlib.contextmanager
def every_pass():
    """Let small arrays through the passes that are meant for large ones."""
    with (
        mock.patch.object(costs, "MIRROR_FROM", 0),
        mock.patch.object(costs, "REWRITE_MATMUL_FROM", 0),
        mock.patch.object(tiling, "TILE_FROM", 0),
        mock.patch.object(costs.CpuCosts, "far", 0),
    ):
        yield


def normal(*shape, dtype="float64", seed=0):
    return xp.asarray(np.random.default_rng(seed).standard_normal(shape).astype(dtype))


def counts(jitted, *args):
    """The kernels, library calls and bytes of temporaries of a call."""
    return tuple(map(int, re.findall(r"\d+", jitted.explain(*args).splitlines()[0])))


def assert_same(actual, expected, rtol=0.0):
    for a, b in zip(xp.tree.leaves(actual), xp.tree.leaves(expected), strict=True):
        assert (a.dtype, a.shape, a.device) == (b.dtype, b.shape, b.device)
        np.testing.assert_allclose(xp.to_numpy(a), xp.to_numpy(b), rtol=rtol, atol=rtol)


def run_both(function, *args, rtol=0.0):
    """Check that jit gives eager's results and writes. Gives the jitted function."""
    eager, traced = ([xp.asarray(x, copy=True) for x in args] for _ in range(2))
    jitted = xp.jit(function)
    expected, actual = function(*eager), jitted(*traced)
    assert_same([[] if actual is None else actual, traced], [[] if expected is None else expected, eager], rtol)
    return jitted
