"""Every primitive under `vmap`, against a Python loop over the lanes."""

import itertools

import numpy as np
import pytest

import xparray as xp
from tests.autodiff.cases import CASES, sample
from tests.autodiff.test_table import loss_of
from tests.batching.support import looped
from tests.control.support import assert_close
from xparray import extra
from xparray._core.ops import OPS, Family
from xparray._tracing import control
from xparray._tracing.host import CALLBACK
from xparray._transforms.autodiff.forward import TANGENTS, ForwardMode
from xparray._transforms.autodiff.rules import ON_TAPE
from xparray._transforms.autodiff.tape import Tape
from xparray._transforms.batching.lanes import RULES, Batcher

ROWS = [name for name, row in CASES.items() if not row.value_dependent]
LANES = 3


def each_way(f, lanes):
    """`f` with its arguments mapped and shared in every combination. `lanes` has the arguments of each lane."""
    columns = list(zip(*lanes))
    for axes in itertools.product([0, None], repeat=len(columns)):
        if 0 in axes:
            given = [column[0] if axis is None else xp.stack(column) for column, axis in zip(columns, axes)]
            assert_close(xp.vmap(f, axes)(*given), looped(f, axes)(*given), 1e-9)


def lanes_of(name, kind):
    rng = np.random.default_rng(0)
    return [sample(CASES[name], kind, rng) for _ in range(LANES)]


@pytest.mark.parametrize("name", ROWS)
def test_floating_point_functions(name):
    row = CASES[name]
    each_way(row.function, lanes_of(name, row.kinds[0]))
    stacks = [xp.stack(column) for column in zip(*lanes_of(name, row.kinds[-1]))]
    slope = xp.grad(loss_of(row))
    assert_close(xp.vmap(slope)(stacks), looped(slope)(stacks), 1e-9)


def assigned(x, at, value):
    x = xp.asarray(x, copy=True)
    x[at] = value
    return x


# Each takes integers from 0 to 2, of these shapes.
ON_INTEGERS = {
    "reductions": (lambda x: [f(x, axis=1) for f in (xp.argmax, xp.argmin, xp.all, xp.any, xp.argsort)], (2, 3)),
    "flat argmax": (xp.argmax, (2, 3)),
    "bits": (lambda x, y: (x & y, x | y, x ^ y, ~x, x << y, x >> y, x**y), (2, 3), (3,)),
    "logic": (lambda x, y: (xp.logical_xor(x < y, x <= y), xp.logical_or(x != y, xp.logical_not(x >= y))), (3,), ()),
    "take": (lambda x, at: xp.take(x, at - 1, axis=1), (2, 3), (4,)),
    "two indices": (lambda x, i, j: x[i, j], (3, 3), (2, 1), (4,)),
    "one element": (lambda x, i: x[i, ...], (3, 2), ()),
    "assignment": (assigned, (3,), (), ()),
    "index_add": (extra.index_add, (3, 2), (4,), (2,)),
    "bincount": (lambda x: extra.bincount(x, length=3), (5,)),
    "dynamic_slice": (lambda x, i, j: extra.dynamic_slice(x, (i, j, 0), (2, 1, 2)), (4, 3, 2), (), ()),
    "dynamic_update_slice": (lambda x, y, i: extra.dynamic_update_slice(x, y, (0, i)), (2, 4), (2, 2), ()),
    "isin": (xp.isin, (2, 3), (2,)),
    "searchsorted": (
        lambda x, y: [xp.searchsorted(xp.sort(x), y, side=side) for side in ("left", "right")],
        (5,),
        (2, 2),
    ),
    "searchsorted, NaN": (
        lambda x, y: [xp.searchsorted(xp.sort(with_nan(x)), with_nan(y), side=side) for side in ("left", "right")],
        (6,),
        (4,),
    ),
    "special values": (lambda x: [f(with_nan(x)) for f in (xp.isnan, xp.isinf, xp.isfinite, xp.signbit)], (4,)),
}


def with_nan(x):
    return xp.where(x == 1, xp.nan, xp.astype(x, xp.float64))


@pytest.mark.parametrize("name", ON_INTEGERS)
def test_integer_functions(name):
    (f, *shapes), rng = ON_INTEGERS[name], np.random.default_rng(1)
    lanes = [[xp.asarray(rng.integers(0, 3, shape)) for shape in shapes] for _ in range(LANES)]
    each_way(f, lanes)
    stacks = [xp.stack(column) for column in zip(*lanes)]
    expected = looped(f)(*stacks)
    nested = xp.vmap(xp.vmap(f), 1)(*[xp.stack([each, each], axis=1) for each in stacks])
    assert_close(xp.tree.map(lambda y: y[1, ...], nested), expected)
    assert_close(xp.vmap(f)(*[each[:0, ...] for each in stacks]), xp.tree.map(lambda y: y[:0, ...], expected))


def test_every_primitive_has_a_rule_that_a_row_reaches(monkeypatch):
    reached = set()
    process = Batcher.process
    monkeypatch.setattr(Batcher, "process", lambda self, op, *rest: reached.add(op) or process(self, op, *rest))
    for name in ROWS:
        xp.vmap(CASES[name].function)(*[x[None, ...] for x in lanes_of(name, CASES[name].kinds[-1])[0]])
    for f, *shapes in ON_INTEGERS.values():
        xp.vmap(f)(*[xp.zeros((1, *shape), dtype=xp.int64) for shape in shapes])
    primitive = {op for op in OPS.values() if op.family not in (Family.CREATION, Family.COMPOSITE)}
    assert all(op in RULES or op.family in RULES for op in primitive)
    assert {op.family for op in primitive - reached} <= {Family.SELECTION, Family.ELEMENTWISE}


@pytest.mark.parametrize("op", [control.SCAN, control.WHILE, control.COND, control.REMAT, CALLBACK])
def test_an_op_that_only_traces_have_is_in_every_table(op):
    Batcher(None), ForwardMode(), Tape()  # these load the rules
    assert op in ON_TAPE and op in TANGENTS and (op in RULES or op.family in RULES)


@pytest.mark.parametrize("f", [xp.nonzero, xp.unique_values, lambda x: x[x > 0], lambda x: xp.repeat(x, x)])
def test_shapes_that_depend_on_values_are_refused(f):
    with pytest.raises(ValueError, match="vmap"):
        xp.vmap(f)(xp.asarray([[0, 1], [1, 1]]))


def test_an_error_is_that_of_the_lane_at_fault():
    with pytest.raises(IndexError, match="7"):
        xp.vmap(lambda i: xp.arange(3)[i])(xp.asarray([0, 7]))
    with pytest.raises(IndexError, match="dynamic_slice"):
        xp.vmap(lambda i: extra.dynamic_slice(xp.arange(3), (i,), (2,)))(xp.asarray([0, -1]))
    with pytest.raises(ValueError, match=r"\(3,\) and \(2,\)"):
        xp.vmap(xp.matmul)(xp.ones((5, 3)), xp.ones((5, 2)))
