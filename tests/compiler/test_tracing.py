"""The rules of tracing, in the order of docs/jit.md."""

import collections
import dataclasses
import functools
import pickle
import threading
import tracemalloc
import warnings

import numpy as np
import pytest

import xparray as xp
from tests.compiler.support import assert_same, run_both


def values(x):
    return xp.to_numpy(x).tolist()


def counting(function):
    traces = []

    @functools.wraps(function)
    def counted(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return xp.jit(counted), traces


@xp.jit
def doubled(x):
    return x * 2


class TestWrites:
    def test_a_later_write_does_not_change_what_was_recorded(self):
        def f(x):
            y = x + 0
            before = y * 2
            y += 1
            return before, y

        run_both(f, xp.arange(3.0))

    def test_a_failed_trace_changes_nothing(self):
        x, closed = xp.zeros(2), xp.zeros(2)

        def f(x):
            x += 1
            closed[0] = 5
            raise KeyError

        with pytest.raises(KeyError):
            xp.jit(f)(x)
        assert values(x) == values(closed) == [0, 0]

    def test_a_failed_inner_call_is_undone_within_the_outer_trace(self):
        @xp.jit
        def inner(x):
            x[1:] += 1
            raise KeyError

        @xp.jit
        def outer(x):
            view = x[:1]
            with pytest.raises(KeyError):
                inner(x)
            return x + view

        assert values(outer(xp.zeros(2))) == [0, 0]

    @pytest.mark.parametrize(
        ("failing", "error"),
        [
            (lambda x, i: xp.take(x, i), IndexError),
            (lambda x, i: x[i][:0], IndexError),
            (lambda x, i: xp.extra.check(i < 3, "too large"), ValueError),
            (lambda x, i: 2**-i, ValueError),
        ],
    )
    def test_a_failure_at_run_time_comes_before_any_write(self, failing, error):
        def f(x, i):
            x += 1
            failing(x, i)

        x = xp.zeros(3)
        with pytest.raises(error):
            xp.jit(f)(x, xp.asarray([0, 3]))
        assert values(x) == [0, 0, 0]

    def test_a_failed_decomposition_comes_before_any_write(self):
        def f(x, a):
            x += 1
            return xp.linalg.cholesky(a)

        x = xp.zeros(3)
        with pytest.raises(np.linalg.LinAlgError):
            xp.jit(f)(x, -xp.eye(2))
        assert values(x) == [0, 0, 0]


class TestInputs:
    def test_closed_over_arrays_are_read_afresh_and_written_back(self):
        total = xp.zeros(2)

        @xp.jit
        def add(x):
            total[...] += x
            return total * 1

        add(xp.ones(2))
        total[0] = 10
        assert values(add(xp.ones(2))) == values(total) == [11, 2]

    def test_an_array_passed_twice_is_one_input(self):
        @xp.jit
        def f(a, b):
            a += 1
            return b * 1

        x, y = xp.zeros(1), xp.zeros(1)
        assert [values(f(x, x)), values(f(x, y)), values(f(x, x))] == [[1], [0], [3]]

    @pytest.mark.parametrize("order", [(0, 1, 0), (1, 0, 1)])
    def test_an_argument_that_is_also_closed_over_is_one_input(self, order):
        def calls(wrap):
            arrays = [xp.zeros(1), xp.zeros(1)]

            def f(a):
                a += 1
                return arrays[0] * 1

            wrapped = wrap(f)
            return [wrapped(arrays[which]) for which in order], arrays

        assert_same(calls(xp.jit), calls(lambda f: f))

    def test_writing_to_one_of_two_overlapping_inputs_is_refused(self):
        @xp.jit
        def f(a, b):
            a += b

        x = xp.arange(6.0)
        f(x[:3], x[3:])
        f(x[::2], x[1::2])
        before = values(x)
        with pytest.raises(ValueError, match="shares memory"):
            f(x[:3], x[2:5])
        assert values(x) == before

    def test_writing_to_a_read_only_input_is_refused(self):
        def f(a, b):
            a += 1
            b += 1

        a = xp.zeros(2)
        with pytest.raises(ValueError, match="read-only"):
            xp.jit(f)(a, xp.broadcast_to(xp.zeros(()), (2,)))
        assert values(a) == [0, 0]

    def test_inputs_can_swap(self):
        def swap(a, b):
            held = xp.asarray(a, copy=True)
            a[...] = b
            b[...] = held

        run_both(swap, xp.arange(37.0), -xp.arange(37.0))

    def test_a_closed_over_numpy_array_is_read_afresh(self):
        table = np.ones(2)
        f = xp.jit(lambda x: x * xp.asarray(table) * float(xp.asarray(table)[1]))
        assert values(f(xp.ones(2))) == [1, 1]
        table[:] = 2, 3
        assert values(f(xp.ones(2))) == [6, 9]

    def test_a_numpy_buffer_may_be_refilled_or_written_inside(self):
        def f(x):
            buffer = np.zeros(2)
            for step in (1, 2):
                buffer[:] = step
                x = x + xp.asarray(buffer)
            total = xp.asarray(np.zeros(2))
            total += x
            return total

        jitted = run_both(f, xp.ones(2))
        assert values(jitted(xp.ones(2))) == [4, 4]

    def test_writing_to_a_closed_over_numpy_array_is_refused(self):
        table = np.ones(2)

        def f(x):
            xp.asarray(table)[...] = x

        with pytest.raises(ValueError, match="outside the function"):
            xp.jit(f)(xp.zeros(2))


class TestViews:
    def test_a_write_through_a_view_reaches_its_base(self):
        def f(x, y):
            x[1:, :] += y
            x.T[0, :] = 7
            row = xp.flip(x, axis=1)[2, :]
            row *= 2
            return x + 0

        run_both(f, xp.reshape(xp.arange(12.0), (3, 4)), xp.ones(4))

    def test_reading_another_view_after_a_write_raises(self):
        def f(x):
            view = x[:2]
            x += 1
            return view * 1

        with pytest.raises(RuntimeError, match="another view"):
            xp.jit(f)(xp.zeros(3))

    def test_a_write_to_a_reshaped_input_is_refused(self):
        def f(x):
            xp.reshape(x, (-1,))[0] = 1

        with pytest.raises(RuntimeError, match="copy first"):
            xp.jit(f)(xp.zeros((2, 2)))

    def test_a_write_to_a_broadcast_is_refused(self):
        def f(x):
            xp.broadcast_to(x + 1, (2, 2))[0, 0] = 1

        with pytest.raises(ValueError, match="read-only"):
            xp.jit(f)(xp.zeros(2))

    def test_elements_are_copies(self):
        def swap(x):
            x[0], x[1] = x[1], x[0]

        run_both(swap, xp.arange(3))


class TestValues:
    def test_creation_is_symbolic(self):
        f = xp.jit(lambda x: xp.eye(20_000)[:3, :3] + xp.zeros((20_000, 20_000))[:3, :3] + x)
        tracemalloc.start()
        result = f(xp.ones(3))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 100e6
        assert_same(result, xp.eye(3) + 1)

    def test_a_value_that_needs_no_input_can_be_read(self):
        def f(x):
            steps = xp.arange(4)
            return x[steps > 1] * float(xp.sum(steps)) if xp.any(steps == 3) else x

        run_both(f, xp.arange(4.0))

    @pytest.mark.parametrize(
        "read", [bool, float, int, complex, np.asarray, xp.to_numpy, pickle.dumps, lambda x: x[x > 0], xp.unique_values]
    )
    def test_other_values_raise_and_the_trace_goes_on(self, read):
        @xp.jit
        def f(x):
            with pytest.raises((TypeError, ValueError), match=r"xp\.where"):
                read(xp.sum(x))
            assert repr(x) == "Array(<traced>, shape=(2,), dtype=float64)"
            return x + 1

        assert values(f(xp.ones(2))) == [2, 2]

    def test_capabilities_tell_the_truth(self):
        capabilities = xp.__array_namespace_info__().capabilities
        inside = xp.jit(capabilities)()
        assert not inside["boolean indexing"] and not inside["data-dependent shapes"]
        assert capabilities()["boolean indexing"]

    @pytest.mark.parametrize(
        "use", [lambda x: x + 1, xp.sum, xp.exp, lambda x: x[0], lambda x: x[:1], xp.to_numpy, doubled, xp.sort]
    )
    def test_an_escaped_tracer_raises(self, use):
        kept = []
        xp.jit(lambda x: kept.append(x + 1))(xp.ones(2))
        with pytest.raises(RuntimeError, match="after that call ended"):
            use(kept[0])
        with pytest.raises(RuntimeError, match="after that call ended"):
            xp.jit(lambda: use(kept[0]))()

    def test_other_threads_stay_eager(self):
        shared, seen = xp.ones(2), []

        @xp.jit
        def f():
            shared[...] += 1
            thread = threading.Thread(target=lambda: seen.append(float(xp.sum(shared * 2))))
            thread.start()
            thread.join()

        f()
        assert seen == [4] and values(shared) == [2, 2]


@pytest.mark.parametrize("size", [3, 50_000])
@pytest.mark.parametrize("dtype", [xp.float64, xp.complex128])
def test_results_are_writable_and_independent(size, dtype):
    @xp.jit
    def f(x):
        y = x + 1
        views = x[::-1], xp.reshape(y, (1, -1)), xp.broadcast_to(x, (2, size)), xp.real(x)
        return x, y, y, *views, xp.asarray([1, 2]), xp.ones(())

    x = xp.zeros(size, dtype=dtype)
    arrays = [xp.to_numpy(each) for each in (x, *f(x), *f(x))]
    for position, array in enumerate(arrays):
        assert array.flags.writeable
        assert not any(np.shares_memory(array, other) for other in arrays[:position])


def test_a_result_that_is_also_written_to_an_input_is_separate():
    def f(x):
        x += 1
        return x

    x = xp.zeros(2)
    result = xp.jit(f)(x)
    x += 1
    assert values(result) == [1, 1]


class TestStaticArguments:
    def test_they_are_keyed_by_type_and_value(self):
        f, traces = counting(lambda value: repr(value))
        given = [1, 1.0, True, 0.0, -0.0, (1,), (1.0,), {1: 0}, {True: 0}]
        assert [f(value) for value in given * 2] == [repr(value) for value in given * 2]
        assert len(traces) == len(given)

    def test_nan_does_not_retrace(self):
        f, traces = counting(lambda value: None)
        f(float("nan")), f(float("nan"))
        assert len(traces) == 1

    def test_new_values_and_strides_do_not_retrace(self):
        f, traces = counting(lambda x, lr: x * lr)
        x = xp.arange(4.0)
        assert values(f(x[:2], xp.asarray(2.0))) == [0, 2]
        assert values(f(x[::2], xp.asarray(3.0))) == [0, 6]
        assert len(traces) == 1

    @pytest.mark.parametrize("value", [{1}, bytearray(1), object(), collections.deque(), np.random.default_rng(0)])
    def test_mutable_objects_are_refused(self, value):
        with pytest.raises(TypeError, match=r"(?s)options\.0 .*tree\.register"):
            xp.jit(lambda x, options: x)(xp.ones(1), [value])

    def test_functions_and_modules_are_accepted(self):
        f = xp.jit(lambda x, g, module: g(x) * module.pi)
        assert values(f(xp.ones(1), doubled, np)) == values(f(xp.ones(1), lambda x: x + 1, xp)) == [2 * np.pi]

    @pytest.mark.parametrize(
        "change",
        [
            lambda s: setattr(s, "x", s.x + 1),
            lambda s: setattr(s, "count", 1),
            lambda s: setattr(s, "new", 1),
            lambda s: s.items.append(1),
        ],
    )
    def test_changing_an_argument_raises_and_leaves_it_alone(self, change):
        @dataclasses.dataclass
        class State:
            x: xp.Array
            count: int
            items: list

        x = xp.ones(1)
        state = State(x, 0, [])
        with pytest.raises(ValueError, match="changed"):
            xp.jit(change)(state)
        assert state.x is x and vars(state).keys() == {"x", "count", "items"} and (state.count, state.items) == (0, [])

    def test_repeated_retracing_warns_once_and_names_the_argument(self):
        f = xp.jit(lambda x, rate: x * rate)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for step in range(25):
                f(xp.ones(2), 0.5 + step)
        (warning,) = caught
        assert "because rate changed" in str(warning.message) and warning.filename == __file__

    def test_the_default_device_is_part_of_the_key(self):
        f = xp.jit(lambda: xp.ones(2))
        assert str(f().device) == "cpu"
        with xp.default_device("sim:gpu"):
            assert str(f().device) == "sim:gpu"


def test_an_inner_jitted_function_is_inlined():
    identity = xp.jit(lambda x: x)

    def outer(x):
        y = identity(x)
        y += 1
        return doubled(y) + x

    assert run_both(outer, xp.ones(2)).explain(xp.ones(2)).startswith("1 kernel, 0 library calls")


def test_errors_are_those_of_eager_code():
    for f in (lambda x: x + xp.ones(3), lambda x: x + xp.arange(2), lambda x: x @ xp.ones((3, 3)), lambda x: x[2]):
        with pytest.raises((TypeError, ValueError, IndexError)) as eager:
            f(xp.ones(2))
        with pytest.raises(eager.type) as traced:
            xp.jit(f)(xp.ones(2))
        assert str(traced.value) == str(eager.value)


class TestCalling:
    def test_numpy_arrays_come_back_as_numpy_and_are_written_in_place(self):
        def f(module, x):
            x += 1
            return {"total": module.sum(x), "kind": module.__name__}

        x = np.zeros(3)
        result = xp.jit(f)(np, x)
        assert type(result["total"]) is np.ndarray and result == {"total": 3, "kind": "xparray"}
        assert x.tolist() == [1, 1, 1]

    def test_mixed_arguments_give_xparray_results(self):
        assert type(xp.jit(xp.add)(np.ones(2), xp.ones(2))) is xp.Array

    @pytest.mark.parametrize("odd", [np.arange(3, dtype=">f8"), np.zeros(25, np.uint8)[1:].view(np.float64)])
    def test_numpy_arrays_that_need_a_copy_can_be_read_but_not_written(self, odd):
        np.testing.assert_array_equal(doubled(odd), odd * 2)
        with pytest.raises(ValueError, match="read-only"):
            xp.jit(lambda x: x.__iadd__(1))(odd)

    def test_keywords_methods_and_pickling(self):
        @dataclasses.dataclass
        class Scale:
            factor: xp.Array

            @xp.jit
            def apply(self, x, *, shift=0):
                return self.factor * x + shift

        assert values(Scale(xp.asarray(3.0)).apply(xp.ones(1), shift=1)) == [4]
        assert pickle.loads(pickle.dumps(xp.jit(xp.negative)))(xp.asarray(1)) == -1
        assert doubled.__name__ == "doubled"
