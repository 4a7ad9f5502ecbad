"""The pre-norm transformer block that DINOv2 and Whisper are made of.

It is not imported from `transformers`, because that import alone takes twice as long as torch's and every query would
pay for it. The tests compare both trunks with the outputs of `transformers`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from soundsight.models.devices import full_precision
from soundsight.models.trunks.base import Weights


class Block(nn.Module):
    """Self-attention and then an MLP, each with a layer norm before it and a residual connection around it."""

    def __init__(self, width: int, heads: int, norm_epsilon: float, mlp_width: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width, norm_epsilon)
        self.qkv = nn.Linear(width, 3 * width)
        self.attention_out = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width, norm_epsilon)
        self.mlp_in = nn.Linear(width, mlp_width)
        self.mlp_out = nn.Linear(mlp_width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        """Transform (batch, tokens, width) into new tokens of the same shape."""
        return self.finish(tokens, self.project(tokens))

    def project(self, tokens: Tensor) -> Tensor:
        """Return the queries, keys and values of `tokens`, as (3, batch, heads, tokens, width / heads)."""
        return self.qkv(self.attention_norm(tokens)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def finish(self, tokens: Tensor, qkv: Tensor) -> Tensor:
        """Return the block's output for `tokens`, given the `qkv` that `project` made of them."""
        tokens = _add_residual(tokens, self.attention_out, _attend(qkv).transpose(1, 2).flatten(2))
        return _add_residual(tokens, self.mlp_out, F.gelu(self.mlp_in(self.mlp_norm(tokens))))


def _add_residual(tokens: Tensor, layer: nn.Linear, values: Tensor) -> Tensor:
    """Return `tokens + layer(values)`. This may overwrite `values`.

    The tokens of a smooth picture are nearly alike, and bfloat16 would round their differences away. So only the
    differences are multiplied in bfloat16, and their mean is multiplied in float32.
    """
    if values.dtype != torch.bfloat16:
        return tokens + layer(values)
    shared = values.new_full((1, values.shape[1]), 1 / values.shape[1]) @ values  # a mean, but quicker than `mean`
    with full_precision(tokens):
        tokens = tokens + layer(shared.float())
    return tokens.add_(F.linear(values.sub_(shared), layer.weight))


def _attend(qkv: Tensor) -> Tensor:
    """Return the attention's output, (batch, heads, tokens, width / heads)."""
    queries, keys, values = qkv[0], qkv[1], qkv[2]
    if not (qkv.is_cpu and qkv.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(queries, keys, values)
    # On a CPU, torch's fused attention gains nothing from bfloat16, so it is written out.
    # Centring the keys leaves the softmax unchanged, and keeps the scores small enough to survive rounding.
    keys = (keys - keys.mean(2, keepdim=True)) * keys.shape[-1] ** -0.5
    return (queries @ keys.mT).softmax(-1) @ values


def rename_layers(published: Weights, layers: dict[str, list[str]]) -> Weights:
    """Return the weight and bias of each key of `layers`, concatenated from the published layers listed for it."""
    return {
        f"{ours}.{part}": torch.cat([published[f"{name}.{part}"] for name in theirs])
        for ours, theirs in layers.items()
        for part in ("weight", "bias")
    }
