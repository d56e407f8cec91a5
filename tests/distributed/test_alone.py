"""A world of one, argument checks, and the layout for more ranks than a test can start."""

import itertools
import sys
import types

import numpy as np
import pytest

import xparray as xp
from tests.distributed.support import launch
from tests.training.support import DEVICES
from xparray import distributed, nn, optim
from xparray.distributed import DataParallel, _launch, _layout
from xparray.optim.compression import OneBit

world = distributed.init()


def trainer_for(params, **options):
    return DataParallel(optim.SGD(params, lr=0.5, **options))


def test_a_process_alone_needs_no_mpi():
    program = "import sys; sys.modules['mpi4py'] = None; import xparray as xp; print(xp.distributed.init())"
    assert launch(None, "-c", program) == (0, "World(rank=0, size=1)\n")


def test_a_job_without_mpi4py_is_not_run_as_separate_copies(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "4")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(ImportError, match="pip install mpi4py"):
        _launch.job_communicator()
    lone = types.SimpleNamespace(COMM_WORLD=types.SimpleNamespace(Get_size=lambda: 1))
    monkeypatch.setitem(sys.modules, "mpi4py", types.SimpleNamespace(MPI=lone))
    with pytest.raises(RuntimeError, match="4 processes were started, but MPI sees each one alone"):
        _launch.job_communicator()


def test_cuda_awareness_can_be_set(monkeypatch):
    library = types.SimpleNamespace(__file__="no such library")
    for given, expected in [("", False), ("0", False), ("1", True)]:
        monkeypatch.setenv("XPARRAY_CUDA_AWARE_MPI", given)
        assert _launch.is_cuda_aware(library) is expected
    monkeypatch.setenv("XPARRAY_CUDA_AWARE_MPI", "yes")
    with pytest.raises(ValueError, match="0 or 1"):
        _launch.is_cuda_aware(library)


@pytest.mark.parametrize("device", DEVICES)
def test_collectives_of_one_change_nothing(device):
    tree = {"x": xp.asarray([1.0, 2.0], device=device), "n": 3, "none": None}
    assert world.broadcast(tree) is tree
    mean = world.mean(tree, count=7)
    assert (mean["n"], mean["none"], mean["x"].device) == (3.0, None, xp.Device(device))
    mean["x"] += 1.0
    assert xp.to_numpy(mean["x"]).tolist() == [2.0, 3.0]
    assert xp.to_numpy(xp.jit(lambda world, x: world.shard(x))(world, tree["x"])).tolist() == [1.0, 2.0]
    assert world.bytes_sent == 0


@pytest.mark.parametrize(("compression", "sharded"), [(None, False), ("1bit", True)])
@pytest.mark.parametrize("device", DEVICES)
def test_a_world_of_one_is_the_plain_optimizer(compression, sharded, device):
    models = [nn.Embedding(9, 2, sparse=True, rng=0, dtype=xp.float32, device=device) for _ in range(2)]
    opts = [optim.SGD(model, lr=0.5, momentum=0.5, lazy=True) for model in models]
    for model, stepper in zip(models, [opts[0], DataParallel(opts[1], compression, sharded)]):
        for tokens in ([1, 8, 1], [0]):
            rows = xp.asarray(tokens, device=device)
            stepper.step(model, nn.value_and_grad(lambda m, rows: xp.sum(m(rows) ** 2))(model, rows)[1])
    np.testing.assert_array_equal(*[xp.to_numpy(model.weight) for model in models])


def test_a_step_without_samples_is_not_taken():
    params = [xp.ones(2)]
    trainer = trainer_for(params, skip_nonfinite=True)
    assert not trainer.step(params, None, count=0)
    assert trainer.step(params, [xp.ones(2)], count=np.int64(3))
    assert int(trainer.opt.steps) == 1 and xp.all(params[0] == 0.5)


@pytest.mark.parametrize("transform", [xp.jit, xp.grad])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, trainer: trainer.step(x, x),
        lambda x, trainer: trainer.world.mean(x),
        lambda x, trainer: trainer.world.broadcast(x),
        lambda x, trainer: trainer.save("unused", x),
        lambda x, trainer: trainer.load("unused", x),
        lambda x, trainer: DataParallel(trainer.opt),
    ],
)
def test_a_collective_in_a_trace_is_refused(transform, call):
    x = xp.ones(())
    with pytest.raises(RuntimeError, match=r"cannot communicate under xp.jit or xp.grad.\n.*make this call outside"):
        transform(call)(x, trainer_for(x))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda p, t: DataParallel(p), TypeError, "must be an optimizer"),
        (lambda p, t: DataParallel(t.opt, "4bit"), ValueError, "compression must be"),
        (lambda p, t: DataParallel(t.opt, OneBit(12)), ValueError, "multiple of 8"),
        (lambda p, t: DataParallel(t.opt, OneBit("column")), ValueError, "multiple of 8"),
        (lambda p, t: DataParallel(t.opt, sharded="yes"), TypeError, "True or False"),
        (lambda p, t: DataParallel(t.opt, world=4), TypeError, "result of distributed.init"),
        (lambda p, t: DataParallel(xp.tree.map(lambda x: x, t.opt)), ValueError, "Give params="),
        (lambda p, t: t.step(p, p, count=-1), ValueError, "at least 0"),
        (lambda p, t: t.step(p, p, count=1.5), TypeError, "must be an integer"),
        (lambda p, t: t.step(p, {"w": xp.ones(3)}), ValueError, "does not fit"),
        (lambda p, t: t.step({"w": xp.ones(3)}, {"w": xp.ones(3)}), ValueError, "'w' .* another shape"),
        (lambda p, t: t.step(p, {"w": optim.RowGrad(xp.asarray([2]), xp.ones(1))}), ValueError, "from 0 to 1"),
        (lambda p, t: world.shard(xp.ones(())), TypeError, "0-d"),
        (lambda p, t: world.shard(["a.png"]), TypeError, "got str"),
        (lambda p, t: world.shard((xp.ones(2), xp.ones(3))), ValueError, "differ in length"),
        (lambda p, t: world.broadcast(p, root=1), ValueError, "less than the number of ranks"),
        (lambda p, t: world.mean({"n": xp.arange(2)}), TypeError, "'n' must be a floating"),
        (lambda p, t: world.mean(optim.RowGrad(xp.asarray([-1]), xp.ones(1))), ValueError, "negative"),
        (lambda p, t: distributed.init("nccl"), TypeError, "intracommunicator"),
        (lambda p, t: distributed.World(), TypeError, "init"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(call, kind, message):
    params = {"w": xp.ones(2)}
    trainer = trainer_for(params)
    with pytest.raises(kind, match=message):
        call(params, trainer)
    assert xp.all(params["w"] == 1.0) and int(trainer.opt.steps) == 0


def test_a_rebuilt_optimizer_is_given_its_parameters():
    params = [xp.ones(2)]
    DataParallel(xp.tree.map(lambda x: x, optim.SGD(params, lr=0.25)), params=params).step(params, params)
    assert xp.all(params[0] == 0.75)


@pytest.mark.parametrize(("ranks", "unit"), list(itertools.product([1, 3, 8, 64, 512], [1, 512])))
def test_streams_hold_each_entry_once_and_are_cut_between_blocks(ranks, unit):
    rng = np.random.default_rng(ranks)
    sizes = {f"p{at:02}": int(size) for at, size in enumerate(10 ** rng.uniform(-0.5, 5.5, 30))}
    edges = [0, *itertools.accumulate(sizes.values())]
    vectors = {name: xp.arange(*pair) for name, pair in zip(sizes, itertools.pairwise(edges))}
    buckets = _layout.divide(vectors, ranks, unit)
    owned = [sum(span.size for span in _layout.owned_by(buckets, rank).values()) for rank in range(ranks)]
    assert sum(owned) == edges[-1] and max(owned) <= edges[-1] / ranks + unit * len(buckets)
    for names in (set(sizes), set(list(sizes)[::3])):
        streams = _layout.streams_of(buckets, names, unit)
        assert all(bound % unit == 0 or bound == each.bounds[-1] for each in streams for bound in each.bounds)
        found = _layout.unpack([each.spans for each in streams], [each.pack(vectors) for each in streams])
        assert found.keys() == {name for name in names if sizes[name]}
        assert all(xp.all(vector == vectors[name]) for name, vector in found.items())
