"""Work on nested tuples, lists, dicts, named tuples, dataclasses and registered classes."""

from ._core.names import publish as _publish
from ._core.tree import Structure, Watched, flatten, leaves, map, paths, register, unflatten

__all__ = ["Structure", "Watched", "flatten", "leaves", "map", "paths", "register", "unflatten"]

_publish(globals())
