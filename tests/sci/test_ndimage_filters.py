"""The filters, sampling and measurements of `ndimage` against SciPy.

XPARRAY_TEST_ROUNDS=50 draws many more cases, and XPARRAY_TEST_DEVICES="jax dask" tries the slower libraries.
"""

import os

import numpy as np
import pytest
import scipy.ndimage

import xparray as xp
from tests.sci.routines import MORPHOLOGY, ROUTINES
from tests.sci.support import call, close, normal
from tests.sci.test_ndimage import DTYPES, image
from xparray.sci import ndimage

MODES = ["reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"]
ROUNDS = int(os.environ.get("XPARRAY_TEST_ROUNDS", "1"))


def agree(name, *arguments, **options):
    ours = call(getattr(ndimage, name), *arguments, **options)
    theirs = np.asarray(getattr(scipy.ndimage, name)(*arguments, **options))
    if theirs.dtype.kind in "fc":
        tolerance = 100 * np.finfo(ours.dtype).eps * np.nanmax(np.abs(theirs), initial=100)
        np.testing.assert_allclose(ours, theirs, 0, tolerance, strict=True, err_msg=str(options))
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True, err_msg=str(options))


def cases(mode, dtypes=DTYPES[1:]):
    """A generator, an image, and some of its axes in rising order."""
    rng = np.random.default_rng(MODES.index(mode))
    for dtype in dtypes * ROUNDS:
        ndim = int(rng.integers(1, 4))
        axes = sorted(rng.permutation(ndim)[: rng.integers(1, ndim + 1)].tolist())
        yield rng, image(rng, rng.integers(3, 8, ndim), dtype), {"axes": axes, "mode": mode, "cval": 7.0}


def origins(rng, sizes):
    return [int(rng.integers(-(n // 2), (n - 1) // 2 + 1)) for n in sizes]


@pytest.mark.parametrize("mode", MODES)
def test_separable_filters(mode):
    for rng, x, options in cases(mode):
        options.update(axes=options["axes"][::-1], cval=7.5)
        count = len(options["axes"])
        orders = rng.integers(4, size=count).tolist() if x.dtype.kind == "f" else 0
        agree("gaussian_filter", x, rng.choice([0, 0.4, 1.3, 4.5], count).tolist(), orders, **options)
        agree("gaussian_filter", np.full_like(x, 100), 1.1, radius=int(rng.integers(5)), **options)
        sizes = rng.choice([1, 2, 3, 7, 12, 41], count).tolist()
        agree("uniform_filter", x, sizes, origin=origins(rng, sizes), **options)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["correlate", "convolve"])
def test_weighted_sums(name, mode):
    for rng, x, options in cases(mode):
        sizes = rng.integers(1, 5, len(options["axes"]))
        weights = rng.random(sizes) * (rng.random(sizes) < 0.7) / sizes.prod()
        if x.dtype.kind == "f":
            x.flat[1] = np.nan
        agree(name, x, weights, origin=origins(rng, sizes), **options)


def test_complex_filters():
    z, weights = normal(4, 5) + 1j * normal(4, 5, seed=1), normal(2, 3) + 1j
    for x in (z, z.real):
        agree("correlate", x, weights)
        agree("convolve", x, weights)
    agree("gaussian_filter", z, 1.0)
    agree("uniform_filter", z)
    agree("map_coordinates", z, normal(2, 6) + 2, order=1)


def test_a_hidden_weight_of_zero_passes_over_nan_and_has_a_gradient():
    x, weights = xp.asarray([1.0, xp.nan, 3.0, 4.0]), xp.asarray([1.0, 0.0, 1.0])
    assert float(xp.jit(ndimage.correlate)(x, weights)[1]) == 4
    close(call(xp.grad(lambda w: ndimage.correlate(x[2:], w)[0]), weights), np.array([3.0, 3.0, 4.0]))


def test_sigma_has_a_gradient():
    x = xp.asarray(normal(9))
    xp.testing.check_grads(lambda sigma: ndimage.gaussian_filter(x, sigma, 1, radius=3), xp.asarray(1.2))
    xp.testing.check_grads(lambda sigma: ndimage.gaussian_filter(x, sigma), xp.asarray(1.2))
    for filtered in (ndimage.gaussian_filter, ndimage.uniform_filter):
        assert xp.all(filtered(x, xp.asarray([2])) == filtered(x, 2))


@pytest.mark.parametrize("mode", MODES)
def test_median(mode):
    for rng, x, options in cases(mode, DTYPES):
        options["cval"] = 1
        sizes = rng.integers(1, 7, len(options["axes"])).tolist()
        footprint = rng.random(sizes) < 0.8
        footprint.flat[0] = True
        x = x[..., None]  # SciPy's 1-D code ignores holes in a footprint, and overruns a line shorter than the window
        agree("median_filter", x, sizes, origin=origins(rng, sizes), **options)
        agree("median_filter", x, footprint=footprint, **options)
    for size in (33, 64, 131):
        agree("median_filter", normal(150, 2), (size, 1), mode=mode, origin=(5, 0))


@pytest.mark.parametrize("size", [(3, 3), (6, 7), (35, 1)])
def test_nan_spreads_through_a_median(size):
    x = normal(50, 12)
    x[20, 3] = np.nan
    close(np.isnan(call(ndimage.median_filter, x, size)), scipy.ndimage.maximum_filter(np.isnan(x), size))


def test_a_median_with_a_hidden_footprint():
    x, footprint = normal(5, 6), normal(3, 3) > 0
    close(call(xp.jit(ndimage.median_filter), x, None, footprint), scipy.ndimage.median_filter(x, None, footprint))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("order", [0, 1])
def test_map_coordinates(mode, order):
    for rng, x, _ in cases(mode):
        x = x[: rng.integers(1, 8)]
        places = np.concatenate([rng.integers(-50, 50, (x.ndim, 80)) / 2, rng.uniform(-2, 9, (x.ndim, 80))], axis=1)
        if order and x.dtype.kind != "f":
            places += 0.01 * rng.random(places.shape)  # the last bit decides how a result that ends in a half rounds
        agree("map_coordinates", x, places.reshape(x.ndim, 2, -1), order=order, mode=mode, cval=-300.7)


def test_coordinates_that_are_not_finite_or_are_a_list():
    x = xp.asarray([[1.0, 2.0]])
    for mode in MODES:
        result = ndimage.map_coordinates(x, [0, xp.asarray([xp.nan, 1e300, -xp.inf])], order=1, mode=mode, cval=1.5)
        at_infinity = 1.5 if mode.endswith("constant") else 1.0 if mode == "nearest" else np.nan
        close(xp.to_numpy(result[::2]), np.array([1.5 if mode == "constant" else np.nan, at_infinity]))
        assert 1 <= float(result[1]) <= 2


def test_the_slope_at_the_outer_pixels_is_from_the_inside():
    slopes = xp.grad(lambda at: xp.sum(ndimage.map_coordinates(xp.asarray([0.0, 1.0, 4.0]), at, order=1)))
    close(call(slopes, np.array([[0.0, 2.0, 2.5]])), np.array([[1.0, 3.0, 0.0]]))


def labelled_as_by_scipy(label, mask, structure):
    labels, count = call(label, mask, structure)
    expected, number = scipy.ndimage.label(mask, structure)
    close(labels, expected)
    assert count == number


@pytest.mark.parametrize("device", ["cpu", "sim:lazy"])
@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_label(device, ndim):
    def label(mask, structure):
        return [each.to_device("cpu") for each in ndimage.label(*xp.tree.map(moved, (mask, structure)))]

    def moved(x):
        return x if x is None else x.to_device(device)

    rng = np.random.default_rng(ndim)
    for density in [0, 0.2, 0.5, 0.6, 1] * ROUNDS:
        mask, half = rng.random(rng.integers(1, 40 // ndim, ndim)) < density, rng.random((3,) * ndim) < 0.3
        for structure in (None, np.ones((3,) * ndim), half | np.flip(half)):
            labelled_as_by_scipy(label, mask, structure)


def test_label_under_jit_and_vmap():
    masks = normal(3, 20, 21) > -0.2
    for mask in masks:
        for structure in (np.ones((3, 3)), np.eye(3)):
            labelled_as_by_scipy(xp.jit(ndimage.label), mask, structure)
    labels, counts = call(xp.vmap(ndimage.label), masks)
    for mask, own, count in zip(masks, labels, counts):
        labelled_as_by_scipy(lambda *_: (own, count), mask, None)  # noqa: B023


def test_label_writes_to_an_output_that_is_large_enough():
    mask, output = xp.arange(600) % 2, xp.zeros(600, dtype=xp.int16)
    assert int(ndimage.label(mask, output=output)) == 300 == int(output[-1])
    with pytest.raises(ValueError, match="label: output of"):
        ndimage.label(mask, output=xp.uint8)
    assert [int(ndimage.label(x)[1]) for x in (xp.asarray(xp.nan), xp.zeros((0, 3)))] == [1, 0]


@pytest.mark.parametrize("name", ["sum_labels", "center_of_mass"])
@pytest.mark.parametrize("scale", [1, 10**9, 0.5])
def test_measurements(name, scale):
    labels = np.random.default_rng(0).integers(-1, 4, (6, 7)) * scale
    for x in (normal(6, 7) + 5, np.uint8(normal(6, 7) + 200)):
        agree(name, x)
        agree(name, x, labels)
        for index in (2 * scale, [3 * scale, scale, scale, 0], np.array([-scale, 2 * scale])):
            agree(name, x, labels, index)
    agree(name, x, labels[0] > 0, range(2))


def test_regions_that_are_missing_or_hold_nan():
    x, labels = np.array([1.0, np.nan, 2.0]), np.array([1, 2, 1])
    close(call(ndimage.sum_labels, x, labels, [1, 2, 3]), np.array([3, np.nan, 0]))
    close(call(ndimage.center_of_mass, x, labels, [[1, 3]]), np.array([[[4 / 3], [np.nan]]]))
    assert call(ndimage.center_of_mass, x, labels, []).shape == (0, 1)


NAMES = [name for name in ndimage.__all__ if name not in MORPHOLOGY]


@pytest.mark.parametrize("name", NAMES)
def test_vmap(name):
    routine = ROUTINES[f"`{name}`"]
    lanes = [routine.arrays(), [1.1 * xp.flip(each) for each in routine.arrays()]]
    expected = xp.tree.map(lambda *leaves: xp.stack(leaves), *[routine(*arrays) for arrays in lanes])
    xp.tree.map(xp.testing.assert_close, xp.vmap(routine)(*map(xp.stack, zip(*lanes))), expected)


@pytest.mark.parametrize("device", ["sim:immutable", *os.environ.get("XPARRAY_TEST_DEVICES", "torch:cpu").split()])
def test_other_devices(device):
    if not device.startswith("sim"):
        pytest.importorskip(device.partition(":")[0])
    for name in NAMES:
        routine = ROUTINES[f"`{name}`"]
        for ours, expected in zip(
            *[xp.tree.leaves(routine(*routine.arrays(xp.float32, at))) for at in (device, "cpu")]
        ):
            assert str(ours.device) == device
            close(xp.to_numpy(ours), xp.to_numpy(expected), 1e-5, 1e-5)
