"""CuPy's functions, by NumPy's where the two agree. Each call is first bound to the real function's signature."""

import contextlib
import functools
import inspect
import operator
import threading
import types

import cupy
import numpy as np

from . import memory, runtime
from .arrays import DLPACK_CPU, DLPACK_CUDA, launch, ndarray, operand, relabel, ufuncs, wrap

FUNCTIONS = {}  # by dotted name within cupy


def offers(name, implementation=None):
    if implementation is None:
        return functools.partial(offers, name)
    try:
        bind = inspect.signature(operator.attrgetter(name)(cupy)).bind
    except (TypeError, ValueError):  # compiled, so the implementation's own signature has to do
        bind = inspect.signature(implementation).bind

    def checked(*args, **kwargs):
        bind(*args, **kwargs)
        return implementation(*args, **kwargs)

    FUNCTIONS[name] = checked
    return implementation


def _on_host(argument):
    if isinstance(argument, ndarray | np.ndarray):
        return operand(argument)
    return type(argument)(map(_on_host, argument)) if type(argument) in (list, tuple) else argument


def like_numpy(name):
    def function(*args, **kwargs):
        keywords = {key: _on_host(value) for key, value in kwargs.items()}
        return launch(name, operator.attrgetter(name)(np), *_on_host(args), **keywords)

    return function


for _name in (
    *("arange", "zeros", "ones", "eye", "concatenate", "roll", "tile", "tril", "triu"),
    *("matmul", "tensordot", "searchsorted", "linalg.slogdet", "linalg.det"),
    *("sum", "mean", "max", "stack", "reshape", "permute_dims", "astype", "linalg.norm"),  # for the benchmarks
):
    offers(_name, like_numpy(_name))
ufuncs["matmul"] = FUNCTIONS["matmul"]

offers("real", lambda val: val.real)
offers("imag", lambda val: val.imag)
offers("nonzero", ndarray.nonzero)
offers("flip", lambda a, axis=None: a._view(np.flip(a._host, axis)))
offers("broadcast_to", lambda array, shape: array._view(np.lib.stride_tricks.as_strided(*_stretched(array, shape))))
offers("may_share_memory", lambda a, b: np.may_share_memory(a._host, b._host))
offers("where", lambda condition, x, y: launch("where", np.where, *map(operand, (condition, x, y))))
offers("sort", lambda a, axis=-1, kind=None: launch("sort", np.take_along_axis, operand(a), _order(a, axis), axis))
offers("argsort", lambda a, axis=-1, kind=None: launch("argsort", _order, a, axis))
offers(
    "isin",
    lambda element, test_elements: like_numpy("isin")(element.ravel(), test_elements.ravel()).reshape(element.shape),
)


def _order(a, axis):
    host = operand(a)
    if host.ndim > 1 or host.dtype.kind != "f":
        return np.argsort(host, axis, "stable")
    # 14.2 sorts a vector by its bits, which puts NaNs with the sign bit first, and the others in order of payload.
    magnitudes = np.abs(host).view(f"i{host.itemsize}")
    return np.argsort(np.where(np.signbit(host), -magnitudes, magnitudes), kind="stable")


def _stretched(array, shape):
    return array._host, shape, np.broadcast_to(array._host, shape).strides


@offers("empty")
def empty(shape, dtype=float):
    return wrap(memory.uninitialized(shape, dtype))


@offers("array")
def array(obj):
    if isinstance(obj, ndarray):
        return obj.copy("K")
    if not obj.ndim:
        result = empty((), obj.dtype)
        result.fill(obj)
        return result
    return launch("upload", np.array, obj, obj.dtype.newbyteorder("="), order="A")


@offers("asarray")
def asarray(a):
    if isinstance(a, ndarray):
        return a if a._device == runtime.getDevice() else array(a)
    if hasattr(a, "__cuda_array_interface__"):
        interface = a.__cuda_array_interface__
        return asarray(wrap(_writable(interface, a), runtime.exported[interface["data"][0]]))
    return array(np.asarray(a))


@offers("from_dlpack")
def from_dlpack(array, *, device=None, copy=None):
    if device is not None:
        raise NotImplementedError("from_dlpack() does not support device yet.")
    if not hasattr(array, "__dlpack_device__"):
        return _from_capsule(array)
    device_type, device_id = array.__dlpack_device__()
    if device_type != DLPACK_CUDA:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    stream = runtime.get_current_stream(device_id).ptr or 1
    with runtime.Device(device_id):
        try:
            capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=copy)
        except TypeError:
            capsule = array.__dlpack__(stream=stream)
    return _from_capsule(capsule)


def _from_capsule(capsule):
    """CuPy ignores the flag that says that the memory is read-only."""
    device_type, device_id = relabel(capsule, DLPACK_CPU, 0)
    assert device_type == DLPACK_CUDA
    host = np.from_dlpack(types.SimpleNamespace(__dlpack__=lambda **_: capsule))
    return wrap(_writable(host.__array_interface__, host), device_id)


def _writable(interface, owner):
    interface = interface | {"data": (interface["data"][0], False)}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=owner))


@offers("linspace")
def linspace(start, stop, num=50, endpoint=True, dtype=None):
    return launch("linspace", np.linspace, float(start), float(stop), num, endpoint, dtype=dtype)


@offers("copyto")
def copyto(dst, src, casting="same_kind", where=None):
    mask = True if where is None else operand(where).copy()
    launch("copyto", lambda: np.copyto(operand(dst), operand(src), casting, mask) or ())


@offers("repeat")
def repeat(a, repeats, axis=None):
    if isinstance(repeats, ndarray):
        runtime.note("sync", "repeat")
    return launch("repeat", np.repeat, operand(a), operand(repeats), axis)


@offers("clip")
def clip(a, a_min, a_max):
    where = FUNCTIONS["where"]
    return where(a < a_min, a_min, where(a > a_max, a_max, a))


@offers("full")
def full(shape, fill_value, dtype=None):
    result = empty(shape, dtype)
    copyto(result, fill_value, "unsafe")
    return result


def _transform(kind):
    def along_many(a, s=None, axes=None, norm=None):
        if len(axes) > 1 and not a.size:
            raise ValueError("Invalid number of FFT data points (0) specified.")
        is_passed_on = a.flags.c_contiguous and (len(axes) > 1 or a.base is None)
        if kind == "rfft" and is_passed_on and a.data.ptr % (2 * a.itemsize):
            raise RuntimeError("CUFFT_INVALID_VALUE")  # 14.2 does not align real input as its complex output
        if s == a.shape and kind != "irfft":  # 14.2 then skips resizing, whatever the order of the axes
            s = tuple(a.shape[axis] for axis in axes)
        result = like_numpy(f"fft.{kind}n")(a, s, axes, norm)
        if kind == "irfft":  # cuFFT takes for granted that the first term is real
            first = a._host.take([0], axes[-1])
            result._host += np.fft.ifftn(first, s[:-1], axes[:-1]).imag.astype(result.dtype)
        return result

    offers(f"fft.{kind}n", along_many)
    offers(f"fft.{kind}", lambda a, n=None, axis=-1, norm=None: along_many(a, (n,), (axis,), norm))


for _name in ("fft", "ifft", "rfft", "irfft"):
    _transform(_name)


_errors = threading.local()


@contextlib.contextmanager
def errstate(*, linalg):
    before, _errors.linalg = getattr(_errors, "linalg", "ignore"), linalg
    try:
        yield
    finally:
        _errors.linalg = before


def _fails_silently(name):
    """A factorisation that gives plausible nonsense for a bad matrix, unless `errstate` asks for the error."""
    compute = like_numpy(name)

    def function(a, *args, **kwargs):
        raises = getattr(_errors, "linalg", "ignore") == "raise"
        if raises:
            runtime.note("sync", name)
        try:
            return compute(a, *args, **kwargs)
        except np.linalg.LinAlgError as error:
            # Nothing promises that cuSOLVER reports NaN in its input.
            if raises and np.isfinite(a._host).all():
                raise np.linalg.LinAlgError(f"Error reported by {name} in cuSOLVER. devInfo = [1].") from error
            return compute(wrap(np.broadcast_to(np.eye(*a.shape[-2:], dtype=a.dtype), a.shape)), *args, **kwargs)

    return function


for _name in ("cholesky", "eigh", "eigvalsh", "inv", "qr", "svd"):
    offers(f"linalg.{_name}", _fails_silently(f"linalg.{_name}"))


@offers("linalg.solve")
def solve(a, b):
    if b.ndim > 1 and a.shape[:-1] != b.shape[:-1]:
        raise ValueError("a must have (..., M, M) shape and b must have (..., M, K) for multidimensional b")
    if a.ndim > 2 and a.size and not b.size:
        raise ZeroDivisionError("division by zero")
    return _fails_silently("linalg.solve")(a, b)


def _general_eigen(name):
    def function(a):
        result = _fails_silently(name)(a)
        dtype = np.result_type(a.dtype, np.complex64) if a.size else a.dtype
        return tuple(part.astype(dtype) for part in result) if isinstance(result, tuple) else result.astype(dtype)

    return function


for _name in ("linalg.eig", "linalg.eigvals"):
    offers(_name, _general_eigen(_name))
