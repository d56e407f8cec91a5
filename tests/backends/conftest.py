import pytest


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    """With JAX's default, which has no float64."""
    return pytest.importorskip("jax")


@pytest.fixture
def da():
    """Dask's arrays, in blocks so small that test arrays have several."""
    module = pytest.importorskip("dask.array")
    with pytest.importorskip("dask").config.set({"scheduler": "synchronous", "array.chunk-size": 64}):
        yield module


@pytest.fixture(params=["torch:cpu", "jax", "dask"])
def device(request):
    """The name of each library's device, with float64."""
    if request.param != "jax":
        request.getfixturevalue("da" if request.param == "dask" else "torch")
        yield request.param
    else:
        with request.getfixturevalue("jax").enable_x64(True):
            yield request.param
