"""Data-parallel training over MPI. Without ``mpiexec`` the same program runs as a world of one."""

from ._data_parallel import DataParallel
from ._world import World, init

__all__ = ["DataParallel", "World", "init"]

for _public in (DataParallel, World, init):
    _public.__module__ = __name__
