"""Convolution, pooling, normalisation and attention on each device and under each transform, and their refusals."""

import copy
import pickle
import re

import numpy as np
import pytest

import xparray as xp
from tests.training.support import DEVICES, assert_close, host, normal, snapshot
from xparray import nn, optim

attention = nn.scaled_dot_product_attention


class Everything(nn.Module):
    def __init__(self, device=None, dropout=0.0):
        options = {"rng": xp.random.default_rng(0), "dtype": xp.float32, "device": device}
        self.images = nn.Sequential(
            nn.Conv2d(2, 4, 2, padding=1, groups=2, **options),
            nn.BatchNorm2d(4, **options),
            nn.MaxPool2d(2, ceil_mode=True),
            nn.SiLU(),
            nn.ConvTranspose2d(4, 4, 2, stride=2, **options),
            nn.GroupNorm(2, 4, **options),
            nn.AvgPool2d(2, 1, 1, count_include_pad=False),
            nn.AdaptiveAvgPool2d((2, 3)),
            nn.Flatten(2),
            nn.Conv1d(4, 3, 3, **options),
            nn.RMSNorm(4, **options),
        )
        self.encoder = nn.TransformerEncoderLayer(4, 2, 3, dropout, "gelu", batch_first=True, **options)

    def forward(self, x):
        y = self.encoder(self.images(x), is_causal=True)
        return nn.binary_cross_entropy_with_logits(y, xp.ones_like(y))


def images(*leading, device=None):
    return xp.astype(normal(*leading, 2, 4, 4), xp.float32).to_device(device or "cpu")


loss_and_grads = xp.value_and_grad(lambda model, x: model(x))


def assert_trees_close(actual, expected, tolerance=1e-9):
    for ours, theirs in zip(xp.tree.leaves(actual), xp.tree.leaves(expected), strict=True):
        if theirs is not None:
            assert_close(ours, theirs, tolerance)


@pytest.mark.parametrize("device", [*DEVICES, "sim:immutable"])
def test_devices_and_jit_give_the_same_step(device):
    model, reference = Everything(device, 0.2), Everything(dropout=0.2)
    value, grads = (xp.jit(loss_and_grads) if device == "cpu" else loss_and_grads)(model, images(3, device=device))
    assert value.dtype == xp.float32 and value.device == xp.Device(device)
    assert_trees_close((value, grads, model), (*loss_and_grads(reference, images(3)), reference), 1e-4)


def test_vmap_gives_a_gradient_for_each_sample():
    model, x = Everything().eval(), images(3, 1)
    mapped = xp.vmap(loss_and_grads, (None, 0))(model, x)
    lane = xp.tree.map(lambda leaf: None if leaf is None else leaf[2, ...], mapped)
    assert_trees_close(lane, loss_and_grads(model, x[2, ...]), 1e-4)


def test_forward_derivatives_agree_with_gradients():
    model, x = Everything().eval(), images(2)
    assert_close(xp.jvp(model, (x,), (x,))[1], xp.sum(xp.grad(model)(x) * x), 1e-4)


def test_a_pickle_names_only_the_public_module():
    model = Everything(dropout=0.5)
    data = pickle.dumps(model)
    assert b"nn._" not in data and float(pickle.loads(data)(images(2))) == float(model(images(2)))


def cubes(model, x):
    return xp.sum(model(x) ** 3)


def by_grad(model, batches):
    for x in xp.unstack(batches):
        xp.grad(cubes)(model, x)


def by_scan(model, batches):
    return xp.sum(xp.scan(lambda _, x: (None, cubes(model, x)), None, batches)[1])


def by_remat(model, batches):
    for x in xp.unstack(batches):
        xp.grad(xp.remat(cubes))(model, x)


def by_scan_of_grad(model, batches):
    xp.scan(lambda _, x: (None, xp.grad(cubes)(model, x)), None, batches)


@pytest.mark.parametrize("wrap", [lambda f: f, xp.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("run", [by_grad, by_scan, xp.grad(by_scan), by_scan_of_grad, by_remat])
def test_running_statistics_move_once_for_each_batch(wrap, run):
    layer, batches = nn.BatchNorm1d(2, momentum=None), normal(3, 5, 2)
    wrap(run)(layer, batches)
    assert_close(layer.running_mean, host(batches).mean(axis=(0, 1)))
    assert_close(layer.running_var, host(batches).var(axis=1, ddof=1).mean(axis=0))
    assert int(layer.num_batches_tracked) == 3


def test_running_statistics_are_not_trained():
    layer, x = nn.BatchNorm1d(2).eval(), normal(5, 2)
    before, grads = snapshot(layer), xp.grad(cubes)(layer, x)
    assert grads.running_mean is None and grads.running_var is None
    optim.AdamW(layer, weight_decay=0.5).step(layer, grads)
    assert [old == new for old, new in zip(before, snapshot(layer))] == [False, False, True, True, True]


def test_vmap_tracks_stacked_statistics_and_refuses_shared_ones():
    layer, batches = nn.BatchNorm1d(2), normal(3, 5, 2)
    stacked, before = xp.tree.map(lambda x: xp.stack([x] * 3), layer), snapshot(layer)
    xp.vmap(cubes)(stacked, batches)
    assert_close(stacked.running_mean, 0.1 * xp.mean(batches, axis=1))
    with pytest.raises((TypeError, ValueError), match="lane"):
        xp.vmap(layer)(batches)
    assert snapshot(layer) == before


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(1, dtype=xp.float32), nn.GroupNorm(1, 1, dtype=xp.float32)])
def test_a_large_offset_does_not_spoil_a_norm(layer):
    x = xp.asarray([[[0.0, 1.0, 3.0]]], dtype=xp.float32)
    assert_close(layer(x + 2.0**23), layer(x), 1e-6)


def test_attention_drops_weights_in_training_alone():
    layer, x = nn.MultiheadAttention(2, 1, 0.5, rng=0), xp.ones((40, 2))
    twin, weights = copy.deepcopy(layer), host(layer(x, x, x)[1])
    assert set(weights.ravel().tolist()) == {0.0, 0.05} and abs(weights.mean() * 40 - 1) < 0.1
    assert_close(twin(x, x, x)[1], weights)
    assert not np.array_equal(host(layer(x, x, x)[1]), weights)
    assert_close(layer.eval()(x, x, x)[1], np.full((40, 40), 0.025))
    dropped = attention(x, x, xp.eye(40), dropout_p=0.5, rng=xp.random.default_rng(0))
    assert set(host(dropped).ravel().tolist()) == {0.0, 0.05}


def test_attention_to_no_key_gives_zeros():
    layer, x = nn.MultiheadAttention(2, 1, rng=0), normal(3, 2)
    assert_trees_close(layer(x, x, x, xp.ones(3, dtype=xp.bool)), (np.zeros((3, 2)), np.zeros((3, 3))))
    assert_close(attention(x, x[:0, :], x[:0, :], is_causal=True), np.zeros((3, 2)))


@pytest.mark.parametrize("is_causal", [False, True])
def test_jitted_attention_does_not_store_its_scores(is_causal):
    x, mask = xp.ones((1, 2, 4096, 16), dtype=xp.float32), xp.ones((1, 1, 1, 4096), dtype=xp.bool)
    plan = xp.jit(lambda x, mask: attention(x, x, x, mask, is_causal=is_causal)).explain(x, mask)
    assert int(re.search(r"(\d+) bytes of temporaries", str(plan))[1]) < 4096**2


def test_the_gradient_of_long_attention_does_not_store_its_scores():
    x = xp.empty((2, 8192, 8), dtype=xp.float32)
    plan = xp.jit(xp.grad(lambda x: xp.sum(attention(x, x, x, is_causal=True)))).explain(x)
    assert int(re.search(r"(\d+) bytes of temporaries", str(plan))[1]) < 8192**2


@pytest.mark.parametrize("mask_shape", [(11,), (2, 1, 9, 11)])
def test_attention_in_blocks_of_queries_has_the_same_gradients(monkeypatch, mask_shape):
    arrays = normal(2, 3, 9, 4), normal(3, 11, 4), normal(2, 1, 11, 5), normal(*mask_shape)
    f = xp.value_and_grad(lambda *arrays: xp.sum(xp.sin(attention(*arrays, is_causal=True))), (0, 1, 2, 3))
    expected = f(*arrays)
    monkeypatch.setattr(nn._attention, "_KEPT_SCORES", 0)
    monkeypatch.setattr(nn._attention, "_BLOCK_QUERIES", 2)
    assert_trees_close(f(*arrays), expected)


def called(function, *shapes, **options):
    return lambda: function(*map(xp.ones, shapes), **options)


HEADS = nn.MultiheadAttention(4, 2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (called(nn.Conv2d(3, 4, 2), (1, 2, 5, 5)), ["Conv2d", "(4, 3, 2, 2)", "(N, 3, H, W)", "(1, 2, 5, 5)"]),
        (called(nn.Conv1d(3, 4, 2), (3,)), ["Conv1d", "(N, 3, L)", "(3,)"]),
        (called(nn.Conv2d(3, 4, 3, dilation=2), (3, 4, 9)), ["Conv2d", "(5, 5)", "(3, 4, 9)"]),
        (called(nn.ConvTranspose2d(3, 4, 2), (4, 5, 5)), ["ConvTranspose2d", "(3, 4, 2, 2)", "(4, 5, 5)"]),
        (called(nn.ConvTranspose2d(1, 1, 2, 2), (1, 2, 2), output_size=(6, 4)), ["(4, 4) to (5, 5)", "(6, 4)"]),
        (called(nn.MaxPool2d(3), (1, 2, 5)), ["MaxPool2d", "(3, 3)", "(1, 2, 5)"]),
        (called(nn.AvgPool2d(2), (4, 4)), ["AvgPool2d", "(N, C, H, W)", "(4, 4)"]),
        (called(nn.AdaptiveAvgPool2d(2), (1, 0, 4)), ["AdaptiveAvgPool2d", "(1, 0, 4)"]),
        (called(nn.BatchNorm2d(3), (2, 3, 4)), ["BatchNorm2d", "(N, 3, H, W)", "(2, 3, 4)"]),
        (called(nn.BatchNorm1d(3), (2, 1)), ["BatchNorm1d", "(N, 3)", "(2, 1)"]),
        (called(nn.BatchNorm1d(3), (1, 3)), ["BatchNorm1d", "more than one value", "(1, 3)"]),
        (called(nn.GroupNorm(2, 4), (4,)), ["GroupNorm", "(N, 4, ...)", "(4,)"]),
        (called(nn.RMSNorm(4), (4, 1)), ["RMSNorm", "(4,)", "(4, 1)"]),
        (called(nn.Flatten(), (4,)), ["Flatten", "(4,)"]),
        (called(HEADS, (3, 2, 4), (5, 1, 4), (5, 1, 4)), ["MultiheadAttention", "(3, 2, 4)", "(5, 1, 4)"]),
        (called(HEADS, (3, 4), (5, 4), (5, 4), (3,)), ["key_padding_mask", "(5,)", "(3,)"]),
        (called(HEADS, *[(3, 4)] * 3, attn_mask=xp.ones((1, 3))), ["attn_mask", "(3, 3) or (2, 3, 3)", "(1, 3)"]),
        (called(nn.TransformerEncoderLayer(4, 2, 1), (3, 5)), ["TransformerEncoderLayer", "(L, 4)", "(3, 5)"]),
        (called(attention, (3, 4), (5, 2), (5, 4)), ["scaled_dot_product_attention", "(3, 4)", "(5, 2)"]),
        (called(attention, (4, 1, 1), (2, 1, 1), (2, 1, 1)), ["(4, 1, 1)", "(2, 1, 1)", "broadcast"]),
        (called(attention, (3, 4), (5, 4), (5, 4), (5, 3)), ["attn_mask", "(3, 5)", "(5, 3)"]),
        (called(attention, *[(1, 1)] * 3, dropout_p=0.5), ["needs rng="]),
        (called(nn.binary_cross_entropy_with_logits, (3, 1), (3,)), ["with_logits", "(3, 1)", "(3,)"]),
        (called(nn.binary_cross_entropy_with_logits, (3,), (3,), (3, 1)), ["weight", "(3,)", "(3, 1)"]),
        (lambda: nn.Conv2d(3, 4, 1, groups=2), ["groups=2 must divide"]),
        (lambda: nn.Conv2d(3, 4, (1, 1, 1)), ["kernel_size", "2 axes"]),
        (lambda: nn.Conv2d(3, 4, 3, 2, "same"), ["stride of 1"]),
        (lambda: nn.ConvTranspose2d(3, 4, 3, padding_mode="reflect"), ["padding_mode"]),
        (lambda: nn.MaxPool2d(2, return_indices=True), ["return_indices=True is not supported"]),
        (lambda: nn.MultiheadAttention(4, 2, add_bias_kv=True), ["add_bias_kv=True is not supported"]),
        (lambda: nn.MultiheadAttention(4, 3), ["num_heads=3 must divide"]),
        (lambda: nn.GroupNorm(3, 4), ["num_groups=3 must divide"]),
        (lambda: nn.GELU("erf"), ["approximate"]),
    ],
)
def test_refusals_name_the_layer_and_the_shapes(call, words):
    with pytest.raises((TypeError, ValueError)) as caught:
        call()
    assert [word for word in words if word not in str(caught.value)] == []
