"""`checkpoint.read`, on files as other programs write them."""

import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import xparray as xp
from tests.training.support import host, import_torch
from xparray import checkpoint, nn


def written(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def entry(code, shape, *offsets):
    return {"dtype": code, "shape": shape, "data_offsets": offsets}


NARROW = {
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    "F6_E3M2": ml_dtypes.float6_e3m2fn,
    "F6_E2M3": ml_dtypes.float6_e2m3fn,
    "F4": ml_dtypes.float4_e2m1fn,
}


@pytest.mark.parametrize("code", NARROW)
def test_every_value_of_a_narrow_float_becomes_its_float32(tmp_path, code):
    bits = ml_dtypes.finfo(NARROW[code]).bits
    codes = np.arange(1 << bits, dtype=np.uint16 if bits > 8 else np.uint8)
    data = codes.tobytes()
    if bits < 8:
        data = sum(each << bits * each for each in codes.tolist()).to_bytes(bits * codes.size // 8, "little")
    header = {"w": entry(code, [2, codes.size // 2], 1, 1 + len(data)), "odd": entry("U8", [], 0, 1)}
    found = host(checkpoint.read(written(tmp_path / "w", header, b"\7" + data))["w"])
    with np.errstate(invalid="ignore"):
        expected = codes.view(NARROW[code]).astype(np.float32).reshape(2, -1)
    np.testing.assert_array_equal(found, expected, strict=True)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("device", ["cpu", "sim:gpu"])
def test_the_standards_dtypes_stay_and_can_be_written_to(tmp_path, device):
    names = set(xp.__array_namespace_info__().dtypes()) - {"complex128"}
    tensors = {f"{name} {shape}": np.ones(shape, name) for name in names for shape in [(), (0, 2), (2, 3)]}
    safetensors.numpy.save_file(tensors, tmp_path / "w", {"format": "pt"})
    found = checkpoint.read(str(tmp_path / "w"), device)
    assert found.keys() == tensors.keys()
    for name, array in found.items():
        assert array.device == xp.Device(device)
        np.testing.assert_array_equal(host(array), tensors[name], strict=True)
        array[...] = xp.zeros_like(array)
    assert host(checkpoint.read(tmp_path / "w")["int8 ()"]) == 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_pytorchs_files_load_into_a_module(tmp_path, dtype):
    torch = import_torch()
    from safetensors.torch import save_file

    weights = torch.nn.Conv2d(2, 3, 2).to(getattr(torch, dtype)).state_dict()
    save_file(weights, tmp_path / "w")
    layer = nn.Conv2d(2, 3, 2)
    layer.load_state_dict(checkpoint.read(tmp_path / "w"))
    np.testing.assert_array_equal(host(layer.weight), weights["weight"].double())


def test_a_checkpoint_is_verified_and_gives_complex_arrays_back(tmp_path):
    path = tmp_path / "run"
    checkpoint.save(path, {"z": xp.asarray(1 + 2j), "pair": xp.ones(2), "epoch": 3})
    assert {name: host(x).tolist() for name, x in checkpoint.read(path).items()} == {"z": 1 + 2j, "pair": [1, 1]}
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    with pytest.raises(ValueError, match="checkpoint.read: .*run: tensor '(z|pair)' is damaged"):
        checkpoint.read(path)
    path.write_bytes(path.read_bytes().replace(b"xparray.format", b"xparray.forma_"))
    with pytest.raises(ValueError, match="header is damaged"):
        checkpoint.read(path)


@pytest.mark.parametrize(
    ("header", "size", "message"),
    [
        ({"w": entry("BF16", [4], 0, 8)}, 7, "truncated in tensor 'w'"),
        ({"w": entry("BF16", [4], 0, 8)}, 9, "damaged"),
        ({"w": entry("BF16", [5], 0, 8)}, 8, "damaged"),
        ({"w": entry("BF16", [-4], 0, 8)}, 8, "damaged"),
        ({"w": entry("F33", [2], 0, 8)}, 8, "F33"),
        ({"w": entry("F4", [3], 0, 2)}, 2, "damaged"),
        ({"w": entry("U8", [8], 0, 8), "v": entry("U8", [4], 4, 8)}, 8, "damaged"),
        ({"w": entry("U8", [0, 2**63], 0, 0)}, 0, "tensor 'w' cannot be read"),
        ({"w": entry("U8", [1] * 70, 0, 1)}, 1, "tensor 'w' cannot be read"),
        ({"w": ["U8", [1], [0, 1]]}, 1, "damaged|cannot be read"),
        ([], 0, "damaged"),
    ],
)
def test_a_corrupt_file_is_refused(tmp_path, header, size, message):
    with pytest.raises(ValueError, match=f"checkpoint.read: .*({message})"):
        checkpoint.read(written(tmp_path / "w", header, bytes(size)))


@pytest.mark.parametrize("data", [b"", b"\1", b"version 1\noid sha256:0\n", b"PK\3\4" + bytes(99), bytes(8)])
def test_a_file_of_another_kind_is_refused(tmp_path, data):
    (tmp_path / "w").write_bytes(data)
    with pytest.raises(ValueError, match="not a checkpoint"):
        checkpoint.read(tmp_path / "w")


def test_a_dtype_that_the_device_lacks_is_refused(tmp_path):
    with pytest.raises(ValueError, match="tensor 'w' is float64, which 'sim:float32' lacks"):
        checkpoint.read(written(tmp_path / "w", {"w": entry("F64", [], 0, 8)}, bytes(8)), "sim:float32")


def test_a_missing_file_and_a_trace_are_refused(tmp_path):
    with pytest.raises(FileNotFoundError):
        checkpoint.read(tmp_path / "w")
    with pytest.raises(RuntimeError, match="Call it outside"):
        xp.jit(lambda: checkpoint.read(tmp_path / "w"))()
