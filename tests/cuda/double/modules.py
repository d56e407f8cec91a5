"""`cupy.cuda.Module`: a jitted kernel, compiled for the host from the LLVM text of its PTX, over a simulated grid."""

import collections
import ctypes
import re

import numpy as np

from xparray._compiler.cuda import ptx as cuda_ptx
from xparray._compiler.llvm import machine

from . import runtime
from .arrays import ndarray, operand

loaded = collections.deque(maxlen=1000)  # the PTX of the latest modules
_sources = {}
_ptx_for = cuda_ptx.ptx_for

# Threads run last to first, so that a kernel that relies on a loop's order goes wrong.
_GRID = """
@ctaid = internal global i32 0
@tid = internal global i32 0
define void @launch(ptr %arguments, i64 %blocks, i64 %threads) {{
entry:
{unpack}
  %all = mul i64 %blocks, %threads
  br label %loop
loop:
  %left = phi i64 [%all, %entry], [%thread, %loop]
  %thread = sub i64 %left, 1
  %block = udiv i64 %thread, %threads
  %lane = urem i64 %thread, %threads
  %block32 = trunc i64 %block to i32
  %lane32 = trunc i64 %lane to i32
  store i32 %block32, ptr @ctaid
  store i32 %lane32, ptr @tid
  call void @{name}({arguments})
  %more = icmp ne i64 %thread, 0
  br i1 %more, label %loop, label %done
done:
  ret void
}}
"""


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
    text = re.sub(r"declare i32 @llvm\.nvvm.*", "", text.replace("define ptx_kernel", "define internal"))
    text = re.sub(r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)", r"load i32, ptr @\1", text)
    arguments = ", ".join(f"{kind} %argument{at}" for at, kind in enumerate(types))
    return text + _GRID.format(unpack=unpack, name=name, arguments=arguments)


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
        (self._code,) = machine.load(_for_the_host(_sources.pop(module._ptx), funcname), ["launch"])

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        assert type(grid) is type(block) is tuple
        assert self.module._device == runtime.getDevice(), "CUDA_ERROR_INVALID_HANDLE"
        assert 0 < blocks < 2**31 and 0 < threads <= self._max_threads, "CUDA_ERROR_INVALID_VALUE"
        packed = list(map(_packed, args))
        # The driver would read whatever lies beyond an argument that is too short.
        assert list(map(len, packed)) == self._sizes
        runtime.note("launch", "ptx")
        launch = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)(self._code.address)
        launch((ctypes.c_char_p * len(packed))(*packed), blocks, threads)


class Module:
    def load(self, cubin):
        assert type(cubin) is bytes
        self._ptx, self._device = cubin.decode("ascii"), runtime.getDevice()
        needed = int(re.search(r"\.target sm_(\d+)", self._ptx)[1])
        assert needed <= int(runtime.Device().compute_capability), "CUDA_ERROR_INVALID_PTX"
        loaded.append(self._ptx)

    def get_function(self, name):
        return Function(self, name)
