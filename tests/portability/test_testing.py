import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import xparray as xp
from xparray.testing import assert_close, available_devices, check_grads, check_portable

ROOT = Path(__file__).parents[2]


def test_assert_close_accepts():
    x = xp.asarray([1.0, 0.0, xp.inf, xp.nan], device="sim:lazy")
    assert_close(x + 1e-16, x)
    assert_close(x, xp.to_numpy(x))
    assert_close({"a": (x, None, 0.1 + 0.2)}, {"a": ([1, 0, xp.inf, xp.nan], None, 0.3)})
    assert_close(xp.ones(1, device="sim:float32"), xp.ones(1), check_dtype=False, check_device=False)
    assert_close(xp.asarray([3], dtype=xp.uint8), xp.asarray([4], dtype=xp.uint8), atol=1)
    assert_close(x[:2], [x[0], 0])
    assert_close(xp.ones((0, 2)), np.ones((0, 2)))


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (xp.ones(1), xp.ones(1, dtype=xp.float32), "dtype is float64, expected float32"),
        (xp.ones(1), np.ones(1, int), "dtype is float64, expected int64"),
        (xp.ones(2), 1.0, r"shape is \(2,\), expected \(\)"),
        (xp.ones(1), xp.ones(1, device="sim:gpu"), "device is 'cpu', expected 'sim:gpu'"),
        (xp.asarray([1.0, 2.0, 5.0]), [1.0, 2.1, 3.0], r"2 of 3 values .* at \(2,\), is 5.0, expected 3.0"),
        (xp.asarray([1e300, 1.0]), [1e300, 1.001], "1 of 2 values"),
        (xp.asarray(1e-30), 2e-30, "1 of 1 values"),
        (xp.asarray([xp.inf, xp.nan, 1]), [-xp.inf, 1, xp.nan], "3 of 3 values"),
        (xp.asarray(1 + 1j), 1 - 1j, "1 of 1 values"),
        (xp.asarray(2**62), 2**62 + 1, "do not agree exactly"),
        (xp.asarray([True]), [False], "do not agree exactly"),
        (np.ones(1), xp.ones(1), "expected an xparray array, got ndarray"),
        (xp.ones(1), None, "got an array, expected None"),
        ({"w": [xp.ones(1), "a"]}, {"w": [xp.ones(1), "b"]}, r"actual\['w'\]\[1\]: got 'a', expected 'b'"),
        ((xp.ones(1),), (xp.ones(1), xp.ones(1)), "the trees differ"),
    ],
)
def test_assert_close_rejects(actual, expected, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, expected)


def test_assert_close_options():
    with pytest.raises(AssertionError):
        assert_close(xp.asarray(xp.nan), xp.nan, equal_nan=False)
    with pytest.raises(AssertionError):
        assert_close(xp.asarray([1, 1e-30]), [1, 2e-30], atol=0)
    with pytest.raises(ValueError, match="assert_close: rtol must not be negative"):
        assert_close(xp.ones(1), xp.ones(1), rtol=-1)
    with pytest.raises(TypeError, match="assert_close: atol must be a number"):
        assert_close(xp.ones(1), xp.ones(1), atol="1e-3")


@pytest.mark.parametrize("device", available_devices(), ids=str)
def test_check_grads_tells_right_from_wrong(device):
    x = xp.linspace(0.5, 2, 5, dtype=xp.float32, device=device)
    check_grads(lambda p, n: {"y": xp.sin(p["x"]) ** n, "z": xp.exp(1j * p["x"])}, {"x": x}, 2, order=2)
    check_grads(xp.multiply, (x, x))
    with pytest.raises(AssertionError, match=r"order 1 for args\[1\]\['x'\] is wrong"):
        check_grads(lambda a, p: a + p["x"] + 0.05 * xp.stop_gradient(p["x"]), 2 * x, {"x": x})


def test_check_grads_sees_small_and_second_order_errors():
    x = xp.linspace(0.5, 2, 1000)

    def first_order_only(x):
        frozen = xp.stop_gradient(x)
        return frozen**2 + 2 * frozen * (x - frozen)

    check_grads(first_order_only, x)
    with pytest.raises(AssertionError, match="order 2"):
        check_grads(first_order_only, x, order=2)
    with pytest.raises(AssertionError, match="order 1"):
        check_grads(lambda x: 1e-20 * (x + 1e-4 * xp.stop_gradient(x)), x)
    with pytest.raises(AssertionError, match="grad gives nan"), np.errstate(all="ignore"):
        check_grads(lambda x: xp.sqrt(x - x), x)


def test_check_grads_with_numbers_of_many_sizes():
    check_grads(xp.log, xp.asarray([1e-6, 1.0, 1e3]))
    check_grads(xp.sin, xp.asarray([1e5, 1.0]))
    with pytest.raises(AssertionError, match="grad gives 0,"):
        check_grads(lambda x: xp.stop_gradient(x) + 1e7, xp.ones(3))


def test_check_grads_leaves_arguments_alone_and_refuses_nothing_to_check():
    def in_place(x):
        x *= 3.0
        return x * x

    x = xp.ones(2)
    check_grads(in_place, x)
    assert_close(x, [1.0, 1.0])
    with pytest.raises(TypeError, match="no argument is a floating-point array"):
        check_grads(xp.sin, 1.0)
    with pytest.raises(TypeError, match="returns no floating-point array"):
        check_grads(xp.argmax, x)
    with pytest.raises(ValueError, match="order must be at least 1"):
        check_grads(xp.sin, x, order=0)


def report_of(f, *args, **options):
    with pytest.raises(AssertionError) as failure:
        check_portable(f, *args, **options)
    return str(failure.value)


def test_check_portable_passes_portable_code_and_leaves_arguments_alone():
    def scale(state, factor):
        state["x"] *= factor
        return state["x"] + state["same"], "done"

    x = xp.asarray([1.0, 2.0])
    check_portable(scale, {"x": x, "same": x}, 3)
    check_portable(xp.negative, np.ones(2))
    check_portable(lambda: xp.ones(2))
    assert_close(x, [1.0, 2.0])


def test_check_portable_says_where_and_why():
    x = xp.asarray([1.0, -2.0])
    assert report_of(lambda x: x + xp.ones(2), x).split("\n")[1] == "on sim:gpu, sim:gpu under jit:"
    check_portable(lambda x: x + xp.ones(2), x, as_default=True)
    report = report_of(lambda x: xp.astype(x, xp.float64), x)
    assert f"on sim:float32, sim:float32 under jit:\n    ValueError at {__file__}:" in report
    report = report_of(lambda x: x[x > 0], x)
    assert "on cpu under jit" in report
    assert "on sim:lazy" in report
    assert "TypeError" in report_of(lambda x: x + xp.arange(2, device=x.device), x)


def test_check_portable_without_jit():
    def summary(x):
        return float(xp.sum(x[x > 0] / 3)), x.dtype

    check_portable(summary, xp.asarray([1.1, -2.0, 0.7]), devices=["sim:gpu", "sim:float32"], jit=False)
    assert "on sim:lazy:" in report_of(summary, xp.ones(2), jit=False)


def test_check_portable_allows_for_the_rounding_of_inputs_but_not_for_jumps():
    x = xp.asarray([1.0, 3, 2, 5, 4, 4.5, 1, 0.5])
    check_portable(lambda x: x - xp.mean(x), 1 + x / 1000)
    check_portable(lambda x: xp.sum(x - xp.mean(x)), x / 3)
    assert "result: 8 of 8" in report_of(lambda x: xp.floor(x) + 0.01 * len(str(x.device)), x, devices=["sim:float32"])


def test_check_portable_sees_silent_differences():
    x = xp.asarray([1.0, -2.0])
    assert "on sim:float32, sim:float32 under jit:\n    result: 2 of 2 values" in report_of(lambda x: x + 1e9 - 1e9, x)
    assert "result: device is 'cpu'" in report_of(lambda x: xp.zeros(2), x, devices=["sim:gpu"])
    assert "args[0]: 2 of 2" in report_of(lambda x: x.__setitem__(..., len(str(x.device))), x, devices=["sim:gpu"])


def test_the_plugin_is_light_until_its_fixture_is_used(tmp_path):
    (tmp_path / "test_light.py").write_text(
        "import sys\nHEAVY = {'numpy', 'xparray'} & set(sys.modules)\ndef test_light():\n    assert not HEAVY\n"
    )
    (tmp_path / "test_used.py").write_text(
        "import pytest, xparray as xp\n"
        "def test_each(xp_device):\n    assert xp.ones(1, device=xp_device).device is xp_device\n"
        "@pytest.mark.parametrize('xp_device', ['sim:lazy'], indirect=True)\n"
        "def test_chosen(xp_device):\n    assert xp_device == xp.Device('sim:lazy')\n"
    )
    (tmp_path / "check_settings.py").write_text(
        "import xparray as xp\n"
        "def test_narrowed():\n"
        "    found = xp.__array_namespace_info__().capabilities()\n"
        "    assert found == {'boolean indexing': False, 'data-dependent shapes': True}\n"
        "    assert hasattr(xp, 'fft') and not hasattr(xp, 'linalg')\n"
    )
    (tmp_path / "test_yours.py").write_text(
        "import pytest\n"
        "@pytest.fixture(params=['mine'])\ndef xp_device(request):\n    return request.param\n"
        "def test_own(xp_device):\n    assert xp_device == 'mine'\n"
    )
    plugins = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]

    def run(*options):
        command = [sys.executable, "-m", "pytest", "-v", "-p", plugins["pytest_xparray"], *options]
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(ROOT)}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    def passed(*options):
        done = run(*options)
        assert done.returncode == 0, done.stdout + done.stderr
        return [line.split()[0].partition("::")[2] for line in done.stdout.splitlines() if "PASSED" in line]

    each = [f"test_each[{device}]" for device in available_devices()]
    assert passed() == ["test_light", *each, "test_chosen[sim:lazy]", "test_own[mine]"]
    assert passed("--xp-device=sim:gpu", "-k", "each") == ["test_each[sim:gpu]"]
    settings = ("--xp-api-version=2023.12", "--xp-extensions=fft", "--xp-no-boolean-indexing")
    assert passed(*settings, "check_settings.py") == ["test_narrowed"]
    assert "--xp-device: device: there is no device named 'tpu'" in run("--xp-device=tpu").stderr
