"""What docs/sci.md says that each routine works with, and the promises that all the routines share."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xparray as xp
from tests.sci.routines import ROUTINES
from tests.sci.support import normal, on_host
from xparray import sci
from xparray._compiler import pipeline

ROOT = Path(__file__).parents[2]


def documented_exceptions():
    """For each routine in the table, what it does not work with."""
    lines = (ROOT / "docs" / "sci.md").read_text(encoding="utf-8").splitlines()
    _, _, *rows = itertools.takewhile(bool, lines[lines.index("| Routine | Does not work with |") :])
    cells = (row.strip("|").split("|") for row in rows)
    return {name.strip(): set(re.findall(r"`(.+?)`", unsupported)) for name, unsupported in cells}


def supports(name, feature):
    return feature not in EXCEPTIONS.get(name, ())


EXCEPTIONS = documented_exceptions()
each_routine = pytest.mark.parametrize("name", ROUTINES)


def assert_same(actual, expected, rtol):
    for a, b in zip(*map(xp.tree.leaves, on_host((actual, expected))), strict=True):
        np.testing.assert_allclose(a, b, rtol, rtol)


def floating(result):
    return [leaf for leaf in xp.tree.leaves(result) if xp.isdtype(leaf.dtype, "real floating")]


def test_every_routine_and_every_exception_is_checked():
    assert set(EXCEPTIONS) <= set(ROUTINES)
    public = {name for module in sci.__all__ for name in getattr(sci, module).__all__}
    assert {re.match(r"`(\w+)`", name)[1] for name in ROUTINES} == public - {"LandweberResult", "Neighbors", "State"}
    assert set().union(*EXCEPTIONS.values()) <= {"jit", "grad", "sim:lazy"}


@each_routine
def test_jit(name):
    routine = ROUTINES[name]
    jitted = xp.jit(lambda *arrays: routine(*arrays))
    if supports(name, "jit"):
        assert_same(jitted(*routine.arrays()), routine(*routine.arrays()), 1e-12)
    else:
        with pytest.raises(TypeError, match="loops on values"):
            jitted(*routine.arrays())


@each_routine
def test_grad(name):
    routine = ROUTINES[name]
    if supports(name, "grad"):
        xp.testing.check_grads(
            lambda *arrays: floating(routine(*arrays)), *routine.arrays(), rtol=1e-3 if "odeint" in name else 1e-6
        )
    else:
        assert not floating(routine(*routine.arrays()))


# Those left out take seconds to compile, and have tests of their own.
@pytest.mark.parametrize("name", [name for name in ROUTINES if not re.search('stiff|dopri5"` with', name)])
def test_jit_of_grad(name):
    routine = ROUTINES[name]
    gradient = xp.grad(lambda arrays: sum(xp.sum(xp.sin(leaf)) for leaf in floating(routine(*arrays))))
    if supports(name, "jit") and supports(name, "grad"):
        assert_same(xp.jit(gradient)(routine.arrays()), gradient(routine.arrays()), 1e-10)
    else:
        with pytest.raises(TypeError, match="loops on values"):
            xp.jit(gradient)(routine.arrays())


@pytest.mark.parametrize("device", ["sim:gpu", "sim:float32", "sim:lazy"])
@each_routine
def test_devices(name, device):
    routine = ROUTINES[name]
    arrays = routine.arrays(xp.float32, device)
    if supports(name, device):
        result = routine(*arrays)
        assert {leaf.device for leaf in xp.tree.leaves(result)} == {xp.Device(device)}
        assert_same(xp.tree.map(lambda leaf: leaf.to_device("cpu"), result), routine(*routine.arrays()), 1e-4)
    else:
        with pytest.raises(TypeError, match="loops on values"):
            routine(*arrays)


@pytest.mark.parametrize("dtype", [xp.float32, xp.float64])
@each_routine
def test_precision_is_kept_and_inputs_are_neither_changed_nor_shared(name, dtype):
    routine = ROUTINES[name]
    arrays = routine.arrays(dtype)
    for leaf in floating(routine(*arrays)):
        assert leaf.dtype == dtype
        leaf[...] = -1.0
    assert_same(arrays, routine.arrays(dtype), 0)


@each_routine
def test_empty_input_gives_an_empty_result(name):
    routine = ROUTINES[name]
    empty, full = (xp.tree.leaves(routine(*routine.arrays(rows=rows))) for rows in (0, 5))
    for leaf, like in zip(empty, full, strict=True):
        assert (leaf.shape, leaf.dtype) == (tuple(0 if n == 5 else n for n in like.shape), like.dtype)
        assert not xp.any(leaf != 0)


@each_routine
def test_nan_raises_no_warning_and_reaches_the_result_unless_documented(name):
    routine = ROUTINES[name]
    first, *rest = routine.arrays()
    first[(0,) * first.ndim] = xp.nan
    if re.search("dopri5|stiff|dbscan", name):
        with pytest.raises(ValueError, match="must be finite"):
            routine(first, *rest)
    else:
        spreads = any(xp.any(xp.isnan(leaf)) for leaf in floating(routine(first, *rest)))
        assert spreads == (name not in ("`gaussian_heatmap`", "`offset_map`") and "noise_level" not in name)


def test_small_calls_never_load_the_compiler():
    script = (
        "import sys; from tests.sci.routines import ROUTINES\n"
        "for routine in ROUTINES.values(): routine(*routine.arrays(rows=100))\n"
        "assert 'llvmlite' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.fixture
def compiles(monkeypatch):
    calls, real = [], pipeline.compile_recording
    monkeypatch.setattr(pipeline, "compile_recording", lambda *args: calls.append(args) or real(*args))
    return calls


@each_routine
def test_the_compiled_path_agrees_and_a_new_parameter_compiles_nothing(name, request, compiles):
    routine = ROUTINES[name]
    arrays = routine.arrays(rows=6)
    expected = routine(*arrays, value=0.9)
    request.getfixturevalue("compiled")
    routine(*arrays)
    compiles.clear()
    assert_same(routine(*arrays, value=0.9), expected, 1e-10)
    assert not compiles


def test_a_far_larger_eps_compiles_nothing(compiles):
    x = xp.asarray(normal(3001, 8))
    sci.cluster.dbscan(x, 1e-3)
    assert len(compiles) == 1
    sci.cluster.dbscan(x, 2.0)
    assert len(compiles) == 1
