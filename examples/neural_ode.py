"""Classify two interlocking moons with a neural ODE: a learnt flow moves the points until a line can part them."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from sklearn.datasets import make_moons
from tqdm import trange

import xparray as xp
from xparray import nn, optim
from xparray.sci.integrate import ODEBlock

DURATION = 3.0


class Classifier(nn.Module):
    def __init__(self, rng):
        self.flow = ODEBlock(2, degree=4, duration=DURATION, steps=6, rng=rng, dtype=xp.float32)
        self.head = nn.Linear(2, 2, rng=rng, dtype=xp.float32)

    def forward(self, x):
        return self.head(self.flow(x))


@xp.jit
def step(model, opt, x, y):
    loss, grads = xp.value_and_grad(lambda m: nn.cross_entropy(m(x), y))(model)
    opt.step(model, grads)
    return loss


def moons(seed):
    points, classes = make_moons(400, noise=0.1, random_state=seed)
    return xp.asarray(points - [0.5, 0.25], dtype=xp.float32), xp.asarray(classes)


def draw(axes, title, classify, points, classes):
    """Scatter the points over the regions that `classify` gives to each class."""
    low, high = xp.min(points, axis=0) - 0.3, xp.max(points, axis=0) + 0.3
    across, up = xp.meshgrid(*[xp.linspace(float(low[i]), float(high[i]), 100, dtype=xp.float32) for i in (0, 1)])
    logits = classify(xp.stack([across, up], axis=-1))
    margin = xp.sign(logits[..., 1] - logits[..., 0])
    axes.contourf(*map(xp.to_numpy, (across, up, margin)), levels=[-1, 0, 1], colors=["#dce6fa", "#fbe0dc"])
    axes.scatter(*xp.to_numpy(points).T, c=xp.to_numpy(classes), s=6, cmap="coolwarm")
    axes.set(title=title, xticks=[], yticks=[])


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("output/neural_ode.png"))
    options = parser.parse_args(argv)

    (x, y), (x_test, y_test) = moons(0), moons(1)
    model = Classifier(xp.random.default_rng(options.seed))
    opt = optim.Adam(model, lr=0.03)
    for _ in (progress := trange(options.steps, unit="step")):
        progress.set_postfix(loss=float(step(model, opt, x, y)), refresh=False)
    accuracy = int(xp.count_nonzero(xp.argmax(model(x_test), axis=1) == y_test)) / y_test.size

    figure = Figure(figsize=(9, 3.1), layout="constrained")
    start, paths, end = figure.subplots(1, 3)
    draw(start, f"Held-out points: {accuracy:.1%} right", model, x_test, y_test)
    draw(end, "After the flow", model.head, model.flow(x_test), y_test)
    tracks = model.flow.trajectory(x_test[:60, :], xp.linspace(0, DURATION, 25, dtype=xp.float32))
    for track, kind in zip(xp.unstack(tracks, axis=1), xp.to_numpy(y_test)):
        style = {"linewidth": 0.6, "marker": "o", "markersize": 2.5, "markevery": [-1]}
        paths.plot(*xp.to_numpy(track).T, color=("#3b4cc0", "#b40426")[kind], **style)
    paths.set(title="Their paths, to the dots", xticks=[], yticks=[])
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=90)
    print(f"Held-out accuracy {accuracy:.1%}. The picture is in {options.plot}.")
    return accuracy


if __name__ == "__main__":
    main()
