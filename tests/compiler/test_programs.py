"""Programs written by hand: loops through memory planning, linking and `explain`."""

import numpy as np
import pytest

import xparray as xp
from xparray._compiler.loops.expressions import Form, affine, expression, interning, variable
from xparray._compiler.loops.nests import Buffer, Nest, Owner, Store
from xparray._compiler.pipeline import compile_program
from xparray._compiler.runtime.program import Call, Delivery, Kernel, Launch, Loop, Operand, Program, WriteBack
from xparray._core import primitives as p

SIZE = 20
START = np.linspace(-1, 1, SIZE)
CPU = xp.asarray(0).device


def buffers(count, device=CPU):
    """An input, and `count` more."""
    made = [Buffer.contiguous((SIZE,), xp.float64, device) for _ in range(1 + count)]
    made[0].owner = Owner.CALLER
    return made


def launch(result, op, *operands):
    var = variable(SIZE, ())
    index = (affine(var),)
    value = expression(op, tuple(expression(Form.LOAD, (), xp.float64, each, index) for each in operands), xp.float64)
    nest = Nest((var,), [Store(result, index, value)], in_place=result in operands)
    return Launch(result.device, [Kernel([nest], list(operands), [result])])


def iterated(count, device=CPU):
    """Repeats ``state = sort(sin(state) + cos(x))`` from ``-x``, and doubles the result."""
    x, state, cosine, sine, total, ordered, result = buffers(6, device)
    sort = Call(p.SORT, [Operand(total)], p.SORT.named((0, False, True)), ordered, Delivery.ARRAY, "it sorts")
    with interning():
        turn = [launch(sine, p.SIN, state), launch(total, p.ADD, sine, cosine), sort, WriteBack(ordered, state)]
        before = [launch(state, p.NEGATIVE, x), launch(cosine, p.COS, x)]
        body = [*before, Loop(count, turn), launch(result, p.ADD, state, state)]
        return compile_program(Program([x], {}, body, [(result, (SIZE,))]))


def iterated_in_numpy(count):
    state = -START
    for _ in range(count):
        state = np.sort(np.sin(state) + np.cos(START))
    return 2 * state


@pytest.mark.parametrize("count", [0, 1, 7])
def test_a_loop_of_kernels_and_library_calls(count):
    (result,) = iterated(count).run(START)
    np.testing.assert_allclose(result, iterated_in_numpy(count), rtol=1e-13)


def test_explain_indents_a_body_and_its_memory_does_not_grow_with_the_steps():
    short, long = (iterated(count).explanation.splitlines() for count in (2, 1000))
    assert short[0] == long[0] == "5 kernels, 1 library call, 768 bytes of temporaries"
    body = long[long.index("loop of 1000 steps, run from Python:") + 1 : -2]
    assert all(line.startswith("    ") for line in body)
    assert body[-1] == "    library call sort: not fused, as it sorts"


def test_nested_loops_keep_what_is_wanted_after_them():
    x, total, square, last, result = buffers(4)
    with interning():
        inner = Loop(3, [launch(square, p.SQUARE, x), launch(total, p.ADD, total, square)])
        outer = Loop(2, [inner, launch(last, p.NEGATIVE, total), Loop(5, [])])
        body = [launch(total, p.ABS, x), outer, launch(result, p.MULTIPLY, last, x)]
        program = compile_program(Program([x], {}, body, [(result, (SIZE,))]))
    np.testing.assert_allclose(program.run(START)[0], -(abs(START) + 6 * START**2) * START, rtol=1e-13)


def test_a_library_call_that_may_raise_runs_though_nothing_uses_it():
    def unused_inverse(a):
        a += 1
        xp.linalg.inv(a)

    a = xp.zeros((2, 2))
    with pytest.raises(np.linalg.LinAlgError):
        xp.jit(unused_inverse)(a)
    assert xp.all(a == 0)
