"""What follows the trunks in L3-Net, AVE-Net and AVOL-Net. Class 1 is "corresponds", and a score is its log odds."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from soundsight.models.heads import MapScorer, Pooling
from soundsight.models.network import EMBEDDING_SIZE, EncoderOutput, Scorer

_DISTANCE_SLOPE = 2.5
_INITIAL_SPREAD = 0.05


def two_layers(channels: int) -> nn.Sequential:
    """FC 128, ReLU, FC 128; on each cell of a grid, the same as two 1x1 convolutions."""
    return nn.Sequential(nn.Linear(channels, EMBEDDING_SIZE), nn.ReLU(), nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE))


@torch.no_grad()
def start_standardised(head: nn.Module, run: Callable[[], object]) -> None:
    """Scale and shift the initial weights so that each layer's outputs on one batch are centred and small.

    Otherwise AVOL-Net's first steps go on shrinking random dot products, which kills its units and leaves it at chance.
    """

    def standardise(layer: nn.Linear, _: object, outputs: Tensor) -> Tensor:
        spread, mean = torch.std_mean(outputs.flatten(0, -2), 0, correction=0)
        gain = _INITIAL_SPREAD / spread.mean().clamp(min=1e-3)
        layer.weight.mul_(gain)
        layer.bias.sub_(mean).mul_(gain)
        return (outputs - mean) * gain

    hooks = [layer.register_forward_hook(standardise) for layer in head.modules() if isinstance(layer, nn.Linear)]
    if hooks:
        run()
    for hook in hooks:
        hook.remove()


class Pooled(nn.Module):
    """A global max pool: alone for L3-Net, then two layers for AVOL-Net's sound, and the L2 norm too for AVE-Net."""

    def __init__(self, layers: nn.Module | None = None, unit_length: bool = False) -> None:
        super().__init__()
        self.layers, self.unit_length = layers or nn.Identity(), unit_length

    def forward(self, grid: Tensor) -> EncoderOutput:
        embedding = self.layers(grid.flatten(2).amax(2)).float()
        return EncoderOutput(F.normalize(embedding) if self.unit_length else embedding)


class Cells(nn.Module):
    """AVOL-Net's picture: an embedding for each of the 14x14 cells."""

    unit_length = False

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = two_layers(channels)

    def forward(self, grid: Tensor) -> EncoderOutput:
        cells = self.layers(grid.permute(0, 2, 3, 1))
        return EncoderOutput(cells.mean((1, 2)), cells=cells)


class JoinedScorer(Scorer):
    """L3-Net: both sides joined, FC 128, ReLU, FC 2."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.joined = nn.Linear(2 * channels, hidden)
        self.classes = nn.Linear(hidden, 2)

    def forward(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        # A layer on joined vectors is the sum of its two halves, which spares joining every pair.
        for_picture, for_sound = self.joined.weight.chunk(2, dim=1)
        hidden = F.linear(pictures.embedding, for_picture)[:, None] + F.linear(
            sounds.embedding, for_sound, self.joined.bias
        )
        return _log_odds(self.classes(hidden.relu()))


class DistanceScorer(Scorer):
    """AVE-Net: the Euclidean distance, not squared, then FC 1 to 2."""

    def __init__(self) -> None:
        super().__init__()
        self.classes = nn.Linear(1, 2)
        # A small distance must start out as a match, or the embeddings may learn to point apart.
        # The odds are even at the distance between unrelated unit vectors.
        slopes = torch.tensor([_DISTANCE_SLOPE, -_DISTANCE_SLOPE])
        self.classes.weight, self.classes.bias = nn.Parameter(slopes[:, None]), nn.Parameter(-math.sqrt(2) * slopes)

    def forward(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        return _log_odds(self.classes(torch.cdist(pictures.embedding, sounds.embedding)[..., None]))


class CalibratedMapScorer(MapScorer):
    """AVOL-Net: the dot product in each cell, with one scale and bias. The sigmoid is left to the loss."""

    def __init__(self, pooling: Pooling) -> None:
        super().__init__(pooling)
        self.scale, self.bias = nn.Parameter(torch.ones(())), nn.Parameter(torch.zeros(()))

    def maps(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        return super().maps(pictures, sounds) * self.scale + self.bias


def _log_odds(classes: Tensor) -> Tensor:
    """The sigmoid of this is the softmax's class 1."""
    return classes[..., 1] - classes[..., 0]
