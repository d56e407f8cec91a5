"""The rules of all primitive ops. Importing this package fills `rules.RULES`."""

from . import decompositions, elementwise, fourier, products, reductions, structure  # noqa: F401
