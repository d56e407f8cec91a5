"""Gravitating point masses, by direct summation over all pairs."""

from typing import NamedTuple

import xparray as xp
from xparray import Array
from xparray._portable import checks, loops
from xparray._portable.checks import Parameter, Progress
from xparray._portable.compiling import Kernel

from ._kernels import by_rows

__all__ = ["State", "accelerations", "energy", "leapfrog"]


class State(NamedTuple):
    """The result of `leapfrog`."""

    positions: Array
    velocities: Array


class _System(NamedTuple):
    masses: Array
    G: Array
    softening: Array


def _system(
    function: str, masses: Array, G: Parameter, softening: Parameter, **state: Array
) -> tuple[list[Array], _System]:
    shape = checks.array(function, "positions", state["positions"], ndim=2).shape
    for name, x in state.items():
        checks.has_shape(function, name, checks.array(function, name, x), shape)
    checks.has_shape(function, "masses", checks.array(function, "masses", masses), shape[:1])
    *arrays, masses = checks.floats(function, **state, masses=masses)
    G = checks.parameter(function, "G", G, masses)
    return arrays, _System(
        masses, G, checks.parameter(function, "softening", softening, masses, "finite and not negative")
    )


def _bodies(positions: Array) -> tuple[Array, Array]:
    return positions, xp.arange(positions.shape[0], dtype=xp.int32, device=positions.device)


def _pairs(targets: tuple[Array, Array], positions: Array, system: _System) -> tuple[Array, Array]:
    """The offsets from some of `_bodies` to all, and their softened lengths, infinite where there is no force."""
    places, indices = targets
    offsets = positions[None, :, :] - places[:, None, :]
    squares = xp.sum(offsets * offsets, axis=-1) + system.softening * system.softening
    # A body's pull on itself is 0 at any strength, but its gradient is two terms that would swamp the true ones.
    skipped = (squares == 0) | (indices[:, None] == _bodies(positions)[1])
    return offsets, xp.sqrt(xp.where(skipped, xp.inf, squares))


@Kernel
def _pull(targets: tuple[Array, Array], positions: Array, system: _System) -> Array:
    offsets, lengths = _pairs(targets, positions, system)
    nearness = 1 / lengths
    # Direction times strength: the cube of a distance in metres would not fit in float32.
    strength = system.G * system.masses * nearness * nearness
    return xp.sum(offsets * nearness[:, :, None] * strength[:, :, None], axis=1)


def _accelerations(positions: Array, system: _System) -> Array:
    return by_rows(_pull, positions.size, _bodies(positions), positions, system)


def accelerations(positions: Array, masses: Array, *, G: Parameter = 1.0, softening: Parameter = 0.0) -> Array:
    """The acceleration of each body: the sum of ``G * m * offset / (distance**2 + softening**2)**1.5``.

    `positions` has shape ``(N, d)`` and `masses` ``(N,)``. Bodies at the same place exert no force on each other. NaN
    in one body spreads to all.

    Examples
    --------
    >>> from xparray.sci import nbody
    >>> nbody.accelerations(xp.asarray([[0.0, 0.0], [2.0, 0.0]]), xp.asarray([4.0, 1.0]))
    Array([[ 0.25,  0.  ],
           [-1.  ,  0.  ]], dtype=float64)
    """
    (positions,), system = _system("accelerations", masses, G, softening, positions=positions)
    return _accelerations(positions, system)


@Kernel
def _depth(targets: tuple[Array, Array], positions: Array, system: _System) -> Array:
    """Minus the potential that the other bodies make at each of `targets`."""
    return xp.sum(system.G * system.masses / _pairs(targets, positions, system)[1], axis=1)


def energy(
    positions: Array, velocities: Array, masses: Array, *, G: Parameter = 1.0, softening: Parameter = 0.0
) -> Array:
    """The total energy, kinetic and potential, that the forces of `accelerations` conserve.

    Without softening, a pair of bodies at the same place adds nothing.

    Examples
    --------
    >>> from xparray.sci import nbody
    >>> nbody.energy(xp.asarray([[0.0, 0.0], [2.0, 0.0]]), xp.zeros((2, 2)), xp.asarray([4.0, 1.0]))
    Array(-2., dtype=float64)
    """
    (positions, velocities), system = _system(
        "energy", masses, G, softening, positions=positions, velocities=velocities
    )
    depth = by_rows(_depth, positions.size, _bodies(positions), positions, system)
    return 0.5 * xp.sum(system.masses * (xp.sum(velocities * velocities, axis=1) - depth))


def leapfrog(
    positions: Array,
    velocities: Array,
    masses: Array,
    dt: Parameter,
    steps: int,
    *,
    G: Parameter = 1.0,
    softening: Parameter = 0.0,
    record_every: int | None = None,
    progress: Progress | None = None,
) -> State:
    """Advance the bodies by `steps` kick-drift-kick steps of `dt`: second order, reversible, with no energy drift.

    Parameters
    ----------
    record_every
        Return the states at steps ``0, record_every, 2 * record_every, ...``, stacked on a new first axis, in place
        of the last state alone. It must divide `steps`.
    progress
        Called as ``progress(done, steps)`` after each step.

    Examples
    --------
    >>> from xparray.sci import nbody
    >>> nbody.leapfrog(xp.zeros((1, 2)), xp.asarray([[1.0, 2.0]]), xp.ones(1), dt=0.5, steps=4).positions
    Array([[2., 4.]], dtype=float64)
    """
    (x, v), system = _system("leapfrog", masses, G, softening, positions=positions, velocities=velocities)
    dt = checks.parameter("leapfrog", "dt", dt, x)
    steps = checks.integer("leapfrog", "steps", steps, 0)
    if record_every is not None and steps % checks.integer("leapfrog", "record_every", record_every, 1):
        raise ValueError(f"leapfrog: record_every must divide steps, got {record_every} and {steps}.")
    report, half, stride = loops.reporter("leapfrog", progress), dt / 2, record_every or steps

    def stretch(stretches: loops.Scalar, carry: list[Array]) -> tuple[list[Array], list[Array]]:
        def step(done: loops.Scalar, carry: list[Array]) -> list[Array]:
            x, v, kick = carry
            v = v + kick
            x = x + dt * v
            kick = half * _accelerations(x, system)
            report(stretches * stride + done + 1, steps)
            return [x, v + kick, kick]

        carry = loops.count(step, carry, stride)
        return carry, carry[:2]

    start = [xp.asarray(x, copy=True), xp.asarray(v, copy=True), half * _accelerations(x, system)]
    if record_every is None:
        return State(*stretch(0, start)[1])
    later = loops.scan(stretch, start, steps // stride)[1]
    return State(*[xp.concat([first[None, ...], *later[at : at + 1]]) for at, first in enumerate(start[:2])])
