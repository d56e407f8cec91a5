"""For the length of an audit, NumPy stands in where xparray would stop the program, and the line is reported.

The namespace and `Array` are patched only meanwhile, so that other programs pay nothing.
"""

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType, ModuleType
from typing import Any

import numpy as np

import xparray as xp

from .._api.conversion import adopted
from .._array import tracing
from .._array.array import Array
from .._array.ufuncs import UfuncProtocol
from .._core import tree
from .._core.devices import Device, current_device, within_precision
from .._core.dtypes import FROM_NUMPY, DType
from .._core.strictness import current_level, is_expected, is_own_file, report
from ._call_sites import calls_len, expects, is_at_operator, reads_attribute
from ._spellings import remedy_for

_MISSING = object()
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift")
_OTHER_OPERATORS = ("eq", "ne", "lt", "le", "gt", "ge", "abs", "neg", "invert", "getitem", "setitem")


def _may_stand_in(caller: FrameType, error: type[Exception]) -> bool:
    return current_level() == "audit" and not is_own_file(caller.f_code.co_filename) and not expects(caller, error)


def _by_numpy(function: Callable[..., Any], /, *args: Any, device: Device | str | None = None, **kwargs: Any) -> Any:
    """Call a NumPy function on the arrays' own memory, so that writes and views hold."""
    arrays = {id(leaf): leaf for leaf in tree.leaves((args, kwargs)) if type(leaf) is Array}
    devices = [array.device for array in arrays.values()] or [current_device()]
    target = Device(device or next((each for each in devices if str(each) != "cpu"), devices[0]))
    if not all(each._backend.in_host_memory for each in (target, *devices)):
        raise TypeError("audit: NumPy cannot stand in on a GPU.\nAudit with --device sim:gpu.")
    natives = {key: tracing.read(array, "audit") for key, array in arrays.items()}
    originals = {id(natives[key]): array for key, array in arrays.items()}

    def given(leaf: Any) -> Any:
        return leaf._numpy if type(leaf) is DType else natives.get(id(leaf), leaf)

    def returned(leaf: Any) -> Any:
        if id(leaf) in originals:
            return originals[id(leaf)]
        if isinstance(leaf, np.dtype):
            return FROM_NUMPY.get(leaf, leaf)
        if not isinstance(leaf, np.ndarray | np.generic):
            return leaf
        if leaf.dtype not in FROM_NUMPY:
            raise TypeError(f"audit: NumPy's answer has dtype {leaf.dtype}, which the array API standard lacks.")
        dtype = within_precision(FROM_NUMPY[leaf.dtype], target)
        return adopted(np.asarray(leaf, dtype._numpy), dtype, target, shared=False)

    args, kwargs = tree.map(given, (args, kwargs))
    return tree.map(returned, function(*args, **kwargs))


def _report_refusal(ours: Callable[..., Any], error: Exception) -> None:
    problem, _, remedy = str(error).partition("\n")
    name, _, rest = problem.partition(": ")
    if not name.isidentifier():
        name, rest = ours.__name__, problem
    if error.__traceback__ is not None and error.__traceback__.tb_next is None:
        # Python itself refused the arguments.
        signature = inspect.signature(ours)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        remedy = f"The standard has {name}{inspect.Signature(bare)}."
    report("non-portable", name, rest, remedy.replace("\n", " "))


def _backed_by(theirs: Callable[..., Any], ours: Callable[..., Any], module: str) -> Callable[..., Any]:
    """`ours`, or else `theirs` if that has an answer for what ours refuses."""

    @functools.wraps(ours)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return ours(*args, **kwargs)
        except (TypeError, ValueError, IndexError) as error:
            if not _may_stand_in(sys._getframe(1), type(error)):
                raise
            try:
                result = _by_numpy(theirs, *args, **kwargs)
            except Exception:
                result = _MISSING
            if result is _MISSING:
                raise
            _report_refusal(ours, error)
            return result

    call.__module__ = module  # where pickle finds it
    return call


def _is_use_of(name: str, owner: object, caller: FrameType) -> bool:
    """Whether `caller` counts on NumPy's `owner.name`."""
    is_numpys = not name.startswith("_") and hasattr(owner, name)
    return is_numpys and reads_attribute(caller) and _may_stand_in(caller, AttributeError)


def _array_attribute(x: Array, name: str) -> Any:
    if not _is_use_of(name, np.ndarray, sys._getframe(1)):
        return object.__getattribute__(x, name)
    report("non-portable", name, f"arrays have no .{name} in the array API standard.", remedy_for(name))
    member = getattr(np.ndarray, name)
    return functools.partial(_by_numpy, member, x) if callable(member) else _by_numpy(operator.attrgetter(name), x)


def _module_attribute(ours: ModuleType, theirs: ModuleType) -> Callable[[str], Any]:
    original = vars(ours).get("__getattr__")

    def find(name: str) -> Any:
        try:
            if original is None:
                raise AttributeError(f"module {ours.__name__!r} has no attribute {name!r}")
            return original(name)
        except AttributeError:
            if not _is_use_of(name, theirs, sys._getframe(1)):
                raise
        report("non-portable", name, f"{theirs.__name__}.{name} is not in the array API standard.", remedy_for(name))
        member = getattr(theirs, name)
        if isinstance(member, type):
            return next((dtype for dtype in FROM_NUMPY.values() if dtype._numpy.type is member), member)
        return functools.partial(_by_numpy, member) if callable(member) else member

    return find


class _NoLength(TypeError, AttributeError):
    """`list` passes over the one error, and `hasattr` over the other."""


class _Length:
    """A ``__len__`` that only `len` finds."""

    def __get__(self, x: Array | None, owner: type) -> Callable[[], int]:
        caller = sys._getframe(1)
        if x is None or not x.ndim or not calls_len(caller) or not _may_stand_in(caller, TypeError):
            raise _NoLength("object of type 'Array' has no len()")
        report("non-portable", "len", "arrays have no length in the array API standard.", "Use x.shape[0].")
        return lambda: x.shape[0]


def _ufunc_by_numpy(x: object, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
    # The program may have called a function such as `numpy.sum`, which calls the ufunc.
    name, frame = ufunc.__name__ + ("" if method == "__call__" else f".{method}"), sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith("numpy.") and frame.f_back is not None:
        name, frame = frame.f_code.co_name, frame.f_back
    result = _by_numpy(getattr(ufunc, method), *inputs, **options)
    report("non-portable", name, "NumPy's functions do not take the arrays of every library.", remedy_for(name))
    return result


class _Ufuncs(UfuncProtocol):
    def __get__(self, x: object, owner: type | None = None) -> Any:
        if current_level() != "audit":
            return super().__get__(x, owner)
        # An operator is left to ours, which has the better remedy.
        if is_at_operator(sys._getframe(1)) or is_expected(TypeError):
            return None
        return _ufunc_by_numpy if x is None else functools.partial(_ufunc_by_numpy, x)


def _replacements() -> Iterator[tuple[object, str, object]]:
    for ours, theirs in ((xp, np), (xp.linalg, np.linalg), (xp.fft, np.fft)):
        yield ours, "__getattr__", _module_attribute(ours, theirs)
        for name in ours.__all__:
            function = vars(ours).get(name)  # None while a restriction hides it
            if inspect.isfunction(function) and not name.startswith("_") and hasattr(theirs, name):
                yield ours, name, _backed_by(getattr(theirs, name), function, ours.__name__)
    for stem in (*_OTHER_OPERATORS, *[side + stem for stem in _BINARY for side in ("", "r", "i")]):
        name = f"__{stem}__"
        yield Array, name, _backed_by(getattr(np.ndarray, name), vars(Array)[name], Array.__module__)
    yield Array, "__getattr__", _array_attribute
    yield Array, "__len__", _Length()
    yield Array, "__array_ufunc__", _Ufuncs()
    # pytest warns of a plugin's package that was imported before it, which stops a project that makes warnings errors.
    yield xp, "__doc__", f"{xp.__doc__}\nPYTEST_DONT_REWRITE"


@contextmanager
def numpy_standing_in() -> Iterator[None]:
    with ExitStack() as undo:
        for owner, name, replacement in list(_replacements()):
            if name in vars(owner):
                undo.callback(setattr, owner, name, vars(owner)[name])
            else:
                undo.callback(delattr, owner, name)
            setattr(owner, name, replacement)
        yield
