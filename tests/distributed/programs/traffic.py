"""What travels: counted bytes, rows, carried errors and values that are not finite. Runs on two ranks or more."""

import numpy as np

import xparray as xp
from xparray import optim
from xparray.distributed import DataParallel
from xparray.optim.compression import EightBit, OneBit

from .common import MODES, assert_close, assert_same_everywhere, bits, everyones, normal, run, world

rank, size = world.rank, world.size


class Spy:
    """Counts the messages that are handed to MPI, and their bytes."""

    def __init__(self, comm):
        self.comm, self.sizes = comm, []

    def __getattr__(self, name):
        assert name in ("Iallreduce", "Ibcast", "Iprobe", "Irecv")
        return getattr(self.comm, name)

    def Isend(self, message, target):
        self.sizes.append(memoryview(message[0]).nbytes)
        return self.comm.Isend(message, target)


spy = world._link.comm = Spy(world._link.comm)


def messages(trainer, params, grads):
    spy.sizes.clear()
    before = world.bytes_sent
    trainer.step(params, grads)
    assert world.bytes_sent - before == sum(spy.sizes)
    return list(spy.sizes)


def a_million_parameters_shrink():
    def tree(seed):
        return [normal(seed, *shape, dtype=np.float32) for shape in [(999, 1000), *[(250,)] * 4]]

    grads, sent = tree(rank + 1), {}
    for compression, sharded in MODES:
        params = tree(0)
        opt = optim.SGD(params, momentum=0.9)
        trainer = DataParallel(opt, compression, sharded)
        trainer.step(params, grads)
        sizes = messages(trainer, params, grads)
        sent[compression] = sum(sizes)
        assert_same_everywhere([params[0][::50, :], params[1:]])
        # Two vectors, for the large tensor and for all the small ones, each pushed and pulled, as codes and scales.
        assert len(sizes) <= 2 * 2 * (2 if compression else 1) * (size - 1)
        assert sum(sizes) < 2 * {None: 4e6, "8bit": 1e6 + 4e6 / 256, "1bit": 1e6 / 8 + 8e6 / 256}[compression]
        assert sent[None] / sum(sizes) >= {None: 1, "8bit": 3.8, "1bit": 25}[compression]
        held = sum(array.size for array in xp.tree.leaves(opt.state))
        assert abs(held / 1e6 - (1 / size if sharded else 1)) < 0.002


def rows_travel_as_rows():
    def tree():
        return {"table": normal(0, 2001, 7), "waves": normal(1, 3, 2, dtype=np.complex128), "bias": normal(2, 5)}

    def gradients(step, rank):
        # On two or four ranks, a slice of the parameters ends within one of the rows from 999 to 1001.
        indices = np.r_[np.random.default_rng([step, rank]).integers(0, 2001, 4 * rank), 999:1002, 1000, 2000]
        return {
            "table": optim.RowGrad(xp.asarray(indices), normal([step, rank], indices.size, 7)),
            "waves": optim.RowGrad(xp.asarray([2] * step, dtype=xp.int32), normal(rank, step, 2, dtype=np.complex128)),
            "bias": normal([step, rank], 5),
        }

    def mean(*terms):
        if isinstance(terms[0], xp.Array):
            return sum(terms) / size
        return optim.RowGrad(xp.concat([t.indices for t in terms]), xp.concat([t.values for t in terms]) / size)

    for sharded, lazy in [(False, True), (True, True), (True, False)]:
        params, alone = tree(), tree()
        opt, reference = (optim.SGD(each, lr=0.1, momentum=0.9, lazy=lazy) for each in (params, alone))
        trainer = DataParallel(opt, sharded=sharded)
        for step in (1, 2, 0):
            sent = sum(messages(trainer, params, gradients(step, rank)))
            terms = [gradients(step, each) for each in range(size)]
            reference.step(alone, {name: mean(*[each[name] for each in terms]) for name in alone})
            assert_close(params, alone)
            assert_same_everywhere(params)
            assert sent < (0.1 if lazy else 1) * 2001 * 7 * 8

    params = {"table": xp.zeros((4, 2))}
    grads = xp.ones((4, 2)) if rank == 0 else optim.RowGrad(xp.asarray([3]), xp.ones((1, 2)))
    DataParallel(optim.SGD(params, lr=float(size))).step(params, {"table": grads})
    assert_close(params["table"][:, 0], xp.asarray([-1.0, -1.0, -1.0, -size]))


def nothing_is_lost_to_rounding():
    """After SGD with a rate of 1, the weights and what is still carried add up to the sum of the mean gradients."""
    for sharded in (False, True):
        params = {"a": xp.zeros(45), "idle": xp.ones(13), "table": xp.zeros((9, 3)), "z": xp.zeros(30)}
        opt = optim.SGD(params, lr=1.0, loss_scale=1.0, skip_nonfinite=True, use_locking=True)
        trainer, expected = DataParallel(opt, OneBit(8), sharded), 0.0
        for step in range(6):
            opt.loss_scale = scale = 4.0**step
            terms = [normal([step, each], 75) for each in range(size)]
            own, rows = terms[rank] * scale, optim.RowGrad(xp.asarray([4]), xp.full((1, 3), scale))
            grads = {"a": own[:45], "idle": None, "table": rows, "z": own[45:]}
            assert trainer.step(params, grads, count=rank + 1)
            expected -= sum(term * (at + 1.0) for at, term in enumerate(terms)) / (size * (size + 1) / 2)
            assert_same_everywhere(params)

            before = bits((params, trainer))
            if rank == step % size:
                (rows.values[0, :] if step % 3 == 2 else own)[-(step % 3)] = (xp.inf, xp.nan)[step % 2]
            assert not trainer.step(params, grads)
            assert bits((params, trainer)) == before
        errors, lags = trainer._carried
        found = xp.concat([params[name] - size * world.mean(errors[name]) for name in "az"])
        if sharded:
            lagging = [np.concat(everyones(xp.to_numpy(lags[name]))) for name in "az"]
            found += xp.asarray(np.concat(lagging))
        assert_close(found, expected)
        assert xp.max(xp.abs(params["a"] - expected[:45])) > 1e-3
        assert_close([params["idle"], params["table"][4, :]], [xp.ones(13), xp.full(3, -6.0)])


def eight_bits_are_close():
    params, terms = [xp.zeros(37, dtype=xp.float32)], [normal(each, 37, dtype=np.float32) for each in range(size)]
    DataParallel(optim.SGD(params, lr=1.0), EightBit(5)).step(params, [terms[rank]])
    assert_close(params, [-sum(terms) / size], max(float(xp.max(xp.abs(term))) for term in terms) / 127)


run(a_million_parameters_shrink, rows_travel_as_rows, nothing_is_lost_to_rounding, eight_bits_are_close)
