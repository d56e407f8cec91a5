"""A jitted function sees the state that an eager one would, however it reaches it."""

import array
import copy
import dataclasses
import functools
import gc
import itertools
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xparray as xp
from xparray import nn

X = np.arange(1.0, 4.0, dtype=np.float32)


def values(x):
    return xp.to_numpy(x).tolist()


def agree(program):
    """`program(wrap)` gives a tree of results, which must be the same with and without `jit`."""
    expected, actual = (xp.tree.leaves(list(program(wrap))) for wrap in (lambda f: f, xp.jit))
    assert len(actual) == len(expected) > 0
    for got, right in zip(actual, expected):
        if isinstance(right, xp.Array):
            got, right = xp.to_numpy(got), xp.to_numpy(right)
        if isinstance(right, np.ndarray | np.generic):
            assert_allclose(got, right, rtol=1e-6, strict=True)
        else:
            assert got == right


def counted(f, traces):
    return xp.jit(lambda *args: traces.append(None) or f(*args))


CONVERSIONS = {
    "shared": lambda w: xp.asarray(w),
    "dtype": lambda w: xp.asarray(w, dtype=xp.float64),
    "copy": lambda w: xp.asarray(w, copy=True),
    "device": lambda w: xp.asarray(w, device="sim:gpu").to_device("cpu"),
    "torch": lambda w: pytest.importorskip("torch") and xp.asarray(w, device="torch:cpu").to_device("cpu"),
    "immutable": lambda w: xp.asarray(w, device="sim:immutable").to_device("cpu"),
    "view": lambda w: xp.asarray(w[::-1], dtype=xp.float64),
    "list": lambda w: xp.asarray([w, w])[1, :],
    "nested": lambda w: xp.asarray([(w[:2],), (w[1:],)])[1, 0, 0],
    "mixed list": lambda w: xp.asarray([xp.zeros(3, dtype=xp.float32), w])[1, :],
    "buffer": lambda w: xp.asarray(memoryview(w), copy=True),
    "dlpack": lambda w: xp.from_dlpack(w, copy=True),
    "read": lambda w: float(xp.asarray(w, dtype=xp.float64)[0]),
    "written copy": lambda w: xp.asarray(w, copy=True).__iadd__(1),
    "in a region": lambda w: xp.custom_vjp(lambda: xp.asarray(w, dtype=xp.float64))(),
}


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_every_conversion_reads_its_source_afresh(convert):
    def program(wrap):
        w = X.copy()
        f = wrap(lambda x: x * convert(w))
        for _ in range(3):
            yield f(xp.ones(3))
            w *= 2

    agree(program)


def library(name, make):
    return lambda: make(pytest.importorskip(name, reason=f"needs {name}"))


SOURCES = {
    "list": lambda: [1.0, 2.0],
    "array": lambda: array.array("f", [1, 2]),
    "half": lambda: np.ones(2, np.float16),
    "swapped": lambda: np.ones(2, ">f8"),
    "torch": library("torch", lambda torch: torch.ones(2)),
    "bfloat16": library("torch", lambda torch: torch.ones(2, dtype=torch.bfloat16)),
    "pandas": library("pandas", lambda pd: pd.Series([1, 2], dtype="Int64")),
}


@pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)
def test_every_kind_of_source_is_read_afresh(make):
    source, traces = make(), []
    f = counted(lambda: xp.asarray(source, dtype=xp.float64) + 1, traces)
    f()
    source[0] = 7
    assert values(f())[0] == 8 and len(traces) == 1


def test_a_source_that_changes_shape_is_traced_again():
    source = [1.0]
    f = xp.jit(lambda: xp.asarray(source) + 1)
    f()
    source.append(2.0)
    assert values(f()) == [2, 3]


def test_a_temporary_source_is_a_constant():
    f = xp.jit(lambda x: x * xp.asarray([[1.0, 2.0]]) * xp.asarray(np.ones(4)[::2], dtype=xp.float32))
    assert values(f(xp.ones(2))) == [[1, 2]]
    ((traced,),) = f._cache.values()
    assert traced.always_fits and not traced.recording.captured


def test_a_returned_numpy_array_is_read_afresh():
    w = np.ones(2)
    f = xp.jit(lambda: w)
    f()
    w[:] = 2
    assert values(f()) == [2, 2]


class Affine(nn.Module):
    def __init__(self):
        self.weight, self.shift = xp.asarray(2.0), 1.0

    def forward(self, x):
        return self.weight * x + self.shift if self.training else -x


def call(function, x):
    return function(x)


WAYS = {
    "itself": lambda wrap, m: wrap(m),
    "method": lambda wrap, m: wrap(m.forward),
    "closure": lambda wrap, m: wrap(lambda x: m(x)),
    "registry": lambda wrap, m: wrap(lambda x, known=types.SimpleNamespace(all={"m": [m]}): known.all["m"][0](x)),  # noqa: B008
    "parent": lambda wrap, m: wrap(nn.Sequential(nn.ReLU(), m)),
    "argument": lambda wrap, m: functools.partial(wrap(call), m),
    "method argument": lambda wrap, m: functools.partial(wrap(call), m.forward),
    "partial argument": lambda wrap, m: functools.partial(wrap(call), functools.partial(call, m)),
    "lambda argument": lambda wrap, m: functools.partial(wrap(call), lambda x: m(x)),
    "jitted argument": lambda wrap, m: functools.partial(wrap(call), wrap(m)),
    "gradient": lambda wrap, m: wrap(lambda x: xp.grad(lambda m: xp.sum(m(x) * m.weight))(m).weight),
    "copy": lambda wrap, m: wrap(lambda x: copy.deepcopy(m)(x)),
}


@pytest.mark.parametrize("reach", WAYS.values(), ids=WAYS)
def test_a_module_is_seen_however_it_is_reached(reach):
    def program(wrap):
        m, x = Affine(), xp.asarray(X)
        f = reach(wrap, m)
        for change in (m.train, m.eval, m.train, lambda: setattr(m, "shift", 5.0), lambda: m.weight.__iadd__(1)):
            change()
            yield f(x)
        for weight in (7.0, 8.0, 9.0, X):
            m.weight = xp.asarray(weight)
            yield f(x)

    agree(program)


def test_dropout_stops_in_evaluation():
    m = nn.Dropout(0.5)
    f, x = xp.jit(m), xp.ones(64, dtype=xp.float32)
    assert 0 in values(f(x))
    m.eval()
    assert_array_equal(f(x), x)


def test_a_module_with_no_attributes_is_seen():
    class Flag(nn.Module):
        def forward(self, x):
            return x * float(self.training)

    m = Flag()
    f = xp.jit(m)
    f(xp.ones(1))
    m.eval()
    assert values(f(xp.ones(1))) == [0]


class Running(nn.Module):
    def __init__(self):
        self.mean = xp.zeros(())

    def forward(self, x):
        self.mean = 0.5 * (self.mean + xp.mean(x))
        return x - self.mean


def test_a_rebound_attribute_is_rebound_by_every_call():
    def program(wrap):
        m = Running()
        first = m.mean
        f = wrap(lambda x: m(x) + first)
        for step in range(12):
            yield f(xp.full(2, float(step))), m.mean, first

    agree(program)


def test_a_rebound_attribute_does_not_trace_for_ever():
    m, traces = Running(), []
    f = counted(m, traces)
    for _ in range(6):
        f(xp.ones(2))
    assert len(traces) == 2


def test_settings_and_new_attributes_are_set_by_every_call():
    def program(wrap):
        m, log = Affine(), []
        m.log = log

        def evaluate(x):
            m.eval()
            if not hasattr(m, "inner"):
                m.inner, m.tied = Affine(), m.weight
                m.log.append("made")
                del m.shift
            return m(x) + m.inner(x)

        f = wrap(evaluate)
        for _ in range(4):
            m.train()
            yield f(xp.ones(2)), m.training, m.tied is m.weight, m.inner.weight, list(log), hasattr(m, "shift")

    agree(program)


def test_a_module_made_inside_does_not_trace_again():
    def f(x):
        m = nn.Sequential(Affine(), nn.ReLU()).eval()
        m.itself = lambda: m
        return m(x)

    traces = []
    jitted = counted(f, traces)
    assert [values(jitted(-xp.ones(1))) for _ in range(3)] == [[1]] * 3 and len(traces) == 1


@pytest.mark.parametrize("fail", [lambda x: x[5], lambda x: xp.extra.check(x < 0, "positive")])
def test_a_failed_call_leaves_the_module_as_it_was(fail):
    m = Running()
    mean = m.mean
    with pytest.raises((IndexError, ValueError)):
        xp.jit(lambda x: fail(m.eval()(x)))(xp.ones(2))
    assert m.mean is mean and m.training


def test_another_thread_sees_the_module_itself():
    m, seen = Running(), []

    def f(x):
        y = m(x)
        thread = threading.Thread(target=lambda: seen.append(float(m.mean)))
        thread.start()
        thread.join()
        return y

    xp.jit(f)(xp.ones(2))
    assert seen == [0] and float(m.mean) == 0.5 and "__getattribute__" not in vars(xp.tree.Watched)


def test_a_closed_over_optimizer_follows_freezing_and_new_state():
    def program(wrap):
        m = nn.Linear(3, 1, rng=xp.random.default_rng(0))
        opt = xp.optim.Adam(m, lr=0.1)
        step = wrap(lambda x: opt.step(m, xp.grad(lambda m: xp.sum(m(x) ** 2))(m)))
        restart = lambda: setattr(opt, "state", opt.with_params(m).state)  # noqa: E731
        for change in (m.train, lambda: m.freeze("bias"), restart, m.unfreeze, restart):
            change()
            step(xp.asarray(X))
            yield copy.deepcopy((m, opt.state))

    agree(program)


def test_the_arrays_of_a_closed_over_module_keep_their_identity():
    m = Affine()
    rates = {id(m.weight): 3.0}
    assert float(xp.jit(lambda: rates[id(m.weight)] * m.weight)()) == 6


@pytest.mark.parametrize("transform", [xp.jit, xp.value_and_grad, lambda f: xp.jit(xp.value_and_grad(f))])
def test_one_object_reached_two_ways_stays_one(transform):
    def f(m):
        m.a.eval()
        result = m.b(xp.asarray(1.0))
        m.a.train()
        return result

    transformed, m = transform(f), nn.Module()
    m.a = m.b = Affine().train()
    assert float(xp.tree.leaves(transformed(m))[0]) == -1
    m.b = copy.copy(m.a)
    assert float(xp.tree.leaves(transformed(m))[0]) == 3


@pytest.mark.parametrize("order", [(0, 1, 0), (1, 0, 1)])
def test_a_module_that_is_also_an_argument_is_one_module(order):
    def program(wrap):
        models = [Affine().train(), Affine().train()]

        def f(m):
            models[0].eval()
            result = m(xp.ones(1))
            models[0].train()
            return result

        wrapped = wrap(f)
        return [wrapped(models[which]) for which in order]

    agree(program)


class Helper:
    def __init__(self, owner):
        self.owner, self.again = owner, self.apply

    def apply(self, x):
        return self.owner.scaled(x)


STEPS = {
    "method": lambda m: m.scaled,
    "inner method": lambda m: m.inner.forward,
    "lambda": lambda m: lambda x: m.scaled(x),
    "default": lambda m: lambda x, m=m: m.scaled(x),
    "array": lambda m: (lambda w: lambda x: w * x)(m.inner.weight),
    "partial": lambda m: functools.partial(type(m).scaled, m),
    "jitted": lambda m: xp.jit(m.scaled),
    "helper": lambda m: Helper(m).again,
    "nested": lambda m: functools.partial(
        lambda held, x: held.table["f"](x), types.SimpleNamespace(table={"f": m.scaled})
    ),
    "wrapped lambda": lambda m: xp.custom_vjp(xp.jit(lambda x: m.scaled(x))),
}


class Stepping(nn.Module):
    def __init__(self, make, hold):
        self.inner = Affine()
        self.step = hold(make(self))

    def scaled(self, x):
        return self.inner.weight * x

    def forward(self, x):
        return xp.tree.leaves(self.step)[0](x)


@pytest.mark.parametrize("wrap", [lambda f: f, xp.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("hold", [lambda f: f, lambda f: [f], lambda f: (f,)], ids=["bare", "list", "tuple"])
@pytest.mark.parametrize("make", STEPS.values(), ids=STEPS)
def test_a_stored_function_of_the_module_has_its_gradient(make, hold, wrap):
    gradient = wrap(lambda m: xp.grad(lambda m: m(xp.asarray(5.0)) ** 2)(m).inner.weight)
    for weight in (2.0, 3.0):
        m = Stepping(make, hold)
        m.inner.weight[...] = weight
        assert float(gradient(m)) == 10 * float(m(xp.asarray(5.0)))


@pytest.mark.parametrize("wrap", [lambda f: f, xp.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("name", ["method", "inner method"])
def test_a_stored_method_follows_a_mapped_module(name, wrap):
    m = wrap(lambda m: xp.tree.map(lambda w: w + 1, m))(Stepping(STEPS[name], lambda f: f))
    assert float(m(xp.asarray(5.0))) in (15, 16)


SCALE = 1.0


class Plain:
    factor = 1.0

    def __init__(self):
        self.options = {"scales": [1.0]}

    def apply(self, x):
        return x * self.options["scales"][0] * self.factor


def rebindable():
    scale = 1.0

    def change():
        nonlocal scale
        scale = 2.0

    return lambda x: x * scale, change


def with_attribute(kind, *args):
    value = type("Tagged", (kind,), {"__call__": lambda self, x: x * self.scale})(*args)
    value.scale = 1.0
    return value, lambda: setattr(value, "scale", 2.0)


def changing(thing, function, change):
    return function(thing), lambda: change(thing)


ARGUMENTS = {
    "method": lambda _: changing(Plain(), lambda p: p.apply, lambda p: p.options["scales"].insert(0, 2.0)),
    "class attribute": lambda patch: (Plain().apply, lambda: patch.setattr(Plain, "factor", 2.0)),
    "class": lambda patch: (
        functools.partial(lambda c, x: x * c.factor, Plain),
        lambda: patch.setattr(Plain, "factor", 2.0),
    ),
    "keywords": lambda _: changing(
        functools.partial(lambda x, by: x * by, by=1.0), lambda p: p, lambda p: p.keywords.update(by=2.0)
    ),
    "ndarray": lambda _: changing(np.ones(1), lambda w: lambda x: x * float(w[0]), lambda w: w.fill(2)),
    "namespace": lambda _: changing(
        types.SimpleNamespace(k=1.0), lambda n: lambda x: x * n.k, lambda n: setattr(n, "k", 2.0)
    ),
    "buffer": lambda _: changing(array.array("d", [1]), lambda w: lambda x: x * w[0], lambda w: w.insert(0, 2)),
    "closure": lambda _: rebindable(),
    "global": lambda patch: (lambda x: x * SCALE, lambda: patch.setitem(globals(), "SCALE", 2.0)),
    "cached": lambda _: changing(Plain(), lambda p: xp.custom_vjp(p.apply), lambda p: setattr(p, "factor", 2.0)),
    "int": lambda _: with_attribute(int, 3),
    "str": lambda _: with_attribute(str, "a"),
    "float": lambda _: with_attribute(float, 3.0),
}


@pytest.mark.parametrize("make", ARGUMENTS.values(), ids=ARGUMENTS)
def test_an_argument_is_keyed_by_what_can_be_read_from_it(make, monkeypatch):
    (function, change), traces = make(monkeypatch), []
    f = counted(call, traces)
    assert values(f(function, xp.ones(1))) == values(f(function, xp.ones(1))) == [1] and len(traces) == 1
    change()
    assert values(f(function, xp.ones(1))) == [2]


DRAWS = {
    "numpy": lambda: np.random.default_rng(0).normal,
    "legacy": lambda: np.random.RandomState(0).normal,
    "random": lambda: random.Random(0).random,
    "count": lambda: functools.partial(next, itertools.count(1.0)),
    "generator": lambda: functools.partial(next, (float(n) for n in range(1, 9))),
}


@pytest.mark.parametrize("make", DRAWS.values(), ids=DRAWS)
def test_state_that_only_python_can_advance_is_advanced_by_every_call(make):
    def program(wrap):
        module = nn.Module()
        through_module, through_argument = wrap(lambda x: x * module.draw()), wrap(lambda x, draw: x * draw())
        for _ in range(2):
            module.draw, draw = make(), make()
            yield [(through_module(xp.ones(1)), through_argument(xp.ones(1), draw)) for _ in range(2)]

    agree(program)


def test_a_numpy_array_in_a_module_is_updated_again_from_the_same_state():
    module = nn.Module()
    module.counts = np.zeros(1)
    f = xp.jit(lambda x: x * xp.asarray(module.counts.__iadd__(1), copy=True))
    for _ in range(2):
        module.counts[...] = 0
        assert [values(f(xp.ones(1))) for _ in range(2)] == [[1], [2]]


@pytest.mark.parametrize("way", ["closure", "argument"])
def test_the_slots_and_the_class_of_a_module_are_seen(way):
    def program(wrap):
        class Scale(nn.Module):
            __slots__ = ("shift",)
            factor = 1.0

            def forward(self, x):
                return x * self.factor + self.shift

        m = Scale()
        m.shift, f = 0.0, WAYS[way](wrap, m)
        negated = type("Negated", (Scale,), {"forward": lambda self, x: -x})
        for change in ((m, "shift", 0.0), (m, "shift", 1.0), (Scale, "factor", 2.0), (m, "__class__", negated)):
            setattr(*change)
            yield f(xp.ones(1))

    agree(program)


def test_a_python_module_is_keyed_by_its_variables():
    config, f = types.ModuleType("config"), xp.jit(lambda config: xp.ones(1) * config.scale)
    for config.scale in (1.0, 2.0):
        assert values(f(config)) == [config.scale]


def test_a_setting_of_a_closed_over_module_is_keyed_by_its_contents():
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        plain: Plain

    m = nn.Module()
    m.config = types.SimpleNamespace(inner=Frozen(Plain()))
    f = xp.jit(lambda x: m.config.inner.plain.apply(x))
    f(xp.ones(1))
    m.config.inner.plain.factor = 2.0
    assert values(f(xp.ones(1))) == [2]


@pytest.mark.parametrize(
    "make",
    [
        lambda w: lambda x: x * w,
        lambda w: functools.partial(xp.multiply, w),
        lambda w: nn.Sequential(lambda x: x * w).forward,
    ],
)
def test_a_trace_does_not_keep_a_dead_argument_alive(make):
    f, w = xp.jit(call), xp.ones(3)
    reference = weakref.ref(w)
    assert values(f(make(w), xp.ones(3))) == [1] * 3
    del w
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "f",
    [
        lambda x, m: x - m,
        lambda x, m: (m - x[::-1]) / m,
        lambda x, m: x > m,
        lambda x, m: x.__isub__(m),
        lambda x, m: x.__array_namespace__().where(x > 0, m, x),
        lambda x, m: x.__array_namespace__().maximum(x, m),
        lambda x, m: x.__array_namespace__().clip(x, min=m),
        lambda x, m: x * np.sqrt(2.0),
    ],
)
def test_a_numpy_scalar_keeps_its_precision_among_numpy_arrays(f):
    z = np.float32([16777216, 16777218])
    mean = z.mean(dtype="f8")
    assert_array_equal(xp.jit(f)(z.copy(), mean), f(z.copy(), mean), strict=True)
    assert_array_equal(xp.jit(f)(xp.asarray(z, copy=True), mean), f(xp.asarray(z, copy=True), mean), strict=True)


def test_a_numpy_scalar_keeps_its_precision_among_dask_arrays():
    z = pytest.importorskip("dask.array").from_array(np.float32([16777216, 16777218]))
    assert xp.jit(lambda x, m: x - m)(z, np.float64(16777217)).compute().tolist() == [-1, 1]


UNUSED = {
    "cholesky": lambda a: xp.linalg.cholesky(-xp.eye(3) + a),
    "constant": lambda a: xp.linalg.cholesky(-xp.eye(3)),
    "inv": lambda a: xp.linalg.inv(a),
    # NumPy 2.3 factors nothing if there is no right-hand side.
    "solve": lambda a: xp.linalg.solve(a, a[:, : int(np.lib.NumpyVersion(np.__version__) < "2.4.0")]),
    "svd": lambda a: xp.linalg.svd(a / a).U[:0, :0],
    "pinv": lambda a: xp.linalg.pinv(a / a),
    "eig": lambda a: xp.linalg.eig(a / a),
    "rank": lambda a: xp.linalg.matrix_rank(a / a),
    "power": lambda a: xp.linalg.matrix_power(a, -1),
    "gradient": lambda a: xp.grad(lambda b: xp.sum(xp.linalg.inv(b)))(a),
}


@pytest.mark.parametrize("unused", UNUSED.values(), ids=UNUSED)
def test_an_unused_op_raises_as_it_does_eagerly(unused):
    def f(a):
        unused(a)
        return True

    for function in (f, xp.jit(f)):
        with np.errstate(all="ignore"), pytest.raises(np.linalg.LinAlgError):
            function(xp.zeros((3, 3)))


@pytest.mark.parametrize("transform", [xp.jit, xp.grad])
def test_an_interrupt_at_any_line_of_tracing_leaves_no_trace_open(transform):
    def interrupted_at(count):
        lines = iter(range(count))

        def tracer(frame, event, arg):
            name = frame.f_globals.get("__name__", "")
            if not name.startswith(("xparray._tracing.stack", "xparray._tracing.boundary")):
                return None
            if event == "line" and next(lines, None) is None:
                raise KeyboardInterrupt
            return tracer

        function, before = transform(lambda x: xp.sum(x * 2)), sys.gettrace()
        sys.settrace(tracer)
        try:
            function(xp.ones(2))
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(before)
        return False

    count = 0
    while interrupted_at(count):
        x = xp.zeros(1)
        x += 1
        assert not xp.extra.is_tracing() and np.asarray(x) == 1
        count += 1
    assert count > 20
