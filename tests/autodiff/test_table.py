"""Every row of `cases` against finite differences, to second order, and every op and function against the rows."""

import inspect
import zlib

import numpy as np
import pytest

import xparray as xp
from tests.autodiff.cases import CASES, WITHOUT_GRADIENT, sample
from tests.portability.test_special_functions import POINTS
from xparray._core.ops import OPS, Family
from xparray._transforms.autodiff import derivatives, tape  # noqa: F401
from xparray._transforms.autodiff.rules import RULES

ROWS = [(name, kind) for name, row in CASES.items() for kind in row.kinds]
STEP = 1e-5
FLOATING = ("real floating", "complex floating")


def weights_like(x):
    """Fixed, unequal weights, with unequal real and imaginary parts."""
    angles = np.reshape(1.0 + 2.3 * np.arange(x.size), x.shape)
    weights = np.exp(1j * angles) if xp.isdtype(x.dtype, "complex floating") else np.cos(angles)
    return xp.asarray(weights, dtype=x.dtype, device=x.device, copy=True)


def inner(xs, ys):
    return sum(xp.sum(xp.real(xp.conj(x) * y)) for x, y in zip(xs, ys))


def loss_of(row):
    """A real function of the row's results. It is not linear, so that even a linear op has a second derivative."""

    def loss(arguments):
        results = xp.tree.leaves(row.function(*arguments))
        return inner(map(weights_like, results), [y + 0.25 * y * y for y in results])

    return loss


def two_orders(row, direction):
    """A function that gives the gradient, and the Hessian times `direction`."""

    def slope(arguments):
        gradient = xp.grad(loss_of(row))(arguments)
        return inner(gradient, direction), gradient

    return lambda arguments: xp.grad(slope, has_aux=True)(arguments)[::-1]


def point_and_direction(name, kind, **where):
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    return sample(CASES[name], kind, rng, **where), sample(CASES[name]._replace(low=-1, high=1), kind, rng, **where)


def flat(arrays):
    return np.concatenate([xp.to_numpy(each).ravel() for each in xp.tree.leaves(arrays)])


def difference(f, point, direction):
    ahead, behind = (flat(f([x + step * d for x, d in zip(point, direction)])) for step in (STEP, -STEP))
    return (ahead - behind) / (2 * STEP)


def assert_close(actual, expected, tolerance):
    assert np.all(np.isfinite(actual))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max(1.0, np.max(np.abs(expected))))


@pytest.mark.parametrize(("name", "kind"), ROWS)
def test_two_orders_match_finite_differences(name, kind):
    loss = loss_of(CASES[name])
    point, direction = point_and_direction(name, kind)
    gradient = xp.grad(loss)(point)
    assert [(g.shape, g.dtype) for g in gradient] == [(x.shape, x.dtype) for x in point]
    for at in range(len(point)):
        along_one = [d if position == at else 0 * d for position, d in enumerate(direction)]
        assert_close(flat(inner(gradient, along_one)), difference(loss, point, along_one), 1e-6)
    nested_gradient, curvature = two_orders(CASES[name], direction)(point)
    assert_close(flat(nested_gradient), flat(gradient), 1e-11)
    assert_close(flat(curvature), difference(xp.grad(loss), point, direction), 1e-6)


@pytest.mark.parametrize(("name", "kind"), [each for each in ROWS if not CASES[each[0]].value_dependent])
def test_jit_gives_the_same_two_orders(name, kind):
    point, direction = point_and_direction(name, kind)
    both = two_orders(CASES[name], direction)
    assert_close(flat(xp.jit(both)(point)), flat(both(point)), 1e-10)


@pytest.mark.parametrize("device", ["sim:gpu", "sim:float32", "sim:lazy"])
def test_rows_keep_dtype_and_device(device):
    for name, kind in ROWS:
        if CASES[name].value_dependent and device == "sim:lazy":
            continue
        dtype = xp.float32 if kind == "real" else xp.complex64
        point = point_and_direction(name, kind, dtype=dtype, device=device)[0]
        gradient = xp.grad(loss_of(CASES[name]))(point)
        assert {(g.dtype, str(g.device)) for g in gradient} == {(dtype, device)}, name
        expected = flat(xp.grad(loss_of(CASES[name]))(point_and_direction(name, kind)[0]))
        assert np.max(np.abs(flat(gradient) - expected)) < 1e-3 * max(1.0, np.max(np.abs(expected))), name


def test_empty_arrays_have_empty_gradients():
    for name, row in CASES.items():
        if all(len(shape) == 3 for shape in row.shapes) and name.startswith("linalg."):
            point = [xp.zeros((0, *shape[1:])) for shape in row.shapes]
            assert [g.shape for g in xp.grad(loss_of(row))(point)] == [x.shape for x in point], name
    for f in (xp.sum, xp.prod, xp.cumulative_sum, xp.cumulative_prod, xp.sort, xp.flip, lambda x: x @ x):
        assert xp.grad(lambda x, f=f: xp.sum(f(x)))(xp.zeros(0)).shape == (0,)


def test_every_primitive_op_on_floating_point_has_a_rule():
    def keeps_floating(op):
        results = [result for operand, result in op.results.items() if xp.isdtype(operand, FLOATING)]
        return any(xp.isdtype(dtype, FLOATING) for dtype in xp.tree.leaves(results))

    # The other families take no operands, take integers, or never reach a tape.
    others = (Family.CREATION, Family.SELECTION, Family.COMPOSITE)
    assert {op for op in OPS.values() if op.family not in others and keeps_floating(op)} == set(RULES)


def test_every_rule_is_reached_by_a_row(monkeypatch):
    reached = set()
    process = tape.Tape.process
    monkeypatch.setattr(tape.Tape, "process", lambda self, op, *rest: reached.add(op) or process(self, op, *rest))
    for name, kind in ROWS:
        xp.vjp(CASES[name].function, *point_and_direction(name, kind)[0])
    assert not {op for op, rule in RULES.items() if getattr(rule, "partials", None) != ()} - reached


def test_every_public_function_has_a_row():
    covered = {name.partition(",")[0] for name in CASES} | set(WITHOUT_GRADIENT.split())
    covered |= {f"special.{name}" for name in POINTS}  # checked against mpmath instead
    extensions = {f"{name}.": getattr(xp, name) for name in ("linalg", "fft", "extra", "special")}
    for prefix, module in {"": xp, **extensions}.items():
        for name in module.__all__:
            function = getattr(module, name)
            is_function = callable(function) and not inspect.isclass(function)
            if is_function and (module is xp or function is not getattr(xp, name, None)):
                assert prefix + name in covered
