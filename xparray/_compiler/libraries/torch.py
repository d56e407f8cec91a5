"""Runs our CPU kernels on the memory of tensors, as one node of PyTorch's graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from ..._array import tracing
from ..._array.array import Array
from ..._backends.compat.backend import Held
from ..._core.devices import Device
from ..._core.ops import Op
from ..._core.values import Concrete, Like, Scalar, Value, bind
from ..._tracing.graph import Region, ancestors, flattening
from ..._tracing.recorder import record
from . import Jit
from .pullback import pull_back

_CPU = Device("cpu")


def _moved(value: Value) -> Value:
    if value.device is _CPU:
        return value
    if type(value) is Scalar:
        return Scalar(value.number, value.dtype, _CPU)
    return Concrete(value.device._backend.to_host(value.read("jit", True)), value.dtype, _CPU)


def _bind_on_cpu(op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
    moved = tuple(_moved_region(each) if type(each) is Region else each for each in params)
    return bind(op, tuple(map(_moved, args)), moved, _CPU)


def _run_on_cpu(region: Region, values: Sequence[Value]) -> list[Value]:
    return [_moved(value) for value in region(*values, apply=flattening(_bind_on_cpu))]


def _moved_region(region: Region) -> Region:
    likes = [Like(node.shape, node.dtype, _CPU) for node in region.inputs]
    return record(lambda *values: _run_on_cpu(region, values), likes)[0]


def _is_plain_memory(tensor: Any) -> bool:
    """Whether a tensor is no more than its memory and its place in the graph of `backward`."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and not (tensor.is_conj() or tensor.is_neg())
        and torch.func.debug_unwrap(tensor) is tensor
        and torch.autograd.forward_ad.unpack_dual(tensor).tangent is None
    )


class _Kernels:
    def __init__(self, region: Region, written: list[int], op_by_op: Any, jit: Jit) -> None:
        self.region, self.written, self.op_by_op = region, written, op_by_op
        self.outputs = region.outputs[: len(region.outputs) - len(written)]
        self.on_host, self.pull_back = jit(self._on_host), jit(partial(pull_back, region))
        self.rebinds = op_by_op.rebinds
        positions = {node: at for at, node in enumerate(region.inputs)}
        # For each output, the inputs that it is computed from.
        self.sources = [[positions[x] for x in ancestors([y]) if x in positions] for y in self.outputs]

    def _on_host(self, *arrays: Array) -> tuple[Array, ...]:
        results = [tracing.wrap(value) for value in _run_on_cpu(self.region, [*map(tracing.unwrap, arrays)])]
        for at, final in zip(self.written, results[len(self.outputs) :]):
            arrays[at][...] = final
        return tuple(results[: len(self.outputs)])

    def _as_arrays(self, tensors: Sequence[Any]) -> list[Array]:
        return [
            tracing.from_native(x.detach().numpy(), node.dtype, _CPU) for x, node in zip(tensors, self.region.inputs)
        ]

    def forward(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        results = self.on_host(*self._as_arrays(tensors))
        if self.written:
            torch.autograd.graph.increment_version([tensors[at] for at in self.written])
        return tuple([torch.from_numpy(array._data) for array in results])

    def run(self, *payloads: Held) -> Any:
        tensors = [each.native for each in payloads]
        needs_graph = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        if (needs_graph and self.written) or torch.jit.is_tracing() or not all(map(_is_plain_memory, tensors)):
            return self.op_by_op.run(*payloads)
        results = _Node.apply(self, *tensors) if needs_graph else self.forward(tensors)
        held = [Held(tensor, node.dtype) for tensor, node in zip(results, self.outputs)]
        return held + [payloads[at] for at in reversed(self.rebinds)]

    @property
    def explanation(self) -> str:
        likes = [torch.empty(node.shape, dtype=getattr(torch, node.dtype._name)) for node in self.region.inputs]
        return str(self.on_host.explain(*self._as_arrays(likes)))


class _Node(torch.autograd.Function):  # type: ignore[misc]
    """Keeps only its inputs. Its backward pass is a jitted function of tensors, so that has gradients in turn."""

    @staticmethod
    def forward(context: Any, kernels: _Kernels, *tensors: Any) -> tuple[Any, ...]:
        results = kernels.forward(tensors)
        context.kernels = kernels
        context.set_materialize_grads(False)
        context.save_for_backward(*tensors)
        needs, constants = context.needs_input_grad[1:], []
        for y, sources in zip(results, kernels.sources):
            if not (y.is_floating_point() or y.is_complex()) or not any(needs[at] for at in sources):
                constants.append(y)
        context.mark_non_differentiable(*constants)
        return results

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
        needed = context.needs_input_grad[1:]
        wanted = tuple(at for at, is_needed in enumerate(needed) if is_needed)
        gradients = iter(context.kernels.pull_back(context.saved_tensors, wanted, cotangents))
        return None, *[next(gradients) if is_needed else None for is_needed in needed]


program = _Kernels
