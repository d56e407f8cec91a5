"""The rules of all primitive ops. Importing this package fills `rules.RULES`."""

from . import elementwise, products, reductions, structure  # noqa: F401
