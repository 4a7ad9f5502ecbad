"""Compact networks that learn from random weights."""

from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from soundsight.models.heads import HeadSpec, MapScorer, PictureHead, Pooling, SoundHead, Standardise
from soundsight.models.network import BaseArchitecture, Code, Scorer, Side
from soundsight.models.pixels import imagenet_scale
from soundsight.models.spectrograms import LogMel, band_statistics

Layers = tuple[tuple[PositiveInt, PositiveInt, PositiveInt], ...]  # each convolution's channels, kernel and stride


class Compact(BaseArchitecture):
    kind: Literal["compact"]
    picture_layers: Layers
    sound_layers: Layers = ()  # with none, the head sees the bands' statistics alone
    bands: PositiveInt = 80
    picture_head: HeadSpec = HeadSpec()
    sound_head: HeadSpec = HeadSpec()
    pooling: Pooling = Pooling()

    def picture_side(self) -> Side:
        return _Picture(self)

    def sound_side(self) -> Side:
        return _Sound(self)

    def scorer(self) -> Scorer:
        return MapScorer(self.pooling)


def convolutions(channels: int, layers: Layers) -> nn.Sequential:
    modules: list[nn.Module] = []
    for width, kernel, stride in layers:
        convolution = nn.Conv2d(channels, width, kernel, stride, (kernel - 1) // 2, bias=False)
        modules += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        channels = width
    return nn.Sequential(*modules)


class _Picture(Side):
    def __init__(self, spec: Compact) -> None:
        super().__init__()
        self.trunk = convolutions(3, spec.picture_layers)
        self.head = PictureHead(spec.picture_layers[-1][0], spec.picture_head)

    def encode(self, extracted: Tensor) -> Code:
        pixels = imagenet_scale(extracted[:, 0]).contiguous(memory_format=torch.channels_last)
        grid = self.trunk(pixels)
        if not self.training:  # the mirror image is a second opinion, and cancels any drift of the map to one side
            grid = (grid + self.trunk(pixels.flip(3)).flip(3)) / 2
        return self.head(grid.permute(0, 2, 3, 1))


class _Sound(Side):
    """The bands' statistics tell sounds apart from the first step, which gives the picture side something to learn
    from. With convolutions alone, each side waits for the other and the loss stays at chance."""

    def __init__(self, spec: Compact) -> None:
        super().__init__()
        statistics = 4 * spec.bands
        self.log_mel = LogMel(spec.inputs.sample_rate, spec.bands, window=0.032, hop=0.016)
        self.standardise = Standardise(statistics)
        self.principal_axes = nn.Buffer(torch.eye(statistics))
        self.trunk = convolutions(1, spec.sound_layers)
        learned = spec.sound_layers[-1][0] if spec.sound_layers else 0
        self.head = SoundHead(statistics + learned, spec.sound_head)

    def extract(self, raw: Tensor) -> Tensor:
        return self.log_mel(raw)

    def adapt(self, extracted: Tensor) -> None:
        statistics = band_statistics(extracted)
        self.standardise.fit(statistics)
        self.principal_axes.copy_(principal_axes(self.standardise(statistics)))

    def encode(self, extracted: Tensor) -> Code:
        features = statistics = self.standardise(band_statistics(extracted))
        if self.trunk:
            grid = self.trunk(extracted[:, None].contiguous(memory_format=torch.channels_last))
            features = torch.cat([statistics, grid.amax(2).mean(2)], 1)
        return self.head(features)._replace(features=statistics @ self.principal_axes)


def principal_axes(values: Tensor) -> Tensor:
    """(channels, axes) for `values` (samples, channels): the largest axis first, and large ones shortened."""
    variances, axes = torch.linalg.eigh((values.T @ values / len(values)).cpu())
    return (axes * variances.clamp(min=1) ** -0.25).flip(1)
