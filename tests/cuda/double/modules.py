"""`cupy.cuda.Module`: a jitted kernel, compiled for the host from the LLVM text of its PTX, over a simulated grid."""

import collections
import ctypes
import functools
import itertools
import re
from pathlib import Path

import numpy as np

from xparray._compiler.cuda import ptx as cuda_ptx
from xparray._compiler.llvm import machine

from . import host_code, memory, runtime
from .arrays import ndarray, operand

loaded = collections.deque(maxlen=1000)  # the PTX of the latest modules
grids = collections.deque(maxlen=1000)  # the number of threads of the latest launches
_sources = {}
_ptx_for = cuda_ptx.ptx_for

_THREAD = """
@ctaid = internal global i32 0
@tid = internal global i32 0
define void @thread(ptr %arguments, i32 %block, i32 %thread) {{
{unpack}
  store i32 %block, ptr @ctaid
  store i32 %thread, ptr @tid
  call void @{name}({arguments})
  ret void
}}
"""


@functools.cache
def _grid():
    library = ctypes.PyDLL(host_code.library(Path(__file__).with_name("grid.cpp").read_text())._name)
    library.run_grid.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_bool
    library.run_grid.restype = ctypes.c_bool
    return library


def remembering_ptx_for(text, gpu):
    ptx = _ptx_for(text, gpu)
    _sources[ptx] = text
    return ptx


def _for_the_host(text, name):
    types = [each.rpartition(" ")[0] for each in re.search(rf"ptx_kernel void @{name}\((.*?)\)", text)[1].split(", ")]
    unpack = "\n".join(
        f"%slot{at} = getelementptr ptr, ptr %arguments, i64 {at}\n%place{at} = load ptr, ptr %slot{at}\n"
        f"%argument{at} = load {kind}, ptr %place{at}"
        for at, kind in enumerate(types)
    )
    text = re.sub(r"declare \w+ @llvm\.nvvm.*", "", text.replace("define ptx_kernel", "define internal"))
    text = re.sub(r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)", r"load i32, ptr @\1", text)
    sites = itertools.count(1)

    def simulated(name):
        return f"inttoptr (i64 {ctypes.cast(getattr(_grid(), name), ctypes.c_void_p).value} to ptr)(i32 {next(sites)}"

    text = re.sub(r"@llvm\.nvvm\.barrier0\(", lambda _: simulated("barrier"), text)
    whole_warp = r"@llvm\.nvvm\.shfl\.sync\.idx\.i32\(i32 -1(.*), i32 31\)"
    text = re.sub(whole_warp, lambda found: f"{simulated('shuffle')}{found[1]})", text)
    assert "@llvm.nvvm" not in text, "the grid does not simulate this instruction"
    arguments = ", ".join(f"{kind} %argument{at}" for at, kind in enumerate(types))
    return text + _THREAD.format(unpack=unpack, name=name, arguments=arguments)


def _packed(argument):
    """The bytes that CuPy points the driver to."""
    if isinstance(argument, ndarray):
        return np.uint64(operand(argument).ctypes.data).tobytes()
    if not isinstance(argument, np.ndarray) or argument.size != 1:
        raise TypeError("Only numpy.ndarrays of size one can be passed by value.")
    return argument.tobytes()


class Function:
    def __init__(self, module, funcname):
        self.module = module
        header = re.search(rf"\.entry {funcname}\((.*?)\)\s*\.maxntid (\d+)", module._ptx, re.DOTALL)
        self._sizes = [int(size or 8) for size in re.findall(r"_param_\d+(?:\[(\d+)\])?", header[1])]
        self._max_threads = int(header[2])
        assert sum(self._sizes) <= 4096, "CUDA_ERROR_INVALID_PTX: too much parameter space"
        self._cooperates = bool(re.search(r"\b(shfl|bar)\.sync", module._ptx))
        self._text = _for_the_host(_sources.pop(module._ptx), funcname)

    @functools.cached_property
    def _code(self):
        return machine.load(self._text, ["thread"])[0]

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        assert type(grid) is type(block) is tuple
        assert self.module._device == runtime.getDevice(), "CUDA_ERROR_INVALID_HANDLE"
        assert 0 < blocks < 2**31 and 0 < threads <= self._max_threads, "CUDA_ERROR_INVALID_VALUE"
        packed = list(map(_packed, args))
        # The driver would read whatever lies beyond an argument that is too short.
        assert list(map(len, packed)) == self._sizes
        runtime.note("launch", "ptx")
        grids.append(blocks * threads)
        if memory.pool.computes:
            pointers = (ctypes.c_char_p * len(packed))(*packed)
            has_ended = _grid().run_grid(self._code.address, pointers, blocks, threads, self._cooperates)
            assert has_ended, "some threads did not come to a shuffle or a barrier at which others waited"


class Module:
    def load(self, cubin):
        assert type(cubin) is bytes
        self._ptx, self._device = cubin.decode("ascii"), runtime.getDevice()
        needed = int(re.search(r"\.target sm_(\d+)", self._ptx)[1])
        assert needed <= int(runtime.Device().compute_capability), "CUDA_ERROR_INVALID_PTX"
        loaded.append(self._ptx)

    def get_function(self, name):
        return Function(self, name)
