"""Scientific routines, written once against the public namespace, for every device, `jit` and `grad`."""

from . import cluster, imaging, integrate, inverse, nbody, ndimage, spatial, stats

__all__ = ["cluster", "imaging", "integrate", "inverse", "nbody", "ndimage", "spatial", "stats"]
