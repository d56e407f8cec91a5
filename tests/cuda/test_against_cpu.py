"""Every function of the namespace on the GPU against the same call on the CPU."""

import functools
import itertools
import re
from math import inf, nan

import numpy as np
import pytest

import xparray as xp
from conformance.drawing import for_examples, on_device
from conformance.extension_cases import CASES
from conformance.standard import ANY, BINARY, FUNCTIONS, REAL_FLOATING, UNARY
from conformance.support import function_named
from conformance.test_values import compare as compare_with_values
from tests.cuda.support import ON_GPU, REPOSITORY, assert_same, compare, require_double

EXAMPLES = 50 if ON_GPU else 12
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -3.0, 1e-10, 20.5, inf, -inf, nan]


def prepared(name, example, device):
    with xp.default_device(device):
        args = on_device(example.args, example.layout)
        kwargs = {key: on_device(value, example.layout) for key, value in example.kwargs.items()}
    return lambda: function_named(name)(*args, **kwargs)


@functools.cache
def documented_to_wait():
    section = (REPOSITORY / "docs" / "gpu.md").read_text().split("## Calls that wait")[1].split("\n## ")[0]
    rows = "".join(line.split("|")[1] for line in section.splitlines() if line.startswith("|"))
    return set(re.findall(r"`([\w.]+)`", rows))


@pytest.mark.parametrize("name", CASES)
def test_random_calls(cupy, name):
    """On the double, they also make the host wait only if docs/gpu.md says so."""
    log, kinds = [] if ON_GPU else require_double().runtime.log, set()

    def check(example):
        expected, call = xp.tree.map(xp.to_numpy, prepared(name, example, "cpu")()), prepared(name, example, "cuda")
        log.clear()
        with xp.default_device("cuda"):
            result = call()
            kinds.update(entry.kind for entry in log)
            compare_with_values(name, result, expected)

    with np.errstate(all="ignore"):
        for_examples(name, CASES[name].build, check, FUNCTIONS[name].accepts or ANY, EXAMPLES)
    assert ON_GPU or ("sync" in kinds) == (name in documented_to_wait())


@pytest.mark.parametrize("dtype", REAL_FLOATING)
def test_every_pair_of_special_values(cupy, dtype):
    pairs = np.array(list(itertools.product(SPECIAL, SPECIAL)), dtype).T
    for name in (*UNARY, *BINARY):
        if dtype in FUNCTIONS[name].accepts:
            limits = np.finfo(dtype)  # `nextafter` steps from zero to a subnormal, which CuPy flushes in float32
            compare(getattr(xp, name), *pairs[: 1 + (name in BINARY)], rtol=8 * limits.eps, atol=limits.tiny)


@pytest.mark.parametrize("size", [7, 100_003])
def test_reductions_and_sorts_of_non_finite_values(cupy, size):
    """Large arrays take other routes through CuPy than small ones."""
    noise = np.random.default_rng(size).integers(-3, 4, size) * np.resize([1.0, -1.0], size)
    extremes = xp.max, xp.min, xp.argmax, xp.argmin
    for value in (inf, -inf, nan):
        x = np.where(np.arange(size) == size // 2, value, noise)
        compare(lambda x: [f(x) for f in (*extremes, xp.sum, xp.cumulative_sum, xp.sort, xp.argsort)], x, atol=1e-9)
    for value in (inf, -inf):
        compare(lambda x: [f(x) for f in extremes], np.full(size, value))
    compare(lambda x: (xp.sort(x), xp.sort(x, descending=True), xp.argsort(x, descending=True)), noise)
    compare(lambda x: xp.unique_all(xp.astype(x, xp.int16)), noise)


def test_clip_sign_and_masked_writes_never_wait(log):
    x = xp.linspace(-2, 2, 9, device="cuda")
    log.clear()
    results = xp.clip(x, -1.0, 1.0), xp.clip(x, x / 2, 1.0), xp.sign(x)
    x[x < 0] = 0.0
    assert {entry.kind for entry in log} == {"launch"}
    assert_same(results[0], xp.clip(xp.linspace(-2, 2, 9), -1.0, 1.0))
