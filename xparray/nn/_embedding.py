"""`Embedding`, and its gradient as rows."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import xparray as xp
from xparray import Array, Device, DType, tree
from xparray._portable import checks

from ._arguments import Initializer, Rng
from ._module import Module, untrained
from ._row_grad import RowGrad


class Embedding(Module):
    """Looks up rows of `weight`, which has shape (num_embeddings, embedding_dim) and starts standard normal.

    An index out of range raises ValueError, under `jit` too. The row `padding_idx` starts as zeros and gets no
    gradient. With `sparse`, `nn.value_and_grad` gives the table's gradient as a `RowGrad`.

    Examples
    --------
    >>> xp.nn.Embedding(10, 4, rng=0)(xp.asarray([[1, 2, 1]])).shape
    (1, 3, 4)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        sparse: bool = False,
        rng: Rng = None,
        dtype: DType | None = None,
        device: Device | str | None = None,
    ) -> None:
        self.num_embeddings = checks.integer("Embedding", "num_embeddings", num_embeddings, 1)
        self.embedding_dim = checks.integer("Embedding", "embedding_dim", embedding_dim, 1)
        if padding_idx is not None:
            if checks.integer("Embedding", "padding_idx", padding_idx, -num_embeddings) >= num_embeddings:
                raise ValueError(f"Embedding: padding_idx must be less than {num_embeddings}, got {padding_idx}.")
            padding_idx = int(padding_idx % num_embeddings)
        self.padding_idx = padding_idx
        self.sparse = checks.flag("Embedding", "sparse", sparse)
        self.weight = Initializer("Embedding", rng, dtype, device).normal((num_embeddings, embedding_dim))
        if padding_idx is not None:
            self.weight[padding_idx, :] = 0.0

    def forward(self, input: Array) -> Array:
        indices = xp.reshape(checks.indices_below("Embedding", "indices", input, self.num_embeddings), (-1,))
        table: Any = self.weight
        rows = table.look_up(indices) if isinstance(table, _SparseTable) else xp.take(table, indices, axis=0)
        if self.padding_idx is not None:
            rows = xp.where(indices[:, None] == self.padding_idx, xp.stop_gradient(rows), rows)
        return xp.reshape(rows, (*input.shape, self.embedding_dim))


def _tapped(found: Callable[[RowGrad], None], anchor: Array, indices: Array, rows: Array) -> Array:
    return rows


def _keep_gradient(found: Callable[[RowGrad], None], indices: Array, gradient: Array) -> tuple[None, None, Array]:
    found(RowGrad(indices, gradient))
    return None, None, gradient


# The identity on `rows`, which hands their gradient to `found`. It takes `anchor` so that the backward pass reaches it.
_tap = xp.custom_vjp(_tapped, nondiff_argnums=(0,))
_tap.defvjp(lambda found, anchor, indices, rows: (rows, indices), _keep_gradient)


class _SparseTable:
    """Stands for a table while `value_and_grad` runs. It is no array, so that no other use can lose its gradient."""

    def __init__(self, table: Array) -> None:
        self.shape, self.dtype, self.device = table.shape, table.dtype, table.device
        self._table = table
        self._found: list[RowGrad] = []
        self.anchor = xp.zeros((), dtype=table.dtype, device=table.device)

    def look_up(self, indices: Array) -> Array:
        return _tap(self._found.append, self.anchor, indices, xp.take(self._table, indices, axis=0))

    def gradient(self) -> RowGrad:
        if not self._found:
            return RowGrad(xp.zeros(0, dtype=xp.int64, device=self.device), self._table[:0, :] * 0.0)
        return RowGrad(
            xp.concat([each.indices for each in self._found]), xp.concat([each.values for each in self._found])
        )

    def _refuse(self, *args: object) -> NoReturn:
        raise TypeError(
            "nn.value_and_grad: the weight of a sparse Embedding can only be used by calling the layer.\n"
            "Make it with sparse=False to use the whole table."
        )

    T = mT = property(_refuse)
    __getitem__ = __mul__ = __rmul__ = __pow__ = __matmul__ = __rmatmul__ = _refuse


def _sparse_tables(params: Any) -> dict[int, _SparseTable]:
    """By `id`, the trained tables that are held by sparse embeddings and nothing else."""
    leaves, structure = tree.flatten(params)
    holders = tree.leaves(params, is_leaf=lambda node: isinstance(node, Embedding) and node.sparse)
    others = [each for each in holders if not isinstance(each, Embedding)]
    layers = [each for each in holders if isinstance(each, Embedding)]
    dense = untrained(leaves, structure) | set(map(id, others))
    return {id(layer.weight): _SparseTable(layer.weight) for layer in layers if id(layer.weight) not in dense}


def value_and_grad(f: Callable[..., Any], has_aux: bool = False) -> Callable[..., Any]:
    """`xparray.value_and_grad` by the first argument, with a `RowGrad` for each ``Embedding(sparse=True)`` in it.

    No array of a table's size is made. A table that is tied to the weight of another layer gets a dense gradient.

    Examples
    --------
    >>> table = xp.nn.Embedding(1000, 2, sparse=True)
    >>> loss, grads = xp.nn.value_and_grad(lambda m, tokens: xp.sum(m(tokens)))(table, xp.asarray([7]))
    >>> grads.weight
    RowGrad(indices=Array([7], dtype=int64), values=Array([[1., 1.]], dtype=float64))
    """
    if not callable(f):
        raise TypeError(f"nn.value_and_grad: expected a function, got {type(f).__name__}.")

    @functools.wraps(f, updated=())
    def with_gradient(params: Any, /, *args: Any, **kwargs: Any) -> Any:
        tables = _sparse_tables(params)

        def anchored(given: Any, anchors: list[Array], /) -> Any:
            for table, anchor in zip(tables.values(), anchors):
                table.anchor = anchor
            return f(given, *args, **kwargs)

        without_tables = tree.map(lambda leaf: tables.get(id(leaf), leaf), params)
        anchors = [table.anchor for table in tables.values()]
        value, (grads, _) = xp.value_and_grad(anchored, (0, 1), has_aux)(without_tables, anchors)
        rows = {key: table.gradient() for key, table in tables.items()}
        return value, tree.map(lambda leaf, grad: rows.get(id(leaf), grad), params, grads)

    return with_gradient
