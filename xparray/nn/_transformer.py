"""`TransformerEncoderLayer`."""

from __future__ import annotations

from typing import Any

from xparray import Array, Device, DType
from xparray._portable import checks

from . import _functions as functions
from ._arguments import Initializer, Rng
from ._attention import MultiheadAttention
from ._functions import FEED_FORWARD, Activation
from ._layers import Dropout, Linear
from ._module import Module
from ._normalization import LayerNorm


class TransformerEncoderLayer(Module):
    """Self-attention and then a two-layer perceptron, each added to its input.

    A `LayerNorm` follows each sum or, with `norm_first`, comes before each part. `src` and the masks are as the query
    and the masks of `MultiheadAttention`.

    Examples
    --------
    >>> xp.nn.TransformerEncoderLayer(8, 2, 32, batch_first=True, rng=0)(xp.ones((5, 7, 8)), is_causal=True).shape
    (5, 7, 8)
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device | str | None = None,
        dtype: DType | None = None,
        *,
        rng: Rng = None,
    ) -> None:
        name = "TransformerEncoderLayer"
        if checks.integer(name, "d_model", d_model, 1) % checks.integer(name, "nhead", nhead, 1):
            raise ValueError(f"{name}: nhead={nhead} must divide d_model={d_model}.")
        checks.integer(name, "dim_feedforward", dim_feedforward, 1)
        self.norm_first = checks.flag(name, "norm_first", norm_first)
        rng = Initializer(name, rng, dtype, device).rng
        self.self_attn = MultiheadAttention(
            d_model, nhead, dropout, bias, batch_first=batch_first, device=device, dtype=dtype, rng=rng
        )
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype, rng=rng)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype, rng=rng)
        self.norm1, self.norm2 = (LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype) for _ in range(2))
        self.dropout, self.dropout1, self.dropout2 = (Dropout(dropout, rng=rng, device=device) for _ in range(3))
        self.activation = functions.activation(name, "activation", activation, FEED_FORWARD)

    def forward(
        self,
        src: Array,
        src_mask: Array | None = None,
        src_key_padding_mask: Array | None = None,
        is_causal: bool = False,
    ) -> Array:
        def attend(x: Array) -> Any:
            return self.dropout1(self.self_attn(x, x, x, src_key_padding_mask, False, src_mask, is_causal=is_causal)[0])

        def feed(x: Array) -> Any:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        name, width = "TransformerEncoderLayer", self.self_attn.embed_dim
        if checks.real(name, "src", src).ndim not in (2, 3) or src.shape[-1] != width:
            batch = "N, L" if self.self_attn.batch_first else "L, N"
            raise ValueError(f"{name}: src must have shape ({batch}, {width}) or (L, {width}), got {src.shape}.")
        for part, norm in ((attend, self.norm1), (feed, self.norm2)):
            src = src + part(norm(src)) if self.norm_first else norm(src + part(src))
        return src
