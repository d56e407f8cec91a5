"""The dtypes that each function accepts and refuses, and the functions that describe dtypes."""

import itertools

import numpy as np
import pytest

import xparray as xp
from conformance.standard import (
    ANY,
    BINARY,
    COMPLEX,
    FLOATING,
    FUNCTIONS,
    INTEGER,
    KINDS,
    NUMERIC,
    OPERATORS,
    REAL,
    REAL_FLOATING,
    RESULT_FIELDS,
    UNARY,
    as_real,
)
from conformance.support import array, assert_array, dtype_name, function_named, ones, refused

TAKE_ARRAYS = [name for name, facts in FUNCTIONS.items() if facts.accepts]


def valid_arguments(name, matrix, vector):
    """Arguments that `name` takes, given a 3 x 3 identity matrix and a vector of the dtype under test."""
    particular = {
        "astype": (matrix, getattr(matrix, "dtype", xp.float64)),
        "broadcast_to": (matrix, (2, 3, 3)),
        "concat": ([matrix, matrix],),
        "cumulative_prod": (vector,),
        "cumulative_sum": (vector,),
        "expand_dims": (matrix, 0),
        "full_like": (matrix, True if getattr(matrix, "dtype", None) == xp.bool else 1),
        "linalg.matrix_power": (matrix, 2),
        "linalg.outer": (vector, vector),
        "meshgrid": (vector, vector),
        "moveaxis": (matrix, 0, 1),
        "permute_dims": (matrix, (1, 0)),
        "repeat": (matrix, 2),
        "reshape": (matrix, (9,)),
        "roll": (matrix, 1),
        "searchsorted": (vector, vector),
        "squeeze": (matrix, ()),
        "stack": ([matrix, matrix],),
        "take": (vector, array([0])),
        "take_along_axis": (vector, array([0])),
        "tile": (matrix, (2,)),
        "where": (array(True), matrix, matrix),
    }
    return particular.get(name, (matrix, matrix) if FUNCTIONS[name].parameters.startswith("x1") else (matrix,))


@pytest.mark.parametrize("name", TAKE_ARRAYS)
def test_accepted_and_refused_dtypes(name):
    facts = FUNCTIONS[name]
    functions = [function_named(name), OPERATORS[name]] if name in OPERATORS else [function_named(name)]
    for function, dtype in itertools.product(functions, ANY):
        arguments = valid_arguments(name, array(np.eye(3), dtype), ones(3, dtype))
        if dtype not in facts.accepts:
            with refused(TypeError, name, dtype):
                function(*arguments)
            continue
        result = function(*arguments)
        assert getattr(result, "_fields", None) == RESULT_FIELDS.get(name)
        assert dtype_name(result[0] if isinstance(result, tuple) else result) == facts.result(dtype)


@pytest.mark.parametrize("name", [name for name in TAKE_ARRAYS if name not in ("asarray", "from_dlpack")])
def test_lists_and_numpy_arrays_are_not_arrays(name):
    dtype = FUNCTIONS[name].accepts[-1]
    for convert in (np.asarray, np.ndarray.tolist):
        arguments = valid_arguments(name, convert(np.eye(3, dtype=dtype)), convert(np.ones(3, dtype)))
        if name == "astype":
            arguments = (arguments[0], xp.float64)
        with refused(TypeError, name, "asarray"):
            function_named(name)(*arguments)


def test_a_scalar_or_numpy_array_is_refused_beside_the_elementwise_operands():
    for name, facts in UNARY.items():
        with refused(TypeError, name):
            function_named(name)(np.ones((), facts.accepts[-1]).item())
    for name, facts in BINARY.items():
        dtype = facts.accepts[0]  # not float64 or complex128, whose NumPy scalars are Python scalars too
        x, foreign, scalar = ones(2, dtype), np.ones(2, dtype), np.ones(2, dtype)[0]
        for function in filter(None, (function_named(name), OPERATORS.get(name))):
            for operands in ((x, foreign), (foreign, x), (x, scalar), (scalar, x)):
                with pytest.raises(TypeError):
                    function(*operands)


MAKERS = {
    "arange": (lambda **keywords: xp.arange(2, **keywords), REAL),
    "empty": (lambda **keywords: xp.empty(2, **keywords), ANY),
    "empty_like": (lambda **keywords: xp.empty_like(xp.ones(2), **keywords), ANY),
    "eye": (lambda **keywords: xp.eye(2, **keywords), ANY),
    "linspace": (lambda **keywords: xp.linspace(0, 1, 2, **keywords), FLOATING),
    "ones": (lambda **keywords: xp.ones(2, **keywords), ANY),
    "ones_like": (lambda **keywords: xp.ones_like(xp.ones(2), **keywords), ANY),
    "zeros": (lambda **keywords: xp.zeros(2, **keywords), ANY),
    "zeros_like": (lambda **keywords: xp.zeros_like(xp.ones(2), **keywords), ANY),
    "sum": (lambda **keywords: xp.sum(xp.arange(2), **keywords), NUMERIC),
    "prod": (lambda **keywords: xp.prod(xp.arange(2), **keywords), NUMERIC),
    "cumulative_sum": (lambda **keywords: xp.cumulative_sum(xp.arange(2), **keywords), NUMERIC),
    "cumulative_prod": (lambda **keywords: xp.cumulative_prod(xp.arange(2), **keywords), NUMERIC),
    "linalg.trace": (lambda **keywords: xp.linalg.trace(ones((2, 2), "int8"), **keywords), NUMERIC),
    "fft.fftfreq": (lambda **keywords: xp.fft.fftfreq(2, **keywords), REAL_FLOATING),
    "fft.rfftfreq": (lambda **keywords: xp.fft.rfftfreq(2, **keywords), REAL_FLOATING),
}


@pytest.mark.parametrize("name", MAKERS)
def test_the_dtype_keyword(name):
    make, accepted = MAKERS[name]
    for dtype in ANY:
        if dtype in accepted:
            assert dtype_name(make(dtype=getattr(xp, dtype))) == dtype
        elif not (name == "arange" and dtype in COMPLEX):  # on which the standard is silent
            with refused(TypeError, name, dtype):
                make(dtype=getattr(xp, dtype))
    for foreign in ("float32", np.float32, np.dtype("float32"), float):
        with refused(TypeError, name, "xp.float"):
            make(dtype=foreign)


def test_inferred_dtypes():
    for scalar, dtype in ((True, "bool"), (1, "int64"), (1.0, "float64"), (1j, "complex128")):
        assert_array(xp.asarray(scalar), scalar, dtype)
        assert_array(xp.asarray([[False], [scalar]]), [[0], [scalar]], dtype)
        assert_array(xp.full(2, scalar), [scalar] * 2, dtype)
    assert_array(xp.asarray([]), [], "float64")
    assert_array(xp.arange(0, 2, 1), [0, 1], "int64")
    for arguments in ((2.0,), (0.0, 2), (0, 2.0), (0, 2, 1.0)):
        assert_array(xp.arange(*arguments), [0, 1], "float64")
    assert_array(xp.linspace(0, 1, 2), [0, 1], "float64")
    assert_array(xp.linspace(0, 1j, 2), [0, 1j], "complex128")


def test_every_cast():
    for source, target in itertools.product(ANY, ANY):
        x = array([0, 1], source)
        if source in COMPLEX and target in REAL:
            with refused(TypeError, "astype", source, "xp.real"):
                xp.astype(x, getattr(xp, target))
        else:
            assert_array(xp.astype(x, getattr(xp, target)), [0, 1], target)


def test_isdtype():
    for name in ANY:
        dtype = getattr(xp, name)
        for kind, members in KINDS.items():
            assert xp.isdtype(dtype, kind) is (name in members)
            assert xp.isdtype(dtype, (xp.int8, kind)) is (name in members or name == "int8")
        assert [other for other in ANY if xp.isdtype(dtype, getattr(xp, other))] == [name]
        assert xp.isdtype(dtype, ()) is False


@pytest.mark.parametrize("name", ANY)
def test_limits(name):
    for argument in (getattr(xp, name), ones((), name)):
        if name in FLOATING:
            info, limits = xp.finfo(argument), np.finfo(name)
            fields = {"bits": int, "eps": float, "max": float, "min": float, "smallest_normal": float}
        elif name in INTEGER:
            info, limits = xp.iinfo(argument), np.iinfo(name)
            fields = {"bits": int, "max": int, "min": int}
        for function, accepted in (("finfo", FLOATING), ("iinfo", INTEGER)):
            if name not in accepted:
                with refused((TypeError, ValueError), function, name):
                    function_named(function)(argument)
                continue
            assert info.dtype == getattr(xp, as_real(name))
            for field, kind in fields.items():
                assert type(getattr(info, field)) is kind
                assert getattr(info, field) == kind(getattr(limits, field))
