"""Writes a whole loop or branch as one function, which does its small nests itself and calls the kernels of the rest.

The function is a kernel like any other. Its `%params` are the addresses of `LOOP_ROUTINES`, the jobs of those
kernels, and the words that pace each loop. It keeps a table of pointers of its own, in which it moves rows along and
swaps buffers. Its last operand takes its `status`.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial, reduce
from typing import NamedTuple

from ..._core.dtypes import bool_, int64, uint8
from ..llvm.arithmetic import MATH_COST
from ..llvm.assembly import Register, Source, literal
from ..llvm.costs import cost_of
from ..loops.nests import Buffer, Nest, evaluations
from ..ops import CHECK_BOUNDS, CHECK_WINDOW
from ..runtime.calls import TESTED_INLINE, library_calls
from ..runtime.launcher import JOB_WORDS, KERNEL_ARGUMENTS
from ..runtime.pacing import PACE_WORDS
from ..runtime.program import Branch, Call, Control, Instruction, Launch, Loop, Rows, Swap, accesses, flattened
from ..runtime.threads import LOOP_ROUTINES
from .registers import in_registers
from .scalars import ScalarEmitter, scalar_work

_MAX_INLINED_MATH = 32
_POLL_EVERY = 1 << 18  # work
PLACES = 2  # the word of the status at which they start


class Job(NamedTuple):
    """A nest that has a kernel of its own."""

    position: int  # among the jobs
    is_one_task: bool
    is_threaded: bool
    work: int


def nests_in(control: Instruction) -> list[Nest]:
    launches = [each for each in flattened([control]) if isinstance(each, Launch)]
    return [nest for launch in launches for kernel in launch.kernels for nest in kernel.nests]


class Driver:
    """The `status` words hold:

    - which of `checks` failed, counted from 1, or else 0; or minus that number for the one of `calls` to be made;
    - the address of the Python function that makes it;
    - the places, as `Target.compile_control` describes them;
    - from `evidence` on, the operands of the check that failed.
    """

    def __init__(
        self, control: Control, jobs: Mapping[int, Job], in_memory: set[Buffer], slots: dict[Buffer, int], has_fma: bool
    ) -> None:
        """`jobs` go by the `id` of a nest. Their kernels address `in_memory`, through these `slots` of the table."""
        self.jobs, self.slots = jobs, slots
        self.pace_words, self.is_alone = 0, literal(False, bool_)
        self.scalars = ScalarEmitter(has_fma, self.pointer_to)
        self.asm = asm = self.scalars.asm
        unrolled = [evaluations(nest) for nest in nests_in(control) if id(nest) not in jobs]
        routines = sum(count for each in unrolled for expr, count in each.items() if cost_of(expr) == MATH_COST)
        self.scalars.arithmetic.inlines_math = routines <= _MAX_INLINED_MATH
        self.calls = library_calls([control])
        in_memory = in_memory.union(*[buffers for call in self.calls for buffers in accesses(call)])
        self.registers = {
            buffer: asm.raw(f"alloca [{buffer.nbytes} x i8], align 8", at_entry=True)
            for buffer in in_registers(control, in_memory)
        }
        within = list(flattened([control]))
        swapped = [buffer for each in within if isinstance(each, Swap) for buffer in (each.first, each.second)]
        self.swapped = [buffer for buffer in dict.fromkeys(swapped) if buffer not in self.registers]
        self.checks = [each for each in within if isinstance(each, Call) and each.op in TESTED_INLINE]
        self.loops = [each for each in within if isinstance(each, Loop)]
        self.evidence = PLACES + len(self.swapped) + len(self.loops)
        self.status_words = self.evidence + max([len(check.operands) for check in self.checks], default=0)
        lasting = [buffer for buffer in self.registers if buffer in control.lasting]

        for position, buffer in enumerate(self.swapped):
            self.store(literal(position, int64), self.origin_of(buffer))
        for buffer in lasting:
            self.move(buffer, self.in_memory(buffer), self.registers[buffer])
        self.block([control])
        for buffer in lasting:
            self.move(buffer, self.registers[buffer], self.in_memory(buffer))
        asm.enter("leave")

        rows = {each.row for loop in self.loops for each in loop.scanned + loop.stacked}
        self.holders = [buffer for buffer in slots if buffer not in rows]
        self.source = self.finished()

    def finished(self) -> Source:
        asm = self.asm
        asm.entry += [f"%table = alloca [{len(self.slots)} x ptr]", "%fuel = alloca i64", "store i64 0, ptr %fuel"]

        def operand(position: int) -> str:
            return f"load ptr, ptr {asm.raw(f'getelementptr ptr, ptr %operands, i64 {position}', at_entry=True)}"

        asm.entry.append(f"%status = {operand(len(self.holders))}")
        for position, buffer in enumerate(self.holders):
            slot = asm.raw(f"getelementptr ptr, ptr %table, i64 {self.slots[buffer]}", at_entry=True)
            asm.entry.append(f"store ptr {asm.raw(operand(position), at_entry=True)}, ptr {slot}")
        return self.scalars.source(KERNEL_ARGUMENTS)

    # Memory

    def word(self, base: str, position: int) -> str:
        return self.asm.raw(f"getelementptr i64, ptr {base}, i64 {position}")

    def store(self, value: Register | str, pointer: str) -> None:
        self.asm.lines.append(f"store {value}, ptr {pointer}")

    def slot_of(self, buffer: Buffer) -> str:
        return self.word("%table", self.slots.setdefault(buffer.holder, len(self.slots)))

    def origin_of(self, buffer: Buffer) -> str:
        return self.word("%status", PLACES + self.swapped.index(buffer))

    def in_memory(self, buffer: Buffer) -> str:
        start = self.asm.raw(f"load ptr, ptr {self.slot_of(buffer)}")
        return self.asm.raw(f"getelementptr i8, ptr {start}, i64 {buffer.offset}") if buffer.offset else start

    def pointer_to(self, buffer: Buffer) -> str:
        return self.registers.get(buffer) or self.in_memory(buffer)

    def move(self, buffer: Buffer, source: str, target: str) -> None:
        access, dtype = self.scalars.access, uint8 if buffer.dtype is bool_ else buffer.scalar
        for at in range(buffer.scalars):
            access.write(target, access.read(source, dtype, 1, at), at)

    def swap(self, first: Buffer, second: Buffer) -> None:
        scalars = self.scalars
        if first in self.registers:
            for at in range(first.scalars):
                for buffer, value in ((first, scalars.read(second, at)), (second, scalars.read(first, at))):
                    scalars.assign(buffer, at, value)
            return
        scalars.forget(first, second)
        for kind, place in (("ptr", self.slot_of), ("i64", self.origin_of)):
            pointers = place(first), place(second)
            values = [self.asm.raw(f"load {kind}, ptr {pointer}") for pointer in pointers]
            for name, pointer in zip(values, reversed(pointers)):
                self.store(f"{kind} {name}", pointer)

    def point_at(self, rows: Rows, step: Register) -> None:
        whole, row = rows
        distance = self.asm.binary("mul", step, whole.strides[0] * whole.scalar._bits // 8)
        start = self.asm.raw(f"getelementptr i8, ptr {self.in_memory(whole)}, {distance}")
        self.store(f"ptr {start}", self.slot_of(row))

    # Instructions. Each gives the work that it does without polling.

    def block(self, body: list[Instruction]) -> int:
        work = 1
        for instruction in body:
            match instruction:
                case Launch(_, kernels):
                    work += sum(self.nest(nest) for kernel in kernels for nest in kernel.nests)
                case Call(op) if op in TESTED_INLINE:
                    self.check(instruction)
                case Call():
                    self.detour(instruction)
                case Swap(first, second):
                    self.swap(first, second)
                case Loop():
                    work += self.loop(instruction)
                case Branch(condition, if_true, if_false):
                    holds = self.scalars.read(condition)
                    with self.only_if(holds):
                        work += self.block(if_true)
                    with self.only_if(self.asm.binary("xor", holds, True)):
                        work += self.block(if_false)
        return work

    def nest(self, nest: Nest) -> int:
        asm, job = self.asm, self.jobs.get(id(nest))
        if job is None:
            self.scalars.write(nest)
            return scalar_work(nest)
        first = len(LOOP_ROUTINES) + JOB_WORDS * job.position
        if job.is_one_task:
            kernel, params, bounds = [asm.raw(f"load ptr, ptr {self.word('%params', first + at)}") for at in range(3)]
            asm.lines.append(f"call void {kernel}(ptr %table, ptr {params}, ptr {bounds}, ptr %watch)")
        else:
            run_job, words = self.routine("run_job"), self.word("%params", first)
            asm.lines.append(f"call void {run_job}(ptr {words}, ptr %table, ptr %watch, {self.is_alone})")
        self.scalars.forget(*nest.writes)
        return job.work

    def routine(self, name: str) -> str:
        return self.asm.raw(f"load ptr, ptr {self.word('%params', LOOP_ROUTINES.index(name))}")

    def detour(self, call: Call) -> None:
        asm = self.asm
        self.store(literal(-1 - self.calls.index(call), int64), "%status")
        function = asm.raw(f"load ptr, ptr {self.word('%status', 1)}")
        with asm.only_if(asm.put(f"call i1 {self.routine('detour')}(ptr {function}, ptr %watch)", bool_, 1)):
            asm.leave_for("leave")
        self.scalars.forget(call.result)

    def check(self, call: Call) -> None:
        asm, params = self.asm, call.params
        values = [self.scalars.read(operand.buffer) for operand in call.operands]
        if call.op is CHECK_BOUNDS:
            tests = [asm.binary("icmp sge", values[0], -params.size), asm.binary("icmp slt", values[1], params.size)]
        elif call.op is CHECK_WINDOW:
            tests = [asm.binary("icmp ule", at, n - size) for at, n, size in zip(values, params.shape, params.sizes)]
        else:
            tests = values
        holds = reduce(partial(asm.binary, "and"), tests)
        with asm.only_if(asm.binary("xor", holds, True), is_rare=True):
            self.store(literal(1 + self.checks.index(call), int64), "%status")
            for position, value in enumerate(values, self.evidence):
                self.store(self.scalars.arithmetic.cast(value, int64), self.word("%status", position))
            asm.leave_for("leave")

    @contextmanager
    def only_if(self, condition: Register) -> Iterator[None]:
        with self.asm.only_if(condition), self.scalars.block():
            yield

    def loop(self, loop: Loop) -> int:
        asm, count = self.asm, loop.count
        if isinstance(count, Buffer):
            with self.only_if(self.scalars.read(count)), asm.loop([]) as turn:
                self.poll(self.step(loop))
                turn.again = self.scalars.read(count)
            return 0
        first, last, stride = (count - 1, 0, -1) if loop.reverse else (0, count - 1, 1)
        with self.only_if(literal(count > 0, bool_)), asm.loop([literal(first, int64)]) as turn:
            (step,) = turn.carried
            if self.calls:
                self.store(step, self.word("%status", PLACES + len(self.swapped) + self.loops.index(loop)))
            for rows in loop.scanned + loop.stacked:
                self.point_at(rows, step)
            work = self.step(loop)
            if count * work > _POLL_EVERY:
                self.poll(work)
            turn.carried, turn.again = [asm.binary("add", step, stride)], asm.binary("icmp ne", step, last)
        return 0 if count * work > _POLL_EVERY else count * work

    def step(self, loop: Loop) -> int:
        """The innermost loops around threaded kernels decide for each step whether to share them."""

        def is_threaded(each: Instruction) -> bool:
            return any(job.is_threaded for nest in nests_in(each) if (job := self.jobs.get(id(nest))))

        asm, outer = self.asm, self.is_alone
        if is_threaded(loop) and not any(isinstance(each, Loop) and is_threaded(each) for each in flattened(loop.body)):
            pace = self.word("%params", len(LOOP_ROUTINES) + JOB_WORDS * len(self.jobs) + self.pace_words)
            self.is_alone = asm.put(f"call i1 {self.routine('steps_alone')}(ptr {pace})", bool_, 1)
            self.pace_words += PACE_WORDS
        work = self.block(loop.body)
        self.is_alone = outer
        return work

    def poll(self, work: int) -> None:
        """Leave if Ctrl-C has stopped the launch. It asks once enough work has been done."""
        asm = self.asm
        fuel = asm.binary("sub", asm.put("load i64, ptr %fuel", int64, 1), work)
        self.store(fuel, "%fuel")
        with asm.only_if(asm.binary("icmp slt", fuel, 0), is_rare=True):
            self.store(literal(_POLL_EVERY, int64), "%fuel")
            with asm.only_if(asm.put(f"call i1 {asm.raw('load ptr, ptr %watch')}(ptr %watch)", bool_, 1)):
                asm.leave_for("leave")
