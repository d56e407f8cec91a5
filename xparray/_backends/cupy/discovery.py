"""Finding CuPy and its GPUs, or the reason why there are none."""

import importlib
import re
from types import ModuleType

from ..._core.backend import Backend
from ..._core.devices import unknown_device

_OLDEST_CUPY = (14, 2)
_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100  # cudaError_t
_INSTALL = "In xparray's source folder, run `pip install '.[cuda12]'`, or `'.[cuda13]'` for CUDA 13."


def _import_cupy() -> ModuleType:
    try:
        cupy = importlib.import_module("cupy")
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = "is not installed" if missing else f"failed to import ({' '.join(str(error).split())})"
        raise RuntimeError(f"CuPy {problem}.\n{_INSTALL}") from error
    if tuple(map(int, re.findall(r"\d+", cupy.__version__)[:2])) < _OLDEST_CUPY:
        raise RuntimeError(f"CuPy {cupy.__version__} is older than {'.'.join(map(str, _OLDEST_CUPY))}.\n{_INSTALL}")
    return cupy


def _driver_version(cupy: ModuleType) -> str | None:
    version = cupy.cuda.runtime.driverGetVersion()
    return f"CUDA {version // 1000}.{version % 1000 // 10}" if version else None


def _driver_problem(cupy: ModuleType, error: Exception | None) -> str:
    status = _NO_DEVICE if error is None else getattr(error, "status", None)
    if status == _NO_DEVICE:
        return "the NVIDIA driver sees no GPU.\nCheck `nvidia-smi` and the variable CUDA_VISIBLE_DEVICES."
    if status != _INSUFFICIENT_DRIVER:
        return f"the NVIDIA driver failed to start ({error}).\nCheck `nvidia-smi`, and do not fork after using CUDA."
    version = _driver_version(cupy)
    if version is None:
        return "no NVIDIA driver is installed.\nInstall one from NVIDIA on a machine with a GPU, or use device 'cpu'."
    return (
        f"the NVIDIA driver supports {version}, too old for this CuPy.\n"
        "Update the driver, or install the CuPy wheel for that version of CUDA."
    )


def find_gpus() -> tuple[ModuleType, int]:
    """CuPy and the number of GPUs. If there are none, RuntimeError says why."""
    cupy = _import_cupy()
    try:
        count: int = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(_driver_problem(cupy, error)) from error
    if not count:
        raise RuntimeError(_driver_problem(cupy, None))
    return cupy, count


def cuda_devices() -> list[str]:
    """The names of this machine's GPUs, which may be none."""
    try:
        return [f"cuda:{index}" for index in range(find_gpus()[1])]
    except RuntimeError:
        return []


def describe_cuda() -> tuple[list[str], list[tuple[str, str]]]:
    """The names of the GPUs, and labelled lines about CuPy and each of them, or about why there are none."""
    details = []
    try:
        details.append(("cupy", _import_cupy().__version__))
        cupy, count = find_gpus()
    except RuntimeError as error:
        return [], [*details, ("cuda", f"unavailable, because {error}")]
    details.append(("cuda", f"the driver supports {_driver_version(cupy)}"))
    for index in range(count):
        gpu = cupy.cuda.runtime.getDeviceProperties(index)
        memory = f"{gpu['totalGlobalMem'] / 2**30:.0f} GiB"
        details.append((f"cuda:{index}", f"{gpu['name'].decode()}, sm_{gpu['major']}{gpu['minor']}, {memory}"))
    return cuda_devices(), details


def open_cuda(name: str) -> Backend:
    match = re.fullmatch(r"cuda(?::([0-9]+))?", name)
    if match is None:
        raise unknown_device(name)
    try:
        cupy, count = find_gpus()
    except RuntimeError as error:
        raise RuntimeError(f"device: {name!r} is unavailable, because {error}") from error.__cause__
    index = int(match[1] or 0)
    if index >= count:
        known = ", ".join(map(repr, cuda_devices()))
        raise ValueError(
            f"device: there is no {name!r} on this machine.\nUse {known}, or check the variable CUDA_VISIBLE_DEVICES."
        )
    from .backend import CupyBackend

    return CupyBackend(cupy, index, is_only_gpu=count == 1)
