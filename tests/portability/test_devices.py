"""The simulated devices refuse what they should, and tell the truth about it."""

import copy
import pickle

import numpy as np
import pytest

import xparray as xp

SIMULATED = ["sim:gpu", "sim:float32", "sim:lazy"]
info = xp.__array_namespace_info__()

READS = {
    "bool": lambda i: bool(i[0]),
    "int": lambda i: int(i[0]),
    "float": lambda i: float(i[0]),
    "complex": lambda i: complex(i[0]),
    "index": lambda i: [0, 1, 2][i[0]],
    "format": lambda i: f"{i[0]:d}",
    "slice bound": lambda i: i[: i[0]],
    "size": lambda i: xp.zeros((i[0],)),
}
VALUE_DEPENDENT_SHAPES = {
    "mask": lambda i: i[i > 0],
    "masked store": lambda i: i.__setitem__(i > 0, i[:2]),
    "nonzero": xp.nonzero,
    "repeat": lambda i: xp.repeat(i, i),
    "unique_all": xp.unique_all,
    "unique_counts": xp.unique_counts,
    "unique_inverse": xp.unique_inverse,
    "unique_values": xp.unique_values,
    "bincount": xp.extra.bincount,
}


@pytest.mark.parametrize("name", SIMULATED)
def test_listed_only_while_default(name):
    device = xp.Device(name)
    assert device not in info.devices()
    with xp.default_device(name):
        assert device in info.devices()
        assert info.default_device() == xp.zeros(1).device == device
    assert device not in info.devices()


@pytest.mark.parametrize("level", ["raise", "allow"])
@pytest.mark.parametrize("name", SIMULATED)
def test_no_implicit_way_to_numpy_or_to_another_device(name, level):
    x, host = xp.ones(2, device=name), xp.ones(2, dtype=xp.float32)
    with xp.strictness(level):
        for convert in (np.asarray, np.mean, np.sin, lambda x: np.array([x, x]), lambda x: np.ones(2) + x, memoryview):
            with pytest.raises(TypeError):
                convert(x)
        for mix in (xp.add, xp.matmul, lambda *both: xp.concat(both), lambda x, y: xp.where(x > 0, y, y)):
            with pytest.raises(ValueError, match="different devices"):
                mix(x, host)
        with pytest.raises(ValueError, match="different devices"):
            x[xp.asarray([0])]
        with pytest.raises(ValueError, match="different devices"):
            x[...] = host


@pytest.mark.parametrize("name", SIMULATED)
def test_explicit_ways_work(name):
    x = xp.asarray([1, 2], device=name)
    assert xp.to_numpy(x).tolist() == np.from_dlpack(x, device="cpu").tolist() == [1, 2]
    for same in (
        pickle.loads(pickle.dumps(x)),
        copy.deepcopy(x),
        xp.from_dlpack(x),
        x.to_device("cpu").to_device(name),
    ):
        xp.testing.assert_close(same, x)
    x.to_device("cpu")[0] = 5
    xp.testing.assert_close(x, [1, 2])


@pytest.mark.parametrize("name", ["cpu", *SIMULATED])
def test_dtypes_tell_the_truth(name):
    listed = info.dtypes(device=name)
    assert set(info.dtypes()) - set(listed) == ({"float64", "complex128"} if name == "sim:float32" else set())
    for label, dtype in info.dtypes().items():
        for make in (
            lambda dtype: xp.zeros(1, dtype=dtype, device=name),
            lambda dtype: xp.astype(xp.ones(1, device=name), dtype),
            lambda dtype: xp.ones(1, dtype=dtype).to_device(name),
            lambda dtype: xp.asarray(np.asarray(xp.ones(1, dtype=dtype)), device=name),
        ):
            if label in listed:
                assert make(dtype).dtype == dtype
            else:
                with pytest.raises(ValueError, match=f"has no {label}"):
                    make(dtype)
    made = [xp.asarray(number, device=name).dtype for number in (1.0, 1j, 1)] + [
        xp.argmax(xp.ones(1, device=name)).dtype
    ]
    kinds = ("real floating", "complex floating", "integral", "indexing")
    assert info.default_dtypes(device=name) == dict(zip(kinds, made))


@pytest.mark.parametrize(
    "expression",
    [
        *("xp.empty(2)", "xp.eye(2)", "xp.full(2, 1j)", "xp.arange(0.0, 2)", "xp.linspace(0, 1j, 3)"),
        *("xp.asarray([1, 2.0])", "xp.asarray([i[0], 0.5])", "xp.zeros(1, dtype=float)"),
        *(
            "xp.fft.fftfreq(4)",
            "xp.fft.rfft(x)",
            "xp.fft.rfft(i)",
            "xp.linalg.eig(m)",
            "xp.linalg.inv(xp.eye(2, dtype=int))",
        ),
        *("i / 2", "i * 0.5", "i * 1j", "i + x", "x * np.float64(2)", "xp.sin(i)", "xp.mean(i)", "xp.std(i)"),
        *("xp.concat([i, x])", "xp.where(i > 0, i, x)", "xp.where(i > 0, i, 0.5)", "xp.clip(x, i)", "i @ x"),
        *("xp.astype(i, xp.uint64) + i", "xp.extra.bincount(i, x)", "xp.extra.einsum('i,i', i, x)", "xp.extra.erf(i)"),
    ],
)
def test_double_precision_never_appears_on_the_float32_device(expression):
    with xp.default_device("sim:float32"), xp.strictness("allow"):
        result = eval(expression, {"xp": xp, "np": np, "i": xp.arange(2), "x": xp.ones(2), "m": xp.eye(2)})
    for array in xp.tree.leaves(result):
        assert array.dtype in (xp.float32, xp.complex64)
        assert xp.to_numpy(array).dtype in (np.float32, np.complex64)


@pytest.mark.parametrize("use", [*READS, *VALUE_DEPENDENT_SHAPES])
def test_only_the_lazy_device_hides_values(use):
    function = (READS | VALUE_DEPENDENT_SHAPES)[use]
    for name in SIMULATED:
        with xp.default_device(name), xp.strictness("allow"):
            capabilities = info.capabilities()
            assert capabilities["boolean indexing"] == capabilities["data-dependent shapes"] == (name != "sim:lazy")
            if name == "sim:lazy":
                with pytest.raises(ValueError, match="sim:lazy"):
                    function(xp.asarray([1, 0, 2]))
            else:
                function(xp.asarray([1, 0, 2]))


def test_what_keeps_its_shape_works_on_the_lazy_device():
    def shape_keeping(x, i):
        x[x < 0] = 0.0
        table = xp.reshape(x, (2, 2)) + xp.eye(2, device=x.device)
        found = x[i], x[i[0]], xp.isin(i, i[:1]), xp.searchsorted(xp.sort(x), x), xp.repeat(x, 2)
        return found, xp.linalg.solve(table, table.T), xp.linalg.matrix_rank(table), xp.linalg.pinv(table)

    xp.testing.check_portable(shape_keeping, xp.asarray([3.0, -1, 2, 5]), xp.asarray([2, 0]), devices=["sim:lazy"])


def test_jit_grad_and_routines_work_on_every_device():
    def loss(x, labels):
        scores = xp.extra.einsum("ij,kj->ik", xp.extra.pad(x, (0, 1), "reflect")[:3, :], xp.extra.pad(x, (1, 0)))
        totals = xp.extra.bincount(labels, xp.special.logsumexp(scores, axis=1), length=2)
        totals = xp.extra.index_set(xp.extra.index_add(totals, labels, x[:, 0]), labels[:1], x[:1, 1])
        return xp.sum(xp.special.ndtr(totals / 4) + xp.special.expit(totals))

    x, labels = xp.asarray([[0.5, -1.0], [0.25, 1.0], [-0.5, 0.75]]), xp.asarray([1, 0, 0])
    xp.testing.check_grads(loss, x, labels, order=2)
    xp.testing.check_portable(xp.value_and_grad(loss), x, labels)
