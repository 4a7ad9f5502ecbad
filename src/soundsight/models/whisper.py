"""The first layers of Whisper's encoder (Radford et al., 2022), which describe any sound; later ones serve speech."""

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from soundsight.models.published import PublishedTrunk
from soundsight.models.spec import Depth, Spec
from soundsight.models.transformer import Block, Weights, renamed

SAMPLE_RATE, BANDS, WINDOW, HOP = 16_000, 80, 0.025, 0.01
_POSITIONS = 250  # 5 s of the 30 that it was trained on


class WhisperSpec(Spec):
    source: str = "openai/whisper-tiny"
    width: PositiveInt = 384
    heads: PositiveInt = 6
    layers: Depth = 2


class WhisperEncoder(PublishedTrunk):
    def __init__(self, spec: WhisperSpec) -> None:
        super().__init__(spec.source)
        self.first = nn.Conv1d(BANDS, spec.width, 3, padding=1)
        self.second = nn.Conv1d(spec.width, spec.width, 3, stride=2, padding=1)
        self.positions = nn.Parameter(torch.zeros(_POSITIONS, spec.width))
        self.blocks = nn.ModuleList(Block(spec.width, spec.heads, 1e-5) for _ in range(spec.layers))
        self.requires_grad_(False)

    def forward(self, log_mel: Tensor) -> Tensor:
        """(batch, 80, time) to what each layer gives: (batch, layers, time / 2, width)."""
        tokens = F.gelu(self.second(F.gelu(self.first(log_mel)))).mT
        tokens = tokens + self.positions[: tokens.shape[1]]
        outputs = []
        for block in self.blocks:
            tokens = block(tokens)
            outputs.append(tokens)
        return torch.stack(outputs, 1)

    def convert(self, published: Weights) -> Weights:
        published = {name.removeprefix("model.encoder."): value for name, value in published.items()}
        layers = {"first": ["conv1"], "second": ["conv2"]}
        for number in range(len(self.blocks)):
            ours, theirs = f"blocks.{number}", f"layers.{number}"
            published[f"{theirs}.self_attn.k_proj.bias"] = torch.zeros(self.positions.shape[1])  # keys have none
            layers |= {
                f"{ours}.attention_norm": [f"{theirs}.self_attn_layer_norm"],
                f"{ours}.qkv": [f"{theirs}.self_attn.{name}_proj" for name in "qkv"],
                f"{ours}.attention_out": [f"{theirs}.self_attn.out_proj"],
                f"{ours}.mlp_norm": [f"{theirs}.final_layer_norm"],
                f"{ours}.mlp_in": [f"{theirs}.fc1"],
                f"{ours}.mlp_out": [f"{theirs}.fc2"],
            }
        return renamed(published, layers) | {"positions": published["embed_positions.weight"][:_POSITIONS]}
