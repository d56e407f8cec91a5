"""Counter-based random numbers: a seed gives the same stream on every device, eagerly and under `jit`."""

from ._generator import Generator, default_rng

Generator.__module__ = __name__  # pickles name the public module

__all__ = ["Generator", "default_rng"]
