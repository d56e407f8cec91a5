import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xparray as xp
from tests.training.support import assert_close, host, normal, snapshot
from xparray import nn, optim
from xparray.optim import RowGrad

RULES = [
    (optim.SGD, {}),
    (optim.SGD, {"momentum": 0.9, "weight_decay": 0.1}),
    (optim.RMSprop, {"centered": True, "momentum": 0.5}),
    (optim.AdamW, {"nesterov": True}),
]
each_rule = pytest.mark.parametrize(("rule", "options"), RULES)
eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, xp.jit], ids=["eager", "jit"])


def take_step(opt, params, grads):
    return opt.step(params, grads)


def after(rule, options, gradients, step=take_step, **more):
    table = normal(5, 2)
    opt = rule(table, 0.1, **options, **more)
    for grad in gradients:
        step(opt, table, grad)
    return host(table)


def test_rmsprop_variants_against_the_formula():
    grads = [normal(5, 2, seed=seed) + 3.0 for seed in range(20)]
    expected, square, mean, clipped = host(normal(5, 2)), 0, 0, False
    for g in map(host, grads):
        square, mean = 0.99 * square + 0.01 * g * g, 0.5 * mean + 0.5 * g
        clipped |= (square < mean**2).any()
        expected -= 0.1 * g / np.sqrt(np.maximum(square - mean**2, 0) + 1e-2)
    options = {"centered": True, "mean_alpha": 0.5, "eps": 1e-2, "eps_inside_root": True}
    assert clipped
    assert_close(after(optim.RMSprop, options, grads), expected)


def test_nesterov_adam_with_constant_momentum_against_the_formula():
    grads = [normal(5, 2, seed=seed) for seed in range(20)]
    expected, m, v = host(normal(5, 2)), 0, 0
    for t, g in enumerate(map(host, grads), 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        ahead = 0.9 * m / (1 - 0.9 ** (t + 1)) + 0.1 * g / (1 - 0.9**t)
        expected -= 0.1 * ahead / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    assert_close(after(optim.Adam, {"nesterov": True, "momentum_decay": None}, grads), expected)


@each_rule
def test_loss_scale_is_undone(rule, options):
    grads = [normal(5, 2, seed=seed) for seed in range(3)]
    assert_close(after(rule, options, [g * 1024.0 for g in grads], loss_scale=1024), after(rule, options, grads), 0)


ROWS = [RowGrad(xp.asarray(rows), normal(3, 2, seed=sum(rows))) for rows in ([4, 1, 4], [0, 0, 0], [1, 2, 4])]


@each_rule
def test_rows_give_the_dense_update(rule, options):
    assert_close(after(rule, options, ROWS), after(rule, options, [grad.to_dense(5) for grad in ROWS]), 1e-15)


@each_rule
def test_lazy_rows_touch_nothing_else(rule, options):
    start, rows = host(normal(5, 2)), [ROWS[0], ROWS[0], ROWS[1]]
    lazy = after(rule, options, rows, lazy=True)
    assert_close(lazy[[1, 4]], after(rule, options, [ROWS[0].to_dense(5)] * 2)[[1, 4]], 1e-15)
    assert (lazy[[2, 3]] == start[[2, 3]]).all() and (lazy[0] != start[0]).all()


def test_lazy_rows_under_jit():
    assert_close(after(optim.Adam, {}, ROWS, xp.jit(take_step), lazy=True), after(optim.Adam, {}, ROWS, lazy=True))


class Recommender(nn.Module):
    def __init__(self, rows, sparse):
        self.items = nn.Embedding(rows, 4, padding_idx=0, sparse=sparse, rng=0)
        self.unused = nn.Embedding(2, 4, sparse=sparse, rng=0)
        self.head = nn.Linear(4, 1, rng=0)

    def forward(self, tokens):
        return xp.sum(self.head(self.items(tokens) * self.items(tokens[:, :1])) ** 2)


def sparse_step(model, opt, tokens):
    loss, grads = nn.value_and_grad(lambda m: m(tokens))(model)
    opt.step(model, grads)
    return loss


@eager_and_jit
def test_sparse_embeddings_give_rows(wrap):
    tokens = xp.asarray([[3, 0, 3], [1, 3, 5]])
    (loss, aux), grads = wrap(nn.value_and_grad(lambda m, x: (m(x), x), has_aux=True))(Recommender(7, True), tokens)
    expected_loss, expected = xp.value_and_grad(lambda m: m(tokens))(Recommender(7, False))
    assert_close(loss, expected_loss)
    assert_close(aux, tokens)
    assert_close(grads.items.weight.to_dense(7), expected.items.weight)
    assert_close(grads.head.weight, expected.head.weight)
    assert grads.unused.weight.values.shape == (0, 4)


def test_a_sparse_table_never_loses_gradient():
    model, tokens = Recommender(7, True), xp.asarray([[1]])
    for use in (xp.sum, lambda w: w.T, lambda w: w * 2):
        with pytest.raises(TypeError, match="Sparse|sparse"):
            nn.value_and_grad(lambda m: xp.sum(use(m.items.weight)))(model)  # noqa: B023
    model.tied = model.items.weight
    assert host(nn.value_and_grad(lambda m: m(tokens) + xp.sum(m.tied))(model)[1].items.weight)[6].tolist() == [1] * 4
    assert nn.value_and_grad(lambda m: m(tokens))(model.freeze("unused"))[1].unused.weight is None


@eager_and_jit
def test_a_lazy_step_makes_nothing_as_large_as_the_table(wrap):
    model, tokens, step = Recommender(10, True), xp.asarray([[3, 0, 3], [1, 3, 5]]), wrap(sparse_step)
    model.items.weight, model.items.num_embeddings = xp.ones((500_000, 4)), 500_000
    opt = optim.Adam(model, lazy=True)
    step(model, opt, tokens)
    tracemalloc.start()
    try:
        step(model, opt, tokens)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 500_000
    assert np.flatnonzero((host(model.items.weight) != 1).any(axis=1)).tolist() == [1, 3, 5]


@pytest.mark.parametrize("step", [take_step, xp.jit(take_step)], ids=["eager", "jit"])
def test_skip_nonfinite(step):
    params = [normal(5, 2), normal(2)]
    opt = optim.Adam(params, nesterov=True, skip_nonfinite=True, lazy=True)
    assert step(opt, params, [ROWS[0], normal(2)])
    before = snapshot((params, opt))
    for bad in (xp.nan, xp.inf):
        assert not step(opt, params, optim.clip_by_global_norm([ROWS[0], xp.asarray([1.0, bad])], 1.0))
        assert not step(opt, params, [RowGrad(ROWS[0].indices, xp.full((3, 2), bad)), normal(2)])
    assert snapshot((params, opt)) == before


def test_schedules_and_assignment_do_not_retrace():
    traces, x = [], xp.zeros(())
    opt = optim.SGD(x, 1.0, schedule=optim.Warmup(2, then=optim.StepDecay(2, 0.5)), loss_scale=1.0)

    @xp.jit
    def step(opt, x):
        traces.append(None)
        x[...] = 0.0
        opt.step(x, xp.asarray(-1.0))
        return x

    assert [float(step(opt, x)) for _ in range(6)] == [0.5, 1, 1, 1, 0.5, 0.5]
    opt.lr = 16
    assert float(opt.current_lr) == float(step(opt, x)) == 4
    opt.lr *= 0.5
    opt.loss_scale = 4.0
    assert float(step(opt, x)) == 0.5 and len(traces) == 1
    assert_close(optim.CosineDecay(4, 0.2)(xp.asarray([0, 2, 4, 9])), [1, 0.6, 0.2, 0.2])


@eager_and_jit
@pytest.mark.parametrize("schedule", [lambda t: -1.0, lambda t: t - 1, lambda t: t + xp.nan, lambda t: xp.ones(2)])
def test_a_bad_schedule_changes_nothing(wrap, schedule):
    x = xp.ones(2)
    opt = optim.SGD(x, schedule=schedule)
    with pytest.raises(ValueError, match="the schedule's result must be"):
        wrap(take_step)(opt, x, xp.ones(2))
    assert host(x).tolist() == [1, 1] and int(opt.steps) == 0


def test_a_read_only_parameter_changes_nothing():
    params = [xp.ones(2), xp.ones(2)]
    opt = optim.SGD(params)
    with pytest.raises(ValueError, match="parameter '1' is read-only"):
        opt.step([params[0], xp.broadcast_to(xp.ones(1), (2,))], params)
    assert host(params[0]).tolist() == [1, 1] and int(opt.steps) == 0


def test_clipping():
    grads = {"a": xp.asarray([3e30], dtype=xp.float32), "b": None, "rows": None}
    grads["rows"] = RowGrad(xp.asarray([1, 1]), xp.asarray([1e30, 3e30], dtype=xp.float32))
    assert float(optim.global_norm(grads)) == pytest.approx(5e30)
    clipped = optim.clip_by_global_norm(grads, 10.0)
    assert_close(xp.concat([clipped["a"], clipped["rows"].to_dense(2)]), [6, 0, 8], 1e-6)
    small = [normal(3), xp.zeros(0)]
    assert snapshot(optim.clip_by_global_norm(small, 100)) == snapshot(small)
    assert float(optim.global_norm([xp.zeros(2)])) == float(optim.global_norm(None)) == 0
    tied = xp.ones(1)
    assert float(optim.global_norm([tied * 2, tied * 2], params=[tied, tied])) == 2


@pytest.mark.parametrize("clip", [optim.clip_by_global_norm, xp.jit(optim.clip_by_global_norm)])
def test_clipping_at_the_ends_of_the_range(clip):
    for dtype in (xp.float32, xp.float64):  # the norm itself overflows
        huge = xp.full(4, 0.75 * xp.finfo(dtype).max, dtype=dtype)
        assert_close(1000 * clip(huge, 1e-3), [0.5] * 4, 1e-6)
    assert_close(clip([xp.asarray([3e200, 4e200]), xp.ones(1, dtype=xp.float32)], 5.0)[0], [3, 4])
    assert float(optim.global_norm(xp.asarray([3e-200, 4e-200]))) * 1e200 == pytest.approx(5)
    assert_close(clip(xp.asarray([0.03, 0.04]), 0.005), [0.003, 0.004])
    assert host(clip(xp.asarray([xp.inf, 3.0]), 1.0)).tolist() == [xp.inf, 3.0]


@each_rule
def test_moments_never_become_subnormal(rule, options):
    x = xp.ones(60, dtype=xp.float32)
    opt = rule(x, **options | {"weight_decay": 0.0})
    opt.step(x, 10.0 ** -xp.linspace(10, 44, 60, dtype=xp.float32))
    for _ in range(20):
        opt.step(x, xp.zeros_like(x))
        assert all(((m == 0) | (abs(m) >= np.finfo("f").tiny)).all() for m in map(host, xp.tree.leaves(opt.state)))
    assert np.isfinite(host(x)).all()


@pytest.mark.parametrize("jitted", [False, True])
def test_locking_loses_no_update(jitted):
    x, step = xp.zeros(20_000), xp.jit(take_step)
    opt = optim.SGD(x, 1.0, use_locking=True)

    def work(_):
        if not jitted:
            return opt.step(x, -xp.ones(20_000))
        with opt.lock:
            return step(opt, x, -xp.ones(20_000))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(200)))
    finally:
        sys.setswitchinterval(interval)
    assert (host(x) == 200).all() and int(opt.steps) == 200


def test_locking_is_refused_where_it_would_not_cover_the_call():
    x, step = xp.zeros(2), xp.jit(take_step)
    opt = optim.SGD(x, use_locking=True)
    with opt.lock:
        step(opt, x, xp.ones(2))
        with pytest.raises(RuntimeError, match="with opt.lock"):
            xp.jit(lambda: opt.step(x, xp.ones(2)))()
    with pytest.raises(RuntimeError, match="with opt.lock"):
        step(opt, x, xp.ones(2))
    assert int(opt.steps) == 1


def test_trees_are_matched_by_name():
    params = {"b": {"w": xp.ones(1), "count": xp.asarray(3)}, "a": xp.ones(1), "note": "text"}
    opt = optim.SGD(params, 1.0, momentum=0.5)
    opt.step(params, {"a": xp.ones(1), "b": None})
    assert host(params["a"]) == 0 and host(params["b"]["w"]) == 1
    other = opt.with_params(params["b"])
    assert other.momentum == 0.5 and list(other.state["momentum_buffer"]) == ["w"] and int(other.steps) == 0


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        ({"b": xp.ones(2)}, ValueError, "'b' has shape"),
        ({"b": xp.ones((3, 2), dtype=xp.float32)}, TypeError, "'b' has dtype"),
        ({"b": xp.ones((3, 2), device="sim:gpu")}, ValueError, "'b' is on"),
        ({"b": np.ones((3, 2))}, TypeError, "'b' must be an xparray array"),
        ({}, ValueError, "no gradient for parameter 'b'"),
        ({"b": None, "c": xp.ones(1)}, ValueError, "gradient at 'c'"),
        ({"b": RowGrad(xp.asarray([3]), xp.ones((1, 2)))}, ValueError, "from 0 to 2"),
        ({"b": RowGrad(xp.asarray([-1]), xp.ones((1, 2)))}, ValueError, "from 0 to 2"),
        ({"b": RowGrad(xp.asarray([0]), xp.ones((1, 3)))}, ValueError, "'b' has shape"),
    ],
)
def test_mismatched_gradients_change_nothing(bad, error, message):
    params = {"a": xp.ones(2), "b": xp.ones((3, 2))}
    opt = optim.Adam(params, lazy=True)
    before = snapshot((params, opt))
    with pytest.raises(error, match=message):
        opt.step(params, {"a": xp.ones(2)} | bad)
    assert snapshot((params, opt)) == before


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: optim.SGD(x, -1), ValueError, "lr must be in"),
        (lambda x: optim.SGD(x, xp.asarray(xp.nan)), ValueError, "lr must be in"),
        (lambda x: optim.SGD(x, optim.Warmup(2)), TypeError, "schedule="),
        (lambda x: optim.SGD(x, nesterov=True), ValueError, "needs a momentum"),
        (lambda x: optim.SGD(x, loss_scale=0), ValueError, "loss_scale must be in"),
        (lambda x: optim.SGD(x, momentun=0.9), TypeError, "momentun"),
        (lambda x: optim.Adam(x, betas=(0.9, 1.0)), ValueError, "betas.1. must be in"),
        (lambda x: optim.Adam(x, eps=float("nan")), ValueError, "eps must be in"),
        (lambda x: optim.RMSprop(x, mean_alpha=0.5), ValueError, "centered"),
        (lambda x: optim.Adam({"n": xp.asarray(1)}), ValueError, "no floating array"),
        (lambda x: optim.Adam([x, np.ones(2)]), TypeError, "xp.asarray"),
        (lambda x: optim.Adam([x, x.to_device("sim:gpu")]), ValueError, "several devices"),
        (lambda x: optim.Adam(xp.broadcast_to(x, (2, 2))), ValueError, "read-only"),
        (lambda x: optim.Adam(x).step([x], [x]), ValueError, "expected parameters"),
        (lambda x: optim.Adam(x).step(x[:1], x[:1]), ValueError, "another shape"),
        (lambda x: setattr(optim.Adam(x), "lr", float("inf")), ValueError, "lr must be in"),
        (lambda x: setattr(optim.Adam(x), "eps", 1.0), AttributeError, "fixed"),
        (lambda x: optim.Adam([{"params": [x], "lr": 0.1}]), ValueError, "no parameter groups"),
        (lambda x: optim.Adam([x]).step({"w": x}, {"w": x}), ValueError, "not its parameters"),
        (lambda x: optim.CosineDecay(0), ValueError, "steps"),
        (lambda x: optim.clip_by_global_norm(x, -1.0), ValueError, "max_norm"),
        (lambda x: RowGrad(xp.arange(3), x), ValueError, "one row for each index"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call(xp.ones(2))
