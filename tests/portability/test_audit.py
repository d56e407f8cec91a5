import json
import os
import subprocess
import sys
import textwrap
from importlib import metadata
from pathlib import Path

import pytest

import xparray as xp
from xparray.testing.audit import main

ROOT = Path(__file__).parents[2]
HEADER = "import numpy as np, xparray as xp\n"


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Writes a program, whose own lines are numbered from 2."""
    monkeypatch.chdir(tmp_path)

    def write(source, name="program.py"):
        (tmp_path / name).write_text(HEADER + textwrap.dedent(source).lstrip("\n"))
        return name

    return write


@pytest.fixture
def audit(script, capsys):
    def run(source, *options):
        status = main([*options, "--json", script(source)])
        return status, json.loads(capsys.readouterr().out)

    return run


def brief(report):
    return [(each["line"], each["kind"], each["function"], each["count"]) for each in report["findings"]]


def test_one_run_finds_every_line(audit):
    status, report = audit("""
        table = xp.reshape(xp.arange(6), (2, 3))
        for _ in range(3):
            row = table[0] / 2
        xp.zeros(2, dtype=float)
        print("not JSON")
    """)
    assert (status, report["program_status"], report["stopped"]) == (1, 0, None)
    assert brief(report) == [
        (4, "non-portable", "__getitem__", 3),
        (4, "non-portable", "divide", 3),
        (5, "non-portable", "zeros", 1),
    ]
    assert report["findings"][2]["remedy"] == "Use xp.float64."
    assert report["findings"][2]["source"] == "xp.zeros(2, dtype=float)"


def test_transfers_and_syncs_are_listed_but_do_not_fail(audit):
    status, report = audit(
        """
        x = xp.asarray(np.arange(4))
        if x[0] > 0: pass
        x[x > 1], xp.nonzero(x), xp.unique_values(x)
        xp.to_numpy(x), np.from_dlpack(x, device="cpu"), str(x)
        host = x.to_device("cpu")
        int(host[0]), np.asarray(host)
        xp.extra.bincount(x), xp.extra.check(x >= 0, "negative")
        """,
        "--device=sim:gpu",
    )
    assert status == 0
    assert [each[:3] for each in brief(report)] == [
        (2, "transfer", "asarray"),
        (3, "sync", "bool"),
        *[(4, "sync", name) for name in ("__getitem__", "nonzero", "unique_values")],
        *[(5, "transfer", name) for name in ("__dlpack__", "repr", "to_numpy")],
        (6, "transfer", "to_device"),
        *[(8, "sync", name) for name in ("bincount", "check")],
    ]
    assert {each["count"] for each in report["findings"]} == {1}


@pytest.mark.parametrize(
    ("device", "line", "kind", "function"),
    [
        ("cpu", "np.cov(x)", "transfer", "numpy.asarray"),
        ("sim:gpu", "np.cov(x)", "non-portable", "numpy.asarray"),
        ("sim:lazy", "float(x[0])", "non-portable", "float"),
        ("sim:lazy", "x[x > 0]", "non-portable", "__getitem__"),
        ("sim:float32", "xp.zeros_like(xp.astype(x, xp.float64))", "non-portable", "astype"),
    ],
)
def test_it_gets_past_what_a_device_refuses(audit, device, line, kind, function):
    _, report = audit(f"x = xp.ones(2)\n{line}\nxp.arange(1) * 0.5", "--device", device)
    assert [each[:3] for each in brief(report)] == [(3, kind, function), (4, "non-portable", "multiply")]


def test_threads_jit_and_grad_are_audited(audit):
    _, report = audit(
        """
        import threading
        def work():
            assert str((xp.arange(2) * 0.5).device) == "sim:gpu"
        thread = threading.Thread(target=work); thread.start(); thread.join()
        xp.jit(lambda x: x[0])(xp.ones((2, 2)))
        xp.grad(lambda x: xp.sum(x * (x > 0)))(xp.ones(2))
        """,
        "--device=sim:gpu",
    )
    assert [each[0] for each in brief(report)] == [4, 6, 7]


def test_the_programs_own_strictness_blocks_hold(audit):
    _, report = audit("""
        with xp.strictness("allow"):
            xp.arange(2) * 0.5
        with xp.strictness("raise"):
            xp.arange(2) * 0.5
    """)
    assert brief(report) == []
    assert (report["stopped"]["line"], report["stopped"]["error"]) == (5, "TypeError")


@pytest.mark.parametrize("device", ["cpu", "sim:float32"])
@pytest.mark.parametrize(
    ("expression", "function", "remedy"),
    [
        ("x.sum(0)", "sum", "Use xp.sum."),
        ("x.astype(xp.int8)", "astype", "Use xp.astype."),
        ("x.real", "real", "Use xp.real."),
        ("xp.ones(len(x))", "len", "Use x.shape[0]."),
        ("xp.concatenate([x, x])", "concatenate", "Use xp.concat."),
        ("xp.linalg.norm(x)", "norm", "vector_norm"),
        ("xp.einsum('ij->j', x)", "einsum", "Use xparray.extra.einsum."),
        ("xp.median(x)", "median", "Use xparray.extra.median."),
        ("xp.zeros(2, dtype=xp.bool_)", "bool_", "Use xp.bool."),
        ("xp.std(x, ddof=1)", "std", "std(x, /, *, axis=None, correction=0.0, keepdims=False)"),
        ("xp.max(x, 1)", "max", "max(x, /, *, axis=None"),
        ("xp.sqrt(2.0)", "sqrt", "xp.asarray"),
        ("np.ones(3, np.float32) + x", "add", "xp.asarray"),
        ("x[[1, 0], [0, 2]]", "__getitem__", "xp.asarray"),
        ("xp.ones(3, dtype=xp.float32, device='cpu') * x.to_device('sim:float32')", "multiply", "device=x.device"),
    ],
)
def test_numpy_stands_in_for_what_would_stop_the_program(audit, device, expression, function, remedy):
    for_numpy = expression.replace(".to_device('sim:float32')", "")
    _, report = audit(
        f"""
        x = xp.reshape(xp.arange(6, dtype=xp.float32), (2, 3))
        found = {expression}
        expected = eval({for_numpy!r}, dict(np=np, xp=np, x=xp.to_numpy(x)))
        xp.testing.assert_close(found, expected, check_dtype=False)
        assert str(found.device) == {"sim:float32" if for_numpy != expression else device!r}
        """,
        f"--device={device}",
    )
    assert report["stopped"] is None
    (finding,) = [each for each in report["findings"] if each["kind"] == "non-portable"]
    assert (finding["line"], finding["function"], finding["count"]) == (3, function, 1)
    assert remedy in finding["remedy"]


def test_writes_through_numpys_spellings_hold(audit):
    _, report = audit("""
        x = same = xp.zeros(4)
        x.reshape(2, 2)[0, :] = 1.0
        x[[2]] = 2.0
        x += np.ones(4)
        assert x is same and len(x) == 4
        xp.testing.assert_close(x, [2, 2, 3, 1])
    """)
    assert report["stopped"] is None
    assert [each[0] for each in brief(report)] == [3, 4, 5, 6]


def test_probes_are_not_uses(audit):
    status, report = audit("""
        import contextlib, pickle
        x = xp.ones(2)
        assert not (hasattr(x, "astype") or hasattr(xp, "median") or getattr(x, "copy", None) or hasattr(x, "__len__"))
        assert len(list(x)) == 2 and pickle.loads(pickle.dumps(xp.sum)) is xp.sum
        try:
            len(x), 1 / 0
        except TypeError:
            pass
        with contextlib.suppress(AttributeError):
            x.copy(), 1 / 0
        try:
            xp.sqrt(2.0), 1 / 0
        except (KeyError, TypeError):
            pass
    """)
    assert (status, brief(report)) == (0, [])


@pytest.mark.parametrize(
    ("line", "message"), [("xp.ones(2) + xp.ones(3)", "add: shapes"), ("xp.asarray('a')", "asarray: ")]
)
def test_what_numpy_has_no_answer_for_stops_the_program(audit, line, message):
    status, report = audit(line)
    assert (status, brief(report)) == (1, [])
    assert report["stopped"]["message"].startswith(message)


def test_code_that_asks_whether_an_array_is_lazy_hears_the_truth(audit):
    source = "from array_api_compat import is_lazy_array\nassert is_lazy_array(xp.ones(2))"
    status, report = audit(source, "--device=sim:lazy")
    assert (status, brief(report)) == (0, [])


def test_a_loop_is_one_finding(audit):
    _, report = audit("for end in range(3, 9): xp.ones(2)[:end]")
    assert brief(report) == [(2, "non-portable", "__getitem__", 6)]


@pytest.mark.parametrize("device", ["cpu", "sim:gpu", "sim:float32", "sim:lazy"])
def test_xparrays_own_code_is_never_reported(audit, device):
    status, report = audit(
        """
        x, i = xp.linspace(0.1, 0.9, 4), xp.asarray([1, 0, 1, 3])
        def loss(x):
            x = xp.extra.index_add(xp.extra.pad(x, 1, "wrap"), i, x)[:4]
            table = xp.extra.einsum("i,j", x, x) + xp.eye(4)
            parts = xp.special.softmax(table), xp.linalg.inv(table), xp.sort(x)[i], xp.abs(xp.fft.rfft(x)), xp.prod(x)
            return sum(xp.sum(part) for part in (*parts, xp.extra.bincount(i, x, length=4), xp.special.ndtr(i)))
        xp.testing.assert_close(xp.jit(xp.grad(loss))(x), xp.grad(loss)(x), rtol=1e-3)
        xp.testing.check_grads(xp.sin, x)
        """,
        f"--device={device}",
    )
    assert (status, brief(report)) == (0, [])


def test_the_text_report_and_a_program_that_stops(script, capsys):
    name = script("x = xp.arange(2) * 0.5\nfloat(x[0])\nx.frobnicate()\nx * True")
    assert main([name]) == 1
    printed = capsys.readouterr()
    assert "program.py:2: x = xp.arange(2) * 0.5\n    1x multiply: a Python float and int64" in printed.out
    assert "xp.astype(x, xp.float64)" in printed.out
    assert "program.py:3: float(x[0])\n    1x sync, float" in printed.out
    assert "stopped at program.py:4" in printed.out
    assert printed.out.endswith("1 non-portable line, 0 with a transfer, 1 with a host sync.\n")
    assert "AttributeError" in printed.err


def test_the_program_runs_as_under_python_and_leaves_no_trace(script):
    script("def halve(x): return x / 2", "audited_helper.py")
    name = script("""
        import sys, audited_helper
        assert __name__ == "__main__" and sys.argv[1:] == ["--json", "-m", "3"]
        audited_helper.halve(xp.arange(2))
        sys.exit(3)
    """)
    before = sys.argv[:], sys.path[:], dict(os.environ), dict(vars(xp.Array)), xp.sum, xp.__doc__
    assert main(["--device", "sim:gpu", "--only", name, name, "--json", "-m", "3"]) == 3
    assert main(["--only", ".", name, "--json", "-m", "3"]) == 1
    assert (sys.argv, sys.path, dict(os.environ), dict(vars(xp.Array)), xp.sum, xp.__doc__) == before
    assert str(xp.ones(1).device) == "cpu"
    with pytest.raises(TypeError):
        xp.arange(2) / 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["-m"], "name a script"),
        (["missing.py"], "no file 'missing.py'"),
        (["--only", "nowhere", "-m", "pytest"], "no file 'nowhere'"),
        (["--device", "tpu", "-m", "pytest"], "no device named 'tpu'"),
    ],
)
def test_bad_usage(arguments, message, capsys):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def test_the_command_audits_a_pytest_run(script, tmp_path):
    # pytest finds the plugin as it does after an installation, and none of this environment's others.
    installed = tmp_path / "xparray-0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: xparray\nVersion: 0\n")
    (installed / "RECORD").write_text("xparray/__init__.py,,\n")
    (installed / "entry_points.txt").write_text("[pytest11]\npytest_xparray = pytest_xparray\n")
    (tmp_path / "xparray").symlink_to(ROOT / "xparray")  # pytest passes over recorded files that are missing
    others = [f"-pno:{each.name}" for each in metadata.entry_points(group="pytest11") if each.name != "pytest_xparray"]
    script(
        "def test_it(xp_device):\n    x = xp.arange(2, device=xp_device)\n    assert len(x) and xp.all(x / 2 < 1)",
        "test_audited.py",
    )
    command = [sys.executable, "-m", "xparray", "audit", "--json", "--device", "sim:gpu", "-m", "pytest", "-q", *others]
    command += ["-Werror", "--xp-device=sim:gpu", "test_audited.py"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True)
    assert "1 passed" in done.stderr
    assert done.returncode == 1
    assert brief(json.loads(done.stdout)) == [
        (4, "non-portable", "divide", 1),
        (4, "non-portable", "len", 1),
        (4, "sync", "bool", 1),
    ]


def test_it_gets_past_numpys_ufuncs_and_names_their_spelling(audit):
    status, report = audit(
        """
        x = xp.ones(3)
        y = np.exp(x)
        assert float(xp.sum(np.arctan2(y, x))) > 0
        np.sum(y)
        np.add.accumulate(y)
        assert type(np.float32(2) * y) is xp.Array
        """,
        "--device=sim:gpu",
    )
    found = [(each["line"], each["remedy"]) for each in report["findings"] if each["kind"] == "non-portable"]
    assert (status, report["stopped"]) == (1, None)
    spellings = [(3, "Use xp.exp."), (4, "Use xp.atan2."), (5, "Use xp.sum."), (6, "Use xp.cumulative_sum.")]
    assert found == [*spellings, (7, "Convert it first: float(value).")]


def test_an_array_in_our_own_message_is_no_transfer(audit):
    _, report = audit("xp.sum(xp.ones(2), axis=xp.ones((2, 2)))", "--device=sim:gpu")
    assert "Array([[1." in report["stopped"]["message"] and report["findings"] == []


def test_it_reports_what_pedantic_refuses(audit):
    status, report = audit("""
        x = xp.zeros([2])
        xp.asarray([x, x])
        xp.vecdot(x, x, axis=0)
        x * np.float64(2)
    """)
    assert status == 1 and [each["function"] for each in report["findings"]] == [
        "zeros",
        "asarray",
        "vecdot",
        "multiply",
    ]


def test_it_reports_the_oldest_revision_and_takes_restrictions(audit):
    source = """
        x = xp.clip(xp.ones(2), 0, 1)
        xp.where(x > 0, x, 0.0), xp.special.logsumexp(x)
        xp.linalg.outer(x[x > 0], x)
        xp.diff(x) if hasattr(xp, "diff") else xp.reciprocal(x)
    """
    status, report = audit(source)
    assert (status, report["oldest_api_version"]) == (0, "2024.12")
    assert [(each["line"], each["function"]) for each in report["needed_by"]] == [(3, "where"), (5, "diff")]
    status, report = audit(source, "--api-version=2023.12", "--extensions=none", "--no-boolean-indexing")
    found = [(each["line"], each["function"]) for each in report["findings"] if each["kind"] == "non-portable"]
    assert (status, found) == (1, [(3, "where"), (4, "__getitem__"), (4, "outer"), (5, "reciprocal")])
    assert audit("xp.special.logsumexp(xp.ones(2))")[1]["oldest_api_version"] == "2021.12"
    assert hasattr(xp, "diff") and not hasattr(xp.diff, "__wrapped__")
