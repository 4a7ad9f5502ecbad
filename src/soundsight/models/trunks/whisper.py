"""The first layers of Whisper's encoder (Radford et al., 2022). They describe any sound; later ones serve speech."""

import torch
import torch.nn.functional as F
from pydantic import BaseModel, PositiveInt
from torch import Tensor, nn

from soundsight.models.frontends import LogMel, band_statistics, mean_and_spread
from soundsight.models.inputs import Inputs
from soundsight.models.spec import Bands
from soundsight.models.trunks.base import Config, SoundFeatures, SoundTrunk, TrunkSpec, Weights
from soundsight.models.trunks.transformer import Block, rename_layers

_LAYERS = 2  # unless the recipe says otherwise
_WINDOW, _HOP = 0.025, 0.01  # seconds
_POSITIONS = 250  # 5 s of the 30 that it was trained on


class _WhisperSettings(BaseModel):
    d_model: PositiveInt
    encoder_attention_heads: PositiveInt
    encoder_ffn_dim: PositiveInt
    num_mel_bins: Bands = 80


class Whisper(SoundTrunk):
    """Whisper as a sound trunk. Its features are statistics over time of each mel band and each layer's channels."""

    kind, Settings = "whisper", _WhisperSettings

    def __init__(self, spec: TrunkSpec, inputs: Inputs) -> None:
        super().__init__(spec, inputs)
        settings, layers = _WhisperSettings.model_validate(spec.config), spec.layers or _LAYERS
        self.summary_width = width = settings.d_model
        self.width = 2 * layers * width + 4 * settings.num_mel_bins
        self.log_mel = LogMel(inputs.sample_rate, settings.num_mel_bins, _WINDOW, _HOP)
        self.first = nn.Conv1d(settings.num_mel_bins, width, 3, padding=1)
        self.second = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.positions = nn.Parameter(torch.zeros(_POSITIONS, width))
        sizes = width, settings.encoder_attention_heads, 1e-5, settings.encoder_ffn_dim
        self.blocks = nn.ModuleList(Block(*sizes) for _ in range(layers))

    @classmethod
    def reads(cls, config: Config) -> bool:
        """Return whether the config is that of a Whisper, other than one that was fine-tuned as a classifier."""
        return config["model_type"] == "whisper" and config.get("architectures") != ["WhisperForAudioClassification"]

    def forward(self, samples: Tensor) -> SoundFeatures:
        """Return the features of windows (batch, samples). The last layer's means come last, as the summary."""
        log_mel = self.log_mel(samples)
        mean, spread = mean_and_spread(self.layer_outputs(log_mel), 2)
        return SoundFeatures(torch.cat([band_statistics(log_mel), spread.flatten(1), mean.flatten(1)], 1))

    def layer_outputs(self, log_mel: Tensor) -> Tensor:
        """Turn (batch, bands, time) into (batch, layers, time / 2, width). A long window is taken 5 s at a time."""
        pieces = []
        for tokens in F.gelu(self.second(F.gelu(self.first(log_mel)))).mT.split(_POSITIONS, 1):
            outputs = [tokens + self.positions[: tokens.shape[1]]]
            for block in self.blocks:
                outputs.append(block(outputs[-1]))
            pieces.append(torch.stack(outputs[1:], 1))
        return torch.cat(pieces, 2)

    def convert(self, published: Weights) -> Weights:
        """Rename the published tensors of the layers that are used, and drop the rest."""
        published = {name.removeprefix("model."): value for name, value in published.items()}
        layers = {"first": ["encoder.conv1"], "second": ["encoder.conv2"]}
        for number in range(len(self.blocks)):
            ours, theirs = f"blocks.{number}", f"encoder.layers.{number}"
            published[f"{theirs}.self_attn.k_proj.bias"] = torch.zeros(self.summary_width)  # keys have none
            layers |= {
                f"{ours}.attention_norm": [f"{theirs}.self_attn_layer_norm"],
                f"{ours}.qkv": [f"{theirs}.self_attn.{name}_proj" for name in "qkv"],
                f"{ours}.attention_out": [f"{theirs}.self_attn.out_proj"],
                f"{ours}.mlp_norm": [f"{theirs}.final_layer_norm"],
                f"{ours}.mlp_in": [f"{theirs}.fc1"],
                f"{ours}.mlp_out": [f"{theirs}.fc2"],
            }
        return rename_layers(published, layers) | {
            "positions": published["encoder.embed_positions.weight"][:_POSITIONS]
        }
