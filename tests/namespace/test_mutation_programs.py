"""Random programs of views and writes: a trace gives the eager answer, or raises and changes nothing."""

import random

import numpy as np
import pytest

import xparray as xp

# Every variable is a 4 by 4 matrix. These make a new one, which may be a view, from {a} and {b}.
DEFINITIONS = [
    "{a}",
    "{a}.T",
    "{a}[...]",
    "{a}[::-1, :]",
    "{a}[None, ...][0, ...]",
    "xp.flip({a})",
    "xp.real({a})",
    "xp.moveaxis({a}, 0, 0)",
    "xp.squeeze(xp.expand_dims({a}, axis=1), axis=1)",
    "xp.reshape(xp.reshape({a}, (-1,)), (4, 4))",
    "xp.reshape({a}, (4, 4), copy=True)",
    "xp.broadcast_to({a}[0, :], (4, 4))",
    "xp.broadcast_arrays({a}, {b})[0]",
    "xp.unstack(xp.stack([{a}, {b}]))[1]",
    "xp.asarray({a}, copy=True)",
    "xp.astype({a}, xp.float64)",
    "xp.astype({a}, xp.float64, copy=False)",
    "xp.from_dlpack({a})",
    "+{a}",
    "{a} - {b}",
    "xp.clip({a})",
    "xp.concat([{a}])",
    "xp.roll({a}, 0)",
    "xp.tile({a}, (1, 1))",
    "xp.repeat({a}, 1, axis=0)",
    "xp.diff({a}, n=0)",
    "xp.sum({a}, axis=())",
    "xp.linalg.matrix_power({a}, 1)",
    "{a}[xp.arange(4)[:, None], xp.arange(4)]",
    "xp.zeros_like({a})",
    "xp.eye(4)",
]
WRITES = [
    "{a} += {b}",
    "{a} *= 2",
    "{a} @= xp.eye(4) * 2",
    "{a}[...] = {b}",
    "{a}[1:, :] += {b}[:-1, :]",
    "{a}[1:, :] = {b}[1:, :]",
    "{a}[:, 0] = {b}[0, :]",
    "{a}[2, :] -= 1",
    "{a}[1, 2] += {b}[0, 0]",
    "{a}[1, 2, ...] += 1",
    "{a}[0, 1], {b}[1, 0] = {b}[1, 0], {a}[0, 1]",
    "{a}[{b} > 20] = 3.0",
    "{a}[xp.asarray(1), :] = 4.0",
    "xp.unstack({a})[1][...] = 5.0",
    "xp.linalg.diagonal({a})[...] = 6.0",
]
TRACERS = {
    "jit": lambda f, x: xp.jit(f)(x),
    "grad": lambda f, x: xp.grad(lambda x: (xp.sum((result := f(x))[-1]), result), has_aux=True)(x)[1],
    "grad of jit": lambda f, x: TRACERS["grad"](xp.jit(f), x),
    "jit of grad": lambda f, x: xp.jit(lambda x: TRACERS["grad"](f, x))(x),
}


def random_program(rng):
    names, lines = ["x", "closed", "made"], ["made = x + 1"]
    for step in range(rng.randint(2, 6)):
        operands = {"a": rng.choice(names + names[-1:] * 2), "b": rng.choice(names)}
        if rng.random() < 0.5:
            names.append(f"v{step}")
            lines.append(f"v{step} = {rng.choice(DEFINITIONS).format(**operands)}")
        else:
            lines.append(rng.choice(WRITES).format(**operands))
    lines.append(f"return {rng.choice(names)} * 1, {rng.choice(names)} * 1")
    return "def f(x):\n    closed = outside\n    " + "\n    ".join(lines)


def run(source, call):
    """The results, or None for a refusal, and what the two inputs hold afterwards."""
    x, outside = (xp.asarray(np.arange(start, start + 16.0).reshape(4, 4)) for start in (0, 16))
    scope = {"xp": xp, "outside": outside}
    exec(source, scope)
    try:
        results = [xp.to_numpy(each).tolist() for each in call(scope["f"], x)]
    except (RuntimeError, ValueError) as error:
        assert "copy" in str(error).lower(), source
        results = None
    return results, [xp.to_numpy(each).tolist() for each in (x, outside)]


@pytest.mark.parametrize(("tracer", "count"), [("grad", 600), ("grad of jit", 200), ("jit", 40), ("jit of grad", 20)])
def test_a_trace_gives_the_eager_answer_or_raises(tracer, count):
    rng, agreed = random.Random(tracer), 0
    refused = None, run("def f(x): return ()", lambda f, x: f(x))[1]
    for _ in range(count):
        source = random_program(rng)
        eager, traced = run(source, lambda f, x: f(x)), run(source, TRACERS[tracer])
        assert traced == refused or (eager[0] is not None and traced == eager), source
        agreed += traced[0] is not None
    assert agreed > count // 2
