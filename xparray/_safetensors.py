"""Reads safetensors files as NumPy arrays. The library checks them, but reads only the dtypes that NumPy has."""

import json
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors

from ._core.backend import HostArray


class _SmallFloat(NamedTuple):
    """A float of at most 8 bits. `special` gives the codes that do not follow the formula."""

    bits: int
    mantissa: int
    bias: int
    special: dict[int, float]

    def values(self) -> HostArray:
        """The value of each code."""
        negative, magnitude = np.divmod(np.arange(1 << self.bits), 1 << (self.bits - 1))
        exponent, fraction = np.divmod(magnitude, 1 << self.mantissa)
        sizes = np.ldexp((exponent > 0) + fraction / (1 << self.mantissa), np.maximum(exponent, 1) - self.bias)
        values: HostArray = np.where(negative, -sizes, sizes).astype(np.float32)
        values[list(self.special)] = list(self.special.values())
        return values


_IEEE_SPECIALS = {0x7C: np.inf, 0xFC: -np.inf} | dict.fromkeys([0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF], np.nan)
_SMALL_FLOATS = {
    "F8_E5M2": _SmallFloat(8, 2, 15, _IEEE_SPECIALS),
    "F8_E4M3": _SmallFloat(8, 3, 7, {0x7F: np.nan, 0xFF: np.nan}),
    "F8_E5M2FNUZ": _SmallFloat(8, 2, 16, {0x80: np.nan}),
    "F8_E4M3FNUZ": _SmallFloat(8, 3, 8, {0x80: np.nan}),
    "F6_E3M2": _SmallFloat(6, 2, 3, {}),
    "F6_E2M3": _SmallFloat(6, 3, 1, {}),
    "F4": _SmallFloat(4, 1, 1, {}),
}


def _decoded(code: str, data: HostArray) -> HostArray:
    """A tensor's bytes as a flat array of a dtype of the standard. Every narrower float is exactly a float32."""
    if code == "BOOL":
        return data.astype(bool)
    if code == "F16":
        return data.view("<f2").astype(np.float32)
    if code == "BF16":
        return (data.view("<u2").astype(np.uint32) << 16).view(np.float32)
    if code == "F8_E8M0":  # an exponent alone
        return np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32).take(data)
    if kind := _SMALL_FLOATS.get(code):
        if kind.bits < 8:
            bits = np.unpackbits(data, bitorder="little").reshape(-1, kind.bits)
            data = np.packbits(bits, axis=1, bitorder="little")[:, 0]
        return kind.values().take(data)
    if not code[1:].isdigit():
        raise ValueError(f"its dtype {code} needs a newer xparray")
    return data.view(f"<{code[0].lower()}{int(code[1:]) // 8}")


def _tensor(file: BinaryIO, start: int, name: str, entry: dict[str, Any]) -> HostArray:
    try:
        begin, end = entry["data_offsets"]
        file.seek(start + begin)
        return _decoded(entry["dtype"], np.fromfile(file, np.uint8, end - begin)).reshape(entry["shape"])
    except (ValueError, TypeError) as error:
        raise ValueError(f"tensor {name!r} cannot be read: {error}.") from error


def read_file(path: Path) -> tuple[dict[str, HostArray], dict[str, str]]:
    """A file's tensors and its metadata. A ValueError says what is wrong with it."""
    with path.open("rb") as file:
        try:
            with safetensors.safe_open(path, framework="numpy"):
                pass
        except safetensors.SafetensorError as error:
            raise ValueError(damage(path, error)) from error
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        metadata, start = header.pop("__metadata__", None) or {}, file.tell()
        return {name: _tensor(file, start, name, entry) for name, entry in header.items()}, metadata


def damage(path: Path, error: Exception) -> str:
    """Say what is wrong with a file that safetensors refused, since its own message names no tensor."""
    size = path.stat().st_size
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        if 8 + header_size > size:
            return "the file is truncated before its first tensor, or is not a checkpoint."
        try:
            header = json.loads(file.read(header_size))
            ends = sorted((entry["data_offsets"][1], name) for name, entry in header.items() if name != "__metadata__")
            cut = next(name for end, name in ends if 8 + header_size + end > size)
        except (ValueError, TypeError, LookupError, AttributeError, StopIteration, RecursionError):
            return f"the file is damaged, or is not a checkpoint ({error})."
    return f"the file is truncated in tensor {cut!r}."
