import numpy as np
import pytest

import xparray as xp
from tests.sci.support import call, close, normal
from xparray.sci.inverse import landweber


def filtered(matrix, y, step, iterations):
    u, s, vh = np.linalg.svd(matrix, full_matrices=False)
    return vh.conj().T @ ((1 - (1 - step * s**2) ** iterations) / s * (u.conj().T @ y))


@pytest.mark.parametrize("imaginary", [0, 1j])
@pytest.mark.parametrize("shape", [(9, 5), (4, 7)])
def test_equals_the_svd_filter(shape, imaginary):
    matrix, y = normal(*shape) + imaginary * normal(*shape, seed=2), normal(shape[0], seed=1)
    result = call(landweber, matrix, y, iterations=12)
    assert result.step * np.linalg.norm(matrix, 2) ** 2 == pytest.approx(1, abs=0.05)
    close(result.x, filtered(matrix, y, result.step, 12), 1e-10)
    close(result.residual_norm, np.linalg.norm(y - matrix @ result.x))
    assert result.iterations == 12 and not result.converged
    assert call(landweber, matrix, y, iterations=500).converged


def test_quadrature_weights():
    kernel, y, w, v = normal(8, 6), normal(8, seed=1), normal(6, seed=2) ** 2 + 0.1, normal(8, seed=3) ** 2 + 0.1
    symmetrised = np.sqrt(v)[:, None] * kernel * np.sqrt(w)
    result = call(landweber, kernel, y, iterations=9, weights=w, data_weights=v)
    assert result.step * np.linalg.norm(symmetrised, 2) ** 2 == pytest.approx(1, abs=0.05)
    close(result.x, filtered(symmetrised, np.sqrt(v) * y, result.step, 9) / np.sqrt(w), 1e-10)


def test_a_pair_of_functions_on_images_and_a_restart():
    left, right, y = normal(4, 3), normal(5, 2, seed=1), normal(4, 2, seed=2)
    a, b = xp.asarray(left), xp.asarray(right)
    pair = (lambda x: a @ x @ b, lambda r: a.T @ r @ b.T)
    first = call(landweber, pair, y, iterations=3, step=0.02)
    result = call(landweber, pair, y, iterations=4, step=0.02, x0=first.x)
    close(result.x, filtered(np.kron(left, right.T), y.ravel(), 0.02, 7).reshape(3, 5), 1e-10)


def test_stops_at_the_first_iterate_within_the_discrepancy():
    grid = np.linspace(0, 1, 40)
    blur, truth, noise = np.exp(-100 * (grid[:, None] - grid) ** 2), np.sin(6 * grid), 0.05 * normal(40)
    y, level, reports = blur @ truth + noise, np.linalg.norm(noise), []
    result = call(landweber, blur, y, noise_level=level, progress=lambda *report: reports.append(report))
    assert result.converged and reports[-1] == (result.iterations, 1000)
    assert np.linalg.norm(result.x - truth) < 0.1 * np.linalg.norm(truth)
    earlier = call(landweber, blur, y, noise_level=level, iterations=result.iterations - 1)
    assert not earlier.converged and result.residual_norm <= 1.1 * level < earlier.residual_norm


def test_the_norm_is_found_when_the_data_miss_the_leading_direction():
    result = call(landweber, np.array([[5.5, -4.5], [-4.5, 5.5]]), np.ones(2), iterations=1)
    close(result.step, 0.01)


@pytest.mark.parametrize("unit", [1e-14, 1e14])
def test_float32_in_any_unit(unit):
    result = call(landweber, np.float32(unit * np.diag([1, 2])), np.float32([unit, unit]), iterations=60)
    assert result.converged
    close(result.x, np.float32([1, 0.5]), 1e-5)


def test_a_zero_operator_and_nan_data():
    assert not call(landweber, np.zeros((2, 2)), np.ones(2), iterations=2).x.any()
    for options in ({"iterations": 2}, {"noise_level": 0.1}):
        assert not call(landweber, np.eye(2), np.array([1, np.nan]), **options).converged
