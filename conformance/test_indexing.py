"""Reading and writing through every kind of index, and the indices that the standard leaves out."""

import itertools

import numpy as np
import pytest

import xparray as xp
from conformance.drawing import call, for_examples, on_device
from conformance.support import EXAMPLES, JIT, array, assert_array, evaluate, overwrite, refused


def slice_bounds(size, step):
    """The starts and stops that the standard defines."""
    stops = range(-size - 1, max(0, size - 1) + 1) if step and step < 0 else range(-size, size + 1)
    return [None, *range(-size, size + 1)], [None, *stops]


@pytest.mark.parametrize("size", [0, 1, 3])
def test_every_slice_of_one_axis(size):
    values = list(range(size))
    near = [None, *range(-size - 2, size + 3)]
    for step in (None, 1, 2, 7, -1, -2, -7):
        starts, stops = slice_bounds(size, step)
        for start, stop in itertools.product(near, near):
            key, x = slice(start, stop, step), array(values, "int64")
            if start in starts and stop in stops:
                assert_array(x[key], values[key], "int64")
                assert_array(x[None, ..., key], [values[key]], "int64")
                x[key] = -1
                assert_array(x, [-1 if value in values[key] else value for value in values], "int64")
            else:
                with pytest.raises(IndexError):
                    x[key]
                with pytest.raises(IndexError):
                    x[..., key]
                with pytest.raises(IndexError):
                    x[key] = -1
                assert_array(x, values, "int64")


def basic_key(d, shape, new_axes):
    def entry(size):
        if size and d.flag():
            return d.integer(-size, size - 1)
        step = d.choice(None, -1, 2, -2)
        return slice(*(d.choice(*bounds) for bounds in slice_bounds(size, step)), step)

    key = [entry(size) for size in shape]
    if d.flag():
        start = d.integer(0, len(key))
        key[start : d.integer(start, len(key))] = [...]
    for _ in range(d.integer(0, 2) if new_axes else 0):
        key.insert(d.integer(0, len(key)), None)
    return key[0] if len(key) == 1 and d.flag() else tuple(key)


def draw_basic(d, new_axes=True):
    x = d.array()
    return call(x, basic_key(d, x.shape, new_axes))


def draw_integer_arrays(d):
    x, shape = d.array(d.shape(1, least=1)), d.shape()
    key = [d.choice(d.integers(-size, size - 1, d.narrowed(shape)), size - 1) for size in x.shape]
    key[0] = np.asarray(key[0])
    return call(x, tuple(key))


def draw_mask(d):
    x = d.array()
    return call(x, d.array(x.shape[: d.integer(0, x.ndim)], "bool"))


@pytest.mark.parametrize("build", [draw_basic, draw_integer_arrays, draw_mask])
def test_reading(build):
    def check(example):
        values, key = example.args
        x, index = on_device(example.args, example.layout)
        result = x[index] if build is draw_mask else evaluate(lambda x: x[index], x)
        assert_array(result, values[key])
        if result.ndim and build is not draw_basic:
            overwrite(result)
            assert_array(x, values)

    for_examples("reading", build, check, examples=4 * EXAMPLES)


@pytest.mark.parametrize("draw_key", [lambda d: draw_basic(d, new_axes=False), draw_mask], ids=["basic", "mask"])
def test_writing(draw_key):
    def build(d):
        x, key = draw_key(d).args
        return call(x, key, d.choice(d.scalar(x.dtype.name), d.array(d.narrowed(x[key].shape), x.dtype.name)))

    def check(example):
        values, key, value = example.args
        x, index, new = on_device(example.args, example.layout)
        if JIT and isinstance(key, np.ndarray) and np.ndim(value):
            x[index] = new  # the value's shape would have to match a count that a trace does not know
        else:
            evaluate(lambda x, new: x.__setitem__(index, new), x, new)
        expected = values.copy()
        expected[key] = value
        assert_array(x, expected)

    for_examples("writing", build, check, examples=4 * EXAMPLES)


class Two:
    def __index__(self):
        return 2


def test_anything_with_an_index_method_is_an_integer():
    for two in (Two(), np.int8(2), np.uint64(2), array(2), array(2, "uint8")):
        x = array([[0, 1, 2], [3, 4, 5], [6, 7, 8]])
        assert_array(x[two, 0], 6)
        assert_array(x[two, :], [6, 7, 8])
        assert_array(x[..., two], [2, 5, 8])
        assert_array(x[0, :two], [0, 1])
        assert_array(x[0, ::two], [0, 2])
        assert_array(x[array([0, 1]), two], [2, 5])
        x[two, :two] = -1
        assert_array(x[2, :], [-1, -1, 8])


def test_one_element_is_a_0d_array():
    x = array([1.5, 2.5], "float32")
    for element in (x[1], x[1][()], x[1][...], x[array(1)], xp.max(x), [*x][1], xp.unstack(x)[1], x[0] + 1):
        assert_array(element, 2.5, "float32")


def test_a_mask_axis_may_be_empty():
    x = xp.ones((2, 3))
    assert x[xp.zeros(0, dtype=xp.bool)].shape == (0, 3)
    assert x[xp.zeros((2, 0), dtype=xp.bool)].shape == (0,)
    x[xp.zeros(0, dtype=xp.bool)] = 5.0
    assert_array(x, np.ones((2, 3)))


def test_a_value_that_overlaps_its_target_is_read_first():
    def shift(x):
        x[1:] = x[:-1]
        x[::-1] = x

    x = xp.arange(5)
    evaluate(shift, x)
    assert_array(x, [3, 2, 1, 0, 0])
    flags = array([True, False, True])
    flags[flags[::-1]] = False
    assert_array(flags, [False] * 3)


def test_iteration():
    assert [int(element) for element in xp.arange(3)] == [0, 1, 2]
    assert list(xp.zeros(0)) == []
    for shape in ((), (2, 2)):
        with refused(TypeError, "iter"):
            list(xp.zeros(shape))


def _mask(*shape):
    return xp.ones(shape, dtype=xp.bool)


# Keys into an array of shape (2, 3), and what the message must mention.
BAD_KEYS = {
    "too few": (lambda: 0, "..."),
    "too few slices": (lambda: slice(None), "..."),
    "no index": (lambda: (), "..."),
    "only a new axis": (lambda: None, "..."),
    "too few arrays": (lambda: array([0]), "take"),
    "too many": (lambda: (0, 0, 0), "3"),
    "too many with an ellipsis": (lambda: (0, ..., 0, 0), "3"),
    "two ellipses": (lambda: (..., 0, ...), "ellipsis"),
    "past the end": (lambda: (2, 0), "2"),
    "before the start": (lambda: (0, -4), "-4"),
    "huge": (lambda: (0, 2**70), str(2**70)),
    "slice past the end": (lambda: (0, slice(4)), "4"),
    "float": (lambda: (0, 1.0), "1.0"),
    "float bound": (lambda: (0, slice(1.0)), "1.0"),
    "string": (lambda: (0, "a"), "'a'"),
    "bool beside an integer": (lambda: (0, True), "True"),
    "list": (lambda: ([0, 1], [0, 1]), "asarray"),
    "nested tuple": (lambda: ((0, 1), 0), "asarray"),
    "NumPy array": (lambda: (np.array([0, 1]), 0), "asarray"),
    "float array": (lambda: (array([0.0]), 0), "float64"),
    "array and slice": (lambda: (array([0]), slice(None)), "take"),
    "array and ellipsis": (lambda: (..., array([0])), "take"),
    "array and new axis": (lambda: (array([0]), array([0]), None), ""),
    "mask and slice": (lambda: (_mask(2), slice(None)), "mask"),
    "mask and new axis": (lambda: (_mask(2, 3), None), "mask"),
    "mask of the wrong shape": (lambda: _mask(3), "(3,)"),
    "mask that would broadcast": (lambda: _mask(1, 3), "(1, 3)"),
    "mask with too many axes": (lambda: _mask(2, 3, 1), "(2, 3, 1)"),
}


@pytest.mark.parametrize("name", BAD_KEYS)
def test_refused_keys(name):
    make_key, mention = BAD_KEYS[name]
    x = xp.zeros((2, 3))
    with refused((IndexError, TypeError), "__getitem__", mention):
        x[make_key()]
    with refused((IndexError, TypeError), "__setitem__"):
        x[make_key()] = 1.0
    assert_array(x, np.zeros((2, 3)))


def test_index_arrays_are_checked():
    x = xp.zeros((2, 3))
    reads = {
        "__getitem__": lambda x, indices: x[0, indices],
        "take": lambda x, indices: xp.take(x, indices, axis=1),
        "take_along_axis": lambda x, indices: xp.take_along_axis(x, indices[None, :]),
    }
    outside = [array([0, 3]), array([-4, 0]), array([2**64 - 1], "uint64")]
    for indices in outside:
        for name, read in reads.items():
            with refused(IndexError, name):
                read(x, indices)
            with pytest.raises(IndexError):
                evaluate(read, x, indices)
    with pytest.raises(IndexError):
        x[array([0, 1]), array([0, 1, 2])]
    with pytest.raises(ValueError):
        x[0, ::0]


def test_refused_values_leave_the_target_alone():
    x = xp.zeros((2, 3))
    for key, value, error in (
        ((0, ...), xp.ones(2), ValueError),
        ((0, ...), xp.ones((1, 3)), ValueError),  # NumPy drops leading axes of size 1
        ((0, 0), xp.ones(1), ValueError),
        (_mask(2, 3), xp.ones(5), ValueError),
        (_mask(2, 3), xp.ones((1, 6)), ValueError),
        (_mask(2), xp.ones(2), ValueError),
        ((0, ...), [1.0, 1.0, 1.0], TypeError),
        ((0, ...), np.ones(3), TypeError),
        ((0, 0), None, TypeError),
        ((array([0]), array([0])), 1.0, IndexError),
    ):
        with refused(error, "__setitem__"):
            x[key] = value
        assert_array(x, np.zeros((2, 3)))
