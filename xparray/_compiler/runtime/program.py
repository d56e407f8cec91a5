"""Turns a schedule into one straight-line Python function of kernel launches and library calls."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._core.backend import Native
from ..._core.dtypes import uint8
from ..._core.shapes import Shape, as_slice
from ..graph.nodes import CONSTANT, LITERAL, PART, Node, run_natively
from ..graph.placement import entry_for, runner_for
from ..graph.simplify import Simplified
from ..loops.nests import Buffer, Launch, Runner
from ..schedule.buffers import Schedule, Step
from . import memory

_ARENA = "arena"


def _check_bounds(low: Native, high: Native, size: int) -> None:
    for index in (int(low), int(high)):
        if not -size <= index < size:
            raise IndexError(f"index {index} is out of bounds for an axis with size {size}")


def _contiguous(node: Node) -> Callable[[Native], Native]:
    """A function that makes a library's result fit for kernels to read, and for a caller to own."""
    adopt, is_view = node.device._backend.adopt, node.op in ("real", "imag")

    def settle(result: Native) -> Native:
        data = adopt(result)
        return data if data.flags.c_contiguous and not is_view else node.device._ops["contiguous_copy"](data)

    return settle


class _Arena:
    """Offsets for temporaries within one allocation. Memory that a dead one leaves goes to the next that fits."""

    def __init__(self) -> None:
        self.size = 0
        self.free: dict[int, list[int]] = defaultdict(list)
        self.sizes: dict[Buffer, int] = {}

    def take(self, buffer: Buffer) -> None:
        # The odd cache line keeps arrays of one size from competing for the same cache sets.
        needed = -(-buffer.nbytes // 64) * 64 | 64
        size = (
            needed
            if self.free.get(needed)
            else min([n for n, gaps in self.free.items() if gaps and needed < n <= 4 * needed], default=0)
        )
        buffer.holder, buffer.offset = _ARENA, self.free[size].pop() if size else self.size
        self.sizes[buffer] = size or needed
        self.size += 0 if size else needed

    def give_back(self, buffer: Buffer) -> None:
        self.free[self.sizes.pop(buffer)].append(buffer.offset)


class Program:
    """``run(*input_arrays)`` gives the list of output arrays, and updates the inputs that were written."""

    def __init__(self, simplified: Simplified, plan: Schedule, shapes: Sequence[Shape], is_mirrored: bool) -> None:
        writer = _Writer(simplified, plan)
        self.run: Callable[..., list[Native]] = writer.function(shapes)
        self.notes = writer.notes
        if is_mirrored:
            run = self.run
            self.run = lambda *inputs: [result.T for result in run(*[x.T for x in inputs])]
            self.notes.insert(0, "all axes are reversed, as the inputs are in Fortran order")
        self.kernel_count = sum(step.group is not None and bool(step.nests) for step in plan.steps)
        self.call_count = sum(step.group is None and step.results[0].op != PART for step in plan.steps)
        self.arena_bytes = writer.arena.size

    def explain(self) -> str:
        counts = [(self.kernel_count, "kernel"), (self.call_count, "library call")]
        summary = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for count, noun in counts)
        return "\n".join([f"{summary}, {self.arena_bytes} bytes of temporaries", *self.notes])


class _Writer:
    def __init__(self, simplified: Simplified, plan: Schedule) -> None:
        self.simplified, self.plan, self.buffers = simplified, plan, plan.buffers
        self.arena = _Arena()
        self.names: dict[str, Any] = {"ndarray": np.ndarray}
        self.lines: list[str] = []
        self.notes: list[str] = []
        self.batches: list[tuple[Runner, int, list[Step]]] = []  # each with the line that will launch it
        self.open_batch: list[Step] | None = None
        self.variables = 0
        self.outputs = {self.buffers[node] for node in simplified.outputs}
        for position, node in enumerate(simplified.inputs):
            self.buffers[node].holder = f"x{position}"
        for node, buffer in self.buffers.items():
            if node.op in (CONSTANT, LITERAL):
                buffer.holder = self.bound(node.data if node.op == CONSTANT else run_natively(node, ()))

    def bound(self, value: Any) -> str:
        name = f"k{len(self.names)}"
        self.names[name] = value
        return name

    def new_variable(self) -> str:
        self.variables += 1
        return f"t{self.variables}"

    def array(self, buffer: Buffer) -> str:
        if buffer.holder != _ARENA:
            return buffer.holder
        return f"ndarray({buffer.shape}, {self.bound(buffer.dtype._numpy)}, {_ARENA}, {buffer.offset})"

    def operand(self, node: Node) -> str:
        chain = []
        while node in self.plan.views:
            chain.append(node)
            node = node.args[0]
        text = self.array(self.buffers[node])
        for depth, view in enumerate(reversed(chain), 1):
            if view.op == "slice":
                text = f"{text}[{self.bound((*map(as_slice, view.params[0]), ...))}]"
            elif view.op == "permute_dims":
                text = f"{text}.transpose({view.params[0]})"
            else:
                text = f"{self.bound(view.device._ops[view.op])}({text}, {view.params[0]})"
            if depth % 32 == 0:  # Python's parser limits nesting.
                self.lines.append(f"{(name := self.new_variable())} = {text}")
                text = name
        return text

    def allocate(self, buffer: Buffer, runner: Runner) -> None:
        if buffer.holder:
            return
        if runner.uses_arena and buffer not in self.outputs:
            self.arena.take(buffer)
        else:
            buffer.holder = self.new_variable()
            self.lines.append(f"{buffer.holder} = {self.bound(runner.allocator(buffer.shape, buffer.dtype))}()")

    def close_batch(self) -> None:
        if self.open_batch is not None:
            runner = runner_for(self.open_batch[0].results[0].device)
            assert runner is not None
            self.batches.append((runner, len(self.lines), self.open_batch))
            self.lines.append("")
            self.open_batch = None

    def add_group(self, step: Step) -> None:
        runner = runner_for(step.results[0].device)
        assert runner is not None
        if self.open_batch and self.open_batch[0].results[0].device is not step.results[0].device:
            self.close_batch()
        for buffer in (*[self.buffers[node] for node in step.results], *step.scratch):
            self.allocate(buffer, runner)
        if step.nests:
            self.open_batch = self.open_batch or []
            self.open_batch.append(step)

    def add_call(self, step: Step) -> None:
        self.close_batch()
        (node,) = step.results
        buffer, ops = self.buffers[node], node.device._ops
        arguments = ", ".join([*map(self.operand, node.args), *map(self.bound, node.params)])
        runner = runner_for(node.device)
        if node.op in ("check", "check_bounds"):
            self.lines.append(
                f"{self.bound(_check_bounds if node.op == 'check_bounds' else ops['check'])}({arguments})"
            )
        elif step.in_place:
            self.lines.append(f"{self.bound(ops[node.op + '_into'])}({arguments})")
        elif node.op == "matmul" and runner is not None and runner.uses_arena:
            self.allocate(buffer, runner)
            self.lines.append(f"{self.bound(np.matmul)}({arguments}, {self.array(buffer)})")
        else:
            if node.op == PART:
                call = f"{self.operand(node.args[0])}[{node.params[0]}]"
            else:
                call = f"{self.bound(ops[node.op])}({arguments})"
            buffer.holder = self.new_variable()
            self.lines.append(
                f"{buffer.holder} = {call if node in self.joint else f'{self.bound(_contiguous(node))}({call})'}"
            )

    def function(self, shapes: Sequence[Shape]) -> Any:
        simplified, steps = self.simplified, self.plan.steps
        self.joint = {step.results[0].args[0] for step in steps if step.results[0].op == PART}
        kept = {self.buffers[node] for node in (*simplified.inputs, *simplified.outputs, *simplified.writes.values())}
        last_use = {self.buffers[node]: step for step in steps for node in (*step.reads, *step.results)}
        dying = defaultdict(list)
        for buffer, step in last_use.items():
            if buffer not in kept:
                dying[step].append(buffer)
        dead: list[str] = []
        for step in steps:
            (self.add_call if step.group is None else self.add_group)(step)
            for buffer in (*dying[step], *step.scratch):
                if buffer.holder == _ARENA:
                    self.arena.give_back(buffer)
                elif buffer.holder.startswith("t"):
                    dead.append(buffer.holder)
            runner = runner_for(step.results[0].device)
            if dead and runner is not None and not runner.uses_arena:
                self.close_batch()
            if dead and self.open_batch is None:
                self.lines.append(f"del {', '.join(dead)}")
                dead = []
        self.close_batch()
        for position, node in simplified.writes.items():
            if self.buffers[node].holder != f"x{position}":
                assign = self.bound(node.device._ops["assign_into"])
                self.lines.append(f"{assign}(x{position}, ..., {self.array(self.buffers[node])})")
        self.describe(self.compile_batches())
        if self.arena.size:
            self.lines.insert(0, f"{_ARENA} = {self.bound(memory.allocator((self.arena.size,), uint8))}()")
        results = [
            self.buffers[node].holder + ("" if node.shape == shape else f".reshape({shape})")
            for node, shape in zip(simplified.outputs, shapes)
        ]
        inputs = ", ".join(f"x{position}" for position in range(len(simplified.inputs)))
        text = "\n    ".join([f"def program({inputs}):", *self.lines, f"return [{', '.join(results)}]"])
        exec(compile(text, "<xparray.jit>", "exec"), self.names)
        program = self.names.pop("program")
        # Kernels give no floating-point warnings, so nor may library calls: which is which must not show.
        return np.errstate(all="ignore")(program) if any(step.group is None for step in steps) else program

    def compile_batches(self) -> dict[Step, list[str]]:
        """Fill in the launch lines. Gives a description of each step's nests."""
        descriptions = {}
        for runner in dict.fromkeys(runner for runner, _, _ in self.batches):
            batches = [(line, steps) for owner, line, steps in self.batches if owner is runner]
            launches: list[Launch] = runner.compile(
                [[nest for step in steps for nest in step.nests] for _, steps in batches]
            )
            for (line, steps), launch in zip(batches, launches):
                self.lines[line] = f"{self.bound(launch.function)}(({', '.join(launch.holders)},))"
                supply = iter(launch.descriptions)
                descriptions.update({step: [next(supply) for _ in step.nests] for step in steps})
        return descriptions

    def describe(self, nests: dict[Step, list[str]]) -> None:
        for step in self.plan.steps:
            node, in_place = step.results[0], ", in place" * step.in_place
            if step in nests:
                assert step.group is not None
                ops = ", ".join(name if count == 1 else f"{name} x{count}" for name, count in step.group.ops.items())
                stored = ", ".join(f"{each.dtype._name}{list(each.shape)}" for each in step.results)
                self.notes.append(f"kernel -> {stored}{in_place}: {ops or 'copy'}")
                self.notes += [f"    {line}" for line in nests[step][:4]]
                if len(nests[step]) > 4:
                    self.notes.append(f"    and {len(nests[step]) - 4} more sets of loops")
                if step.group.reason:
                    self.notes.append(f"    stored because {step.group.reason}")
            elif step.group is None and node.op != PART:
                self.notes.append(f"library call {node.op}{in_place}: not fused, as {entry_for(node).reason}")
