"""The shortcuts of eager calls give what the general way gives, and the natives hold at sizes that switch method."""

import itertools
import operator
import tracemalloc
from math import inf, nan

import numpy as np
import pytest

import xparray as xp
from xparray._core.ops import OPS
from xparray._core.values import TRACING


def test_every_op_has_a_native_function():
    table = xp.Device("cpu")._ops
    assert len(OPS) > 130
    assert [name for name in OPS if not callable(table[name])] == []


def outcome(source):
    """What `source` leaves in its variables, or how it is refused."""
    x, a = xp.arange(4.0), xp.reshape(xp.arange(6.0), (2, 3))
    scope = {"xp": xp, "x": x, "a": a, "i": xp.arange(4, dtype=xp.uint8), "m": x > 1, "far": x.to_device("sim:gpu")}
    scope |= {"f": xp.asarray([-0.0, 0.1, 2**24, inf], dtype=xp.float32), "j": xp.asarray([2, -1]), "np": np}
    try:
        exec(source, scope)
    except Exception as error:
        scope["refusal"] = type(error), str(error)
    arrays = {name: xp.to_numpy(value) for name, value in scope.items() if type(value) is xp.Array}
    return scope.get("refusal"), {
        name: (value.dtype, value.shape, value.tobytes(), [np.shares_memory(value, other) for other in arrays.values()])
        for name, value in arrays.items()
    }


ITEMS = ["0", "-1", "3", "4", "True", ":", "1:", ":-4", ":5", "-5:", "1.0:", "::2", "::0", "::-1", "None", "...", "j"]
KEYS = [*ITEMS, "()", *map(", ".join, itertools.product(ITEMS, repeat=2)), "None, ..., 1", "0, ..., 0", "0, 0, 0"]
KEYS += ["j + 2", "m"]
SCALARS = ["2", "0", "-1", "255", "256", "2**24 + 1", "2**80", "2**2000", "0.5", "True", "1j"]
SCALARS += ["x", "a", "f", "i", "m", "far", "x[1]", "None"]
SHAPES = ["(2, 2)", "(4,)", "()", "(3,)", "(-1, 2)", "(-2, -2)", "(True, 4)", "(4.0,)", "[4]", "4", "(1,) * 65"]
SYMBOLS = ["+", "-", "/", "**", "//", "<<", "&", "@", "<", "=="]
SOURCES = {
    "reads": [f"r = {name}[{key}]" for name in "xa" for key in KEYS],
    "writes": [f"{name}[{key}] = {value}" for name in "xa" for key in KEYS for value in ("7", "x[:3]")],
    "stores": [f"{name}[:] = {value}" for name in "xim" for value in SCALARS],
    "operators": [
        form.format(name, symbol, value)
        for form in ("r = {0} {1} {2}", "r = {2} {1} {0}", "{0} {1}= {2}")
        for name, symbol, value in itertools.product("xfim", SYMBOLS, SCALARS)
        if "=" not in form.partition("{1}")[2] or symbol not in ("<", "==")
    ],
    "shapes": [f"r = xp.{call}{shape})" for call in ("zeros(", "ones(", "reshape(x, ") for shape in SHAPES],
    "creation": [
        f"r = xp.{call.format(value, dtype)}"
        for call in ("asarray({}, dtype={})", "zeros(({},), dtype={})", "arange({}, dtype={})")
        for value in ("0", "3", "-1", "True", "0.1", "1e300", "np.ones(2)", "np.ones(2, '>f8')", "np.int8(2)")
        for dtype in ("None", "xp.float32", "xp.float64", "xp.int8", "float", "np.float32", "0")
    ],
    "bounds": [f"r = xp.clip({name}, {low}, {high})" for name in "xfim" for low in SCALARS for high in SCALARS],
    "norms": [f"r = xp.linalg.vector_norm({name}, keepdims={keep})" for name in "xafi" for keep in (False, True)],
    "functions": [
        f"r = xp.{call.format(value)}"
        for call in (
            "stack([x, {}])",
            "where(m, x, {})",
            "pow(f, {} + 0j)",
            "where(m, f, {})",
            "where(m, {}, i)",
            "stack([f, {}])",
            "concat([{}, f])",
            "sum({})",
            "mean({})",
            "sort({})",
        )
        for value in SCALARS
    ],
}


@pytest.mark.parametrize("kind", SOURCES)
def test_shortcuts_agree_with_the_general_way(kind):
    with np.errstate(all="ignore"):
        quick = [outcome(source) for source in SOURCES[kind]]
        # As when another thread traces, which turns the shortcuts off.
        TRACING.append(None)
        try:
            general = [outcome(source) for source in SOURCES[kind]]
        finally:
            TRACING.pop()
    assert {source: a[0] for source, a, b in zip(SOURCES[kind], quick, general) if a != b} == {}


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_sort_keeps_zeros_in_order(axis, descending):
    values = np.random.default_rng(0).choice([0.0, -0.0, 1.0, -2.0, inf], (40, 50))
    expected = np.apply_along_axis(lambda line: sorted(line, reverse=descending), axis, values)
    assert xp.to_numpy(xp.sort(xp.asarray(values), axis=axis, descending=descending)).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "source",
    [
        "xp.asarray(x), xp.reshape(x, (-1, 4)).T, xp.flip(x)[1:], xp.astype(x, x.dtype, copy=False), xp.real(x)",
        "xp.sum(small), xp.mean(x), xp.max(x), xp.count_nonzero(x), xp.linalg.vector_norm(x)",
        "x += single; x *= 2; x[mask] = 0.0; x[:] = single",
        "x + single",
        "single * 1j",
        "xp.clip(x, 0, 1)",
        "xp.where(mask, x, 0.0)",
        "xp.where(mask, single, x)",
        "xp.concat([single, x])",
        "xp.sort(x)",
        "xp.arange(1, 10**6, dtype=xp.int32)",
    ],
)
def test_no_copy_that_numpy_would_not_make(source):
    values = np.ones(10**6)
    inputs = {"x": values, "single": np.float32(values), "small": np.int8(values), "mask": values > 0}
    peaks = []
    for namespace in (np, xp):
        scope = {"xp": namespace} | {name: namespace.asarray(each.copy()) for name, each in inputs.items()}
        tracemalloc.start()
        exec(source, scope)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 500_000


def test_small_matrix_products_spread_nan():
    for rows, inner, columns in itertools.product((1, 2, 3), repeat=3):
        with np.errstate(invalid="ignore"):
            assert xp.all(xp.isnan(xp.zeros((rows, inner)) @ xp.full((inner, columns), inf)))
            assert xp.all(xp.isnan(xp.full((rows, inner), nan) @ xp.zeros((inner, columns))))


def test_a_negative_exponent_leaves_the_target_untouched():
    x = xp.asarray([2, 3])
    with pytest.raises(ValueError, match="pow: .*negative power -1"):
        x **= xp.asarray([2, -1])
    assert xp.to_numpy(x).tolist() == [2, 3]


def test_an_exponent_that_rounds_to_a_half():
    result = xp.asarray([-0.0, -inf], dtype=xp.float32) ** (0.5 + 1e-12)
    assert xp.to_numpy(result).tobytes() == np.float32([0, inf]).tobytes()


def test_our_own_arithmetic_raises_no_warning():
    edges = xp.asarray([0.0, inf, 2.0])
    with np.errstate(all="raise"):
        assert [float(xp.linalg.vector_norm(edges, ord=order)) for order in (-1, -2, 0.5)] == [0, 0, inf]
        assert xp.to_numpy(operator.floordiv(edges, 2.0)).tolist() == [0, inf, 1]
        assert not xp.any(xp.linalg.pinv(xp.zeros((2, 3))))


@pytest.mark.parametrize("name", ["inv", "cholesky"])
def test_a_failed_factorisation_names_the_function(name):
    with pytest.raises(np.linalg.LinAlgError, match=f"^{name}: a matrix is"):
        getattr(xp.linalg, name)(xp.zeros((2, 2)))
