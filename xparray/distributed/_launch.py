"""Finds out how this process was started, and what its MPI library can do."""

import ctypes
import os
import sys
from typing import Any

# Set by MPICH and its relatives, Open MPI, Slurm and Cray's launchers.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_OTHER_VARIABLES = ("PMI_RANK", "PMI_PORT", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")


def load_mpi() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"distributed.init: this process is part of an MPI job, but mpi4py cannot be loaded ({error}).\n"
            "Install it: pip install mpi4py, and pip install mpich if the machine has no MPI library."
        ) from error
    return MPI


def _job_size() -> int | None:
    return next((int(os.environ[name]) for name in _SIZE_VARIABLES if os.environ.get(name, "").isdecimal()), None)


def is_launched() -> bool:
    """Whether a launcher started this process as one of several."""
    size = _job_size()
    return any(name in os.environ for name in _OTHER_VARIABLES) if size is None else size > 1


def job_communicator() -> Any:
    """``COMM_WORLD``, or None in a process that runs alone. That one needs no mpi4py."""
    if not is_launched() and "mpi4py.MPI" not in sys.modules:
        return None
    comm, size = load_mpi().COMM_WORLD, _job_size()
    if size is not None and size > 1 and comm.Get_size() == 1:
        raise RuntimeError(
            f"distributed.init: {size} processes were started, but MPI sees each one alone.\n"
            "Use the mpiexec of the MPI library that mpi4py loads, or call init(MPI.COMM_SELF) to stay alone."
        )
    return comm


def is_cuda_aware(mpi: Any) -> bool:
    """Whether MPI takes pointers to GPU memory: ``XPARRAY_CUDA_AWARE_MPI``, else what the library says."""
    given = os.environ.get("XPARRAY_CUDA_AWARE_MPI")
    if given:
        if given not in ("0", "1"):
            raise ValueError(f"XPARRAY_CUDA_AWARE_MPI must be 0 or 1, got {given!r}.")
        return given == "1"
    try:
        # Symbols are also looked for in the libraries that the extension module is linked to.
        return bool(ctypes.CDLL(mpi.__file__).MPIX_Query_cuda_support() == 1)
    except (OSError, AttributeError):
        return False
