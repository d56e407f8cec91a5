"""The backward pass of a recording, for a library whose own gradients must go through it."""

from typing import Any

from ..._array import tracing
from ..._array.array import Array
from ..._tracing.graph import Region
from ..._transforms.autodiff.transforms import vjp


def pull_back(region: Region, arrays: tuple[Array, ...], wanted: tuple[int, ...], cotangents: tuple[Any, ...]) -> Any:
    """The gradients of the inputs at the positions `wanted`. A cotangent may be None."""

    def outputs(*chosen: Array) -> tuple[Array, ...]:
        given = dict(enumerate(arrays)) | dict(zip(wanted, chosen))
        return tuple(map(tracing.wrap, region(*map(tracing.unwrap, given.values()))))

    # A copy for each, since the library adds up the gradients of an array that is given twice.
    return vjp(outputs, *[tracing.wrap(tracing.unwrap(arrays[at])) for at in wanted])[1](cotangents)
