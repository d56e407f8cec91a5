"""Convolution, pooling, normalisation and attention in float64, against PyTorch.

XPARRAY_LAYER_CASES sets the number of random geometries for each layer.
"""

import math
import os
import random

import pytest

import xparray as xp
from tests.training.reference import compare, tensor, torch
from tests.training.support import assert_close, normal
from xparray import nn

F = torch.nn.functional
CASES = int(os.environ.get("XPARRAY_LAYER_CASES", 25))


def pair(name, *arguments, **options):
    """Our layer and PyTorch's, which has no parameter or statistic left at 0 or 1."""
    torch.manual_seed(0)
    theirs = getattr(torch.nn, name)(*arguments, **options).double()
    for key, value in theirs.state_dict().items():
        if value.is_floating_point():
            value.uniform_(0.5 if key == "running_var" else -1, 1)
    return getattr(nn, name)(*arguments, **options), theirs


def geometry(name, rng):
    """Random options for a layer with windows, and the shape of an input."""

    def sizes(low, high):
        return tuple(rng.randint(low, high) for _ in range(1 if name == "Conv1d" else 2))

    def flag():
        return rng.random() < 0.5

    channels, options = 2, {"kernel_size": sizes(1, 4), "stride": sizes(1, 3), "padding": sizes(0, 1)}
    if "Conv" in name:
        groups = rng.randint(1, 3)
        channels = groups * rng.randint(1, 2)
        options |= {"in_channels": channels, "out_channels": groups * rng.randint(1, 2), "groups": groups}
        options |= {"dilation": sizes(1, 3), "padding": sizes(0, 2), "bias": flag()}
    if name == "ConvTranspose2d":
        options["output_padding"] = sizes(0, 1)
    elif "Conv" in name:
        options["padding_mode"] = rng.choice(["zeros", "reflect", "replicate", "circular"])
        options |= rng.choice([{}, {}, {"padding": "valid"}, {"padding": "same", "stride": 1}])
    elif name == "MaxPool2d":
        options |= {"dilation": sizes(1, 2), "ceil_mode": flag()}
    elif name == "AvgPool2d":
        options |= {"ceil_mode": flag(), "count_include_pad": flag(), "divisor_override": rng.choice([None, None, 3])}
    else:
        options = {"output_size": rng.choice([sizes(1, 12), (None, 2), 1])}
    shortest = 6 if "padding_mode" in options else 2  # PyTorch cannot reflect by a whole length
    return options, (*rng.choice([(), (1,), (2,)]), channels, *sizes(shortest, 11))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", ["Conv1d", "Conv2d", "ConvTranspose2d", "MaxPool2d", "AvgPool2d", "AdaptiveAvgPool2d"])
def test_random_geometries_match_or_both_refuse(name):
    rng, compared = random.Random(0), 0
    for _ in range(CASES):
        options, shape = geometry(name, rng)
        x = xp.round(normal(*shape))  # with ties
        try:
            is_valid = getattr(torch.nn, name)(**options).double()(tensor(x)).numel() > 0
        except RuntimeError:
            is_valid = False
        if is_valid:
            ours, theirs = pair(name, **options)
            compare(ours, theirs, x)
            assert_close(ours(x), theirs(tensor(x)))
            compared += 1
        else:
            with pytest.raises(ValueError, match=name):
                getattr(nn, name)(**options)(x)
    assert compared > CASES / 3


LAYERS = [
    ("MaxPool2d", (2,), xp.asarray([[[1.0, math.nan, -math.inf, -math.inf], [math.nan, 2.0, -math.inf, -math.inf]]])),
    ("AvgPool2d", (2,), normal(2, 3, 5, 4)),
    ("Conv2d", (2, 3, (2, 3), (2, 3), 1), normal(2, 2, 5, 8)),
    ("ConvTranspose2d", (2, 3, (2, 3), (2, 3), 1, 1), normal(2, 2, 3, 4)),
    ("Conv2d", (2, 3, 3), normal(0, 2, 4, 4)),
    ("ConvTranspose2d", (2, 3, 3, 2), normal(0, 2, 4, 4)),
    ("GroupNorm", (2, 6), normal(3, 6, 2, 2)),
    ("GroupNorm", (1, 6, 0.1, False), normal(3, 6)),
    ("RMSNorm", (4,), normal(3, 4) * 1e-8),
    ("RMSNorm", ((3, 4), 0.1, False), normal(2, 3, 4)),
    ("GELU", (), xp.linspace(-40, 40, 161)),
    ("GELU", ("tanh",), xp.linspace(-40, 40, 161)),
    ("SiLU", (), xp.linspace(-800, 800, 1601)),
    ("Flatten", (), normal(2, 3, 4)),
    ("Flatten", (), normal(0, 3, 4)),
    ("Flatten", (0, -2), normal(2, 3, 4)),
    ("Flatten", (0,), normal()),
]


@pytest.mark.parametrize(("name", "arguments", "x"), LAYERS)
def test_layers(name, arguments, x):
    compare(*pair(name, *arguments), x)


@pytest.mark.parametrize("size", [(7, 10), (1, 3, 8, 9)])
def test_output_size(size):
    compare(*pair("ConvTranspose2d", 2, 3, 3, 2), normal(1, 2, 3, 4), output_size=size)


@pytest.mark.parametrize(
    "options", [{}, {"momentum": None, "eps": 0.1}, {"affine": False}, {"bias": False}, {"track_running_stats": False}]
)
@pytest.mark.parametrize("shape", [(4, 3), (1, 3, 5), (2, 3, 4, 2)])
def test_batch_norm_trains_and_evaluates(shape, options):
    ours, theirs = pair("BatchNorm2d" if len(shape) == 4 else "BatchNorm1d", 3, **options)
    for seed, training in enumerate([True, True, False]):
        theirs.zero_grad()
        compare(ours.train(training), theirs.train(training), normal(*shape, seed=seed) + 2.0)
        for name, value in theirs.state_dict().items():
            assert_close(ours.state_dict()[name], value)
    assert [name for name, _ in ours.named_parameters()] == [name for name, _ in theirs.named_parameters()]


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("options", [{}, {"weight": xp.abs(normal(2, 1)), "pos_weight": xp.abs(normal(3))}])
def test_binary_cross_entropy(reduction, options):
    logits, target = xp.asarray([[0.0, -1e3, 1e3], [0.5, -2.0, 30.0]]), xp.asarray([[1.0, 1.0, 0.0], [0.3, 0.0, 1.0]])
    losses = nn.binary_cross_entropy_with_logits, F.binary_cross_entropy_with_logits
    compare(*losses, logits, target, reduction=reduction, **options)


def hidden(*shape):
    """A random mask that leaves the first key visible."""
    return (normal(*shape, seed=3) > 0.3) & (xp.arange(shape[-1]) > 0)


@pytest.mark.parametrize(
    ("heads", "masks", "options"),
    [
        (4, [], {}),
        (1, [], {"scale": 0.3}),
        (4, [], {"is_causal": True}),
        (2, [], {"enable_gqa": True}),
        (4, [normal(2, 1, 3, 5)], {}),
        (4, [], {"attn_mask": ~hidden(3, 5)}),
        (4, [], {"attn_mask": xp.asarray([[True], [False], [True]])}),
        (4, [], {"attn_mask": xp.asarray([[0.0], [-math.inf], [1.0]], dtype=xp.float64)}),
    ],
)
def test_scaled_dot_product_attention(heads, masks, options):
    inputs = normal(2, 4, 3, 6), normal(2, heads, 5, 6, seed=1), normal(2, heads, 5, 7, seed=2)
    compare(nn.scaled_dot_product_attention, F.scaled_dot_product_attention, *inputs, *masks, **options)


@pytest.mark.parametrize(
    ("made", "shapes", "called"),
    [
        ({}, [(3, 2, 4), (5, 2, 4), (5, 2, 4)], {}),
        ({"bias": False}, [(3, 4), (5, 4), (5, 4)], {"key_padding_mask": hidden(5), "attn_mask": hidden(2, 3, 5)}),
        ({"kdim": 3, "vdim": 6}, [(3, 2, 4), (5, 2, 3), (5, 2, 6)], {"average_attn_weights": False}),
        ({"batch_first": True}, [(3, 3, 4)] * 3, {"key_padding_mask": hidden(3, 3), "need_weights": False}),
        ({}, [(3, 3, 4)] * 3, {"key_padding_mask": normal(3, 3), "attn_mask": normal(6, 3, 3)}),
        ({}, [(3, 2, 4)] * 3, {"attn_mask": ~xp.tril(xp.ones((3, 3), dtype=xp.bool)), "is_causal": True}),
    ],
)
def test_multihead_attention(made, shapes, called):
    inputs = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    compare(*pair("MultiheadAttention", 4, 2, **made), *inputs, **called)


@pytest.mark.parametrize(
    ("made", "shape", "called"),
    [
        ({}, (5, 3, 4), {"src_key_padding_mask": hidden(3, 5), "src_mask": hidden(5, 5)}),
        ({"norm_first": True, "batch_first": True, "activation": "gelu"}, (3, 5, 4), {}),
        ({"bias": False, "layer_norm_eps": 0.1}, (5, 4), {"src_mask": normal(5, 5)}),
    ],
)
def test_transformer_encoder_layer(made, shape, called):
    ours, theirs = pair("TransformerEncoderLayer", 4, 2, 6, **made)
    compare(ours.eval(), theirs.eval(), normal(*shape), **called)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Conv2d", (32, 256, 3, 1, 0, 1, 2)),
        ("ConvTranspose2d", (32, 256, 3, 1, 0, 0, 2)),
        ("MultiheadAttention", (64, 2, 0.0, True, False, False, 16)),
        ("TransformerEncoderLayer", (128, 2, 256)),
    ],
)
def test_initial_values_have_the_same_range(name, arguments):
    torch.manual_seed(0)
    ours = getattr(nn, name)(*arguments, rng=0).state_dict()
    for key, theirs in getattr(torch.nn, name)(*arguments).state_dict().items():
        assert float(xp.max(xp.abs(ours[key]))) == pytest.approx(theirs.abs().max().item(), rel=0.05)
