"""Schedules: functions from the number of steps taken, a 0-d floating array, to a factor on the learning rate."""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeAlias

import xparray as xp
from xparray import Array
from xparray._portable import checks

Schedule: TypeAlias = Callable[[Array], Array]


def checked_schedule(function: str, name: str, schedule: Schedule | None) -> Schedule | None:
    if schedule is not None and (not callable(schedule) or isinstance(schedule, type)):
        raise TypeError(
            f"{function}: {name} must be a function of the step, as CosineDecay(1000) is, got {schedule!r}."
        )
    return schedule


def _as_real(step: Array | int) -> Array:
    step = xp.asarray(step)
    return xp.astype(step, checks.default_float(step.device)) if xp.isdtype(step.dtype, "integral") else step


@dataclasses.dataclass(frozen=True)
class StepDecay:
    """``gamma ** (step // step_size)``, like PyTorch's `StepLR`.

    Examples
    --------
    >>> xp.optim.StepDecay(2, gamma=0.5)(xp.arange(5))
    Array([1.  , 1.  , 0.5 , 0.5 , 0.25], dtype=float64)
    """

    step_size: int
    gamma: float = 0.1

    def __post_init__(self) -> None:
        checks.integer("StepDecay", "step_size", self.step_size, 1)
        checks.setting("StepDecay", "gamma", self.gamma)

    def __call__(self, step: Array | int) -> Array:
        return float(self.gamma) ** xp.floor(_as_real(step) / int(self.step_size))


@dataclasses.dataclass(frozen=True)
class CosineDecay:
    """Half a cosine from 1 down to `final` in `steps` steps, where it stays. Like PyTorch's `CosineAnnealingLR`."""

    steps: int
    final: float = 0.0

    def __post_init__(self) -> None:
        checks.integer("CosineDecay", "steps", self.steps, 1)
        checks.setting("CosineDecay", "final", self.final)

    def __call__(self, step: Array | int) -> Array:
        progress = xp.minimum(_as_real(step) / int(self.steps), 1.0)
        return float(self.final) + float(1 - self.final) / 2 * (1.0 + xp.cos(math.pi * progress))


@dataclasses.dataclass(frozen=True)
class Warmup:
    """``(step + 1) / steps`` for the first `steps` steps. After them it is 1, or the schedule `then` from its start.

    Examples
    --------
    >>> xp.optim.Warmup(2, then=xp.optim.CosineDecay(2))(xp.arange(5))
    Array([0.5, 1. , 1. , 0.5, 0. ], dtype=float64)
    """

    steps: int
    then: Schedule | None = None

    def __post_init__(self) -> None:
        checks.integer("Warmup", "steps", self.steps, 1)
        checked_schedule("Warmup", "then", self.then)

    def __call__(self, step: Array | int) -> Array:
        step, steps = _as_real(step), int(self.steps)
        later = 1.0 if self.then is None else self.then(xp.maximum(step - steps, 0.0))
        return xp.where(step < steps, (step + 1.0) / steps, later)
