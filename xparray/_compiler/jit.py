"""`jit`: the cache of traced calls around a function."""

import functools
import itertools
import operator
import warnings
import weakref
from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from .._array import tracing
from .._array.array import Array
from .._array.transfer import copy_of
from .._core import tree
from .._core.devices import Device, current_device
from .._core.nan_watch import WATCHERS, muted, watch
from .._core.overlap import check_writes
from .._core.process import load
from .._core.restrictions import current_rules
from .._core.sites import at_site
from .._core.strictness import caller_stacklevel
from .._core.values import TRACING, this_thread
from .._tracing.boundary import Boundary, leaf_names
from .._tracing.natives import Caller, with_natives
from .._tracing.wrappers import Wrapper
from .fallback import Untraceable, call_plainly, check_callers, may_call_plainly, may_succeed_plainly
from .libraries import library_program
from .recording import Place, Recording, record
from .signature import NotStatic, Signature, not_static

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
S = TypeVar("S")
Key = tuple[Any, ...]

_TRACES_PER_KEY = 8
_LAYOUTS_PER_TRACE = 16
_TRACES_BEFORE_WARNING = 10
_RETRACES_BEFORE_WARNING = 8
_new = object.__new__
_nan_watch = watch.get
_tick = itertools.count().__next__


def _store(cache: dict[Any, Any], key: Any, entry: Any, size: int) -> None:
    cache[key] = entry
    for oldest in list(cache)[:-size]:
        cache.pop(oldest, None)


def _drop(cache: dict[Key, list[Any]], key: Key, entry: object) -> None:
    others = [each for each in cache.get(key, ()) if each is not entry]
    if others:
        cache[key] = others
    else:
        cache.pop(key, None)


def _home(arrays: Sequence[Array], as_native: bool) -> Device:
    """Where the function creates arrays. For a caller in another library, that is where its arguments are."""
    devices = {array._device for array in arrays} if as_native else set()
    return devices.pop() if len(devices) == 1 else current_device()


class _Traced:
    """A recording, and its programs: one for each layout of the inputs."""

    def __init__(self, recording: Recording, as_native: bool) -> None:
        self.recording, self.always_fits = recording, recording.always_fits
        self.programs: dict[Key, Any] = {}
        self.last_used = _tick()
        self.named: list[Any] = []  # the objects that its keys name, or weak references to them
        structure, leaves = recording.result
        count = sum(type(leaf) is Place for leaf in leaves)
        self.to_wrap = [(at, node.dtype, node.device) for at, node in enumerate(recording.outputs)][count * as_native :]
        natives = enumerate(recording.outputs[: count * as_native])
        self.to_unwrap = [
            (at, x.device._backend.for_caller) for at, x in natives if not x.device._backend.in_host_memory
        ]
        self.returns_one_array = count == 1 and structure.nodes == (None,)
        self.returns_outputs = count == len(recording.outputs) and structure == tree.flatten((None,) * count)[1]

    def program(self, layouts: Key) -> Any:
        compile_recording = load("xparray._compiler.pipeline").compile_recording
        program = self.programs.get(layouts)
        if program is None:
            program = library_program(
                self.recording, at_site(None, compile_recording, self.recording, list(layouts)), jit
            )
        _store(self.programs, layouts, program, _LAYOUTS_PER_TRACE)
        return program

    def call(self, inputs: Sequence[Array]) -> Any:
        self.last_used = _tick()
        payloads, layouts = [], []
        for array in inputs:
            payloads.append(data := array._data)
            layouts.append(array._device._backend.strides(data))
        program = self.programs.get(key := tuple(layouts)) or self.program(key)
        recording = self.recording
        if recording.writes:
            check_writes("jit", payloads, [array._device for array in inputs], recording.writes)
        results = muted(program.run, *payloads) if WATCHERS else program.run(*payloads)
        for position in program.rebinds:
            inputs[position]._data = results.pop()
        for position, dtype, device in self.to_wrap:
            array = _new(Array)
            array._data = results[position]
            array._dtype = dtype
            array._device = device
            results[position] = array
        for position, unwrap in self.to_unwrap:
            results[position] = unwrap(results[position])
        if recording.changes:
            for change, template in recording.changes.items():
                change.make(template.filled(inputs, results))
        if self.returns_one_array:
            return results[0]
        return tuple(results) if self.returns_outputs else recording.result.filled(inputs, results)


class Jitted(Wrapper, Generic[P, R]):
    """A function wrapped by `jit`."""

    def __init__(self, function: Callable[P, R], cache_size: int = 128) -> None:
        super().__init__("jit", function)
        self._cache_size = cache_size
        self._evicted: dict[int, None] = {}  # the hashes of keys
        self._retraces = 0
        self._has_unrolled = False
        self._untraceable: dict[Key | None, None] = {}
        self._cache: dict[Key, list[_Traced]] = {}
        self._traces = 0
        self._last_leaves: dict[str, Any] = {}

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(self: "Jitted[Concatenate[S, Q], R]", instance: S, owner: type | None = None) -> Callable[Q, R]: ...
        def __get__(self, instance: object, owner: type | None = None) -> Any: ...

    def _recipe(self) -> tuple[Any, ...]:
        return jit, (self._f, self._cache_size)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if TRACING and this_thread.trace is not None:
            return with_natives(self._inline, args, kwargs)  # type: ignore[no-any-return]
        # A shortcut for the commonest call, of distinct arrays alone. It builds the same key as `_look_up`.
        key: Key = (current_rules(), current_device(), _nan_watch())
        for arg in args:
            if type(arg) is not Array:
                break
            key += ((arg._dtype, arg._device, arg._data.shape),)
        else:
            found = not kwargs and self._cache.get(key)
            if found and found[0].always_fits and (len(args) < 2 or len(set(map(id, args))) == len(args)):
                return found[0].call((*args, *found[0].recording.captured))  # type: ignore[no-any-return,arg-type]
        try:
            traced, inputs = self._look_up(args, kwargs, self._untraceable)
        except Untraceable as failure:
            why, failed_key = failure.args
        else:
            try:
                return traced.call(inputs)  # type: ignore[no-any-return]
            except ValueError as error:
                if not (may_succeed_plainly(error, traced.recording) and may_call_plainly(args, kwargs)):
                    raise
                return call_plainly(self._f, args, kwargs, error)  # type: ignore[no-any-return]
        result: R = call_plainly(self._f, args, kwargs, why)
        if why is not None:
            is_first = not self._untraceable
            _store(self._untraceable, failed_key, None, self._cache_size)
            if is_first:
                self._warn(f"cannot be traced on these arguments, so it is called as it is.\nThe cause: {why}")
        return result

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Describe the steps that a call with these arguments would run: kernels, what was not fused, and why.

        The function is traced and compiled if need be, but not run.
        """
        if tracing.active() is not None:
            raise RuntimeError("explain: a jitted function is inlined under xp.jit or xp.grad.\nCall explain outside.")
        try:
            traced, inputs = self._look_up(args, kwargs, ())
        except Untraceable as failure:
            raise failure.args[0] from None
        return str(traced.program(tuple(array._device._backend.strides(array._data) for array in inputs)).explanation)

    def _look_up(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], untraceable: Container[Key | None]
    ) -> tuple[_Traced, list[Array]]:
        try:
            signature = self._signature(args, kwargs)
        except (TypeError, ValueError) as error:
            if may_call_plainly(args, kwargs):
                raise Untraceable(error, None) from None
            raise
        as_native = 0 < len(signature.natives) == len(signature.arrays)
        home = _home(signature.arrays, as_native)
        key: Key = (current_rules(), home, _nan_watch(), *signature.key)
        if as_native:
            key += (home._backend.native_modes(),)
        was_rebound = False
        for traced in self._cache.get(key, ()):
            extended = traced.recording.extended(signature)
            if extended is not None:
                if (inputs := traced.recording.inputs_for(extended)) is not None:
                    return traced, inputs
                was_rebound = True
        if key in untraceable:
            raise Untraceable(None, key)
        trace = functools.partial(record, self._f, (args, kwargs), signature, was_rebound)
        try:
            recording, extended = Caller(home).during(trace) if as_native else trace()
            check_callers(signature, recording)
        except Untraceable as failure:
            raise Untraceable(failure.args[0], key) from None
        except Exception as error:
            if may_call_plainly(args, kwargs):
                raise Untraceable(error, key) from None
            raise
        if recording.unrolled_at is not None and not self._has_unrolled:
            self._has_unrolled = True
            self._warn(
                f"unrolls a Python loop of thousands of steps ({recording.unrolled_at}), which is slow to compile.\n"
                "Write it with xp.scan, xp.fori_loop or xp.while_loop, whose body is traced once."
            )
        traced = _Traced(recording, as_native)
        traced.named = [self._tied(each, key, traced) for each in (*signature.named, *extended.named)]
        self._count_trace(args, kwargs)
        # If the function changed what it is keyed by, as by a draw from NumPy's generator, only Python can repeat that.
        after = self._signature(args, kwargs)
        if after.key == signature.key and recording.extended(after) is not None:
            self._keep(key, traced)
        converted: list[Any] = [each.converted() for each in recording.borrowed]
        return traced, extended.arrays + recording.captured + converted

    def _keep(self, key: Key, traced: _Traced) -> None:
        """Store a trace, in the place of the one that has gone unused for longest if the cache is full."""
        cache = self._cache
        cache[key] = [traced, *cache.get(key, ())][:_TRACES_PER_KEY]
        entries = [(each.last_used, known, each) for known, found in list(cache.items()) for each in found]
        for _, known, each in sorted(entries, key=operator.itemgetter(0))[: -self._cache_size]:
            _drop(cache, known, each)
            _store(self._evicted, hash(known), None, 16 * self._cache_size + 64)
        if hash(key) in self._evicted:
            self._retraces += 1
            if self._retraces == _RETRACES_BEFORE_WARNING:
                self._warn(
                    f"keeps tracing calls again that it has evicted from its cache of {self._cache_size}.\n"
                    "Give a larger cache_size to xp.jit, or pad the arguments to fewer shapes."
                )

    def _warn(self, message: str) -> None:
        # xparray's own routines meet many shapes by design, and their callers could do nothing about it.
        if not str(self.__module__).startswith("xparray."):
            warnings.warn(f"jit: {getattr(self, '__name__', 'the function')} {message}", stacklevel=caller_stacklevel())

    def _signature(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Signature:
        signature = Signature()
        try:
            for arg in args:
                signature.add(arg)
            if kwargs:
                signature.key.append("keywords")
                signature.add(kwargs)
        except NotStatic as error:
            names = [name for name, leaf in self._named_leaves(args, kwargs) if leaf is error.args[0]]
            raise not_static(error.args[0], f"the argument {names[0]}" if names else "an argument") from None
        return signature

    def _named_leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
        leaves, structure = tree.flatten((args, kwargs))
        return list(zip(leaf_names(self._f, structure), leaves))

    def _tied(self, named: Any, key: Key, traced: _Traced) -> Any:
        """What `traced` must keep for an object that its keys name by `id`: it is dropped if that object dies."""
        jitted, entry = weakref.ref(self), weakref.ref(traced)
        try:
            return weakref.ref(named, lambda _: _drop(getattr(jitted(), "_cache", {}), key, entry()))
        except TypeError:
            return named

    def _count_trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._traces += 1
        if not 0 <= _TRACES_BEFORE_WARNING - self._traces <= 1:
            return
        before = self._last_leaves
        now = {name: self._signature((leaf,), {}).key for name, leaf in self._named_leaves(args, kwargs)}
        if self._traces < _TRACES_BEFORE_WARNING:
            self._last_leaves = now
            return
        if now.keys() == before.keys():
            changed = ", ".join(name for name in now if now[name] != before[name])
        else:
            changed = f"the structure of {', '.join(dict.fromkeys(name.split('.')[0] for name in now))}"
        self._warn(
            f"has been traced {self._traces} times; the last time "
            f"because {changed or 'a setting of a module, closed-over data, the device, strictness or restrict'} "
            "changed.\nPass changing numbers as 0-d arrays, xp.asarray(value), and keep shapes fixed."
        )

    def _inline(self, /, *args: Any, **kwargs: Any) -> Any:
        with Boundary("jit"):
            result = self._f(*args, **kwargs)
        return tree.map(lambda leaf: copy_of(leaf) if type(leaf) is Array else leaf, result)


@overload
def jit(f: Callable[P, R], /, cache_size: int = 128) -> Jitted[P, R]: ...
@overload
def jit(*, cache_size: int = 128) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(f: Any = ..., /, cache_size: int = 128) -> Any:
    """Compile a function written in the array API standard into fused, threaded vector code.

    The function is traced once for each combination of shapes, dtypes, devices and non-array arguments. It then gives
    the eager answer, writes to arrays included, or raises. Arguments and results may be trees (see `xparray.tree`).

    If all the array arguments are NumPy's, CuPy's, PyTorch's, JAX's or Dask's, so are the results. For such a caller,
    or one with arrays of any other kind, what cannot be traced is called as it is, with one warning.

    Arrays, modules and optimizers are seen however `f` reaches them. Other Python side effects happen only while
    tracing, and rebinding a name that `f` closed over is not seen.

    The `cache_size` traces that were used last are kept. ``@xp.jit(cache_size=...)`` is a decorator too.

    Examples
    --------
    >>> @xp.jit
    ... def norm(x, y):
    ...     return xp.sqrt(x * x + y * y)
    >>> norm(xp.asarray([3.0, 5.0]), xp.asarray([4.0, 12.0]))
    Array([ 5., 13.], dtype=float64)
    """
    if type(cache_size) is bool or not hasattr(cache_size, "__index__"):
        raise TypeError(f"jit: cache_size must be an int, got {cache_size!r}.")
    if cache_size < 1:
        raise ValueError(f"jit: cache_size must be at least 1, got {cache_size}.")
    return functools.partial(jit, cache_size=cache_size) if f is ... else Jitted(f, operator.index(cache_size))
