"""What the programs that run on every rank share."""

import contextlib
import re
import time
import warnings

import numpy as np

import xparray as xp
from xparray import distributed, nn

world = distributed.init()
MODES = [(compression, sharded) for compression in (None, "8bit", "1bit") for sharded in (False, True)]


def run(*checks):
    warnings.simplefilter("error")
    for check in checks:
        start = time.perf_counter()
        check()
        if world.rank == 0:
            print(f"{check.__name__}: {time.perf_counter() - start:.1f} s", flush=True)
    if world.mean(1) == 1 and world.rank == 0:
        print("all checks passed")


def everyones(value):
    """Each rank's value, by a way that is not under test."""
    if world.size == 1:
        return [value]
    from mpi4py import MPI

    request = MPI.COMM_WORLD.Ibarrier()
    while not request.Test():  # MPI's own wait would hold a core that another rank needs
        time.sleep(1e-4)
    return MPI.COMM_WORLD.allgather(value)


def arrays(tree):
    return [xp.to_numpy(leaf).copy() for leaf in xp.tree.leaves(tree) if isinstance(leaf, xp.Array)]


def bits(tree):
    return [each.tobytes() for each in arrays(tree)]


def assert_same_everywhere(tree):
    first, *others = everyones(bits(tree))
    assert all(other == first for other in others)


def assert_close(found, expected, tolerance=1e-10):
    for one, other in zip(arrays(found), arrays(expected), strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=tolerance, equal_nan=False, strict=True)


@contextlib.contextmanager
def raises(kind, text):
    """Like pytest's, which takes long to import on every rank."""
    try:
        yield
    except kind as error:
        assert re.search(text, str(error)), error
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def normal(seed, *shape, dtype=np.float64, device=None):
    parts = np.random.default_rng(seed).standard_normal((2, *shape))
    values = parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]
    return xp.asarray(np.asarray(values, dtype), device=device)


def mlp(sizes, seed, **options):
    model = nn.MLP(sizes, rng=0, **options)
    for at, parameter in enumerate(model.parameters()):
        parameter += 0.1 * xp.astype(normal([seed, at], *parameter.shape), parameter.dtype)
    return model
