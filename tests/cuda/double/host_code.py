"""Compiles elementwise CUDA C++ for the host, against the complex headers of the installed CuPy."""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

import cupy
import numpy as np

COMPILER = shutil.which("g++")
HEADER = Path(__file__).with_name("device.h")
INCLUDE = Path(cupy.__file__).parent / "_core" / "include"
INCLUDES = [f"-I{INCLUDE}", *(f"-I{INCLUDE / 'cupy' / '_cccl' / part}" for part in ("cub", "thrust", "libcudacxx"))]
FLAGS = ["-std=c++17", "-w", "-fPIC", "-fwrapv", "-ffp-contract=off", *INCLUDES]

C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned int",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
    "complex64": "complex<float>",
    "complex128": "complex<double>",
}


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _compile(target, arguments, source=""):
    if not target.exists():
        partial = target.with_suffix(f".{os.getpid()}")
        done = subprocess.run([COMPILER, *FLAGS, *arguments, "-o", partial], input=source.encode(), capture_output=True)
        assert not done.returncode, done.stderr.decode()
        partial.replace(target)
    return target


@functools.cache
def _folder():
    """Where libraries are kept between runs. It starts with the precompiled header."""
    folder = HEADER.with_name("__pycache__") / _digest(f"{HEADER.read_text()}{FLAGS}{cupy.__version__}")
    folder.mkdir(parents=True, exist_ok=True)
    _compile(folder / "device.h.gch", ["-x", "c++-header", HEADER])
    return folder


@functools.cache
def library(source):
    arguments = ["-shared", "-include", _folder() / "device.h", "-x", "c++", "-"]
    return ctypes.CDLL(_compile(_folder() / f"{_digest(source)}.so", arguments, source))


def loop(symbol, inputs, outputs, body, raw=()):
    """A C function that runs `body` for each element. `inputs` and `outputs` map variable names to dtypes."""
    before, after = [], []
    for position, (name, dtype) in enumerate((inputs | outputs).items()):
        ctype = C_TYPES[dtype.name]
        data = f"(({ctype}*)data[{position}])"
        before.append(f"typedef {ctype} {name}_type;")
        if name in raw:
            before.append(f"{ctype}* {name} = {data};")
        elif name in inputs:
            before.append(f"const {ctype} {name} = flushed({data}[i]);")
        else:
            before.append(f"{ctype}& {name} = {data}[i];")
            after.append(f"{name} = flushed({name});")
    statements = "\n".join([*before, f"{{ {body}\n; }}", *after])
    repeated = f"for (long long i = 0; i < n; i++) {{ {statements} }}"
    return f'extern "C" void {symbol}(long long n, void** data) {{ {repeated} }}\n'


def run(function, size, arrays):
    """Call a compiled `loop` on C-contiguous arrays."""
    function(ctypes.c_longlong(size), (ctypes.c_void_p * len(arrays))(*[array.ctypes.data for array in arrays]))


def spread(value, dtype, shape):
    """An array or scalar as a new C-contiguous array."""
    result = np.empty(shape, dtype)
    result[...] = value
    return result
