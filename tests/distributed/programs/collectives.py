"""`World`, and what the ranks are told when they disagree. Runs on two ranks or more."""

import numpy as np
from mpi4py import MPI

import xparray as xp
from xparray import distributed, optim
from xparray.distributed import DataParallel

from .common import assert_close, assert_same_everywhere, bits, everyones, normal, raises, run, world

rank, size = world.rank, world.size
is_last = rank == size - 1


def shards_cover_the_data_once():
    assert (rank, size) == (MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size)
    for length in (0, 1, size, 2 * size + 1, 11):
        x, y, z = world.shard((xp.reshape(xp.arange(2 * length), (length, 2)), np.arange(length), range(length)))
        assert (xp.to_numpy(x)[:, 0] // 2).tolist() == y.tolist() == list(z)
        shares = everyones(list(z))
        assert [each for share in shares for each in share] == list(range(length))
        assert max(map(len, shares)) - min(map(len, shares)) <= 1


def mixed_tree(seed):
    return {
        "large": normal(seed, 300, 300, dtype=np.float32).T,
        "small": [normal(seed, 3, dtype=np.complex128), normal(seed), normal(seed, 0, 2), None],
        "staged": normal(seed, 5, device="sim:lazy"),
        "strided": normal(seed, 9, dtype=np.complex64)[::2],
    }


def broadcast_writes_in_place_and_replaces_the_rest():
    def make(seed):
        tree = mixed_tree(seed) | {"flags": xp.arange(5) > seed, "words": xp.arange(3) + seed, "name": f"rank {seed}"}
        return dict(reversed(tree.items())) if seed % 2 else tree

    tree = make(rank)
    found, expected = world.broadcast(tree, root=1), make(1)
    assert all(bits(tree[key]) == bits(expected[key]) for key in tree)
    assert found["name"] == "rank 1" and found["large"] is tree["large"]
    copy = world.broadcast({"epochs": 3, "w": xp.ones(2)} if rank == 0 else None)
    assert copy["epochs"] == 3 and bits(copy) == bits(xp.ones(2))
    assert world.broadcast(rank, root=size - 1) == size - 1
    with raises(ValueError, "some ranks gave None"):  # on three ranks the last gives None, and on two the root
        world.broadcast(None if rank == (2 if size > 2 else 0) else xp.ones(2))
    with raises(TypeError, "cannot be pickled"):
        world.broadcast([lambda: 0])
    with raises(ValueError, "root is 0 on rank 0 and 1 on rank"):
        world.broadcast(1, root=int(is_last))


def mean_is_weighted_and_the_same_everywhere():
    tree = mixed_tree(rank)
    before, total = bits(tree), size * (size + 1) // 2
    found = world.mean(tree, count=rank + 1)
    expected = xp.tree.map(
        lambda *leaves: None if leaves[0] is None else sum(x * ((at + 1) / total) for at, x in enumerate(leaves)),
        *map(mixed_tree, range(size)),
    )
    assert_close(found, expected, 1e-6)
    assert_same_everywhere(found)
    assert bits(tree) == before and found["staged"].device == xp.Device("sim:lazy")
    assert world.mean({"rank": rank}) == {"rank": (size - 1) / 2}
    assert abs(world.mean(xp.nan if is_last else 3.0, count=0 if is_last else xp.asarray(5)) - 3.0) < 1e-15
    assert np.isnan(world.mean(1.0, count=0))
    rows = world.mean(optim.RowGrad(xp.asarray([9, rank, 9]), xp.ones((3, 2))))
    assert xp.to_numpy(rows.indices).tolist() == [*range(size), 9]
    assert_close(rows.values[:, 0], xp.asarray([1 / size] * size + [2.0]))


def disagreements_raise_on_every_rank():
    def trainer(params=None, make=optim.SGD, compression=None, **settings):
        return DataParallel(make(params or {"w": xp.zeros((2, 3))}, **settings), compression)

    with raises(ValueError, rf"'w' is float64\[2, 3\] on rank 0 and float64\[3, 2\] on rank {size - 1}"):
        trainer({"w": xp.zeros((3, 2) if is_last else (2, 3))})
    with raises(ValueError, "'extra' is missing on rank 0"):
        trainer({"w": xp.zeros(2)} | ({"extra": xp.zeros(1)} if is_last else {}))
    with raises(ValueError, "tied to 'a'"):
        trainer({"a": (tied := xp.zeros(2)), "b": tied if is_last else xp.zeros(2)})
    with raises(ValueError, "momentum is 0.0 on rank 0 and 0.9"):
        trainer(momentum=0.9 * is_last)
    with raises(ValueError, "compression is None on rank 0 and OneBit"):
        trainer(compression="1bit" if is_last else None)
    with raises(ValueError, "float64.* on rank 0 and float32"):
        world.mean(xp.zeros(2, dtype=xp.float32 if is_last else xp.float64))
    with raises(RuntimeError, f"rank 0 called World.mean, but rank {size - 1} called World.broadcast"):
        (world.broadcast if is_last else world.mean)(1.0)
    params = {"w": xp.zeros(2)}
    stepper = trainer(params, schedule=lambda step: step + 1.0)
    stepper.opt.lr = 0.5 if is_last else 0.25
    with raises(ValueError, "lr is 0.25 on rank 0 and 0.5"):
        stepper.step(params, {"w": xp.ones(2)})
    assert bits(params) == bits(xp.zeros(2))


def the_programs_own_messages_are_left_alone():
    request = MPI.COMM_WORLD.isend(f"from {rank}", (rank + 1) % size)
    assert_close(world.mean(xp.full(8, float(rank))), xp.full(8, (size - 1) / 2))
    assert MPI.COMM_WORLD.recv(source=(rank - 1) % size) == f"from {(rank - 1) % size}"
    request.wait()


def a_communicator_gives_a_smaller_world():
    comm = MPI.COMM_WORLD.Split(rank % 2)
    half = distributed.init(comm)
    assert half is distributed.init(comm) and world is distributed.init()
    assert half.mean(rank) == np.mean(range(rank % 2, size, 2))
    with raises(TypeError, "intracommunicator"):
        distributed.init(MPI.COMM_NULL)


run(
    shards_cover_the_data_once,
    broadcast_writes_in_place_and_replaces_the_rest,
    mean_is_weighted_and_the_same_everywhere,
    disagreements_raise_on_every_rank,
    the_programs_own_messages_are_left_alone,
    a_communicator_gives_a_smaller_world,
)
