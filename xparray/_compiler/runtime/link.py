"""Compiles a program's launches, and links its instructions into one Python function."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..._core import primitives as p
from ..._core.backend import Native
from ..._core.devices import Device
from ..._core.ops import Family
from ..._core.process import sheltered
from ..._core.shapes import as_slice
from ..loops.nests import Buffer
from ..ops import CHECK_BOUNDS
from ..target import Launcher, Targets
from .memory import reclaiming
from .program import Allocate, Call, Delivery, Free, Instruction, Launch, Loop, Operand, Program, WriteBack

_MAX_NESTED_VIEWS = 32  # Python's parser limits nesting


def compile_launches(program: Program, targets: Targets) -> dict[Launch, Launcher]:
    """A target gets all of its device's kernels at once, which is faster to compile."""
    by_device: dict[Device, list[Launch]] = {}
    for launch in program.launches():
        by_device.setdefault(launch.device, []).append(launch)
    launchers: dict[Launch, Launcher] = {}
    for device, group in by_device.items():
        batches = [[nest for kernel in launch.kernels for nest in kernel.nests] for launch in group]
        launchers.update(zip(group, targets[device].compile(batches)))
    return launchers


def _check_bounds(low: Native, high: Native, size: int) -> None:
    for index in (int(low), int(high)):
        if not -size <= index < size:
            raise IndexError(f"index {index} is out of bounds for an axis with size {size}")


def _native(call: Call) -> Callable[..., Any]:
    if call.op is CHECK_BOUNDS:
        return _check_bounds
    return operator.getitem if call.op.family is Family.PART else call.result.device._ops[call.op.name]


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

    def __init__(self, program: Program, launchers: Mapping[Launch, Launcher], targets: Targets) -> None:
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

    def call(self, call: Call) -> str:
        device, result = call.result.device, self.array(call.result)
        arguments = ", ".join([*map(self.operand, call.operands), *map(self.bound, call.params)])
        if call.delivery is Delivery.IN_PLACE:
            return f"{self.bound(device._ops[call.op.name + '_into'])}({arguments})"
        if call.delivery is Delivery.ARGUMENT:
            return f"{self.bound(self.targets[device].writers[call.op])}({arguments}, {result})"
        size = call.result.nbytes
        text = f"{self.bound(reclaiming(_native(call), size))}({arguments})"
        if call.delivery is Delivery.ARRAY:
            text = f"{self.bound(reclaiming(_settler(call), size))}({text})"
        return text if call.delivery is Delivery.NOTHING else f"{result} = {text}"

    def write(self, instruction: Instruction) -> None:
        match instruction:
            case Allocate(buffer):
                allocator = self.targets[buffer.device].allocator(buffer.shape, buffer.dtype)
                self.lines.append(f"{self.array(buffer)} = {self.bound(allocator)}()")
            case Free(buffer):
                self.lines.append(f"{self.array(buffer)} = None")
            case Launch():
                function, holders, _ = self.launchers[instruction]
                self.lines.append(f"{self.bound(function)}(({', '.join(map(self.array, holders))},))")
            case Call():
                self.lines.append(self.call(instruction))
            case WriteBack(source, destination):
                assign = self.bound(destination.device._ops["assign_into"])
                self.lines.append(f"{assign}({self.array(destination)}, ..., {self.array(source)})")
            case Loop(count, body):
                start = len(self.lines)
                for each in body:
                    self.write(each)
                inside = self.lines[start:] or ["pass"]
                self.lines[start:] = [f"for _ in range({count}):", *[f"    {line}" for line in inside]]


def link(program: Program, launchers: Mapping[Launch, Launcher], targets: Targets) -> Callable[..., list[Native]]:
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
