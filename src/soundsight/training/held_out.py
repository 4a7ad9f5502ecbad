"""Evaluation on held-out footage, and the calibration, verdict and model card that follow from it."""

import math
import time
from statistics import median
from typing import Any

import numpy as np
import torch

from soundsight.data.moments import Moments
from soundsight.data.split import Split, seconds_of
from soundsight.metrics import Floats, PairScores
from soundsight.models.card import GENERAL_CALIBRATION, Bin, Calibration, Card, HeldOut, TrainingRecord, Verdict
from soundsight.models.devices import fast_precision
from soundsight.models.network import EncoderOutput, Network, join, weighted_mean
from soundsight.training.cache import CachedFeatures, negative_pairs
from soundsight.training.job import Checkpoint, Request, footage_digest
from soundsight.training.recipe import Recipe
from soundsight.training.significance import FEWEST_SAMPLES, Significance

_BINS = 10
_FALSE_ALARMS, _SPREADS_ABOVE_CHANCE = 0.1, 2.5
_TYPICAL_LOG_ODDS = 3.0  # the most that the median true pair gets, which is a score of 0.95
_LEARNED_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
_SAME_AUC = 0.002  # of shares that score this alike, the smallest is taken
_FEWEST_SECONDS = 120  # with less, finding nothing says nothing about the footage
_FEWEST_STEPS = 50
_STRETCHES_TO_RECALIBRATE = 8
_HIGHEST_P_VALUE, _LOWEST_AUC = 0.02, 0.52  # for the verdict "learned"


class HeldOutSet:
    """The cached features of the held-out moments, and which of their pairs are negatives.

    Attributes:
        usable: Whether there is any negative pair. Without one, the set cannot be scored.
        significance: Tests the scores against chance.
    """

    def __init__(
        self, cached: CachedFeatures, moments: Moments, split: Split, recipe: Recipe, device: torch.device
    ) -> None:
        inputs, rows = recipe.architecture.inputs, cached.rows
        self._cached, self._device = cached, device
        self._context = torch.tensor(inputs.context_weights)
        self._batch_size, self._count_is_fixed = inputs.task.batch_size(device.type), False
        self._negatives = negative_pairs(rows, rows, recipe.sampler.apart).numpy()
        self._groups = np.array([segment.group for segment in moments.segments], int)[rows["segment"]]
        within = self._negatives & (rows["file"][:, None] == rows["file"])
        if (groups := len(np.unique(self._groups))) < inputs.task.videos_for_negatives_across and within.any():
            self._negatives = within
            if groups < FEWEST_SAMPLES:
                self._groups = rows["segment"]
        elif groups >= FEWEST_SAMPLES:  # the sound of another part of the same take is no wrong sound
            self._negatives &= self._groups[:, None] != self._groups
        self.significance = Significance.of(rows, moments, inputs, split.by == "time")
        self.usable = bool(self._negatives.any())

    def score(self, network: Network, seconds: float = math.inf) -> PairScores:
        """Return the scores of the positives and the negatives. See `score_all`."""
        return self.pairs(self.score_all(network, seconds))

    def pairs(self, scores: Floats) -> PairScores:
        """Pick the positives and the negatives from the result of `score_all`."""
        return PairScores.of_matrix(scores, self._negatives, self._groups[: len(scores)])

    def score_all(self, network: Network, seconds: float = math.inf) -> Floats:
        """Score each picture against each sound, as (pictures, sounds).

        The first call scores as many moments as `seconds` allow. Later calls use the same ones, so that their results
        can be compared.
        """
        deadline = math.inf if self._count_is_fixed else time.monotonic() + seconds
        count, self._count_is_fixed = len(self._negatives), True
        network.eval()
        with torch.no_grad():
            seen, heard = [], []
            for some in np.split(np.arange(count), range(self._batch_size, count, self._batch_size)):
                pictures, sounds = (part.to(self._device) for part in self._cached.take(some, run=len(self._context)))
                with fast_precision(self._device):
                    seen.append(network.picture.encode(pictures).map(torch.Tensor.float))
                    windows = network.sound.encode(sounds).map(torch.Tensor.float)
                heard.append(self._with_context(windows))
                scored = self._negatives[: some[-1] + 1, : some[-1] + 1]
                if time.monotonic() > deadline and scored.any():
                    self._negatives = scored
                    break
            all_heard = join(heard)
            return torch.cat([network.scorer(output, all_heard) for output in seen]).cpu().numpy()

    def _with_context(self, windows: EncoderOutput) -> EncoderOutput:
        """Average the successive rows of each moment's window and its context, as a model does when it is used."""
        if (size := len(self._context)) == 1:
            return windows
        firsts = range(0, len(windows.embedding), size)
        return join([weighted_mean(windows.take(slice(first, first + size)), self._context) for first in firsts])


def calibrate(pairs: PairScores) -> Calibration:
    """Fit the map from raw scores to 0..1, so that about one mismatched pair in ten reaches 0.5.

    Where many videos show the same kind of thing, many negatives are true lookalikes. The threshold then comes from
    the spread of the lower half of the negatives, so that sources in view are not rejected along with them.
    """
    positives, negatives = pairs.positives.astype(float), pairs.negatives.astype(float)
    low, middle, high = np.quantile(negatives, [0.16, 0.5, 1 - _FALSE_ALARMS])
    threshold = min(high, middle + _SPREADS_ABOVE_CHANCE * (middle - low))
    # This is the slope of the log odds between two Gaussians. It is held down so that good matches stay distinct.
    slope = (positives.mean() - negatives.mean()) / max((positives.var() + negatives.var()) / 2, 1e-12)
    slope = min(slope, _TYPICAL_LOG_ODDS / max(float(np.median(positives)) - threshold, 1e-6))
    return Calibration.around(float(threshold), max(float(slope), 1e-3))


def summarise_held_out(pairs: PairScores, calibration: Calibration) -> HeldOut:
    """Return the AUC, the accuracy and the reliability diagram that the model card records."""
    auc = pairs.auc_metric()
    assert auc.value is not None
    return HeldOut(
        auc=auc.value,
        margin=auc.margin,
        ends=None if auc.low is None or auc.high is None else (auc.low, auc.high),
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
    checkpoint: Checkpoint, recipe: Recipe, request: Request, split: Split, held_out: HeldOutSet | None
) -> Card:
    """Judge the network's last weights, then leave it with its best ones and their learned share, and return its card.

    The held-out footage chose the best weights, so their scores on it would include luck. It had no say in the last.
    `held_out` is None if there is nothing to score.
    """
    architecture, network, state = recipe.architecture, checkpoint.network, checkpoint.state
    pairs, p_value = {}, None
    if held_out:
        for share in _LEARNED_SHARES if architecture.has_general_part else (1.0,):
            architecture.set_learned_share(network, share)
            pairs[share] = held_out.pairs(matrix := held_out.score_all(network))
        p_value = held_out.significance.p_value(matrix)  # the last share is 1, which is learning alone
    scores = {share: summarise_held_out(own, calibrate(own)) for share, own in pairs.items()}
    verdict = _verdict(scores.get(1.0), p_value, split, state.step)
    share, can_calibrate, parts = 1.0, bool(pairs), dict[str, Any]()
    network.load_state_dict(checkpoint.best, strict=False)  # the frozen trunks are not in it
    if architecture.has_general_part:
        # Without enough evidence the model is left exactly as it was before training, so training cannot harm it.
        share, can_calibrate = 0.0, bool(scores) and scores[0.0].stretches >= FEWEST_SAMPLES
        architecture.set_learned_share(network, share, is_fitted=can_calibrate or request.start is not None)
        if held_out and not can_calibrate:
            scores[0.0] = summarise_held_out(held_out.score(network), GENERAL_CALIBRATION)
        parts = {"general_alone": scores.get(0.0), "learned_alone": scores.get(1.0)}
        if verdict == "learned" and can_calibrate:
            share, auc = choose_share(pairs)
            scores[share] = scores[share].model_copy(update={"auc": auc})
            architecture.set_learned_share(network, share)
        if verdict == "learned" and not share:
            verdict = "nothing learned" if can_calibrate else "too little footage"
        parts["learned_share"] = share
    calibration = GENERAL_CALIBRATION if architecture.has_general_part else Calibration()
    if held_out and can_calibrate:
        calibration = calibrate(pairs[share] if state.best_step == state.step else held_out.score(network))
    record = TrainingRecord(
        settings=describe_settings(recipe, request),
        footage=footage_digest(split.videos),
        verdict=verdict,
        split=split.by,
        trained_seconds=seconds_of(split.train),
        held_out_seconds=seconds_of(split.held_out),
        footage_seconds=sum(video.duration for video in split.videos),
        frame_rate=median([video.frame_count / video.duration for video in split.videos] or [0]) or None,
        held_out=scores.get(share),
        p_value=p_value,
        steps=state.step,
        best_step=state.best_step,
        waiting=state.waiting / state.stepping if state.stepping else 0.0,
        history=tuple(state.history),
        **parts,
    )
    # In a search within one modality, the embedding gets more weight the better its held-out AUC.
    own = record.held_out
    weight = max(2 * (own.auc - own.margin - 0.5), 0) if own and verdict == "learned" else 0.0
    weight = min(weight, architecture.inputs.task.max_embedding_share)
    return Card(architecture=architecture, calibration=calibration, embedding_share=weight, training=record)


def describe_settings(recipe: Recipe, request: Request) -> dict[str, Any]:
    """Return the `settings` of a model's training record."""
    return {"request": request.model_dump(), "recipe": recipe.model_dump(mode="json", exclude={"architecture"})}


def choose_share(pairs: dict[float, PairScores]) -> tuple[float, float]:
    """Return the learned share whose `pairs` have the best AUC, and an AUC that owes nothing to that choice.

    It is cross-validated: each group of videos is scored at the share that the other groups choose.
    """
    shares = sorted(pairs)
    wins = np.array([pairs[share].wins() for share in shares])
    groups = pairs[shares[0]].positive_groups

    def best(wins: Floats) -> int:
        aucs = wins.mean(1)
        return int(np.argmax(aucs >= aucs.max() - _SAME_AUC))

    fair = [wins[best(wins[:, groups != group]), groups == group] for group in np.unique(groups)]
    return shares[best(wins)], float(np.concatenate(fair).mean())


def _verdict(scores: HeldOut | None, p_value: float | None, split: Split, steps: int) -> Verdict:
    """Return "learned" if luck is unlikely to explain the held-out scores, or else the likeliest reason why not."""
    if scores and p_value is not None and p_value <= _HIGHEST_P_VALUE and scores.auc > _LOWEST_AUC:
        return "learned"
    if p_value is None or seconds_of(split.train) < _FEWEST_SECONDS:
        return "too little footage"
    return "too little time" if steps < _FEWEST_STEPS else "nothing learned"


def inherit_calibration(adapted: Card, start: Card) -> Card:
    """Return the card to save for a model that was `adapted` from the model of the card `start`.

    If the new footage is too little to evaluate on, the original model's verdict and calibration are kept. The
    card then has no held-out scores, which is how `TrainingRecord.is_inherited` knows.
    """
    verdict, scores = adapted.training.verdict, adapted.training.held_out
    is_judged = verdict != "too little footage" and scores is not None and scores.stretches >= _STRETCHES_TO_RECALIBRATE
    if start.training.verdict != "learned" or is_judged or verdict == "nothing learned":
        return adapted
    training = adapted.training.model_copy(
        update={"verdict": "learned", "learned_share": start.training.learned_share}
        | dict.fromkeys(("held_out", "general_alone", "learned_alone", "p_value"))
    )
    kept = {"calibration": start.calibration, "embedding_share": start.embedding_share, "training": training}
    return adapted.model_copy(update=kept)
