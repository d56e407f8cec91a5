"""Train a multilayer perceptron on scikit-learn's 8 x 8 digits, and plot its loss.

The digits are E. Alpaydin and C. Kaynak's, from the UCI repository. A quarter of them is held out.
"""

import argparse
import math
from pathlib import Path

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import trange

import xparray as xp
from xparray import nn, optim

BATCH = 64


@xp.jit
def step(model, opt, x, y):
    loss, grads = xp.value_and_grad(lambda m: nn.cross_entropy(m(x), y))(model)
    opt.step(model, grads)
    return loss


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("output/digits_mlp.png"))
    options = parser.parse_args(argv)
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")

    rng = xp.random.default_rng(options.seed)
    digits = load_digits()
    x, y = xp.asarray(digits.data / 16, dtype=xp.float32), xp.asarray(digits.target)
    order = rng.permutation(y.size)
    held_out, train = order[: y.size // 4], order[y.size // 4 :]
    x_test, y_test = xp.take(x, held_out, axis=0), y[held_out]

    model = nn.MLP([64, 128, 10], dropout=0.1, rng=rng, dtype=xp.float32)
    opt = optim.AdamW(model, lr=1e-2, schedule=optim.CosineDecay(options.epochs * math.ceil(train.size / BATCH)))
    losses, test_losses = [], []
    for _ in (progress := trange(options.epochs, unit="epoch")):
        model.train()
        shuffled, total = rng.permutation(train), 0.0
        for start in range(0, train.size, BATCH):
            batch = shuffled[start : min(start + BATCH, train.size)]
            total = total + batch.size * step(model, opt, xp.take(x, batch, axis=0), y[batch])
        logits = model.eval()(x_test)
        accuracy = xp.to_numpy(xp.argmax(logits, axis=1) == y_test).mean()
        losses.append(xp.to_numpy(total) / train.size)
        test_losses.append(xp.to_numpy(nn.cross_entropy(logits, y_test)))
        progress.set_postfix(loss=losses[-1], accuracy=accuracy)

    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="epoch", ylabel="cross-entropy", title=f"Digits: {accuracy:.1%} held-out accuracy")
    axes.semilogy(range(1, options.epochs + 1), losses, label="training")
    axes.semilogy(range(1, options.epochs + 1), test_losses, label="held out")
    axes.legend()
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=90)
    print(f"Held-out accuracy {accuracy:.1%}. The plot is in {options.plot}.")
    return accuracy


if __name__ == "__main__":
    main()
