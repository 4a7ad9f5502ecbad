"""The schema of `model.json`: a model's architecture, its calibration and the record of its training."""

import math
from typing import Any, Literal, Self

import torch
from pydantic import Field, PositiveFloat, field_validator
from torch import Tensor

from soundsight.models.architectures import Architecture
from soundsight.models.spec import Spec
from soundsight.models.trunks.yamnet import URL as YAMNET_URL

Verdict = Literal["learned", "nothing learned", "too little footage", "too little time", "untrained"]

SOUND_MODEL_REMEDY = f"Download {YAMNET_URL} (15 MB) and give --sound-model yamnet.h5."
CANNOT_PAIR = (
    "Telling which picture goes with a sound takes a sound model, or a --model that `soundsight run` has trained. "
    + SOUND_MODEL_REMEDY
)


class Calibration(Spec):
    """A sigmoid that turns a raw score into one from 0 to 1, which is 0.5 where a pair begins to count as a match."""

    scale: PositiveFloat = 1e-3  # the default gives about 0.5 for every score, but keeps their order
    bias: float = 0.0
    # The highest probability. It is below 1 only in models of format version 1.
    ceiling: float = Field(default=1.0, gt=0.5, le=1)

    @classmethod
    def around(cls, threshold: float, scale: float) -> Self:
        """Make the calibration that gives 0.5 at the raw score `threshold`, and whose log odds rise by `scale`."""
        return cls(scale=scale, bias=-scale * threshold)

    @property
    def threshold(self) -> float:
        """The score at which the probability is 0.5."""
        return (-math.log(2 * self.ceiling - 1) - self.bias) / self.scale

    def __call__(self, scores: Tensor) -> Tensor:
        """Return the probabilities for raw `scores` of any shape."""
        return self.ceiling * torch.sigmoid(scores * self.scale + self.bias)


# For the general part alone and for typed words, which have no held-out footage to be fitted on. On web video, about
# one in ten unrelated pairs passes the first, and fewer pass the second.
GENERAL_CALIBRATION, TEXT_CALIBRATION = Calibration.around(0.37, 6.0), Calibration.around(0.08, 40.0)


class Bin(Spec):
    """One bin of a reliability diagram. Corresponding and mismatched pairs have the same total weight."""

    predicted: float  # the mean probability of the pairs in the bin
    observed: float  # the share of them that do correspond
    share: float  # the bin's share of all pairs


class HeldOut(Spec):
    """How well the model matches pictures with sounds in held-out footage. Chance is 0.5 for AUC and accuracy."""

    auc: float
    margin: float  # from the AUC to the further end of its 95% interval, estimated over the stretches
    ends: tuple[float, float] | None = None  # of that interval; format version 1 has only the margin
    accuracy: float
    moments: int  # how many were scored
    stretches: int  # independent pieces of footage: takes, or parts of them if there are few
    reliability: tuple[Bin, ...] = ()

    @property
    def interval(self) -> str:
        """The AUC's 95% interval, as text."""
        low, high = self.ends or (max(self.auc - self.margin, 0), min(self.auc + self.margin, 1))
        return f"[{min(low, self.auc):.3f}, {max(high, self.auc):.3f}]"

    def __str__(self) -> str:
        return f"AUC {self.auc:.3f} {self.interval}, accuracy {self.accuracy:.3f} (chance .500)"


class Point(Spec):
    """One point of the learning curves. A value is None if it was not measured at this step."""

    step: int
    seconds: float
    loss: float | None = None
    auc: float | None = None
    separation: float | None = None  # between corresponding and mismatched pairs; it chooses the best checkpoint


class TrainingRecord(Spec):
    """How a model was trained, on how much footage, and with what result."""

    settings: dict[str, Any]  # the request and the recipe
    footage: str  # a digest of the videos
    verdict: Verdict
    split: Literal["video", "time", "none"]  # whether whole videos, parts of videos or nothing was held out
    trained_seconds: float  # the length of the training footage
    held_out_seconds: float
    footage_seconds: float | None = None  # those two and the gaps between them; format version 1 lacks it
    frame_rate: float | None = None  # the median over the stored footage
    held_out: HeldOut | None = None  # of the last step, since the held-out footage chose `best_step`
    p_value: float | None = None  # how often unrelated sound would do as well as the learned parts did
    # For a model with a general part: how much the learned parts count beside it, and the scores of each alone.
    learned_share: float | None = None
    general_alone: HeldOut | None = None
    learned_alone: HeldOut | None = None
    steps: int = 0
    best_step: int = 0
    seconds: float = 0.0  # how long training took
    waiting: float = 0.0  # the share of the steps' time that went on waiting for data
    history: tuple[Point, ...] = ()

    @field_validator("settings")
    @classmethod
    def _has_its_tables(cls, settings: dict[str, Any]) -> dict[str, Any]:
        if not all(isinstance(settings.get(name), dict) for name in ("request", "recipe")):
            raise ValueError("settings need a request and a recipe")
        return settings

    @property
    def is_inherited(self) -> bool:
        """Whether the verdict is that of the model which this one was adapted from, for want of footage to judge by."""
        return self.verdict == "learned" and self.held_out is None

    def summary(self) -> str:
        """Return a few sentences for the user, with the held-out metrics, the verdict and what to do about it."""
        if self.is_inherited:
            return (
                "There is too little held-out footage to tell whether adapting helped or harmed, or how well the model "
                "does on this footage. It keeps the verdict and the calibration of the original."
            )
        luck = "" if self.p_value is None else " (p < .001)" if self.p_value < 0.001 else f" (p = {self.p_value:.3f})"
        scores = f"Held-out correspondence: {self.held_out}. " if self.held_out else ""
        if self.general_alone and self.learned_alone:
            scores += (
                f"General knowledge alone gives AUC {self.general_alone.auc:.3f}, and learning alone "
                f"{self.learned_alone.auc:.3f}; what was learned counts for {self.learned_share:.0%}. "
            )
        if self.learned_share == 0:
            why = "" if self.verdict == "untrained" else ", since this footage did not show that learning adds to it"
            return f"{scores}The model pairs pictures with sounds by general knowledge{why}."
        caveat = "Search within one modality still works; search across them and heatmaps are not to be trusted."
        if self.verdict == "learned" and self.p_value is None:
            return (
                f"{scores}An earlier release judged that the model has learned, by a test that cut takes and copies "
                "could fool. To test that, train again into another folder."
            )
        other_causes = "luck or remembering the scenes" if self.split == "time" else "luck"
        verdicts = {
            "untrained": f"The model has no training and no sound model. {caveat} {SOUND_MODEL_REMEDY}",
            "learned": f"The model has learned which pictures go with which sounds{luck}.",
            "nothing learned": f"Nothing was learned that {other_causes} could not explain{luck}. {caveat} "
            "Give it more time, or more videos in which the source of the sound is in view.",
            "too little footage": f"There is too little footage to learn from. {caveat} "
            "Give it at least several minutes of varied video with sound, from many different takes.",
            "too little time": f"Training ended after {self.steps} steps, too few to learn in. {caveat} "
            "Raise --minutes or --steps.",
        }
        return scores + verdicts[self.verdict]


class Card(Spec):
    """Everything that a saved model holds apart from its weights."""

    architecture: Architecture
    calibration: Calibration = Calibration()
    # In a search within one modality, the weight of the learned embedding against the frozen trunk's features.
    embedding_share: float = Field(default=0.0, ge=0, le=1)
    folds: tuple[Calibration, ...] = ()  # one for each set of cross-validation heads
    training: TrainingRecord
    fingerprint: str = ""  # a digest of the network, by which an index knows its model

    @property
    def is_reliable(self) -> bool:
        """Whether the model can tell which pictures go with which sounds, by learning or by general knowledge."""
        return self.training.verdict == "learned" or self.architecture.has_general_part
