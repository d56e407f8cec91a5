"""The array's conversions, copies, devices and DLPack, and the inspection namespace."""

import cmath
import copy
import operator
import pickle
from math import inf, nan

import numpy as np
import pytest

import xparray as xp
from conformance.standard import ANY, BINARY, COMPLEX, INTEGER, KINDS, REAL_FLOATING
from conformance.support import array, assert_array, evaluate, function_named, ones, overwrite, read, refused

INFO = xp.__array_namespace_info__()
DLPACK_CPU = (1, 0)


def other_device():
    return xp.Device("sim:gpu" if INFO.default_device() == xp.Device("cpu") else "cpu")


def shares_memory(result, x):
    before = read(x)
    overwrite(result)
    return not np.array_equal(read(x), before)


@pytest.mark.parametrize("dtype", ANY)
def test_conversion_to_python(dtype):
    allowed = {bool: True, complex: True, int: dtype not in COMPLEX, float: dtype not in COMPLEX}
    for convert, works in (*allowed.items(), (operator.index, dtype in INTEGER)):
        for value in (0, 1):
            if works:
                converted = convert(array(value, dtype))
                assert (type(converted), converted) == (type(convert(value)), value)
            else:
                with pytest.raises(TypeError):
                    convert(array(value, dtype))
        for shape in ((1,), (1, 1), (0,), (2,)):
            with pytest.raises((TypeError, ValueError)):
                convert(ones(shape, dtype))


@pytest.mark.parametrize("dtype", REAL_FLOATING)
def test_conversion_of_special_values(dtype):
    assert [int(array(value, dtype)) for value in (2.75, -2.75, -0.0, 2.0**100)] == [2, -2, 0, 2**100]
    with pytest.raises(OverflowError):
        int(array(inf, dtype))
    with pytest.raises(OverflowError):
        int(array(-inf, dtype))
    with pytest.raises(ValueError):
        int(array(nan, dtype))
    assert complex(array(-inf, dtype)) == complex(-inf, 0)
    undefined = complex(array(nan, dtype))
    assert cmath.isnan(undefined.real) and cmath.isnan(undefined.imag)


def test_transposes():
    values = np.arange(12).reshape(2, 2, 3)
    assert_array(evaluate(lambda x: x.mT, array(values)), values.mT)
    assert_array(evaluate(lambda x: x.T, array(values[0])), values[0].T)


def test_namespace_versions():
    x = xp.zeros(1)
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2025.12") is xp
    for version in ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12"):
        assert x.__array_namespace__(api_version=version).__array_api_version__ == version
    for version in ("2020.10", "2025", "latest", 2025.12):
        with refused(ValueError, "__array_namespace__", str(version), "2025.12"):
            x.__array_namespace__(api_version=version)


def test_the_copy_keyword():
    x = array([[1, 2], [3, 4]])
    for function in (xp.asarray, xp.from_dlpack, lambda x, copy: xp.reshape(x, (4,), copy=copy)):
        assert [shares_memory(function(x, copy=copy), x) for copy in (True, None, False)] == [False, True, True]
    assert xp.astype(x, x.dtype, copy=False) is x
    assert not shares_memory(xp.astype(x, xp.uint64, copy=False), x)
    with refused(ValueError, "asarray", "copy"):
        xp.asarray(x, dtype=xp.float64, copy=False)
    with refused(ValueError, "asarray", "copy"):
        xp.asarray([1, 2], copy=False)
    with refused(ValueError, "reshape", "copy"):
        xp.reshape(x.T, (4,), copy=False)


@pytest.mark.parametrize("dtype", ANY)
def test_round_trips(dtype):
    for values in (np.arange(6).reshape(2, 3).astype(dtype), np.ones((), dtype), np.ones((0, 2), dtype)):
        x = array(values)
        for twin in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x), copy.copy(x)):
            assert_array(twin, values)
            assert not shares_memory(twin, x)
        assert_array(x.to_device(other_device()).to_device(x.device), values)
        assert_array(xp.asarray(values, device=x.device), values)
        assert_array(xp.from_dlpack(values, device=x.device), values)
        np.testing.assert_array_equal(np.from_dlpack(x, device="cpu"), values, strict=True)


def test_dlpack():
    x = xp.arange(3)
    kind, number = x.__dlpack_device__()
    assert isinstance(kind, int) and isinstance(number, int)
    assert '"dltensor"' in repr(x.__dlpack__(dl_device=DLPACK_CPU))
    assert '"dltensor_versioned"' in repr(x.__dlpack__(dl_device=DLPACK_CPU, max_version=(1, 0)))
    np.from_dlpack(x, device="cpu", copy=True)[0] = 9
    assert_array(x, [0, 1, 2])
    with pytest.raises(BufferError):
        x.__dlpack__(dl_device=(4, 0))  # OpenCL
    with pytest.raises(AttributeError):
        xp.from_dlpack([1, 2])


def test_results_follow_their_operands_and_the_device_keyword():
    device = other_device()
    x = xp.ones(2, device=device)
    likes = [xp.empty_like, xp.ones_like, xp.zeros_like, xp.asarray, xp.from_dlpack]
    likes += [
        lambda x, **keywords: xp.full_like(x, 2, **keywords),
        lambda x, **keywords: xp.astype(x, xp.int8, **keywords),
    ]
    for like in likes:
        assert like(x).device == device
        assert like(xp.ones(2), device=device).device == device
    made = {"arange": [2], "asarray": [[1]], "empty": [2], "eye": [2], "full": [2, 1], "linspace": [0, 1, 2]}
    made |= {"ones": [2], "zeros": [2], "fft.fftfreq": [2], "fft.rfftfreq": [2]}
    for name, args in made.items():
        assert function_named(name)(*args, device=device).device == device
        with pytest.raises(ValueError, match="tpu"):
            function_named(name)(*args, device="tpu")
    composites = [
        xp.cumulative_sum(x, include_initial=True),
        xp.clip(x, 0, 1),
        xp.where(x > 0, x, 1),
        xp.searchsorted(x, 1),
        xp.var(x, correction=2),
        xp.linalg.matrix_power(xp.eye(2, device=device), 0),
        xp.linalg.pinv(xp.eye(2, device=device), rtol=0.1),
    ]
    assert {result.device for result in composites} == {device}


def test_devices_never_mix():
    def pair(dtype, shape=(3,)):
        return ones(shape, dtype), ones(shape, dtype).to_device(other_device())

    calls = [(function_named(name), *pair(facts.accepts[-1])) for name, facts in BINARY.items()]
    on_floats = [xp.matmul, xp.vecdot, xp.linalg.cross, xp.linalg.outer, xp.searchsorted, xp.clip, xp.meshgrid]
    on_floats += [xp.broadcast_arrays, xp.result_type, operator.iadd, lambda a, b: a.__setitem__(..., b)]
    on_floats += [lambda a, b: xp.concat([a, b]), lambda a, b: xp.stack([a, b]), lambda a, b: xp.diff(a, append=b)]
    calls += [(function, *pair("float64")) for function in on_floats]
    on_matrices = [xp.tensordot, xp.linalg.solve, operator.imatmul, lambda a, b: xp.linalg.pinv(a, rtol=b[0, 0])]
    calls += [(function, *pair("float64", (1, 1))) for function in on_matrices]
    on_integers = [xp.isin, xp.take, xp.take_along_axis, xp.repeat, operator.getitem]
    calls += [(function, *pair("int64")) for function in (*on_integers, lambda a, b: xp.searchsorted(a, a, sorter=b))]
    on_flags = [operator.getitem, lambda a, b: xp.where(b, a, a), lambda a, b: a.__setitem__(b, False)]
    calls += [(function, *pair("bool")) for function in on_flags]
    calls += [(xp.add, *pair("float64", ())), (operator.getitem, ones(3, "int64"), pair("int64", ())[1])]
    for function, here, there in calls:
        with pytest.raises(ValueError, match="different devices"):
            function(here, there)


def test_inspection():
    capabilities = INFO.capabilities()
    assert (capabilities["boolean indexing"], capabilities["data-dependent shapes"]) == (True, True)
    most = capabilities["max dimensions"]
    assert (xp.ones((1,) * most) + 1).ndim == most
    with pytest.raises(ValueError):
        xp.ones((1,) * (most + 1))

    devices = INFO.devices()
    assert type(devices) is tuple
    assert INFO.default_device() in devices
    assert [xp.zeros(1, device=device).device for device in devices] == list(devices)

    defaults = {"real floating": xp.float64, "complex floating": xp.complex128, "integral": xp.int64}
    assert INFO.default_dtypes() == INFO.default_dtypes(device=devices[0]) == defaults | {"indexing": xp.int64}
    for kind, names in (*KINDS.items(), (None, ANY), (("bool", "real floating"), ("bool", *REAL_FLOATING)), ((), ())):
        assert INFO.dtypes(kind=kind) == {name: getattr(xp, name) for name in names}
    with refused(ValueError, "dtypes", "'float'", "real floating"):
        INFO.dtypes(kind="float")
    with refused(TypeError, "dtypes", "float32"):
        INFO.dtypes(kind=xp.float32)
