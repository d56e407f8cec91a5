"""The programs that `benchmarks.gpu` times. Each is ``f(xp, flow, *arrays)``, as in `looping_programs`."""

import numpy as np

from benchmarks.looping_programs import LOOPS, MORE_LOOPS, normal
from benchmarks.more_workloads import MORE_WORKLOADS
from benchmarks.workloads import WORKLOADS

LARGE = 2**24
_MORE = ("layer_norm", "batch_norm", "column_softmax", "narrow_softmax", "row_argmax", "nearest_centre", "heat_steps")
LOOPING = ("conjugate_gradient", "page_rank", "split_operator")


def triad(xp, flow, a, b):
    return a + 3 * b


def sum_of_squares(xp, flow, x):
    return xp.sum(x * x)


def complex_phase(xp, flow, re, im):
    z = re + 1j * im
    return z * xp.exp(-0.01j * xp.abs(z) ** 2)


def gather(xp, flow, table, places, values):
    return xp.take(table, places) * values


def scatter_add(xp, flow, table, places, values):
    return flow.index_add(table, places, values)


# Raw CuPy can get these four wrong.


def scatter_max(xp, flow, table, places, values):
    return flow.index_max(table, places, values) - table


def argmax_of_nans(xp, flow, x):
    return xp.argmax(x)


def argsort_of_nans(xp, flow, x):
    return xp.argsort(x)


def rfftn_of_odd_slice(xp, flow, x):
    return xp.fft.rfftn(x[1, ...])


def _scattered(rng):
    return [rng.random(2**16), rng.integers(0, 2**16, LARGE // 4), rng.random(LARGE // 4)]


def _barely_greater(rng):
    table, places, values = _scattered(rng)
    return [np.full_like(table, 0.1), places, 0.1 + 1e-9 * values]


def _with_nans(rng):
    x = rng.random(LARGE // 4, np.float32)
    x[2::1001], x[5::1001] = np.nan, -np.nan
    return [x]


def _without_flow(function, make_inputs):
    return lambda xp, flow, *arrays: function(xp, *arrays), make_inputs


PROGRAMS = {
    **{name: _without_flow(*entry) for name, entry in WORKLOADS.items()},
    **{
        function.__name__: (function, make_inputs)
        for function, make_inputs in [
            (triad, normal(2 * LARGE, 2 * LARGE, dtype=np.float32)),
            (sum_of_squares, normal(2 * LARGE)),
            (complex_phase, normal(LARGE // 4, LARGE // 4)),
            (gather, _scattered),
            (scatter_add, _scattered),
            (scatter_max, _barely_greater),
            (argmax_of_nans, _with_nans),
            (argsort_of_nans, _with_nans),
            (rfftn_of_odd_slice, normal((2, 1001, 1001))),
        ]
    },
    **{name: _without_flow(*MORE_WORKLOADS[name]) for name in _MORE},
    **{name: (LOOPS | MORE_LOOPS)[name] for name in LOOPING},
}
