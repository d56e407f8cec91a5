"""`Module`: an object whose attributes are a tree."""

from __future__ import annotations

import types
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, Self

import xparray as xp
from xparray import Array, Device, DType, tree
from xparray._portable import checks
from xparray.random import Generator

from ._streams import separate, separating

_PLAIN = frozenset({bool, int, float, str, type(None), DType, Device, type(lambda: None)})
# Whether it trains, the names of its frozen attributes and of its buffers, and its other settings as name, value, ...
Static = tuple[Any, ...]


def _is_setting(value: object) -> bool:
    """Whether an attribute is static data rather than a child."""
    if type(value) in _PLAIN:
        return True
    if type(value) is Array or isinstance(value, Module):
        return False
    if type(value) is tuple:
        return all(map(_is_setting, value))
    return tree.flatten(value)[1].nodes == (None,) and not checks.is_any_array(value)


def _is_module(value: object) -> bool:
    return isinstance(value, Module)


def _is_generator(value: object) -> bool:
    return isinstance(value, Generator)


def _is_whole(value: object) -> bool:
    return isinstance(value, Module | Generator)


def dotted(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


def _marked(structure: tree.Structure, chosen: Callable[[Static], Collection[str]]) -> list[bool]:
    """For each leaf, whether it lies under one of the attributes that are `chosen` from each module's static data."""
    marks, pending = [], [False]
    for node in structure.nodes:
        marked = pending.pop()
        if node is None:
            marks.append(marked)
        elif not marked and issubclass(node[0], Module):
            names = chosen(node[2])
            pending.extend(key in names for key in reversed(node[1] or ()))
        else:
            pending.extend([marked] * node[3])
    return marks


def in_buffers(structure: tree.Structure) -> list[bool]:
    """For each leaf, whether it is part of a buffer."""
    return _marked(structure, lambda static: static[2])


def untrained(leaves: list[Any], structure: tree.Structure) -> set[int]:
    """The `id` of each leaf that is frozen, or part of a buffer, at any of its places."""
    return {id(leaf) for leaf, marked in zip(leaves, _marked(structure, Module.__frozen_children__)) if marked}


def is_floating(leaf: object) -> bool:
    return isinstance(leaf, Array) and checks.is_floating(leaf.dtype)


def require_writable(function: str, name: str, array: Array) -> None:
    """Refuse a read-only array before anything else has been written."""
    try:
        nothing = array[None, ...][:0, ...]
        nothing[...] = nothing
    except ValueError:
        raise ValueError(f"{function}: {name} is read-only.\nCopy it first: xp.asarray(x, copy=True).") from None


def _owners(module: Module, children: dict[str, Any]) -> list[Module]:
    inside = filter(_is_module, tree.leaves(children, is_leaf=_is_module))
    return [module, *[each for child in inside for each in _owners(child, child._split()[0])]]


class _OwnMethod(NamedTuple):
    """A setting that is a method of the module or of one inside it, and so belongs to whichever is rebuilt."""

    function: Callable[..., Any]
    owner: int

    @classmethod
    def of(cls, method: types.MethodType, owners: list[Module]) -> Any:
        return next((cls(method.__func__, at) for at, each in enumerate(owners) if each is method.__self__), method)

    def bound(self, owners: list[Module]) -> Callable[..., Any]:
        # A tree of labels or sizes may have something else in the place of an inner module.
        return types.MethodType(self.function, owners[self.owner]) if self.owner < len(owners) else self.function


class IncompatibleKeys(NamedTuple):
    """The names that `Module.load_state_dict` could not match."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(tree.Watched):
    """The base of layers and models. A subclass stores arrays and other modules as attributes and defines `forward`.

    A module is a tree, so `jit`, `grad`, optimizers and checkpoints take it whole, and its gradient is a module of the
    same class. Every floating array in it is a parameter, unless it was given to `register_buffer`. To tie two weights,
    assign the same array to both. Numbers, strings and functions are settings: changing one makes `jit` trace again.

    Examples
    --------
    >>> class Scale(xp.nn.Module):
    ...     def __init__(self):
    ...         self.weight = xp.asarray(2.0)
    ...     def forward(self, x):
    ...         return self.weight * x
    >>> xp.grad(lambda model: model(3.0))(Scale()).weight
    Array(3., dtype=float64)
    """

    training: bool = True
    _frozen: tuple[str, ...] = ()
    _buffers: tuple[str, ...] = ()
    # In a rebuilt module, the attributes that were children. They stay so even if, as in a gradient, they hold None.
    _children: tuple[str, ...] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        tree.register(cls, Module._split, cls._join)
        if "__init__" in vars(cls):
            cls.__init__ = separating(cls.__init__, Module)  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        separate(self, Module, [value])

    def _split(self) -> tuple[dict[str, Any], Static]:
        children = {}
        static: list[Any] = [self.training, self._frozen, self._buffers]
        for name, value in self.__dict__.items():
            if name in self._children:
                children[name] = value
            elif name not in ("training", "_frozen", "_buffers", "_children"):
                if _is_setting(value):
                    static += name, value
                else:
                    children[name] = value
        if types.MethodType in map(type, static):
            owners = _owners(self, children)
            static = [_OwnMethod.of(value, owners) if type(value) is types.MethodType else value for value in static]
        return children, tuple(static)

    @classmethod
    def _join(cls, static: Static, children: dict[str, Any]) -> Self:
        module = object.__new__(cls)
        module.__dict__.update(children, training=static[0], _frozen=static[1], _buffers=static[2])
        settings = static[4::2]
        if _OwnMethod in map(type, settings):
            owners = _owners(module, children)
            settings = tuple(value.bound(owners) if type(value) is _OwnMethod else value for value in settings)
        module.__dict__.update(zip(static[3::2], settings), _children=tuple(children))
        return module

    @staticmethod
    def __frozen_children__(static: Static) -> Collection[str]:
        """Tells `grad` which children get no gradient."""
        return static[1] + static[2]  # type: ignore[no-any-return]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the output. Calling the module calls this."""
        raise NotImplementedError(f"{type(self).__name__}: a module that is called must define forward().")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __repr__(self) -> str:
        children, static = self._split()
        shown = {*children, *(name for name in static[3::2] if name[0] != "_")}
        parts = [f"{name}={_brief(value)}" for name, value in self.__dict__.items() if name in shown]
        if not any(map(_is_module, tree.leaves(children, is_leaf=_is_module))):
            return f"{type(self).__name__}({', '.join(parts)})"
        return f"{type(self).__name__}(" + "".join(f"\n{part}," for part in parts).replace("\n", "\n  ") + "\n)"

    def register_buffer(self, name: str, tensor: Array) -> None:
        """Store an array that is saved and moved with the module, but never trained. Update it in place."""
        if not isinstance(name, str) or not name or "." in name:
            raise ValueError(f"register_buffer: name must be a string without dots, got {name!r}.")
        setattr(self, name, checks.array("register_buffer", name, tensor, checks.NUMBERS))
        if name not in self._buffers:
            self._buffers += (name,)

    def modules(self) -> Iterator[Module]:
        """This module and each one inside it, once."""
        seen: set[int] = set()
        pending: list[Module] = [self]
        while pending:
            module = pending.pop()
            if id(module) not in seen:
                seen.add(id(module))
                yield module
                pending += filter(_is_module, reversed(tree.leaves(module._split()[0], is_leaf=_is_module)))

    def state_dict(self) -> dict[str, Array]:
        """The parameters and buffers themselves, not copies, by dotted name. Random generators are left out."""
        pairs = zip(tree.paths(self, is_leaf=_is_generator), tree.leaves(self, is_leaf=_is_generator))
        return {dotted(path): leaf for path, leaf in pairs if isinstance(leaf, Array)}

    def named_parameters(self) -> list[tuple[str, Array]]:
        """The floating arrays that are not buffers, frozen ones included, each once under its first name."""
        leaves, structure = tree.flatten(self)
        found: dict[int, tuple[str, Array]] = {}
        for path, leaf, is_buffer in zip(tree.paths(self), leaves, in_buffers(structure)):
            if is_floating(leaf) and not is_buffer:
                found.setdefault(id(leaf), (dotted(path), leaf))
        return list(found.values())

    def parameters(self) -> list[Array]:
        """The arrays of `named_parameters`. An optimizer takes the module itself."""
        return [array for _, array in self.named_parameters()]

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> IncompatibleKeys:
        """Copy values into the module's arrays, converting dtype and device. After an error nothing has changed.

        The values may be xparray or NumPy arrays, or PyTorch tensors on the CPU, in half precision too. Without
        `strict`, names that only one side has are skipped, and returned.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict of arrays, got {type(state_dict).__name__}.")
        own = self.state_dict()
        unmatched = IncompatibleKeys(
            [name for name in own if name not in state_dict], [name for name in state_dict if name not in own]
        )
        if strict and any(unmatched):
            raise ValueError(
                f"load_state_dict: missing keys {unmatched.missing_keys}, unexpected keys "
                f"{unmatched.unexpected_keys}.\nPass strict=False to load the rest."
            )
        writes: dict[int, tuple[str, Array]] = {}
        for name, target in own.items():
            if name in state_dict:
                value = _converted(name, state_dict[name], target)
                first, earlier = writes.setdefault(id(target), (name, value))
                if first != name:
                    same = (earlier == value) | ((earlier != earlier) & (value != value))
                    xp.extra.check(
                        xp.all(same), f"load_state_dict: {first} and {name} are tied, but their values differ."
                    )
        for name, value in writes.values():
            own[name][...] = value
        return unmatched

    def train(self, mode: bool = True) -> Self:
        """Switch this module and those inside it to training, in which `Dropout` drops."""
        if not isinstance(mode, bool):
            raise TypeError(f"train: mode must be True or False, got {mode!r}.")
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """Switch this module and those inside it to evaluation."""
        return self.train(False)

    def freeze(self, *names: str) -> Self:
        """Stop training the parameters that have these dotted names or lie under them, or all if none is given."""
        return self._set_frozen("freeze", names, True)

    def unfreeze(self, *names: str) -> Self:
        """Undo `freeze`."""
        return self._set_frozen("unfreeze", names, False)

    def _set_frozen(self, function: str, names: tuple[str, ...], frozen: bool) -> Self:
        own = self.state_dict()
        chosen = set() if names else set(map(id, own.values()))
        for name in names:
            found = {id(array) for key, array in own.items() if f"{key}.".startswith(f"{name}.")}
            if not found:
                raise ValueError(f"{function}: {type(self).__name__} has no parameter {name!r}, only {list(own)}.")
            chosen |= found
        changes = []
        for module in self.modules():
            marked = set(module._frozen)
            for name, child in module._split()[0].items():
                leaves = tree.leaves(child, is_leaf=_is_module)
                hits = [id(leaf) in chosen for leaf in leaves if is_floating(leaf)]
                if any(hits) and not (all(hits) and not any(map(_is_module, leaves) if names else ())):
                    raise ValueError(
                        f"{function}: the arrays in the container {name!r} can only be chosen together.\n"
                        "Give each an attribute of its own."
                    )
                if any(hits):
                    (marked.add if frozen else marked.discard)(name)
            changes.append((module, tuple(sorted(marked))))
        for module, marks in changes:
            module._frozen = marks
        return self

    def to_device(self, device: Device | str, /) -> Self:
        """Move the module's arrays to `device`, keeping ties, and return it. Make optimizers afterwards."""
        leaves = tree.leaves(self, is_leaf=_is_generator)
        moved = {id(leaf): leaf.to_device(device) for leaf in leaves if isinstance(leaf, Array | Generator)}
        replacements = [
            (module, tree.map(lambda leaf: moved.get(id(leaf), leaf), module._split()[0], is_leaf=_is_whole))
            for module in self.modules()
        ]
        for module, children in replacements:
            module.__dict__.update(children)
        return self


tree.register(Module, Module._split, Module._join)


def _brief(value: Any) -> str:
    if isinstance(value, Array):
        return f"{value.dtype}{list(value.shape)}".removeprefix("xparray.")
    return "Generator" if _is_generator(value) else getattr(value, "__name__", None) or repr(value)


def _converted(name: str, value: Any, target: Array) -> Array:
    """A copy of `value` that can be stored in `target`."""
    require_writable("load_state_dict", name, target)
    if getattr(value, "requires_grad", False):
        value = value.detach()  # only its values are wanted
    try:
        is_half = str(getattr(value, "dtype", "")).endswith("float16")  # the standard has neither kind
        source = (
            value
            if isinstance(value, Array)
            else xp.asarray(value, dtype=xp.float32 if is_half else None, device="cpu")
        )
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"load_state_dict: {name} cannot be read as an array: {error}") from error
    if source.shape != target.shape:
        raise ValueError(f"load_state_dict: {name} has shape {source.shape}, but the module needs {target.shape}.")
    kinds = ("bool", "integral", "real floating", "complex floating")
    if not any(
        xp.isdtype(source.dtype, kind) and xp.isdtype(target.dtype, kinds[at:]) for at, kind in enumerate(kinds)
    ):
        raise TypeError(f"load_state_dict: {name} has dtype {source.dtype}, but the module needs {target.dtype}.")
    return xp.asarray(source, dtype=target.dtype, device=target.device, copy=True)
