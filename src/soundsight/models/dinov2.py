"""DINOv2 (Oquab et al., 2023): a vision transformer trained without labels."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from soundsight.models.devices import full_precision
from soundsight.models.pixels import imagenet_scale
from soundsight.models.published import PublishedTrunk
from soundsight.models.spec import Depth, Spec
from soundsight.models.transformer import Block, Weights, renamed

PATCH = 14
_POSITIONS = 37  # along each side of the grid that it was trained on
_EPSILON = 1e-6
_AT_ONCE = 4  # on a CPU; the tensors of more pictures are given back to the system and paged in again at each layer


class Dinov2Spec(Spec):
    source: str = "facebook/dinov2-small"
    width: PositiveInt = 384
    heads: PositiveInt = 6
    layers: Depth = 12


class Seen(NamedTuple):
    summary: Tensor  # (batch, width)
    grid: Tensor  # (batch, width, rows, columns)
    attention: Tensor  # (batch, heads, rows, columns): where the summary looks in the last block


class Dinov2(PublishedTrunk):
    def __init__(self, spec: Dinov2Spec) -> None:
        super().__init__(spec.source)
        self.patches = nn.Conv2d(3, spec.width, PATCH, PATCH)
        self.positions = nn.Parameter(torch.zeros(1, spec.width, _POSITIONS, _POSITIONS))
        self.summary_token = nn.Parameter(torch.zeros(1, 1, spec.width))
        self.blocks = nn.ModuleList(Block(spec.width, spec.heads, _EPSILON) for _ in range(spec.layers))
        self.norm = nn.LayerNorm(spec.width, _EPSILON)
        self.requires_grad_(False)

    def forward(self, pixels: Tensor) -> Seen:
        """From uint8 (batch, 3, height, width)."""
        if not pixels.is_cpu or torch.compiler.is_exporting():
            return self._see(pixels)
        return Seen._make(map(torch.cat, zip(*map(self._see, pixels.split(_AT_ONCE)), strict=True)))

    def _see(self, pixels: Tensor) -> Seen:
        with full_precision(pixels):  # bfloat16 would turn a smooth slope of colour into steps
            grid = self.patches(imagenet_scale(pixels))
        grid = grid + F.interpolate(self.positions, grid.shape[2:], mode="bicubic")
        tokens = torch.cat([self.summary_token.expand(grid.shape[0], -1, -1), grid.flatten(2).mT], 1)
        *early, last = self.blocks
        assert isinstance(last, Block)
        for block in early:
            tokens = block(tokens)
        qkv = last.project(tokens)
        tokens = self.norm(last.finish(tokens, qkv))
        attention = ((qkv[0, :, :, :1] * qkv[1, :, :, 1:]).float().sum(-1) * qkv.shape[-1] ** -0.5).softmax(-1)
        return Seen(tokens[:, 0], *(part.unflatten(2, grid.shape[2:]) for part in (tokens[:, 1:].mT, attention)))

    def convert(self, published: Weights) -> Weights:
        layers = {"patches": ["embeddings.patch_embeddings.projection"], "norm": ["layernorm"]}
        gains = {}
        for number in range(len(self.blocks)):
            ours, theirs = f"blocks.{number}", f"encoder.layer.{number}"
            layers |= {
                f"{ours}.attention_norm": [f"{theirs}.norm1"],
                f"{ours}.qkv": [f"{theirs}.attention.attention.{name}" for name in ("query", "key", "value")],
                f"{ours}.attention_out": [f"{theirs}.attention.output.dense"],
                f"{ours}.mlp_norm": [f"{theirs}.norm2"],
                f"{ours}.mlp_in": [f"{theirs}.mlp.fc1"],
                f"{ours}.mlp_out": [f"{theirs}.mlp.fc2"],
            }
            gains[f"{ours}.attention_out"] = published[f"{theirs}.layer_scale1.lambda1"]
            gains[f"{ours}.mlp_out"] = published[f"{theirs}.layer_scale2.lambda1"]
        weights = renamed(published, layers)
        for layer, gain in gains.items():  # a layer scale folds into the layer before it
            weights[f"{layer}.weight"] *= gain[:, None]
            weights[f"{layer}.bias"] *= gain
        positions = published["embeddings.position_embeddings"]
        weights["summary_token"] = published["embeddings.cls_token"] + positions[:, :1]
        weights["positions"] = positions[:, 1:].mT.unflatten(2, (_POSITIONS, _POSITIONS))
        return weights
