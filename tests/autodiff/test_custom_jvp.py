"""`custom_jvp` in both modes, and `custom_vjp` in forward mode."""

import functools
import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xparray as xp

X = xp.asarray([0.5, 2.0])


# These have the values of exp(x), and the derivatives of exp(2 * x), so that a rule that is passed over shows.
@xp.custom_jvp
def by_tangent(x):
    return xp.exp(x)


@by_tangent.defjvp
def doubled_tangent(primals, tangents):
    y = by_tangent(*primals)
    return y, 2.0 * y * tangents[0]


@xp.custom_vjp
def by_cotangent(x):
    return xp.exp(x)


by_cotangent.defvjp(lambda x: (by_cotangent(x),) * 2, lambda y, g: (2.0 * y * g,))

# For an elementwise function, each of these gives its derivative or itself.
TRANSFORMS = {
    "jvp": lambda f: lambda x: xp.jvp(f, (x,), (xp.ones_like(x),))[1],
    "grad": lambda f: xp.grad(lambda x: xp.sum(f(x))),
    "jit": xp.jit,
    "remat": xp.remat,
    "scan": lambda f: lambda x: xp.scan(lambda carry, each: (carry, f(each)), None, x[None, ...])[1][0, ...],
}


@pytest.mark.parametrize("function", [by_tangent, by_cotangent])
def test_the_rule_holds_under_transforms_in_any_order(function):
    for names in itertools.product(TRANSFORMS, repeat=3):
        if order := names.count("jvp") + names.count("grad"):
            composed = functools.reduce(lambda f, name: TRANSFORMS[name](f), names, function)
            assert_allclose(composed(X), 2**order * xp.exp(X), err_msg=str(names))


@pytest.mark.parametrize("mode", ["jvp", "grad"])
def test_options_keywords_constants_and_trees(mode):
    f = xp.custom_jvp(lambda kind, p, scale=2.0: {"y": kind(p[0]) * p[1] * scale, "n": 1}, nondiff_argnums=(0,))

    @f.defjvp
    def rule(kind, primals, tangents):
        (of_x, of_constant, of_count), of_scale = tangents
        assert (kind, of_scale, of_count) == (xp.sin, 0.0, None)
        return f(kind, *primals), {"y": 5.0 * of_x + of_constant, "n": None}

    assert_allclose(TRANSFORMS[mode](lambda x: f(xp.sin, p=[x, X, xp.arange(2)])["y"])(X), [5, 5])


@pytest.mark.parametrize("mode", ["jvp", "grad"])
def test_a_term_for_each_argument(mode):
    f = xp.custom_jvp(lambda x, y, z: x * y * z)
    f.defjvps(lambda t, out, x, y, z: t * out, None, lambda t, out, x, y, z: 3.0 * t)
    assert_allclose(TRANSFORMS[mode](lambda x: f(x, x, x))(X), X**3 + 3)


def test_a_complex_rule_is_transposed():
    f = xp.custom_jvp(xp.sin)
    f.defjvps(lambda t, out, z: t * xp.cos(z))
    assert_allclose(*[xp.grad(lambda z, g=g: xp.abs(g(z)))(1 + 2j) for g in (f, xp.sin)])


def test_a_rule_may_compute_with_numpy_on_the_primals():
    f = xp.custom_jvp(lambda x: xp.asarray(np.cbrt(np.asarray(x))))
    f.defjvps(lambda t, out, x: t * out / (3.0 * x))
    assert_allclose(xp.hessian(f)(8.0), -1 / 144)


def test_a_pullback_through_a_rule_can_be_called_again():
    _, pullback = xp.vjp(by_tangent, X)
    assert_allclose([pullback(X)[0], pullback(X)[0]], [2 * X * xp.exp(X)] * 2)


def test_it_pickles():
    f = xp.custom_jvp(xp.exp)
    f.defjvp(doubled_tangent)
    assert pickle.loads(pickle.dumps(by_tangent)) is by_tangent
    assert xp.grad(pickle.loads(pickle.dumps(f)))(0.0) == 2.0


@pytest.mark.parametrize("mode", ["jvp", "grad"])
@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (None, TypeError, "no derivative yet"),
        (lambda p, t: t[0], TypeError, r"pair \(result, tangent\)"),
        (lambda p, t: (p[0], t[0][:1]), ValueError, "tangent must have shape"),
        (lambda p, t: (1.0, t[0]), TypeError, "cut the gradient"),
        (lambda p, t: (p[0].__iadd__(1.0), t[0]), ValueError, "wrote to an argument"),
    ],
)
def test_bad_rules(mode, rule, error, message):
    f = xp.custom_jvp(lambda x: x)
    if rule is not None:
        f.defjvp(rule)
    with pytest.raises(error, match=message):
        TRANSFORMS[mode](f)(X)


@pytest.mark.parametrize("mode", ["jvp", "grad"])
def test_a_differentiated_closure_or_option_is_refused(mode):
    def closing(x):
        f = xp.custom_jvp(lambda y: x * y)
        f.defjvp(lambda p, t: (p[0], x * t[0]))
        return f(x)

    as_option = xp.custom_jvp(xp.multiply, nondiff_argnums=(0,))
    as_option.defjvp(lambda a, p, t: (a * p[0], a * t[0]))
    for function in (closing, lambda x: as_option(x, x)):
        with pytest.raises(ValueError, match="depends on a differentiated array"):
            TRANSFORMS[mode](function)(X)


def test_forward_mode_says_why_it_cannot_transpose_a_backward_pass():
    f = xp.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (xp.asarray(np.asarray(g)),))
    with pytest.raises(TypeError, match="custom_jvp"):
        xp.jvp(f, (X,), (X,))
