"""Solves an initial value problem at given times, in fixed steps or in chosen ones."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import xparray as xp
from xparray import Array, extra, tree
from xparray._portable import checks, loops
from xparray._portable.loops import Scalar, chosen

from ._adjoint import take_steps
from ._captured import Captured
from ._step_control import Clock, Controller, Lift, Options, Walk
from ._steppers import ADAPTIVE, FIXED, Slope, Span, State, finite, in_precision

Point = tuple[State, State]  # a state and its slope
Mark = tuple[Span, Scalar, Scalar]  # a step, and the fractions of its interval at which it starts and ends

_NUDGE = 1e4  # times `atol`


class Problem(NamedTuple):
    """`call` is the user's ``(f, args)``. ``field(call)`` is the slope for it, or for a copy with other arrays."""

    call: Any
    field: Callable[[Any], Slope]
    y0: State
    t: Array
    options: Options
    adjoint: bool
    progress: loops.Report | None

    def across_intervals(self, cross: Callable[..., tuple[Any, State]], carry: Any) -> tuple[Any, State]:
        """Run ``carry, y = cross(done, carry, start, end)`` between the times. Gives the carry, and y at all times."""
        carry, later = loops.scan(cross, carry, self.t.shape[0] - 1, [self.t[:-1], self.t[1:]])
        return carry, [xp.concat([first[None, ...], rest]) for first, rest in zip(self.y0, later)]


def in_fixed_steps(problem: Problem) -> State:
    tableau, count = FIXED[problem.options.method], problem.options.substeps

    def take(inputs: Any, done: Scalar, y: State) -> State:
        call, start, h, end = inputs
        f, now = problem.field(call), start + (done if isinstance(done, int) else in_precision(done, h)) * h
        return tableau.step(f, Span(now, h, chosen(done == count - 1, end, now + h)), y, f(now, y))[0]

    def cross(intervals: Scalar, y: State, start: Array, end: Array) -> tuple[State, State]:
        def report(done: Scalar) -> None:
            if problem.progress is not None:
                problem.progress(intervals * count + done, count * (problem.t.shape[0] - 1))

        y = take_steps(take, count, (problem.call, start, (end - start) / count, end), y, problem.adjoint, report)
        return y, y

    return problem.across_intervals(cross, problem.y0)[1]


def in_chosen_steps(problem: Problem) -> State:
    """A gradient gets a solution of its own, and the value stays the one that is found without it.

    Steps that suit the solution may not suit its gradient: at an equilibrium any would do.
    """
    f = problem.field(problem.call)
    if not extra.is_tracing():
        return _solution(problem, lambda function, points: [function(f, *points[0])])
    are_followed = list(map(extra.is_differentiated, [problem.t, *problem.y0]))

    def on_constants(function: Callable[..., Any], points: list[Any]) -> list[Any]:
        result = function(f, *points[0])
        are_followed.append(any(map(extra.is_differentiated, tree.leaves(result))))
        return [xp.stop_gradient(result)]

    states = [xp.stop_gradient(problem.y0)]
    solution = _solution(problem._replace(y0=states[0], t=xp.stop_gradient(problem.t)), on_constants)
    if not any(are_followed):
        return solution
    followed = _differentiable(problem, *(_with_tangents(problem) or (on_constants, states)))
    return [value - (xp.stop_gradient(part) - part) for value, part in zip(solution, followed)]


def _solution(problem: Problem, lift: Lift) -> State:
    whole, progress = Clock(problem.t[0], problem.t[-1]), problem.progress
    report = None if progress is None else lambda time: progress(abs(time - whole.first), whole.total)
    # Between the steps of a stiff method, a polynomial would miss what the fast parts of the solution do.
    interpolates = problem.options.method == "dopri5"
    control = Controller(lift, problem.y0, problem.options, 0 if interpolates else problem.t.shape[0] - 2, report)

    def cross(_: Scalar, walk: Walk, start: Array, end: Array) -> tuple[Walk, State]:
        if interpolates:
            distance = abs(loops.scalar(end) - whole.first)
            walk = control.past(whole, lambda covered: covered < distance, walk)
            return walk, walk.state_at(whole, distance)
        clock = Clock(start, end)
        walk = control.past(clock, lambda covered: covered < clock.total, walk._replace(covered=0.0))
        return walk, walk.steps[0].y

    walk, solution = problem.across_intervals(cross, control.first(whole, [problem.y0]))
    control.require_arrival(whole if interpolates else Clock(problem.t[-2], problem.t[-1]), walk)
    return solution


def _arbitrary(like: State) -> State:
    """Fixed values without a pattern, so that no mode of an equation is likely to be at right angles to them."""
    found, start = [], 1
    for part in like:
        count = xp.arange(start, start + part.size, device=part.device) % 4093
        values = xp.reshape(xp.sin(xp.square(xp.astype(count, xp.finfo(part.dtype).dtype))), part.shape)
        values = values * xp.maximum(xp.abs(part), 1.0)
        found.append(values * (0.6 + 0.8j) if checks.is_complex(part) else values)
        start += part.size
    return found


def _with_tangents(problem: Problem) -> tuple[Lift, list[State]] | None:
    """The solution beside its change for an arbitrary change of the parameters, and for one of its start.

    The two are kept apart, so that the larger cannot hide the error of the smaller.
    """
    captured = Captured(problem.call)
    parameters, y0 = xp.stop_gradient((captured.arrays, problem.y0))
    changes: list[tuple[State | None, State]] = []
    follows_start = not parameters or any(map(extra.is_differentiated, [problem.t, *problem.y0]))
    if parameters:
        # Where their first derivative vanishes, a change of the start near the tolerance still keeps the steps stable.
        nudge = 0.0 if follows_start else _NUDGE * problem.options.atol
        changes.append((_arbitrary(parameters), [nudge * part for part in _arbitrary(list(map(xp.zeros_like, y0)))]))
    if follows_start:
        changes.append((None, _arbitrary(y0)))

    def lift(function: Callable[..., Any], points: list[Any]) -> list[Any]:
        def applied(parameters: State, point: Any) -> Any:
            return function(problem.field(captured.rebuilt(parameters)), *point)

        pairs = [
            xp.jvp(applied, (parameters, points[0]), (change, tangent))
            for (change, _), tangent in zip(changes, points[1:])
        ]
        # No step would make a derivative finite, and it may never be asked for.
        return xp.stop_gradient([pairs[0][0], *[tree.map(finite, tangent) for _, tangent in pairs]])

    states = [y0, *[start for _, start in changes]]
    try:
        lift(lambda f, y: f(xp.stop_gradient(problem.t[0]), y), [(y,) for y in states])
    except (TypeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        warnings.warn(f"odeint: xp.jvp fails on f, so only the solution's error is controlled. {cause}", stacklevel=4)
        return None
    return lift, states


def _differentiable(problem: Problem, lift: Lift, states: list[State]) -> State:
    """The solution in steps that end at each of the times. Each is chosen on constants, and then taken again."""
    t = xp.stop_gradient(problem.t)
    control, method = Controller(lift, states[0], problem.options, t.shape[0] - 2), ADAPTIVE[problem.options.method]
    has_moving_times = extra.is_differentiated(problem.t)

    def take(inputs: Any, mark: Mark, point: Point) -> Point:
        (call, *ends), (span, low, high) = inputs, mark
        if has_moving_times:  # The steps stretch with their interval.
            first, last = (end - xp.stop_gradient(end) for end in ends)
            shift = last - first
            span = Span(
                span.start + first + low * shift, span.h + (high - low) * shift, span.end + first + high * shift
            )
        step = method.step(problem.field(call), span, *point)
        return step.y, step.slopes[-1]

    def cross(_: Scalar, carry: tuple[Walk, Point], start: Array, end: Array) -> tuple[tuple[Walk, Point], State]:
        clock, inputs = Clock(*xp.stop_gradient((start, end))), (problem.call, start, end)

        def goes_on(walk: Walk) -> Scalar:
            return (walk.covered < clock.total) & control.can_try(walk)

        def choose(before: Walk) -> tuple[Walk, Mark]:
            walk = control.past(clock, lambda covered: covered == before.covered, before)
            span = Span(before.time, clock.direction * (walk.covered - before.covered), walk.time)
            return walk, xp.stop_gradient((span, before.covered / clock.total, walk.covered / clock.total))

        def step(carry: tuple[Walk, Point]) -> tuple[Walk, Point]:
            walk, mark = choose(carry[0])
            return walk, take(inputs, mark, carry[1])

        walk, marks = carry[0]._replace(covered=0.0), []
        # A traced loop keeps few states by itself. Elsewhere the adjoint lists the steps, to take them as fixed ones.
        while problem.adjoint and goes_on(walk) is True:
            walk, mark = choose(walk)
            marks.append(mark)
        point = take_steps(lambda inputs, at, point: take(inputs, marks[at], point), len(marks), inputs, carry[1], True)
        walk, point = loops.repeat(lambda carry: goes_on(carry[0]), step, (walk, point))
        return (walk, point), point[0]

    point = problem.y0, problem.field(problem.call)(problem.t[0], problem.y0)
    (walk, _), solution = problem.across_intervals(cross, (control.first(Clock(t[0], t[-1]), states), point))
    control.require_arrival(Clock(t[-2], t[-1]), walk)
    return solution
