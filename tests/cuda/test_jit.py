"""jit on a GPU: the PTX is assembled, and the same kernels run through the real launch code."""

import functools
import re

import numpy as np
import pytest

import xparray as xp
from benchmarks.workloads import WORKLOADS
from conformance.standard import BINARY, FUNCTIONS, UNARY
from tests.compiler.random_loops import check_loops
from tests.compiler.random_programs import check_program
from tests.compiler.test_programs import START, iterated, iterated_in_numpy
from tests.cuda.support import ON_GPU, against_eager, assemble, assert_same, compare, on_gpu, shrunk
from xparray._compiler.cuda import emit as cuda_emit, kernels as cuda_kernels, ptx as cuda_ptx

ONE_KERNEL = ("haversine", "adam", "normalize_images", "gradient_magnitude", "softmax", "nbody", "rbf_kernel")
DTYPES = ("float32", "float64", "int8", "uint16", "int32", "uint64", "int64", "bool")


def kernels_and_calls(jitted, *args):
    return tuple(map(int, re.findall(r"\d+", jitted.explain(*args))[:2]))


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_yardstick_assembles(loaded, name, tmp_path):
    function, make_inputs = WORKLOADS[name]
    inputs = make_inputs(np.random.default_rng(0))
    for device, architecture in (("cuda:0", "sm_80"), ("cuda:1", "sm_90")):
        loaded.clear()
        kernels, calls = kernels_and_calls(xp.jit(function), xp, *[xp.asarray(x, device=device) for x in inputs])
        assert kernels and loaded
        assert name not in ONE_KERNEL or (kernels, calls) == (1, 0)
        for ptx in loaded:
            assert f".target {architecture}" in ptx and "ld.global" in ptx and ".local" not in ptx.split(".entry")[1]
            assert not re.search(r"[1-9]\d* bytes spill", assemble(ptx, tmp_path))


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_yardstick_gives_eager_results(cupy, name):
    function, make_inputs = WORKLOADS[name]
    inputs = [on_gpu(shrunk(x)) for x in make_inputs(np.random.default_rng(0))]
    tolerance = 1e-12 if inputs[0].dtype == xp.float64 else 1e-5
    assert_same(xp.jit(function)(xp, *inputs), function(xp, *inputs), rtol=tolerance, atol=tolerance)


def every_op(dtype, x, y):
    names = [name for name in (*UNARY, *BINARY) if dtype in FUNCTIONS[name].accepts and name not in ("real", "imag")]
    # An integer's exponent is checked by a reduction.
    results = [getattr(xp, name)(*(x, y)[: 1 + (name in BINARY)]) for name in names if name != "pow" or dtype[0] == "f"]
    if dtype[0] == "f":
        return [*results, xp.extra.erf(x), xp.extra.erfc(x), xp.astype(x > y, x.dtype)]
    return [*results, *[xp.astype(x, getattr(xp, other)) for other in DTYPES]]


def operands(dtype):
    rng = np.random.default_rng(0)
    if dtype[0] != "f":
        return (rng.integers(-(2**63), 2**63, (2, 300)) >> rng.integers(0, 64, (2, 300))).astype(dtype)
    values = rng.normal(size=(2, 300)) * 10.0 ** rng.integers(-3, 4, (2, 300))
    special = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 1e22, 1e-40, 1.0], (2, 300))
    return np.where(rng.random((2, 300)) < 0.3, special, values).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_elementwise_op_gives_what_jit_gives_on_the_cpu(cupy, dtype):
    # A CPU with no fused multiply-add rounds differently within the math routines.
    tolerance = {"rtol": 4 * np.finfo(dtype).eps, "atol": np.finfo(dtype).smallest_subnormal} if dtype[0] == "f" else {}
    compare(xp.jit(functools.partial(every_op, dtype)), *operands(dtype), **tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_elementwise_op_fuses_and_assembles(loaded, dtype, tmp_path):
    _, calls = kernels_and_calls(xp.jit(every_op), dtype, *map(on_gpu, operands(dtype)))
    assert calls == 0 and loaded
    for ptx in loaded:
        assemble(ptx, tmp_path)


@pytest.mark.parametrize("seed", range(500 if ON_GPU else 40))
def test_random_programs(cupy, seed):
    with xp.default_device("cuda"):
        check_program(seed)


@pytest.mark.parametrize("seed", range(1, 200 if ON_GPU else 3))
def test_random_loops(cupy, seed):
    with xp.default_device("cuda"):
        check_loops(seed)


def test_a_loop_keeps_its_data_on_the_device(cupy):
    x = xp.asarray(START, device="cuda")
    (result,) = iterated(3, x.device).run(x._data)
    np.testing.assert_allclose(result.get(), iterated_in_numpy(3), rtol=1e-13)


def test_a_product_and_a_sum_round_separately(loaded):
    xp.jit(lambda x: x * x + x)(xp.ones(3, device="cuda"))
    (ptx,) = loaded
    assert "mul.rn.f64" in ptx and "add.rn.f64" in ptx and "fma" not in ptx


@pytest.mark.parametrize("size", [1, 255, 256, 257, 1000])
def test_threads_beyond_the_end_touch_nothing(cupy, size):
    def increment(x):
        x += 1

    whole = xp.zeros(size + 600, device="cuda")
    xp.jit(increment)(whole[300:-300])
    assert_same(whole, xp.extra.pad(xp.ones(size), 300))


def test_strided_inputs_and_writes(cupy):
    def update(x, y):
        x *= y
        return xp.concat([x, xp.flip(y, axis=0)], axis=1)

    jitted, rng = xp.jit(update), np.random.default_rng(0)
    compare(lambda x, y: jitted(x.mT, y[::-2, :]), rng.normal(size=(37, 5)), rng.normal(size=(10, 37)))


@pytest.mark.parametrize("update", [xp.extra.index_set, xp.extra.index_add, xp.extra.index_max, xp.extra.index_min])
def test_a_library_scatter_reuses_a_temporary(cupy, update):
    against_eager(lambda x, i, v: update(x * 2, i, v), np.int8([1, 2, 3]), np.array([0, 2, 0]), np.int8([7, 1, -5]))


def test_kernels_run_between_library_calls(cupy):
    def spectrum(x):
        return xp.abs(xp.fft.rfft(x - xp.mean(x))) * 2

    jitted = against_eager(spectrum, np.arange(9.0), atol=1e-12)
    assert kernels_and_calls(jitted, on_gpu(np.arange(9.0))) == (2, 1)


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_casts_out_of_range_give_what_cupy_gives(cupy, source):
    def casts(x):
        targets = [getattr(xp, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
        return [xp.astype(each, target) for target in targets for each in (x, xp.full_like(x, -1.0))]

    x = on_gpu([-1, -200.5, 300.7, 7e4, -7e4, 3e9, -3e9, 1e19, -1e30, np.inf, -np.inf, np.nan], source)
    assert_same(xp.jit(casts)(x), casts(x))
    assert xp.to_numpy(xp.jit(xp.astype)(x[:3], xp.uint8)).tolist() == [0, 0, 300 - 256]


def test_a_program_on_several_devices(double):
    def relay(x):
        return (((x + 1).to_device("cuda:1") * 2).to_device("cpu") - 3).to_device("cuda:0") / 2

    assert_same(xp.jit(relay)(xp.arange(3.0, device="cuda")), xp.asarray([-0.5, 0.5, 1.5]))


def test_a_cached_call_only_queues_a_kernel_on_the_current_stream(double, log):
    jitted, x = xp.jit(lambda x: xp.exp(x) * 3), xp.ones(5, device="cuda:1")
    jitted(x)
    with double.cuda.Device(1), double.cuda.Stream() as stream, double.cuda.Device(0):
        log.clear()
        y = jitted(x)
        assert double.cuda.runtime.getDevice() == 0
    assert list(log) == [("launch", 1, stream.ptr, "ptx")]
    assert xp.to_native(y).device.id == 1


def test_a_new_length_or_constant_compiles_nothing(loaded):
    for size, scale in ((100, 2.5), (3000, 0.1)):
        x = np.arange(size * 7.0).reshape(size, 7)
        against_eager(lambda x, row, scale=scale: x * scale + row, x, x[1])
    assert len(loaded) == 1


@pytest.mark.parametrize("words", [8, 3])
def test_more_arguments_than_a_launch_takes(cupy, monkeypatch, words):
    monkeypatch.setattr(cuda_kernels, "_MAX_ARGUMENT_WORDS", words)
    against_eager(lambda x, y: (x * 1.5 + y, x - y), np.arange(12.0).reshape(3, 4), np.arange(4.0))


def test_a_kernel_of_many_operands_assembles(loaded, tmp_path):
    against_eager(lambda *parts: functools.reduce(xp.add, parts), *np.arange(600.0).reshape(200, 3))
    for ptx in loaded:
        assemble(ptx, tmp_path)


def test_more_than_two_billion_threads(loaded, monkeypatch, tmp_path):
    x = xp.broadcast_to(xp.ones(1, dtype=xp.int8, device="cuda"), (70_000,))
    assert "19140625 x 256" in xp.jit(lambda x: x[:, None] + xp.arange(70_000, device="cuda")).explain(x)
    assert "div.u64" in loaded[-1]
    assemble(loaded[-1], tmp_path)
    monkeypatch.setattr(cuda_emit, "_MAX_SHORT_GRID", 0)
    against_eager(xp.add, np.arange(35).reshape(5, 1, 7), np.arange(3)[:, None])


def test_division_by_a_reciprocal_is_exact():
    for divisor in (1, 2, 3, 7, 224, 641, 1000, 65_535, 2**30 - 1, 2**30, 2**30 + 1, 2**31 - 1):
        factor, shift = cuda_emit.reciprocal(divisor)
        last = (2**31 - 1) // divisor * divisor
        for position in (0, divisor - 1, divisor, last - 1, last, 2**31 - 1):
            assert position * factor < 2**63 and position * factor >> shift == position // divisor


def test_each_gpu_gets_ptx_that_it_can_run():
    names = [cuda_ptx.target_for(capability).name for capability in (52, 61, 75, 86, 89, 90, 120)]
    assert names == ["sm_50", "sm_60", "sm_75", "sm_80", "sm_80", "sm_90", "sm_90"]


def test_cupy_arrays_go_in_and_come_out_with_no_copy(cupy):
    @xp.jit
    def step(namespace, x, y):
        x += y
        return {"root": namespace.sqrt(x)}

    x = cupy.zeros(4)
    result = step(cupy, x[::2], cupy.full(2, 9.0, np.float64))["root"]
    assert type(result) is cupy.ndarray
    assert (result.get().tolist(), x.get().tolist()) == ([3, 3], [9, 0, 9, 0])


def test_a_call_on_cupy_arrays_queues_only_its_kernel(double, log):
    jitted = xp.jit(xp.exp)
    with double.cuda.Device(1):
        x = double.ones(3)
    jitted(x)
    log.clear()
    assert jitted(x).device.id == 1
    assert list(log) == [("launch", 1, 0, "ptx")]


def test_a_function_of_cupy_arrays_creates_arrays_on_their_gpu(cupy):
    assert xp.jit(lambda namespace, x: x + namespace.ones(3))(cupy, cupy.ones(3)).get().tolist() == [2, 2, 2]
