import numpy as np

import xparray as xp


def call(function, *args, **kwargs):
    """Call a routine with NumPy arrays in and out."""
    args, kwargs = xp.tree.map(lambda leaf: xp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf, (args, kwargs))
    return on_host(function(*args, **kwargs))


def on_host(result):
    return xp.tree.map(lambda leaf: xp.to_numpy(leaf) if isinstance(leaf, xp.Array) else leaf, result)


def close(actual, expected, rtol=1e-12, atol=1e-13):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, strict=np.ndim(expected) > 0)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)
