"""Fit a damped oscillation to noisy samples with `scipy.optimize.minimize`, using xparray's gradient.

Run it with `python examples/fit_with_scipy.py`.
"""

import numpy as np
from scipy.optimize import minimize

import xparray as xp

TRUTH = {"amplitude": 2.0, "decay": 0.3, "frequency": 3.0, "phase": 0.5}


def oscillation(parameters, t):
    amplitude, decay, frequency, phase = xp.unstack(parameters)
    return amplitude * xp.exp(-decay * t) * xp.cos(frequency * t + phase)


def misfit(parameters, t, measured):
    # This grows like the square for small residuals and linearly for large ones, so outliers count for little.
    return xp.mean(xp.hypot(oscillation(parameters, t) - measured, 0.1))


def noisy_samples(count=2000):
    rng = np.random.default_rng(0)
    t = xp.linspace(0.0, 10.0, count)
    noise = rng.normal(scale=0.05, size=count) + np.where(rng.random(count) < 0.05, 3.0, 0.0)
    return t, oscillation(xp.asarray(list(TRUTH.values())), t) + xp.asarray(noise)


def fit(t, measured, start=(1.0, 0.5, 2.8, 0.0)):
    misfit_and_gradient = xp.jit(xp.value_and_grad(misfit))

    def objective(parameters):
        value, gradient = misfit_and_gradient(xp.asarray(parameters), t, measured)
        return float(value), xp.to_numpy(gradient)

    return minimize(objective, np.array(start), jac=True, method="L-BFGS-B")


def main():
    result = fit(*noisy_samples())
    print(f"{result.message} after {result.nfev} evaluations")
    for (name, truth), found in zip(TRUTH.items(), result.x):
        print(f"{name:>9}: {found:.3f} (true value {truth})")


if __name__ == "__main__":
    main()
