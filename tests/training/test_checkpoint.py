import collections
import dataclasses
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import xparray as xp
from tests.training.support import DEVICES, assert_close, host, snapshot
from xparray import checkpoint, nn, optim
from xparray.random import default_rng

VERSION_1 = Path(__file__).with_name("version1.safetensors")
VERSION_2 = Path(__file__).with_name("version2.safetensors")


def new_run(seed, device="cpu"):
    """A small training run. The file of each version holds ``new_run(0)`` after three steps."""
    model = nn.MLP([2, 3, 1], dropout=0.2, rng=seed, device=device)
    opt = optim.AdamW(model, 0.1 + seed, nesterov=True, loss_scale=2.0, schedule=optim.CosineDecay(9))
    return {"model": model, "opt": opt, "rng": default_rng(seed, device=device), "step": 0, "losses": []}


def one_step(model, opt, rng):
    x = rng.random((4, 2))
    loss, grads = xp.value_and_grad(lambda m: nn.mse_loss(m(x), x[:, :1]))(model)
    opt.step(model, grads)
    return loss


def advance(run, steps, step=one_step):
    for _ in range(steps):
        run["losses"].append(host(step(run["model"], run["opt"], run["rng"])).item())
        run["step"] += 1
    return run


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@pytest.mark.parametrize(("device", "step"), [*[(device, one_step) for device in DEVICES], ("cpu", xp.jit(one_step))])
def test_a_resumed_run_continues_bit_for_bit(path, device, step):
    run = advance(new_run(0, device), 2, step)
    checkpoint.save(path, run)
    resumed = new_run(1, device)
    checkpoint.load(path, resumed)
    assert snapshot(advance(resumed, 2, step)) == snapshot(advance(run, 2, step))
    assert resumed["step"] == 4 and resumed["losses"] == run["losses"]
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("sample", [VERSION_1, VERSION_2])
def test_every_version_still_opens(sample):
    loaded, expected = checkpoint.load(sample, new_run(1)), advance(new_run(0), 3)
    for leaf, reference in zip(xp.tree.leaves(loaded), xp.tree.leaves(expected), strict=True):
        assert_close(leaf, reference, 1e-12)


def test_every_dtype_and_layout(path):
    base = xp.reshape(xp.arange(6), (2, 3))
    arrays = [xp.astype(base, dtype).T for dtype in xp.__array_namespace_info__().dtypes().values()]
    arrays += [xp.asarray(1 + 2j), xp.asarray(-0.0), xp.zeros((0, 2), dtype=xp.complex64), xp.flip(base), host(base)]
    checkpoint.save(path, arrays)
    loaded = checkpoint.load(path, [xp.ones_like(each) for each in arrays[:-1]] + [np.ones((2, 3), int)])
    assert [host(each).tobytes() for each in loaded] == [host(each).tobytes() for each in arrays]
    checkpoint.save(path, base)
    assert_close(checkpoint.load(path, xp.zeros_like(base)), base)


def test_the_file_is_plain_safetensors(path):
    model = nn.Linear(2, 3)
    checkpoint.save(path, model)
    assert np.array_equal(safetensors.numpy.load_file(path)["weight"], host(model.weight))
    safetensors.numpy.save_file({"weight": np.ones((3, 2))}, path)
    with pytest.raises(ValueError, match="load_state_dict"):
        checkpoint.load(path, model)
    safetensors.numpy.save_file({}, path, {"xparray.format": "2"})
    with pytest.raises(ValueError, match="newer xparray"):
        checkpoint.load(path, model)


def test_python_values(path):
    @dataclasses.dataclass
    class Progress:
        best: float
        shape: tuple

    checkpoint.save(path, {"progress": Progress(0.1, (2,)), "note": "x"})
    assert checkpoint.load(path, {"progress": Progress(float("inf"), (2,)), "note": None}) == {
        "progress": Progress(0.1, (2,)),
        "note": "x",
    }
    with pytest.raises(ValueError, match="'progress.shape.0' is 2 in the file and 3"):
        checkpoint.load(path, {"progress": Progress(0.0, (3,)), "note": None})
    with pytest.raises(TypeError, match="'rng' is a Generator"):
        checkpoint.save(path, {"rng": np.random.default_rng(0)})
    with pytest.raises(ValueError, match="'a.b' is already taken"):
        checkpoint.save(path, {"a.b": 1, "a": {"b": 2}})


@pytest.mark.parametrize(
    "kind", [collections.namedtuple("Run", "progress"), dataclasses.make_dataclass("Run", ["progress"], slots=True)]
)
def test_a_dict_inside_a_container_with_slots_is_restored(path, kind):
    checkpoint.save(path, kind({"epoch": 3}))
    assert checkpoint.load(path, kind({"epoch": 0})).progress == {"epoch": 3}


@pytest.mark.parametrize("array", [np.array(["a"]), np.ones(1, np.float16), np.ones(1, np.dtype("f8").newbyteorder())])
def test_a_numpy_array_outside_the_standard_is_named(path, array):
    with pytest.raises(TypeError, match="'odd' is a NumPy ndarray of"):
        checkpoint.save(path, {"odd": array})


def test_a_list_of_numbers_takes_its_saved_length(path):
    checkpoint.save(path, ([0.5, np.float32(0.25), float("inf")], [], np.int64(3)))
    history, stale = [], [1, 2]
    checkpoint.load(path, (history, stale, 3))
    assert history == [0.5, 0.25, float("inf")] and stale == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tree: tree.update(b=xp.zeros(4)), r"'b' has shape \(3,\) in the file and \(4,\)"),
        (lambda tree: tree.update(b=xp.zeros(3, dtype=xp.float32)), "'b' has dtype float64 in the file and float32"),
        (lambda tree: tree.update(c=xp.zeros(3)), "lacks the tensors .'c'"),
        (lambda tree: tree.pop("b"), "no place for the tensors .'b'"),
        (lambda tree: tree.update(b=tree["a"]), "'a' and 'b' are tied"),
        (lambda tree: tree.update(b=xp.broadcast_to(xp.zeros(1), (3,))), "'b' is read-only"),
    ],
)
def test_a_mismatched_file_changes_nothing(path, change, message):
    checkpoint.save(path, {"a": xp.ones(3), "b": xp.full(3, 2.0), "step": 5})
    tree = {"a": xp.zeros(3), "b": xp.zeros(3), "step": 0}
    change(tree)
    with pytest.raises(ValueError, match=message):
        checkpoint.load(path, tree)
    assert not host(tree["a"]).any() and tree["step"] == 0


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "truncated in tensor 'b'"),
        (lambda data: data[:-30], "truncated in tensor 'a'"),
        (lambda data: data[:20], "truncated before its first tensor"),
        (lambda data: b"", "truncated before its first tensor"),
        (lambda data: data[:-1] + b"\x01", "tensor 'b' is damaged"),
        (lambda data: data[:8] + b"?" + data[9:], "damaged"),
    ],
)
def test_a_damaged_file_changes_nothing(path, damage, message):
    checkpoint.save(path, {"a": xp.ones(3), "b": xp.ones(3)})
    path.write_bytes(damage(path.read_bytes()))
    tree = {"a": xp.zeros(3), "b": xp.zeros(3)}
    with pytest.raises(ValueError, match=message):
        checkpoint.load(path, tree)
    assert not host(tree["a"]).any()


def test_no_flipped_bit_loads_other_data(path):
    def blank():
        return {"a": xp.zeros(1, dtype=xp.int32), "z": xp.zeros((1, 0), dtype=xp.complex64), "epoch": 0, "log": []}

    def state(tree):
        return host(tree["a"]).tolist(), tree["epoch"], list(tree["log"])

    saved = blank() | {"a": xp.asarray([7], dtype=xp.int32), "epoch": 12345, "log": [0.5, "x", True]}
    checkpoint.save(path, saved)
    data, tree = path.read_bytes(), blank()
    with path.open("r+b", buffering=0) as file:
        for bit in range(8 * len(data)):
            damaged = bytearray(data)
            damaged[bit // 8] ^= 1 << bit % 8
            file.seek(0)
            file.write(damaged)
            try:
                checkpoint.load(path, tree)
            except ValueError as error:
                assert "Nothing was changed" in str(error) and state(tree) == ([0], 0, [])
            else:
                assert state(tree) == state(saved)
                tree = blank()


def rewrite_header(path, change, version):
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    if version == 1:
        header["__metadata__"]["xparray.format"] = "1"
        del header["__metadata__"]["xparray.checksum"]
    header[change[0]].update(change[1])
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data[end:])


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    "change",
    [
        ("b", {"dtype": "BF16", "shape": [8]}),
        ("b", {"dtype": "F8_E4M3", "shape": [16]}),
        ("b", {"dtype": "I64"}),
        ("b", {"shape": [2] + [1] * 70}),
        ("b", {"data_offsets": [0, 16]}),
        ("b", {"data_offsets": [8, 24]}),
        ("empty", {"shape": [0, 2**62]}),
        ("__metadata__", {"xparray.tensors": "{}"}),
        ("__metadata__", {"xparray.values": '{"step": {"a": 1}}'}),
        ("__metadata__", {"xparray.values": "[" * 100_000}),
    ],
)
def test_a_wrong_header_is_refused_before_any_tensor_is_read(path, change, version, monkeypatch):
    checkpoint.save(path, {"a": xp.ones(2), "b": xp.ones(2), "empty": xp.ones(0), "step": 5})
    rewrite_header(path, change, version)
    monkeypatch.setattr(checkpoint, "_checksum", lambda stored: pytest.fail("a tensor was read"))
    with pytest.raises(ValueError, match="Nothing was changed"):
        checkpoint.load(path, {"a": xp.zeros(2), "b": xp.zeros(2), "empty": xp.zeros(0), "step": 0})


def test_a_changed_format_number_does_not_turn_off_the_checksum(path):
    checkpoint.save(path, {"epoch": 12345})
    rewrite_header(path, ("__metadata__", {"xparray.format": "1", "xparray.values": '{"epoch": 32345}'}), 2)
    with pytest.raises(ValueError, match="header is damaged"):
        checkpoint.load(path, {"epoch": 0})


def test_a_numpy_array_that_occurs_twice_is_tied(path):
    checkpoint.save(path, [np.ones(2), np.zeros(2)])
    with pytest.raises(ValueError, match="'0' and '1' are tied"):
        checkpoint.load(path, [np.zeros(2)] * 2)


def test_missing_places(path):
    with pytest.raises(FileNotFoundError):
        checkpoint.load(path, xp.ones(1))
    with pytest.raises(FileNotFoundError, match="directory"):
        checkpoint.save(path / "deeper", xp.ones(1))


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on file sizes")
def test_a_save_that_fails_or_is_killed_halfway_leaves_the_previous_file(path):
    checkpoint.save(path, xp.ones(3))
    # Past the size limit a write fails. With the signal's default action, the process is killed on the spot.
    script = """if True:
        import os, resource, signal, sys, xparray as xp
        save = xp.checkpoint.save
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))
        try:
            save(sys.argv[1], xp.zeros(1000))
        except OSError:
            print(os.listdir(os.path.dirname(sys.argv[1])), flush=True)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        save(sys.argv[1], xp.zeros(1000))
    """
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=False)
    assert done.returncode == -signal.SIGXFSZ, done.stderr
    assert done.stdout.strip() == str([path.name])
    assert_close(checkpoint.load(path, xp.zeros(3)), [1, 1, 1])
