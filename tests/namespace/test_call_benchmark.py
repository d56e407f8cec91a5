"""The per-call benchmark leaves nothing out, and its calls give NumPy's answers."""

import ast
import inspect
import re

import pytest

import xparray as xp
from benchmarks import eager
from benchmarks.calls import CALLS, operands

EVERY_CALL = [call for members in CALLS.values() for call in members]
NOT_IN_NUMPY = {
    *("custom_jvp", "hessian", "jvp"),
    *("custom_vjp", "grad", "jacobian", "jit", "stop_gradient", "value_and_grad", "vjp"),
    *("default_device", "strictness", "synchronize", "from_native", "to_native", "to_numpy"),
    *("cond", "debug_nans", "fori_loop", "remat", "scan", "vmap", "while_loop"),
    *("extra.check", "extra.erf", "extra.erfc", "extra.is_tracing", "extra.is_compiling", "extra.is_differentiated"),
    *("restrict", "extra.errstate", "extra.callback", "extra.debug_print"),
    *("extra.as_one_op", "extra.is_mapping", "extra.lanes_sharing"),
}


def test_every_public_function_is_called():
    modules = {"": xp, "linalg.": xp.linalg, "fft.": xp.fft, "extra.": xp.extra}
    public = {
        prefix + name
        for prefix, module in modules.items()
        for name in module.__all__
        if callable(function := getattr(module, name)) and not inspect.isclass(function)
    }
    assert public - set(re.findall(r"xp\.([\w.]+)\(", " ".join(EVERY_CALL))) == NOT_IN_NUMPY


def test_every_attribute_and_operator_is_used(monkeypatch):
    used = set()

    def noting(name, function):
        return lambda *args, **kwargs: used.add(name) or function(*args, **kwargs)

    members = {
        name: each for name, each in vars(xp.Array).items() if inspect.isfunction(each) or type(each) is property
    }
    for name, member in members.items():
        spy = property(noting(name, member.fget)) if type(member) is property else noting(name, member)
        monkeypatch.setattr(xp.Array, name, spy)
    scope = operands(xp)
    for call in EVERY_CALL:
        exec(call, scope if isinstance(ast.parse(call).body[0], ast.Expr) else operands(xp))
    # No scalar can reach `__rmatmul__`. The others refuse on the CPU, or serve `pickle` and `copy`.
    unused = {"__rmatmul__", "__init__", "__cuda_array_interface__", "__deepcopy__", "__getstate__", "__setstate__"}
    assert members.keys() - used <= unused


@pytest.mark.parametrize("family", CALLS)
def test_the_calls_give_numpys_answers(family):
    for call in CALLS[family]:
        eager.check_call(call)


def test_a_filter_chooses_families_and_calls(monkeypatch, capsys):
    monkeypatch.setattr(eager, "ROUNDS", 1)
    eager.calls(["extra", "a.T"], every_row=True)
    assert f"| all | {len(CALLS['extra']) + 1} |" in capsys.readouterr().out
