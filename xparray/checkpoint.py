"""Saves trees of arrays, such as models, optimizers and generators, as safetensors files, and restores them in place.
Also reads the safetensors files of other programs.

Format 2: each array is stored under its dotted path, a complex one as real pairs in an extra last axis. The file's
metadata has the format number, each tensor's dtype and CRC-32, the tree's Python numbers and strings, and a CRC-32 of
all these and of the tensors' shapes. Format 1 lacks only the last.
"""

import contextlib
import dataclasses
import functools
import json
import os
import secrets
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors
import safetensors.numpy

import xparray as xp

from ._core.backend import HostArray
from ._safetensors import damage, read_file
from .nn._module import dotted, require_writable

__all__ = ["load", "read", "save"]

T = TypeVar("T")

_FORMAT, _UNSEALED_FORMAT = "2", "1"
_FORMAT_KEY, _TENSORS_KEY, _VALUES_KEY = "xparray.format", "xparray.tensors", "xparray.values"
_SEAL_KEY = "xparray.checksum"
_ROOT_NAME = "value"
_SCALARS = type(None), bool, int, float, str, np.bool_, np.integer, np.floating


def _is_value(node: object) -> bool:
    """Whether JSON holds it. A list of scalars, such as a history of losses, is one value, so its length may change."""
    return isinstance(node, _SCALARS) or (type(node) is list and all(isinstance(each, _SCALARS) for each in node))


def _as_json(values: Any) -> str:
    return json.dumps(values, default=lambda scalar: scalar.item())


def _shared(function: str, name: str, array: HostArray) -> xp.Array:
    try:
        return xp.asarray(array, device="cpu", copy=False)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{function}: {name!r} is a NumPy {type(array).__name__} of {array.dtype}, which cannot be stored.\n"
            "Convert it to a plain array with one of the standard's dtypes, or to a list."
        ) from error


def _require_eager(function: str) -> None:
    if xp.extra.is_tracing():
        raise RuntimeError(f"{function}: files cannot be used under xp.jit or xp.grad.\nCall it outside.")


class _Contents:
    """A tree's arrays and Python values by name."""

    def __init__(self, function: str, tree: Any) -> None:
        _require_eager(function)
        self.arrays: dict[str, xp.Array] = {}
        self.values: dict[str, Any] = {}
        self.paths: dict[str, tuple[Any, ...]] = {}
        shared: dict[int, xp.Array] = {}  # so that a NumPy array that occurs twice is seen to be tied
        for path, leaf in zip(xp.tree.paths(tree, is_leaf=_is_value), xp.tree.leaves(tree, is_leaf=_is_value)):
            name = dotted(path) or _ROOT_NAME
            if name in self.paths or name == "__metadata__":
                raise ValueError(f"{function}: the name {name!r} is already taken.\nRename one of the keys.")
            self.paths[name] = path
            if isinstance(leaf, xp.Array):
                self.arrays[name] = leaf
            elif isinstance(leaf, np.ndarray):
                self.arrays[name] = shared.setdefault(id(leaf), _shared(function, name, leaf))
            elif _is_value(leaf):
                self.values[name] = leaf
            elif not (isinstance(leaf, xp.DType | xp.Device) or hasattr(leaf, "__qualname__")):  # code is not state
                raise TypeError(
                    f"{function}: {name!r} is a {type(leaf).__name__}, which cannot be stored.\n"
                    "Leave it out, or make it a container with xparray.tree.register."
                )


def _dtype_name(array: xp.Array) -> str:
    return next(
        name for name, dtype in xp.__array_namespace_info__().dtypes(device="cpu").items() if dtype == array.dtype
    )


def _as_stored(array: xp.Array) -> HostArray:
    host = np.asarray(xp.to_numpy(array), order="C")
    return host.reshape(-1).view(host.real.dtype).reshape(*host.shape, 2) if host.dtype.kind == "c" else host


def _checksum(stored: HostArray) -> int:
    return zlib.crc32(stored.reshape(-1).data)


def _seal(metadata: dict[str, str], shapes: dict[str, tuple[int, ...]]) -> str:
    """The checksum of the header. It covers those of the tensors, and so the whole file."""
    texts = [metadata.get(key) for key in (_FORMAT_KEY, _TENSORS_KEY, _VALUES_KEY)]
    return str(zlib.crc32(json.dumps([*texts, sorted(shapes.items())]).encode()))


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Write a tree's arrays, from any device, and its Python numbers and strings, to a safetensors file.

    The file is written beside `path` and then renamed, so a save that fails or is killed leaves the previous one
    intact. The settings of modules and optimizers, `lr` and `loss_scale` apart, are code and are not saved.
    """
    contents = _Contents("checkpoint.save", tree)
    tensors = {name: _as_stored(array) for name, array in contents.arrays.items()}
    records = {name: [_dtype_name(contents.arrays[name]), _checksum(stored)] for name, stored in tensors.items()}
    metadata = {_FORMAT_KEY: _FORMAT, _TENSORS_KEY: json.dumps(records), _VALUES_KEY: _as_json(contents.values)}
    metadata[_SEAL_KEY] = _seal(metadata, {name: stored.shape for name, stored in tensors.items()})
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"checkpoint.save: the directory {target.parent} does not exist.\nCreate it first.")
    if target.exists() and not target.is_file():
        raise ValueError(f"checkpoint.save: {path} is not a regular file.\nGive the name of a file.")
    partial = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.partial")
    partial.touch(exist_ok=False)
    try:
        mode = (target if target.exists() else partial).stat().st_mode
        safetensors.numpy.save_file(tensors, partial, metadata)
        _sync(partial, os.O_RDWR)
        partial.chmod(mode)
        os.replace(partial, target)
    except safetensors.SafetensorError as error:
        raise OSError(f"checkpoint.save: {path} could not be written, and is as it was: {error}") from error
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":
        _sync(target.parent, os.O_RDONLY)


@contextlib.contextmanager
def _refusals(function: str, path: Path, outcome: str = "") -> Iterator[None]:
    """Start the message of a ValueError with the function and the file."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{function}: {path}: {error}{outcome}") from error.__cause__


def _is_checkpoint(metadata: dict[str, str]) -> bool:
    """By two keys, so that damage to one does not pass for another program's file."""
    return _FORMAT_KEY in metadata or _TENSORS_KEY in metadata


def _read_metadata(
    metadata: dict[str, str], shapes: dict[str, tuple[int, ...]]
) -> tuple[dict[str, Any], dict[str, Any]]:
    if not _is_checkpoint(metadata):
        remedy = "For plain weights use model.load_state_dict(xp.checkpoint.read(path))."
        raise ValueError(f"the file was not written by checkpoint.save.\n{remedy}")
    if (version := metadata.get(_FORMAT_KEY)) is None:
        raise ValueError("the file's header is damaged: it has no format.")
    if version not in (_FORMAT, _UNSEALED_FORMAT):
        raise ValueError(f"the file has format {version}, which needs a newer xparray.")
    if _SEAL_KEY not in metadata and version == _FORMAT:
        raise ValueError("the file's header has no checksum: it is damaged, or needs a newer xparray.")
    if _SEAL_KEY in metadata and metadata[_SEAL_KEY] != _seal(metadata, shapes):
        raise ValueError("the file's header is damaged: its checksum is wrong.")
    try:
        records = {name: (dtype, checksum) for name, (dtype, checksum) in json.loads(metadata[_TENSORS_KEY]).items()}
        values = dict(json.loads(metadata[_VALUES_KEY]))
        if records.keys() == shapes.keys() and all(map(_is_value, values.values())):
            return records, values
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
        pass
    raise ValueError("the file's metadata is damaged.")


def _check_names(kind: str, stored: Any, wanted: Any) -> None:
    missing, unexpected = [name for name in wanted if name not in stored], sorted(set(stored) - set(wanted))
    problems = [f"the file lacks the {kind} {missing}"] * bool(missing)
    problems += [f"the tree has no place for the {kind} {unexpected}"] * bool(unexpected)
    if problems:
        raise ValueError(", and ".join(problems) + ".")


def _check_type(name: str, entry: Any, recorded: str, target: xp.Array) -> None:
    """Compare a tensor's entry in the header with its place in the tree, without reading it."""
    dtype, shape = np.dtype(_dtype_name(target)), tuple(entry.get_shape())
    real = np.empty(0, dtype).real.dtype
    code = "BOOL" if real.kind == "b" else f"{real.kind.upper()}{8 * real.itemsize}"
    if recorded != dtype.name or entry.get_dtype() != code:
        found = entry.get_dtype() if recorded == dtype.name else recorded
        raise ValueError(f"tensor {name!r} has dtype {found} in the file and {dtype.name} in the tree.")
    if shape != target.shape + (2,) * (dtype.kind == "c"):
        shape = shape[:-1] if dtype.kind == "c" and shape[-1:] == (2,) else shape
        raise ValueError(f"tensor {name!r} has shape {shape} in the file and {target.shape} in the tree.")


def _as_saved(name: str, stored: HostArray, dtype: str, checksum: int) -> HostArray:
    """Undo `_as_stored`, given the tensor's record."""
    if checksum != _checksum(stored):
        raise ValueError(f"tensor {name!r} is damaged: its checksum is wrong.")
    if dtype == stored.dtype.name:
        return stored
    if dtype == f"complex{16 * stored.itemsize}" and stored.dtype.kind == "f" and stored.shape[-1:] == (2,):
        return stored.reshape(-1).view(dtype).reshape(stored.shape[:-1])
    raise ValueError(f"tensor {name!r} is damaged: it was saved as {dtype}.")


def _read(file: Any, contents: _Contents) -> tuple[dict[str, xp.Array], dict[str, Any]]:
    """The file's arrays, one for each that the tree has, and its values. The header is checked whole before any."""
    entries = {name: file.get_slice(name) for name in set(file.keys())}
    shapes = {name: tuple(entry.get_shape()) for name, entry in entries.items()}
    records, values = _read_metadata(file.metadata() or {}, shapes)
    _check_names("tensors", entries, contents.arrays)
    _check_names("values", values, contents.values)
    first_names: dict[int, str] = {}
    for name, target in contents.arrays.items():
        _check_type(name, entries[name], records[name][0], target)
        first = first_names.setdefault(id(target), name)
        if records[first] != records[name]:
            raise ValueError(f"tensors {first!r} and {name!r} are tied in the tree, but differ in the file.")
    arrays = {}
    for name, target in contents.arrays.items():
        host = _as_saved(name, file.get_tensor(name), *records[name])
        if first_names[id(target)] == name:
            arrays[name] = xp.asarray(host, device="cpu")
    return arrays, values


def _setter(tree: Any, path: tuple[Any, ...]) -> Callable[[Any], None] | None:
    """A function that replaces the leaf at `path`, if it is held by a dict, a list or a mutable dataclass."""
    holder = tree
    try:
        for key in path[:-1]:
            if isinstance(holder, dict) or not isinstance(key, str):
                holder = holder[key]
            elif isinstance(holder, tuple) or dataclasses.is_dataclass(holder):  # which may have no __dict__
                holder = getattr(holder, key)
            else:
                holder = vars(holder)[key]
    except (LookupError, TypeError, AttributeError):
        return None
    if path and isinstance(holder, dict | list):
        return lambda value: holder.__setitem__(path[-1], value)
    if path and not getattr(getattr(holder, "__dataclass_params__", None), "frozen", True):
        return lambda value: setattr(holder, path[-1], value)
    return None


def _setters(tree: Any, contents: _Contents, values: dict[str, Any]) -> list[tuple[Callable[[Any], None], Any]]:
    """For each saved value that differs from the tree's, a function that restores it, and the value."""
    changed = [name for name, value in contents.values.items() if _as_json(value) != json.dumps(values[name])]
    setters: list[tuple[Callable[[Any], None], Any]] = []
    for name in changed:
        current = contents.values[name]
        if isinstance(current, list) and isinstance(values[name], list):
            setters.append((functools.partial(current.__setitem__, slice(None)), values[name]))
            continue
        setter = _setter(tree, contents.paths[name])
        if setter is None:
            found = f"{name!r} is {values[name]!r} in the file and {current!r} in the tree"
            raise ValueError(f"{found}, where it cannot be replaced.\nKeep it in a dict or a list.")
        setters.append((setter, values[name]))
    return setters


def load(path: str | os.PathLike[str], tree: T) -> T:
    """Restore a file that `save` wrote into a tree of the same structure, in place, and return that tree.

    Arrays keep their devices and their ties. Python numbers and strings in dicts, lists and dataclasses are replaced;
    elsewhere they must equal what was saved. A list of them takes the length that it had.

    Raises
    ------
    ValueError
        If the file is truncated or damaged, or a name, shape or dtype differs. It names the tensor. Everything is read
        and checked before the first write, so the tree is then unchanged.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     xp.checkpoint.save(f"{folder}/run.safetensors", {"w": xp.ones(2), "epoch": 3})
    ...     xp.checkpoint.load(f"{folder}/run.safetensors", {"w": xp.zeros(2), "epoch": 0})
    {'w': Array([1., 1.], dtype=float64), 'epoch': 3}
    """
    contents, path = _Contents("checkpoint.load", tree), Path(path)
    path.open("rb").close()  # for Python's own errors about missing and unreadable files
    with _refusals("checkpoint.load", path, "\nNothing was changed."):
        try:
            with safetensors.safe_open(path, framework="numpy") as file:
                arrays, values = _read(file, contents)
        except safetensors.SafetensorError as error:
            raise ValueError(damage(path, error)) from error
        setters = _setters(tree, contents, values)
    for name, target in contents.arrays.items():
        require_writable("checkpoint.load", f"tensor {name!r}", target)
    for name, value in arrays.items():
        contents.arrays[name][...] = value.to_device(contents.arrays[name].device)
    for setter, saved in setters:
        setter(saved)
    return tree


def read(path: str | os.PathLike[str], device: xp.Device | str | None = None) -> dict[str, xp.Array]:
    """The tensors of any safetensors file by name, as new arrays on `device`, for `Module.load_state_dict`.

    F16, BF16 and the narrower floats become float32, which holds them exactly. Other dtypes stay as they are.

    Raises
    ------
    ValueError
        If the file is truncated, damaged or of another kind, or has a dtype that `device` lacks. Only the files of
        `save` have checksums, so in others damage to the numbers themselves goes unseen.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     xp.checkpoint.save(f"{folder}/weights.safetensors", {"head": {"bias": xp.ones(2)}})
    ...     xp.checkpoint.read(f"{folder}/weights.safetensors")
    {'head.bias': Array([1., 1.], dtype=float64)}
    """
    _require_eager("checkpoint.read")
    device, path = xp.__array_namespace_info__().default_device() if device is None else xp.Device(device), Path(path)
    with _refusals("checkpoint.read", path):
        tensors, metadata = read_file(path)
        if _is_checkpoint(metadata):
            records, _ = _read_metadata(metadata, {name: stored.shape for name, stored in tensors.items()})
            tensors = {name: _as_saved(name, stored, *records[name]) for name, stored in tensors.items()}
        available = xp.__array_namespace_info__().dtypes(device=device)
        for name, host in tensors.items():
            if host.dtype.name not in available:
                raise ValueError(
                    f"tensor {name!r} is {host.dtype}, which '{device}' lacks.\n"
                    "Read it on the CPU: load_state_dict converts and moves it."
                )
    return {name: xp.asarray(tensors.pop(name), device=device) for name in list(tensors)}
