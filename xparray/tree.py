"""Work on nested tuples, lists, dicts, named tuples, dataclasses and registered classes."""

from ._core.tree import Structure, flatten, leaves, map, paths, register, unflatten

__all__ = ["Structure", "flatten", "leaves", "map", "paths", "register", "unflatten"]
