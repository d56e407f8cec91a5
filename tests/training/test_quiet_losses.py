"""Copied random streams, and numbers that an optimizer cannot update."""

import pickle
from copy import deepcopy

import numpy as np
import pytest

import xparray as xp
from tests.training.support import import_torch, snapshot
from xparray import nn, optim


def masks(model):
    layers = [each for each in model.modules() if hasattr(each, "rng")]
    return [xp.to_numpy(layer.rng.random(8)).tobytes() for layer in layers]


class Stack(nn.Module):
    def __init__(self, block, count):
        self.blocks = []
        for _ in range(count):
            self.blocks.append(deepcopy(block))


def assigned(layer):
    model = nn.Module()
    model.first, model.second, model.rest = deepcopy(layer), layer, {"a": deepcopy(layer), "b": (deepcopy(layer),)}
    return model


BUILDS = {
    "sequential": lambda layer: nn.Sequential(*[deepcopy(layer) for _ in range(4)]),
    "pickled": lambda layer: nn.Sequential(*[pickle.loads(pickle.dumps(layer)) for _ in range(4)]),
    "moved": lambda layer: nn.Sequential(*[deepcopy(layer).to_device("sim:lazy") for _ in range(4)]),
    "appended": lambda layer: Stack(layer, 4),
    "nested": lambda layer: Stack(Stack(layer, 2), 2),
    "assigned": assigned,
}


@pytest.mark.parametrize("build", BUILDS)
@pytest.mark.parametrize("make", [lambda: nn.Dropout(rng=0), lambda: nn.GRU(1, 1, 2, dropout=0.5, rng=0)])
def test_copied_layers_get_their_own_streams(build, make):
    layer = make()
    before = snapshot(layer)
    model = BUILDS[build](layer)
    assert snapshot(layer) == before
    twin, wrapped, again = deepcopy(model), nn.Sequential(deepcopy(model)), BUILDS[build](make())
    drawn = masks(model)
    assert len(set(drawn)) == 4
    assert drawn == masks(twin) == masks(wrapped) == masks(again)


def test_stacked_copies_of_dropout_keep_the_mean():
    model = BUILDS["sequential"](nn.Dropout(0.5, rng=0))
    assert abs(float(xp.mean(model(xp.ones(10_000)))) - 1) < 0.15


def test_a_seed_keeps_its_stream():
    model = nn.Sequential(nn.Dropout(rng=0), nn.Dropout(rng=0))
    twin = deepcopy(model)
    assert masks(twin[:]) == masks(model) == masks(nn.Dropout(rng=0)) * 2


def test_a_module_may_hold_its_parent():
    model = nn.Sequential(deepcopy(nn.Dropout(rng=0)))
    model[0].parents = [model]
    assert model(xp.ones(2)).shape == (2,)


@pytest.mark.parametrize("number", [0.5, 1j, np.float32(0.5)])
def test_skipped_numbers_are_warned_of(number):
    params = {"w": xp.ones(2), "b": number, "layers": 3}
    with pytest.warns(UserWarning, match=r"SGD: the parameters \['b'\] are plain numbers") as caught:
        optim.SGD(params, 0.1)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="plain number is skipped"):
        optim.clip_by_global_norm(params, 1.0)


@pytest.mark.parametrize("kind", [np.float32, np.int64, np.bool_])
def test_a_numpy_scalar_is_a_setting_and_no_array(kind):
    model = nn.Linear(2, 1, rng=0)
    leaves = len(xp.tree.leaves(model))
    model.setting = kind(1)
    assert len(xp.tree.leaves(model)) == leaves


def test_loading_torch_parameters_does_not_warn():
    source, layer = import_torch().nn.Linear(2, 1), nn.Linear(2, 1)
    layer.load_state_dict(dict(source.named_parameters()))
    assert float(layer.bias[0]) == source.bias.item()
