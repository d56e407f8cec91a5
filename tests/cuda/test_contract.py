"""What the backend asks of CuPy, read from the backend's own source and tables, against the installed CuPy."""

import ast
import inspect
import operator
import weakref

import numpy as np
import pytest

import xparray.extra
from tests.cuda.support import REPOSITORY, require_cupy, require_double
from xparray._backends.cupy import shared_array
from xparray._backends.cupy.backend import CupyBackend
from xparray._backends.cupy.natives import CupyNatives
from xparray._core.ops import OPS, Elementwise

cupy = require_cupy()

SHARED = [inspect.getsourcefile(base) for base in CupyNatives.__mro__[:-1]]
OWN = [*REPOSITORY.glob("xparray/_backends/cupy/*.py"), *REPOSITORY.glob("xparray/_compiler/cuda/*.py")]
SOURCES = sorted({*map(str, [*SHARED, *OWN, REPOSITORY / "benchmarks" / "gpu_times.py"])})
ROOTS = ("self.lib.", "lib.", "self.cupy.", "self._cupy.", "cupy.")
NO_MEMORY = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(4096, 4096, None, 0), 0)


def uses(text, roots=ROOTS):
    """Each dotted name that source code takes from CuPy, with the call of it if there is one."""
    nodes = list(ast.walk(ast.parse(text)))
    calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        name = ast.unparse(node) if isinstance(node, ast.Attribute) else "("
        root = next((root for root in roots if name.startswith(root)), None)
        if root and "(" not in name:
            yield name.removeprefix(root), calls.get(node)


def check_use(name, call):
    found = operator.attrgetter(name)(cupy)
    if call is None or any(isinstance(arg, ast.Starred) for arg in call.args):
        return
    keywords = {keyword.arg: None for keyword in call.keywords}
    if isinstance(found, cupy.ufunc):
        assert found.nin <= len(call.args) <= found.nargs and set(keywords) <= {"out"}, name
    elif (signature := signature_of(found)) is not None:
        signature.bind(*call.args, **keywords)


def signature_of(function):
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # compiled without one
        return None


def test_names_and_keywords_in_the_source():
    found = [use for path in SOURCES for use in uses((REPOSITORY / path).read_text())]
    assert {"cuda.Module", "copyto", "maximum.at", "cuda.runtime.getDeviceCount", "fuse"} <= dict(found).keys()
    for use in found:
        check_use(*use)


@pytest.mark.parametrize("text", ["lib.vecdot(a, b)", "self.lib.sort(x, stable=True)", "cupy.add(a, b, where=m)"])
def test_a_wrong_use_is_noticed(text):
    with pytest.raises((AttributeError, TypeError, AssertionError)):
        check_use(*next(uses(text)))


def test_raw_cupy_can_run_the_benchmarks_programs():
    for use in uses((REPOSITORY / "benchmarks" / "workloads.py").read_text(), ("xp.",)):
        check_use(*use)


def test_every_op_has_a_native_function(double):
    # The double only opens the device for a decomposition. Ops that only a trace makes have no eager form anywhere.
    ops, on_cpu = CupyBackend(cupy, 0, is_only_gpu=True).ops, xparray.Device("cpu")._ops
    for name in OPS:
        try:
            on_cpu[name]
        except AttributeError:
            continue
        assert callable(ops[name])


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if type(op) is Elementwise])
def test_ufuncs_choose_the_standards_result_dtype(name):
    elementwise = require_double().elementwise
    ufunc = {"round": "rint", "norm_root": "sqrt"}.get(name, name)
    if ufunc not in elementwise.REAL_UFUNCS:
        assert name in ("real", "imag", "where")
        return
    op, is_binary = OPS[name], elementwise.REAL_UFUNCS[ufunc].nin == 2
    cases = {(dtype._numpy,) * (1 + is_binary): result for dtype, result in op.results.items()}
    if is_binary:
        cases |= {(a._numpy, b._numpy): result for a, row in op.pairs.items() for b, result in row.items()}
        for dtype, result in op.results.items():
            scalar = type(dtype._numpy.type(1).item()), 1
            cases |= {(dtype._numpy, scalar): result, (scalar, dtype._numpy): result}
    for kinds, result in cases.items():
        if name != "round" or result._kind in "fc":  # integers are copied
            assert np.dtype(elementwise.resolve(ufunc, *kinds).out_types[0]) == result._numpy, kinds


def test_the_doubles_classes_have_only_what_cupys_have():
    double = require_double()
    stream = cupy.cuda.Stream
    pairs = [
        (double.arrays.ndarray, cupy.ndarray),
        (double.runtime.Device, cupy.cuda.Device),
        (double.runtime.Stream, stream),
        (double.modules.Module, cupy.cuda.Module),
        (double.modules.Function, cupy.cuda.Function),
        (double.elementwise.ufunc, cupy.ufunc),
    ]
    for ours, theirs in pairs:
        for name, member in vars(ours).items():
            is_protocol = name.startswith("__") and (callable(member) or isinstance(member, property))
            if name.startswith("_") and not is_protocol:
                continue
            assert hasattr(theirs, name), name
            real = signature_of(getattr(theirs, name)) if inspect.isfunction(member) and not is_protocol else None
            if real is not None:
                mine = list(inspect.signature(member).parameters)
                assert list(real.parameters)[: len(mine)] == mine, name


def test_view_logic_on_real_cupy_arrays():
    """Arrays over memory that is never touched have CuPy's real shapes, strides and addresses."""
    backend = CupyBackend(cupy, 0, is_only_gpu=True)
    x = cupy.ndarray((4, 6), np.float32, NO_MEMORY)
    corner = backend.ops["slice"](x, (range(3, -1, -1), range(0, 6, 2)))
    assert (corner.shape, corner.strides) == ((4, 3), (-24, 8))
    assert backend.byte_bounds(corner) == (4096, 4096 + 92)
    assert backend.share_memory(corner, x[1]) and not backend.share_memory(corner, x[:, 1::2])
    assert backend.is_writable(x[None]) and not backend.is_writable(backend.ops["broadcast_to"](x[0], (2, 6)))
    # Gradients and jit follow `base` to see which arrays share memory, and for how long it lives.
    assert x.base is None and weakref.ref(corner[0].base)() is x
    assert backend.ops["permute_dims"](backend.ops["reshape"](x, (2, 12)), (1, 0)).strides == (4, 48)


def test_real_cupy_arrays_are_taken_without_a_copy():
    class Subclass(cupy.ndarray):
        pass

    plain = shared_array("asarray", cupy.ndarray((3,), np.int16, NO_MEMORY).view(type=Subclass))
    assert type(plain) is cupy.ndarray and (plain.data.ptr, plain.data.device_id) == (4096, 0)


def test_errstate_reaches_cupys_linear_algebra():
    import cupyx

    with CupyNatives(cupy)._errstate(linalg="raise"):
        assert cupyx.geterr()["linalg"] == "raise"
