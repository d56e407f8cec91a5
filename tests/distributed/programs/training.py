"""`DataParallel` against one process that sees the whole batch. The argument is a directory for checkpoints."""

import sys
from pathlib import Path

import numpy as np

import xparray as xp
from xparray import nn, optim
from xparray.distributed import DataParallel

from .common import MODES, assert_close, assert_same_everywhere, bits, everyones, mlp, normal, raises, run, world

rank, size = world.rank, world.size
FOLDER = Path(sys.argv[1])


def gradient(model, x, y):
    """Of an empty batch it is NaN."""
    if not x.shape[0]:
        return xp.tree.map(lambda leaf: leaf * xp.nan, model)
    return xp.grad(lambda m: xp.mean(xp.square(m(x) - y)))(model)


def batch(step, length):
    return normal([step, 0], length, 6), normal([step, 1], length, 3)


def train(trainer, model, steps):
    for step in steps:
        x, y = world.shard(batch(step, (9, 1, 8, 3)[step % 4]))
        trainer.step(model, gradient(model, x, y), count=x.shape[0])
        assert_same_everywhere(model)


def uneven_and_empty_shards_match_the_whole_batch():
    for sharded in (False, True):
        model, alone = mlp([6, 11, 3], seed=rank), mlp([6, 11, 3], seed=0)
        opt, reference = (optim.AdamW(each, lr=0.05, schedule=optim.CosineDecay(20)) for each in (model, alone))
        trainer = DataParallel(opt, sharded=sharded)
        assert bits(model) == bits(alone)
        for step, length in enumerate([9, 1, 8, 3] * 3):
            opt.lr = reference.lr = 0.05 / (1 + step // 6)
            train(trainer, model, [step])
            reference.step(alone, gradient(alone, *batch(step, length)))
            assert_close(model, alone)
        before = bits((model, trainer))
        assert trainer.step(model, None, count=0) is None
        assert bits((model, trainer)) == before
        held = everyones(sum(array.size for array in xp.tree.leaves(opt.state)))
        whole = 2 * sum(array.size for array in model.parameters())
        assert sum(held) == whole and max(held) <= whole / size + 2 if sharded else set(held) == {whole}


def every_mode_resumes_bit_for_bit():
    for compression, sharded in MODES:
        folder = FOLDER / f"{compression}-{sharded}"
        model = mlp([6, 200, 3], seed=rank)
        trainer = DataParallel(optim.SGD(model, lr=0.01, momentum=0.9), compression, sharded)
        train(trainer, model, range(2))
        trainer.save(folder, {"model": model, "step": 2})
        train(trainer, model, range(2, 4))
        expected = bits((model, trainer))

        model = mlp([6, 200, 3], seed=7)
        resumed = DataParallel(optim.SGD(model, lr=1.0, momentum=0.9), compression, sharded)
        resumed._steps = trainer._steps  # spares compiling the same stages again
        train(resumed, model, range(resumed.load(folder, {"model": model, "step": 0})["step"], 4))
        assert bits((model, resumed)) == expected, (compression, sharded)


def a_checkpoint_is_complete_or_unused():
    folder, params = FOLDER / "interrupted", {"w": xp.zeros(9)}
    trainer = DataParallel(optim.Adam(params), "1bit", sharded=True)
    with raises(FileNotFoundError, "no complete checkpoint"):
        trainer.load(folder, params)
    for value in (1.0, 2.0):
        params["w"][...] = value
        trainer.save(folder, params)
    (own,) = folder.glob(f"*rank-{rank}-*")
    params["w"][...] = 3.0
    with raises(TypeError if rank == 0 else RuntimeError, "cannot be stored"):  # the others write their files
        trainer.save(folder, params | ({"bad": object()} if rank == 0 else {}))
    assert bits(trainer.load(folder, params)) == bits(xp.full(9, 2.0))
    params["w"][...] = 4.0
    if size > 1:
        with raises(ValueError, "layout.* is .*block=256"):
            DataParallel(optim.Adam(params), optim.compression.OneBit(1024), sharded=True).load(folder, params)
    if rank == 0:
        own.write_bytes(own.read_bytes()[:-1])
    with raises(ValueError if rank == 0 else RuntimeError, "truncated"):
        trainer.load(folder, params)
    assert bits(params) == bits(xp.full(9, 4.0))


class Mixed(nn.Module):
    """Tied, frozen, complex, 0-d, empty and transposed parameters of two precisions, and a buffer."""

    def __init__(self, seed):
        self.first = self.tied = normal(seed, 5, 3).T
        self.frozen, self.sometimes, self.scalar, self.empty = (normal(seed, *s) for s in [(40,), (7,), (), (0, 2)])
        self.waves, self.single = normal(seed, 5, dtype=np.complex128), normal(seed, 6, dtype=np.float32)
        self.register_buffer("seen", normal(seed, 2))
        self.freeze("frozen")


def unusual_parameters_match():
    def gradients(step, rank):
        return Mixed([step, rank]).state_dict() | ({} if (step, rank) == (1, 0) else {"sometimes": None})

    def mean(*terms):
        return None if terms[0] is None else sum(term for term in terms if term is not None) / size

    for sharded in (False, True):
        model, alone = Mixed(rank), Mixed(0)
        opt, reference = (optim.SGD(each, lr=0.1, momentum=0.5, dampening=0.5) for each in (model, alone))
        if rank == 0:  # state that exists already is kept
            opt.step(model, Mixed(9))
        reference.step(alone, Mixed(9))
        trainer = DataParallel(opt, sharded=sharded)
        for step in range(3):
            trainer.step(model, gradients(step, rank))
            reference.step(alone, xp.tree.map(mean, *[gradients(step, each) for each in range(size)]))
            assert_same_everywhere(model)
        assert_close(model.single, alone.single, 1e-6)
        model.single = alone.single
        assert_close(model, alone)


def weights_loaded_later_on_rank_0_reach_all():
    params = {"w": xp.zeros(3)}
    trainer = DataParallel(optim.SGD(params, lr=1.0))
    params["w"] += float(rank == 0)
    trainer.step(params, {"w": xp.full(3, 0.25 if rank == 0 else 100.0)})
    assert bits(params) == bits(xp.full(3, 0.75))


run(
    uneven_and_empty_shards_match_the_whole_batch,
    every_mode_resumes_bit_for_bit,
    a_checkpoint_is_complete_or_unused,
    unusual_parameters_match,
    weights_loaded_later_on_rank_0_reach_all,
)
