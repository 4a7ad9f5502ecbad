"""Evaluation on held-out footage, and the calibration, verdict and model card that follow from it."""

import math
import time
from statistics import median

import numpy as np
import torch

from soundsight.data.split import Split, seconds_of
from soundsight.metrics import Floats, PairScores
from soundsight.models.card import Bin, Calibration, Card, HeldOut, TrainingRecord, Verdict
from soundsight.models.devices import fast_precision
from soundsight.models.network import Network, join
from soundsight.progress import note
from soundsight.training.cache import CachedFeatures, negative_pairs
from soundsight.training.job import LoopState, Request, footage_digest
from soundsight.training.recipe import Recipe

_BINS = 10
_PRIOR = 0.05  # pulls the calibration towards a gentle slope and no ceiling when there are few videos
_LOWEST_CEILING = 0.65
_FEWEST_SECONDS, _FEWEST_HELD_OUT_SEGMENTS = 120, 5  # with less, finding nothing says nothing about the footage
_FEWEST_STEPS = 50
_STRETCHES_TO_RECALIBRATE = 8
_LEAST_GAIN = 0.02  # over chance and the margin: the best of a dozen checkpoints is a little lucky
_ONE_SIDED_95 = 1.645


class HeldOutSet:
    """The cached features of the held-out moments, and which of their pairs are negatives.

    Attributes:
        usable: Whether there is any negative pair. Without one, the set cannot be scored.
    """

    def __init__(self, cached: CachedFeatures, recipe: Recipe, device: torch.device) -> None:
        self._cached, self._device = cached, device
        self._batch_size, self._count_is_fixed = recipe.architecture.inputs.task.batch_size(device.type), False
        self._negatives = negative_pairs(cached.rows, cached.rows, recipe.sampler.apart).numpy()
        self._groups = files = cached.rows["file"]
        within = self._negatives & (files[:, None] == files)
        if len(np.unique(files)) < recipe.architecture.inputs.task.videos_for_negatives_across and within.any():
            self._negatives, self._groups = within, cached.rows["segment"]
        self.usable = bool(self._negatives.any())

    def score(self, network: Network, seconds: float = math.inf) -> PairScores:
        """Score each picture against each sound, and return the scores of the positives and the negatives.

        The first call scores as many moments as `seconds` allow. Later calls use the same ones, so that their results
        can be compared.
        """
        deadline = math.inf if self._count_is_fixed else time.monotonic() + seconds
        count, self._count_is_fixed = len(self._negatives), True
        network.eval()
        with torch.no_grad():
            seen, heard = [], []
            for some in np.split(np.arange(count), range(self._batch_size, count, self._batch_size)):
                pictures, sounds = (part.to(self._device) for part in self._cached.take(some))
                with fast_precision(self._device):
                    seen.append(network.picture.encode(pictures).map(torch.Tensor.float))
                    heard.append(network.sound.encode(sounds).map(torch.Tensor.float))
                scored = self._negatives[: some[-1] + 1, : some[-1] + 1]
                if time.monotonic() > deadline and scored.any():
                    self._negatives = scored
                    break
            all_heard = join(heard)
            scores = torch.cat([network.scorer(output, all_heard) for output in seen]).cpu().numpy()
        return PairScores.of_matrix(scores, self._negatives, self._groups[: len(scores)])


def calibrate(pairs: PairScores) -> Calibration:
    """Fit the map from scores to probabilities.

    It is a logistic regression with a ceiling, in which the positives together weigh as much as the negatives.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    negatives = np.quantile(pairs.negatives, (np.arange(2000) + 0.5) / 2000)
    centre, spread = float(negatives.mean()), float(np.concatenate([pairs.positives, negatives]).std()) or 1.0
    positives, negatives = (pairs.positives.astype(float) - centre) / spread, (negatives - centre) / spread
    prior = _PRIOR / pairs.group_count

    def loss(line: Floats) -> float:
        slope, bias, ceiling = line
        for_positives, for_negatives = (ceiling * expit(slope * scores + bias) for scores in (positives, negatives))
        likelihood = np.log(for_positives + 1e-9).mean() + np.log(1 - for_negatives + 1e-9).mean()
        return prior * (slope**2 - 10 * np.log(ceiling)) - likelihood

    slope, bias, ceiling = minimize(loss, (1.0, 0.0, 0.9), bounds=[(1e-3, None), (None, None), (_LOWEST_CEILING, 1)]).x
    return Calibration(scale=slope / spread, bias=bias - slope * centre / spread, ceiling=ceiling)


def summarise_held_out(pairs: PairScores, calibration: Calibration) -> HeldOut:
    """Return the AUC, the accuracy and the reliability diagram that the model card records."""
    auc, margin = pairs.auc()
    return HeldOut(
        auc=auc,
        margin=margin,
        accuracy=pairs.accuracy(calibration.threshold)[0],
        moments=len(pairs.positives),
        stretches=pairs.group_count,
        reliability=_reliability(pairs, calibration),
    )


def _reliability(pairs: PairScores, calibration: Calibration) -> tuple[Bin, ...]:
    """Bin the pairs by predicted probability, and give the observed share of positives in each bin."""
    sizes = [len(pairs.positives), len(pairs.negatives)]
    predicted = calibration(torch.from_numpy(np.concatenate([pairs.positives, pairs.negatives]))).numpy()
    weights, truth = np.repeat(0.5 / np.array(sizes), sizes), np.repeat([1, 0], sizes)
    sums = (np.histogram(predicted, _BINS, (0, 1), weights=weights * part)[0] for part in (1, predicted, truth))
    return tuple(
        Bin(predicted=said / share, observed=true / share, share=share)
        for share, said, true in zip(*sums, strict=True)
        if share > 1e-9
    )


def make_card(
    recipe: Recipe, request: Request, split: Split, state: LoopState, calibration: Calibration, scores: HeldOut | None
) -> Card:
    """Return the model card of a finished run. `scores` is None if there was no held-out evaluation."""
    verdict = _verdict(scores, split, state.step)
    record = TrainingRecord(
        settings={"request": request.model_dump(), "recipe": recipe.model_dump(mode="json", exclude={"architecture"})},
        footage=footage_digest(split.videos),
        verdict=verdict,
        split=split.by,
        trained_seconds=seconds_of(split.train),
        held_out_seconds=seconds_of(split.held_out),
        frame_rate=median([video.frame_count / video.duration for video in split.videos] or [0]) or None,
        held_out=scores,
        steps=state.step,
        best_step=state.best_step,
        waiting=state.waiting / state.stepping if state.stepping else 0.0,
        history=tuple(state.history),
    )
    # In a search within one modality, the learned embedding gets more weight the better its held-out AUC.
    share = 2 * (scores.auc - scores.margin - 0.5) if scores and verdict == "learned" else 0.0
    share = min(share, recipe.architecture.inputs.task.max_embedding_share)
    return Card(architecture=recipe.architecture, calibration=calibration, embedding_share=share, training=record)


def _verdict(scores: HeldOut | None, split: Split, steps: int) -> Verdict:
    """Return "learned" if the held-out AUC is clearly above chance, or else the likeliest reason why it is not."""
    if scores:
        # A few stretches may all be lucky and so agree. By chance each one's AUC is uniform, with variance 1/12.
        luck = _ONE_SIDED_95 * math.sqrt(1 / (12 * scores.stretches))
        if scores.auc - max(scores.margin, luck) > 0.5 + _LEAST_GAIN:
            return "learned"
    if len(split.held_out) < _FEWEST_HELD_OUT_SEGMENTS or seconds_of(split.train) < _FEWEST_SECONDS:
        return "too little footage"
    return "too little time" if steps < _FEWEST_STEPS else "nothing learned"


def inherit_calibration(adapted: Card, start: Card) -> Card:
    """Return the card to save for a model that was `adapted` from the model of the card `start`.

    If the new footage is too little to evaluate on, the original model's verdict and calibration are kept.
    """
    verdict, scores = adapted.training.verdict, adapted.training.held_out
    proven = verdict == "learned" and scores is not None and scores.stretches >= _STRETCHES_TO_RECALIBRATE
    if start.training.verdict != "learned" or proven or verdict == "nothing learned":
        return adapted
    note("There is too little held-out evidence to judge the adapted model. It keeps the original's calibration.")
    training = adapted.training.model_copy(update={"verdict": "learned", "held_out": None})
    kept = {"calibration": start.calibration, "embedding_share": start.embedding_share, "training": training}
    return adapted.model_copy(update=kept)
