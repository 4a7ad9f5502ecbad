"""The losses that a recipe can choose in its `[objective]` table.

Each is called with the (pictures, sounds) matrix of scores, the outputs of both encoders, the (pictures, sounds) mask
of negatives, and the fraction of training that is done. It returns a scalar.
"""

from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from soundsight.models.network import EncoderOutput
from soundsight.models.spec import Spec


class InfoNCE(Spec):
    """Symmetric InfoNCE: each picture picks its sound from the batch, and each sound its picture.

    Every sound is both a positive and a negative, so no cue in one modality alone can help.
    """

    kind: Literal["all-pairs"]
    temperature: PositiveFloat  # scores are divided by this
    embedding_weight: NonNegativeFloat = 0.0  # weight of a second InfoNCE term, on the embeddings' cosines
    anchor_weight: NonNegativeFloat = 0.0  # weight of a term that ties sound embeddings to their fixed features
    anchor_axes: PositiveInt = 16  # how many leading dimensions that term ties
    anchor_until: PositiveFloat = 0.5  # the share of training by which the anchor has faded out

    def __call__(
        self, scores: Tensor, pictures: EncoderOutput, sounds: EncoderOutput, negatives: Tensor, progress: float
    ) -> Tensor:
        loss = self._cross_entropy(scores, negatives)
        if self.embedding_weight:
            loss = loss + self.embedding_weight * self._cross_entropy(
                pictures.embedding @ sounds.embedding.T, negatives
            )
        if weight := self.anchor_weight * max(1 - progress / self.anchor_until, 0):
            loss = loss + weight * self._distance_from_anchor(sounds)
        return loss

    def _distance_from_anchor(self, sounds: EncoderOutput) -> Tensor:
        """Return the mean cosine distance between sound embeddings and their leading fixed features.

        Early in training the picture encoder gives only noise, which the sound encoder would fit if left free.
        """
        assert sounds.features is not None
        target = F.normalize(sounds.features[:, : self.anchor_axes].float())
        return 1 - (sounds.embedding[:, : self.anchor_axes] * target).sum(1).mean()

    def _cross_entropy(self, scores: Tensor, negatives: Tensor) -> Tensor:
        count = len(scores)
        own = torch.arange(count, device=scores.device)
        undecided = ~negatives & (own[:, None] != torch.arange(negatives.shape[1], device=scores.device))
        logits = (scores / self.temperature).masked_fill(undecided, -torch.inf)
        loss = (F.cross_entropy(logits, own) + F.cross_entropy(logits[:, :count].T, own)) / 2
        noise = logits[:, count:]
        # A noise negative must not just lose to the right sound, but score below zero, so that its heatmap is dark.
        return loss + noise.relu().sum() / max(noise.numel(), 1)


class Paired(Spec):
    """The paper's loss: each picture is paired with one sound, and a logistic loss asks whether the two match."""

    kind: Literal["paired"]

    def __call__(
        self, scores: Tensor, pictures: EncoderOutput, sounds: EncoderOutput, negatives: Tensor, progress: float
    ) -> Tensor:
        return F.binary_cross_entropy_with_logits(scores.diagonal(), (~negatives.diagonal()).float())


Objective = Annotated[InfoNCE | Paired, Field(discriminator="kind")]
