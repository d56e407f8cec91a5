"""In-place operators keep their target's dtype and shape, and leave it untouched when they refuse."""

import itertools

import numpy as np
import pytest

import xparray as xp
from conformance.standard import ANY, FUNCTIONS, IN_PLACE, OPERATORS, PROMOTION, with_scalar
from conformance.support import array, assert_array, evaluate, ones, read, refused

START = [[1, 2], [3, 1]]


def check_update(name, dtype, other, allowed):
    x = array(START, dtype)
    if allowed:
        expected = read(OPERATORS[name](x, other))
        assert IN_PLACE[name](x, other) is x
    else:
        expected = read(x)
        with pytest.raises(TypeError):
            IN_PLACE[name](x, other)
    assert_array(x, expected, dtype, ulps=4)


@pytest.mark.parametrize("name", IN_PLACE)
def test_the_dtype_never_changes(name):
    accepts = FUNCTIONS[name].accepts
    others = {dtype: array([[2, 1], [1, 2]], dtype) for dtype in ANY}
    for (a, b), common in PROMOTION.items():
        check_update(name, a, others[b], common == a and a in accepts and b in accepts)
    for dtype, scalar in itertools.product(ANY, (True, 2, 2.0, 2j)):
        check_update(name, dtype, scalar, with_scalar(dtype, scalar) == dtype and dtype in accepts and name != "matmul")


@pytest.mark.parametrize("name", IN_PLACE)
def test_the_shape_never_changes(name):
    dtype = FUNCTIONS[name].accepts[-1]
    for shape in ((1, 2, 2), (3, 2, 2), (2, 3), (3,), *([(2,), (2, 1)] if name == "matmul" else [])):
        x = array(START, dtype)
        with refused(ValueError, name, str(shape)):
            IN_PLACE[name](x, ones(shape, dtype))
        assert_array(x, START, dtype)


@pytest.mark.parametrize("name", IN_PLACE)
def test_other_refusals_leave_the_target_alone(name):
    dtype = "float32" if name == "divide" else "int8"
    x = array(START, dtype)
    for other in ([1, 1], np.ones((2, 2), dtype), np.ones((), dtype)[()], None, "1", 10**400):
        with pytest.raises((TypeError, OverflowError)):
            IN_PLACE[name](x, other)
        assert_array(x, START, dtype)


def test_a_negative_integer_power_or_shift_leaves_the_target_alone():
    x = array([2, 3, 4])
    for name, other in (("pow", -1), ("bitwise_left_shift", -1), ("bitwise_right_shift", -1)):
        with refused(ValueError, name, "-1"):
            IN_PLACE[name](x, other)
    # Arrays are not scanned, so this one may pass; what it must not do is stop halfway.
    try:
        x **= array([2, -1, 2])
    except ValueError:
        assert_array(x, [2, 3, 4])


@pytest.mark.parametrize("name", IN_PLACE)
def test_an_operand_that_overlaps_the_target_is_read_first(name):
    dtype = "float64" if name == "divide" else "int64"
    for view in (lambda x: x, lambda x: x.T, xp.flip):
        x = array([[1, 2], [3, 4]], dtype)
        expected = read(OPERATORS[name](x, view(x)))
        evaluate(lambda x, view=view: IN_PLACE[name](x, view(x)), x)
        assert_array(x, expected)


def test_updates_through_an_index():
    def update(x):
        x[1:] += x[:-1]
        x[0] -= 5
        x[::-2] *= 2

    x = array([1, 2, 3, 4])
    evaluate(update, x)
    assert_array(x, [-4, 6, 5, 14])
    x[x > 5] //= 2
    assert_array(x, [-4, 3, 5, 7])


def test_a_0d_array_is_updated_in_place_too():
    for x in (array(2.0), xp.sum(xp.ones(2)), array(1.0) + 1, xp.full(1, 2.0)[0]):
        other_name = x
        x += 1
        assert_array(other_name, 3.0)
        x[...] = 4
        assert_array(other_name, 4.0)


def test_a_broadcast_view_is_not_written_to():
    x = xp.zeros(2)
    stretched = xp.broadcast_to(x, (3, 2))
    for write in (lambda: IN_PLACE["add"](stretched, 1.0), lambda: stretched.__setitem__((0, 0), 1.0)):
        with pytest.raises(ValueError, match="copy"):
            write()
    assert_array(x, [0.0, 0.0])
