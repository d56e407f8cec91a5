"""Codec throughput, step time on 1 and 2 ranks, and from those the link speed below which compression pays.

Run it as ``python -m benchmarks.distributed``: it starts ``mpiexec`` itself. Every rank has one thread.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import xparray as xp
from benchmarks.timing import medians, print_table
from xparray import distributed, nn, optim
from xparray.optim.compression import EightBit, OneBit

SIZES = [500, 1000, 490, 10]  # 996,400 parameters
CODECS = {"8bit": EightBit(), "1bit": OneBit(centered=True)}
MODES = [(compression, sharded) for sharded in (False, True) for compression in (None, *CODECS)]
ENTRIES = 1_000_000


def codec_seconds():
    """For each codec, the seconds to encode and to decode, compiled as in a step, and the bytes of the result."""
    x = xp.asarray(np.random.default_rng(0).standard_normal(ENTRIES, np.float32))
    found = {}
    for name, codec in CODECS.items():
        error = xp.zeros_like(x)
        compressed = codec.encode(x, error)
        np.testing.assert_allclose(xp.to_numpy(codec.decode(compressed) + error), xp.to_numpy(x), atol=1e-6)
        carried = error if name == "1bit" else None
        found[name] = {"bytes": compressed.nbytes} | medians(
            {
                "encode": lambda codec=codec, carried=carried: codec.encode(x, carried),
                "decode": lambda codec=codec, compressed=compressed: codec.decode(compressed),
            }
        )
    return found


def step_seconds(world, rounds=7, calls=15):
    """For each mode, the seconds and bytes of a step. All ranks must make as many calls, which `medians` would not."""
    rng = xp.random.default_rng(world.rank)
    x, y = rng.standard_normal((64, SIZES[0]), xp.float32), rng.integers(0, 10, 64)
    models = [nn.MLP(SIZES, rng=0, dtype=xp.float32) for _ in MODES]
    grads = xp.grad(lambda model: nn.cross_entropy(model(x), y))(models[0])
    trainers = [distributed.DataParallel(optim.Adam(model), *mode) for model, mode in zip(models, MODES)]
    samples, sent = [[] for _ in MODES], [0] * len(MODES)
    for _ in range(rounds):
        for at, (model, trainer) in enumerate(zip(models, trainers)):
            trainer.step(model, grads)
            before, start = world.bytes_sent, time.perf_counter()
            for _ in range(calls):
                trainer.step(model, grads)
            samples[at].append((time.perf_counter() - start) / calls)
            sent[at] = (world.bytes_sent - before) // calls
    for model in models:
        for own, first in zip(model.parameters(), world.broadcast(model if world.rank == 0 else None).parameters()):
            assert xp.all(own == first)
    return [[statistics.median(times), count] for times, count in zip(samples, sent)]


def measure(ranks):
    """Run this module on that many ranks, and give what rank 0 prints."""
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    if mpiexec is None:
        sys.exit("This needs mpi4py and mpiexec: pip install mpi4py mpich")
    command = [mpiexec, "-n", str(ranks), sys.executable, "-m", "benchmarks.distributed", "--rank"]
    environment = os.environ | {"XPARRAY_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def break_even(codec, ranks):
    """The link speed, in bits per second, at which the bytes that a codec saves take as long as its work.

    A rank encodes its gradient and its stretch of the sum, and decodes its peers' terms and the whole sum.
    """
    saved = 2 * (1 - 1 / ranks) * (4 * ENTRIES - codec["bytes"])
    return 8 * saved / ((1 + 1 / ranks) * codec["encode"] + (2 - 1 / ranks) * codec["decode"])


def main():
    one, two = measure(1), measure(2)
    codecs = one["codecs"]
    print_table(
        ["Codec", "Times smaller", "Encode, ms", "Decode, ms", "Encode, GB/s", "Decode, GB/s"],
        [
            [name, 4 * ENTRIES / each["bytes"]]
            + [1e3 * each[way] for way in ("encode", "decode")]
            + [4e-9 * ENTRIES / each[way] for way in ("encode", "decode")]
            for name, each in codecs.items()
        ],
    )
    print()
    plain_bytes = two["steps"][0][1]
    print_table(
        ["Compression", "Sharded", "1 rank, ms", "2 ranks, ms", "Bytes sent", "Times fewer"],
        [
            [*mode, 1e3 * alone, 1e3 * together, f"{sent:,}", plain_bytes / sent]
            for mode, (alone, _), (together, sent) in zip(MODES, one["steps"], two["steps"])
        ],
    )
    print()
    print_table(
        ["Pays below, Gbit/s (estimate)", "8 ranks", "64 ranks", "512 ranks"],
        [[name, *[1e-9 * break_even(each, ranks) for ranks in (8, 64, 512)]] for name, each in codecs.items()],
    )


if __name__ == "__main__":
    if "--rank" in sys.argv:
        world = distributed.init()
        results = {"steps": step_seconds(world), "codecs": codec_seconds() if world.size == 1 else None}
        if world.rank == 0:
            print(json.dumps(results))
    else:
        main()
