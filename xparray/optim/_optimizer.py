"""`Optimizer`: everything about a step except the update rule."""

from __future__ import annotations

import functools
import threading
from typing import Any, ClassVar, Self, TypeAlias, TypedDict

import xparray as xp
from xparray import Array, Device, DType, extra, tree
from xparray._portable import checks
from xparray._portable.compiling import compiled_from, lengthened
from xparray.nn._module import require_writable
from xparray.nn._row_grad import RowGrad, summed

from ._matching import Parameters, label, refuse_groups
from ._schedules import Schedule, checked_schedule

Arrays: TypeAlias = dict[str, Array]


class Options(TypedDict, total=False):
    schedule: Schedule | None
    loss_scale: Array | float | None
    skip_nonfinite: bool
    lazy: bool
    use_locking: bool


class _Lock(threading.local):
    """A re-entrant lock that tells each thread whether it holds it."""

    _shared = threading.RLock()
    depth = 0

    def __enter__(self) -> None:
        self._shared.acquire()
        self.depth += 1

    def __exit__(self, *exception: object) -> None:
        self.depth -= 1
        self._shared.release()


def _as_reals(x: Array) -> Array:
    """A complex parameter is optimized as pairs of real ones."""
    return xp.stack([xp.real(x), xp.imag(x)], axis=-1) if checks.is_complex(x) else x


def _from_reals(x: Array, like: Array) -> Array:
    return x[..., 0] + 1j * x[..., 1] if checks.is_complex(like) else x


def all_finite(arrays: list[Array], device: Device) -> Array:
    flags = [xp.all(xp.isfinite(each)) for each in arrays]
    return functools.reduce(xp.logical_and, flags, xp.asarray(True, device=device))


def _state_type(parameter: Array) -> tuple[tuple[int, ...], DType]:
    return parameter.shape + (2,) * checks.is_complex(parameter), xp.finfo(parameter.dtype).dtype


# From this many elements on, writing rows by copying the table costs more than compiling a kernel that does not.
@compiled_from(2**15)
def _set_rows(table: Array, indices: Array, rows: Array) -> None:
    table[...] = extra.index_set(table, indices, rows)


def _store(target: Array, indices: Array | None, value: Array) -> None:
    if indices is None:
        target[...] = value
    elif not _set_rows.compiles(target.size):
        _set_rows.eager(target, indices, value)
    elif indices.size:
        rows = 1 << (indices.size - 1).bit_length()  # so that batches of any size share a few compiled programs
        _set_rows.compiled(target, lengthened(indices, rows), lengthened(value, rows))


class Optimizer(tree.Watched):
    """The base of the optimizers. Each is a tree whose arrays `step` updates in place, as `jit` requires.

    `lr` and `loss_scale` can be assigned at any time, with no new trace. The other settings are fixed. Besides its own
    arguments, each optimizer takes these keywords.

    Parameters
    ----------
    schedule
        A function from the number of steps taken to a factor on `lr`, such as ``CosineDecay(1000)``.
    loss_scale
        The number by which the loss was multiplied. Gradients are divided by it.
    skip_nonfinite
        If a gradient holds a NaN or an infinity, the step changes nothing.
    lazy
        A `RowGrad` updates only its own rows of the parameter and its state, at a cost that does not depend on the
        number of rows. Other rows get no momentum, decay or weight decay in that step.
    use_locking
        Steps from several threads take turns, so that none is lost. Around a jitted step, hold ``opt.lock`` yourself
        and pass the optimizer as an argument.

    Attributes
    ----------
    steps
        The number of steps taken and not skipped, a 0-d array.
    state
        For each kind of state, such as ``"exp_avg"``, a dict of arrays by dotted parameter name.
    """

    # One lock for all optimizers, since several may share parameters.
    lock: ClassVar[_Lock] = _Lock()
    schedule: Schedule | None
    skip_nonfinite: bool
    lazy: bool
    use_locking: bool
    steps: Array
    state: dict[str, Arrays]
    _lr: Array
    _loss_scale: Array | None
    _counters: Arrays  # vectors with one entry for each parameter
    _names: tuple[str, ...]
    _settings: tuple[Any, ...] = ()  # name, value, name, value, ...
    _called_under_lock = False
    _made_for: Any = None  # the parameters, for `DataParallel`. Not part of the tree, so a rebuilt optimizer has none.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        tree.register(cls, cls._split, cls._join)

    def __init__(self, params: Any, lr: Array | float, settings: dict[str, Any], options: Options) -> None:
        name = type(self).__name__
        for unknown in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"{name}: unexpected keyword argument {unknown!r}.")
        settings["schedule"] = checked_schedule(name, "schedule", options.get("schedule"))
        for key in ("skip_nonfinite", "lazy", "use_locking"):
            settings[key] = checks.flag(name, key, options.get(key, False))
        self.__dict__.update(settings, _settings=tuple(each for pair in settings.items() for each in pair))
        self._allocate(params, lr, options.get("loss_scale"))

    def _allocate(self, params: Any, lr: Array | float, loss_scale: Array | float | None) -> None:
        function = type(self).__name__
        refuse_groups(function, params)
        found = Parameters(function, params)
        arrays = found.arrays
        devices = {array.device for array in arrays.values()}
        if len(devices) != 1:
            problem = f"is on several devices, {sorted(map(str, devices))}" if devices else "holds no floating array"
            raise ValueError(f"{function}: params {problem}.\nGive a module or a tree of arrays that is on one device.")
        found.warn_of_numbers()
        device = devices.pop()
        self._names, self._made_for = tuple(arrays), params
        self.steps = xp.zeros((), dtype=xp.int64, device=device)
        self._lr = self._rate("lr", lr)
        self._loss_scale = None if loss_scale is None else self._rate("loss_scale", loss_scale)
        self._counters = self._start_counters(xp.zeros(len(arrays), dtype=xp.int64, device=device))
        self.state = {kind: {} for kind in self._state_kinds()}
        for name, array in arrays.items():
            if not extra.is_tracing():
                require_writable(function, label(name), array)
            shape, dtype = _state_type(array)
            for slots in self.state.values():
                slots[name] = xp.zeros(shape, dtype=dtype, device=device)

    def with_params(self, params: Any) -> Self:
        """A new optimizer for `params`, with this one's settings and `lr`, and fresh state."""
        new = self._join((False, (), *self._settings), {})
        new._allocate(params, self._lr, self._loss_scale)
        return new

    def _split(self) -> tuple[dict[str, Any], tuple[Any, ...]]:
        children = {"lr": self._lr, "steps": self.steps, "counters": self._counters, "state": self.state}
        if self._loss_scale is not None:
            children["loss_scale"] = self._loss_scale
        # As static data this is part of jit's cache key, so a call without the lock cannot reuse a trace made with it.
        locked = self.use_locking and (self._called_under_lock if extra.is_tracing() else self.lock.depth > 0)
        return children, (locked, self._names, *self._settings)

    @classmethod
    def _join(cls, static: tuple[Any, ...], children: dict[str, Any]) -> Self:
        opt = object.__new__(cls)
        opt.__dict__.update(zip(static[2::2], static[3::2]), _names=static[1], _settings=static[2:], _loss_scale=None)
        opt.__dict__.update({key if key in ("steps", "state") else f"_{key}": each for key, each in children.items()})
        opt._called_under_lock = static[0] and extra.is_tracing()
        return opt

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._settings[::2]:
            raise AttributeError(
                f"{type(self).__name__}: {name} is fixed, unlike lr and loss_scale.\nMake a new optimizer."
            )
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle does not drag the parameters along."""
        return {name: value for name, value in self.__dict__.items() if name != "_made_for"}

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in zip(self._settings[::2], self._settings[1::2]))
        return f"{type(self).__name__}(lr={self._lr!r}, {settings})"

    def _rate(self, name: str, value: Array | float) -> Array:
        """Check `lr`, `loss_scale` or what a schedule gives, and make a 0-d array of it."""
        function, device = type(self).__name__, self.steps.device
        if callable(value):
            raise TypeError(f"{function}: {name} must be a number.\nGive a schedule as well: lr=1e-3, schedule=...")
        interval = "(0, inf)" if name == "loss_scale" else "[0, inf)"
        if isinstance(value, Array):
            checks.within(function, name, checks.array(function, name, value, "real floating", ndim=0), interval)
        else:
            value = checks.setting(function, name, value, interval)
        return xp.asarray(value, dtype=checks.default_float(device), device=device, copy=True)

    @property
    def lr(self) -> Array:
        """The learning rate before any schedule, as a 0-d array. Assign a number or a 0-d array."""
        return xp.asarray(self._lr, copy=True)

    @lr.setter
    def lr(self, value: Array | float) -> None:
        self._lr[...] = self._rate("lr", value)

    @property
    def current_lr(self) -> Array:
        """The learning rate that the next step will use: `lr` times the schedule."""
        if self.schedule is None:
            return self.lr
        return self._lr * self._rate("the schedule's result", self.schedule(xp.astype(self.steps, self._lr.dtype)))

    @property
    def loss_scale(self) -> Array | None:
        """What gradients are divided by, as a 0-d array. It can be assigned if the optimizer was made with one."""
        return None if self._loss_scale is None else xp.asarray(self._loss_scale, copy=True)

    @loss_scale.setter
    def loss_scale(self, value: Array | float) -> None:
        if self._loss_scale is None:
            raise AttributeError(
                f"{type(self).__name__}: there is no loss_scale to assign.\nStart with loss_scale=1.0."
            )
        self._loss_scale[...] = self._rate("loss_scale", value)

    # What a rule supplies

    def _state_kinds(self) -> list[str]:
        """The names of the arrays, zero at first, that are kept for each parameter."""
        raise NotImplementedError

    def _start_counters(self, zeros: Array) -> Arrays:
        return {"step": zeros}

    def _coefficients(self, lr: Array, step: Array, counters: Arrays) -> Arrays:
        """This step's scalars, each 0-d or with an entry per parameter. `step` counts from 1. Rebinds `counters`."""
        return {"lr": lr}

    def _update(self, parameter: Array, grad: Array, state: Arrays, scalars: Arrays) -> Array:
        """The new value of a parameter, element by element. Rebinds the entries of `state` to their new values."""
        raise NotImplementedError

    def _ignores_zero_gradients(self) -> bool:
        """Whether a zero gradient changes nothing, so that the lazy update is the dense one."""
        return False

    # The step

    def step(self, params: Any, grads: Any) -> Array | None:
        """Update `params` and the optimizer's state in place. After an error nothing has changed.

        `grads` has the structure of `params`, and holds arrays, `RowGrad`, or None for what is to be skipped. Frozen
        parameters and buffers are skipped too. A tied weight is updated once, by the first of its gradients, since
        `grad` gives the total at each place.

        Returns
        -------
        With `skip_nonfinite`, a 0-d boolean array that says whether the step was taken. Otherwise None.
        """
        if not self.use_locking:
            return self._step(params, grads)
        if extra.is_tracing() and not self._called_under_lock:
            raise RuntimeError(
                f"{type(self).__name__}.step: under xp.jit or xp.grad the update happens after step returns, where "
                "use_locking cannot protect it.\n"
                "Hold the lock for the whole call, and pass the optimizer in: with opt.lock: jitted(model, opt, ...)."
            )
        with self.lock:
            return self._step(params, grads)

    def _step(self, params: Any, grads: Any) -> Array | None:
        found = Parameters(f"{type(self).__name__}.step", params)
        self._check_same(found)
        gradients = {name: self._prepared(found.arrays[name], grad) for name, grad in found.gradients(grads).items()}
        if not extra.is_tracing():
            for name in gradients:
                require_writable(found.function, label(name), found.arrays[name])
        finite = (
            all_finite([grad for _, grad in gradients.values()], self.steps.device) if self.skip_nonfinite else None
        )
        counters = {**self._counters, "step": self._counters["step"] + 1}
        coefficients = self._coefficients(self.current_lr, xp.astype(counters["step"], self._lr.dtype), counters)
        if len(gradients) < len(self._names):
            stepped = xp.asarray([name in gradients for name in self._names], device=self.steps.device)
            counters = {key: xp.where(stepped, new, self._counters[key]) for key, new in counters.items()}
        # Each is a target, the rows to write or None, their old value and their new one.
        writes: list[tuple[Array, Array | None, Array, Array]] = [(self.steps, None, self.steps, self.steps + 1)]
        writes += [(old, None, old, counters[key]) for key, old in self._counters.items()]
        for at, name in enumerate(self._names):
            if name not in gradients:
                continue
            indices, grad = gradients[name]
            targets = [found.arrays[name], *[slots[name] for slots in self.state.values()]]
            old = targets if indices is None else [xp.take(target, indices, axis=0) for target in targets]
            state = dict(zip(self.state, old[1:]))
            scalars = {
                key: xp.astype(each[at] if each.ndim else each, grad.dtype) for key, each in coefficients.items()
            }
            grad = grad if finite is None else xp.where(finite, grad, 0.0)
            parameter = _from_reals(self._update(_as_reals(old[0]), grad, state, scalars), old[0])
            writes += zip(targets, [indices] * len(old), old, [parameter, *state.values()])
        for target, indices, before, after in writes:
            _store(target, indices, after if finite is None else xp.where(finite, after, before))
        return finite

    def _check_same(self, found: Parameters) -> None:
        remedy = "Pass the tree that the optimizer was made for, or make a new one: opt.with_params(params)."
        if tuple(found.arrays) != self._names:
            if len(found.arrays) == len(self._names) and all(map(str.isdecimal, self._names)):
                remedy += "\nAn optimizer takes the module itself, not its parameters()."
            raise ValueError(
                f"{found.function}: expected parameters {self._names}, got {tuple(found.arrays)}.\n{remedy}"
            )
        slots = next(iter(self.state.values()), None)
        for name, array in found.arrays.items():
            if array.device != self.steps.device or (slots and _state_type(array) != _state_type(slots[name])):
                raise ValueError(f"{found.function}: {label(name)} has another shape, dtype or device now.\n{remedy}")

    def _prepared(self, parameter: Array, grad: Array | RowGrad) -> tuple[Array | None, Array]:
        """The rows to update, or None for all, and their real, unscaled gradient. Repeated rows each get the sum."""
        indices = None
        if isinstance(grad, RowGrad):
            if self.lazy or self._ignores_zero_gradients():
                indices, grad = grad.indices, xp.take(*summed(grad), axis=0)
            else:
                grad = grad.to_dense(parameter.shape[0])
        grad = _as_reals(grad)
        return indices, grad if self._loss_scale is None else grad / xp.astype(self._loss_scale, grad.dtype)
