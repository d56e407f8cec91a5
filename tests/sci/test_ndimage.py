import itertools

import numpy as np
import pytest
import scipy.ndimage

import xparray as xp
from tests.sci.routines import MORPHOLOGY
from tests.sci.support import call, normal
from xparray.sci import ndimage

MODES = {"reflect": "symmetric", "constant": "constant", "nearest": "edge", "mirror": "reflect", "wrap": "wrap"}
DTYPES = ["bool", "uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "float32", "float64"]


def image(rng, shape, dtype):
    if dtype == "bool":
        return rng.random(shape) < 0.6
    if dtype.startswith("float"):
        return (20 * rng.standard_normal(shape)).astype(dtype)
    return rng.integers(max(np.iinfo(dtype).min, -1000), min(np.iinfo(dtype).max, 1000), shape, dtype, endpoint=True)


def random_case(rng, name):
    ndim = int(rng.integers(1, 4))
    takes_bool = not name.startswith("morphological")
    dtype = str(rng.choice(DTYPES if takes_bool else DTYPES[1:]))
    x = image(rng, rng.integers(5, 8, ndim), dtype)
    axes = tuple(rng.permutation(ndim)[: rng.integers(1, ndim + 1)].tolist())
    kind = rng.choice(["size", "footprint", "structure", "both"])
    axes = axes if kind == "size" else tuple(sorted(axes))
    sizes = rng.integers(1, 6 if len(axes) < 3 else 4, len(axes)).tolist()
    options = {
        "axes": axes,
        "mode": str(rng.choice(list(MODES))),
        "cval": float(rng.integers(0, 2)) if dtype == "bool" else rng.integers(0, 200) / 2,
        "origin": [int(rng.integers(-(n // 2), (n - 1) // 2 + 1)) for n in sizes],
    }
    if kind == "size":
        options.update(size=sizes, mode=[str(mode) for mode in rng.choice(list(MODES), len(axes))])
    if kind in ("footprint", "both"):
        options["footprint"] = rng.random(sizes) < 0.7
        options["footprint"].flat[rng.integers(np.prod(sizes))] = True
    if kind in ("structure", "both"):
        options["structure"] = rng.integers(0, 9, sizes) if rng.random() < 0.5 else 8 * rng.random(sizes)
        if dtype == "uint32":
            x += 100  # C leaves the conversion of a negative double to this dtype undefined
    return x, options


@pytest.mark.parametrize("name", MORPHOLOGY)
def test_equals_scipy(name):
    rng = np.random.default_rng(MORPHOLOGY.index(name))
    for _ in range(120):
        x, options = random_case(rng, name)
        expected = getattr(scipy.ndimage, name)(x, **options)
        np.testing.assert_array_equal(call(getattr(ndimage, name), x, **options), expected, str(options), strict=True)


@pytest.mark.parametrize("name", MORPHOLOGY)
def test_output_array_of_another_dtype_equals_scipy(name):
    rng = np.random.default_rng(1)
    for source, target in [("uint8", "float32"), ("uint8", "int16"), ("float64", "float32"), ("int32", "int8")]:
        x = image(rng, (7, 8), source)
        for window in ({"size": (2, 3)}, {"footprint": [[1, 0, 1], [1, 1, 0]]}, {"structure": [[0, 2], [1, 3]]}):
            options = {**window, "mode": "constant", "cval": 3.5}
            expected = getattr(scipy.ndimage, name)(x, output=np.empty(x.shape, target), **options)
            output = xp.empty(x.shape, dtype=getattr(xp, target))
            assert getattr(ndimage, name)(xp.asarray(x), output=output, **options) is output
            np.testing.assert_array_equal(xp.to_numpy(output), expected, strict=True)


def test_windows_larger_than_the_image_equal_brute_force():
    rng = np.random.default_rng(2)
    for mode, (height, width), flat in itertools.product(MODES, [(1, 1), (2, 3), (4, 1)], [True, False]):
        x, sizes = image(rng, (height, width), "int16"), rng.integers(5, 14, 2)
        footprint = np.ones(sizes, bool) if flat else rng.random(sizes) < 0.15
        footprint[0, 0] = True
        fill = {"constant_values": 7} if mode == "constant" else {}
        for function, extreme, flip in ((ndimage.grey_erosion, np.min, 1), (ndimage.grey_dilation, np.max, -1)):
            padded = np.pad(x, [(n // 2, (n - 1) // 2)[::flip] for n in sizes], MODES[mode], **fill)
            windows = np.lib.stride_tricks.sliding_window_view(padded, sizes)
            expected = extreme(windows[..., footprint[::flip, ::flip]], axis=-1)
            np.testing.assert_array_equal(call(function, x, footprint=footprint, mode=mode, cval=7), expected)


def test_compiled_equals_scipy(compiled):
    rng = np.random.default_rng(3)
    for name in MORPHOLOGY:
        x, options = random_case(rng, name)
        expected = getattr(scipy.ndimage, name)(x, **options)
        np.testing.assert_array_equal(call(getattr(ndimage, name), x, **options), expected, strict=True)


@pytest.mark.parametrize("structure", [None, [[1.5, 2, 0], [3, 1, 2]]])
def test_a_footprint_that_jit_traces_is_read_on_each_call(structure):
    x = image(np.random.default_rng(4), (6, 7), "uint8")
    opening = xp.jit(lambda x, footprint: ndimage.grey_opening(x, footprint=footprint, structure=structure))
    for footprint in np.array([[[0, 1, 1], [1, 0, 1]], [[0, 0, 0], [0, 1, 0]], [[1, 1, 1], [1, 1, 1]]], bool):
        expected = scipy.ndimage.grey_opening(x, footprint=footprint, structure=structure)
        np.testing.assert_array_equal(call(opening, x, footprint), expected)
    with pytest.raises(ValueError, match="footprint must have at least one True"):
        call(opening, x, np.zeros((2, 3), bool))


@pytest.mark.parametrize("axes", [(2, 0), (1, 2, 0)])
@pytest.mark.parametrize("share", [0.5, 1])
def test_axes_out_of_order_equal_scipy(axes, share):
    x, footprint = normal(6, 7, 8), np.random.default_rng(0).random((3, 5, 3)[: len(axes)]) < share
    options = {"footprint": footprint, "origin": (-1, 1, 0)[: len(axes)], "axes": axes}
    np.testing.assert_array_equal(call(ndimage.grey_opening, x, **options), scipy.ndimage.grey_opening(x, **options))
    with pytest.raises(ValueError, match="axes must be in increasing order"):
        call(xp.jit(ndimage.grey_opening), x, **options)


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32"])
def test_cval_may_come_from_the_image(dtype):
    x = image(np.random.default_rng(5), (5, 6), dtype)
    expected = scipy.ndimage.grey_dilation(x, 3, mode="constant", cval=x.max())
    np.testing.assert_array_equal(call(ndimage.grey_dilation, x, 3, mode="constant", cval=x.max()), expected)
    traced = xp.jit(
        lambda x: ndimage.grey_dilation(x, 3, mode="constant", cval=xp.any(x) if dtype == "bool" else xp.max(x))
    )
    np.testing.assert_array_equal(call(traced, x), expected)


def test_output_may_be_the_input():
    x = xp.asarray(normal(6, 6))
    expected = scipy.ndimage.white_tophat(xp.to_numpy(x), 3)
    ndimage.white_tophat(x, 3, output=x)
    np.testing.assert_array_equal(xp.to_numpy(x), expected)


def test_a_window_of_one_gives_a_copy():
    x = xp.zeros((2, 2))
    for window in ({"size": 1}, {"footprint": [[False, True]]}, {"size": 3, "axes": ()}):
        ndimage.grey_erosion(x, **window)[0, 0] = 1.0
    assert not xp.any(x)


def test_cases_that_scipy_refuses_or_rounds():
    mask = np.array([0, 0, 1, 1, 1], bool)
    assert call(ndimage.morphological_gradient, mask, 3).tolist() == [False, True, True, False, False]
    assert call(ndimage.morphological_laplace, mask, 3, output=xp.int8).tolist() == [0, 1, -1, 0, 0]
    huge = np.array([2**64 - 1, 2**64 - 2, 2**64 - 1], np.uint64)
    assert call(ndimage.grey_erosion, huge, 3).tolist() == [2**64 - 2] * 3
    pixels = np.array([5, 6, 7], np.uint8)
    assert call(ndimage.grey_dilation, pixels, 3, mode="constant", cval=np.inf).tolist() == [255, 7, 255]


def test_nan_spreads_over_the_window():
    result = call(ndimage.grey_dilation, np.array([1, 2, np.nan, 4, 5, 6]), 3)
    np.testing.assert_array_equal(result, [2, np.nan, np.nan, np.nan, 6, 6])


def test_size_with_a_footprint_warns_at_the_caller():
    with pytest.warns(UserWarning, match="size is ignored") as caught:
        ndimage.grey_erosion(xp.ones(3), 3, [True, False])
    assert caught[0].filename == __file__
