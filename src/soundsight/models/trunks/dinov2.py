"""DINOv2 (Oquab et al., 2023), with or without registers: a vision transformer that was trained without labels."""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from soundsight.models.devices import full_precision
from soundsight.models.frontends import IMAGENET_MEAN, IMAGENET_STD, Colour, standardise_pixels
from soundsight.models.inputs import Inputs
from soundsight.models.spec import Depth
from soundsight.models.trunks.base import Config, PictureFeatures, PictureTrunk, TrunkSpec, Weights
from soundsight.models.trunks.transformer import Block, renamed

_AT_ONCE = 4  # on a CPU; the tensors of more pictures are given back to the system and paged in again at each layer


class _Settings(BaseModel):
    hidden_size: PositiveInt
    num_attention_heads: PositiveInt
    num_hidden_layers: Depth
    mlp_ratio: PositiveInt = 4
    layer_norm_eps: float = 1e-6
    patch_size: PositiveInt = 14
    image_size: PositiveInt = 518  # of the grid of positions
    num_register_tokens: NonNegativeInt = 0
    picture_size: PositiveInt = 224
    image_mean: Colour = IMAGENET_MEAN
    image_std: Colour = IMAGENET_STD


class Dinov2(PictureTrunk):
    """Takes pictures of any size. Its attention is that of the summary token in the last block."""

    kind, Settings = "dinov2", _Settings

    def __init__(self, spec: TrunkSpec, inputs: Inputs) -> None:
        super().__init__(spec, inputs)
        self.settings = own = _Settings.model_validate(spec.config)
        self.width, side = own.hidden_size, own.image_size // own.patch_size
        self.patches = nn.Conv2d(3, self.width, own.patch_size, own.patch_size)
        self.positions = nn.Parameter(torch.zeros(1, self.width, side, side))
        self.summary_token = nn.Parameter(torch.zeros(1, 1 + own.num_register_tokens, self.width))  # and the registers
        sizes = self.width, own.num_attention_heads, own.layer_norm_eps, own.mlp_ratio * self.width
        self.blocks = nn.ModuleList(Block(*sizes) for _ in range(spec.layers or own.num_hidden_layers))
        self.norm = nn.LayerNorm(self.width, own.layer_norm_eps)

    @classmethod
    def reads(cls, config: Config) -> bool:
        is_plain = not config.get("use_swiglu_ffn") and config.get("hidden_act", "gelu") == "gelu"
        return config["model_type"] in ("dinov2", "dinov2_with_registers") and is_plain

    def forward(self, pixels: Tensor) -> PictureFeatures:
        if not pixels.is_cpu or torch.compiler.is_exporting():
            return self._encode(pixels)
        return PictureFeatures._make(map(torch.cat, zip(*map(self._encode, pixels.split(_AT_ONCE)), strict=True)))

    def _encode(self, pixels: Tensor) -> PictureFeatures:
        with full_precision(pixels):  # bfloat16 would turn a smooth slope of colour into steps
            grid = self.patches(standardise_pixels(pixels, self.settings.image_mean, self.settings.image_std))
            grid = grid + self._positions(*grid.shape[2:])
        tokens = torch.cat([self.summary_token.expand(grid.shape[0], -1, -1), grid.flatten(2).mT], 1)
        *early, last = self.blocks
        assert isinstance(last, Block)
        for block in early:
            tokens = block(tokens)
        qkv, first = last.project(tokens), self.summary_token.shape[1]
        tokens = self.norm(last.finish(tokens, qkv))
        attention = ((qkv[0, :, :, :1] * qkv[1, :, :, first:]).float().sum(-1) * qkv.shape[-1] ** -0.5).softmax(-1)
        parts = (part.unflatten(2, grid.shape[2:]) for part in (tokens[:, first:].mT, attention))
        return PictureFeatures(tokens[:, 0], *parts)

    def _positions(self, rows: int, columns: int) -> Tensor:
        """Resize the learned positions to the grid. The variant with registers was trained with antialiasing."""
        if not self.settings.num_register_tokens:
            return F.interpolate(self.positions, (rows, columns), mode="bicubic")
        side = self.positions.shape[-1]
        down, across = (self.positions.new_tensor(_resizing_matrix(side, length)) for length in (rows, columns))
        return down @ self.positions @ across.T

    def convert(self, published: Weights) -> Weights:
        prefixes = ("dinov2.", "dinov2_with_registers.")  # of a checkpoint that has a classifier too
        published = {
            name.partition(".")[2] if name.startswith(prefixes) else name: published[name] for name in published
        }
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
        registers = published.get("embeddings.register_tokens", positions[:, :0])
        weights["summary_token"] = torch.cat([published["embeddings.cls_token"] + positions[:, :1], registers], 1)
        weights["positions"] = positions[:, 1:].mT.reshape(self.positions.shape)
        return weights


@cache
def _resizing_matrix(length: int, wanted: int) -> NDArray[np.float32]:
    """Return (wanted, length): antialiased bicubic resizing as a matrix, which ONNX computes exactly."""
    return np.array(
        Image.fromarray(np.eye(length, dtype=np.float32)).resize((length, wanted), Image.Resampling.BICUBIC)
    )
