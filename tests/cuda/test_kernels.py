"""The backend's C++ kernels, wrapped as CuPy wraps them, through NVIDIA's compiler."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from conformance.standard import ANY
from tests.cuda.support import require_cupy
from xparray._backends.cupy import kernels

cupy = require_cupy()

ARRAY, INDEXER, SCALAR = 1, 2, 3  # CuPy's kinds of argument
INCLUDE = Path(cupy.__file__).parent / "_core" / "include"
FOLDERS = [INCLUDE, *[INCLUDE / "cupy" / "_cccl" / part for part in ("cub", "thrust", "libcudacxx")]]
OPTIONS = ["--std=c++17", "-arch=sm_80", "-ftz=true", *[f"-I{folder}" for folder in FOLDERS]]


def source_of(kernel, label, *given):
    """What CuPy would compile for inputs of these dtypes. None stands for a Python scalar."""
    core = cupy._core._kernel
    inputs, outputs, type_map = kernel._decide_params_type(given, ())
    described = [
        core._ArgInfo(SCALAR, cupy._core._scalar.CScalar, np.dtype(dtype), 0, True, True)
        if passed is None
        else core._ArgInfo(ARRAY, cupy.ndarray, np.dtype(dtype), 1, True, True)
        for dtype, passed in zip(inputs + outputs, given + outputs)
    ]
    described.append(core._ArgInfo(INDEXER, cupy._core._carray.Indexer, None, 1, True, True))
    text = core._get_elementwise_kernel_code(
        tuple(described), type_map, kernel.params, kernel.operation, f"{kernel.name}_{label}", kernel.preamble
    )
    return f"namespace of_{kernel.name}_{label} {{\n{text}\n}}\n"


def every_kernel():
    yield from (f"#include <{header}>\n" for header in cupy._core.core._cupy_header_list)
    for name, (kinds, arity, _) in kernels.REPLACEMENTS.items():
        for dtype in map(np.dtype, ANY):
            if dtype.kind in kinds:
                yield source_of(kernels.build(cupy, name), dtype.name, dtype, *[None, dtype][: arity - 1])
    yield source_of(kernels.build_bounds_check(cupy), "int64", np.dtype(np.int64), None)
    for dtype in map(np.dtype, ("float32", "float64")):
        yield source_of(kernels.build_extreme_marks(cupy), dtype.name, dtype, dtype)


def compile_with_nvrtc(source):
    """The compiler that CuPy uses, which unlike nvcc has no C library."""
    from cuda import pathfinder

    nvrtc, runtime_headers = cupy.cuda.nvrtc, pathfinder.find_nvidia_header_directory("cudart")
    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*OPTIONS, f"-I{runtime_headers}", "--device-as-default-execution-space"])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    return nvrtc.getCUBIN(program)


def compile_with_nvcc(source, folder):
    (folder / "kernels.cu").write_text(source)
    done = subprocess.run(["nvcc", *OPTIONS, "-cubin", "kernels.cu"], cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return (folder / "kernels.cubin").read_bytes()


def has_nvrtc():
    try:
        return bool(cupy.cuda.nvrtc.getVersion())
    except RuntimeError:
        return False


def test_every_kernel_compiles_for_every_dtype(tmp_path):
    if not has_nvrtc() and not shutil.which("nvcc"):
        pytest.skip("neither NVRTC nor nvcc is installed")
    source = "".join(every_kernel())
    cubin = compile_with_nvrtc(source) if has_nvrtc() else compile_with_nvcc(source, tmp_path)
    for name in (*kernels.REPLACEMENTS, "bounds", "marks"):
        assert f"xparray_{name}_".encode() in cubin
