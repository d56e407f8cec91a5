"""`from_native`, and what each library keeps when xparray computes with it."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import xparray as xp

VALUES = np.array([1.0, 3.0, 0.5])
TRANSFORMS = pytest.mark.parametrize("transform", [lambda f: f, xp.jit])


def program(x):
    y = xp.exp(x) * 2
    y[0] = 1.0
    y[y > 10] = 3.0
    y *= x
    return xp.sum(xp.sort(y) * xp.take(x, xp.argsort(x))[::-1])


def natively(f):
    return lambda native: xp.to_native(f(xp.from_native(native)))


def gradient():
    return xp.to_numpy(xp.grad(program)(xp.asarray(VALUES)))


def test_numpy_arrays_are_shared_whatever_the_default_device():
    host = VALUES.copy()
    with xp.default_device("sim:gpu"):
        x = xp.from_native(host)
    assert str(x.device) == "cpu" and np.shares_memory(xp.to_native(x), host)
    assert xp.from_native(x) is x
    with pytest.raises(TypeError, match=r"from_native: expected a NumPy.* got list"):
        xp.from_native([1.0])


def test_a_library_is_imported_on_first_use_and_named_if_it_is_absent():
    code = """if True:
        import sys, xparray as xp
        assert not {"torch", "jax", "dask", "array_api_compat"} & set(sys.modules)
        sys.modules["jax"] = None
        xp.Device("jax")"""
    assert (
        "pip install 'xparray[jax]'"
        in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr.decode()
    )


def test_refusals_and_promotion_are_the_cpus(device):
    x, n = xp.asarray(VALUES, device=device), xp.asarray([1, -1, 5], device=device)
    assert type(x.shape) is tuple
    assert (xp.astype(x, xp.float32) + x[0]).dtype == xp.float64
    for error, message, call in [
        (TypeError, "no common dtype", lambda: x + n),
        (ValueError, "different devices", lambda: x + xp.ones(3)),
        (ValueError, "broadcast", lambda: x + x[:2]),
        (IndexError, "out of bounds", lambda: x[3]),
        (IndexError, "out of bounds", lambda: x[n]),
        (IndexError, "out of bounds", lambda: xp.extra.index_add(x, n, 1.0)),
        (IndexError, "out of bounds", lambda: xp.extra.dynamic_slice(x, (n[1],), (1,))),
        (ValueError, "negative power", lambda: n**n),
        (np.linalg.LinAlgError, "singular", lambda: xp.linalg.inv(xp.zeros((2, 2), device=device))),
        (np.linalg.LinAlgError, "positive definite", lambda: xp.linalg.cholesky(-xp.eye(2, device=device))),
        (TypeError, "to_numpy", lambda: np.asarray(x)),
    ]:
        with pytest.raises(error, match=message):
            xp.to_numpy(call())


@TRANSFORMS
def test_writes_reach_every_name_of_an_array_and_no_copy(device, transform):
    state = xp.zeros(3, device=device)

    @transform
    def write(x):
        x[::-1] = x + 1.0
        state[...] += x
        x[xp.asarray(0, device=device)] = 9.0

    x = xp.asarray(VALUES, device=device)
    before = xp.asarray(x, copy=True)
    write(x)
    write(x)
    assert xp.to_numpy(x).tolist() == [9.0, 5.0, 10.0]
    assert xp.to_numpy(state).tolist() == [4.5, 9.0, 12.0]
    assert xp.to_numpy(before).tolist() == VALUES.tolist()


def test_arrays_move_and_pickle(device):
    x = xp.asarray(VALUES, device=device)
    assert xp.from_native(xp.to_native(x)).device == pickle.loads(pickle.dumps(x)).device == xp.Device(device)
    moved = x.to_device("cpu")
    moved[0] = 7.0
    assert np.from_dlpack(x).tolist() == VALUES.tolist()


@TRANSFORMS
def test_tensors_stay_in_pytorchs_graph(torch, transform):
    f = natively(transform(program))
    for _ in range(2):
        tensor = torch.tensor(VALUES, requires_grad=True)
        f(tensor).backward()
        np.testing.assert_allclose(tensor.grad, gradient())


def test_a_tensor_shares_its_memory(torch):
    tensor = torch.zeros(2, 2)
    x = xp.from_native(tensor)
    row = x[0, ...]
    row += 1.0
    assert xp.to_native(x) is tensor and tensor.tolist() == [[1, 1], [0, 0]]
    assert str(xp.asarray(tensor).device) == "cpu"
    with pytest.raises(ValueError, match="shares memory"):
        xp.jit(lambda a, b: a.__iadd__(b))(x, row)


def test_what_pytorch_cannot_give_is_refused(torch):
    with pytest.raises(TypeError, match="float16"):
        xp.from_native(torch.zeros(2, dtype=torch.float16))
    with pytest.raises(TypeError, match="sparse"):
        xp.from_native(torch.zeros(2).to_sparse())
    with pytest.raises(RuntimeError, match="torch:cuda:99"):
        xp.Device("torch:cuda:99")
    with pytest.raises(ValueError, match="no device named"):
        xp.Device("torch")


@TRANSFORMS
def test_jax_transforms_see_through(jax, transform):
    f, x = natively(transform(program)), jax.numpy.asarray(VALUES)
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(f)))(x[None]), [gradient()], rtol=1e-6)


def test_jax_raises_for_a_bad_index_when_its_compiled_code_runs(jax):
    pick = jax.jit(natively(lambda index: xp.arange(3, device="jax")[index]))
    assert pick(jax.numpy.asarray([-1])).tolist() == [2]
    with pytest.raises(Exception, match="out of bounds"):
        pick(jax.numpy.asarray([3])).block_until_ready()


def test_jax_has_float64_only_if_it_is_switched_on(jax):
    assert xp.zeros(1, device="jax").dtype == xp.float32
    assert int(xp.asarray(2**40, device="jax") + 1) == 2**40 + 1
    with pytest.raises(ValueError, match="has no float64"):
        xp.zeros(1, dtype=xp.float64, device="jax")


@TRANSFORMS
def test_dask_computes_nothing_until_it_is_asked(da, transform):
    def refuse(*args, **kwargs):
        raise AssertionError("Dask computed.")

    with sys.modules["dask"].config.set(scheduler=refuse):
        x = xp.from_native(da.from_array(VALUES, chunks=2))
        result = transform(xp.grad(program))(x)
        assert "not computed" in repr(result)
        vast = xp.from_native(da.zeros((10**6, 10**5), chunks=(10**5, 10**5)))
        assert transform(xp.special.softmax)(vast).shape == vast.shape
    np.testing.assert_allclose(xp.to_native(result).compute(), gradient())


def test_dask_arrays_need_a_known_shape(da):
    x = da.arange(4)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        xp.from_native(x[x > 1])
