"""Published models on their real weights, against PyTorch. They skip where the Hugging Face Hub cannot be reached."""

import collections
import runpy
import types
from pathlib import Path

import array_api_compat
import huggingface_hub
import numpy as np
import pytest
import skimage.data

import xparray as xp
from benchmarks import networks
from tests.training.reference import tensor, torch
from tests.training.support import assert_close, host
from xparray import nn

EXAMPLE = Path(__file__).parents[2] / "examples" / "sentence_search.py"


def fetched(model, name):
    try:
        return huggingface_hub.hf_hub_download(model, name)
    except OSError as error:
        pytest.skip(f"{model} cannot be fetched from the Hugging Face Hub: {type(error).__name__}")


def torch_weights(model):
    from safetensors.torch import load_file

    return load_file(fetched(model, "model.safetensors"))


@pytest.fixture(scope="module")
def example():
    loaded = types.SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        fetched(loaded.MODEL, name)
    return loaded


def test_minilm_has_pytorchs_embeddings_and_gradients(example):
    model, tokenizer = example.pretrained()
    questions, answers = zip(*example.PAIRS[3:])
    tokens, is_padding = batch = example.tokenized(tokenizer, [*questions, *answers])
    # The reference shares no code with the example, and reads the weights under their published names.
    weights = {name: w.requires_grad_() for name, w in torch_weights(example.MODEL).items() if w.is_floating_point()}
    inputs = tensor(tokens), ~tensor(is_padding)
    library = array_api_compat.array_namespace(*inputs)
    assert_close(model(*batch), networks.minilm(library, weights, *inputs), 2e-6)

    networks.minilm_loss(library, weights, *inputs, torch.arange(3)).backward()
    expected = {name: xp.asarray(host(w.grad)) for name, w in weights.items() if w.grad is not None}
    grads = xp.grad(example.contrastive_loss)(model, batch).state_dict()
    for name, grad in example.renamed(expected, len(model.layers)).items():
        assert float(xp.max(xp.abs(grads.pop(name) - grad))) < 1e-3 * float(xp.max(xp.abs(grad))), name
    assert not grads


def test_the_example_finds_answers_and_learns_slang(example):
    before, after, losses = example.main(["--steps", "4"])
    assert before[:4] == [0, 1, 2, 3] and before != after == list(range(6))
    assert losses[-1] < losses[0] / 10


def resnet18(library, **options):
    """From PyTorch's `nn` or ours."""

    def unit(before, after, size, stride=1):
        convolution = library.Conv2d(before, after, size, stride, size // 2, bias=False, **options)
        return convolution, library.BatchNorm2d(after, **options)

    class Block(library.Module):
        def __init__(self, before, after):
            super().__init__()
            self.conv1, self.bn1 = unit(before, after, 3, after // before)
            self.conv2, self.bn2 = unit(after, after, 3)
            self.downsample = library.Sequential(*unit(before, after, 1, 2) if after > before else ())

        def forward(self, x):
            return relu(self.bn2(self.conv2(relu(self.bn1(self.conv1(x))))) + self.downsample(x))

    relu = library.ReLU()
    layers = collections.OrderedDict(zip(["conv1", "bn1"], unit(3, 64, 7, 2)), relu=relu)
    layers["maxpool"] = library.MaxPool2d(3, 2, 1)
    for stage, (before, after) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        layers[f"layer{stage}"] = library.Sequential(Block(before, after), Block(after, after))
    layers.update(pool=library.AdaptiveAvgPool2d(1), flatten=library.Flatten(), fc=library.Linear(512, 1000, **options))
    return library.Sequential(layers)


def test_resnet18_has_pytorchs_logits_and_sees_a_cat():
    name = "timm/resnet18.a1_in1k"
    ours, theirs = resnet18(nn, dtype=xp.float32).eval(), resnet18(torch.nn).eval()
    ours.load_state_dict(xp.checkpoint.read(fetched(name, "model.safetensors")))
    theirs.load_state_dict(torch_weights(name))
    pixels = (skimage.data.chelsea()[38:262, 113:337] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    image = xp.asarray(np.moveaxis(pixels, 2, 0)[None], dtype=xp.float32)
    expected = theirs(tensor(image))
    for run in (ours, xp.jit(ours.forward)):
        assert_close(run(image), expected, 1e-4)
    assert 281 <= expected.argmax() <= 285  # ImageNet's five kinds of house cat
