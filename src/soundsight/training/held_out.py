"""Scoring a network on footage that it never trained on."""

import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from soundsight.models.card import Bin, Calibration, HeldOut
from soundsight.models.devices import fast_precision
from soundsight.models.network import Network, join
from soundsight.training.batch import differ
from soundsight.training.cache import Cached
from soundsight.training.recipe import Recipe

Scores = NDArray[np.floating]

_FEWEST_VIDEOS = 3
_BINS = 10
_PRIOR = 0.05  # for a gentle slope and no ceiling, where the videos are few
_LOWEST_CEILING = 0.65


@dataclass(frozen=True)
class Pairs:
    """Scores of own pairs, and of pairs known not to correspond."""

    own: Scores
    others: Scores  # sorted
    stretches: NDArray[np.integer]  # of each own pair: those of one stretch are not independent evidence

    @property
    def wins(self) -> Scores:
        return share_below(self.others, self.own)

    @property
    def auc(self) -> float:
        return float(self.wins.mean())

    @property
    def separation(self) -> float:
        """How far own pairs score above the others, in the others' standard deviations.

        Checkpoints are compared by this. The AUC stops rising once only lookalike videos are confused, and from
        there on it would choose by noise.
        """
        return float((self.own.mean() - self.others.mean()) / max(self.others.std(), 1e-6))


def share_below(ordered: Scores, values: Scores) -> Scores:
    """For each value, the share of `ordered` that it beats, ties counting half. Their mean is the ROC AUC."""
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(ordered))


class HeldOutSet:
    def __init__(self, cached: Cached, recipe: Recipe, device: torch.device) -> None:
        self._cached, self._device = cached, device
        self._batch_size, self._sized = recipe.architecture.inputs.batch_size(device.type), False
        self._differ = differ(cached.rows, cached.rows, recipe.sampler.apart).numpy()
        self._stretches = files = cached.rows["file"]
        within = self._differ & (files[:, None] == files)
        if (recipe.architecture.inputs.events or len(np.unique(files)) < _FEWEST_VIDEOS) and within.any():
            # Two videos can be told apart by luck, and episodes by their hum. One video's own moments cannot.
            self._differ, self._stretches = within, cached.rows["segment"]
        self.usable = bool(self._differ.any())

    def score(self, network: Network, seconds: float = math.inf) -> Pairs:
        """The first call settles how many moments are scored from then on: as many as `seconds` allow."""
        deadline = math.inf if self._sized else time.monotonic() + seconds
        count, self._sized = len(self._differ), True
        network.eval()
        with torch.no_grad():
            seen, heard = [], []
            for some in np.split(np.arange(count), range(self._batch_size, count, self._batch_size)):
                pictures, sounds = (part.to(self._device) for part in self._cached.take(some))
                with fast_precision(self._device):
                    seen.append(network.picture.encode(pictures).map(torch.Tensor.float))
                    heard.append(network.sound.encode(sounds).map(torch.Tensor.float))
                scored = self._differ[: some[-1] + 1, : some[-1] + 1]
                if time.monotonic() > deadline and scored.any():
                    self._differ = scored
                    break
            all_heard = join(heard)
            scores = torch.cat([network.scorer(code, all_heard) for code in seen]).cpu().numpy()
        return Pairs(scores.diagonal(), np.sort(scores[self._differ]), self._stretches[: len(scores)])


def calibrate(pairs: Pairs) -> Calibration:
    """Logistic regression with a ceiling, with own and other pairs weighing the same."""
    from scipy.optimize import minimize
    from scipy.special import expit

    others = np.quantile(pairs.others, (np.arange(2000) + 0.5) / 2000)
    centre, spread = float(others.mean()), float(np.concatenate([pairs.own, others]).std()) or 1.0
    own, others = (pairs.own.astype(float) - centre) / spread, (others - centre) / spread
    prior = _PRIOR / len(np.unique(pairs.stretches))

    def loss(line: Scores) -> float:
        slope, bias, ceiling = line
        for_own, for_others = (ceiling * expit(slope * scores + bias) for scores in (own, others))
        likelihood = np.log(for_own + 1e-9).mean() + np.log(1 - for_others + 1e-9).mean()
        return prior * (slope**2 - 10 * np.log(ceiling)) - likelihood

    slope, bias, ceiling = minimize(loss, (1.0, 0.0, 0.9), bounds=[(1e-3, None), (None, None), (_LOWEST_CEILING, 1)]).x
    return Calibration(scale=slope / spread, bias=bias - slope * centre / spread, ceiling=ceiling)


def judge(pairs: Pairs, calibration: Calibration) -> HeldOut:
    from scipy.special import stdtrit

    _, stretch = np.unique(pairs.stretches, return_inverse=True)
    count = int(stretch.max()) + 1
    # Moments of one stretch rise and fall together, so the error is that of the stretches' sums.
    deviations = np.bincount(stretch, pairs.wins - pairs.auc)
    error = np.sqrt(np.square(deviations).sum() * count / max(count - 1, 1)) / len(pairs.own)
    margin = min(float(stdtrit(count - 1, 0.975) * error), 0.5) if count > 1 else 0.5
    threshold = calibration.threshold
    accuracy = float((pairs.own > threshold).mean() + (pairs.others <= threshold).mean()) / 2
    return HeldOut(
        auc=pairs.auc,
        margin=margin,
        accuracy=accuracy,
        moments=len(pairs.own),
        stretches=count,
        reliability=_reliability(pairs, calibration),
    )


def _reliability(pairs: Pairs, calibration: Calibration) -> tuple[Bin, ...]:
    sizes = [len(pairs.own), len(pairs.others)]
    predicted = calibration(torch.from_numpy(np.concatenate([pairs.own, pairs.others]))).numpy()
    weights, truth = np.repeat(0.5 / np.array(sizes), sizes), np.repeat([1, 0], sizes)
    sums = (np.histogram(predicted, _BINS, (0, 1), weights=weights * part)[0] for part in (1, predicted, truth))
    return tuple(
        Bin(predicted=said / share, observed=true / share, share=share)
        for share, said, true in zip(*sums, strict=True)
        if share > 1e-9
    )
