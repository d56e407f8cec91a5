"""The quick paths of creation, views and operand checks give what the general way gives."""

import itertools

import numpy as np
import pytest

import xparray as xp
from xparray._api import elementwise
from xparray._array import operands
from xparray._core.values import TRACING

SHAPES = ["0", "3", "-1", "True", "2**70", "()", "(0,)", "(2, 3)", "(2, -3)", "(2.0,)", "(np.int8(2),)", "[2]", "None"]
SHAPES += ["(1,) * 65", "(i[1],)", "(i,)"]
DTYPES = ["None", "xp.bool", "xp.int8", "xp.uint64", "xp.float32", "xp.complex128", "float", "np.float32", "0"]
DATA = ["True", "3", "-1", "2**63", "2**2000", "0.5", "1e300", "1j", "[]", "[[]]", "[True, 2]", "(1, 2.5)", "[1, 1j]"]
DATA += ["[[1, 2], [3]]", "[1, [2]]", "[[1], (2,)]", "[2**63]", "[range(2)]", "[np.int8(1), 2]", "[x[0], 1]", "['1']"]
DATA += ["host", "host[::2]", "host.astype('>f8')", "np.float16(host)", "np.ma.masked_less(host, 1)", "unaligned"]
AXES = ["None", "0", "-1", "2", "True", "()", "(1, 0)", "(0, 0)", "(-1, 1)", "[0]"]
OPERANDS = ["2", "-1", "255", "256", "2**24 + 1", "0.5", "True", "1j", "None", "x", "a", "f", "i", "m", "far"]
SOURCES = {
    "filled": [
        f"xp.{call.format(shape, dtype)}"
        for call in ("zeros({}, dtype={})", "ones({}, dtype={})", "ones({}, dtype={}, device='sim:float32')")
        for shape, dtype in itertools.product(SHAPES, DTYPES)
    ],
    "data": [
        *(f"xp.asarray({data}, dtype={dtype})" for data, dtype in itertools.product(DATA, DTYPES)),
        *(f"xp.from_dlpack({data}, device={device})" for data in DATA for device in (None, "'sim:gpu'")),
    ],
    "views": [
        *(f"xp.{name}(x, {shape})" for name in ("reshape", "broadcast_to") for shape in [*SHAPES, (2, -1), (3, 4)]),
        *(
            f"xp.{call.format(name, axis)}"
            for call in ("flip({}, axis={})", "squeeze({}, {})", "expand_dims({}, {})", "permute_dims({}, {})")
            for name, axis in itertools.product(("x", "a", "a[:1, :]", "x[0]"), AXES)
        ),
        *("a.T", "x.T", "a[None, ...].mT", "xp.diff(a, n=2)", "xp.diff(a, n=5)", "xp.unstack(a)[1]"),
    ],
    "operands": [
        f"xp.{call.format(name, other)}"
        for call in ("where(m, {}, {})", "where(m, {1}, {0})", "searchsorted({}, {})", "isin({1}, {0})", "clip({}, {})")
        for name, other in itertools.product("xfim", OPERANDS)
    ],
}


def outcome(source):
    """The result of `source` and which inputs it shares memory with, or how it is refused."""
    host, x, a = np.arange(4.0), xp.arange(4.0), xp.reshape(xp.arange(6.0), (2, 3))
    scope = {"xp": xp, "np": np, "host": host, "unaligned": np.zeros(17, np.uint8)[1:].view(np.float64)}
    scope |= {"x": x, "a": a, "f": xp.astype(x, xp.float32), "i": xp.arange(4, dtype=xp.uint8), "m": x > 1}
    try:
        result = eval(source, scope | {"far": x.to_device("sim:gpu")})
    except Exception as error:
        return type(error), str(error)
    values = xp.to_numpy(result)
    assert result.dtype is xp.DType(values.dtype.name)
    shared = [np.shares_memory(values, each) for each in (host, xp.to_numpy(x), xp.to_numpy(a))]
    return result.device, values.dtype, values.shape, values.tobytes(), values.flags.writeable, shared


@pytest.mark.parametrize("family", SOURCES)
def test_quick_paths_agree_with_the_general_way(family, monkeypatch):
    with np.errstate(all="ignore"):
        quick = {source: outcome(source) for source in SOURCES[family]}
        for module in (operands, elementwise):
            monkeypatch.setattr(module, "plain_operand", lambda operand, dtype: None)
        TRACING.append(None)  # as when another thread traces, which turns the quick paths off
        try:
            general = {source: outcome(source) for source in SOURCES[family]}
        finally:
            TRACING.pop()
    assert quick == general


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
def test_integer_ranges_are_pythons(dtype):
    limits = np.iinfo(dtype)
    ends = {limits.min, limits.min + 1, 0, 5, min(2**52, limits.max), limits.max}
    for start, stop, count in itertools.product(ends, ends, (1, 2, 3, 7)):
        step = (stop - start) // count or 1
        assert xp.to_numpy(xp.arange(start, stop, step, dtype=xp.DType(dtype))).tolist() == [*range(start, stop, step)]


@pytest.mark.parametrize("traced", [False, True])
def test_diagonals_beyond_the_corners(traced):
    values = np.arange(1.0, 7.0).reshape(2, 3)
    for k in range(-4, 6):

        def parts(namespace, x, k=k):
            triangles = namespace.tril(x, k=k), namespace.triu(x, k=k)
            return *triangles, namespace.eye(2, 3, k=k), namespace.linalg.diagonal(x, offset=k)

        def ours(x, parts=parts):
            return parts(xp, x)

        x = xp.asarray(values)
        found = xp.vjp(ours, x)[0] if traced else ours(x)
        assert [xp.to_numpy(part).tolist() for part in found] == [part.tolist() for part in parts(np, values)]
