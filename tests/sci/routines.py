"""One small call of each routine, named as docs/sci.md names its exceptions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import xparray as xp
from tests.sci.support import normal
from xparray.sci import cluster, imaging, integrate, inverse, nbody, ndimage, spatial, stats


class Routine(NamedTuple):
    """``function(*arrays, value)``, where `value` is a continuous parameter. Axes of length 5 can be resized."""

    function: Callable
    shapes: list

    def arrays(self, dtype=xp.float64, device="cpu", rows=5):
        shapes = [[rows if n == 5 else n for n in shape] for shape in self.shapes]
        values = [np.asarray(1 + normal(*shape, seed=seed) ** 2) for seed, shape in enumerate(shapes)]
        return [xp.asarray(each, dtype=dtype, device=device) for each in values]

    def __call__(self, *arrays, value=0.7):
        return self.function(*arrays, value)


def morphology(function):
    def both_kinds_of_window(x, structure, cval):
        box = function(x, (2, 3), mode="constant", cval=cval)
        return box, function(x, footprint=[[1, 0], [1, 1]], structure=structure)

    return Routine(both_kinds_of_window, [(5, 4), (2, 2)])


def all_metrics(a, b, p):
    plain = [spatial.cdist(a, b, name) for name in ("euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine")]
    return *plain, spatial.cdist(a, b, "minkowski", p=2 + p), spatial.cdist(a, b, skip_nan=True)


def ode(method, **options):
    def solve(y0, rate, end):
        t = xp.asarray([0.0, 0.1, end / 4], dtype=y0.dtype, device=y0.device)
        return integrate.odeint(lambda t, y, rate: t - xp.sin(rate * y), y0, t, (rate,), method, **options)

    return Routine(solve, [(5,), ()])


def ode_block(x, weight, _):
    block = integrate.ODEBlock(2, degree=1, steps=1, rng=0, dtype=x.dtype, device=x.device)
    block.weight, block.bias = weight / 9, weight[:, 0, :] / 9
    return block(x)


def discrepancy(matrix, y, level):
    return inverse.landweber(matrix, y, iterations=3, noise_level=level / 9).x


def medians(x, cval):
    return [ndimage.median_filter(x, size, mode="constant", cval=cval) for size in ((2, 3), (6, 6), (1, 35))]


def sampled(x, places, cval):
    return ndimage.map_coordinates(x, places - 1.2, order=1, mode="grid-constant", cval=cval)


def regions(x):
    return xp.astype(x > 1.3, xp.int8) + xp.astype(x > 2, xp.int8)


MORPHOLOGY = [name for name in ndimage.__all__ if name.startswith(("grey", "morphological")) or "tophat" in name]
ROUTINES = {
    **{f"`{name}`": morphology(getattr(ndimage, name)) for name in MORPHOLOGY},
    "`gaussian_filter`": Routine(lambda x, sigma: ndimage.gaussian_filter(x, sigma, (0, 1), radius=2), [(5, 4)]),
    "`uniform_filter`": Routine(lambda x, v: ndimage.uniform_filter(x, mode="constant", cval=v), [(5, 4)]),
    "`correlate`": Routine(lambda x, w, v: ndimage.correlate(x, w, mode="constant", cval=v), [(5, 4), (2, 2)]),
    "`convolve`": Routine(lambda x, w, _: ndimage.convolve(x, w, axes=0), [(5, 4), (3,)]),
    "`median_filter`": Routine(medians, [(5, 4)]),
    "`map_coordinates`": Routine(sampled, [(3, 4), (2, 5)]),
    "`label`": Routine(lambda x, _: x * xp.astype(ndimage.label(x > 1.3)[0], x.dtype), [(5, 4)]),
    "`sum_labels`": Routine(lambda x, _: ndimage.sum_labels(x, regions(x), [0, 2]), [(5, 4)]),
    "`center_of_mass`": Routine(lambda x, _: ndimage.center_of_mass(x, regions(x), regions(x)[:, 0]), [(5, 4)]),
    "`flat_field`": Routine(lambda x, d, f, v: imaging.flat_field(x, d / 9, f, max=3 * v), [(5, 4), (4,), (4,)]),
    "`normalize`": Routine(lambda x, m, v: imaging.normalize(x, m, v, reverse_channels=True), [(5, 2, 2, 3), (3,)]),
    "`image_gradient`": Routine(lambda x, v: imaging.image_gradient(x, spacing=v), [(5, 4)]),
    "`gaussian_heatmap`": Routine(lambda k, sigma: imaging.gaussian_heatmap(k, (3, 4), sigma), [(5, 2, 2)]),
    "`offset_map`": Routine(lambda k, v: imaging.offset_map(k, (3, 4), radius=3 * v), [(5, 2)]),
    "`cdist`": Routine(all_metrics, [(5, 3), (4, 3)]),
    "`rbf_kernel`": Routine(spatial.rbf_kernel, [(5, 3), (4, 3)]),
    "`haversine`": Routine(lambda a, b, v: spatial.haversine(a, b, v, 0.1, radius=v, degrees=True), [(5,), (5,)]),
    "`weighted_l2`": Routine(lambda x, y, w, _: spatial.weighted_l2(x, y, w), [(5, 3), (3,), (3,)]),
    "`nearest`": Routine(lambda a, b, p: spatial.nearest(a, b, 2, "minkowski", p=2 + p), [(5, 3), (40, 3)]),
    "`dbscan`": Routine(lambda x, eps: cluster.dbscan(x, eps, 2), [(5, 2)]),
    "`standardize`": Routine(lambda x, v: stats.standardize(x, correction=v), [(5, 3)]),
    "`mse`": Routine(lambda a, b, w, _: stats.mse(a, b, sample_weight=w, axis=1), [(5, 3), (5, 3), (5,)]),
    # The streams of float32 and float64 differ, so the noise is kept below what the comparisons of devices resolve.
    "`jitter`": Routine(lambda x, v: stats.jitter(x, 1e-7 * v, rng=0), [(5, 3)]),
    '`odeint`, `"euler"`': ode("euler"),
    '`odeint`, `"rk4"`': ode("rk4"),
    '`odeint`, `"rk4"` with `adjoint`': ode("rk4", adjoint=True),
    '`odeint`, `"dopri5"`': ode("dopri5", rtol=1e-7),
    '`odeint`, `"dopri5"` with `adjoint`': ode("dopri5", rtol=1e-7, adjoint=True),
    '`odeint`, `"stiff"`': ode("stiff", rtol=1e-5),
    "`ODEBlock`": Routine(ode_block, [(5, 2), (2, 2, 2)]),
    "`landweber`": Routine(lambda a, y, v: inverse.landweber(a, y, iterations=2, rtol=v).x, [(4, 5), (4,)]),
    "`landweber` with `noise_level`": Routine(discrepancy, [(4, 5), (4,)]),
    "`accelerations`": Routine(lambda x, m, v: nbody.accelerations(x, m, G=v, softening=v), [(5, 3), (5,)]),
    "`energy`": Routine(lambda x, u, m, v: nbody.energy(x, u, m, G=v), [(5, 3), (5, 3), (5,)]),
    "`leapfrog`": Routine(lambda x, u, m, v: nbody.leapfrog(x, u, m, v / 9, 1, softening=v), [(5, 3), (5, 3), (5,)]),
}
