"""Accuracy and throughput of the vector math routines.

    python benchmarks/ulp.py [NAME ...]               largest error on seeded samples, in ULP
    python benchmarks/ulp.py --dense [NAME ...]       the same, adding every float32 with 1/64 <= |x| < 16
    python benchmarks/ulp.py --speed [NAME ...]       nanoseconds per element (float32 / float64), beside NumPy
    python benchmarks/ulp.py --peers [NAME ...]       the same for the commonest routines, adding PyTorch and JAX

The tests use the same kernels, samples and references with fewer points.
"""

import argparse
import ctypes
import ctypes.util
import functools
import itertools
import math
import os
import sys
import timeit

import llvmlite.binding as llvm
import mpmath
import numpy as np
import scipy.special

import xparray as xp
from xparray._compiler.llvm import arithmetic, vecmath

FORMULAS = {op.name: row.formula for op, row in arithmetic.LOWERINGS.items() if row.formula}
EXACT = ("floor_divide", "nextafter", "remainder")
APPROXIMATE = tuple(sorted(FORMULAS.keys() - EXACT))
BINARY = (*EXACT, "atan2", "hypot", "logaddexp", "pow")
# Where timings draw their arguments, if not from -4 to 4. Later ranges reach underflow or a rare path.
SPEED_DOMAINS = {
    **{name: [(-1, 1)] for name in ("acos", "asin", "atanh")},
    **{name: [(1, 9)] for name in ("acosh", "log", "log10", "log1p", "log2", "pow")},
    "exp": [(-4, 4), (-1e4, -200)],
    "sin": [(-4, 4), (1e20, 1e22)],
    "logaddexp": [(0, 4), (-4, 4)],
}
TIMED_SIZE, TIMED_WIDTHS = 65_536, (256, 512, 1024)
PEER_NAMES = ("asin", "cos", "erf", "exp", "log", "sin", "tanh")
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant >= 63


def routine_for(name, bits, lanes, fma):
    return vecmath.routine(FORMULAS[name], xp.DType(f"float{bits}"), lanes, fma)


def module_text(specs):
    """A module with a loop `run_<symbol>(out, x, y, n)` for each (name, bits, lanes, fma)."""
    definitions = {}
    for name, bits, lanes, fma in specs:
        routine = routine_for(name, bits, lanes, fma)
        definitions.update(routine.definitions)
        element = "float" if bits == 32 else "double"
        vector = element if lanes == 1 else f"<{lanes} x {element}>"
        definitions[f"run_{routine.symbol}"] = f"""
define void @run_{routine.symbol}(ptr %out, ptr %x, ptr %y, i64 %n) nounwind {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %px = getelementptr {element}, ptr %x, i64 %i
  %py = getelementptr {element}, ptr %y, i64 %i
  %pout = getelementptr {element}, ptr %out, i64 %i
  %a = load {vector}, ptr %px, align {bits // 8}
  %b = load {vector}, ptr %py, align {bits // 8}
  %r = call {vector} @{routine.symbol}({vector} %a{f", {vector} %b" if name in BINARY else ""})
  store {vector} %r, ptr %pout, align {bits // 8}
  %next = add i64 %i, {lanes}
  %more = icmp ult i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret void
}}"""
    attributes = ["attributes #0 = { alwaysinline nounwind }", "attributes #1 = { noinline cold nounwind }"]
    return "\n".join([*definitions.values(), *attributes])


def target_machine(triple=None, cpu=None, opt=2):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple or llvm.get_process_triple())
    features = "" if cpu else llvm.get_host_cpu_features().flatten()
    model = "small" if triple else "jitdefault"  # the small model names the target of each call
    return target.create_target_machine(cpu or llvm.get_host_cpu_name(), features, opt, codemodel=model)


def parse(text, machine, inline=True):
    module = llvm.parse_assembly(text)
    module.verify()
    if inline:
        passes = llvm.create_new_module_pass_manager()
        passes.add_always_inliner_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


class Kernel:
    """One routine compiled for this machine, callable on one-dimensional arrays."""

    def __init__(self, name, bits, lanes, fma, cpu=None):
        machine = target_machine(cpu=cpu)
        self.lanes, self.dtype = lanes, np.dtype(f"float{bits}")
        self.engine = llvm.create_mcjit_compiler(parse(module_text([(name, bits, lanes, fma)]), machine), machine)
        self.engine.finalize_object()
        address = self.engine.get_function_address(f"run_{routine_for(name, bits, lanes, fma).symbol}")
        self.loop = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)(address)

    def __call__(self, *arguments):
        size = len(arguments[0])
        padded = [np.concatenate([a, np.ones(self.lanes - size % self.lanes)], dtype=self.dtype) for a in arguments]
        out = np.empty_like(padded[0])
        self.loop(out.ctypes.data, padded[0].ctypes.data, padded[-1].ctypes.data, len(out))
        return out[:size]


def native(name):
    return getattr(scipy.special if name.startswith("erf") else np, name)


def mpmath_reference(name, arguments):
    """The true values, as float64 heads and tails in units of the head's ULP, for results that are finite and real."""
    functions = {
        "log2": lambda x: mpmath.log(x, 2),
        "pow": mpmath.power,
        "erfc": lambda x: mpmath.erfc(min(max(x, -40), 40)),
        "logaddexp": lambda x, y: max(x, y) + mpmath.log1p(mpmath.exp(max(-abs(x - y), -2000))),
    }
    function = functions.get(name) or getattr(mpmath, name)
    with mpmath.workprec(250 if name == "logaddexp" else 160):
        values = [function(*(mpmath.mpf(float(a)) for a in point)) for point in zip(*arguments)]
        tails = [float((value - float(value)) / math.ulp(float(value))) for value in values]
    return np.array([float(value) for value in values]), np.array(tails)


def _long_double_erf(name, x):
    class LongDouble(ctypes.c_longdouble):
        """ctypes rounds a plain c_longdouble result to a Python float, but leaves a subclass alone."""

    function = ctypes.CFUNCTYPE(LongDouble, ctypes.c_longdouble)(
        (name + "l", ctypes.CDLL(ctypes.util.find_library("m")))
    )
    return np.frombuffer(b"".join([bytes(function(value)) for value in x.tolist()]), np.longdouble).copy()


@np.errstate(all="ignore")
def reference(name, arguments, use_long_double=HAS_LONG_DOUBLE):
    """The true values in a wider type where there is one, and a correction in ULP where mpmath was needed."""
    single = arguments[0].dtype == np.float32
    if single or not use_long_double:
        values = native(name)(*(a.astype(np.float64) for a in arguments))
    elif name.startswith("erf"):
        values = _long_double_erf(name, arguments[0])
    else:
        values = native(name)(*(a.astype(np.longdouble) for a in arguments))
    doubtful = np.full(len(values), not (single or use_long_double))
    if name == "logaddexp":
        larger, gap = np.maximum(*arguments), abs(arguments[0] - arguments[1])
        doubtful |= abs(values) < abs(larger) * (1e-5 if single else 0.05)
        if not single:  # the rounding error of the difference is magnified by its size
            doubtful |= (gap > 16) & (gap < 800) & (abs(larger) < 100 * np.exp(-gap))
    tails = np.zeros(len(values))
    if doubtful.any():
        doubtful &= np.isfinite(values) & np.isfinite(arguments).all(axis=0) & np.all(arguments, axis=0)
        doubtful &= (values != 0) | (name in ("erfc", "logaddexp"))
        values[doubtful], tails[doubtful] = mpmath_reference(name, [a[doubtful] for a in arguments])
    return values, tails * (not single)


@np.errstate(all="ignore")
def ulp_errors(results, truth):
    """|result - true value| in ULP of the true value; infinite for a wrong NaN, infinity or sign."""
    values, tails = truth
    info, rounded = np.finfo(results.dtype), values.astype(results.dtype)
    exponents = np.where(values == 0, info.minexp, np.maximum(np.frexp(values)[1] - 1, info.minexp))
    errors = abs(np.ldexp(results - values, info.nmant - exponents) - tails).astype(np.float64)
    errors[np.isnan(errors) | (np.signbit(results) != np.signbit(values))] = np.inf
    errors[(np.isinf(results) & (results == rounded)) | (np.isnan(results) & np.isnan(values))] = 0
    return errors


@np.errstate(all="ignore")
def special_values(bits):
    """Zeros, infinities, NaN, the ends of each range, small integers, and their neighbours."""
    info = np.finfo(f"float{bits}")
    ends = [info.smallest_subnormal, info.smallest_normal, info.max, 2.0**info.nmant, 2.0 ** (info.nmant + 1)]
    values = np.array([0, 0.5, 1, 2, 3, 2.5, 1e22, np.inf, np.nan, *ends], info.dtype)
    values = np.concatenate([values, np.nextafter(values, -np.inf), np.nextafter(values, np.inf)])
    return np.concatenate([values, -values])


@np.errstate(all="ignore")
def samples(name, bits, count, seed=0):
    """Arguments over every exponent, dense where the routine works hardest, plus special and known hard points."""
    rng, info = np.random.default_rng(seed), np.finfo(f"float{bits}")
    lowest, highest = math.log(info.smallest_subnormal), math.log(info.max)
    size = count // 8

    def uniform(low, high):
        return rng.uniform(low, high, size)

    def spread(low, high):
        return rng.choice([-1, 1], size) * 2 ** uniform(low, high)

    def any_float():
        return rng.integers(0, 2**bits, size, dtype=f"uint{bits}").view(info.dtype)

    def near(values):
        values = np.asarray(values, info.dtype)
        return values + np.spacing(values) * rng.integers(-2, 3, len(values))

    subnormal, special = spread(info.minexp - info.nmant, info.minexp + 2), special_values(bits)
    if name not in BINARY:
        parts = [special, any_float(), subnormal, spread(-30, 6), uniform(-1, 1), uniform(-4, 4)]
        if name in ("sin", "cos", "tan"):
            # The floats closest to a multiple of pi / 2.
            closest = [16367173 * 2.0**72] if bits == 32 else [6381956970095103 * 2.0**797]
            parts += [spread(0, 45), uniform(-100, 100), near(np.rint(spread(0, 40)) * (np.pi / 2))]
            parts += [np.multiply.outer(closest, [1, 2]).ravel()]
        elif name in ("exp", "expm1", "sinh", "cosh"):
            parts += [uniform(lowest - 3, highest + 3), uniform(-20, 20)]
            parts += [rng.choice([lowest, highest, highest + math.log(2)], size) + spread(-info.nmant, 1)]
        elif name in ("erf", "erfc", "tanh"):
            parts += [uniform(0, 7), uniform(0, math.sqrt(-lowest) + 1), spread(-8, 0)]
        else:
            parts += [1 + spread(-info.nmant, 0), -1 + spread(-info.nmant, 0), spread(-8, 70)]
        return (np.concatenate(parts, dtype=info.dtype),)

    x, base = any_float(), abs(np.concatenate([any_float(), uniform(0.5, 2), 1 + spread(-info.nmant, 0)]))
    pairs = [
        [grid.ravel() for grid in np.meshgrid(special, special)],
        (any_float(), any_float()),
        (x, x * spread(-30, 30)),
        (subnormal, subnormal * spread(-4, 30)),
        (uniform(-4, 4), uniform(-4, 4)),
    ]
    if name == "pow":
        base = base.astype(info.dtype)
        pairs += [(base, rng.uniform(lowest - 3, highest + 3, len(base)) / np.log(base))]
        pairs += [(uniform(-20, 20), np.rint(uniform(-40, 40)))]
    elif name == "logaddexp":
        few = slice(min(size, 100 + size // 50))  # these need mpmath
        for log_p in (uniform(lowest, 0)[few], uniform(-5, 0)[few]):
            log_p = log_p.astype(info.dtype).astype(np.float64)
            log_q = np.log1p(-np.exp(log_p))
            pairs += [(log_p, near(log_q)), (log_q * (1 + spread(-info.nmant, 2)[few]), log_p)]
        pairs += [(uniform(-2, 0), uniform(-6, 0)), (spread(-60, 0), uniform(-40, 0))]
    else:
        divisor = spread(-20, 20).astype(info.dtype)
        pairs += [(near(divisor * np.rint(spread(0, info.nmant + 3))), divisor), (spread(-5, 60), spread(-5, 5))]
        pairs += [(np.rint(uniform(-100, 100)), np.rint(uniform(-10, 10))), (info.max * uniform(-1, 1), any_float())]
    return tuple(np.concatenate(column, dtype=info.dtype) for column in zip(*pairs))


def dense_float32(size=2**14):
    for start in range(*np.array([1 / 64, 16], np.float32).view(np.int32), size):
        x = np.arange(start, start + size, dtype=np.int32).view(np.float32)
        yield (np.concatenate([x, -x]),)


def largest_errors(name, bits, batches):
    """(error, arguments) of the worst point, with and without fused multiply-add."""
    kernels = [Kernel(name, bits, 8, fma) for fma in (True, False)]
    worst = [(0.0, ())] * 2
    for arguments in batches:
        truth = reference(name, arguments)
        for k, kernel in enumerate(kernels):
            errors = ulp_errors(kernel(*arguments), truth)
            worst[k] = max(worst[k], (errors.max(), tuple(float(a[errors.argmax()]) for a in arguments)))
    return worst


def print_accuracy(names, count, dense):
    print("| Routine | float32 | float32, no FMA | float64 | float64, no FMA |\n|---|---|---|---|---|")
    overall = 0.0
    for name in names:
        worst = []
        for bits in (32, 64):
            batches = (samples(name, bits, 100_000, seed) for seed in range(-(-count // 100_000)))
            if dense and bits == 32 and name not in BINARY:
                batches = itertools.chain(batches, dense_float32())
            worst += largest_errors(name, bits, batches)
        error, point = max(worst)
        overall = max(overall, error)
        note = f" worst at {point}" if error > 3.5 else ""
        print(f"| `{name}` | {' | '.join(f'{error:.2f}' for error, _ in worst)} |{note}", flush=True)
    return overall


def peer_calls(name, x):
    """The same function in PyTorch and in jitted JAX. The process is held to one core."""
    import jax
    import torch

    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    jax.config.update("jax_enable_x64", True)
    tensor, array, jitted = torch.from_numpy(x), jax.numpy.asarray(x), jax.jit(getattr(jax.lax, name))
    return [
        functools.partial(getattr(torch, name), tensor, out=tensor.clone()),
        lambda: jitted(array).block_until_ready(),
    ]


def timed_calls(name, bits, domain, peers):
    # Rows are padded so that loads and stores do not share their offset within a page.
    rows = np.random.default_rng(0).uniform(*domain, (3, TIMED_SIZE + 200)).astype(f"float{bits}")
    out, x, y = (row[-row.ctypes.data % 64 // row.itemsize :][:TIMED_SIZE] for row in rows)
    pointers = [array.ctypes.data for array in (out, x, y)]
    kernels = [Kernel(name, bits, width // bits, True) for width in TIMED_WIDTHS]
    calls = [lambda kernel=kernel: kernel.loop(*pointers, TIMED_SIZE) for kernel in kernels]
    calls.append(functools.partial(native(name), *(x, y)[: 1 + (name in BINARY)], out=out))
    return calls + (peer_calls(name, x) if peers else [])


@np.errstate(all="ignore")
def print_speed(names, peers):
    cases = [(name, domain) for name in names for domain in SPEED_DOMAINS.get(name, [(-4, 4)])]
    calls = [[timed_calls(name, bits, domain, peers) for bits in (32, 64)] for name, domain in cases]
    # Rounds visit everything in turn, so that a slow spell of the machine favours nobody.
    rounds = [
        [[[min(timeit.repeat(call, number=1, repeat=2)) for call in group] for group in row] for row in calls]
        for _ in range(30)
    ]
    columns = [f"{width} bits" for width in TIMED_WIDTHS] + ["NumPy"] + ["PyTorch", "JAX"] * peers
    print(f"| Routine | Arguments | {' | '.join(columns)} |\n|---|---|{'---|' * len(columns)}")
    for (name, (low, high)), times in zip(cases, np.min(rounds, axis=0) / TIMED_SIZE * 1e9):
        cells = " | ".join(f"{single:.2f} / {double:.2f}" for single, double in times.T)
        print(f"| `{name}` | {low:g} to {high:g} | {cells} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--samples", type=int, default=2_000_000, help="points per routine and dtype")
    parser.add_argument("--dense", action="store_true")
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--peers", action="store_true")
    options = parser.parse_args()
    known = PEER_NAMES if options.peers else sorted(FORMULAS) if options.speed else APPROXIMATE
    if unknown := set(options.names) - set(known):
        parser.error(f"cannot measure {', '.join(sorted(unknown))}; choose from {', '.join(known)}")
    if options.speed or options.peers:
        print_speed(options.names or known, options.peers)
    elif print_accuracy(options.names or known, options.samples, options.dense) > 4:
        sys.exit("ulp: an error is above 4 ULP")


if __name__ == "__main__":
    main()
