"""`restrict`, and namespaces for older revisions."""

import asyncio
import contextvars
import os
import subprocess
import sys
import threading
import warnings
from types import SimpleNamespace

import array_api_compat
import numpy as np
import pytest

import xparray as xp
from xparray._core.restrictions import WATCHED
from xparray._core.revisions import FEATURES, REVISIONS

# Taken before any restriction, as ``from xparray import clip`` would.
IMPORTED = SimpleNamespace(**vars(xp) | {"linalg": SimpleNamespace(**vars(xp.linalg))})
REFUSALS = (TypeError, ValueError, IndexError, RuntimeError)
ADDED = {
    "2022.12": """
        conj(z); imag(z); real(z); isdtype(x.dtype, 'numeric'); take(x, i); fft.rfft(x); fft.fftshift(x); fft.fftfreq(4)
        asarray([1j]); asarray(np.ones(2, complex)); full(2, 1j); zeros(2, dtype=z.dtype); astype(x, z.dtype); abs(z)
        add(z, z); sum(z); concat([z, z]); linspace(0, 1j, 3); finfo(x.dtype).dtype; iinfo(i.dtype).dtype
        linalg.trace(m, dtype=x.dtype); linalg.cross(m, x)
        :z + z; :-z; :complex(x[0]); :bool(x[0]); :int(x[0]); :float(i[0])
    """,
    "2023.12": """
        __array_namespace_info__(); clip(x, 0, 1); copysign(x, x); cumulative_sum(x); hypot(x, x); maximum(x, x)
        minimum(x, x); moveaxis(m, 0, 1); repeat(x, 2); searchsorted(x, x); signbit(x); tile(x, (2,)); unstack(m)
        astype(x, x.dtype, device=x.device); from_dlpack(x, copy=True); tensordot(m, m, axes=([-1], [0]))
        :x.__dlpack__(max_version=(1, 0))
    """,
    "2024.12": """
        count_nonzero(x); cumulative_prod(x); diff(x); nextafter(x, x); reciprocal(x); take_along_axis(x, i)
        where(x > 1, x, 0.0); where(x > 1, 0.0, x); add(x, 1); less(1.0, x); maximum(x, 0.0); bitwise_and(i, 1)
        result_type(x, 1.0); real(x); conj(x); mean(z); fft.fftfreq(4, dtype=x.dtype); fft.rfftfreq(4, dtype=x.dtype)
        :x * 1j; :1j + x; :x[i]; :m[i, i]; :m[0, i]
    """,
    "2025.12": """
        broadcast_shapes((1,), (2,)); isin(i, i); linalg.eig(m); linalg.eigvals(m); searchsorted(x, 1.0)
        expand_dims(x, axis=(0, 1)); permute_dims(m, (-1, 0))
        :x[...] = xp.astype(x, xp.float32)
    """,
}
# A colon marks a use of the array object, rather than of the namespace.
CASES = [
    (revision, call.strip())
    for revision, lines in ADDED.items()
    for call in lines.strip().replace("\n", ";").split(";")
]


def operands(device="cpu"):
    values = {"x": [1.0, 2.0, 3.0], "i": [1, 0, 2], "z": [1j, 2, 3], "m": np.eye(3) + 1}
    return {name: xp.asarray(each, device=device) for name, each in values.items()}


def run(call, namespace, arrays):
    exec(call[1:] if call[0] == ":" else f"xp.{call}", {"xp": namespace, "np": np, **arrays})


def before(revision):
    return REVISIONS[REVISIONS.index(revision) - 1]


@pytest.mark.parametrize(("revision", "call"), CASES)
def test_a_feature_is_refused_until_the_revision_that_added_it(revision, call):
    is_tolerated = call.startswith(("conj(x)", "permute_dims")) or "freq(4, dtype" in call
    expected = pytest.warns if is_tolerated else pytest.raises
    kinds = xp.PortabilityWarning if is_tolerated else REFUSALS
    for device in ("cpu", "sim:gpu"):
        arrays = operands(device)
        with xp.restrict(api_version=revision):
            run(call, xp, arrays)
        for namespace in (xp, IMPORTED):
            with (
                xp.restrict(api_version=before(revision)),
                expected(kinds, match=f"added in revision {revision}"),
            ):
                run(call, namespace, arrays)
    assert "clip" in vars(xp)


@pytest.mark.parametrize(("revision", "call"), [case for case in CASES if case[1][0] != ":" and case[1].endswith(")")])
def test_an_older_namespace_warns_of_a_newer_feature(revision, call):
    arrays = operands()
    run(call, arrays["x"].__array_namespace__(api_version=revision), arrays)
    with pytest.warns(xp.PortabilityWarning, match=f"added in revision {revision}") as caught:
        run(call, arrays["x"].__array_namespace__(api_version=before(revision)), arrays)
    assert {warning.filename for warning in caught} == {"<string>"}
    run(call, xp, arrays)


def test_the_table_names_real_functions():
    others = ("operator", "dtype", "capabilities", "devices")
    for function in {name for feature in FEATURES.values() for name in feature.functions} - set(others):
        assert any(hasattr(home, function) for home in (xp, xp.linalg, xp.fft, xp.Array))


def test_an_older_namespace_is_one_object_that_reports_its_revision():
    x = xp.ones(2)
    older = array_api_compat.array_namespace(x, x + 1, api_version="2023.12")
    assert (older.__array_api_version__, xp.__array_api_version__) == ("2023.12", "2025.12")
    assert older.sin is xp.sin and older.float32 is xp.float32 and "sum" in dir(older)
    with xp.restrict(api_version="2023.12"), pytest.raises(ValueError, match="restricted to 2023.12"):
        x.__array_namespace__(api_version="2024.12")


def test_newer_names_are_absent_so_that_code_can_fall_back():
    with xp.restrict(api_version="2023.12"):
        assert xp.__array_api_version__ == "2023.12"
        assert hasattr(xp, "clip") and not hasattr(xp, "diff") and not hasattr(xp.linalg, "eig")
        assert not hasattr(xp, "concatenate")
        exec("from xparray import *\nfrom xparray import diff", {})
    with xp.restrict(api_version="2021.12"):
        assert not hasattr(xp, "fft") and not hasattr(xp, "complex64")
        assert np.from_dlpack(xp.ones(1)).tolist() == [1.0]
    assert xp.__array_api_version__ == "2025.12"


def test_results_are_those_of_the_revision():
    x, info = xp.ones((2, 2), dtype=xp.float32), xp.__array_namespace_info__()
    for revision in REVISIONS:
        with xp.restrict(api_version=revision):
            kinds = {type(xp.broadcast_arrays(x, x)), type(xp.meshgrid(x[0, :])), type(info.devices())}
            assert kinds == {tuple if revision == "2025.12" else list}
            assert ("max dimensions" in info.capabilities()) == (revision >= "2024.12")
            dtypes = {reduce(x).dtype for reduce in (xp.sum, xp.prod, xp.linalg.trace, xp.jit(xp.sum))}
            assert dtypes == {xp.float32 if revision >= "2023.12" else xp.float64}
            assert xp.linalg.vector_norm(x, ord=1).dtype == xp.special.logsumexp(x).dtype == xp.float32


@pytest.mark.parametrize("kept", [(), ("linalg",), ("fft",)])
def test_extensions_switch_off_separately(kept):
    calls = {"linalg": "det(m) outer(x,x) cross(x,x) vector_norm(x) solve(m,x) trace(m)", "fft": "rfft(x) fftfreq(2)"}
    arrays = operands()
    with xp.restrict(extensions=kept):
        assert float(xp.vecdot(arrays["x"], arrays["x"])) == 14
        for extension, listed in calls.items():
            assert hasattr(xp, extension) == (extension in kept)
            for call in listed.split():
                if extension in kept:
                    run(f"{extension}.{call}", IMPORTED, arrays)
                else:
                    with pytest.raises(RuntimeError, match=f"{extension} extension .* switched off"):
                        run(f"{extension}.{call}", IMPORTED, arrays)


@pytest.mark.parametrize("setting", ["boolean_indexing", "data_dependent_shapes"])
def test_capabilities_switch_off_separately(setting):
    calls = {
        "boolean_indexing": [":x[x > 1]", ":x[x > 1] = 0.0"],
        "data_dependent_shapes": ["nonzero(x)", "unique_values(x)", "unique_all(x)", "repeat(x, i)"],
    }
    with xp.restrict(**{setting: False}), xp.strictness("allow"):
        found = xp.__array_namespace_info__().capabilities()
        assert [found["boolean indexing"], found["data-dependent shapes"]] == [name != setting for name in calls]
        assert bool(xp.all(xp.repeat(xp.ones(1), 2) > 0))
        for call in calls.pop(setting):
            with pytest.raises(RuntimeError, match="switched off"):
                run(call, xp, operands())
        for call in calls.popitem()[1]:
            run(call, xp, operands())


def test_none_leaves_a_setting_as_it_is():
    with xp.restrict(api_version="2023.12", extensions=()), xp.restrict(boolean_indexing=False):
        assert xp.__array_api_version__ == "2023.12" and not hasattr(xp, "fft")
        with xp.restrict(api_version="2025.12", extensions=["fft"]):
            assert hasattr(xp, "isin") and hasattr(xp, "fft")
            assert not xp.__array_namespace_info__().capabilities()["boolean indexing"]


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"api_version": "2023"}, ValueError),
        ({"api_version": 2023.12}, ValueError),
        ({"extensions": ["special"]}, ValueError),
        ({"extensions": False}, TypeError),
        ({"boolean_indexing": "no"}, TypeError),
    ],
)
def test_bad_settings_are_refused(settings, error):
    with pytest.raises(error, match="restrict: "), xp.restrict(**settings):
        pass


def test_a_restriction_belongs_to_its_thread_or_task():
    seen, watched = [], set(WATCHED)

    async def later():
        return xp.__array_api_version__, hasattr(xp, "diff")

    async def main():
        with xp.restrict(api_version="2022.12"):
            task = asyncio.create_task(later())
            look = lambda: seen.append((xp.__array_api_version__, xp.diff(xp.arange(3)).shape))  # noqa: E731
            thread = threading.Thread(target=contextvars.Context().run, args=(look,))
            thread.start()
            thread.join()
        return await later(), await task

    assert asyncio.run(main()) == (("2025.12", True), ("2022.12", False))
    assert seen == [("2025.12", (2,))]
    assert watched >= WATCHED


def test_the_process_default():
    program = "import xparray as xp; print(xp.__array_api_version__); xp.special.erf(xp.ones(2)); xp.diff"
    for value, printed, message in [("2023.12", "2023.12\n", "added in revision 2024.12"), ("new", "", "XPARRAY_API")]:
        environment = os.environ | {"XPARRAY_API_VERSION": value}
        done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
        assert done.stdout == printed and message in done.stderr


@pytest.mark.parametrize("transform", [xp.jit, xp.grad, lambda f: xp.jit(xp.grad(f))])
@pytest.mark.parametrize("f", [xp.reciprocal, lambda x: xp.maximum(x, 0.0)])
def test_transforms_do_not_reuse_a_trace_from_other_rules(transform, f):
    transformed, x = transform(f), xp.asarray(2.0)
    expected = float(transformed(x))
    with xp.restrict(api_version="2023.12"), pytest.raises(REFUSALS, match="2024.12"):
        transformed(x)
    assert float(transformed(x)) == expected


def test_our_own_routines_work_under_the_narrowest_rules():
    def program():
        x = xp.reshape(xp.random.default_rng(0).standard_normal((12,)), (3, 4))
        layer = xp.nn.Linear(4, 2, rng=xp.random.default_rng(1))

        def loss(x):
            chosen = xp.sum(xp.sort(x)[:, 1:]) + xp.prod(x) + xp.max(x) + xp.sum(xp.abs(x) ** 1.5) + xp.std(x)
            return chosen + xp.sum(xp.special.logsumexp(xp.nn.relu(layer(x))) + xp.special.erf(x))

        return xp.grad(loss)(x), xp.jit(xp.grad(loss))(x), xp.extra.pad(x, 1), xp.extra.einsum("ij,kj", x, x)

    with xp.restrict("2021.12", (), False, False), xp.strictness("pedantic"):
        found = program()
    xp.testing.assert_close(found, program())


def test_check_portable_takes_the_settings():
    x = xp.asarray([1.0, 2.0])
    xp.testing.check_portable(xp.diff, x, api_version="2024.12", jit=False)
    with pytest.raises(AssertionError, match="diff: this function was added in revision 2024.12"):
        xp.testing.check_portable(xp.diff, x, api_version="2023.12", jit=False)
    with warnings.catch_warnings(action="ignore"), pytest.raises(AssertionError, match="conj: support for real"):
        xp.testing.check_portable(xp.conj, x, api_version="2023.12", jit=False)
    with pytest.raises(AssertionError, match="fft extension"):
        xp.testing.check_portable(lambda x: xp.fft.rfft(x), x, extensions=(), jit=False)
