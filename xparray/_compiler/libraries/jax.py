"""Hands a recording to `jax.jit`, with its loops and branches as JAX's own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

from ..._backends.compat.backend import Held
from ..._core.devices import Device
from ..._core.ops import Family, Op
from ..._core.values import EAGER, Concrete, Value
from ..._tracing.control import SCAN, WHILE
from ..._tracing.graph import Region, flattening
from ..._transforms.autodiff.custom_jvp import CUSTOM_JVP
from ..._transforms.autodiff.custom_vjp import CUSTOM_VJP
from . import Jit, every_node
from .pullback import pull_back


def _values(natives: Sequence[Any], likes: Sequence[Value]) -> tuple[Value, ...]:
    return tuple(Concrete(Held(x, like.dtype), like.dtype, like.device) for x, like in zip(natives, likes))


def _natives(values: Sequence[Value]) -> list[Any]:
    return [value.read("jit", True).native for value in values]


def _call(region: Region, *natives: Any) -> list[Any]:
    return _natives(region(*_values(natives, region.inputs), apply=flattening(_apply)))


def _scan(operands: list[Any], body: Region, length: int, carries: int, scanned: int, reverse: bool) -> Any:
    def step(carry: list[Any], x: list[Any]) -> tuple[list[Any], list[Any]]:
        results = _call(body, *carry, *x, *operands[carries + scanned :])
        return results[:carries], results[carries:]

    final, ys = jax.lax.scan(step, operands[:carries], operands[carries : carries + scanned], length, reverse)
    return final + ys


def _while(operands: list[Any], test: Region, body: Region, carries: int) -> Any:
    init, captures = operands[:carries], operands[carries:]
    return jax.lax.while_loop(lambda x: _call(test, *x, *captures)[0], lambda x: _call(body, *x, *captures), init)


def _cond(operands: list[Any], if_true: Region, if_false: Region) -> Any:
    return jax.lax.cond(operands[0], partial(_call, if_true), partial(_call, if_false), *operands[1:])


def _apply(op: Op, args: tuple[Value, ...], params: tuple[Any, ...], device: Device) -> Any:
    if op.family is not Family.CONTROL:
        return EAGER.process(op, args, params, device)
    run: Callable[..., Any] = _scan if op is SCAN else _while if op is WHILE else _cond
    with device._backend.settings():  # type: ignore[attr-defined]
        return _values(run(_natives(args), *params), op.likes(*params))  # type: ignore[attr-defined]


def _with_our_gradients(compiled: Callable[..., Any], region: Region, jit: Jit) -> Callable[..., Any]:
    """JAX would differentiate the body of a function that has a rule of its own. Its gradients are our conjugates."""
    pull = jit(partial(pull_back, region))
    wanted = tuple(at for at, node in enumerate(region.inputs) if node.dtype._kind in "fc")

    def backward(natives: Any, cotangents: Any) -> tuple[Any, ...]:
        given = tuple(g.conj() if y.dtype._kind in "fc" else None for g, y in zip(cotangents, region.outputs))
        gradients = dict(zip(wanted, pull(natives, wanted, given)))
        return tuple(gradients[at].conj() if at in gradients else None for at in range(len(natives)))

    function = jax.custom_vjp(compiled)
    function.defvjp(lambda *natives: (function(*natives), natives), backward)
    return function  # type: ignore[no-any-return]


def program(region: Region, written: list[int], op_by_op: Any, jit: Jit) -> Any:
    compiled = jax.jit(partial(_call, region))
    if any(node.op in (CUSTOM_JVP, CUSTOM_VJP) for node in every_node(region)):
        compiled = _with_our_gradients(compiled, region, jit)
    backend: Any = region.inputs[0].device._backend
    count = len(region.outputs) - len(written)

    def run(*payloads: Held) -> Any:
        # Compiled, JAX could only report a failed check later, and as an error of its own.
        if region.effects and all(map(backend.has_values, payloads)):
            return op_by_op.run(*payloads)
        with backend.settings():
            results = compiled(*[each.native for each in payloads])
        held = [Held(x, node.dtype) for x, node in zip(results, region.outputs)]
        return held[:count] + [held[count + written.index(at)] for at in reversed(op_by_op.rebinds)]

    explanation = op_by_op.explanation if region.effects else "compiled by jax.jit"
    return op_by_op._replace(run=run, explanation=explanation)
