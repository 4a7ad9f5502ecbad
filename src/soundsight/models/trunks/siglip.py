"""SigLIP and SigLIP 2 at a fixed resolution (Zhai et al., 2023; Tschannen et al., 2025).

They were trained on captioned pictures, and put pictures and text in one space.
"""

import json
from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import BaseModel, PositiveInt
from safetensors import safe_open
from torch import Tensor, nn

from soundsight.models.devices import full_precision
from soundsight.models.frontends import Colour, standardise_pixels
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
    read_tensors,
    reading,
)
from soundsight.models.trunks.transformer import Block, Linear, rename_layers

_GELUS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}  # torch's name for each `hidden_act`
_TOKEN_TABLE = "text_model.embeddings.token_embedding.weight"
_CPU_TEXTS_AT_ONCE = 12  # about as many tokens as a small batch of pictures has
_LONGEST_TEXT = 4096  # characters: more than ever fit in the tower's tokens, and few enough to tokenise at once


class _TowerSettings(BaseModel):
    """A tower's part of config.json, which leaves out whatever has these values."""

    hidden_size: PositiveInt = 768
    intermediate_size: PositiveInt = 3072
    num_hidden_layers: Depth = 12
    num_attention_heads: PositiveInt = 12
    layer_norm_eps: float = 1e-6
    hidden_act: Literal["gelu", "gelu_pytorch_tanh"] = "gelu_pytorch_tanh"

    def blocks(self) -> nn.Sequential:
        sizes = self.hidden_size, self.num_attention_heads, self.layer_norm_eps, self.intermediate_size
        return nn.Sequential(*(Block(*sizes, _GELUS[self.hidden_act]) for _ in range(self.num_hidden_layers)))


class _VisionSettings(_TowerSettings):
    image_size: PositiveInt = 224  # of the grid of positions
    patch_size: PositiveInt = 16


class _TextSettings(_TowerSettings):
    max_position_embeddings: PositiveInt = 64
    projection_size: PositiveInt | None = None


class _SiglipSettings(BaseModel):
    vision_config: _VisionSettings = _VisionSettings()
    text_config: _TextSettings = _TextSettings()
    picture_size: PositiveInt = 224
    image_mean: Colour = (0.5, 0.5, 0.5)
    image_std: Colour = (0.5, 0.5, 0.5)


class Siglip(PictureTrunk):
    """SigLIP's picture tower, for any size of picture.

    Each cell of its grid is the summary that the pooling head would give if it attended to that patch alone. So cells
    can be compared with text too.
    """

    kind, Settings, prefix, has_text = "siglip", _SiglipSettings, "vision_model.", True
    files = (WEIGHTS_FILE, "tokenizer.json", "tokenizer_config.json")

    def __init__(self, spec: TrunkSpec, inputs: Inputs) -> None:
        super().__init__(spec, inputs)
        self.settings = _SiglipSettings.model_validate(spec.config)
        tower = self.settings.vision_config
        self.width = width = tower.hidden_size
        side = tower.image_size // tower.patch_size
        self.patches = nn.Conv2d(3, width, tower.patch_size, tower.patch_size)
        self.positions = nn.Parameter(torch.zeros(1, width, side, side))
        self.blocks = tower.blocks()
        self.norm = nn.LayerNorm(width, tower.layer_norm_eps)
        # The pooling head has one fixed query, so its query and key layers fold into one score for each head.
        self.pool_scores = nn.Linear(width, tower.num_attention_heads, bias=False)
        self.pool_values = Linear(width, width)
        self.pool_out = Linear(width, width)
        self.pool_mlp = nn.Sequential(
            nn.LayerNorm(width, tower.layer_norm_eps),
            Linear(width, tower.intermediate_size),
            nn.GELU(_GELUS[tower.hidden_act]),
            Linear(tower.intermediate_size, width),
        )

    @classmethod
    def reads(cls, config: Config) -> bool:
        """Return whether the config is that of a SigLIP with both towers. SigLIP 2 has the same `model_type`."""
        return config["model_type"] == "siglip" and config.get("architectures") in (None, ["SiglipModel"])

    @classmethod
    def is_referenced(cls, source: str) -> bool:
        """Return True, since the text tower is always read from the source."""
        return True

    @classmethod
    def load_text_tower(cls, spec: TrunkSpec) -> nn.Module:
        """Return the `TextTower`, without reading the picture tower."""
        with reading(spec.source):
            return TextTower(spec).requires_grad_(False).eval()

    def forward(self, pixels: Tensor) -> PictureFeatures:
        """Return the float32 features of uint8 pictures (batch, 3, height, width), with a cell for each patch."""
        return in_small_batches(self._encode, pixels)

    def _encode(self, pixels: Tensor) -> PictureFeatures:
        with full_precision(pixels):  # bfloat16 would turn a smooth slope of colour into steps
            grid = self.patches(standardise_pixels(pixels, self.settings.image_mean, self.settings.image_std))
            grid = grid + F.interpolate(self.positions, grid.shape[2:], mode="bicubic")
        tokens = self.norm(self.blocks(grid.flatten(2).mT.contiguous()))
        with full_precision(pixels):
            attention = self.pool_scores(tokens).softmax(1)  # (batch, patches, heads)
        values = self.pool_values(tokens)
        pooled = (values.unflatten(-1, (attention.shape[-1], -1)) * attention[..., None]).sum(1).flatten(1)
        outputs = self.pool_out(torch.cat([pooled[:, None], values], 1)).float()
        outputs = outputs + self.pool_mlp(outputs)
        return PictureFeatures(outputs[:, 0], outputs[:, 1:].mT.unflatten(2, grid.shape[2:]))

    def convert(self, published: Weights) -> Weights:
        """Rename the published tensors of the picture tower, and fold the pooling head's query into its keys."""
        layers = {
            "patches": ["embeddings.patch_embedding"],
            "norm": ["post_layernorm"],
            "pool_out": ["head.attention.out_proj"],
            "pool_mlp.0": ["head.layernorm"],
            "pool_mlp.1": ["head.mlp.fc1"],
            "pool_mlp.3": ["head.mlp.fc2"],
        }
        weights = rename_layers(published, layers | _block_layers(len(self.blocks)))
        weights["positions"] = published["embeddings.position_embedding.weight"].T.reshape(self.positions.shape)
        to_query, to_key, weights["pool_values.weight"] = published["head.attention.in_proj_weight"].chunk(3)
        query_bias, _, weights["pool_values.bias"] = published["head.attention.in_proj_bias"].chunk(3)
        query = (to_query * published["head.probe"].flatten()).sum(1) + query_bias  # autocast would round a product
        scores = (query[:, None] * to_key).unflatten(0, (self.pool_scores.out_features, -1))
        return weights | {"pool_scores.weight": scores.sum(1) * scores.shape[1] ** -0.5}


class TextTower(nn.Module):
    """SigLIP's text tower. Its table of token vectors, 786 MB in SigLIP 2, stays in the file: a text reads its rows."""

    def __init__(self, spec: TrunkSpec) -> None:
        from tokenizers import Tokenizer

        super().__init__()
        tower = _SiglipSettings.model_validate(spec.config).text_config
        width, length = tower.hidden_size, tower.max_position_embeddings
        with torch.device("meta"):
            self.positions = nn.Parameter(torch.zeros(length, width))
            self.blocks = tower.blocks()
            self.norm = nn.LayerNorm(width, tower.layer_norm_eps)
            self.head = nn.Linear(width, tower.projection_size or width)
        path = spec.file(WEIGHTS_FILE)
        published = read_tensors(path, "text_model.", skip=_TOKEN_TABLE)
        layers = {"norm": ["final_layer_norm"], "head": ["head"]} | _block_layers(len(self.blocks))
        positions = {"positions": published["embeddings.position_embedding.weight"]}
        self.load_state_dict(rename_layers(published, layers) | positions, assign=True)
        self.table = safe_open(path, "pt").get_slice(_TOKEN_TABLE)

        pad = json.loads(spec.file("tokenizer_config.json").read_bytes())["pad_token"]
        self.tokenizer = Tokenizer.from_file(str(spec.file("tokenizer.json")))
        self.tokenizer.enable_truncation(length)
        # It was trained on padded text with no mask, and sums the text up in the last place, so the padding counts.
        pad_id = self.tokenizer.token_to_id(pad if isinstance(pad, str) else pad["content"])
        self.tokenizer.enable_padding(length=length, pad_id=pad_id)

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Return float32 (texts, width). Case is ignored, and so is whatever follows the first 64 or so tokens."""
        # It was trained on lower case. The tokenizer refuses the lone surrogates of a non-UTF-8 argument.
        plain = (text[:_LONGEST_TEXT].lower().encode(errors="replace").decode() for text in texts)
        ids = [self.tokenizer.encode(text).ids for text in plain]
        size = _CPU_TEXTS_AT_ONCE if self.positions.is_cpu else max(len(ids), 1)
        batches = [self._encode(torch.tensor(ids[first : first + size])) for first in range(0, len(ids), size)]
        return torch.cat([self.positions.new_empty(0, self.head.out_features), *batches])

    def _encode(self, ids: Tensor) -> Tensor:
        used, places = ids.unique(return_inverse=True)
        rows = torch.cat([self.table[row : row + 1] for row in used.tolist()])
        tokens = self.blocks(rows[places].to(self.positions) + self.positions)
        with full_precision(tokens):
            return self.head(self.norm(tokens[:, -1]))


def _block_layers(count: int) -> dict[str, list[str]]:
    """Return the published layers that make up each layer of `count` blocks, in either tower."""
    parts = {
        "attention_norm": ["layer_norm1"],
        "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        "attention_out": ["self_attn.out_proj"],
        "mlp_norm": ["layer_norm2"],
        "mlp_in": ["mlp.fc1"],
        "mlp_out": ["mlp.fc2"],
    }
    return {
        f"blocks.{number}.{ours}": [f"encoder.layers.{number}.{name}" for name in theirs]
        for number in range(count)
        for ours, theirs in parts.items()
    }
