"""The least that a backend can be: immutable payloads that show only their shape, and no native that is optional.

As a pytest plugin (`-p tests.backends.opaque`), it makes the device name "opaque" known.
"""

import numpy as np

from xparray._backends.numpy import NumpyBackend
from xparray._core.backend import OWED_NATIVES, Backend, NativeTable
from xparray._core.devices import OPENERS
from xparray._core.dtypes import FROM_NUMPY
from xparray._core.ops import OPS, Composite, Elementwise

CPU = NumpyBackend()
OWED = {name for name, op in OPS.items() if not isinstance(op, Composite)} | set(OWED_NATIVES)


class Opaque:
    __slots__ = ("_host", "ndim", "shape")

    def __init__(self, host):
        self._host = np.array(host)
        self._host.flags.writeable = False
        self.shape, self.ndim = self._host.shape, self._host.ndim


def _find(name):
    if name not in OWED:
        return None

    def native(*arguments):
        given = [each._host if type(each) is Opaque else each for each in arguments]
        assert type(OPS.get(name)) is not Elementwise or name == "where" or len(given) < 3, "no `out` is owed"
        if name.endswith("_into"):
            given[0] = given[0].copy()
        result = CPU.ops[name](*given)
        return tuple(map(Opaque, result)) if isinstance(result, tuple) else Opaque(result)

    return native


class OpaqueBackend(Backend):
    name = "opaque"
    array_type = Opaque
    ops = NativeTable(name, _find)

    def adopt(self, data):
        return data if type(data) is Opaque else Opaque(data)

    def to_host(self, data):
        return data._host

    def dtype_of(self, data):
        return FROM_NUMPY[data._host.dtype]

    def dlpack_device(self):
        return CPU.dlpack_device()

    def to_dlpack(self, data, *options):
        return CPU.to_dlpack(data._host.copy(), *options)


OPENERS["opaque"] = lambda name: OpaqueBackend()
