"""The check that a trace may write to its inputs."""

from collections.abc import Collection, Sequence

import numpy as np

from .backend import Native
from .devices import Device


class OverlapError(ValueError):
    """A transformed function writes to one of two inputs that share memory."""


def _surely_separate(payloads: Sequence[Native]) -> bool:
    """Whether every payload lies in a different allocation of NumPy's: the usual case, and quick to see."""
    owners = set()
    for data in payloads:
        if type(data) is not np.ndarray:
            return False
        owner = data if data.base is None else data.base
        if type(owner) is not np.ndarray or not owner.flags.owndata:
            return False
        owners.add(id(owner))
    return len(owners) == len(payloads)


def check_writes(
    function: str, payloads: Sequence[Native], devices: Sequence[Device], written: Collection[int]
) -> None:
    """Refuse to write to the inputs at positions `written` if one is read-only or overlaps another input."""
    for position in written:
        if not devices[position]._backend.is_writable(payloads[position]):
            raise ValueError(
                f"{function}: the function writes to an array of shape {payloads[position].shape} that is read-only.\n"
                "Pass a copy: xp.asarray(x, copy=True)."
            )
    if _surely_separate(payloads):
        return
    spans = sorted(
        (*device._backend.byte_bounds(data), position)
        for position, (data, device) in enumerate(zip(payloads, devices))
        if 0 not in data.shape
    )
    reaching: list[tuple[int, int]] = []
    for start, end, position in spans:
        reaching = [(other_end, other) for other_end, other in reaching if other_end > start]
        for _, other in reaching:
            backend = devices[position]._backend
            if (
                (position in written or other in written)
                and backend.array_type is devices[other]._array_type
                and backend.share_memory(payloads[position], payloads[other])
            ):
                raise OverlapError(
                    f"{function}: the function writes to an array that shares memory with another of its inputs "
                    f"(shapes {payloads[other].shape} and {payloads[position].shape}).\n"
                    "Pass one array and take the views inside the function, or pass a copy: xp.asarray(x, copy=True)."
                )
        reaching.append((end, position))
