"""DINOv2 (Oquab et al., 2023), with or without registers: a vision transformer that was trained without labels."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from soundsight.models.devices import full_precision
from soundsight.models.frontends import IMAGENET_MEAN, IMAGENET_STD, Colour, standardise_pixels
from soundsight.models.hub import is_remote
from soundsight.models.inputs import Inputs
from soundsight.models.spec import Depth
from soundsight.models.trunks.base import (
    WEIGHTS_FILE,
    Config,
    PictureFeatures,
    PictureTrunk,
    TrunkSpec,
    Weights,
    in_small_batches,
)
from soundsight.models.trunks.transformer import Block, rename_layers

_LARGEST_STORED = 50_000_000  # bytes


class _Dinov2Settings(BaseModel):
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
    """DINOv2 as a picture trunk for any size of picture. Its attention is the class token's, in the last block."""

    kind, Settings = "dinov2", _Dinov2Settings

    def __init__(self, spec: TrunkSpec, inputs: Inputs) -> None:
        super().__init__(spec, inputs)
        self.settings = settings = _Dinov2Settings.model_validate(spec.config)
        self.width, side = settings.hidden_size, settings.image_size // settings.patch_size
        self.patches = nn.Conv2d(3, self.width, settings.patch_size, settings.patch_size)
        self.positions = nn.Parameter(torch.zeros(1, self.width, side, side))
        self.summary_token = nn.Parameter(
            torch.zeros(1, 1 + settings.num_register_tokens, self.width)
        )  # and the registers
        sizes = self.width, settings.num_attention_heads, settings.layer_norm_eps, settings.mlp_ratio * self.width
        self.blocks = nn.ModuleList(Block(*sizes) for _ in range(spec.layers or settings.num_hidden_layers))
        self.norm = nn.LayerNorm(self.width, settings.layer_norm_eps)

    @classmethod
    def reads(cls, config: Config) -> bool:
        """Return whether the config is that of a DINOv2 with plain GELU layers, as opposed to SwiGLU."""
        is_plain = not config.get("use_swiglu_ffn") and config.get("hidden_act", "gelu") == "gelu"
        return config["model_type"] in ("dinov2", "dinov2_with_registers") and is_plain

    @classmethod
    def is_referenced(cls, source: str) -> bool:
        """Return True unless `source` is a local folder with small weights, which may well be moved or deleted."""
        return is_remote(source) or Path(source, WEIGHTS_FILE).stat().st_size > _LARGEST_STORED

    def forward(self, pixels: Tensor) -> PictureFeatures:
        """Return the features of uint8 pictures (batch, 3, height, width), with a cell for each patch."""
        return in_small_batches(self._encode, pixels)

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
        """Rename the published tensors, and fold each layer scale into the linear layer before it."""
        prefix = r"^dinov2(_with_registers)?\."  # of a checkpoint that has a classifier too
        published = {re.sub(prefix, "", name): value for name, value in published.items()}
        layers = {"patches": ["embeddings.patch_embeddings.projection"], "norm": ["layernorm"]}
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
            for layer, scale in (("attention.output.dense", "layer_scale1"), ("mlp.fc2", "layer_scale2")):
                gain = published[f"{theirs}.{scale}.lambda1"]
                published[f"{theirs}.{layer}.weight"] = published[f"{theirs}.{layer}.weight"] * gain[:, None]
                published[f"{theirs}.{layer}.bias"] = published[f"{theirs}.{layer}.bias"] * gain
        weights = rename_layers(published, layers)
        positions = published["embeddings.position_embeddings"]
        registers = published.get("embeddings.register_tokens", positions[:, :0])
        weights["summary_token"] = torch.cat([published["embeddings.cls_token"] + positions[:, :1], registers], 1)
        weights["positions"] = positions[:, 1:].mT.reshape(self.positions.shape)
        return weights


@cache
def _resizing_matrix(length: int, wanted: int) -> NDArray[np.float32]:
    """Return (wanted, length): antialiased bicubic resizing as a matrix, which ONNX computes exactly."""
    identity = Image.fromarray(np.eye(length, dtype=np.float32))
    return np.array(identity.resize((length, wanted), Image.Resampling.BICUBIC))
