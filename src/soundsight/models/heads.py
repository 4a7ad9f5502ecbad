"""The projection heads and the scorer that give a model both embeddings and heatmaps, on top of any trunks."""

from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from soundsight.models.network import EMBEDDING_SIZE, BaseArchitecture, EncoderOutput, Scorer
from soundsight.models.spec import Spec

_FEWEST_FOR_STATISTICS = 16
# For each modality, how many principal axes the correlation uses, and the power of their variances that divides them.
_PICTURE_WHITENING, _SOUND_WHITENING = (128, 0.0), (256, 0.5)
_RIDGE_AXIS = 32  # the variance of this axis is added to all, so that small ones are not blown up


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
    def __init__(self, channels: int, spec: HeadSpec, size: int = EMBEDDING_SIZE) -> None:
        super().__init__()
        self.dropout = spec.dropout
        hidden = [nn.Linear(channels, spec.hidden), nn.GELU()] if spec.hidden else []
        self.layers = nn.Sequential(*hidden, nn.Linear(spec.hidden or channels, size, bias=False))
        # Uncentred, all embeddings share one large direction, and the loss is slow to find what tells them apart.
        self.centre = nn.BatchNorm1d(size, affine=False)

    def project(self, values: Tensor) -> Tensor:
        """Project (batch, ..., channels) to (batch, ..., size), with batch normalisation."""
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
        cells = projected * (weights * (projected.square().sum(-1, keepdim=True) + 2 * projected.shape[-1]).rsqrt())
        return EncoderOutput(F.normalize(cells.mean((1, 2)), dim=-1), cells=cells)


class LinearMap(nn.Module):
    """Subtracts a mean and multiplies by a matrix. `fit_correlation` sets both, and until then it gives zeros."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(channels))
        self.matrix = nn.Buffer(torch.zeros(channels, size))

    def forward(self, values: Tensor, first: int = 0) -> Tensor:
        """Map (..., channels) to (..., size). With `first`, `values` lack that many channels at the start."""
        return (values - self.mean[first:]) @ self.matrix[first:]


def fit_correlation(
    picture_map: LinearMap, views: Sequence[Tensor], sound_map: LinearMap, sounds: Tensor, files: Tensor
) -> None:
    """Fit two maps under which pictures and their sounds agree best, by regularised canonical correlation.

    Args:
        picture_map: Is set to take the concatenated views.
        views: Several descriptions of the pictures, each (pairs, any). They are scaled to count alike.
        sound_map: Is set to take `sounds`.
        sounds: (pairs, channels), centred.
        files: (pairs,) the number of each pair's video. Every video weighs the same, however long it is.
    """
    views, sounds, files = [view.cpu() for view in views], sounds.cpu(), files.cpu().long()
    weights = F.normalize(1 / files.bincount()[files], p=1, dim=0)[:, None]
    means = [view.mean(0) for view in views]
    lengths = [(view - mean).norm(dim=1).mean().clamp(min=1e-3) for view, mean in zip(views, means, strict=True)]
    gains = torch.cat([(1 / length).expand(len(mean)) for length, mean in zip(lengths, means, strict=True)])
    pictures = (torch.cat(views, 1) - torch.cat(means)) * gains
    to_picture, to_sound = (
        whitening(pictures, *_PICTURE_WHITENING),
        whitening(sounds * weights.sqrt(), *_SOUND_WHITENING),
    )
    left, strength, right = torch.linalg.svd(
        (sounds @ to_sound * weights).T @ (pictures @ to_picture), full_matrices=False
    )
    size = picture_map.matrix.shape[1]
    picture_map.mean.copy_(torch.cat(means))
    for target, matrix in ((picture_map, gains[:, None] * to_picture @ right.T), (sound_map, to_sound @ left)):
        target.matrix.copy_(F.pad(matrix * strength.sqrt(), (0, size))[:, :size])


def whitening(rows: Tensor, axes: int, power: float) -> Tensor:
    """Return (channels, axes): the leading principal axes of `rows`, each divided by a `power` of its variance."""
    variances, directions = (part.flip(-1)[..., : min(axes, len(rows))] for part in torch.linalg.eigh(rows.T @ rows))
    return directions / (variances + variances[:_RIDGE_AXIS][-1]).clamp(min=1e-6) ** power


class MapScorer(Scorer):
    """Compares the sound with every cell of the picture, and pools the map.

    Outside training, `whole_weight` times the cosine of the two embeddings is added. The loss has its own term for it.
    A heatmap gains `map_prior` times the length of each cell, and a score does not.
    """

    def __init__(self, pooling: Pooling, whole_weight: float = 0.0, map_prior: float = 0.0) -> None:
        super().__init__()
        self.pooling, self.whole_weight, self.map_prior = pooling, whole_weight, map_prior

    def maps(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        """Return the heatmap of each sound on each picture, (pictures, sounds, rows, columns)."""
        assert pictures.cells is not None
        maps = self._similarities(pictures, sounds)
        return maps + self.map_prior * pictures.cells.float().norm(dim=-1)[:, None] if self.map_prior else maps

    def forward(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        """Return the pooled maps, (pictures, sounds)."""
        scores = self.pooling(self._similarities(pictures, sounds))
        if self.whole_weight and not self.training:
            return scores + self.whole_weight * pictures.embedding @ sounds.embedding.T
        return scores

    def _similarities(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        return torch.einsum("prcd,sd->psrc", pictures.cells, sounds.embedding).float()


class ProjectionArchitecture(BaseArchitecture):
    """The base of the architectures whose encoders end in a `PictureHead` and a `SoundHead`."""

    picture_head: HeadSpec = HeadSpec()
    sound_head: HeadSpec = HeadSpec()
    pooling: Pooling = Pooling()

    def scorer(self) -> Scorer:
        """Build the scorer, which has no weights."""
        return MapScorer(self.pooling)
