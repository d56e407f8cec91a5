"""The double's array: NumPy memory that claims to be on a GPU, with CuPy's methods and their habits."""

import ctypes
import types

import numpy as np

from . import memory, runtime

DLPACK_CPU, DLPACK_CUDA = 1, 2
ufuncs = {}  # filled in by `elementwise`, which needs this module


def wrap(host, device=None):
    """New memory on the current device, or a view of memory on `device`. Scalars become 0-d arrays."""
    if isinstance(host, tuple | list):
        return tuple(map(wrap, host))
    result = object.__new__(ndarray)
    result._host, result.base = np.asarray(host), None
    result._device = runtime.current.device if device is None else device
    if device is None:
        memory.pool.charge(result)
    return result


def operand(value):
    """What a kernel sees of an argument. There is no peer access."""
    if isinstance(value, ndarray):
        if value._device != runtime.current.device:
            raise ValueError(
                f"The array is on device {value._device}, but the current device is {runtime.getDevice()}."
            )
        return value._host
    if type(value) is int and not -(2**63) <= value < 2**64:
        raise OverflowError("Python int too large to convert to C long")
    if isinstance(value, np.generic) or type(value) in (bool, int, float, complex):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


def launch(name, function, *args, **kwargs):
    """Run a NumPy function as a kernel: on the current device, with no floating-point warnings."""
    runtime.note("launch", name)
    with np.errstate(all="ignore"):
        return wrap(function(*args, **kwargs))


def cast(host, dtype, order="K"):
    """A float becomes an integer by PTX's `cvt`, which CUDA C++ applies in 32 bits or more."""
    dtype = np.dtype(dtype)
    with np.errstate(all="ignore"):
        if host.dtype.kind != "f" or dtype.kind not in "iu":
            return host.astype(dtype, order)
        result = host.astype(f"{dtype.kind}{max(dtype.itemsize, 4)}", order)
        limits = np.iinfo(result.dtype)
        result[host >= np.float64(limits.max)] = limits.max
        result[host <= np.float64(limits.min)] = limits.min
        highest_bit = limits.min or limits.max // 2 + 1
        result[np.isnan(host)] = highest_bit if 8 in (host.itemsize, result.itemsize) else 0
        return result.astype(dtype, copy=False)


def wrapped_key(host, key):
    """Index arrays for the leading axes, brought into range."""
    if any(index.size and not size for index, size in zip(key, host.shape)):
        raise IndexError("cannot do a non-empty take from an empty axes.")
    return tuple(operand(index) % np.int64(max(size, 1)) for index, size in zip(key, host.shape))


def _parts(key):
    """A key as a tuple, and whether it holds arrays, which the double supports on the leading axes."""
    key = key if isinstance(key, tuple) else (key,)
    arrays = [isinstance(item, ndarray) for item in key]
    assert all(arrays) or not any(arrays), "the double does not mix arrays with other indices"
    assert not any(isinstance(item, np.ndarray | list) for item in key), "an index came from the host"
    return key if any(arrays) or any(item is ... for item in key) else (*key, ...), any(arrays)


def _tensor(capsule):
    """The address of a DLPack capsule's DLTensor."""
    versioned = "versioned" in repr(capsule)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    managed = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor" + b"_versioned" * versioned)
    return managed + 32 * versioned


def exported_strides(capsule):
    ndim = ctypes.c_int32.from_address(_tensor(capsule) + 16).value
    return (ctypes.c_int64 * ndim).from_address(ctypes.c_void_p.from_address(_tensor(capsule) + 32).value or 0)


def relabel(capsule, device_type, device_id):
    """Change the device that a DLPack capsule names."""
    device = (ctypes.c_int32 * 2).from_address(_tensor(capsule) + 8)
    before, device[:] = tuple(device), (device_type, device_id)
    return before


def _reduction(name):
    def method(self, axis=None, out=None, keepdims=False):
        assert out is None
        return launch(name, getattr(operand(self), name), axis=axis, keepdims=keepdims)

    return method


def _typed_reduction(name):
    def method(self, axis=None, dtype=None, out=None, keepdims=False):
        assert out is None
        return launch(name, getattr(operand(self), name), axis=axis, dtype=dtype, keepdims=keepdims)

    return method


def _position(name):
    def method(self, axis=None, out=None, dtype=None, keepdims=False):
        assert dtype is None and out is None
        return launch(name, position, operand(self), axis, keepdims)

    def position(host, axis, keepdims):
        find = getattr(np, name)
        if host.dtype.kind != "f" or not host.size:
            return find(host, axis, keepdims=keepdims)
        if host.flags.forc and (axis is None or host.ndim == 1):
            # In 14.3, CUB compares with `<` alone, so a NaN can lose.
            losing = -np.inf if name == "argmax" else np.inf
            return find(np.where(np.isnan(host), losing, host), axis, keepdims=keepdims)
        # CuPy's own kernel finds any of several NaNs. Here it is the last, and in NumPy the first.
        last = np.size(host, axis) - 1 - np.flip(np.isnan(host), axis).argmax(axis, keepdims=keepdims)
        return np.where(np.isnan(host).any(axis, keepdims=keepdims), last, find(host, axis, keepdims=keepdims))

    return method


def _scan(name):
    def method(self, axis=None, dtype=None, out=None):
        assert out is None
        return launch(name, getattr(operand(self), name), axis=axis, dtype=dtype)

    return method


def _component(name):
    def get(self):
        return self if name == "real" and self.dtype.kind != "c" else self._view(getattr(self._host, name))

    return property(get, lambda self, value: setattr(operand(self), name, operand(value)))


class ndarray:
    __module__ = "cupy"
    __slots__ = ("_host", "_device", "base", "__weakref__")
    __array_priority__ = 100
    __hash__ = None

    shape = property(lambda self: self._host.shape)
    strides = property(lambda self: self._host.strides)
    dtype = property(lambda self: self._host.dtype)
    ndim = property(lambda self: self._host.ndim)
    size = property(lambda self: self._host.size)
    itemsize = property(lambda self: self._host.itemsize)
    nbytes = property(lambda self: self._host.nbytes)
    device = property(lambda self: runtime.Device(self._device))
    T = property(lambda self: self._view(self._host.T))
    mT = property(lambda self: self._view(self._host.mT))
    real, imag = _component("real"), _component("imag")

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self._host.ctypes.data, device_id=self._device, mem=self._host)

    @property
    def flags(self):
        flags = self._host.flags
        return types.SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    # Views

    def _view(self, host):
        if not host.flags.writeable:  # CuPy has no such flag
            host.flags.writeable = True
        view = wrap(host, self._device)
        view.base = self if self.base is None else self.base
        return view

    def view(self, dtype=None, type=None):
        return self._view(self._host.view(dtype or self.dtype))

    def transpose(self, *axes):
        return self._view(self._host.transpose(*axes))

    def swapaxes(self, axis1, axis2):
        return self._view(self._host.swapaxes(axis1, axis2))

    def diagonal(self, offset=0, axis1=0, axis2=1):
        return self._view(self._host.diagonal(offset, axis1, axis2))

    def reshape(self, *shape):
        try:
            return self._view(self._host.reshape(*shape, copy=False))
        except ValueError:
            return launch("reshape", self._host.reshape, *shape, copy=True)

    def ravel(self):
        return (self if self._host.flags.c_contiguous else self.copy()).reshape(-1)

    # Copies

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if not copy and dtype == self.dtype and (order == "K" or self._host.flags[order]):
            return self
        return launch("astype", cast, operand(self), dtype, order)

    def copy(self, order="C"):
        """As in CuPy, the copy lands on the current device, and waits for nothing on the source."""
        if order == "K" and self._device != runtime.current.device and not self._host.flags.forc:
            raise NotImplementedError("CuPy cannot copy non-contiguous array between devices.")
        if not memory.pool.computes:
            return launch("copy", memory.uninitialized, self.shape, self.dtype)
        return launch("copy", self._host.copy, order)

    def conj(self):
        return ufuncs["conj"](self) if self.dtype.kind == "c" else self

    def get(self):
        """As in CuPy, this waits for the current device's stream, wherever the array is."""
        runtime.note("sync", "get")
        return self._host.copy()

    def item(self):
        return self.get().item()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __repr__(self):
        return f"<on device {self._device}: {self._host!r}>"

    # Indexing

    def __getitem__(self, key):
        key, has_arrays = _parts(key)
        if not has_arrays:
            return self._view(self._host[key])
        if key[0].dtype.kind == "b":
            runtime.note("sync", "mask")
            return launch("mask", operand(self).__getitem__, operand(key[0]))
        return launch("take", operand(self).__getitem__, wrapped_key(self._host, key))

    def take(self, indices, axis=None):
        (inside,) = wrapped_key(self._host.swapaxes(0, axis), (indices,))
        return launch("take", operand(self).take, inside, axis)

    def fill(self, value):
        number = np.asarray(value, self.dtype)
        runtime.note("launch", "fill")
        # CuPy clears contiguous memory for whatever equals zero.
        operand(self)[...] = 0 if number == 0 and self._host.flags.c_contiguous else number

    def __setitem__(self, key, value):
        key, has_arrays = _parts(key)
        if not has_arrays and not isinstance(value, ndarray):
            self[key].fill(operand(value))
            return
        runtime.note("launch", "assign")
        host, source = operand(self), operand(value)
        if not has_arrays:
            target = host[key]
            source = source if source.dtype == self.dtype else cast(source, self.dtype)
            is_memcpy = target.flags.c_contiguous and (target.shape, target.strides) == (source.shape, source.strides)
            if is_memcpy and np.may_share_memory(target, source):
                for position in np.ndindex(target.shape):  # an overlapping cudaMemcpy is undefined
                    target[position] = source[position]
            else:
                target[...] = source
        elif key[0].dtype.kind == "b":
            runtime.note("sync", "mask")
            host[operand(key[0])] = source
        else:
            # Of duplicate indices any may win. Here the first does, and in NumPy the last.
            indices = np.broadcast_arrays(*wrapped_key(host, key))
            rest = host.shape[len(key) :]
            values = np.broadcast_to(source, indices[0].shape + rest).reshape((indices[0].size, *rest))
            host[tuple(index.ravel()[::-1].copy() for index in indices)] = values[::-1].copy()

    def nonzero(self):
        runtime.note("sync", "nonzero")
        return launch("nonzero", operand(self).nonzero)

    # Reductions

    all, any, max, min = map(_reduction, ("all", "any", "max", "min"))
    sum, prod, mean = map(_typed_reduction, ("sum", "prod", "mean"))
    argmax, argmin = map(_position, ("argmax", "argmin"))
    cumsum, cumprod = map(_scan, ("cumsum", "cumprod"))

    def var(self, axis=None, dtype=None, out=None, ddof=0, keepdims=False):
        return launch("var", operand(self).var, axis, dtype, out, ddof, keepdims)

    # Interchange

    @property
    def __cuda_array_interface__(self):
        runtime.exported[self.data.ptr] = self._device
        return self._host.__array_interface__ | {"stream": runtime.get_current_stream().ptr or 1}

    def __dlpack_device__(self):
        return DLPACK_CUDA, self._device

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device == (DLPACK_CPU, 0):
            if copy is False:
                raise ValueError("GPU memory cannot be exported to CPU without copy.")
            return self.get().__dlpack__(max_version=max_version, copy=copy)
        if dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("unsupported device requested.")
        if copy:
            raise BufferError("copy=True only supported for copy to CPU.")
        consumer, producer = 1 if stream is None else stream, runtime.get_current_stream()
        if not isinstance(consumer, int) or consumer < -1:
            raise ValueError(f"On CUDA, the valid stream for the DLPack protocol is -1, 1, 2 or larger, got {stream}.")
        if consumer not in (-1, producer.ptr or 1):
            runtime.log.append(runtime.Entry("wait", runtime.getDevice(), consumer, producer.record()))
        capsule = self._host.__dlpack__(max_version=max_version)
        relabel(capsule, DLPACK_CUDA, self._device)
        # 14.2 divides the strides as unsigned numbers.
        exported_strides(capsule)[:] = [step % 2**64 // self.itemsize for step in self.strides]
        return capsule


def _add_operators():
    def define(method, name, arrange):
        setattr(ndarray, f"__{method}__", lambda self, *other: ufuncs[name](*arrange(self, *other)))

    arithmetic = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "pow"}
    arithmetic |= {"floordiv": "floor_divide", "mod": "remainder", "and": "bitwise_and", "or": "bitwise_or"}
    comparisons = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
    others = {"ge": "greater_equal", "neg": "negative", "abs": "abs", "invert": "bitwise_invert", "matmul": "matmul"}
    for method, name in (arithmetic | comparisons | others).items():
        define(method, name, lambda *operands: operands)
    for method, name in arithmetic.items():
        define(f"r{method}", name, lambda self, other: (other, self))
        define(f"i{method}", name, lambda self, other: (self, other, self))


_add_operators()
