"""Compact networks that learn from random weights."""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from soundsight.models.frontends import LogMel, band_statistics, count_modulations, modulations, standardise_pixels
from soundsight.models.heads import PictureHead, SoundHead, Standardise, TwoHeaded
from soundsight.models.network import Encoder, EncoderOutput
from soundsight.models.spec import Bands

Layers = tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...]  # each convolution's channels, kernel and stride

_AXES = 256


class Compact(TwoHeaded):
    kind: Literal["compact"]
    picture_layers: Layers
    # The share of cells hidden in training. With none, one cell learns each picture by heart and the map is a speck.
    cell_dropout: float = Field(default=0.0, ge=0, lt=1)
    sound_layers: Layers = ()  # with none, the head sees the fixed descriptors alone
    bands: Bands = Field(default=80, ge=8)

    def picture_encoder(self) -> Encoder:
        return _CompactPictureEncoder(self)

    def sound_encoder(self) -> Encoder:
        return _CompactSoundEncoder(self)


def convolutions(channels: int, layers: Layers) -> nn.Sequential:
    modules: list[nn.Module] = []
    for width, kernel, stride in layers:
        convolution = nn.Conv2d(channels, width, kernel, stride, (kernel - 1) // 2, bias=False)
        modules += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        channels = width
    return nn.Sequential(*modules)


class _CompactPictureEncoder(Encoder):
    def __init__(self, spec: Compact) -> None:
        super().__init__()
        self.trunk = convolutions(3, spec.picture_layers)
        self.cell_dropout = spec.cell_dropout
        self.head = PictureHead(spec.picture_layers[-1][0], spec.picture_head)

    def encode(self, extracted: Tensor) -> EncoderOutput:
        pixels = standardise_pixels(extracted[:, 0]).contiguous(memory_format=torch.channels_last)
        grid = self.trunk(pixels)
        if self.training:
            shown = torch.rand(len(grid), *grid.shape[2:], 1, device=grid.device) >= self.cell_dropout
            return self.head(grid.permute(0, 2, 3, 1), shown)
        # The mirror image is a second opinion, and cancels any drift of the map to one side.
        return self.head((grid + self.trunk(pixels.flip(3)).flip(3)).permute(0, 2, 3, 1) / 2)


class _CompactSoundEncoder(Encoder):
    """Fixed descriptors tell sounds apart from the first step, which gives the picture side something to learn from.
    On an hour of footage, learned convolutions add nothing to them."""

    def __init__(self, spec: Compact) -> None:
        super().__init__()
        self.bands, self.descriptors = spec.bands, 4 * spec.bands + count_modulations(spec.bands)
        self.log_mel = LogMel(spec.inputs.sample_rate, spec.bands, window=0.032, hop=0.016)
        self.standardise = Standardise(self.descriptors)
        # On the meta device, where a saved model is built, `eye` takes a second to import SymPy.
        self.principal_axes = nn.Buffer(torch.eye(self.descriptors, device="cpu")[:, :_AXES].clone())
        self.trunk = convolutions(1, spec.sound_layers)
        learned = spec.sound_layers[-1][0] if spec.sound_layers else 0
        self.head = SoundHead(self.descriptors + learned, spec.sound_head)

    def extract(self, raw: Tensor) -> Tensor:
        """(batch, values): the descriptors, then the log-mel itself if there are convolutions to read it."""
        log_mel = self.log_mel(raw)
        descriptors = torch.cat([band_statistics(log_mel), modulations(log_mel)], 1)
        return torch.cat([descriptors, log_mel.flatten(1)], 1) if self.trunk else descriptors

    def adapt(self, extracted: Tensor) -> None:
        descriptors = extracted[:, : self.descriptors]
        self.standardise.fit(descriptors)
        self.principal_axes.copy_(principal_axes(self.standardise(descriptors))[:, :_AXES])

    def encode(self, extracted: Tensor) -> EncoderOutput:
        features = descriptors = self.standardise(extracted[:, : self.descriptors])
        if self.trunk:
            log_mel = extracted[:, self.descriptors :].unflatten(1, (1, self.bands, -1))
            grid = self.trunk(log_mel.contiguous(memory_format=torch.channels_last))
            features = torch.cat([descriptors, grid.amax(2).mean(2)], 1)
        return self.head(features)._replace(features=descriptors @ self.principal_axes)


def principal_axes(values: Tensor) -> Tensor:
    """(channels, axes) for `values` (samples, channels): the largest axis first, and large ones shortened."""
    variances, axes = torch.linalg.eigh((values.T @ values / len(values)).cpu())
    return (axes * variances.clamp(min=1) ** -0.25).flip(1)
