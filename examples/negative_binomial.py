"""Regress overdispersed counts by Newton's method, and read the standard errors off the Hessian."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

import xparray as xp
from xparray.special import gammaln, ndtri

NAMES = ["intercept", "warmth", "warmth squared", "wetness", "log dispersion"]
TRUTH = [2.0, 0.6, -0.3, 0.25, -1.0]


def design(warmth, wetness):
    return xp.stack([xp.ones_like(warmth), warmth, warmth**2, wetness], axis=1)


def simulate(rng, features, parameters):
    """Poisson counts whose rates scatter round the regression's mean."""
    shape = xp.exp(-parameters[-1])
    return rng.poisson(rng.gamma(shape, xp.exp(features @ parameters[:-1]) / shape))


def log_chance(counts, log_mean, log_dispersion):
    shape, log_odds = xp.exp(-log_dispersion), log_mean + log_dispersion
    ways = gammaln(counts + shape) - gammaln(shape) - gammaln(counts + 1)
    return ways + counts * log_odds - (counts + shape) * xp.logaddexp(0.0, log_odds)


@xp.jit
def fit(features, counts):
    """The most likely parameters and their covariance."""

    def loss(parameters):
        return -xp.sum(log_chance(counts, features @ parameters[:-1], parameters[-1]))

    def newton(state):
        parameters, *_ = state
        gradient, covariance = xp.grad(loss)(parameters), xp.linalg.inv(xp.hessian(loss)(parameters))
        step = covariance @ gradient
        return parameters - step, covariance, xp.abs(gradient @ step)

    start = xp.concat([xp.extra.lstsq(features, xp.log(counts + 0.5))[0], xp.asarray([-1.0])])
    return xp.while_loop(lambda state: state[2] > 1e-12, newton, (start, xp.eye(start.size), xp.inf))[:2]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=400, help="at which insects are counted")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("output/negative_binomial.png"))
    options = parser.parse_args(argv)

    rng, truth = xp.random.default_rng(options.seed), xp.asarray(TRUTH)
    warmth, wetness = xp.unstack(rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], options.sites), axis=1)
    features = design(warmth, wetness)
    counts = xp.astype(simulate(rng, features, truth), xp.float64)
    estimates, covariance = fit(features, counts)
    errors, reach = xp.sqrt(xp.linalg.diagonal(covariance)), ndtri(0.975)

    grid = xp.linspace(-3, 3, 100)
    rows = design(grid, 0.4 * grid)
    log_mean, margin = rows @ estimates[:-1], reach * xp.sqrt(xp.vecdot(rows @ covariance[:-1, :-1], rows))
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    data, intervals = figure.subplots(1, 2, width_ratios=(3, 2))
    data.plot(xp.to_numpy(warmth), xp.to_numpy(counts), ".", color="0.7", markersize=4)
    x, low, mean, high = map(xp.to_numpy, (grid, *(xp.exp(log_mean + side * margin) for side in (-1, 0, 1))))
    data.fill_between(x, low, high, alpha=0.3, zorder=2)
    data.plot(x, mean)
    data.set(xlabel="warmth", ylabel="insects", title="Counts, and their mean with its 95% band")
    intervals.errorbar(xp.to_numpy(estimates - truth), NAMES, xerr=xp.to_numpy(reach * errors), fmt="o")
    intervals.axvline(0, color="0.5", linewidth=0.8)
    intervals.set(xlabel="estimate less truth", title="95% intervals")
    intervals.invert_yaxis()
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=90)

    for name, estimate, error, true in zip(NAMES, estimates, errors, TRUTH):
        print(f"{name:>15} {float(estimate):7.3f} +- {float(error):.3f}   (truly {true})")
    print(f"The picture is in {options.plot}.")
    return float(xp.max(xp.abs(estimates - truth) / errors))


if __name__ == "__main__":
    main()
