"""The projection heads and the scorer that give a model both embeddings and heatmaps, on top of any trunks."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from soundsight.models.network import EMBEDDING_SIZE, BaseArchitecture, EncoderOutput, Scorer
from soundsight.models.spec import Spec

_FEWEST_FOR_STATISTICS = 16


class HeadSpec(Spec):
    """The settings of a projection head."""

    hidden: NonNegativeInt = 0  # the width of the hidden layer; 0 makes the head linear
    dropout: float = Field(default=0.0, ge=0, lt=1)  # the share of input channels dropped in training


class Pooling(Spec):
    """How a map is pooled into one score: by a softmax-weighted mean of its cells, or by their maximum."""

    kind: Literal["attention", "max"] = "attention"
    sharpness: PositiveFloat = 10.0  # the inverse temperature of the softmax

    def __call__(self, maps: Tensor) -> Tensor:
        """Pool maps (..., rows, columns) into scores (...)."""
        cells = maps.flatten(-2)
        if self.kind == "max":
            return cells.amax(-1)
        return (cells * (cells * self.sharpness).softmax(-1)).sum(-1)


class Standardise(nn.Module):
    """Shifts and scales each channel, so that it has zero mean and unit variance over the training footage."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(channels))
        self.spread = nn.Buffer(torch.ones(channels))

    def fit(self, values: Tensor) -> None:
        """Take the statistics from `values` (samples, ..., channels), unless there are too few samples."""
        if len(values) >= _FEWEST_FOR_STATISTICS:
            spread, mean = torch.std_mean(values.flatten(0, -2).float(), 0)
            self.mean.copy_(mean)
            # The floor stops a channel that is constant in this footage from being hugely amplified in a query.
            self.spread.copy_(spread.clamp(min=max(0.2 * float(spread.median()), 1e-3)))

    def forward(self, values: Tensor) -> Tensor:
        """Standardise (..., channels)."""
        return torch.addcmul(-self.mean / self.spread, values, 1 / self.spread)


class _Head(nn.Module):
    def __init__(self, channels: int, spec: HeadSpec) -> None:
        super().__init__()
        self.dropout = spec.dropout
        hidden = [nn.Linear(channels, spec.hidden), nn.GELU()] if spec.hidden else []
        self.layers = nn.Sequential(*hidden, nn.Linear(spec.hidden or channels, EMBEDDING_SIZE, bias=False))
        # Uncentred, all embeddings share one large direction, and the loss is slow to find what tells them apart.
        self.centre = nn.BatchNorm1d(EMBEDDING_SIZE, affine=False)

    def project(self, values: Tensor) -> Tensor:
        """Project (batch, ..., channels) to (batch, ..., 128), with batch normalisation."""
        if self.training and self.dropout:
            # A channel is dropped for the whole picture; if dropped cell by cell, its neighbours would reveal it.
            shape = (len(values), *[1] * (values.dim() - 2), values.shape[-1])
            values = values * F.dropout(values.new_ones(shape), self.dropout)
        projected = self.layers(values)
        return self.centre(projected.flatten(0, -2).float()).view(projected.shape)


class SoundHead(_Head):
    """Projects a sound's features to its embedding."""

    def forward(self, features: Tensor) -> EncoderOutput:
        """Turn features (batch, channels) into embeddings of unit length."""
        return EncoderOutput(F.normalize(self.project(features), dim=-1))


class PictureHead(_Head):
    """Projects each cell of a picture's feature grid to an embedding. The picture's own is their normalised mean."""

    def forward(self, grid: Tensor, weights: Tensor | float = 1.0) -> EncoderOutput:
        """Embed a grid (batch, rows, columns, channels). `weights` (batch, rows, columns, 1) scale its cells."""
        projected = self.project(grid)
        # Cells are kept short of unit length. Fully normalised, a cell with nothing in it would be blown up into
        # some sound's direction; this way background stays near zero, in the map and in the mean.
        cells = projected * (weights * (projected.square().sum(-1, keepdim=True) + 2 * EMBEDDING_SIZE).rsqrt())
        return EncoderOutput(F.normalize(cells.mean((1, 2)), dim=-1), cells=cells)


class MapScorer(Scorer):
    """Compares the sound with every cell of the picture, and pools the map."""

    def __init__(self, pooling: Pooling) -> None:
        super().__init__()
        self.pooling = pooling

    def maps(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        """Return the dot product of each sound with each cell of each picture, (pictures, sounds, rows, columns)."""
        return torch.einsum("prcd,sd->psrc", pictures.cells, sounds.embedding).float()

    def forward(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        """Return the pooled maps, (pictures, sounds)."""
        return self.pooling(self.maps(pictures, sounds))


class ProjectionArchitecture(BaseArchitecture):
    """The base of the architectures whose encoders end in a `PictureHead` and a `SoundHead`."""

    picture_head: HeadSpec = HeadSpec()
    sound_head: HeadSpec = HeadSpec()
    pooling: Pooling = Pooling()

    def scorer(self) -> Scorer:
        """Build the scorer, which has no weights."""
        return MapScorer(self.pooling)
