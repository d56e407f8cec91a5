import numpy as np
import pytest

import xparray as xp
from tests.sci.support import call, close, normal
from xparray.sci import _kernels, nbody

POSITIONS, VELOCITIES, MASSES = normal(12, 3), 0.5 * normal(12, 3, seed=1), 0.1 + normal(12, seed=2) ** 2 / 12


@pytest.mark.parametrize("softening", [0.0, 0.3])
def test_accelerations_and_energy_equal_the_sums_over_pairs(softening):
    expected, energy = np.zeros((12, 3)), 0.5 * MASSES @ (VELOCITIES**2).sum(axis=1)
    for i, j in zip(*np.nonzero(~np.eye(12, dtype=bool))):
        offset = POSITIONS[j] - POSITIONS[i]
        distance = np.sqrt(offset @ offset + softening**2)
        expected[i] += 2.5 * MASSES[j] * offset / distance**3
        energy -= 2.5 * MASSES[i] * MASSES[j] / distance / 2
    close(call(nbody.accelerations, POSITIONS, MASSES, G=2.5, softening=softening), expected)
    close(call(nbody.energy, POSITIONS, VELOCITIES, MASSES, G=2.5, softening=softening), energy)


def test_force_is_minus_the_gradient_of_energy():
    x, v, m = map(xp.asarray, (POSITIONS, VELOCITIES, MASSES))
    xp.testing.assert_close(-xp.grad(nbody.energy)(x, v, m), m[:, None] * nbody.accelerations(x, m))


def test_blocks_of_rows_give_the_same_sums(monkeypatch):
    monkeypatch.setattr(_kernels, "BLOCK_ELEMENTS", 200)
    x, v, m = (xp.asarray(each, device="sim:gpu") for each in (POSITIONS, VELOCITIES, MASSES))
    close(call(nbody.accelerations, x, m, softening=0.3), call(nbody.accelerations, POSITIONS, MASSES, softening=0.3))
    close(call(nbody.energy, x, v, m, softening=0.3), call(nbody.energy, POSITIONS, VELOCITIES, MASSES, softening=0.3))


def test_bodies_at_one_place_ignore_each_other():
    result = call(nbody.accelerations, np.array([[0.0], [0.0], [2.0]]), np.ones(3))
    close(result, np.array([[0.25], [0.25], [-0.5]]))


def test_the_solar_system_in_si_units_fits_float32():
    positions, masses = np.array([[0, 0], [4.5e13, 0]], np.float32), np.array([2e30, 1e26], np.float32)
    result = call(nbody.accelerations, positions, masses, G=6.674e-11)
    close(result[1, 0], -6.674e-11 * 2e30 / 4.5e13**2, 1e-5, 0)


@pytest.mark.parametrize("transform", [lambda f: f, xp.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("distance", "mass", "softening"), [(1.5e11, 2e30, 0.0), (1.0, 1.0, 1e-7)])
def test_the_gradient_of_a_pull_is_the_tidal_force_at_any_scale(distance, mass, softening, transform):
    def pull(positions):
        return nbody.accelerations(positions, xp.asarray([mass, mass]), softening=softening)[1, 0]

    gradient = call(transform(xp.grad(pull)), np.array([[0.0], [distance]]))
    close(gradient, np.array([[-2.0], [2.0]]) * mass / distance**3, 1e-12, 0)


def test_softened_bodies_at_one_place_have_a_gradient():
    gradient = xp.grad(lambda x: nbody.accelerations(x, xp.ones(2), softening=0.5)[0, 0])
    close(call(gradient, np.zeros((2, 1))), np.array([[-8.0], [8.0]]))


def test_a_tiny_softening_does_not_overflow():
    positions, masses = np.array([[0], [1e10]], np.float32), np.full(2, 1e20, np.float32)
    close(call(nbody.accelerations, positions, masses, softening=1e-10), np.array([[1], [-1]], np.float32), 1e-6)


def test_an_eccentric_orbit_closes_after_keplers_period_at_second_order():
    masses, eccentricity = np.array([3.0, 1.0]), 0.3
    shares = np.array([[-0.25], [0.75]])
    positions = shares * [1 + eccentricity, 0]
    velocities = shares * [0, np.sqrt(4 * (1 - eccentricity) / (1 + eccentricity))]
    coarse, fine = (
        np.abs(call(nbody.leapfrog, positions, velocities, masses, np.pi / n, n).positions - positions).max()
        for n in (200, 400)
    )
    assert fine < 1e-3 and coarse / fine == pytest.approx(4, abs=0.1)


def test_energy_and_momentum_do_not_drift_and_time_reverses():
    reports = []
    options = {"record_every": 50, "progress": lambda *report: reports.append(report)}
    path = call(nbody.leapfrog, POSITIONS, VELOCITIES, MASSES, 0.01, 500, softening=0.3, **options)
    assert path.positions.shape == (11, 12, 3) and reports[-1] == (500, 500)
    energies = [call(nbody.energy, x, v, MASSES, softening=0.3) for x, v in zip(*path)]
    assert np.ptp(energies) < 1e-4 * abs(energies[0])
    close(MASSES @ path.velocities, np.tile(MASSES @ VELOCITIES, (11, 1)))
    back = call(nbody.leapfrog, path.positions[1], path.velocities[1], MASSES, -0.01, 50, softening=0.3)
    close(back.positions, POSITIONS)
