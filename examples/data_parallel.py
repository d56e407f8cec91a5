"""Train a multilayer perceptron on scikit-learn's 8 x 8 digits, on one process or on many.

    python examples/data_parallel.py
    mpiexec -n 4 python examples/data_parallel.py --compression 1bit --sharded

The digits are E. Alpaydin and C. Kaynak's, from the UCI repository. A quarter of them is held out.
"""

import argparse
import math
from pathlib import Path

from sklearn.datasets import load_digits

import xparray as xp
from xparray import distributed, nn, optim

BATCH = 128  # over all ranks


@xp.jit
def loss_and_grads(model, x, y):
    return xp.value_and_grad(lambda m: nn.cross_entropy(m(x), y))(model)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--compression", choices=["8bit", "1bit"])
    parser.add_argument("--sharded", action="store_true", help="keep a slice of the optimizer's state on each rank")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint", type=Path, default=Path("output/data_parallel"))
    parser.add_argument("--resume", action="store_true", help="continue from the checkpoint")
    options = parser.parse_args(argv)

    world = distributed.init()
    report = print if world.rank == 0 else lambda text: None
    # With the same seed every rank draws the same batches, and takes its own share of each.
    rng = xp.random.default_rng(options.seed)
    digits = load_digits()
    x, y = xp.asarray(digits.data / 16, dtype=xp.float32), xp.asarray(digits.target)
    order = rng.permutation(y.size)
    held_out, train = order[: y.size // 4], order[y.size // 4 :]

    model = nn.MLP([64, 128, 10], rng=rng, dtype=xp.float32)
    opt = optim.AdamW(model, lr=1e-2, schedule=optim.CosineDecay(options.epochs * math.ceil(train.size / BATCH)))
    trainer = distributed.DataParallel(opt, options.compression, options.sharded)
    run = {"model": model, "rng": rng, "epoch": 0}
    if options.resume:
        trainer.load(options.checkpoint, run)

    while run["epoch"] < options.epochs:
        shuffled, total, seen = rng.permutation(train), 0.0, 0
        for start in range(0, train.size, BATCH):
            own, grads = world.shard(shuffled[start : min(start + BATCH, train.size)]), None
            if own.size:
                loss, grads = loss_and_grads(model, xp.take(x, own, axis=0), y[own])
                total, seen = total + own.size * float(loss), seen + own.size
            trainer.step(model, grads, count=own.size)
        run["epoch"] += 1
        if run["epoch"] % 10 == 0 or run["epoch"] == options.epochs:
            trainer.save(options.checkpoint, run)
            report(f"Epoch {run['epoch']}: loss {world.mean(total / max(seen, 1), count=seen):.4f}")

    guesses = xp.argmax(model(xp.take(x, held_out, axis=0)), axis=1)
    accuracy = int(xp.count_nonzero(guesses == y[held_out])) / held_out.size
    report(f"Held-out accuracy {accuracy:.1%} on {world.size} rank(s). Rank 0 sent {world.bytes_sent:,} bytes.")
    return accuracy


if __name__ == "__main__":
    main()
