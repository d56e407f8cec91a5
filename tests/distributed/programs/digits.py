"""The example in every mode. The argument is a directory for its checkpoints."""

import runpy
import sys
from pathlib import Path

from sklearn.datasets import load_digits

import xparray as xp
from xparray import nn, optim
from xparray.distributed import DataParallel
from xparray.optim.compression import OneBit

from .common import MODES, everyones, run, world

example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "data_parallel.py"))


def compression_costs_less_than_a_point():
    found = {}
    for compression, sharded in MODES:
        if compression or not sharded:
            options = ["--compression", compression] * bool(compression) + ["--sharded"] * sharded
            found[compression] = example["main"]([*options, "--checkpoint", sys.argv[1]])
            assert set(everyones(found[compression])) == {found[compression]}
            assert found[None] >= 0.96 and abs(found[compression] - found[None]) <= 0.01, (sharded, found)


def centering_steadies_one_bit_under_momentum():
    """With signs about zero instead of the middle of each block, the loss ends many times higher."""
    digits = load_digits()
    x, y = xp.asarray(digits.data[:1280] / 16, dtype=xp.float32), xp.asarray(digits.target[:1280])
    losses = {}
    for compression in ("1bit", OneBit()):
        model = nn.MLP([64, 128, 10], rng=0, dtype=xp.float32)
        opt = optim.SGD(model, lr=0.2, momentum=0.9, schedule=optim.CosineDecay(150))
        trainer = DataParallel(opt, compression)
        for step in range(150):
            batch = world.shard((x[step % 10 :: 10, :], y[step % 10 :: 10]))
            trainer.step(model, example["loss_and_grads"](model, *batch)[1])
        losses[compression] = float(nn.cross_entropy(model(x), y))
    assert losses["1bit"] < 0.5 * losses[OneBit()], losses


run(compression_costs_less_than_a_point, *[centering_steadies_one_bit_under_momentum] * (world.size == 4))
