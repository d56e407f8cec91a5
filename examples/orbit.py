"""Follow a planet round an eccentric double star with the leapfrog method, and watch the total energy."""

import argparse
import math
from pathlib import Path

from matplotlib.figure import Figure
from tqdm import tqdm

import xparray as xp
from xparray.sci import nbody

ECCENTRICITY = 0.4
STEPS_PER_PERIOD = 400
RECORD_EVERY = 4


def double_star_and_planet():
    """In units that make G, the stars' total mass and their semi-major axis 1, so that their period is 2 pi."""
    masses = xp.asarray([0.7, 0.3, 0.001])
    distance, speed = 1 + ECCENTRICITY, math.sqrt((1 - ECCENTRICITY) / (1 + ECCENTRICITY))
    positions = xp.asarray([[-0.3 * distance, 0], [0.7 * distance, 0], [0, 3.6]])
    velocities = xp.asarray([[0, -0.3 * speed], [0, 0.7 * speed], [-(3.6**-0.5), 0]])
    return positions, velocities - masses @ velocities / xp.sum(masses), masses


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--periods", type=int, default=30, help="of the two stars")
    parser.add_argument("--plot", type=Path, default=Path("output/orbit.png"))
    options = parser.parse_args(argv)

    positions, velocities, masses = double_star_and_planet()
    steps, dt = options.periods * STEPS_PER_PERIOD, 2 * math.pi / STEPS_PER_PERIOD
    with tqdm(total=steps, unit="step", leave=False) as bar:
        path = nbody.leapfrog(
            positions, velocities, masses, dt, steps, record_every=RECORD_EVERY, progress=lambda *_: bar.update()
        )
    energies = xp.stack([nbody.energy(x, v, masses) for x, v in zip(*map(xp.unstack, path))])
    errors = energies / energies[0] - 1

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    orbits, drift = figure.subplots(1, 2, width_ratios=(2, 3))
    for name, track in zip(("heavy star", "light star", "planet"), xp.unstack(path.positions, axis=1)):
        (line,) = orbits.plot(*xp.to_numpy(track).T, linewidth=0.6, label=name)
        orbits.plot(*xp.to_numpy(track[-1, :]), "o", color=line.get_color())
    orbits.set(aspect="equal", title="Orbits")
    orbits.legend(loc="lower center", bbox_to_anchor=(0.5, 0.13), frameon=False, fontsize="small")
    drift.plot(xp.to_numpy(xp.linspace(0, options.periods, errors.size)), xp.to_numpy(errors), linewidth=0.8)
    drift.set(xlabel="periods of the stars", title="Relative error of the energy")
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=90)
    worst = float(xp.max(xp.abs(errors)))
    print(f"The energy stays within {worst:.1e} of its first value. The picture is in {options.plot}.")
    return worst


if __name__ == "__main__":
    main()
