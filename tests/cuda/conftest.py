"""These tests run over a host-memory double of CuPy. With XPARRAY_TEST_GPU=1, those that can use the real GPU."""

import pytest

from tests.cuda.support import ON_GPU, require_double


@pytest.fixture
def double():
    """The double, in CuPy's place. It has two devices, and logs what is queued on them."""
    with require_double().installed() as module:
        yield module


@pytest.fixture
def cupy(request):
    """The real CuPy if a GPU was asked for, and otherwise the double."""
    if not ON_GPU:
        return request.getfixturevalue("double")
    from xparray._backends.cupy import find_gpus

    return find_gpus()[0]


@pytest.fixture
def log(double):
    """What the double's devices were given to do. Clear it before the calls of interest."""
    return require_double().runtime.log


@pytest.fixture
def loaded(double):
    """The PTX of the kernels that the test compiles."""
    modules = require_double().modules.loaded
    modules.clear()
    return modules
