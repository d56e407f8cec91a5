"""A jitted function takes whatever the plain one took, and returns the caller's kind of array."""

import warnings

import numpy as np
import pytest
from array_api_compat import array_namespace
from numpy.testing import assert_allclose

import xparray as xp

X = np.linspace(0.5, 2.0, 12, dtype=np.float32).reshape(4, 3)


def peer(name):
    return pytest.importorskip(name, reason=f"needs {name}")


MAKERS = {
    "numpy": np.array,
    "torch": lambda x: peer("torch").tensor(x),
    "jax": lambda x: peer("jax.numpy").asarray(x),
    "dask": lambda x: peer("dask.array").from_array(x, chunks=2),
}
every_library = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def standardize(x, dtype=None):
    namespace = array_namespace(x)
    x = x if dtype is None else namespace.astype(x, dtype)
    centred = x - namespace.mean(x, axis=0)
    return centred / namespace.sqrt(namespace.mean(centred * centred, axis=0)) + namespace.ones(3)


def assert_same(actual, expected):
    assert type(actual) is type(expected) and actual.dtype == expected.dtype
    actual, expected = (x.detach() if hasattr(x, "detach") else x for x in (actual, expected))
    assert_allclose(np.asarray(actual), np.asarray(expected), rtol=1e-5, atol=1e-6)


@every_library
def test_the_result_is_the_plain_one_with_the_library_s_default_dtype(make):
    assert_same(xp.jit(standardize)(make(X)), standardize(make(X)))


@every_library
def test_the_library_s_dtypes_are_taken_and_compared(make):
    def f(x, dtype):
        return standardize(x, dtype) if x.dtype != dtype else -x

    whole, dtype = make(np.arange(12, dtype=np.int32).reshape(4, 3)), make(X).dtype
    for x in (whole, make(X)):
        assert_same(xp.jit(f)(x, dtype), f(x, dtype))


@every_library
def test_a_closed_over_array_is_an_operand(make):
    w = make(X[:3])

    def f(x):
        return (w[0, :] * x) @ w if make is not MAKERS["numpy"] else (x @ w) * x

    assert_same(xp.jit(f)(make(X)), f(make(X)))


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_closed_over_operand_is_read_afresh(library):
    w, x = MAKERS[library](X), MAKERS[library](X)
    held, temporary = xp.jit(lambda x: w * x + x * w), xp.jit(lambda x: x * (2 * w))
    with pytest.warns(UserWarning, match="temporary array"):
        temporary(x)
    held(x)
    w += 1
    assert_same(held(x), 2 * w * x)
    assert_same(temporary(x), 2 * w * x)


@every_library
def test_the_derivatives_take_native_arrays(make):
    w = make(X)

    def f(x):
        return array_namespace(x).sum(w * x * x)

    assert_same(xp.grad(f)(make(X)), make(2 * X * X))
    assert_same(xp.jit(xp.grad(f))(make(X)), make(2 * X * X))
    assert_same(xp.vjp(xp.sin, make(X))[1](make(X))[0], make(np.cos(X) * X))
    assert_same(xp.jvp(xp.sin, (make(X),), (make(X),))[1], make(np.cos(X) * X))
    assert_same(xp.jacobian(xp.square)(make(X[0])), make(np.diag(2 * X[0])))


class Unknown:
    def __array_namespace__(self):
        raise NotImplementedError

    def __mul__(self, other):
        return 7


UNTRACEABLE = {
    "float16": (lambda x: x * 2, lambda: X.astype(np.float16)),
    "bfloat16": (lambda x: (x * 2).float(), lambda: peer("torch").tensor(X).bfloat16()),
    "masked": (lambda x: x.sum(), lambda: np.ma.masked_less(X, 1)),
    "pandas": (lambda x: x * 2, lambda: peer("pandas").DataFrame(X)),
    "xarray": (lambda x: x * 2, lambda: peer("xarray").DataArray(X)),
    "unknown": (lambda x: x * 2, Unknown),
    "a branch": (lambda x: x if x[0, 0] > 0 else -x, lambda: X),
    "a method": (lambda x: x.sum(dim=0), lambda: peer("torch").tensor(X)),
    "mixed kinds": (lambda x: x * np.arange(3), lambda: X),
    "an object": (lambda pair: pair[0] * 2, lambda: (X, object())),
}


@pytest.mark.parametrize(("f", "make"), UNTRACEABLE.values(), ids=UNTRACEABLE)
def test_what_cannot_be_traced_is_called_as_it_is_with_one_warning(f, make):
    jitted, x = xp.jit(f), make()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [jitted(x) for _ in range(3)]
    assert ["cannot be traced" in str(each.message) and each.filename == __file__ for each in caught] == [True]
    assert all(type(each) is type(f(x)) and np.array_equal(each, f(x)) for each in results)


def test_the_error_is_the_plain_function_s_unless_that_needs_xparray():
    def checked(x):
        if array_namespace(x).any(x > 0):
            raise LookupError("positive")

    with pytest.raises(LookupError, match="positive"):
        xp.jit(checked)(X)
    with pytest.raises(ValueError, match="jit is tracing"):
        xp.jit(lambda x: bool(xp.any(x > 0)))(X)


class TestTorch:
    @pytest.fixture
    def torch(self):
        return peer("torch")

    def test_kernels_run_on_the_tensor_s_memory(self, torch):
        def double(x):
            x *= 2
            return x + 1

        x = torch.tensor(X).T
        version = x._version
        assert_same(xp.jit(double)(x), torch.tensor(2 * X + 1).T)
        assert_same(x, torch.tensor(2 * X).T)
        assert x._version > version and "kernel" in xp.jit(double).explain(x)

    def test_backward_works_to_second_order(self, torch):
        w = torch.tensor(X[0], dtype=torch.float64, requires_grad=True)
        f = xp.jit(lambda x, y: (xp.sin(x) * y * w, xp.astype(x * y, xp.complex128) * 1j, xp.argmax(x)))
        x = torch.tensor(X[1], dtype=torch.float64, requires_grad=True)
        assert torch.autograd.gradcheck(lambda x, w: f(x, x), (x, w))
        assert torch.autograd.gradgradcheck(lambda x, w: f(x, x)[0], (x, w))

    def test_a_write_keeps_the_graph(self, torch):
        x = torch.ones(3, requires_grad=True)
        y = x * 1
        xp.jit(lambda y: y.__imul__(y + 2))(y)
        y.sum().backward()
        assert x.grad.tolist() == [4] * 3

    @pytest.mark.filterwarnings("ignore:.*torch.jit.script")
    def test_pytorch_s_own_transforms_see_through(self, torch):
        f, x = xp.jit(lambda x: xp.sin(x) * 2), torch.tensor(X)
        assert_same(torch.func.vmap(f)(x), 2 * x.sin())
        assert_same(torch.func.grad(lambda x: f(x).sum())(x), 2 * x.cos())
        with torch.autograd.forward_ad.dual_level():
            dual = f(torch.autograd.forward_ad.make_dual(x, x))
            assert_same(torch.autograd.forward_ad.unpack_dual(dual).tangent, 2 * x.cos() * x)


def looping(x):
    x, steps = xp.scan(lambda y, _: (xp.sin(y) + 0.5, y), x, length=3)
    return xp.cond(x[0, 0] > 0, lambda: x + xp.sum(steps, axis=0), lambda: -x)


@every_library
def test_loops_and_branches(make):
    def f(x):
        return xp.while_loop(lambda y: xp.sum(y) < 100, lambda y: y * 2, looping(x))

    assert_same(xp.jit(f)(make(X)), make(xp.jit(f)(X)))


def test_jax_s_transforms_see_through():
    jax = peer("jax")
    f, x = xp.jit(looping), jax.numpy.asarray(X)
    assert f.explain(x) == "compiled by jax.jit"
    assert_allclose(jax.jit(jax.grad(lambda x: f(x).sum()))(x), xp.grad(lambda x: xp.sum(looping(x)))(X), rtol=1e-5)
    assert_allclose(jax.vmap(f)(x[None])[0], f(X), rtol=1e-5)
    with pytest.raises(IndexError):
        xp.jit(lambda x, i: xp.take(x, i, axis=0))(x, jax.numpy.asarray([9]))


@pytest.mark.parametrize("find", [xp.argmax, xp.argmin])
def test_a_position_is_found_inside_jax_s_jit(find):
    jax, x = peer("jax"), np.float32([[1, 3, 3, 1], [2, np.nan, 9, np.nan]])
    f = xp.jit(lambda x: find(x, axis=-1, keepdims=True))
    assert_same(jax.jit(f)(x), jax.numpy.asarray(f(x)))


def test_jax_s_gradient_follows_a_custom_rule():
    jax = peer("jax")
    rounded = xp.custom_vjp(xp.round)
    rounded.defvjp(lambda x: (xp.round(x), None), lambda _, g: (g,))
    f = xp.jit(lambda x, n: (xp.sum(rounded(x) ** 2) * xp.astype(n, x.dtype), n + 1))
    gradient = jax.jit(jax.grad(f, has_aux=True))(X, jax.numpy.asarray(3))[0]
    assert_allclose(gradient, 6 * np.round(X))


def test_jax_s_gradient_is_nan_only_where_the_value_is():
    f = xp.jit(lambda x: xp.sum(xp.special.betaln(x, 2.0)))
    assert_allclose(peer("jax").grad(f)(X), xp.grad(f)(X), rtol=1e-4)


def test_jax_s_gradient_of_cholesky_is_the_plain_one():
    jax = peer("jax")

    def f(x):
        return array_namespace(x).linalg.cholesky(x)[1, 0]

    x = jax.numpy.asarray([[4.0, 1.0], [1.0, 3.0]])
    assert_same(jax.grad(xp.jit(f))(x), jax.grad(f)(x))


@pytest.mark.parametrize("name", ["gamma", "gammaln", "psi", "i0e", "i1", "log_ndtr"])
def test_a_branch_that_is_not_taken_leaves_no_nan_in_pytorch_s_gradient(name):
    f = getattr(xp.special, name)
    points = np.array([1.0, 2.0, 30.0, -1.5, 1e-30 if name in ("gamma", "gammaln", "psi") else 0.0])
    x = peer("torch").tensor(points, requires_grad=True)
    xp.to_native(xp.sum(f(xp.from_native(x)))).backward()
    assert_allclose(x.grad, xp.grad(lambda x: xp.sum(f(x)))(points), rtol=1e-9)


def test_a_jax_argument_is_rebound_and_not_changed():
    x = MAKERS["jax"](X)
    assert_same(xp.jit(lambda x: x.__iadd__(1))(x), x + 1)
    assert_allclose(x, X)


class TestDask:
    def test_a_group_is_one_lazy_task_for_each_block(self):
        x = MAKERS["dask"](X)
        y = xp.jit(lambda x: xp.sqrt(xp.sin(x) * x + 1) - 0.0)(x)
        assert len(y.dask) == len(x.dask) + x.npartitions
        assert_allclose(y.compute(), np.sqrt(np.sin(X) * X + 1), rtol=1e-6)

    @pytest.mark.parametrize("reduce", [xp.sum, xp.max, xp.prod, xp.argmin, lambda x, axis: xp.any(x > 2, axis=axis)])
    @pytest.mark.parametrize("axis", [None, 1])
    def test_reductions_and_broadcasting_across_unlike_blocks(self, reduce, axis):
        def f(x, row, column):
            return reduce(x * row + column - xp.mean(x), axis=axis)

        da, arrays = peer("dask.array"), (X, X[0], X[:, :1])
        blocks = [da.from_array(each, chunks=chunks) for each, chunks in zip(arrays, ((3, 2), 1, 2))]
        assert_allclose(xp.jit(f)(*blocks).compute(), xp.jit(f)(*arrays), rtol=1e-5, strict=True)

    def test_a_filled_array_does_not_split_the_blocks(self):
        x = peer("dask.array").ones((10**5, 10**4), chunks=(10**4, 10**4))
        assert xp.jit(lambda x: xp.where(x > 0, x, xp.zeros_like(x)))(x).chunks == x.chunks
        row = MAKERS["dask"](X[0])
        assert_allclose(xp.jit(lambda row: row * xp.full((4, 3), 2.0))(row), np.tile(2 * X[0], (4, 1)))

    def test_a_write_reaches_the_caller_s_array(self):
        x = MAKERS["dask"](X)
        with pytest.warns(UserWarning, match="writes to a Dask array"):
            xp.jit(lambda x: x.__setitem__((0, 0), 9.0))(x)
        assert x.compute()[0, 0] == 9

    @pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
    def test_workers_stream_data_several_times_their_memory(self):
        distributed, da = peer("distributed"), peer("dask.array")
        count, limit = 2**29, 2**29  # 4 GiB of float64, through two workers of 512 MiB
        options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": limit, "dashboard_address": None}
        with distributed.LocalCluster(host="127.0.0.1", **options) as cluster, distributed.Client(cluster):
            x = da.arange(count, chunks=2**22, dtype=np.float64)
            mean_square = xp.jit(lambda x: xp.mean((x / count) ** 2))(x).compute()
        assert mean_square == pytest.approx(1 / 3)


def running_total(x):
    total = x
    total += 1
    return total + x


@every_library
@pytest.mark.parametrize(
    "f",
    [running_total, lambda x: array_namespace(x).argmax(x, axis=0), lambda x: array_namespace(x).sum(x, axis=0)],
    ids=["in place", "index", "unsigned sum"],
)
def test_the_library_s_own_rules_hold(make, f):
    pixels = np.uint8(50 * X)
    assert_same(xp.jit(f)(make(pixels)), f(make(pixels)))


@every_library
def test_a_returned_dtype_is_the_library_s(make):
    assert xp.jit(lambda x: x.dtype)(make(X)) is make(X).dtype


@pytest.mark.parametrize("name", [float, "float64", "f8"])
def test_numpy_s_names_for_dtypes_are_understood(name):
    def f(x):
        return array_namespace(x).astype(x, name) if x.dtype == "float32" else x

    assert_same(xp.jit(f)(X), f(X))


TREATED_OTHERWISE = {
    "no array": (lambda x: np.asarray(x) * 2, lambda: [[1.0, 2.0]]),
    "sparse": (lambda x: (2 * x).toarray(), lambda: [peer("scipy.sparse").csr_array(X)]),
    "a device by name": (lambda x: array_namespace(x).ones(2, device="cpu"), lambda: [MAKERS["torch"](X)]),
    "weak": (lambda x, y: x * y, lambda: [MAKERS["jax"](np.int8([1, 2])), MAKERS["jax"](2)]),
}


@pytest.mark.parametrize(("f", "make"), TREATED_OTHERWISE.values(), ids=TREATED_OTHERWISE)
def test_what_a_trace_would_treat_otherwise_is_called_as_it_is(f, make):
    with pytest.warns(UserWarning, match="cannot be traced"):
        assert_same(xp.jit(f)(*make()), f(*make()))


def test_a_returned_closure_can_be_called():
    with pytest.warns(UserWarning, match="returns a function"):
        assert_same(xp.jit(lambda x: lambda y: x + y)(X)(1), X + 1)


def test_the_function_may_catch_a_singular_matrix():
    def inverse(x):
        linalg = array_namespace(x).linalg
        try:
            return linalg.inv(x)
        except np.linalg.LinAlgError:
            return linalg.pinv(x)

    assert_same(xp.jit(inverse)(np.ones((2, 2))), np.full((2, 2), 0.25))


def test_a_write_may_overlap_another_argument():
    x = np.arange(4.0)
    xp.jit(lambda x, y: x.__iadd__(y))(x, x[::-1])
    assert x.tolist() == [3] * 4


def test_gradients_reach_the_tensors_that_they_would_in_the_plain_function():
    torch = peer("torch")
    x, w = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)

    def half_detached(x):
        with torch.no_grad():
            y = 2 * x
        return x * y

    with pytest.warns(UserWarning, match="no_grad"):
        xp.jit(half_detached)(x).sum().backward()
    first, second = xp.jit(lambda x: (3 * x * array_namespace(x).asarray(w), 2 * x))(torch.ones(2))
    first.sum().backward()
    assert (x.grad.tolist(), w.grad.tolist(), second.requires_grad) == ([2, 2], [3, 3], False)


@pytest.mark.parametrize("library", ["torch", "jax", "dask"])
def test_loops_take_native_arrays_without_jit(library):
    make = MAKERS[library]
    x = make(X[0])
    assert_same(xp.scan(lambda total, row: (total + row, None), x, make(X))[0], make(X[0] + X.sum(axis=0)))
    assert_same(xp.while_loop(lambda y: y[0] < 2, lambda y: 2 * y, x), 4 * x)
    assert_same(xp.fori_loop(0, 2, lambda _, y: 2 * y, x), 4 * x)
    assert_same(xp.cond(x[0] > 0, xp.negative, xp.square, x), -x)
