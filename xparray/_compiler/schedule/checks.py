"""Gathers a program's checks into few waits, on devices for which the host must wait to see a value.

Kernels clamp their indices, so a program may run on past a failed check until it does something that could be seen.
Meanwhile a kernel of one thread notes the first failure in a status array: which check, from 1, and its operands.
"""

from collections import Counter
from collections.abc import Sequence
from functools import reduce

from ..._core import primitives as p
from ..._core.devices import Device
from ..._core.dtypes import bool_, int64
from ..._core.ops import Family, Op
from ..graph.placement import INDEXING
from ..loops.expressions import Affine, Expr, Form, constant, expression
from ..loops.nests import Buffer, Nest, Owner, Store
from ..ops import CHECK_BOUNDS, CHECK_STATUS, CHECK_WINDOW
from ..runtime.calls import TESTED_INLINE
from ..runtime.program import (
    Call,
    Control,
    Delivery,
    Instruction,
    Kernel,
    Launch,
    Loop,
    Operand,
    Program,
    accesses,
    flattened,
)
from ..target import Targets

_MAX_CHECKS_PER_KERNEL = 64


def _word(buffer: Buffer, position: int = 0) -> Expr:
    value = expression(Form.LOAD, (), buffer.dtype, buffer, (Affine((), position),))
    return value if value.dtype is int64 else expression(p.ASTYPE, (value,), int64)


def _test(op: Op, value: Expr, number: int) -> Expr:
    return expression(op, (value, constant(number, int64)), bool_)


def _has_failed(check: Call, values: Sequence[Expr]) -> Expr:
    params = check.params
    if check.op is CHECK_BOUNDS:
        limits = [(-params.size, params.size - 1)] * 2
    elif check.op is CHECK_WINDOW:
        limits = [(0, whole - size) for whole, size in zip(params.shape, params.sizes)]
    else:
        limits = [(1, 1)]
    tests = [_test(op, value, end) for value, ends in zip(values, limits) for op, end in zip((p.LESS, p.GREATER), ends)]
    return reduce(lambda a, b: expression(p.LOGICAL_OR, (a, b), bool_), tests)


def _has_effect(op: Op) -> bool:
    return op.family is Family.HOST or (op.raises is not None and op.family not in INDEXING)


class _Deferrer:
    def __init__(self, device: Device, checks: list[Call]) -> None:
        self.checks, self.numbers = tuple(checks), {check: number for number, check in enumerate(checks, 1)}
        self.status = Buffer.contiguous((1 + max(len(check.operands) for check in checks),), int64, device)
        self.pending: list[Call] = []
        self.has_status = self.may_have_failed = False

    def can_be_seen(self, instruction: Instruction) -> bool:
        """Whether it, or a part of it, writes to an input, calls the host, raises, or may loop for ever."""
        for each in flattened([instruction]):
            if isinstance(each, Loop) and isinstance(each.count, Buffer):
                return True
            if isinstance(each, Call) and each not in self.numbers and _has_effect(each.op):
                return True
        return any(buffer.owner is Owner.CALLER for buffer in accesses(instruction)[1])

    def noted(self) -> list[Instruction]:
        """A kernel that notes the first failure among the pending checks, unless an earlier one is noted."""
        status, checks, self.pending = self.status, self.pending, []
        if self.has_status and not checks:
            return []
        words = [constant(0, int64)] * status.shape[0]

        def prefer(condition: Expr, others: Sequence[Expr]) -> None:
            words[: len(others)] = [expression(p.WHERE, (condition, *pair), int64) for pair in zip(others, words)]

        for check in reversed(checks):
            values = [_word(operand.buffer) for operand in check.operands]
            prefer(_has_failed(check, values), [constant(self.numbers[check], int64), *values])
        if self.has_status:
            prefer(_test(p.NOT_EQUAL, _word(status), 0), [_word(status, at) for at in range(len(words))])
        nest = Nest((), [Store(status, (Affine((), at),), word) for at, word in enumerate(words)], self.has_status)
        reads = [operand.buffer for check in checks for operand in check.operands] + [status] * self.has_status
        self.has_status, self.may_have_failed = True, self.may_have_failed or bool(checks)
        kernel = Kernel([nest], reads, [status], ops=Counter(check.op.name for check in checks))
        return [Launch(status.device, [kernel])]

    def raised(self) -> list[Instruction]:
        if not self.pending and not self.may_have_failed:
            return []
        noted, self.may_have_failed = self.noted(), False
        params = CHECK_STATUS.named((self.status.device, self.checks))
        return [
            *noted,
            Call(CHECK_STATUS, [Operand(self.status)], params, self.status, Delivery.NOTHING, "it may raise"),
        ]

    def block(self, body: list[Instruction], must_raise: bool) -> list[Instruction]:
        done: list[Instruction] = []
        for each in body:
            if each in self.numbers:
                assert isinstance(each, Call)
                done += self.noted() if len(self.pending) == _MAX_CHECKS_PER_KERNEL else []
                self.pending.append(each)
                continue
            if can_be_seen := self.can_be_seen(each):
                done += self.raised()
            if isinstance(each, Control) and not self.numbers.keys().isdisjoint(flattened([each])):
                done += self.noted()
                for block in each.blocks:
                    block[:] = self.block(block, can_be_seen)
            elif {operand.buffer for check in self.pending for operand in check.operands} & {*accesses(each)[1]}:
                done += self.noted()
            done.append(each)
        return done + (self.raised() if must_raise else self.noted())


def defer_checks(program: Program, targets: Targets) -> Program:
    by_device: dict[Device, list[Call]] = {}
    for each in program.instructions():
        if isinstance(each, Call) and each.op in TESTED_INLINE and targets[each.result.device].costs.waits_for_values:
            by_device.setdefault(each.result.device, []).append(each)
    for device, checks in by_device.items():
        program.body = _Deferrer(device, checks).block(program.body, must_raise=True)
    return program
