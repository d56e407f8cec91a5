"""Attention, as a function and as a layer."""

from __future__ import annotations

import math
from collections.abc import Mapping

import xparray as xp
from xparray import Array, Device, DType, extra
from xparray._portable import checks
from xparray.random import Generator

from . import _functions as functions
from ._arguments import Initializer, Rng, unsupported
from ._layers import Linear, affine, dropped
from ._module import Module

_MASK_KINDS = ("bool", "real floating")
# A gradient keeps at most so many scores. If there are more, it makes them again for one block of queries at a time.
_KEPT_SCORES, _BLOCK_QUERIES = 1 << 26, 128


def _probabilities(query: Array, key: Array, masks: list[Array], is_causal: bool, scale: float | None = None) -> Array:
    """How much each query attends to each key. A mask is True where it may, or is added to the scores."""
    scores = (query * (1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale)) @ key.mT
    if is_causal:
        queries, keys = (xp.arange(size, device=scores.device) for size in scores.shape[-2:])
        masks = [*masks, queries[:, None] >= keys]
    if not masks or not key.shape[-2]:
        return functions.softmax(scores)
    for mask in masks:
        if mask.dtype == xp.bool:
            scores = xp.where(mask, scores, -math.inf)
        else:
            scores = scores + xp.astype(mask, scores.dtype, copy=False)
    # A softmax in which a row with no key to see gives zeros, and so puts no NaN into the gradients.
    top = xp.max(xp.stop_gradient(scores), axis=-1, keepdims=True)
    weights = xp.exp(scores - xp.where(top == -math.inf, 0.0, top))
    total = xp.sum(weights, axis=-1, keepdims=True)
    return weights / xp.where(total == 0.0, 1.0, total)


def _attended(
    query: Array, key: Array, value: Array, masks: list[Array], is_causal: bool, scale: float | None = None
) -> Array:
    """``_probabilities(...) @ value``, whose gradient needs memory only in proportion to the inputs."""
    queries, keys = query.shape[-2], key.shape[-2]
    scores = math.prod(xp.broadcast_shapes(query.shape[:-2], key.shape[:-2])) * queries * keys
    is_long = scores > _KEPT_SCORES and min(queries, keys) > 4 * _BLOCK_QUERIES
    if not is_long or not any(map(extra.is_differentiated, (query, key, value))):
        return _probabilities(query, key, masks, is_causal, scale) @ value

    @xp.remat
    def block(rows: Array) -> Array:
        own = [mask if mask.shape[-2:-1] in ((), (1,)) else xp.take(mask, rows, axis=-2) for mask in masks]
        own += [rows[:, None] >= xp.arange(keys, device=query.device)] if is_causal else []
        return _probabilities(xp.take(query, rows, axis=-2), key, own, False, scale) @ value

    # The last block is filled with copies of the last query.
    rows = xp.minimum(xp.arange(queries + -queries % _BLOCK_QUERIES, device=query.device), queries - 1)
    _, blocks = xp.scan(lambda _, own: (None, block(own)), None, xp.reshape(rows, (-1, _BLOCK_QUERIES)))
    joined = xp.reshape(xp.moveaxis(blocks, 0, -3), (*blocks.shape[1:-2], rows.shape[0], value.shape[-1]))
    return joined[..., :queries, :]


def _for_each_head(x: Array, query: Array) -> Array:
    """Repeat each head of keys or values for its group of query heads."""
    if min(x.ndim, query.ndim) < 3 or not x.shape[-3] or query.shape[-3] % x.shape[-3]:
        raise ValueError(
            f"scaled_dot_product_attention: with enable_gqa, the heads (axis -3) of a key or value of shape {x.shape} "
            f"must divide those of the query, of shape {query.shape}."
        )
    return xp.repeat(x, query.shape[-3] // x.shape[-3], axis=-3)


def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    rng: Generator | None = None,
) -> Array:
    """``softmax(scale * query @ key.mT) @ value``. A query that may see no key gives zeros.

    Parameters
    ----------
    query, key, value
        Shapes (..., L, E), (..., S, E) and (..., S, V). The result has shape (..., L, V).
    attn_mask
        Broadcasts to (..., L, S). Booleans are True where a query may see a key. Floats are added to the scores.
    dropout_p, rng
        The probability of dropping each weight, and the generator that it needs.
    is_causal
        Query ``i`` sees only the keys up to ``i``, of those that `attn_mask` allows.
    scale
        ``1 / sqrt(E)`` by default.
    enable_gqa
        `key` and `value` may have fewer heads, on axis -3. Each then serves a group of adjacent query heads.

    Examples
    --------
    >>> x = xp.zeros((2, 4))
    >>> xp.nn.scaled_dot_product_attention(x, x, xp.asarray([[1.0], [3.0]]), is_causal=True)
    Array([[1.],
           [2.]], dtype=float64)
    """
    name = "scaled_dot_product_attention"
    for label, x in (("query", query), ("key", key), ("value", value)):
        checks.array(name, label, x, "real floating", min_ndim=2)
    shapes = f"query {query.shape}, key {key.shape} and value {value.shape}"
    if checks.flag(name, "enable_gqa", enable_gqa):
        key, value = _for_each_head(key, query), _for_each_head(value, query)
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ValueError(f"{name}: the shapes must be (..., L, E), (..., S, E) and (..., S, V), got {shapes}.")
    try:
        batch = xp.broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    except ValueError:
        raise ValueError(f"{name}: the leading axes of {shapes} do not broadcast together.") from None
    masks = [] if attn_mask is None else [checks.array(name, "attn_mask", attn_mask, _MASK_KINDS)]
    for mask in masks:
        checks.broadcasts_to(name, "attn_mask", mask, (*batch, query.shape[-2], key.shape[-2]))
    scale = None if scale is None else checks.setting(name, "scale", scale, "finite")
    is_causal = checks.flag(name, "is_causal", is_causal)
    if not checks.setting(name, "dropout_p", dropout_p, "[0, 1]"):
        return _attended(query, key, value, masks, is_causal, scale)
    if not isinstance(rng, Generator):
        raise TypeError(f"{name}: dropout_p needs rng= from xparray.random.default_rng, got {rng!r}.")
    return dropped(_probabilities(query, key, masks, is_causal, scale), dropout_p, rng) @ value


def _hiding(name: str, mask: Array, layouts: Mapping[tuple[int, ...], tuple[int, ...]]) -> Array:
    """A mask that is True at what it hides, as one for `_probabilities`. `layouts` maps its shapes to four axes."""
    if checks.array("MultiheadAttention", name, mask, _MASK_KINDS).shape not in layouts:
        wanted = " or ".join(map(str, layouts))
        raise ValueError(f"MultiheadAttention: {name} must have shape {wanted}, got {mask.shape}.")
    return xp.reshape(~mask if mask.dtype == xp.bool else mask, layouts[mask.shape])


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in `num_heads` parts of them, and projects the joined results.

    `in_proj_weight` stacks the three projections. If `kdim` or `vdim`, the widths of keys and values, differ from
    `embed_dim`, they are `q_proj_weight`, `k_proj_weight` and `v_proj_weight`.

    Examples
    --------
    >>> x = xp.ones((5, 7, 8))
    >>> output, weights = xp.nn.MultiheadAttention(8, 2, batch_first=True, rng=0)(x, x, x)
    >>> output.shape, weights.shape
    ((5, 7, 8), (5, 7, 7))
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device | str | None = None,
        dtype: DType | None = None,
        *,
        rng: Rng = None,
    ) -> None:
        name = "MultiheadAttention"
        unsupported(name, add_bias_kv=add_bias_kv, add_zero_attn=add_zero_attn)
        self.embed_dim = width = checks.integer(name, "embed_dim", embed_dim, 1)
        self.num_heads = checks.integer(name, "num_heads", num_heads, 1)
        if width % num_heads:
            raise ValueError(f"{name}: num_heads={num_heads} must divide embed_dim={embed_dim}.")
        self.kdim = width if kdim is None else checks.integer(name, "kdim", kdim, 1)
        self.vdim = width if vdim is None else checks.integer(name, "vdim", vdim, 1)
        self.dropout = checks.setting(name, "dropout", dropout, "[0, 1]")
        self.batch_first = checks.flag(name, "batch_first", batch_first)
        make = Initializer(name, rng, dtype, device)
        self.in_proj_weight = make.xavier(3 * width, width) if self.kdim == self.vdim == width else None
        if self.in_proj_weight is None:
            self.q_proj_weight = make.xavier(width, width)
            self.k_proj_weight = make.xavier(width, self.kdim)
            self.v_proj_weight = make.xavier(width, self.vdim)
        self.in_proj_bias = make.full((3 * width,), 0.0) if checks.flag(name, "bias", bias) else None
        self.out_proj = Linear(width, width, False, device, dtype, rng=make.rng)
        self.out_proj.bias = make.full((width,), 0.0) if bias else None
        self.rng = make.generator()

    def _batch_major(self, query: Array, key: Array, value: Array) -> list[Array]:
        """Check the inputs, and give each as (N, positions, features)."""
        given = {"query": query, "key": key, "value": value}
        if {checks.real("MultiheadAttention", *each).ndim for each in given.items()} in ({2}, {3}):
            q, k, v = (x[None, ...] if x.ndim == 2 else self._swapped(x) for x in given.values())
            leading = q.shape[0], k.shape[1]
            if (q.shape[2], k.shape, v.shape) == (self.embed_dim, (*leading, self.kdim), (*leading, self.vdim)):
                return [q, k, v]
        queries, keys = ("N, L", "N, S") if self.batch_first else ("L, N", "S, N")
        raise ValueError(
            f"MultiheadAttention: query, key and value must have shapes ({queries}, {self.embed_dim}), "
            f"({keys}, {self.kdim}) and ({keys}, {self.vdim}), or all lack N, "
            f"got {query.shape}, {key.shape} and {value.shape}."
        )

    def _swapped(self, x: Array) -> Array:
        return x if self.batch_first else xp.permute_dims(x, (1, 0, 2))

    def _heads(self, part: int, x: Array) -> Array:
        """Queries (0), keys (1) or values (2), projected, as (N, heads, positions, features of a head)."""
        rows = slice(part * self.embed_dim, (part + 1) * self.embed_dim)
        stacked = self.in_proj_weight
        weight = getattr(self, f"{'qkv'[part]}_proj_weight") if stacked is None else stacked[rows, :]
        y = affine(x, weight, None if self.in_proj_bias is None else self.in_proj_bias[rows])
        split = xp.reshape(y, (*x.shape[:2], self.num_heads, self.embed_dim // self.num_heads))
        return xp.permute_dims(split, (0, 2, 1, 3))

    def _output(self, heads: Array, is_batch: bool) -> Array:
        joined = xp.reshape(xp.permute_dims(heads, (0, 2, 1, 3)), (heads.shape[0], heads.shape[2], self.embed_dim))
        output: Array = self.out_proj(self._swapped(joined) if is_batch else joined[0, ...])
        return output

    def forward(
        self,
        query: Array,
        key: Array,
        value: Array,
        key_padding_mask: Array | None = None,
        need_weights: bool = True,
        attn_mask: Array | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Array, Array | None]:
        """The output, which has the shape of `query`, and the attention weights if they are needed.

        Parameters
        ----------
        query, key, value
            Shapes (L, N, embed_dim), (S, N, kdim) and (S, N, vdim). N is first if `batch_first`, and may be absent.
        key_padding_mask, attn_mask
            Shape (N, S), and shape (L, S) or (N * num_heads, L, S). Booleans are True at what is hidden, which is the
            opposite of `scaled_dot_product_attention`. Floats are added to the scores.
        average_attn_weights
            The weights have shape (N, L, S), or else (N, num_heads, L, S).
        is_causal
            Hides from each query the keys after it. It needs no `attn_mask`.
        """
        name = "MultiheadAttention"
        q, k, v = map(self._heads, range(3), self._batch_major(query, key, value))
        is_batch, (count, heads, queries, _), keys = query.ndim == 3, q.shape, k.shape[2]
        masks = []
        if key_padding_mask is not None:
            shape = (count, keys) if is_batch else (keys,)
            masks.append(_hiding("key_padding_mask", key_padding_mask, {shape: (count, 1, 1, keys)}))
        if attn_mask is not None:
            pairs = queries, keys
            layouts = {pairs: (1, 1, *pairs), (count * heads, *pairs): (count, heads, *pairs)}
            masks.append(_hiding("attn_mask", attn_mask, layouts))
        is_causal, drops = checks.flag(name, "is_causal", is_causal), self.training and self.dropout
        if not checks.flag(name, "need_weights", need_weights) and not drops:
            return self._output(_attended(q, k, v, masks, is_causal), is_batch), None
        weights = _probabilities(q, k, masks, is_causal)
        if drops:
            weights = dropped(weights, self.dropout, self.rng)
        output = self._output(weights @ v, is_batch)
        if not need_weights:
            return output, None
        if checks.flag(name, "average_attn_weights", average_attn_weights):
            weights = xp.mean(weights, axis=1)
        return output, weights if is_batch else weights[0, ...]
