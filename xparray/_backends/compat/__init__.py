"""PyTorch, JAX and Dask as devices: one backend over array-api-compat, and a file of corrections for each library.

A library is imported when one of its devices is first asked for.
"""

import sys
from typing import Any

from ..._core.backend import Backend
from ..._core.process import load

# By the name of its device, its extra and its file here: the module and name of a library's array class.
LIBRARIES = {"torch": ("torch", "Tensor"), "jax": ("jax", "Array"), "dask": ("dask.array", "Array")}


def open_library(name: str) -> Backend:
    library = name.partition(":")[0]
    try:
        module = load(f"{__name__}.{library}")
    except ModuleNotFoundError as error:
        raise RuntimeError(
            f"device: '{name}' needs the package {error.name}.\nInstall it: pip install 'xparray[{library}]'."
        ) from error
    backend: Backend = module.open_device(name)
    return backend


def library_device(x: Any) -> str | None:
    """The name of the device for a PyTorch, JAX or Dask array, or None for anything else."""
    for library, (module, name) in LIBRARIES.items():
        array_type: Any = getattr(sys.modules.get(module), name, ())
        if isinstance(x, array_type):
            return f"torch:{x.device}" if library == "torch" else library
    return None
