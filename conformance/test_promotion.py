"""The promotion table and the rules for Python scalars, through everything that promotes."""

import itertools

import numpy as np
import pytest

import xparray as xp
from conformance.standard import (
    ANY,
    BINARY,
    FUNCTIONS,
    INTEGER,
    OPERATORS,
    PROMOTION,
    REAL,
    with_scalar,
)
from conformance.support import array, assert_array, dtype_name, function_named, ones, refused

SCALARS = (True, 1, 1.0, 1 + 0j)


def _where(x1, x2):
    return xp.where(xp.asarray(True), x1, x2)


# Functions of two arrays that are not elementwise: a way to call each, and a shape that suits both operands.
OTHER_PAIRS = {
    "where": (_where, (2,)),
    "concat": (lambda x1, x2: xp.concat([x1, x2]), (2,)),
    "stack": (lambda x1, x2: xp.stack([x1, x2]), (2,)),
    "isin": (xp.isin, (2,)),
    "searchsorted": (xp.searchsorted, (2,)),
    "matmul": (xp.matmul, (2, 2)),
    "tensordot": (xp.tensordot, (2, 2)),
    "vecdot": (xp.vecdot, (2,)),
    "linalg.cross": (xp.linalg.cross, (3,)),
    "linalg.outer": (xp.linalg.outer, (2,)),
    "linalg.solve": (xp.linalg.solve, (1, 1)),
}


def spellings(name):
    first = OTHER_PAIRS[name][0] if name in OTHER_PAIRS else function_named(name)
    return [first, OPERATORS[name]] if name in OPERATORS else [first]


def check_pair(name, function, x1, x2, common, dtypes):
    """The call has the dtype that `common` implies, or is refused if there is none or an operand is out of place."""
    facts = FUNCTIONS[name]
    if common in facts.accepts and all(dtype in facts.accepts for dtype in dtypes):
        assert dtype_name(function(x1, x2)) == facts.result(common), (x1, x2)
    else:
        with refused(TypeError, name):
            function(x1, x2)


def test_result_type_and_can_cast():
    for (a, b), common in PROMOTION.items():
        for first in (getattr(xp, a), ones((), a)):
            assert xp.can_cast(first, getattr(xp, b)) is (common == b)
            if common:
                assert xp.result_type(first, getattr(xp, b)) == getattr(xp, common)
            else:
                with refused(TypeError, "result_type", a, b):
                    xp.result_type(first, getattr(xp, b))


def test_result_type_does_not_depend_on_order():
    for names in itertools.combinations(ANY, 3):
        common = PROMOTION.get((PROMOTION[names[:2]], names[2]))
        for dtypes in itertools.permutations(getattr(xp, name) for name in names):
            if common:
                assert xp.result_type(*dtypes) == getattr(xp, common)
            else:
                with pytest.raises(TypeError):
                    xp.result_type(*dtypes)


def test_result_type_with_scalars():
    for dtype, scalar in itertools.product(ANY, SCALARS):
        common = with_scalar(dtype, scalar)
        for arguments in itertools.permutations((getattr(xp, dtype), scalar, scalar)):
            if common:
                assert xp.result_type(*arguments) == getattr(xp, common)
            else:
                with pytest.raises(TypeError):
                    xp.result_type(*arguments)
    assert xp.result_type(1j, xp.float32, 1.0, xp.float64) == xp.complex128


@pytest.mark.parametrize("name", [*BINARY, *OTHER_PAIRS])
def test_two_arrays(name):
    shape = OTHER_PAIRS[name][1] if name in OTHER_PAIRS else (2,)
    # A 0-d array promotes like any other, where it is allowed.
    second_shapes = [shape, ()] if name in BINARY else [shape]
    firsts = {dtype: ones(shape, dtype) for dtype in ANY}
    for function, second_shape in itertools.product(spellings(name), second_shapes):
        seconds = {dtype: ones(second_shape, dtype) for dtype in ANY}
        for (a, b), common in PROMOTION.items():
            if name == "nextafter" and a != b:
                common = None  # its operands should have one dtype
            check_pair(name, function, firsts[a], seconds[b], common, (a, b))


@pytest.mark.parametrize("name", [*BINARY, "where", "isin"])
def test_an_array_and_a_scalar(name):
    for function, dtype, scalar in itertools.product(spellings(name), ANY, SCALARS):
        x, common = ones((2,), dtype), with_scalar(dtype, scalar)
        check_pair(name, function, x, scalar, common, [dtype])
        if function is OPERATORS.get(name) and name.startswith(("less", "greater")):
            continue  # Python turns `1 < x` into `x > 1`, which has its own run
        check_pair(name, function, scalar, x, common, [dtype])


@pytest.mark.parametrize("name", [*BINARY, "where", "isin"])
def test_two_scalars_are_refused(name):
    with refused(TypeError, name):
        spellings(name)[0](1, 1)


@pytest.mark.parametrize("dtype", INTEGER)
def test_an_integer_scalar_must_fit(dtype):
    x, limits = array([0, 1], dtype), np.iinfo(dtype)
    assert_array(x * limits.max, [0, limits.max], dtype)
    assert_array(limits.min + x, [limits.min, limits.min + 1], dtype)
    assert_array(xp.full_like(x, limits.max), [limits.max] * 2, dtype)
    calls = {name: function_named(name) for name, facts in BINARY.items() if dtype in facts.accepts}
    calls |= {"where": _where, "isin": xp.isin, "searchsorted": xp.searchsorted, "full_like": xp.full_like}
    calls |= {"clip": xp.clip, "__setitem__": lambda x, value: x.__setitem__(0, value)}
    for (name, function), scalar in itertools.product(calls.items(), (limits.min - 1, limits.max + 1)):
        with refused(OverflowError, name, str(scalar), dtype):
            function(x, scalar)
    assert_array(x, [0, 1], dtype)


def test_clip_and_searchsorted_follow_the_scalar_rules():
    for dtype, scalar in itertools.product(REAL, SCALARS):
        x, common = ones((2,), dtype), with_scalar(dtype, scalar)
        check_pair("clip", xp.clip, x, scalar, common, [dtype])
        check_pair("clip", lambda x, bound: xp.clip(x, max=bound), x, scalar, common, [dtype])
        check_pair("searchsorted", xp.searchsorted, x, scalar, common, [dtype])


def test_assignment_promotes_the_value_and_never_the_target():
    values = [(ones((), b), lambda a, b=b: PROMOTION[a, b]) for b in ANY]
    values += [(scalar, lambda a, scalar=scalar: with_scalar(a, scalar)) for scalar in SCALARS]
    for dtype, (value, common_with) in itertools.product(ANY, values):
        for key in (0, slice(0, 1), array([True, False])):
            x = array([0, 0], dtype)
            if common_with(dtype) == dtype:
                x[key] = value
                assert_array(x, [1, 0], dtype)
            else:
                with refused(TypeError, "__setitem__", dtype):
                    x[key] = value
                assert_array(x, [0, 0], dtype)
