"""Every kind of message, through a communicator that refuses large ones as Open MPI does from 2 GiB."""

import numpy as np

import xparray as xp
from tests.distributed.programs.common import assert_close, assert_same_everywhere, normal, run, world
from xparray import distributed, nn, optim
from xparray.distributed import _link

LIMIT = 64


class Limited:
    def __init__(self, comm):
        self.comm = comm

    def __getattr__(self, name):
        def call(*args, **options):
            for arg in args:
                buffer = arg[0] if isinstance(arg, list) else arg
                if isinstance(buffer, np.ndarray | memoryview | bytes | bytearray):
                    assert memoryview(buffer).nbytes <= LIMIT, name
            return getattr(self.comm, name)(*args, **options)

        return call


def arrays_of(seed):
    """Lengths below, at and above whole numbers of pieces."""
    sizes = {"f4": 16, "f8": 3 * 8 * 5, "c16": 101, "c8": 1}
    return {kind: normal([seed, size], size, dtype=kind) for kind, size in sizes.items()}


def broadcasts():
    assert_close(world.broadcast(arrays_of(world.rank), root=1), arrays_of(1), 0)
    for length in range(LIMIT, 2 * LIMIT + 1):  # one of the pickles ends just where a piece does
        text = bytes(range(length))
        assert world.broadcast(text if world.rank == 0 else None) == text


def means():
    expected = xp.tree.map(lambda *terms: sum(terms) / world.size, *map(arrays_of, range(world.size)))
    assert_close(world.mean(arrays_of(world.rank)), expected, 1e-6)
    rows = world.mean(nn.RowGrad(xp.arange(40), normal(world.rank, 40, 3)))
    assert_close(rows.values, sum(normal(rank, 40, 3) for rank in range(world.size)) / world.size)


def flags():
    assert world._link.any([at % 5 == world.rank for at in range(1500)]) == [at % 5 < world.size for at in range(1500)]


def training():
    expected = normal(0, 700) - 0.5 * sum(normal(10 + rank, 700) for rank in range(world.size)) / world.size
    for compression, sharded in [(None, False), ("8bit", True)]:
        params = {"w": normal(world.rank, 700)}
        trainer = distributed.DataParallel(optim.SGD(params, 0.5), compression, sharded)
        trainer.step(params, {"w": normal(10 + world.rank, 700)})
        assert_close(params["w"], expected, 0.05 if compression else 1e-12)
        assert_same_everywhere(params)


_link._PIECE_BYTES = LIMIT
world._link.comm = Limited(world._link.comm)
run(broadcasts, means, flags, training)
