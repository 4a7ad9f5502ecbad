"""Learns one kind of sound from a few examples, against a sample of the index's own rows.

The classifier is a logistic regression in a whitened space of few axes. The sample is unlabelled and holds some of the
kind too, so the threshold is placed between the sample and the examples, and not at even odds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from soundsight.metrics import share_below
from soundsight.models.heads import whitening
from soundsight.search.batches import SoundBatch
from soundsight.search.runs import Runs

_SOUND_AXES, _PICTURE_AXES, _WHITENING = 96, 32, 0.25
_PICTURE_WEIGHT = 0.7
_PENALTY, _NEWTON_STEPS = 0.01, 7
_OTHER_KINDS_WEIGHT, _COUNTER_WEIGHT, _MOST_COUNTER_WEIGHT = 0.25, 0.1, 1.0  # the last two are for each, and for all
_THRESHOLD = 0.4  # as a share of the examples' mean log odds
_SLOPE = 2.0  # of the log odds that users see, so that the examples themselves score near 1
_GOES_ON = 0.27  # the probability down to which an event goes on
_MOST_FOLDS = 5
_PICTURE_GAIN = 0.03  # in held-out AUC, which the picture must add to be used


class Rows(NamedTuple):
    """Some moments as a classifier sees them: (rows, width) sounds, and their pictures, which are NaN where unknown."""

    sounds: Tensor
    pictures: Tensor

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        """Put one or more together."""
        return cls(*(torch.cat(column) for column in zip(*parts, strict=True)))


class Example(NamedTuple):
    """The versions of one mark's moments, and the number of the recording that it is in."""

    rows: Rows
    recording: int


@dataclass(frozen=True)
class Kind:
    """A taught kind of sound. Its log odds are linear in a row's stored features.

    Attributes:
        sound: (width,) the weights of the sound.
        bias: () added to every row.
        picture: (width + 1,) the weights of the picture and then their own bias, or (0,) if it is not used.
    """

    sound: Tensor
    bias: Tensor
    picture: Tensor

    def probabilities(self, rows: Rows) -> Tensor:
        """Return (rows,) probabilities, of which 0.5 or more is an occurrence."""
        odds = rows.sounds.float() @ self.sound + self.bias
        if len(self.picture):
            odds += (rows.pictures.float() @ self.picture[:-1] + self.picture[-1]).nan_to_num()
        return odds.sigmoid()

    def scores(self, batch: SoundBatch) -> np.ndarray:
        """Return the probability in each row of a batch."""
        pictures = batch.all_pictures if len(self.picture) else torch.empty(0)
        return self.probabilities(Rows(batch.float_sounds, pictures)).numpy()

    @staticmethod
    def runs(batch: SoundBatch, scores: np.ndarray, gap: float) -> Runs:
        """Return the occurrences in a batch that has these `scores`. Rows up to `gap` seconds apart are joined."""
        rows = np.flatnonzero(scores >= _GOES_ON)
        runs = Runs.find(rows, batch.clock[rows], np.zeros_like(rows), scores[rows], gap)
        return runs.keep(runs.tops >= 0.5)


class Check(NamedTuple):
    """How a kind does on marks in recordings that it was not fitted on."""

    found: int  # of its examples
    examples: int
    false_alarms: int  # among its counter-examples and the other kinds' examples
    others: int
    auc: float


class Learner:
    """Fits kinds in the space of one index.

    Args:
        sample: Rows drawn evenly from the index.
        examples: Those of all kinds, since a small index may lack the directions in which they differ.
    """

    def __init__(self, sample: Rows, examples: Sequence[Example]) -> None:
        self._sample, every = sample, Rows.join([sample, *(example.rows for example in examples)])
        self._sounds = _Space(every.sounds, _SOUND_AXES, 1.0)
        seen = every.pictures[every.pictures.isfinite().all(1)]
        self._pictures = _Space(seen, _PICTURE_AXES, _PICTURE_WEIGHT) if seen.numel() else None

    def learn(
        self, own: Sequence[Example], counter: Sequence[Example], others: Sequence[Example], around: Sequence[Example]
    ) -> tuple[Kind, Check | None]:
        """Fit a kind, with the picture if that does clearly better on held-out recordings.

        Args:
            own: Its examples.
            counter: Its counter-examples.
            others: The examples of other kinds.
            around: Unmarked rows of the recordings of its examples. They keep a mere scene from passing for the kind.

        Returns:
            The kind, and its check, which is None if all its examples are in one recording.
        """
        recordings = sorted({example.recording for example in own})
        check, sees = self._check(own, counter, others, around, sees=False) if len(recordings) > 1 else None, False
        has_pictures = self._pictures and all(example.rows.pictures.isfinite().all() for example in own)
        if check and len(recordings) > 2 and has_pictures and check.auc < 1 - _PICTURE_GAIN:
            seeing = self._check(own, counter, others, around, sees=True)
            check, sees = (seeing, True) if seeing.auc >= check.auc + _PICTURE_GAIN else (check, False)
        return self._fit(own, counter, others, sees), check

    def _check(
        self,
        own: Sequence[Example],
        counter: Sequence[Example],
        others: Sequence[Example],
        around: Sequence[Example],
        sees: bool,
    ) -> Check:
        """Cross-validate over whole recordings."""
        marked = [*own, *counter, *others]
        fold_of = {key: n % _MOST_FOLDS for n, key in enumerate(dict.fromkeys(one.recording for one in marked))}
        folds, hits, alarms, aucs = sorted({fold_of[one.recording] for one in own}), [], [], []
        for fold in folds:
            kind = self._fit(
                *([one for one in part if fold_of[one.recording] != fold] for part in (own, counter, others)), sees
            )
            true, false, near = (
                [kind.probabilities(one.rows) for one in part if fold_of[one.recording] == fold]
                for part in (own, [*counter, *others], around)
            )
            hits += [bool(scores.median() >= 0.5 or scores[0] >= 0.5) for scores in true]
            alarms += [bool(scores.median() >= 0.5 or scores[0] >= 0.5) for scores in false]
            groups = [kind.probabilities(self._sample), *(torch.cat(part) for part in (false, near) if part)]
            aucs += [
                np.mean([share_below(group.numpy(), scores.numpy()).mean() for group in groups]) for scores in true
            ]
        return Check(sum(hits), len(hits), sum(alarms), len(alarms), float(np.mean(aucs)))

    def _fit(self, own: Sequence[Example], counter: Sequence[Example], others: Sequence[Example], sees: bool) -> Kind:
        against = min(_COUNTER_WEIGHT * len(counter), _MOST_COUNTER_WEIGHT)
        groups = [(own, 1.0), ([Example(self._sample, -1)], 1.0), (counter, against), (others, _OTHER_KINDS_WEIGHT)]
        rows = Rows.join([one.rows for part, _ in groups for one in part])
        sizes = [(len(one.rows.sounds), weight / len(part)) for part, weight in groups for one in part]
        weights = torch.cat([torch.full((size,), weight / size) for size, weight in sizes])
        truth = torch.arange(len(weights)) < sum(len(one.rows.sounds) for one in own)
        weights[~truth] /= weights[~truth].sum()
        spaces = [self._sounds, self._pictures] if sees and self._pictures else [self._sounds]
        values = torch.cat([space(part) for space, part in zip(spaces, rows, strict=False)], 1)
        slopes, bias = _logistic_regression(values, truth.float(), weights)
        odds = values @ slopes + bias
        bias = bias - _THRESHOLD * (odds[truth] @ weights[truth])
        parts = slopes.split([space.matrix.shape[1] for space in spaces])
        sound, *picture = (space.weights(_SLOPE * part) for space, part in zip(spaces, parts, strict=True))
        return Kind(sound[:-1], _SLOPE * bias + sound[-1], torch.cat([torch.empty(0), *picture]))


class _Space:
    """The leading principal axes of some rows, partly whitened, and scaled so that a row has a mean `length`."""

    def __init__(self, rows: Tensor, axes: int, length: float) -> None:
        self.mean = rows.mean(0)
        self.matrix = whitening(rows - self.mean, axes, _WHITENING)
        self.matrix *= length / self(rows).norm(dim=1).mean().clamp(min=1e-3)

    def __call__(self, rows: Tensor) -> Tensor:
        return ((rows - self.mean) @ self.matrix).nan_to_num()

    def weights(self, slopes: Tensor) -> Tensor:
        """Turn slopes along the axes into weights on the rows themselves, followed by a bias."""
        weights = self.matrix @ slopes
        return torch.cat([weights, -(self.mean @ weights)[None]])


def _logistic_regression(values: Tensor, truth: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the slopes and the bias that minimise the weighted, penalised loss, by Newton's method."""
    constant = 3.0  # a large one is hardly penalised
    values = F.pad(values, (0, 1), value=constant)
    solution, penalty = torch.zeros(values.shape[1]), _PENALTY * torch.eye(values.shape[1])
    for _ in range(_NEWTON_STEPS):
        guess = (values @ solution).sigmoid()
        gradient = values.T @ (weights * (guess - truth)) + penalty @ solution
        solution = solution - torch.linalg.solve(
            (values.T * (weights * guess * (1 - guess))) @ values + penalty, gradient
        )
    return solution[:-1], solution[-1] * constant
