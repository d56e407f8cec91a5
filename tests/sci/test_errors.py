"""Wrong shapes, dtypes and parameters get an error that names the routine and the argument."""

import numpy as np
import pytest

import xparray as xp
from xparray.sci import cluster, imaging, integrate, inverse, nbody, ndimage, spatial, stats

TABLE, ROW, COLUMN = xp.ones((4, 2)), xp.ones(2), xp.ones(4)
NOT_ARRAYS = [np.ones((4, 2)), None]
NOT_TABLES = [*NOT_ARRAYS, ROW, xp.astype(TABLE, xp.complex128)]
NOT_POSITIVE = [0, -1.0, np.nan, np.inf, "1", ROW, xp.asarray(-1.0), 1e-320]
NOT_COUNTS = [-1, 1.5, True]
ELSEWHERE = TABLE.to_device("sim:gpu")

# For each routine, a good call, and bad values of its arguments.
CALLS = {
    ndimage.grey_opening: (
        {"input": TABLE, "size": 3},
        {
            "input": [*NOT_ARRAYS, xp.astype(TABLE, xp.complex128)],
            "size": [None, 0, 2.5, (3, 3, 3)],
            "output": [ROW, np.float32, xp.complex64, ELSEWHERE],
            "mode": ["edge", ["wrap"], 1],
            "cval": ["0", ROW, 1j],
            "origin": [2, -2, 0.5, (0, 0, 0)],
            "axes": [2, (0, -2), "x"],
        },
    ),
    ndimage.grey_erosion: (
        {"input": TABLE, "footprint": [[1, 0]]},
        {"footprint": [[1, 0], [[0, 0]], [[]], [[1], [1, 1]], "a", ELSEWHERE], "structure": [[[1, 2, 3]], [[1j, 0]]]},
    ),
    ndimage.gaussian_filter: (
        {"input": TABLE, "sigma": 1.0},
        {
            "input": NOT_ARRAYS,
            "sigma": [-1, np.nan, "1", (1, 1, 1), xp.asarray(-1.0)],
            "order": NOT_COUNTS,
            "radius": NOT_COUNTS,
            "truncate": [-1],
            "cval": ["0", ROW],
        },
    ),
    ndimage.uniform_filter: ({"input": TABLE}, {"size": [0, (3,)], "origin": [2], "mode": ["edge"], "output": [ROW]}),
    ndimage.convolve: ({"input": TABLE, "weights": TABLE}, {"weights": [ROW, [[]], ELSEWHERE, "a"], "origin": [2]}),
    ndimage.median_filter: ({"input": TABLE, "size": 3}, {"input": NOT_ARRAYS, "size": [None, 0], "axes": [2]}),
    ndimage.map_coordinates: (
        {"input": TABLE, "coordinates": ROW, "order": 1},
        {"coordinates": [COLUMN, [ROW, COLUMN], ELSEWHERE, 1.0], "order": [3, 0.5], "mode": ["edge"], "output": [ROW]},
    ),
    ndimage.label: ({"input": TABLE}, {"structure": [TABLE, np.tri(3), "a"], "output": [ROW, xp.complex64]}),
    ndimage.center_of_mass: (
        {"input": TABLE, "labels": TABLE},
        {"input": [*NOT_ARRAYS, xp.asarray(1.0)], "labels": [COLUMN, ELSEWHERE], "index": ["a", ELSEWHERE]},
    ),
    imaging.flat_field: (
        {"frames": TABLE, "dark": ROW, "flat": ROW},
        {"frames": NOT_ARRAYS, "dark": [COLUMN, ELSEWHERE], "flat": [2.0], "min": [3, np.nan], "dtype": [xp.uint8]},
    ),
    imaging.normalize: (
        {"images": xp.ones((1, 4, 2))},
        {
            "images": [TABLE],
            "mean": [[1, 2, 3], np.nan, COLUMN],
            "std": [0, [1, -1], 1e-320],
            "scale": NOT_POSITIVE,
            "out": [xp.ones((1, 4, 2)), xp.ones((2, 1, 4), dtype=xp.uint8)],
        },
    ),
    imaging.image_gradient: ({"image": TABLE}, {"axes": [2], "spacing": [*NOT_POSITIVE, (1, 1, 1)]}),
    imaging.gaussian_heatmap: (
        {"keypoints": TABLE, "shape": (3, 3), "sigma": 1},
        {"keypoints": [*NOT_TABLES, TABLE.T], "shape": [(3,), (3, -1)], "sigma": NOT_POSITIVE, "cutoff": [-1, 2]},
    ),
    imaging.offset_map: (
        {"keypoint": ROW, "shape": (4, 2)},
        {"keypoint": [COLUMN], "region": [TABLE, TABLE.T > 0], "radius": [-1]},
    ),
    spatial.cdist: (
        {"xa": TABLE, "xb": TABLE, "metric": "minkowski"},
        {"xa": NOT_TABLES, "xb": [TABLE.T, ELSEWHERE], "metric": ["l2", len], "p": [0, -1, np.nan]},
    ),
    spatial.rbf_kernel: ({"x": TABLE}, {"x": NOT_TABLES, "y": [TABLE.T], "gamma": [-1, "auto"]}),
    spatial.haversine: (
        {"lat1": ROW, "lon1": ROW, "lat2": 0, "lon2": 0},
        {"lat2": [COLUMN, [0, 1]], "radius": NOT_POSITIVE},
    ),
    spatial.weighted_l2: ({"x": TABLE, "y": ROW, "weights": ROW}, {"y": [COLUMN], "weights": [-ROW, COLUMN, 1]}),
    spatial.nearest: ({"queries": TABLE, "points": TABLE}, {"k": [*NOT_COUNTS, 5], "p": [3], "progress": [True]}),
    cluster.dbscan: (
        {"x": TABLE},
        {"x": [*NOT_TABLES, TABLE * xp.inf, TABLE[:, :0]], "eps": NOT_POSITIVE, "min_samples": [0, *NOT_COUNTS]},
    ),
    stats.standardize: ({"x": TABLE}, {"x": NOT_ARRAYS, "axis": [2], "correction": [-1]}),
    stats.mse: ({"y_true": COLUMN, "y_pred": COLUMN}, {"y_pred": [COLUMN[:, None]], "sample_weight": [ROW, -COLUMN]}),
    stats.jitter: ({"x": TABLE}, {"amount": [-1], "rng": [-1, np.random.default_rng(0)]}),
    integrate.odeint: (
        {"f": lambda t, y: -y, "y0": ROW, "t": xp.arange(2.0)},
        {
            "f": [None, lambda t, y: COLUMN, lambda t, y: [y], lambda t, y: 1j * y],
            "y0": [*NOT_ARRAYS, 1.0, ROW * xp.nan],
            "t": [ROW, TABLE, [0, 1], xp.asarray([0, 2, 1]), xp.asarray([0, xp.inf])],
            "args": [1.0],
            "method": ["RK45"],
            "rtol": [-1],
            "atol": [0],
            "substeps": [0, 2],
        },
    ),
    integrate.ODEBlock: (
        {"features": 2},
        {"features": NOT_COUNTS, "degree": [-1], "activation": ["tanh"], "duration": [0], "steps": [0], "dtype": [int]},
    ),
    inverse.landweber: (
        {"operator": TABLE, "y": COLUMN, "iterations": 1},
        {
            "operator": [*NOT_ARRAYS, ROW, (len,), (lambda x: ROW, lambda r: ROW)],
            "y": [ROW],
            "iterations": NOT_COUNTS,
            "noise_level": [-1],
            "step": [*NOT_POSITIVE, 0.25],
            "x0": [COLUMN],
            "weights": [COLUMN, -ROW],
            "data_weights": [ROW],
        },
    ),
    nbody.leapfrog: (
        {"positions": TABLE, "velocities": TABLE, "masses": COLUMN, "dt": 0.1, "steps": 4},
        {
            "positions": NOT_TABLES,
            "velocities": [ROW, ELSEWHERE],
            "masses": [ROW],
            "dt": [np.nan],
            "steps": NOT_COUNTS,
            "softening": [-1],
            "record_every": [0, 3],
        },
    ),
}


@pytest.mark.parametrize("routine", CALLS, ids=lambda routine: routine.__name__)
def test_bad_arguments_are_named(routine):
    good, bad = CALLS[routine]
    routine(**good)
    for name, values in bad.items():
        for value in values:
            with pytest.raises((TypeError, ValueError), match=rf"^{routine.__name__}: .*\b{name}\b"):
                routine(**{**good, name: value})


def test_a_parameter_that_is_traced_is_checked_when_the_program_runs():
    heatmap = xp.jit(lambda sigma: imaging.gaussian_heatmap(TABLE, (2, 2), sigma))
    heatmap(xp.asarray(1.0))
    with pytest.raises(ValueError, match="sigma must be finite and positive"):
        heatmap(xp.asarray(0.0))
