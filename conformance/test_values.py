"""Values, shapes and dtypes of every function against NumPy, and which results may share memory with an input."""

import warnings

import numpy as np
import pytest

import xparray as xp
from conformance.drawing import call, for_examples, on_device
from conformance.extension_cases import CASES
from conformance.standard import ANY, FUNCTIONS, IN_PLACE, OPERATORS
from conformance.support import JIT, assert_array, assert_values, evaluate, function_named, overwrite, read

GIVE_NO_ARRAY = {"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}
MAY_BE_VIEWS = {
    *("broadcast_arrays", "broadcast_to", "expand_dims", "flip", "moveaxis", "permute_dims", "reshape", "squeeze"),
    *("conj", "imag", "real", "unstack", "matrix_transpose", "linalg.matrix_transpose", "linalg.diagonal"),
}
SHAPED_BY_VALUES = {"nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values"}


def parts(result):
    return list(result) if isinstance(result, tuple) else [result]


def arrays_in(arguments, kind):
    flat = [each for value in arguments for each in (value if type(value) in (list, tuple) else [value])]
    return [each for each in flat if isinstance(each, kind)]


def can_be_traced(name, args):
    return name not in SHAPED_BY_VALUES | {"from_dlpack"} and not (name == "repeat" and type(args[1]) is xp.Array)


def compare(name, result, expected):
    case = CASES[name]
    assert isinstance(result, tuple) == isinstance(expected, tuple)
    actual, expected = [read(part) for part in parts(result)], [np.asarray(part) for part in parts(expected)]
    assert [(part.dtype, part.shape) for part in actual] == [(part.dtype, part.shape) for part in expected]
    if case.canonical:
        actual, expected = parts(case.canonical(*actual)), parts(case.canonical(*expected))
    for got, right in zip(actual, expected):
        if case.ulps and right.dtype.kind == "c":  # at a pole, complex results are the implementation's choice
            got = np.where(np.isfinite(right), got, right)
        assert_values(np.asarray(got), np.asarray(right), ulps=case.ulps, scale=case.scale)


def check_call(name, example):
    with warnings.catch_warnings(action="ignore"):  # NumPy remarks on empty means
        expected = CASES[name].reference(*example.args, **example.kwargs)
    args = on_device(example.args, example.layout)
    kwargs = {key: on_device(value, example.layout) for key, value in example.kwargs.items()}
    function = function_named(name)
    result = evaluate(function, *args, **kwargs) if can_be_traced(name, args) else function(*args, **kwargs)
    compare(name, result, expected)
    if name in OPERATORS and not JIT:
        compare(name, OPERATORS[name](*args), expected)

    if name not in MAY_BE_VIEWS or example.kwargs.get("copy"):
        # Each result is writable, and writing to it changes neither a later result nor an input.
        before = [read(part) for part in parts(result)]
        for part, values in zip(parts(result), before):
            assert_array(part, values)
            overwrite(part)
    given = arrays_in([*example.args, *example.kwargs.values()], np.ndarray)
    for x, values in zip(arrays_in([*args, *kwargs.values()], xp.Array), given, strict=True):
        assert_array(x, values)

    target = args[0] if name in IN_PLACE else None
    if type(target) is xp.Array and (target.shape, target.dtype) == (result.shape, result.dtype):
        evaluate(IN_PLACE[name], *args)
        compare(name, target, expected)


def test_every_function_has_a_case():
    assert set(CASES) == set(FUNCTIONS) - GIVE_NO_ARRAY


@pytest.mark.parametrize("name", CASES)
def test_against_numpy(name):
    for_examples(name, CASES[name].build, lambda example: check_call(name, example), FUNCTIONS[name].accepts or ANY)


def test_broadcast_shapes():
    def check(example):
        try:
            expected = np.broadcast_shapes(*example.args)
        except ValueError:
            with pytest.raises(ValueError):
                xp.broadcast_shapes(*example.args)
        else:
            assert xp.broadcast_shapes(*example.args) == expected

    def build(d):
        shape = d.shape()
        return call(*(d.choice(d.narrowed(shape), d.shape()) for _ in range(d.integer(0, 3))))

    for_examples("broadcast_shapes", build, check)


# Calls that change nothing, where handing back the input would be the cheap answer.
NO_OPS = {
    "astype": lambda x: xp.astype(x, x.dtype),
    "ceil": xp.ceil,
    "clip": xp.clip,
    "concat": lambda x: xp.concat([x]),
    "cumulative_sum": lambda x: xp.cumulative_sum(x, axis=0),
    "diff": lambda x: xp.diff(x, n=0),
    "floor": xp.floor,
    "max": lambda x: xp.max(x, axis=()),
    "meshgrid": lambda x: xp.meshgrid(x[0, :])[0],
    "multiply": lambda x: x * 1,
    "positive": xp.positive,
    "pow": lambda x: x**1,
    "prod": lambda x: xp.prod(x, axis=0, keepdims=True),
    "repeat": lambda x: xp.repeat(x, 1, axis=0),
    "roll": lambda x: xp.roll(x, 0, axis=0),
    "round": xp.round,
    "sort": xp.sort,
    "stack": lambda x: xp.stack([x]),
    "sum": lambda x: xp.sum(x, axis=()),
    "tile": lambda x: xp.tile(x, (1, 1)),
    "tril": lambda x: xp.tril(x, k=5),
    "trunc": xp.trunc,
    "unique_values": xp.unique_values,
    "where": lambda x: xp.where(xp.asarray(True), x, x),
    "fft.fftshift": lambda x: xp.fft.fftshift(x),
    "linalg.matrix_power": lambda x: xp.linalg.matrix_power(x, 1),
}


@pytest.mark.parametrize("name", NO_OPS)
def test_a_call_that_changes_nothing_still_gives_new_memory(name):
    def write_to_result(x):
        result = NO_OPS[name](x)
        result[...] = 0
        return result

    for dtype in {"int64", "float32"} & set(FUNCTIONS[name].accepts):
        x = xp.full((1, 1), 7, dtype=getattr(xp, dtype))
        write_to_result(x) if name in SHAPED_BY_VALUES else evaluate(write_to_result, x)
        assert_array(x, [[7]], dtype)
