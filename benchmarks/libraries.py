"""A jitted function on other libraries' arrays.

    python -m benchmarks.libraries torch [PROGRAM ...]
    python -m benchmarks.libraries dask [PROGRAM ...]

`torch` times the yardstick programs on CPU tensors, beside the same call on NumPy arrays. `dask` times three of them on
a local cluster of two processes, beside plain Dask, from blocks in the workers' memory to blocks in their memory.
"""

import argparse
from functools import partial
from uuid import uuid4

import numpy as np

import xparray as xp
from benchmarks.jit import assert_agrees
from benchmarks.timing import geometric_mean, medians, print_table
from benchmarks.workloads import WORKLOADS

REPEATS = 8  # of the yardstick's large inputs, each as one block


def on_tensors(names):
    import torch

    rows = []
    for name in names or WORKLOADS:
        function, make_inputs = WORKLOADS[name]
        inputs, jitted = make_inputs(np.random.default_rng(0)), xp.jit(partial(function, xp))
        contenders = {"numpy": partial(jitted, *inputs), "torch": partial(jitted, *map(torch.from_numpy, inputs))}
        assert_agrees(contenders["torch"](), function(np, *inputs))
        times = medians(contenders)
        rows.append([name, 1e3 * times["numpy"], 1e3 * times["torch"], times["torch"] / times["numpy"]])
    rows.append(["geometric mean", "", "", geometric_mean(row[3] for row in rows)])
    print_table(["Program", "NumPy arrays, ms", "Tensors, ms", "Ratio"], rows)


def on_dask(names):
    import array_api_compat.dask.array as namespace
    import dask.array as da
    from distributed import Client, LocalCluster, get_client, wait

    def blocks(x, is_large):
        whole = da.from_delayed(get_client().scatter(x, hash=False, broadcast=True), x.shape, x.dtype)
        return (da.concatenate([whole] * REPEATS).map_blocks(np.copy) if is_large else whole).persist()

    def computed(function, arrays):
        # Under new keys, or the scheduler could answer with the blocks of the call before.
        result = function(*[x.map_blocks(np.asarray, name=uuid4().hex, dtype=x.dtype) for x in arrays]).persist()
        wait(result)
        return result

    rows = []
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster):
        for name in names or ("haversine", "flat_field", "standardize"):
            function, make_inputs = WORKLOADS[name]
            inputs = make_inputs(np.random.default_rng(0))
            arrays = [blocks(x, x.size == inputs[0].size) for x in inputs]
            functions = {"dask": partial(function, namespace), "jit": xp.jit(partial(function, xp))}
            contenders = {label: partial(computed, each, arrays) for label, each in functions.items()}
            assert_agrees(contenders["jit"]().blocks[0].compute(), function(np, *inputs))
            times = medians(contenders, rounds=3, settle=0.1)
            rows.append([name, 1e3 * times["dask"], 1e3 * times["jit"], times["dask"] / times["jit"]])
    print_table(["Program", "Dask, ms", "xp.jit, ms", "Speed-up"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", choices=["torch", "dask"])
    parser.add_argument("programs", nargs="*", metavar="PROGRAM")
    options = parser.parse_args()
    {"torch": on_tensors, "dask": on_dask}[options.library](options.programs)
