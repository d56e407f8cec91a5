"""Helpers shared by the training tests."""

import numpy as np
import pytest

import xparray as xp

DEVICES = ["cpu", "sim:gpu", "sim:float32", "sim:lazy"]


def host(x):
    """A NumPy copy of an xparray array, a PyTorch tensor or a list."""
    if isinstance(x, xp.Array):
        return xp.to_numpy(x).copy()
    return x.detach().numpy().copy() if hasattr(x, "detach") else np.asarray(x)


def assert_close(actual, expected, tolerance=1e-9):
    actual, expected = host(actual), host(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def snapshot(tree):
    """The exact contents of a tree's arrays."""
    return [host(leaf).tobytes() for leaf in xp.tree.leaves(tree) if isinstance(leaf, xp.Array)]


def normal(*shape, seed=0):
    return xp.asarray(np.random.default_rng(seed).normal(size=shape))


def import_torch():
    return pytest.importorskip("torch", reason="PyTorch, the reference, is not installed")
