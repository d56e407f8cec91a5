"""Compiled loops, their gradients and `vmap` beside `jax.jit`, with results checked.

python -m benchmarks.loops [--only main|more|grad|vmap] [NAME ...]
"""

import argparse
import time
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np

import xparray as xp
from benchmarks.looping_programs import LOOPS, MORE_LOOPS
from benchmarks.mapped_programs import MAPPED
from benchmarks.timing import geometric_mean, medians, print_table
from xparray import extra

jax.config.update("jax_enable_x64", True)

PROGRAMS = LOOPS | MORE_LOOPS | MAPPED
TABLES = {
    "main": list(LOOPS),
    "more": list(MORE_LOOPS),
    "grad": ["pendulum", "heat", "gru_sequence", "planets", "burgers", "lstm_sequence"],
    "vmap": list(MAPPED),
}
FLOW = SimpleNamespace(**vars(extra) | vars(xp))
JAX_FLOW = SimpleNamespace(**vars(jax.lax), index_add=lambda x, at, values: x.at[at].add(values))


def compiled(library, namespace, flow, program, count, is_gradient):
    if program.__name__ in MAPPED:
        return library.jit(partial(program, namespace, library))
    function = partial(program, namespace, flow)
    if not is_gradient:
        return library.jit(lambda *arrays: (function(*arrays),))
    return library.jit(library.grad(lambda *arrays: namespace.sum(function(*arrays) ** 2), tuple(range(count))))


def first_call(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def measure(name, is_gradient):
    program, make = PROGRAMS[name]
    data = make(np.random.default_rng(0))
    ours = partial(compiled(xp, xp, FLOW, program, len(data), is_gradient), *map(xp.asarray, data))
    peer = partial(compiled(jax, jax.numpy, JAX_FLOW, program, len(data), is_gradient), *map(jax.numpy.asarray, data))
    calls = {"xparray": ours, "jax": lambda: jax.block_until_ready(peer())}
    (results, first), (wanted, peer_first) = map(first_call, calls.values())
    for result, expected in zip(results, wanted, strict=True):
        tolerance = 1e-4 if expected.dtype == np.float32 else 1e-7
        np.testing.assert_allclose(xp.to_numpy(result), expected, rtol=0, atol=tolerance * abs(expected).max())
    times = medians(calls, rounds=3, settle=0.02)
    return name, 1e3 * times["xparray"], 1e3 * times["jax"], times["jax"] / times["xparray"], first, peer_first


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TABLES)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PROGRAMS))
    options = parser.parse_args()
    for table in [options.only] if options.only else TABLES:
        rows = [measure(name, table == "grad") for name in TABLES[table] if name in (options.names or PROGRAMS)]
        if rows:
            title = "jit(grad) of" if table == "grad" else "Program"
            print_table([title, "xparray, ms", "JAX, ms", "Speed-up", "First call, s", "JAX's first call, s"], rows)
            print(f"\nGeometric mean: {geometric_mean(row[3] for row in rows):.3g} times JAX's speed\n")


if __name__ == "__main__":
    main()
