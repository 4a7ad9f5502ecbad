"""What a saved model says about itself: `model.json`."""

import math
from typing import Any, Literal

import torch
from pydantic import Field, PositiveFloat, field_validator
from torch import Tensor

from soundsight.models.architectures import Architecture
from soundsight.models.spec import Spec

Verdict = Literal["learned", "nothing learned", "too little footage", "too little time"]


class Calibration(Spec):
    """Turns a score into the probability that a pair corresponds, where half of all pairs do."""

    scale: PositiveFloat = 1e-3  # the default claims nothing, and keeps the order
    bias: float = 0.0
    # Other videos show the same kind of thing, so even a perfect fit may be another video's sound. A plain sigmoid
    # would answer that by flattening, and so doubt the sources that are in view.
    ceiling: float = Field(default=1.0, gt=0.5, le=1)

    @property
    def threshold(self) -> float:
        """The score at which the probability is a half."""
        return (-math.log(2 * self.ceiling - 1) - self.bias) / self.scale

    def __call__(self, scores: Tensor) -> Tensor:
        return self.ceiling * torch.sigmoid(scores * self.scale + self.bias)


class Bin(Spec):
    """Held-out pairs of about one probability, own and other pairs weighing the same."""

    predicted: float
    observed: float  # the share of them that do correspond
    share: float  # of all pairs


class HeldOut(Spec):
    """Audio-visual correspondence on footage that training never saw. Chance is 0.5 for both figures."""

    auc: float
    margin: float  # of the AUC, at 95%, by stretches
    accuracy: float
    moments: int
    stretches: int  # videos, or parts of the few that there are
    reliability: tuple[Bin, ...] = ()

    def __str__(self) -> str:
        return f"AUC {self.auc:.3f} ± {self.margin:.3f}, accuracy {self.accuracy:.3f} (chance .500)"


class Point(Spec):
    """One point of the learning curves."""

    step: int
    seconds: float
    loss: float | None = None
    auc: float | None = None
    separation: float | None = None  # of own pairs from others, by which the best checkpoint is chosen


class TrainingRecord(Spec):
    settings: dict[str, Any]  # what was asked for
    footage: str  # a digest of the videos
    verdict: Verdict
    split: Literal["video", "time", "none"]
    trained_seconds: float  # of footage
    held_out_seconds: float
    frame_rate: float | None = None  # of the stored footage, as a median
    held_out: HeldOut | None = None
    steps: int = 0
    best_step: int = 0
    seconds: float = 0.0
    waiting: float = 0.0  # the share of the steps' time that went on waiting for data
    history: tuple[Point, ...] = ()

    @field_validator("settings")
    @classmethod
    def _has_its_tables(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if not all(isinstance(settings.get(name), dict) for name in ("request", "recipe")):
            raise ValueError("settings need a request and a recipe")
        return settings

    def summary(self) -> str:
        scores = f"Held-out correspondence: {self.held_out}. " if self.held_out else ""
        remains = "Search within one modality still works; search across them and heatmaps are not to be trusted."
        return (
            scores
            + {
                "learned": "The model has learned which pictures go with which sounds.",
                "nothing learned": f"Nothing was learned: that is no better than chance. {remains} "
                "Give it more time, or more footage in which the source of the sound is in view.",
                "too little footage": f"There is too little footage to learn from. {remains} "
                "Give it at least several minutes of varied video with sound.",
                "too little time": f"Training ended after {self.steps} steps, too few to learn in. {remains} "
                "Raise --minutes or --steps.",
            }[self.verdict]
        )


class Card(Spec):
    architecture: Architecture
    calibration: Calibration = Calibration()
    # Within one modality, the weight of the learned embedding against the frozen trunk's features.
    embedding_share: float = Field(default=0.0, ge=0, le=1)
    folds: tuple[Calibration, ...] = ()  # one for each set of spare heads
    training: TrainingRecord
    fingerprint: str = ""  # a digest of the network, by which an index knows its model
