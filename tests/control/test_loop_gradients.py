"""Reverse mode through loops, branches and `remat`: the answers, and what is kept for the backward pass."""

import tracemalloc

import numpy as np
import pytest

import xparray as xp
from tests.control.support import Plain, assert_close, recorded, region_of
from xparray._core import primitives
from xparray._tracing.control import SCAN

XS = xp.asarray([1.0, 2.0, 3.0])


def normal(*shape):
    return xp.asarray(0.3 * np.random.default_rng(shape).standard_normal(shape))


def as_plain(program, *arguments, run=recorded):
    """Check that `program(flow)` gives what plain loops do, eagerly and under `run`."""
    expected = program(Plain)(*arguments)
    assert_close(program(xp)(*arguments), expected)
    assert_close(run(program(xp))(*arguments), expected)


def scans(f, *arguments):
    return [node.params for node in region_of(f, *arguments).nodes if node.op is SCAN]


def stacked_shapes(scan):
    return sorted(node.shape for node in scan.body.outputs[scan.carries :])


def test_while_loop_of_any_length():
    def slope(flow):
        def f(x, rate, steps):
            step = lambda c: (c[0] + 1, c[1] + rate * xp.sin(c[1] + 1e-3 * xp.astype(c[0], xp.float64)))  # noqa: E731
            return xp.sum(flow.while_loop(lambda c: c[0] < steps, step, (xp.asarray(0), x))[1] ** 2)

        return xp.grad(f, argnums=(0, 1))

    compiled = xp.jit(slope(xp))
    for steps in map(xp.asarray, [0, 1, 2, 62, 63, 64, 65, 2100]):
        assert_close(compiled(XS, xp.asarray(1e-3), steps), slope(Plain)(XS, xp.asarray(1e-3), steps))


def test_third_derivative_of_a_while_loop():
    def root(x):
        return xp.while_loop(lambda y: abs(y * y - x) > 1e-13, lambda y: (y + x / y) / 2, x)

    assert_close(recorded(xp.grad(xp.grad(xp.grad(root))))(xp.asarray(1.21)), 3 / 8 * 1.21**-2.5, 1e-6)


def test_complex_carries_and_a_pullback_used_twice():
    def program(flow):
        def f(x):
            z, pull = xp.vjp(lambda x: flow.scan(lambda z, a: (z * xp.exp(1j * a * z), z), x[0] + 0j, x), x)
            return pull((z[0], None)), pull((None, z[1]))

        return f

    as_plain(program, 0.3 * XS)


def test_what_is_not_used_spoils_no_gradient():
    def program(flow):
        def f(x):
            final, _ = flow.scan(lambda c, row: (c * row, xp.sqrt(0 * c)), x[0], x)
            singular = xp.sqrt(x[0] - 1)
            return final + flow.cond(x[0] > 1, lambda: singular + xp.log(x[0] - 1), lambda: x[1])

        return xp.grad(f)

    as_plain(program, XS)


def test_a_linear_body_stacks_nothing_and_invariants_are_never_stacked():
    def linear(u):
        return xp.sum(xp.fori_loop(0, 9, lambda i, u: u + 0.2 * xp.roll(u, 1), u))

    def damped(u, w):
        return xp.sum(xp.fori_loop(0, 9, lambda i, u: xp.exp(w.T) @ (2 * u + 1) * (u - 1), u))

    assert stacked_shapes(scans(xp.value_and_grad(linear), XS)[0]) == []
    assert stacked_shapes(scans(xp.grad(damped, argnums=(0, 1)), XS, normal(3, 3))[0]) == [(3,), (3,)]


@pytest.mark.parametrize("batch", [(), (4,)])
def test_a_weights_gradient_is_one_product(batch):
    def program(flow):
        def loss(w, u, xs):
            def step(h, x):
                h = xp.tanh(x @ w.T + h @ u)
                return h, h

            return xp.sum(flow.scan(step, xp.zeros((*batch, 20)), xs, reverse=True)[1] ** 2)

        return xp.grad(loss, argnums=(0, 1))

    arguments = normal(20, 16), normal(20, 20), normal(5, *batch, 16)
    as_plain(program, *arguments)
    backward = scans(program(xp), *arguments)[1]
    assert [node.shape[-1] for node in backward.body.nodes if node.op is primitives.MATMUL] == [20]
    assert len(stacked_shapes(backward)) == 1


def test_reading_a_table_costs_a_step_only_what_it_reads():
    def f(table):
        def body(i, total):
            return total + xp.sum(xp.extra.dynamic_slice(table, (i, 0), (2, 2))) * table.T[1, i]

        return xp.fori_loop(0, 9, body, 0.0)

    table = normal(10, 2)
    assert_close(recorded(xp.grad(f))(table), xp.grad(f)(table))
    large = {node.op for node in scans(xp.grad(f), table)[1].body.nodes if node.size == table.size and node.args}
    assert large == {primitives.SCATTER_ADD}


@pytest.mark.parametrize("length", [16, 19])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("whole", [False, True])
def test_remat_of_a_scan_or_of_its_body(length, reverse, whole):
    def program(flow):
        def f(x, xs):
            rng = xp.random.default_rng(0)

            def step(carry, row):
                carry = xp.sin(carry * x + row) * (rng.random() if length == 16 and reverse else 1.0)
                return carry, carry

            def run(xs):
                return flow.scan(step if whole else flow.remat(step), x, xs, reverse=reverse)

            final, ys = (flow.remat(run) if whole else run)(xs)
            return xp.sum(final) + xp.sum(ys * xs) + rng.random()

        return xp.value_and_grad(f, argnums=(0, 1))

    as_plain(program, XS, normal(length, 3))


def simulate(x, remat_step=lambda f: f):
    return xp.sum(xp.fori_loop(0, 400, remat_step(lambda i, x: x + 0.01 * x * x), x))


def layers(x):
    def block(x):
        for _ in range(10):
            x = xp.cumulative_sum(x * x) * 1e-4
        return x

    for _ in range(10):
        x = xp.remat(block)(x)
    return xp.sum(x)


@pytest.mark.parametrize("run", [lambda f: f, xp.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("f", "least", "most"),
    [
        (simulate, 400, 1700),
        (xp.remat(simulate), 20, 100),
        (lambda x: simulate(x, xp.remat), 20, 100),
        (layers, 10, 50),
    ],
)
def test_how_many_arrays_a_gradient_keeps(run, f, least, most):
    x, slope = xp.full(5_000, 0.01), run(xp.grad(f))
    getattr(slope, "explain", lambda x: None)(x)  # compiles
    tracemalloc.start()
    try:
        slope(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert least < peak / (8 * x.size) < most


def test_remat_is_the_function_itself():
    @xp.remat
    def f(x, *, power):
        """Its own docstring."""
        return {"y": x**power * xp.asarray(np.ones(3)), "name": "f"}

    assert f.__doc__ == "Its own docstring."
    assert f(XS, power=2)["name"] == "f"
    assert_close(xp.grad(lambda x: xp.sum(f(x, power=2)["y"]))(XS), 2 * XS)


@pytest.mark.parametrize("kind", ["vjp", "jvp"])
@pytest.mark.parametrize("loop", ["scan", "while_loop", "remat"])
def test_a_custom_rule_sees_what_it_closes_over_as_it_was_at_that_step(kind, loop):
    def program(flow):
        def f(x):
            gain = xp.ones(())

            def body(carry):
                shift = xp.stop_gradient(carry[1]) + 1
                gain[...] += 0.5

                def scaled(x):
                    return x * gain * shift

                custom = getattr(xp, f"custom_{kind}")(scaled)
                if kind == "vjp":
                    custom.defvjp(lambda x: (scaled(x), gain * shift), lambda factor, g: (2 * g * factor,))
                else:
                    custom.defjvp(lambda xs, ts: (scaled(*xs), 2 * ts[0] * gain * shift))
                return carry[0] + 1, xp.sin(custom(carry[1]))

            init = xp.asarray(0), x
            if loop == "scan":
                final = flow.scan(lambda carry, _: (body(carry), None), init, length=3)[0]
            else:
                final = flow.remat(body)(init) if loop == "remat" else flow.while_loop(lambda c: c[0] < 3, body, init)
            gain *= 2
            return xp.sum(final[1]) + gain

        return xp.value_and_grad(f)

    as_plain(program, XS)
