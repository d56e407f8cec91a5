"""Compiles a program's launches, and links its instructions into one Python function."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..._core import primitives as p
from ..._core.backend import Native
from ..._core.devices import Device
from ..._core.process import sheltered
from ..._core.shapes import as_slice
from ..loops.nests import Buffer
from ..target import Launcher, Target, Targets
from .calls import library_calls, native_of
from .memory import reclaiming
from .program import (
    Allocate,
    Branch,
    Call,
    Control,
    Delivery,
    Free,
    Instruction,
    Launch,
    Loop,
    Operand,
    Program,
    Swap,
    WriteBack,
    accesses,
    flattened,
)

_MAX_NESTED_VIEWS = 32  # Python's parser limits nesting


def _native_target(control: Control, targets: Targets) -> Target | None:
    """The target that should run a loop or a branch as native code."""
    if any(isinstance(each, WriteBack) for each in flattened([control])):
        return None
    if isinstance(control, Branch) and library_calls([control]):
        return None
    devices = {buffer.device for buffers in accesses(control) for buffer in buffers}
    found = [targets[device] for device in devices]
    return found[0] if found and all(target.has_native_loops for target in found) else None


def compile_launches(program: Program, targets: Targets) -> dict[Instruction, Launcher]:
    """A launcher for each native loop or branch, and for each launch that is not in one."""
    launchers: dict[Instruction, Launcher] = {}
    by_device: dict[Device, list[Launch]] = {}
    pending = program.body[::-1]
    while pending:
        each = pending.pop()
        if isinstance(each, Launch):
            by_device.setdefault(each.device, []).append(each)
        elif isinstance(each, Control):
            if target := _native_target(each, targets):
                launchers[each] = target.compile_control(each)
            else:
                pending += [instruction for block in each.blocks for instruction in block][::-1]
    # A target gets all of its device's kernels at once, which is faster to compile.
    for device, group in by_device.items():
        batches = [[nest for kernel in launch.kernels for nest in kernel.nests] for launch in group]
        launchers.update(zip(group, targets[device].compile(batches)))
    return launchers


def _settler(call: Call) -> Callable[[Native], Native]:
    """A function that makes a library's result fit for kernels to read, and for a caller to own."""
    device = call.result.device
    adopt, is_view = device._backend.adopt, call.op.is_view

    def settle(result: Native) -> Native:
        data = adopt(result)
        return data if data.flags.c_contiguous and not is_view else device._ops["contiguous_copy"](data)

    return settle


class _Writer:
    """Writes instructions as lines of Python, in which `namespace` gives the objects their names."""

    def __init__(self, program: Program, launchers: Mapping[Instruction, Launcher], targets: Targets) -> None:
        self.launchers, self.targets = launchers, targets
        self.namespace: dict[str, Any] = {"ndarray": np.ndarray}
        self.variables = {buffer: self.bound(data) for buffer, data in program.constants.items()}
        self.lines: list[str] = []

    def bound(self, value: Any) -> str:
        name = f"k{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def array(self, buffer: Buffer) -> str:
        name = self.variables.setdefault(buffer.holder, f"x{len(self.variables)}")
        if buffer.arena is None:
            return name
        return f"ndarray({buffer.shape}, {self.bound(buffer.dtype._numpy)}, {name}, {buffer.offset})"

    def truth(self, flag: Buffer) -> str:
        backend = flag.device._backend
        return self.array(flag) if backend.in_host_memory else f"{self.bound(backend.to_host)}({self.array(flag)})"

    def operand(self, operand: Operand) -> str:
        text = self.array(operand.buffer)
        for depth, (op, params) in enumerate(operand.views, 1):
            if op is p.SLICE:
                text = f"{text}[{self.bound((*map(as_slice, params.selected), ...))}]"
            elif op is p.PERMUTE_DIMS:
                text = f"{text}.transpose({params.axes})"
            else:
                text = f"{self.bound(operand.buffer.device._ops[op.name])}({text}, {params.shape})"
            if depth % _MAX_NESTED_VIEWS == 0:
                name = f"view{len(self.lines)}"
                self.lines.append(f"{name} = {text}")
                text = name
        return text

    def call(self, call: Call, is_allocated: bool = False) -> str:
        """A result that `is_allocated` is copied into its array."""
        device, result = call.result.device, self.array(call.result)
        function = native_of(call, self.targets[device].library(device))
        arguments = ", ".join([*map(self.operand, call.operands), *map(self.bound, call.params)])
        if call.delivery is Delivery.IN_PLACE:
            return f"{self.bound(function)}({arguments})"
        if call.delivery is Delivery.ARGUMENT:
            return f"{self.bound(self.targets[device].writers[call.op])}({arguments}, {result})"
        size = call.result.nbytes
        text = f"{self.bound(reclaiming(function, size))}({arguments})"
        if call.delivery is Delivery.ARRAY and is_allocated:
            return f"{result}[...] = {text}"
        if call.delivery is Delivery.ARRAY:
            text = f"{self.bound(reclaiming(_settler(call), size))}({text})"
        return text if call.delivery is Delivery.NOTHING else f"{result} = {text}"

    def write(self, instruction: Instruction) -> None:
        match instruction:
            case _ if instruction in self.launchers:
                self.launch(instruction)
            case Allocate(buffer):
                allocator = self.targets[buffer.device].allocator(buffer.shape, buffer.dtype)
                self.lines.append(f"{self.array(buffer)} = {self.bound(allocator)}()")
            case Free(buffer):
                self.lines.append(f"{self.array(buffer)} = None")
            case Call():
                self.lines.append(self.call(instruction))
            case WriteBack(source, destination):
                assign = self.bound(destination.device._ops["assign_into"])
                self.lines.append(f"{assign}({self.array(destination)}, ..., {self.array(source)})")
            case Swap(first, second):
                self.lines.append("{0}, {1} = {1}, {0}".format(self.array(first), self.array(second)))
            case Loop(int(count), body, scanned, stacked, reverse):
                step = f"step{len(self.lines)}"
                rows = [f"{self.array(row)} = {self.array(whole)}[{step}, ...]" for whole, row in scanned + stacked]
                self.nested(f"for {step} in {range(count)[:: -1 if reverse else 1]}:", body, rows)
            case Loop(Buffer() as flag, body):
                self.nested(f"while {self.truth(flag)}:", body)
            case Branch(condition, if_true, if_false):
                self.nested(f"if {self.truth(condition)}:", if_true)
                self.nested("else:", if_false)

    def nested(self, header: str, body: list[Instruction], first: Sequence[str] = ()) -> None:
        self.lines.append(header)
        start = len(self.lines)
        self.lines += first
        for each in body:
            self.write(each)
        self.indent(start)

    def indent(self, start: int) -> None:
        self.lines[start:] = [f"    {line}" for line in self.lines[start:] or ["pass"]]

    def arrays(self, buffers: Sequence[Buffer]) -> str:
        return f"({''.join(f'{self.array(each)}, ' for each in buffers)})"

    def detour(self, call: Call, within: list[Instruction], swapped: Sequence[Buffer]) -> str:
        """Define the function that makes `call` for a native loop, which has moved rows and swapped arrays."""
        name, result = f"detour{len(self.lines)}", self.array(call.result)
        if call.delivery is Delivery.ARRAY:
            self.write(Allocate(call.result))
        lines, used = [], {call.result, *[operand.buffer for operand in call.operands]}
        loops = [each for each in within if isinstance(each, Loop)]
        for at, loop in reversed(list(enumerate(loops, len(swapped)))):
            for whole, row in loop.scanned + loop.stacked:
                if row in used:
                    used.add(whole)
                    lines.append(f"{self.array(row)} = {self.array(whole)}[places[{at}], ...]")
        lines += [f"{self.array(each)} = swapped[places[{at}]]" for at, each in enumerate(swapped) if each in used]
        if call.delivery is Delivery.TUPLE:
            self.lines.append(f"{result} = None")
            lines.append(f"nonlocal {result}")
        self.lines.append(f"def {name}(places):")
        start = len(self.lines)
        self.lines += reversed(lines)
        self.lines.append(self.call(call, is_allocated=True))
        self.indent(start)
        return name

    def launch(self, instruction: Instruction) -> None:
        """A native loop cannot allocate, so it has all of its memory from start to end."""
        function, holders, _, swapped = self.launchers[instruction]
        within = list(flattened([instruction]))
        for allocation in [each for each in within if isinstance(each, Allocate)]:
            self.write(allocation)
        detours = [self.detour(call, within, swapped) for call in library_calls([instruction])]
        if detours:
            self.lines.append(f"swapped = {self.arrays(swapped)}")
        results = f"{self.arrays(swapped)} = " if swapped else ""
        self.lines.append(f"{results}{self.bound(function)}({', '.join([self.arrays(holders), *detours])})")
        self.lines += ["swapped = None"] * bool(detours)
        for release in [each for each in within if isinstance(each, Free)]:
            self.write(release)


def link(program: Program, launchers: Mapping[Instruction, Launcher], targets: Targets) -> Callable[..., list[Native]]:
    """A function from the input arrays to the list of output arrays, which updates the inputs that are written."""
    writer = _Writer(program, launchers, targets)
    inputs = [writer.array(buffer) for buffer in program.inputs]
    results = [
        writer.array(buffer) + ("" if buffer.shape == shape else f".reshape({shape})")
        for buffer, shape in program.outputs
    ]
    if program.is_mirrored:
        writer.lines += [f"{name} = {name}.T" for name in inputs]
        results = [f"{result}.T" for result in results]
    for instruction in program.body:
        writer.write(instruction)
    text = "\n    ".join([f"def program({', '.join(inputs)}):", *writer.lines, f"return [{', '.join(results)}]"])
    # Python's parser needs a large stack.
    exec(sheltered(lambda: compile(text, "<xparray.jit>", "exec")), writer.namespace)
    function: Callable[..., list[Native]] = writer.namespace.pop("program")
    # Kernels give no floating-point warnings, so nor may library calls: which is which must not show.
    has_calls = any(isinstance(each, Call) for each in program.instructions())
    return np.errstate(all="ignore")(function) if has_calls else function
