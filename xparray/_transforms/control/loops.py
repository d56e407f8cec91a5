"""One run of a loop: step by step in Python, or recorded once where values are not known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._api.conversion import asarray
from ..._api.creation import empty
from ..._api.manipulation import stack
from ..._array import tracing
from ..._array.array import Array
from ..._array.tracing import unwrap
from ..._array.transfer import copy_of
from ..._core.dtypes import bool_
from ..._core.values import Value, this_thread
from ..._tracing.boundary import current_boundary
from ..._tracing.control import is_true, row_like
from ..._tracing.scopes import Scope
from . import staged
from .carried import NUMBERS, Layout, as_arrays, can_hold, like_of
from .remat import Remat
from .staged import Arrays, scope_of, values_of

_LONG = 256  # steps


def checked_flag(function: str, role: str, flag: Any) -> Array:
    if isinstance(flag, bool | np.bool_):
        return asarray(flag)
    if type(flag) is not Array or flag._dtype is not bool_:
        found = f"an array of dtype {flag._dtype._name}" if type(flag) is Array else type(flag).__name__
        raise TypeError(f"{function}: {role} must be a boolean, got {found}.\nCompare it, as in x != 0.")
    if flag.shape:
        raise ValueError(
            f"{function}: {role} must be one boolean, got shape {flag.shape}.\n"
            "Reduce it with xp.any or xp.all, or choose for each element with xp.where."
        )
    return flag


def known_truth(function: str, flag: Array) -> bool | None:
    """What `flag` holds, or None if it has no one value yet, as under `jit` or `vmap`."""
    if this_thread.recorder is not None:
        return None
    try:
        return is_true(unwrap(flag), function)
    except (TypeError, ValueError):
        return None


def _differs(array: Array, like: Value) -> bool:
    return array._dtype is not like.dtype or array._device is not like.device


def _is_in_jit() -> bool:
    return tracing.active() is not None and current_boundary().is_in_jit


def _stacked(rows: Sequence[Array], reverse: bool) -> Array:
    last = like_of(rows[-1])
    rows = [asarray(row, dtype=last.dtype, device=last.device) if _differs(row, last) else row for row in rows]
    return stack(rows[::-1] if reverse else rows)


class Loop:
    """`advance(index, carry, x)` gives ``(carry, y)``. The index counts up from `index`, if there is one.
    `given` has the user's functions, with the body last.

    The body's arrays are its own: it may write to them, and nothing else does. `arrays` holds the carry's data leaves,
    and then the index.
    """

    def __init__(
        self,
        function: str,
        advance: Callable[[Any, Any, Any], tuple[Any, Any]],
        init: Any,
        given: tuple[Any, ...],
        beside: Sequence[Array] = (),
        index: Array | None = None,
    ) -> None:
        self._function, self._advance, self._given = function, advance, given
        # A body under `remat` is traced anyway, and as one op the loop can keep fewer carries too.
        is_remat = tracing.active() is not None and isinstance(given[-1], Remat)
        self._is_recorded = is_remat or this_thread.recorder is not None
        self._carry = Layout(function, "carry", init)
        data = self._carry.data(init)
        # A Python number has no dtype or device. It gets a guess, and then what the body makes of it.
        self._numbers = {at: leaf for at, leaf in enumerate(data) if type(leaf) in NUMBERS}
        self._guessed = set(self._numbers)
        self._arrays = [copy_of(array) for array in as_arrays(data, beside)]
        self._carry.likes = self._likes = [like_of(array) for array in self._arrays]
        self._count, self._is_first_step = len(data), True
        self._arrays += [] if index is None else [index]
        self._ys: Layout | None = None

    def _step(self, arrays: Arrays, x: Any) -> tuple[Arrays, Arrays]:
        given, index = arrays[: self._count], arrays[self._count :]

        def attempt(leaves: list[Any]) -> tuple[list[Any], Any]:
            carry, y = self._advance(copy_of(index[0]) if index else None, self._carry.built(leaves), x)
            return self._carry.data(carry), y

        may_retry, self._is_first_step = self._is_first_step and self._numbers, False
        try:
            data, y = attempt([copy_of(each) for each in given] if may_retry else given)
        except (TypeError, ValueError) as error:
            if not may_retry:
                raise
            data, y = attempt(self._with_better_numbers(attempt, given, error))
        self._retype_numbers(data)
        carry = self._carry.conformed(data)
        own = {id(array) for array in given}
        for at, array in enumerate(carry):
            carry[at] = array if id(array) in own else copy_of(array)
            own.discard(id(array))
        return carry + [each + 1 for each in index], self._outputs(y, given)

    def _outputs(self, y: Any, beside: Arrays) -> Arrays:
        if self._ys is None:
            self._ys = Layout(self._function, "output", y)
            self._ys.likes = [like_of(array) for array in as_arrays(self._ys.data(y), beside)]
        return [copy_of(array) for array in self._ys.conformed(self._ys.data(y))]

    def _retype_numbers(self, data: list[Any]) -> None:
        for at in list(self._guessed):
            leaf = data[at]
            if type(leaf) is Array and _differs(leaf, self._likes[at]) and can_hold(like_of(leaf), self._numbers[at]):
                self._likes[at] = like_of(leaf)
                self._guessed.remove(at)

    def _retyped(self, arrays: Arrays) -> Arrays:
        """The first carry, with its numbers in the types that they have now."""
        arrays = arrays[:]
        for at, number in self._numbers.items():
            arrays[at] = asarray(number, dtype=self._likes[at].dtype, device=self._likes[at].device)
        return arrays

    def _with_better_numbers(self, attempt: Callable[[list[Any]], Any], given: Arrays, error: Exception) -> Arrays:
        """The carry after a first step that failed, if a wrong guess about a Python number was the cause."""

        def probe(_: Arrays) -> Arrays:
            self._retype_numbers(attempt([self._numbers.get(at, copy_of(each)) for at, each in enumerate(given)])[0])
            return []

        try:
            # The failed step may have written to arrays, which only a recording forgets.
            scope = self._scope(probe, ())
            can_repeat = not scope.roots or this_thread.recorder is not None
        except Exception:
            can_repeat = False
        if not can_repeat or len(self._guessed) == len(self._numbers):
            names = ", ".join(f"{self._carry.name(at)} as {given[at].dtype._name}" for at in self._numbers)
            error.add_note(f"{self._function} made arrays of Python numbers: {names}. Start with arrays to choose.")
            raise error
        return self._retyped(given)

    def _scope(self, function: Callable[[Arrays], Arrays], likes: Sequence[Value]) -> Scope:
        return scope_of(self._function, self._given, function, likes)

    def _recorded(self, rows: Sequence[Value] = (), xs: Layout | None = None) -> Scope:
        count = len(self._arrays)

        def step(inputs: Arrays) -> Arrays:
            carry, y = self._step(inputs[:count], xs and xs.built(inputs[count:]))
            return carry + y

        while True:
            guesses, self._ys = len(self._guessed), None
            scope = self._scope(step, [*map(like_of, self._arrays), *rows])
            if len(self._guessed) == guesses:
                return scope
            self._arrays = self._retyped(self._arrays)

    def scan(self, xs: Layout, stacks: Arrays, length: int, reverse: bool) -> tuple[Any, Any]:
        # In ``grad(jit(f))`` nothing records, but `f` can be traced, and a recorded loop can be compiled.
        if not length or self._is_recorded or (length >= _LONG and _is_in_jit()):
            body = self._recorded([row_like(value) for value in values_of(stacks)], xs)
            if length:
                arrays, ys = staged.scan(self._function, body, self._arrays, stacks, length, reverse)
            else:
                arrays, likes = self._arrays, body.outputs[len(self._arrays) :]
                ys = [empty((0, *y.shape), dtype=y.dtype, device=y.device) for y in likes]
        else:
            arrays, rows, guesses = self._arrays, [], len(self._guessed)
            for at in reversed(range(length)) if reverse else range(length):
                # What a number in the carry has become may change the type of the outputs too.
                self._ys = self._ys if len(self._guessed) == guesses else None
                guesses = len(self._guessed)
                arrays, y = self._step(arrays, xs.built([copy_of(each[at, ...]) for each in stacks]))
                if y:
                    rows.append(y)
            ys = [_stacked(column, reverse) for column in zip(*rows)]
        assert self._ys is not None
        return self._carry.built(arrays[: self._count]), self._ys.built(ys)

    def repeat(self, goes_on: Callable[[Any, Any], Any]) -> Any:
        """Step for as long as ``goes_on(index, carry)`` holds."""

        def test(arrays: Arrays) -> Arrays:
            before = values_of(arrays) if this_thread.recorder is not None else []
            flag = goes_on(arrays[-1] if arrays[self._count :] else None, self._carry.built(arrays[: self._count]))
            for at, value in enumerate(before):
                if unwrap(arrays[at]) is not value:
                    raise ValueError(
                        f"{self._function}: cond writes to {self._carry.name(at)}, which a traced loop cannot follow.\n"
                        "Change the carry in the body."
                    )
            return [checked_flag(self._function, "the result of cond", flag)]

        flag, truth = None, None
        while not self._is_recorded:
            (answer,) = test(self._arrays)
            flag, truth = unwrap(answer), known_truth(self._function, answer)
            if not truth:
                break
            self._arrays = self._step(self._arrays, None)[0]
        if truth is None:
            if not self._is_first_step:
                self._guessed.clear()
            body = self._recorded()
            tested = self._scope(test, values_of(self._arrays))
            self._arrays = staged.while_loop(self._function, tested, body, self._arrays, flag)
        return self._carry.built(self._arrays[: self._count])
