"""The rules of all primitive ops. Importing this package fills `rules.RULES` and `forward.TANGENTS`."""

from . import decompositions, elementwise, fourier, products, reductions, structure, tangents  # noqa: F401
