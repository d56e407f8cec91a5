"""Matrix products in kernels: their results, what joins them, and their memory."""

import functools
from unittest import mock

import numpy as np
import pytest

import xparray as xp
from benchmarks import networks
from tests.compiler.random_product_graphs import check_graph
from tests.compiler.random_products import check_program, digest
from tests.compiler.support import assert_same, counts, normal, run_both, run_python
from xparray._compiler.cpu import target
from xparray._compiler.llvm import machine
from xparray._compiler.llvm.assembly import Source
from xparray._compiler.runtime.threads import thread_count

NEON = machine.Machine("aarch64-unknown-linux-gnu", "neoverse-n1", "", 128, True)
AVX2 = machine.Machine("x86_64-unknown-linux-gnu", "x86-64-v3", "", 256, True)
AVX512 = machine.Machine("x86_64-unknown-linux-gnu", "x86-64-v4", "", 512, True)
SSE2 = machine.Machine("x86_64-unknown-linux-gnu", "x86-64", "", 128, False)
conv2d, softmax = functools.partial(networks.conv2d, xp), functools.partial(networks.softmax, xp)


def untouched(*shapes):
    """Arrays for `explain`, whose pages take no memory."""
    return [xp.asarray(np.zeros(shape, np.float32)) for shape in shapes]


def planned(function, *arrays):
    """The `counts` of a function that is never run, so LLVM need not compile it."""
    with mock.patch.object(machine, "compiled", lambda sources: [machine.Code(0, None)] * len(sources)):
        return counts(xp.jit(function), *arrays)


@pytest.mark.parametrize("seed", range(24))
def test_random_programs(seed):
    check_program(seed)


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_of_products_that_share_operands(seed):
    check_graph(seed)


@pytest.mark.parametrize("other", [NEON, AVX2, AVX512, SSE2], ids=["neon", "avx2", "avx512", "no fma"])
def test_the_tiles_and_vectors_of_each_processor_give_the_same_results(other):
    """LLVM splits their vectors into this machine's."""
    with mock.patch.object(target, "machine", mock.Mock(wraps=machine, host=lambda: other, Code=machine.Code)):
        for seed in range(other.vector_bits, other.vector_bits + 3):
            check_program(seed)


@pytest.mark.parametrize(
    ("other", "instruction"), [(NEON, "fmla"), (AVX2, "vfmadd231ps\t%ymm"), (AVX512, "vfmadd231ps\t%zmm")]
)
def test_tiles_are_multiply_adds_in_registers(other, instruction):
    routines = []

    def compile_nothing(kernels):
        routines.extend(param for kernel in kernels for param in kernel.params if type(param) is Source)
        raise NotImplementedError

    with (
        mock.patch.object(target, "machine", mock.Mock(host=lambda: other)),
        mock.patch.object(target, "_compiled", compile_nothing),
        pytest.raises(NotImplementedError),
    ):
        xp.jit(lambda x, w: (x @ w, x[:4, :] @ w.T)).explain(*untouched((96, 192), (192, 192)))
    text = machine.module_text({f"routine{at}": source for at, source in enumerate(routines)}, other)
    assert machine.assembly_for(text, other).count(instruction) >= 16


def test_bits_do_not_depend_on_threads():
    threads = "1" if thread_count() > 1 else "3"
    program = "from tests.compiler.random_products import digest; print(digest())"
    assert run_python("-c", program, XPARRAY_NUM_THREADS=threads) == (0, digest() + "\n")


def test_a_vector_times_a_large_matrix_is_summed_in_bands_of_rows():
    v, w = normal(521), normal(521, 523, seed=1)
    jitted = run_both(lambda v, w: (v[None, None, :] @ w, w.T @ v), v, w, rtol=1e-11)
    assert "x 66 in blocks" in jitted.explain(v, w)


@pytest.mark.parametrize("rows", [1, 3, 8, 30])
@pytest.mark.parametrize("columns", [1024, 1001])
def test_few_rows_stream_a_large_matrix(rows, columns):
    run_both(lambda x, w: (x @ w, x @ w[:301, :301].T), normal(rows, 301), normal(301, columns, seed=1), rtol=1e-11)


def test_infinities_and_nans_reach_only_their_own_results():
    x, w = normal(50, 37), normal(37, 45, seed=1)
    x[49, 36], w[36, 41], w[0, 3] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        run_both(lambda x, w: (x @ w, x[45:, :] @ w, w.T @ x[49, :]), x, w, rtol=1e-12)


def test_weights_that_change_are_packed_again():
    x, weight = normal(200, 150), normal(170, 150, seed=1)

    def f(x):
        before = x @ weight.T, (x + 1) @ weight.T, (x * x) @ weight.T
        weight[0, :] += 1
        return *before, x @ weight.T

    jitted = xp.jit(f)
    for _ in range(2):
        saved = xp.asarray(weight, copy=True)
        expected = f(x)
        weight[...] = saved
        assert_same(jitted(x), expected, rtol=1e-11)
        weight *= -0.5


def test_a_shared_weight_is_packed_before_a_later_product_that_runs_first():
    def f(x, y, w):
        return (x @ w.T) * (y @ w.T) + (x * y) @ w.T

    run_both(f, normal(50, 50), normal(50, 50, seed=1), normal(384, 50, seed=2), rtol=1e-11)


@pytest.mark.parametrize("batch", [1, 8, 40])
def test_a_loop_with_products_is_native_and_packs_its_weights_on_each_call(batch):
    def recur(h, weight, xs):
        def step(h, x):
            h = xp.tanh(h @ weight.T + x) @ weight
            return h, h @ weight

        return xp.scan(step, h, xs)

    h, weight, xs = normal(batch, 96), normal(96, 96, seed=1) / 10, normal(5, batch, 96, seed=2)
    jitted = run_both(recur, h, weight, xs, rtol=1e-11)
    assert "in native code" in jitted.explain(h, weight, xs)
    jitted(h, weight, xs)
    weight *= -0.5
    assert_same(jitted(h, weight, xs), recur(h, weight, xs), rtol=1e-11)


def test_layers_that_are_alike_keep_their_own_arrays_and_constants():
    def f(x, *weights):
        for scale, weight in zip((0.5, 0.5, 0.25, 0.25), (*weights, weights[0])):
            x = softmax(xp.tanh(x @ weight.T) * scale)
        return x, x @ x, x @ weights[0]

    run_both(f, *[normal(40, 40, seed=seed) for seed in range(4)], rtol=1e-12)


def test_a_transposed_weight_and_what_follows_need_no_memory():
    arrays = untouched((200, 192), (192, 192), (192,))
    assert planned(lambda x, w, b: x + xp.maximum(x @ w.T + b, 0.0), *arrays) == (1, 0, 0)


@pytest.mark.parametrize("function", [conv2d, xp.grad(lambda x, w, stride: xp.sum(conv2d(x, w, stride) ** 2), 1)])
def test_patches_are_not_stored(function):
    x, w = untouched((8, 32, 56, 56), (32, 32, 3, 3))
    assert planned(function, x, w, 1)[2] < 3 * 4 * x.size


def test_patches_with_channels_last_are_not_stored():
    def convolve(x, w):
        return xp.concat([x[:, i : i + 60, j : j + 60, :] for i in range(3) for j in range(3)], axis=-1) @ w

    x, w = normal(3, 62, 62, 16), normal(144, 20, seed=1)
    assert counts(run_both(convolve, x, w, rtol=1e-11), x, w) == (1, 0, 0)


def causal(q, k, v):
    time = xp.arange(k.shape[-2])
    return softmax(xp.where(time <= time[: q.shape[-2], None], q @ k.mT, -xp.inf)) @ v


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (causal, (4, 8192, 64)),
        (lambda q, k, v: causal(q[:2048, :], k, v), (65536, 64)),
        (causal, (8192, 4)),
        (lambda x, y, w: xp.exp(x[:500, :] @ y.T) @ w, (65536, 16)),
        (lambda x, y, w: xp.exp(x @ y.T) @ w, (8192, 512)),
        (lambda x, y, w: xp.sum(xp.exp(x @ y.T)), (8192, 32)),
        (lambda x, y, w: xp.argmin(xp.sum(y * y, axis=1) - 2 * x @ y.T, axis=1), (8192, 32)),
    ],
)
def test_chains_need_linear_memory(function, shape):
    arrays = untouched(shape, shape, shape)
    assert planned(function, *arrays)[2] < 4 * 4 * arrays[0].size


@pytest.mark.parametrize(("queries", "length"), [(20_000, 20_000), (4096, 32_768), (1000, 100_003)])
@pytest.mark.parametrize("after", [lambda s, v: softmax(s) @ v, lambda s, v: xp.sum(xp.exp(s))])
def test_long_rows_stay_out_of_memory(queries, length, after):
    x = xp.empty((length, 64))
    assert planned(lambda q, k, v: after(q @ k.mT, v), x[:queries, :], x, x)[2] < 3 * 8 * x.size


@pytest.mark.parametrize(("stack", "queries", "keys"), [((2,), 150, 1500), ((4, 4), 60, 1500)])
def test_attention_whose_keys_are_packed_apart(stack, queries, keys):
    q, k, v = (normal(*stack, length, 24, seed=seed) for seed, length in enumerate((queries, keys, keys)))
    run_both(lambda q, k, v: softmax(q @ k.mT) @ v, q, k, v, rtol=1e-11)


@pytest.mark.parametrize(
    ("function", "shapes", "calls"),
    [
        (lambda a, b: a @ b, [(1024, 1024), (1024, 1024)], 1),
        (lambda a: a.T @ a, [(10_000, 200)], 1),
        (lambda a, b: a @ b, [(8, 1024), (1024, 16384)], 0),
        (lambda a, b: a[:, ::2] @ b, [(1024, 2048), (1024, 1024)], 0),
        (lambda a, b: softmax(networks.gelu(xp, a @ b)), [(1024, 256), (256, 1024)], 0),
    ],
)
def test_blas_gets_large_products_if_little_else_is_done(function, shapes, calls):
    assert planned(function, *untouched(*shapes))[1] == calls


@pytest.mark.parametrize(("size", "stride"), [(3, 2), (5, 1)])
def test_gradients_of_convolution_and_pooling(size, stride):
    def loss(x, w):
        return xp.sum(networks.max_pool(xp, xp.tanh(conv2d(x, w, stride)), 2, 2) ** 2)

    run_both(xp.grad(loss, (0, 1)), normal(3, 5, 16, 20), normal(6, 5, size, size, seed=1) / 8, rtol=1e-11)
