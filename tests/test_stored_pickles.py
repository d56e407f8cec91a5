"""Pickles made by the first release load, and behave as they did there.

`version1_pickles.zip` holds a pickle of each sample, and a pickle of what the sample did, in built-in types. It is
what `write_archive` wrote under that release, and is never written again. A later release gets an archive of its own.
"""

import dataclasses
import functools
import importlib
import operator
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import xparray as xp
from xparray import nn, optim
from xparray.optim import compression
from xparray.sci import integrate, inverse, nbody, spatial

ARCHIVE = Path(__file__).with_name("version1_pickles.zip")
DEVICES = ["cpu", "sim:gpu", "sim:float32"]
DTYPES = xp.__array_namespace_info__().dtypes()


def vector():
    return xp.asarray([0.5, -1.0, 2.0])


def matrix():
    return xp.asarray([[4.0, 1.0, 0.0], [1.0, 3.0, -1.0], [0.0, -1.0, 2.0]])


def flattened(value):
    """Every number, name and shape in a value, as one list of built-in scalars."""
    if isinstance(value, xp.Array):
        return [str(value.dtype), str(value.device), *value.shape, *xp.to_numpy(value).ravel().tolist()]
    if dataclasses.is_dataclass(value):
        return [type(value).__name__, *flattened(dataclasses.asdict(value))]
    if isinstance(value, dict):
        return flattened(list(value.items()))
    if isinstance(value, tuple | list):
        return [type(value).__name__, *(part for each in value for part in flattened(each))]
    return [value if isinstance(value, int | float | complex) else str(value)]


def as_it_is(value):
    return value


def on(make_argument):
    return lambda function: function(make_argument())


def with_gradient(function):
    return function(vector()), xp.grad(lambda x: xp.sum(function(x)))(vector())


def sine_forward(x):
    return xp.sin(x), x


def sine_backward(x, cotangent):
    return (2 * cotangent * xp.cos(x),)  # not the derivative, so that its use shows


def sine_with_a_rule_of_its_own():
    sine = xp.custom_vjp(xp.sin)
    sine.defvjp(sine_forward, sine_backward)
    return sine


def used_generator():
    rng = xp.random.default_rng(7)
    rng.random(5)
    return rng


def run_module(module):
    x = xp.asarray([2, 0, 2]) if isinstance(module, nn.Embedding) else matrix()
    grads = xp.grad(lambda m: xp.sum(xp.sin(xp.tree.leaves(m(x))[0])))(module) if module.parameters() else module
    return module(x), module.state_dict(), grads.state_dict()


def stepped(kind, **options):
    def make():
        params = {"w": vector()}
        opt = kind(params, 0.1, **options)
        opt.step(params, {"w": vector()})
        return opt

    return make


def step_again(opt):
    params = {"w": vector()}
    opt.step(params, {"w": xp.cos(vector())})
    return params, opt.state, opt.steps, opt.current_lr


def tied_and_frozen():
    model = nn.MLP([3, 3, 3], dropout=0.5, rng=0)
    model[3].weight = model[0].weight
    model.register_buffer("seen", xp.asarray(4))
    return model.freeze("0.bias")


def samples():
    """By name, a function that makes an object and one that uses it."""
    partial = functools.partial
    values = {
        **{f"array of {name}": partial(xp.astype, xp.arange(3), dtype) for name, dtype in DTYPES.items()},
        **{f"array on {device}": partial(xp.ones, 2, device=device) for device in DEVICES},
        "0-d array": partial(xp.asarray, 1.5),
        "empty array": partial(xp.zeros, (0, 2)),
        "view": lambda: matrix().T[::-2, :],
        "eig": lambda: xp.linalg.eig(matrix()),
        "eigh": lambda: xp.linalg.eigh(matrix()),
        "qr": lambda: xp.linalg.qr(matrix()),
        "svd": lambda: xp.linalg.svd(matrix()),
        "slogdet": lambda: xp.linalg.slogdet(matrix()),
        "unique_all": lambda: xp.unique_all(matrix()),
        "unique_counts": lambda: xp.unique_counts(matrix()),
        "unique_inverse": lambda: xp.unique_inverse(matrix()),
        "nearest": lambda: spatial.nearest(matrix(), matrix(), 2),
        "leapfrog": lambda: nbody.leapfrog(matrix(), matrix(), xp.ones(3), 0.1, 1),
        "landweber": lambda: inverse.landweber(matrix(), vector(), iterations=2),
        "unmatched keys": lambda: nn.Linear(1, 1).load_state_dict({"other": vector()}, strict=False),
        "warning": partial(xp.PortabilityWarning, "not portable"),
    }
    modules = {
        **{kind.__name__: kind for kind in (nn.ReLU, nn.LeakyReLU, nn.Sigmoid, nn.Tanh)},
        **{
            kind.__name__: partial(kind, 3, 2, rng=0)
            for kind in (nn.Linear, nn.Embedding, nn.RNNCell, nn.GRUCell, nn.LSTMCell, nn.RNN, nn.GRU)
        },
        "LSTM": partial(nn.LSTM, 3, 2, 2, dropout=0.5, bidirectional=True, rng=0),
        "Dropout": partial(nn.Dropout, rng=0),
        "LayerNorm": partial(nn.LayerNorm, 3),
        "Dendritic": partial(nn.Dendritic, 3, 2, 2, rng=0),
        "Sequential": lambda: nn.Sequential(nn.Linear(3, 2, rng=0), xp.tanh, nn.softmax, xp.special.expit),
        "MLP": tied_and_frozen,
        "rebuilt module": lambda: xp.tree.map(as_it_is, tied_and_frozen().eval()),
        "ODEBlock": partial(integrate.ODEBlock, 3, steps=1, rng=0),
    }
    optimizers = {
        "SGD": stepped(optim.SGD, momentum=0.9, schedule=optim.StepDecay(1)),
        "RMSprop": stepped(optim.RMSprop, centered=True, loss_scale=2.0),
        "Adam": stepped(optim.Adam, nesterov=True, use_locking=True),
        "AdamW": stepped(optim.AdamW, amsgrad=True, skip_nonfinite=True),
    }
    schedules = {
        "StepDecay": partial(optim.StepDecay, 2),
        "CosineDecay": partial(optim.CosineDecay, 3, 0.1),
        "Warmup": partial(optim.Warmup, 2, optim.CosineDecay(2)),
    }
    wrappers = {
        "jit": partial(xp.jit, xp.sin),
        "grad": partial(xp.grad, xp.prod),
        "value_and_grad": partial(xp.value_and_grad, xp.prod, (0,)),
        "jacobian": partial(xp.jacobian, xp.sin),
        "jit of grad": lambda: xp.jit(xp.grad(xp.prod)),
        "method": lambda: vector().__mul__,
    }
    return {
        **{name: (make, as_it_is) for name, make in values.items()},
        **{name: (make, run_module) for name, make in modules.items()},
        **{name: (make, step_again) for name, make in optimizers.items()},
        **{name: (make, on(partial(xp.arange, 5))) for name, make in schedules.items()},
        **{name: (make, on(vector)) for name, make in wrappers.items()},
        "custom_vjp": (sine_with_a_rule_of_its_own, with_gradient),
        "dtypes": (DTYPES.copy, lambda dtypes: [dtype is getattr(xp, name) for name, dtype in dtypes.items()]),
        "devices": (lambda: [*map(xp.Device, DEVICES)], lambda devices: [xp.ones(1, device=each) for each in devices]),
        "finfo": (partial(xp.finfo, xp.float32), operator.attrgetter("bits", "eps", "max", "smallest_normal", "dtype")),
        "iinfo": (partial(xp.iinfo, xp.int16), operator.attrgetter("bits", "min", "max", "dtype")),
        "namespace info": (xp.__array_namespace_info__, operator.methodcaller("default_dtypes")),
        "generator": (used_generator, lambda rng: (rng.normal(size=3), rng.integers(100, size=3))),
        "structure": (
            lambda: xp.tree.flatten({"a": [1, (2, None)], "b": xp.linalg.SlogdetResult(3, 4)})[1],
            lambda structure: xp.tree.unflatten(structure, list(range(structure.nodes.count(None)))),
        ),
        "structure of a module": (
            lambda: xp.tree.flatten(nn.Linear(3, 3))[1],
            lambda structure: xp.tree.unflatten(structure, [matrix(), vector()])(matrix()),
        ),
        "RowGrad": (lambda: nn.RowGrad(xp.asarray([1, 0, 1]), matrix()), operator.methodcaller("to_dense", 2)),
        "OneBit": (partial(compression.OneBit, 2, True), lambda codec: codec.encode(vector())),
        "EightBit": (compression.EightBit, lambda codec: codec.encode(vector())),
        "Compressed": (lambda: compression.EightBit().encode(vector()), compression.EightBit().decode),
    }


def stored(name):
    with zipfile.ZipFile(ARCHIVE) as archive:
        return pickle.loads(archive.read(name))


@pytest.mark.parametrize("name", samples())
def test_an_old_pickle_does_what_it_did(name):
    loaded = stored(f"objects/{name}")
    expected = [each if isinstance(each, str | bool) else pytest.approx(each) for each in stored(f"results/{name}")]
    again = pickle.loads(pickle.dumps(loaded))
    use = samples()[name][1]
    assert flattened(use(loaded)) == expected
    assert flattened(use(again)) == expected


def test_old_pickles_of_functions_and_classes_give_todays():
    names = stored("public names")
    assert len(names) > 250
    for (module, name), data in names.items():
        assert pickle.loads(data) is getattr(importlib.import_module(module), name)


def test_a_pickle_that_names_a_former_module_loads_before_anything_is_imported():
    data = stored("public names")["xparray.extra", "pad"]
    subprocess.run(
        [sys.executable, "-c", f"import pickle; assert pickle.loads({data!r}).__name__ == 'pad'"], check=True
    )


def write_archive(path):
    modules = ["linalg", "fft", "tree", "extra", "special", "random", "nn", "optim", "optim.compression"]
    modules += ["checkpoint", "distributed", "testing", *(f"sci.{name}" for name in xp.sci.__all__)]
    names = {
        (module.__name__, name): pickle.dumps(getattr(module, name))
        for module in [xp, *(importlib.import_module(f"xparray.{each}") for each in modules)]
        for name in module.__all__
        if callable(getattr(module, name))
    }
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("public names", pickle.dumps(names))
        for name, (make, use) in samples().items():
            sample = make()
            archive.writestr(f"objects/{name}", pickle.dumps(sample))
            archive.writestr(f"results/{name}", pickle.dumps(flattened(use(sample))))
