"""The heads and scorers of L3-Net, AVE-Net and AVOL-Net. A score is the log odds that a pair corresponds."""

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
    """Build two linear layers of 128 units with a ReLU between. On a grid, they act as two 1x1 convolutions."""
    return nn.Sequential(nn.Linear(channels, EMBEDDING_SIZE), nn.ReLU(), nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE))


@torch.no_grad()
def start_standardised(head: nn.Module, run: Callable[[], object]) -> None:
    """Scale and shift the initial weights so that each layer's outputs on one batch are centred and small.

    Otherwise AVOL-Net's first steps go on shrinking random dot products, which kills its units and leaves it at chance.

    Args:
        head: The module whose linear layers are changed in place.
        run: Passes one batch through `head`.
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


class PooledHead(nn.Module):
    """A head that takes the maximum of each channel over the whole grid. L3-Net uses nothing more.

    Args:
        layers: What follows the pooling, in AVE-Net and in AVOL-Net's sound encoder.
        unit_length: Whether to normalise the embedding, as AVE-Net does.
    """

    def __init__(self, layers: nn.Module | None = None, unit_length: bool = False) -> None:
        super().__init__()
        self.layers, self.unit_length = layers or nn.Identity(), unit_length

    def forward(self, grid: Tensor) -> EncoderOutput:
        """Turn a grid (batch, channels, ...) into one embedding for each item."""
        embedding = self.layers(grid.flatten(2).amax(2)).float()
        return EncoderOutput(F.normalize(embedding) if self.unit_length else embedding)


class CellHead(nn.Module):
    """AVOL-Net's picture head, which gives an embedding for each of the 14x14 cells."""

    unit_length = False

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = two_layers(channels)

    def forward(self, grid: Tensor) -> EncoderOutput:
        """Embed each cell of (batch, channels, rows, columns). The picture's embedding is their mean."""
        cells = self.layers(grid.permute(0, 2, 3, 1))
        return EncoderOutput(cells.mean((1, 2)), cells=cells)


class ConcatScorer(Scorer):
    """L3-Net's scorer, which concatenates the two embeddings and classifies them with two linear layers."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.joined = nn.Linear(2 * channels, hidden)
        self.classes = nn.Linear(hidden, 2)

    def forward(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        """Return the log odds of each pair, (pictures, sounds)."""
        # Applying each half of the layer to its own embedding avoids concatenating every pair.
        for_picture, for_sound = self.joined.weight.chunk(2, dim=1)
        from_pictures = F.linear(pictures.embedding, for_picture)[:, None]
        hidden = from_pictures + F.linear(sounds.embedding, for_sound, self.joined.bias)
        return _log_odds(self.classes(hidden.relu()))


class DistanceScorer(Scorer):
    """AVE-Net's scorer, which classifies the Euclidean distance (not squared) with one linear layer."""

    def __init__(self) -> None:
        super().__init__()
        self.classes = nn.Linear(1, 2)
        # A small distance must start out as a match, or the embeddings may learn to point apart.
        # The odds are even at the distance between unrelated unit vectors.
        slopes = torch.tensor([_DISTANCE_SLOPE, -_DISTANCE_SLOPE])
        self.classes.weight, self.classes.bias = nn.Parameter(slopes[:, None]), nn.Parameter(-math.sqrt(2) * slopes)

    def forward(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        """Return the log odds of each pair, (pictures, sounds)."""
        return _log_odds(self.classes(torch.cdist(pictures.embedding, sounds.embedding)[..., None]))


class CalibratedMapScorer(MapScorer):
    """AVOL-Net's scorer: the dot product in each cell, with a learned scale and bias. The loss applies the sigmoid."""

    def __init__(self, pooling: Pooling) -> None:
        super().__init__(pooling)
        self.scale, self.bias = nn.Parameter(torch.ones(())), nn.Parameter(torch.zeros(()))

    def maps(self, pictures: EncoderOutput, sounds: EncoderOutput) -> Tensor:
        """Return the log odds in each cell, (pictures, sounds, rows, columns)."""
        return super().maps(pictures, sounds) * self.scale + self.bias


def _log_odds(classes: Tensor) -> Tensor:
    """Turn the logits of two classes into the log odds of class 1, which is "corresponds"."""
    return classes[..., 1] - classes[..., 0]
