"""Losses: how a batch's scores say what corresponds."""

from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from soundsight.models.network import EncoderOutput
from soundsight.models.spec import Spec


class InfoNCE(Spec):
    """Symmetric InfoNCE: each picture picks its sound from the batch, and each sound its picture.

    Every sound is both a positive and a negative, so no cue in one side alone can help.
    """

    kind: Literal["all-pairs"]
    temperature: PositiveFloat
    embedding_weight: NonNegativeFloat = 0.0  # of the same loss on the embeddings, beside that on the scorer
    anchor_weight: NonNegativeFloat = 0.0
    anchor_axes: PositiveInt = 16
    anchor_until: PositiveFloat = 0.5  # the share of training by which the anchor has faded out

    def __call__(
        self, scores: Tensor, pictures: EncoderOutput, sounds: EncoderOutput, differ: Tensor, progress: float
    ) -> Tensor:
        loss = self._contrast(scores, differ)
        if self.embedding_weight:
            loss = loss + self.embedding_weight * self._contrast(pictures.embedding @ sounds.embedding.T, differ)
        if weight := self.anchor_weight * max(1 - progress / self.anchor_until, 0):
            loss = loss + weight * self._distance_from_anchor(sounds)
        return loss

    def _distance_from_anchor(self, sounds: EncoderOutput) -> Tensor:
        """Ties each sound's embedding to its leading fixed features while the picture side still knows nothing.
        Left free, the sound side fits that side's noise."""
        assert sounds.features is not None
        target = F.normalize(sounds.features[:, : self.anchor_axes].float())
        return 1 - (sounds.embedding[:, : self.anchor_axes] * target).sum(1).mean()

    def _contrast(self, scores: Tensor, differ: Tensor) -> Tensor:
        count = len(scores)
        own = torch.arange(count, device=scores.device)
        undecided = ~differ & (own[:, None] != torch.arange(differ.shape[1], device=scores.device))
        logits = (scores / self.temperature).masked_fill(undecided, -torch.inf)
        loss = (F.cross_entropy(logits, own) + F.cross_entropy(logits[:, :count].T, own)) / 2
        decoys = logits[:, count:]
        # Losing to the right sound is not enough for a decoy: it must light nothing.
        return loss + decoys.relu().sum() / max(decoys.numel(), 1)


class Paired(Spec):
    """The paper's: each picture meets one sound, its own or another's, and a logistic loss asks which. Match = 1."""

    kind: Literal["paired"]

    def __call__(
        self, scores: Tensor, pictures: EncoderOutput, sounds: EncoderOutput, differ: Tensor, progress: float
    ) -> Tensor:
        return F.binary_cross_entropy_with_logits(scores.diagonal(), (~differ.diagonal()).float())


Objective = Annotated[InfoNCE | Paired, Field(discriminator="kind")]
