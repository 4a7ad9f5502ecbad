"""The pre-norm transformer block that DINOv2, SigLIP and Whisper are made of.

It is not imported from `transformers`, because that import alone takes twice as long as torch's and every query would
pay for it. The tests compare these trunks with the outputs of `transformers`.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from soundsight.models.devices import full_precision
from soundsight.models.trunks.base import Weights

# The bfloat16 form of each frozen weight. Kept apart from the modules, it is never saved, pickled or deep-copied.
_cast_weights = WeakIdKeyDictionary()


class Linear(nn.Linear):
    """A linear layer whose frozen weight is cast to bfloat16 once, where autocast would cast it at every call."""

    def forward(self, values: Tensor) -> Tensor:
        """Turn (..., in_features) into (..., out_features)."""
        return F.linear(values, self.fast_weight(), self.bias)

    def fast_weight(self) -> Tensor:
        """Return the weight in bfloat16 under `fast_precision`, and otherwise as it is."""
        weight = self.weight
        if weight.requires_grad or not torch.is_autocast_enabled(weight.device.type):
            return weight
        state = weight.data_ptr(), weight._version  # these change when the weight is moved or loaded
        known, cast = _cast_weights.get(weight, (None, None))
        if known != state:
            _cast_weights[weight] = state, (cast := weight.bfloat16())
        return cast


class Block(nn.Module):
    """Self-attention and then an MLP, each with a layer norm before it and a residual connection around it.

    `gelu` is "none" for the exact GELU in the MLP, or "tanh" for its approximation.
    """

    def __init__(self, width: int, heads: int, norm_epsilon: float, mlp_width: int, gelu: str = "none") -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width, norm_epsilon)
        self.qkv = Linear(width, 3 * width)
        self.attention_out = Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width, norm_epsilon)
        self.mlp_in = Linear(width, mlp_width)
        self.activation = nn.GELU(gelu)
        self.mlp_out = Linear(mlp_width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        """Transform (batch, tokens, width) into new tokens of the same shape."""
        return self.finish(tokens, self.project(tokens))

    def project(self, tokens: Tensor) -> Tensor:
        """Return the queries, keys and values of `tokens`, as (3, batch, heads, tokens, width / heads)."""
        return self.qkv(self.attention_norm(tokens)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def finish(self, tokens: Tensor, qkv: Tensor) -> Tensor:
        """Return the block's output for `tokens`, given the `qkv` that `project` made of them."""
        tokens = _add_residual(tokens, self.attention_out, _attend(qkv).transpose(1, 2).flatten(2))
        return _add_residual(tokens, self.mlp_out, self.activation(self.mlp_in(self.mlp_norm(tokens))))


def _add_residual(tokens: Tensor, layer: Linear, values: Tensor) -> Tensor:
    """Return `tokens + layer(values)`. This may overwrite `values`.

    The tokens of a smooth picture are nearly alike, and bfloat16 would round their differences away. So only the
    differences are multiplied in bfloat16, and their mean is multiplied in float32.
    """
    if values.dtype != torch.bfloat16:
        return tokens + layer(values)
    shared = values.new_full((1, values.shape[1]), 1 / values.shape[1]) @ values  # a mean, but quicker than `mean`
    with full_precision(tokens):
        tokens = tokens + layer(shared.float())
    return tokens.add_(F.linear(values.sub_(shared), layer.fast_weight()))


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
    parts = {
        f"{ours}.{part}": [published[f"{name}.{part}"] for name in theirs]
        for ours, theirs in layers.items()
        for part in ("weight", "bias")
    }
    return {name: torch.cat(each) if len(each) > 1 else each[0] for name, each in parts.items()}  # `cat` would copy
