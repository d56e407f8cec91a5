"""The strictness levels against array-api-strict, on the calls of `spellings`.

`PORTABILITY_STRIDE=1` tries every one of them, rather than each fifth.
"""

import os
import re

import numpy as np
import pytest

import xparray as xp

from .spellings import outcome, spellings

strict = pytest.importorskip("array_api_strict")
STRIDE = int(os.environ.get("PORTABILITY_STRIDE", "5"))
# array-api-strict trips over these, which the standard allows.
ITS_ACCIDENTS = re.compile(r"fftshift\(f0\)")
# It hands these to NumPy unchecked. They mean nothing, or drop part of a value, so "allow" refuses them still.
MEANINGLESS = re.compile(
    r"""(invert|correction|rtol|ord|d|k|step|axes|axis|n|dtype)=  # with a message, below, about that argument
    |1j|np\.complex128|np\.True_|(squeeze|argsort)\(.0|unstack\(np|rfftfreq\(-1|(//|%)\ 0|(<<|>>)\ -1
    |linspace\((0,\ )?([\[(]|range|np\.)""",
    re.VERBOSE,
)


@pytest.fixture(scope="module")
def theirs():
    return {spelling: outcome(strict, spelling) for spelling in spellings()[::STRIDE]}


def failed(result):
    return isinstance(result, Exception)


def test_pedantic_refuses_what_it_refuses(theirs):
    refused = [spelling for spelling, result in theirs.items() if failed(result) and not ITS_ACCIDENTS.search(spelling)]
    with xp.strictness("pedantic"):
        assert [spelling for spelling in refused if not failed(outcome(xp, spelling))] == []
    assert len(refused) > 1000


def test_allow_runs_what_it_runs(theirs):
    with xp.strictness("allow"):
        ours = {spelling: outcome(xp, spelling) for spelling, result in theirs.items() if not failed(result)}
    refused = [spelling for spelling, result in ours.items() if failed(result)]
    assert [spelling for spelling in refused if not MEANINGLESS.search(spelling)] == []
    assert len(refused) < len(ours) / 20
    for spelling, result in ours.items():
        # It ignores `invert`, and takes a NumPy bool for a Python one.
        if type(result) is xp.Array and not re.search(r"empty|invert|np\.True_", spelling):
            np.testing.assert_allclose(xp.to_numpy(result), np.asarray(theirs[spelling]), 1e-6, err_msg=spelling)


@pytest.mark.parametrize(
    "spelling",
    [
        *("xp.zeros([3, 3])", "xp.reshape(m, [9])", "xp.sum(m, axis=[0])", "xp.permute_dims(m, [1, 0])"),
        *("xp.asarray([f, f])", "xp.vecdot(m, m, axis=0)", "xp.linalg.cross(m, m, axis=1)", "xp.max(m, keepdims=1)"),
        *("f * np.float64(2)", "np.float64(2) * f", "f[0] = np.float64(2)", "xp.clip(f, np.float64(2))"),
        *("m[None, ...] = 1.0", "f[i0] = 1.0", "m[i0, :]", "m[i, 0, ...]", "xp.roll(f, np.int64(1))", "f'{f0:.1f}'"),
    ],
)
def test_only_pedantic_refuses_a_convenience(spelling):
    assert not failed(outcome(xp, spelling))
    with xp.strictness("pedantic"):
        assert "\n" in str(outcome(xp, spelling).args[0])  # It gives the portable spelling.


@pytest.mark.parametrize(
    "spelling",
    [
        *("xp.linspace(-3, 4, 5, dtype=xp.int64)", "xp.linspace(f0, i0 + 2, 3)", "xp.linspace(f, 7, 3)"),
        *("xp.arange(i0, i0 + 3)", "xp.arange(f0 * 3)", "xp.zeros(i + 1)", "xp.sort(m, axis=None)"),
        *("m[b, :]", "m[:, b]", "m[b, 1]", "m[..., b]", "m[b, b]", "m[None, m > 1]", "m[1:, b] = 0.0", "m[b, 0] = f0"),
        *("m[np.arange(2), :]", "m[np.eye(3) > 0]", "f[np.arange(2)] = 0.0", "f0[np.True_]", "f[...] = row"),
        *("xp.diff(m, prepend=f0)", "xp.roll(m, (1, 2))", "xp.tensordot(m, m, axes=(1, 0))", "xp.stack(m)"),
        *("xp.clip(f32, f, f)", "xp.fft.hfft(z, norm=None)", "xp.fft.rfftn(m, s=(2,))", "xp.permute_dims(m, None)"),
        *(
            "np.exp(f)",
            "np.sum(m, axis=0)",
            "np.ones(3) * f",
            "np.ones(3) @ f",
            "np.add(f, 1, where=b, out=np.ones(3))",
        ),
    ],
)
def test_lenient_levels_give_numpys_answer(spelling):
    assert failed(outcome(xp, spelling))
    for level in ("allow", "warn"):
        with xp.strictness(level):
            np.testing.assert_allclose(np.asarray(outcome(xp, spelling)), outcome(np, spelling), 1e-14, strict=True)


def test_a_ufunc_neither_leaves_a_device_nor_takes_over_an_operator():
    x = xp.ones(2, dtype=xp.float32, device="sim:gpu")
    with xp.strictness("allow"):
        xp.testing.assert_close(np.float64(3) - x, x + 1)
        xp.testing.assert_close(np.float32(3) > x, x > 0)
        with pytest.raises(TypeError, match="not converted to NumPy"):
            np.exp(x)
        with pytest.raises(TypeError, match="cannot write"):
            np.exp(np.ones(2), out=xp.ones(2))
        with pytest.raises(TypeError, match="numpy.asarray"):
            xp.grad(lambda x: xp.sum(xp.asarray(np.exp(x))))(xp.ones(2))
    with xp.strictness("warn"), pytest.warns(xp.PortabilityWarning, match="numpy.exp"):
        np.exp(xp.ones(2))
