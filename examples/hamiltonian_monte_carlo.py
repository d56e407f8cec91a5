"""Fit a growth curve by Hamiltonian Monte Carlo. Warm-up and sampling, for all chains, are one compiled call."""

import argparse
import time
from pathlib import Path

from matplotlib.figure import Figure

import xparray as xp

TRUTH = {"capacity": 10.0, "rate": 0.9, "midpoint": 6.0, "noise": 0.6}
LEAPS = 20
ACCEPTANCE = 0.8


def growth(parameters, t):
    capacity, rate, midpoint, _ = xp.unstack(parameters)
    return capacity * xp.special.expit(rate * (t - midpoint))


def energy(position, t, y):
    """Minus the log of the posterior. A position holds the logs of the parameters, each with a wide normal prior."""
    residuals = (y - growth(xp.exp(position), t)) * xp.exp(-position[3])
    return xp.sum(residuals**2) / 2 + y.size * position[3] + xp.sum(position**2) / 18


def transition(rng, position, step, t, y):
    """Leap along a trajectory from a random momentum. Gives the next position, and the chance of having moved."""

    def leap(_, state):
        position, momentum = state
        position = position + step / 2 * momentum
        momentum = momentum - step * xp.grad(energy)(position, t, y)
        return position + step / 2 * momentum, momentum

    def total(position, momentum):
        return energy(position, t, y) + xp.sum(momentum**2) / 2

    start = position, rng.normal(size=position.shape)
    end = xp.fori_loop(0, LEAPS, leap, start)
    gain = total(*start) - total(*end)
    chance = xp.where(xp.isnan(gain), 0.0, xp.exp(xp.minimum(gain, 0.0)))
    return xp.where(rng.random(()) < chance, end[0], position), chance


@xp.jit
def sample(rng, starts, t, y, draws):
    def chain(position):
        def warm_up(_, state):
            position, chance = transition(rng, *state, t, y)
            return position, state[1] * xp.exp(0.1 * (chance - ACCEPTANCE))

        def draw(position, _):
            # Trajectories of one length could come back to where they began.
            position, _ = transition(rng, position, step * rng.uniform(0.5, 1.0, ()), t, y)
            return position, xp.exp(position)

        position, step = xp.fori_loop(0, draws // 2, warm_up, (position, 0.01))
        return xp.scan(draw, position, length=draws)[1]

    return xp.vmap(chain)(starts)


def r_hat(samples):
    """Gelman and Rubin's ratio for each parameter, which is near 1 if the chains agree."""
    within = xp.mean(xp.var(samples, axis=1, correction=1), axis=0)
    return xp.sqrt(1 + xp.var(xp.mean(samples, axis=1), axis=0, correction=1) / within)


def plot(path, t, y, samples):
    figure = Figure(figsize=(10, 3.3), layout="constrained")
    fit, traces, joint = figure.subplots(1, 3)
    times = xp.linspace(0, 12, 100)
    curves = xp.vmap(growth, (0, None), 1)(xp.reshape(samples[:, ::50, :], (-1, len(TRUTH))), times)
    fit.plot(xp.to_numpy(times), xp.to_numpy(curves), color="tab:blue", alpha=0.05)
    fit.plot(xp.to_numpy(t), xp.to_numpy(y), "k.")
    fit.set(xlabel="time", title="Data, and curves from the posterior")
    for chain in xp.to_numpy(samples):
        traces.plot(chain[:300, 1], linewidth=0.6)
        joint.plot(chain[:, 0], chain[:, 1], ".", markersize=1.5, alpha=0.4)
    traces.set(xlabel="draw", ylabel="rate", title="The chains' first draws")
    joint.plot(TRUTH["capacity"], TRUTH["rate"], "k+", markersize=14)
    joint.set(xlabel="capacity", ylabel="rate", title="All draws, and the truth")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--draws", type=int, default=2000, help="for each chain, after half as many to warm up")
    parser.add_argument("--plot", type=Path, default=Path("output/hamiltonian_monte_carlo.png"))
    options = parser.parse_args(argv)

    rng, truth, t = xp.random.default_rng(0), xp.asarray(list(TRUTH.values())), xp.linspace(0, 12, 40)
    y = growth(truth, t) + TRUTH["noise"] * rng.normal(size=t.shape)
    began = time.perf_counter()
    samples = sample(rng, rng.normal(1.0, 0.3, (options.chains, len(TRUTH))), t, y, options.draws)
    print(f"{options.chains} chains of {options.draws} draws took {time.perf_counter() - began:.1f} s, with compiling.")

    mean, spread, agreement = xp.mean(samples, axis=(0, 1)), xp.std(samples, axis=(0, 1)), r_hat(samples)
    for at, (name, value) in enumerate(TRUTH.items()):
        estimate = f"{float(mean[at]):5.2f} +- {float(spread[at]):.2f}"
        print(f"{name:>8}: {estimate} (truly {value}), R-hat {float(agreement[at]):.3f}")
    plot(options.plot, t, y, samples)
    print(f"The picture is in {options.plot}.")
    return float(xp.max(agreement)), float(xp.max(xp.abs(mean - truth) / spread))


if __name__ == "__main__":
    main()
