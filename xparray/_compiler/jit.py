"""`jit`: the cache of traced calls around a function."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

from .._array import tracing
from .._array.array import Array
from .._array.transfer import copy_of
from .._core import tree
from .._core.devices import Device, current_device, default_device
from .._core.dtypes import DType
from .._core.overlap import check_writes
from .._core.strictness import caller_stacklevel, current_level
from .._core.values import TRACING, this_thread
from .._tracing.boundary import Boundary, leaf_names
from .._tracing.wrappers import Wrapper
from .arguments import (
    COMMON_LEAVES,
    NotStatic,
    for_tracing,
    is_native,
    not_static,
    static_key,
    structure_key,
    wrap_natives,
)
from .recording import Recording, record

P = ParamSpec("P")
R = TypeVar("R")
Key = tuple[Any, ...]

_CACHE_SIZE = 128
_TRACES_BEFORE_WARNING = 10
_new = object.__new__


def _remember(cache: dict[Any, list[Any]], key: Any, entry: Any) -> None:
    cache[key] = [entry, *cache.get(key, ())[:3]]
    for oldest in list(cache)[:-_CACHE_SIZE]:
        cache.pop(oldest, None)


def _described(leaves: Sequence[Any], context: list[Any]) -> tuple[Key, dict[int, Array], list[Any]] | None:
    """The cache key, the distinct arrays by `id`, and their payloads. None if a leaf is a NumPy or CuPy array."""
    key = context.copy()
    arrays: dict[int, Array] = {}
    payloads = []
    for leaf in leaves:
        if type(leaf) is not Array:
            if is_native(leaf):
                return None
            key.append(static_key(leaf))
        elif id(leaf) in arrays:
            key.append(list(arrays).index(id(leaf)))
        else:
            arrays[id(leaf)] = leaf
            data = leaf._data
            payloads.append(data)
            key.append((leaf._dtype, leaf._device, data.shape, leaf._device._backend.strides(data)))
    return tuple(key), arrays, payloads


def _home(leaves: Sequence[Any], as_native: bool) -> Device:
    """Where the function creates arrays. For a caller in NumPy or CuPy, that is where its arguments are."""
    devices = {leaf._device for leaf in leaves if type(leaf) is Array} if as_native else set()
    return devices.pop() if len(devices) == 1 else current_device()


class _Compiled:
    """A recording, compiled for one layout of its inputs."""

    def __init__(self, recording: Recording, arguments: list[Array]) -> None:
        from .pipeline import compile_recording

        self.recording = recording
        arrays = arguments + recording.captured
        self.program = compile_recording(recording, [array._device._backend.strides(array._data) for array in arrays])
        self.run = self.program.run
        self.captured = [array._data for array in recording.captured]
        self.devices = [array._device for array in arrays]
        self.types = [(at, node.dtype, node.device) for at, node in enumerate(recording.outputs)]
        self.always_fits = not (recording.shared or recording.snapshots or (recording.writes and recording.captured))
        structure, count = recording.result[0], len(self.types)
        self.returns_one_array = count == 1 and structure.nodes == (None,)
        self.returns_tuple_of_arrays = structure == tree.flatten((None,) * count)[1]

    def call(self, payloads: list[Any], as_native: bool) -> Any:
        payloads += self.captured
        if self.recording.writes:
            check_writes("jit", payloads, self.devices, self.recording.writes)
        results = self.run(*payloads)
        if not as_native:
            for position, dtype, device in self.types:
                array = _new(Array)
                array._data = results[position]
                array._dtype = dtype
                array._device = device
                results[position] = array
        if self.returns_one_array:
            return results[0]
        if self.returns_tuple_of_arrays:
            return tuple(results)
        structure, leaves = self.recording.result
        supply = iter(results)
        return tree.unflatten(structure, [next(supply) if leaf is Array else leaf for leaf in leaves])


class Jitted(Wrapper, Generic[P, R]):
    """A function wrapped by `jit`."""

    def __init__(self, function: Callable[P, R]) -> None:
        super().__init__("jit", function)
        self._compiled: dict[Any, list[_Compiled]] = {}
        self._recordings: dict[Any, list[Recording]] = {}
        self._traces = 0
        self._last_signature: list[Any] = []

    def _recipe(self) -> tuple[Any, ...]:
        return jit, (self._f,)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if TRACING and this_thread.trace is not None:
            return self._inline(args, kwargs)  # type: ignore[no-any-return]
        # A shortcut for the commonest call, of distinct arrays alone. It builds the same key as `_described`.
        key: Key = (current_level(), current_device(), None)
        payloads = []
        for arg in args:
            if type(arg) is not Array:
                break
            payloads.append(data := arg._data)
            key += ((arg._dtype, arg._device, data.shape, arg._device._backend.strides(data)),)
        else:
            found = not kwargs and self._compiled.get(key)
            if found and found[0].always_fits and (len(args) < 2 or len(set(map(id, args))) == len(args)):
                return found[0].call(payloads, False)  # type: ignore[no-any-return]
        compiled, payloads, as_native = self._look_up(args, kwargs)
        return compiled.call(payloads, as_native)  # type: ignore[no-any-return]

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Describe the steps that a call with these arguments would run: kernels, what was not fused, and why.

        The function is traced and compiled if need be, but not run.
        """
        if tracing.active() is not None:
            raise RuntimeError("explain: a jitted function is inlined under xp.jit or xp.grad.\nCall explain outside.")
        return self._look_up(args, kwargs)[0].program.explanation

    def _look_up(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Compiled, list[Any], bool]:
        leaves: Sequence[Any] = args
        structure = None
        as_native = False
        try:
            if kwargs or not COMMON_LEAVES.issuperset(map(type, args)):
                leaves, structure = tree.flatten((args, kwargs))
            context = [current_level(), current_device(), structure and structure_key(structure)]
            described = _described(leaves, context)
            if described is None:
                leaves, as_native = wrap_natives(leaves)
                context[1] = _home(leaves, as_native)
                described = _described(leaves, context)
                assert described is not None
        except NotStatic as error:
            raise self._refusal(error.args[0], args, kwargs) from None
        key, arrays, payloads = described
        for compiled in self._compiled.get(key, ()):
            if compiled.always_fits or compiled.recording.fits(list(arrays.values())):
                return compiled, payloads, as_native
        structure = structure or tree.flatten((args, kwargs))[1]
        return self._compile(key, list(arrays.values()), list(leaves), structure), payloads, as_native

    def _refusal(self, value: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TypeError:
        leaves, structure = tree.flatten((args, kwargs))
        names = [name for name, leaf in zip(leaf_names(self._f, structure), leaves) if leaf is value]
        return not_static(value, f"the argument {names[0]}" if names else "an argument")

    def _compile(self, key: Key, arrays: list[Array], leaves: list[Any], structure: tree.Structure) -> _Compiled:
        # Strides change the code, but not the trace.
        signature = [each[:3] if type(each) is tuple and each and type(each[0]) is DType else each for each in key]
        recording = next((each for each in self._recordings.get(tuple(signature), ()) if each.fits(arrays)), None)
        if recording is None:
            with default_device(key[1]):
                recording = record(self._f, leaves, structure)
            _remember(self._recordings, tuple(signature), recording)
            self._count_trace(signature, structure)
        compiled = _Compiled(recording, arrays)
        _remember(self._compiled, key, compiled)
        return compiled

    def _count_trace(self, signature: list[Any], structure: tree.Structure) -> None:
        previous, self._last_signature = self._last_signature, signature
        self._traces += 1
        # xparray's own routines meet many shapes by design, and their callers could do nothing about it.
        if self._traces != _TRACES_BEFORE_WARNING or str(self.__module__).startswith("xparray."):
            return
        names = leaf_names(self._f, structure)
        if len(previous) == len(signature) and previous[2] == signature[2]:
            changed = [name for name, old, new in zip(names, previous[3:], signature[3:]) if old != new]
        else:
            changed = [f"the structure of {', '.join(dict.fromkeys(name.split('.')[0] for name in names))}"]
        warnings.warn(
            f"jit: {getattr(self, '__name__', 'the function')} has been traced {self._traces} times; the last time "
            f"because {', '.join(changed) or 'the default device, strictness or closed-over data'} changed.\n"
            "Pass changing numbers as 0-d arrays, xp.asarray(value), and keep shapes fixed.",
            stacklevel=caller_stacklevel(),
        )

    def _inline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves, structure = tree.flatten((args, kwargs))
        as_native = False
        if any(is_native(leaf) or for_tracing(leaf) is not leaf for leaf in leaves):
            leaves, as_native = wrap_natives(leaves)
            args, kwargs = tree.unflatten(structure, map(for_tracing, leaves))
        with Boundary("jit"), default_device(_home(leaves, as_native)):
            result = self._f(*args, **kwargs)
        return tree.map(lambda leaf: _inlined_result(leaf, as_native) if type(leaf) is Array else leaf, result)


def _inlined_result(array: Array, as_native: bool) -> Any:
    if as_native:
        try:
            return array._device._ops["copy"](tracing.read(array, "jit"))
        except (TypeError, ValueError):
            pass  # It depends on a traced array that the function closed over.
    return copy_of(array)


def jit(f: Callable[P, R], /) -> Jitted[P, R]:
    """Compile a function written in the array API standard into fused, threaded vector code.

    The function is traced once for each combination of shapes, dtypes, devices and non-array arguments. It then gives
    the eager answer, writes to arrays included, or raises. Arguments and results may be trees (see `xparray.tree`).
    If all the array arguments are NumPy or CuPy arrays, so are the results.

    Python side effects happen only while tracing, and rebinding a name that `f` closed over is not seen.

    Examples
    --------
    >>> @xp.jit
    ... def norm(x, y):
    ...     return xp.sqrt(x * x + y * y)
    >>> norm(xp.asarray([3.0, 5.0]), xp.asarray([4.0, 12.0]))
    Array([ 5., 13.], dtype=float64)
    """
    return Jitted(f)
