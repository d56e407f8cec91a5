"""The vector math routines, compiled on their own and run against higher-precision references."""

import functools
import itertools
import math
import platform
import re

import llvmlite.binding as llvm
import numpy as np
import pytest

from benchmarks import ulp

NAMES = sorted(ulp.FORMULAS)
inf, nan, pi = math.inf, math.nan, math.pi
# Fused multiply-add is emulated by libm where the processor lacks it, so both settings run everywhere.
both_fma = pytest.mark.parametrize("fma", [True, False], ids=["fma", "plain"])
both_widths = pytest.mark.parametrize("bits", [32, 64])


@functools.cache
def kernel(name, bits, fma, lanes=4):
    return ulp.Kernel(name, bits, lanes, fma)


def evaluate(name, bits, fma, *arguments):
    return kernel(name, bits, fma)(*(np.asarray(a, f"float{bits}") for a in arguments))


def assert_identical(actual, expected, arguments):
    """Equal including the sign of zero; any NaN matches any other."""
    same = ((actual == expected) & (np.signbit(actual) == np.signbit(expected))) | np.isnan(actual) & np.isnan(expected)
    assert same.all(), [([a[i] for a in arguments], actual[i], expected[i]) for i in np.flatnonzero(~same)[:5]]


@both_widths
@pytest.mark.parametrize("name", ulp.APPROXIMATE)
def test_within_four_ulp(name, bits):
    arguments = ulp.samples(name, bits, 20_000 if bits == 32 or ulp.HAS_LONG_DOUBLE else 800)
    truth = ulp.reference(name, arguments)
    for fma in (True, False):
        errors = ulp.ulp_errors(kernel(name, bits, fma)(*arguments), truth)
        assert errors.max() <= 4, (fma, [a[errors.argmax()] for a in arguments])


@pytest.mark.parametrize("name", ulp.APPROXIMATE)
def test_float64_against_mpmath(name):
    arguments = [a[::7] for a in ulp.samples(name, 64, 800, seed=1)]
    errors = ulp.ulp_errors(kernel(name, 64, True)(*arguments), ulp.reference(name, arguments, use_long_double=False))
    assert errors.max() <= 4, [a[errors.argmax()] for a in arguments]


def test_the_error_measure_sees_errors():
    truth = np.array([1.0, 1.0, 0.0, 1e-45, nan, 1.0, inf, 1e38])
    results = np.array([1, 1 + 5 * 2.0**-23, -0.0, 2.0**-146, 0, nan, 3e38, inf], np.float32)
    errors = ulp.ulp_errors(results, (truth, np.zeros(8)))
    np.testing.assert_allclose(errors, [0, 5, inf, 7.286, inf, inf, inf, inf], atol=1e-3)


@both_fma
@both_widths
@pytest.mark.parametrize("name", ulp.EXACT)
@np.errstate(all="ignore")
def test_exact_routines_match_numpy(name, bits, fma):
    x, y = ulp.samples(name, bits, 40_000)
    expected = getattr(np, name)(x, y)
    if name == "floor_divide":  # NumPy follows Python here, not the standard
        expected = np.where(np.isinf(x) | np.isinf(y), x / y, expected)
    assert_identical(kernel(name, bits, fma)(x, y), expected, (x, y))


ZEROS = [(0.0, 0.0), (-0.0, -0.0)]
ONE_AT_ZERO = [(0.0, 1), (-0.0, 1)]
INFINITIES = [(inf, inf), (-inf, -inf)]
PERIODIC = [(inf, nan), (-inf, nan)]
LOGARITHM = [(-1, nan), (-1e-40, nan), (-inf, nan), (0.0, -inf), (-0.0, -inf), (1, 0.0), (inf, inf)]
OUTSIDE_UNIT = [(1.001, nan), (-1.001, nan), (1e30, nan), *PERIODIC]
# Each row is the arguments, then the result.
SPECIAL_CASES = {
    "acos": [*OUTSIDE_UNIT, (1, 0.0), (-1, pi), (0, pi / 2)],
    "acosh": [(0.999, nan), (-2, nan), (-1e30, nan), (-inf, nan), (1, 0.0), (inf, inf)],
    "asin": [*OUTSIDE_UNIT, *ZEROS, (1, pi / 2)],
    "asinh": [*ZEROS, *INFINITIES],
    "atan": [*ZEROS, (inf, pi / 2), (-inf, -pi / 2)],
    "atanh": [*OUTSIDE_UNIT, *ZEROS, (1, inf), (-1, -inf)],
    "cos": [*ONE_AT_ZERO, *PERIODIC, (pi, -1)],
    "cosh": [*ONE_AT_ZERO, (inf, inf), (-inf, inf)],
    "erf": [*ZEROS, (inf, 1), (-inf, -1), (6, 1)],
    "erfc": [*ONE_AT_ZERO, (inf, 0.0), (-inf, 2)],
    "exp": [*ONE_AT_ZERO, (inf, inf), (-inf, 0.0), (-1e4, 0.0), (1e4, inf)],
    "expm1": [*ZEROS, (inf, inf), (-inf, -1)],
    "log": LOGARITHM,
    "log1p": [*ZEROS, (-1.001, nan), (-inf, nan), (-1, -inf), (inf, inf)],
    "log2": [*LOGARITHM, *((2.0**k, k) for k in range(-149, 128))],
    "log10": [*LOGARITHM, *((10.0**k, k) for k in range(-37, 39))],
    "sin": [*ZEROS, *PERIODIC, (pi / 2, 1), (-pi / 2, -1)],
    "sinh": [*ZEROS, *INFINITIES],
    "tan": [*ZEROS, *PERIODIC],
    "tanh": [*ZEROS, (inf, 1), (-inf, -1), (20, 1)],
    "atan2": [
        (sign * y, x, sign * angle)
        for sign in (1.0, -1.0)
        for y, x, angle in [
            *[(2, 0.0, pi / 2), (2, -0.0, pi / 2), (0.0, 2, 0.0), (0.0, 0.0, 0.0), (0.0, -0.0, pi), (0.0, -2, pi)],
            *[(2, inf, 0.0), (2, -inf, pi), (inf, 2, pi / 2), (inf, -2, pi / 2), (nan, 2, nan), (2, nan, nan)],
        ]
    ],
    "hypot": [(-inf, nan, inf), (nan, inf, inf), (2, nan, nan), (0.0, -0.1, 0.1), (-1e-40, -0.0, 1e-40), (3, 4, 5)],
    "logaddexp": [(inf, nan, nan), (inf, 2, inf), (-inf, inf, inf), (inf, inf, inf), (-inf, -inf, -inf), (-inf, 2, 2)],
    "nextafter": [(-0.0, 0.0, 0.0), (0.0, -0.0, -0.0), (0.0, nan, nan), (nan, 1, nan)],
    "pow": [
        *[(2, nan, nan), (nan, 0.0, 1), (nan, -0.0, 1), (nan, 2, nan), (-2, inf, inf), (-2, -inf, 0.0), (-1, inf, 1)],
        *[(-1, -inf, 1), (1, 1e30, 1), (-0.5, inf, 0.0), (0.5, -inf, inf), (inf, 1e-40, inf), (inf, -2, 0.0)],
        *[(-inf, 3, -inf), (-inf, 2.5, inf), (-inf, -3, -0.0), (-inf, -2, 0.0), (0.0, 3, 0.0), (0.0, -3, inf)],
        *[(-0.0, 3, -0.0), (-0.0, 0.5, 0.0), (-0.0, -3, -inf), (-0.0, -2, inf), (-2, 0.5, nan), (-1, 1e30, 1)],
    ],
    "remainder": [
        *[(inf, inf, nan), (0.0, 0.0, nan), (-0.0, 2, 0.0), (0.0, -2, -0.0), (2, 0.0, nan), (inf, 2, nan)],
        *[(3, inf, 3), (3, -inf, -inf), (-3, inf, inf), (-3, -inf, -3)],
    ],
    "floor_divide": [
        *[(inf, inf, nan), (0.0, 0.0, nan), (-0.0, 2, -0.0), (-0.0, -2, 0.0), (2, -0.0, -inf), (inf, 2, inf)],
        *[(-inf, 2, -inf), (3, inf, 0.0), (3, -inf, -0.0), (-3, inf, -0.0), (-3, -inf, 0.0)],
    ],
}


@both_fma
@both_widths
@pytest.mark.parametrize("name", NAMES)
def test_special_cases(name, bits, fma):
    rows = SPECIAL_CASES[name]
    *arguments, expected = np.array([*rows, [nan] * len(rows[0])], f"float{bits}").T
    assert_identical(evaluate(name, bits, fma, *arguments), expected, arguments)


@both_fma
@both_widths
def test_pow_is_exact_where_the_result_is_a_float(bits, fma):
    limit = 2 ** (np.finfo(f"float{bits}").nmant + 1)
    cases = [(b, e, b**e) for b in range(-300, 301) for e in range(1, 54) if abs(b**e) <= limit]
    cases += [(b * b, 0.5, b) for b in range(2000)] + [(2, e, 2.0**e) for e in range(-149, 128)]
    *arguments, expected = np.array(cases, f"float{bits}").T
    assert_identical(evaluate("pow", bits, fma, *arguments), expected, arguments)


@both_fma
@both_widths
def test_bounded_functions_stay_within_one(bits, fma):
    offsets = np.random.default_rng(0).uniform(-1, 1, 20_000)
    flat = offsets * np.finfo(f"float{bits}").eps ** 0.5 * 3
    for name, x in [("sin", pi / 2 + flat), ("cos", flat), ("tanh", offsets * 25), ("erf", offsets * 7)]:
        assert abs(evaluate(name, bits, fma, x)).max() == 1


@both_widths
@pytest.mark.parametrize("name", NAMES)
def test_lanes_are_independent(name, bits):
    """Shuffling gives each point other neighbours, so rare paths are taken beside ordinary lanes."""
    arguments = ulp.samples(name, bits, 4000)
    order = np.random.default_rng(0).permutation(len(arguments[0]))
    shuffled = [a[order] for a in arguments]
    fma = NAMES.index(name) % 2 == bits // 64
    expected = kernel(name, bits, fma)(*arguments)[order]
    for lanes in (1, 2, 4, 8, 16, 32) if name in ("sin", "log") else (1, 4):
        assert_identical(kernel(name, bits, fma, lanes)(*shuffled), expected, shuffled)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
@pytest.mark.parametrize("name", ["exp", "log", "sin", "pow", "floor_divide"])
def test_sse2_code_gives_the_same_bits(name):
    arguments = ulp.samples(name, 64, 4000)
    baseline = ulp.Kernel(name, 64, 4, False, cpu="x86-64")
    assert_identical(baseline(*arguments), kernel(name, 64, False)(*arguments), arguments)


@pytest.mark.parametrize(
    ("triple", "cpu", "lanes", "fma", "expected"),
    [
        ("x86_64-unknown-linux-gnu", "x86-64", 2, False, "mulpd"),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", 8, True, "%zmm"),
        ("aarch64-unknown-linux-gnu", "generic", 2, True, "fmla"),
        ("nvptx64-nvidia-cuda", "sm_80", 1, True, "fma.rn.f64"),
    ],
    ids=["sse2", "avx512", "aarch64", "ptx"],
)
def test_compiles_without_external_calls(triple, cpu, lanes, fma, expected):
    machine = ulp.target_machine(triple, cpu, opt=1)
    text = ulp.module_text([(name, bits, lanes, fma) for name in NAMES for bits in (32, 64)])
    assembly = machine.emit_assembly(ulp.parse(text, machine))
    assert expected in assembly
    assert ".extern" not in assembly
    callees = re.findall(r"^\s+(?:callq?|bl|call\.uni(?:\s+\(retval0\),)?)\s+([^\s,]+)", assembly, re.MULTILINE)
    assert callees and [callee for callee in callees if not callee.startswith("xp_")] == []


def test_all_routines_merge_into_one_portable_module():
    merged, symbols = {}, set()
    variants = list(itertools.product(NAMES, (32, 64), (1, 2, 32), (True, False)))
    for name, bits, lanes, fma in variants:
        routine = ulp.routine_for(name, bits, lanes, fma)
        symbols.add(routine.symbol)
        for symbol, text in routine.definitions.items():
            assert merged.setdefault(symbol, text) == text
            assert fma or "llvm.fma" not in text
    assert len(symbols) == len(variants)
    text = "\n".join([*merged.values(), "attributes #0 = { nounwind }", "attributes #1 = { cold }"])
    assert not re.search(r"\b(frem|fast|reassoc|contract|nnan|ninf|nsz|arcp|afn)\b", text)
    llvm.parse_assembly(text).verify()
