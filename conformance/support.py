"""Moving data in and out of the default device, running a call eagerly or under jit, and comparing results."""

import operator
import os
from contextlib import contextmanager

import numpy as np
import pytest

import xparray as xp

JIT = os.environ.get("CONFORMANCE_JIT", "") not in ("", "0")
EXAMPLES = int(os.environ.get("CONFORMANCE_EXAMPLES") or (4 if JIT else 20))


def function_named(name, namespace=xp):
    return operator.attrgetter(name)(namespace)


def dtype_name(x):
    """The name of an xparray array's dtype, which its data must have too."""
    name = xp.to_numpy(x).dtype.name
    assert x.dtype == getattr(xp, name)
    return name


def array(values, dtype=None):
    """A new array on the default device, which shares no memory with `values`."""
    return xp.asarray(np.array(values, dtype=dtype))


def ones(shape, dtype):
    return array(np.ones(shape, dtype))


def evaluate(function, /, *args, **kwargs):
    """Call `function`, through `xp.jit` if CONFORMANCE_JIT is set."""
    if JIT:
        return xp.jit(lambda *args: function(*args, **kwargs))(*args)
    return function(*args, **kwargs)


def read(x):
    """A copy of the values of `x`, once its attributes are seen to agree with them."""
    assert type(x) is xp.Array
    assert x.device == xp.__array_namespace_info__().default_device()
    values = xp.to_numpy(x)
    assert type(values) is np.ndarray
    assert (x.shape, x.ndim, x.size) == (values.shape, values.ndim, values.size)
    assert x.dtype == getattr(xp, values.dtype.name)
    return values.copy()


def assert_values(actual, expected, *, ulps=0, scale=0.0):
    """Compare NumPy arrays: exactly, signs of zeros included, or to `ulps` epsilons of `abs(expected) + scale`."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind not in "fc":
        good = actual == expected
    elif ulps:
        allowed = ulps * np.finfo(expected.dtype).eps * (np.abs(expected) + scale)
        close = np.isfinite(expected) & (np.abs(actual - expected) <= allowed)
        good = close | (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    else:
        good = _identical(actual.real, expected.real) & _identical(actual.imag, expected.imag)
    assert good.all(), f"got {actual[~good]}, expected {expected[~good]}, at {np.argwhere(~good).tolist()}"


def _identical(a, b):
    return ((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b))


def assert_array(x, expected, dtype=None, **tolerance):
    assert_values(read(x), np.asarray(expected, dtype=dtype), **tolerance)


def overwrite(x):
    """Change every element of `x`, to see which other arrays change with it."""
    values = xp.to_numpy(x)
    x[...] = array(values == 0, values.dtype)


@contextmanager
def refused(error, function, *mentions):
    """Expect `error`, with a message that starts with the function's name and has each of `mentions`."""
    with pytest.raises(error) as caught:
        yield
    message = str(caught.value)
    assert message.partition(":")[0].rpartition(".")[2] == function.rpartition(".")[2], message
    for mention in mentions:
        assert mention in message
