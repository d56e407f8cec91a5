"""The op that calls a Python function on the host, each time that its program runs and in the program's order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._core.backend import HostArray, Native
from .._core.devices import Device, current_device
from .._core.ops import Family, Op
from .._core.sites import at_site
from .._core.values import Like, Value, bind
from .stack import run_under

CALLBACK = Op("callback", Family.HOST, "call")


@dataclass(frozen=True, eq=False)
class HostCall:
    """`function` takes a NumPy array for each operand, and gives one for each of `likes`. All are copies."""

    function: Callable[..., Sequence[HostArray]]
    sources: Sequence[Device]
    likes: Sequence[Like]

    def __call__(self, *operands: Native) -> list[Native]:
        given = [np.array(device._backend.to_host(data)) for device, data in zip(self.sources, operands)]
        results = run_under(None, None, lambda: at_site(None, self.function, *given))
        return [like.device._backend.adopt(result) for like, result in zip(self.likes, results)]


def call_host(
    function: Callable[..., Sequence[HostArray]], operands: Sequence[Value], likes: Sequence[Like]
) -> tuple[Value, ...]:
    call = HostCall(function, [operand.device for operand in operands], likes)
    device = next((each.device for each in (*likes, *operands)), None) or current_device()
    return bind(CALLBACK, tuple(operands), (call,), device)  # type: ignore[no-any-return]
