"""Learns one kind of sound from a few examples, against a sample of the index's own rows.

The classifier is a logistic regression in a whitened space of few axes. The sample is unlabelled and holds some of the
kind too, so the threshold is not at even odds. It follows from how well the examples score when they are held out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from soundsight.metrics import share_below
from soundsight.models.heads import whitening
from soundsight.models.network import EncoderOutput
from soundsight.search.batches import SoundBatch
from soundsight.search.runs import Runs

VERSIONS = 3  # successive rows of an example: a window itself, and two that are shifted, sped up or down, and noisy
_SEEMS_THE_KIND = 0.5  # as a share of the examples' mean log odds
_SOUND_AXES, _PICTURE_AXES = 96, 32
_PICTURE_WEIGHT = 0.7
_NEWTON_STEPS = 6
_COUNTER_WEIGHT, _MOST_COUNTER_WEIGHT = 0.4, 4.0  # for each and for all, as shares of the other kinds' weight
# The threshold, as shares of the examples' mean log odds when they are fitted on and when they are held out.
_OF_FITTED, _OF_HELD_OUT, _HELD_OUT_IF_UNKNOWN = 0.14, 0.45, -1.0
_LEAST_LEAD = 1.0  # in log odds, of the threshold over the typical row
_SLOPE = 2.0  # of the log odds that users see, so that the examples themselves score near 1
_LONE_ROW_LOSS = 0.4  # the share of its lead over both neighbours that a row loses, for a kind that lasts
_MORE_FOR_ONE_ROW, _ENOUGH_IN_ALL = (
    0.2,
    0.8,
)  # what such a row needs beyond 0.5; what a run's scores may add up to instead
_NEIGHBOURS = 1.5  # seconds
_GOES_ON = 0.2  # the probability down to which an event goes on
_MOST_FOLDS = 5
_PICTURE_GAIN = 0.03  # in held-out AUC, which the picture must add to be used


class Method(NamedTuple):
    """The settings of a fit."""

    whitening: float
    penalty: float
    other_kinds: float  # their weight, against 1 for the sample
    threshold: float | None = None  # in log odds; by default it follows from the examples


RARE_SOUNDS = Method(whitening=0.25, penalty=0.01, other_kinds=0.25)
# The kinds of an event model fill most of its index, so they are learned mainly against each other.
RIVAL_EVENTS = Method(whitening=0.0, penalty=0.02, other_kinds=4.0, threshold=-0.15)


class Rows(NamedTuple):
    """Some moments as a classifier sees them: (rows, width) sounds, and their pictures, which are NaN where unknown."""

    sounds: Tensor
    pictures: Tensor

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        """Put one or more together."""
        return cls(*(torch.cat(column) for column in zip(*parts, strict=True)))


def as_row(output: EncoderOutput, with_timing: bool = False) -> Tensor:
    """Return an encoder's output as one half of `Rows`. `with_timing` is as for a `SoundBatch`."""
    parts = [output.embedding if output.features is None else output.features, *[output.embedding] * with_timing]
    return torch.cat([F.normalize(part.float()) for part in parts], 1).cpu()


class Example(NamedTuple):
    """The versions of one mark's moments, the number of its recording, and whether its sound lasts for seconds."""

    rows: Rows
    recording: int
    lasts: bool = False


@dataclass(frozen=True)
class Kind:
    """A taught kind of sound. Its log odds are linear in a row's stored features.

    Attributes:
        sound: (width + 1,) the weights of the sound, and then a bias.
        picture: The same for the picture, or (0,) if it is not used.
        threshold: () the log odds from which a row is an occurrence.
        lasting: () the share of its examples that last for seconds. The more do, the less one row alone counts.
    """

    sound: Tensor
    picture: Tensor
    threshold: Tensor
    lasting: Tensor

    def odds(self, rows: Rows) -> Tensor:
        """Return the (rows,) log odds against the index's own rows."""
        odds = rows.sounds @ self.sound[:-1] + self.sound[-1]
        return odds + (rows.pictures @ self.picture[:-1] + self.picture[-1]).nan_to_num() if len(self.picture) else odds

    def probabilities(self, odds: Tensor) -> Tensor:
        """Turn `odds` into scores from 0 to 1, of which 0.5 or more is an occurrence."""
        return (_SLOPE * (odds - self.threshold)).sigmoid()

    def scores(self, batch: SoundBatch) -> np.ndarray:
        """Return the score of each row of a batch."""
        odds = self.odds(Rows(batch.float_sounds, batch.all_pictures if len(self.picture) else torch.empty(0)))
        adjoins = torch.from_numpy(np.diff(batch.clock) < _NEIGHBOURS)
        neighbours = torch.maximum(F.pad(odds[1:] * adjoins, (0, 1)), F.pad(odds[:-1] * adjoins, (1, 0))).relu()
        return self.probabilities(odds - _LONE_ROW_LOSS * self.lasting * (odds - neighbours).relu()).numpy()

    def runs(self, batch: SoundBatch, scores: np.ndarray, gap: float) -> Runs:
        """Return the occurrences in a batch that has these `scores`. Rows up to `gap` seconds apart are joined."""
        rows = np.flatnonzero(scores >= _GOES_ON)
        is_sure = scores[rows] >= 0.5 + _MORE_FOR_ONE_ROW * float(self.lasting)
        runs = Runs.find(rows, batch.clock, np.zeros_like(rows), scores[rows], is_sure, gap)
        return runs.keep(runs.has_sure_row | (runs.totals >= _ENOUGH_IN_ALL))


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
        method: The settings.
    """

    def __init__(self, sample: Rows, examples: Sequence[Example], method: Method = RARE_SOUNDS) -> None:
        self._method = method
        self._sample, every = sample, Rows.join([sample, *(example.rows for example in examples)])
        self._sounds = _Space(every.sounds, _SOUND_AXES, 1.0, method.whitening)
        seen = every.pictures[every.pictures.isfinite().all(1)]
        self._pictures = _Space(seen, _PICTURE_AXES, _PICTURE_WEIGHT, method.whitening) if seen.numel() else None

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
        recordings, sees = len({example.recording for example in own}), False
        check, held_out = self._check(own, counter, others, around, sees) if recordings > 1 else (None, [])
        has_pictures = self._pictures and all(example.rows.pictures.isfinite().all() for example in own)
        if check and recordings > 2 and has_pictures and check.auc < 1 - _PICTURE_GAIN:
            seeing = self._check(own, counter, others, around, sees=True)
            if sees := seeing[0].auc >= check.auc + _PICTURE_GAIN:
                check, held_out = seeing
        return self._finish(self._fit(own, counter, others, sees), own, held_out), check

    def _check(
        self,
        own: Sequence[Example],
        counter: Sequence[Example],
        others: Sequence[Example],
        around: Sequence[Example],
        sees: bool,
    ) -> tuple[Check, list[float]]:
        """Cross-validate over whole recordings. Also return the mean log odds of each example when it is held out."""
        count = min(len({one.recording for one in own}), _MOST_FOLDS)
        recordings = dict.fromkeys(one.recording for one in (*own, *counter, *others))
        fold_of = {recording: number % count for number, recording in enumerate(recordings)}

        def part(examples: Sequence[Example], fold: int, is_held_out: bool) -> list[Example]:
            return [one for one in examples if (fold_of[one.recording] == fold) == is_held_out]

        kinds = [
            self._fit(part(own, fold, False), part(counter, fold, False), part(others, fold, False), sees)
            for fold in range(count)
        ]
        held_out = [_typical_odds(kinds[fold_of[one.recording]], [one]) for one in own]
        hits, alarms, aucs = list[bool](), list[bool](), list[float]()
        for fold, kind in enumerate(kinds):
            elsewhere = [odds for one, odds in zip(own, held_out, strict=True) if fold_of[one.recording] != fold]
            threshold = self._finish(kind, part(own, fold, False), elsewhere).threshold
            true, false, near = (
                [kind.odds(one.rows) for one in part(some, fold, True)] for some in (own, [*counter, *others], around)
            )
            # An event takes only one of its several rows.
            hits += [bool(odds.quantile(0.75) >= threshold) for odds in true]
            alarms += [bool(odds.quantile(0.75) >= threshold) for odds in false]
            groups = [kind.odds(self._sample), *(torch.cat(some) for some in (false, near) if some)]
            aucs += [fmean(share_below(group.numpy(), odds.numpy()).mean() for group in groups) for odds in true]
        return Check(sum(hits), len(hits), sum(alarms), len(alarms), fmean(aucs)), held_out

    def _finish(self, kind: Kind, own: Sequence[Example], held_out: Sequence[float]) -> Kind:
        if self._method.threshold is None:
            return _with_threshold(kind, own, held_out, self._sample)
        return replace(kind, threshold=torch.tensor(self._method.threshold))

    def _fit(self, own: Sequence[Example], counter: Sequence[Example], others: Sequence[Example], sees: bool) -> Kind:
        """Fit twice. The second time, the sample is without the rows that seem to be of the kind themselves."""
        rough = self._fit_against(self._sample, own, counter, others, sees)
        odds = rough.odds(self._sample)
        is_other = odds <= max(_SEEMS_THE_KIND * _typical_odds(rough, own), float(odds.median()))
        return self._fit_against(Rows(*(part[is_other] for part in self._sample)), own, counter, others, sees)

    def _fit_against(
        self, sample: Rows, own: Sequence[Example], counter: Sequence[Example], others: Sequence[Example], sees: bool
    ) -> Kind:
        rivals = self._method.other_kinds
        against = rivals * min(_COUNTER_WEIGHT * len(counter), _MOST_COUNTER_WEIGHT)
        groups = [(own, 1.0), ([Example(sample, -1)], 1.0), (counter, against), (others, rivals)]
        rows = Rows.join([one.rows for part, _ in groups for one in part])
        sizes = [(len(one.rows.sounds), weight / len(part)) for part, weight in groups for one in part]
        weights = torch.cat([torch.full((size,), weight / size) for size, weight in sizes])
        truth = torch.arange(len(weights)) < sum(len(one.rows.sounds) for one in own)
        weights[~truth] /= weights[~truth].sum()
        spaces = [self._sounds, self._pictures] if sees and self._pictures else [self._sounds]
        values = torch.cat([space(part) for space, part in zip(spaces, rows, strict=False)], 1)
        slopes, bias = _logistic_regression(values, truth.float(), weights, self._method.penalty)
        parts = slopes.split([space.matrix.shape[1] for space in spaces])
        sound, *picture = (space.weights(part) for space, part in zip(spaces, parts, strict=True))
        sound[-1] += bias
        lasting = torch.tensor(fmean(one.lasts for one in own))
        return Kind(sound, torch.cat([torch.empty(0), *picture]), torch.zeros(()), lasting)


def _typical_odds(kind: Kind, examples: Sequence[Example]) -> float:
    """Return the examples' mean log odds. Varied versions may not raise it, since the index has none like them."""
    odds = [kind.odds(one.rows) for one in examples]
    return min(fmean(float(own.mean()) for own in odds), fmean(float(own[::VERSIONS].mean()) for own in odds))


def _with_threshold(kind: Kind, own: Sequence[Example], held_out: Sequence[float], sample: Rows) -> Kind:
    """Set the threshold of a kind that was fitted on `own`, from any log odds that its examples got when held out."""
    fitted = _typical_odds(kind, own)
    expected = min(fmean(held_out), fitted) if held_out else _HELD_OUT_IF_UNKNOWN * fitted
    threshold = _OF_FITTED * fitted + _OF_HELD_OUT * (expected if expected > 0 else expected / 2)
    # Examples that are like the whole index must not claim half of it.
    least = min(float(kind.odds(sample).median()) + _LEAST_LEAD, _LEAST_LEAD / 10)
    return replace(kind, threshold=torch.tensor(max(threshold, least)))


class _Space:
    """The leading principal axes of some rows, partly whitened, and scaled so that a row has a mean `length`."""

    def __init__(self, rows: Tensor, axes: int, length: float, power: float) -> None:
        self.mean = rows.mean(0)
        self.matrix = whitening(rows - self.mean, axes, power)
        self.matrix *= length / self(rows).norm(dim=1).mean().clamp(min=1e-3)

    def __call__(self, rows: Tensor) -> Tensor:
        return ((rows - self.mean) @ self.matrix).nan_to_num()

    def weights(self, slopes: Tensor) -> Tensor:
        """Turn slopes along the axes into weights on the rows themselves, followed by a bias."""
        weights = self.matrix @ slopes
        return torch.cat([weights, -(self.mean @ weights)[None]])


def _logistic_regression(values: Tensor, truth: Tensor, weights: Tensor, decay: float) -> tuple[Tensor, Tensor]:
    """Return the slopes and the bias that minimise the weighted, penalised loss, by Newton's method."""
    constant = 3.0  # a large one is hardly penalised
    values = F.pad(values, (0, 1), value=constant)
    solution, penalty = torch.zeros(values.shape[1]), decay * torch.eye(values.shape[1])
    for _ in range(_NEWTON_STEPS):
        guess = (values @ solution).sigmoid()
        gradient = values.T @ (weights * (guess - truth)) + penalty @ solution
        solution = solution - torch.linalg.solve(
            (values.T * (weights * guess * (1 - guess))) @ values + penalty, gradient
        )
    return solution[:-1], solution[-1] * constant
